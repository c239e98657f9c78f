"""The adapters, against the real packages."""

import asyncio
import json
import runpy
from pathlib import Path

import agents
import mesa
import pydantic_ai
import pytest
from langchain_core.tools import ToolException
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from retinue import Agent, ConfigurationError, InvalidRequest, State, ToolError, action
from retinue.integration.langchain import from_langchain, langgraph_node
from retinue.integration.mesa import Minds
from retinue.integration.openai_agents import from_openai_agents, to_openai_agents
from retinue.integration.pydantic_ai import from_pydantic_ai, to_pydantic_ai
from retinue.testing import ScriptedModel, call
from tests.integration.hosts import Desk, add
from tests.support.provider import Raw, calls

EXAMPLE = Path(__file__).parents[2] / "examples" / "mesa_market" / "market.py"


class Wolf(mesa.Agent):
    meals: State[int] = 0

    @action
    def eat(self) -> None:
        """Eat the last wolf."""
        self.meals += 1
        self.model.agents[-1].remove()


def pack(size):
    world = mesa.Model(seed=1)
    Wolf.create_agents(world, size)
    return world


async def test_mesa_calls_are_concurrent_and_actions_are_in_order():
    everyone = asyncio.Barrier(6)

    async def answer(request):
        await everyone.wait()
        return call("eat")

    moves = await Minds(ScriptedModel(then=answer)).step(pack(6).agents, "Act.")
    assert [move.agent.meals for move in moves] == [1, 1, 1, 0, 0, 0]


def test_a_failed_mesa_step_changes_nothing_unless_told_to_skip():
    world = pack(3)
    script = (call("eat"), InvalidRequest("no"), "Pass.")
    with pytest.raises(InvalidRequest):
        Minds(ScriptedModel(*script)).step_sync(world.agents, "Act.")
    assert len(world.agents) == 3
    moves = Minds(ScriptedModel(*script)).step_sync(world.agents, "Act.", on_error="skip")
    assert [bool(move.error) for move in moves] == [False, True, False] and len(world.agents) == 2


def test_a_misspelt_on_error_is_not_taken_for_skip():
    with pytest.raises(ConfigurationError, match="'raise' or 'skip', not 'Raise'"):
        Minds(ScriptedModel()).step_sync(pack(1).agents, "Act.", on_error="Raise")


class Scout(Wolf):
    @action(effect="read")
    def count(self) -> str:
        """Count the pack."""
        return f"{len(self.model.agents)} wolves"


def scouts(size):
    world = mesa.Model(seed=1)
    Scout.create_agents(world, size)
    return world


async def test_a_mesa_agent_acts_on_what_it_has_read_of_the_world_as_the_step_began():
    def answer(request):
        read = [message.text for message in request.messages if message.role == "tool"]
        return call("eat") if read == ["2 wolves"] else call("count")

    model, world = ScriptedModel(then=answer), scouts(2)
    first, eaten = await Minds(model).step(world.agents, "Act.")
    assert [result.text for result in first.results] == ["2 wolves", "Done."]
    assert [result.text for result in eaten.results] == ["2 wolves"]
    assert (len(model.requests), len(first.usage.calls), len(world.agents)) == (4, 2, 1)


@pytest.mark.parametrize("lookups", [0, 2])
async def test_a_mesa_agent_cannot_read_for_ever(lookups):
    model = ScriptedModel(then=call("count"))
    (move,) = await Minds(model, lookups=lookups).step(scouts(1).agents, "Act.")
    assert len(model.requests) == len(move.results) == lookups + 1


def test_the_mesa_example_runs_and_talks_about_live_state():
    def answer(request):
        return call("sell", sacks=2) if request.tools else request.messages[-1].text

    market = runpy.run_path(str(EXAMPLE))["Market"](ScriptedModel(then=answer), farmers=3)
    farmer, history = market.agents[0], []
    for _ in range(2):
        market.step()
        said = market.minds.ask_sync(farmer, "How rich are you?", history)
        assert farmer.coins > 0 and f"coins = {farmer.coins}\n" in said
    assert len(history) == 4


def divide(a: int, b: int) -> int:
    """Divide a by b."""
    if b == 0:
        raise TimeoutError
    return a // b


@pytest.mark.parametrize(
    "borrowed",
    [
        lambda: from_langchain(langchain_tool(divide)),
        lambda: from_pydantic_ai(pydantic_ai.Tool(divide)),
        lambda: from_openai_agents(agents.function_tool(divide)),
    ],
)
async def test_a_borrowed_tool_has_the_whole_pipeline(borrowed):
    model = ScriptedModel(call("divide", a=6, b=3), "Two.")
    conversation = Agent(model, tools=[borrowed()]).conversation()
    await conversation.chat("6 / 3?")
    assert model.requests[0].tools[0].description == "Divide a by b."
    assert model.requests[1].messages[-1].text == "2"
    with pytest.raises(ToolError, match="Invalid arguments"):
        await conversation.call("divide", {"a": "x"})
    reply = await conversation.call("divide", {"a": 1, "b": 0})
    assert [item.kind for item in reply.pending] == ["unknown_outcome"]


