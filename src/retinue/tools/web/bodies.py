"""The body of an OpenAPI operation: what the model gives for it, and the bytes that are sent."""

import base64
import mimetypes
from typing import Any, NamedTuple
from urllib.parse import urlencode

import aiohttp

from retinue import ToolError
from retinue.core.text import encode_json, json_text
from retinue.tools.web.request_schemas import RequestSchemas
from retinue.tools.web.spec import FORM, JSON, MULTIPART, Body, is_json
from retinue.tools.web.styles import as_pairs, as_text

_BINARY = "application/octet-stream"
_FILE = {
    "type": ["object", "string"],
    "description": "A file, or just its text.",
    "properties": {
        "filename": {"type": "string"},
        "content": {"type": "string"},
        "base64": {"type": "boolean", "description": "Whether the content is in base64."},
    },
    "required": ["content"],
}


class _File(NamedTuple):
    name: str
    media_type: str
    data: bytes


class BodyWriter:
    """`schema` describes the tool's argument `body`, and `write` encodes it."""

    def __init__(self, body: Body, schemas: RequestSchemas) -> None:
        self._body = body
        self._schemas = schemas
        self._files: set[str] = set()
        self.schema = body.schema
        if body.media_type == MULTIPART:
            self.schema = self._with_files()
        elif body.media_type != FORM and not is_json(body.media_type):
            self.schema = self._whole_file_or_text()

    def _is_file(self, schema: Any) -> bool:
        return any(
            part.get("type") == "file"
            or "binary" in (part.get("format"), part.get("contentEncoding"))
            or ("contentMediaType" in part and "contentEncoding" not in part)
            for part in self._schemas.possible_parts(schema)
        )

    def _with_files(self) -> Any:
        fields = self._schemas.fields(self._body.schema)
        for name, field in fields.items():
            parts = self._schemas.possible_parts(field)
            if any(self._is_file(part.get("items")) for part in parts):
                fields[name] = {"type": "array", "items": _FILE}
            elif self._is_file(field):
                fields[name] = _FILE
            else:
                continue
            self._files.add(name)
        if not self._files:
            return self._body.schema
        parts = self._schemas.parts(self._body.schema)
        needed = [name for part in parts for name in part.get("required", ())]
        return {"type": "object", "properties": fields, "required": needed}

    def _whole_file_or_text(self) -> Any:
        schema, media_type = self._body.schema, self._body.media_type
        if not schema or self._is_file(schema):
            return _FILE
        fields = ", ".join(self._schemas.fields(schema))
        description = f"The text of the body, as {media_type}."
        return {"type": "string", "description": description + (fields and f" It has: {fields}.")}

    async def write(self, value: Any) -> tuple[bytes, str]:
        """The bytes, which can be sent again, and their media type."""
        media_type = self._body.media_type
        if is_json(media_type):
            return encode_json(value), media_type
        if media_type not in (FORM, MULTIPART):
            file = _file("body", value, media_type)
            return file.data, file.media_type
        if not isinstance(value, dict):
            raise ToolError("The body is a form, so give it as an object.")
        given = [(name, inner) for name, inner in value.items() if inner is not None]
        if media_type == FORM:
            pairs = [pair for name, inner in given for pair in self._pairs(name, inner)]
            return urlencode(pairs, errors="backslashreplace").encode(), FORM
        form = aiohttp.FormData(quote_fields=False, default_to_multipart=True)
        for name, inner in given:
            self._add_parts(form, name, inner)
        payload = form()
        return await payload.as_bytes(), payload.content_type

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        """A field with no style of its own is written in its content type: JSON, for an object."""
        rule = self._body.encodings.get(name) or {}
        if "style" in rule or "explode" in rule:
            return as_pairs(name, value, rule)
        if is_json(rule.get("contentType", "")):
            return [(name, json_text(value))]
        return as_pairs(name, [value] if isinstance(value, dict) else value, {})

    def _add_parts(self, form: aiohttp.FormData, name: str, value: Any) -> None:
        if not name.isprintable():
            raise ToolError("The name of a field cannot hold a line break or a control character.")
        rule = self._body.encodings.get(name) or {}
        declared = rule.get("contentType", "")
        items = value if isinstance(value, list) else [value]
        if name in self._files:
            for file in (_file(name, item, declared) for item in items):
                form.add_field(name, file.data, filename=file.name, content_type=file.media_type)
        elif "style" in rule or "explode" in rule:
            for key, text in as_pairs(name, value, rule):
                form.add_field(key, text)
        elif is_json(declared):
            form.add_field(name, json_text(value), content_type=declared)
        else:
            for item in items:
                is_whole = isinstance(item, dict | list)
                form.add_field(name, as_text(item), content_type=JSON if is_whole else None)


def _file(field: str, value: Any, allowed: str) -> _File:
    """`allowed` may be a list or a range of media types, and then the file's name chooses."""
    given = value if isinstance(value, dict) else {"content": value}
    name, data = given.get("filename") or field, given["content"].encode(errors="backslashreplace")
    if not name.isprintable():
        raise ToolError("The name of a file cannot hold a line break or a control character.")
    if given.get("base64"):
        try:
            data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError:
            raise ToolError(f"The content of {name} is not valid base64.") from None
    is_exact = allowed and "*" not in allowed and "," not in allowed
    return _File(name, allowed if is_exact else mimetypes.guess_type(name)[0] or _BINARY, data)
