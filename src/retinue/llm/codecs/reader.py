"""What the readers of all protocols share: events, errors, and building the message."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
from msgspec import structs

from retinue import (
    Attachment,
    ContentFiltered,
    Discard,
    Event,
    Message,
    ModelResponse,
    ProviderUnavailable,
    ReasoningDelta,
    Sink,
    TextDelta,
    ToolCall,
    Usage,
)
from retinue.core.models import Native, StopReason, ToolDeclaration
from retinue.core.text import shorten
from retinue.llm.catalogue import Extras
from retinue.llm.codecs.calls import CallAssembler, CallPart
from retinue.llm.codecs.hosted import Findings
from retinue.llm.codecs.think_tags import LeadingThought, leading_thought, unopened_thought
from retinue.llm.failures import failure

if TYPE_CHECKING:
    from retinue.llm.codecs.base import Codec

Json = dict[str, Any]
Events = list[tuple[bytes, bytes]]

STANDARD_TIERS = frozenset({None, "", "auto", "default", "standard", "on_demand", "unspecified"})
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Typed(msgspec.Struct):
    type: str = ""


class Reader(ABC):
    """Gathers one answer. `done` is set once a stream has nothing more to say.

    `aside` is text that the codec added to the request, which the answer must remember.
    `findings` is set with the answer, if the provider's own tools had a part in it.
    """

    known_events: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, codec: "Codec", tools: Sequence[ToolDeclaration], sink: Sink | None) -> None:
        self.model = codec.name
        self.origin = codec.origin
        self.provider = codec.provider
        self.configuration = codec.configuration
        self.facts = codec.facts
        self._unbound = not codec.binds_reasoning
        self.tools = tools
        self.sink = self._caller = sink
        # Only open models write think tags, so the text of the others is never held back.
        self._tags = None if self.facts.sees_schema else LeadingThought()
        self._has_shown_thought = False
        if sink is not None and self._tags is not None:
            self.sink = partial(self._untag, self._tags, sink)
        self.calls = CallAssembler(tools)
        self.done = False
        self.aside = ""
        self.findings: Findings | None = None
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Make room for the answer."""

    @abstractmethod
    def take_event(self, name: bytes, data: bytes) -> None:
        """Take in one event of a stream."""

    @abstractmethod
    def take_body(self, body: bytes) -> None:
        """Take in an answer that came whole."""

    @abstractmethod
    def response(self) -> ModelResponse:
        """The answer, or its error."""

    @abstractmethod
    def usage(self) -> Usage:
        """What the provider has reported so far."""

    def extras(self) -> Extras | None:
        """What else the answer's price depends on, if anything."""
        return self.extras_with("")

    def extras_with(self, tier: str | None, **media: int | None) -> Extras | None:
        """The extras of a service tier, of tokens with rates of their own, and of `findings`."""
        tier = "" if tier in STANDARD_TIERS else tier
        if not (tier or self.findings or any(media.values())):
            return None
        found = self.findings or Findings()
        return Extras(
            tier or "",
            searches=found.searches,
            file_searches=found.file_searches,
            media=tuple((unit, tokens) for unit, tokens in media.items() if tokens),
            has_unknown_fee=found.has_unknown_fee,
        )

    def with_findings(self, response: ModelResponse, context_tokens: int = 0) -> ModelResponse:
        """An answer with what the provider's tools did.

        Its usage is then a sum over several passes, which says nothing of the context's size. So
        that size is given apart, as `context_tokens`, or as 0 if the answer does not show it.
        """
        found = self.findings
        if found is None or not (found.calls or found.sources):
            return response
        message = structs.replace(
            response.message, hosted_calls=tuple(found.calls), sources=tuple(found.sources.values())
        )
        return structs.replace(response, message=message, context_tokens=context_tokens)

    def feed(self, events: Events) -> None:
        """Take in the next events of a stream."""
        for name, data in events:
            if name == b"error":
                raise failure(self.model, data)
            try:
                self.take_event(name, data)
            except UNREADABLE:
                self.pass_over(name, data)

    def finish(self) -> ModelResponse:
        """The whole answer. A stream that gave no reason for its end has none."""
        try:
            response = self.response()
        except UNREADABLE as error:
            raise self.unreadable(str(error).encode()) from None
        if self._tags is not None and self._caller is not None:
            _show(*self._tags.finish(), self._caller)
            if self._has_shown_thought:
                self._caller(Discard("That was the model's thinking."))
                replay(response.message, self._caller)
        return response

    def _untag(self, tags: LeadingThought, sink: Sink, event: Event) -> None:
        """Stands in for the caller's sink until the answer is past any tagged thought."""
        if not isinstance(event, TextDelta):
            sink(event)
            return
        _show(*tags.feed(event.text), sink)
        if tags.is_over:
            self.sink = sink

    def split_thought(self, text: str, *, has_reasoning: bool) -> tuple[str, str]:
        """The thought that an open model has written at the start of its text, and the rest."""
        if self._tags is None or "think>" not in text:
            return "", text
        thought, answer = leading_thought(text)
        if answer == text and not has_reasoning:
            thought, answer = unopened_thought(text)
            # With no opening tag, a stream could not tell this thought from the answer.
            self._has_shown_thought = bool(thought) and self._tags.is_over
        return thought, answer

    def read_whole(self, body: bytes) -> ModelResponse:
        """The answer in an unstreamed body. A sink gets it in one piece."""
        sink, self.sink, self._caller = self._caller, None, None
        try:
            self.take_body(body)
        except UNREADABLE:
            raise self.unreadable(body) from None
        response = self.finish()
        if sink is not None:
            replay(response.message, sink)
        return response

    def native(self, data: Any) -> Native:
        """What only this provider understands in the answer."""
        return Native(self.origin, data, unbound=self._unbound)

    def pass_over(self, name: bytes, data: bytes) -> None:
        """Ignore an event that could not be read, unless it may have been part of the answer."""
        if data.strip() == b"[DONE]":
            self.done = True
            return
        kind = name.decode(errors="replace")
        if not kind:
            try:
                kind = msgspec.json.decode(data, type=_Typed).type
            except UNREADABLE:
                kind = ""
        if data.strip() and (kind in ("", "message", "error") or kind in self.known_events):
            raise self.unreadable(data)

    def unreadable(self, data: bytes) -> ProviderUnavailable:
        """The error for bytes that are not what the protocol says."""
        start = shorten(data[:400].decode(errors="replace"), 200)
        return ProviderUnavailable(f"{self.model} sent something unreadable: {start!r}")

    def broken(self, reason: str | None = None) -> ProviderUnavailable:
        """The error for half an answer."""
        why = f" ({reason})" if reason else ""
        return ProviderUnavailable(f"{self.model} broke off its answer{why}.")

    def filtered(self, reason: str) -> ContentFiltered:
        """The error for an answer that a filter stopped."""
        return ContentFiltered(f"The filter of {self.model} stopped its answer ({reason}).")


