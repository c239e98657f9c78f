"""Structured records of turns, model calls and tool calls, through `logging`."""

import logging
import sys
import time
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from typing import Any

from retinue import (
    Awaiting,
    Decided,
    Event,
    Middleware,
    ModelCall,
    ModelResponse,
    Reply,
    Setup,
    ToolCalled,
    ToolResult,
    Turn,
    Usage,
)
from retinue.core.text import encode_json
from retinue.core.turn import Next
from retinue.quality.redactor import DEFAULT_REDACTOR, Redactor
from retinue.quality.sampling import check_rate, is_sampled

logger = logging.getLogger("retinue")


class Logs:
    """A capability that logs at INFO to the `retinue` logger, with fields in `record.retinue`.

    Args:
        content: Include messages, arguments and results, redacted.
        sample: The share of conversations to log. A failed turn is always logged, at WARNING.
        redactor: For every field. None keeps them as they are.
    """

    def __init__(
        self,
        *,
        content: bool = False,
        sample: float = 1.0,
        redactor: Redactor | None = DEFAULT_REDACTOR,
    ) -> None:
        self._content = content
        self._sample = check_rate(sample)
        self._redactor = redactor

    def attach(self, setup: Setup) -> None:
        Middleware(turn=[self._turn], model=[self._model], observes=True).attach(setup)

    def _is_on(self, turn: Turn) -> bool:
        return logger.isEnabledFor(logging.INFO) and is_sampled(turn, self._sample)

    async def _turn(self, turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
        is_on = self._is_on(turn)
        start = time.perf_counter()
        try:
            with turn.watching(partial(self._on_event, turn)) if is_on else nullcontext():
                reply = await next(turn)
        except BaseException as error:
            fields = {"error": type(error).__name__, "seconds": _since(start)}
            self._log(turn, "turn_failed", fields, level=logging.WARNING)
            raise
        if is_on:
            fields = {"seconds": _since(start), "pending": len(reply.pending), **_used(reply.usage)}
            self._log(turn, "turn", fields, {"input": turn.text, "output": reply.text})
        return reply

    async def _model(self, call: ModelCall, next: Next[ModelCall, ModelResponse]) -> ModelResponse:
        start = time.perf_counter()
        response = await next(call)
        if self._is_on(call.turn):
            fields = {"model": call.model.profile.name, "stop_reason": response.stop_reason}
            self._log(
                call.turn, "model", {**fields, "seconds": _since(start), **_used(response.usage)}
            )
        return response

    def _on_event(self, turn: Turn, event: Event) -> None:
        match event:
            case ToolCalled(call_id, tool, arguments):
                fields: dict[str, Any] = {"tool": tool, "call": call_id}
                self._log(turn, "tool_called", fields, {"arguments": arguments})
            case ToolResult(call_id, tool, text, is_error):
                fields = {"tool": tool, "call": call_id, "failed": is_error}
                self._log(turn, "tool_result", fields, {"result": text})
            case Awaiting(item):
                self._log(turn, "awaiting", {"tool": item.tool, "item": item.id, "kind": item.kind})
            case Decided(item, decision):
                fields = {"tool": item.tool, "item": item.id, "verdict": decision.verdict}
                self._log(turn, "decided", {**fields, "by": decision.by})

    def _log(
        self,
        turn: Turn,
        event: str,
        fields: dict[str, Any],
        content: dict[str, Any] | None = None,
        level: int = logging.INFO,
    ) -> None:
        fields = {"agent": turn.setup.name, "conversation": turn.root.key.id, **fields}
        if turn.is_dry:
            fields["dry_run"] = True
        if content and self._content:
            fields.update(content)
        fields.update(_trace_ids())
        if self._redactor is not None:
            fields = self._redactor.data(fields)
        shown = " ".join(f"{name}={value!r}" for name, value in fields.items())
        logger.log(level, "%s %s", event, shown, extra={"retinue": {"event": event, **fields}})


def _since(start: float) -> float:
    return round(time.perf_counter() - start, 4)


def _used(usage: Usage) -> dict[str, Any]:
    return {"tokens": usage.total_tokens, "output_tokens": usage.output_tokens, "cost": usage.cost}


def _trace_ids() -> dict[str, str]:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not (context := trace.get_current_span().get_span_context()).is_valid:
        return {}
    return {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}


class JSONFormatter(logging.Formatter):
    """Writes each record as one line of JSON, with its fields."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record as one line of JSON."""
        fields = getattr(record, "retinue", {})
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            **(fields or {"message": record.getMessage()}),
        }
        if traceback := _traceback(record):
            line["exception"] = traceback
        return encode_json(line, str).decode()


def _traceback(record: logging.LogRecord) -> str | None:
    if record.exc_info:
        return logging.Formatter().formatException(record.exc_info)
    return record.exc_text


class _RedactingFilter(logging.Filter):
    def __init__(self, redactor: Redactor) -> None:
        super().__init__()
        self.redactor = redactor

    def filter(self, record: logging.LogRecord) -> bool:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            message = f"{record.msg} {record.args}"
        record.msg, record.args = self.redactor(message), None
        if traceback := _traceback(record):
            record.exc_text, record.exc_info = self.redactor(traceback), None
        if hasattr(record, "retinue"):
            record.retinue = self.redactor.data(record.retinue)
        return True


def redact_logs(
    target: logging.Logger | logging.Handler, redactor: Redactor = DEFAULT_REDACTOR
) -> None:
    """Redact the messages, fields and tracebacks that a logger makes or a handler gets."""
    if not any(getattr(other, "redactor", None) is redactor for other in target.filters):
        target.addFilter(_RedactingFilter(redactor))
