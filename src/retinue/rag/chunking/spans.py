"""Cutting a stretch of text at the best boundaries, and packing the pieces together again."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from retinue import ConfigurationError
from retinue.core.text import estimate_tokens
from retinue.rag.documents import Chunk

Span: TypeAlias = tuple[int, int]

CHUNK_TOKENS = 400
PARAGRAPH = re.compile(r"\n[ \t\r]*\n")
SENTENCE = re.compile(
    r"[.!?…](?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|al)\.)(?<!\b(?:Mrs|Fig|e\.g|i\.e)\.)"
    r"[\"'”’)\]]*\s+(?![a-z\s])|[。！？؟।]+[”」』]?|\n[ \t\r]*\n|\n(?=[ \t]*(?:[-*+]|\d+\.) )"
)
LINE = re.compile(r"\n")
WORD = re.compile(r"\s+")
PROSE = (PARAGRAPH, SENTENCE, LINE, WORD)
_VISIBLE = re.compile(r"\S")


def split(text: str, span: Span, boundary: re.Pattern[str]) -> Iterator[Span]:
    """The pieces of a span, each of which ends with a boundary."""
    start, end = span
    for found in boundary.finditer(text, start, end):
        yield start, found.end()
        start = found.end()
    if start < end:
        yield start, end


def trimmed(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Spans without the blank lines and trailing space around them. Blank ones are dropped."""
    for start, end in spans:
        if visible := _VISIBLE.search(text, start, end):
            first = max(start, text.rfind("\n", start, visible.start()) + 1)
            yield first, start + len(text[start:end].rstrip())


class Sized(Struct, frozen=True):
    """The base of chunkers.

    Attributes:
        tokens: The size to fill chunks to.
        count: Counts a text's tokens. The default is an estimate that needs no tokeniser.
    """

    tokens: int = CHUNK_TOKENS
    count: Callable[[str], int] = estimate_tokens

    def __post_init__(self) -> None:
        if self.tokens < 1:
            raise ConfigurationError(f"A chunk cannot have {self.tokens} tokens.")

    def size(self, text: str, span: Span) -> int:
        """The tokens in a span."""
        return self.count(text[span[0] : span[1]])

    def cut(self, text: str, span: Span, boundaries: Sequence[re.Pattern[str]]) -> Iterator[Span]:
        """Pieces that fit, cut at the earliest kind of boundary that makes them so."""
        start, end = span
        if end - start < 2 or self.size(text, span) <= self.tokens:
            yield span
        elif boundaries:
            for piece in split(text, span, boundaries[0]):
                yield from self.cut(text, piece, boundaries[1:])
        else:
            middle = (start + end) // 2
            yield from self.cut(text, (start, middle), ())
            yield from self.cut(text, (middle, end), ())

    def pack(
        self,
        text: str,
        pieces: Iterable[Span],
        heading: str = "",
        *,
        overlap: int = 0,
        reserved: int = 0,
    ) -> list[Chunk]:
        """Join neighbours while they fit. Each chunk repeats up to `overlap` tokens of the last."""
        spans = trimmed(text, self._joined(text, pieces, self.tokens - reserved, overlap))
        return [Chunk(start, end, heading) for start, end in spans]

    def _joined(self, text: str, pieces: Iterable[Span], room: int, overlap: int) -> Iterator[Span]:
        starts: list[int] = []
        end = estimate = 0
        for piece in pieces:
            size = self.size(text, piece)
            estimate += size
            if starts and estimate > room:
                # Counts of small pieces are rounded up, so their sum is only an upper bound.
                estimate = self.size(text, (starts[0], piece[1]))
            if starts and estimate > room:
                yield starts[0], end
                repeated = min(overlap, room - size)
                kept = []
                while len(starts) > 1 and self.size(text, (starts[-1], end)) <= repeated:
                    kept.append(starts.pop())
                starts = kept[::-1]
                estimate = self.size(text, (starts[0], piece[1])) if starts else size
            starts.append(piece[0])
            end = piece[1]
        if starts:
            yield starts[0], end

    def paragraphs(self, text: str, span: Span) -> Iterator[Span]:
        """Pieces to pack. A paragraph of up to twice the size stays whole: it is one thought."""
        for paragraph in split(text, span, PARAGRAPH):
            if self.size(text, paragraph) <= 2 * self.tokens:
                yield paragraph
            else:
                yield from self.cut(text, paragraph, PROSE[1:])
