"""The middleware behind `Tracing`. Importing this needs OpenTelemetry.

A replay or an evaluation makes no spans and no metrics, since they would show calls that never ran.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import Struct
from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from retinue import (
    Awaiting,
    Decided,
    Discard,
    Event,
    Invocation,
    Message,
    ModelCall,
    ModelError,
    ModelResponse,
    Phase,
    Reply,
    Sink,
    ToolResult,
    Turn,
)
from retinue.core.text import digest, json_text, shorten
from retinue.core.tools import as_output
from retinue.core.turn import Next
from retinue.quality import conventions
from retinue.quality.conventions import (
    SAVED_TRACES,
    Attributes,
    Content,
    model_attributes,
    usage_attributes,
)
from retinue.quality.meters import Meters
from retinue.quality.rereading import rereadable
from retinue.quality.sampling import is_sampled

_W3C = TraceContextTextMapPropagator()


@dataclass
class _Traced:
    """A turn that is being traced.

    Attributes:
        conversation: The id that its spans show.
        speaker: The agent that `handoff` is for or, without one, that `span` is for.
        handoff: The span of an agent that has taken over during the turn.
        stage: The span of the state machine's stage that is named `stage_name`.
        started: The calls that have had a span.
    """

    spans: "Spans"
    turn: Turn
    conversation: str
    span: Span
    speaker: str
    handoff: Span | None = None
    stage: Span | None = None
    stage_name: str = ""
    started: set[str] = field(default_factory=set)

    def end_stage(self) -> None:
        if self.stage is not None:
            self.stage.end()
        self.stage, self.stage_name = None, ""

    def close(self) -> None:
        """End the spans that are open inside the turn's own."""
        self.end_stage()
        if self.handoff is not None:
            self.handoff.end()


_traced: ContextVar[_Traced | None] = ContextVar("retinue_traced", default=None)


class _Current:
    """Makes a span the current one, and ends it with any error."""

    def __init__(self, span: Span, describe: Callable[[BaseException], str | None]) -> None:
        self._span = span
        self._describe = describe

    def __enter__(self) -> Span:
        self._token = context.attach(trace.set_span_in_context(self._span))
        return self._span

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        context.detach(self._token)
        # Waiting for a person, and cancellation, are not exceptions and not errors.
        if isinstance(error, Exception):
            self._span.set_attribute("error.type", type(error).__name__)
            self._span.set_status(StatusCode.ERROR, self._describe(error))
        elif error is not None:
            self._span.set_attribute("retinue.interrupted", type(error).__name__)
        self._span.end()


