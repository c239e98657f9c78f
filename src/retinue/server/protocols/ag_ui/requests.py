"""What a run asks for. Of a known thread's messages, only the last and tools' results count."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from retinue import Conversation, Message, Records, View
from retinue.core.models import read_message
from retinue.core.text import digest, encode_json
from retinue.server.api.routing import convert
from retinue.server.errors import invalid
from retinue.server.protocols import client_tools
from retinue.server.protocols.client_tools import MAX_TOOLS, NamedDeclaration
from retinue.server.protocols.versions import current_version, is_last_question, version_id
from retinue.server.turns import jobs
from retinue.server.turns.address import Name


class ThreadMessage(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A message as the client holds it."""

    id: Name
    role: str
    content: Any = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    metadata: dict[str, Any] | None = None


class InterruptAnswer(Struct, frozen=True, rename="camel"):
    """The answer to a pending item."""

    interrupt_id: Name
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Struct, frozen=True, rename="camel"):
    """AG-UI's `RunAgentInput`. Its `state` changes no role, and its context is not used."""

    thread_id: Name
    run_id: str
    messages: list[ThreadMessage]
    resume: list[InterruptAnswer] | None = None
    tools: Annotated[list[NamedDeclaration], Meta(max_length=MAX_TOOLS)] | None = None
    state: Any = None

    @property
    def spoken(self) -> list[ThreadMessage]:
        """The messages that a model could be given."""
        return [m for m in self.messages if m.role not in ("activity", "reasoning")]


class _Payload(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Were a misspelt `editedArgs` dropped, the call would be approved without the edit."""

    approved: bool | None = None
    edited_args: dict[str, Any] | None = None
    reason: str = ""
    result: Any = None


def interrupt_decision(answer: InterruptAnswer) -> jobs.Decide:
    """The decision that an answer to an interrupt stands for."""
    if answer.status == "cancelled":
        return jobs.Decide(answer.interrupt_id, "deny")
    payload: _Payload = convert(answer.payload, _Payload)
    if payload.approved is None and payload.result is None:
        raise invalid("The payload needs `approved` or, for an unknown outcome, a `result`.")
    if payload.approved is None:
        return jobs.Decide(answer.interrupt_id, "resolve", result=payload.result)
    if payload.approved:
        return jobs.Decide(
            answer.interrupt_id, "approve", payload.edited_args, result=payload.result
        )
    return jobs.Decide(answer.interrupt_id, "deny", reason=payload.reason)


async def tool_results(conversation: Conversation, body: RunInput) -> list[jobs.Decide]:
    """The decisions for those of the client's tool messages that a call waits for."""
    results: dict[str | None, ThreadMessage] = {}
    for message in body.messages:
        # Some models use a call's id again, and an earlier result is not the later call's.
        for call in message.tool_calls or ():
            results.pop(str(call.get("id")), None)
        if message.role == "tool":
            results[message.tool_call_id] = message
    if not results:
        return []
    decisions = []
    for item in client_tools.client_calls(await conversation.pending()):
        if result := results.get(client_tools.call_id(item)):
            decisions.append(client_tools.client_result(item, result.content, result.error))
    return decisions


class Deliveries:
    """Which run each answer was delivered to.

    A client sends the same message both to try again and to ask for another answer. Only once it
    has had an answer can it want another.
    """

    def __init__(self, conversation: Conversation, run_id: str) -> None:
        self._records = Records(conversation.store, conversation.key.namespace)
        self._run = digest(run_id)

    async def note(self, message_id: str) -> None:
        """Record that this run has had the answer to a message."""
        await self._records.put(f"ag-ui/{digest(message_id)}", self._run)

    async def went_to_another_run(self, message_id: str) -> bool:
        """Whether the answer to a message was delivered, and not to this run."""
        record = await self._records.get(f"ag-ui/{digest(message_id)}")
        return record is not None and record.value != self._run


async def asks_too(conversation: Conversation, body: RunInput) -> bool:
    """Whether a run that answers interrupts also brings a message, now or when first sent."""
    id = body.spoken[-1].id
    records = Records(conversation.store, conversation.key.namespace)
    mark = f"ag-ui/with-resume/{digest(body.run_id, id)}"
    is_stored = (await conversation.progress(id)).status != "absent"
    if is_stored or current_version(await conversation.transcript(), id):
        return await records.get(mark) is not None
    await records.put(mark, True)
    return True


async def question_job(
    conversation: Conversation, body: RunInput, *, may_go_back: bool
) -> tuple[jobs.Work, str | None]:
    """The work for the last message: it is new, sent again, edited, or to be answered anew."""
    id, tools = body.spoken[-1].id, client_tools.specs(body.tools or ())
    said = tuple(map(_as_openai, body.spoken))
    chat = jobs.Chat(transcript=said, client_tools=tools)
    if (await conversation.progress(id)).status == "absent":
        return chat, id
    transcript = await conversation.transcript()
    stored = current_version(transcript, id)
    if stored is None:
        return chat, id
    own_id = version_id(id, body.run_id, encode_json(said[-1]))
    if not _says_the_same(stored, read_message(said[-1], len(said) - 1), conversation.agent.view):
        edit = structs.replace(chat, transcript=said[-1:], replaces=stored.id)
        return (edit, own_id) if may_go_back else (chat, id)
    turn = (await conversation.ledger()).turn if is_last_question(transcript, stored) else None
    if may_go_back and stored.id != own_id:
        if (
            turn is None
            or turn.status == "cancelled"
            or await Deliveries(conversation, body.run_id).went_to_another_run(id)
            or (await conversation.progress(own_id)).status != "absent"
        ):
            return jobs.Regenerate(replaces=stored.id, client_tools=tools), own_id
    if turn is not None and turn.began.replaces is not None:
        # The client's id would give the first version's answer, and this gives the latest one's.
        return jobs.Resume(), None
    return chat, id


def _says_the_same(stored: Message, sent: Message, view: View) -> bool:
    """The stored message is redacted, and a client that has loaded it may not have its files."""
    sent_files = [(file.blob, file.url) for file in sent.attachments]
    stored_files = [(file.blob, file.url) for file in stored.attachments]
    return stored.text == view.text(sent.text) and sent_files in ([], stored_files)


def _as_openai(message: ThreadMessage) -> dict[str, Any]:
    content = message.content
    if isinstance(content, list):
        content = [_as_openai_part(part) for part in convert(content, list[dict[str, Any]])]
    return {
        "role": message.role,
        "content": content,
        "tool_calls": message.tool_calls,
        "tool_call_id": message.tool_call_id,
    }


def _as_openai_part(part: dict[str, Any]) -> dict[str, Any]:
    match part:
        case {"source": {"type": "data", "mimeType": media_type, "value": data}}:
            return {"type": "file", "file": {"file_data": f"data:{media_type};base64,{data}"}}
        case {"type": "image", "source": {"type": "url", "value": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
    return part
