"""Reading a history that was written elsewhere, as OpenAI-style dicts.

In the result every tool call has exactly one result and an id of its own, since strict providers
refuse anything else.
"""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import structs

from retinue.core.data.messages import Attachment, Message, Native, ToolCall
from retinue.core.models.retry import checked_call
from retinue.core.text import json_text
from retinue.errors import ConfigurationError

NO_RESULT = "No result was recorded for this call, so its outcome is unknown."
_ROLES = {"system", "user", "assistant", "tool"}


def parse_history(history: Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """Messages that a strict provider accepts. A malformed one is named by its position."""
    messages: list[Any] = list(history)
    # Histories are long, and most are plain, so these are the quickest ways to look through one.
    if set(map(type, messages)) != {Message}:
        for position, entry in enumerate(messages):
            if not isinstance(entry, Message):
                messages[position] = read_message(entry, position)
    for message in messages:
        if message.tool_calls or message.call_id:
            return pair_calls(messages)
    return messages


def pair_calls(messages: Sequence[Message]) -> list[Message]:
    """Give every call a result and an id of its own, and turn a result with no call into data."""
    paired: list[Message] = []
    unanswered: list[tuple[str, str]] = []
    taken: set[str] = set()
    strays: list[Message] = []

    def close_group() -> None:
        for _, call_id in unanswered:
            paired.append(Message("tool", NO_RESULT, call_id=call_id, is_error=True))
        paired.extend(strays)
        strays.clear()

    for message in messages:
        if message.role != "tool":
            close_group()
            unanswered = [(call.id, _unique(call.id, taken)) for call in message.tool_calls]
            if any(given != own for given, own in unanswered):
                renamed = zip(message.tool_calls, unanswered, strict=True)
                calls = tuple(structs.replace(call, id=own) for call, (_, own) in renamed)
                message = structs.replace(message, tool_calls=calls)
            paired.append(message)
        elif ids := next((ids for ids in unanswered if ids[0] == message.call_id), None):
            unanswered.remove(ids)
            given, own = ids
            paired.append(message if given == own else structs.replace(message, call_id=own))
        else:
            strays.append(Message.data("result", message.text, message.attachments))
    close_group()
    return paired


def _unique(call_id: str, taken: set[str]) -> str:
    """Some servers number each reply's calls from 0, and others refuse a repeated id."""
    while call_id in taken:
        call_id = f"{call_id}_{len(taken)}"
    taken.add(call_id)
    return call_id


def read_message(entry: Mapping[str, Any], position: int) -> Message:
    """One OpenAI-style dict as a `Message`."""
    try:
        return _read_message(entry)
    except KeyError as error:
        raise ConfigurationError(f"Message {position} lacks the field {error}.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise ConfigurationError(f"Message {position} is malformed: {error}.") from None


def _read_message(entry: Mapping[str, Any]) -> Message:
    if not isinstance(entry, (dict, Mapping)):
        raise TypeError(f"it is a {type(entry).__name__}, not a dict")
    role: Any = "system" if entry["role"] == "developer" else entry["role"]
    if role not in _ROLES:
        raise ValueError(f"its role is {role!r}, not one of {', '.join(sorted(_ROLES))}")
    content = entry.get("content")
    if content is None:
        content = entry.get("refusal")
    if len(entry) == 2 and isinstance(content, str) and role != "tool":
        return Message(role, content)
    text, attachments = _read_content(content)
    return Message(
        role,
        text,
        tool_calls=tuple(_read_call(call) for call in entry.get("tool_calls") or ()),
        attachments=attachments,
        call_id=str(entry["tool_call_id"]) if role == "tool" else "",
        reasoning=msgspec.convert(entry.get("reasoning_content") or "", str),
        native=msgspec.convert(entry.get("native"), Native | None),
    )


def _read_call(call: Mapping[str, Any]) -> ToolCall:
    arguments = call["function"].get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json_text(arguments)
    return checked_call(str(call["id"]), msgspec.convert(call["function"]["name"], str), text)


def _read_content(content: Any) -> tuple[str, tuple[Attachment, ...]]:
    if content is None or isinstance(content, str):
        return content or "", ()
    if not isinstance(content, list | tuple):
        raise TypeError(f"its content is a {type(content).__name__}, not text or a list of parts")
    texts = []
    attachments = []
    for part in content:
        match part["type"]:
            case "text" | "refusal" as kind:
                texts.append(part[kind])
            case "image_url":
                attachments.append(_from_url(part["image_url"]["url"], "image/*"))
            case "file":
                file = part["file"]
                name = file.get("filename", "")
                attachments.append(_from_url(file["file_data"], "application/pdf", name))
            case "input_audio":
                audio = part["input_audio"]
                data = base64.b64decode(audio["data"])
                attachments.append(Attachment.from_bytes(data, f"audio/{audio['format']}"))
            case other:
                raise ValueError(f"it has a part of the unknown type {other!r}")
    return "\n".join(texts), tuple(attachments)


def _from_url(url: str, media_type: str, name: str = "") -> Attachment:
    if not url.startswith("data:"):
        return Attachment(media_type, url=url, name=name)
    header, _, data = url.removeprefix("data:").partition(",")
    return Attachment.from_bytes(base64.b64decode(data), header.partition(";")[0], name=name)
