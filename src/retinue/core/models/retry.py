"""Calling a model until it gives a whole, usable answer.

A model call has no side effect, so it is safe to repeat. Before each retry, whoever reads the
stream is told to discard what has arrived so far.
"""

import asyncio
import logging
import os
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct, structs

from retinue.core.data.events import Discard, Sink
from retinue.core.data.messages import TRANSIENT, Message, ToolCall
from retinue.core.data.usage import Usage
from retinue.core.models.protocol import Model, ModelRequest, ModelResponse
from retinue.core.text import shorten
from retinue.errors import EmptyReply, ModelError

T = TypeVar("T")

logger = logging.getLogger("retinue")

CUT_OFF = "The token limit cut off its arguments. Call it again with shorter ones."
"""What a model is told when the token limit has cut a tool call short."""
# Some models end their turn with nothing after a result, and do so again for the same request.
_GO_ON = Message("user", "Continue: answer from the results above.", kind=TRANSIENT)


class Retry(Struct, frozen=True):
    """How often, and how patiently, a failed request is made again.

    Attributes:
        retries: Attempts after the first.
        delay: Seconds before the first retry. It doubles each time, with jitter.
        max_delay: The longest wait. A server that asks for a longer one is not retried.
    """

    retries: int = 3
    delay: float = 0.5
    max_delay: float = 120

    def wait(self, failures: int, retry_after: float | None = None) -> float | None:
        """Seconds to wait after this many failures, or None to give up."""
        if failures > self.retries:
            return None
        if retry_after is not None:
            return retry_after if retry_after <= self.max_delay else None
        return min(self.delay * 2.0 ** (failures - 1) * random.uniform(0.75, 1.25), self.max_delay)


DEFAULT_RETRY = Retry()
"""The retries of a model call, unless the application sets others."""


async def complete(
    model: Model,
    request: ModelRequest,
    sink: Sink | None = None,
    retry: Retry = DEFAULT_RETRY,
    can_afford: Callable[[Usage], bool] = lambda _: True,
) -> ModelResponse:
    """Call a model with retries. The answer is never empty, and its calls are fit to store.

    The `usage` of the response, or of the final error, covers every attempt that was billed. There
    is no further attempt unless `can_afford` holds for that.
    """
    wasted: list[Usage] = []
    asked, failures = request, 0
    while True:
        try:
            response = await model.complete(asked, sink)
            if asked is not request:
                response = _after_prompting(response, request)
            response = checked_response(response, request, model)
            break
        except ModelError as error:
            if error.usage is not None:
                wasted.append(error.usage)
            error.usage = Usage.total(wasted) if wasted else None
            if error.usage is not None and not can_afford(error.usage):
                error.retryable = False
            if isinstance(error, EmptyReply) and asked is request and _said_with_calls(request):
                asked = structs.replace(request, messages=(*request.messages, _GO_ON))
            failures += 1
            await _wait_or_raise(error, failures, retry, sink)
    if wasted:
        return structs.replace(response, usage=Usage.total([*wasted, response.usage]))
    return response


def _said_with_calls(request: ModelRequest) -> Message | None:
    """The model's last message, if it asked for tools."""
    last = next((m for m in reversed(request.messages) if m.role == "assistant"), None)
    return last if last is not None and last.tool_calls else None


def _after_prompting(response: ModelResponse, request: ModelRequest) -> ModelResponse:
    """A model that has nothing to add, even when asked, has already given its answer."""
    message, earlier = response.message, _said_with_calls(request)
    is_empty = not (message.text or message.tool_calls or message.attachments)
    if is_empty and response.stop_reason == "stop" and earlier is not None:
        message = Message("assistant", earlier.text)
    # Signed reasoning is bound to the added message, which later requests do not have.
    return structs.replace(response, message=message.in_new_epoch())


async def retrying(
    attempt: Callable[[], Awaitable[T]], retry: Retry = DEFAULT_RETRY, sink: Sink | None = None
) -> T:
    """Repeat a request to a provider while it fails in a way that may pass."""
    failures = 0
    while True:
        try:
            return await attempt()
        except ModelError as error:
            failures += 1
            await _wait_or_raise(error, failures, retry, sink)


async def _wait_or_raise(error: ModelError, failures: int, retry: Retry, sink: Sink | None) -> None:
    wait = retry.wait(failures, error.retry_after) if error.retryable else None
    if wait is None:
        raise error
    logger.info("Retrying in %.1f s: %s", wait, error)
    if sink is not None:
        sink(Discard(str(error)))
    await asyncio.sleep(wait)


def checked_response(response: ModelResponse, request: ModelRequest, model: Model) -> ModelResponse:
    """A response whose calls are fit to store, or the error for one that says nothing."""
    message = response.message
    if message.tool_calls:
        calls = _storable_calls(message.tool_calls, request.messages)
        if response.stop_reason == "length":
            calls[-1] = ToolCall(calls[-1].id, calls[-1].name, problem=CUT_OFF)
        return structs.replace(response, message=structs.replace(message, tool_calls=tuple(calls)))
    if message.text or message.attachments or response.stop_reason in ("pause", "refusal"):
        return response
    name = model.profile.name
    error: ModelError = EmptyReply(f"{name} gave an empty reply.")
    if response.stop_reason == "length":
        error = ModelError(
            f"{name} reached its token limit before it said anything. Raise max_tokens."
        )
    error.usage = response.usage
    raise error


def _storable_calls(calls: Sequence[ToolCall], history: Sequence[Message]) -> list[ToolCall]:
    taken = {message.call_id for message in history}
    storable = []
    for call in calls:
        call_id = call.id if call.id and call.id not in taken else new_call_id()
        taken.add(call_id)
        if call.problem:
            storable.append(ToolCall(call_id, call.name, problem=call.problem))
        else:
            storable.append(checked_call(call_id, call.name, call.arguments))
    return storable


def new_call_id() -> str:
    """An id for a call that came without a usable one."""
    return f"call_{os.urandom(12).hex()}"


def checked_call(call_id: str, name: str, arguments: str) -> ToolCall:
    """A call whose arguments are a JSON object, or which says why they are not."""
    name = name or "unnamed"
    try:
        value = msgspec.json.decode(arguments.strip() or "null")
        if isinstance(value, str):
            arguments, value = value, msgspec.json.decode(value)
    except (ValueError, RecursionError):
        problem = f"Its arguments are not valid JSON: {shorten(arguments, 300)}"
        return ToolCall(call_id, name, problem=problem)
    if value is None:
        return ToolCall(call_id, name)
    if not isinstance(value, dict):
        problem = f"Its arguments must be a JSON object, not {shorten(arguments, 300)}"
        return ToolCall(call_id, name, problem=problem)
    return ToolCall(call_id, name, arguments)
