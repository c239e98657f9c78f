"""A table file as a typed SQLite table on disk, kept until the file changes."""

import csv
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from retinue import ToolError
from retinue._support.tables import Row, Table, read_table
from retinue.core.text import shorten
from retinue.tools.databases.sqlite import connect, quoted
from retinue.tools.support.office import check_unpacked_size
from retinue.tools.support.toolkit import explained
from retinue.tools.tables.columns import BLANKS, Column, Spelling

T = TypeVar("T")

MAX_COLUMNS = 900
_BATCH = 2_000
_DIGIT = re.compile(r"\d")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class LoadedTable:
    """The table `data`, in the SQLite file at `path`."""

    def __init__(self, source: Table, spelling: Spelling) -> None:
        folder = tempfile.mkdtemp(prefix="retinue-table-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "table.db")
        self.columns = [Column(name) for name in column_names(source.header)]
        self.notes = list(map(sheet_note, source.warnings))
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            self._take_in(connection, source.rows)
            self._decide(connection, spelling)
            self._convert(connection)
            connection.commit()
        self.notes += [column.note for column in self.columns if column.note]
        self.notes += [c.errors for c in self.columns if c.errors and c.kind != "TEXT"]

    def export(self, path: Path) -> None:
        """Write the rows as CSV in one plain spelling."""
        for column in self.columns:
            if column.problem:
                raise ToolError(column.problem)
        with (
            closing(connect(self.path, "ro")) as connection,
            path.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows(connection.execute("SELECT * FROM data"))

    def _take_in(self, connection: sqlite3.Connection, rows: Iterable[Row]) -> None:
        width = len(self.columns)
        connection.execute(f"CREATE TEMP TABLE raw ({', '.join(f'c{n}' for n in range(width))})")
        insert = f"INSERT INTO raw VALUES ({', '.join('?' * width)})"
        remaining = self._without_total(self._without_units(iter(rows)))
        while batch := list(islice(remaining, _BATCH)):
            lines, records = zip(*batch, strict=True)
            if max(map(len, records)) > width:
                line, cells = next(row for row in batch if len(row[1]) > width)
                raise ToolError(
                    f"Line {line} has {len(cells)} cells, but the header names {width} columns."
                )
            for column, seen in zip(self.columns, zip(*records, strict=True), strict=True):
                column.see(lines, seen)
            connection.executemany(insert, records)

    def _without_units(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Units, under the header, are words over numbers, with nothing over the first column."""
        top = list(islice(rows, 2))
        if len(top) == 2:
            (line, first), (_, second) = top
            pairs = [
                pair for pair in zip(first, second, strict=False) if pair[0].lower() not in BLANKS
            ]
            over_numbers = all(
                _DIGIT.search(below) and not _DIGIT.search(unit) for unit, below in pairs
            )
            if pairs and over_numbers and (not first[0] or first[0][0] in "(["):
                self.notes.append(
                    f"Line {line} is left out, as units: {' '.join(first).strip()[:99]}"
                )
                del top[0]
        return chain(top, rows)

    def _without_total(self, rows: Iterable[Row]) -> Iterator[Row]:
        last = None
        for row in rows:
            if last:
                yield last
            last = row
        if last and _TOTAL.fullmatch(next(filter(None, last[1]))):
            self.notes.append(f"Line {last[0]} is left out, as a row of totals.")
        elif last and last[1][0] != "```":
            yield last

    def _decide(self, connection: sqlite3.Connection, spelling: Spelling) -> None:
        def distinct(index: int) -> Iterator[str]:
            sql = f"SELECT DISTINCT c{index} FROM raw"
            return (cell for (cell,) in connection.execute(sql) if cell.lower() not in BLANKS)

        orders = {
            index: column.date_orders(partial(distinct, index))
            for index, column in enumerate(self.columns)
            if column.is_dated and not column.marks
        }
        mark = spelling.decimal or _agreed(column.marks for column in self.columns)
        order = spelling.dates or _agreed(orders.values())
        for index, column in enumerate(self.columns):
            if column.marks:
                column.decide_number(mark)
            elif orders.get(index):
                column.decide_date(_agreed([orders[index]]) or order, partial(distinct, index))
            else:
                column.decide_text()

    def _convert(self, connection: sqlite3.Connection) -> None:
        values = []
        for index, column in enumerate(self.columns):
            value = cell = f"c{index}"
            if column.convert:
                connection.create_function(f"convert_{index}", 1, column.convert)
                value = f"convert_{index}({cell})"
            if column.kind == "TEXT":
                values.append(f"nullif({cell}, '')")
            else:
                has_value = f"{cell} GLOB '*[0-9０-９]*' AND {cell} NOT GLOB '#*'"
                values.append(f"CASE WHEN {has_value} THEN {value} END")
        declared = ", ".join(f"{quoted(column.name)} {column.kind}" for column in self.columns)
        connection.execute(f"CREATE TABLE data ({declared})")
        connection.execute(f"INSERT INTO data SELECT {', '.join(values)} FROM raw")


def _agreed(possibilities: Iterable[set[T]]) -> T | None:
    """What all the columns that leave no doubt have in common."""
    certain = {choice for choices in possibilities if len(choices) == 1 for choice in choices}
    return certain.pop() if len(certain) == 1 else None


def column_names(header: list[str]) -> list[str]:
    """Names that are not empty, and differ by more than letter case."""
    if len(header) > MAX_COLUMNS:
        raise ToolError(f"The table has {len(header):,} columns; the limit is {MAX_COLUMNS}.")
    names: dict[str, str] = {}
    for position, given in enumerate(header, 1):
        name = " ".join(given.split()) or f"column_{position}"
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def sheet_note(warning: str) -> str:
    return f"In this sheet, {shorten(warning, 600)}."


def open_table(path: Path, sheet: str | None, *, as_shown: bool = False) -> Table:
    """A table that has at least a header."""
    check_unpacked_size(path)
    source = read_table(path, sheet, as_shown=as_shown)
    if not source.header:
        raise ToolError(f"{path.name} has no rows.")
    return source


def load_table(path: Path, sheet: str | None, spelling: Spelling) -> LoadedTable:
    """The loaded table. The last few are kept, so that further queries are quick."""
    with explained(sqlite3.Error, about=path.name):
        status = path.stat()
        return _load(path, sheet, spelling, (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=8)
def _load(path: Path, sheet: str | None, spelling: Spelling, version: object) -> LoadedTable:
    return LoadedTable(open_table(path, sheet), spelling)
