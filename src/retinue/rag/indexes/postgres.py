"""The index for many machines: PostgreSQL, with pgvector.

PostgreSQL's own text search has no BM25 and needs a language. So the terms are ours, in a table
of postings, and one query scores them as tantivy does.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from retinue._support.postgres import Connection, Pool, has_table
from retinue._support.runtime import in_thread
from retinue.core.text import encode_json
from retinue.rag.analysis import document_terms, query_terms
from retinue.rag.documents import DocumentInfo
from retinue.rag.indexes.filters import Condition, as_sql, facets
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
    decode_layout,
    key_range,
    passages,
)
from retinue.rag.models.embedding import Floats

T = TypeVar("T")

EXACT_ROWS = 20_000
STATEMENT_SECONDS = 300
_MAX_GRAPH_DIMENSIONS = 4_000
_LAYOUT_LOCK = int.from_bytes(b"RetinueK")
_SCHEMA = """
    CREATE EXTENSION IF NOT EXISTS vector;
    CREATE TABLE retinue_kb_layout (layout bytea NOT NULL);
    CREATE SEQUENCE retinue_kb_numbers;
    CREATE TABLE retinue_kb_scopes (
        number int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE NOT NULL,
        chunks bigint NOT NULL DEFAULT 0, terms bigint NOT NULL DEFAULT 0);
    CREATE TABLE retinue_kb_documents (
        number bigint PRIMARY KEY, scope int NOT NULL, id bytea NOT NULL, source bytea NOT NULL,
        fingerprint text NOT NULL, info bytea NOT NULL, UNIQUE (scope, id));
    CREATE TABLE retinue_kb_chunks (
        key bigint PRIMARY KEY, scope int NOT NULL, document bigint NOT NULL, length int NOT NULL,
        embedding halfvec, chunk bytea NOT NULL);
    ALTER TABLE retinue_kb_chunks ALTER embedding SET STORAGE MAIN;
    CREATE INDEX ON retinue_kb_chunks (scope);
    CREATE INDEX ON retinue_kb_chunks (document);
    CREATE TABLE retinue_kb_postings (
        key bigint NOT NULL, document bigint NOT NULL, scope int NOT NULL, frequency int NOT NULL,
        length int NOT NULL, term text COLLATE "C" NOT NULL);
    CREATE INDEX ON retinue_kb_postings (scope, term);
    CREATE INDEX ON retinue_kb_postings (document);
    CREATE TABLE retinue_kb_facets (
        document bigint NOT NULL, key bytea, value bytea, number float8);
    CREATE INDEX ON retinue_kb_facets (document);
    CREATE INDEX ON retinue_kb_facets USING hash (value)"""
_BM25 = """
    WITH matches AS (
        SELECT key, document, frequency, length,
            count(*) OVER (PARTITION BY term)::float8 AS holders
        FROM retinue_kb_postings WHERE scope = $1 AND term = ANY($3))
    SELECT key, sum(ln(1 + ($4::float8 - holders + 0.5) / (holders + 0.5)) * frequency * 2.2::float8
        / (frequency + 0.3::float8 + 0.9::float8 * length / $5::float8)) AS score
    FROM matches WHERE {filter} GROUP BY key ORDER BY score DESC, key LIMIT $2"""
_IN_SCOPE = "scope = (SELECT number FROM retinue_kb_scopes WHERE name = $1)"


class PostgresIndex:
    """Its tables are named `retinue_kb_*`, and made on first use."""

    def __init__(self, url: str, embedder: str) -> None:
        self._embedder = embedder
        self._pool = Pool(
            url,
            "The PostgreSQL index",
            lay_out=_lay_out,
            lock=_LAYOUT_LOCK,
            seconds=STATEMENT_SECONDS,
            prepare=_register_vectors,
        )

    async def _in_transaction(
        self,
        work: Callable[[Connection], Awaitable[T]],
        isolation: Literal["repeatable_read", "read_committed"] = "repeatable_read",
    ) -> T:
        async def transact(db: Connection) -> T:
            async with db.transaction(isolation=isolation):
                return await work(db)

        return await self._pool.run(transact)

    async def layout(self) -> Layout:
        return await self._pool.run(_layout)

    async def write(self, scope: str, entries: Sequence[Entry], removed: Sequence[str]) -> int:
        fresh = [entry for entry in entries if entry.chunks is not None]

        async def write(db: Connection) -> int:
            await self._claim(db, entries)
            # This locks the scope's row, so that writers of one scope take turns.
            number = await db.fetchval(
                """INSERT INTO retinue_kb_scopes (name) VALUES ($1)
                ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING number""",
                scope,
            )
            existed = await _remove(db, number, removed)
            await _remove(db, number, [entry.info.id for entry in fresh])
            await _insert(db, number, fresh)
            await db.executemany(
                """UPDATE retinue_kb_documents SET source = $3, info = $5
                WHERE scope = $1 AND id = $2 AND fingerprint = $4""",
                [_document_row(number, entry.info) for entry in entries if entry.chunks is None],
            )
            return existed

        return await self._in_transaction(write, "read_committed")

    async def _claim(self, db: Any, entries: Sequence[Entry]) -> None:
        layout = await _layout(db)
        if layout.claimed(self._embedder, entries) == layout or not entries:
            return
        layout = await _layout(db, "FOR UPDATE")
        claimed = layout.claimed(self._embedder, entries)
        await db.execute("UPDATE retinue_kb_layout SET layout = $1", encode_json(claimed))
        if layout.dimensions < claimed.dimensions <= _MAX_GRAPH_DIMENSIONS:
            await db.execute(
                f"""CREATE INDEX ON retinue_kb_chunks
                USING hnsw ((embedding::halfvec({claimed.dimensions})) halfvec_ip_ops)"""
            )

    async def documents(
        self, scope: str, ids: Sequence[str] | None = None, source: str = ""
    ) -> list[DocumentInfo]:
        select = f"SELECT info FROM retinue_kb_documents WHERE {_IN_SCOPE} AND "

        async def read(db: Connection) -> list[Any]:
            (await _layout(db)).check(self._embedder)
            if ids is None:
                bounds = (source.encode(), source.encode() + b"\xff")
                test = "source >= $2 AND source < $3 ORDER BY id"
                return await db.fetch(select + test, scope, *bounds)
            names = [name.encode() for name in ids]
            return await db.fetch(select + "id = ANY($2) ORDER BY id", scope, names)

        rows = await self._pool.run(read)
        return await in_thread(lambda: [decode_info(info) for (info,) in rows])

    async def search(self, scope: str, where: Sequence[Condition], probe: Probe) -> list[Passage]:
        terms = [] if probe.text is None else await in_thread(query_terms, probe.text)

        async def search(db: Connection) -> list[Passage]:
            dimensions = 0 if probe.vector is None else len(probe.vector)
            (await _layout(db)).check(self._embedder, dimensions)
            totals = await db.fetchrow("SELECT * FROM retinue_kb_scopes WHERE name = $1", scope)
            if totals is None or not totals["chunks"]:
                return []
            by_words: Ranking = []
            if terms:
                mean = max(totals["terms"], 1) / totals["chunks"]
                values = [totals["number"], probe.depth, terms, totals["chunks"], mean]
                by_words = await _ranking(db, _BM25, values, where)
            ranking = probe.best(by_words, await _by_vector(db, totals, where, probe))
            rows = await db.fetch(
                """SELECT key, chunk, info FROM retinue_kb_chunks
                JOIN retinue_kb_documents ON number = document WHERE key = ANY($1)""",
                [key for key, _ in ranking],
            )
            return passages(ranking, rows)

        return await self._in_transaction(search)

    async def chunks(self, scope: str, id: str) -> list[StoredChunk]:
        test = (
            f"document IN (SELECT number FROM retinue_kb_documents WHERE {_IN_SCOPE} AND id = $2)"
        )
        rows = await self._chunks("chunk", test, scope, id.encode())
        return [decode_chunk(chunk) for _, chunk in rows]

    async def around(self, scope: str, key: int, reach: int) -> dict[int, StoredChunk]:
        rows = await self._chunks("chunk", "key BETWEEN $2 AND $3", scope, *key_range(key, reach))
        return {near: decode_chunk(chunk) for near, chunk in rows}

    async def vectors(self, scope: str, keys: Sequence[int]) -> Mapping[int, Floats]:
        test = "key = ANY($2) AND embedding IS NOT NULL"
        return dict(await self._chunks("embedding", test, scope, keys))

    async def _chunks(self, column: str, test: str, *values: Any) -> Any:
        select = f"SELECT key, {column} FROM retinue_kb_chunks WHERE {_IN_SCOPE} AND {test}"
        return await self._pool.run(lambda db: db.fetch(f"{select} ORDER BY key", *values))

    async def settle(self, scope: str) -> None:
        pass

    async def close(self) -> None:
        await self._pool.close()


async def _lay_out(db: Connection) -> None:
    if not await has_table(db, "retinue_kb_layout"):
        await db.execute(_SCHEMA)
        await db.execute("INSERT INTO retinue_kb_layout VALUES ($1)", encode_json(Layout()))


async def _register_vectors(db: Any) -> None:
    """pgvector's binary form: the length, two unused bytes, then big-endian half floats."""
    await db.set_type_codec(
        "halfvec",
        schema=await db.fetchval(
            "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
        ),
        encoder=lambda row: (len(row) << 16).to_bytes(4) + row.astype(">f2").tobytes(),
        decoder=lambda data: np.frombuffer(data, ">f2", offset=4).astype(np.float32),
        format="binary",
    )


