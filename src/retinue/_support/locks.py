"""A lock for each key, granted in order of arrival to tasks on any threads and event loops."""

import asyncio
import threading
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from retinue._support.runtime import settle_threadsafe


class KeyedLock:
    """One lock for each key, which exists only while it is in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[Hashable, list[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def holding(self, key: Hashable) -> AsyncIterator[None]:
        """`enter` and `leave`, around a block."""
        await self.enter(key)
        try:
            yield
        finally:
            self.leave(key)

    async def enter(self, key: Hashable, *, first: bool = False) -> None:
        """Wait for everyone who came earlier to leave or, if `first`, only the one inside."""
        with self._lock:
            queue = self._queues.get(key)
            if queue is None:
                self._queues[key] = []
                return
            ticket = asyncio.get_running_loop().create_future()
            queue.insert(0 if first else len(queue), ticket)
        try:
            await ticket
        except asyncio.CancelledError:
            with self._lock:
                admitted = ticket not in queue
                if not admitted:
                    queue.remove(ticket)
            if admitted:
                self.leave(key)
            raise

    def leave(self, key: Hashable) -> None:
        """Let the next in."""
        with self._lock:
            queue = self._queues[key]
            while queue:
                if settle_threadsafe(queue.pop(0)):
                    return
            del self._queues[key]
