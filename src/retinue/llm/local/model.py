"""The `local` provider."""

import dataclasses
import importlib.util
import threading
from typing import Any

from msgspec import structs

from retinue import (
    ConfigurationError,
    LLMConfiguration,
    Model,
    ModelProfile,
    ModelRequest,
    ModelResponse,
    Price,
    Sink,
)
from retinue._support.extras import needs_extra
from retinue._support.runtime import in_thread
from retinue.llm.facts import facts_of

CONTEXT_TOKENS = 8_192
TEMPERATURE = 0.2


def require_local() -> None:
    """Raise `MissingExtra` unless the `local` extra is installed, without importing it."""
    with needs_extra("local"):
        if importlib.util.find_spec("xllamacpp") is None:
            raise ModuleNotFoundError(name="xllamacpp")


class LocalModel:
    """Runs llama.cpp in this process. The model is fetched and loaded when it is first called.

    Its name is empty for the default, a GGUF file, a folder of safetensors, a hub repository,
    or `repository:pattern` to choose among a repository's GGUF files.
    """

    def __init__(self, configuration: LLMConfiguration) -> None:
        require_local()
        if configuration.base_url:
            raise ConfigurationError("A local model has no base_url. Use 'openai-compatible'.")
        self._configuration = configuration
        self._lock = threading.Lock()
        self._client: Model | None = None
        self.profile = ModelProfile(
            f"local:{configuration.model}",
            configuration.context_tokens or CONTEXT_TOKENS,
            tool_rounds=configuration.tool_rounds,
            price=configuration.price or Price(0, 0),
            max_tokens=configuration.max_tokens,
        )

    def __repr__(self) -> str:
        return f"LocalModel({self.profile.name!r})"

    def load(self) -> Model:
        """Download, convert and start the model if need be. This can take minutes."""
        with self._lock:
            if self._client is None:
                self._client = self._start()
            return self._client

    def _start(self) -> Model:
        with needs_extra("local"):
            from retinue.llm.local.files import locate
            from retinue.llm.local.server import serve
        from retinue.llm.client import HTTPModel
        from retinue.llm.provider import Provider
        from retinue.llm.providers import with_options

        configuration = self._configuration
        weights = locate(configuration.model)
        server = serve(weights, self.profile.context_tokens or CONTEXT_TOKENS)
        self.profile = structs.replace(
            self.profile,
            name=f"local:{weights.name}",
            tool_rounds=configuration.tool_rounds or facts_of("local", weights.name).tool_rounds,
        )
        temperature = configuration.temperature
        configuration = dataclasses.replace(
            configuration,
            model=weights.name,
            base_url=server.url,
            api_key=server.key,
            price=self.profile.price,
            temperature=TEMPERATURE if temperature is None else temperature,
        )
        row = Provider(
            "local",
            needs_key=False,
            schemas_need_chat=True,
            open_models=True,
            dotted_names=True,
            honours_tool_choice=False,
            direct=True,
        )
        return HTTPModel(configuration, with_options(row, configuration))

    async def complete(self, request: ModelRequest, sink: Sink | None = None) -> ModelResponse:
        client = self._client or await in_thread(self.load)
        return await client.complete(request, sink)

    def preview(self, request: ModelRequest) -> dict[str, Any] | None:
        """The body of a request, once the model is loaded."""
        show = getattr(self._client, "preview", None)
        return show(request) if show else None
