"""The one path that every tool call takes, from its arguments to its committed result.

A call's start is committed before its tool runs, and its result is committed together with the
state that it changed. So after a crash the journal shows, for each call, that it never ran, that it
finished, or that it may have taken effect.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import msgspec
from msgspec import structs

from retinue._support.runtime import call_anywhere
from retinue.core.arguments import Arguments
from retinue.core.data.effects import REPEATABLE, Approval, Effect, Hook, InputNeeded, WaitFor
from retinue.core.data.events import Awaiting, StateChanged, ToolCalled, ToolResult
from retinue.core.data.failures import (
    CallFailed,
    Failure,
    FailureKind,
    classify,
)
from retinue.core.data.messages import Message
from retinue.core.data.pending import Pending
from retinue.core.journal.facts import (
    Finished,
    FinishedCall,
    Recalled,
    Started,
    Tainted,
    Waiting,
)
from retinue.core.journal.ledger import CallRecord
from retinue.core.journal.reading import interrupted_items, unknown_outcome
from retinue.core.stores.protocol import inbox_of
from retinue.core.text import json_text, shorten
from retinue.core.tools.hooks import call_hook, describe_hook
from retinue.core.tools.results import NOT_RUN, ToolOutput, as_output, plain_value
from retinue.core.tools.tool import MAX_RESULT_CHARACTERS, Tool
from retinue.core.turn.attempts import execute, vet_signalled
from retinue.core.turn.client_tools import ForClient
from retinue.core.turn.context import Invocation, prepare
from retinue.core.turn.departure import current_departure
from retinue.core.turn.executors import IN_THREADS
from retinue.core.turn.family import family_of
from retinue.core.turn.marks import declared_marks
from retinue.core.turn.offering import is_offered
from retinue.core.turn.policy import approval_item, approval_needed, enforce
from retinue.core.turn.provenance import quotes
from retinue.core.turn.recall import SEARCH_HISTORY
from retinue.core.turn.repeats import doubt, lift_doubt
from retinue.core.turn.results import finished
from retinue.core.turn.signals import Signals, look_for
from retinue.core.turn.steering import DROPPED, is_overtaken
from retinue.core.turn.window import token_limit
from retinue.errors import LimitExceeded, OutcomeUnknown, StoreError, ToolError

if TYPE_CHECKING:
    from retinue.core.turn.turn import Turn

logger = logging.getLogger("retinue")

_KINDS: dict[Failure, FailureKind] = {Failure.BUG: "bug", Failure.UNEXPLAINED: "unexplained"}


class ChildWaiting(BaseException):
    """A delegated call cannot finish until these items of its child are settled."""

    def __init__(self, items: tuple[Pending, ...]) -> None:
        self.items = items


async def run_call(turn: Turn, record: CallRecord, tool: Tool | None = None) -> None:
    """Take a call as far as it can go: to its result, or to an item that a person must settle."""
    if record.status == "started" and record.child is None and record.effect not in REPEATABLE:
        await record_interruption(turn, record)
        return
    if record.status == "requested" and turn.is_observed:
        is_task = tool is not None and tool.delegates
        turn.emit(ToolCalled(record.call.id, record.call.name, record.plain_arguments(), is_task))
    try:
        tool = tool or await find_tool(turn, record)
    except ToolError as error:
        await fail(turn, record, str(error))
        return
    if lock := turn.roles.lock(turn.role_of(record, tool)):
        async with lock:
            await _in_sequence(turn, record, tool)
    else:
        await (_in_sequence if tool.sequential else _protected)(turn, record, tool)


async def _in_sequence(turn: Turn, record: CallRecord, tool: Tool) -> None:
    """Sub-agents share their root's dependencies, so they share its lock too."""
    is_exclusive = tool.sequential and not tool.delegates
    async with turn.root.lock("") if is_exclusive else nullcontext():
        await _protected(turn, record, tool)


def _protected(turn: Turn, record: CallRecord, tool: Tool) -> Awaitable[None]:
    """A reader who leaves the turn's stream does not cut a write short."""
    departure = current_departure.get()
    if departure is None or tool.effect == "read" or tool.delegates:
        return _advance(turn, record, tool)
    return departure.protect(partial(_advance, turn, record, tool))


