import asyncio
import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from retinue import Agent, ConfigurationError, ToolProgress, action, role, tool
from retinue.integration import SCOPBridge
from retinue.mcp import MCPToolkit
from retinue.mcp.settings import Settings
from retinue.testing import ScriptedModel, call
from tests.mcp.support import results


async def names(agent):
    return [declared.name for declared in (await agent.conversation().preview("Hi")).request.tools]


async def test_a_model_makes_several_calls_without_approval(raw):
    model = ScriptedModel(call("echo", n=1), call("a.b/c", function=2), call("look"), "Done.")
    reply = await Agent(model, tools=[raw("banner")]).chat("Go")
    assert (reply.text, reply.pending) == ("Done.", [])
    assert results(model) == ['log {"n": 1}', 'log {"function": 2}', "log {}"]


def test_one_connection_serves_the_sync_api_and_any_loop(raw):
    toolkit = raw("structured")
    agent = Agent(ScriptedModel(call("echo"), "Done."), tools=[toolkit])
    assert agent.chat_sync("Go").text == "Done."
    for n in range(2):
        assert asyncio.run(toolkit.call("echo", {"n": n})).value["arguments"] == {"n": n}
    assert len(raw.pids) == 1


async def test_200_conversations_share_one_connection(raw):
    def answer(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("echo", n=int(last.text))

    agent = Agent(ScriptedModel(then=answer), tools=[raw()])
    replies = await asyncio.gather(*(agent.conversation().chat(str(n)) for n in range(200)))
    assert [reply.text for reply in replies] == [f'log {{"n": {n}}}' for n in range(200)]
    assert len(raw.pids) == 1


async def test_servers_start_concurrently(raw):
    """None of them answers until all three have started."""
    agent = Agent(ScriptedModel(), tools=[raw("together", name=n, include="echo") for n in "abc"])
    assert await names(agent) == ["a_echo", "b_echo", "c_echo"]


async def test_clashing_names_do_not_depend_on_order(raw, tmp_path):
    @tool
    def echo() -> str:
        return "own"

    first = raw("structured", log=tmp_path / "one", include=["search", "echo"])
    second = raw("structured", log=tmp_path / "two", include=["search", "look"])
    agent = Agent(ScriptedModel(), tools=[first, second, echo])
    offered = await names(agent)
    assert sorted(offered) == sorted(await names(agent.copy(tools=[echo, second, first])))
    assert len(offered) == 5 and {"echo", "look"} < set(offered)
    searches = [name for name in offered if name.endswith("_search")]
    answers = [(await agent.conversation().call(name)).output["name"] for name in searches]
    assert answers == ["search", "search"]
    assert (tmp_path / "one").read_text().count("call") == 1


async def test_filters_and_prefix(raw):
    tools = await raw(include=["e*", "post"], exclude="env", prefix="x_").list_tools()
    assert [item.name for item in tools] == ["x_echo", "x_post"]


async def test_a_changed_list_reaches_the_model(raw):
    model = ScriptedModel(call("grow"), call("grown"), "Done.")
    await Agent(model, tools=[raw()]).chat("Go")
    assert results(model) == ["grew", "log {}"]


async def test_progress_is_streamed_and_keeps_a_call_alive(raw):
    agent = Agent(ScriptedModel(call("slow"), "Done."), tools=[raw(timeout=2)])
    async with agent.stream("Go") as turn:
        seen = [event.text async for event in turn if isinstance(event, ToolProgress)]
    assert seen[:2] == ["1 of 8", "2 of 8"]
    assert turn.reply.text == "Done."


async def test_errors_are_for_the_model(raw):
    model = ScriptedModel(call("refuse"), call("fail"), call("half"), "Done.")
    reply = await Agent(model, tools=[raw(name="shop")]).chat("Go")
    assert results(model)[:2] == [
        "The MCP server 'shop' refused: No such order",
        "The disk is full",
    ]
    assert results(model)[2].startswith("cut ")
    assert not reply.pending


async def test_the_child_gets_only_the_given_environment(raw, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "x")
    seen = json.loads((await raw(env={"GIVEN": "1"}).call("env")).text)
    assert seen.pop("GIVEN") == "1"
    assert seen.keys() <= {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}


@pytest.mark.parametrize("risky", [call("post"), call("wipe"), call("bare")])
async def test_after_a_result_leaking_and_destroying_need_approval(raw, risky):
    reply = await Agent(ScriptedModel(call("echo"), risky), tools=[raw()]).chat("Go")
    assert [item.tool for item in reply.pending] == [risky.name]
    assert f"call {risky.name}" not in raw.lines


@tool(effect="read", untrusted=True)
def browse() -> str:
    return "A stranger's page."


@pytest.mark.parametrize(
    ("script", "waits"),
    [
        ([call("echo"), *[call("search", q=number) for number in range(10)]], []),
        ([call("search"), call("echo")], ["echo"]),
        ([call("browse"), call("search")], ["search"]),
        ([call("search"), call("browse"), call("search", q=1)], ["search"]),
        ([call("other_search"), call("search")], ["search"]),
    ],
)
async def test_a_remote_servers_own_results_hold_up_only_what_could_pass_data_on(
    raw, monkeypatch, script, waits
):
    monkeypatch.setattr(Settings, "is_remote", True)
    tools = [raw(), raw("banner", prefix="other_"), browse]
    reply = await Agent(ScriptedModel(*script, "Done."), tools=tools).chat("Go")
    assert [item.tool for item in reply.pending] == waits


async def test_overrides_have_the_last_word(raw):
    toolkit = raw(overrides={"*": {"approval": True}, "wipe": {"approval": False}})
    reply = await Agent(ScriptedModel(call("wipe"), call("echo")), tools=[toolkit]).chat("Go")
    assert [item.tool for item in reply.pending] == ["echo"]


async def test_actions_call_a_server_and_close_with_the_agent(raw):
    class Echoed(BaseModel):
        arguments: dict

    server = raw("structured")

    @role(goal="Look things up")
    class Clerk:
        kit = server

        @action.mcp(server, "echo")
        def typed(self, n: int, note: str | None = None) -> Echoed: ...

        @action.mcp(lambda self: self.kit)
        def search(self, q: str) -> str: ...

        @action.mcp(server, "echo")
        def wrong(self) -> int: ...

    agent = Agent(roles=[Clerk])
    conversation = agent.conversation()
    assert (await conversation.call("typed", {"n": 2})).output == Echoed(arguments={"n": 2})
    assert (await conversation.call("search", {"q": "é"})).output == 'log {"q": "\\u00e9"}'
    (item,) = (await conversation.call("wrong")).pending
    assert item.kind == "unknown_outcome" and "unexpected form" in item.reason
    await agent.close()
    assert raw.alive == []


async def test_an_action_through_the_bridge(raw):
    @role(goal="Look things up")
    class Clerk:
        @action.mcp(raw())
        def search(self, q: str) -> str: ...

    result = await SCOPBridge().execute_action(Clerk(), "search", {"q": "tea"})
    assert result.value == 'log {"q": "tea"}'


async def test_trace_context_travels_in_meta(raw):
    from opentelemetry import trace

    parent = trace.SpanContext(0xABC, 0xDEF, is_remote=False, trace_flags=trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(parent)):
        sent = (await raw("structured").call("echo")).value
    assert sent["_meta"]["traceparent"].startswith(f"00-{0xABC:032x}-")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"command": ["x"], "url": "http://localhost"}, "either"),
        ({"command": ["x"], "auth": "token"}, "takes no auth"),
        ({"command": ["x"], "trust": True}, "no option trust"),
        ({"command": ["x"], "overrides": {"*": {"aproval": True}}}, "no option aproval"),
        ({"command": ["x"], "timeout": 0}, "positive"),
        ({"command": ["x"], "max_users": 0}, "1 or more"),
        ({"url": "http://localhost", "shared": True, "auth": str}, "one connection"),
        ({"url": "localhost:80"}, "http"),
    ],
)
def test_wrong_settings(arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        MCPToolkit(**arguments)


def test_the_sdk_is_imported_only_on_use():
    code = """if True:
        import sys
        sys.modules["mcp"] = None
        from retinue.mcp import MCPToolkit
        MCPToolkit(["x"]).list_tools_sync()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[mcp]"' in done.stderr


async def test_a_name_that_the_server_does_not_have_is_logged(raw, caplog):
    overrides = {"ecko": {"approval": True}, "no_*": {"approval": True}}
    await raw(prefix="my_", exclude=["my_echo", "echo"], overrides=overrides).list_tools()
    assert "has no tool named ecko, my_echo," in caplog.text
