"""Reading a tool's result or error in middleware, without changing what it means."""

from collections.abc import Iterator
from typing import Any

from retinue import OutcomeUnknown, ToolError
from retinue.core.tools import CallFailed


def rereadable(result: Any) -> Any:
    """A tool's result, with an iterator turned into a list so that it can be read twice."""
    return list(result) if isinstance(result, Iterator) else result


def reworded(error: ToolError | OutcomeUnknown, text: str) -> Exception:
    """An error with other words. It keeps its kind, which decides whether a write may run again."""
    if isinstance(error, CallFailed):
        return CallFailed(text, error.kind)
    return ToolError(text) if isinstance(error, ToolError) else OutcomeUnknown(text)
