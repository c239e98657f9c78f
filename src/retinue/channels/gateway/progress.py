"""Showing that a turn is under way: a typing indicator, and a draft that grows."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from retinue import Agent, Discard, Event, Job, Reply, TextDelta, ToolCalled
from retinue.channels.gateway.arrival import Asker
from retinue.channels.gateway.limits import REMEMBERED_SECONDS
from retinue.channels.gateway.outbox import origin_name
from retinue.channels.gateway.records import conversation_records
from retinue.core.channels import ChannelAdapter, Outgoing, TryLater

logger = logging.getLogger("retinue.channels")

_DRAFT = "retinue.channels/draft"
_QUIET_SECONDS = 0.3
_MAX_DRAFT_CHARACTERS = 1_800


class Drafts:
    """Shows the progress of the turns that answer on these channels.

    A conversation has at most one draft, and none begins while an earlier answer waits to be sent.
    Its id is stored, so whichever process delivers the answer puts that in the draft's place.
    """

    def __init__(self, agent: Agent, adapters: Mapping[str, ChannelAdapter], streams: bool) -> None:
        self._agent = agent
        self._adapters = {origin_name(name): adapter for name, adapter in adapters.items()}
        self._editing = {name for name, a in adapters.items() if streams and hasattr(a, "edit")}
        self._live: dict[str, Progress] = {}

    async def around(self, job: Job, next: Callable[[Job], Awaitable[Reply[Any]]]) -> Reply[Any]:
        """The runner's middleware."""
        origin = job.origin
        if origin is None or origin.name not in self._adapters or job.kind == "call":
            return await next(job)
        asker = Asker.of(job.conversation.id, origin)
        # A turn that the application asked for is not the asker's to read.
        channel = asker.address.channel
        streams = channel in self._editing and await _is_for_origin(job, channel)
        progress = Progress(job, asker, self._adapters[origin.name], self if streams else None)
        self._live[asker.conversation] = progress
        try:
            async with aclosing(progress):
                return await next(job)
        finally:
            if self._live.get(asker.conversation) is progress:
                del self._live[asker.conversation]

    async def finish(self, asker: Asker, message_id: str) -> str:
        """The id of the draft that the answer to a message replaces, which then grows no more."""
        progress = self._live.get(asker.conversation)
        if progress is not None and progress.message_id in ("", message_id):
            await progress.aclose()
        if asker.address.channel not in self._editing:
            return ""
        draft, owner = await self.read(asker.conversation)
        return draft if owner in ("", message_id) else ""

    async def read(self, conversation: str) -> tuple[str, str]:
        """A conversation's draft, and the message that it answers. Either may be empty."""
        record = await conversation_records(self._agent, conversation).get(_DRAFT)
        return tuple(record.value) if record else ("", "")

    async def keep(self, conversation: str, draft: str, message_id: str) -> None:
        """Store a draft's id."""
        records = conversation_records(self._agent, conversation)
        await records.put(_DRAFT, (draft, message_id), ttl=REMEMBERED_SECONDS)

    async def forget(self, conversation: str) -> None:
        """The draft has become an answer."""
        await conversation_records(self._agent, conversation).delete(_DRAFT)


async def _is_for_origin(job: Job, channel: str) -> bool:
    """Whether a job's answer will be delivered, whichever of the open turns it goes on with."""
    if job.kind in ("event", "timer"):
        return True
    if job.kind == "message":
        return job.id.startswith(f"{channel}:")
    ledger = await job.conversation.ledger()
    in_use = {call.turn for call in ledger.calls.values()}
    turns = [t for t in ledger.turns.values() if t.status == "running" or t.number in in_use]
    return all(turn.began.origin is not None for turn in turns)


class Progress:
    """Shows a turn, until closed. A quick turn causes no request, and no failure here ends one.

    Args:
        drafts: Where a draft's id is stored. Without it, nothing streams.
    """

    def __init__(self, job: Job, asker: Asker, adapter: Any, drafts: Drafts | None) -> None:
        self.message_id = job.id if job.kind == "message" else ""
        self._conversation = job.conversation
        self._to = asker.address
        self._adapter = adapter
        self._drafts = drafts
        self._draft = ""
        self._pieces: list[str] = []
        self._shown = ""
        self._over = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        if drafts is not None:
            job.listen(self._collect)
        self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._begin)

    async def aclose(self) -> None:
        """Show nothing more."""
        self._timer.cancel()
        self._over.set()
        # A request under way must end first, or it could land on top of the answer.
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _collect(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._pieces.append(event.text)
        elif isinstance(event, Discard | ToolCalled):
            self._pieces.clear()

    def _begin(self) -> None:
        traits = self._adapter.traits
        if hasattr(self._adapter, "typing"):
            self._tasks.append(asyncio.create_task(self._repeat(self._type, traits.typing_seconds)))
        if self._drafts:
            self._tasks.append(asyncio.create_task(self._repeat(self._show, traits.edit_seconds)))

    async def _repeat(self, step: Callable[[], Awaitable[None]], seconds: float) -> None:
        while not self._over.is_set():
            due = time.monotonic() + seconds
            try:
                await step()
            except TryLater as error:
                due += error.seconds or 0
            except Exception as error:
                logger.info("No more progress is shown on %s: %s", self._to.channel, error)
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), due - time.monotonic())

    async def _type(self) -> None:
        await self._adapter.typing(self._to.place)

    async def _show(self) -> None:
        text = "".join(self._pieces)[:_MAX_DRAFT_CHARACTERS].strip()
        if text in ("", self._shown) or self._drafts is None:
            return
        id = self._conversation.id
        if not self._shown:
            if await self._conversation.has_deliveries(origin_name(self._to.channel)):
                return
            self._draft, _ = await self._drafts.read(id)
        part = self._adapter.render(f"{text} …", (), ())[0]
        outgoing = Outgoing(os.urandom(16).hex(), self._to.place, part)
        if self._draft:
            await self._adapter.edit(self._draft, outgoing)
        else:
            self._draft = await self._adapter.send(outgoing)
        if not self._shown:
            await self._drafts.keep(id, self._draft, self.message_id)
        self._shown = text
