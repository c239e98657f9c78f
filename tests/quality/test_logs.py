import asyncio
import json
import logging

import pytest

from retinue import Agent, AuthenticationError, tool
from retinue.quality import JSONFormatter, LiveEvaluation, Logs
from retinue.testing import ScriptedModel, call


@tool(effect="read")
def look(who: str) -> str:
    return "swordfish"


def lines(caplog):
    return [json.loads(JSONFormatter().format(record)) for record in caplog.records]


@pytest.mark.parametrize("content", [False, True])
async def test_records_have_fields_and_content_only_if_asked(caplog, content):
    caplog.set_level(logging.INFO, "retinue")
    model = ScriptedModel(call("look", who="ann@mail.test"), "Done.")
    agent = Agent(model, tools=[look], capabilities=[Logs(content=content)])
    reply = await agent.conversation("c").chat("Go\nINFO forged")
    logged = lines(caplog)
    assert " ".join(line["event"] for line in logged) == "model tool_called tool_result model turn"
    assert (logged[-1]["conversation"], logged[-1]["tokens"]) == ("c", reply.usage.total_tokens)
    assert ("swordfish" in caplog.text, "mail.test" in caplog.text) == (content, False)
    assert len(caplog.text.splitlines()) == 5


async def test_a_failure_is_logged_whatever_the_sample(caplog):
    caplog.set_level(logging.INFO, "retinue")
    agent = Agent(ScriptedModel("OK", AuthenticationError("No.")), capabilities=[Logs(sample=0)])
    await agent.chat("Hi")
    with pytest.raises(AuthenticationError):
        await agent.chat("Hi")
    assert [(line["level"], line["error"]) for line in lines(caplog)] == [
        ("WARNING", "AuthenticationError")
    ]


async def test_live_scoring_never_holds_up_a_turn():
    go, scored = asyncio.Event(), []

    async def slow(output, calls):
        await go.wait()
        return output == "Done." and [made.name for made in calls] == ["look"]

    def broken(output):
        raise RuntimeError

    live = LiveEvaluation([slow, broken], on_score=lambda _, s: scored.append(s), backlog=1)
    model = ScriptedModel(call("look", who="ann"), "Done.", "Again.")
    async with Agent(model, tools=[look], capabilities=[live]) as agent:
        await agent.chat("Go")
        await agent.own_conversation.resume()
        await agent.chat("More")
        assert (scored, live.dropped) == ([], 1)
        go.set()
    assert [(s["slow"].value, s["broken"].error) for s in scored] == [(1, True)]


async def test_the_safety_plug_in_warns(caplog):
    async with Agent(
        ScriptedModel("Try ann@mail.test"), capabilities=["evaluators:safety"]
    ) as agent:
        await agent.chat("Who?")
    assert [(line["metric"], line["score"]) for line in lines(caplog)] == [("safety", 0)]


async def test_logs_take_no_redactor_as_tracing_does(caplog):
    caplog.set_level(logging.INFO, "retinue")
    agent = Agent(ScriptedModel("Hello."), capabilities=[Logs(content=True, redactor=None)])
    assert (await agent.chat("Hi")).text == "Hello."
    assert caplog.records[-1].retinue["input"] == "Hi"
