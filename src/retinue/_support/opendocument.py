"""The styles and the running text of OpenDocument files, for texts, slides and sheets alike."""

import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from retinue._support.decoding import FilePath, UnreadableFile
from retinue._support.equations import local_name
from retinue._support.marks import PLAIN, Look, comment
from retinue._support.parts import integer, parse_xml

_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:%s:1.0}"
OFFICE, TEXT, TABLE, STYLE, DRAW, PRESENTATION, FORM = (
    _NAMESPACE % name
    for name in ("office", "text", "table", "style", "drawing", "presentation", "form")
)
_CHARACTERS = {"s": " ", "tab": " ", "line-break": "\n"}
_NOT_SHOWN = ("ruby-text", "number", "script", "tracked-changes")
_MAX_INHERITANCE = 20


def check_unlocked(archive: zipfile.ZipFile, name: FilePath) -> None:
    manifest = "META-INF/manifest.xml"
    if manifest in archive.NameToInfo:
        if parse_xml(archive.read(manifest)).find(".//{*}encryption-data") is not None:
            raise UnreadableFile(name, "it is encrypted")


def shared_styles(archive: zipfile.ZipFile) -> list[Any]:
    """The root of `styles.xml`, if the file has one."""
    return [parse_xml(archive.read("styles.xml"))] if "styles.xml" in archive.NameToInfo else []


def number_of(element: Any, what: str) -> int:
    """A count of a table's row, column or cell, such as its `rows-spanned`."""
    return integer(element.get(f"{TABLE}number-{what}"), 1)


class Styles:
    """The styles of one file, and its text as they show it."""

    def __init__(self, *roots: Any) -> None:
        self._elements = {
            style.get(f"{STYLE}name"): style
            for root in roots
            for style in root.iter(f"{STYLE}style")
        }
        self._resolved: dict[str | None, dict[str, str]] = {None: {}}

    def properties(self, name: str | None, depth: int = 0) -> dict[str, str]:
        """A style's attributes and those of its text, by local name, with what it inherits."""
        if name not in self._resolved:
            found: dict[str, str] = {}
            if (style := self._elements.get(name)) is not None and depth < _MAX_INHERITANCE:
                found.update(self.properties(style.get(f"{STYLE}parent-style-name"), depth + 1))
                for element in style, *style.iterchildren(f"{STYLE}text-properties"):
                    found.update({key.rpartition("}")[2]: value for key, value in element.items()})
                found["is-title"] = "yes" if name == "Title" else found.get("is-title", "")
            self._resolved[name] = found
        return self._resolved[name]

    def look(self, name: str | None, outer: Look = PLAIN) -> Look:
        """How a style sets text, inside text that is set as `outer`."""
        properties = self.properties(name)
        lines = {properties.get(f"text-line-through-{what}") for what in ("style", "type")}
        if lines != {None}:
            outer = outer._replace(struck="none" not in lines)
        if position := properties.get("text-position", "").partition(" ")[0]:
            rise = -1 if position.startswith(("sub", "-")) else int(position.strip("0.%") != "")
            outer = outer._replace(rise=rise)
        return outer

    def runs(
        self, parent: Any, outer: Look = PLAIN, special: Callable[[Any], str | None] | None = None
    ) -> Iterator[tuple[str, Look]]:
        """A paragraph's text. `special` may give the text of an element, such as a footnote."""
        style = parent.get(f"{TEXT}style-name")
        if self.properties(style).get("display") == "none":
            return
        look = self.look(style, outer)
        yield (parent.text or "").replace("\n", " "), look
        for child in parent:
            name = local_name(child)
            if name in _CHARACTERS:
                yield _CHARACTERS[name], look
            elif name == "annotation":
                yield annotation(child), PLAIN
            elif special and (text := special(child)) is not None:
                yield text, PLAIN
            elif name not in _NOT_SHOWN:
                yield from self.runs(child, look, special)
            yield (child.tail or "").replace("\n", " "), look


def annotation(element: Any) -> str:
    lines = ("".join(paragraph.itertext()) for paragraph in element.iter(f"{TEXT}p"))
    return comment(" ".join(lines), element.findtext("{*}creator") or "")
