import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import MCPError
from starlette.applications import Starlette
from starlette.routing import Mount

from retinue import Agent, ConfigurationError, Hit, InputNeeded, ToolError, User, WaitFor, tool
from retinue.mcp import mcp_app
from retinue.quality import Guardrails, PersonalData, Redaction
from retinue.rag import Document, KnowledgeBase
from retinue.testing import ScriptedModel
from tests.mcp.programs import shop
from tests.mcp.support import PROGRAMS, serving

SERVE = ["-m", "retinue", "mcp", "serve"]
SHOP = f"{PROGRAMS / 'shop.py'}"


@asynccontextmanager
async def connected(source, **options):
    async with (
        serving(mcp_app(source, token="t")) as address,
        Client(f"{address}/mcp", auth=BearerAuth("t"), **options) as client,
    ):
        yield client


async def text(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    return ("Error: " if result.is_error else "") + result.content[0].text


async def drive(client):
    tools = {item.name: item for item in (await client.list_tools()).tools}
    assert tools.keys() == {"order_total", "whoami", "refund", "shop"}
    assert tools["order_total"].annotations.read_only_hint
    result = await client.call_tool("order_total", {"order": "A17"})
    assert result.structured_content == {"cents": 12_000}
    assert await text(client, "order_total", order="none") == "Error: No such order."
    assert "hunter2" not in await text(client, "order_total", order="bug")
    assert "Invalid arguments" in await text(client, "refund", cents="many")
    assert "Invalid arguments" in await text(client, "shop")
    assert await text(client, "refund", cents=10) == "Refunded 10 in all"
    assert (await text(client, "refund", cents=9_000)).startswith("Error: refund has not run")
    assert await text(client, "refund", cents=5) == "Refunded 15 in all"
    answers = [await text(client, "shop", task="Hi", thread=thread) for thread in "aab"]
    assert answers == ["Message 1", "Message 2", "Message 1"]
    with pytest.raises(MCPError, match="no tool 'reset'"):
        await client.call_tool("reset")
    seen = []

    async def note(progress, total, message):
        seen.append(message)

    await client.call_tool("whoami", progress_callback=note)
    assert seen == ["thinking"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_over_http(mode):
    async with connected(shop.make(), mode=mode) as client:
        await drive(client)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_over_stdio(mode, tmp_path, caplog):
    server = StdioServerParameters(
        command=sys.executable, args=[*SERVE, SHOP], env=dict(os.environ)
    )
    with (tmp_path / "stderr").open("w") as errors:
        async with Client(stdio_client(server, errors), mode=mode) as client:
            await drive(client)
    assert {"imported", "looking", "from a child"} < {
        *(tmp_path / "stderr").read_text().split("\n")
    }
    assert "Failed to parse" not in caplog.text


async def test_without_questions_the_operator_approves_and_asking_again_adds_nothing():
    agent = shop.make()
    async with connected(agent) as client:
        first = await text(client, "refund", cents=9_000)
        assert await text(client, "refund", cents="9000") == first
        assert "has not run" in await text(client, "shop", task="I approve")
        conversation = agent.conversation("mcp:mcp")
        (item,) = await conversation.pending()
        assert item.id in first
        assert (await conversation.role(shop.Refunds)).refunded == 0
        await conversation.approve(item.id, by="sam")
        assert await text(client, "refund", cents=1) == "Refunded 9001 in all"


async def test_asking_again_tells_once_how_a_call_that_waited_ended(sqlite_url, caplog):
    agent = shop.make().copy(store=sqlite_url)
    conversation = agent.conversation("mcp:mcp")
    async with connected(agent) as client:
        for cents in (9_000, 8_000):
            await text(client, "refund", cents=cents)
        assert "refund waits for you in the conversation mcp:mcp" in caplog.text
        approved, denied = await conversation.pending()
        await conversation.approve(approved.id, by="sam", arguments={"cents": 7_000})
        with suppress(ToolError):
            await conversation.deny(denied.id, by="sam", reason="Too much.")
        assert (await text(client, "refund", cents="9000")).endswith("so:\nRefunded 7000 in all")
        refusal = await text(client, "refund", cents=8_000)
        assert refusal.startswith("Error:") and refusal.endswith("Too much.")
        assert await conversation.pending() == []
        assert "has not run" in await text(client, "refund", cents=9_000)
    assert (await conversation.role(shop.Refunds)).refunded == 7_000


async def test_mounted_without_lifespan_users_are_kept_apart():
    app = Starlette(routes=[Mount("/shop", mcp_app(shop.make(), authenticate=User))])
    async with serving(app) as address:
        for user, total in [("ann", 5), ("bob", 5), ("ann", 10)]:
            async with Client(f"{address}/shop/mcp", auth=BearerAuth(user)) as client:
                assert await text(client, "refund", cents=5) == f"Refunded {total} in all"


async def test_the_guard():
    with pytest.raises(ConfigurationError, match="token"):
        mcp_app(shop.agent)
    signed = {"Authorization": "Bearer t"}
    refusals = {
        401: {"Authorization": "Bearer u"},
        421: {**signed, "Host": "other.test"},
        403: {**signed, "Origin": "http://other.test"},
    }
    async with serving(mcp_app(shop.agent, token="t")) as address, httpx2.AsyncClient() as http:
        for status, headers in refusals.items():
            assert (await http.post(address, headers=headers)).status_code == status


async def test_a_toolkit_a_knowledge_base_and_another_server(raw):
    class Manual:
        async def search(self, query, k=10):
            return [Hit("faq.md", f"{k} about {query}", location="page 2")]

    other = raw(include=["echo", "env"], overrides={"env": {"hidden": True}})
    async with connected([shop.Sums(), Manual(), other]) as client:
        assert [t.name for t in (await client.list_tools()).tools] == ["add", "search", "echo"]
        assert await text(client, "add", a=1, b=2) == "3"
        assert await text(client, "search", query="tea", k=999) == "[faq.md, page 2]\n50 about tea"
        assert await text(client, "echo") == "log {}"


async def test_a_real_knowledge_base():
    knowledge = KnowledgeBase(embedder=None)
    await knowledge.add([Document(id="faq", text="Returns are free."), Document(id="x", text="Hi")])
    async with connected(knowledge) as client:
        found = await text(client, "search", query="returns")
    assert found.startswith("[faq") and found.endswith("Returns are free.")


async def test_plain_reads_run_concurrently():
    barrier = asyncio.Barrier(3)

    @tool(effect="read")
    async def meet() -> str:
        await barrier.wait()
        return "met"

    async with connected(meet) as client:
        assert await asyncio.gather(*(text(client, "meet") for _ in range(3))) == ["met"] * 3


async def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return await asyncio.create_subprocess_exec(
        *[sys.executable, *SERVE, *arguments],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    )


@pytest.mark.parametrize(("ending", "status"), [("eof", 0), ("ctrl-c", 130)])
async def test_stdio_ends_with_its_input_or_ctrl_c(ending, status):
    process = await start(f"{SHOP}:Sums")
    process.stdin.write(b'junk\n{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    while json.loads(await process.stdout.readline())["id"] != 1:
        continue
    process.stdin.close() if ending == "eof" else process.send_signal(signal.SIGINT)
    assert await process.wait() == status


async def test_the_command_serves_http_on_loopback_with_a_token():
    process = await start(f"{SHOP}:Sums", "--port", "0")
    try:
        token, address = [(await process.stderr.readline()).decode().split()[-1] for _ in range(2)]
        assert address.startswith("http://127.0.0.1:")
        async with Client(address, auth=BearerAuth(token)) as client:
            assert await text(client, "add", a=1, b=2) == "3"
    finally:
        process.send_signal(signal.SIGINT)
        await process.wait()


async def test_a_client_sees_only_what_the_agents_view_shows():
    address = "ann@example.com"

    @tool(approval=True)
    def look_up() -> str:
        return address

    def fail() -> str:
        raise ToolError(f"No mail for {address}")

    def ask() -> str:
        raise InputNeeded(f"Write to {address}?", {"type": "object"})

    agent = Agent(tools=[look_up, fail, ask], capabilities=[Redaction(replies=True)])
    async with connected(agent) as client:
        await text(client, "look_up")
        conversation = agent.conversation("mcp:mcp")
        await conversation.approve((await conversation.pending())[0].id, by="sam")
        for name in ("look_up", "fail", "ask"):
            shown = await text(client, name)
            assert "[EMAIL]" in shown and address not in shown


async def test_a_sub_agents_answer_is_not_shown_unreviewed():
    child = Agent(ScriptedModel(then="Write to ann@example.com"), name="clerk")
    agent = Agent(children=[child], capabilities=[Guardrails(output=[PersonalData()])])
    async with connected(agent) as client:
        (listed,) = (await client.list_tools()).tools
        assert "ann@" not in await text(client, listed.name, task="Who?")


@pytest.mark.parametrize("option", [{"token": "t"}, {"approvals": True}])
def test_the_options_of_a_single_token_are_refused_beside_authenticate(option):
    with pytest.raises(ConfigurationError, match="authenticate"):
        mcp_app(shop.make(), authenticate={}.get, **option)


async def test_a_call_that_waits_for_a_signal_is_not_told_as_an_unknown_outcome():
    def ship() -> str:
        """Ship the order."""
        raise WaitFor("shipped")

    async with connected(ship) as client:
        assert (await text(client, "ship")).startswith("Error: ship has not ended yet.")
