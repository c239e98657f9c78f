"""One request's message, deadline and cancellation."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from retinue._support.runtime import settle_threadsafe
from retinue.integration.bridge.errors import ChatTurnError, RetrievalAborted

T = TypeVar("T")


class ChatRetrievalContext:
    """What to search for, and for how long. The `timeout`, in seconds, starts now."""

    def __init__(self, message: str, *, timeout: float | None = None) -> None:
        if not isinstance(message, str):
            raise TypeError(f"A context's message is a string, not a {type(message).__name__}.")
        if timeout is not None and timeout != timeout:
            raise ChatTurnError("A context's timeout is a number of seconds, or None.")
        self.message = message
        self.timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._cancelled = False
        self._waiters: set[asyncio.Future[None]] = set()

    def __repr__(self) -> str:
        return f"ChatRetrievalContext({self.message!r}, timeout={self.timeout})"

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` was called."""
        return self._cancelled

    def cancel(self) -> None:
        """Abort the send, unless it has reached the model. Any thread may call this."""
        # `bounded` adds its waiter before it reads the flag, so one of the two always reaches it.
        self._cancelled = True
        for waiter in self._waiters.copy():
            settle_threadsafe(waiter)

    def check(self) -> None:
        """Raise `RetrievalAborted` once cancelled, or past the deadline."""
        if self._cancelled or (self._deadline is not None and time.monotonic() >= self._deadline):
            raise self._aborted()

    async def bounded(self, work: Coroutine[Any, Any, T]) -> T:
        """The result of `work`. It is not waited for once aborted, even if it will not stop."""
        waiter: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(work)
        self._waiters.add(waiter)
        try:
            self.check()
            left = None if self._deadline is None else self._deadline - time.monotonic()
            await asyncio.wait([task, waiter], timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise self._aborted()
            self.check()
            return task.result()
        finally:
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            self._waiters.discard(waiter)

    def _aborted(self) -> RetrievalAborted:
        cause = "was cancelled" if self._cancelled else f"passed its deadline of {self.timeout} s"
        return RetrievalAborted(f"Retrieval {cause}, so nothing was sent.")
