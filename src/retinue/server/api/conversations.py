"""HTTP routes for conversations, turns, decisions and tools."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from starlette.responses import Response

from retinue import Pending
from retinue.core.agent import WhenBusy
from retinue.server.api.routing import (
    CONVERSATION,
    Call,
    Command,
    Last,
    MessageId,
    Routes,
    convert,
)
from retinue.server.api.views import MessagePage, Snapshot, follow, replayable, take_snapshot
from retinue.server.turns import jobs
from retinue.server.turns.address import Name
from retinue.server.turns.frames import Answer
from retinue.server.turns.run import Run

routes = Routes()

EVENTS = ("text/event-stream",)

Text = Annotated[str, Meta(min_length=1)]


class Latest(Struct, frozen=True):
    last: Last | None = None


class Position(Latest, frozen=True):
    after: int | None = None


class WhichMessages(Struct, frozen=True):
    last: Last = 50
    before: Annotated[MessageId, Meta(description="Only those before this message.")] | None = None


class ToolInfo(Struct, frozen=True):
    """A tool, with the JSON Schema of its arguments."""

    name: str
    description: str
    effect: str
    parameters: dict[str, Any]


class IdentifiedBody(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is sent twice under one `id` runs once."""

    id: Name | None = None


class MessageBody(IdentifiedBody, frozen=True):
    """A message. `output` is a JSON Schema for the answer.

    While a turn runs it waits for that ("queue"), joins it ("steer"), or stops it ("interrupt").
    With `replaces`, it takes the place of that message of the user's and all that followed.
    """

    text: str
    files: tuple[jobs.File, ...] = ()
    output: dict[str, Any] | None = None
    when_busy: WhenBusy = "queue"
    replaces: MessageId | None = None


class RegenerateBody(IdentifiedBody, frozen=True):
    """`replaces` names the user's message to answer again. The default is the last."""

    replaces: MessageId | None = None


class DecisionBody(IdentifiedBody, frozen=True):
    """`approve` may change `arguments`, `deny` gives a `reason`, and `resolve` a `result`."""

    verdict: Literal["approve", "deny", "resolve"]
    arguments: dict[str, Any] | None = None
    reason: str = ""
    result: Any = None


class CallBody(IdentifiedBody, frozen=True):
    """A call of a tool."""

    tool: Text
    arguments: dict[str, Any] = field(default_factory=dict)


class Cancelled(Struct, frozen=True):
    """Whether a turn was running."""

    cancelled: bool


@routes("GET", CONVERSATION)
async def read_conversation(call: Call, query: Latest) -> Snapshot:
    """Read a conversation."""
    async with call.hub.feed(call.address) as feed:
        if feed.running is None:
            await call.stored()
        return await take_snapshot(call.hub, call.user, feed, query.last)


@routes("GET", f"{CONVERSATION}/messages")
async def list_messages(call: Call, query: WhichMessages) -> MessagePage:
    """Read a page of a conversation's messages, which begins with one of the user's."""
    conversation = await call.stored()
    transcript = await conversation.transcript(last=query.last, before_message=query.before)
    return MessagePage.of(conversation, transcript)


@routes("GET", f"{CONVERSATION}/events", answers=EVENTS)
async def follow_conversation(call: Call, query: Position) -> Response:
    """Follow a conversation's frames, `after` a number or a `Last-Event-ID`, or from a snapshot."""
    after = convert(
        call.request.headers.get("last-event-id", query.after), int | None, strict=False
    )
    after = await replayable(call.hub, call.address, after)
    return call.stream(follow(call.hub, call.user, call.address, after, query.last))


@routes("POST", f"{CONVERSATION}/turns", answers=EVENTS)
async def send_message(call: Call, body: MessageBody) -> Answer | Response:
    """Send a message. The conversation is made if it is new."""
    chat = jobs.Chat(
        body.text, body.files, body.output, when_busy=body.when_busy, replaces=body.replaces
    )
    return await _turn(call, chat, body.id)


@routes("POST", f"{CONVERSATION}/regenerate", answers=EVENTS)
async def regenerate(call: Call, body: RegenerateBody) -> Answer | Response:
    """Answer a message again. No write of the earlier answer is repeated."""
    return await _turn(call, jobs.Regenerate(body.replaces), body.id)


@routes("POST", f"{CONVERSATION}/resume", answers=EVENTS)
async def resume_turn(call: Call) -> Answer | Response:
    """Finish a turn that failed or was cancelled."""
    return await _turn(call, jobs.Resume())


@routes("POST", f"{CONVERSATION}/cancel")
async def cancel_turn(call: Command) -> Cancelled:
    """Stop the running turn."""
    await call.hub.rights.require(call.user, "cancel", call.address)
    return Cancelled(await call.conversation.cancel())


@routes("GET", f"{CONVERSATION}/pending")
async def list_pending(call: Command) -> list[Pending]:
    """List a conversation's approvals and unknown outcomes."""
    return await call.hub.pending(call.user, call.address)


@routes("POST", f"{CONVERSATION}/pending/{{item}}", action="decide", answers=EVENTS)
async def decide(call: Call, body: DecisionBody) -> Answer | Response:
    """Answer a pending item, and go on with its turn. An approval needs `approve`, or its role."""
    action = jobs.Decide(call.name("item"), body.verdict, body.arguments, body.reason, body.result)
    return await _turn(call, action, body.id)


@routes("POST", f"{CONVERSATION}/calls", answers=EVENTS)
async def call_tool(call: Call, body: CallBody) -> Answer | Response:
    """Run a tool without a model, under the same policy and approvals. Needs `tools`."""
    return await _turn(call, jobs.Call(body.tool, body.arguments), body.id)


@routes("GET", "/v1/agents/{agent}/tools", action="call")
async def list_tools(call: Call) -> list[ToolInfo]:
    """List the tools that can be called. Needs `tools`."""
    tools = await call.agent.conversation().tools(user=call.user)
    return [ToolInfo(tool.name, tool.description, tool.effect, tool.parameters) for tool in tools]


async def _turn(call: Call, action: jobs.Work, id: str | None = None) -> Answer | Response:
    if call.wants_events:
        call.reserve_stream()
    run = await call.start(call.address, action, id)
    return call.stream(_data(run)) if call.wants_events else await call.hub.answer(run)


async def _data(run: Run) -> AsyncIterator[bytes]:
    async for frame in run.frames():
        yield frame.data
