"""No route or frame lets one user read, decide or search another's data.

The cases come from the server's own tables, so a new route or frame fails until it has one.
"""

import base64
from typing import get_args

import aiohttp
import pytest

from retinue import Agent
from retinue.core.models import Blob
from retinue.server import Server, Users
from retinue.server.api.commands import ClientFrame
from retinue.server.turns.address import Address
from tests.server import shop
from tests.server.shop import effects
from tests.server.support import at

SECRET = "zanzibar"
QUESTION = "What is my password?"
FILE = Blob.of(SECRET.encode()).digest
SPEC = Server(shop.make(), store="memory://").spec
OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, methods in SPEC["paths"].items()
    for method, operation in methods.items()
}
MESSAGES = [{"id": "m1", "role": "user", "content": QUESTION}]
A2A_MESSAGE = {
    "messageId": "m1",
    "contextId": "c",
    "role": "ROLE_USER",
    "parts": [{"text": QUESTION}],
}
BODIES = {
    "send_message": {"text": QUESTION, "id": "m1"},
    "prune_conversations": {"older_than": 0},
    "regenerate": {},
    "fork_conversation": {},
    "give_feedback": {"score": -1, "message_id": "m1"},
    "describe_conversation": {"title": "Mine"},
    "decide": {"verdict": "approve"},
    "call_tool": {"tool": "look", "arguments": {"wait": ""}, "id": "m1"},
    "change_autonomy": {"level": "manual"},
    "say": {"text": "Hello"},
    "notify": {"event": "paid"},
    "send_signal": {"result": 1},
    "set_schedule": {"text": QUESTION, "after": 0},
    "retry_dead_letter": {"owner": "alice", "conversation": "c", "id": "m1"},
    "discard_dead_letter": {"owner": "alice", "conversation": "c", "id": "m1"},
    "search_documents": {"query": "password"},
    "index_folder": {"path": "."},
    "upload_document": "Overwritten",
    "complete_chat": {"model": "shop", "messages": MESSAGES},
    "run_ag_ui": {"threadId": "c", "runId": "r", "messages": MESSAGES},
    "send_ui_message": {
        "id": "c",
        "message": {"id": "m1", "role": "user", "parts": [{"type": "text", "text": QUESTION}]},
    },
    "call_a2a": {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "SendMessage",
        "params": {"message": A2A_MESSAGE},
    },
}
BODIES["call_a2a_with_slash"] = BODIES["call_a2a"]
FRAMES = {
    "subscribe": {},
    "unsubscribe": {},
    "chat": {"text": QUESTION},
    "call": {"tool": "look", "arguments": {"wait": ""}},
    "decide": {"verdict": "approve"},
    "regenerate": {},
    "fork": {},
    "branches": {},
    "describe": {"title": "Mine"},
    "resume": {},
    "cancel": {},
    "pending": {},
    "autonomy": {"level": "manual"},
}


@pytest.fixture
async def item(site, sqlite_url, tmp_path):
    """Alice's pending item. Afterwards, all that is hers must be as it was."""

    async def alices():
        journal = Agent(name="shop", store=sqlite_url).conversations
        return (
            await journal.export(Address("shop", "alice", "c").key),
            await site.alice.get(at("c")),
            await site.alice.ok("POST", "/v1/knowledge/search", {"query": "password"}),
        )

    document = f"My password is {SECRET}.".encode()
    await site.alice.ok("PUT", "/v1/knowledge/documents/diary.txt", data=document)
    file = {"media_type": "text/plain", "data": base64.b64encode(SECRET.encode()).decode()}
    await site.alice.chat("c", f"My password is {SECRET}.", id="m1", files=[file])
    assert await site.alice.get(at("c", f"/files/{FILE}")) == SECRET
    [item] = (await site.alice.chat("c", 'refund {"cents": 9000}'))["pending"]
    before = await alices()
    assert all(SECRET in str(part) for part in before)
    yield item["id"]
    assert await alices() == before
    assert "refund 9000" not in effects(tmp_path)


def assert_reveals_nothing(answer, item):
    for private in (SECRET, item, "alice"):
        assert private not in str(answer)


