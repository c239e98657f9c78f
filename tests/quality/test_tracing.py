import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from retinue import (
    Agent,
    AuthenticationError,
    Collaborators,
    ConfigurationError,
    Message,
    ModelProfile,
    ModelResponse,
    ProviderUnavailable,
    Usage,
    tool,
)
from retinue.core.turn import gather
from retinue.llm import Fallback
from retinue.quality import Policy, Tracing, deny
from retinue.testing import ScriptedModel, call
from tests.quality.receiver import Receiver, attributes
from tests.support.provider import calls


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server
        server.shutdown()


@pytest.fixture
def tracing(receiver):
    made = []

    def make(**options):
        made.append(Tracing(receiver.url, **options))
        return made[-1]

    yield make
    for each in made:
        each.shutdown()


@tool(effect="read")
def look(who: str) -> str:
    if who == "crash":
        raise RuntimeError("swordfish")
    return "swordfish, at bob@mail.test"


@tool(approval=True)
def refund() -> str:
    return "Refunded."


async def test_the_tree_the_attributes_and_the_metrics(receiver, tracing, provider):
    provider.script = [calls(("clerk", {"task": "swordfish"})), "swordfish"]
    model = ScriptedModel(call("look", who="ann"), "swordfish")
    child = Agent(model, name="clerk", tools=[look], capabilities=[tracing()])
    async with Agent(
        provider.model(), name="lead", children=[child], capabilities=[tracing()]
    ) as a:
        await a.conversation("c1").chat("swordfish")
    assert receiver.tree() == [
        "invoke_agent lead",
        "  chat test",
        "  execute_tool clerk",
        "    invoke_agent clerk",
        "      chat model",
        "      execute_tool look",
        "      chat model",
        "  chat test",
    ]
    assert len({span.trace_id for span in receiver.spans}) == 1
    chat = receiver.named("chat test")
    assert chat.kind == chat.SPAN_KIND_CLIENT
    assert attributes(chat).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai-compatible"),
        ("gen_ai.request.model", "test"),
        ("gen_ai.usage.input_tokens", 20),
        ("gen_ai.usage.output_tokens", 10),
    }
    assert attributes(receiver.named("invoke_agent clerk"))["gen_ai.conversation.id"] == "c1"
    assert attributes(receiver.named("execute_tool clerk"))["gen_ai.tool.call.id"] == "call_0"
    assert b"swordfish" not in receiver.raw
    points = receiver.metrics["gen_ai.client.token.usage"].histogram.data_points
    sums = {
        attributes(point)["gen_ai.token.type"]: point.sum
        for point in points
        if attributes(point)["gen_ai.request.model"] == "test"
    }
    assert sums == {"input": 40, "output": 20}
    durations = receiver.metrics["gen_ai.client.operation.duration"].histogram.data_points
    assert sum(point.count for point in durations) == 4


