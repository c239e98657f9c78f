"""Anthropic Messages: requests."""

import time
from collections.abc import Sequence
from urllib.parse import quote

from msgspec import Raw

from retinue import Attachment, LLMConfiguration, Message, ModelRequest, Sink
from retinue.llm.codecs.anthropic_reader import AnthropicReader
from retinue.llm.codecs.base import (
    NOTHING,
    Codec,
    Json,
    add_turn,
    base64_of,
    dialogue,
    ends_in_transient,
)
from retinue.llm.codecs.claude import aside, claude_schema, claude_settings
from retinue.llm.codecs.hosted import Hosted
from retinue.llm.codecs.hosted.anthropic import declaration
from retinue.llm.codecs.layout import is_stale, noted, pieces
from retinue.llm.codecs.names import wire_id, wire_name
from retinue.llm.codecs.reader import Reader
from retinue.llm.codecs.waiting import settle_waiting_calls
from retinue.llm.provider import Provider

# Anthropic drops an idle connection after ten minutes, which is about this many tokens.
_LONGEST_UNSTREAMED = 21_333
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp", "image/*")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_CHOICES = {"none": {"type": "none"}, "required": {"type": "any"}}
_MAX_ID = 64


class AnthropicCodec(Codec):
    protocol = "anthropic_messages"
    reader_class = AnthropicReader

    def __init__(self, configuration: LLMConfiguration, provider: Provider) -> None:
        super().__init__(configuration, provider)
        self.binds_reasoning = True
        self._on_vertex = provider.cloud == "google"
        # On Vertex, an organisation's policy forbids output schemas unless it was changed.
        allowed = not self._on_vertex or "schemas" in configuration.options
        self._takes_schema = allowed and self.facts.schemas and provider.schemas == "native"
        self._marks = provider.cache_prompts and "cache_control" not in configuration.body
        if provider.schema_with_tools is None:
            self.schema_with_tools = self._takes_schema and self.facts.schema_with_tools

    def path(self, *, stream: bool) -> str:
        if not self._on_vertex:
            return "/messages"
        method = "streamRawPredict" if stream else "rawPredict"
        return f"/models/{quote(self.configuration.model, safe='@')}:{method}"

    def headers(self) -> dict[str, str]:
        return {} if self._on_vertex else {"anthropic-version": "2023-06-01"}

    def streams(self, request: ModelRequest, *, wanted: bool) -> bool:
        return wanted or claude_settings(self, request)["max_tokens"] > _LONGEST_UNSTREAMED

    def encode(self, request: ModelRequest, *, stream: bool) -> Json:
        body = claude_settings(self, request)
        if self._on_vertex:
            body["anthropic_version"] = "vertex-2023-10-16"
        else:
            body["model"] = self.configuration.model
        system, messages = dialogue(request)
        transient = messages.pop() if ends_in_transient(messages) else None
        turns = body["messages"] = self._turns(messages, request)
        if self.offers_tools(request):
            self._add_tools(body, request)
        if self._takes_schema and (schema := claude_schema(request.output_schema)):
            form = {"type": "json_schema", "schema": schema}
            body.setdefault("output_config", {})["format"] = form
        closing = [self.text_part(words)] if (words := self._aside(request)) else []
        if closing and transient is None:
            add_turn(turns, "user", closing)
        if system.strip():
            body["system"] = [self.text_part(system)]
        has_blocks = any(map(self._has_blocks, messages))
        if has_blocks:
            settle_waiting_calls(turns)
        if self._marks:
            _mark_for_caching(body.get("system") or body.get("tools"), turns)
        if transient is not None:
            add_turn(turns, "user", self.user_parts(transient, request) + closing)
            if has_blocks:
                settle_waiting_calls(turns)
        if has_blocks and (container := self._container(messages, request)):
            body["container"] = container
        if stream:
            body["stream"] = True
        return body

    def _add_tools(self, body: Json, request: ModelRequest) -> None:
        body["tools"] = [
            self.hosted_form(tool.hosted)
            if tool.hosted
            else {
                "name": wire_name(tool.name),
                "description": tool.description,
                "input_schema": tool.parameters,
            }
            for tool in request.tools
        ]
        choice = request.tool_choice
        if choice == "none" or (choice != "auto" and self.facts.forcing):
            named = {"type": "tool", "name": wire_name(choice)}
            body["tool_choice"] = _CHOICES.get(choice, named)

    def hosted_form(self, hosted: Hosted) -> Json | None:
        if self._on_vertex and hosted.kind != "web_search":
            return None
        return declaration(hosted, self.facts)

    def _has_blocks(self, message: Message) -> bool:
        native = message.native
        if native is None or native.origin != self.origin:
            return False
        return any(piece[0] == "block" for piece in native.data)

    def _aside(self, request: ModelRequest) -> str:
        forcing = self.facts.forcing
        return aside(request, self.origin, takes_schema=self._takes_schema, forcing=forcing)

    def reader(self, request: ModelRequest, sink: Sink | None) -> Reader:
        reader = AnthropicReader(self, request.tools, sink)
        reader.aside, reader.history = self._aside(request), request.messages
        return reader

    def _turns(self, messages: Sequence[Message], request: ModelRequest) -> list[Json]:
        turns: list[Json] = []
        for message in messages:
            if message.role == "assistant":
                if words := noted(message, self.origin, "aside"):
                    add_turn(turns, "user", [self.text_part(words)])
                add_turn(turns, "assistant", self._assistant(message))
            elif message.role == "tool":
                add_turn(turns, "user", [self._result(message, request)])
            else:
                add_turn(turns, "user", self.user_parts(message, request))
        return turns

    def _assistant(self, message: Message) -> list[Json]:
        stale = is_stale(message)
        blocks = []
        for kind, fields, value in pieces(message, self.origin):
            if kind == "call":
                use = {
                    "type": "tool_use",
                    "id": wire_id(value.id, longest=_MAX_ID),
                    "name": wire_name(value.name),
                    "input": Raw(value.arguments),
                }
                blocks.append(fields | use)
            elif kind == "text":
                if value:
                    # Citations point at documents that an earlier cut may have removed.
                    blocks.append(self.text_part(value) | ({} if stale else fields))
            elif kind == "block" or not stale:
                blocks.append(fields)
        if all(block.get("type") in ("thinking", "redacted_thinking") for block in blocks):
            blocks.append(self.text_part(NOTHING))
        return blocks

    def _result(self, message: Message, request: ModelRequest) -> Json:
        result: Json = {
            "type": "tool_result",
            "tool_use_id": wire_id(message.call_id, longest=_MAX_ID),
        }
        if message.attachments or (message.is_error and not message.text.strip()):
            result["content"] = self.user_parts(message, request)
        elif message.text.strip():
            result["content"] = message.text
        if message.is_error:
            result["is_error"] = True
        return result

    def _container(self, messages: Sequence[Message], request: ModelRequest) -> str | None:
        """The sandbox in which the provider last ran code, while it lasts and may be used."""
        runs_code = any(tool.hosted and tool.name == "code_execution" for tool in request.tools)
        if not (runs_code or self.configuration.body):
            return None
        for message in reversed(messages):
            if container := noted(message, self.origin, "container"):
                now = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
                return container["id"] if container["expires_at"] > now else None
        return None

    def text_part(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def media_part(self, attachment: Attachment) -> Json | None:
        is_image = attachment.media_type in _IMAGES
        if not is_image and attachment.media_type != "application/pdf":
            return None
        if attachment.url and self._on_vertex:
            return None
        if attachment.url:
            source = {"type": "url", "url": attachment.url}
        else:
            data = base64_of(attachment)
            source = {"type": "base64", "media_type": attachment.media_type, "data": data}
        return {"type": "image" if is_image else "document", "source": source}


def _mark_for_caching(opening: list[Json] | None, turns: list[Json]) -> None:
    """Mark what all conversations share, the end of the last request, and the end of this one.

    The provider looks back only twenty blocks from a mark, which many parallel calls exceed.
    """
    ends = [turn["content"] for turn in turns[-4:] if turn["role"] == "user"]
    for blocks in (opening, *ends):
        if blocks:
            blocks[-1] = blocks[-1] | _CACHED