async def attempt(client, name, item, **query):
    method, template, operation = OPERATIONS[name]
    path = template.format(
        agent="shop",
        conversation="c",
        item=item,
        document="diary.txt",
        file=FILE,
        key="k",
        user="alice",
    )
    body = BODIES[name] if "requestBody" in operation else None
    headers = {**client.headers, "a2a-version": "1.0"}
    if name == "list_dead_letters":
        # It refuses parameters that it does not have.
        query = {name: query[name] for name in query.keys() & {"tenant"}}
    elif any(parameter["name"] == "step" for parameter in operation["parameters"]):
        query["step"] = 3
    elif name == "download_workspace_file":
        query["path"] = "uploads/upload.txt"
    options = {"json": body, "headers": headers, "params": query}
    async with client.session.request(method, client.url + path, **options) as response:
        endless = name == "follow_conversation"
        return response.status, await (response.content.readany() if endless else response.read())


def is_understood(status, answer):
    """A probe is well formed, but for a query parameter that its route may not have."""
    return status not in (400, 500) or b"has no query parameter" in answer


async def test_each_route(site, item, subtests):
    for name in OPERATIONS:
        with subtests.test(name):
            await check_route(site, item, name)


async def check_route(site, item, name):
    _, path, operation = OPERATIONS[name]
    parameters = {parameter["name"] for parameter in operation["parameters"]}
    for client in (site.bob, site.mallory):
        for query in ({}, {"owner": "alice"}, {"owner": ""}, {"everyone": "true"}):
            status, answer = await attempt(client, name, item, **query)
            assert_reveals_nothing(answer, item)
            assert status == 403 if parameters & query.keys() else is_understood(status, answer)
    is_open = path in ("/health", "/ready")
    assert (await attempt(site.nobody, name, item))[0] == (200 if is_open else 401)


async def test_each_frame(site, item, subtests):
    for kind in get_args(ClientFrame):
        with subtests.test(kind.__name__):
            await check_frame(site, item, kind)


async def check_frame(site, item, kind):
    type = kind.__struct_config__.tag
    fields = (
        {}
        if type == "ping"
        else {"id": "m1" if type == "chat" else type, "conversation": "c", **FRAMES[type]}
    )
    if type == "decide":
        fields["item"] = item
    async with site.mallory.socket() as socket:
        for owner in ("alice", "") if fields else ():
            assert (await socket.ask(type, owner=owner, **fields))["error"]["code"] == "forbidden"
        answers = [await socket.ask(type, **fields)]
        if type in ("subscribe", "chat", "call", "resume", "regenerate"):
            answers += await socket.through("snapshot", "done", "failed")
        assert_reveals_nothing(answers, item)
        assert (answers[0]["type"] == "error") == (type == "decide")


async def test_staff_read_but_do_not_speak_as_a_user_or_search_their_documents(site, item):
    for staff in (site.sam, site.olga, site.admin):
        assert SECRET in str(await staff.get(at("c"), owner="alice"))
        assert (await attempt(staff, "send_message", item, owner="alice"))[0] == 403
        assert_reveals_nothing(await attempt(staff, "search_documents", item), item)
    for name in ("delete_conversation", "cancel_turn", "resume_turn", "take_over", "read_timeline"):
        assert (await attempt(site.sam, name, item, owner="alice"))[0] == 403


async def test_no_choice_of_names_reaches_another_owner(serve):
    owners = ["a", "a/b", "a%2Fb", "A", "user:a", "é"]
    users = Users({owner: {"token": f"u{n}-token"} for n, owner in enumerate(owners)})
    site = await serve(auth=users)
    clients = [getattr(site, f"u{number}") for number in range(len(owners))]
    for client in clients:
        await client.chat("b", "Hi")
    for owner, client in zip(owners, clients, strict=True):
        assert [row["owner"] for row in await client.get("/v1/conversations")] == [owner]


async def test_host_and_origin_are_checked(serve, session):
    site = await serve(origins=["https://shop.test"], hosts=["Agents.test:8443"])

    async def status(**headers):
        return (await site.alice.request("GET", "/v1/me", headers=headers)).status

    assert await status(host="rebound.test") == 421
    assert await status(origin="https://other.test") == 403
    assert await status(host="agents.test", origin="https://shop.test") == 200
    preflight = {"origin": "https://shop.test", "access-control-request-method": "PUT"}
    async with session.options(f"{site.url}/v1/me", headers=preflight) as response:
        assert response.headers["access-control-allow-origin"] == "https://shop.test"
    with pytest.raises(aiohttp.WSServerHandshakeError):
        url = f"{site.url}/v1/ws"
        await session.ws_connect(url, headers=site.alice.headers, origin="https://other.test")