async def _layout(db: Any, lock: str = "") -> Layout:
    return decode_layout(await db.fetchval(f"SELECT layout FROM retinue_kb_layout {lock}"))


async def _ranking(db: Any, query: str, given: list[Any], where: Sequence[Condition]) -> Ranking:
    values = list(given)
    test = as_sql(where, "document", "retinue_kb_facets", values, "${}")
    return [(key, score) for key, score in await db.fetch(query.format(filter=test), *values)]


async def _by_vector(db: Any, totals: Any, where: Sequence[Condition], probe: Probe) -> Ranking:
    if probe.vector is None:
        return []
    values = [totals["number"], probe.depth, probe.vector]
    select = "SELECT key, -(embedding <#> $3) FROM retinue_kb_chunks WHERE scope = $1 AND {filter}"
    if totals["chunks"] > EXACT_ROWS:
        await db.execute(
            "SET LOCAL hnsw.iterative_scan = strict_order; SET LOCAL hnsw.ef_search = 200"
        )
        order = f" ORDER BY embedding::halfvec({len(probe.vector)}) <#> $3 LIMIT $2"
        ranking = await _ranking(db, select + order, values, where)
        # The graph gives up when a filter refuses most of what it visits.
        if len(ranking) == probe.depth:
            return ranking
    return await _ranking(db, select + " ORDER BY 2 DESC, key LIMIT $2", values, where)


