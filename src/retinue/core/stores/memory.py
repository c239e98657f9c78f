"""A store that lasts as long as the process."""

import heapq
import threading
import time
from bisect import bisect_left, bisect_right, insort

from msgspec import Struct, field

from retinue.core.stores.memory_inbox import MemoryInbox
from retinue.core.stores.protocol import (
    ABSENT,
    Append,
    ConversationInfo,
    ConversationKey,
    Cursor,
    Hold,
    Listing,
    Log,
    Selection,
    Status,
    StoredRecord,
    first_needed,
    stale_writer,
)


class MemoryJournal(Struct):
    """One conversation's entries, and who holds it."""

    nonce: str
    parent: ConversationKey | None
    entries: list[bytes] = field(default_factory=list)
    children: dict[ConversationKey, None] = field(default_factory=dict)
    checkpoint: int = 1
    status: Status = "idle"
    updated_at: float = 0
    hold: Hold | None = None
    listing: Listing | None = None

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.nonce, len(self.entries))

    def info(self, key: ConversationKey) -> ConversationInfo:
        listing = self.listing.data if self.listing else None
        return ConversationInfo(key, self.status, self.hold is not None, self.updated_at, listing)

    def log(self, first: int, *, continues: bool = False, flags: int = 0) -> Log:
        return Log(self.cursor, self.entries[first - 1 :], continues, self.hold is not None, flags)


class _Namespace(Struct):
    records: dict[str, StoredRecord] = field(default_factory=dict)
    ordered_keys: list[str] = field(default_factory=list)


