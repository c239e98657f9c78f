"""A value of the wrong type is converted or refused. It never makes a conversation unreadable."""

import math
import uuid
from contextlib import suppress
from datetime import timedelta

import pytest

from retinue import (
    Agent,
    Approval,
    Attachment,
    ConfigurationError,
    Hit,
    LLMConfiguration,
    Message,
    ModelResponse,
    RetinueError,
    Tool,
    ToolOutput,
    Usage,
    User,
    WaitFor,
)
from retinue.testing import ScriptedModel, call

KEY = uuid.UUID(int=7)


def reopened(url, *script, **options):
    """Each agent has its own store object, and so reads what the others have written."""
    model = ScriptedModel(*script, "Fine.", "Fine.")
    return Agent(model, name="desk", store=url, **options).conversation("c")


@pytest.mark.parametrize("id", [0, 17, KEY])
async def test_a_databases_keys_are_ids(sqlite_url, id):
    first = await reopened(sqlite_url, "Once.").chat("Go", user=User(id), message_id=id)
    for same in (id, str(id)):
        again = await reopened(sqlite_url).chat("Go", user=User(same), message_id=same)
        assert (again.text, again.repeated) == (first.text, True)
    assert await reopened(sqlite_url).post("Go", user=id, message_id=id) == str(id)
    ledger = await reopened(sqlite_url).ledger()
    assert (ledger.user, ledger.shared, ledger.turn_count) == (str(id), False, 1)


@pytest.mark.parametrize(("awaited", "sent"), [(17, 17), (17, "17"), ("17", 17), (KEY, str(KEY))])
async def test_a_signals_key_may_be_a_number(sqlite_url, awaited, sent):
    def ship():
        raise WaitFor(awaited)

    conversation = reopened(sqlite_url, call("ship"), tools=[ship])
    assert (await conversation.chat("Go")).pending
    await conversation.agent.signal(sent, "Shipped.")
    async with conversation.agent.running() as runner:
        await runner.idle()
    assert "Shipped." in [message.text for message in await conversation.history()]


async def test_numbered_posts_events_and_schedules(sqlite_url):
    conversation = reopened(sqlite_url, "Fine.")
    await conversation.post("Go", message_id=1)
    await conversation.post("Never mind", message_id=2)
    assert await conversation.abandon(2)
    assert await conversation.notify("paid", id=0) == await conversation.notify("paid", id=0)
    assert await conversation.schedule("Ask", after=600, key=7) == "7"
    async with conversation.agent.running():
        assert (await conversation.reply_to(1)).text == "Fine."
    assert await conversation.unschedule(7)


async def test_a_numbered_message_can_be_rated_forked_at_and_edited(sqlite_url):
    conversation = reopened(sqlite_url)
    await conversation.chat("Go", message_id=5)
    assert (await conversation.feedback(1, by="ann", message_id=5)).score == 1
    assert await (await conversation.fork(at=5)).history() == []
    await conversation.edit(5, "Stop")
    assert (await conversation.history())[0].text == "Stop"


async def test_none_and_true_mean_what_they_say(sqlite_url):
    await reopened(sqlite_url).chat("One", message_id=None, untrusted=None, shared=None)
    ledger = await reopened(sqlite_url).ledger()
    assert (ledger.sent, ledger.taint, ledger.shared) == ({}, [], False)
    await reopened(sqlite_url).chat("Two", untrusted=True, shared=1)
    ledger = await reopened(sqlite_url).ledger()
    assert (ledger.taint, ledger.shared) == (["a message"], True)


async def test_a_retrievers_numbered_documents(sqlite_url):
    class Rows:
        async def search(self, query, k=10):
            return [Hit(41, "Refunds take a week.")]

    await reopened(sqlite_url, knowledge=Rows()).chat("Refunds?", message_id="m")
    again = await reopened(sqlite_url, knowledge=Rows()).chat("Refunds?", message_id="m")
    assert [hit.document_id for hit in again.sources] == ["41"]


def answering(response):
    model = ScriptedModel()

    async def complete(request, sink=None):
        return response

    model.complete = complete
    return model


