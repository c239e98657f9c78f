"""Analytical SQL over data files."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from retinue import ToolError, tool
from retinue._support.resilience import require_positive
from retinue.tools.databases.sqlite import SQL_SECONDS, quoted
from retinue.tools.support.output import MAX_ROWS, table
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root
from retinue.tools.tables.columns import DateOrder, Decimal, Spelling
from retinue.tools.tables.loading import load_table
from retinue.tools.tables.reading import with_notes

_READERS = {
    ".parquet": "read_parquet",
    ".json": "read_json",
    ".jsonl": "read_json",
    ".ndjson": "read_json",
}
_DATABASES = (".duckdb", ".ddb", ".db")
_CSV_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE", "TEXT": "VARCHAR"}
_EXPORTS = {".parquet": "parquet", ".jsonl": "json"}


class DuckDB(InFolder):
    """Runs analytical SQL over Parquet, JSON, CSV, Excel and DuckDB files, and changes none."""

    requires = ("databases", "duckdb")

    def __init__(
        self, root: Root = DEFAULT_ROOT, *, timeout: float = SQL_SECONDS, memory: str = "1GB"
    ) -> None:
        super().__init__(root)
        require_positive(timeout=timeout)
        self._timeout = timeout
        self._memory = memory

    @tool(effect="read", untrusted=True)
    def duckdb_describe(self, path: str) -> str:
        """Show the columns and types in a Parquet, JSON, CSV, Excel or DuckDB file."""
        with self._connection({"data": path}, Spelling()) as (connection, notes):
            rows = connection.execute(
                "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal"
            )
            text = table(("table", "column", "type"), rows.fetchmany(1001), limit=1000, more="")
        return with_notes(text, notes)

    @tool(effect="read", untrusted=True)
    def duckdb_query(
        self,
        sql: str,
        files: dict[str, str],
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
    ) -> str:
        """Run one DuckDB SELECT over data files.

        Args:
            files: Each table's name and file, such as {"sales": "2024.parquet"}. The tables of a
                DuckDB file are called name.table.
            decimal: The decimal mark in CSV files, if you were told that it is ambiguous.
            dates: Their order of day and month, likewise.
        """
        with self._connection(files, Spelling(decimal, dates)) as (connection, notes):
            relation = connection.sql(_only_select(connection, sql)).limit(MAX_ROWS + 1)
            # As text, since Python has no type for some of DuckDB's.
            text = table(relation.columns, relation.select("COLUMNS(*)::VARCHAR").fetchall())
        return with_notes(text, notes)

    @tool
    def duckdb_export(
        self,
        sql: str,
        files: dict[str, str],
        to: str,
        decimal: Decimal | None = None,
        dates: DateOrder | None = None,
    ) -> str:
        """Save the whole result of a SELECT as a new .parquet or .jsonl file. See duckdb_query."""
        form = _EXPORTS[check_suffix(to, *_EXPORTS)]
        spelling = Spelling(decimal, dates)
        with (
            self.workspace.writing(to) as draft,
            self._connection(files, spelling, draft) as (db, notes),
        ):
            db.sql(_only_select(db, sql)).create_view("exported rows")
            copy = f'COPY "exported rows" TO {_literal(draft)} (FORMAT {form})'
            (count,) = db.execute(copy).fetchone()
        return with_notes(f"Wrote {count:,} rows to {to}.", notes)

    @contextmanager
    def _connection(
        self, files: dict[str, str], spelling: Spelling, *outputs: Path
    ) -> Iterator[tuple[Any, list[str]]]:
        """A connection, and notes on how the tables were read.

        The database itself is locked to these files, before it sees the model's SQL.
        """
        import duckdb

        with tempfile.TemporaryDirectory() as scratch, explained(duckdb.Error):
            config: dict[str, Any] = {
                "memory_limit": self._memory,
                "temp_directory": scratch,
                "max_temp_directory_size": "10GB",
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
            }
            with duckdb.connect(config=config) as connection:
                allowed, notes = list(outputs), []
                for index, (name, path) in enumerate(files.items()):
                    file, copy = self.workspace.file(path), Path(scratch, f"{index}.csv")
                    read, own_notes = _expose(connection, name, file, copy, spelling)
                    allowed.append(read)
                    notes += own_notes
                connection.execute(f"SET allowed_paths = [{', '.join(map(_literal, allowed))}]")
                connection.execute("SET enable_external_access = false")
                connection.execute("SET lock_configuration = true")
                done = threading.Event()
                watch = threading.Thread(target=_watch, args=(connection, self._timeout, done))
                watch.start()
                try:
                    yield connection, notes
                except duckdb.InterruptException:
                    raise ToolError(f"Stopped at the limit of {self._timeout:g} seconds.") from None
                finally:
                    done.set()
                    watch.join()


def _watch(connection: Any, seconds: float, done: threading.Event) -> None:
    """Interrupts again and again, since an interrupt between two statements is lost."""
    while not done.wait(seconds):
        connection.interrupt()
        seconds = 0.05


def _expose(
    connection: Any, name: str, file: Path, copy: Path, spelling: Spelling
) -> tuple[Path, list[str]]:
    """Give a file a name. Returns the path that it will read, and the notes on its table."""
    notes: list[str] = []
    suffix = file.suffix.lower()
    if suffix in _DATABASES:
        connection.execute(f"ATTACH {_literal(file)} AS {quoted(name)} (READ_ONLY, TYPE duckdb)")
        return file, notes
    if suffix in _READERS:
        if set(str(file)) & set("*?["):
            raise ToolError(f"DuckDB would take the path of {file.name} for a pattern. Rename it.")
        source = f"{_READERS[suffix]}({_literal(file)})"
    else:
        # DuckDB's own reader guesses in silence at dates, and takes `1,5` for text.
        loaded = load_table(file, None, spelling)
        loaded.export(file := copy)
        notes = loaded.notes
        types = ", ".join(
            f"{_literal(column.name)}: '{_CSV_TYPES.get(column.kind, column.kind)}'"
            for column in loaded.columns
        )
        dialect = "auto_detect=false, header=false, delim=',', quote='\"', escape='\"'"
        source = f"read_csv({_literal(file)}, {dialect}, columns={{{types}}})"
    connection.execute(f"CREATE VIEW {quoted(name)} AS SELECT * FROM {source}")
    return file, notes


def _only_select(connection: Any, sql: str) -> str:
    statements = connection.extract_statements(sql)
    if len(statements) != 1 or statements[0].type.name != "SELECT":
        raise ToolError("Give exactly one SELECT statement.")
    return sql


def _literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"
