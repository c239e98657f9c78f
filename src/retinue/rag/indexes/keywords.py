"""BM25, on tantivy. It is a copy of what the database holds, and is rebuilt if it is lost.

Each scope has its own, so that no tenant's scores depend on another's documents.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tantivy
from tantivy import Occur, Query

from retinue.rag.analysis import document_terms
from retinue.rag.indexes.protocol import POSITION_BITS, Ranking

_WRITER_BYTES = 100_000_000


def _schema() -> tantivy.Schema:
    builder = tantivy.SchemaBuilder()
    builder.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
    builder.add_text_field("database", tokenizer_name="raw", index_option="basic")
    builder.add_integer_field("document", indexed=True)
    builder.add_integer_field("key", fast=True)
    return builder.build()


_SCHEMA = _schema()


def in_documents(numbers: Sequence[int]) -> Query:
    """A filter for some documents."""
    return Query.term_set_query(_SCHEMA, "document", numbers)


class KeywordIndex:
    """Only the holder of the database's write lock may make or update one."""

    def __init__(self, folder: Path | None, identity: str) -> None:
        self._identity = identity
        try:
            self._open(folder)
        except (ValueError, OSError):
            if folder is None:
                raise
            shutil.rmtree(folder)
            self._open(folder)
        self.followed = 0

    def _open(self, folder: Path | None) -> None:
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        self._index = tantivy.Index(_SCHEMA, None if folder is None else str(folder))
        self._index.config_reader("manual")
        self._searcher = self._index.searcher()

    def catch_up(self) -> int:
        """Read other processes' commits. Returns the database's clock as far as it is followed."""
        self._index.reload()
        self._searcher = self._index.searcher()
        marker = Query.term_query(_SCHEMA, "database", self._identity, "basic")
        hits = self._searcher.search(marker, 1).hits
        return max([self.followed, *self._keys([hits[0][1]])]) if hits else 0

    def holds_any(self, documents: Sequence[int]) -> bool:
        """Whether it has a chunk of one of these documents."""
        return bool(documents and self._searcher.search(in_documents(documents), 1).hits)

    def update(
        self, added: Iterable[tuple[int, str]], removed: Iterable[int] | None, clock: int
    ) -> None:
        """Commit chunks' keys and texts with the clock. Without `removed`, start afresh."""
        with self._committing() as writer:
            if removed is None:
                writer.delete_all_documents()
            for number in removed or ():
                writer.delete_documents_by_term("document", number)
            writer.delete_documents_by_term("database", self._identity)
            for key, text in added:
                document = _document(key, "terms", " ".join(document_terms(text)))
                document.add_integer("document", key >> POSITION_BITS)
                writer.add_document(document)
            writer.add_document(_document(clock, "database", self._identity))

    def clear(self) -> None:
        """Delete all that it has stored. Whoever follows the database next starts afresh."""
        with self._committing() as writer:
            writer.delete_all_documents()
        self.followed = 0

    @contextmanager
    def _committing(self) -> Iterator[tantivy.IndexWriter]:
        writer = self._index.writer(_WRITER_BYTES, 1)
        try:
            yield writer
            writer.commit()
        finally:
            writer.wait_merging_threads()
        self.catch_up()

    @property
    def size(self) -> int:
        """About how many chunks it has."""
        return self._searcher.num_docs

    def search(self, terms: Sequence[str], k: int, only: Query | None = None) -> Ranking:
        """The best `k` chunks that have any of the terms, and pass the filter."""
        if not (k := min(k, self._searcher.num_docs)):
            return []
        query = Query.boolean_query(
            [(Occur.Should, Query.term_query(_SCHEMA, "terms", term, "freq")) for term in terms]
        )
        if only is not None:
            unscored = Query.const_score_query(only, 0)
            query = Query.boolean_query([(Occur.Must, query), (Occur.Must, unscored)])
        hits = self._searcher.search(query, k, count=False).hits
        keys = self._keys([address for _, address in hits])
        return [(key, score) for key, (score, _) in zip(keys, hits, strict=True)]

    def _keys(self, addresses: list[tantivy.DocAddress]) -> list[int]:
        return self._searcher.fast_field_values("key", addresses)  # type: ignore[return-value]


def _document(key: int, field: str, text: str) -> tantivy.Document:
    document = tantivy.Document()
    document.add_integer("key", key)
    document.add_text(field, text)
    return document
