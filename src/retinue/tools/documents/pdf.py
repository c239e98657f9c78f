"""PDF files."""

import re
from typing import Any

from retinue import Attachment, ToolError, tool
from retinue.tools.documents.extraction import document_text
from retinue.tools.documents.typesetting import typeset
from retinue.tools.support.limited import limited
from retinue.tools.support.output import cell, listing, page, table
from retinue.tools.support.rendering import PageRenderer
from retinue.tools.support.toolkit import check_suffix
from retinue.tools.support.types import Offset, Position
from retinue.tools.support.workspace import InFolder

_RANGE = re.compile(r"\s*(\d+)\s*(?:-\s*(\d*)\s*)?")
_AROUND = 120


class PDF(InFolder):
    """Reads, searches, makes, splits and joins PDF files, and fills in their forms."""

    requires = ("office", "pypdf", "pypdfium2", "reportlab")

    @tool(effect="read", untrusted=True)
    @limited(120)
    def pdf_read(self, path: str, offset: Offset = 0) -> str:
        """Read a PDF's text and tables. For a scan or a figure, use pdf_view_page.

        Args:
            offset: The character to begin at.
        """
        return page(document_text(self.workspace.file(path)), offset)

    @tool(effect="read", untrusted=True)
    @limited(120)
    def pdf_search(self, path: str, phrase: str) -> str:
        """Find a phrase in a PDF, in any letter case. Each match comes with pdf_read's offset."""
        if not phrase.strip():
            raise ToolError("Give a phrase to look for.")
        text = document_text(self.workspace.file(path))
        pattern = re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)
        spans = ((max(m.start() - _AROUND, 0), m.end() + _AROUND) for m in pattern.finditer(text))
        lines = (f"offset {start}: {' '.join(text[start:end].split())}" for start, end in spans)
        return listing(lines, empty="It does not occur.", limit=50)

    @tool(effect="read", untrusted=True)
    @limited(30, "pypdf")
    def pdf_info(self, path: str) -> str:
        """Show a PDF's number of pages, its title and author, and its bookmarks."""
        reader = self._open(path)
        lines = [f"Pages: {len(reader.pages)}"]
        lines += [f"{key[1:]}: {cell(reader.metadata[key])}" for key in reader.metadata or ()]
        return listing([*lines, *_bookmarks(reader, reader.outline, 0)], empty="", more="")

    @tool(effect="read", untrusted=True)
    def pdf_view_page(self, path: str, page: Position = 1) -> Attachment:
        """Look at one page of a PDF as a picture."""
        picture = PageRenderer(self.workspace.root).png(path, page, longest_side=1_600)
        return Attachment.from_bytes(picture, "image/png", name=f"{path}, page {page}")

    @tool
    @limited(30, "reportlab.platypus")
    def pdf_create(self, path: str, markdown: str, font: str | None = None) -> str:
        """Create a PDF from Markdown, with headings, lists, tables and code.

        Args:
            font: The path of a .ttf file, for letters outside Western European languages.
        """
        check_suffix(path, ".pdf")
        return self.workspace.save(
            path, typeset(markdown, self.workspace.file(font) if font else None)
        )

    @tool
    @limited(60, "pypdf")
    def pdf_merge(self, paths: list[str], to: str) -> str:
        """Join PDFs, in order, into a new one."""
        from pypdf import PdfWriter

        writer = PdfWriter()
        for path in paths:
            writer.append(self._open(path))
        return self._save(writer, to)

    @tool
    @limited(60, "pypdf")
    def pdf_extract_pages(self, path: str, pages: str, to: str) -> str:
        """Copy some pages of a PDF, in any order, into a new one.

        Args:
            pages: Such as `1-3, 7, 10-`.
        """
        from pypdf import PdfWriter

        reader, writer = self._open(path), PdfWriter()
        for index in _page_indexes(pages, len(reader.pages)):
            writer.add_page(reader.pages[index])
        return self._save(writer, to)

    @tool(effect="read", untrusted=True)
    @limited(30, "pypdf")
    def pdf_form_fields(self, path: str) -> str:
        """List the fields of a PDF form, with their values and choices."""
        rows = (
            (name, field.get("/V", ""), ", ".join(_choices(field)))
            for name, field in (self._open(path).get_fields() or {}).items()
        )
        return table(("field", "value", "choices"), rows, limit=1_000, more="")

    @tool
    @limited(30, "pypdf")
    def pdf_fill_form(self, path: str, values: dict[str, str], to: str) -> str:
        """Save a copy of a PDF form with fields filled in, by the names from pdf_form_fields."""
        from pypdf import PdfWriter

        reader = self._open(path)
        fields = reader.get_fields() or {}
        for name, value in values.items():
            if name not in fields:
                raise ToolError(f"The form has no field {name!r}.")
            if fields[name].get("/FT") == "/Btn" and value not in _choices(fields[name]):
                raise ToolError(f"{name} takes one of: {', '.join(_choices(fields[name]))}.")
        writer = PdfWriter(clone_from=reader)
        writer.update_page_form_field_values(None, values)
        return self._save(writer, to)

    def _open(self, path: str) -> Any:
        from pypdf import PdfReader

        reader = PdfReader(self.workspace.file(path))
        if reader.is_encrypted and not reader.decrypt(""):
            raise ToolError(f"{path} needs a password.")
        return reader

    def _save(self, writer: Any, to: str) -> str:
        check_suffix(to, ".pdf")
        if not writer.pages:
            raise ToolError("The new PDF would have no pages.")
        with self.workspace.writing(to) as draft:
            writer.write(draft)
        return f"Wrote {to}. Pages: {len(writer.pages)}."


def _choices(field: Any) -> list[str]:
    return [str(choice) for choice in field.get("/_States_", ())]


def _bookmarks(reader: Any, items: list[Any], depth: int) -> list[str]:
    lines = []
    for item in items:
        if isinstance(item, list):
            lines += _bookmarks(reader, item, depth + 1)
        else:
            number = (reader.get_destination_page_number(item) or 0) + 1
            lines.append(f"{'  ' * depth}- {item.title} (page {number})")
    return lines


def _page_indexes(pages: str, count: int) -> list[int]:
    indexes: list[int] = []
    for part in pages.split(","):
        match = _RANGE.fullmatch(part)
        first = int(match[1]) if match else 0
        last = first if not match or match[2] is None else int(match[2] or count)
        if not 1 <= first <= last <= count:
            raise ToolError(f"{part.strip()!r} is not a page or a range within 1-{count}.")
        indexes += range(first - 1, last)
    return indexes
