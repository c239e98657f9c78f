"""Stopping a turn at its deadline, or when any thread asks for that.

Either way the caller gets a `RetinueError`. A raw `CancelledError` reaches it only if its own task
was cancelled.
"""

import asyncio
import time
from contextlib import suppress

from retinue._support.cancelling import CancelScope
from retinue.core.turn.budget import limit_reached
from retinue.errors import TurnCancelled


class Stopper(CancelScope):
    """Cancels the body of its `with`, and raises the reason as a `RetinueError`."""

    __slots__ = ("_loop", "_passed", "_timer")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._passed: float | None = None

    def interrupt(self) -> None:
        """Stop the body now, from any thread."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.cancel)

    def set_deadline(self, deadline: tuple[float, float] | None) -> None:
        """Stop at this `time.monotonic`, for a limit of this many seconds, and not as before."""
        if self._timer is not None:
            self._timer.cancel()
        if deadline is not None:
            when, seconds = deadline
            self._timer = self._loop.call_later(when - time.monotonic(), self._expire, seconds)

    def _expire(self, seconds: float) -> None:
        if not self.is_cancelled:
            self._passed = seconds
            self.cancel()

    def reason(self) -> Exception:
        if self._passed is None:
            return TurnCancelled("The turn was cancelled.")
        return limit_reached("seconds", f"{self._passed} seconds")
