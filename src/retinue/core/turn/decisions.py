"""Applying a person's answer to a pending item.

An approval is for one exact set of values. Any change to them, whether to a call's arguments or to
the answer to a question, gives the item a new id and voids every earlier approval.
"""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from msgspec import structs

from retinue.core.arguments import SchemaValidator
from retinue.core.data.events import Decided
from retinue.core.data.failures import FailureKind
from retinue.core.data.pending import CHANGED_CODE, Decision, Pending
from retinue.core.journal.facts import Answered, Waiting
from retinue.core.journal.ledger import CallRecord
from retinue.core.journal.reading import interrupted_items, item_id
from retinue.core.roles.state import StateMismatch
from retinue.core.text import json_text
from retinue.core.tools.results import ToolOutput, as_output, plain_value
from retinue.core.tools.tool import MAX_RESULT_CHARACTERS
from retinue.core.turn.attempts import vet_signalled
from retinue.core.turn.context import prepare
from retinue.core.turn.pipeline import (
    commit,
    conclude,
    fail,
    fail_as_rejected,
    find_tool,
    run_before_hook,
    taint,
    wait,
)
from retinue.core.turn.policy import approval_needed, enforce
from retinue.core.turn.repeats import doubt
from retinue.core.turn.results import finished
from retinue.core.turn.screening import as_stored
from retinue.errors import DecisionError, ToolError

if TYPE_CHECKING:
    from retinue.core.turn.turn import Turn


async def find_item(turn: Turn, decision: Decision) -> tuple[CallRecord, Pending]:
    """The open item that a decision answers, and its call."""
    for record in turn.ledger.calls.values():
        unrecorded = await interrupted_items(turn.store, turn.nonce, turn.ledger, record)
        for item in (*record.items, *unrecorded):
            if item.id == decision.item:
                _check(item, decision)
                return record, item
    raise DecisionError(
        f"There is no open item {decision.item!r} in this conversation. It may be settled already."
    )


def _check(item: Pending, decision: Decision) -> None:
    if item.expired:
        raise DecisionError(f"The request to run {item.tool} has expired.")
    if decision.tenant not in ("", item.tenant):
        raise DecisionError(f"{decision.by} belongs to another tenant than this conversation.")
    is_withdrawal = (item.kind, decision.verdict) == ("approval", "deny")
    if missing := [role for role in item.roles if role not in decision.roles]:
        if not (is_withdrawal and decision.by == item.requested_by):
            raise DecisionError(
                f"Only a user with the role {' and '.join(missing)} may decide on {item.tool}. "
                "Give their roles: by=User(id, roles=[...])."
            )
    if decision.verdict == "resolve" and item.kind == "approval" and item.subject != CHANGED_CODE:
        raise DecisionError(f"{item.tool} has not run, so approve or deny it.")
    if decision.verdict != "approve":
        return
    if item.kind in ("signal", "client"):
        raise DecisionError(f"{item.tool} waits for its result. Give that with `resolve`.")
    if decision.arguments is not None and item.kind == "unknown_outcome":
        raise DecisionError("A call whose outcome is unknown can only be run again as it was.")
    if decision.by == item.requested_by and not item.allow_requester:
        raise DecisionError(f"{decision.by} asked for {item.tool}, so someone else must approve.")
    if decision.by in item.approved_by and decision.arguments in (None, item.arguments):
        raise DecisionError(f"{decision.by} has approved already. Someone else must too.")


async def edited(turn: Turn, record: CallRecord, item: Pending, decision: Decision) -> Pending:
    """The item as an approver's edit leaves it: validated, and put to every rule again.

    Raises `DecisionError` if today's code could not run the call that is approved.
    """
    if decision.verdict == "approve" and not (record.step and record.child):
        item = await _under_todays_rule(turn, record, item, decision)
    if item.form is not None and record.child is None and decision.verdict == "approve":
        values = _filled_in(item, item.form, decision.arguments or {})
        if values == item.arguments:
            _check(item, structs.replace(decision, arguments=None))
            return item
        return structs.replace(
            item, id=item_id(turn.nonce, record), arguments=values, approved_by=()
        )
    if record.child is not None or decision.arguments in (None, item.arguments):
        return item
    try:
        tool = await find_tool(turn, record)
        source = json_text(decision.arguments)
        call, arguments = await run_before_hook(*prepare(turn, record, tool, source))
        stricter = await approval_needed(call, arguments, await enforce(call)) or item
    except ToolError as error:
        raise DecisionError(f"{item.tool} cannot run with those arguments. {error}") from None
    # Earlier approvals, and the old id, were for another call.
    changed = structs.replace(
        item,
        id=item_id(turn.nonce, record),
        arguments=tool.arguments.plain(arguments),
        approvers=max(item.approvers, stricter.approvers),
        allow_requester=item.allow_requester and stricter.allow_requester,
        roles=tuple(dict.fromkeys((*item.roles, *stricter.roles))),
        approved_by=(),
    )
    _check(changed, decision)
    return changed