async def find_tool(turn: Turn, record: CallRecord) -> Tool:
    """The tool that a call names. A model cannot name a hidden one."""
    if record.status != "requested" or turn.opened.handoffs:
        # Its speaker may not have run in this turn.
        await turn.supply_deps(turn.setup_of(record.speaker))
    if record.number in turn.step_tools:
        return turn.step_tools[record.number]
    tools, name = await turn.tools(record.speaker), record.call.name
    tool = tools.get(name) or next((each for each in tools.values() if name in each.names), None)
    if tool is None and record.child is not None:
        tool = turn.setup_of(record.speaker).roster.removed.get(name)
    if tool is None and name == SEARCH_HISTORY.name and turn.is_dry:
        return SEARCH_HISTORY
    if tool is None or (tool.hidden and not record.step):
        names = ", ".join(name for name, tool in tools.items() if not tool.hidden) or "none"
        raise ToolError(f"There is no tool {name!r}. The tools are: {names}.")
    return tool


def _advance(turn: Turn, record: CallRecord, tool: Tool) -> Awaitable[None]:
    if record.in_background:
        collected: Awaitable[None] = _background().collect(turn, record, tool)
        return collected
    if tool.resilience is None or (tool.background and _background().may_detach(turn, record)):
        return _run(turn, record, tool)
    return _run_in_slot(turn, record, tool)


async def _run_in_slot(turn: Turn, record: CallRecord, tool: Tool) -> None:
    async with AsyncExitStack() as slot:
        await _run(turn, record, tool, slot)


async def _run(
    turn: Turn, record: CallRecord, tool: Tool, slot: AsyncExitStack | None = None
) -> None:
    try:
        call = await _admit(turn, record, tool, slot)
    except StoreError:
        raise
    except Exception as error:
        turn.roles.undo(turn.role_of(record, tool))
        kind = error.kind if isinstance(error, CallFailed) else ""
        await fail(turn, record, f"{tool.name} did not run. {_explain(error, tool)}", kind)
        return
    if call is None:
        return
    if tool.background and _background().may_detach(turn, record):
        await _background().detach(call)
        return
    if not tool.delegates and not _only_reads(record):
        await turn.journal.flush()
        if tool.effect != "read" and not await _may_write(turn, record):
            await fail(turn, record, DROPPED)
            return
    await settle(call, execute)


def _only_reads(record: CallRecord) -> bool:
    """Whether a call is a loop's step that reads, and so need not wait for its commits.

    After a crash it is simply made again. Nothing can have depended on its result unnoticed,
    since the commit that precedes any write takes all earlier facts with it.
    """
    return bool(record.step) and record.has_started and record.effect == "read" and not record.waits


def _background() -> Any:
    """Imported late, since a background call is a child conversation, which runs this pipeline."""
    from retinue.core.turn import background

    return background


async def _may_write(turn: Turn, record: CallRecord) -> bool:
    """The last checks before a write, once its start is committed."""
    if turn.parent is not None and turn.store.durable:
        # A process that was frozen may still hold this child after losing the root. Whoever
        # takes the root after this check finds the call started, and does not repeat it.
        await turn.root.journal.confirm_hold()
    was_never_steered = turn.parent is None and not (turn.journal.flags or turn.record.corrections)
    return was_never_steered or not await is_overtaken(turn, record)


async def settle(call: Invocation, run: Callable[[Invocation], Awaitable[Any]]) -> None:
    """Run a call that has started, and store its result or what it waits for."""
    try:
        value = await run(call)
    except ChildWaiting as waiting:
        await wait(call.turn, call.record, *waiting.items)
    except InputNeeded as question:
        await _ask(call, question)
    except ForClient:
        await _hand_to_client(call)
    except WaitFor as waiting:
        await _await_signal(call, waiting)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        await _handle_failure(call, error)
    else:
        await conclude(call, value)


async def _hand_to_client(call: Invocation) -> None:
    item = approval_item(call, call.record.plain_arguments(), [("The client runs it.", Approval())])
    await wait(
        call.turn, call.record, structs.replace(item, kind="client", for_user=item.requested_by)
    )


