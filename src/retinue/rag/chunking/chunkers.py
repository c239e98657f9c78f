"""The `Chunker` protocol, the default chunker, and those for prose."""

from collections.abc import Awaitable, Sequence
from itertools import pairwise
from typing import Protocol

from retinue import ConfigurationError
from retinue._support.runtime import in_thread
from retinue.core.knowledge import Embedder
from retinue.rag.chunking.code import CodeChunker
from retinue.rag.chunking.markdown import MarkdownChunker
from retinue.rag.chunking.spans import LINE, PROSE, SENTENCE, WORD, Sized, Span, split, trimmed
from retinue.rag.documents import Chunk, Document
from retinue.rag.models.embedding import DEFAULT_EMBEDDER, embed, resolve_embedder


class Chunker(Protocol):
    """Cuts a document into chunks, in order. It may be async."""

    def __call__(self, document: Document, /) -> Sequence[Chunk] | Awaitable[Sequence[Chunk]]: ...


class AutoChunker(Sized, frozen=True):
    """The default chunker. It cuts Markdown and code by structure, and plain text by paragraph."""

    def __call__(self, document: Document) -> list[Chunk]:
        if document.format == "text":
            text = document.text
            return self.pack(text, self.paragraphs(text, (0, len(text))))
        by_structure = CodeChunker if document.format == "code" else MarkdownChunker
        return by_structure(self.tokens, self.count)(document)


class _Overlapping(Sized, frozen=True):
    overlap: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.overlap < self.tokens:
            raise ConfigurationError("The overlap must be smaller than a chunk's tokens.")


class TokenChunker(_Overlapping, frozen=True):
    """A chunker that cuts between words, into at most `tokens`. Neighbours share `overlap`."""

    def __call__(self, document: Document) -> list[Chunk]:
        text = document.text
        words = self.cut(text, (0, len(text)), [WORD])
        return self.pack(text, words, overlap=self.overlap)


class SentenceChunker(_Overlapping, frozen=True):
    """A chunker that keeps sentences whole. Neighbours share up to `overlap` tokens of them."""

    def __call__(self, document: Document) -> list[Chunk]:
        text = document.text
        sentences = self.cut(text, (0, len(text)), PROSE[1:])
        return self.pack(text, sentences, overlap=self.overlap)


class SemanticChunker(Sized, frozen=True):
    """A chunker that cuts where the subject changes.

    It compares the embeddings of neighbouring sentences, and cuts at the `share` of them that are
    least alike.
    """

    embedder: Embedder | str = DEFAULT_EMBEDDER
    share: float = 0.15

    async def __call__(self, document: Document) -> list[Chunk]:
        text = document.text
        sentences = await in_thread(self._sentences, text)
        cuts: list[int] = []
        if len(sentences) > 2:
            texts = [text[start:end] for start, end in sentences]
            vectors = await embed(resolve_embedder(self.embedder), texts)
            likeness = (vectors[:-1] * vectors[1:]).sum(axis=1)
            count = max(round(len(likeness) * self.share), 1)
            cuts = sorted((likeness.argsort()[:count] + 1).tolist())
        subjects = [sentences[first:last] for first, last in pairwise([0, *cuts, len(sentences)])]
        return await in_thread(
            lambda: [chunk for subject in subjects for chunk in self.pack(text, subject)]
        )

    def _sentences(self, text: str) -> list[Span]:
        sentences = split(text, (0, len(text)), SENTENCE)
        pieces = (piece for whole in sentences for piece in self.cut(text, whole, (LINE, WORD)))
        return list(trimmed(text, pieces))
