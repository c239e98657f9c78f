"""A turn's life: take the conversation, do the work, store how it ended, and let go.

However the work ends, by an error, a deadline or a cancellation, its end is stored and the
conversation is released before the caller hears of it. So the next message always finds a
conversation that it can use.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from retinue._support.runtime import call_hook_safely
from retinue.core.data.events import Done, Event, TurnFailed
from retinue.core.data.reply import Reply
from retinue.core.data.usage import Usage
from retinue.core.journal.items import WAITS_ITS_TURN
from retinue.core.stores.protocol import Cursor
from retinue.core.stores.scratch import ScratchStores, active_scratch
from retinue.core.turn.departure import current_departure
from retinue.core.turn.enclosing import TurnPlace, enclosing, refuse_reentry
from retinue.core.turn.live import LiveTurn, followers, go_live
from retinue.core.turn.opening import Opening
from retinue.core.turn.stopper import Stopper
from retinue.core.turn.turn import Turn
from retinue.core.turn.work import Work
from retinue.errors import RetinueError

logger = logging.getLogger("retinue")


class Runner:
    """Runs one turn. `work` is None until it has the conversation."""

    def __init__(self, opening: Opening) -> None:
        self.work: Work | None = None
        self._opening = opening
        self._outlet = opening.outlet()
        self._place = TurnPlace(id(opening.store), opening.key)
        self._live: Sequence[LiveTurn] = ()

    def run(self) -> Awaitable[Reply[Any]]:
        """The turn's reply. Any failure but cancellation of the task is a `RetinueError`."""
        dry = self._opening.agent.dry
        return self._run() if dry is None else self._run_dry(dry.stores)

    async def _run_dry(self, stores: ScratchStores) -> Reply[Any]:
        token = active_scratch.set(stores)
        try:
            return await self._run()
        finally:
            active_scratch.reset(token)

    async def _run(self) -> Reply[Any]:
        if outer := enclosing.get():
            refuse_reentry(self._opening.store, self._opening.key)
        token = enclosing.set((*outer, self._place))
        try:
            while (reply := await self._run_held()) is None:
                await self._catch_up()
        except BaseException as error:
            self._tell(TurnFailed(error))
            if self.work is not None:
                await _notify(self.work.on_error, self.work.turn, error)
            raise
        finally:
            with suppress(ValueError):
                enclosing.reset(token)
        try:
            if self.work is not None and self.work.after_chat:
                await _notify(self.work.after_chat, self.work.turn, reply)
        finally:
            self._tell(Done(reply))
        return reply

    def _tell(self, last: Event) -> None:
        self._outlet.emit(last)
        for live in self._live:
            assert self.work is not None
            live.finish(Cursor(self.work.turn.nonce, self.work.turn.position))

    async def _catch_up(self) -> None:
        catch_up, self._opening.catch_up = self._opening.catch_up, None
        assert catch_up is not None
        # Those turns are not the caller's, and so no part of its stream.
        token = current_departure.set(None)
        try:
            await catch_up()
        finally:
            current_departure.reset(token)

    async def _run_held(self) -> Reply[Any] | None:
        """None if something that was posted earlier has to be answered first."""
        opening, journal, stopper = self._opening, None, Stopper()
        if (seconds := opening.bounds().seconds) is not None:
            stopper.set_deadline((time.monotonic() + seconds, seconds))
        try:
            with stopper:
                if opening.setup.on_start:
                    await opening.setup.start()
                journal = await opening.journal(stopper.interrupt)
                if journal.flags & WAITS_ITS_TURN and opening.catch_up is not None:
                    return None
                if followers:
                    self._live = go_live(journal, self._outlet)
                self._place.turn = Turn(opening, journal, self._outlet)
                self.work = Work(self._place.turn, stopper)
                if not opening.setup.makes_deps:
                    return await self.work.run()
                async with self._place.turn.closing():
                    return await self.work.run()
        except BaseException as error:
            if self.work is not None:
                self.work.end_by(error)
            if not isinstance(error, Exception):
                raise
            failure = error
            if not isinstance(failure, RetinueError):
                cause = opening.setup.view.text(f"{type(error).__name__}: {error}")
                failure = RetinueError(f"The turn failed: {cause}")
                failure.__cause__ = error
            if self.work is not None and self.work.has_begun:
                failure.usage = Usage.total(self.work.turn.record.usage)
            raise failure  # noqa: B904 (its cause is set above)
        finally:
            stopper.set_deadline(None)
            if journal is not None:
                self._place.turn = None
                await journal.close()


async def _notify(listeners: Sequence[Callable[..., Any]], *arguments: Any) -> None:
    for listener in listeners:
        try:
            await call_hook_safely(listener, *arguments)
        except Exception:
            logger.exception("A listener failed after the turn had ended.")
