import logging
import random

import pytest

from retinue import (
    Agent,
    ChildEvent,
    ConfigurationError,
    KnowledgeSource,
    Middleware,
    OutcomeUnknown,
    TextDelta,
    ToolError,
    tool,
)
from retinue.core.tools import CallFailed
from retinue.quality import Guardrails, PersonalData, Redaction, Redactor, StreamRedactor
from retinue.testing import ScriptedModel, call

redact = Redactor()

# Made up, or the issuers' own published examples. Joined here to spare secret scanners.
FOUND = {
    "sk-" + "proj-A1b2C3d4E5f6G7h8I9j0": "[SECRET]",
    "ghp_" + "a1B2" * 9: "[SECRET]",
    "AKIA" + "IOSFODNN7EXAMPLE": "[SECRET]",
    "eyJhbGciOiJIUzI1NiJ9." + "eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl": "[SECRET]",
    "Bearer a1b2c3d4e5f6a1b2c3": "Bearer [SECRET]",
    "DB_PASSWORD=hunter22": "DB_PASSWORD=[SECRET]",
    '"api_key": "two words"': '"api_key": "[SECRET]"',
    "redis://app:s3cr3t@localhost/0": "redis://app:[SECRET]@localhost/0",
    "-----BEGIN RSA PRIVATE KEY-----\n"
    + "QUJD efgh\n" * 30
    + "-----END RSA PRIVATE KEY-----": "[SECRET]",
    "ann.o+x@mail.example.co.uk": "[EMAIL]",
    "müller@bücher.de": "[EMAIL]",
    "4111 1111 1111 1111": "[CARD]",
    "5500-0000-0000-0004": "[CARD]",
    "378282246310005": "[CARD]",
    "DE89 3704 0044 0532 0130 00": "[IBAN]",
    "GB82WEST12345698765432": "[IBAN]",
    "BE68 5390 0754 7034": "[IBAN]",
    "078-05-1120": "[NATIONAL_ID]",
    "AB 12 34 56 C": "[NATIONAL_ID]",
    "10000000146": "[NATIONAL_ID]",
    "12345678Z": "[NATIONAL_ID]",
    "529.982.247-25": "[NATIONAL_ID]",
    "11010519491231002X": "[NATIONAL_ID]",
    "+44 20 7946 0958": "[PHONE]",
    "+1 (415) 555-0132": "[PHONE]",
    "+14155550132": "[PHONE]",
    "(415) 555-0132": "[PHONE]",
    "415-555-0132": "[PHONE]",
    "020 7946 0958": "[PHONE]",
}
HARMLESS = [
    "4111 1111 1111 1112",
    "DE89370400440532013001",
    "10000000147",
    "12345678A",
    "529.982.247-26",
    "2026-10-05 12:30:45",
    "1767225600000",
    "192.168.100.200",
    "0.4111111111111111",
    "123e4567-e89b-12d3-a456-426614174000",
    "max_tokens=100000",
    "nextPageToken=Cg0KCzEy",
    "a risk-assessment-framework-overview",
    "Basic understanding",
    "1,234,567.89",
    "order 4829301756",
    "pkg@1.2.3",
]


@pytest.mark.parametrize(("text", "label"), FOUND.items())
def test_what_is_found(text, label):
    assert redact(f"Use {text} from now.") == f"Use {label} from now."
    assert redact(f"请用{text}。") == f"请用{label}。"
    assert redact(rf"first\n{text}") == rf"first\n{label}"
    assert redact(label) == label


@pytest.mark.parametrize("text", HARMLESS)
def test_what_is_left_alone(text):
    assert redact(f"It is {text}.") == f"It is {text}."


def test_random_ids_are_left_alone():
    rng = random.Random(0)
    text = " ".join(f"de{rng.randrange(10, 99)}{rng.getrandbits(112):028x}" for _ in range(1_000))
    assert redact(text) == text


def test_a_card_among_other_numbers():
    assert redact("2024 4111 1111 1111 1111 123") == "2024 [CARD] 123"


def test_own_patterns_and_values():
    own = Redactor(["email"], patterns={"staff": r"EMP-\d+"}, secrets=["open sesame"])
    assert own("EMP-12 open sesame 078-05-1120") == "[STAFF] [SECRET] 078-05-1120"
    with pytest.raises(ConfigurationError, match="emails"):
        Redactor(["emails"])


def test_plain_data():
    data = {"Password": "x", "a@b.co": [4111111111111111, 7], "c@d.co": None, "tokens": 5}
    assert redact.data(data) == {
        "Password": "[SECRET]",
        "[EMAIL]": ["[CARD]", 7],
        "[EMAIL] 3": None,
        "tokens": 5,
    }


@pytest.mark.parametrize("seed", range(150))
def test_a_stream_gives_the_same_however_it_is_cut(seed):
    rng = random.Random(seed)
    words = [*FOUND, *HARMLESS, "word", "and so on", "汉字" * 30, "x" * 150, "12", "0"]
    text = "".join(rng.choice(words) + rng.choice([" ", "\n", ", ", "。"]) for _ in range(25))
    stream, shown, position = StreamRedactor(redact), "", 0
    while position < len(text):
        size = rng.choice([1, 2, 5, 40])
        shown += stream.feed(text[position : position + size])
        position += size
    assert shown
    assert shown + stream.flush() == redact(text)


@tool(effect="read")
def customer(name: str) -> dict:
    if name == "nobody":
        raise ToolError("Ask help@shop.test")
    if name == "crash":
        raise RuntimeError(f"login failed for {'root@' + 'db.test'}")
    return {"email": "ann@mail.test", "card": 4111111111111111}


async def stored(agent, conversation):
    return repr(await agent.conversations.export(conversation.id))


