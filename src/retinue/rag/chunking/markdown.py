"""Chunks that follow Markdown's sections, tables and code blocks."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from retinue.core.text import shorten
from retinue.rag.chunking.spans import LINE, PARAGRAPH, WORD, Sized, Span, split
from retinue.rag.documents import Chunk, Document

PAGE_BREAK = "\f"
_MAX_HEADING = 120
_STRUCTURE = re.compile(
    r"(?P<front>\A---\r?\n(?:.*\n){1,100}?---\r?$)"
    r"|(?P<code>^[ ]{0,3}(?P<fence>`{3,}+(?!.*`)|~{3,}+)(?s:.*?)"
    r"(?:^[ ]{0,3}(?P=fence)[`~]*+[ \t\r]*$|\Z))"
    r"|^[ ]{0,3}(?P<level>\#{1,6})[ \t]+(?P<title>\S.*)"
    r"|(?P<header>^(?=.*\|).++\n(?=.*\|)[ \t|:]*+-[ \t\r|:-]*+(?:\n|\Z))(?:(?=.*\|).++\n?)*+"
    r"|(?:\A|(?<=\n\n)|(?<=\n\r\n))(?P<underlined>\w.{0,200}+)\n(?P<underline>={3,}|-{3,})[ \t\r]*$"
    r"|(?P<page>\f)",
    re.MULTILINE,
)


class _Block(NamedTuple):
    kind: Literal["heading", "prose", "code", "table"]
    span: Span
    path: str
    section: int
    header: str = ""


class MarkdownChunker(Sized, frozen=True):
    """Packs paragraphs within a section or page, and notes the path of headings above them.

    A long table is split between rows, and each part repeats its header.
    """

    def __call__(self, document: Document) -> list[Chunk]:
        text = document.text
        chunks: list[Chunk] = []
        for _, section in groupby(_blocks(text), key=lambda block: block.section):
            chunks += self._section(text, list(section))
        return chunks

    def _section(self, text: str, blocks: list[_Block]) -> list[Chunk]:
        path = blocks[-1].path
        chunks: list[Chunk] = []
        pieces: list[Span] = []
        body = [block for block in blocks if block.kind != "heading"]
        for block in body or blocks:
            if block.kind == "table" and self.size(text, block.span) > self.tokens:
                chunks += self.pack(text, pieces, path)
                chunks += self._table(text, block, path)
                pieces = []
            elif block.kind == "prose":
                pieces += self.paragraphs(text, block.span)
            else:
                pieces += self.cut(text, block.span, (PARAGRAPH, LINE, WORD))
        chunks += self.pack(text, pieces, path)
        if body and blocks[0].kind == "heading":
            # Headings join the text below them, since alone they would be a hit that says nothing.
            headings = (blocks[0].span[0], body[0].span[0])
            if self.size(text, headings) <= self.tokens:
                chunks[0] = Chunk(headings[0], chunks[0].end, path)
            else:
                chunks[:0] = self.pack(text, self.cut(text, headings, (LINE, WORD)), path)
        return chunks

    def _table(self, text: str, block: _Block, path: str) -> list[Chunk]:
        start, end = block.span
        body = (start + len(block.header), end)
        header_size = self.count(block.header)
        if header_size > 2 * self.tokens or body[0] == end:
            return self.pack(text, self.cut(text, block.span, (LINE, WORD)), path)
        rows: list[Span] = []
        for row in split(text, body, LINE):
            stays_whole = self.size(text, row) <= 2 * self.tokens
            rows += [row] if stays_whole else self.cut(text, row, [WORD])
        first, *rest = self.pack(text, rows, reserved=min(header_size, self.tokens // 2))
        later = [Chunk(chunk.start, chunk.end, path, block.header) for chunk in rest]
        return [Chunk(start, first.end, path), *later]


def _structures(text: str) -> Iterator[re.Match[str]]:
    """Line by line, since one search through a long text would keep other threads waiting."""
    position = 0
    while True:
        found = _STRUCTURE.match(text, position)
        if found:
            yield found
        position = text.find("\n", found.end() - 1 if found else position) + 1
        if not position:
            return


def _blocks(text: str) -> Iterator[_Block]:
    """Headings with no text between them belong to one section."""
    titles: dict[int, str] = {}
    path = ""
    section = position = 0
    has_body = False
    for found in _structures(text):
        if text[position : found.start()].strip():
            yield _Block("prose", (position, found.start()), path, section)
            has_body = True
        position = found.end()
        if found["page"]:
            section += 1
            has_body = False
        elif title := found["title"] or found["underlined"]:
            level = len(found["level"] or "") or (1 if found["underline"][0] == "=" else 2)
            if has_body or level <= max(titles, default=0):
                section += 1
            has_body = False
            titles = {above: name for above, name in titles.items() if above < level}
            titles[level] = shorten(re.sub(r"\s#+$", "", title.strip()).strip(), _MAX_HEADING)
            path = " > ".join(titles.values())
            yield _Block("heading", found.span(), path, section)
        else:
            header = found["header"] or ""
            yield _Block("table" if header else "code", found.span(), path, section, header)
            has_body = True
    if text[position:].strip():
        yield _Block("prose", (position, len(text)), path, section)
