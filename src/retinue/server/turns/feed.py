"""A conversation's recent frames, in a numbered buffer.

Each subscriber keeps only its position in the buffer, so a slow one never delays the turn. One
that falls behind the oldest frame is told so, and takes a snapshot.
"""

import asyncio
import sys
import time
from typing import NamedTuple

from retinue._support.lru import SizedCache
from retinue.server.limits import ServerLimits
from retinue.server.turns.address import Address
from retinue.server.turns.frames import ENDINGS, Frame, Outcome, read_outcome

_BATCH = 256
_FRAME_OVERHEAD = 150
_FEED_OVERHEAD = 1_000


class Running(NamedTuple):
    """The work that is under way, and the feed's and the journal's positions before it."""

    job: str
    seq: int
    head: int
    is_mirrored: bool


class Jump(NamedTuple):
    """The number `old` was followed by the frames after `new`, with the journal at `head`."""

    old: int
    new: int
    head: int | None


class Feed:
    """Frames numbered one after another, up to `last`.

    Attributes:
        journal_began: The number after which a turn last found its journal empty. Earlier frames
            may be those of a deleted conversation that had the same id.
        head: How many of the journal's entries the frames cover, once that is known.
        nonce: Names that journal, if known. Another one means that it was deleted meanwhile.
        jump: Where its numbers last leapt, as they do at a cluster's first frame after a pause.
        steers: The ids of the messages that have joined a mirrored turn, in order.
        handed_back_by: Who is ending a takeover through this server, which no journal says.
        unstreamed: The ids of the work whose senders want only its end.
    """

    def __init__(self, address: Address, capacity: int, last: int) -> None:
        self.address = address
        self.key = address.key
        self.name = self.key.namespace
        self.head: int | None = None
        self.nonce = ""
        self.jump: Jump | None = None
        self.steers: dict[str, None] = {}
        self.unstreamed: set[str] = set()
        self.handed_back_by = ""
        self.last = last
        self.journal_began = 0
        self.size = _FEED_OVERHEAD
        self.users = 0
        self.closed = False
        self.running: Running | None = None
        self._capacity = capacity
        self._frames: list[Frame] = []
        self._readers: set[asyncio.Future[None]] = set()
        self._awaited: dict[str, list[asyncio.Future[Outcome]]] = {}

    @property
    def is_reported(self) -> bool:
        """Whether a turn runs that publishes its own frames."""
        return self.running is not None and not self.running.is_mirrored

    def restart(self, last: int) -> None:
        """Drop every frame, and go on from another number."""
        self._frames, self.size, self.last, self.running = [], _FEED_OVERHEAD, last, None
        self.head = None
        self._wake()

    def leap(self, last: int, first: Frame) -> None:
        """Go on from another number, at which `first` is about to be published."""
        self.jump = Jump(self.last, last, first.head if first.type == "started" else self.head)
        self.restart(last)

    def past_jump(self, after: int) -> int:
        """The same place in today's numbers, for a reader that has had the feed all along."""
        return self.jump.new if self.jump and after == self.jump.old else after

    def close(self) -> None:
        """Let readers finish: no more frames will come."""
        self.closed = True
        self._wake()

    def publish(self, frame: Frame) -> None:
        """Add a frame."""
        if frame.type == "deleted":
            self.restart(self.last)
        elif frame.type == "started":
            if frame.head == 0 and self.running is None:
                self.journal_began = self.last
            self.running = Running(frame.job, self.last, frame.head, frame.reached is not None)
            self.head = frame.head
            self.nonce = self.nonce if frame.head else ""
        elif frame.type in ENDINGS:
            if self.running and self.running.job == frame.job:
                self.running = None
            self._settle(frame.job, frame.data)
        if frame.reached is not None:
            self.head = frame.reached
            self.nonce = self.nonce if frame.reached else ""
        self.last += 1
        data = b'%b,"seq":%d}' % (frame.data[:-1], self.last)
        self._frames.append(Frame(frame.type, frame.job, data))
        self.size += len(data) + _FRAME_OVERHEAD
        if self.size > self._capacity:
            self._drop_older_half()
        self._wake()

    async def flush(self) -> None:
        """Do nothing: as the `FrameSink` of a local turn, a feed shows frames at once."""

    def _drop_older_half(self) -> None:
        dropped = 0
        while self.size > self._capacity // 2 and dropped < len(self._frames) - 1:
            self.size -= len(self._frames[dropped].data) + _FRAME_OVERHEAD
            dropped += 1
        del self._frames[:dropped]

    def _wake(self) -> None:
        while self._readers:
            if not (reader := self._readers.pop()).done():
                reader.set_result(None)

    def has(self, after: int) -> bool:
        """Whether every frame that follows this number is still here."""
        return self.last - len(self._frames) <= after <= self.last

    async def read(self, after: int) -> list[Frame] | None:
        """The next frames, as soon as there are any. None if they are gone, or none will come."""
        while after == self.last:
            if self.closed:
                return None
            reader = asyncio.get_running_loop().create_future()
            self._readers.add(reader)
            try:
                await reader
            finally:
                self._readers.discard(reader)
        if not self.has(after):
            return None
        start = len(self._frames) - (self.last - after)
        return self._frames[start : start + _BATCH]

    def is_awaited(self, job: str) -> bool:
        """Whether another request waits for this work."""
        return job in self._awaited

    def expect(self, job: str, after: int) -> "asyncio.Future[Outcome]":
        """The first outcome of some work after a number, however many frames come before it."""
        outcome = asyncio.get_running_loop().create_future()
        self._awaited.setdefault(job, []).append(outcome)
        for frame in self._frames[max(len(self._frames) - (self.last - after), 0) :]:
            if frame.job == job and frame.type in ENDINGS:
                self._settle(job, frame.data)
        return outcome

    def forget(self, job: str, outcome: "asyncio.Future[Outcome]") -> None:
        """Undo `expect`."""
        if outcome in (awaited := self._awaited.get(job, [])):
            awaited.remove(outcome)
        if not awaited:
            self._awaited.pop(job, None)

    def _settle(self, job: str, ending: bytes) -> None:
        for outcome in self._awaited.pop(job, ()):
            if not outcome.done():
                outcome.set_result(read_outcome(ending))


class Feeds:
    """The feeds that are in use, and the latest of the others up to a total size."""

    def __init__(self, limits: ServerLimits) -> None:
        self.in_use: dict[str, Feed] = {}
        self.numbered_elsewhere = False
        self._limits = limits
        self._idle: SizedCache[str, Feed] = SizedCache(limits.idle_replay_bytes, sys.maxsize)

    def take(self, address: Address) -> Feed:
        """A conversation's feed, which stays until it is given back."""
        name = address.key.namespace
        feed = self.in_use.get(name)
        if feed is None:
            feed = self.in_use[name] = self._idle.take(name) or self._new(address)
        feed.users += 1
        return feed

    def _new(self, address: Address) -> Feed:
        # From the clock, so that a number from an earlier feed is never taken for this one's.
        first = 0 if self.numbered_elsewhere else time.time_ns() // 1_000
        return Feed(address, self._limits.replay_bytes, first)

    def give_back(self, feed: Feed) -> None:
        """Undo one `take`."""
        feed.users -= 1
        if not feed.users:
            self._idle.keep(feed.name, self.in_use.pop(feed.name), feed.size)
