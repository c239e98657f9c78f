"""HTML as Markdown, for web pages, mail and documents.

Strangers write pages and mail, so time and memory must grow only in step with their size. Whatever
a reader would not see, such as a script, is left out.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any
from urllib.parse import urljoin

from retinue._support.equations import from_mathml
from retinue._support.html_parsing import Styles, parse_page
from retinue._support.markdown import Spanning, merged_table, unmerged
from retinue._support.marks import check_box, lowered, numeral, raised, struck
from retinue.errors import ToolError

MAX_ELEMENTS = 150_000

_BLOCKS = {
    *("html", "body", "p", "div", "section", "article", "main", "aside", "header", "footer"),
    *("blockquote", "figure", "figcaption", "form", "fieldset", "legend", "details", "summary"),
    *("address", "center", "hr", "li", "dl", "dt", "dd"),
    *("caption", "thead", "tbody", "tfoot", "tr", "td", "th"),
}
# Any unknown tag is inline too. These are the commonest, and are recognised first for speed.
_INLINE = {"a", "span", "b", "strong", "i", "em", "code"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_CONTROLS = {"input", "select", "textarea", "button"}
_MARKS = {
    **dict.fromkeys(("b", "strong"), "**"),
    **dict.fromkeys(("i", "em"), "*"),
    **dict.fromkeys(("code", "kbd", "samp"), "`"),
}
_WRITTEN_AS: dict[str, Callable[[str], str]] = {
    "struck": struck,
    "raised": raised,
    "lowered": lowered,
}
_INTEGER = re.compile(r"\s*([-+]?[0-9]{1,9})")
_MAX_INDENTS = 12


def plain_markdown(html: str) -> tuple[str, str]:
    """A document's title, and its text to be searched: no links, emphasis or navigation."""
    roots = parse_page(html)
    return _title(roots), _joined(map(_PlainWriter(Styles(roots)).write, roots))


def rich_markdown(html: str, url: str = "", *, without: Collection[str] = ()) -> tuple[str, str]:
    """A page's title, and its text for a model to read: with links, and navigation last.

    Args:
        url: Where the page is, so that its links can be made absolute.
        without: Tags to leave out, as in `img`, and classes, as in `.signature`.
    """
    try:
        roots = parse_page(html)
        base = absolute(url, roots[0].xpath("string(//base/@href)")) if roots else url
        writer = _RichWriter(Styles(roots), base, without)
        # Each menu is added to the list as the writer passes over it, and so is written last.
        text = _joined(map(writer.write, chain(roots, writer.menus)))
    except RecursionError:
        raise ToolError("The page is nested too deeply.") from None
    if writer.room < 0:
        text = f"[Only the first {MAX_ELEMENTS:,} elements of the page are shown.]\n\n{text}"
    return _title(roots), text


def tables_in(html: str) -> list[list[list[str]]]:
    """The rows of each of a page's tables of data."""
    roots = parse_page(html)
    tables = [found for root in roots for found in root.iter("table") if not _is_layout(found)]
    return [unmerged(rows) for rows in map(_PlainWriter(Styles(roots)).take_rows, tables) if rows]


def absolute(base: str, link: str) -> str:
    """Where a link leads; empty if it is malformed."""
    with suppress(ValueError):
        return urljoin(base, link.strip())
    return ""


def _title(roots: list[Any]) -> str:
    return " ".join(roots[0].findtext("head/title", "").split()) if roots else ""


class _Block(str):
    """Finished text that stands apart from its neighbours."""


