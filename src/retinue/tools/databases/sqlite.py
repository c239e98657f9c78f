"""SQLite files."""

import re
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from retinue import ToolError, tool
from retinue._support.resilience import require_positive
from retinue.tools.support.output import listing, table
from retinue.tools.support.toolkit import explained, withhold
from retinue.tools.support.types import Cell
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root

SQL_SECONDS = 30.0
_MAX_VALUE_BYTES = 2**24
_TOKEN = re.compile(
    r"""'[^']*'?|`[^`]*`?|\[[^]]*]?|--[^\n]*|/\*.*?(?:\*/|\Z)|"((?:[^"]|"")*+)" """.strip(),
    re.DOTALL,
)
# Other pragmas change the file, or every connection of this process.
_HARMLESS_PRAGMAS = frozenset(
    {
        *("table_info", "table_xinfo", "table_list", "index_list", "index_info"),
        *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
        "data_version",
    }
)


class SQLite(InFolder):
    """Queries SQLite files. They are opened read-only, unless `write` is set."""

    def __init__(
        self, root: Root = DEFAULT_ROOT, *, write: bool = False, timeout: float = SQL_SECONDS
    ) -> None:
        super().__init__(root)
        require_positive(timeout=timeout)
        self._timeout = timeout
        if not write:
            withhold(self, "sqlite_execute")

    @tool(effect="read", untrusted=True)
    def sqlite_schema(self, path: str) -> str:
        """Show the tables, views and indexes of a SQLite file, as their CREATE statements."""
        with explained(sqlite3.Error, about=path), closing(self._reading(path)) as connection:
            rows = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
            lines = (" ".join(sql.split()) for (sql,) in rows)
            return listing(lines, empty="It has no tables.", more="Query sqlite_master.")

    @tool(effect="read", untrusted=True)
    def sqlite_query(self, path: str, sql: str, parameters: Sequence[Cell] = ()) -> str:
        """Run one read-only SQL statement on a SQLite file.

        Args:
            parameters: Values for its `?` placeholders.
        """
        with explained(sqlite3.Error, about=path), closing(self._reading(path)) as connection:
            return run_statement(connection, sql, parameters, self._timeout)

    @tool(effect="destructive", untrusted=True)
    def sqlite_execute(self, path: str, sql: str, parameters: Sequence[Cell] = ()) -> str:
        """Run one SQL statement that changes a SQLite file, which is created if need be.

        Args:
            parameters: Values for its `?` placeholders.
        """
        real = self.workspace.writable(path)
        with explained(sqlite3.Error, about=path), closing(connect(real, "rwc")) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            # Otherwise the driver commits some statements as they run, even if they then fail.
            connection.execute("BEGIN")
            with connection:
                return run_statement(connection, sql, parameters, self._timeout)

    def _reading(self, path: str) -> sqlite3.Connection:
        connection = connect(self.workspace.file(path), "ro")
        connection.execute("PRAGMA query_only = ON")
        return connection


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """Open a file in one of SQLite's modes."""
    connection = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True)
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def run_statement(
    connection: sqlite3.Connection,
    sql: str,
    parameters: Sequence[Cell] = (),
    timeout: float = SQL_SECONDS,
    unreadable: Mapping[tuple[str, str], str] | None = None,
) -> str:
    """Run a model's statement, which can reach no other file.

    `unreadable` says, by schema and column, why a column may not be used.
    """
    refusals = []

    def authorise(
        action: int, first: str | None, second: str | None, schema: str | None, _: str | None
    ) -> int:
        if action == sqlite3.SQLITE_ATTACH:
            refusals.append("A statement cannot reach another file.")
        elif action == sqlite3.SQLITE_PRAGMA and str(first).lower() not in _HARMLESS_PRAGMAS:
            refusals.append(f"PRAGMA {first} is not allowed.")
        elif action == sqlite3.SQLITE_READ and unreadable:
            refusals.extend(filter(None, [unreadable.get((schema or "", second or ""))]))
        return sqlite3.SQLITE_DENY if refusals else sqlite3.SQLITE_OK

    deadline = time.monotonic() + timeout
    connection.set_authorizer(authorise)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
    try:
        with closing(connection.execute(_TOKEN.sub(_strict, sql), tuple(parameters))) as cursor:
            if cursor.description is None:
                return f"Done. Rows changed: {max(cursor.rowcount, 0):,}."
            return table([column[0] for column in cursor.description], cursor)
    except (sqlite3.Error, OverflowError, ValueError) as error:
        if time.monotonic() > deadline:
            raise ToolError(f"Stopped at the limit of {timeout:g} seconds.") from None
        raise ToolError(refusals[0] if refusals else f"SQLite says: {error}") from None
    finally:
        connection.set_progress_handler(None, 0)


def _strict(token: re.Match[str]) -> str:
    """SQLite takes a misspelt "name" for a string, whose sum is 0, but not a misspelt `name`."""
    if token[1] is None:
        return token[0]
    return "`" + token[1].replace('""', '"').replace("`", "``") + "`"


def quoted(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""').replace("\0", "") + '"'
