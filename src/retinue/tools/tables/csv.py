"""CSV and TSV files."""

import csv
import io
from collections.abc import Sequence

from retinue import ToolError, tool
from retinue.core.text import disarm_formula
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.types import Cell, Limit, Position
from retinue.tools.support.workspace import InFolder
from retinue.tools.tables import reading
from retinue.tools.tables.columns import DateOrder, Decimal, Spelling
from retinue.tools.tables.loading import load_table


class CSV(InFolder):
    """Reads, queries and writes CSV files, whatever their separator, encoding and number format."""

    @tool(effect="read", untrusted=True)
    def csv_read(self, path: str, start: Position = 1, rows: Limit = 50) -> str:
        """Show rows of a CSV or TSV file as they are written. To count or add up, use csv_query.

        Args:
            start: The line to begin at.
        """
        return reading.show_rows(self.workspace.file(path), None, start, rows)

    @tool(effect="read", untrusted=True)
    def csv_describe(self, path: str) -> str:
        """Count a CSV file's rows, and show each column's type, gaps, range and mean."""
        return reading.describe(self.workspace.file(path))

    @tool(effect="read", untrusted=True)
    def csv_query(
        self,
        path: str,
        sql: str,
        join: dict[str, str] | None = None,
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
    ) -> str:
        """Run a SQLite SELECT on a CSV file, as the table `data`. Dates are YYYY-MM-DD.

        Args:
            sql: Put a column's name in [brackets] if it has spaces.
            join: Further tables' names and files.
            decimal: The file's decimal mark, if you were told that it is ambiguous.
            dates: Its order of day and month, likewise.
        """
        if "data" in map(str.lower, join or {}):
            raise ToolError("The first file is called `data`. Give the others other names.")
        tables = {
            name: load_table(self.workspace.file(file), None, Spelling(decimal, dates))
            for name, file in {"data": path, **(join or {})}.items()
        }
        return reading.query(tables, sql)

    @tool
    def csv_write(self, path: str, columns: list[str], rows: list[list[Cell]]) -> str:
        """Create a CSV or TSV file. Text that a spreadsheet would run as a formula gets a `'`."""
        check_widths(columns, rows)
        dialect = "excel-tab" if check_suffix(path, ".csv", ".tsv") == ".tsv" else "excel"
        text = io.StringIO()
        writer = csv.writer(text, dialect)
        writer.writerow(map(disarm_formula, columns))
        writer.writerows(map(disarm_formula, row) for row in rows)
        with explained(UnicodeError):
            # Without the mark, Excel takes UTF-8 for the system's old encoding.
            data = text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
        return self.workspace.save(path, data)


def check_widths(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Refuse a row whose cells would land under the wrong names."""
    for position, row in enumerate(rows, 1):
        if len(row) != len(columns):
            raise ToolError(f"Row {position} has {len(row)} cells, for {len(columns)} columns.")
