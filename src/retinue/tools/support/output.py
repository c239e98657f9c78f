"""Compact results of bounded size."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from itertools import chain
from typing import Any

from retinue.core.text import shorten

MAX_CHARACTERS = 24_000
MAX_ROWS = 200
_MAX_CELL = 500


def bounded(text: str, advice: str = "", limit: int = MAX_CHARACTERS) -> str:
    """The start of a text, with a notice if there is more."""
    if len(text) <= limit:
        return text
    notice = f"Cut at {limit:,} of {len(text):,} characters. {advice}".rstrip()
    return f"{text[:limit]}\n[{notice}]"


def page(text: str, offset: int) -> str:
    """A part of a text, with a notice of where the next begins."""
    end = offset + MAX_CHARACTERS
    if end >= len(text):
        return text[offset:] or "There is no text."
    return f"{text[offset:end]}\n[{len(text):,} characters in all. Go on with offset={end}.]"


def listing(
    lines: Iterable[str], *, empty: str, limit: int = MAX_ROWS, more: str = "Narrow the request."
) -> str:
    """The first lines, taking no more than are shown. `more` may mention the `{shown}` count."""
    shown: list[str] = []
    size = 0
    for line in lines:
        if len(shown) >= limit or (shown and size + len(line) > MAX_CHARACTERS):
            shown.append(f"[There is more. {more.format(shown=len(shown))}]")
            break
        shown.append(shorten(line, MAX_CHARACTERS))
        size += len(line) + 1
    return "\n".join(shown) or empty


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    limit: int = MAX_ROWS,
    more: str = "Filter or aggregate, or page with LIMIT and OFFSET.",
) -> str:
    """A header and rows, with cells parted by bars."""
    lines = (" | ".join(map(cell, row)) for row in chain([columns], rows))
    text = listing(lines, empty="", limit=limit + 1, more=more)
    return text if "\n" in text else f"{text}\n(no rows)"


def cell(value: Any) -> str:
    """A value on one line."""
    if value is None:
        return "NULL"
    if isinstance(value, bytes | memoryview):
        return f"<{len(value):,} bytes>"
    if isinstance(value, float):
        return number(value)
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, date | time):
        return value.isoformat()
    text = shorten(str(value), _MAX_CELL)
    return text.replace("|", "\\|").replace("\r\n", "\\n").replace("\n", "\\n")


def number(value: float, digits: int = 15) -> str:
    """A number without the noise of binary fractions."""
    return f"{value:.{digits}g}"
