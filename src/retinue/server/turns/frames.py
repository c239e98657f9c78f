"""Events and replies, in the form that clients get.

Every subscriber of a conversation gets the same frames, and a cluster stores them. So a frame holds
only what the agent's view lets through, even of a pending item.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, Protocol

import msgspec
from msgspec import Struct, structs

from retinue import (
    Attachment,
    Awaiting,
    ChildEvent,
    Decided,
    Done,
    Event,
    Hit,
    Pending,
    ReasoningDelta,
    Reminder,
    Reply,
    StateChanged,
    TextDelta,
    ToolCalled,
    ToolProgress,
    ToolResult,
    TurnFailed,
    TurnStarted,
    Usage,
    User,
    View,
)
from retinue.core.journal import Began
from retinue.core.text import encode_json
from retinue.core.tools import plain_value
from retinue.server.errors import Problem, Refusal, explain
from retinue.server.turns.address import Address
from retinue.server.turns.jobs import client_id, new_id

ENDINGS = ("done", "failed")
_ALREADY_VIEWED = (TextDelta, ReasoningDelta, ToolCalled, ToolProgress, ToolResult, StateChanged)
_INNER_CAPITAL = re.compile(r"(?<!^)(?=[A-Z])")


class Frame(Struct, frozen=True, array_like=True, gc=False):
    """One event as JSON, with what a feed has to know of it.

    Attributes:
        job: The `Label.job` of the work that it belongs to.
        head: On `started`: how many entries the journal had before the turn.
        reached: How many of the journal's entries the frames up to here cover, if it says so.
    """

    type: str
    job: str
    data: bytes
    head: int = 0
    reached: int | None = None


class Label(Struct, frozen=True):
    """Says which work a frame belongs to.

    Attributes:
        item: The work's id in the inbox and the journal.
        apart: Sets a request that ends by itself apart from the work whose id it has.
    """

    address: Address
    item: str
    apart: str = ""

    @property
    def id(self) -> str:
        """What clients know the work by."""
        return client_id(self.item)

    @property
    def job(self) -> str:
        """What a feed knows the work by."""
        return self.item + self.apart


class FrameSink(Protocol):
    """Where the frames of one turn go."""

    def publish(self, frame: Frame, /) -> None:
        """Take a frame, without waiting for any reader."""
        ...

    async def flush(self) -> None:
        """Return once every server can see the frames so far."""
        ...


class Tokens(Struct, frozen=True):
    """Disjoint token counts. `cost` is in US dollars, and null if a price is unknown."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost: float | None

    @classmethod
    def of(cls, usage: Usage) -> "Tokens":
        cached = (usage.cache_read_tokens, usage.cache_write_tokens)
        return cls(usage.input_tokens, usage.output_tokens, *cached, usage.cost)


class Passage(Struct, frozen=True):
    """A passage that a search found. It has no score, which would tell of others' documents."""

    document_id: str
    location: str
    text: str
    metadata: dict[str, Any]

    @classmethod
    def of(cls, hit: Hit) -> "Passage":
        return cls(hit.document_id, hit.location, hit.text, plain_value(hit.metadata))


class FileView(Struct, frozen=True, omit_defaults=True):
    """An attachment. Its content is at the conversation's `/files/{id}`, or else at `url`."""

    media_type: str
    name: str
    id: str = ""
    url: str = ""

    @classmethod
    def of_all(cls, files: Iterable[Attachment]) -> tuple["FileView", ...]:
        return tuple(
            cls(f.media_type, f.name, f.blob.digest if f.blob else "", f.url) for f in files
        )


