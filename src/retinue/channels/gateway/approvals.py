"""Pending items as cards with buttons, and the tickets that lead a click back to its item."""

import json
import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from retinue import Agent, Pending, Records, User
from retinue.channels.forms import describe, fields_of
from retinue.channels.gateway.access import People
from retinue.channels.gateway.arrival import Asker
from retinue.channels.gateway.commands import CODE_LENGTH
from retinue.channels.gateway.limits import DAY
from retinue.channels.gateway.outbox import Address, Outbox
from retinue.channels.gateway.records import conversation_records
from retinue.core.channels import Button
from retinue.core.text import digest

logger = logging.getLogger("retinue.channels")

_TICKET_SECONDS = 365 * DAY
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


class Ticket(Struct, frozen=True):
    """An item that people have been asked about.

    Attributes:
        cause: The id of the delivery that first had it.
    """

    asker: Asker
    item: Pending
    cause: str


@dataclass
class Approvals:
    """Asks the right people about each pending item, once.

    Tickets hold arguments, so they are stored with their conversation and erased with it.

    Attributes:
        codes: The id of the conversation that each code belongs to.
        route: The chat for approvals, if there is one.
    """

    agent: Agent
    codes: Records
    outbox: Outbox
    approvers: People
    route: Address | None
    roles: Mapping[str, People]

    async def conversation_of(self, code: str) -> str | None:
        """The id of the conversation that a code belongs to."""
        record = await self.codes.get(code)
        return record.value if record else None

    async def find(self, conversation: str, code: str) -> Ticket | None:
        """The ticket with a code."""
        record = await conversation_records(self.agent, conversation).get(f"ticket/{code}")
        return msgspec.convert(record.value, Ticket) if record else None

    async def issue(self, ticket: Ticket) -> bool:
        """Store a ticket, unless its item has one. Says whether its `cause` raised the item."""
        conversation = ticket.asker.conversation
        code = code_of(conversation, ticket.item)
        if earlier := await self.find(conversation, code):
            return earlier.cause == ticket.cause
        await self.codes.tie(code, self.agent.conversation(conversation).key)
        await self.codes.put(code, conversation, ttl=_TICKET_SECONDS)
        await conversation_records(self.agent, conversation).put(f"ticket/{code}", ticket)
        return True

    def decider(self, person: str) -> User:
        """A person with their roles, which an approval may ask for."""
        return User(person, [role for role, people in self.roles.items() if person in people])

    def may_decide(self, person: str, ticket: Ticket) -> bool:
        """Approvers decide what their roles allow. A question is also for whoever led to it."""
        if not set(ticket.item.roles).issubset(self.decider(person).roles):
            return False
        is_theirs = _is_question(ticket) and person == ticket.asker.person
        return is_theirs or person in self.approvers

    def is_for_approvers(self, reader: str, address: Address) -> bool:
        """Whether this is the chat for approvals, or the private chat of an approver."""
        route = self.route
        if route and (route.channel, route.place.chat) == (address.channel, address.place.chat):
            return True
        return reader in self.approvers and not address.place.shared

    def may_list_all(self, person: str, address: Address) -> bool:
        """Approvers see everyone's items, but only where the others cannot."""
        return person in self.approvers and self.is_for_approvers(person, address)

    def as_shown(self, ticket: Ticket, reader: str, address: Address) -> Ticket:
        """A ticket with its real values where only approvers read, and redacted anywhere else."""
        if self.is_for_approvers(reader, address):
            return ticket
        return msgspec.structs.replace(ticket, item=self.agent.view.item(ticket.item))

    def address_for(self, ticket: Ticket) -> Address | None:
        """Where the card goes; None if nobody who can decide would see it."""
        asker = ticket.asker
        if _is_question(ticket):
            return asker.address
        if self.route is not None:
            return self.route
        if asker.person in self.approvers or asker.address.place.shared:
            return asker.address
        return None

    async def remind(self, ticket: Ticket) -> None:
        """Post a ticket's card again, where it went the first time."""
        await self.issue(ticket)
        to, reader = self.address_for(ticket), ticket.asker.person
        await self.ask(ticket, to, reader, ticket.cause, heading="Still waiting. ")

    async def ask(
        self, ticket: Ticket, to: Address | None, reader: str, id: str = "", heading: str = ""
    ) -> None:
        """Post a ticket's card. `reader` is who reads it, if `to` is a private chat."""
        conversation = ticket.asker.conversation
        if to is None:
            logger.warning(
                "%s waits for a person in %r, and there is no place for approvals to go.",
                ticket.item.tool,
                conversation,
            )
            return
        code = code_of(conversation, ticket.item)
        shown = self.as_shown(ticket, reader, to)
        text, buttons = _card(shown, code)
        if shown.item.arguments != ticket.item.arguments and not _is_question(ticket):
            text += "\n\nSome values are hidden. An approver gets them with `!pending`, in private."
        await self.outbox.post(
            f"card {code} {id}", to, heading + text, conversation, buttons=buttons
        )


