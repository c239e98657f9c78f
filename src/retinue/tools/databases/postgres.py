"""A PostgreSQL database."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from retinue import OutcomeUnknown, ToolError, tool
from retinue._support.resilience import require_positive
from retinue.tools.databases.sqlite import SQL_SECONDS
from retinue.tools.support.output import MAX_ROWS, listing, table
from retinue.tools.support.toolkit import require, setting, withhold
from retinue.tools.support.types import Cell

_ALL_ROWS = 2**31 - 1
# A read-only transaction does not stop these roles from running programs or reading files.
_IS_PRIVILEGED = """
SELECT EXISTS (
    SELECT FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolname IN
    ('pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files')))
"""
# Only privileges can keep a statement from a table: views, functions, statistics and error messages
# all reach rows without naming it. Any role that this one can become counts too.
_OWN_TABLES = r"""
SELECT string_agg(DISTINCT c.oid::regclass::text, ', ') FROM pg_class c, pg_roles r
WHERE c.relname LIKE 'retinue\_%' AND c.relkind IN ('r', 'p')
    AND pg_has_role(session_user, r.oid, 'MEMBER')
    AND (has_any_column_privilege(r.oid, c.oid, 'SELECT, INSERT, UPDATE')
        OR has_table_privilege(r.oid, c.oid, 'DELETE, TRUNCATE, TRIGGER') OR c.relowner = r.oid)
"""
_OWN_ROLE = (
    "Connect as a role that has only the tables that the agent needs (CREATE ROLE agent LOGIN "
    "PASSWORD '…'; GRANT SELECT ON orders, products TO agent)"
)
_SCHEMA = """
SELECT c.oid::regclass::text || '(' || concat_ws('; ',
    (SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', '
     ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    (SELECT string_agg(pg_get_constraintdef(oid), '; ' ORDER BY contype DESC, conname)
     FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'f'))) || ')'
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
    AND n.nspname !~ '^(pg_|information_schema$)' AND has_any_column_privilege(c.oid, 'SELECT')
    AND strpos(lower(c.oid::regclass::text), lower($1)) > 0
ORDER BY 1 LIMIT 1000
"""
# Sent and shown in PostgreSQL's own spelling, since JSON has no such types.
_AS_TEXT = (
    *("bool", "int2", "int4", "int8", "float4", "float8", "numeric", "text", "varchar"),
    *("date", "time", "timestamp", "timestamptz", "interval", "uuid"),
)


class Postgres:
    """Queries PostgreSQL. Each query runs in a read-only transaction, which is never committed.

    Args:
        write: Offer `postgres_execute` too.
        allow_superuser: Accept a role that can run programs and read files on the server.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        write: bool = False,
        allow_superuser: bool = False,
        timeout: float = SQL_SECONDS,
    ) -> None:
        require("postgres", "asyncpg")
        self._url = setting(url, "DATABASE_URL", "url")
        self._allow_superuser = allow_superuser
        require_positive(timeout=timeout)
        self._timeout = timeout
        if not write:
            withhold(self, "postgres_execute")

    @tool(effect="read", untrusted=True)
    async def postgres_schema(self, name: str = "") -> str:
        """List the tables and views, with their columns and keys.

        Args:
            name: Only those whose name holds this text.
        """
        async with self._connection() as connection:
            rows = await connection.fetch(_SCHEMA, name)
        return listing((row[0] for row in rows), empty="No table matches.", more="Give a name.")

    @tool(effect="read", untrusted=True)
    async def postgres_query(self, sql: str, parameters: Sequence[Cell] = ()) -> str:
        """Run one read-only SQL statement.

        Args:
            parameters: Values for its $1, $2… placeholders.
        """
        async with self._connection() as connection:
            await connection.transaction(readonly=True).start()
            statement = await _prepared(connection, sql)
            cursor = await statement.cursor(*parameters)
            rows = await cursor.fetch(MAX_ROWS + 1)
            return table([column.name for column in statement.get_attributes()], rows)

    @tool(effect="destructive", untrusted=True)
    async def postgres_execute(self, sql: str, parameters: Sequence[Cell] = ()) -> str:
        """Run and commit one SQL statement that changes the database.

        Args:
            parameters: Values for its $1, $2… placeholders.
        """
        async with self._connection() as connection:
            await connection.transaction().start()
            statement = await _prepared(connection, sql)
            if columns := [column.name for column in statement.get_attributes()]:
                cursor = await statement.cursor(*parameters)
                rows = await cursor.fetch(MAX_ROWS + 1)
                result = table(columns, rows, more="All were changed.")
                # A SELECT of a function that writes runs only as far as its rows are asked for.
                if len(rows) > MAX_ROWS:
                    await cursor.forward(_ALL_ROWS)
            else:
                await statement.fetch(*parameters)
                result = str(statement.get_statusmsg())
            await _commit(connection)
            return result

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        """A new one each time, so that no setting or lock outlasts a call."""
        import asyncpg

        try:
            connection = await asyncpg.connect(self._url, timeout=10)
        except (OSError, ValueError, asyncpg.PostgresError) as error:
            raise ToolError(f"Cannot connect to PostgreSQL: {type(error).__name__}.") from error
        try:
            await connection.execute(f"SET statement_timeout = {int(self._timeout * 1000)}")
            if not self._allow_superuser and await connection.fetchval(_IS_PRIVILEGED):
                raise ToolError(
                    "The database role is a superuser, which even a read-only transaction lets run "
                    f"programs. {_OWN_ROLE}, or use Postgres(allow_superuser=True)."
                )
            if tables := await connection.fetchval(_OWN_TABLES):
                raise ToolError(
                    "The database role can reach Retinue's own tables, with other people's "
                    f"conversations or documents: {tables}. {_OWN_ROLE}, or keep Retinue's data in "
                    "another database."
                )
            yield connection
        except asyncpg.PostgresConnectionError as error:
            raise ConnectionError("The connection to PostgreSQL was lost.") from error
        except (asyncpg.PostgresError, ValueError) as error:
            raise ToolError(f"PostgreSQL says: {error}") from None
        finally:
            connection.terminate()


async def _commit(connection: Any) -> None:
    """Until now, any failure undid the statement. Now only the server's refusal is sure to."""
    import asyncpg

    try:
        await connection.execute("COMMIT")
    except Exception as error:
        # FATAL ends the session, which can happen after the commit has been written.
        if (
            isinstance(error, asyncpg.PostgresError)
            and error.as_dict().get("severity_en") == "ERROR"
        ):
            raise
        raise OutcomeUnknown("The connection to PostgreSQL was lost during the commit.") from error


async def _prepared(connection: Any, sql: str) -> Any:
    """Preparing is what makes the server refuse a second statement."""
    if "$1" in sql:
        for name in _AS_TEXT:
            await connection.set_type_codec(name, schema="pg_catalog", encoder=str, decoder=str)
    return await connection.prepare(sql)
