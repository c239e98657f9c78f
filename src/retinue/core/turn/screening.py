"""Checking what enters a conversation, and what the agent says, before either is stored.

Every message from outside passes the agent's `Middleware(input=)`: a new one, each one of a history
that was written elsewhere, and those that a handoff's target is about to read. Everything that the
agent says passes its `Middleware(output=)`, and nothing else does, so a rule for answers never
touches a tool's arguments.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from retinue.core.data.messages import Message
from retinue.core.journal.facts import Began, Seeded
from retinue.core.models.repairs import AskAgain
from retinue.core.turn.middleware import Screen
from retinue.core.turn.window import revise_context
from retinue.errors import Refused

if TYPE_CHECKING:
    from retinue.core.turn.setup import Setup
    from retinue.core.turn.turn import Turn


_CHECK_LENGTH = 4
WITHHELD = "[This message was withheld.]"
"""The text that is stored in place of a message that may not be kept."""


async def screen(turn: Turn, message: Message, screens: Sequence[Screen]) -> Message:
    """A message as the screens leave it."""
    for each in screens:
        message = await each(turn, message)
    return message


async def screen_or_raise(turn: Turn, message: Message, screens: Sequence[Screen]) -> Message:
    """`screen`, where the message's author cannot be asked to rephrase it."""
    try:
        return await screen(turn, message, screens)
    except AskAgain as problem:
        raise problem.otherwise from None


async def screen_history(
    turn: Turn, messages: Iterable[Message], screens: Sequence[Screen]
) -> list[Message]:
    """Earlier messages as the screens leave them. One that they refuse loses its content."""
    screened = []
    for message in messages:
        try:
            screened.append(await screen(turn, message, screens))
        except (Refused, AskAgain):
            screened.append(structs.replace(message.with_text(WITHHELD), attachments=()))
    return screened


async def screen_context(turn: Turn, target: Setup) -> None:
    """Put what the user has said to the screens of an agent that is about to take over."""
    passed = turn.middleware.input
    screens = [each for each in target.middleware.input if each not in passed]
    if not screens:
        return
    changed = {}
    for message in [m for m in turn.ledger.messages if m.role == "user" and not m.kind]:
        if message != turn.record.began.message:
            (changed[id(message)],) = await screen_history(turn, [message], screens)
        else:
            changed[id(message)] = await screen_or_raise(turn, message, screens)
    revise_context(turn, [changed.get(id(message), message) for message in turn.ledger.messages])


async def add_history(turn: Turn, messages: Sequence[Message]) -> None:
    """Append messages that were written elsewhere, with the provenance that their tools declare."""
    if screens := turn.middleware.input:
        messages = await screen_history(turn, messages, screens)
    names: dict[str, str] = {}
    for message in messages:
        if message.tool_calls:
            names.update((call.id, call.name) for call in message.tool_calls)
        if message.hosted_calls or message.sources:
            for source in untrusted_in(message):
                turn.taint(source)
    if not names:
        turn.journal.add(Seeded(list(messages)))
        return
    speakers = (turn.opened, *turn.opened.handoffs.values())
    tools = {tool.name: tool for speaker in speakers for tool in speaker.tools}
    results = [m.call_id for m in messages if m.call_id in names and not m.is_error]
    quoting = [id for id in results if names[id] in tools and tools[names[id]].quotes]
    turn.journal.add(Seeded(list(messages), tuple(quoting)))
    for name in dict.fromkeys(names[id] for id in results):
        # What an unknown tool or a child had read cannot be told, so it counts as untrusted.
        if name not in tools or tools[name].untrusted or tools[name].delegates:
            turn.taint(name)


async def review(turn: Turn, message: Message, *, is_final: bool) -> Message:
    """The agent's own message as its reviewers leave it, the innermost first."""
    for reviewer in reversed(turn.middleware.output):
        message = await reviewer(turn, message, is_final)
    return message


def as_stored(turn: Turn, text: str) -> str:
    """What a person wrote in a decision or in the agent's place, as the journal may keep it."""
    for above in turn.lineage:
        for each in above.setup.stored_filters:
            text = each.text(text)
    return text


def untrusted_in(message: Message) -> list[str]:
    """The sources of what a provider has fetched for a model's message."""
    return [call.tool for call in message.hosted_calls] or ["the provider's search"]


def note_provenance(turn: Turn, began: Began) -> None:
    """Record what is untrusted about a message."""
    if began.untrusted:
        turn.taint(began.untrusted)
    for attachment in began.message.attachments if began.message else ():
        if attachment.untrusted:
            turn.taint(f"the attachment {attachment.name or attachment.media_type}")


def with_message(began: Began, message: Message | None) -> Began:
    """A turn's start with its message changed, from which a resend can still be recognised."""
    if not began.message_id or message == began.message:
        return structs.replace(began, message=message)
    # Enough to tell two messages apart, and too little to recover what was redacted.
    return structs.replace(began, message=message, check=began.fingerprint[:_CHECK_LENGTH])