def _is_question(ticket: Ticket) -> bool:
    """Whether the asker's own turn wants facts from them, and nobody's consent.

    A form that leaves nothing to fill in, such as a payment's, can only be agreed to.
    """
    item = ticket.item
    is_theirs = item.requested_by == ticket.asker.person and item.allow_requester
    is_for_one = item.approvers == 1 and not item.roles
    return is_theirs and is_for_one and bool(item.form and fields_of(item.form))


def code_of(conversation: str, item: Pending) -> str:
    """What people type, and what buttons carry, to name an item."""
    return digest(conversation, item.id)[:CODE_LENGTH].upper()


def literal(text: str) -> str:
    """Text as Markdown that shows it unchanged, on one line."""
    return _PUNCTUATION.sub(r"\\\g<0>", _visible(" ".join(text.split())))


def summary(ticket: Ticket) -> str:
    """The call with its whole arguments, and whom it is for."""
    item = ticket.item
    arguments = json.dumps(item.arguments, ensure_ascii=False, indent=1)
    shown = "\n".join(map(_visible, arguments.replace("`", "\\u0060").split("\n")))
    name = literal("/".join((*item.path, item.tool)))
    return f"**{name}** for {literal(ticket.asker.person)}\n\n```\n{shown}\n```"


def _visible(text: str) -> str:
    """Spell out what could hide or reorder the text that someone approves."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def _card(ticket: Ticket, code: str) -> tuple[str, tuple[Button, ...]]:
    item = ticket.item
    approve, deny = f"approve {code}", f"deny {code}"
    notes = [literal(item.reason)]
    if item.approvers > 1:
        notes.append(f"It needs {item.approvers} people.")
    if item.roles:
        notes.append(f"It needs the role {literal(' and '.join(item.roles))}.")
    if item.expires_at is not None:
        notes.append(
            time.strftime("It lapses on %d %b at %H:%M UTC.", time.gmtime(item.expires_at))
        )
    note = " ".join(notes)
    if item.form is not None and (fields := fields_of(item.form)):
        listed = "\n".join(f"- {literal(describe(*field))}" for field in fields.items())
        how = "the value" if len(fields) == 1 else "a line of `name: value` for each"
        text = f"{note}\n\n{listed}\n\nReply with `answer {code}`, followed by {how}."
        return text, (Button("Decline", deny),)
    if item.form is None and item.kind == "unknown_outcome":
        happened = Button("It happened", f"done {code}")
        buttons = (happened, Button("Run it again", approve), Button("Leave it", deny))
        return f"Did this happen? {summary(ticket)}\n\n{note}", buttons
    whose = f"**{literal(item.tool)}** for {literal(ticket.asker.person)}"
    text = f"Approval needed: {summary(ticket) if item.form is None else whose}\n\n{note}"
    return text, (Button("Approve", approve), Button("Deny", deny))
