"""Cohere v2: requests."""

from retinue import Attachment, LLMConfiguration, Message, ModelRequest
from retinue.llm.codecs.base import (
    ATTACHED,
    NOTHING,
    OPENING,
    Codec,
    Json,
    media_kind,
    url_of,
    with_schema_in_words,
)
from retinue.llm.codecs.cohere_reader import CohereReader
from retinue.llm.codecs.layout import is_stale, noted
from retinue.llm.codecs.names import wire_id, wire_name
from retinue.llm.codecs.schemas import closed_schema
from retinue.llm.provider import Provider

_MAX_ID = 100


class CohereCodec(Codec):
    protocol = "cohere_v2"
    reader_class = CohereReader

    def __init__(self, configuration: LLMConfiguration, provider: Provider) -> None:
        super().__init__(configuration, provider)
        by_default = self.facts.thinks_by_default
        self._thinks = by_default if self.budget is None else self.budget > 0

    def path(self, *, stream: bool) -> str:
        return "/chat"

    def encode(self, request: ModelRequest, *, stream: bool) -> Json:
        body: Json = {"model": self.configuration.model, "stream": stream}
        body.update(self.sampling(request, "max_tokens"))
        system, schema = request.system, request.output_schema
        # A response format is refused beside tools, even tools that may not be called.
        if self.offers_tools(request) and not (schema and request.tool_choice == "none"):
            self._add_tools(body, request)
        if schema is not None:
            closed = closed_schema(schema, optional=True, recursive=False)
            if closed is not None and closed.get("required") and "tools" not in body:
                body["response_format"] = {"type": "json_object", "json_schema": closed}
            else:
                system = with_schema_in_words(system, schema)
        if self.budget:
            body["thinking"] = {"type": "enabled", "token_budget": self.budget}
        elif self.effort:
            body["thinking"] = {"type": "disabled"}
        opening = [{"role": "system", "content": system}] if system else []
        body["messages"] = opening + self._messages(request)
        return body

    def _add_tools(self, body: Json, request: ModelRequest) -> None:
        choice = request.tool_choice
        # One tool cannot be named, so it is offered alone.
        chosen = [tool for tool in request.tools if tool.name == choice] or request.tools
        functions = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "parameters": tool.parameters,
            }
            for tool in chosen
        ]
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        if choice != "auto":
            body["tool_choice"] = "NONE" if choice == "none" else "REQUIRED"

    def _messages(self, request: ModelRequest) -> list[Json]:
        wire: list[Json] = []
        attached: list[Json] = []
        for message in request.messages:
            if attached and message.role != "tool":
                wire.append({"role": "user", "content": [self.text_part(ATTACHED), *attached]})
                attached = []
            text = message.text if message.text.strip() else NOTHING
            if message.role == "tool":
                call_id = wire_id(message.call_id, longest=_MAX_ID)
                wire.append({"role": "tool", "tool_call_id": call_id, "content": text})
                attached += self.attached(message, request)
            elif message.role == "assistant" and message.tool_calls:
                wire.append(self._with_calls(message))
            elif message.role != "assistant" and message.attachments:
                wire.append({"role": message.role, "content": self.user_parts(message, request)})
            else:
                wire.append({"role": message.role, "content": text})
        if attached:
            wire.append({"role": "user", "content": [self.text_part(ATTACHED), *attached]})
        return wire or [{"role": "user", "content": OPENING}]

    def _with_calls(self, message: Message) -> Json:
        calls = [
            {
                "id": wire_id(call.id, longest=_MAX_ID),
                "type": "function",
                "function": {"name": wire_name(call.name), "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
        wire: Json = {"role": "assistant", "tool_calls": calls}
        source = None if is_stale(message) else noted(message, self.origin, "reasoning_field")
        # Text is refused beside calls, except as their plan or as thinking.
        said = f"{message.reasoning if source else ''}\n{message.text}".strip()
        if said and (source == "thinking" or self._thinks):
            wire["content"] = [{"type": "thinking", "thinking": said}]
        elif said and not self.facts.thinks_by_default:
            wire["tool_plan"] = said
        return wire

    def text_part(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def media_part(self, attachment: Attachment) -> Json | None:
        if media_kind(attachment) != "image":
            return None
        return {"type": "image_url", "image_url": {"url": url_of(attachment)}}
