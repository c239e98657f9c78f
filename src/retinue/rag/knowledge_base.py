"""`KnowledgeBase`: documents in, passages out."""

from __future__ import annotations

import builtins
import copy
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from retinue import ConfigurationError, Hit
from retinue._support.locks import KeyedLock
from retinue._support.runtime import blocking, in_thread
from retinue.core.knowledge import Embedder, searching_turn
from retinue.core.net.fetch import Fetcher
from retinue.core.text import digest, exact_bytes
from retinue.rag.chunking.chunkers import AutoChunker, Chunker
from retinue.rag.documents import Document, DocumentInfo, storable
from retinue.rag.extractors import MAX_FILE_BYTES
from retinue.rag.indexes.filters import conditions
from retinue.rag.indexes.opening import Location, folder_or_url, open_index
from retinue.rag.indexes.protocol import NO_EMBEDDER, Index
from retinue.rag.ingestion import Ingestion, IngestReport, Progress, is_url
from retinue.rag.models.embedding import has_default_model, optional_embedder
from retinue.rag.models.local import LocalEmbedder
from retinue.rag.relevance import Baseline, related
from retinue.rag.strategies import DEFAULT_STRATEGY, Corpus, Strategy, resolve_strategy
from retinue.rag.writing import BATCH_DOCUMENTS, Writer, checked_id, plain_metadata

MAX_QUERY_CHARACTERS = 4_000
MAX_HITS = 100_000
_SETTLE_AFTER_DOCUMENTS = 32

_DEFAULT_EMBEDDER = LocalEmbedder()
_ingesting = KeyedLock()


class _Opener:
    """Opens an index on first use, off the loop, for a knowledge base and all of its scopes."""

    def __init__(self, location: Location | None, embedder: Embedder | str | None) -> None:
        self.location = folder_or_url(location)
        self.opened: Index | None = None
        self.embedder = optional_embedder(embedder)
        self._embedder_is_optional = embedder is _DEFAULT_EMBEDDER
        self._lock = threading.Lock()

    async def index(self) -> Index:
        if self.opened is not None:
            return self.opened
        embedder = self.embedder
        if self._embedder_is_optional:
            # An index that holds vectors needs its model, and its first search says so.
            has_vectors = await _stored_embedder_name(self.location) not in ("", NO_EMBEDDER)
            if not has_vectors and not await has_default_model():
                embedder = None
        return await in_thread(self._open, embedder)

    def _open(self, embedder: Embedder | None) -> Index:
        with self._lock:
            if self.opened is None:
                self.embedder = embedder
                name = NO_EMBEDDER if embedder is None else embedder.name
                self.opened = open_index(self.location, name)
            return self.opened


async def _stored_embedder_name(location: Path | str | None) -> str:
    """The name of an index's embedder; empty if it has none yet."""
    if location is None:
        return ""
    index = await in_thread(open_index, location, "")
    try:
        return (await index.layout()).embedder
    finally:
        await index.close()


