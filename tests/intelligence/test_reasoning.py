import pytest

from retinue import (
    Agent,
    ConfigurationError,
    Discard,
    Handoff,
    LimitExceeded,
    Limits,
    Message,
    ModelProfile,
    ModelResponse,
    OutputError,
    ReasoningDelta,
    TextDelta,
    tool,
)
from retinue.core.models import Native
from retinue.intelligence import (
    ChainOfThought,
    ChainOfVerification,
    GraphOfThoughts,
    PlanAndExecute,
    ReAct,
    Reflection,
    SelfConsistency,
    TextReAct,
    TreeOfThoughts,
)
from retinue.testing import ScriptedModel, call

CASES = [
    (ChainOfThought(), ["secret", "42"]),
    (ReAct(), ["secret", "42"]),
    (TextReAct(), ["Thought: secret\n**Final Answer:** 42\n"]),
    (SelfConsistency(samples=1), ["secret", "42"]),
    (Reflection(), ["secret", {"problems": ["Wrong."]}, "42", {"problems": []}]),
    (ChainOfVerification(), ["41", {"questions": ["6 times 7?"]}, "secret", "42"]),
    (PlanAndExecute(), [{"steps": ["Multiply."]}, "secret", "42"]),
    (TreeOfThoughts(branches=1), ["secret", {"scores": [9], "solved": True}, "42"]),
    (
        GraphOfThoughts(branches=2, rounds=1),
        ["a", "b", {"scores": [5, 6]}, "secret", "c", "d", {"scores": [9, 1, 1, 5, 6]}, "42"],
    ),
]
EVERY = pytest.mark.parametrize(
    ("strategy", "script"), CASES, ids=[type(s).__name__ for s, _ in CASES]
)


async def streamed(agent, **options):
    text = reasoning = ""
    async with agent.stream("Six sevens?", **options) as turn:
        async for event in turn:
            text = "" if isinstance(event, Discard) else text
            text += event.text if isinstance(event, TextDelta) else ""
            reasoning += event.text if isinstance(event, ReasoningDelta) else ""
    return text, reasoning, turn.reply


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        return "Paid."

    return pay


@EVERY
async def test_thinking_stays_apart_from_the_answer(strategy, script):
    agent = Agent(ScriptedModel(*script), capabilities=[strategy])
    text, reasoning, reply = await streamed(agent)
    assert text == reply.text == "42"
    assert "secret" in reasoning
    history = await agent.own_conversation.history()
    assert [message.text for message in history] == ["Six sevens?", "42"]
    assert "secret" in history[-1].reasoning


@EVERY
async def test_structured_output_and_limits(strategy, script):
    agent = Agent(ScriptedModel(*script), capabilities=[strategy])
    assert (await agent.chat("Six sevens?", output=int)).output == 42
    with pytest.raises(LimitExceeded):
        await agent.copy(ScriptedModel(*script)).chat("?", limits=Limits(steps=len(script) - 1))


@pytest.mark.parametrize("strategy", [ChainOfThought(), TreeOfThoughts(), GraphOfThoughts()])
async def test_a_branch_never_runs_a_tool_even_if_the_model_insists(strategy, pay, paid):
    model = ScriptedModel(then=call("pay", cents=5))
    with pytest.raises(OutputError, match="thought"):
        await Agent(model, tools=[pay], capabilities=[strategy]).chat("Pay")
    assert paid == []
    assert {request.tool_choice for request in model.requests} == {"none"}


async def test_only_the_trees_best_path_acts(pay, paid):
    script = ["bad", "good", {"scores": [1]}, {"scores": [1, 9]}, call("pay", cents=5), "Paid."]
    model, tree = ScriptedModel(*script), TreeOfThoughts(branches=2, depth=1, rethinks=0)
    await Agent(model, tools=[pay], capabilities=[tree]).chat("Pay")
    assert paid == [5]
    assert "good" in model.requests[-1].messages[-1].text
    assert "bad" not in model.requests[-1].messages[-1].text


def following(calls):
    """A model that makes these calls in order. A thought says how many results it has seen."""

    def respond(request):
        prompt = request.messages[-1].text
        results = sum(message.role == "tool" for message in request.messages)
        if "Score each" in prompt:
            return {"scores": [5] * prompt.count("Candidate ")}
        if request.tool_choice == "none":
            return f"Seen {results}. ({len(model.requests)})"
        return calls[results] if results < len(calls) else prompt

    model = ScriptedModel(then=respond)
    return model


async def thought_after(agent):
    """The numbers of results that the thinking behind each of the agent's messages had seen."""
    messages = [m for m in await agent.own_conversation.history() if m.role == "assistant"]
    return [int(m.reasoning.split()[1][:-1]) if m.reasoning else None for m in messages]


@tool(effect="read")
def look(page: int) -> str:
    """Look."""
    return "Found."


@pytest.mark.parametrize("strategy", [ChainOfThought(), TreeOfThoughts(), GraphOfThoughts()])
async def test_a_write_and_the_answer_rest_on_thinking_that_has_seen_the_results(strategy, pay):
    model = following([call("look", page=1), call("pay", cents=5)])
    agent = Agent(model, tools=[look, pay], capabilities=[strategy])
    assert "Seen 2." in (await agent.chat("Pay what is owed")).text
    assert await thought_after(agent) == [0, 1, 2]


