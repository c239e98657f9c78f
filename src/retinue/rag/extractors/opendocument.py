"""OpenDocument texts and presentations."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeVar

from retinue._support.archives import open_archive
from retinue._support.decoding import UnreadableFile
from retinue._support.equations import from_mathml, local_name
from retinue._support.markdown import Spanning, merged_table
from retinue._support.marks import check_box, marked, numeral
from retinue._support.opendocument import (
    DRAW,
    FORM,
    OFFICE,
    PRESENTATION,
    STYLE,
    TABLE,
    TEXT,
    Styles,
    annotation,
    check_unlocked,
    number_of,
    shared_styles,
)
from retinue._support.parts import integer, parse_xml
from retinue.rag.documents import Document
from retinue.rag.extractors.layout import Block, joined, paragraph
from retinue.rag.extractors.pictures import Pictures, presentation, text_document

_LINK = "{http://www.w3.org/1999/xlink}href"
_SVG = "{urn:oasis:names:tc:opendocument:xmlns:svg-compatible:1.0}"
# LibreOffice's own attribute, for the numbers that the standard's attributes cannot describe.
_LIST_FORMAT = (
    "{urn:org:documentfoundation:names:experimental:office:xmlns:loext:1.0}num-list-format"
)
_NOT_SHOWN = ("tracked-changes", "forms", "index-title-template", "number", "notes")
_LENGTH = re.compile(r"(-?\d+(?:\.\d+)?)(cm|mm|in|pt)")
_CENTIMETRES = {"cm": 1, "mm": 0.1, "in": 2.54, "pt": 2.54 / 72}
_MAX_REPEATS = 1_000
_MAX_REPEATED_CHARACTERS = 50_000_000

T = TypeVar("T")


def read_opendocument(data: bytes, name: str) -> Document:
    with open_archive(io.BytesIO(data), name) as archive:
        check_unlocked(archive, name)
        content = parse_xml(archive.read("content.xml"))
        reader = _Reader(archive, [*shared_styles(archive), content])
        if (body := content.find(f"{OFFICE}body/{OFFICE}text")) is not None:
            return text_document(name, joined(reader.blocks(body)), reader.margin, reader.pictures)
        slides = list(map(reader.slide, content.iter(f"{DRAW}page")))
        if not slides:
            raise UnreadableFile(name, "it is neither a text nor a presentation")
        return presentation(name, slides, reader.pictures)


class _List:
    """A list's style, and how far each of its levels has counted."""

    def __init__(self, style: Any, counts: dict[int, int]) -> None:
        levels = () if style is None else style
        self._levels = {integer(level.get(f"{TEXT}level"), 1): level for level in levels}
        self.counts = counts

    def label(self, level: int, start: str | None) -> str:
        """Count an item. `level` counts from 1."""
        style = self._levels.get(level, {})
        first = integer(style.get(f"{TEXT}start-value"), 1)
        self.counts[level] = integer(start, self.counts.get(level, first - 1) + 1)
        for deeper in [at for at in self.counts if at > level]:
            del self.counts[deeper]
        if not style.get(f"{STYLE}num-format"):
            return "-"
        if pattern := style.get(_LIST_FORMAT):
            return re.sub(r"%(\d\d?)%", lambda at: self._number(int(at[1])), pattern[:100]).strip()
        shown = min(integer(style.get(f"{TEXT}display-levels"), 1), 10)
        numbers = ".".join(map(self._number, range(max(level - shown, 0) + 1, level + 1)))
        before, after = (style.get(f"{STYLE}num-{end}", "") for end in ("prefix", "suffix"))
        return f"{before}{numbers}{after}".strip()

    def _number(self, level: int) -> str:
        style = self._levels.get(level, {})
        return numeral(self.counts.get(level, 1), style.get(f"{STYLE}num-format", "1"))


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, roots: list[Any]) -> None:
        self._archive = archive
        self._roots = roots
        self._styles = Styles(*roots)
        self._list_styles = {s.get(f"{STYLE}name"): s for s in self._all(f"{TEXT}list-style")}
        self._outline = _List(next(self._all(f"{TEXT}outline-style"), None), {})
        # The counts of earlier lists, by their id and by their style, for lists that continue them.
        self._counts: dict[str | None, dict[int, int]] = {}
        self._controls = {c.get(f"{FORM}id"): c for c in self._all(f"{FORM}*")}
        self.pictures = Pictures()
        self._objects: set[str] = set()
        self._room = _MAX_REPEATED_CHARACTERS
        self._asides: list[Block] = []
        self._is_in_cell = False

    def _all(self, tag: str) -> Iterator[Any]:
        return (element for root in self._roots for element in root.iter(tag))

    def margin(self, kind: str) -> list[str]:
        found = (e for e in self._all(f"{STYLE}{kind}") if e.get(f"{STYLE}display") != "false")
        return [joined(self.blocks(element)) for element in found]

    def slide(self, page: Any) -> tuple[str, list[str]]:
        self.pictures.slide += 1
        title, texts = "", []
        for shape in sorted(page, key=lambda s: (_length(s, "y"), _length(s, "x"))):
            text = joined(self._block(shape))
            if shape.get(f"{PRESENTATION}class") == "title" and not title:
                title = text
            else:
                texts.append(text)
        for notes in page.iterchildren(f"{PRESENTATION}notes"):
            if text := joined(self.blocks(notes)):
                texts.append(f"Notes: {text}")
        return title, texts

    def blocks(self, parent: Any) -> Iterator[Block]:
        for element in parent:
            yield from self._block(element)

    def _block(self, element: Any) -> Iterator[Block]:
        name = local_name(element)
        if name in ("p", "h"):
            yield from self._paragraph(element)
        elif name == "list":
            yield from self._list(element)
        elif name == "table":
            yield self._table(element)
        elif name == "frame":
            yield from self._frame(element)
        elif name == "annotation":
            yield Block(annotation(element).strip())
        elif name == "control":
            yield Block(self._special(element) or "")
        elif name not in _NOT_SHOWN and element.get(f"{TEXT}display") != "none":
            yield from self.blocks(element)

    def _paragraph(self, element: Any, label: str = "", depth: int = 0) -> list[Block]:
        outer, self._asides = self._asides, []
        text = marked(self._styles.runs(element, special=self._special))
        asides, self._asides = self._asides, outer
        level = int(bool(self._styles.properties(element.get(f"{TEXT}style-name")).get("is-title")))
        if local_name(element) == "h":
            level = max(integer(element.get(f"{TEXT}outline-level"), 1), 1)
            if not label and element.get(f"{TEXT}is-list-header") != "true":
                label = self._outline.label(level, element.get(f"{TEXT}start-value"))
        if self._is_in_cell and level:
            level, label = 0, "" if label == "-" else label
        return [paragraph(text, heading=level, label=label, depth=depth), *asides]

    def _list(self, element: Any, outer: _List | None = None, level: int = 1) -> Iterator[Block]:
        name = element.get(f"{TEXT}style-name")
        if outer is None:
            counts: dict[int, int] = {}
            if earlier := element.get(f"{TEXT}continue-list"):
                counts = self._counts.get(earlier, counts)
            elif element.get(f"{TEXT}continue-numbering") == "true":
                counts = self._counts.get(name, counts)
            id = element.get("{http://www.w3.org/XML/1998/namespace}id")
            self._counts[id] = self._counts[name] = counts
            outer = _List(self._list_styles.get(name), counts)
        elif name in self._list_styles:
            outer = _List(self._list_styles[name], outer.counts)
        for item in element:
            is_counted = local_name(item) == "list-item"
            for child in item:
                if local_name(child) == "list":
                    yield from self._list(child, outer, level + 1)
                elif is_counted and local_name(child) in ("p", "h"):
                    label = outer.label(level, item.get(f"{TEXT}start-value"))
                    yield from self._paragraph(child, label, level - 1)
                    is_counted = False
                else:
                    yield from self._block(child)

    def _special(self, element: Any) -> str | None:
        """The text that stands in a paragraph for a note, a form's field or a drawing."""
        name = local_name(element)
        if name == "note":
            mark = f"[^{element.findtext(f'{TEXT}note-citation') or ''}]"
            body = joined(self.blocks(element.iterchildren(f"{TEXT}note-body")))
            self._asides.append(Block(f"{mark}: {body}"))
            return mark
        if name == "control":
            control = self._controls.get(element.get(f"{DRAW}control"), {})
            if len(control.keys()) and local_name(control) in ("checkbox", "radio"):
                states = control.get(f"{FORM}current-state"), control.get(f"{FORM}current-selected")
                box = check_box("checked" in states or "true" in states)
                return f"{box} {control.get(f'{FORM}label', '')} "
            return str(control.get(f"{FORM}current-value") or control.get(f"{FORM}value", ""))
        if name == "fieldmark" and "CHECKBOX" in "".join(element.values()):
            return check_box(any("true" in parameter.values() for parameter in element))
        if not element.tag.startswith(DRAW):
            return None
        blocks = list(self._block(element))
        if element.get(f"{TEXT}anchor-type") == "as-char" and "\n" not in (text := joined(blocks)):
            return text
        self._asides += blocks
        return ""

    def _frame(self, frame: Any) -> Iterator[Block]:
        """Its first child is its content. An image after that is only a preview of it."""
        content = next((child for child in frame if not child.tag.startswith(_SVG)), None)
        if content is None:
            return
        name = local_name(content)
        if name.startswith("object"):
            yield Block(self._object(content))
        elif name == "image":
            load = partial(self._archive.read, content.get(_LINK, ""))
            self.pictures.add(_length(frame, "width") * _length(frame, "height"), load)
            yield Block(frame.findtext(f"{_SVG}desc") or frame.findtext(f"{_SVG}title") or "")
        else:
            yield from self._block(content)

    def _object(self, element: Any) -> str:
        """An equation, or the table of a chart or a sheet."""
        path = posixpath.normpath(f"{element.get(_LINK, '')}/content.xml")
        is_stored = path in self._archive.NameToInfo
        if is_stored and path in self._objects:
            # Each is read once, since one may refer to itself.
            return ""
        self._objects.add(path)
        root = parse_xml(self._archive.read(path)) if is_stored else element
        if (equation := next(root.iter("{*}math"), None)) is not None:
            return from_mathml(equation)
        text = joined(self.blocks(root.iter(f"{OFFICE}body")))
        self.pictures.unread_objects += not text
        return text

    def _table(self, element: Any) -> Block:
        was_in_cell, self._is_in_cell = self._is_in_cell, True
        rows = []
        for row in _rows(element):
            cells: list[Spanning] = []
            for cell in row.iterchildren(f"{TABLE}table-cell"):
                text = " ".join(joined(self.blocks(cell)).split())
                height, width = number_of(cell, "rows-spanned"), number_of(cell, "columns-spanned")
                cells += self._repeated(Spanning(text, height, width), cell, "columns")
            rows += self._repeated(cells, row, "rows")
        self._is_in_cell = was_in_cell
        return Block(merged_table(rows, is_nested=was_in_cell))

    def _repeated(self, item: T, element: Any, way: str) -> list[T]:
        """A sheet repeats its empty last cell or row up to its very edge."""
        items, times = [item], min(number_of(element, f"{way}-repeated"), _MAX_REPEATS)
        if times > 1:
            self._room -= times * len(repr(items))
            if self._room < 0:
                raise OverflowError("its cells are repeated too often")
        return items * times


def _rows(parent: Any) -> Iterator[Any]:
    for child in parent:
        yield from [child] if local_name(child) == "table-row" else _rows(child)


def _length(element: Any, name: str) -> float:
    """In centimetres."""
    found = _LENGTH.fullmatch(element.get(_SVG + name, ""))
    return float(found[1]) * _CENTIMETRES[found[2]] if found else 0
