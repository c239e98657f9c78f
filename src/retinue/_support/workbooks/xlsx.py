"""How the sheets of an .xlsx file look."""

import io
import re
import zipfile
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from lxml import etree

from retinue._support.marks import RISES, Look, comment, marked, needs_marks
from retinue._support.number_formats import BUILT_IN
from retinue._support.parts import RELATIONSHIP, Part, integer, parse_xml
from retinue._support.workbooks.looks import Address, Looks, Style, check_extent, column_index

_MAX_COLUMNS = 16_384
_MAY_BE_MARKED = re.compile(rb"strike|vertAlign")
_NO_RESULT = re.compile(rb"f>\s*(?:<[\w:]*v ?/>|<[\w:]*v></[\w:]*v>)?\s*</(?:\w+:)?c>")
_SIGNS = (b'hidden="1"', b'hidden="true"', b"strike", b"vertAlign")
_UNUSUAL_CELL = re.compile(rb'<c (?!r="\w+"(?: s="|(?![^<>]*\ss=)))')
_FAR_CELL = re.compile(rb" r=.(?:[A-Z][A-Z]|[A-Z]?\d{6})")
_FILLED_CELL = re.compile(rb" r=.([A-Z]{0,3})(\d{1,10})[^<>]*+(?<!/)>(?!</|<c r=)")
_YES = ("1", "true")
# Excel stores a thread of comments once more for older versions, after a notice to them.
_NOTICE = re.compile(r"\A\[Threaded comment\].*?Comment:", re.DOTALL)


class XlsxLooks:
    """`matters` says of a format code whether the cells that have it are wanted."""

    def __init__(self, archive: zipfile.ZipFile, matters: Callable[[str], bool]) -> None:
        book = Part(archive, "xl/workbook.xml")
        self._sheets = {
            sheet.get("name"): book.related(sheet.get(f"{RELATIONSHIP}id"))
            for sheet in book.xml().iter("{*}sheet")
        }
        self._styles: dict[str, Style] = {}
        for part in book.of_kind("styles"):
            found = enumerate(_styles(part.xml()))
            self._styles = {str(at): s for at, s in found if s.struck or matters(s.format)}
        self._strings: dict[str, str] = {}
        for part in book.of_kind("sharedStrings"):
            if _MAY_BE_MARKED.search(data := part.read()):
                texts = enumerate(map(_marked_text, parse_xml(data)))
                self._strings = {str(at): text for at, text in texts if text}

    def __call__(self, title: str) -> Looks:
        looks, part = Looks(), self._sheets[title]
        data = part.read()
        if _FAR_CELL.search(data):
            _check_cells(data)
        # Walking the cells costs more than reading their values, and most sheets do not need it.
        is_marked = self._strings or any(sign in data for sign in _SIGNS)
        is_unusual = self._styles and ("0" in self._styles or not _has_usual_cells(data))
        if is_marked or is_unusual or (b"f>" in data and _NO_RESULT.search(data)):
            self._walk(data, looks)
        elif self._styles:
            wanted = rf'<c r="([A-Z]{{1,3}})(\d{{1,9}})" s="({"|".join(self._styles)})"'
            looks.styles = {
                (int(row) - 1, _column(letters)): self._styles[style]
                for letters, row, style in re.findall(wanted, data.decode("latin-1"))
            }
        for comments in part.of_kind("comments"):
            for found in comments.xml().iter("{*}comment"):
                text = "".join(run.text or "" for run in found.iter("{*}t"))
                looks.comments[_address(found.get("ref"))] = comment(_NOTICE.sub("", text))
        for drawing in part.of_kind("drawing"):
            root = drawing.xml()
            if root.find(".//{*}pic") is not None and b"v>" not in data and b"is>" not in data:
                looks.unread.append("pictures")
            for box in root.iter("{*}txBody"):
                lines = ("".join(t.text or "" for t in p.iter("{*}t")) for p in box)
                looks.text_boxes.append(" ".join(filter(None, lines)))
        if part.of_kind("ctrlProp"):
            looks.unread.append("check boxes or other controls")
        return looks

    def _walk(self, data: bytes, looks: Looks) -> None:
        wanted = ("{*}row", "{*}col")
        row = -1
        for _, element in etree.iterparse(io.BytesIO(data), tag=wanted, resolve_entities=False):
            is_hidden = element.get("hidden") in _YES
            if element.tag.endswith("col"):
                first, last = integer(element.get("min"), 1), integer(element.get("max"))
                if is_hidden and len(looks.hidden_columns) < _MAX_COLUMNS:
                    looks.hidden_columns += range(max(first, 1) - 1, min(last, _MAX_COLUMNS))
                continue
            row = integer(element.get("r"), row + 2) - 1
            if is_hidden:
                looks.hidden_rows.append(row)
            column = -1
            for cell in element:
                name = cell.get("r")
                column = _column(name.rstrip("0123456789")) if name else column + 1
                if len(cell):
                    self._see(cell, (row, column), looks)
            element.clear()

    def _see(self, cell: Any, at: Address, looks: Looks) -> None:
        if style := self._styles.get(cell.get("s", "0")):
            looks.styles[at] = style
        kind, last = cell.get("t"), cell[-1]
        if kind == "s":
            if text := self._strings.get(last.text):
                looks.texts[at] = text
        elif kind == "inlineStr":
            if text := _marked_text(last):
                looks.texts[at] = text
        elif cell[0].tag.endswith("f") and (len(cell) == 1 or (kind != "str" and not last.text)):
            looks.uncalculated.append(at)


_column = lru_cache(maxsize=1024)(column_index)


def _check_cells(data: bytes) -> None:
    """The extent that a sheet declares may be wrong, and counts cells that only have a colour."""
    if cells := _FILLED_CELL.findall(data):
        width = max(_column(letters.decode()) for letters in {cell[0] for cell in cells}) + 1
        check_extent(max(map(int, {cell[1] for cell in cells})), width, len(cells))


def _has_usual_cells(data: bytes) -> bool:
    """Whether each cell starts with its address and then its style, as spreadsheets write it."""
    return b"<c r=" in data and not _UNUSUAL_CELL.search(data)


def _address(name: str) -> Address:
    first = name.partition(":")[0]
    letters = first.rstrip("0123456789")
    return integer(first.removeprefix(letters)) - 1, column_index(letters[:3])


def _styles(root: Any) -> list[Style]:
    codes = dict(BUILT_IN)
    lists = {child.tag.rpartition("}")[2]: child for child in root}
    for format in lists.get("numFmts", ()):
        codes[integer(format.get("numFmtId"))] = format.get("formatCode", "")
    fonts = enumerate(lists.get("fonts", ()))
    struck = {at for at, font in fonts if _look(font).struck}
    return [
        Style(codes.get(integer(style.get("numFmtId")), ""), integer(style.get("fontId")) in struck)
        for style in lists.get("cellXfs", ())
    ]


def _look(font: Any) -> Look:
    found = {child.tag.rpartition("}")[2]: child.get("val", "1") for child in font}
    return Look(found.get("strike") in _YES, RISES.get(found.get("vertAlign", ""), 0))


def _marked_text(item: Any) -> str:
    """A string whose runs need marks. Any other is left to calamine."""
    runs = [
        (run.findtext("{*}t") or "", _look(next(run.iterchildren("{*}rPr"), ())))
        for run in item.iterchildren("{*}r")
    ]
    return marked(runs) if needs_marks(runs) else ""