async def _await_signal(call: Invocation, waiting: WaitFor) -> None:
    turn, root = call.turn, call.turn.root
    inbox_of(turn.store)
    signals, tenant = Signals(root.store, root.key.agent), root.ledger.tenant
    if waiting.key and (signal := await signals.find(waiting.key, root.key, tenant)).has_come:
        await settle(call, lambda call: vet_signalled(call, signal.result))
        return
    # The tool has done its part and will not run again, so what it changed is kept.
    turn.roles.keep(call.role, turn.roles.changes(call.role))
    _keep_schedules(call)
    asks = [(str(waiting), Approval(expires=waiting.timeout))]
    item = approval_item(call, call.record.plain_arguments(), asks, subject=waiting.key)
    await wait(turn, call.record, structs.replace(item, kind="signal"))


def _keep_schedules(call: Invocation) -> None:
    for change in call.turn.scheduled.pop(call.record.number, ()):
        call.turn.journal.change(change)


async def _admit(
    turn: Turn, record: CallRecord, tool: Tool, slot: AsyncExitStack | None
) -> Invocation | None:
    """Validate, check and record a call before it runs. None if it has to wait."""
    if record.call.problem:
        raise ToolError(record.call.problem)
    is_new = record.status == "requested"
    call, arguments = prepare(turn, record, tool)
    if record.step and not await is_offered(tool, call.context):
        raise CallFailed("This caller is not offered it.", "denied")
    if is_new and tool.before is not None:
        call, arguments = await run_before_hook(call, arguments)
    if is_new and not record.step and (same := _same_open_call(call)):
        await commit(turn, record, _not_again(record, same))
        return None
    review = await enforce(call)
    if tool.guardrails is not None and not turn.opening.is_admitted:
        await tool.guardrails.check_arguments(call)
    if is_new and turn.root.record.recalled and (done := _take_recalled(call)):
        await commit(turn, record, _from_record(call, done))
        return None
    needs_consent = is_new and not turn.opening.is_admitted
    if needs_consent and (item := await approval_needed(call, arguments, review)):
        await wait(turn, record, item)
        return None
    if slot is not None and tool.resilience is not None:
        # Before the start is stored, so that a call which is stopped while it waits has not run.
        await tool.resilience.enter(slot)
    if tool.precondition is not None and not await call.run_hook(tool.precondition):
        raise ToolError(describe_hook(tool.precondition, "Its precondition does not hold."))
    changed = is_new and arguments.source != record.call.arguments
    plain = msgspec.json.decode(arguments.source) if changed else None
    effect = tool.effect if tool.effect_of is None else await _effect_of(call, tool.effect_of)
    at = 0 if effect in REPEATABLE else int(time.time())
    marks = declared_marks(tool)
    news = None if marks == turn.ledger.marks_of(record.call.name) else marks
    turn.journal.add(Started(record.number, effect, plain, quotes(call), at, news))
    return call


async def _effect_of(call: Invocation, hook: Hook) -> Effect:
    effect = await call.run_hook(hook)
    return effect if effect in get_args(Effect) else call.tool.effect


async def run_before_hook(call: Invocation, arguments: Arguments) -> tuple[Invocation, Arguments]:
    """Let the tool's `before` hook change arguments, which are then validated again."""
    changes = await call.run_hook(call.tool.before) if call.tool.before else None
    if not isinstance(changes, dict):
        return call, arguments
    source = json_text({**msgspec.json.decode(arguments.source), **plain_value(changes)})
    return prepare(call.turn, call.record, call.tool, source)


def _same_open_call(call: Invocation) -> CallRecord | None:
    for other in call.turn.ledger.calls_set_aside():
        is_open = other.status == "background" or any(not item.expired for item in other.items)
        if is_open and not other.awaited and other.call.name in call.tool.names:
            with suppress(ToolError):
                if prepare(call.turn, other, call.tool)[0].arguments == call.arguments:
                    return other
    return None


def _take_recalled(call: Invocation) -> FinishedCall | None:
    """The same call, if it took effect on a part that was left. Each answers one call."""
    root = call.turn.root
    for position, done in enumerate(root.record.recalled):
        with suppress(ToolError):
            if done.tool in call.tool.names and _is_same_tool(done, call):
                earlier, _ = prepare(call.turn, call.record, call.tool, done.arguments)
                if earlier.arguments == call.arguments:
                    root.journal.add(Recalled(position))
                    return done
    return None


