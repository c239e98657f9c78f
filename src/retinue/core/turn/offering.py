"""Which of an agent's tools one caller is offered, and which of them a provider may run itself."""

from __future__ import annotations

import logging

from msgspec import structs

from retinue._support.runtime import call_hook_safely
from retinue.core.data.messages import ToolCall
from retinue.core.journal.ledger import CallRecord
from retinue.core.tools.tool import Tool
from retinue.core.turn.context import Context, Invocation
from retinue.core.turn.policy import enforce
from retinue.errors import ToolError

logger = logging.getLogger("retinue")


async def is_offered(tool: Tool, context: Context[object]) -> bool:
    """Whether a tool's `when` holds. If that raises, it does not."""
    if tool.when is None:
        return True
    try:
        return bool(await call_hook_safely(tool.when, context))
    except Exception:
        logger.exception("The `when` of %s raised, so the tool is not offered.", tool.name)
        return False


async def as_offered(tools: dict[str, Tool], context: Context[object]) -> dict[str, Tool]:
    """The tools that this caller may use, each in the form in which it may run."""
    offered = {}
    for name, tool in tools.items():
        if await is_offered(tool, context):
            is_checked_here = tool.hosted is not None and await _needs_the_pipeline(tool, context)
            offered[name] = structs.replace(tool, hosted=None) if is_checked_here else tool
    return offered


async def _needs_the_pipeline(tool: Tool, context: Context[object]) -> bool:
    """Nothing can stop a call that a provider runs, so it gets only tools that nothing would stop.

    Policies are asked once in each stage of a turn, about a call with no arguments. One that reads
    an argument fails on that, which counts as an objection.
    """
    turn = context.turn
    hooks = (tool.approval_rule, tool.before, tool.precondition, tool.after, tool.postcondition)
    if any(hooks):
        return True
    if (key := (turn.stage, tool.name)) not in turn.objections:
        call = ToolCall("", tool.name)
        record = CallRecord(0, turn.ledger.current, call, speaker=turn.setup.name)
        try:
            turn.objections[key] = bool((await enforce(Invocation(turn, record, tool, {}))).asks)
        except ToolError:
            turn.objections[key] = True
    return turn.objections[key]
