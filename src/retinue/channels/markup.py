"""Markdown in each platform's markup, split so that every part fits and is balanced."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, structs

from retinue.core.channels import Button, File, Part

if TYPE_CHECKING:
    from markdown_it.token import Token

_MAX_LINK_CHARACTERS = 500
_MAY_BE_MARKDOWN = re.compile(r"[\\`*_~\[<>#|&\r\0]|^[ \t]*(?:[-+=]|\d+[.)])|^[ \t]", re.MULTILINE)
_SAFE_LINK = re.compile(r"(?:https?://|mailto:)", re.IGNORECASE)
# The parser drops what is nested 100 deep.
_MAX_LEVEL = 95
_STYLES = {"strong": "bold", "em": "italic", "s": "strike"}


class Mark(NamedTuple):
    """`bold`, `italic`, `strike`, `code`, `block` with a language, `link` with a URL, `quote`."""

    kind: str
    detail: str = ""


class Run(NamedTuple):
    """Text with the same marks throughout, the outermost first."""

    text: str
    marks: tuple[Mark, ...] = ()


class Dialect(Struct, frozen=True):
    """A markup: how text and code stay literal, and how each kind of mark wraps its content."""

    escape: Callable[[str], str]
    escape_code: Callable[[str], str]
    wrappers: Mapping[str, Callable[[str, str], str]]

    def write(self, runs: Sequence[Run], depth: int = 0) -> str:
        """The runs, with every mark closed."""
        written = []
        for marks, group in groupby(runs, lambda run: run.marks[depth : depth + 1]):
            members = list(group)
            text = "".join(run.text for run in members)
            if not marks or text.isspace():
                written.append(self.escape(text))
                continue
            kind, detail = marks[0]
            is_code = kind in ("code", "block")
            inner = self.escape_code(text) if is_code else self.write(members, depth + 1)
            written.append(self.wrappers[kind](inner, detail) if kind in self.wrappers else inner)
        return "".join(written)


def between(marker: str) -> Callable[[str, str], str]:
    """Wraps each line in a marker, which counts only where it touches the words."""
    return lambda text, _: re.sub(r"\S(?:.*\S)?", lambda m: f"{marker}{m[0]}{marker}", text)


def quoted(text: str, _: str) -> str:
    """Each line after `> `."""
    return "> " + text.replace("\n", "\n> ")


def spelled_out(text: str, url: str) -> str:
    """A link where there is no markup for one."""
    return text if url in (text, f"mailto:{text}") else f"{text} ({url})"


def without_fences(code: str) -> str:
    """Code that cannot end the backticks around it."""
    return re.sub(r"`(?=`)", "`\u200b", code)


PLAIN = Dialect(str, str, {"link": spelled_out, "quote": quoted})

CHAT_MARKS: dict[str, Callable[[str, str], str]] = {
    **PLAIN.wrappers,
    "bold": between("*"),
    "italic": between("_"),
    "strike": between("~"),
    "code": lambda code, _: code if "`" in code else f"`{code}`",
    "block": lambda code, _: f"```\n{code}\n```",
}
"""The marks that Slack and WhatsApp have in common."""


def units(text: str) -> int:
    """The length in UTF-16, which is never less than any platform's count."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "replace")) // 2


def render(
    markdown: str,
    dialect: Dialect,
    limit: int,
    buttons: tuple[Button, ...] = (),
    files: tuple[File, ...] = (),
) -> list[Part]:
    """Parts of at most `limit` units, with the buttons on the last, and then one for each file."""
    parts = list(_split(parse(markdown), dialect, limit))
    if buttons:
        parts.append(structs.replace(parts.pop() if parts else Part("…", "…"), buttons=buttons))
    return parts + [Part(files=(file,)) for file in files]


