"""What the CSV and Excel toolkits say about a table."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path

from retinue import ToolError
from retinue.core.text import shorten
from retinue.tools.databases.sqlite import connect, quoted, run_statement
from retinue.tools.support.output import cell, table
from retinue.tools.support.toolkit import explained
from retinue.tools.tables.columns import Spelling
from retinue.tools.tables.loading import LoadedTable, load_table, open_table, sheet_note


def show_rows(path: Path, sheet: str | None, start: int, count: int) -> str:
    """Rows as they are written, each after its number in the file."""
    with explained(about=path.name):
        source = open_table(path, sheet, as_shown=True)
        rows = ([line, *cells] for line, cells in source.rows if line >= start)
        more = "Go on with `start` set to the next row's number."
        text = table(["#", *source.header], islice(rows, count + 1), limit=count, more=more)
    text = with_notes(text, list(map(sheet_note, source.warnings)))
    return "\n".join([*(f"Title: {cell(line)}" for line in source.title[:5]), text])


def describe(path: Path) -> str:
    """Each column's type, and the range of its values."""
    loaded = load_table(path, None, Spelling())
    rows = []
    with closing(connect(loaded.path, "ro")) as connection:
        (count,) = connection.execute("SELECT count(*) FROM data").fetchone()
        for column in loaded.columns:
            name = quoted(column.name)
            mean = f"avg({name})" if column.kind in ("INTEGER", "REAL") else "''"
            sql = f"SELECT count(*) - count({name}), min({name}), max({name}), {mean} FROM data"
            facts = [shorten(cell(fact), 40) for fact in connection.execute(sql).fetchone()]
            rows.append([column.name, column.kind, *facts])
    headings = ("column", "type", "empty", "min", "max", "mean")
    problems = [column.problem for column in loaded.columns if column.problem]
    text = f"{count:,} rows\n{table(headings, rows, limit=len(rows), more='')}"
    return with_notes(text, [*loaded.notes, *problems])


def query(tables: Mapping[str, LoadedTable], sql: str) -> str:
    """Run a model's statement over tables, which are attached read-only."""
    unreadable = {}
    with explained(sqlite3.Error), closing(sqlite3.connect("file::memory:", uri=True)) as database:
        for index, (name, loaded) in enumerate(tables.items()):
            schema = f"file_{index}"
            database.execute(f"ATTACH ? AS {schema}", [f"{loaded.path.as_uri()}?mode=ro"])
            if name != "data":
                database.execute(f"CREATE TEMP VIEW {quoted(name)} AS SELECT * FROM {schema}.data")
            unreadable.update({(schema, c.name): c.problem for c in loaded.columns if c.problem})
        database.execute("PRAGMA query_only = ON")
        try:
            text = run_statement(database, sql, unreadable=unreadable)
        except ToolError as error:
            if "no such column" not in str(error):
                raise
            raise ToolError(f"{error}. {_columns(tables)}") from None
    return with_notes(text, [note for loaded in tables.values() for note in loaded.notes])


def _columns(tables: Mapping[str, LoadedTable]) -> str:
    return " ".join(
        f"The columns of {name} are: {shorten(', '.join(c.name for c in loaded.columns), 2_000)}."
        for name, loaded in tables.items()
    )


def with_notes(text: str, notes: list[str]) -> str:
    """A result, followed by the first notes on how its tables were read."""
    return "\n".join([text, *(f"[{note}]" for note in notes[:10])])
