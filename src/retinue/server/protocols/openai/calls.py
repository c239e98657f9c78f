"""Calls of a client's tools, as OpenAI's `tool_calls`. A call's id names its pending item."""

from collections.abc import Sequence
from typing import Any

from retinue import Message, Pending
from retinue.core.text import json_text
from retinue.server.protocols.client_tools import client_calls, tool_call
from retinue.server.turns.frames import Answer

_PREFIX = "call_retinue_"


def call_id(item: Pending) -> str:
    """The model's own id could be any text, and is unique only within one conversation."""
    return _PREFIX + item.id


def item_id(result: Message) -> str:
    """The pending item that a tool message answers."""
    return result.call_id.removeprefix(_PREFIX)


def tool_calls(answer: Answer) -> list[dict[str, Any]]:
    """The calls that the client is to run."""
    items = client_calls(answer.pending)
    return [tool_call(call_id(item), item.tool, json_text(item.arguments)) for item in items]


def is_ours(message: Message) -> bool:
    """Whether a message of a client's history is a call that a server gave it, or its result."""
    ids = [message.call_id, *(call.id for call in message.tool_calls)]
    return any(id.startswith(_PREFIX) for id in ids)


def last_results(messages: Sequence[Message]) -> list[Message]:
    """The results of our calls with which a history ends."""
    start = len(messages)
    while start and messages[start - 1].role == "tool":
        start -= 1
    return list(filter(is_ours, messages[start:]))