def _split(runs: list[Run], dialect: Dialect, limit: int) -> Iterator[Part]:
    text = "".join(run.text for run in runs)
    starts = [0, *accumulate(len(run.text) for run in runs)]
    start = 0
    while start < len(text):
        room = limit
        while True:
            end = _break_before(text, start, start + room)
            piece = _slice(runs, starts, start, end)
            part = Part(dialect.write(piece).strip("\n"), PLAIN.write(piece).strip("\n"))
            size = max(units(part.text), units(part.plain))
            if size <= limit or end - start == 1:
                break
            room = max((end - start) * limit // size - 1, 1)
        if text[start:end].strip():
            yield part
        start = end


def _break_before(text: str, start: int, end: int) -> int:
    if end >= len(text):
        return len(text)
    for separator in ("\n\n", "\n", ". ", "。", " "):
        found = text.rfind(separator, (start + end) // 2, end)
        if found > start:
            return found + len(separator)
    for cut in range(end, max(start, end - 32), -1):
        if "\u200d" not in text[cut - 1 : cut + 1] and unicodedata.category(text[cut])[0] != "M":
            return cut
    return end


def _slice(runs: list[Run], starts: list[int], start: int, end: int) -> list[Run]:
    first, last = bisect_right(starts, start) - 1, bisect_right(starts, end - 1)
    return [
        Run(run.text[max(start - offset, 0) : end - offset], run.marks)
        for run, offset in zip(runs[first:last], starts[first:last], strict=True)
    ]


def parse(markdown: str) -> list[Run]:
    """Markdown as runs. Lists and headings become text, and tables become code."""
    if not _MAY_BE_MARKDOWN.search(markdown):
        return [Run(markdown.strip())]
    from retinue.channels.markdown import parser

    reader = _Reader()
    for token in parser().parse(markdown):
        if token.level > _MAX_LEVEL:
            return [Run(markdown.strip())]
        reader.read(token)
    runs = [run for run in reader.runs if run.text]
    return runs if any(run.text.strip() for run in runs) else [Run(markdown.strip())]


class _Reader:
    """Turns block tokens into runs."""

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._marks: list[Mark] = []
        self._lists = 0
        self._bullet = ""
        self._gap = ""
        self._rows: list[list[str]] | None = None

    def read(self, token: "Token") -> None:
        match token.type:
            case "inline" if self._rows is not None:
                self._rows[-1].append(PLAIN.write(list(_inline(token, []))))
            case "inline":
                self._add(list(_inline(token, self._marks)))
            case "fence" | "code_block":
                language = re.match(r"[\w+#-]{0,20}", token.info.strip(), re.ASCII)
                self._add_block(token.content.rstrip("\n"), language[0] if language else "")
            case "hr":
                self._add([Run("———")])
            case "heading_open" | "blockquote_open":
                self._marks.append(Mark("bold" if token.type == "heading_open" else "quote"))
            case "heading_close" | "blockquote_close":
                self._marks.pop()
            case "bullet_list_open" | "ordered_list_open":
                self._lists += 1
            case "bullet_list_close" | "ordered_list_close":
                self._lists -= 1
                self._gap = "\n" if self._lists else "\n\n"
            case "list_item_open":
                self._bullet += "" if self._bullet else "  " * (self._lists - 1)
                self._bullet += f"{token.info}. " if token.info else "• "
            case "list_item_close" if self._bullet:
                self._add([])
            case "table_open":
                self._rows = []
            case "tr_open" if self._rows is not None:
                self._rows.append([])
            case "table_close" if self._rows is not None:
                self._add_block(_aligned(self._rows), "")
                self._rows = None

    def _add_block(self, code: str, language: str) -> None:
        self._add([Run(code, (Mark("block", language),))])

    def _add(self, runs: list[Run]) -> None:
        outer = runs[0].marks[:1] if runs and runs[0].marks[:1] == (Mark("quote"),) else ()
        if self.runs:
            self.runs.append(Run(self._gap, outer if self.runs[-1].marks[:1] == outer else ()))
        self.runs += [Run(self._bullet, outer), *runs]
        self._bullet = ""
        self._gap = "\n" if self._lists else "\n\n"


def _inline(parent: "Token", outer: list[Mark]) -> Iterator[Run]:
    marks = list(outer)
    for token in parent.children or ():
        if token.nesting == 1:
            url = str(token.attrs.get("href", ""))
            marks.append(Mark("link", url) if token.tag == "a" else Mark(_STYLES[token.tag]))
        elif token.nesting == -1:
            yield from _address(marks.pop(), marks)
        elif token.type == "code_inline":
            # Platforms allow no other style on code.
            kept = [mark for mark in marks if mark.kind in ("quote", "link")]
            yield Run(token.content, _usable([*kept, Mark("code")]))
        elif token.type == "image":
            link = Mark("link", str(token.attrs["src"]))
            yield Run(token.content or "image", _usable([*marks, link]))
            yield from _address(link, marks)
        else:
            yield Run("\n" if token.type.endswith("break") else token.content, _usable(marks))


def _is_usable(mark: Mark) -> bool:
    fits = len(mark.detail) <= _MAX_LINK_CHARACTERS
    return mark.kind != "link" or (fits and _SAFE_LINK.match(mark.detail) is not None)


def _usable(marks: list[Mark]) -> tuple[Mark, ...]:
    return tuple({mark.kind: mark for mark in marks if _is_usable(mark)}.values())


def _address(mark: Mark, outer: list[Mark]) -> Iterator[Run]:
    """The address of a link that cannot be one, as text."""
    if mark.detail and not _is_usable(mark):
        yield Run(f" ({mark.detail})", _usable(outer))


def _aligned(rows: list[list[str]]) -> str:
    """A cell of several lines makes its row that high."""
    split = ([cell.split("\n") for cell in row] for row in rows)
    lines = [line for row in split for line in zip_longest(*row, fillvalue="")]
    widths = [min(max(map(_width, column)), 40) for column in zip(*lines, strict=False)]
    return "\n".join(" | ".join(map(_padded, line, widths)).rstrip() for line in lines)


def _width(text: str) -> int:
    """In a font of fixed width, a Chinese character takes the room of two letters."""
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))
