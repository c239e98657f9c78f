"""No route or frame reaches into another tenant, whatever the caller's roles.

The routes and frames come from the server's own tables, so a new one is probed without being
listed here, and fails until `BODIES` or `FRAMES` says how to call it.
"""

import base64
import re
import time
from typing import get_args

import jwt
import pytest

from retinue import (
    Agent,
    Approval,
    ConfigurationError,
    Context,
    InputNeeded,
    User,
    WaitFor,
    tool,
)
from retinue.quality import Budget
from retinue.server import JWT, Server, Users
from retinue.server.api.commands import ClientFrame, InboxFrame
from retinue.testing import ScriptedModel
from tests.server import shop
from tests.server.shop import effects
from tests.server.support import at, until
from tests.server.test_ownership import FILE, FRAMES, OPERATIONS, SECRET, attempt, is_understood

ACCOUNTS = {
    "alice": {"tenant": "acme"},
    "bob": {"tenant": "acme"},
    "boss": {"tenant": "acme", "roles": ["admin"]},
    "sam": {"tenant": "acme", "roles": ["approve"]},
    "meg": {"tenant": "acme", "roles": ["manager"]},
    "twin": {"tenant": "globex", "id": "alice", "roles": ["admin", "manager"]},
    "stray": {"id": "alice", "roles": ["admin", "manager"]},
}
USERS = Users({name: {**account, "token": f"{name}-token"} for name, account in ACCOUNTS.items()})
LETTER = {"owner": "alice", "conversation": "failed", "id": "m1"}
INBOX_FRAMES = {
    "notify": {"event": "paid"},
    "signal": {"key": "k", "result": "forged"},
    "schedule": {"key": "k", "text": "Hello", "after": 0},
    "schedules": {},
    "unschedule": {"key": "k"},
    "dead_letters": {},
    "retry": {"letter": LETTER},
    "discard": {"letter": LETTER},
}


@tool(approval=Approval(role="manager"))
def waive(context: Context) -> str:
    """Waive a fee."""
    return f"Waived for {context.user.id} of {context.user.tenant}"


@tool
def deliver(context: Context) -> str:
    """Ask for the day of a delivery."""
    if context.answer is None:
        raise InputNeeded("Which day?", {"type": "object", "properties": {"day": {}}})
    return context.answer["day"]


@tool
def track() -> str:
    """Wait for a parcel."""
    raise WaitFor("k")


def obey_or_fail(request):
    if request.messages[-1].text.startswith("Fail"):
        raise RuntimeError("No.")
    return shop.obey(request)


def make(**options):
    tools = [shop.look, shop.wire, waive, deliver, track]
    model = ScriptedModel(then=obey_or_fail)
    return Agent(model, name="shop", roles=[shop.Refunds], tools=tools, **options)


@pytest.fixture
async def site(serve):
    return await serve(make(), auth=USERS)


@pytest.fixture
async def item(site, tmp_path):
    """A pending item of Acme's, which has something of every kind. It must all stay as it was."""
    agent, alice, boss = site.server.agents["shop"], site.alice, site.boss

    async def acmes():
        rows = await boss.get("/v1/conversations", everyone="true")
        timelines = [
            await boss.get(at(r["conversation"], "/timeline"), owner=r["owner"]) for r in rows
        ]
        return (
            timelines,
            await alice.get(at("c")),
            await alice.ok("POST", "/v1/knowledge/search", {"query": "password"}),
            await boss.get(at("c", "/schedules"), owner="alice"),
            await boss.get("/v1/agents/shop/dead-letters"),
            await boss.get("/v1/pending", everyone="true"),
        )

    text = f"My password is {SECRET}."
    await alice.ok("PUT", "/v1/knowledge/documents/diary.txt", data=text.encode())
    await boss.ok("PUT", "/v1/knowledge/documents/diary.txt", data=text.encode(), shared="true")
    file = {"media_type": "text/plain", "data": base64.b64encode(SECRET.encode()).decode()}
    await alice.chat("c", text, id="m1", files=[file])
    assert await alice.get(at("c", f"/files/{FILE}")) == SECRET
    [item] = (await alice.chat("c", 'refund {"cents": 9000}'))["pending"]
    await alice.chat("parcel", "track {}")
    await alice.chat("asks", "waive {}")
    await alice.request("POST", at("failed", "/turns"), {"text": f"Fail {SECRET}", "id": "m1"})
    await boss.ok("PUT", at("c", "/schedules/k"), {"text": text, "after": 900}, owner="alice")
    # The application's own conversation has no prefix, and is Acme's because its user is.
    await agent.conversation("c").chat(text, user=User("alice", tenant="acme"))
    before = await acmes()
    assert len(before[0]) == 5 and all(SECRET in str(part) for part in before[:-1])
    yield item["id"]
    assert await acmes() == before
    assert "refund 9000" not in effects(tmp_path)


