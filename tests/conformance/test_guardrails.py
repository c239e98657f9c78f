"""Guardrails and redaction, in every way of running."""

import json
from contextlib import suppress

import pytest

from retinue import Agent, RetinueError, tool
from retinue.quality import Forbid, Guardrails, GuardrailTripped, PersonalData, Redaction, Require
from retinue.testing import ScriptedModel, call
from tests.conformance.matrix import in_every_way
from tests.conformance.scene import ANSWER, CLERK, ORDER, PAYEE, RECEIPT, SENDER, fails_once, pay
from tests.conformance.ways import Gap


@in_every_way()
async def test_an_input_guardrail_refuses_a_message_before_any_work(scene):
    ann = scene.open(pay(), capabilities=[Guardrails(input=[Forbid("refund")])])
    with pytest.raises(GuardrailTripped, match="input"):
        await ann.chat(ORDER)
    assert (scene.ran, scene.model.requests, await ann.history()) == ([], [], [])


@in_every_way(innermost=True)
async def test_an_input_guardrail_rewrites_what_models_read(scene):
    await scene.open(pay(), capabilities=[Guardrails(input=[PersonalData()])]).chat(ORDER)
    assert "refund what [EMAIL] bought" in scene.prompts
    assert SENDER not in scene.prompts


@in_every_way()
async def test_an_answer_that_a_guardrail_refuses_is_never_shown(scene):
    ann = scene.open(pay(), capabilities=[Guardrails(output=[Forbid("Paid by")])])
    events = []
    with pytest.raises(GuardrailTripped, match="output"):
        await ann.chat(ORDER, sink=events.append)
    assert scene.ran == ["pay"]
    assert CLERK not in scene.words(events)
    assert not ANSWER.search(f"{events} {await ann.transcript()}")


@in_every_way(Gap.NO_WORDS, innermost=True)
async def test_an_output_guardrail_rewrites_the_answer(scene):
    ann = scene.open(pay(), capabilities=[Guardrails(output=[PersonalData()])])
    events = []
    reply = await ann.chat(ORDER, sink=events.append)
    assert "Paid by [EMAIL]" in reply.text
    assert CLERK not in f"{reply} {reply.output} {scene.words(events)}"


@in_every_way(Gap.NO_WORDS, innermost=True)
async def test_a_result_guardrail_rewrites_what_a_tool_returns(scene):
    ann = scene.open(pay(), capabilities=[Guardrails(results=[PersonalData()])])
    reply = await ann.chat(ORDER)
    assert "Paid by [EMAIL]" in reply.text
    assert CLERK not in scene.prompts + reply.text


@in_every_way(Gap.NO_WORDS, innermost=True)
async def test_rules_for_answers_leave_a_tools_arguments_alone(scene):
    rules = [Guardrails(output=[PersonalData()]), Redaction(replies=True, journal=True)]
    await scene.open(pay(), capabilities=rules).chat(ORDER)
    assert scene.log == [("pay", {"to": PAYEE, "cents": 900})]


@in_every_way(innermost=True)
async def test_prompts_are_redacted(scene):
    await scene.open(pay(), capabilities=[Redaction(prompts=True)]).chat(ORDER)
    assert "refund what [EMAIL] bought" in scene.prompts
    assert "@example.com" not in scene.prompts


@in_every_way(Gap.NO_WORDS, innermost=True)
async def test_replies_streams_and_transcripts_are_redacted(scene):
    ann = scene.open(pay(), capabilities=[Redaction(replies=True)])
    events = []
    reply = await ann.chat(ORDER, sink=events.append)
    transcript = await ann.transcript()
    assert "Paid by [EMAIL]" in reply.text
    assert "Paid by [EMAIL]" in transcript.messages[-1].text
    assert CLERK not in f"{reply!r} {events} {scene.words(events)} {transcript}"


@in_every_way(Gap.NO_WORDS, innermost=True)
async def test_the_journal_is_redacted(scene):
    agent = scene.agent(pay(), capabilities=[Redaction(journal=True)])
    await agent.conversation("ann").chat(ORDER)
    journal = json.dumps(await agent.conversations.export("ann"))
    assert "Paid by [EMAIL]" in journal
    assert CLERK not in journal
    # The agents above the innermost have no such rule, and store the message as it came.
    assert scene.innermost or SENDER not in journal


@in_every_way()
async def test_a_tools_own_guardrail_refuses_its_arguments(scene):
    await scene.open(pay(guardrails=Guardrails(input=[PersonalData()]))).chat(ORDER)
    assert scene.ran == []


@in_every_way(Gap.NO_WORDS)
async def test_a_tools_own_guardrail_rewrites_its_result(scene):
    reply = await scene.open(pay(guardrails=Guardrails(results=[PersonalData()]))).chat(ORDER)
    assert scene.ran == ["pay"] and CLERK not in scene.prompts + reply.text


@pytest.mark.parametrize(
    ("query", "runs"),
    [({"of": "x"}, True), ({SENDER: "x"}, False), ({"a": [{SENDER: "x"}]}, False)],
)
async def test_a_tools_own_guardrail_reads_the_keys_that_a_model_chose(query, runs):
    @tool(effect="read", guardrails=Guardrails(input=[PersonalData(), Require("^x$")]))
    def search(query: dict) -> str:
        return "Found."

    model = ScriptedModel(call("search", query=query), "Done.")
    await Agent(model, tools=[search]).chat("Look it up.")
    assert (model.requests[-1].messages[-1].text == "Found.") == runs


@in_every_way(Gap.NO_WORDS, innermost=True)
@pytest.mark.parametrize("answers", [[RECEIPT], [None, RECEIPT]], ids=["at once", "later"])
async def test_what_a_reconcile_hook_finds_is_redacted(scene, answers):
    statement = iter(answers)
    unsure = pay(fails_once(TimeoutError()), reconcile=lambda: next(statement))
    agent = scene.agent(unsure, capabilities=[Redaction(journal=True)])
    if (await agent.conversation("ann").chat(ORDER)).pending:
        await agent.conversation("ann").resume()
    journal = json.dumps(await agent.conversations.export("ann"))
    assert "Paid by [EMAIL]" in journal
    assert CLERK not in journal


@in_every_way(Gap.NO_WORDS)
async def test_the_reason_for_a_denial_is_redacted(scene):
    agent = scene.agent(pay(approval=True), capabilities=[Redaction(journal=True)])
    (item,) = (await agent.conversation("ann").chat(ORDER)).pending
    with suppress(RetinueError):
        # A way of running that has no model to tell fails on a denial.
        await agent.conversation("ann").deny(item.id, by="sam", reason=f"Ask {CLERK}")
    journal = json.dumps(await agent.conversations.export("ann"))
    assert "Ask [EMAIL]" in journal
    assert CLERK not in journal
