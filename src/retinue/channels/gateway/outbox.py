"""Messages on their way out.

A message is in one of its conversation's delivery queues until it has been sent, so it survives a
crash. Each request is recorded before it is made. If one may have arrived, it is repeated only on a
platform that drops repeats. Elsewhere it becomes a dead letter.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, structs

from retinue import Agent, ConfigurationError, Origin, OutcomeUnknown, Records, RetinueError, Retry
from retinue.channels.gateway.dead_letters import DeadLetters
from retinue.channels.gateway.limits import REMEMBERED_SECONDS
from retinue.core.channels import Button, ChannelAdapter, File, Outgoing, Place, TryLater
from retinue.core.text import digest

logger = logging.getLogger("retinue.channels")

_BACKOFF = Retry(retries=20, delay=0.5, max_delay=300)


def backoff(failures: int) -> float:
    """Seconds to wait after this many failures in a row."""
    return _BACKOFF.wait(failures) or _BACKOFF.max_delay


def origin_name(channel: str) -> str:
    """The name of the `Origin` for what goes out on a channel."""
    return f"channel {channel}"


class Address(Struct, frozen=True):
    """A place on a channel."""

    channel: str
    place: Place

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From `channel:chat`."""
        channel, _, chat = text.partition(":")
        if not (channel and chat):
            raise ConfigurationError(f"Name a place as in 'slack:C024BE91L', not {text!r}.")
        return cls(channel, Place(chat))

    @property
    def name(self) -> str:
        """What tells it from every other place."""
        return f"{self.channel}\n{self.place.chat}\n{self.place.thread}"


class Parcel(Struct, frozen=True, omit_defaults=True):
    """One request to make.

    Attributes:
        replaces: The platform's id of a message to edit instead.
        conversation: The id of the conversation that it waits in, and is deleted with.
        again: Tells a sending that a person has asked for from the earlier ones.
    """

    channel: str
    outgoing: Outgoing
    replaces: str = ""
    conversation: str = ""
    again: str = ""

    @property
    def key(self) -> str:
        """The key of the record of its sending."""
        place = Address(self.channel, self.outgoing.place).name
        return f"{digest(place)}/{digest(self.again or self.outgoing.id)}"


class Attempt(NamedTuple):
    """When a parcel was first tried, and when the request began that may have arrived."""

    first_at: float
    doubt_since: float | None


