"""The parts of a UI message, and the chunks that make a client build each of them.

A stream and a stored conversation both go through here, so a reload shows what the stream showed.
"""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from retinue import Pending
from retinue.server.api.routing import Call
from retinue.server.protocols.client_tools import call_id
from retinue.server.protocols.embedding import BASE_PATH
from retinue.server.turns.address import Address
from retinue.server.turns.frames import FileView, Passage

Part = dict[str, Any]
Chunk = dict[str, Any]

ROUTE = "/v1/agents/{agent}/ai-sdk"

# A client sends its messages back with each request, and must stay within the limit on a body.
_MAX_INLINE_BYTES = 4 * 2**20
_MAX_INLINE_FILES = 32


def text_part(text: str, kind: str = "text") -> Part:
    """Finished text, or reasoning."""
    return {"type": kind, "text": text, "state": "done"}


def call_part(id: str, tool: str, arguments: Any) -> Part:
    """A call without a result. `providerExecuted` keeps the client from trying to run it."""
    return {
        "type": f"tool-{tool}",
        "toolCallId": id,
        "state": "input-available",
        "input": arguments,
        "providerExecuted": True,
    }


def waiting_part(item: Pending, may_decide: bool) -> Part:
    """A call that waits. Its reader is asked to answer only if the server would accept that."""
    part = call_part(call_id(item), item.tool, item.arguments)
    part["toolMetadata"] = {"pending": item}
    if not may_decide:
        return part
    if item.kind == "client" or item.form is not None:
        part["providerExecuted"] = False
    elif item.kind == "approval":
        # An unknown outcome is never shown so: "Approve" would run a write for the second time.
        part["state"] = "approval-requested"
        part["approval"] = {"id": item.id, "requestReason": item.reason}
    return part


def added_call(part: Part) -> list[Part]:
    """The parts for a waiting call that the message does not have, such as a sub-agent's."""
    # A client sends an approval only once every other call of the same step has a result.
    return [{"type": "step-start"}, part] if "approval" in part else [part]


def outcome(text: str, is_error: bool) -> Part:
    """The fields that a result gives to its call's part. JSON is given as data."""
    if is_error:
        return {"state": "output-error", "errorText": text}
    output: Any = text
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            output = msgspec.json.decode(text)
    return {"state": "output-available", "output": output}


def denial(id: str) -> Part:
    """The fields that a person's refusal gives to its call's part."""
    return {"state": "output-denied", "approval": {"id": id, "approved": False}}


def data_url(media_type: str, data: bytes) -> str:
    """A file's content as the URL of its part."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def source_part(passage: Passage) -> Part:
    """A passage that the answer was given."""
    title = ", ".join(filter(None, [passage.document_id, passage.location]))
    part = {"sourceId": title, "title": title, "providerMetadata": {"retinue": passage}}
    url = str(passage.metadata.get("url") or passage.document_id)
    if url.startswith(("https://", "http://")):
        return {"type": "source-url", "url": url, **part}
    return {"type": "source-document", "mediaType": "text/plain", **part}


def chunks_of(part: Part, id: str = "0") -> Iterator[Chunk]:
    """The chunks that add a whole part to the client's message."""
    kind = part["type"]
    if kind == "step-start":
        yield {"type": "start-step"}
    elif kind in ("text", "reasoning"):
        yield {"type": f"{kind}-start", "id": id}
        yield {"type": f"{kind}-delta", "id": id, "delta": part["text"]}
        yield {"type": f"{kind}-end", "id": id}
    elif "toolCallId" in part:
        fields = ("toolCallId", "input", "providerExecuted", "toolMetadata")
        call = {name: part[name] for name in fields if name in part}
        yield {"type": "tool-input-available", "toolName": kind.removeprefix("tool-"), **call}
        yield from state_chunks(part["toolCallId"], part)
    else:
        yield part


def state_chunks(id: str, part: Part) -> Iterator[Chunk]:
    """The chunks that bring a call which the client has to the state that `part` gives."""
    # With these, a client's call no longer counts as one whose result is still to be sent.
    settled = {"toolCallId": id, "providerExecuted": True, "toolMetadata": {}}
    if approval := part.get("approval"):
        request = {"type": "tool-approval-request", "toolCallId": id, "approvalId": approval["id"]}
        reason = approval.get("requestReason")
        yield {**request, "reason": reason} if reason else request
    match part["state"]:
        case "output-available":
            yield {"type": "tool-output-available", "output": part["output"], **settled}
        case "output-error":
            yield {"type": "tool-output-error", "errorText": part["errorText"], **settled}
        case "output-denied":
            answer = {"approvalId": part["approval"]["id"], "approved": False}
            yield {"type": "tool-approval-response", "providerExecuted": True, **answer}
            yield {"type": "tool-output-denied", "toolCallId": id}


class FileParts:
    """Gives attachments as data URLs while the response has room, and then as links.

    Data URLs come first, since an `<img>` cannot send a bearer token to fetch a link.
    """

    def __init__(self, call: Call, address: Address) -> None:
        self._call = call
        self._address = address
        self._bytes_left = _MAX_INLINE_BYTES
        self._files_left = _MAX_INLINE_FILES

    async def part(self, file: FileView) -> Part:
        """The part for an attachment."""
        url = (await self._data_url(file) or self._link(file.id)) if file.id else file.url
        part = {"type": "file", "mediaType": file.media_type, "url": url}
        return {**part, "filename": file.name} if file.name else part

    async def _data_url(self, file: FileView) -> str | None:
        """None if there is no room for the file."""
        if not self._files_left:
            return None
        self._files_left -= 1
        data = await self._call.agent.conversations.attachment(self._address.key, file.id)
        if data is None or len(data) > self._bytes_left:
            return None
        self._bytes_left -= len(data)
        return data_url(file.media_type, data)

    def _link(self, file: str) -> str:
        """Where the client can download a file, by the way that this request has come."""
        request, address = self._call.request, self._address
        own_route = request.scope.get("root_path", "") + ROUTE.format(agent=address.agent)
        base = request.scope.get(BASE_PATH, own_route)
        path = quote(f"{base}/{address.conversation}/files/{file}")
        whose = [pair for pair in request.query_params.items() if pair[0] in ("owner", "tenant")]
        return f"{path}?{urlencode(whose)}" if whose else path
