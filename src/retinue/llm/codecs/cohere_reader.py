"""Cohere v2: answers, streamed or whole."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from retinue import ModelResponse, ReasoningDelta, TextDelta, Usage
from retinue.core.text import encode_json
from retinue.llm.catalogue import cost_of
from retinue.llm.codecs.reader import Answer, Reader
from retinue.llm.failures import failure

T = TypeVar("T")


class _Counts(Struct):
    input_tokens: float | None = None
    output_tokens: float | None = None

    def counted(self, model: str) -> Usage:
        return Usage(int(self.input_tokens or 0), int(self.output_tokens or 0), model)


class _Usage(Struct):
    tokens: _Counts | None = None
    billed_units: _Counts | None = None
    cached_tokens: float | None = None


class _Content(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _Call(Struct):
    id: str | None = None
    function: _Function = field(default_factory=_Function)


class _Message(Struct, gc=False):
    """Whole answers hold lists where events hold one item."""

    content: list[_Content] | _Content | None = None
    tool_calls: list[_Call] | _Call | None = None
    citations: list[dict[str, Any]] | dict[str, Any] | None = None
    tool_plan: str | None = None


class _Delta(Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_whole = msgspec.json.Decoder(_Delta).decode


def _each(value: list[T] | T | None) -> list[T]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


class CohereReader(Reader):
    known_events = frozenset(
        {
            "content-start",
            "content-delta",
            "tool-plan-delta",
            "tool-call-start",
            "tool-call-delta",
            "citation-start",
            "message-end",
        }
    )

    def prepare(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._blocks: list[tuple[int, _Call, list[str]]] = []
        self._arguments: dict[int, list[str]] = {}
        self._notes: dict[str, Any] = {}
        self._end = _Delta()

    def take_body(self, body: bytes) -> None:
        self._end = _decode_whole(body)
        if self._end.message is None:
            raise failure(self.model, body)
        self._end.finish_reason = self._end.finish_reason or "COMPLETE"
        self._add(self._end.message, 0)

    def take_event(self, name: bytes, data: bytes) -> None:
        event = _decode_event(data)
        if event.error:
            raise failure(self.model, data)
        if event.delta is None or event.type not in self.known_events:
            return
        if event.delta.message is not None:
            self._add(event.delta.message, event.index)
        if event.type == "message-end":
            self._end = event.delta
            self.done = True

    def _add(self, message: _Message, index: int) -> None:
        if message.tool_plan:
            self._think("tool_plan", message.tool_plan)
        for content in _each(message.content):
            if content.thinking:
                self._think("thinking", content.thinking)
            if content.text:
                self._text.append(content.text)
                if self.sink is not None:
                    self.sink(TextDelta(content.text))
        for call in _each(message.tool_calls):
            if call.id or call.function.name or index not in self._arguments:
                self._arguments[index] = []
                self._blocks.append((index, call, self._arguments[index]))
            if call.function.arguments:
                self._arguments[index].append(call.function.arguments)
            index += 1
        if message.citations:
            self._notes.setdefault("citations", []).extend(_each(message.citations))

    def _think(self, source: str, text: str) -> None:
        self._notes["reasoning_field"] = source
        self._reasoning.append(text)
        if self.sink is not None:
            self.sink(ReasoningDelta(text))

    def response(self) -> ModelResponse:
        reason = self._end.finish_reason
        if reason == "ERROR_TOXIC":
            raise self.filtered(reason)
        if self._end.error:
            raise failure(self.model, encode_json({"error": self._end.error}))
        if reason is None or reason.startswith(("ERROR", "TIMEOUT")):
            raise self.broken(reason)
        for index, call, pieces in self._blocks:
            self.calls.add(index, call.id, call.function.name, more=pieces)
        answer = Answer(self, "length" if reason == "MAX_TOKENS" else "stop")
        answer.reasoning = self._reasoning
        answer.text("".join(self._text))
        for part in self.calls.parts:
            answer.call(part)
        if self._notes:
            answer.keep("note", self._notes)
        return answer.response(self.usage())

    def usage(self) -> Usage:
        """The counts are of all tokens, but Cohere does not bill those of its own template."""
        usage = self._end.usage or _Usage()
        tokens = (usage.tokens or usage.billed_units or _Counts()).counted(self.model)
        read = int(usage.cached_tokens or 0)
        billed = cost_of(usage.billed_units.counted(self.model)) if usage.billed_units else None
        prompt = max(tokens.input_tokens - read, 0)
        return Usage(prompt, tokens.output_tokens, self.model, read, billed=billed)
