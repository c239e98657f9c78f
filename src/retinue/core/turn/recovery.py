"""Settling what earlier turns left open, before a turn does anything else.

A write that started and has no result is never run again from here. It becomes an item for a
person, unless its tool's `reconcile` hook can tell what happened.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from retinue.core.data.messages import Message
from retinue.core.data.pending import Decision
from retinue.core.journal.facts import Answered, Finished, Linked, Postponed, Woken
from retinue.core.journal.ledger import CallRecord, TurnRecord
from retinue.core.journal.reading import RECONCILER, call_key, surfaced
from retinue.core.tools.results import NOT_RUN
from retinue.core.turn.context import prepare
from retinue.core.turn.decisions import keep_in_doubt
from retinue.core.turn.opening import child_opening, find_child, holding
from retinue.core.turn.pipeline import (
    commit,
    conclude_found,
    fail,
    find_tool,
    reconcile,
    record_interruption,
    run_call,
    wait,
)
from retinue.core.turn.repeats import abandon_child
from retinue.core.turn.suspension import Suspended
from retinue.errors import ToolError

if TYPE_CHECKING:
    from retinue.core.turn.turn import Turn

_NO_SIGNAL = "The call was made, but its result did not come in time."
_TIME_IS_UP = "The time has passed."
_PLACEHOLDERS = {
    "approval": "This call has not run. It waits for a person's approval; do not repeat it.",
    "signal": "This call has been made, and its result will come later; do not repeat it.",
    "client": "The client has not given this call's result yet.",
    "unknown_outcome": (
        "The outcome of this call is unknown: it may or may not have taken effect. "
        "A person will check; do not repeat it."
    ),
}


async def recover(turn: Turn, *, for_message: bool = False) -> None:
    """Record unknown outcomes, let `reconcile` hooks settle them, and close expired items.

    Before a new message, the steps of a loop that waits are left to that loop.
    """
    for record in list(turn.ledger.calls.values()):
        if record.child is None:
            await record_interruption(turn, record)
        if record.items and not (for_message and _is_waiting_step(turn, record)):
            await recover_call(turn, record, for_message=for_message)


async def recover_call(turn: Turn, record: CallRecord, *, for_message: bool = False) -> None:
    """`recover`, for one call that has items."""
    is_signal = record.items[0].kind == "signal"
    if not all(item.expired for item in record.items):
        await (_reconcile if record.child is None else _recover_child)(turn, record)
    elif record.child is not None and not for_message:
        # The child finds its own items expired, and answers as it would after a denial.
        turn.journal.add(Woken(record.number))
    elif record.child is None and is_signal and not record.items[0].subject:
        await commit(turn, record, Finished(record.number, Message("tool", _TIME_IS_UP)))
    else:
        if is_signal and record.child is None:
            await keep_in_doubt(turn, record)
        text = _NO_SIGNAL if is_signal else "Denied: nobody approved it in time."
        text += await abandon_child(turn, record)
        await fail(turn, record, text, "timeout" if is_signal else "denied")


async def _recover_child(turn: Turn, record: CallRecord) -> None:
    """Have a waiting child settle what it can by itself, and take over the items that remain."""
    assert record.child is not None
    may_settle = any(item.kind == "unknown_outcome" for item in record.items)
    if turn.is_preview or turn.can_run(record) or not may_settle:
        return
    if (child := await find_child(turn, record)) is None:
        return
    async with holding(child_opening(turn, child, record.child)) as below:
        task = below.ledger.turn_of(call_key(turn.nonce, record))
        below.user = task.began.user if task else None
        # Its turn is over, so a call of its own child that is still open was interrupted too.
        for call in list(below.ledger.calls.values()):
            await record_interruption(below, call)
        await learn_step_tools(below)
        await recover(below)
    report_upwards(below)
    if task is None:
        return
    items = tuple(surfaced(item, child.name) for item in below.ledger.items_of(task.number))
    if not items:
        turn.journal.add(Woken(record.number))
    elif items != record.items:
        await wait(turn, record, *items)


async def learn_step_tools(turn: Turn) -> None:
    """A workflow names its tools and agents only in its body, so that has to be rehearsed."""
    steps = [record for record in turn.ledger.calls.values() if record.step]
    rehearse = turn.setup.loop.rehearse
    if rehearse and any(record.call.name not in turn.setup.tools.tools for record in steps):
        await turn.supply_deps(turn.setup)
        turn.step_tools = (await rehearse(turn)).step_tools


def report_upwards(child: Turn) -> None:
    """Give a parent the provenance of what its child has read."""
    parent, links = child.parent, child.ledger.links
    assert parent is not None
    if links.misled:
        links.scan()
        parent.ledger.links.scan()
        known = parent.ledger.links.given
        if new := {exact: loose for exact, loose in links.given.items() if exact not in known}:
            parent.journal.add(Linked(new))
    for source in child.ledger.taint:
        parent.taint(source)


def _is_waiting_step(turn: Turn, record: CallRecord) -> bool:
    """Whether a call is a step of a loop that stopped there, and would start afresh if run now."""
    earlier = turn.ledger.turns[record.turn]
    has_stopped_there = earlier.status == "waiting" or (earlier.status != "done" and record.items)
    if (
        not record.step
        or not has_stopped_there
        or earlier.is_left
        or earlier.began.call is not None
    ):
        return False
    return not turn.setup_of(record.speaker).loop.continues


def waiting_turn(turn: Turn) -> TurnRecord | None:
    """An earlier turn of the speaker's loop that has stopped at a step."""
    ledger = turn.ledger
    for record in ledger.calls.values() if turn.record.began.call is None else ():
        is_earlier = record.turn < ledger.current and turn.setup_of(record.speaker) is turn.setup
        if is_earlier and _is_waiting_step(turn, record):
            return ledger.turns[record.turn]
    return None


