"""Rich Text Format. The libraries that read it run struck text and superscripts into the rest."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from msgspec import structs

from retinue._support.decoding import decode_text
from retinue._support.equations import from_omml
from retinue._support.markdown import Spanning, SpanningRows, merged_table
from retinue._support.marks import PLAIN, Look, check_box, comment, marked
from retinue.rag.documents import Document
from retinue.rag.extractors.layout import Block, joined, paragraph, with_surrogates_joined
from retinue.rag.extractors.pictures import Pictures, text_document
from retinue.rag.extractors.symbols import as_drawn, symbol_of_field

_TOKEN = re.compile(
    rb"\\(?P<word>[a-zA-Z]{1,32})(?P<number>-?\d{1,10})? ?"
    rb"|(?P<text>(?:[^\\{}]++|\\'[0-9a-fA-F]{2}|\\[\\{}])++)|(?P<sign>\\.|[{}])",
    re.DOTALL,
)
_ESCAPE = re.compile(rb"\\'(..)|\\(.)|[\r\n]")
_CHARACTERS = {
    "line": "\n",
    "tab": " ",
    "emspace": " ",
    "enspace": " ",
    "qmspace": " ",
    "~": " ",
    "emdash": "—",
    "endash": "–",
    "bullet": "•",
    "_": "-",
    "zwj": "\u200d",
    "zwnj": "\u200c",
    "lquote": "‘",
    "rquote": "’",
    "ldblquote": "“",
    "rdblquote": "”",
}
_CODE_PAGES = {
    77: "mac_roman",
    128: "cp932",
    129: "cp949",
    130: "johab",
    134: "gbk",
    136: "cp950",
    161: "cp1253",
    162: "cp1254",
    163: "cp1258",
    177: "cp1255",
    178: "cp1256",
    186: "cp1257",
    204: "cp1251",
    222: "cp874",
    238: "cp1250",
}
# Groups that hold no text. So does any group that starts with \*, unless it is in `_STORIES`.
_SKIPPED = {
    *("colortbl", "stylesheet", "info", "listtable", "listoverridetable", "revtbl", "xe", "tc"),
    *("nonshppict", "nonesttables", "shprslt", "sp", "mmathPict", "objdata", "pn"),
}
_MARGINS = {side + pages: side for side in ("header", "footer") for pages in ("", "l", "r", "f")}
_STORIES = {"footnote", "annotation", "atnauthor", "shptxt", "listtext", "pntext", "ffl", *_MARGINS}
_ENTERED = {"shpinst", "shppict", "nesttableprops", "moMath", "moMathPara", "formfield"}
_ENDS_OF_PARAGRAPHS = {"par", "sect", "page", "\n", "\r"}
_MAX_DEPTH = 500
_TWIPS_PER_CM = 567


def read_rtf(data: bytes, name: str) -> Document:
    if not data.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{\\rtf"):
        return Document(name, decode_text(data, name), format="text")
    reader = _Reader()
    reader.read(data)
    body = reader.body.text()
    document = text_document(name, body, reader.margin, reader.pictures, reader.warnings)
    return structs.replace(document, text=with_surrogates_joined(document.text))


class _Story:
    """The text of the body, or of a note or a header, as it grows."""

    def __init__(self, kind: str = "") -> None:
        self.kind = kind
        self.runs: list[tuple[str, Look]] = []
        self.asides: list[Block] = []
        self.label = ""
        # Each cell's right edge, and whether it joins the cell `above` it or to its `left`.
        self.edges: list[tuple[int, str]] = []
        self.merge = ""
        self._blocks: list[Block] = []
        self._cell: list[Block] = []
        self._cells: list[str] = []
        self._rows: list[list[tuple[str, int, str]]] = []

    def end_paragraph(self, state: "_State") -> None:
        heading = 0 if state.is_in_table else state.heading
        text = marked(self.runs)
        blocks = [paragraph(text, heading=heading, label=self.label, depth=state.depth)]
        if not state.is_in_table:
            self._end_table()
        (self._cell if state.is_in_table else self._blocks).extend([*blocks, *self.asides])
        self.runs, self.asides, self.label = [], [], ""

    def end_cell(self, state: "_State") -> None:
        self.end_paragraph(replace(state, is_in_table=True))
        self._cells.append(" ".join(joined(self._cell).split()))
        self._cell = []

    def end_row(self) -> None:
        edges = self.edges if len(self.edges) == len(self._cells) else []
        edges = edges or [(at, "") for at, _ in enumerate(self._cells, 1)]
        self._rows.append([(text, *edge) for text, edge in zip(self._cells, edges, strict=True)])
        self._cells = []

    def _end_table(self) -> None:
        if self._cells:
            self.end_row()
        if self._rows:
            self._blocks.append(Block(merged_table(_spanning(self._rows))))
        self._blocks += self._cell
        self._rows, self._cell = [], []

    def text(self) -> str:
        self.end_paragraph(_State(self))
        return joined(self._blocks)


def _spanning(rows: list[list[tuple[str, int, str]]]) -> list[list[Spanning]]:
    """A cell spans as many columns as it covers of the row that has most cells."""
    edges = sorted(right for _, right, _ in max(rows, key=len))
    centres = [(left + right) / 2 for left, right in pairwise([min(edges, default=0) - 2, *edges])]
    grid = SpanningRows()
    for row in rows:
        grid.start_row()
        for text, right, merge in row:
            covered = bisect_right(centres, right) - grid.column
            grid.add(text, max(covered, 1) if len(row) < len(edges) else 1, joins=merge)
    return grid.rows


@dataclass
class _State:
    """What a group inherits. `place` is text, fonts, picture, form, math and so on."""

    story: _Story
    place: str = "text"
    look: Look = PLAIN
    is_hidden: bool = False
    is_deleted: bool = False
    font: int | None = None
    fallback_bytes: int = 1
    heading: int = 0
    depth: int = 0
    is_in_table: bool = False
    # The picture's or the form field's settings, or the equation's element, that it is within.
    settings: dict[str, Any] = field(default_factory=dict)
    element: Any = None


class _Reader:
    def __init__(self) -> None:
        self.body = _Story()
        self._margins: dict[str, list[str]] = {"header": [], "footer": []}
        self.pictures = Pictures()
        self.warnings: list[str] = []
        self._state = _State(self.body)
        self._outer: list[_State] = []
        self._encoding = "cp1252"
        self._default_font = 0
        self._font_encodings: dict[int | None, str] = {}
        self._font_names: dict[int | None, str] = {}
        self._to_skip = 0
        self._notes = 0
        self._author = ""

    def margin(self, kind: str) -> list[str]:
        """The text of each `header` or `footer`."""
        return self._margins[kind]

    def read(self, data: bytes) -> None:
        is_first = is_optional = False
        tokens = _tokens(data)
        for word, number, text in tokens:
            if word == "{":
                if len(self._outer) > _MAX_DEPTH:
                    raise RecursionError
                self._outer.append(self._state)
                self._state = replace(self._state)
            elif word == "}":
                self._close_group()
                if not self._outer:
                    if any(rest.strip(b"\0\x1a \t\r\n") for _, _, rest in tokens):
                        self.warnings.append("the text after its closing brace was left out")
                    return
            elif word == "*":
                is_optional = True
                continue
            elif not word:
                self._text(text)
            elif is_first and self._open_group(word, is_optional):
                pass
            elif self._state.place not in ("skipped", "field"):
                self._control(word, number, text)
            is_first, is_optional = word == "{", False
        self.warnings.append("it is cut short, and its end is missing")

    def _open_group(self, word: str, is_optional: bool) -> bool:
        """Whether a group's first word says what the group is."""
        state = self._state
        if state.place == "fallback":
            # The same text follows in Unicode.
            state.place = "text" if word == "ud" else "skipped"
            return True
        if state.place in ("skipped", "field") and word != "formfield":
            if is_optional:
                state.place = "skipped"
            return True
        if word in _STORIES:
            self._state = _State(_Story(word), font=state.font, settings=state.settings)
            self._state.fallback_bytes = state.fallback_bytes
        elif word == "fldinst":
            state.place, state.settings = "field", {"data": []}
        elif word == "fonttbl":
            state.place = "fonts"
        elif word == "pict":
            state.place, state.settings = "picture", {"data": []}
        elif word == "formfield":
            state.place, state.settings = "form", {"options": []}
        elif word == "upr":
            state.place = "fallback"
        elif word in ("moMath", "moMathPara") and state.place != "math":
            state.place, state.element = "math", Element(word[1:])
        elif state.place == "math" and word[0] == "m" and word not in _SKIPPED:
            state.element = SubElement(state.element, word[1:])
        elif word in _SKIPPED or (is_optional and word not in _ENTERED):
            state.place = "skipped"
            self.pictures.unread_objects += word == "objdata"
        else:
            return False
        return True

    def _close_group(self) -> None:
        inner, self._to_skip = self._state, 0
        outer = self._state = self._outer.pop() if self._outer else inner
        if inner.story is not outer.story:
            inner.story.end_paragraph(inner)
            self._add_story(inner.story.kind, inner.story.text(), outer)
        elif inner.place == outer.place:
            return
        elif inner.place == "math":
            self._write(from_omml(inner.element))
        elif inner.place == "form":
            outer.story.runs.append((_form_value(inner.settings), PLAIN))
        elif inner.place == "field" and outer.place == "text":
            code = _ESCAPE.sub(_unescaped, b"".join(inner.settings["data"]))
            self._write(symbol := symbol_of_field(code.decode("latin-1")))
            # The result, if it has one, would be the same symbol again.
            if symbol:
                outer.place = "skipped"
        elif inner.place == "picture":
            size = inner.settings.get("picwgoal", 0) * inner.settings.get("pichgoal", 0)
            self.pictures.add(size / _TWIPS_PER_CM**2, lambda: _bytes_of(inner.settings))

    def _add_story(self, kind: str, text: str, outer: _State) -> None:
        story = outer.story
        if kind in _MARGINS:
            self._margins[_MARGINS[kind]].append(text)
        elif kind == "footnote":
            self._notes += 1
            story.runs.append((f"[^{self._notes}]", PLAIN))
            story.asides.append(Block(f"[^{self._notes}]: {text}"))
        elif kind == "atnauthor":
            self._author = text
        elif kind == "annotation":
            story.runs.append((comment(text, self._author), PLAIN))
        elif kind == "shptxt":
            story.asides.append(Block(text))
        elif kind == "ffl":
            outer.settings.get("options", []).append(text)
        elif text:
            story.label = text if len(text) > 1 or text.isdigit() else "-"

    def _control(self, word: str, number: int | None, data: bytes) -> None:
        state, story = self._state, self._state.story
        is_on = number != 0
        if state.place in ("picture", "form"):
            state.settings[word] = number or 0
            state.settings.get("data", []).append(data.hex().encode())
        elif word in _CHARACTERS:
            self._write(_CHARACTERS[word])
        elif word == "u" and number is not None:
            self._write(chr(number % 0x10000))
            self._to_skip = state.fallback_bytes
        elif word in _ENDS_OF_PARAGRAPHS:
            story.end_paragraph(state)
        elif word == "cell":
            story.end_cell(state)
        elif word == "row":
            story.end_row()
        elif word in ("nestcell", "nestrow"):
            self._write(", " if word == "nestcell" else "; ")
        elif word == "trowd":
            story.edges = []
        elif word in ("clvmrg", "clmrg"):
            story.merge = "above" if word == "clvmrg" else story.merge or "left"
        elif word == "cellx":
            story.edges.append((number or 0, story.merge))
            story.merge = ""
        elif word == "pard":
            state.heading, state.depth, state.is_in_table = 0, 0, False
        elif word == "intbl":
            state.is_in_table = True
        elif word == "outlinelevel":
            state.heading = number + 1 if number is not None and 0 <= number < 9 else 0
        elif word == "ilvl":
            state.depth = number or 0
        elif word == "plain":
            state.look, state.is_hidden, state.is_deleted, state.font = PLAIN, False, False, None
        elif word in ("strike", "striked"):
            state.look = state.look._replace(struck=is_on)
        elif word in ("super", "up", "sub", "dn", "nosupersub"):
            rise = {"super": 1, "up": 1, "sub": -1, "dn": -1}.get(word, 0)
            state.look = state.look._replace(rise=rise * is_on)
        elif word == "v":
            state.is_hidden = is_on
        elif word == "deleted":
            state.is_deleted = is_on
        else:
            self._encoding_control(word, number or 0)

    def _encoding_control(self, word: str, number: int) -> None:
        if word == "f":
            self._state.font = number
        elif word == "uc":
            self._state.fallback_bytes = max(number, 0)
        elif word == "deff":
            self._default_font = number
        elif word == "fcharset" and number in _CODE_PAGES:
            self._font_encodings[self._state.font] = _CODE_PAGES[number]
        elif word in ("ansicpg", "mac", "pc", "pca"):
            name = {"mac": "mac_roman", "pc": "cp437", "pca": "cp850"}.get(word, f"cp{number}")
            with suppress(LookupError):
                self._encoding = codecs.lookup(name).name

    def _text(self, data: bytes) -> None:
        state = self._state
        if state.place in ("picture", "field"):
            state.settings["data"].append(data)
        elif state.place in ("text", "math", "fonts"):
            data = _ESCAPE.sub(_unescaped, data)
            data, self._to_skip = data[self._to_skip :], max(self._to_skip - len(data), 0)
            font = self._default_font if state.font is None else state.font
            name = self._font_names.get(font, "")
            if state.place == "fonts":
                self._font_names[font] = name or data.decode("latin-1").strip("; ")
            elif name.startswith(("Symbol", "Wingdings")):
                self._write(data.decode("latin-1"))
            else:
                self._write(data.decode(self._font_encodings.get(font, self._encoding), "replace"))

    def _write(self, text: str) -> None:
        state = self._state
        if state.place == "math" and text:
            # A setting, such as a bracket's sign, is an attribute in Word's XML and text here.
            state.element.set("val", text)
            if state.element.tag == "r":
                SubElement(state.element, "t").text = text
        elif state.place == "text" and not (state.is_hidden or state.is_deleted):
            text = as_drawn(text, self._font_names.get(state.font, ""))
            state.story.runs.append((text, state.look))


def _tokens(data: bytes) -> Iterator[tuple[str, int | None, bytes]]:
    """Each control word or sign with its number, or else text. `bin` comes with its bytes."""
    at = data.index(b"{")
    while token := _TOKEN.match(data, at):
        at = token.end()
        number = int(token["number"]) if token["number"] else None
        if token["word"] == b"bin":
            yield "bin", None, data[at : (at := at + max(number or 0, 0))]
        elif token["text"]:
            if token["text"].strip(b"\r\n"):
                yield "", None, token["text"]
        else:
            yield (token["word"] or token["sign"][-1:]).decode("latin-1"), number, b""


def _unescaped(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1], 16)]) if found[1] else found[2] or b""


def _bytes_of(picture: dict[str, Any]) -> bytes:
    return bytes.fromhex("".join(b"".join(picture["data"]).decode("latin-1").split()))


def _form_value(settings: dict[str, Any]) -> str:
    """A result of 25 means that the field is as it began."""
    result = settings.get("ffres", 25)
    result = settings.get("ffdefres", 0) if result == 25 else result
    if settings.get("fftype") == 1:
        return check_box(bool(result))
    options = settings["options"]
    return str(options[result]) if 0 <= result < len(options) else ""
