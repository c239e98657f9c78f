"""A model that follows a script."""

import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from msgspec import structs

from retinue import (
    ConfigurationError,
    Message,
    ModelProfile,
    ModelRequest,
    ModelResponse,
    Price,
    RetinueError,
    Sink,
    TextDelta,
    ToolCall,
    Usage,
)
from retinue._support.runtime import resolved
from retinue.core.text import estimate_tokens, json_text
from retinue.core.tools import plain_value

Answer: TypeAlias = str | ToolCall | Sequence[ToolCall] | ModelResponse | Exception | Any
Step: TypeAlias = Answer | Callable[[ModelRequest], Answer | Awaitable[Answer]]

_WORD = re.compile(r"\s*\S+|\s+")


class ScriptExhausted(RetinueError):
    """The agent called its model more often than the script has steps."""


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Return a step in which the model asks for a tool.

    A list of these asks for several at once.
    """
    return ToolCall("", tool, json_text(plain_value(arguments)))


class ScriptedModel:
    """A model for tests, which answers from a script and keeps every request in `requests`.

    A step is text, a `call(...)` or a list of them, an exception to raise, a `ModelResponse`, any
    other value to answer as JSON, or a function from the request to one of those.

    Args:
        steps: The script.
        then: The step for every request after the script; without one, such a request fails.
        profile: Changes what the turn loop believes about the model.
    """

    def __init__(
        self, *steps: Step, then: Step = None, profile: ModelProfile | None = None
    ) -> None:
        self.profile = profile or ModelProfile("scripted:model", price=Price(0, 0))
        self.requests: list[ModelRequest] = []
        self._steps = steps
        self._then = then
        self._lock = threading.Lock()

    @property
    def steps_left(self) -> int:
        """How many steps of the script have not been asked for."""
        return max(len(self._steps) - len(self.requests), 0)

    async def complete(self, request: ModelRequest, sink: Sink | None = None) -> ModelResponse:
        with self._lock:
            position = len(self.requests)
            self.requests.append(request)
        step = self._steps[position] if position < len(self._steps) else self._then
        if step is None:
            raise ScriptExhausted(f"The script has {len(self._steps)} steps, and needs another.")
        answer = await resolved(step(request)) if callable(step) else step
        if isinstance(answer, BaseException):
            raise answer
        response = answer if isinstance(answer, ModelResponse) else self._response(request, answer)
        if sink is not None:
            for word in _WORD.findall(response.text):
                sink(TextDelta(word))
        return response

    def _response(self, request: ModelRequest, answer: Answer) -> ModelResponse:
        calls = [answer] if isinstance(answer, ToolCall) else answer
        if isinstance(calls, list | tuple) and any(isinstance(c, ToolCall) for c in calls):
            if not all(isinstance(each, ToolCall) for each in calls):
                raise ConfigurationError(
                    "A step that lists calls can hold nothing else. Give each step as an argument."
                )
            message = Message("assistant", tool_calls=tuple(calls))
        else:
            text = answer if isinstance(answer, str) else json_text(plain_value(answer))
            message = Message("assistant", text)
        prompt = estimate_tokens(request.system) + sum(
            m.estimated_tokens() for m in request.messages
        )
        usage = Usage(prompt, message.estimated_tokens(), self.profile.name)
        if self.profile.price is not None:
            usage = structs.replace(usage, billed=self.profile.price.cost(usage))
        return ModelResponse(message, usage, "tool_calls" if message.tool_calls else "stop")
