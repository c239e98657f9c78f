"""Writing a trace as each turn ends.

A finished call is saved in the journal together with its result, and stays there until its trace
has been written, so a crash loses none. Text enters a trace only through the agent's redaction.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from msgspec import convert, structs, to_builtins

from retinue import Decision, Pending, Phase, Reply, StoreError, Turn, TurnCancelled, Usage, User
from retinue.core.journal import CallRecord, Finished, TurnRecord
from retinue.core.text import shorten
from retinue.core.turn import WITHHELD, Next
from retinue.intelligence.context.storage import TraceStore
from retinue.intelligence.context.traces import Outcome, Trace, TracedApproval, TracedCall
from retinue.intelligence.planning.execution import planned_step

logger = logging.getLogger("retinue")

MAX_CHARACTERS = 2_000
PRECEDENTS = "trace.precedents"
_UNSAVED_CALL = "trace.call/"


def note_call(turn: Turn, record: CallRecord, fact: Finished) -> None:
    """Save a finished call until its trace is written."""
    call = TracedCall(
        record.call.name,
        _redacted(turn, record.plain_arguments()),
        _excerpt(turn, fact.message.text),
        fact.message.is_error,
        _excerpt(turn, _rationale(turn, record)),
    )
    blank = _blank(turn, turn.ledger.turns[record.turn])
    turn.save(f"{_UNSAVED_CALL}{record.number}", to_builtins([blank, call]))


def _redacted(turn: Turn, value: Any) -> Any:
    for above in turn.lineage:
        value = above.opened.view.data(value)
    return value


def _redacted_decision(turn: Turn, decision: Decision) -> Decision:
    for above in turn.lineage:
        decision = above.opened.view.decision(decision)
    return structs.replace(decision, reason=shorten(decision.reason, MAX_CHARACTERS))


def _excerpt(turn: Turn, text: str) -> str:
    return shorten(_redacted(turn, text), MAX_CHARACTERS)


def _rationale(turn: Turn, record: CallRecord) -> str:
    if record.step:
        return str(step["why"]) if (step := planned_step(turn, record)) else ""
    for message in reversed(turn.ledger.messages):
        if record.call in message.tool_calls:
            return f"{message.text}\n{message.reasoning}".strip()
    return ""


def _blank(turn: Turn, record: TurnRecord) -> Trace:
    began = record.began
    text = began.message.text if began.message else f"Call {began.call and began.call.name}."
    user = began.user or User("")
    excerpt = _excerpt(turn, text)
    return Trace(turn.key.id, record.number, time.time(), excerpt, user.id, tenant=user.tenant)


async def record_turn(turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
    """Turn middleware. It writes while the conversation is still held."""
    # Sub-agents inherit middleware, but only one with a graph of its own has the hook.
    if note_call not in turn.setup.on_finished:
        return await next(turn)
    recorder = _Recorder(turn)
    try:
        reply = await next(turn)
    except BaseException as error:
        stopped = isinstance(error, asyncio.CancelledError | TurnCancelled)
        await recorder.save("cancelled" if stopped else "failed", error=type(error).__name__)
        raise
    waits = turn.ledger.turn is not None and turn.ledger.turn.status == "waiting"
    await recorder.save("waiting" if waits else "done", reply=reply.text)
    return reply


@asynccontextmanager
async def record_refusal(phase: Phase) -> AsyncIterator[None]:
    """Watches for a message that is refused. Its text is not kept, as it is not in the journal."""
    try:
        yield
    finally:
        turn, error = phase.turn, phase.details.get("refused")
        if phase.kind == "turn" and error and note_call in turn.setup.on_finished:
            user = turn.user or User("")
            trace = Trace(turn.key.id, 0, time.time(), WITHHELD, user.id, "failed", error=error)
            trace.tenant = user.tenant
            store = TraceStore(turn.store, turn.key.agent)
            try:
                await store.add_refusal(trace, turn.ledger.turn_count, turn.root.key)
            except StoreError:
                logger.exception("A decision trace could not be stored.")


class _Recorder:
    """Adds one run of a turn to its trace. A turn that waits for a person has several runs."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.decision = turn.decision
        self.open_before = turn.ledger.pending()
        self.before = self._mark()

    def _mark(self) -> object:
        """A value that changes if the run does anything, which a message sent twice does not."""
        ledger = self.turn.ledger
        record = ledger.turn
        return ledger.turn_count, record and (record.number, record.status, id(record.usage))

    async def save(self, outcome: Outcome, *, reply: str = "", error: str = "") -> None:
        turn = self.turn
        record = turn.ledger.turn
        if record is None or (self._mark() == self.before and record.status != "running"):
            return
        store = TraceStore(turn.store, turn.key.agent)
        try:
            await self._save_calls(store)
            close = partial(self._close, outcome, reply, error)
            await store.change(_blank(turn, record), close, turn.root.key)
        except StoreError:
            logger.exception("A decision trace could not be stored.")
        if PRECEDENTS in turn.ledger.values:
            turn.save(PRECEDENTS, None)

    async def _save_calls(self, store: TraceStore) -> None:
        values = self.turn.ledger.values
        keys = [key for key in values if key.startswith(_UNSAVED_CALL)]
        noted = [convert(values[key], tuple[Trace, TracedCall]) for key in keys]
        for number in {blank.turn for blank, _ in noted}:
            blank = next(blank for blank, _ in noted if blank.turn == number)
            calls = [call for blank, call in noted if blank.turn == number]
            # A fork has the saved values of its source, whose traces it must not change.
            if blank.conversation == self.turn.key.id:
                await store.change(blank, partial(_add_calls, calls), self.turn.root.key)
        for key in keys:
            self.turn.save(key, None)

    def _close(self, outcome: Outcome, reply: str, error: str, trace: Trace) -> None:
        turn, ledger = self.turn, self.turn.ledger
        record = turn.record
        usage = Usage.total(ledger.unreported if record.status == "running" else record.usage)
        trace.outcome, trace.reply, trace.error = outcome, _excerpt(turn, reply), error
        if reply and ledger.messages:
            trace.reasoning = _excerpt(turn, ledger.messages[-1].reasoning)
        trace.tokens += usage.total_tokens
        cost = usage.cost
        trace.cost = None if cost is None or trace.cost is None else trace.cost + cost
        trace.untrusted = any(above.ledger.taint for above in turn.lineage)
        labels = [_redacted(turn, hit.label) for hit in turn.sources]
        trace.knowledge = list(dict.fromkeys([*trace.knowledge, *labels]))
        trace.precedents += [(name, number) for name, number in ledger.values.get(PRECEDENTS, ())]
        trace.approvals = self._approvals(trace.approvals)

    def _approvals(self, known: list[TracedApproval]) -> list[TracedApproval]:
        turn, decision = self.turn, self.decision

        def traced(item: Pending, answer: Decision | None = None) -> TracedApproval:
            return TracedApproval(item.id, item.tool, _excerpt(turn, item.reason), answer)

        for item in self.open_before:
            if decision is not None and item.id == decision.item:
                known = [a for a in known if a.item != item.id or a.decision]
                known.append(traced(item, _redacted_decision(turn, decision)))
        seen = {approval.item for approval in known}
        waiting = turn.ledger.items_of(turn.record.number)
        return known + [traced(item) for item in waiting if item.id not in seen]


def _add_calls(calls: list[TracedCall], trace: Trace) -> None:
    trace.calls += calls
