"""What a setting or a request says is applied or refused, and never ignored."""

import math
from contextlib import nullcontext

import pytest

from retinue import Agent, ConfigurationError, User
from retinue.server import Library, Server, ServerLimits
from retinue.testing import ScriptedModel
from tests.server.shop import effects
from tests.server.support import at

AGENT = "/v1/agents/shop"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("recheck_seconds", 0),
        ("recheck_seconds", math.nan),
        ("silence_seconds", 0),
        ("drain_seconds", math.nan),
        ("body_bytes", -1),
        ("turns", 0),
    ],
)
def test_a_limit_that_cannot_work_is_refused(name, value):
    with pytest.raises(ConfigurationError, match=name):
        ServerLimits(**{name: value})


async def test_one_host_or_origin_is_not_read_letter_by_letter(serve):
    site = await serve(hosts="shop.example", origins="https://app.example")
    await site.alice.get("/v1/me", headers={"host": "shop.example"})
    await site.alice.get("/v1/me", headers={"origin": "https://app.example"})


@pytest.mark.parametrize(
    "option",
    [
        *({"hosts": host} for host in ("*.shop.example", "https://shop.example")),
        *({"origins": [origin]} for origin in ("*", "shop.example", "https://shop.example/app")),
    ],
)
async def test_a_host_or_origin_that_would_match_nothing_is_refused(serve, option):
    with pytest.raises(ConfigurationError, match="match nothing"):
        await serve(**option)


async def test_a_lifespan_that_comes_too_late_to_be_entered_is_refused():
    server = Server(Agent(ScriptedModel()), store="memory://")
    async with server.lifespan():
        with pytest.raises(ConfigurationError, match="before the server starts"):
            server.mount("/hooks", server.api, lifespan=nullcontext())


def test_one_folder_is_not_read_letter_by_letter(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path / "docs")
    for folder in ("./", tmp_path / "docs"):
        library = Library(folders=folder)
        assert library.allowed_path("a.md") == tmp_path / "docs" / "a.md"
        with pytest.raises(Exception, match="outside the folders"):
            library.allowed_path("../a.md")


@pytest.mark.parametrize(
    ("method", "path", "body", "query"),
    [
        ("POST", "/v1/conversations/prune", {"older_than": 0}, {"agent": "other"}),
        ("DELETE", "/v1/users/alice", None, {"tenat": "acme"}),
        ("DELETE", "/v1/users/alice", None, {"owner": "bob"}),
        ("GET", "/v1/conversations", None, {"stauts": "failed"}),
        ("GET", "/v1/statistics", None, {"owner": "alice"}),
        ("POST", f"{AGENT}/signals/k", {}, {"owner": "alice"}),
        ("PUT", "/v1/knowledge/documents/a.txt", "Text", {"owner": "alice", "shared": "true"}),
    ],
)
async def test_a_query_parameter_that_a_route_lacks_is_refused(site, method, path, body, query):
    await site.alice.chat("c", "Hello")
    refusal = await site.admin.request(method, path, body, **query)
    assert refusal.status == 400 and repr(next(iter(query))) in refusal.body["error"]["message"]
    assert len((await site.alice.get(at("c")))["messages"]) == 2


async def test_other_protocols_keep_their_clients_query_parameters(site):
    for path in ("/v1/models", f"{AGENT}/ai-sdk/c", "/health"):
        await site.alice.get(path, locale="en")


async def test_an_owner_narrows_every_listing(site):
    for name in ("alice", "bob"):
        await getattr(site, name).chat("c", 'refund {"cents": 9000}')
        conversation = site.server.agents["shop"].conversation(f"user:{name}/c")
        await conversation.schedule("Hello", after=900, user=User(name))
    for path in ("/v1/conversations", "/v1/pending"):
        rows = await site.sam.get(path, everyone="true", owner="bob")
        assert [row["owner"] for row in rows] == ["bob"]
    rows = await site.olga.get("/v1/schedules", owner="bob")
    assert [row["address"]["owner"] for row in rows] == ["bob"]


async def test_a_decision_with_another_verdicts_field_runs_nothing(site, tmp_path):
    [item] = (await site.admin.chat("c", 'refund {"cents": 9000}'))["pending"]
    for body in (
        {"verdict": "approve", "result": "It was refunded by hand."},
        {"verdict": "deny", "arguments": {"cents": 1}},
    ):
        refusal = await site.admin.request("POST", at("c", f"/pending/{item['id']}"), body)
        assert refusal.status == 400
    for payload in (
        {"approved": True, "edited_args": {"cents": 1}},
        {"approved": True, "result": "It was refunded by hand."},
    ):
        answer = {"interruptId": item["id"], "status": "resolved", "payload": payload}
        body = {"threadId": "c", "runId": "r", "messages": [], "resume": [answer]}
        assert (await site.admin.request("POST", f"{AGENT}/ag-ui", body)).status == 400
    assert await site.admin.get(at("c", "/pending")) == [item]
    assert effects(tmp_path) == []
