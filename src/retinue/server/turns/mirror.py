"""Gives feeds the turns that no `Reporter` of this server or cluster reports.

Those are the application's own, and those of other processes on the same store. A feed knows how
many of the journal's entries its frames cover. Whatever follows them while no reported turn runs is
read from the journal, so a follower misses no turn and sees none twice.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import structs

from retinue import (
    Agent,
    Done,
    Event,
    HandedBack,
    Said,
    Steered,
    StoreError,
    TakenOver,
    TurnFailed,
    TurnStarted,
)
from retinue._support.locks import KeyedLock
from retinue.core.agent import JournalReader
from retinue.core.stores import Cursor, inbox_of
from retinue.server.turns.feed import Feed, Feeds
from retinue.server.turns.frames import (
    Answer,
    Frame,
    Label,
    Outcome,
    deletion_frames,
    ending_frame,
    event_frame,
    make_frame,
    shown_problem,
    started_frame,
)
from retinue.server.turns.jobs import new_id

logger = logging.getLogger("retinue")

_POLL_SECONDS = 0.1
# Many feeds are polled less often, so that their cost stays a small share of the time.
_SECONDS_PER_FEED = 0.0002
_NOWHERE = Cursor("", 0)


class Publisher(Protocol):
    """Adds frames to a feed on every server that has it."""

    async def catch_up(self, feed: Feed) -> None:
        """Bring a feed up to what has been published anywhere."""
        ...

    async def publish(self, feed: Feed, frames: Sequence[Frame], after: int | None = None) -> bool:
        """With `after`, do so only if that is still the last frame. Says whether it was done."""
        ...


class Mirror:
    """Keeps the feeds that are in use level with their journals."""

    def __init__(self, agents: Mapping[str, Agent], feeds: Feeds, publisher: Publisher) -> None:
        self._agents = agents
        self._feeds = feeds
        self._publisher = publisher
        self._order = KeyedLock()
        self._readers: dict[Feed, JournalReader] = {}

    async def run(self) -> None:
        """Poll until cancelled."""
        behind: dict[Feed, int] = {}
        while True:
            in_use = self._feeds.in_use
            await asyncio.sleep(max(_POLL_SECONDS, len(in_use) * _SECONDS_PER_FEED))
            self._readers = {feed: reader for feed, reader in self._readers.items() if feed.users}
            try:
                earlier, behind = behind, await self._behind()
                # One poll later, because a reporter publishes a moment after its turn commits.
                for feed, _ in behind.items() & earlier.items():
                    await self._follow(feed)
            except StoreError as error:
                logger.warning("Other processes' turns cannot be followed for now: %s", error)
                await asyncio.sleep(1)
            except Exception:
                logger.exception("Other processes' turns cannot be followed for now.")
                await asyncio.sleep(1)

    async def _follow(self, feed: Feed) -> None:
        """One journal that cannot be shown must not keep the other feeds waiting."""
        try:
            await self.catch_up(feed)
        except StoreError:
            raise
        except Exception:
            logger.exception("The frames of %r are dropped, as they cannot be made.", feed.key.id)
            # Its followers find a gap in the numbers, and take a snapshot.
            feed.restart(feed.last if self._feeds.numbered_elsewhere else feed.last + 1)

    async def _behind(self) -> dict[Feed, int]:
        """The feeds that differ from their journals, each with the number of its last frame."""
        by_agent = defaultdict(list)
        for feed in self._feeds.in_use.values():
            if feed.head is not None and not feed.is_reported:
                by_agent[feed.address.agent].append(feed)
        behind = {}
        for name, feeds in by_agent.items():
            inbox = inbox_of(self._agents[name].store)
            cursors = await inbox.cursors([feed.key for feed in feeds])
            for feed in feeds:
                cursor = cursors.get(feed.key, _NOWHERE)
                if cursor.head != feed.head or _is_replaced(feed, cursor):
                    behind[feed] = feed.last
                else:
                    feed.nonce = cursor.nonce if cursor.head else ""
        return behind

    async def catch_up(self, feed: Feed) -> None:
        """Publish what the journal has and the feed lacks. A new feed begins at the end."""
        await self._order.enter(feed.name)
        try:
            while not await self._try_to_catch_up(feed):
                pass
        except Exception:
            self._readers.pop(feed, None)
            raise
        finally:
            self._order.leave(feed.name)

    async def _try_to_catch_up(self, feed: Feed) -> bool:
        """False if frames came from elsewhere meanwhile."""
        agent, last = self._agents[feed.address.agent], feed.last
        cursor = (await inbox_of(agent.store).cursors([feed.key])).get(feed.key, _NOWHERE)
        await self._publisher.catch_up(feed)
        if feed.is_reported:
            return True
        if feed.last != last:
            return False
        is_replaced = _is_replaced(feed, cursor)
        feed.nonce = cursor.nonce if cursor.head else ""
        if feed.head is None or (feed.head == cursor.head and not is_replaced):
            feed.head = cursor.head
            return True
        if is_replaced or cursor.head < feed.head:
            await self._publisher.publish(feed, deletion_frames(feed.address, ""), last)
            return False
        reader = self._readers.pop(feed, None) or JournalReader(agent.store, feed.key, agent.view)
        reader.skip_to(Cursor(cursor.nonce, feed.head))
        log = await reader.fetch()
        await self._publisher.catch_up(feed)
        if feed.last != last:
            return False
        translator = _Translator(agent, feed, reader)
        frames = [frame for event in reader.take(log) for frame in translator.frames(event)]
        frames = [structs.replace(frame, reached=reader.cursor.head) for frame in frames]
        if not frames:
            feed.head = reader.cursor.head
        elif not await self._publisher.publish(feed, frames, last):
            return False
        self._readers[feed] = reader
        return True


def _is_replaced(feed: Feed, cursor: Cursor) -> bool:
    return bool(feed.head and feed.nonce) and feed.nonce != cursor.nonce


class _Translator:
    """Makes frames of a journal's events, each under the id of the work that it belongs to."""

    def __init__(self, agent: Agent, feed: Feed, reader: JournalReader) -> None:
        self._view = agent.view
        self._feed = feed
        self._address = feed.address
        self._reader = reader
        self._open = feed.running.job if feed.running else None
        self._steers = feed.steers
        self._declined: str | None = None

    def frames(self, event: Event) -> Iterator[Frame]:
        ledger = self._reader.ledger
        if isinstance(event, Steered):
            self._steers[event.message_id] = None
        match event:
            case TurnStarted(_, id) if id in ledger.unanswered:
                # It began no turn, and its end is the next event.
                self._declined = id
            case TurnStarted():
                yield self._start()
            case Done(reply):
                yield from self._end(Outcome(Answer.of(reply, self._view)))
            case TurnFailed(Exception() as error):
                yield from self._end(Outcome(error=shown_problem(error, self._view)))
            case Said(text, by):
                yield from self._act("said", by=by, text=text)
            case TakenOver(by) if self._open is None:
                yield from self._act("taken_over", by=by)
            case HandedBack() if self._open is None:
                by, self._feed.handed_back_by = self._feed.handed_back_by, ""
                yield from self._act("handed_back", by=by)
            case _ if self._open is None and ledger.status != "running":
                # A reminder, or what a person's answer did to the open calls.
                label = Label(self._address, new_id())
                yield from filter(None, [event_frame(label, event, self._view)])
                yield ending_frame(label, Outcome())
            case _:
                if self._open is None:
                    yield self._start()
                assert self._open is not None
                label = Label(self._address, self._open)
                yield from filter(None, [event_frame(label, event, self._view)])

    def _act(self, type: str, **fields: str) -> Iterator[Frame]:
        label = Label(self._address, new_id())
        yield make_frame(label, type, fields)
        yield ending_frame(label, Outcome())

    def _start(self) -> Frame:
        ledger = self._reader.ledger
        assert ledger.turn is not None
        began = ledger.turn.began
        self._open = began.message_id or f"turn-{ledger.turn.number}"
        is_new = bool(ledger.messages) and ledger.messages[-1] is began.message
        label, before = Label(self._address, self._open), self._reader.cursor.head - 1
        return started_frame(label, began.user, began if is_new else None, self._view, before)

    def _end(self, outcome: Outcome) -> Iterator[Frame]:
        if self._declined is not None:
            id, self._declined = self._declined, None
            yield ending_frame(Label(self._address, id), outcome)
            return
        if self._open is None:
            yield self._start()
        assert self._open is not None
        for id in (self._open, *self._steers):
            yield ending_frame(Label(self._address, id), outcome)
        self._open = None
        self._steers.clear()
