"""From words to lines, which wide gaps divide into cells."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from retinue._support.marks import PLAIN, Look, marked
from retinue.rag.extractors.layout import with_surrogates_joined
from retinue.rag.extractors.pdf.direction import RIGHT_TO_LEFT, as_read, is_right_to_left
from retinue.rag.extractors.pdf.words import LINE_HYPHEN, Word

_LIST_MARK = re.compile(r"[•◦▪▫■●○‣⁃·\uf0a7\uf0b7]|\(?(\d{1,3}|[a-z]|[ivx]{1,4})[.)]")
_MAX_ITEM_GAP = 4
_BROKEN_WORD = re.compile(rf"{LINE_HYPHEN}\s*(?=(.?))")


class Cell(NamedTuple):
    """Words that stand together on a line."""

    text: str
    left: float
    right: float


class Line(NamedTuple):
    """Its cells are in order from the left, and `size` is the height of its letters."""

    cells: list[Cell]
    baseline: float
    size: float

    @property
    def text(self) -> str:
        texts = [cell.text for cell in self.cells]
        return " ".join(texts[::-1] if is_right_to_left("".join(texts)) else texts)


def lines_of(words: Sequence[Word], *, are_picked: bool = False) -> Iterator[Line]:
    """`are_picked` words were taken from among others, so PDFium's line breaks say nothing."""
    line: list[Word] = []
    base = words[0] if words else None
    for word in words:
        assert base
        goes_back = line and word.right < line[-1].left - word.size
        if line and (are_picked or goes_back or not word.before or "\n" in word.before):
            # PDFium also breaks a line before a lone character, such as a table's digit.
            size = max(word.size, base.size)
            if (
                abs(word.baseline - base.baseline) > size * 0.55
                or word.left < line[-1].right - size
            ):
                yield _line(line)
                line = []
        if line and abs(word.baseline - base.baseline) > word.size / 15:
            if rise := _rise(word, base, word.left - line[-1].right):
                word.look = word.look._replace(rise=rise)
            elif base is line[-1] and _rise(base, word, word.left - base.right) > 0:
                base.look = base.look._replace(rise=1)
        if not word.look.rise:
            base = word
        line.append(word)
    if line:
        yield _line(line)


def _rise(word: Word, base: Word, gap: float) -> int:
    """1 if a word is a superscript to its neighbour, and -1 if it is a subscript."""
    shift, scale = (word.baseline - base.baseline) / (base.size or 1), word.size / (base.size or 1)
    is_smaller = 0.4 < scale < 0.92
    if abs(gap) > base.size * (0.45 if is_smaller else 0.1) or not 0.4 < scale < 1.05:
        return 0
    if RIGHT_TO_LEFT.search(word.text):
        # A letter with a vowel sign is given the sign's height.
        return 0
    if 0.15 < shift < 0.7:
        return 1
    return -1 if is_smaller and -0.45 < shift < -0.06 else 0


def _line(words: list[Word]) -> Line:
    """A gap that is wider than the line is high starts a cell."""
    starts = [0]
    for at, (previous, word) in enumerate(pairwise(words), 1):
        is_item = at == 1 and _LIST_MARK.fullmatch(previous.text)
        size = max(word.size, previous.size)
        if word.left - previous.right >= size * (_MAX_ITEM_GAP if is_item else 1):
            starts.append(at)
    cells = [_cell(words[start:end]) for start, end in pairwise([*starts, len(words)])]
    base = next((word for word in reversed(words) if not word.look.rise), words[0])
    return Line(cells, base.baseline, base.size)


def _cell(words: list[Word]) -> Cell:
    runs: list[tuple[str, Look]] = [(words[0].text, words[0].look)]
    is_plain = words[0].look == PLAIN
    for previous, word in pairwise(words):
        is_spaced = bool(word.before)
        if word.look != previous.look:
            is_plain = False
        if word.look.rise != previous.look.rise and (word.look.rise or word.before != " "):
            # PDFium guesses a space or a line break wherever the baseline moves.
            is_spaced = is_spaced and word.left - previous.right > word.size / 8
        if is_spaced:
            runs.append((" ", word.look if word.look == previous.look else PLAIN))
        runs.append((word.text, word.look))
    text = "".join([text for text, _ in runs])
    if not text.isascii() and RIGHT_TO_LEFT.search(text):
        text = marked(as_read(runs))
    elif not is_plain:
        text = marked(runs)
    return Cell(text, words[0].left, words[-1].right)


def spelled(text: str) -> str:
    """With words that a line's end had broken joined again, and surrogate pairs too."""
    text = _BROKEN_WORD.sub(lambda after: "" if after[1].islower() else "-", text).replace("\0", "")
    return with_surrogates_joined(text)
