"""What a request from `useChat` asks for.

A client sends all its messages, and could have written anything into them. Only two things are
taken from them: the user's new message, and answers to items that the journal says are waiting.
"""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from retinue import Conversation, Pending, ToolSpec
from retinue.core.models import read_message
from retinue.server.api.routing import convert
from retinue.server.errors import invalid
from retinue.server.protocols.ai_sdk.history import UIMessage
from retinue.server.protocols.ai_sdk.parts import data_url
from retinue.server.protocols.client_tools import MAX_TOOLS, Declaration, ToolName, client_result
from retinue.server.protocols.deciding import nothing_waits
from retinue.server.protocols.versions import current_version, is_last_question, version_id
from retinue.server.turns import jobs
from retinue.server.turns.address import Name

Job = tuple[jobs.Work, str | None]

_OWN_LINK = re.compile(r"/[^?]*/files/([0-9a-f]{64})(\?.*)?")
_BASE64_URL = re.compile(r"data:[^,]*;base64,")


class ChatRequest(Struct, frozen=True, rename="camel"):
    """What `DefaultChatTransport` sends, with the `tools` that run in the client, by name.

    `message` can stand in for `messages`, since only the one that is new or answered is read.
    """

    id: Name
    messages: list[UIMessage] = []
    message: UIMessage | None = None
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    tools: Annotated[dict[ToolName, Declaration], Meta(max_length=MAX_TOOLS)] = {}

    @property
    def subject(self) -> UIMessage:
        """The user's message that is to be answered, or the reply that is to be continued."""
        messages = [self.message] if self.message else self.messages
        if self.trigger == "regenerate-message":
            messages = [message for message in messages if message.role == "user"]
        else:
            messages = [m for m in messages if m.id == self.message_id] or messages
        if not messages or messages[-1].role not in ("user", "assistant"):
            raise invalid("The last message must be the user's, or a reply with answers in it.")
        return messages[-1]

    @property
    def client_tools(self) -> tuple[ToolSpec, ...]:
        """The tools as the model is offered them."""
        return tuple(tool.spec(name) for name, tool in self.tools.items())


class _Text(Struct, frozen=True, tag="text"):
    text: str


class _File(Struct, frozen=True, tag="file", rename="camel"):
    media_type: str
    url: str
    filename: str | None = None


async def question_job(conversation: Conversation, body: ChatRequest, message: UIMessage) -> Job:
    """The work for a user's message: it is new, sent again, edited, or to be answered anew."""
    id: str = convert(message.id, Name)
    regenerates = body.trigger == "regenerate-message"
    if not regenerates and body.message_id != id:
        return await _chat(conversation, body, message), id
    transcript = await conversation.transcript()
    stored = current_version(transcript, id)
    if stored is None:
        # The first attempt never arrived, or still waits for its turn.
        return await _chat(conversation, body, message), id
    # The protocol gives a request no id, and each click asks for a new answer.
    new_id = version_id(id, jobs.new_id())
    if regenerates:
        return jobs.Regenerate(replaces=stored.id, client_tools=body.client_tools), new_id
    chat = await _chat(conversation, body, message)
    sent = read_message(chat.transcript[0], 0)
    is_unchanged = sent.text == stored.text and not (sent.attachments or stored.attachments)
    if is_unchanged and is_last_question(transcript, stored):
        turn = (await conversation.ledger()).turn
        if turn is not None and turn.began.message_id == id and turn.status != "cancelled":
            # `sendMessage()` tries a message again in the same form as it sends an edit.
            return chat, id
    return structs.replace(chat, replaces=stored.id), new_id


async def _chat(conversation: Conversation, body: ChatRequest, message: UIMessage) -> jobs.Chat:
    content = []
    for part in convert(message.parts, list[_Text | _File]):
        if isinstance(part, _Text):
            content.append({"type": "text", "text": part.text})
        else:
            content.append(await _file_content(conversation, part))
    said = {"role": "user", "content": content}
    return jobs.Chat(transcript=(said,), client_tools=body.client_tools)


async def _file_content(conversation: Conversation, file: _File) -> dict[str, Any]:
    url = file.url
    if link := _OWN_LINK.fullmatch(url):
        # An edited message keeps a file that was too large to be given as a data URL.
        data = await conversation.agent.conversations.attachment(conversation.key, link[1])
        if data is None:
            raise invalid("The conversation has no such file.")
        url = data_url(file.media_type, data)
    is_remote = url.startswith(("https://", "http://"))
    if is_remote and file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if _BASE64_URL.match(url) or (is_remote and file.media_type == "application/pdf"):
        return {"type": "file", "file": {"file_data": url, "filename": file.filename or ""}}
    raise invalid("A file must be a data URL in Base64, or the web address of an image or a PDF.")


async def answer_jobs(conversation: Conversation, reply: UIMessage) -> list[Job]:
    """The decisions that a reply holds. With none, it asks to finish a turn that has failed."""
    waiting = {item.id: item for item in await conversation.pending()}
    decisions: dict[str, jobs.Decide] = {}
    for part in reply.parts:
        match part:
            case {"state": "approval-responded", "approval": {"id": str(id)} as approval}:
                if id in waiting and waiting[id].kind == "approval":
                    decisions[id] = _approval(id, convert(approval, _Approval))
            case {"toolMetadata": {"pending": {"id": str(id)}}} if id in waiting:
                if decision := _output(waiting[id], part):
                    decisions[id] = decision
    if decisions:
        # Under its item's id, a decision that is sent twice is made once.
        return [(decision, id) for id, decision in decisions.items()]
    turn = (await conversation.ledger()).turn
    if turn is not None and turn.status in ("failed", "cancelled"):
        return [(jobs.Resume(), None)]
    raise nothing_waits()


class _Approval(Struct, frozen=True):
    approved: bool
    reason: str | None = None


def _approval(id: str, answer: _Approval) -> jobs.Decide:
    return jobs.Decide(id, "approve" if answer.approved else "deny", reason=answer.reason or "")


def _output(item: Pending, part: dict[str, Any]) -> jobs.Decide | None:
    """What `addToolOutput` has put into a part: a tool's result, or the answer to a question."""
    if item.kind != "client" and item.form is None:
        return None
    if part.get("state") == "output-error":
        return client_result(item, None, str(part.get("errorText") or ""))
    if part.get("state") != "output-available":
        return None
    if item.kind == "client":
        return client_result(item, part.get("output"))
    return jobs.Decide(item.id, "approve", convert(part.get("output"), dict[str, Any]))
