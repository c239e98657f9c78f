"""Writing to a conversation while holding it.

Only the holder of a conversation can append to it, and the store refuses an append from a holder
that has been replaced. `add` changes the ledger at once, and nothing counts as stored until `flush`
has returned. After one failed write every later one fails too, so a journal never has a gap.
"""

import asyncio
import logging
import os
import random
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from retinue._support.locks import KeyedLock
from retinue._support.lru import SizedCache
from retinue.core.data.messages import Blob
from retinue.core.journal.changes import announce_entry, announce_item, change_inbox
from retinue.core.journal.entries import (
    check_readable,
    fold,
    join_entry,
    load_attachments,
    save_blobs,
)
from retinue.core.journal.facts import Fact
from retinue.core.journal.ledger import Checkpoint, Ledger
from retinue.core.journal.listing import Summary
from retinue.core.stores.memory import MemoryStore
from retinue.core.stores.protocol import (
    Append,
    ConversationKey,
    Cursor,
    Hold,
    InboxChange,
    Log,
    Store,
    inbox_of,
)
from retinue.core.text import digest, encode_json
from retinue.errors import StoreError

logger = logging.getLogger("retinue")

CACHED_LEDGERS = 256
CACHED_BYTES = 32 * 2**20
_MESSAGE_BYTES = 300
_LONGEST_POLL = 0.25
_LAZY_SECONDS = 0.05


class CachedLedger(NamedTuple):
    """A ledger, how far it has come, and about how many bytes it holds."""

    cursor: Cursor
    ledger: Ledger
    size: int


class LedgerCache(SizedCache[object, CachedLedger]):
    """The ledgers of recent turns, so that the next turn reads only the entries added since."""

    def __init__(self) -> None:
        super().__init__(CACHED_BYTES, CACHED_LEDGERS, keeps_one=True)


_queues = KeyedLock()
_caches: dict[int, LedgerCache] = {}


def recent_ledgers(store: Store) -> LedgerCache | None:
    """The cache for a store's ledgers. It goes with the store, as ledgers hold attachments."""
    if id(store) not in _caches:
        try:
            weakref.finalize(store, _caches.pop, id(store), None)
        except TypeError:
            return None
    return _caches.get(id(store)) or _caches.setdefault(id(store), LedgerCache())


async def interrupt(store: Store, key: ConversationKey) -> bool:
    """Interrupt whoever holds a conversation. If that is this process, wait until it lets go."""
    slot = (id(store), key)
    # Queue first, or the next message could slip in and be waited for instead.
    leaving = asyncio.ensure_future(_wait_for_holder(slot))
    try:
        if not await store.interrupt(key):
            return False
        await leaving
    finally:
        leaving.cancel()
    return True


async def _wait_for_holder(slot: tuple[int, ConversationKey]) -> None:
    await _queues.enter(slot, first=True)
    _queues.leave(slot)


