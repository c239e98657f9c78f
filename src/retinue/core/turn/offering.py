"""Which of an agent's tools one caller is offered, and which of them a provider may run itself."""

from __future__ import annotations

import logging

from msgspec import structs

from retinue._support.runtime import call_hook_safely
from retinue.core.data.messages import ToolCall
from retinue.core.journal.ledger import CallRecord
from retinue.core.tools.tool import Tool
from retinue.core.turn.context import Context, Invocation
from retinue.core.turn.policy import PolicyFailed, enforce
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
            offered[name] = tool if tool.hosted is None else await _hosted_or_not(tool, context)
    return offered


async def _hosted_or_not(tool: Tool, context: Context[object]) -> Tool:
    """Nothing can stop a call that a provider runs, so it gets only tools that nothing would stop.

    Policies are asked once in each stage of a turn, about a call with no arguments.
    """
    turn = context.turn
    hooks = (tool.approval_rule, tool.before, tool.precondition, tool.after, tool.postcondition)
    if any(hooks):
        return structs.replace(tool, hosted=None)
    if (key := (turn.stage, tool.name)) not in turn.objections:
        turn.objections[key] = await _objection(tool, context)
    if turn.objections[key] == "deny":
        # A codec refuses a tool that has no way to run, and knows it by its `parameters` object.
        # A denial may hold only for now, so it gets a copy, and the model's calls are denied.
        return structs.replace(tool, hosted=None, parameters=dict(tool.parameters))
    return structs.replace(tool, hosted=None) if turn.objections[key] else tool


async def _objection(tool: Tool, context: Context[object]) -> str:
    """Whether the policies would `deny` a call, or have to `check` each one. Empty if neither."""
    turn = context.turn
    record = CallRecord(0, turn.ledger.current, ToolCall("", tool.name), speaker=turn.setup.name)
    try:
        review = await enforce(Invocation(turn, record, tool, {}))
    except PolicyFailed:
        # It has read an argument, so it has to see each call.
        return "check"
    except ToolError:
        return "deny"
    return "check" if review.asks else ""
