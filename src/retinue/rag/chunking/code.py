"""Chunks that follow the definitions in source code."""

import re
from collections.abc import Iterator
from itertools import pairwise

from retinue.core.text import shorten
from retinue.rag.chunking.spans import LINE, WORD, Sized, Span
from retinue.rag.documents import Chunk, Document

_MAX_DEPTH = 6
# A line after a blank one or a closing brace, unless it continues what went before.
_BEGINNING = re.compile(
    r"^[ \t]*+(?:\};?)?\r?\n(?=([ \t]*+)(?![)\]}]|(?:else|elif|except|finally|catch|end)\b)\S)",
    re.MULTILINE,
)
_SIGNATURE = re.compile(r"^[ \t]*+(\w.*)", re.MULTILINE)


class CodeChunker(Sized, frozen=True):
    """Keeps definitions whole, with their comments, in any language that is indented.

    One that is too long is split into its members, under a heading that names it.
    """

    def __call__(self, document: Document) -> list[Chunk]:
        return list(self._chunks(document.text, (0, len(document.text)), ()))

    def _chunks(self, text: str, span: Span, path: tuple[str, ...]) -> Iterator[Chunk]:
        heading = " > ".join(path)
        parts = _outermost_parts(text, span) if len(path) < _MAX_DEPTH else [span]
        pieces: list[Span] = []
        for part in parts:
            if self.size(text, part) <= self.tokens:
                pieces.append(part)
            elif len(parts) == 1:
                pieces += self.cut(text, part, (LINE, WORD))
            else:
                yield from self.pack(text, pieces, heading)
                yield from self._chunks(text, part, (*path, _signature(text, part)))
                pieces = []
        yield from self.pack(text, pieces, heading)


def _outermost_parts(text: str, span: Span) -> list[Span]:
    found = [(len(match[1]), match.end()) for match in _BEGINNING.finditer(text, *span)]
    outermost = min((indent for indent, _ in found), default=0)
    cuts = [offset for indent, offset in found if indent == outermost]
    return list(pairwise([span[0], *cuts, span[1]]))


def _signature(text: str, span: Span) -> str:
    line = _SIGNATURE.search(text, *span)
    return shorten(line[1].rstrip(" \r{:("), 80) if line else "…"
