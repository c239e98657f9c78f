"""Gemini, on its own API and on Vertex: requests."""

from collections.abc import Sequence
from itertools import groupby
from urllib.parse import quote

from msgspec import Raw

from retinue import Attachment, LLMConfiguration, Message, ModelRequest
from retinue.llm.codecs.base import (
    ATTACHED,
    NOTHING,
    Codec,
    Json,
    base64_of,
    dialogue,
    with_schema_in_words,
)
from retinue.llm.codecs.gemini_reader import GeminiReader
from retinue.llm.codecs.hosted import CannotHost, Hosted
from retinue.llm.codecs.hosted.gemini import declaration
from retinue.llm.codecs.layout import noted, pieces
from retinue.llm.codecs.names import wire_name
from retinue.llm.codecs.schemas import modern_schema
from retinue.llm.provider import Provider

# Google's documented stand-in, for calls that another model made.
_UNSIGNED = "skip_thought_signature_validator"
_MODES = {"none": "NONE", "required": "ANY"}
_USUAL_BUDGETS = (0, 24_576)


def model_path(model: str) -> str:
    """Where a model is, below the base URL."""
    return "/" + quote(model if "/" in model else f"models/{model}", safe="/@")


class GeminiCodec(Codec):
    protocol = "gemini"
    reader_class = GeminiReader

    def __init__(self, configuration: LLMConfiguration, provider: Provider) -> None:
        super().__init__(configuration, provider)
        self._is_early = not self.facts.hosted_with_tools
        if provider.schema_with_tools is None:
            self.schema_with_tools = self.facts.schema_with_tools

    def path(self, *, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{model_path(self.configuration.model)}:{method}"

    def encode(self, request: ModelRequest, *, stream: bool) -> Json:
        system, messages = dialogue(request)
        body: Json = {}
        if token := noted(messages[-1], self.origin, "continuationToken"):
            # The token stands for all that was written so far, so the prompt is as it first was.
            body["continuationToken"] = token
            while noted(messages[-1], self.origin, "continuationToken"):
                messages.pop()
        body["contents"] = self._contents(messages, request)
        settings = self.sampling(request, "maxOutputTokens")
        schema = request.output_schema
        # Early models refuse a schema beside tools, even tools that they may not call.
        exclusive = schema is not None and not self.schema_with_tools
        if self.offers_tools(request) and not (exclusive and request.tool_choice == "none"):
            self._add_tools(body, request)
            settings |= body.pop("generationConfig", {})
        if schema is not None:
            is_native = self.provider.schemas == "native" and not (exclusive and "tools" in body)
            if is_native:
                settings["responseMimeType"] = "application/json"
                settings["responseJsonSchema"] = modern_schema(schema)
            if not (is_native and self.facts.sees_schema):
                system = with_schema_in_words(system, schema)
        if self.effort is not None:
            settings["thinkingConfig"] = self._thinking(self.effort)
        if system:
            body["systemInstruction"] = {"parts": [{"text": system}]}
        if settings:
            body["generationConfig"] = settings
        return body

    def _thinking(self, effort: str) -> Json:
        shown = {} if self.asked_effort == "none" else {"includeThoughts": True}
        budget, facts = self.budget or 0, self.facts
        is_number = budget and isinstance(self.configuration.reasoning, int)
        if facts.thinking == "budget" or (is_number and (facts.budgets or not facts.levels)):
            least, most = facts.budgets or _USUAL_BUDGETS
            return {"thinkingBudget": min(max(budget, least), most), **shown}
        return {"thinkingLevel": effort.upper(), **shown}

    def hosted_form(self, hosted: Hosted) -> Json | None:
        if self.provider.cloud and hosted.kind == "file_search":
            return None
        return declaration(hosted)

    def _add_tools(self, body: Json, request: ModelRequest) -> None:
        choice = request.tool_choice
        # `toolConfig` governs only functions, so Google's own tools are forbidden by omission.
        offered = [tool for tool in request.tools if tool.hosted and choice != "none"]
        must_use_one = choice == "required" and len(offered) == len(request.tools)
        if must_use_one or any(tool.name == choice for tool in offered):
            raise CannotHost(f"{self.name} cannot be made to call a hosted tool.")
        for form in [self.hosted_form(tool.hosted) or {} for tool in offered]:
            if "generationConfig" in form:
                body.update(form)
            else:
                body.setdefault("tools", []).append(form)
        declarations = [
            {
                "name": wire_name(tool.name),
                "description": tool.description,
                "parametersJsonSchema": modern_schema(tool.parameters),
            }
            for tool in request.tools
            if not tool.hosted
        ]
        if not declarations:
            return
        has_its_own = "tools" in body or self.configuration.body.get("tools")
        body.setdefault("tools", []).insert(0, {"functionDeclarations": declarations})
        if choice != "auto":
            named = {} if choice in _MODES else {"allowedFunctionNames": [wire_name(choice)]}
            calling = {"mode": _MODES.get(choice, "ANY"), **named}
            body["toolConfig"] = {"functionCallingConfig": calling}
        if has_its_own and not (self._is_early or self.provider.cloud):
            body.setdefault("toolConfig", {})["includeServerSideToolInvocations"] = True

    def _contents(self, messages: Sequence[Message], request: ModelRequest) -> list[Json]:
        contents: list[Json] = []
        asked: dict[str, Json] = {}
        for role, group in groupby(messages, lambda message: message.role):
            if role == "tool":
                contents += self._results(list(group), asked, request)
            elif role == "assistant":
                asked = {}
                parts = [part for message in group for part in self._model_parts(message, asked)]
                contents.append({"role": "model", "parts": parts or [{"text": NOTHING}]})
            else:
                parts = [part for message in group for part in self.user_parts(message, request)]
                contents.append({"role": "user", "parts": parts})
        return contents

    def _model_parts(self, message: Message, asked: dict[str, Json]) -> list[Json]:
        """Signatures go back even when stale: they are required, and not bound to the prefix."""
        parts = []
        for kind, fields, value in pieces(message, self.origin):
            part = dict(fields)
            if kind == "call":
                identity = {"name": wire_name(value.name)}
                if part.pop("id", None):
                    identity["id"] = value.id
                part["functionCall"] = {**identity, "args": Raw(value.arguments)}
                if not asked and not self._is_early:
                    part.setdefault("thoughtSignature", _UNSIGNED)
                asked[value.id] = identity
            elif kind == "text":
                if not value and not fields:
                    continue
                part["text"] = value
            elif kind == "attachment":
                part.update(self.media_part(value))
            parts.append(part)
        return parts

    def _results(
        self, results: list[Message], asked: dict[str, Json], request: ModelRequest
    ) -> list[Json]:
        # A call may have no id, and then only its position ties it to its result.
        position = {call_id: number for number, call_id in enumerate(asked)}
        parts = []
        attached = []
        for result in sorted(results, key=lambda result: position.get(result.call_id, 0)):
            identity = asked.get(result.call_id) or {"name": "unknown"}
            response = {"error" if result.is_error else "output": result.text}
            parts.append({"functionResponse": {**identity, "response": response}})
            attached += self.attached(result, request)
        contents = [{"role": "user", "parts": parts}]
        if attached:
            contents.append({"role": "user", "parts": [self.text_part(ATTACHED), *attached]})
        return contents

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def media_part(self, attachment: Attachment) -> Json:
        media_type = attachment.media_type
        if not attachment.url:
            return {"inlineData": {"mimeType": media_type, "data": base64_of(attachment)}}
        if media_type.endswith("/*"):
            import mimetypes

            media_type = mimetypes.guess_type(attachment.url)[0] or "image/jpeg"
        return {"fileData": {"mimeType": media_type, "fileUri": attachment.url}}