async def test_prompts_are_redacted_and_the_journal_is_not():
    model = ScriptedModel(call("customer", name="ann@mail.test"), "Done.")
    agent = Agent(model, tools=[customer], capabilities=[Redaction(prompts=True)])
    conversation = agent.conversation()
    await conversation.chat("I am ann@mail.test")
    assert "mail.test" not in repr(model.requests)
    assert model.requests[1].messages[-1].text == '{"email":"[EMAIL]","card":"[CARD]"}'
    assert model.requests[1].messages[0] == model.requests[0].messages[0]
    assert "ann@mail.test" in await stored(agent, conversation)


async def test_the_journal_of_an_agent_and_its_child():
    steps = [call("customer", name="ann"), call("customer", name="nobody")]
    child = Agent(ScriptedModel(steps, "It is bob@mail.test"), name="clerk", tools=[customer])
    model = ScriptedModel(call("clerk", task="Look"), "Call +14155550132")
    agent = Agent(model, children=[child], capabilities=[Redaction(journal=True)])
    conversation = agent.conversation()
    assert (await conversation.chat("I am ann@mail.test")).text == "Call [PHONE]"
    journal = await stored(agent, conversation)
    assert "[CARD]" in journal
    assert not any(raw in journal for raw in (".test", "4111111111", "4155550132"))


async def test_streamed_replies_are_redacted_across_chunks(provider):
    said = "Some words. " * 20 + "Pay 4111 1111 1111 1111 or mail ann@mail.test"
    provider.script = [said]
    child = Agent(provider.model(), name="clerk")
    model = ScriptedModel(call("clerk", task="Look"), said)
    agent = Agent(model, children=[child], capabilities=[Redaction(replies=True)])
    async with agent.stream("Go") as turn:
        events = [event async for event in turn]
    own = [event.text for event in events if isinstance(event, TextDelta)]
    inner = [event.event for event in events if isinstance(event, ChildEvent)]
    assert len(own) > 1
    assert "".join(own) == turn.reply.text == redact(said) != said
    assert "".join(event.text for event in inner if isinstance(event, TextDelta)) == redact(said)


async def test_tracebacks_in_logs(caplog):
    model = ScriptedModel(call("customer", name="crash"), "Sorry.")
    await Agent(model, tools=[customer], capabilities=["security:redaction"]).chat("Go")
    logging.getLogger("retinue.mcp").warning("Hello, %s", "root@db.test")
    assert "login failed for [EMAIL]" in caplog.text
    assert "root@db.test" not in caplog.text


CLEANERS = [Redaction(journal=True), Guardrails(results=[PersonalData()])]
CLEANERS.append(Guardrails(results=[PersonalData(then="reject")]))


@pytest.mark.parametrize("cleaner", CLEANERS)
async def test_a_write_that_was_partly_done_is_not_repeated_because_its_error_was_cleaned(cleaner):
    runs = []

    def invite() -> str:
        """Invite the guests."""
        runs.append(1)
        # This is how an MCP server's error arrives.
        raise CallFailed("It stopped at ann@example.com.", "bug")

    model = ScriptedModel(call("invite"), call("invite"), then="Done.")
    reply = await Agent(model, tools=[invite], capabilities=[cleaner]).chat("Invite them.")
    assert runs == [1]
    assert [item.kind for item in reply.pending] == ["approval"]
    assert "ann@" not in repr(model.requests)


@pytest.mark.parametrize("cleaner", CLEANERS)
@pytest.mark.parametrize(("effect", "kinds"), [("read", []), ("write", ["unknown_outcome"])])
async def test_the_text_of_an_unknown_outcome_is_cleaned(cleaner, effect, kinds):
    @tool(effect=effect)
    def invite() -> str:
        """Invite the guests."""
        raise OutcomeUnknown("No answer for ann@example.com.")

    agent = Agent(
        ScriptedModel(call("invite"), then="Done."), tools=[invite], capabilities=[cleaner]
    )
    conversation = agent.conversation("party")
    reply = await conversation.chat("Invite them.")
    assert [item.kind for item in reply.pending] == kinds
    stored = repr(await agent.conversations.timeline(conversation.key))
    assert "ann@" not in stored and "invite ran" not in stored


async def test_what_staff_say_in_the_agents_place_is_stored_redacted():
    agent = Agent(ScriptedModel(), capabilities=[Redaction(journal=True)])
    conversation = agent.conversation("ann")
    await conversation.say("Write to help@example.com", by="sam")
    assert [message.text for message in await conversation.history()] == ["Write to [EMAIL]"]


async def test_a_write_is_not_repeated_because_what_reconciling_found_was_rejected():
    runs = []

    @tool(reconcile=lambda: "Sent to ann@example.com.")
    def invite() -> str:
        """Invite the guests."""
        runs.append(1)
        raise TimeoutError

    async def reject(call, next):
        await next(call)
        raise ToolError("It names a guest.")

    model = ScriptedModel(call("invite"), call("invite"), then="Done.")
    agent = Agent(model, tools=[invite], capabilities=[Middleware(tool=[reject])])
    reply = await agent.chat("Invite them.")
    assert runs == [1]
    assert [item.kind for item in reply.pending] == ["approval"]
    assert "ann@" not in repr(model.requests)


async def test_the_names_and_headings_of_sources_are_redacted():
    source = KnowledgeSource("ann@example.org", text="# For bob@example.org\n\nMail the report.")
    agent = Agent(ScriptedModel("OK."), knowledge=[source], capabilities=[Redaction(replies=True)])
    (hit,) = (await agent.chat("Mail the report")).sources
    assert (hit.document_id, hit.heading) == ("[EMAIL]", "For [EMAIL]")
    assert "@" not in repr(hit)
