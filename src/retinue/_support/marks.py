"""How every reader of documents writes what plain text would lose.

Without these marks, a struck-out 30 before 60 reads "3060", and ten to the sixth reads "106".
"""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

_SUBSCRIPTS = str.maketrans("0123456789+-−", "₀₁₂₃₄₅₆₇₈₉₊₋₋")
_CHEMICAL = re.compile(r"[0-9+\-−]+")
_ONE_TERM = re.compile(r"[-+−]?(?:\d+(?:\.\d+)?|[A-Za-z]+)|\([^()]*\)|.")
# Endings of ordinal numbers, and signs that mean the same on the line as above it.
_NEEDS_NO_MARK = re.compile(r"st|nd|rd|th|er|re|ème|TM|[®™©°ºª*†‡§¶′″.,]+|(?:\[[^\]]*\][, ]*)+")
_ROMAN = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)


class Look(NamedTuple):
    """How text is set. `rise` is 1 for a superscript and -1 for a subscript."""

    struck: bool = False
    rise: int = 0


PLAIN = Look()
# The values of `vertAlign` in Word's and Excel's XML.
RISES = {"superscript": 1, "subscript": -1}


def needs_marks(runs: Iterable[tuple[str, Look]]) -> bool:
    return any(look != PLAIN for _, look in runs)


def marked(runs: Iterable[tuple[str, Look]]) -> str:
    """Runs of text as one string, in which neighbours that look alike share one mark."""
    groups = groupby((run for run in runs if run[0]), key=lambda run: run[1])
    merged = [("".join(text for text, _ in group), look) for look, group in groups]
    parts = []
    for index, (text, look) in enumerate(merged, 1):
        if look.rise:
            following = merged[index][0] if index < len(merged) else ""
            text = raised(text, following) if look.rise > 0 else lowered(text, following)
        parts.append(struck(text) if look.struck else text)
    return "".join(parts)


def struck(text: str) -> str:
    """`~~30~~`, on each line."""
    lines = text.replace("~~", "").split("\n")
    return "\n".join(_replaced(line, f"~~{line.strip()}~~") for line in lines)


def raised(text: str, following: str = "") -> str:
    """`^6`, or `^(n+1)` where its end would not be clear."""
    if _NEEDS_NO_MARK.fullmatch(text.strip()):
        return text
    return _replaced(text, "^" + _term(text, following))


def lowered(text: str, following: str = "") -> str:
    """`₂`, which a search for "CO2" finds, or else `_max`."""
    if _CHEMICAL.fullmatch(text.strip()):
        return text.translate(_SUBSCRIPTS)
    return _replaced(text, "_" + _term(text, following))


def bracketed(text: str) -> str:
    """A part of a formula, in brackets unless it is one number or one name."""
    text = text.strip()
    return text if _ONE_TERM.fullmatch(text) else f"({text})"


def check_box(is_ticked: bool) -> str:
    return "[x]" if is_ticked else "[ ]"


def comment(text: str, author: str = "") -> str:
    """A comment, as it is written beside the words that it is about."""
    by = f" by {author.strip()}" if author.strip() else ""
    return f" [Comment{by}: {' '.join(text.split())}]" if text.strip() else ""


def numeral(number: int, style: str) -> str:
    """A list's number in the style `1`, `01`, `a`, `A`, `i` or `I`."""
    if style == "01":
        return f"{number:02}"
    if style not in ("a", "A", "i", "I") or not 0 < number < (4000 if style in "iI" else 10**9):
        return str(number)
    text = ""
    if style in "aA":
        while number:
            number, letter = divmod(number - 1, 26)
            text = chr(ord("a") + letter) + text
    else:
        for value, letters in _ROMAN:
            count, number = divmod(number, value)
            text += letters * count
    return text.upper() if style.isupper() else text


def _term(text: str, following: str) -> str:
    runs_on = following[:1].isalnum() and not text[-1:].isspace()
    return f"({text.strip()})" if runs_on else bracketed(text)


def _replaced(text: str, words: str) -> str:
    """`words` between the spaces that `text` has at its ends."""
    return text.replace(text.strip(), words, 1) if text.strip() else text
