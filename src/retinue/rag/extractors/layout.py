"""Joining the paragraphs, pages or parts of a file into one document."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from retinue.rag.chunking.markdown import PAGE_BREAK
from retinue.rag.documents import Document, Place

# A small file can repeat one long string, or one long key, any number of times.
MAX_CHARACTERS = 200_000_000


class Builder:
    """Collects text, and remembers where each part came from."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._places: list[Place] = []
        self._length = 0

    def add(self, text: str, unit: str, number: int, *, gap: str = "\n\n") -> None:
        """Add a part, unless it is empty."""
        if text:
            gap = gap if self._parts else ""
            self._places.append(Place(self._length + len(gap), unit, number))
            self._parts.append(gap + text)
            self._length += len(gap) + len(text)
            check_length(self._length)

    def add_page(self, text: str, unit: str, number: int) -> None:
        """Add a page, which no chunk will share with another."""
        self.add(text, unit, number, gap=f"\n{PAGE_BREAK}\n")

    def document(self, name: str, warnings: Sequence[str] = ()) -> Document:
        """All that was added."""
        places = tuple(self._places)
        return Document(
            name, "".join(self._parts), places=places, verbatim=False, warnings=tuple(warnings)
        )


def check_length(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise OverflowError(f"its text has over {MAX_CHARACTERS:,} characters")


def listed(unit: str, numbers: Sequence[int]) -> str:
    """The subject of a warning: "page 2 was", or "pages 2, 5-7 were"."""
    ranges = []
    for _, group in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"{unit}s {', '.join(ranges)} were" if len(numbers) > 1 else f"{unit} {ranges[0]} was"


class Block(NamedTuple):
    """A paragraph, heading, table or list item of a word processor's document."""

    text: str
    is_item: bool = False


def paragraph(text: str, *, heading: int = 0, label: str = "", depth: int = 0) -> Block:
    """`heading` is a level from 1, and `label` is the number or bullet of an item at `depth`."""
    lines = [" ".join(line.split()) for line in text.strip().split("\n")]
    if not lines[0]:
        return Block("")
    if heading:
        words = filter(None, ["" if label == "-" else label, *lines])
        return Block(f"{'#' * min(heading, 6)} {' '.join(words)}")
    if label:
        indent = "  " * min(depth, 9)
        return Block(f"{indent}{label} " + f"\n{indent}  ".join(lines), is_item=True)
    return Block("\n".join(map(escaped, lines)))


def escaped(line: str) -> str:
    """A line of text that the chunker must not take for a heading or the start of code."""
    return f"\\{line}" if line.startswith(("# ", "## ", "```", "~~~")) else line


def with_surrogates_joined(text: str) -> str:
    """RTF and PDFium give a character beyond U+FFFF as its two surrogates."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def joined(blocks: Iterable[Block]) -> str:
    """With an empty line between blocks, except between the items of a list."""
    parts: list[str] = []
    was_item = False
    for text, is_item in blocks:
        if text:
            parts += ["\n" if is_item and was_item else "\n\n", text]
            was_item = is_item
    return "".join(parts[1:])
