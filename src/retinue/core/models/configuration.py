"""Naming a model, and reaching its provider's plug-in."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeAlias, cast

from retinue.core.data.events import Sink
from retinue.core.data.usage import Price
from retinue.core.models.protocol import Model, ModelProfile, ModelRequest, ModelResponse
from retinue.core.plugins import load_plugin
from retinue.errors import ConfigurationError


@dataclass(frozen=True)
class LLMConfiguration:
    """A model with its settings, for when a name such as `"provider:model"` is not enough.

    Attributes:
        provider: The provider's name, such as `"anthropic"`.
        model: The provider's name for the model.
        base_url: Replaces the provider's own address.
        api_key: Replaces the key in the provider's environment variable.
        protocol: Replaces the provider's wire protocol.
        max_tokens: The most tokens in one answer.
        reasoning: How hard to think: `none`, `low`, `medium`, `high`, or a number of tokens.
        timeout: Seconds of silence from the provider after which a call fails. 0 sets no limit.
        context_tokens: The size of the context window, where Retinue does not know it.
        tool_rounds: How many rounds of tool calls a turn may have before the model must answer.
            This helps with weak models.
        price: Replaces the catalogue's price.
        headers: Sent with every request.
        body: Merged into every request's body.
        options: Settings of one provider, such as a region or a quirk flag.
    """

    provider: str
    model: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    protocol: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning: str | int | None = None
    timeout: float = 600
    context_tokens: int | None = None
    tool_rounds: int | None = None
    price: Price | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    body: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        if not (self.timeout is None or self.timeout >= 0):
            raise ConfigurationError(f"A model's timeout cannot be {self.timeout!r} seconds.")

    @classmethod
    def parse(cls, name: str, **settings: Any) -> "LLMConfiguration":
        """The configuration for `"provider:model"`."""
        provider, colon, model = name.partition(":")
        if not colon and provider != "local":
            raise ConfigurationError(
                f"The model {name!r} names no provider. Write it as 'provider:model', "
                f"such as 'openai:{name}' or 'ollama:{name}'."
            )
        return cls(provider, model, **settings)

    @cached_property
    def client(self) -> Model:
        """The client for this configuration, made once."""
        provider: Provider = load_plugin("providers", self.provider)
        return provider(self)


class Provider(Protocol):
    """Makes clients without any I/O. Registered under `retinue.providers`."""

    def __call__(self, configuration: LLMConfiguration, /) -> Model: ...


ModelLike: TypeAlias = str | LLMConfiguration | Model | Callable[[Any], Any]
"""Any way to give a model: its name, a configuration, a client, or a function of the `Context`."""


class ModelChoice:
    """Stands for the model that a function of the `Context` chooses, once in each turn."""

    profile = ModelProfile("chosen:for each turn")

    def __init__(self, choose: Callable[[Any], Any]) -> None:
        self.choose = choose

    async def complete(self, request: ModelRequest, sink: Sink | None = None) -> ModelResponse:
        raise ConfigurationError(
            "A model that a function chooses needs a turn's context. Give this part a model itself."
        )


def resolve_model(model: ModelLike) -> Model:
    """The client for any of the ways to give a model."""
    if isinstance(model, str):
        model = LLMConfiguration.parse(model)
    if isinstance(model, LLMConfiguration):
        return model.client
    if not (hasattr(model, "complete") and hasattr(model, "profile")):
        if callable(model) and not isinstance(model, type):
            return ModelChoice(model)
        raise ConfigurationError(
            f"A {type(model).__name__} is not a model. Give 'provider:model', an "
            "LLMConfiguration, an object with `profile` and `complete`, or a function of the "
            "Context."
        )
    return cast(Model, model)
