"""Word documents."""

from collections.abc import Iterator
from copy import copy
from itertools import chain
from typing import Any

from retinue import ToolError, tool
from retinue.tools.documents.blocks import Block, Span, parse_blocks
from retinue.tools.documents.extraction import document_text
from retinue.tools.documents.replacing import replace_everywhere
from retinue.tools.support.limited import limited
from retinue.tools.support.office import check_unpacked_size
from retinue.tools.support.output import page
from retinue.tools.support.toolkit import check_suffix
from retinue.tools.support.types import Offset
from retinue.tools.support.workspace import InFolder

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


class Word(InFolder):
    """Reads, makes and fills in .docx documents."""

    requires = ("office", "docx")

    @tool(effect="read", untrusted=True)
    @limited(60, "docx")
    def word_read(self, path: str, offset: Offset = 0) -> str:
        """Read a Word document's text and tables."""
        return page(document_text(self.workspace.file(path)), offset)

    @tool
    @limited(30, "docx")
    def word_create(self, path: str, markdown: str) -> str:
        """Create a Word document from Markdown, with headings, lists, tables and code."""
        import docx

        check_suffix(path, ".docx")
        if not markdown.strip():
            raise ToolError("The document would be empty.")
        document = docx.Document()
        for block in parse_blocks(markdown):
            _add(document, block)
        with self.workspace.writing(path) as draft:
            document.save(str(draft))
        return f"Wrote {path}."

    @tool
    @limited(60, "docx")
    def word_replace(self, path: str, replacements: dict[str, str], to: str) -> str:
        """Save a copy of a Word document with text replaced, keeping its formatting.

        Args:
            replacements: Each old text and its new one, such as {"[name]": "Ann"}.
        """
        import docx
        from docx.opc.constants import CONTENT_TYPE
        from docx.opc.part import PartFactory, XmlPart

        check_suffix(to, ".docx")
        # The library leaves these parts unparsed. The change lasts only in the helper process.
        for notes in (CONTENT_TYPE.WML_FOOTNOTES, CONTENT_TYPE.WML_ENDNOTES):
            PartFactory.part_type_for.setdefault(notes, XmlPart)
        document = docx.Document(str(check_unpacked_size(self.workspace.file(path))))
        paragraphs = list(_runs_by_paragraph(document))
        report = replace_everywhere(paragraphs, replacements)
        for text in chain.from_iterable(paragraphs):
            _break_lines(text)
        with self.workspace.writing(to) as draft:
            document.save(str(draft))
        return f"Wrote {to}. {report}"


def _runs_by_paragraph(document: Any) -> Iterator[list[Any]]:
    """The text elements of the body, tables, text boxes, headers, footers and notes."""
    for part in document.part.package.iter_parts():
        if hasattr(part, "element"):
            for paragraph in part.element.iter(f"{_WORD}p"):
                # A text box inside this paragraph has paragraphs of its own.
                texts = [
                    text
                    for text in paragraph.iter(f"{_WORD}t")
                    if next(text.iterancestors(paragraph.tag)) is paragraph
                ]
                for text in texts:
                    text.text = text.text or ""
                    text.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
                yield texts


def _break_lines(text: Any) -> None:
    """Word shows a line end inside a text element as a space."""
    text.text, *lines = text.text.split("\n")
    for line in reversed(lines):
        following = copy(text)
        following.text = line
        text.addnext(following)
        text.addnext(text.makeelement(f"{_WORD}br"))


def _add(document: Any, block: Block) -> None:
    if block.kind == "table":
        grid = document.add_table(0, len(block.rows[0]), "Table Grid")
        for row in block.rows:
            for cell, spans in zip(grid.add_row().cells, row, strict=True):
                _write(cell.paragraphs[0], spans)
    elif block.kind == "heading":
        _write(document.add_heading(level=block.level), block.spans)
    elif block.kind == "item":
        depth = f" {min(block.level + 1, 3)}" if block.level else ""
        if block.number is None:
            _write(document.add_paragraph(style=f"List Bullet{depth}"), block.spans)
        else:
            # Word's own numbering would run on from one list into the next.
            _write(document.add_paragraph(f"{block.number}.\t", f"List{depth}"), block.spans)
    else:
        _write(document.add_paragraph(), block.spans)


def _write(paragraph: Any, spans: list[Span]) -> None:
    for span in spans:
        run = paragraph.add_run(span.text)
        run.bold, run.italic = span.bold or None, span.italic or None
        if span.code:
            run.font.name = "Consolas"
