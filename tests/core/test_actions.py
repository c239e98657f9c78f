"""Actions of the types that do not run their own body."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from pydantic import BaseModel

from retinue import (
    ActionType,
    Agent,
    Auth,
    Collaborators,
    ConfigurationError,
    InvalidRequest,
    ToolError,
    action,
    role,
    tool,
)
from retinue.core.plugins import plugin_names
from retinue.testing import ScriptedModel, call


class Echo(BaseModel):
    path: str
    query: dict[str, str]
    body: dict | None


@role
class Shop:
    def __init__(self, base_url):
        self.base_url = base_url

    @action.http("GET", "/orders/{order}", auth=Auth.bearer("SHOP_TOKEN"))
    def get(self, order: str, full: bool = False, note: str | None = None) -> Echo: ...

    @action.http("PUT", "/orders/{order}", query="notify", timeout=0.2)
    def put(self, order: str, cents: int, notify: bool = True) -> Echo: ...


@pytest.fixture
async def shop(monkeypatch):
    requests = []

    async def handle(request):
        requests.append(request)
        match request.match_info["order"]:
            case "drop":
                request.transport.close()
            case "slow":
                await asyncio.sleep(1)
            case "denied":
                return web.Response(status=403, text=f"Bad {request.headers['Authorization']}")
            case "moved":
                raise web.HTTPFound("/orders/elsewhere")
        body = await request.json() if request.can_read_body else None
        path = request.raw_path.partition("?")[0]
        return web.json_response({"path": path, "query": dict(request.query), "body": body})

    monkeypatch.setenv("SHOP_TOKEN", "s3cret")
    app = web.Application()
    app.router.add_route("*", "/orders/{order}", handle)
    async with Server(app) as server:
        yield Agent(roles=[lambda: Shop(str(server.make_url("/")))]).conversation(), requests


async def test_arguments_are_encoded_into_path_query_and_body(shop):
    conversation, requests = shop
    reply = await conversation.call("get", {"order": "../a b?x=1#", "full": True})
    assert reply.output == Echo(
        path="/orders/..%2Fa%20b%3Fx%3D1%23", query={"full": "true"}, body=None
    )
    assert requests[0].headers["Authorization"] == "Bearer s3cret"
    reply = await conversation.call("put", {"order": "A", "cents": 5})
    assert reply.output == Echo(path="/orders/A", query={"notify": "true"}, body={"cents": 5})
    assert len(requests[1].headers["Idempotency-Key"]) == 32


@pytest.mark.parametrize(
    ("order", "message", "sent"),
    [("..", "cannot be", 0), ("denied", r"403. Bad Bearer \[secret\]", 1), ("moved", "302", 1)],
)
async def test_failures_reach_the_model_without_secrets(shop, order, message, sent):
    conversation, requests = shop
    with pytest.raises(ToolError, match=message):
        await conversation.call("get", {"order": order})
    assert len(requests) == sent


@pytest.mark.parametrize("order", ["drop", "slow"])
async def test_a_write_that_may_have_arrived_is_never_sent_again(shop, order):
    conversation, requests = shop
    await conversation.call("get", {"order": "opens the connection"})
    reply = await conversation.call("put", {"order": order, "cents": 5})
    assert [item.kind for item in reply.pending] == ["unknown_outcome"]
    assert len(requests) == 2


class Verdict(BaseModel):
    angry: bool


@role(goal="Triage")
class Triage:
    @action.llm
    def judge(self, text: str) -> Verdict:
        """Say whether the customer is angry."""

    @action.llm(fallback=True)
    def title(self, text: str) -> str:
        """Give a title."""
        return text[:4]


async def test_an_llm_action_has_the_agents_tools_and_a_typed_result():
    model = ScriptedModel(call("mood"), Verdict(angry=True))
    agent = Agent(model, roles=[Triage], tools=[tool(lambda: "grim", name="mood")])
    reply = await agent.conversation().call("judge", {"text": "Where is it?!"})
    assert reply.output == Verdict(angry=True)
    assert reply.usage.total_tokens > 0
    assert [declared.name for declared in model.requests[0].tools] == ["mood"]
    assert "Where is it?!" in model.requests[0].messages[-1].text
    assert "Goal: Triage" in model.requests[0].system


async def test_an_llm_action_falls_back_only_if_declared():
    conversation = Agent(ScriptedModel(then=InvalidRequest("no")), roles=[Triage]).conversation()
    assert (await conversation.call("title", {"text": "Late again"})).output == "Late"
    with pytest.raises(ToolError, match="judge failed"):
        await conversation.call("judge", {"text": "Late"})


@role
class Files:
    @action.mcp("server", "read_file")
    def read(self, path: str) -> str: ...


async def test_an_mcp_action_needs_an_executor(monkeypatch):
    async def executor(invocation):
        return f"{invocation.tool.target.tool} {invocation.arguments['path']}"

    without_mcp = [name for name in plugin_names("actions") if name != "mcp"]
    monkeypatch.setattr("retinue.core.turn.executors.plugin_names", lambda group: without_mcp)
    with pytest.raises(ConfigurationError, match="MCP_TOOL"):
        Agent(roles=[Files])
    replaced = Collaborators(executors={ActionType.MCP_TOOL: executor})
    conversation = Agent(roles=[Files], capabilities=[replaced]).conversation()
    assert (await conversation.call("read", {"path": "a"})).text == "read_file a"


def test_a_routed_action_is_never_silently_skipped():
    with pytest.raises(ConfigurationError, match="judge"):
        Triage().judge("text")


async def test_an_interrupted_fallback_body_is_not_run_again():
    started = asyncio.Event()

    @role
    class Slow:
        @action.llm(fallback=True)
        async def write(self) -> str:
            """Write."""
            assert not started.is_set()
            started.set()
            await asyncio.Event().wait()

    conversation = Agent(ScriptedModel(then=InvalidRequest("no")), roles=[Slow]).conversation()
    task = asyncio.create_task(conversation.call("write"))
    await started.wait()
    task.cancel()
    assert [item.kind for item in (await conversation.resume()).pending] == ["unknown_outcome"]
