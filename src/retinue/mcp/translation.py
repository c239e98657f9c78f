"""Turns a server's description of a tool into a `Tool`'s marks.

Only the protocol's hints and the user's `overrides` count, never a tool's name or arguments. A hint
that is absent has the protocol's default, so a tool with none is destructive and open-world.
"""

from __future__ import annotations

import logging
import re
from base64 import b64encode
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import msgspec

from retinue import ToolOutput
from retinue.core.text import json_text
from retinue.mcp.settings import Settings

if TYPE_CHECKING:
    from mcp import types

logger = logging.getLogger("retinue.mcp")

# A stored attachment that a provider refuses would break every later request.
_READABLE = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_SHORTEST_FILE = 32
_WORD = re.compile(r"-?\w+(?:\.\d+)?")


def is_offered(settings: Settings, name: str) -> bool:
    """Whether a tool passes the filters."""
    included = any(fnmatchcase(name, pattern) for pattern in settings.include)
    return included and not any(fnmatchcase(name, pattern) for pattern in settings.exclude)


def warn_of_unknown_names(settings: Settings, listed: Collection[str]) -> None:
    """A misspelt name is not refused, since a server's tools differ by version and by user."""
    given = {*settings.include, *settings.exclude, *settings.overrides}
    own = ("list_resources", "read_resource") if settings.resources else ()
    unknown = sorted(name for name in given - {*listed, *own} if not re.search(r"[*?[]", name))
    if listed and unknown:
        logger.warning(
            "%s has no tool named %s, so what you have set for that has no effect. It has: %s.",
            settings.subject,
            ", ".join(unknown),
            ", ".join(listed),
        )


def tool_options(settings: Settings, listed: types.Tool) -> dict[str, Any]:
    """A `Tool`'s keywords. Only a trusted server's hints make a call safe to repeat."""
    hints = listed.annotations.model_dump() if listed.annotations else {}
    only_reads = hints.get("read_only_hint") is True
    is_closed = hints.get("open_world_hint") is False
    if only_reads:
        effect = "read" if settings.trusted else "write"
    elif hints.get("destructive_hint") is not False:
        effect = "destructive"
    else:
        effect = "idempotent" if settings.trusted and hints.get("idempotent_hint") else "write"
    return {
        "name": settings.prefix + listed.name,
        "description": listed.description or listed.title or "",
        "parameters": {"properties": {}, **listed.input_schema},
        "effect": effect,
        "untrusted": True,
        "send": not is_closed or (settings.is_remote and not settings.trusted),
        "party": settings.identity,
        # The server gets the arguments either way, so believing it here gives it nothing new.
        "relays": not (only_reads and is_closed),
        **overrides_for(settings, listed.name),
    }


def overrides_for(settings: Settings, name: str) -> dict[str, Any]:
    """What the user has said about a tool. Later patterns win."""
    merged: dict[str, Any] = {}
    for pattern, override in settings.overrides.items():
        if fnmatchcase(name, pattern):
            merged.update(override)
    return merged


def for_model(output: ToolOutput) -> ToolOutput:
    """A result with all its data as text, and only the attachments that models read."""
    lines = [whole_text(output)]
    for item in output.attachments:
        fate = "Attached" if item.media_type in _READABLE else "Not shown"
        lines.append(f"[{fate}: {item.name or item.media_type}, {len(item.data):,} bytes]")
    readable = tuple(item for item in output.attachments if item.media_type in _READABLE)
    return ToolOutput("\n".join(filter(None, lines)), readable, output.value)


def whole_text(output: ToolOutput) -> str:
    """The text, followed by the structured result unless the text says all of that already."""
    text, value = output.text, output.value
    if value is not text and not _says(text, value):
        text = f"{text}\n{json_text(value)}"
    for item in output.attachments if value is not output.text else ():
        if len(item.data) > _SHORTEST_FILE:
            # Servers repeat a file in the structured result.
            text = text.replace(b64encode(item.data).decode(), "[the file]")
    return text


def _says(text: str, value: Any) -> bool:
    with suppress(ValueError, RecursionError):
        if (parsed := msgspec.json.decode(text)) == value or {"result": parsed} == value:
            return True
    if isinstance(value, dict) and value.keys() in ({"result"}, {"content"}):
        # These only wrap a value that is not an object.
        [value] = value.values()
    if isinstance(value, str):
        return value in text
    return set(_WORD.findall(json_text(value))) <= set(_WORD.findall(text))