def _document_row(scope: int, info: DocumentInfo) -> tuple[Any, ...]:
    return scope, info.id.encode(), info.source.encode(), info.fingerprint, encode_json(info)


async def _remove(db: Any, scope: int, ids: Sequence[str]) -> int:
    if not ids:
        return 0
    removed: int = await db.fetchval(
        """WITH gone AS (
            DELETE FROM retinue_kb_documents WHERE scope = $1 AND id = ANY($2) RETURNING number),
        postings AS (
            DELETE FROM retinue_kb_postings WHERE document = ANY(ARRAY(SELECT number FROM gone))),
        facets AS (
            DELETE FROM retinue_kb_facets WHERE document = ANY(ARRAY(SELECT number FROM gone))),
        lost AS (
            DELETE FROM retinue_kb_chunks WHERE document = ANY(ARRAY(SELECT number FROM gone))
            RETURNING length)
        UPDATE retinue_kb_scopes SET chunks = chunks - (SELECT count(*) FROM lost),
            terms = terms - (SELECT coalesce(sum(length), 0) FROM lost)
        WHERE number = $1 RETURNING (SELECT count(*) FROM gone)""",
        scope,
        [name.encode() for name in ids],
    )
    return removed


async def _insert(db: Any, scope: int, entries: Sequence[Entry]) -> None:
    numbers = await db.fetch(
        "SELECT nextval('retinue_kb_numbers') FROM generate_series(1, $1)", len(entries)
    )
    tables = await in_thread(_rows, scope, [number for (number,) in numbers], entries)
    for table, rows in tables.items():
        if rows:
            await db.copy_records_to_table(f"retinue_kb_{table}", records=rows)
    await db.execute(
        "UPDATE retinue_kb_scopes SET chunks = chunks + $2, terms = terms + $3 WHERE number = $1",
        scope,
        len(tables["chunks"]),
        sum(row[3] for row in tables["chunks"]),
    )


def _rows(scope: int, numbers: list[int], entries: Sequence[Entry]) -> dict[str, list[Any]]:
    tables: dict[str, list[Any]] = {"documents": [], "facets": [], "chunks": [], "postings": []}
    for number, entry in zip(numbers, entries, strict=True):
        tables["documents"].append((number, *_document_row(scope, entry.info)))
        tables["facets"] += [(number, *facet) for facet in facets(entry.info.metadata)]
        for position, chunk in enumerate(entry.chunks or ()):
            key = (number << POSITION_BITS) + position
            terms = document_terms(chunk.searched)
            vector = None if entry.vectors is None else entry.vectors[position]
            tables["chunks"].append((key, scope, number, len(terms), vector, encode_json(chunk)))
            tables["postings"] += [
                (key, number, scope, frequency, len(terms), term)
                for term, frequency in Counter(terms).items()
            ]
    return tables