async def test_borrowed_tools_keep_their_errors_approvals_and_dependencies():
    @langchain_tool
    def refuse() -> str:
        """Refuse."""
        raise ToolException("Try Monday.")

    def first(ctx: pydantic_ai.RunContext[str]) -> str:
        return ctx.deps

    def second(ctx: agents.RunContextWrapper[str]) -> str:
        return ctx.context

    async def always(context, arguments, call_id):
        return True

    tools = [
        from_langchain(refuse),
        from_pydantic_ai(pydantic_ai.Tool(first, requires_approval=True)),
        from_openai_agents(agents.function_tool(second, needs_approval=always)),
    ]
    conversation = Agent(tools=tools, deps="db").conversation()
    with pytest.raises(ToolError, match="Try Monday"):
        await conversation.call("refuse")
    for name in ("first", "second"):
        (item,) = (await conversation.call(name)).pending
        assert (await conversation.approve(item.id, by="sam")).text == "db"
    with pytest.raises(ConfigurationError, match="is_enabled"):
        from_openai_agents(agents.function_tool(divide, is_enabled=False))
    with pytest.raises(ConfigurationError, match="prepare"):
        from_pydantic_ai(pydantic_ai.Tool(divide, prepare=always))


def for_the_sdk(*steps):
    """The OpenAI SDK's users want a completion's whole envelope."""

    def render(step):
        message = {"content": step} if isinstance(step, str) else dict(step)
        finish = message.pop("finish", "stop")
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        envelope = {"id": "c", "object": "chat.completion", "created": 1, "model": "test"}
        return Raw(json.dumps({**envelope, "choices": [choice]}))

    return [render(step) for step in steps]


ASKS = calls(("add", {"a": 1, "b": 2}), ("book", {"guest": "nobody"}), ("release", {"rooms": 2}))


async def test_tools_lent_to_pydantic_ai(provider):
    desk, provider.script = Desk(), for_the_sdk(ASKS, "Done.")
    model = OpenAIChatModel("test", provider=OpenAIProvider(base_url=provider.url, api_key="k"))
    output = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(model, tools=to_pydantic_ai(add, desk), output_type=output)
    run = await agent.run("Go")
    (waiting,) = run.output.approvals
    assert desk == Desk()
    approvals = pydantic_ai.DeferredToolResults(approvals={waiting.tool_call_id: True})
    await agent.run(message_history=run.all_messages(), deferred_tool_results=approvals)
    total, failure, free = provider.results()
    assert (total, free, desk.free) == ("3", "9", 9) and "ValueError" in failure


async def test_tools_lent_to_the_openai_agents_sdk(provider):
    desk, provider.script = Desk(), for_the_sdk(ASKS, "Done.")
    client = AsyncOpenAI(base_url=provider.url, api_key="k")
    model = agents.OpenAIChatCompletionsModel("test", client)
    agent = agents.Agent("host", model=model, tools=to_openai_agents(add, desk))
    config = agents.RunConfig(tracing_disabled=True)
    run = await agents.Runner.run(agent, "Go", run_config=config)
    (waiting,) = run.interruptions
    assert desk == Desk()
    state = run.to_state()
    state.approve(waiting)
    await agents.Runner.run(agent, state, run_config=config)
    assert provider.results() == ["3", "The tool failed with ValueError.", "9"] and desk.free == 9


def graph_of(agent, **options):
    graph = StateGraph(MessagesState).add_node("desk", langgraph_node(agent))
    return graph.add_edge(START, "desk").compile(**options)


def test_a_langgraph_node_without_a_thread_gets_the_history():
    model = ScriptedModel("Ann.")
    said = [("user", "I am Ann."), ("assistant", "Hello."), ("user", "Who am I?")]
    assert graph_of(Agent(model)).invoke({"messages": said})["messages"][-1].content == "Ann."
    assert [(m.role, m.text) for m in model.requests[0].messages] == said


@pytest.mark.parametrize("sync", [False, True])
async def test_a_langgraph_node_interrupts_and_repeats_nothing(sync):
    asks = [call("book", guest="Ann"), call("release", rooms=2)]
    model = ScriptedModel(asks, call("release", rooms=5), "Done.", "Bye.")
    agent = Agent(model, roles=[Desk])
    graph = graph_of(agent, checkpointer=InMemorySaver())

    async def run(given):
        config = {"configurable": {"thread_id": "t"}}
        return graph.invoke(given, config) if sync else await graph.ainvoke(given, config)

    state = await run({"messages": [("user", "Go")]})
    state = await run(Command(resume="yes"))
    for verdict in ("approve", "deny"):
        (item,) = state["__interrupt__"][0].value["pending"]
        state = await run(Command(resume={"id": item["id"], "verdict": verdict, "by": "sam"}))
    assert state["messages"][-1].content == "Done."
    assert await agent.conversation("t").role(Desk) == Desk(8, ["Ann"])
    await run({"messages": [("assistant", "Another node spoke."), ("user", "Thanks")]})
    last = model.requests[-1].messages[-1].text
    assert "Another node spoke." in last and last.endswith("Thanks") and "Go" not in last
