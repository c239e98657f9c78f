"""The commands that decide and list pending items."""

import logging
from dataclasses import dataclass
from typing import Any

import msgspec

from retinue import Agent, DecisionError, Origin, Reply, RetinueError, StoreError
from retinue.channels.forms import answer_in
from retinue.channels.gateway.approvals import Approvals, Ticket, code_of, literal, summary
from retinue.channels.gateway.arrival import Arrival
from retinue.channels.gateway.commands import Command
from retinue.channels.gateway.outbox import Outbox

logger = logging.getLogger("retinue.channels")

_VERDICTS = {"approve": "Approved", "answer": "Answered", "deny": "Denied", "done": "Confirmed"}


def verdicts_name(channel: str) -> str:
    """The name of the queue in which a channel's deciders wait to hear what came of it."""
    return f"verdicts {channel}"


@dataclass
class Decisions:
    """Applies people's decisions. The turn's reply goes to its asker, and not to the decider."""

    agent: Agent
    outbox: Outbox
    approvals: Approvals

    async def decide(self, arrival: Arrival, command: Command) -> None:
        """Post a command such as `approve CODE`, and have its sender told the result."""
        ticket = await self.approvals.find(arrival.conversation, command.code)
        if ticket is None or not self.approvals.may_decide(arrival.person, ticket):
            logger.warning("%r may not decide %s.", arrival.person, command.code)
            text = f"{literal(arrival.person)} has nothing to decide under that code."
            await self._answer(arrival, text)
            return
        conversation = self.agent.conversation(arrival.conversation)
        try:
            decision = _decision(ticket, command)
        except DecisionError as error:
            await self._explain_refusal(arrival, ticket, error)
            return
        decider = self.approvals.decider(arrival.person)
        await conversation.post_decision(
            ticket.item.id, by=decider, message_id=arrival.id, **decision
        )
        origin = Origin(verdicts_name(arrival.channel), msgspec.to_builtins(arrival))
        await conversation.post_delivery(origin, id=arrival.id)

    async def report(self, arrival: Arrival) -> None:
        """Wait for a posted decision's turn, and tell the decider what came of it."""
        command = arrival.command
        ticket = command and await self.approvals.find(arrival.conversation, command.code)
        if not (command and ticket):
            return
        try:
            reply = await self.agent.conversation(arrival.conversation).reply_to(arrival.id)
        except DecisionError as error:
            await self._explain_refusal(arrival, ticket, error)
        except StoreError:
            raise
        except RetinueError:
            await self._confirm(arrival, ticket, command, None)
        else:
            await self._confirm(arrival, ticket, command, reply)

    async def list_pending(self, arrival: Arrival) -> None:
        """Show an approver everything that waits, and anybody else their own questions."""
        sees_all = self.approvals.may_list_all(arrival.person, arrival.address)
        prefix = "" if sees_all else arrival.conversation
        shown = False
        for waiting in await self.agent.conversations.pending(prefix=prefix):
            id = waiting.key.id
            ticket = await self.approvals.find(id, code_of(id, waiting.item))
            if ticket is not None and self.approvals.may_decide(arrival.person, ticket):
                await self.approvals.ask(ticket, arrival.address, arrival.person, arrival.id)
                shown = True
        if not shown:
            await self._answer(arrival, "Nothing waits for you.")

    async def _explain_refusal(
        self, arrival: Arrival, ticket: Ticket, error: DecisionError
    ) -> None:
        conversation, reason = ticket.asker.conversation, self.agent.view.text(str(error))
        items = await self.agent.conversation(conversation).pending()
        if not any(item.id == ticket.item.id for item in items):
            decisions = await self.agent.conversations.decisions(conversation)
            if deciders := [each.by for each in decisions if each.item == ticket.item.id]:
                reason = f"That was decided already, by {', '.join(deciders)}."
        await self._answer(arrival, literal(reason))

    async def _confirm(
        self, arrival: Arrival, ticket: Ticket, command: Command, reply: Reply[Any] | None
    ) -> None:
        """Say who decided. Once the item is settled, that takes the place of its card."""
        call = summary(self.approvals.as_shown(ticket, arrival.person, arrival.address))
        verdict = f"{_VERDICTS[command.verb]} by {literal(arrival.person)}: {call}"
        card = arrival.message.clicked
        if reply is None:
            warning = "The turn did not finish, so check what was done."
            await self._answer(arrival, f"{warning} {call}")
        elif any(item.id == ticket.item.id for item in reply.pending):
            await self._answer(arrival, f"{verdict}\n\nSomeone else must approve it too.")
        elif card or arrival.person != ticket.asker.person:
            # An asker who typed their own decision needs nothing besides the agent's reply.
            await self._answer(arrival, verdict, replaces=card)

    async def _answer(self, arrival: Arrival, text: str, replaces: str = "") -> None:
        await self.outbox.post(
            arrival.id, arrival.address, text, arrival.conversation, replaces=replaces
        )


def _decision(ticket: Ticket, command: Command) -> dict[str, Any]:
    """The keywords of `post_decision` that a command stands for."""
    item = ticket.item
    if command.verb == "deny":
        return {"verdict": "deny", "reason": command.rest}
    if command.verb == "done":
        return {"verdict": "resolve", "result": command.rest or "It was done."}
    if command.verb == "approve":
        if command.rest:
            raise DecisionError("An approval takes no conditions. Send its code alone, or deny it.")
        return {"verdict": "approve"}
    if item.form is None:
        raise DecisionError(f"{item.tool} asks no question, so approve or deny it.")
    return {"verdict": "approve", "arguments": answer_in(command.rest, item.form)}