def assert_reveals_nothing(answer, item):
    # A refused decision quotes the id that its sender gave.
    shown = re.sub(f"no open item .?'{item}", "", str(answer))
    for private in (SECRET, item, "acme"):
        assert private not in shown


def test_every_route_is_in_the_spec_that_the_probes_are_made_from():
    served = {
        route.path.replace(":path", "") for route in Server(make(), store="memory://").api.routes
    }
    probed = {path for _, path, _ in OPERATIONS.values()}
    assert served - probed == {"/v1/ws", "/openapi.json", "/", "/console/{version}/{name}"}


async def test_each_route(site, item, subtests):
    own_tenant = [{}, {"owner": "alice"}, {"owner": ""}, {"everyone": "true"}, {"shared": "true"}]
    for name, (_, path, operation) in OPERATIONS.items():
        with subtests.test(name):
            for client in (site.twin, site.stray):
                for query in own_tenant:
                    status, answer = await attempt(client, name, item, **query)
                    assert_reveals_nothing(answer, item)
                    assert is_understood(status, answer), answer
                    if query == {"owner": ""} and "{conversation}" in path:
                        assert status == 403
                    status, answer = await attempt(client, name, item, **query, tenant="acme")
                    assert_reveals_nothing(answer, item)
                    # A decision's right depends on its item, and so is checked after its query.
                    if name != "decide" or query.keys() <= {"owner"}:
                        assert status == (200 if operation.get("security") == [] else 403)
                    else:
                        assert status == 400


async def test_each_frame(site, item, subtests):
    for kind in get_args(ClientFrame | InboxFrame):
        type = kind.__struct_config__.tag
        if type == "ping":
            continue
        fields = {**FRAMES, **INBOX_FRAMES}[type] | ({"item": item} if type == "decide" else {})
        crossings = [{"tenant": "acme"}]
        if "conversation" in kind.__struct_fields__:
            fields["conversation"] = "c"
            crossings += [{"tenant": "acme", "owner": "alice"}, {"owner": ""}]
        if "letter" in fields:
            crossings.append({"letter": {**LETTER, "tenant": "acme"}})
        with subtests.test(type):
            for client in (site.twin, site.stray):
                async with client.socket() as socket:
                    for crossing in crossings:
                        refusal = await socket.ask(type, **fields | crossing)
                        assert refusal["error"]["code"] == "forbidden"
                    answers = [await socket.ask(type, **fields)]
                    if type in ("subscribe", "chat", "call"):
                        answers += await socket.through("snapshot", "done", "failed")
                    assert_reveals_nothing(answers, item)


async def test_a_stored_id_does_not_name_another_tenants_dead_letter(site, item):
    letter = {"owner": "", "conversation": "tenant:acme/user:alice/failed", "id": "m1"}
    for client in (site.twin, site.stray):
        result = await client.request("POST", "/v1/agents/shop/dead-letters/discard", letter)
        assert result.status == 400


