"""PowerPoint presentations, read from their XML."""

import io
from collections.abc import Iterator
from typing import Any, TypeAlias

from retinue._support.archives import open_archive
from retinue._support.decoding import UnreadableFile
from retinue._support.equations import from_omml, local_name
from retinue._support.markdown import Spanning, merged_table
from retinue._support.marks import PLAIN, Look, comment, marked, numeral
from retinue._support.parts import RELATIONSHIP, Part, integer
from retinue.rag.documents import Document
from retinue.rag.extractors.drawings import chosen, drawing_texts
from retinue.rag.extractors.pictures import Pictures, presentation

_Position: TypeAlias = tuple[int, int]

_SHAPES = ("sp", "grpSp", "graphicFrame", "pic", "cxnSp")
_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def read_slides(data: bytes, name: str) -> Document:
    reader = _Reader()
    with open_archive(io.BytesIO(data), name) as archive:
        mains = Part(archive).of_kind("officeDocument")
        if not mains or local_name(root := mains[0].xml()) != "presentation":
            raise UnreadableFile(name, "it is not a PowerPoint presentation")
        ids = (listed.get(f"{RELATIONSHIP}id") for listed in root.iterfind("{*}sldIdLst/{*}sldId"))
        slides = [reader.slide(mains[0].related(id)) for id in dict.fromkeys(ids)]
        return presentation(name, slides, reader.pictures)


class _Reader:
    def __init__(self) -> None:
        self.pictures = Pictures()
        self._layouts: dict[str, dict[str, _Position]] = {}

    def slide(self, part: Part) -> tuple[str, list[str]]:
        """A slide's title, and its other texts from top to bottom."""
        self.pictures.slide += 1
        root = part.xml()
        shapes = _shapes(root.find("{*}cSld/{*}spTree"))
        titles = [shape for shape in shapes if _role(shape).get("type") in ("title", "ctrTitle")]
        texts = ["(This slide is hidden.)"] if root.get("show") in ("0", "false") else []
        texts += self._texts([shape for shape in shapes if shape not in titles[:1]], part)
        for notes in part.of_kind("notesSlide"):
            bodies = (s for s in notes.xml().iter("{*}sp") if _role(s).get("type") == "body")
            texts += (f"Notes: {text}" for text in map(_text, bodies) if text)
        for comments in part.of_kind("comments"):
            for found in comments.xml().iter("{*}text", "{*}txBody"):
                texts.append(comment("".join(found.itertext())).strip())
        return _text(titles[0]) if titles else "", texts

    def _texts(self, shapes: list[Any], part: Part) -> Iterator[str]:
        for shape in sorted(shapes, key=lambda shape: self._position(shape, part)):
            if local_name(shape) == "grpSp":
                yield from self._texts(_shapes(shape), part)
            elif local_name(shape) == "sp":
                yield _text(shape)
            elif (grid := shape.find(".//{*}tbl")) is not None:
                yield merged_table([_cells(row) for row in grid.iterchildren("{*}tr")])
            else:
                yield from drawing_texts(shape, part, self.pictures)
                yield from (found.get("descr", "") for found in shape.iterfind("*/{*}cNvPr"))

    def _position(self, shape: Any, part: Part) -> _Position:
        """A placeholder that was never moved stands where its layout or master has it."""
        if own := _own_position(shape):
            return own
        role = _role(shape)
        for kind, key in ("slideLayout", "idx"), ("slideMaster", "type"):
            part = next(iter(part.of_kind(kind)), part)
            if part.path not in self._layouts:
                placed = ((_role(s), _own_position(s)) for s in part.xml().iter("{*}sp"))
                self._layouts[part.path] = {r.get(key): at for r, at in placed if at and r}
            if found := self._layouts[part.path].get(role.get(key, "body")):
                return found
        return 0, 0


def _shapes(parent: Any) -> list[Any]:
    shapes = []
    for child in () if parent is None else parent:
        if local_name(child) == "AlternateContent":
            shapes += _shapes(chosen(child))
        elif local_name(child) in _SHAPES:
            shapes.append(child)
    return shapes


def _role(shape: Any) -> Any:
    """The attributes that say which placeholder a shape is."""
    found = shape.find("*/{*}nvPr/{*}ph")
    return {} if found is None else found.attrib


def _own_position(shape: Any) -> _Position | None:
    offset = next(shape.iter("{*}off"), None)
    return None if offset is None else (integer(offset.get("y")), integer(offset.get("x")))


def _cells(row: Any) -> list[Spanning]:
    return [
        Spanning(_text(cell), integer(cell.get("rowSpan"), 1), integer(cell.get("gridSpan"), 1))
        for cell in row.iterchildren("{*}tc")
        if not {cell.get("hMerge"), cell.get("vMerge")} & {"1", "true"}
    ]


def _text(shape: Any) -> str:
    lines = []
    counts: dict[int, int] = {}
    for paragraph in shape.iterfind("{*}txBody/{*}p"):
        if text := marked(_runs(paragraph)).strip():
            lines.append(_label(paragraph.find("{*}pPr"), counts) + text)
    return "\n".join(lines)


def _label(properties: Any, counts: dict[int, int]) -> str:
    """An item's number. Any other paragraph at its depth or above starts the count again."""
    depth = 0 if properties is None else integer(properties.get("lvl"))
    numbered = None if properties is None else properties.find("{*}buAutoNum")
    for deeper in [at for at in counts if at > depth or (at == depth and numbered is None)]:
        del counts[deeper]
    if numbered is None:
        return ""
    counts[depth] = counts.get(depth, integer(numbered.get("startAt"), 1) - 1) + 1
    scheme = numbered.get("type", "")
    number = numeral(counts[depth], _NUMERALS.get(scheme[:7], "1"))
    if scheme.endswith("ParenBoth"):
        return f"({number}) "
    return f"{number}) " if scheme.endswith("ParenR") else f"{number}. "


def _runs(parent: Any) -> Iterator[tuple[str, Look]]:
    for child in parent:
        name = local_name(child)
        if name in ("r", "fld"):
            properties: Any = next(child.iterchildren("{*}rPr"), {})
            rise = integer(properties.get("baseline", "").removesuffix("%"))
            is_struck = properties.get("strike", "noStrike") != "noStrike"
            yield child.findtext("{*}t") or "", Look(is_struck, (rise > 0) - (rise < 0))
        elif name == "br":
            yield "\n", PLAIN
        elif name == "m":
            yield from_omml(child), PLAIN
        elif name == "AlternateContent":
            yield from _runs(chosen(child))
