"""A stored conversation as a thread's messages."""

from collections.abc import Mapping
from typing import Any

from retinue import Message, Transcript
from retinue.server.errors import Problem
from retinue.server.protocols.ag_ui.requests import ThreadMessage
from retinue.server.protocols.client_tools import call_id, tool_call
from retinue.server.protocols.versions import client_id, is_question
from retinue.server.turns.frames import FileView


def thread_messages(transcript: Transcript, failures: Mapping[str, Problem]) -> list[ThreadMessage]:
    """The current branch. A call that waits has no result, though the model has a placeholder."""
    waiting = {call_id(item) for item in transcript.pending}
    thread = []
    for message in transcript.messages:
        id, metadata = client_id(message.id), _metadata(message, failures.get(message.id))
        if is_question(message):
            thread.append(ThreadMessage(id, "user", message.text, metadata=metadata))
        elif message.role == "assistant":
            calls = [tool_call(call.id, call.name, call.arguments) for call in message.tool_calls]
            thread.append(ThreadMessage(id, "assistant", message.text, calls or None))
        elif message.role == "tool" and message.call_id not in waiting:
            error = message.text if message.is_error else None
            thread.append(
                ThreadMessage(id, "tool", message.text, None, message.call_id, error, metadata)
            )
    return thread


def _metadata(message: Message, failure: Problem | None) -> dict[str, Any] | None:
    fields = {
        "attachments": FileView.of_all(message.attachments),
        "error": failure.message if failure else None,
    }
    return {name: value for name, value in fields.items() if value} or None