@dataclass
class Outbox:
    """Renders, stores and sends. A parcel's record has its `Attempt`, and None once it is over."""

    agent: Agent
    adapters: Mapping[str, ChannelAdapter]
    records: Records
    dead_letters: DeadLetters
    retry_seconds: float

    def adapter(self, channel: str) -> ChannelAdapter:
        """The adapter of a channel."""
        if channel not in self.adapters:
            running = ", ".join(self.adapters) or "none"
            raise ConfigurationError(f"The gateway has no channel {channel!r}. It has: {running}.")
        return self.adapters[channel]

    async def post(
        self,
        id: str,
        to: Address,
        markdown: str,
        conversation: str,
        *,
        buttons: tuple[Button, ...] = (),
        files: tuple[File, ...] = (),
        replaces: str = "",
        at_once: bool = False,
    ) -> None:
        """Store a message for sending. Posting an `id` to the same place again does nothing.

        A caller that is itself delivering from the message's queue can have it sent `at_once`.
        """
        adapter = self.adapter(to.channel)
        if not hasattr(adapter, "edit"):
            replaces = ""
        for number, part in enumerate(adapter.render(markdown, buttons, files)):
            outgoing = Outgoing(digest(id, to.name, number), to.place, part)
            edited = "" if number or part.files else replaces
            parcel = Parcel(to.channel, outgoing, edited, conversation)
            await (self.send(parcel) if at_once else self.store(parcel))

    async def post_notice(self, id: str, to: Address, text: str, conversation: str) -> None:
        """Post a notice, but only on a channel that people watch: by mail it would be noise."""
        if self.adapter(to.channel).traits.live:
            await self.post(id, to, text, conversation)

    async def store(self, parcel: Parcel, attempt: Attempt | None = None) -> None:
        """Put a parcel into its conversation's queue for its channel."""
        if attempt is not None:
            await self.records.claim(parcel.key, attempt, ttl=REMEMBERED_SECONDS)
        origin = Origin(origin_name(parcel.channel), msgspec.to_builtins(parcel))
        await self.agent.conversation(parcel.conversation).post_delivery(origin, id=parcel.key)

    async def resend(self, id: str) -> None:
        """Send a dead letter again, on a person's word that it did not arrive."""
        item = await self.dead_letters.get(id)
        if item.kind != "undelivered":
            raise ConfigurationError(f"{id} came in, so it cannot be sent.")
        parcel = msgspec.convert(item.content, Parcel)
        await self.store(structs.replace(parcel, again=f"{id} {item.at}"))
        await self.dead_letters.remove(id)

    async def send(self, parcel: Parcel) -> None:
        """Send a parcel or set it aside, unless that has been done. Its queue must be held."""
        now = time.time()
        attempt = Attempt(now, None)
        is_edit = bool(parcel.replaces)
        ttl = REMEMBERED_SECONDS + self.retry_seconds
        is_new = await self.records.claim(parcel.key, (now, None if is_edit else now), ttl=ttl)
        if not is_new and (record := await self.records.get(parcel.key)):
            if record.value is None:
                return
            attempt = Attempt(*record.value)
        async with self.dead_letters.keeping_failure(
            "undelivered", parcel.channel, parcel, parcel.conversation
        ):
            if not (is_edit and attempt.doubt_since is None and await self._edit(parcel, attempt)):
                await self._send(parcel, attempt, is_noted=is_new and not is_edit)
        await self.records.put(parcel.key, None, ttl=REMEMBERED_SECONDS)

    async def _edit(self, parcel: Parcel, attempt: Attempt) -> bool:
        """Edits can be repeated. False if the message is gone, or cannot be changed."""
        adapter: Any = self.adapter(parcel.channel)
        failures = 0
        while True:
            try:
                await adapter.edit(parcel.replaces, parcel.outgoing)
            except (TryLater, OutcomeUnknown) as error:
                failures += 1
                await self._wait(parcel, attempt, error, failures)
            except RetinueError:
                return False
            else:
                return True

    async def _send(self, parcel: Parcel, attempt: Attempt, *, is_noted: bool) -> None:
        """With `is_noted`, the record already says that the first request has begun."""
        adapter, doubt_since = self.adapter(parcel.channel), attempt.doubt_since
        doubt = "The process stopped while sending it."
        failures = 0
        while True:
            began = time.time()
            if doubt_since is not None:
                if began - doubt_since >= adapter.traits.repeat_seconds:
                    raise OutcomeUnknown(f"{doubt} It may have arrived, so it is not sent again.")
            elif failures or not is_noted:
                await self._note(parcel, Attempt(attempt.first_at, began))
            failures += 1
            try:
                sent = await adapter.send(parcel.outgoing)
            except TryLater as error:
                if doubt_since is None:
                    await self._note(parcel, attempt)
                await self._wait(parcel, attempt, error, failures)
            except OutcomeUnknown as error:
                doubt_since, doubt = doubt_since or began, str(error)
                if adapter.traits.repeat_seconds:
                    await self._wait(parcel, attempt, error, failures)
            else:
                if getattr(adapter, "replies_by_id", False):
                    key, mark = _sent_key(parcel.channel, sent), parcel.outgoing.part.plain
                    await self.records.put(key, digest(sent, mark), ttl=REMEMBERED_SECONDS)
                return

    async def find_sent(self, channel: str, id: str, answers: Iterable[str]) -> str:
        """The part of one of these answers that was sent as the platform's message `id`, if any."""
        if record := await self.records.get(_sent_key(channel, id)):
            for answer in filter(None, answers):
                for part in self.adapter(channel).render(answer, (), ()):
                    if digest(id, part.plain) == record.value:
                        return part.plain
        return ""

    async def _note(self, parcel: Parcel, attempt: Attempt) -> None:
        await self.records.put(parcel.key, attempt, ttl=REMEMBERED_SECONDS + self.retry_seconds)

    async def _wait(
        self, parcel: Parcel, attempt: Attempt, error: RetinueError, failures: int
    ) -> None:
        seconds = getattr(error, "seconds", None) or backoff(failures)
        if time.time() + seconds > attempt.first_at + self.retry_seconds:
            raise error
        level = logging.INFO if failures < 3 else logging.WARNING
        logger.log(level, "Trying %s again in %.1f s: %s", parcel.channel, seconds, error)
        await asyncio.sleep(seconds)


def _sent_key(channel: str, id: str) -> str:
    return digest("sent", channel, id)
