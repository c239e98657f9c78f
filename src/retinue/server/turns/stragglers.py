"""Ends accepted work whose last frame will never come, so that nobody is left waiting.

The process that ran it may have died just after its last commit, another process may have run it
under the id of the turn that it continued, or a deletion may have taken it from the inbox.
"""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from retinue._support.tasks import every
from retinue.server.errors import Problem
from retinue.server.turns.frames import Outcome, ending_frame
from retinue.server.turns.outcomes import stored_outcome
from retinue.server.turns.run import Run

if TYPE_CHECKING:
    from retinue.server.turns.hub import Hub

_CHECK_SECONDS = 0.25
_LONGEST_PAUSE = 5
_LOST = Problem("cancelled", "The conversation was deleted.", 409)


class Stragglers:
    """Looks up the work that a server waits for: the longer it has waited, the less often."""

    def __init__(self, hub: "Hub", runs: Collection[Run]) -> None:
        self._hub = hub
        self._runs = runs
        self._due: dict[Run, float] = {}
        self._over: set[Run] = set()

    async def run(self) -> None:
        """Look until cancelled."""
        await every(_CHECK_SECONDS, self._look)

    async def _look(self) -> None:
        now = time.monotonic()
        self._due = {run: self._due.get(run, now + _pause(run)) for run in self._runs}
        self._over &= self._due.keys()
        for run, due in self._due.items():
            if due <= now and not run.ended.done():
                await self._end_if_over(run)
                self._due[run] = time.monotonic() + _pause(run)

    async def _end_if_over(self, run: Run) -> None:
        feed, item = run.feed, run.label.item
        conversation = self._hub.conversation(feed.address)
        progress = await conversation.progress(item)
        outcome = await stored_outcome(conversation, item, progress)
        if progress.status == "absent":
            outcome = Outcome(error=_LOST)
        if outcome is None:
            return
        if run not in self._over:
            # Its own frame, which is published a moment after the commit, gets until the next look.
            self._over.add(run)
            return
        await self._hub.dispatcher.mirror.catch_up(feed)
        if not run.ended.done():
            await self._hub.dispatcher.publish(feed, [ending_frame(run.label, outcome)])


def _pause(run: Run) -> float:
    if run.feed.is_reported:
        return _LONGEST_PAUSE
    return min((time.monotonic() - run.accepted) / 2, _LONGEST_PAUSE)
