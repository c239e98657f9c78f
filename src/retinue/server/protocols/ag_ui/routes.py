"""The route, and the events of one run."""

from collections.abc import AsyncIterator

from starlette.responses import Response

from retinue import Conversation
from retinue.core.text import digest, encode_json
from retinue.server.api.reporting import is_resent
from retinue.server.api.routing import Call, Routes
from retinue.server.api.views import shown_failures
from retinue.server.errors import explain, invalid
from retinue.server.protocols.ag_ui import requests
from retinue.server.protocols.ag_ui.history import thread_messages
from retinue.server.protocols.ag_ui.requests import Deliveries, RunInput
from retinue.server.protocols.ag_ui.state import SharedState
from retinue.server.protocols.ag_ui.translator import Event, Translator
from retinue.server.protocols.deciding import (
    frames_of,
    nothing_waits,
    offers,
    open_offers,
    start_all,
)
from retinue.server.turns.address import Address
from retinue.server.turns.frames import read_outcome
from retinue.server.turns.run import Run

routes = Routes()


@routes("POST", "/v1/agents/{agent}/ag-ui", answers=("text/event-stream",))
async def run_ag_ui(call: Call, body: RunInput) -> Response:
    """Answer a thread's last message, its interrupts or its tools' results. With none, load it."""
    address = call.hub.address(call.user, call.agent.name, body.thread_id)
    await call.hub.rights.require(call.user, "read", address)
    conversation = call.hub.conversation(address)
    call.reserve_stream()
    if not (body.messages or body.resume):
        return call.stream(_data(call, body, _load(call, address, conversation, body)))
    decisions = [requests.interrupt_decision(answer) for answer in body.resume or ()]
    decisions += await requests.tool_results(conversation, body)
    # Under ids from the run's, so that a run which is sent again gets the same answer.
    runs = await start_all(call, address, [(d, digest(body.run_id, d.item)) for d in decisions])
    last_role = body.spoken[-1].role if body.spoken else ""
    question = ""
    if last_role == "user" and (not body.resume or await requests.asks_too(conversation, body)):
        may_go_back = not is_resent(call.request.scope)
        work, id = await requests.question_job(conversation, body, may_go_back=may_go_back)
        runs.append(await call.start(address, work, id))
        question = body.spoken[-1].id
    elif not runs and last_role == "tool":
        raise nothing_waits()
    elif not runs:
        raise invalid("The last message must be the user's.")
    return call.stream(_data(call, body, _follow(call, address, body, runs, question)))


async def _data(call: Call, body: RunInput, events: AsyncIterator[Event]) -> AsyncIterator[bytes]:
    ids = {"threadId": body.thread_id, "runId": body.run_id}
    yield encode_json({"type": "RUN_STARTED", **ids})
    try:
        async for event in events:
            yield encode_json({**event, **ids} if event["type"] == "RUN_FINISHED" else event)
    except Exception as error:
        call.report.failed = True
        problem = explain(error)
        yield encode_json({"type": "RUN_ERROR", "code": problem.code, "message": problem.message})


async def _load(
    call: Call, address: Address, conversation: Conversation, body: RunInput
) -> AsyncIterator[Event]:
    transcript = await conversation.transcript()
    failures = shown_failures(conversation, transcript)
    translator = Translator(thread_messages(transcript, failures))
    yield translator.snapshot()
    for event in await SharedState(conversation, body.state).update():
        yield event
    for event in translator.finish(await offers(call, address, transcript.pending), None):
        yield event


async def _follow(
    call: Call, address: Address, body: RunInput, runs: list[Run], question: str
) -> AsyncIterator[Event]:
    conversation = call.hub.conversation(address)
    translator, state = Translator(body.messages), SharedState(conversation, body.state)
    async for frame in frames_of(runs):
        for event in translator.take(frame):
            yield event
        if frame.type in ("state_changed", "done"):
            for event in await state.update():
                yield event
    answer = read_outcome(frame.data).answer()
    waiting = await open_offers(call, address, answer)
    if question:
        await Deliveries(conversation, body.run_id).note(question)
    for event in translator.finish(waiting, answer.output):
        yield event
