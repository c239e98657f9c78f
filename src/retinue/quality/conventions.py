"""Attributes under OpenTelemetry's semantic conventions for generative AI.

Their release 0.1.0 renamed the metrics and one attribute. OpenTelemetry asks that such renames wait
for the user's `OTEL_SEMCONV_STABILITY_OPT_IN`, since they would empty dashboards.
"""

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec

from retinue import Message, Model, ModelCall, ModelRequest, Phase, Usage
from retinue.core.text import json_text, shorten
from retinue.quality.redactor import Redactor

Attributes = dict[str, Any]

SAVED_TRACES = "traces"
"""The key under which a conversation keeps the spans in which its open turns began."""

MAX_CONTENT = 16_000
SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
TOKEN_BUCKETS = [4**power for power in range(14)]
FINISH_REASONS = {"tool_calls": "tool_call", "refusal": "content_filter"}
_OPERATIONS = ("retrieval", "plan")
_PHASE_KEYS = {
    ("retrieval", "k"): "gen_ai.request.top_k",
    ("retrieval", "query"): "gen_ai.retrieval.query.text",
    ("retrieval", "documents"): "gen_ai.retrieval.documents",
}
_PROVIDERS = {
    "azure": "azure.ai.openai",
    **dict.fromkeys(("bedrock", "amazon-bedrock"), "aws.bedrock"),
    **dict.fromkeys(("gemini", "google"), "gcp.gemini"),
    **dict.fromkeys(("vertex", "vertex-anthropic"), "gcp.vertex_ai"),
    **dict.fromkeys(("google-vertex", "google-vertex-anthropic"), "gcp.vertex_ai"),
    **dict.fromkeys(("moonshot", "moonshot-cn", "moonshotai", "moonshotai-cn"), "moonshot_ai"),
    "mistral": "mistral_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


def wants_latest() -> bool:
    """Whether the user has asked for the newest names."""
    wishes = os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", "").split(",")
    return "gen_ai_latest_experimental" in map(str.strip, wishes)


def first_choice(model: Model) -> Model:
    """The model itself or, for a router, the first that it has. Which one answers is not known."""
    while models := getattr(model, "models", None):
        model = models[0]
    return model


@lru_cache(maxsize=256)
def model_attributes(name: str) -> Attributes:
    """For a model named `provider:model`. Do not change the result."""
    provider, _, model = name.partition(":")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or provider,
    }


@lru_cache(maxsize=1024)
def chat_attributes(name: str, agent: str, token_type: str = "") -> Attributes:
    """For an agent's call of a model, or its tokens of one type. Do not change the result."""
    tokens = {"gen_ai.token.type": token_type} if token_type else {}
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.agent.name": agent,
        **model_attributes(name),
        **tokens,
    }


def request_attributes(call: ModelCall) -> Attributes:
    """The settings that a request has."""
    attributes: Attributes = {}
    request = call.request
    if call.sink is not None:
        attributes["gen_ai.request.stream"] = True
    if request.temperature is not None:
        attributes["gen_ai.request.temperature"] = request.temperature
    if max_tokens := request.max_tokens or call.model.profile.max_tokens:
        attributes["gen_ai.request.max_tokens"] = max_tokens
    if request.output_schema is not None:
        attributes["gen_ai.output.type"] = "json"
    return attributes


def input_tokens(usage: Usage) -> int:
    """The conventions count cached tokens as input too."""
    return usage.total_tokens - usage.output_tokens


def usage_attributes(usage: Usage) -> Attributes:
    """Token counts."""
    attributes = {
        "gen_ai.usage.input_tokens": input_tokens(usage),
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
    if usage.cache_read_tokens:
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        kind = "cache_write" if wants_latest() else "cache_creation"
        attributes[f"gen_ai.usage.{kind}.input_tokens"] = usage.cache_write_tokens
    return attributes


def phase_attributes(phase: Phase) -> Attributes:
    """What is known as a phase begins. The conventions name only some kinds."""
    attributes = {"gen_ai.operation.name": phase.kind} if phase.kind in _OPERATIONS else {}
    if phase.kind == "retrieval":
        attributes["gen_ai.data_source.id"] = phase.name
    return attributes


def phase_results(phase: Phase, content: "Content | None") -> Attributes:
    """What a phase has noted. Its content is left out unless that is wanted."""
    noted = dict(phase.details)
    if content is not None:
        for key, value in phase.content.items():
            is_text = isinstance(value, str)
            noted[key] = content.text(value) if is_text else json_text(content.data(value))
    return {
        _PHASE_KEYS.get((phase.kind, key), f"retinue.{phase.kind}.{key}"): value
        for key, value in noted.items()
    }


class Content:
    """Messages as the conventions' JSON, redacted and then cut. Attachments are left out."""

    def __init__(self, redactor: Redactor | None) -> None:
        self._redactor = redactor

    def text(self, text: str) -> str:
        """A text, redacted and cut."""
        return shorten(self._redactor(text) if self._redactor else text, MAX_CONTENT)

    def data(self, value: Any) -> Any:
        """Plain data, redacted."""
        return self._redactor.data(value) if self._redactor else value

    def instructions(self, system: str) -> str:
        """For `gen_ai.system_instructions`."""
        return json_text([{"type": "text", "content": self.text(system)}])

    def tools(self, request: ModelRequest) -> str:
        """For `gen_ai.tool.definitions`. Their schemas are left out, since they are large."""
        return json_text([{"type": "function", "name": tool.name} for tool in request.tools])

    def exchange(self, asked: Iterable[Message], answer: Message, reason: str) -> Attributes:
        """The messages that went in, and the one that came out with the reason why it ended."""
        return {
            "gen_ai.input.messages": self._messages(asked),
            "gen_ai.output.messages": self._messages([answer], finish_reason=reason),
        }

    def _messages(self, messages: Iterable[Message], **fields: str) -> str:
        return json_text([{"role": m.role, "parts": self._parts(m), **fields} for m in messages])

    def _parts(self, message: Message) -> list[dict[str, Any]]:
        text = self.text(message.text)
        if message.role == "tool":
            return [{"type": "tool_call_response", "id": message.call_id, "response": text}]
        parts = [{"type": "text", "content": text}] if text else []
        for call in message.tool_calls:
            arguments = self.data(msgspec.json.decode(call.arguments))
            parts.append(
                {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
            )
        return parts
