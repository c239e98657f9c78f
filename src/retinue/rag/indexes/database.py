"""The embedded index's SQLite database. Its tables are the stored format."""

import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from retinue._support.private import keep_private
from retinue.core.stores.sqlite import use_wal
from retinue.core.text import encode_json
from retinue.rag.documents import DocumentInfo
from retinue.rag.indexes.filters import facets
from retinue.rag.indexes.opening import DATABASE
from retinue.rag.indexes.protocol import (
    POSITION_BITS,
    Entry,
    Layout,
    decode_layout,
    key_range,
)
from retinue.rag.indexes.vectors import quantised

LOCK_SECONDS = 300
_SCHEMA = (
    "CREATE TABLE state (identity TEXT NOT NULL, clock INTEGER NOT NULL, layout BLOB NOT NULL)",
    """CREATE TABLE documents (number INTEGER PRIMARY KEY, scope TEXT NOT NULL, id BLOB NOT NULL,
        source BLOB NOT NULL, info BLOB NOT NULL, UNIQUE (scope, id))""",
    "CREATE INDEX by_source ON documents (scope, source)",
    "CREATE TABLE chunks (key INTEGER PRIMARY KEY, chunk BLOB NOT NULL)",
    "CREATE TABLE vectors (document INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE facets (document INTEGER NOT NULL, key BLOB, value BLOB, number REAL)",
    "CREATE INDEX by_value ON facets (key, value, document)",
    "CREATE INDEX by_document ON facets (document)",
    "CREATE TABLE removals (clock INTEGER PRIMARY KEY, document INTEGER NOT NULL)",
)
CHUNKS = f"chunks JOIN documents ON number = key >> {POSITION_BITS}"
# The same join, for a query that starts from the documents.
_CHUNKS_BY_DOCUMENT = f"""documents CROSS JOIN chunks
    ON key >= number << {POSITION_BITS} AND key < (number + 1) << {POSITION_BITS}"""


def connect(folder: Path | None) -> sqlite3.Connection:
    """Open the database, and lay it out if it is new."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        keep_private(folder / DATABASE)
    path = folder / DATABASE if folder else ":memory:"
    db = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA secure_delete = ON")
    use_wal(db, LOCK_SECONDS)
    with transaction(db, "IMMEDIATE"):
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                db.execute(statement)
            row = (uuid.uuid4().hex, encode_json(Layout()))
            db.execute("INSERT INTO state VALUES (?, 0, ?)", row)
    return db


def write(
    db: sqlite3.Connection,
    embedder: str,
    scope: str,
    entries: Sequence[Entry],
    removed: Sequence[str],
) -> int:
    """`Index.write`. A new document's number is the clock's next value."""
    with transaction(db, "IMMEDIATE"):
        _, clock, layout = state(db)
        layout = layout.claimed(embedder, entries) if entries else layout
        existed = 0
        for name in removed:
            if _remove(db, scope, name, clock + 1):
                clock += 1
                existed += 1
        for entry in entries:
            if entry.chunks is None:
                _restamp(db, scope, entry.info)
            else:
                clock += 1
                _remove(db, scope, entry.info.id, clock)
                _insert(db, scope, entry, clock)
        db.execute("UPDATE state SET clock = ?, layout = ?", (clock, encode_json(layout)))
    return existed


@contextmanager
def transaction(db: sqlite3.Connection, kind: str) -> Iterator[None]:
    """`IMMEDIATE` takes the write lock, which also guards the keyword index."""
    db.execute(f"BEGIN {kind}")
    with db:
        yield


def state(db: sqlite3.Connection) -> tuple[str, int, Layout]:
    """The database's identity, clock and layout."""
    [(identity, clock, layout)] = db.execute("SELECT identity, clock, layout FROM state")
    return identity, clock, decode_layout(layout)


def removals(db: sqlite3.Connection, since: int) -> list[int]:
    """The documents that were removed or replaced after a moment."""
    rows = db.execute("SELECT document FROM removals WHERE clock > ?", (since,))
    return [number for (number,) in rows]


def has(db: sqlite3.Connection, scope: str) -> bool:
    """Whether a scope has any document."""
    return bool(db.execute("SELECT 1 FROM documents WHERE scope = ? LIMIT 1", (scope,)).fetchall())


def chunks_since(db: sqlite3.Connection, scope: str, since: int) -> sqlite3.Cursor:
    """The keys and chunks that a scope has gained after a moment."""
    # A plus keeps SQLite from an index: it goes through the newer documents, or else the scope's.
    wanted = "number > ? AND +scope = ?" if since else "+number > ? AND scope = ?"
    select = f"SELECT key, chunk FROM {_CHUNKS_BY_DOCUMENT} WHERE {wanted}"
    return db.execute(select, (since, scope))


def chunks_of(db: sqlite3.Connection, scope: str, name: str) -> list[bytes]:
    """A document's chunks, in order."""
    select = f"SELECT chunk FROM {_CHUNKS_BY_DOCUMENT} WHERE scope = ? AND id = ? ORDER BY key"
    return [chunk for (chunk,) in db.execute(select, (scope, name.encode()))]


def _remove(db: sqlite3.Connection, scope: str, name: str, clock: int) -> bool:
    select = "SELECT number FROM documents WHERE scope = ? AND id = ?"
    found = db.execute(select, (scope, name.encode())).fetchone()
    if found is None:
        return False
    keys = key_range(found[0] << POSITION_BITS, 1 << POSITION_BITS)
    db.execute("DELETE FROM chunks WHERE key BETWEEN ? AND ?", keys)
    db.execute("DELETE FROM vectors WHERE document = ?", found)
    db.execute("DELETE FROM facets WHERE document = ?", found)
    db.execute("DELETE FROM documents WHERE number = ?", found)
    db.execute("INSERT INTO removals VALUES (?, ?)", (clock, found[0]))
    return True


def _restamp(db: sqlite3.Connection, scope: str, info: DocumentInfo) -> None:
    """Unless another writer has replaced the document meanwhile."""
    db.execute(
        """UPDATE documents SET info = ?, source = ? WHERE scope = ? AND id = ?
            AND json_extract(CAST(info AS TEXT), '$.fingerprint') = ?""",
        (encode_json(info), info.source.encode(), scope, info.id.encode(), info.fingerprint),
    )


def _insert(db: sqlite3.Connection, scope: str, entry: Entry, number: int) -> None:
    info = entry.info
    row = (number, scope, info.id.encode(), info.source.encode(), encode_json(info))
    db.execute("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", row)
    chunks = enumerate(map(encode_json, entry.chunks or ()), number << POSITION_BITS)
    db.executemany("INSERT INTO chunks VALUES (?, ?)", chunks)
    if info.metadata:
        rows = ((number, *facet) for facet in facets(info.metadata))
        db.executemany("INSERT INTO facets VALUES (?, ?, ?, ?)", rows)
    if entry.vectors is not None:
        data = quantised(entry.vectors).tobytes()
        db.execute("INSERT INTO vectors VALUES (?, ?)", (number, data))
