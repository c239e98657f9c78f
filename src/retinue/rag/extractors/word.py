"""Word documents, read from their XML.

The converters that exist lose what changes a text's meaning: the numbers of clauses, equations,
or superscripts.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from retinue._support.archives import open_archive
from retinue._support.decoding import UnreadableFile
from retinue._support.equations import from_omml, local_name
from retinue._support.markdown import SpanningRows, merged_table
from retinue._support.marks import PLAIN, RISES, Look, check_box, comment, marked, numeral
from retinue._support.parts import RELATIONSHIP, Part, integer
from retinue.rag.documents import Document
from retinue.rag.extractors.drawings import chosen, drawing_texts
from retinue.rag.extractors.layout import Block, joined, paragraph
from retinue.rag.extractors.pictures import Pictures, text_document
from retinue.rag.extractors.registry import extract_bytes
from retinue.rag.extractors.symbols import as_drawn, symbol_of_field
from retinue.rag.extractors.word_styles import (
    Numbering,
    Styles,
    W,
    is_on,
    paragraph_properties,
    run_properties,
    value_of,
)

_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOT_SHOWN = {"del", "moveFrom", "rt", "pPr", "sdtPr", "tblPr", "trPr", "tcPr", "sectPr"}
_LONGEST_CODE = 200


def read_word(data: bytes, name: str) -> Document:
    with open_archive(io.BytesIO(data), name) as archive:
        mains = Part(archive).of_kind("officeDocument") or [Part(archive, "word/document.xml")]
        root = mains[0].xml()
        if root.tag != f"{W}document":
            raise UnreadableFile(name, "it is not a Word document")
        reader = _Reader(mains[0])
        body = joined(reader.blocks(root))
        if reader.is_in_code():
            reader.warnings.append("a field is never closed, and the text after it was left out")
        return text_document(name, body, reader.margin, reader.pictures, reader.warnings)


@dataclass
class _Field:
    """A field's code comes first and is not shown. Its result follows."""

    shows_result: bool = False
    is_replaced: bool = False
    is_in_code: bool = False
    code: str = ""


