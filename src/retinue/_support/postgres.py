"""A pool of PostgreSQL connections, for everything that keeps Retinue's data there.

The pool and all work on it run on the service loop. So callers on any event loop share it, and an
application that blocks its own loop delays no other caller. Work must set no session state, other
than with `SET LOCAL`, because a connection is not reset between uses.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar

from retinue._support.extras import needs_extra
from retinue._support.runtime import after_fork, disown, service_loop
from retinue.errors import RetinueError, StoreError

with needs_extra("postgres"):
    import asyncpg

T = TypeVar("T")
Connection: TypeAlias = "asyncpg.Connection[Any] | asyncpg.pool.PoolConnectionProxy[Any]"

DRIVER_ERRORS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)


# It has no generated `repr`, since the URL may hold a password.
@dataclass(eq=False, repr=False)
class Pool:
    """Connects on first use, and again after `close`. The driver's errors become `StoreError`.

    Args:
        name: What the database is to the user, as in "The PostgreSQL store".
        lay_out: Makes the tables if they are missing, or checks them. It runs in a transaction
            before the first work, while no other process that uses the same `lock` does so.
        lock: The key of that advisory lock. It must stay the same from release to release.
        seconds: The limit on connecting, on waiting for a connection, and on each statement.
        prepare: Is given each new connection, after the tables exist.
    """

    url: str
    name: str
    _: KW_ONLY
    lay_out: Callable[[Connection], Awaitable[object]]
    lock: int
    connections: int = 10
    seconds: float = 30
    prepare: Callable[..., Coroutine[Any, Any, None]] | None = None

    def __post_init__(self) -> None:
        self._pool: asyncpg.Pool | None = None
        self._opening = asyncio.Lock()
        after_fork(self._leave_parent)

    def _leave_parent(self) -> None:
        """A forked child makes connections of its own, and never touches its parent's."""
        disown(self._pool)
        self._pool, self._opening = None, asyncio.Lock()

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Do some work on a connection. Cancelling the caller cancels the work."""
        return await _on_service_loop(self._with_connection(work))

    async def close(self) -> None:
        """Close the connections, once the work that is under way has ended."""
        pool, self._pool = self._pool, None
        if pool is not None:
            await _on_service_loop(pool.close())

    def __del__(self) -> None:
        if self._pool is not None:
            service_loop().call_soon_threadsafe(self._pool.terminate)

    async def _with_connection(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        try:
            pool = self._pool or await self._open()
            async with pool.acquire(timeout=self.seconds) as connection:
                return await work(connection)
        except RetinueError:
            raise
        # The driver raises ValueError for a malformed URL.
        except (*DRIVER_ERRORS, ValueError) as error:
            reason = str(error) or type(error).__name__
            raise StoreError(f"{self.name} cannot be used: {reason}.") from error

    async def _open(self) -> asyncpg.Pool:
        limits: dict[str, Any] = {"timeout": self.seconds, "command_timeout": self.seconds}
        async with self._opening:
            if self._pool is None:
                db = await asyncpg.connect(self.url, **limits)
                try:
                    async with db.transaction():
                        await db.execute("SELECT pg_advisory_xact_lock($1)", self.lock)
                        await self.lay_out(db)
                finally:
                    db.terminate()
                self._pool = await asyncpg.create_pool(
                    self.url,
                    min_size=0,
                    max_size=self.connections,
                    init=self.prepare,
                    reset=_nothing_to_reset,
                    **limits,
                )
            return self._pool


async def has_table(db: Connection, name: str) -> bool:
    """Whether the schema in which new tables are made has one of this name."""
    exists = "SELECT 1 FROM pg_tables WHERE tablename = $1 AND schemaname = current_schema()"
    return bool(await db.fetchval(exists, name))


async def _on_service_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, service_loop()))


async def _nothing_to_reset(connection: object) -> None:
    """Replaces the driver's reset, which would be a round trip for nothing."""