class Journal:
    """A held conversation. `add` takes effect at once, and `flush` makes it durable.

    `flags` has those of the items in an inbox, as of the latest commit. That is the conversation's
    own inbox, unless `flags_of` names another.
    """

    flags = 0
    flags_of: ConversationKey | None = None
    _flushed_at = 0.0
    _size = 0
    _summary: Summary | None = None
    _changes: tuple[InboxChange, ...] = ()

    def __init__(self, store: Store, hold: Hold, cache: LedgerCache | None) -> None:
        self.store = store
        self.key = hold.key
        self.ledger = Ledger()
        self.nonce = ""
        self.head = 0
        self._hold = hold
        # A store in memory can work a listing out quickly when it is asked for one.
        self._is_listed = hold.parent is None and store.durable
        self._cache = cache
        self._slot = (id(store), hold.key)
        self._unwritten: list[bytes] = []
        self._blobs: list[Blob] = []
        self._checkpoint = False
        self._writing: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None

    @classmethod
    async def open(
        cls,
        store: Store,
        key: ConversationKey,
        *,
        parent: ConversationKey | None = None,
        interrupt: Callable[[], None] = lambda: None,
        cache: LedgerCache | None = None,
        load: bool = True,
    ) -> "Journal":
        """Wait until no one else, in any process, has the conversation, and take it.

        Without `load` the ledger stays empty, so that even a corrupt journal can be deleted.
        """
        journal = cls(store, Hold(key, os.urandom(12).hex(), interrupt, parent), cache)
        await _queues.enter(journal._slot)
        try:
            await journal._take(load)
        except BaseException:
            await journal._uninterrupted(journal._let_go())
            raise
        return journal

    @classmethod
    def detached(cls, key: ConversationKey) -> "Journal":
        """A journal that only keeps a ledger. Nothing is held, and nothing is ever stored."""
        return _Detached(MemoryStore(), Hold(key, "", lambda: None), None)

    def scratch_copy(self) -> "Journal":
        """A detached journal that begins where this one stands."""
        copy = self.detached(self.key)
        encoded = encode_json(Checkpoint.of(self.ledger), lambda blob: blob.digest)
        copy.nonce, copy.ledger = self.nonce, fold(Ledger(), [join_entry([encoded])], self.key)
        return copy

    async def _take(self, load: bool) -> None:
        cached = self._cache.take(self._slot) if self._cache else None
        log = await self._take_hold(cached.cursor if cached else None)
        self.nonce, self.head = log.cursor
        self.flags = log.flags
        if cached and log.continues:
            self.ledger, self._size = cached.ledger, cached.size
        if log.entries and load:
            ledger = fold(self.ledger, log.entries, self.key)
            await load_attachments(self.store, self.key, ledger.messages_in_use())
            self._measure()
        if self.head and self._is_listed:
            self._summary = Summary.of(self.ledger)

    def _measure(self) -> None:
        """Count the ledger's size anew. Between counts, it grows by whatever is written."""
        self._size = 0
        for message in self.ledger.messages:
            self._size += _MESSAGE_BYTES + len(message.text)
            for file in message.attachments:
                self._size += len(file.blob.data or b"") if file.blob else 0

    async def _take_hold(self, known: Cursor | None) -> Log:
        pause = 0.01
        while (log := await self.store.hold(self._hold, known)) is None:
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_POLL)
        return log

    @property
    def is_new(self) -> bool:
        """Whether nothing has ever been added."""
        return not (self.head or self._unwritten or self._writing)

    def key_for(self, *place: object) -> str:
        """An id for something in this journal: the same after a restart, and new in a fork."""
        return digest(self.nonce, *place)

    def add(self, *facts: Fact) -> None:
        """Apply facts, to be written together by the next flush."""
        for fact in facts:
            # Encoding comes first, so that a fact which cannot be stored changes nothing.
            encoded = encode_json(fact, self._collect_blob)
            # In memory nothing outlasts a mistake, and this check would be 2% of a turn.
            if self.store.durable:
                check_readable(fact, encoded)
            self.ledger.apply(fact)
            self._unwritten.append(encoded)
            if type(fact) is Checkpoint:
                self._checkpoint = True

    def change(self, change: InboxChange) -> None:
        """Change an inbox in the same commit as the facts that are added with it."""
        inbox_of(self.store)
        others = (c for c in self._changes if (c.key, c.id) != (change.key, change.id))
        self._changes = (*others, change)

    def _collect_blob(self, blob: object) -> str:
        if not isinstance(blob, Blob):
            raise TypeError(f"A {type(blob).__name__} cannot be stored as JSON.")
        if blob.data is not None:
            self._blobs.append(blob)
        return blob.digest

    async def flush(self) -> None:
        """Return once everything added so far is committed. Concurrent callers share a commit."""
        if not self.store.durable:
            if self._unwritten or self._changes or self._failure:
                await self._write()
            return
        if self._writing is not None:
            await asyncio.shield(self._writing)
        if self._writing is None and (self._unwritten or self._changes or self._failure):
            # A task of its own, so that a cancelled caller never leaves a write in doubt.
            self._writing = asyncio.create_task(self._write())
        if self._writing is not None:
            await asyncio.shield(self._writing)

    async def flush_soon(self) -> None:
        """`flush`, for facts that may be lost: it commits only if that has not been done lately."""
        if time.monotonic() - self._flushed_at > _LAZY_SECONDS:
            await self.flush()
        else:
            await asyncio.sleep(0)

    async def confirm_hold(self) -> None:
        """Raise `StaleWriter` if another process has taken over, by committing an entry now."""
        self._unwritten.append(b"")
        await self.flush()

    async def _write(self, *, release: bool = False) -> None:
        try:
            if self._failure is not None:
                raise self._failure
            changes, self._changes = self._changes, ()
            if not self._unwritten:
                for change in changes:
                    await change_inbox(self.store, change)
                return
            entry = join_entry(filter(None, self._unwritten))
            status = self.ledger.status
            listing = None
            if self._is_listed and (summary := Summary.of(self.ledger)) != self._summary:
                self._summary, listing = summary, summary.listing()
            append = Append(
                self.head, entry, status, self._checkpoint, release, changes, self.flags_of, listing
            )
            self._size += len(entry)
            if self._checkpoint or self._blobs:
                self._measure()
            blobs, self._blobs, self._unwritten, self._checkpoint = self._blobs, [], [], False
            if blobs:
                await save_blobs(self.store, self.key, blobs)
            self.flags = await self.store.append(self._hold, append) or 0
            self.head += 1
            self._flushed_at = time.monotonic()
            announce_entry(self.store, self.key)
            for change in changes:
                announce_item(self.store, change)
        except BaseException as error:
            self._failure = error
            raise
        finally:
            self._writing = None

    async def close(self) -> None:
        """Commit what is left and let the conversation go, even if the caller is cancelled."""
        await self._uninterrupted(self._close())

    def _uninterrupted(self, work: Coroutine[Any, Any, None]) -> Awaitable[None]:
        return asyncio.shield(work) if self.store.durable else work

    async def _close(self) -> None:
        released = False
        try:
            if self._writing is not None:
                await self._writing
            releasing = bool(self._unwritten)
            await self._write(release=True)
            released = releasing
            if self._cache and self.head:
                cached = CachedLedger(Cursor(self.nonce, self.head), self.ledger, self._size)
                self._cache.keep(self._slot, cached, self._size)
        finally:
            await self._let_go(released=released)

    async def _let_go(self, *, released: bool = False) -> None:
        try:
            if not released:
                await self.store.release(self._hold)
        except StoreError as error:
            logger.warning("The hold on %r will end by itself: %s", self.key.id, error)
        finally:
            _queues.leave(self._slot)


class _Detached(Journal):
    def add(self, *facts: Fact) -> None:
        for fact in facts:
            self.ledger.apply(fact)

    def change(self, change: InboxChange) -> None:
        """There is no inbox to change."""
