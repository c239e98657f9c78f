"""From documents to entries in an index: checking, chunking, locating and embedding."""

import hashlib
import inspect
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import structs

from retinue import ConfigurationError
from retinue._support.runtime import in_thread, resolved
from retinue.core.knowledge import Embedder
from retinue.core.text import digest, encode_json, exact_bytes
from retinue.rag.chunking.chunkers import Chunker
from retinue.rag.documents import Chunk, Document, DocumentInfo, Place, storable
from retinue.rag.indexes.protocol import Entry, Index, StoredChunk
from retinue.rag.models.embedding import embed

MAX_ID_BYTES = 2_000
BATCH_CHARACTERS = 200_000
BATCH_DOCUMENTS = 500
_ADDRESS = re.compile(r" at 0x\w+")


def checked_id(name: object) -> str:
    """An id as it is stored."""
    if not isinstance(name, str) or not 0 < len(storable(name).encode()) <= MAX_ID_BYTES:
        raise ConfigurationError(
            f"A document's id is a string of 1 to {MAX_ID_BYTES:,} bytes, not {name!r:.80}."
        )
    return storable(name)


def plain_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """Metadata as it is stored: dates, for one, become ISO strings."""
    if not metadata:
        return {}
    try:
        return msgspec.json.decode(encode_json(dict(metadata)), type=dict[str, Any])
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"Metadata must be a dict of JSON data: {error}") from error


class Writer:
    """Writes to one scope, in batches. A batch is one transaction, of whole documents."""

    def __init__(
        self, index: Index, scope: str, embedder: Embedder | None, chunker: Chunker
    ) -> None:
        self.index = index
        self.scope = scope
        self._embedder = embedder
        self._chunker = chunker
        self._recipe = _ADDRESS.sub("", repr(chunker))
        self._documents: list[Document] = []
        self._infos: list[DocumentInfo] = []
        self._restamped: list[Entry] = []
        self._characters = 0

    def fingerprint(self, content: bytes, *settings: object) -> str:
        """Equal fingerprints mean equal chunks and metadata."""
        return digest(hashlib.sha256(content).hexdigest(), self._recipe, *settings)

    def describe(self, document: Document) -> DocumentInfo:
        """Check a document that was given as text."""
        if not isinstance(document, Document) or not isinstance(document.text, str):
            raise ConfigurationError(
                f"Add a Document(id=..., text=...) whose text is a string, not {document!r:.80}. "
                "Files and URLs go to `ingest`."
            )
        if document.format not in ("markdown", "text", "code"):
            raise ConfigurationError(
                f"A document's format is 'markdown', 'text' or 'code', not {document.format!r}."
            )
        metadata = plain_metadata(document.metadata)
        settings = structs.replace(document, text="", metadata=metadata)
        return DocumentInfo(
            checked_id(document.id),
            metadata=metadata,
            fingerprint=self.fingerprint(exact_bytes(document.text), encode_json(settings)),
            untrusted=document.untrusted,
        )

    @property
    def is_full(self) -> bool:
        """Whether it is time to `commit`."""
        count = len(self._documents) + len(self._restamped)
        return self._characters >= BATCH_CHARACTERS or count >= BATCH_DOCUMENTS

    def put(self, document: Document, info: DocumentInfo) -> None:
        """Queue a document."""
        self._documents.append(document)
        self._infos.append(info)
        self._characters += len(document.text)

    def restamp(self, info: DocumentInfo) -> None:
        """Queue new facts about a document whose content is the same."""
        self._restamped.append(Entry(info))

    async def commit(self) -> None:
        """Chunk, embed and store what is queued."""
        documents, infos, entries = self._documents, self._infos, self._restamped
        self._documents, self._infos, self._restamped, self._characters = [], [], [], 0
        if documents:
            entries += await self._entries(documents, infos)
        if entries:
            await self.index.write(self.scope, entries, ())

    async def _entries(self, documents: list[Document], infos: list[DocumentInfo]) -> list[Entry]:
        chunker = self._chunker
        cuts: Sequence[Any]
        if inspect.iscoroutinefunction(chunker) or inspect.iscoroutinefunction(chunker.__call__):
            cuts = [await resolved(chunker(document)) for document in documents]
        else:
            cuts = await in_thread(lambda: [chunker(document) for document in documents])
        chunked = await in_thread(
            lambda: [list(_located(*pair)) for pair in zip(documents, cuts, strict=True)]
        )
        vectors = None
        if self._embedder is not None and any(chunked):
            texts = [chunk.searched for chunks in chunked for chunk in chunks]
            vectors = await embed(self._embedder, texts)
        entries = []
        at = 0
        for info, chunks in zip(infos, chunked, strict=True):
            own = vectors[at : at + len(chunks)] if vectors is not None and chunks else None
            entries.append(Entry(structs.replace(info, chunks=len(chunks)), chunks, own))
            at += len(chunks)
        return entries


def _located(document: Document, chunks: Sequence[Chunk]) -> Iterator[StoredChunk]:
    text, places = document.text, document.places
    if any(one.start > other.start for one, other in pairwise(chunks)):
        raise ConfigurationError("A chunker must give a document's chunks in order.")
    offsets = [place.offset for place in places]
    line, counted = 1, 0
    for number, chunk in enumerate(chunks, 1):
        line += text.count("\n", counted, chunk.start)
        counted = chunk.start
        first = Place(0, "line", line)
        last = Place(0, "line", line + text.count("\n", chunk.start, chunk.end))
        if places:
            first = places[max(bisect_right(offsets, chunk.start) - 1, 0)]
            last = places[max(bisect_right(offsets, chunk.end - 1) - 1, 0)]
        if places or document.verbatim:
            location = _range(first, last)
        else:
            location = chunk.heading.rpartition(" > ")[2] or f"part {number}"
        is_paged = first.unit in ("page", "slide")
        yield StoredChunk(
            _without_surrogates(chunk.text_in(document)),
            chunk.start,
            chunk.end,
            line if is_paged else first.number,
            storable(location),
            storable(chunk.heading),
            storable(document.title),
            first.number if is_paged else None,
        )


def _range(first: Place, last: Place) -> str:
    if first.number == last.number or first.unit != last.unit:
        return f"{first.unit} {first.number}"
    return f"{first.unit}s {first.number}-{last.number}"


def _without_surrogates(text: str) -> str:
    """One character stands for each, so that offsets hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