def _is_same_tool(done: FinishedCall, call: Invocation) -> bool:
    """Two agents may each have a tool of one name, and then neither stands for the other."""
    root = call.turn.root.agent
    maker = done.agent or root.name
    if done.is_assumed:
        # Whoever supplied the history may have made it up. It is only repeated to the model that
        # was to read that history anyway, and never to code or to a sub-agent.
        return call.turn.parent is None and not call.record.step
    if maker == call.setup.name:
        return True
    tools = (
        each.setup.tools.tools.get(done.tool) for each in family_of(root) if each.name == maker
    )
    return any(tool is not None and tool.function == call.tool.function for tool in tools)


def _from_record(call: Invocation, done: FinishedCall) -> Finished:
    output, limit = ToolOutput(done.result, value=done.value), call.tool.max_result
    fact = finished(call.record, output, limit, answer=call.tool.ends_turn)
    return structs.replace(fact, recalled=True)


def _not_again(record: CallRecord, same: CallRecord) -> Finished:
    """The result of a call that joins an open one. If a person is awaited, the turn ends."""
    if same.status == "background" or same.items[0].kind in ("signal", "client"):
        text = "This call did not run again: the same one is still under way."
        return Finished(record.number, Message("tool", text))
    text = f"This call did not run again: it already waits for a person. {same.items[0].reason}"
    return Finished(record.number, Message("tool", text), ending="stop")


async def _ask(call: Invocation, question: InputNeeded) -> None:
    call.turn.roles.undo(call.role)
    call.turn.scheduled.pop(call.record.number, None)
    if call.tool.untrusted:
        taint(call)
    if question.form is None:
        proposed = call.record.plain_arguments()
    else:
        fields = question.form.get("properties", {})
        proposed = {name: field["default"] for name, field in fields.items() if "default" in field}
    asks = [(str(question), question.approval or Approval())]
    item = approval_item(call, proposed, asks, question.form, question.subject)
    if question.approval is None:
        item = structs.replace(item, for_user=item.requested_by)
    await wait(call.turn, call.record, item)


async def _handle_failure(call: Invocation, error: BaseException) -> None:
    turn, record, tool = call.turn, call.record, call.tool
    failure = classify(error)
    unknown = failure is Failure.UNKNOWN
    turn.roles.undo(call.role, abandoned=unknown)
    turn.scheduled.pop(record.number, None)
    if _stops_the_turn(turn, error):
        raise error
    if tool.untrusted and isinstance(error, ToolError | OutcomeUnknown):
        taint(call)
    reason = _explain(error, tool)
    # The tool may have changed the objects that it was given, so its arguments are parsed anew.
    call = prepare(turn, record, tool)[0]
    if not unknown or record.effect == "read":
        kind = error.kind if isinstance(error, CallFailed) else _KINDS.get(failure, "")
        if isinstance(error, TimeoutError):
            kind = "timeout"
        await doubt(call, kind)
        await fail(turn, record, reason, kind, tool.max_result)
        return
    # The request may still be on its way, so only a result that was found is believed now.
    found = await reconcile(call)
    if found is None or found is NOT_RUN:
        await wait(turn, record, unknown_outcome(turn.nonce, turn.ledger, record, reason))
    else:
        await conclude_found(call, found)


def _stops_the_turn(turn: Turn, error: BaseException) -> bool:
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is None or task.cancelling() > 0
    if isinstance(error, LimitExceeded):
        return turn.budget.is_stopped_by(error)
    return isinstance(error, StoreError)


def _explain(error: BaseException, tool: Tool) -> str:
    """What the model is told of an error. Only our own errors' text is safe from secrets."""
    if isinstance(error, ToolError | OutcomeUnknown):
        return str(error)
    logger.error("The tool %s raised.", tool.name, exc_info=error)
    return f"The tool failed with {type(error).__name__}."


async def reconcile(call: Invocation) -> Any:
    """What the tool's hook says happened: a result, `NOT_RUN`, or None if it cannot tell."""
    hook = call.tool.reconcile
    if hook is None:
        return None
    still_runs = call.context.idempotency_key in IN_THREADS
    try:
        async with asyncio.timeout(call.tool.timeout):
            extras = {"self": call.owner, "ctx": call.context}
            found = await call_anywhere(call_hook, hook, call.arguments, extras)
    except Exception:
        logger.exception("The reconcile hook of %s raised.", call.tool.name)
        call.turn.roles.undo(call.role, abandoned=True)
        return None
    return None if found is NOT_RUN and still_runs else found