class Spans(Struct, eq=False):
    """Makes every span. If a parent and its child both trace, the parent's does the work."""

    tracer: Tracer
    meters: Meters
    content: Content | None
    redact: Callable[[str], str]
    sample: float

    @contextmanager
    def _tracing(self, turn: Turn) -> Iterator[_Traced | None]:
        """Gives the turn a span unless it has one. It yields None if that is not this tracer's."""
        outer = _traced.get()
        if turn.is_dry:
            yield None
        elif outer is not None and outer.turn is turn:
            yield outer if outer.spans is self else None
        else:
            conversation = self._conversation(turn, outer)
            span = self._turn_span(turn, conversation)
            traced = _Traced(self, turn, conversation, span, turn.setup.name)
            token = _traced.set(traced)
            try:
                with _Current(span, self._describe), closing(traced):
                    yield traced
            finally:
                _traced.reset(token)
                self.meters.record_soon()

    async def turn(self, turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
        """Describes the turn's span. It begins here only if a handoff's target alone is traced."""
        with self._tracing(turn) as traced:
            if traced is None or not traced.span.is_recording():
                return await next(turn)
            with turn.watching(partial(self._on_event, traced, traced.span), everything=False):
                reply = await next(turn)
            traced.span.set_attributes(self._reply_attributes(turn, reply))
            return reply

    @asynccontextmanager
    async def phase(self, phase: Phase) -> AsyncIterator[None]:
        """A turn's span begins here, so that it has the input checks and ends with a refusal."""
        with self._whole_turn(phase) if phase.kind == "turn" else self._part_of_turn(phase):
            yield

    @contextmanager
    def _whole_turn(self, phase: Phase) -> Iterator[None]:
        with self._tracing(phase.turn) as traced:
            try:
                yield
            finally:
                if traced is not None and (refusal := phase.details.get("refused")):
                    traced.span.set_attributes({"retinue.refused": True, "error.type": refusal})
                    traced.span.set_status(StatusCode.ERROR)

    @contextmanager
    def _part_of_turn(self, phase: Phase) -> Iterator[None]:
        turn, traced = phase.turn, _traced.get()
        if turn.is_dry or turn.is_rehearsal or (traced is not None and traced.spans is not self):
            yield
            return
        attributes = {
            **conventions.phase_attributes(phase),
            "gen_ai.agent.name": turn.setup.name,
            "gen_ai.conversation.id": self._conversation(turn, traced),
        }
        name = f"{phase.kind} {phase.name}".rstrip()
        span = self._child_span(turn, name, SpanKind.INTERNAL, attributes)
        with _Current(span, self._describe):
            try:
                yield
            finally:
                if span.is_recording():
                    span.set_attributes(conventions.phase_results(phase, self.content))

    def _conversation(self, turn: Turn, traced: _Traced | None) -> str:
        """Redaction can make two ids alike. The journal's random mark tells them apart again."""
        root = turn.root
        if traced is not None and traced.spans is self and traced.turn.root is root:
            return traced.conversation
        shown = self.redact(root.key.id)
        return shown if shown == root.key.id else f"{shown}#{digest(root.nonce)[:12]}"

    def _agent_span(
        self, turn: Turn, conversation: str, parent: context.Context | None = None, **more: Any
    ) -> Span:
        """A span for the agent that speaks now."""
        attributes: Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": turn.setup.name,
            "gen_ai.conversation.id": conversation,
        }
        # Under a router, only each call's own span can say which model answered.
        if turn.has_model and conventions.first_choice(turn.model) is turn.model:
            attributes.update(model_attributes(turn.model.profile.name))
        name = f"invoke_agent {turn.setup.name}"
        return self.tracer.start_span(name, parent, attributes=attributes, **more)

    def _turn_span(self, turn: Turn, conversation: str) -> Span:
        if not is_sampled(turn, self.sample):
            return _unrecorded()
        if turn.parent is not None:
            return self._agent_span(turn, conversation)
        if turn.began is not None:
            number = turn.ledger.turn_count + 1
            return _remembered(turn, self._agent_span(turn, conversation), number)
        origin = _origin(turn)
        if origin is None and turn.decision is None and turn.setup is not turn.opened:
            # Only a handoff's target has tracing, which therefore starts in the middle of a turn.
            return _remembered(turn, self._agent_span(turn, conversation), turn.ledger.current)
        # The request that resumes a turn has a trace of its own, which is linked to.
        caller = trace.get_current_span().get_span_context()
        links = [Link(caller)] if origin and caller.is_valid else []
        span = self._agent_span(turn, conversation, origin, links=links)
        span.set_attribute("retinue.resumed", True)
        return span

    def _reply_attributes(self, turn: Turn, reply: Reply[Any]) -> Attributes:
        attributes = usage_attributes(reply.usage)
        if reply.pending:
            attributes["retinue.pending"] = len(reply.pending)
        if content := self.content:
            asked, answer = Message("user", turn.text), Message("assistant", reply.text)
            attributes |= content.exchange([asked], answer, reply.stop_reason)
        return attributes

    def _on_event(self, traced: _Traced, span: Span, event: Event) -> None:
        if isinstance(event, ToolResult) and event.is_error and event.call_id not in traced.started:
            span.add_event("retinue.tool_refused", {"gen_ai.tool.name": shorten(event.tool, 100)})
        elif isinstance(event, Awaiting):
            fields = {"gen_ai.tool.name": event.item.tool, "retinue.kind": event.item.kind}
            span.add_event("retinue.awaiting", fields)
        elif isinstance(event, Decided):
            verdict = event.decision.verdict
            fields = {"gen_ai.tool.name": event.item.tool, "retinue.verdict": verdict}
            span.add_event("retinue.decided", fields)

    async def model(self, call: ModelCall, next: Next[ModelCall, ModelResponse]) -> ModelResponse:
        traced = _traced.get()
        if call.turn.is_dry or (traced is not None and traced.spans is not self):
            return await next(call)
        chosen, agent = conventions.first_choice(call.model), call.turn.setup.name
        model = chosen.profile.name
        attributes = {
            **conventions.chat_attributes(model, agent),
            **conventions.request_attributes(call),
            "gen_ai.conversation.id": self._conversation(call.turn, traced),
        }
        name = f"chat {attributes['gen_ai.request.model']}"
        span = self._child_span(call.turn, name, SpanKind.CLIENT, attributes)
        start = time.perf_counter()
        if call.sink is not None and span.is_recording():
            call = call.replace(sink=_timing_first_chunk(call.sink, span, start))
        with _Current(span, self._describe):
            try:
                response = await next(call)
            except Exception as error:
                seconds, kind = time.perf_counter() - start, type(error).__name__
                billed = error.usage if isinstance(error, ModelError) else None
                self.meters.note(model, agent, seconds, billed, kind)
                if billed is not None:
                    span.set_attributes(usage_attributes(billed))
                raise
            if chosen is not call.model and response.usage.model not in ("", model):
                model = response.usage.model
                span.set_attributes(answering := model_attributes(model))
                span.update_name(f"chat {answering['gen_ai.request.model']}")
            self.meters.note(model, agent, time.perf_counter() - start, response.usage)
            if span.is_recording():
                span.set_attributes(self._response_attributes(call, response))
            return response

    def _response_attributes(self, call: ModelCall, response: ModelResponse) -> Attributes:
        reason = conventions.FINISH_REASONS.get(response.stop_reason, response.stop_reason)
        attributes = usage_attributes(response.usage)
        attributes["gen_ai.response.finish_reasons"] = (reason,)
        if response.usage.model not in ("", call.model.profile.name):
            answering = model_attributes(response.usage.model)
            attributes["gen_ai.response.model"] = answering["gen_ai.request.model"]
        if content := self.content:
            attributes["gen_ai.tool.definitions"] = content.tools(call.request)
            attributes["gen_ai.system_instructions"] = content.instructions(call.request.system)
            attributes |= content.exchange(call.request.messages, response.message, reason)
        return attributes

    async def tool(self, call: Invocation, next: Next[Invocation, Any]) -> Any:
        traced = _traced.get()
        if traced is None or traced.spans is not self or call.turn.is_dry:
            return await next(call)
        traced.started.add(call.id)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.agent.name": call.setup.name,
            "gen_ai.conversation.id": self._conversation(call.turn, traced),
            "gen_ai.tool.name": call.tool.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        name = f"execute_tool {call.tool.name}"
        span = self._child_span(call.turn, name, SpanKind.INTERNAL, attributes)
        with _Current(span, self._describe):
            if self.content is None or not span.is_recording():
                return await next(call)
            arguments = self.content.data(call.record.plain_arguments())
            span.set_attribute("gen_ai.tool.call.arguments", json_text(arguments))
            result = rereadable(await next(call))
            span.set_attribute("gen_ai.tool.call.result", self.content.text(as_output(result).text))
            return result

    def _child_span(self, turn: Turn, name: str, kind: SpanKind, attributes: Attributes) -> Span:
        if not is_sampled(turn, self.sample):
            return _unrecorded()
        parent = self._open_parent(turn) if turn.opened.handoffs or turn.stage else None
        # Given none, the SDK would look the context up three times.
        return self.tracer.start_span(name, parent or context.get_current(), kind, attributes)

    def _open_parent(self, turn: Turn) -> context.Context | None:
        """The span of the speaker's stage, or of a speaker that has taken over.

        No block of code encloses either, so its span begins with the first work that is done in it.
        """
        traced = _traced.get()
        if traced is None or traced.turn is not turn or trace.get_current_span() is not traced.span:
            return None
        if not traced.span.is_recording():
            return None
        if traced.speaker != turn.setup.name:
            traced.close()
            traced.speaker = turn.setup.name
            traced.handoff = self._agent_span(turn, traced.conversation)
        speaker = trace.set_span_in_context(traced.handoff or traced.span)
        if traced.stage_name != turn.stage:
            traced.end_stage()
            attributes = {
                "gen_ai.agent.name": turn.setup.name,
                "gen_ai.conversation.id": traced.conversation,
                "retinue.stage": turn.stage,
            }
            name = f"stage {turn.stage}"
            traced.stage_name = turn.stage
            traced.stage = self.tracer.start_span(name, speaker, attributes=attributes)
        return trace.set_span_in_context(traced.stage) if traced.stage else speaker

    def _describe(self, error: BaseException) -> str | None:
        """An error's message may quote content."""
        return self.content.text(str(error)) if self.content else None


