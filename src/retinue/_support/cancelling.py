"""Cancelling a block of code, at a fraction of the cost of `asyncio.timeout`.

Every turn and every model call can be cancelled, and nearly none is. So entering a block takes no
coroutine, and all the deadlines of an event loop share one timer.
"""

import asyncio
import contextvars
from types import TracebackType
from typing import Any, Self

# Deadlines that fall this close together are handled in one pass over all of them.
_RESOLUTION = 0.02


class CancelScope:
    """A `with` block that `cancel` ends with the error of `reason`.

    As with `asyncio.timeout`, a cancellation of the task by anyone else stays a `CancelledError`.
    """

    __slots__ = ("_cancelling", "_task", "is_cancelled")

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task: asyncio.Task[Any] | None = task
        self._cancelling = task.cancelling()
        self.is_cancelled = False
        return self

    def cancel(self) -> None:
        """Call this from a callback of the loop, so that the task is waiting inside the block."""
        if self._task is not None and not self.is_cancelled:
            self.is_cancelled = True
            self._task.cancel()

    def reason(self) -> Exception:
        """What a cancelled block raises."""
        return TimeoutError()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        task, self._task = self._task, None
        if self.is_cancelled and task is not None:
            is_only_ours = task.uncancel() <= self._cancelling
            if is_only_ours and isinstance(error, asyncio.CancelledError):
                raise self.reason() from None


class Deadlines:
    """Cancels the running loop's scopes when their time is up."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due: dict[CancelScope, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, scope: CancelScope, seconds: float) -> None:
        """Cancel a scope after this long, unless it has been discarded by then."""
        self._due[scope] = when = self._loop.time() + seconds
        if self._timer is None or when < self._timer.when():
            self._wake_at(when)

    def discard(self, scope: CancelScope) -> None:
        """The timer stays, and serves the scopes that are added later."""
        self._due.pop(scope, None)

    def _wake_at(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        # With the caller's context, the timer would keep that caller's turn alive.
        self._timer = self._loop.call_at(when, self._expire, context=contextvars.Context())

    def _expire(self) -> None:
        self._timer, now = None, self._loop.time()
        for scope in [scope for scope, when in self._due.items() if when <= now]:
            self.discard(scope)
            scope.cancel()
        if self._due:
            self._wake_at(max(min(self._due.values()), now + _RESOLUTION))