async def conclude_found(call: Invocation, found: Any) -> None:
    """Store what a reconcile hook has found, as the middleware that guards results leaves it."""
    try:
        result = await vet_signalled(call, found)
    except ToolError as error:
        await doubt(call, "bug")
        await fail_as_rejected(call.turn, call.record, error)
    else:
        await conclude(call, result)


async def fail_as_rejected(turn: Turn, record: CallRecord, error: ToolError) -> None:
    """End a call whose result has come from outside, and which middleware has rejected."""
    await fail(turn, record, f"The call was made, but its result was rejected. {error}", "bug")


async def conclude(call: Invocation, value: Any) -> None:
    """Check a result, and commit it together with the state that it changed."""
    turn, record, tool = call.turn, call.record, call.tool
    try:
        if tool.after is not None:
            replacement = await call.run_hook(tool.after, result=value)
            value = value if replacement is None else replacement
        if tool.postcondition and not await call.run_hook(tool.postcondition, result=value):
            raise ToolError(describe_hook(tool.postcondition, "Its postcondition does not hold."))
        if (changes := turn.roles.changes(call.role)) and call.role:
            turn.roles.check_size(call.role, changes, token_limit(turn))
        output = as_output(value)
        limit = turn.result_limit(tool.max_result)
        fact = finished(record, output, limit, answer=tool.ends_turn)
    except Exception as error:
        turn.roles.undo(call.role)
        if tool.untrusted:
            # A hook's error may quote the result.
            taint(call)
        text = f"{tool.name} ran, but its result was rejected and its role's state is as before."
        await doubt(prepare(turn, record, tool)[0], "bug")
        await fail(turn, record, f"{text} {_explain(error, tool)}", "bug")
        return
    if changes:
        turn.roles.keep(call.role, changes)
    if tool.untrusted or any(attachment.untrusted for attachment in output.attachments):
        taint(call)
    lift_doubt(call)
    if turn.scheduled:
        _keep_schedules(call)
    turn.live_results[record.number] = output.value
    await commit(turn, record, fact)
    if call.role and (visible := call.role.visible(changes)):
        turn.emit(StateChanged(tool.role, visible))


def taint(call: Invocation) -> None:
    """Store that untrusted content has entered through this call."""
    made = call.record.call
    source = shorten(f"{made.name}({made.arguments})", 120)
    call.turn.journal.add(Tainted(source, call.tool.party))


async def fail(
    turn: Turn,
    record: CallRecord,
    text: str,
    kind: FailureKind = "",
    limit: int = MAX_RESULT_CHARACTERS,
) -> None:
    """End a call with an error for the model to read."""
    fact = finished(record, ToolOutput(text), turn.result_limit(limit), failed=True)
    await commit(turn, record, structs.replace(fact, failure=kind))


async def commit(turn: Turn, record: CallRecord, fact: Finished) -> None:
    """Store the end of a call, and then announce it."""
    turn.journal.add(fact)
    for hook in turn.setup_of(record.speaker).on_finished:
        hook(turn, record, fact)
    await (turn.journal.flush_soon() if _only_reads(record) else turn.journal.flush())
    call, told = record.call, fact.message
    is_answer = not told.is_error and (record.child is not None or fact.ending == "answer")
    turn.emit(ToolResult(call.id, call.name, told.text, told.is_error, told.attachments, is_answer))


async def wait(turn: Turn, record: CallRecord, *items: Pending) -> None:
    """Store that a call waits for these items."""
    items = tuple(structs.replace(i, created_at=i.created_at or time.time()) for i in items)
    turn.journal.add(Waiting(record.number, items))
    for item in items if turn.parent is None else ():
        if item.kind == "signal" and item.subject:
            turn.journal.change(look_for(item.subject, turn.key))
    await turn.journal.flush()
    for item in items:
        turn.emit(Awaiting(deepcopy(item)))


async def record_interruption(turn: Turn, record: CallRecord) -> None:
    """Turn a call that started, and may have taken effect, into pending items."""
    if items := await interrupted_items(turn.store, turn.nonce, turn.ledger, record):
        await wait(turn, record, *items)
