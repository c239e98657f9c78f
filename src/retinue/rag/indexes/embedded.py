"""The index that needs no server.

SQLite holds everything, and each write is one transaction that advances its clock. The keyword
indexes and the vector table follow that clock. So catching up after a write, after another
process's write and after a crash are the same code.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tantivy import Query

from retinue import StoreError
from retinue._support.runtime import in_thread
from retinue.rag import analysis
from retinue.rag.documents import DocumentInfo
from retinue.rag.indexes import database
from retinue.rag.indexes.filters import Condition, as_sql
from retinue.rag.indexes.keywords import KeywordIndex, in_documents
from retinue.rag.indexes.protocol import (
    POSITION_BITS,
    Entry,
    Layout,
    Passage,
    Probe,
    Ranking,
    StoredChunk,
    decode_chunk,
    decode_info,
    key_range,
    passages,
)
from retinue.rag.indexes.vectors import Integers, VectorTable, inverse_lengths
from retinue.rag.models.embedding import Floats

T = TypeVar("T")

_CACHED_SELECTIONS = 256
# Each keyword index on disk keeps a thread.
_OPEN_SCOPES = 32
_BROAD_SHARE = 0.2
# Building a keyword index of this many chunks again takes a few seconds.
MAX_REBUILT_CHUNKS = 10_000


class _Selection:
    """The documents that a scope and a filter allow, until the next write."""

    def __init__(self, documents: Integers, in_scope: int) -> None:
        self.documents = documents
        self.share = len(documents) / max(in_scope, 1)
        self.rows: Integers | None = None

    @cached_property
    def query(self) -> Query:
        return in_documents(self.documents.tolist())


class EmbeddedIndex:
    """In a folder, which processes on one machine can share, or else in memory."""

    def __init__(self, folder: Path | None, embedder: str) -> None:
        self._folder = folder
        self._embedder = embedder
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._forget()

    def _forget(self) -> None:
        self._keywords: dict[str, KeywordIndex] = {}
        self._table: VectorTable | None = None
        self._followed = 0
        self._selections: dict[tuple[str, tuple[Condition, ...]], _Selection | None] = {}

    async def _run(self, work: Callable[[sqlite3.Connection], T], *, check: bool = True) -> T:
        def locked() -> T:
            try:
                with self._lock:
                    db = self._db = self._db or database.connect(self._folder)
                    if check:
                        database.state(db)[2].check(self._embedder)
                    return work(db)
            except (sqlite3.Error, OSError) as error:
                where = self._folder or "memory"
                raise StoreError(f"The index in {where} cannot be used: {error}.") from error

        return await in_thread(locked)

    async def layout(self) -> Layout:
        return await self._run(lambda db: database.state(db)[2], check=False)

    async def write(self, scope: str, entries: Sequence[Entry], removed: Sequence[str]) -> int:
        def write(db: sqlite3.Connection) -> int:
            _, before, _ = database.state(db)
            existed = database.write(db, self._embedder, scope, entries, removed)
            if self._folder is not None and (gone := database.removals(db, before)):
                self._erase(db, scope, gone)
            return existed

        return await self._run(write)

    def _erase(self, db: sqlite3.Connection, scope: str, documents: list[int]) -> None:
        """Take removed documents out of the files that would otherwise keep their words.

        Tantivy only marks a chunk as deleted, and cannot be told to merge. So the scope's keywords
        are dropped, and the next search builds them again, once for any number of removals.
        """
        with database.transaction(db, "IMMEDIATE"):
            keywords = self._keywords_of(scope, database.state(db)[0])
            keywords.catch_up()
            is_cheap = keywords.size <= MAX_REBUILT_CHUNKS or not database.has(db, scope)
            if is_cheap and keywords.holds_any(documents):
                keywords.clear()
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    async def documents(
        self, scope: str, ids: Sequence[str] | None = None, source: str = ""
    ) -> list[DocumentInfo]:
        def read(db: sqlite3.Connection) -> list[DocumentInfo]:
            select = "SELECT info FROM documents WHERE scope = ? AND "
            if ids is None:
                bounds = (scope, source.encode(), source.encode() + b"\xff")
                rows = db.execute(select + "source >= ? AND source < ?", bounds).fetchall()
            else:
                found = (db.execute(select + "id = ?", (scope, name.encode())) for name in ids)
                rows = [row for cursor in found for row in cursor]
            return sorted((decode_info(info) for (info,) in rows), key=lambda info: info.id)

        return await self._run(read)

    async def search(self, scope: str, where: Sequence[Condition], probe: Probe) -> list[Passage]:
        def search(db: sqlite3.Connection) -> list[Passage]:
            with self._caught_up(db, scope) as layout:
                layout.check(self._embedder, 0 if probe.vector is None else len(probe.vector))
                selection = self._select(db, scope, tuple(where))
                by_words = self._by_words(scope, probe, selection)
                ranking = probe.best(by_words, self._by_vector(probe, selection))
                select = f"SELECT key, chunk, info FROM {database.CHUNKS} WHERE key = ?"
                rows = [db.execute(select, (key,)).fetchone() for key, _ in ranking]
            return passages(ranking, rows)

        return await self._run(search, check=False)

    def _by_words(self, scope: str, probe: Probe, selection: _Selection | None) -> Ranking:
        if probe.text is None or scope not in self._keywords:
            return []
        keywords = self._keywords[scope] = self._keywords.pop(scope)
        terms = analysis.query_terms(probe.text)
        if selection is None or selection.share == 1:
            return keywords.search(terms, probe.depth)
        if selection.share >= _BROAD_SHARE:
            # Without a filter, tantivy skips whole blocks. If enough of its hits are allowed,
            # they are exactly what the filtered search would give.
            wanted = int(probe.depth * 2 / selection.share) + 10
            ranking = keywords.search(terms, wanted)
            numbers = np.array([key >> POSITION_BITS for key, _ in ranking], np.int64)
            nearest = selection.documents.take(
                selection.documents.searchsorted(numbers), mode="clip"
            )
            allowed = [ranking[at] for at in np.flatnonzero(nearest == numbers).tolist()]
            if len(allowed) >= probe.depth or len(ranking) < wanted:
                return allowed[: probe.depth]
        return keywords.search(terms, probe.depth, selection.query)

    def _by_vector(self, probe: Probe, selection: _Selection | None) -> Ranking:
        if probe.vector is None or self._table is None:
            return []
        if selection is not None and selection.rows is None:
            selection.rows = self._table.rows_of(selection.documents)
        return self._table.nearest(probe.vector, probe.depth, selection.rows if selection else None)

    def _select(
        self, db: sqlite3.Connection, scope: str, where: tuple[Condition, ...]
    ) -> _Selection | None:
        """The documents that a scope and a filter allow, or None if they allow all."""
        if (scope, where) not in self._selections:
            if len(self._selections) >= _CACHED_SELECTIONS:
                del self._selections[next(iter(self._selections))]
            self._selections[scope, where] = _selection(db, scope, where)
        return self._selections[scope, where]

    @contextmanager
    def _caught_up(self, db: sqlite3.Connection, scope: str) -> Iterator[Layout]:
        """A transaction in which the database, a scope's keywords and the vectors agree."""
        with database.transaction(db, "DEFERRED"):
            _, clock, layout = database.state(db)
            keywords = self._keywords.get(scope)
            is_current = keywords.followed == clock if keywords else not database.has(db, scope)
            if is_current and clock == self._followed:
                yield layout
                return
        with database.transaction(db, "IMMEDIATE"):
            identity, clock, layout = database.state(db)
            layout.check(self._embedder)
            try:
                if scope in self._keywords or database.has(db, scope):
                    _follow_keywords(self._keywords_of(scope, identity), db, scope, clock)
                if clock != self._followed:
                    self._follow_vectors(db, layout.dimensions)
                    self._selections.clear()
            except BaseException as error:
                self._forget()
                if isinstance(error, ValueError):
                    raise StoreError(f"The keyword index cannot be updated: {error}") from error
                raise
            self._followed = clock
            yield layout

    def _keywords_of(self, scope: str, identity: str) -> KeywordIndex:
        if scope not in self._keywords:
            folder = None
            if self._folder is not None:
                folder = self._folder / f"keywords-{analysis.VERSION}" / (scope or "unscoped")
                if len(self._keywords) >= _OPEN_SCOPES:
                    del self._keywords[next(iter(self._keywords))]
            self._keywords[scope] = KeywordIndex(folder, identity)
        return self._keywords[scope]

    def _follow_vectors(self, db: sqlite3.Connection, dimensions: int) -> None:
        if not dimensions:
            return
        table = self._table = self._table or VectorTable(dimensions)
        table.remove(np.array(database.removals(db, self._followed), np.int64))
        newer = f"FROM vectors WHERE document > {self._followed}"
        [(size,)] = db.execute(f"SELECT total(length(data)) {newer}")
        rows = db.execute(f"SELECT document, data {newer} ORDER BY document")
        table.extend(rows, int(size))
        table.prepare()

    async def chunks(self, scope: str, id: str) -> list[StoredChunk]:
        rows = await self._run(lambda db: database.chunks_of(db, scope, id))
        return [decode_chunk(chunk) for chunk in rows]

    async def around(self, scope: str, key: int, reach: int) -> dict[int, StoredChunk]:
        def read(db: sqlite3.Connection) -> dict[int, StoredChunk]:
            select = (
                f"SELECT key, chunk FROM {database.CHUNKS} WHERE key BETWEEN ? AND ? AND +scope = ?"
            )
            rows = sorted(db.execute(select, (*key_range(key, reach), scope)))
            return {near: decode_chunk(chunk) for near, chunk in rows}

        return await self._run(read)

    async def vectors(self, scope: str, keys: Sequence[int]) -> Mapping[int, Floats]:
        def read(db: sqlite3.Connection) -> dict[int, Floats]:
            width = database.state(db)[2].dimensions
            select = """SELECT substr(data, ?, ?) FROM vectors JOIN documents ON number = document
                WHERE document = ? AND scope = ?"""
            found = {}
            for key in keys:
                number, position = divmod(key, 1 << POSITION_BITS)
                for (data,) in db.execute(select, (position * width + 1, width, number, scope)):
                    row = np.frombuffer(data, np.int8)
                    found[key] = row * inverse_lengths(row)
            return found

        return await self._run(read)

    async def settle(self, scope: str) -> None:
        def settle(db: sqlite3.Connection) -> None:
            with self._caught_up(db, scope):
                pass

        await self._run(settle)

    async def close(self) -> None:
        def close() -> None:
            with self._lock:
                if self._db is not None:
                    self._db.close()
                self._db = None
                self._forget()

        await in_thread(close)


def _follow_keywords(
    keywords: KeywordIndex, db: sqlite3.Connection, scope: str, clock: int
) -> None:
    since = keywords.catch_up()
    if since > clock:
        since = 0
    removed = database.removals(db, since) if since else None
    chunks = database.chunks_since(db, scope, since)
    first = chunks.fetchmany(1)
    if first or removed is None or keywords.holds_any(removed):
        added = ((key, decode_chunk(chunk).searched) for key, chunk in chain(first, chunks))
        keywords.update(added, removed, clock)
    keywords.followed = clock


def _selection(
    db: sqlite3.Connection, scope: str, where: tuple[Condition, ...]
) -> _Selection | None:
    others = "SELECT 1 FROM documents WHERE scope < :scope OR scope > :scope LIMIT 1"
    if not where and not db.execute(others, {"scope": scope}).fetchall():
        return None
    values: list[Any] = [scope]
    test = as_sql(where, "number", "facets", values, "?")
    rows = db.execute(f"SELECT number FROM documents WHERE scope = ? AND {test}", values)
    numbers = np.sort(np.array([number for (number,) in rows], np.int64))
    [(total,)] = db.execute("SELECT count(*) FROM documents WHERE scope = ?", (scope,))
    return _Selection(numbers, total)