class MemoryStore:
    """Journals and records in this process's memory."""

    durable = False

    def __init__(self, url: str = "memory://") -> None:
        self._lock = threading.Lock()
        self._journals: dict[ConversationKey, MemoryJournal] = {}
        self._namespaces: dict[str, _Namespace] = {}
        self._expiries: list[tuple[float, str, str, str]] = []
        self._forgotten: list[ConversationKey] = []
        self.inbox = MemoryInbox(self._lock, self._journals)

    async def hold(self, hold: Hold, known: Cursor | None = None) -> Log | None:
        with self._lock:
            self._erase_forgotten()
            journal = self._journals.get(hold.key)
            if journal is None:
                journal = self._journals[hold.key] = MemoryJournal(hold.token, hold.parent)
                if hold.parent in self._journals:
                    self._journals[hold.parent].children[hold.key] = None
            elif journal.hold is not None:
                return None
            journal.hold = hold
            if journal.status == "running":
                self.inbox.left_running.discard(hold.key)
            first, continues = first_needed(known, journal.cursor, journal.checkpoint)
            return journal.log(first, continues=continues, flags=self.inbox.flags(hold.key))

    async def append(self, hold: Hold, append: Append) -> int:
        with self._lock:
            journal = self._journals.get(hold.key)
            if journal is None or journal.hold is not hold or len(journal.entries) != append.head:
                raise stale_writer(hold.key)
            journal.entries.append(append.entry)
            journal.status = append.status
            journal.updated_at = time.time()
            journal.listing = None
            if append.checkpoint:
                journal.checkpoint = append.head + 1
            if append.release:
                self._let_go(hold.key, journal)
            for change in append.changes:
                self.inbox.apply(change)
            return self.inbox.flags(append.flags_of or hold.key)

    def _let_go(self, key: ConversationKey, journal: MemoryJournal) -> None:
        journal.hold = None
        if journal.status == "running" and journal.parent is None:
            self.inbox.left_running.add(key)

    async def release(self, hold: Hold) -> None:
        with self._lock:
            journal = self._journals.get(hold.key)
            if journal is not None and journal.hold is hold:
                self._let_go(hold.key, journal)
                if not journal.entries:
                    del self._journals[hold.key]

    async def interrupt(self, key: ConversationKey) -> bool:
        journal = self._journals.get(key)
        hold = journal.hold if journal else None
        if hold is not None:
            hold.interrupt()
        return hold is not None

    async def read(self, key: ConversationKey, *, whole: bool = False) -> Log | None:
        with self._lock:
            self._erase_forgotten()
            journal = self._journals.get(key)
            if journal is None or not journal.entries:
                return None
            return journal.log(1 if whole else journal.checkpoint)

    async def conversations(self, selection: Selection) -> list[ConversationInfo]:
        with self._lock:
            self._erase_forgotten()
            found = [
                (journal.updated_at, key, journal)
                for key, journal in self._journals.items()
                if journal.entries
                and journal.parent is None
                and journal.status in selection.statuses
                and selection.agent in (None, key.agent)
                and key.id.startswith(selection.prefix)
                and selection.takes(journal.listing)
            ]
        places = [(at, key.namespace, key, journal) for at, key, journal in found]
        if selection.before is not None:
            places = [place for place in places if place[:2] < selection.before]
        latest = heapq.nlargest(selection.offset + selection.limit, places)[selection.offset :]
        return [journal.info(key) for _, _, key, journal in latest]

    async def relist(self, key: ConversationKey, head: int, listing: Listing) -> None:
        """See `Store`."""
        with self._lock:
            journal = self._journals.get(key)
            if journal is not None and journal.listing is None and len(journal.entries) == head:
                journal.listing = listing

    async def delete(self, key: ConversationKey) -> None:
        with self._lock:
            self._erase(key)

    def forget(self, key: ConversationKey) -> None:
        """`delete` for finalisers, which may run while their own thread has the lock."""
        self._forgotten.append(key)
        if self._lock.acquire(blocking=False):
            try:
                self._erase_forgotten()
            finally:
                self._lock.release()

    def _erase_forgotten(self) -> None:
        while self._forgotten:
            self._erase(self._forgotten.pop())

    def _erase(self, key: ConversationKey) -> None:
        if self._namespaces:
            self._namespaces.pop(key.namespace, None)
        self.inbox.erase(key)
        if journal := self._journals.pop(key, None):
            for child in journal.children:
                self._erase(child)

    async def read_record(self, namespace: str, key: str) -> StoredRecord | None:
        with self._lock:
            self._expire()
            return self._record(namespace, key)

    async def scan_records(
        self, namespace: str, prefix: str, after: str | None, limit: int
    ) -> list[StoredRecord]:
        with self._lock:
            self._expire()
            space = self._namespaces.get(namespace) or _Namespace()
            start = bisect_left(space.ordered_keys, prefix)
            if after is not None:
                start = max(start, bisect_right(space.ordered_keys, after))
            keys = space.ordered_keys[start : start + limit]
            return [space.records[key] for key in keys if key.startswith(prefix)]

    async def write_record(
        self, namespace: str, record: StoredRecord, expected: str | None, ttl: float | None
    ) -> bool:
        with self._lock:
            self._expire()
            current = self._record(namespace, record.key)
            if expected not in (None, current.version if current else ABSENT):
                return False
            space = self._namespaces.setdefault(namespace, _Namespace())
            space.records[record.key] = record
            if current is None:
                insort(space.ordered_keys, record.key)
            if ttl is not None:
                expiry = (time.time() + ttl, namespace, record.key, record.version)
                heapq.heappush(self._expiries, expiry)
            return True

    async def delete_record(self, namespace: str, key: str, expected: str | None) -> bool:
        with self._lock:
            self._expire()
            return self._remove(namespace, key, expected)

    def _record(self, namespace: str, key: str) -> StoredRecord | None:
        space = self._namespaces.get(namespace)
        return space.records.get(key) if space else None

    def _remove(self, namespace: str, key: str, expected: str | None) -> bool:
        current = self._record(namespace, key)
        if current is None or expected not in (None, current.version):
            return False
        space = self._namespaces[namespace]
        del space.records[key]
        del space.ordered_keys[bisect_left(space.ordered_keys, key)]
        if not space.records:
            del self._namespaces[namespace]
        return True

    def _expire(self) -> None:
        while self._expiries and self._expiries[0][0] <= time.time():
            _, namespace, key, version = heapq.heappop(self._expiries)
            self._remove(namespace, key, version)

    async def close(self) -> None:
        """There is nothing to give up."""
