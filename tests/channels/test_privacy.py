"""What the gateway shows and keeps obeys the agent's redaction, and goes with its conversation."""

import asyncio

import pytest

from retinue import Agent, InvalidRequest, Memory, OutcomeUnknown
from retinue.channels import ChannelLimits
from retinue.core.channels import File, Incoming, Place, TryLater
from retinue.quality import Redaction
from retinue.testing import ScriptedModel, call
from tests.channels.fakes import until
from tests.channels.test_gateway import Board, forever, gateway_of, message, paying, say
from tests.server.test_privacy import CARD, stored


@pytest.fixture
def board():
    return Board()


def in_group(id, text, sender="annabel"):
    return Incoming(id, sender, Place("all", shared=True), text)


async def test_a_private_note_is_not_recalled_in_a_group(board):
    def step(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.text
        if "Note" in last.text:
            return call("remember", fact="Has asthma")
        return call("recall", query="asthma")

    async with gateway_of(Agent(ScriptedModel(then=step), tools=[Memory()]), board) as gateway:
        await say(gateway, "Note it.", "annabel")
        assert "asthma" in await say(gateway, "Well?", "annabel")
        await gateway.accept("board", in_group("g", "Well?"))
        await gateway.idle()
    assert board.texts("all") and "asthma" not in str(board.texts("all"))


async def test_only_approvers_see_a_cards_real_values(board):
    model, tools = ScriptedModel(call("pay", note=CARD), "Done"), [paying([], approval=True)]
    agent = Agent(model, tools=tools, capabilities=[Redaction(replies=True)])
    async with gateway_of(agent, board, approvers=["board:sam"]) as gateway:
        await gateway.accept("board", in_group("1", "Pay"))
        await gateway.idle()
        assert "hidden" in board.texts("all")[0] and CARD in await say(gateway, "/pending", "sam")
        await gateway.accept("board", in_group("2", board.buttons()[0], "sam"))
        await gateway.idle()
    assert "Approved by" in board.texts("all")[-1] and CARD not in str(board.texts("all"))


async def test_dead_letters_are_redacted(board, sqlite_url):
    model = ScriptedModel(InvalidRequest(f"{CARD} is bad"))
    agent = Agent(model, name="shop", store=sqlite_url, capabilities=[Redaction(journal=True)])

    async def listen(inbox):
        await inbox.set_aside(f"Unreadable {CARD}", f"No {CARD}")

    board.listen = listen
    async with gateway_of(agent, board, limits=ChannelLimits(characters=30)) as gateway:
        await say(gateway, f"It is {CARD}", "ann@home.example")
        await say(gateway, f"It is {CARD}, and this is too long")
        letters = await gateway.aside.all()
    assert len(letters) == 3 and "ann@home.example" in str(letters)
    assert CARD not in str(letters) + stored(sqlite_url)


async def test_the_names_of_a_dead_letters_files_are_stored_redacted(board, sqlite_url):
    agent = Agent(
        ScriptedModel(), store=sqlite_url, name="shop", capabilities=[Redaction(journal=True)]
    )
    async with gateway_of(agent, board, limits=ChannelLimits(files=0)) as gateway:
        await say(gateway, "Here", files=(File(f"card {CARD}", "image/png", b"png"),))
        (letter,) = await gateway.aside.all()
    assert letter.content["message"]["files"][0]["name"].startswith("card ")
    assert CARD not in stored(sqlite_url)


async def throttled():
    raise TryLater("Later.", 600)


async def lost():
    raise OutcomeUnknown("No answer.")


@pytest.mark.parametrize(
    ("answer", "sending"),
    [
        (InvalidRequest("No."), None),
        (call("pay", note="zanzibar"), None),
        (forever, None),
        ("zanzibar", throttled),
        ("zanzibar", lost),
    ],
    ids=["failed", "waiting", "stopped midway", "throttled", "undelivered"],
)
async def test_a_deleted_conversation_leaves_nothing(board, sqlite_url, answer, sending):
    model, board.before = ScriptedModel(then=answer), sending
    agent = Agent(model, name="shop", tools=[paying([], approval=True)], store=sqlite_url)
    said = [message("zanzibar", "annabel") for _ in range(2)]
    async with gateway_of(agent, board, approvers=["board:annabel"], steer=False) as gateway:
        for each in said:
            await gateway.accept("board", each)
        await until(lambda: len(model.requests) >= (1 if answer is forever else 2))
        await asyncio.sleep(0.2)
        if answer is forever:
            await gateway.stop()
        assert "zanzibar" in stored(sqlite_url)
        await agent.conversation("board:annabel").delete()
        assert "zanzibar" not in stored(sqlite_url) and "annabel" not in stored(sqlite_url)
    asked = len(model.requests)
    async with gateway_of(agent, board) as gateway:
        await gateway.accept("board", said[0])
        await gateway.idle()
    assert len(model.requests) == asked and "annabel" not in stored(sqlite_url)


async def test_a_conversation_that_is_deleted_during_a_write_leaves_nothing(board, sqlite_url):
    started = asyncio.Event()

    async def pay(note: str) -> str:
        """Pay."""
        started.set()
        return await forever()

    model = ScriptedModel(call("pay", note="zanzibar"))
    agent = Agent(model, name="shop", tools=[pay], store=sqlite_url)
    async with gateway_of(agent, board, approvers=["board:annabel"]) as gateway:
        await gateway.accept("board", message("Pay", "annabel"))
        await started.wait()
        await agent.conversation("board:annabel").delete()
        await gateway.idle()
        await until(lambda: "annabel" not in stored(sqlite_url), 5)
    assert "zanzibar" not in stored(sqlite_url)
