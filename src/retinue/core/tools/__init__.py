"""Tools: how they are declared, checked and run."""

from retinue.core.arguments import Arguments, SchemaValidator, validate
from retinue.core.data.effects import REPEATABLE, ApprovalOptions, Effect, Hook
from retinue.core.data.failures import CallFailed, outcome_is_unknown, was_refused
from retinue.core.data.returnable import Returnable
from retinue.core.tools.annotations import type_hints
from retinue.core.tools.declaring import (
    OPTIONS,
    as_tool,
    check_options,
    close_part,
    declared_methods,
    method_tool,
)
from retinue.core.tools.hooks import call_hook
from retinue.core.tools.results import Outcome, as_output, plain_value, stable_value
from retinue.core.tools.tool import MAX_RESULT_CHARACTERS, ToolOptions

__all__ = [
    "MAX_RESULT_CHARACTERS",
    "OPTIONS",
    "REPEATABLE",
    "ApprovalOptions",
    "Arguments",
    "CallFailed",
    "Effect",
    "Hook",
    "Outcome",
    "Returnable",
    "SchemaValidator",
    "ToolOptions",
    "as_output",
    "as_tool",
    "call_hook",
    "check_options",
    "close_part",
    "declared_methods",
    "method_tool",
    "outcome_is_unknown",
    "plain_value",
    "stable_value",
    "type_hints",
    "validate",
    "was_refused",
]
