"""What a person does to a conversation without a turn: taking over, answering, and deleting."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct

from retinue.core.text import digest
from retinue.quality.policy import Autonomy
from retinue.server.api.conversations import IdentifiedBody, Text
from retinue.server.api.routing import CONVERSATION, Call, Command, Routes
from retinue.server.errors import invalid
from retinue.server.turns.autonomy import set_autonomy
from retinue.server.turns.feed import Feed
from retinue.server.turns.frames import Label, make_frame
from retinue.server.turns.jobs import new_id

routes = Routes()


class DescriptionBody(Struct, frozen=True, forbid_unknown_fields=True):
    """What is left out stays as it is. `metadata` is replaced whole."""

    title: str | None = None
    metadata: dict[str, Any] | None = None


class SayBody(IdentifiedBody, frozen=True):
    """A person's answer."""

    text: Text


class AutonomyBody(Struct, frozen=True, forbid_unknown_fields=True):
    """An autonomy level, or null for the agent's own rules alone."""

    level: Autonomy | None


@routes("PATCH", CONVERSATION)
async def describe_conversation(call: Command, body: DescriptionBody) -> None:
    """Set a conversation's title or metadata. The conversation is made if it is new."""
    async with call.hub.acting(call.user, "describe", call.address) as feed:
        await call.conversation.describe(title=body.title, metadata=body.metadata)
        ledger, view = await call.conversation.ledger(), call.agent.view
        title, metadata = view.text(ledger.title), view.data(ledger.metadata or {})
        await _announce(call, feed, "described", title=title, metadata=metadata)


@routes("PUT", f"{CONVERSATION}/autonomy")
async def change_autonomy(call: Command, body: AutonomyBody) -> None:
    """Set the autonomy level. Loosening needs `approve`, and `full` needs `admin`."""
    async with call.hub.acting(call.user, "autonomy", call.address) as feed:
        await set_autonomy(call.agent.store, call.user, call.address, body.level)
        await _announce(call, feed, "autonomy_changed", level=body.level)


@routes("DELETE", CONVERSATION)
async def delete_conversation(call: Call) -> None:
    """Stop a conversation's turn, and erase it with its children and attachments."""
    async with call.hub.acting(call.user, "delete", call.address) as feed:
        await call.conversation.delete()
        await call.hub.erase_frames(feed, by=call.user.id)


@routes("PUT", f"{CONVERSATION}/takeover")
async def take_over(call: Call) -> None:
    """Take over: messages are stored, and the agent does not answer. Needs `operate`."""
    async with _stepping_in(call):
        await call.conversation.pause(by=call.user)


@routes("DELETE", f"{CONVERSATION}/takeover")
async def hand_back(call: Call) -> None:
    """End a takeover. Needs `operate`."""
    async with _stepping_in(call) as feed:
        feed.handed_back_by = call.user.id
        await call.conversation.hand_back()


@routes("POST", f"{CONVERSATION}/say")
async def say(call: Call, body: SayBody) -> None:
    """Answer as a person, in the agent's place. Needs `operate`."""
    async with _stepping_in(call):
        if not body.text.strip():
            raise invalid("The message is empty.")
        # Staff choose their ids without knowing anybody else's.
        id = "" if body.id is None else f"said-{digest(call.user.id, body.id, body.text)}"
        await call.conversation.say(body.text, by=call.user, message_id=id)


async def _announce(call: Command, feed: Feed, type: str, **fields: Any) -> None:
    """Tell the conversation's followers, under the id of the frame that asked, if one did."""
    label = Label(call.address, call.names.get("id") or new_id(), apart=new_id())
    frame = make_frame(label, type, {"by": call.user.id, **fields})
    await call.hub.dispatcher.publish(feed, [frame])


@asynccontextmanager
async def _stepping_in(call: Call) -> AsyncIterator[Feed]:
    """Followers learn of these acts from the journal, as they do when the application does them."""
    mirror = call.hub.dispatcher.mirror
    async with call.hub.acting(call.user, "take_over", call.address) as feed:
        await mirror.catch_up(feed)
        yield feed
        await mirror.catch_up(feed)
