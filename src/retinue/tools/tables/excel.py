"""Excel and OpenDocument workbooks."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from retinue import ToolError, tool
from retinue._support.decoding import open_bytes
from retinue._support.tables import sheets_of, table_from
from retinue.tools.support.office import check_unpacked_size
from retinue.tools.support.output import table
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.types import Cell, Limit, Position
from retinue.tools.support.workspace import InFolder
from retinue.tools.tables import reading
from retinue.tools.tables.columns import DateOrder, Decimal, Spelling
from retinue.tools.tables.csv import check_widths
from retinue.tools.tables.loading import load_table

_MAX_CELL_CHARACTERS = 32_767
# A spreadsheet rounds a longer number, such as an account's.
_MAX_DIGITS = 15
_MAX_EDITED_BYTES = 10 * 2**20
_ADDRESS = re.compile(r"[A-Za-z]{1,3}[1-9]\d{0,6}")


class Sheet(BaseModel):
    name: str
    columns: list[str]
    rows: list[list[Cell]]


class Excel(InFolder):
    """Reads and queries .xlsx, .xls and .ods workbooks, and writes .xlsx. It writes no formulas."""

    requires = ("office", "openpyxl", "python_calamine")

    @tool(effect="read", untrusted=True)
    def excel_sheets(self, path: str) -> str:
        """List a workbook's sheets, with their number of rows and their columns."""
        real = check_unpacked_size(self.workspace.file(path))
        with open_bytes(real) as file:
            lines = []
            for sheet in sheets_of(file, path):
                found = table_from(sheet.read().rows)
                name = f"{sheet.name} (hidden)" if sheet.is_hidden else sheet.name
                lines.append((name, sum(1 for _ in found.rows), ", ".join(found.header)))
            return table(("sheet", "rows", "columns"), lines, more="")

    @tool(effect="read", untrusted=True)
    def excel_read(
        self, path: str, sheet: str | None = None, start: Position = 1, rows: Limit = 50
    ) -> str:
        """Show rows of a sheet, with formulas' results. To count or add up, use excel_query."""
        return reading.show_rows(self.workspace.file(path), sheet, start, rows)

    @tool(effect="read", untrusted=True)
    def excel_query(
        self,
        path: str,
        sql: str,
        sheet: str | None = None,
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
    ) -> str:
        """Run a SQLite SELECT on a sheet, as the table `data`. Dates are YYYY-MM-DD.

        Args:
            sql: Put a column's name in [brackets] if it has spaces.
            sheet: By default the first. excel_sheets lists them.
            decimal: The decimal mark in text cells, if you were told that it is ambiguous.
            dates: Their order of day and month, likewise.
        """
        loaded = load_table(self.workspace.file(path), sheet, Spelling(decimal, dates))
        return reading.query({"data": loaded}, sql)

    @tool
    def excel_write(self, path: str, sheets: list[Sheet]) -> str:
        """Create an .xlsx workbook. Text stays text, even if it looks like a formula."""
        from openpyxl import Workbook

        check_suffix(path, ".xlsx")
        if not sheets:
            raise ToolError("A workbook needs at least one sheet.")
        workbook = Workbook()
        workbook.remove(workbook.active)
        with explained(Exception), self.workspace.writing(path) as draft:
            for sheet in sheets:
                _fill(workbook.create_sheet(sheet.name), sheet)
            workbook.save(draft)
        return f"Wrote {path}."

    @tool
    def excel_update(
        self, path: str, cells: dict[str, Cell], to: str, sheet: str | None = None
    ) -> str:
        """Save a copy of an .xlsx workbook with some cells changed. Shapes may be lost in it.

        Args:
            cells: New values by address, such as {"B2": 5}.
            to: The copy's path.
        """
        from openpyxl import load_workbook

        check_suffix(to, ".xlsx")
        source: Path = check_unpacked_size(self.workspace.file(path, limit=_MAX_EDITED_BYTES))
        with explained(Exception, about=path), self.workspace.writing(to) as draft:
            workbook = load_workbook(source, rich_text=True)
            worksheet = workbook[sheet] if sheet else workbook.worksheets[0]
            for address, value in cells.items():
                if not _ADDRESS.fullmatch(address):
                    raise ToolError(f"{address!r} is not the address of one cell, such as B2.")
                _put(worksheet[address], value)
            workbook.save(draft)
        return f"Wrote {to}. Its formulas have no results until a spreadsheet program saves it."


def _fill(worksheet: Any, sheet: Sheet) -> None:
    from openpyxl.styles import Font

    check_widths(sheet.columns, sheet.rows)
    for column, name in enumerate(sheet.columns, 1):
        values = [name, *(row[column - 1] for row in sheet.rows)]
        for row, value in enumerate(values, 1):
            _put(worksheet.cell(row, column), value)
        heading = worksheet.cell(1, column)
        heading.font = Font(bold=True)
        widest = max(len(str(value)) for value in values)
        worksheet.column_dimensions[heading.column_letter].width = min(widest + 2, 60)
    worksheet.freeze_panes = "A2"


def _put(cell: Any, value: Cell) -> None:
    if isinstance(value, str) and len(value) > _MAX_CELL_CHARACTERS:
        raise ToolError(f"A cell holds at most {_MAX_CELL_CHARACTERS:,} characters.")
    if isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS:
        value = str(value)
    cell.value = value
    if isinstance(value, str):
        cell.data_type = "s"
        cell.quotePrefix = value.startswith(("=", "+", "-", "@"))