async def test_the_same_names_in_two_tenants_never_meet(serve):
    model = ScriptedModel(then=lambda request: " | ".join(m.text for m in request.messages))
    site = await serve(Agent(model, name="shop"), auth=USERS)
    clients = {"acme": site.alice, "globex": site.twin, "nowhere": site.stray}
    for word, client in clients.items():
        await client.ok("PUT", "/v1/knowledge/documents/a.txt", data=f"parrots own-{word}".encode())
        admin = site.boss if word == "acme" else client
        shared = f"parrots shared-{word}".encode()
        await admin.ok("PUT", "/v1/knowledge/documents/b.txt", data=shared, shared="true")
    for word, client in clients.items():
        reply = await client.chat("c", f"parrots {word}", id="m1")
        assert f"own-{word}" in reply["text"] and f"shared-{word}" in reply["text"]
        assert [other for other in clients if other in reply["text"]] == [word]
        assert len(await client.get("/v1/conversations")) == 1


async def test_the_servers_own_token_reaches_every_tenant(site):
    [item] = (await site.alice.chat("c", 'refund {"cents": 9000}'))["pending"]
    await site.twin.chat("c", "Hi")
    rows = await site.admin.get("/v1/conversations", everyone="true")
    assert [row["tenant"] for row in rows] == ["globex", "acme"]
    assert len(await site.admin.get("/v1/conversations", everyone="true", tenant="acme")) == 1
    path, place = at("c", f"/pending/{item['id']}"), {"owner": "alice", "tenant": "acme"}
    reply = await site.admin.ok("POST", path, {"verdict": "approve"}, **place)
    assert reply["text"] == "Result: Refunded 9000"


async def test_what_is_about_the_whole_server_is_not_for_a_tenants_admin(serve):
    site = await serve(make(), auth=USERS, limits={"documents_per_user": 1})
    assert (await site.boss.request("GET", "/metrics")).status == 403
    assert (await site.stray.request("GET", "/metrics")).status == 200
    await site.boss.ok("PUT", "/v1/knowledge/documents/a.txt", data=b"One")
    assert (
        await site.boss.request("PUT", "/v1/knowledge/documents/b.txt", data=b"Two")
    ).status == 429


async def test_a_signal_reaches_only_its_senders_tenant(site):
    for client in (site.alice, site.twin):
        await client.chat("c", "track {}")
    for sender, client, result in (site.twin, site.twin, "Lost"), (site.boss, site.alice, "Here"):
        await sender.ok("POST", "/v1/agents/shop/signals/k", {"result": result})

        async def last_text(client=client):
            text = (await client.get(at("c")))["messages"][-1]["text"]
            return text.startswith("Result") and text

        assert result in await until(last_text)


async def test_an_approval_that_names_a_role_is_for_that_role_alone(site):
    [item] = (await site.alice.chat("c", "waive {}"))["pending"]
    await site.bob.chat("c", 'refund {"cents": 9000}')
    path, yes = at("c", f"/pending/{item['id']}"), {"verdict": "approve"}
    for client in (site.alice, site.sam, site.boss):
        assert (await client.request("POST", path, yes, owner="alice")).status == 403
    listed = await site.sam.get("/v1/pending", everyone="true")
    assert {row["item"]["tool"]: row["decidable"] for row in listed} == {
        "waive": False,
        "refund": True,
    }
    [row] = await site.meg.get("/v1/pending", everyone="true")
    assert (row["item"]["id"], row["decidable"]) == (item["id"], True)
    assert (await site.meg.request("GET", at("c"), owner="alice")).status == 403
    async with site.meg.socket() as socket:
        await socket.send("decide", conversation="c", owner="alice", item=item["id"], **yes)
        assert (await socket.through("done"))[-1]["reply"]["text"].endswith("for alice of acme")
        await site.alice.chat("c", SECRET)
        await socket.send("ping")
        assert (await socket.next())["type"] == "ok"


async def test_full_autonomy_does_not_waive_an_approval_that_names_a_role(site):
    await site.boss.ok("PUT", at("c", "/autonomy"), {"level": "full"}, owner="alice")
    assert (await site.alice.chat("c", "waive {}"))["pending"]


