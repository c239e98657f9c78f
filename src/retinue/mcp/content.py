"""Between MCP's content blocks and Retinue's results. It needs the SDK."""

import base64
from collections.abc import Iterable
from typing import Any, Literal
from urllib.parse import quote

from mcp import types

from retinue import Attachment, Message, ToolOutput
from retinue.core.text import json_text


def read_content(blocks: Iterable[Any], structured: Any = None) -> ToolOutput:
    """Text and attachments. The value is the structured result or, without one, the text."""
    parts = [_read(block) for block in blocks]
    text = "\n".join(part for part in parts if isinstance(part, str))
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    if structured is None:
        return ToolOutput(text, attachments, text)
    return ToolOutput(text or json_text(structured), attachments, structured)


def read_message(role: Literal["user", "assistant"], blocks: Iterable[Any]) -> Message:
    """A message of a prompt, or of a server's request for a model."""
    content = read_content(blocks)
    return Message(role, content.text, attachments=content.attachments)


def _read(block: Any) -> str | Attachment:
    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.EmbeddedResource():
            return _read(block.resource)
        case types.ResourceLink():
            return f"[Resource {block.name}: {block.uri}] {block.description or ''}".rstrip()
        case types.ImageContent() | types.AudioContent():
            return _decoded(block.data, block.mime_type, "")
        case types.BlobResourceContents():
            return _decoded(block.blob, block.mime_type or "application/octet-stream", block.uri)
    return f"[Content of the type {block.type!r} was left out.]"


def _decoded(encoded: str, media_type: str, name: str) -> str | Attachment:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[The {media_type} content is not valid base64.]"
    if media_type.startswith("text/"):
        return data.decode(errors="replace")
    return Attachment.from_bytes(data, media_type, name=name, untrusted=True)


def write_content(text: str, attachments: Iterable[Attachment] = ()) -> list[types.ContentBlock]:
    """The blocks for a result."""
    sendable = text.encode(errors="backslashreplace").decode()
    return [types.TextContent(text=sendable), *map(_write, attachments)]


def _write(item: Attachment) -> types.ContentBlock:
    kind = item.media_type
    if item.url:
        return types.ResourceLink(uri=item.url, name=item.name or item.url, mime_type=kind)
    encoded = base64.b64encode(item.data).decode()
    if kind.startswith("image/"):
        return types.ImageContent(data=encoded, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(data=encoded, mime_type=kind)
    uri = f"attachment:///{quote(item.name)}"
    resource: types.TextResourceContents | types.BlobResourceContents
    if kind.startswith("text/"):
        text = item.data.decode(errors="replace")
        resource = types.TextResourceContents(uri=uri, mime_type=kind, text=text)
    else:
        resource = types.BlobResourceContents(uri=uri, mime_type=kind, blob=encoded)
    return types.EmbeddedResource(resource=resource)