def _timing_first_chunk(sink: Sink, span: Span, start: float) -> Sink:
    is_first = True

    def timed(event: Event) -> None:
        nonlocal is_first
        if is_first and not isinstance(event, Discard):
            is_first = False
            span.set_attribute("gen_ai.response.time_to_first_chunk", time.perf_counter() - start)
        sink(event)

    return timed


def _unrecorded() -> Span:
    return trace.NonRecordingSpan(trace.get_current_span().get_span_context())


def _remembered(turn: Turn, span: Span, number: int) -> Span:
    """Keep the span's identity in the journal, beside those of turns that may still go on."""
    ids = span.get_span_context()
    if not ids.is_valid:
        return span
    ledger = turn.ledger
    unfinished = {str(record.turn) for record in ledger.calls.values()}
    if ledger.turn is not None and ledger.turn.status != "done":
        # This message may yet be refused, and the last turn resumed instead.
        unfinished.add(str(ledger.current))
    kept = {
        n: parent for n, parent in ledger.values.get(SAVED_TRACES, {}).items() if n in unfinished
    }
    parent = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
    turn.save(SAVED_TRACES, {**kept, str(number): parent})
    return span


def _origin(turn: Turn) -> context.Context | None:
    """The span in which the turn that is being resumed began."""
    number = turn.ledger.current
    answered = turn.decision and turn.decision.item
    for record in turn.ledger.calls.values():
        if any(item.id == answered for item in record.items):
            number = record.turn
    parent = turn.ledger.values.get(SAVED_TRACES, {}).get(str(number))
    return _W3C.extract({"traceparent": parent}, context.get_current()) if parent else None