class Answer(Struct, frozen=True):
    """The outcome of a turn.

    `paused` says that a person has taken over, and `attachments` are what its tools gave.
    """

    text: str
    output: Any
    pending: list[Pending]
    usage: Tokens
    sources: list[Passage]
    stop_reason: str
    paused: bool
    attachments: tuple[FileView, ...] = ()

    @classmethod
    def of(cls, reply: Reply[Any], view: View, files: Iterable[Attachment] = ()) -> "Answer":
        """A reply has passed the view already, except for its pending items."""
        output = None if reply.output is None else plain_value(reply.output)
        usage = Tokens.of(reply.usage)
        sources = [Passage.of(hit) for hit in reply.sources]
        return cls(
            reply.text,
            output,
            [view.item(item) for item in reply.pending],
            usage,
            sources,
            reply.stop_reason,
            reply.paused,
            FileView.of_all([*files, *reply.attachments]),
        )


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How work ended. What ran no turn has neither a reply nor an error."""

    reply: Answer | None = None
    error: Problem | None = None
    duplicate: bool = False

    @property
    def was_cancelled(self) -> bool:
        """Whether somebody stopped its turn."""
        return self.error is not None and self.error.code == "cancelled"

    def check(self) -> None:
        """Raise the error, if there is one."""
        if self.error is not None:
            raise Refusal(self.error)

    def answer(self) -> Answer:
        """The reply of work that runs a turn, or its error raised."""
        self.check()
        assert self.reply is not None
        return self.reply


class _Delta(Struct):
    text: str


read_outcome = msgspec.json.Decoder(Outcome).decode


def read_text(frame: Frame) -> str:
    """The text of a `text_delta`."""
    return msgspec.json.decode(frame.data, type=_Delta).text


def make_frame(
    label: Label, type: str, fields: dict[str, Any], head: int = 0, reached: int | None = None
) -> Frame:
    """A frame that says where it belongs."""
    whole = {**fields, "type": type, "id": label.id, **structs.asdict(label.address)}
    return Frame(type, label.job, encode_json(whole, str), head, reached)


def started_frame(
    label: Label, user: User | None, began: Began | None, view: View, head: int
) -> Frame:
    """The first frame of a turn. A timer or an event has a `kind` and no text, as in a history."""
    fields: dict[str, Any] = {"by": user.id if user else ""}
    if began is not None and began.message is not None:
        for shown in view.messages([began.message]):
            fields["text"] = shown.text
        optional = {
            "message_id": began.message.id or began.message_id,
            "kind": began.message.kind,
            "attachments": FileView.of_all(began.message.attachments),
            "replaces": began.replaces,
        }
        fields |= {name: value for name, value in optional.items() if value}
    return make_frame(label, "started", fields, head)


def ending_frame(label: Label, outcome: Outcome, reached: int | None = None) -> Frame:
    """The last frame of a piece of work."""
    fields = {name: value for name, value in structs.asdict(outcome).items() if value}
    return make_frame(label, "failed" if outcome.error else "done", fields, reached=reached)


def deletion_frames(address: Address, by: str) -> list[Frame]:
    """What tells followers, and their feed, that a conversation is gone."""
    label = Label(address, new_id())
    return [make_frame(label, "deleted", {"by": by}), ending_frame(label, Outcome(), 0)]


def event_frame(label: Label, event: Event, view: View) -> Frame | None:
    """The frame for an event. The start and the end of a turn have frames of their own."""
    if isinstance(event, TurnStarted | Done | TurnFailed):
        return None
    return make_frame(label, *_describe(event, view))


def _describe(event: Event, view: View) -> tuple[str, dict[str, Any]]:
    match event:
        case ChildEvent(path, inner):
            type_name, fields = _describe(inner, view)
            return "child", {"path": path, "event": {**fields, "type": type_name}}
        case TurnStarted():
            return "started", {}
        case ToolResult(attachments=files) if files:
            return "tool_result", {**structs.asdict(event), "attachments": FileView.of_all(files)}
        case Done(reply):
            return "done", {"reply": Answer.of(reply, view)}
        case TurnFailed(error) if isinstance(error, Exception):
            return "failed", {"error": shown_problem(error, view)}
        case TurnFailed():
            return "failed", {"error": Problem("cancelled", "The turn was cancelled.", 409)}
        case Awaiting(item):
            return "awaiting", {"item": view.item(item)}
        case Reminder(item):
            return "reminder", {"item": view.item(item)}
        case Decided(item, decision):
            return "decided", {"item": view.item(item), "decision": view.decision(decision)}
    fields = structs.asdict(event)
    if view.filters and not isinstance(event, _ALREADY_VIEWED):
        fields = view.data(plain_value(fields))
    return _snake_case(type(event).__name__), fields


def shown_problem(error: Exception, view: View) -> Problem:
    """A turn's error. Its message may quote a tool or the model."""
    problem = explain(error)
    return structs.replace(problem, message=view.text(problem.message))


@cache
def _snake_case(name: str) -> str:
    return _INNER_CAPITAL.sub("_", name).lower()
