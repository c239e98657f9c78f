"""From a configuration to its provider's row, key and client."""

import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import msgspec
from msgspec import structs

from retinue import ConfigurationError, LLMConfiguration, Model
from retinue.core.net.http import parse_url
from retinue.llm.codecs import PROTOCOLS
from retinue.llm.facts import facts_of
from retinue.llm.provider import Provider
from retinue.llm.rows import BY_ANY_NAME, PROVIDERS

_CLOUD_OPTIONS = {"region": ("aws", "google"), "project": ("google",), "profile": ("aws",)}


def targets() -> dict[str, str]:
    """The listing of `retinue.providers` plug-ins, with every row's name and aliases."""
    return dict.fromkeys(BY_ANY_NAME, f"{__name__}:connect")


def connect(configuration: LLMConfiguration) -> Model:
    """The `retinue.providers` plug-in of every row."""
    from retinue.llm.client import HTTPModel

    row = row_for(configuration)
    if not configuration.model:
        raise ConfigurationError(f"Name a model, as in '{row.name}:{row.default_model or 'name'}'.")
    if row.name == "ollama":
        from retinue.llm.ollama import OllamaModel

        return OllamaModel(configuration, row)
    return HTTPModel(configuration, row)


def row_for(configuration: LLMConfiguration) -> Provider:
    """The provider's row, as this configuration changes it."""
    if configuration.provider not in BY_ANY_NAME:
        raise ConfigurationError(
            f"There is no provider {configuration.provider!r}. There are: {', '.join(PROVIDERS)}."
        )
    return with_options(BY_ANY_NAME[configuration.provider], configuration)


def with_options(row: Provider, configuration: LLMConfiguration) -> Provider:
    """A row with the user's protocol and quirk flags."""
    if changes := dict(configuration.options):
        if unknown := changes.keys() - Provider.__struct_fields__:
            names = ", ".join(sorted(unknown))
            raise ConfigurationError(f"The provider {row.name!r} has no option {names}.")
        try:
            row = msgspec.convert(structs.asdict(row) | changes, Provider)
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"An option of {row.name!r} is wrong: {error}.") from None
        for name, clouds in _CLOUD_OPTIONS.items():
            if changes.get(name) and row.cloud not in clouds:
                raise ConfigurationError(
                    f"The provider {row.name!r} takes no option {name}. Its `base_url` and its key "
                    "say where a request goes."
                )
    protocol = configuration.protocol or _usual_protocol(row, configuration)
    if protocol not in PROTOCOLS:
        raise ConfigurationError(
            f"There is no protocol {protocol!r}. Use one of {', '.join(PROTOCOLS)}."
        )
    base_url = row.other_urls.get(protocol, row.base_url)
    schemas = "words" if row.schemas_need_chat and protocol != "openai_chat" else row.schemas
    return structs.replace(row, protocol=protocol, base_url=base_url, schemas=schemas)


def _usual_protocol(row: Provider, configuration: LLMConfiguration) -> str:
    url = given_url(row, configuration)
    if row.cloud == "azure" and ("/deployments/" in url or "/models" in url):
        return "openai_chat"
    facts = facts_of(row.name, configuration.model) if row.protocol_elsewhere else None
    if facts and facts.protocol and facts.maker == row.name:
        return facts.protocol
    model = configuration.model.lower()
    families = (protocol for start, protocol in row.protocols.items() if model.startswith(start))
    is_elsewhere = url and row.protocol_elsewhere and not _is_its_own(row, url)
    return next(families, row.protocol_elsewhere if is_elsewhere else row.protocol)


def _is_its_own(row: Provider, url: str) -> bool:
    """Whether an address is on the provider's host, or a regional one, or names its endpoint."""
    given = parse_url(url)
    on_its_host = f".{given.host}".endswith(f".{parse_url(row.base_url).host}")
    return on_its_host or given.path.rstrip("/").endswith("/responses")


def given_url(row: Provider, configuration: LLMConfiguration) -> str:
    """The address that the user put in place of the provider's own, if any."""
    return (configuration.base_url or os.environ.get(row.url_variable, "")).strip()


def key_from_environment(row: Provider) -> str:
    """The provider's key, or else its token, or an empty string."""
    names = (row.key_variable, *row.other_key_variables, row.token_variable)
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def model_from_environment() -> str | None:
    """The default model of the first provider whose key is set."""
    for row in PROVIDERS.values():
        if row.default_model and key_from_environment(row):
            url = os.environ.get(row.url_variable, "").strip()
            is_elsewhere = url and row.default_elsewhere and not _is_its_own(row, url)
            return f"{row.name}:{row.default_elsewhere if is_elsewhere else row.default_model}"
    return None


def service_configuration(model: str | LLMConfiguration) -> LLMConfiguration:
    """A configuration whose model may be left to the provider's default."""
    if isinstance(model, LLMConfiguration):
        return model
    provider, _, name = model.partition(":")
    return LLMConfiguration(provider, name)


def plugins_for(make: Callable[[LLMConfiguration], object]) -> SimpleNamespace:
    """For entry points: each attribute is a provider's, and takes the name of a model."""

    def plugin(provider: str, model: str = "") -> object:
        return make(LLMConfiguration(provider, model))

    return SimpleNamespace(
        **{name.replace("-", "_"): partial(plugin, name) for name in BY_ANY_NAME}
    )
