"""Keeping secrets and personal data out of logs, prompts, replies and the journal."""

import logging
import pkgutil
from collections.abc import Awaitable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from retinue import (
    Invocation,
    Message,
    Middleware,
    ModelCall,
    ModelResponse,
    OutcomeUnknown,
    Setup,
    ToolCall,
    ToolError,
    ToolOutput,
    Turn,
)
from retinue.core.text import json_text
from retinue.core.tools import as_output, plain_value
from retinue.core.turn import Next
from retinue.quality.logs import redact_logs
from retinue.quality.redactor import DEFAULT_REDACTOR, Redactor, StreamRedactor
from retinue.quality.rereading import rereadable, reworded


class Redaction:
    """A capability that redacts Retinue's log records, and whatever else is chosen.

    Args:
        prompts: What is sent to models. The journal keeps the original.
        replies: What the agent says, streamed or not. The journal keeps the original.
        journal: Messages, tool results and answers before they are stored, and so everywhere.
    """

    def __init__(
        self,
        redactor: Redactor = DEFAULT_REDACTOR,
        *,
        prompts: bool = False,
        replies: bool = False,
        journal: bool = False,
    ) -> None:
        self._redactor = redactor
        self._prompts = prompts
        self._replies = replies or journal
        self._journal = journal

    def attach(self, setup: Setup) -> None:
        for logger in _own_loggers():
            redact_logs(logger, self._redactor)
        if self._replies:
            setup.filters.append(self)
        if self._journal:
            stored = Middleware(
                input=[self._stored],
                output=[self._stored],
                model=[self._thought],
                tool=[self._result],
            )
            stored.attach(setup)
            setup.stored_filters.append(self)
        if self._prompts:
            Middleware(model=[self._prompt]).attach(setup)

    def data(self, value: Any) -> Any:
        """A redacted copy of plain data."""
        return self._redactor.data(value)

    def stream(self) -> StreamRedactor:
        """Redacts text that arrives in pieces."""
        return StreamRedactor(self._redactor)

    async def _stored(self, turn: Turn, message: Message, is_final: bool = True) -> Message:
        message = message.with_text(self.text(message.text))
        if message.reasoning:
            message = structs.replace(message, reasoning=self._redactor(message.reasoning))
        return message

    async def _thought(
        self, call: ModelCall, next: Next[ModelCall, ModelResponse]
    ) -> ModelResponse:
        """Summaries and a strategy's notes are stored too, though they are never reviewed."""
        response = await next(call)
        if call.purpose != "thought":
            return response
        return structs.replace(response, message=await self._stored(call.turn, response.message))

    async def _result(self, call: Invocation, next: Next[Invocation, Any]) -> Any:
        try:
            result = rereadable(await next(call))
        except (ToolError, OutcomeUnknown) as error:
            if (text := self._redactor(str(error))) != str(error):
                raise reworded(error, text) from None
            raise
        if isinstance(result, ToolOutput):
            value = self._redactor.data(plain_value(result.value))
            return ToolOutput(self.text(result.text), result.attachments, value)
        text = as_output(result).text
        if self.text(text) == text:
            return result
        return (
            self.text(text) if isinstance(result, str) else self._redactor.data(plain_value(result))
        )

    def _prompt(
        self, call: ModelCall, next: Next[ModelCall, ModelResponse]
    ) -> Awaitable[ModelResponse]:
        request = call.request
        messages = list(map(self._message, request.messages))
        system = self._redactor(request.system)
        if system != request.system or messages != request.messages:
            call = call.replace(request=structs.replace(request, messages=messages, system=system))
        return next(call)

    def _message(self, message: Message) -> Message:
        if message.native is not None:
            # The provider wrote it, and takes it back only unchanged.
            return message
        if message.tool_calls:
            calls = tuple(map(self._call, message.tool_calls))
            if calls != message.tool_calls:
                message = structs.replace(message, tool_calls=calls)
        return message.with_text(self.text(message.text)) if message.text else message

    def _call(self, call: ToolCall) -> ToolCall:
        arguments = self.text(call.arguments)
        return call if arguments == call.arguments else structs.replace(call, arguments=arguments)

    def text(self, text: str) -> str:
        """Redacted text which, if it was JSON, still is."""
        redacted = self._redactor(text)
        if redacted == text or not text.startswith(("{", "[")):
            return redacted
        try:
            return json_text(self._redactor.data(msgspec.json.decode(text)))
        except (ValueError, RecursionError):
            return redacted


@cache
def _own_loggers() -> list[logging.Logger]:
    """A logger's filters do not see the records of its children."""
    packages = pkgutil.iter_modules([str(Path(__file__).parent.parent)], "retinue.")
    return [logging.getLogger(name) for name in ["retinue", *[p.name for p in packages]]]
