"""Searching a declared source: what `Agent(knowledge="docs/")` does."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import Any

from retinue import ConfigurationError, Hit, KnowledgeSource
from retinue._support.cache import cache_folder
from retinue._support.decoding import UnreadableFile
from retinue._support.private import refuse_private
from retinue._support.runtime import service_loop
from retinue.core.text import digest
from retinue.rag.documents import Document
from retinue.rag.indexes.opening import Location, is_index
from retinue.rag.indexes.protocol import NO_EMBEDDER
from retinue.rag.ingestion import is_url, resolved_root
from retinue.rag.knowledge_base import KnowledgeBase
from retinue.rag.models.embedding import DEFAULT_EMBEDDER, has_default_model

logger = logging.getLogger("retinue")

URL_SECONDS = 600
_MAX_STALE_SECONDS = 60
# Looking for changed files may take one part in this many of the time.
_SCAN_SHARE = 20


async def default_embedder() -> str:
    """`$RETINUE_EMBEDDER`; else the local model or, if that cannot be had, none."""
    if named := os.environ.get("RETINUE_EMBEDDER"):
        return named
    return DEFAULT_EMBEDDER if await has_default_model() else NO_EMBEDDER


def cached_knowledge(source: Location, embedder: str) -> KnowledgeBase:
    """The knowledge base in the user's cache for a file, a folder or a URL."""
    name = source if is_url(source) else str(resolved_root(source))
    return KnowledgeBase(cache_folder("knowledge") / digest(name, embedder), embedder=embedder)


class SourceRetriever:
    """Indexes a source when it is first searched, and then keeps up with changes to its files."""

    def __init__(self, source: KnowledgeSource) -> None:
        self._source = source
        self._path = source.path
        self._is_index = source.path is not None and is_index(source.path)
        if self._path is not None and "://" not in str(self._path):
            try:
                self._path = resolved_root(self._path)
                if self._path.is_file():
                    refuse_private(self._path)
            except UnreadableFile as error:
                raise ConfigurationError(
                    f"The knowledge at {error.name!r:.200} cannot be read: {error.reason}. "
                    "To give text itself, use KnowledgeSource(name, text=...)."
                ) from error
        self._knowledge: KnowledgeBase | None = None
        self._lock = threading.Lock()
        self._refresh: Future[KnowledgeBase] | None = None
        self._fresh_until = 0.0
        self._reported: dict[str, str] = {}

    async def search(self, query: str, k: int = 10, **options: Any) -> list[Hit]:
        """`KnowledgeBase.search`, on the source as it is now."""
        return await (await self._current()).search(query, k, **options)

    async def versions(self, document_ids: Collection[str]) -> Mapping[str, str]:
        """`KnowledgeBase.versions`, of the source as it is now."""
        return await (await self._current()).versions(document_ids)

    async def _current(self) -> KnowledgeBase:
        knowledge = self._knowledge
        if knowledge is None or time.monotonic() >= self._fresh_until:
            # One refresh serves all callers, and goes on though one of them is cancelled.
            with self._lock:
                if self._refresh is None or self._refresh.done():
                    self._refresh = asyncio.run_coroutine_threadsafe(self._update(), service_loop())
                refresh = self._refresh
            knowledge = await asyncio.shield(asyncio.wrap_future(refresh))
        return knowledge

    async def _update(self) -> KnowledgeBase:
        pause = float("inf")
        if self._path is None:
            knowledge = KnowledgeBase(embedder=await default_embedder())
            await knowledge.add(Document(self._source.name, self._source.text or ""))
        elif self._is_index:
            knowledge = await KnowledgeBase.open(self._path)
        else:
            knowledge = self._knowledge or cached_knowledge(self._path, await default_embedder())
            pause = await self._ingest(knowledge, self._path)
        self._knowledge = knowledge
        self._fresh_until = time.monotonic() + pause
        return knowledge

    async def _ingest(self, knowledge: KnowledgeBase, path: Location) -> float:
        """Returns the seconds until it is worth looking again."""
        started = time.monotonic()
        try:
            report = await knowledge.ingest(path)
        except UnreadableFile as error:
            if not (is_url(path) and await knowledge.list()):
                raise
            logger.warning("%s Its last copy is used.", error)
            return _MAX_STALE_SECONDS
        problems = report.failed | report.warnings
        for name, reason in problems.items() - self._reported.items():
            logger.warning("Could not read %s in full: %s.", name, reason)
        self._reported = problems
        if is_url(path):
            return URL_SECONDS
        if report.added or report.updated or report.removed:
            return 0
        return min((time.monotonic() - started) * _SCAN_SHARE, _MAX_STALE_SECONDS)
