"""Moves the work that a gateway of format 1 left in its own records into the inboxes.

A record is deleted only once its work is stored anew, under the ids that format 1 gave it. So this
can be cut short and run again, and what was already sent is not sent twice.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import structs

from retinue import Agent, Conversation, Delivery, Records, RetinueError, StoreError
from retinue.channels.gateway.arrival import Arrival, Asker, own_conversation
from retinue.channels.gateway.handler import MessageHandler
from retinue.channels.gateway.outbox import Address, Attempt, Parcel
from retinue.channels.gateway.records import conversation_records
from retinue.channels.gateway.responder import Responder
from retinue.core.agent import StoredError
from retinue.core.stores import Record

logger = logging.getLogger("retinue.channels")


@dataclass
class Upgrade:
    """Takes over what belongs to this gateway's channels, before its runner opens."""

    agent: Agent
    records: Callable[[str], Records]
    channels: frozenset[str]
    handler: MessageHandler
    responder: Responder

    async def run(self) -> None:
        """Move the unsent replies, then the open cards, then the unanswered messages."""
        for record in await self._queued("outbox"):
            await self._move_parcel(record)
            await self.records("outbox").delete(record.key)
        messages = await self._queued("inbox")
        contents = [record.value["content"] for record in messages]
        busy = {content["conversation"] for content in contents if not content.get("settled")}
        async for record in self.records("watched").scan():
            id, code = record.value[0], record.key.rpartition("/")[2]
            if await self._move_card(id, code, was_busy=id in busy):
                await self.records("watched").delete(record.key)
        for record in messages:
            await self._move_message(record)
            await self.records("inbox").delete(record.key)

    async def _queued(self, kind: str) -> list[Record]:
        records = self.records(kind).scan()
        own = [r async for r in records if r.value["content"]["channel"] in self.channels]
        return sorted(own, key=lambda record: record.value["stamp"])

    async def _move_parcel(self, record: Record) -> None:
        parcel = msgspec.convert(record.value["content"], Parcel)
        own = own_conversation(Address(parcel.channel, parcel.outgoing.place))
        parcel = structs.replace(parcel, conversation=parcel.conversation or own)
        if parcel.key != record.key:
            parcel = structs.replace(parcel, again=record.key)
        began = record.value.get("progress")
        attempt = Attempt(began, began) if isinstance(began, float) else None
        if await self.records("sent").get(record.key) is None:
            await self.responder.outbox.store(parcel, attempt)

    async def _move_card(self, id: str, code: str, *, was_busy: bool) -> bool:
        """Says whether it is dealt with."""
        record = await conversation_records(self.agent, id).get(f"ticket/{code}")
        if record is None:
            return True
        asker = msgspec.convert(record.value["asker"], Asker)
        if asker.address.channel not in self.channels:
            return False
        message_id, said = record.value["asker"]["message_id"], record.value["said"]
        await self._adopt(asker, message_id, f"settled {message_id}", said, was_busy=was_busy)
        return True

    async def _move_message(self, record: Record) -> None:
        if record.value["content"].get("settled") or await self.records("handled").get(record.key):
            return
        arrival = msgspec.convert(record.value["content"], Arrival)
        if draft := record.value.get("progress"):
            await self.responder.drafts.keep(arrival.conversation, draft, "")
        if arrival.command or not await self._adopt(arrival.asker, arrival.id, arrival.id):
            await self.handler.take(arrival, is_counted=False)

    async def _adopt(
        self, asker: Asker, message_id: str, reply_id: str, said: str = "", *, was_busy: bool = True
    ) -> bool:
        """See that the asker gets the answer of a message's turn. False if it has begun none.

        Format 1 cancelled its running turns when it stopped. If it `was_busy`, such a turn goes on.
        """
        conversation, origin = self.agent.conversation(asker.conversation), asker.origin(self.agent)
        if (await conversation.progress(message_id)).status in ("absent", "queued"):
            return False
        await conversation.deliver_to(origin)
        ledger = await conversation.ledger()
        turn = ledger.turn_of(message_id)
        if turn is not None and turn.began.origin is not None:
            if was_busy and turn is ledger.turn and turn.status == "cancelled":
                await _resume(conversation)
                return True
            if turn.status in ("running", "done"):
                return True
        _, reply, error = await conversation.progress(message_id)
        delivery = Delivery(
            reply_id if error is None else f"{reply_id} failed",
            asker.conversation,
            origin,
            message_id,
            text=reply.text if reply and reply.text != said else "",
            pending=tuple(ledger.pending()),
            error=None if error is None else StoredError.of(error, self.agent.view.text),
        )
        await self.responder.respond(delivery, at_once=False)
        return True


async def _resume(conversation: Conversation) -> None:
    try:
        await conversation.resume()
    except StoreError:
        raise
    except RetinueError as error:
        # Its asker is told, by the turn's own delivery.
        logger.warning("An unfinished turn of %r has failed: %s", conversation.id, error)