def named(value):
    return Attachment.from_bytes(b"a", "text/plain", name=value)


def calling(url, result="Done.", **options):
    tool = Tool(name="act", function=lambda: result, **options)
    return reopened(url, call("act"), tools=[tool]).chat("Go")


WAYS_IN = {
    "role": lambda url, v: reopened(url).chat("Go", user=User("ann", [v])),
    "user": lambda url, v: reopened(url).chat("Go", user=User(v)),
    "untrusted": lambda url, v: reopened(url).notify("paid", untrusted=v),
    "attachment": lambda url, v: reopened(url).chat("Go", attachments=[named(v)]),
    "posted attachment": lambda url, v: reopened(url).post("Go", attachments=[named(v)]),
    "history": lambda url, v: reopened(url).chat("Go", preceded_by=[Message(v, "Hello")]),
    "title": lambda url, v: reopened(url).describe(title=v),
    "said": lambda url, v: reopened(url).say(v, by="ann"),
    "schedule": lambda url, v: reopened(url).schedule("Ask", after=600, key=v),
    "party": lambda url, v: calling(url, untrusted=True, party=v),
    "mark": lambda url, v: calling(url, personal=v),
    "result": lambda url, v: calling(url, ToolOutput("Done.", (named(v),))),
    "stop reason": lambda url, v: reopened(url).chat(
        "Go", model=answering(ModelResponse(Message("assistant", "Hi"), Usage(1, 1), v))
    ),
    "model's name": lambda url, v: reopened(url).chat(
        "Go", model=answering(ModelResponse(Message("assistant", "Hi"), Usage(1, 1, v)))
    ),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("value", [None, 5, math.nan, ["a"], "other"], ids=repr)
async def test_the_conversation_outlasts_any_value(sqlite_url, way, value):
    await reopened(sqlite_url).chat("First")
    with suppress(RetinueError, TypeError):
        await WAYS_IN[way](sqlite_url, value)
    conversation = reopened(sqlite_url, "Fine.", "Fine.")
    await conversation.schedules()
    assert (await conversation.chat("Last")).text == "Fine."
    assert (await reopened(sqlite_url).history())[0].text == "First"


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda url: reopened(url).chat_sync("Go", user=User("ann", [1])), "roles are names"),
        (lambda url: reopened(url).chat_sync("Go", user=object()), "text, a number or a UUID"),
        (lambda url: reopened("memory://").say_sync(5, by="ann"), "is a string"),
        (lambda url: reopened(url).post_sync("Go", attachments=[named(7)]), "an inbox"),
        (lambda url: reopened(url).agent.conversations.delete_sync(7), "is a string"),
        (lambda url: reopened(url).agent.conversations.page_sync(tenant=7), "is a string"),
        (lambda url: reopened(url).agent.conversations.latest_sync(status="failed"), "one of"),
        (lambda url: reopened(url).agent.signal_sync(None), "needs a key"),
        (
            lambda url: reopened(url).post_decision_sync("a", "approve", by="ann", result=0),
            "Only resolve",
        ),
        (lambda url: reopened(url).chat_sync("Go", attachments="a.png"), "takes a list"),
        (lambda url: reopened(url).chat_sync("Go", limits={"steps": 1}), "takes a Limits"),
        (lambda url: reopened(url, limits={"steps": 1}), "takes a Limits"),
        (lambda url: reopened(url, instructions=["Be brief."]), "one text"),
        (lambda url: User(None), "plain text"),
        (lambda url: Approval(approvers=0), "1 or more"),
        (lambda url: Approval(expires=math.nan), "length of time"),
        (lambda url: Tool(name="act", function=print, timeout=0), "above 0"),
        (lambda url: LLMConfiguration("openai", "m", timeout=math.nan), "timeout"),
    ],
)
def test_a_refusal_names_its_cause(sqlite_url, attempt, words):
    with pytest.raises(ConfigurationError, match=words):
        attempt(sqlite_url)


def test_an_approval_takes_a_timedelta():
    assert Approval(expires=timedelta(hours=1)).expires == 3_600