class _PlainWriter:
    """Walks a page once. Each element gives pieces, which are blocks or text within a line."""

    def __init__(self, styles: Styles) -> None:
        self.room = sys.maxsize
        self._styles = styles
        self._effect: Callable[[Any, Any], str] = styles.effect
        self._is_in_cell = False

    def write(self, element: Any) -> str:
        """An element's content, as paragraphs."""
        if len(element):
            return _written(self._content(element))
        return " ".join((element.text or "").split())

    def _content(self, parent: Any) -> list[str]:
        pieces = [text.replace("\n", " ")] if (text := parent.text) else []
        for element in parent:
            self.room -= 1
            if self.room < 0:
                break
            tag = element.tag
            if not (effect := self._effect(element, tag)):
                pieces += self._pieces(element, tag)
            elif effect != "hidden":
                pieces += self._with_effect(element, tag, effect)
            if text := element.tail:
                pieces.append(text.replace("\n", " "))
        return pieces

    def _with_effect(self, element: Any, tag: str, effect: str) -> list[str]:
        pieces = self._pieces(element, tag)
        if effect == "apart":
            return [" ", *pieces, " "]
        if not effect or any(isinstance(piece, _Block) for piece in pieces):
            return [type(p)(struck(p)) for p in pieces] if effect == "struck" else pieces
        text = "".join(pieces)
        if effect == "struck":
            return [struck(text)]
        if effect == "raised" and _is_footnote_mark(element):
            return [f"[^{''.join(element.itertext()).strip(' []')}]"]
        return [(raised if effect == "raised" else lowered)(text, element.tail or "")]

    def _pieces(self, element: Any, tag: str) -> list[str]:
        if tag in _INLINE:
            return self._content(element)
        if tag in _BLOCKS:
            return [_Block(self.write(element))]
        if tag == "br":
            return ["\n"]
        if tag == "img":
            return [f" {element.get('alt', '')} "]
        if tag == "nav":
            return []
        if tag == "pre":
            return [_Block(_fenced("".join(self._verbatim(element))))]
        if tag in _HEADINGS:
            title = self._line(element).rstrip("¶\u200b ")
            return [_Block(f"{'#' * int(tag[1])} {title}" if title else "")]
        if tag in ("ul", "ol") and _may_indent(element):
            return [_Block(self._list(element))]
        if tag == "table" and not _is_layout(element):
            grid = merged_table(self.take_rows(element), is_nested=self._is_in_cell)
            # What is left once the cells are taken, such as a caption, goes above the table.
            return [_Block(self.write(element)), _Block(grid)]
        if tag in ("ul", "ol", "table"):
            return [_Block(self.write(element))]
        if tag in _CONTROLS:
            return [" ", *self._control(element, tag), " "]
        if tag == "math" or tag.endswith(":math"):
            return [from_mathml(element)]
        if tag == "svg":
            return [f" {' '.join(text.itertext())} " for text in element.iter("text")]
        if tag == "q":
            return ["“", *self._content(element), "”"]
        return self._content(element)

    def _verbatim(self, parent: Any) -> Iterator[str]:
        """Text with its spaces and line breaks as they are."""
        yield parent.text or ""
        for element in parent:
            effect = self._effect(element, element.tag)
            if element.tag == "br":
                yield "\n"
            elif effect != "hidden":
                text = "".join(self._verbatim(element)) if len(element) else element.text or ""
                yield _WRITTEN_AS[effect](text) if effect in _WRITTEN_AS else text
            yield element.tail or ""

    def _line(self, element: Any) -> str:
        return " ".join(self.write(element).split())

    def _control(self, element: Any, tag: str) -> list[str]:
        """What a form's field has been filled in with."""
        if tag == "select":
            options = list(element.iter("option"))
            chosen = [option for option in options if "selected" in option.attrib]
            is_list = "multiple" in element.attrib
            return [", ".join(map(self._line, chosen if chosen or is_list else options[:1]))]
        if tag != "input":
            return self._content(element)
        kind = element.get("type", "").lower()
        if kind in ("checkbox", "radio"):
            return [check_box("checked" in element.attrib)]
        return [] if kind in ("hidden", "password") else [element.get("value", "")]

    def _list(self, element: Any) -> str:
        step = -1 if "reversed" in element.attrib else 1
        number = _number(element, "start", 1 if step > 0 else len(element.findall("li")))
        style = self._styles.numbering(element)
        lines = [" ".join((element.text or "").split())]
        for child in element:
            self.room -= 1
            if self.room < 0:
                break
            if (effect := self._effect(child, child.tag)) != "hidden":
                is_item = child.tag == "li"
                if is_item and not effect:
                    text = self.write(child)
                else:
                    text = _written(self._with_effect(child, child.tag, effect))
                text = text.replace("\n\n", "\n").replace("\n", "\n  ")
                if child.tag in ("ul", "ol"):
                    # Editors put a nested list beside its item, and it takes no number.
                    lines.append(text and f"  {text}")
                elif is_item or text:
                    number = _number(child, "value", number)
                    mark = f"{numeral(number, style)}. " if element.tag == "ol" else "- "
                    lines.append(text and mark + text)
                    number += step
            lines.append(" ".join((child.tail or "").split()))
        return "\n".join(filter(None, lines))

    def take_rows(self, element: Any) -> list[list[Spanning]]:
        """The text of a table's cells, which are left empty."""
        rows = [row for row in element.iter("tr") if self._is_shown_within(row, element)]
        # A footer may be written before the body, and is shown after it.
        rows.sort(key=lambda row: row.getparent().tag == "tfoot")
        was_in_cell, self._is_in_cell = self._is_in_cell, True
        grid = [self._take_cells(row, len(rows)) for row in rows]
        self._is_in_cell = was_in_cell
        return grid

    def _take_cells(self, row: Any, height: int) -> list[Spanning]:
        cells = []
        is_struck = any(self._effect(part, "tr") == "struck" for part in (row, row.getparent()))
        for cell in list(row.iterchildren("td", "th")):
            self.room -= 1
            if self.room > 0 and (effect := self._effect(cell, "td")) != "hidden":
                text = self._line(cell)
                text = struck(text) if is_struck or effect == "struck" else text
                rows = _number(cell, "rowspan", 1) or height
                cells.append(Spanning(text, rows, _number(cell, "colspan", 1)))
            if cell.tail and not cell.tail.isspace():
                cell.clear(keep_tail=True)
            else:
                row.remove(cell)
        return cells

    def _is_shown_within(self, row: Any, table: Any) -> bool:
        """Whether a row is shown, and is not one of a table inside this one."""
        while row.tag != "table" and self._effect(row, row.tag) != "hidden":
            row = row.getparent()
        return row is table