class _Reader:
    """Walks a document once, in order, since numbers and fields run on across paragraphs."""

    def __init__(self, main: Part) -> None:
        self.pictures = Pictures()
        self.warnings: list[str] = []
        self._main = self._part = main
        self._styles = Styles(next((part.xml() for part in main.of_kind("styles")), None))
        self._numbering: Numbering | None = None
        self._notes: dict[str, dict[str, tuple[Part, Any]]] = {}
        self._counts = {"footnote": 0, "endnote": 0}
        self._fields: list[_Field] = []
        # Text boxes and notes, which are written after the paragraph that they belong to.
        self._asides: list[Block] = []
        self._is_in_cell = False

    def margin(self, kind: str) -> list[str]:
        """The text of each `header` or `footer`."""
        return [self._text_in(part, part.xml()) for part in self._main.of_kind(kind)]

    def _text_in(self, part: Part, element: Any) -> str:
        outer = self._part, self._fields
        self._part, self._fields = part, []
        text = joined(self.blocks(element))
        self._part, self._fields = outer
        return text

    def blocks(self, parent: Any) -> Iterator[Block]:
        for element in parent:
            name = local_name(element)
            if name == "p":
                yield from self._paragraph(element)
            elif name == "tbl":
                yield self._table(element)
            elif name == "altChunk":
                yield self._inserted_file(element)
            elif name == "AlternateContent":
                yield from self.blocks(chosen(element))
            elif name in ("oMath", "oMathPara"):
                yield Block(from_omml(element))
            elif name not in _NOT_SHOWN:
                yield from self.blocks(element)

    def _paragraph(self, element: Any) -> list[Block]:
        own = element.find(f"{W}pPr")
        properties = paragraph_properties(own)
        properties = self._styles.properties(properties.get("pStyle", "")) | properties
        outer, self._asides = self._asides, []
        text = marked(self._runs(element, properties))
        asides, self._asides = self._asides, outer
        label, depth = "", 0
        is_gone = not text and any(value_of(own, f"rPr/{how}") for how in ("del", "moveFrom"))
        if "numId" in properties and not is_gone:
            if self._numbering is None:
                parts = self._main.of_kind("numbering")
                self._numbering = Numbering(parts[0].xml() if parts else None)
            label, depth = self._numbering.label(properties)
        level = integer(properties.get("outlineLvl"), 9)
        heading = level + 1 if 0 <= level < 9 and not self._is_in_cell else 0
        return [paragraph(text, heading=heading, label=label, depth=depth), *asides]

    def _runs(self, parent: Any, inherited: dict[str, str]) -> Iterator[tuple[str, Look]]:
        for element in parent:
            name = local_name(element)
            if name == "r":
                yield from self._run(element, inherited)
            elif name in ("oMath", "oMathPara"):
                yield from_omml(element), PLAIN
            elif name == "AlternateContent":
                yield from self._runs(chosen(element), inherited)
            elif name == "sdt" and (box := element.find("{*}sdtPr/{*}checkbox")) is not None:
                states = box.find("{*}checked")
                is_ticked = states is not None and all(map(is_on, states.values()))
                yield check_box(is_ticked), PLAIN
            elif name not in _NOT_SHOWN:
                yield from self._runs(element, inherited)

    def _run(self, run: Any, properties: dict[str, str]) -> Iterator[tuple[str, Look]]:
        if len(run) and run[0].tag == f"{W}rPr":
            own = run_properties(run[0])
            properties = properties | self._styles.properties(own.get("style", "")) | own
        if is_on(properties.get("vanish")):
            for mark in run.iterchildren(f"{W}fldChar"):
                self._field_mark(mark)
            return
        is_struck = is_on(properties.get("strike")) or is_on(properties.get("dstrike"))
        look = Look(is_struck, RISES.get(properties.get("vertAlign", ""), 0))
        for child in run:
            name = local_name(child)
            if name == "fldChar":
                yield self._field_mark(child), PLAIN
            elif self.is_in_code():
                if name == "instrText" and len(self._fields[-1].code) < _LONGEST_CODE:
                    self._fields[-1].code += child.text or ""
            elif name == "t":
                text = (child.text or "").replace("\n", " ")
                yield as_drawn(text, properties.get("font", "")), look
            elif name in _CHARACTERS:
                yield _CHARACTERS[name], look
            elif name == "ruby":
                yield from self._runs(child, properties)
            elif name != "rPr":
                yield self._special(child, name), PLAIN

    def is_in_code(self) -> bool:
        return bool(self._fields) and (
            self._fields[-1].is_in_code or not self._fields[-1].shows_result
        )

    def _special(self, element: Any, name: str) -> str:
        """The text that stands for a symbol, a note, a comment or a drawing."""
        if name == "sym":
            code = chr(int(element.get(f"{W}char", "20"), 16))
            return as_drawn(code, element.get(f"{W}font", ""))
        if name in ("footnoteReference", "endnoteReference"):
            kind = name.removesuffix("Reference")
            self._counts[kind] += 1
            mark = f"[^{numeral(self._counts[kind], '1' if kind == 'footnote' else 'i')}]"
            if note := self._take_note(kind, element):
                self._asides.append(Block(f"{mark}: {self._text_in(*note)}"))
            return mark
        if name == "commentReference" and (note := self._take_note("comment", element)):
            return comment(self._text_in(*note), note[1].get(f"{W}author", ""))
        if name == "AlternateContent":
            return "".join(self._special(child, local_name(child)) for child in chosen(element))
        return self._drawing(element) if name in ("drawing", "pict", "object") else ""

    def _take_note(self, kind: str, reference: Any) -> tuple[Part, Any] | None:
        """Each note is given once, so that one that refers to itself comes to an end."""
        if kind not in self._notes:
            parts = self._main.of_kind(f"{kind}s")
            self._notes[kind] = {n.get(f"{W}id"): (part, n) for part in parts for n in part.xml()}
        return self._notes[kind].pop(reference.get(f"{W}id"), None)

    def _drawing(self, element: Any) -> str:
        while (box := next(element.iter(f"{W}txbxContent"), None)) is not None:
            self._asides.append(Block(self._text_in(self._part, box)))
            box.getparent().remove(box)
        self._asides += map(Block, drawing_texts(element, self._part, self.pictures))
        # WordArt, such as a watermark, keeps its text in an attribute.
        labels = [found.get("string") for found in element.iter("{*}textpath")]
        labels += [found.get("descr") for found in element.iter("{*}docPr")]
        return f" {' '.join(filter(None, labels))} " if any(labels) else ""

    def _field_mark(self, mark: Any) -> str:
        """Follow a field's start, middle and end. A form's box or list has no result to show."""
        kind = mark.get(f"{W}fldCharType")
        if kind == "begin":
            text = _form_value(mark.find(f"{W}ffData"))
            self._fields.append(_Field(is_replaced=bool(text), is_in_code=self.is_in_code()))
            return text
        if not self._fields:
            return ""
        field = self._fields[-1]
        text = "" if field.is_in_code else symbol_of_field(field.code)
        field.code = ""
        if kind == "separate":
            field.shows_result = not (field.is_replaced or text)
        else:
            self._fields.pop()
        return text

    def _table(self, element: Any) -> Block:
        was_in_cell, self._is_in_cell = self._is_in_cell, True
        grid = SpanningRows()
        for row in _children(element, "tr"):
            if value_of(row, "trPr/del"):
                continue
            grid.start_row(min(integer(value_of(row, "trPr/gridBefore")), 63))
            for cell in _children(row, "tc"):
                properties = cell.find(f"{W}tcPr")
                width = integer(value_of(properties, "gridSpan"), 1)
                text = " ".join(joined(self.blocks(cell)).split())
                is_covered = value_of(properties, "vMerge") not in (None, "restart")
                grid.add(text, width, joins="above" if is_covered else "")
        self._is_in_cell = was_in_cell
        return Block(merged_table(grid.rows, is_nested=was_in_cell))

    def _inserted_file(self, element: Any) -> Block:
        """Programs that generate documents put HTML or RTF in them, for Word to convert."""
        part = self._part.take(element.get(f"{RELATIONSHIP}id"))
        try:
            if not part.path:
                raise UnreadableFile("the file", "it is missing")
            inserted = extract_bytes(part.read(), part.path)
        except UnreadableFile as error:
            self.warnings.append(f"an inserted file was left out, as {error.reason}")
            return Block("")
        self.warnings += inserted.warnings
        return Block(inserted.text)


def _children(parent: Any, name: str) -> Iterator[Any]:
    """A table's rows or a row's cells, which content controls may wrap."""
    for child in parent:
        if local_name(child) == name:
            yield child
        elif local_name(child) in ("sdt", "sdtContent", "customXml"):
            yield from _children(child, name)


def _form_value(form: Any) -> str:
    if form is None:
        return ""
    if (box := form.find(f"{W}checkBox")) is not None:
        return check_box(is_on(value_of(box, "checked") or value_of(box, "default")))
    entries = [entry.get(f"{W}val", "") for entry in form.iter(f"{W}listEntry")]
    at = integer(value_of(form, "ddList/result") or value_of(form, "ddList/default"))
    return str(entries[at]) if 0 <= at < len(entries) else ""