async def test_a_handoffs_target_makes_its_own_plan():
    script = [{"steps": ["Refund."]}, "Refunded.", "It is refunded."]
    billing = Agent(ScriptedModel(*script), name="billing", capabilities=[PlanAndExecute()])
    model = ScriptedModel({"steps": ["Hand over."]}, call("transfer_to_billing"))
    desk = Agent(model, children=[Handoff(billing)], capabilities=[PlanAndExecute()])
    assert (await desk.chat("Refund me")).text == "It is refunded."


async def test_a_search_waits_until_the_reading_is_over():
    model = following([call("look", page=page) for page in range(3)])
    agent = Agent(model, tools=[look], capabilities=[TreeOfThoughts()])
    await agent.chat("Read it all")
    assert await thought_after(agent) == [0, None, None, 3]


async def test_the_last_search_is_kept_for_the_answer(pay):
    model = following([call("pay", cents=cents) for cents in range(5)])
    agent = Agent(model, tools=[pay], capabilities=[GraphOfThoughts(rethinks=2)])
    await agent.chat("Pay everybody")
    assert await thought_after(agent) == [0, 1, None, None, None, 5]


@pytest.mark.parametrize(("strategy", "rounds"), [(ChainOfThought(), 48), (TreeOfThoughts(), 30)])
async def test_thinking_again_costs_no_rounds_unless_the_limit_is_named(strategy, rounds, pay):
    calls = [call("pay", cents=cents) for cents in range(rounds)]
    agent = Agent(following(calls), tools=[pay], capabilities=[strategy])
    assert f"Seen {rounds}." in (await agent.chat("Pay")).text
    with pytest.raises(LimitExceeded, match="50 steps"):
        await agent.conversation().chat("Pay", limits=Limits(steps=50))


@pytest.mark.parametrize(
    ("answers", "winner"), [(["7", "$1,200", "1200.0."], "$1,200"), (["a", "b", "c"], "settled")]
)
async def test_the_most_common_answer_wins(answers, winner):
    def respond(request):
        prompt = request.messages[-1].text
        return "settled" if "agree" in prompt else answers.pop(0) if "briefly" in prompt else "Hm."

    agent = Agent(ScriptedModel(then=respond), capabilities=[SelfConsistency(samples=3)])
    assert (await agent.chat("How much?")).text == winner


async def test_text_react_runs_the_first_action_and_ignores_an_invented_result(pay, paid):
    action = 'Thought: owed\nAction: pay\nAction Input: ```json\n{"cents": 5}\n```'
    model = ScriptedModel(
        "Action: pay\nAction Input: five",
        f"{action}\nObservation: lie\nFinal Answer: lie",
        "Final Answer: All paid.",
    )
    text, _, reply = await streamed(Agent(model, tools=[pay], capabilities=[TextReAct()]))
    assert (text, reply.text, paid) == ("All paid.", "All paid.", [5])
    last = model.requests[-1]
    assert not last.tools
    assert [message.role for message in last.messages] == ["user", "assistant", "user"]
    assert "Paid." in last.messages[-1].text


async def test_a_blocked_step_leads_to_a_new_plan_and_done_steps_are_not_redone(pay, paid):
    model = ScriptedModel(
        {"steps": ["Pay.", "Ring."]},
        call("pay", cents=5),
        "It is paid.",
        "BLOCKED: no phone.",
        {"steps": ["Write."]},
        "Written.",
        "All done.",
    )
    agent = Agent(model, tools=[pay], capabilities=[PlanAndExecute()])
    assert ((await agent.chat("Settle up")).text, paid) == ("All done.", [5])


async def test_verification_does_not_see_the_draft():
    model = ScriptedModel("In 1066.", {"questions": ["When was it?"]}, "1067", "In 1067.")
    await Agent(model, capabilities=[ChainOfVerification()]).chat("When?")
    assert all("1066" not in message.text for message in model.requests[2].messages)


async def test_signed_reasoning_is_not_replayed_without_the_prompt_that_it_signed():
    class Signing:
        profile = ModelProfile("test:signing")

        async def complete(self, request, sink=None):
            return ModelResponse(Message("assistant", "Hi", native=Native("test", "signature")))

    agent = Agent(Signing(), capabilities=[ChainOfThought()])
    await agent.chat("Hi")
    assert (await agent.own_conversation.history())[-1].native.stale


def test_settings_are_checked():
    with pytest.raises(ConfigurationError, match="samples"):
        SelfConsistency(samples=0)
    with pytest.raises(ConfigurationError, match="one way"):
        Agent(capabilities=["reasoning:react", "reasoning:reflection"])


async def test_self_consistency_awaits_its_key():
    async def key(text):
        return text

    model = ScriptedModel(then="42")
    await Agent(model, capabilities=[SelfConsistency(samples=3, key=key)]).chat("Six sevens?")
    assert len(model.requests) == 6  # There was no tie to settle.