class KnowledgeBase:
    """A searchable set of documents. Any number of tasks and threads can share one.

    Args:
        location: A folder, or a `postgresql://` URL. Without one, it is private and temporary.
        embedder: An `Embedder`, `"provider:model"`, or None for keywords only. Left out, it is
            the local model or, if that cannot be had, None.
        chunker: Cuts documents into passages.
        strategy: How `search` works unless it is told otherwise.
        fetcher: Fetches URLs. The default reaches only public addresses.
        max_file_bytes: The largest file to ingest.
    """

    def __init__(
        self,
        location: Location | None = None,
        *,
        embedder: Embedder | str | None = _DEFAULT_EMBEDDER,
        chunker: Chunker | None = None,
        strategy: Strategy | str = DEFAULT_STRATEGY,
        fetcher: Fetcher | None = None,
        max_file_bytes: int = MAX_FILE_BYTES,
    ) -> None:
        self._chunker = chunker or AutoChunker()
        self._strategy = resolve_strategy(strategy)
        self._fetcher = fetcher or Fetcher(max_bytes=max_file_bytes)
        self._max_file_bytes = max_file_bytes
        self._opener = _Opener(location, embedder)
        self._baseline = Baseline()
        self._scope = ""

    @classmethod
    async def open(
        cls, location: Location, *, otherwise: str | None = None, **options: Any
    ) -> Self:
        """A knowledge base with the embedder that its index remembers.

        Args:
            location: A folder, or a postgresql:// URL.
            otherwise: The embedder for an index that remembers none. The default is the local one.
            options: The other arguments of `KnowledgeBase`.
        """
        remembered = await _stored_embedder_name(folder_or_url(location))
        embedder = remembered or otherwise or _DEFAULT_EMBEDDER
        return cls(location, **{"embedder": embedder, **options})

    @property
    def embedder(self) -> Embedder | None:
        """What makes its vectors, if anything does."""
        return self._opener.embedder

    def scoped(self, scope: str) -> Self:
        """Return the part that belongs to one tenant.

        It sees neither another scope's documents nor those that are outside any scope.
        """
        if not isinstance(scope, str) or not scope:
            raise ConfigurationError(f"A scope is a string that is not empty, not {scope!r}.")
        view = copy.copy(self)
        view._scope = digest(self._scope, exact_bytes(scope))
        return view

    async def add(self, documents: Document | Iterable[Document]) -> IngestReport:
        """Add documents, or replace those with the same ids. Unchanged ones cost nothing."""
        writer = await self._writer()
        given = [documents] if isinstance(documents, Document | str) else documents

        def describe() -> builtins.list[tuple[DocumentInfo, Document]]:
            pairs = ((writer.describe(document), document) for document in given)
            return [*{info.id: (info, document) for info, document in pairs}.values()]

        described = await in_thread(describe)
        report = IngestReport()
        for start in range(0, len(described), BATCH_DOCUMENTS):
            batch = described[start : start + BATCH_DOCUMENTS]
            stored = await writer.index.documents(self._scope, [info.id for info, _ in batch])
            fingerprints = {info.id: info.fingerprint for info in stored}
            for info, document in batch:
                if fingerprints.get(info.id) == info.fingerprint:
                    report.unchanged.append(info.id)
                    continue
                (report.updated if info.id in fingerprints else report.added).append(info.id)
                writer.put(document, info)
                if writer.is_full:
                    await writer.commit()
        await writer.commit()
        if len(described) >= _SETTLE_AFTER_DOCUMENTS:
            await writer.index.settle(self._scope)
        return report

    async def ingest(
        self,
        source: str | os.PathLike[str],
        *,
        metadata: Mapping[str, Any] | None = None,
        exclude: Sequence[str] = (),
        progress: Callable[[Progress], object] | None = None,
    ) -> IngestReport:
        """Index a file, a folder or a URL, adding, updating and removing documents to match it.

        Raises `UnreadableFile` if the source itself cannot be read. A bad file inside a folder is
        only listed in the report.

        Args:
            metadata: Given to each document.
            exclude: Patterns to leave out, as in `.gitignore`.
            progress: Called on the caller's loop after each file.
        """
        writer = await self._writer()
        ingestion = Ingestion(writer, plain_metadata(metadata), self._max_file_bytes, progress)
        async with _ingesting.holding((self._opener.location or self._opener, self._scope)):
            if is_url(source):
                await ingestion.url(str(source), self._fetcher)
            else:
                await ingestion.path(source, [exclude] if isinstance(exclude, str) else exclude)
        await writer.index.settle(self._scope)
        return ingestion.report

    async def remove(self, ids: str | Iterable[str]) -> int:
        """Remove documents, and return how many there were."""
        names = [checked_id(name) for name in ([ids] if isinstance(ids, str) else ids)]
        return await (await self._opener.index()).write(self._scope, (), names)

    async def list(self) -> builtins.list[DocumentInfo]:
        """The documents, by id."""
        return await (await self._opener.index()).documents(self._scope)

    async def passages(self, id: str) -> builtins.list[str]:
        """A document's text as it was indexed, in order. Neighbouring passages may overlap."""
        chunks = await (await self._opener.index()).chunks(self._scope, checked_id(id))
        return [chunk.text for chunk in chunks]

    async def versions(self, document_ids: Collection[str]) -> Mapping[str, str]:
        """For those of these documents that exist, a string that changes when they are replaced."""
        stored = [storable(name) for name in document_ids]
        infos = await (await self._opener.index()).documents(self._scope, stored)
        return {info.id: info.fingerprint for info in infos}

    async def search(
        self,
        query: str,
        k: int = 10,
        *,
        where: Mapping[str, Any] | None = None,
        strategy: Strategy | str | None = None,
        related_only: bool | None = None,
    ) -> builtins.list[Hit]:
        """The `k` best passages. The query is plain text.

        Args:
            where: Filters by metadata.
            related_only: Leave out those of them that have nothing to do with the query. By
                default that is done when an agent searches its knowledge, and not otherwise.
        """
        if not isinstance(query, str) or not isinstance(k, int) or k < 0:
            raise ConfigurationError("A search takes a string, and a `k` of 0 or more.")
        chosen = self._strategy if strategy is None else resolve_strategy(strategy)
        corpus = Corpus(await self._opener.index(), self.embedder, self._scope, conditions(where))
        if len(query) > MAX_QUERY_CHARACTERS:
            # A long message has its question at one end or the other.
            half = MAX_QUERY_CHARACTERS // 2
            query = f"{query[:half]} {query[-half:]}"
        if not (k and query.strip()):
            return []
        query = storable(query)
        found = await chosen(corpus, query, min(k, MAX_HITS))
        if related_only or (related_only is None and searching_turn.get() is not None):
            found = await related(corpus, query, found, self._baseline)
        return [passage.hit for passage in found]

    async def close(self) -> None:
        """Release files and connections, for all scopes. A temporary index is lost. Optional."""
        if self._opener.opened is not None:
            await self._opener.opened.close()

    open_sync = classmethod(blocking(open.__func__))  # type: ignore[attr-defined]
    add_sync = blocking(add)
    ingest_sync = blocking(ingest)
    remove_sync = blocking(remove)
    list_sync = blocking(list)
    passages_sync = blocking(passages)
    versions_sync = blocking(versions)
    search_sync = blocking(search)
    close_sync = blocking(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _writer(self) -> Writer:
        return Writer(await self._opener.index(), self._scope, self.embedder, self._chunker)