def replay(message: Message, sink: Sink) -> None:
    """Give a stream's reader a message that is whole already."""
    _show(message.reasoning, message.text, sink)


def _show(thought: str, text: str, sink: Sink) -> None:
    if thought:
        sink(ReasoningDelta(thought))
    if text:
        sink(TextDelta(text))


class Answer:
    """Builds a message, with its layout, from parts in their order.

    The reader's `calls` must have had every delta by now.
    """

    def __init__(self, reader: Reader, stop_reason: StopReason) -> None:
        self._reader = reader
        self._assembled = reader.calls.finish(is_cut=stop_reason == "length")
        self.stop_reason = stop_reason
        self._text: list[str] = []
        self._layout: list[list[Any]] = []
        self._is_plain = True
        self.calls: list[ToolCall] = []
        self.reasoning: list[str] = []
        self.attachments: list[Attachment] = []

    def text(self, text: str, fields: dict[str, Any] | None = None) -> None:
        """Add text, with whatever the provider attached to it."""
        if not any(self._text):
            thought, text = self._reader.split_thought(text, has_reasoning=any(self.reasoning))
            self.reasoning.append(thought)
        if text or fields:
            self._is_plain = self._is_plain and not (self._layout or fields)
            self._text.append(text)
            self._layout.append(["text", fields or {}, len(text)])

    def call(self, part: CallPart, fields: dict[str, Any] | None = None) -> None:
        """Add the call that begins with `part`. A part that continues or repeats one adds none."""
        if (call := self._assembled.pop(part, None)) is not None:
            self.calls.append(call)
            self._is_plain = self._is_plain and not fields
            self._layout.append(["call", fields or {}, 0])

    def keep(self, kind: str, fields: dict[str, Any]) -> None:
        """Add a part of one of the layout's other kinds."""
        self._is_plain = False
        self._layout.append([kind, fields, 0])

    def response(self, usage: Usage) -> ModelResponse:
        """The finished response. Whole calls are to be run, whatever reason came with them."""
        stop_reason = self.stop_reason
        for part in list(self._assembled):
            # These began in a delta for which no block was opened.
            self.call(part)
        if self._reader.aside:
            self.keep("note", {"aside": self._reader.aside})
        message = Message(
            "assistant",
            "".join(self._text),
            tuple(self.calls) if stop_reason != "refusal" else (),
            tuple(self.attachments),
            reasoning="".join(self.reasoning),
            native=None if self._is_plain else self._reader.native(self._layout),
        )
        if message.tool_calls and stop_reason != "length":
            stop_reason = "tool_calls"
        return ModelResponse(message, usage, stop_reason)


def without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    """The other fields, less those that are null."""
    return {key: value for key, value in fields.items() if key not in names and value is not None}


def made_file(url: str) -> Attachment | None:
    """The file in a data URL that a model or its tool has made."""
    header, _, data = url.partition(";base64,")
    if not (header.startswith("data:") and data):
        return None
    content = msgspec.convert(data, bytes)
    media_type = header.removeprefix("data:").partition(";")[0]
    return Attachment.from_bytes(content, media_type, untrusted=True)


def parsed_arguments(text: str) -> Any:
    """The streamed arguments of a provider's own tool, which a token limit may have cut."""
    try:
        return msgspec.json.decode(text)
    except UNREADABLE:
        return {}