async def test_a_question_is_answered_by_the_customer_that_it_is_for(site):
    [item] = (await site.alice.chat("c", "deliver {}"))["pending"]
    path = at("c", f"/pending/{item['id']}")
    answer = {"verdict": "approve", "arguments": {"day": "Friday"}}
    assert (await site.bob.request("POST", path, answer, owner="alice")).status == 403
    for _ in range(2):
        assert (await site.alice.ok("POST", path, {**answer, "id": "a"}))[
            "text"
        ] == "Result: Friday"
    assert (await site.alice.request("POST", path, answer)).code == "not_decidable"
    [item] = (await site.alice.chat("c", 'refund {"cents": 9000}'))["pending"]
    path = at("c", f"/pending/{item['id']}")
    assert (await site.alice.request("POST", path, {"verdict": "approve", "id": "a"})).status == 403


async def test_a_rule_of_ones_own_narrows_and_widens(serve):
    async def authorize(access):
        if access.user.tenant == "globex":
            return access.action in ("read", "decide", "chat")
        if access.item is not None:
            return access.allowed and access.item.arguments["cents"] < 8000
        return access.allowed and not (access.owner == "bob" and not access.is_own)

    site = await serve(make(), auth=USERS, authorize=authorize)
    await site.bob.chat("c", "Hi")
    [item] = (await site.alice.chat("c", 'refund {"cents": 9000}'))["pending"]
    assert [r["owner"] for r in await site.sam.get("/v1/conversations", everyone="true")] == [
        "alice"
    ]
    path, yes = at("c", f"/pending/{item['id']}"), {"verdict": "approve"}
    assert (await site.sam.request("POST", path, yes, owner="alice")).status == 403
    place = {"owner": "alice", "tenant": "acme"}
    assert (
        await site.twin.request("POST", at("c", "/turns"), {"text": "Hi"}, **place)
    ).status == 403
    assert (await site.twin.ok("POST", path, yes, **place))["text"] == "Result: Refunded 9000"


@pytest.mark.parametrize(
    ("rule", "status"), [(lambda _: None, 403), (lambda _: "no", 403), (len, 500)]
)
async def test_a_faulty_rule_allows_nothing(serve, rule, status):
    site = await serve(make(), auth=USERS, authorize=rule)
    for name, (_, _, operation) in OPERATIONS.items():
        if operation.get("security") != []:
            assert (await attempt(site.boss, name, "item"))[0] == status, name


async def test_a_tenants_users_share_a_budget_that_nobody_else_spends():
    budget, each = Budget(tokens=10**6), Budget(tokens=10**6, per="user")
    agent = Agent(ScriptedModel(then="Hi"), capabilities=[budget, each])
    await agent.conversation().chat("Hi", user=User("ann", tenant="acme"))
    one = await budget.used(agent.store, tenant="acme")
    for user in (User("bob", tenant="acme"), User("ann", tenant="globex"), "acme", "ann"):
        await agent.conversation().chat("Hi", user=user)
    assert await budget.used(agent.store, tenant="acme") == 2 * one > 0
    assert await budget.used(agent.store, tenant="globex") == one
    assert await budget.used(agent.store, user="acme") == one
    assert await each.used(agent.store, tenant="acme", user="ann") == one


@pytest.mark.parametrize(
    ("claim", "claims", "tenant"),
    [
        (None, {}, ""),
        (None, {"tenant": "acme"}, "acme"),
        (None, {"tenant": ["acme"]}, None),
        (None, {"tenant": None}, None),
        ("org", {"org": 17}, "17"),
        ("org", {"org": ""}, None),
        ("org", {"tenant": "acme"}, None),
        ("org", {"org": "a\x1fb"}, None),
        ("", {"tenant": "acme"}, ""),
    ],
)
async def test_a_jwt_gives_its_tenant_or_is_refused(claim, claims, tenant):
    token = jwt.encode({"sub": "ann", "exp": time.time() + 60, **claims}, "k" * 32)
    user = await JWT("k" * 32, tenant_claim=claim)(token)
    assert user == (None if tenant is None else User("ann", tenant=tenant))


def test_nobody_in_a_users_file_can_be_the_servers_admin():
    with pytest.raises(ConfigurationError, match="server-admin"):
        Users({"eve": {"id": "server-admin", "token": "t", "roles": ["admin"]}})