def freed_turn(turn: Turn) -> TurnRecord | None:
    """An earlier turn whose steps waited for items that have since expired or been reconciled."""
    for earlier in turn.ledger.turns.values():
        has_steps = earlier.steps or any(
            call.step and call.turn == earlier.number for call in turn.ledger.calls.values()
        )
        is_own_loop = not turn.setup_of(earlier.speaker).loop.needs_model
        if earlier.status == "waiting" and has_steps and is_own_loop and not earlier.is_left:
            if not turn.ledger.items_of(earlier.number):
                return earlier
    return None


async def _reconcile(turn: Turn, record: CallRecord) -> None:
    if turn.is_preview or turn.can_run(record) or record.items[0].kind != "unknown_outcome":
        return
    try:
        call, _ = prepare(turn, record, await find_tool(turn, record))
    except ToolError:
        return
    found = await reconcile(call)
    if found is None:
        return
    verdict = "approve" if found is NOT_RUN else "resolve"
    decision = Decision(record.items[0].id, verdict, RECONCILER, time.time())  # type: ignore[arg-type]
    turn.journal.add(Answered(record.number, decision, cleared=found is NOT_RUN))
    if found is not NOT_RUN:
        await conclude_found(call, found)


async def set_aside(turn: Turn) -> None:
    """End the calls of an interrupted turn, since a new one begins instead of it."""
    for record in [call for call in turn.ledger.calls.values() if call.status != "background"]:
        if record.status != "waiting" and _should_finish(turn, record):
            with suppress(Suspended):
                await run_call(turn, record)
        if record.number not in turn.ledger.calls:
            continue
        await record_interruption(turn, record)
        if record.status != "waiting":
            await fail(turn, record, await _interrupted_text(turn, record))


def _should_finish(turn: Turn, record: CallRecord) -> bool:
    """Whether to finish a call that had begun: yes after a crash, but not after a cancel."""
    if record.status == "requested" or record.step or turn.is_preview:
        return False
    if record.in_background:
        return True
    crashed = turn.ledger.turns[record.turn].status == "running"
    must_know = record.status == "started" and record.effect == "idempotent" and not record.child
    return crashed or must_know


async def _interrupted_text(turn: Turn, record: CallRecord) -> str:
    if record.status != "started" and record.child is None:
        return "This call did not run, because its turn was interrupted."
    return "This call was interrupted before it gave a result." + await abandon_child(turn, record)


def postpone_waiting(turn: Turn) -> None:
    """Give each waiting call a placeholder result, so that a new message can follow."""
    for record in turn.ledger.calls.values():
        if record.awaited:
            turn.journal.add(Postponed(record.number, _PLACEHOLDERS[record.items[0].kind]))
