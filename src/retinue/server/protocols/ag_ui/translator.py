"""From a turn's frames to AG-UI's events."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from retinue import Pending
from retinue.core.text import json_text
from retinue.server.protocols.ag_ui.requests import ThreadMessage
from retinue.server.protocols.client_tools import call_id, tool_call
from retinue.server.protocols.plain_text import waiting_text
from retinue.server.turns import jobs
from retinue.server.turns.frames import Frame, read_outcome

Event = dict[str, Any]

_RESPONSE_SCHEMAS: dict[str, dict[str, Any]] = {
    "approval": {
        "type": "object",
        "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}},
        "required": ["approved"],
    },
    "unknown_outcome": {
        "type": "object",
        "properties": {"approved": {"type": "boolean"}, "result": {}},
    },
}


class Translator:
    """Continues a client's thread. It keeps the messages, so that it can take a draft back."""

    def __init__(self, messages: list[ThreadMessage]) -> None:
        self._thread = list(messages)
        self._calls = {str(call.get("id")) for m in messages for call in m.tool_calls or ()}
        self._has_result = {message.tool_call_id for message in messages}
        self._draft_id = ""
        self._draft: list[str] = []
        self._streamed = False
        self._last_answer = ""

    def snapshot(self) -> Event:
        """The event that replaces the client's messages with these."""
        return {"type": "MESSAGES_SNAPSHOT", "messages": self._thread}

    def take(self, frame: Frame) -> Iterator[Event]:
        """The events for a frame."""
        data = msgspec.json.decode(frame.data)
        match frame.type:
            case "text_delta":
                yield from self._write(data["text"])
            case "discard" | "started":
                if self._draft_id:
                    yield from self._close(keep=False)
                    yield self.snapshot()
            case "tool_called":
                yield from self._close()
                yield from self._call(data["call_id"], data["tool"], data["arguments"])
            case "tool_result":
                yield from self._result(data["call_id"], data["text"])
                if data["attachments"]:
                    yield _custom(data)
            case "done" | "failed":
                answer = read_outcome(frame.data).answer()
                # One run may bring several pieces of work, and those of one turn end alike.
                if not (self._streamed or answer.pending or answer.text == self._last_answer):
                    yield from self._write(answer.text)
                yield from self._close()
                self._streamed, self._last_answer = False, answer.text
            case _:
                yield _custom(data)

    def finish(self, offers: list[tuple[Pending, bool]], output: Any) -> Iterator[Event]:
        """End the run. A client must answer an interrupt, so it gets only those that it may."""
        interrupts, calls, others = [], [], []
        for item, may_decide in offers:
            if may_decide and item.kind in _RESPONSE_SCHEMAS:
                interrupts.append(_interrupt(item))
            elif may_decide and item.kind == "client":
                calls.append(call_id(item))
                if call_id(item) not in self._calls:
                    yield from self._call(call_id(item), item.tool, item.arguments)
            else:
                others.append(item)
        yield from self._write(waiting_text(others))
        yield from self._close()
        finished: Event = {"type": "RUN_FINISHED"}
        if interrupts:
            finished["outcome"] = {"type": "interrupt", "interrupts": interrupts}
        elif calls:
            finished["outcome"] = {"type": "success", "pendingToolCallIds": calls}
        elif output is not None:
            finished["result"] = output
        yield finished

    def _write(self, text: str) -> Iterator[Event]:
        if not text:
            return
        if not self._draft_id:
            self._draft_id, self._streamed = jobs.new_id(), True
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._draft_id, "role": "assistant"}
        self._draft.append(text)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._draft_id, "delta": text}

    def _close(self, *, keep: bool = True) -> Iterator[Event]:
        if not self._draft_id:
            return
        yield {"type": "TEXT_MESSAGE_END", "messageId": self._draft_id}
        if keep:
            self._thread.append(ThreadMessage(self._draft_id, "assistant", "".join(self._draft)))
        self._draft_id, self._draft = "", []

    def _call(self, id: str, tool: str, values: dict[str, Any]) -> Iterator[Event]:
        arguments = json_text(values)
        self._thread.append(ThreadMessage(id, "assistant", None, [tool_call(id, tool, arguments)]))
        self._calls.add(id)
        self._has_result.discard(id)
        yield {"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool}
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}
        yield {"type": "TOOL_CALL_END", "toolCallId": id}

    def _result(self, id: str, text: str) -> Iterator[Event]:
        if id in self._has_result:
            # The client has given this result itself.
            return
        self._thread.append(ThreadMessage(jobs.new_id(), "tool", text, tool_call_id=id))
        result = {"role": "tool", "toolCallId": id, "content": text}
        yield {"type": "TOOL_CALL_RESULT", "messageId": self._thread[-1].id, **result}


def _interrupt(item: Pending) -> Event:
    schema = _RESPONSE_SCHEMAS[item.kind]
    if item.form is not None:
        schema = {**schema, "properties": {**schema["properties"], "editedArgs": item.form}}
    asks_only_consent = item.kind == "approval" and item.form is None
    interrupt = {
        "id": item.id,
        "reason": "confirmation" if asks_only_consent else "input_required",
        "message": item.reason,
        "responseSchema": schema,
        "metadata": {"kind": item.kind, "tool": item.tool, "arguments": item.arguments},
    }
    if item.expires_at is not None:
        interrupt["expiresAt"] = datetime.fromtimestamp(item.expires_at, UTC).isoformat()
    return interrupt


def _custom(frame: dict[str, Any]) -> Event:
    return {"type": "CUSTOM", "name": f"retinue.{frame['type']}", "value": frame}