async def waits_for_its_loop(turn: Turn, record: CallRecord) -> bool:
    """Whether the decision on a step is applied only once the loop asks for that step again."""
    setup, decision = turn.setup_of(record.speaker), turn.decision
    assert decision is not None
    earlier = turn.ledger.turns[record.turn]
    is_entered = earlier.began.call is None and not (earlier.is_left or turn.ledger.paused_by)
    if not (record.step and setup.loop.rehearse and is_entered):
        return False
    if decision.verdict == "resolve":
        # A result has to pass its tool's hooks and marks, and only the loop may know that tool.
        return record.call.name not in await turn.tools(record.speaker)
    return decision.verdict == "approve"


async def _under_todays_rule(
    turn: Turn, record: CallRecord, item: Pending, decision: Decision
) -> Pending:
    """An item may have waited over a deploy, which can remove its tool or tighten its rule."""
    is_edited = decision.arguments is not None and item.form is None
    try:
        tool = await find_tool(turn, record)
        turn.roles.check(turn.setup_of(record.speaker).roles.values())
        if record.child is not None or is_edited:
            return item
        call, _ = prepare(turn, record, tool)
    except (ToolError, StateMismatch) as error:
        raise DecisionError(
            f"{record.call.name} cannot run with today's code, so its item stays open. {error}"
        ) from None
    rule = tool.approval_rule
    if rule is None or item.form is not None or item.is_as_strict_as(rule):
        return item
    if "declared" in (await enforce(call)).waived or (
        rule.when is not None and not await call.run_hook(rule.when)
    ):
        return item
    item = structs.replace(
        item,
        approvers=max(item.approvers, rule.approvers),
        allow_requester=item.allow_requester and rule.allow_requester,
        roles=tuple(dict.fromkeys((*item.roles, *rule.roles))),
    )
    _check(item, decision)
    return item


def _filled_in(item: Pending, form: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    try:
        return SchemaValidator(item.tool, form).parse(json_text({**item.arguments, **answer}))
    except ValueError as error:
        raise DecisionError(f"The answer does not fit what {item.tool} asks. {error}") from None


async def apply_decision(turn: Turn, record: CallRecord, item: Pending, decision: Decision) -> None:
    """Store a decision on one of this conversation's own calls. The loop then runs what it may."""
    decision = structs.replace(decision, reason=as_stored(turn, decision.reason))
    if decision.verdict == "resolve":
        await _take_result(turn, record, item, decision)
        return
    approvers = (*item.approved_by, decision.by)
    cleared = decision.verdict == "approve" and len(approvers) >= item.approvers
    if cleared and (item.form is not None or item.arguments != record.arguments):
        turn.journal.add(Waiting(record.number, (item,)))
    turn.journal.add(Answered(record.number, decision, cleared))
    turn.take_item()
    turn.emit(Decided(deepcopy(item), decision))
    if decision.verdict == "deny":
        text = f"Denied by {decision.by}."
        kind: FailureKind = "" if item.kind == "client" else "denied"
        if item.kind == "client":
            text = "The tool failed in the client."
            turn.taint(item.tool)
        elif item.kind == "signal" and record.effect == "read":
            text = f"{decision.by} has ended the wait."
        elif item.kind != "approval":
            text = f"The outcome stays unknown, and {decision.by} chose not to run it again."
            await keep_in_doubt(turn, record)
        await fail(turn, record, f"{text} {decision.reason}".rstrip(), kind)
    elif not cleared:
        await wait(turn, record, structs.replace(item, approved_by=approvers))
    if decision.arguments is not None and cleared and not record.step and item.form is None:
        turn.note("edit", f"{decision.by} approved {item.tool} with {json_text(item.arguments)}.")


async def _take_result(turn: Turn, record: CallRecord, item: Pending, decision: Decision) -> None:
    """The decision is stored too, so it gets the result only as middleware has left it."""

    def store(result: Any) -> None:
        kept = structs.replace(decision, result=result)
        turn.journal.add(Answered(record.number, kept, False))
        turn.take_item()
        turn.emit(Decided(deepcopy(item), kept))

    call = None
    with suppress(ToolError):
        # A call can still be settled after its tool was removed or changed.
        call, _ = prepare(turn, record, await find_tool(turn, record))
    try:
        result = decision.result if call is None else await vet_signalled(call, decision.result)
    except ToolError as error:
        store(None)
        await keep_in_doubt(turn, record)
        await fail_as_rejected(turn, record, error)
        return
    store(result.text if isinstance(result, ToolOutput) else plain_value(result))
    if call is not None and item.kind in ("signal", "client"):
        await conclude(call, result)
        return
    if call is not None and call.tool.untrusted:
        taint(call)
    limit = turn.result_limit(MAX_RESULT_CHARACTERS)
    await commit(turn, record, finished(record, as_output(result), limit))


async def keep_in_doubt(turn: Turn, record: CallRecord) -> None:
    """Nobody has found out what a call did, so the model may not simply make it again."""
    with suppress(ToolError):
        await doubt(prepare(turn, record, await find_tool(turn, record))[0], "unexplained")