async def test_content_is_redacted_and_every_name_is_the_conventions(receiver, tracing):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    model = ScriptedModel(call("look", who="ann@mail.test"), "Done.")
    async with Agent(model, tools=[look], capabilities=[tracing(content=True)]) as agent:
        await agent.chat("I am ann@mail.test")
    assert b"mail.test" not in receiver.raw
    assert attributes(receiver.named("execute_tool look"))["gen_ai.tool.call.result"] == (
        "swordfish, at [EMAIL]"
    )
    assert json.loads(attributes(receiver.named("chat model"))["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "I am [EMAIL]"}]}
    ]
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {name for span in receiver.spans for name in attributes(span)} <= known


async def test_a_resumed_turn_joins_its_trace_after_a_restart(receiver, tracing, sqlite_url):
    model = ScriptedModel(call("refund"), "Yes?", "Done.")

    def restarted():
        return Agent(model, tools=[refund], store=sqlite_url, capabilities=[tracing()])

    async with restarted() as agent:
        reply = await agent.conversation("c").chat("Refund")
        await agent.conversation("c").chat("Hello?")
    async with restarted() as agent:
        await agent.conversation("c").approve(reply.pending[0].id, by="sam")
    assert receiver.tree() == [
        "invoke_agent agent",
        "  chat model",
        "  invoke_agent agent",
        "    execute_tool refund",
        "    chat model",
        "invoke_agent agent",
        "  chat model",
    ]
    assert [e.name for span in receiver.spans for e in span.events] == [
        "retinue.awaiting",
        "retinue.decided",
    ]


async def test_concurrent_members_of_a_group(receiver, tracing):
    members = [Agent(ScriptedModel("Yes."), name=name) for name in "ab"]

    async def everyone(turn):
        await gather(*[turn.delegate(member.name, member, turn.text) for member in members])
        turn.say("Agreed.")

    async with Agent(name="group", capabilities=[Collaborators(loop=everyone), tracing()]) as group:
        await group.chat("Well?")
    branch = "  execute_tool {0}\n    invoke_agent {0}\n      chat model"
    assert "\n".join(receiver.tree()[1:]) == "\n".join(map(branch.format, "ab"))


async def test_failures_show_without_their_messages(receiver, tracing):
    steps = [call("look", who="crash"), call("refund"), AuthenticationError("swordfish")]
    capabilities = [tracing(), Policy(deny("refund"))]
    async with Agent(
        ScriptedModel(*steps), tools=[look, refund], capabilities=capabilities
    ) as agent:
        with pytest.raises(AuthenticationError):
            await agent.chat("Go")
    failed = {s.name: attributes(s)["error.type"] for s in receiver.spans if s.status.code == 2}
    assert failed == {
        "execute_tool look": "RuntimeError",
        "chat model": "AuthenticationError",
        "invoke_agent agent": "AuthenticationError",
    }
    assert [e.name for e in receiver.named("invoke_agent agent").events] == ["retinue.tool_refused"]
    assert b"swordfish" not in receiver.raw


async def test_sampling_keeps_whole_traces_and_all_metrics(receiver, tracing):
    async with Agent(ScriptedModel(then="OK"), capabilities=[tracing(sample=0.3)]) as agent:
        for number in range(100):
            await agent.conversation(str(number)).chat("Hi")
    kept = len(receiver.spans) // 2
    assert 15 < kept < 45
    assert receiver.tree() == ["invoke_agent agent", "  chat model"] * kept
    assert (
        receiver.metrics["gen_ai.client.operation.duration"].histogram.data_points[0].count == 100
    )


async def test_the_metrics_of_a_burst_arrive_without_a_flush():
    def counted():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return scope.metrics[0].data.data_points[0].count

    reader = InMemoryMetricReader()
    tracing = Tracing(meter_provider=MeterProvider([reader]))
    agent = Agent(ScriptedModel(then="OK"), capabilities=[tracing])
    for _ in range(5):
        await agent.chat("Hi")
    async with asyncio.timeout(60):
        while counted() != 5:
            await asyncio.sleep(0.01)


SCRIPT = """
import sys
from retinue import Agent
from retinue.testing import ScriptedModel
Agent(ScriptedModel("OK"), capabilities=["security:tracing"]).chat_sync("Hi")
print(any(name.startswith("opentelemetry.exporter") for name in sys.modules))
"""


def test_nothing_is_exported_unless_configured(receiver, monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT", raising=False)
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "False\n"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    subprocess.check_output([sys.executable, "-c", SCRIPT])
    assert receiver.tree() == ["invoke_agent agent", "  chat model"]


async def test_every_span_names_its_conversation_and_redacted_ids_stay_apart(receiver, tracing):
    model = ScriptedModel(*[call("look", who="ann"), "Done."] * 3)
    async with Agent(model, tools=[look], capabilities=[tracing()]) as agent:
        for name in ("ann", "bob", "ann"):
            await agent.conversation(f"{name}@mail.test").chat("Hi")
    ids = [attributes(span)["gen_ai.conversation.id"] for span in receiver.spans]
    assert sorted(map(ids.count, set(ids))) == [4, 8]
    assert "mail.test" not in "".join(ids)


async def test_under_a_router_a_call_names_the_model_that_answered(receiver, tracing):
    down = ScriptedModel(then=ProviderUnavailable("Down."), profile=ModelProfile("openai:a"))
    answer = ModelResponse(Message("assistant", "Hi."), Usage(5, 1, "amazon-bedrock:b"))
    second = ScriptedModel(answer, profile=ModelProfile("amazon-bedrock:b"))
    async with Agent(Fallback(down, second), capabilities=[tracing()]) as agent:
        await agent.chat("Hi", sink=lambda event: None)
    chat, turn = receiver.spans
    said = attributes(chat)
    assert (chat.name, said["gen_ai.provider.name"]) == ("chat b", "aws.bedrock")
    assert said["gen_ai.request.stream"] and said["gen_ai.response.time_to_first_chunk"] > 0
    assert "gen_ai.provider.name" not in attributes(turn)
    [point] = receiver.metrics["gen_ai.client.operation.duration"].histogram.data_points
    assert attributes(point)["gen_ai.request.model"] == "b"


async def test_the_newest_names_when_they_are_asked_for(receiver, tracing, monkeypatch):
    monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", "http, gen_ai_latest_experimental")
    answer = ModelResponse(Message("assistant", "Hi."), Usage(5, 1, cache_write_tokens=20))
    async with Agent(ScriptedModel(answer), capabilities=[tracing()]) as agent:
        await agent.chat("Hi")
    assert attributes(receiver.spans[0])["gen_ai.usage.cache_write.input_tokens"] == 20
    assert {name.removeprefix("gen_ai.client.inference.") for name in receiver.metrics} == {
        "duration",
        *("operation.input_tokens", "operation.output_tokens"),
        *("usage.input_tokens", "usage.output_tokens", "usage.cache_write.input_tokens"),
    }
    [total] = receiver.metrics["gen_ai.client.inference.usage.input_tokens"].sum.data_points
    assert total.as_int == 25


async def test_a_local_collector_is_reached_without_the_proxy(receiver, tracing, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        async with Agent(ScriptedModel("Hi."), capabilities=[tracing()]) as agent:
            await agent.chat("Hi")
        proxy.shutdown()
    assert len(receiver.spans) == 2


def test_an_endpoint_that_no_span_could_reach_is_refused():
    with pytest.raises(ConfigurationError, match="http://"):
        Tracing("collector")