class _RichWriter(_PlainWriter):
    """Adds links, images, emphasis and quotations, and stops after `MAX_ELEMENTS`."""

    def __init__(self, styles: Styles, base: str, without: Collection[str]) -> None:
        super().__init__(styles)
        self.room = MAX_ELEMENTS
        self.menus: list[Any] = []
        self._base = base
        self._without = frozenset(without)
        if without:
            self._effect = self._effect_or_left_out

    def _effect_or_left_out(self, element: Any, tag: Any) -> str:
        names = [tag, *(f".{name}" for name in element.get("class", "").split())]
        return self._styles.effect(element, tag) if self._without.isdisjoint(names) else "hidden"

    def _pieces(self, element: Any, tag: str) -> list[str]:
        if tag == "a" and (target := self._target(element.get("href"))):
            picture = element.find(".//img") if "img" in self._without else None
            if picture is not None and not picture.tail and not element.text:
                # The picture is left out, and may be all that there is to click on.
                picture.tail = picture.get("alt") or target
            return self._marked(element, "[", f"]({target})", otherwise=f"<{target}>")
        if tag == "img" and (target := self._target(element.get("src"))):
            return [f"![{' '.join(element.get('alt', '').split())}]({target})"]
        if tag in _MARKS:
            return self._marked(element, _MARKS[tag], _MARKS[tag])
        if tag == "blockquote" and _may_indent(element):
            lines = self.write(element).splitlines()
            return [_Block("\n".join(f"> {line}".rstrip() for line in lines))]
        if tag == "nav":
            self.menus.append(element)
        if tag == "hr":
            return [_Block("---")]
        return super()._pieces(element, tag)

    def _target(self, link: str | None) -> str:
        target = absolute(self._base, link) if link else ""
        return target if target.startswith(("http:", "https:", "mailto:", "tel:")) else ""

    def _marked(self, element: Any, before: str, after: str, otherwise: str = "") -> list[str]:
        """Content between two marks. They cannot enclose blocks, so those get `otherwise`."""
        pieces = self._content(element)
        text = "".join(pieces)
        words = text.strip()
        if not words or any(isinstance(piece, _Block) for piece in pieces):
            return [*pieces, otherwise] if words else pieces
        marked = otherwise if otherwise == f"<{words}>" else before + words + after
        return [text.replace(words, marked, 1)]


def _written(pieces: list[str]) -> str:
    blocks: list[str] = []
    inline: list[str] = []
    for piece in pieces:
        if isinstance(piece, _Block):
            blocks += [_paragraph(inline), piece] if inline else [piece]
            inline = []
        elif inline or not piece.isspace():
            inline.append(piece)
    return _joined([*blocks, _paragraph(inline)]) if blocks else _paragraph(inline)


def _paragraph(pieces: list[str]) -> str:
    """Text with single spaces, and with only the line breaks that <br> made."""
    text = "".join(pieces).strip()
    if "\n" not in text:
        return " ".join(text.split())
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def _may_indent(element: Any) -> bool:
    """Each level of a list or a quotation lengthens every line inside it, so levels are capped."""
    return len(list(element.iterancestors("ul", "ol", "blockquote"))) < _MAX_INDENTS


def _is_layout(element: Any) -> bool:
    """Whether a table only arranges the page, and holds no rows of data."""
    if next(element.iterdescendants("table", "h1", "h2"), None) is None:
        return False
    first = next(element.iter("tr"), ())
    return len(first) < 2 or any(cell.tag != "th" for cell in first)


def _is_footnote_mark(element: Any) -> bool:
    """Whether a superscript is a short link to a place in the document."""
    links = chain([element.getparent()], islice(element.iter("a"), 3))
    is_link = any("#" in link.get("href", "") for link in links)
    return is_link and 0 < len("".join(islice(element.itertext(), 20)).strip(" []")) < 5


def _fenced(code: str) -> str:
    code = code.strip("\n")
    fence = "~~~~" if "```" in code else "```"
    return f"{fence}\n{code}\n{fence}" if code.strip() else ""


def _number(element: Any, attribute: str, default: int) -> int:
    value = element.get(attribute)
    found = value and _INTEGER.match(value)
    return int(found[1]) if found else default
