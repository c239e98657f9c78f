import time

import pytest

from retinue import Agent, ConfigurationError, Handoff, LimitExceeded, Tool, ToolError
from retinue.intelligence import ChainOfThought, Stage, StateMachine, Transition
from retinue.testing import ScriptedModel, call

SHOP = StateMachine(
    [
        Stage("browse", "Help them choose.", tools=[]),
        Stage(
            "till", tools=[], on_entry=["hold"], on_exit=["free"], timeout=600, on_timeout="browse"
        ),
        Stage("paid", tools=[]),
    ],
    [
        Transition("browse", "till", when="they have chosen", guard=lambda c: c.deps != "empty"),
        Transition("till", "paid", after="pay"),
    ],
)
TO_TILL = call("move_to", stage="till")


def shop(ran, *script, approved=(), store=None, more=()):
    tools = [
        Tool(name=name, function=lambda name=name: ran.append(name), approval=name in approved)
        for name in ("hold", "free", "pay")
    ]
    model = ScriptedModel(*script, then="OK.")
    return Agent(model, tools=tools, capabilities=[SHOP, *more], store=store)


async def test_tools_follow_the_stage_which_outlives_the_process(sqlite_url):
    ran = []
    agent = shop(ran, call("pay"), TO_TILL, store=sqlite_url)
    await agent.conversation("c").chat("Buy it")
    requests = agent.setup.model.requests
    assert "not allowed in the stage browse" in requests[1].messages[-1].text
    assert "Stage: till" in requests[2].messages[-1].text
    assert requests[2].messages[: len(requests[1].messages)] == requests[1].messages
    conversation = shop(ran, [call("pay"), call("pay")], store=sqlite_url).conversation("c")
    await conversation.chat("Pay")
    assert (ran, await SHOP.stage(conversation)) == (["hold", "pay", "free"], "paid")


async def test_a_guard_keeps_the_stage():
    conversation = shop([], TO_TILL).conversation()
    await conversation.chat("Buy it", deps="empty")
    assert await SHOP.stage(conversation) == "browse"


async def test_a_late_approval_does_not_run_in_a_stage_that_timed_out(monkeypatch):
    ran = []
    conversation = shop(ran, TO_TILL, call("pay"), approved=["pay"]).conversation()
    [item] = (await conversation.chat("Buy it")).pending
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    await conversation.approve(item.id, by="sam")
    assert (ran, await SHOP.stage(conversation)) == (["hold", "free"], "browse")


async def test_an_entry_action_that_waits_runs_once():
    ran = []
    conversation = shop(ran, TO_TILL, call("pay"), approved=["hold"]).conversation()
    await conversation.chat("Buy it")
    [item] = (await conversation.chat("Well?")).pending
    assert ran == []
    await conversation.approve(item.id, by="sam")
    await conversation.chat("And now?")
    assert ran == ["hold"]


async def test_works_with_a_strategy():
    agent = shop([], "Hm.", TO_TILL, more=[ChainOfThought()])
    await agent.chat("Buy it")
    assert await SHOP.stage(agent.own_conversation) == "till"


async def test_mistakes_are_named():
    with pytest.raises(ConfigurationError, match="no stage 'b'"):
        StateMachine([Stage("a")], [Transition("a", "b")])
    typo = StateMachine([Stage("a", tools=["typo"])])
    with pytest.raises(ConfigurationError, match="typo"):
        await Agent(ScriptedModel(), capabilities=[typo]).chat("Hi")
    cycle = StateMachine([Stage("a")], [Transition("a", "a", automatic=True)])
    with pytest.raises(LimitExceeded, match="cycle"):
        await Agent(ScriptedModel(), capabilities=[cycle]).chat("Hi")


def test_drawing():
    assert "s1 --> s2: after pay\n    s1 --> s0: after 600 s\n    s2 --> [*]" in SHOP.mermaid()
    assert '"a#34;#10;b"' in StateMachine([Stage('a"\nb')]).mermaid()


@pytest.mark.parametrize("verdict", ["approve", "deny"])
@pytest.mark.parametrize("message_between", [False, True])
async def test_a_decision_on_an_entry_action_takes_effect_at_once(verdict, message_between):
    ran = []
    conversation = shop(ran, TO_TILL, approved=["hold"]).conversation()
    [item] = (await conversation.chat("Buy it")).pending
    if message_between:
        await conversation.chat("Well?")
    reply = await getattr(conversation, verdict)(item.id, by="sam")
    expected = ["hold"] if verdict == "approve" else []
    assert (ran, reply.text, reply.paused) == (expected, "OK.", False)
    await conversation.call("pay", {})
    assert (ran, await SHOP.stage(conversation)) == ([*expected, "pay"], "paid")


@pytest.mark.parametrize("approved", [(), ["hold"]])
async def test_code_that_moves_can_call_the_due_action_which_then_runs_once(approved):
    ran = []
    conversation = shop(ran, approved=approved).conversation()
    await conversation.call("move_to", {"stage": "till"})
    with pytest.raises(ToolError, match="hold has to run first"):
        await conversation.call("pay")
    for item in (await conversation.call("hold")).pending:
        with pytest.raises(ToolError, match="hold has to run first"):
            await conversation.call("hold")
        assert (await conversation.chat("Well?")).pending == [item]
        await conversation.approve(item.id, by="sam")
    await conversation.call("pay")
    await conversation.chat("Thanks.")
    assert (ran, await SHOP.stage(conversation)) == (["hold", "pay", "free"], "paid")


async def test_code_alone_gets_past_timeouts_and_automatic_transitions(monkeypatch):
    stages = [Stage("a", tools=[]), Stage("b", tools=["x"], timeout=5, on_timeout="c"), Stage("c")]
    machine = StateMachine(stages, [Transition("a", "b", automatic=True)])
    tools = [Tool(name=name, function=lambda: None) for name in "xy"]
    conversation = Agent(tools=tools, capabilities=[machine]).conversation()
    await conversation.call("x")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 6)
    await conversation.call("y")
    assert await machine.stage(conversation) == "c"


async def test_both_sides_of_a_handoff_keep_their_own_stage_and_the_way_back():
    ran = []
    tools = [Tool(name=name, function=lambda name=name: ran.append(name)) for name in "xyz"]
    front = StateMachine([Stage("intake", tools=["transfer_to_fraud"], on_entry=["x"])])
    back = StateMachine(
        [Stage("open", tools=[], on_entry=["y"]), Stage("checked", tools=[])],
        [Transition("open", "checked", after="z")],
    )
    model = ScriptedModel(call("transfer_to_fraud"), call("z"), call("transfer_to_desk"), "Back.")
    fraud = Agent(name="fraud", tools=tools[1:], capabilities=[back])
    desk = Agent(
        model, name="desk", tools=tools[:1], children=[Handoff(fraud)], capabilities=[front]
    )
    conversation = desk.conversation()
    assert (await conversation.chat("Hi")).text == "Back."
    assert ran == ["x", "y", "z"]
    assert not any(message.is_error for message in model.requests[-1].messages)
    assert (await front.stage(conversation), await back.stage(conversation)) == (
        "intake",
        "checked",
    )


@pytest.mark.parametrize(
    "ways",
    [
        {"after": "pay", "automatic": True},
        {"when": "they agree", "automatic": True},
        {"when": "they agree", "after": "pay"},
    ],
)
def test_a_transition_is_taken_in_one_way(ways):
    with pytest.raises(ConfigurationError, match="only one of"):
        Transition("till", "paid", **ways)
