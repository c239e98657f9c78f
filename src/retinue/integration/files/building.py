"""Making the objects that a file describes with `use`: toolkits, capabilities and groups.

An option is read by the annotation of its parameter. So a file needs no list of its own for each
class, and a value of the wrong kind is refused before a constructor can take "no" for true.
"""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin, is_typeddict

import msgspec

from retinue import Agent, ConfigurationError
from retinue.core.plugins import load_plugin, plugin_names
from retinue.core.tools import declared_methods
from retinue.core.turn import CAPABILITY_GROUPS
from retinue.integration.files.places import Place
from retinue.integration.files.references import resolve
from retinue.integration.files.signatures import (
    Option,
    alternatives,
    is_kind,
    is_record_for,
    options_of,
)

# These are found by name, as a user's code is, so a file imports only what it uses.
_PACKAGES = ("", ".quality", ".coordination", ".intelligence", ".payments", ".tools", ".mcp")
_SCALARS = (str, bool, int, float, type(None))


class Builder(Place, ABC):
    """Builds the values of one file, and knows at which key it is."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.folder = path.resolve().parent

    @abstractmethod
    def child(self, entry: str | dict[str, Any]) -> Any:
        """The agent that an entry, a file's name or a reference stands for."""

    def use(self, entry: Mapping[str, Any], **more: Any) -> Any:
        """The object that an entry names with `use`. `more` are options that are built already."""
        options = dict(entry)
        if not isinstance(name := options.pop("use", None), str):
            raise ConfigurationError("Say what to make, as in {use: files, root: notes}.")
        with self.at("use"):
            factory = self._factory(name)
        return self.call(factory, options, **more)

    def call(self, factory: Callable[..., Any], given: Mapping[str, Any], **more: Any) -> Any:
        """Call a class with a file's options."""
        known, name = options_of(factory), factory.__name__
        values = dict(more)
        for key, value in given.items():
            with self.at(str(key)):
                if key in more:
                    raise ConfigurationError(f"`{key}` is given twice.")
                if key not in known:
                    raise ConfigurationError(
                        f"{name} has no option `{key}`. It has: {', '.join(known) or 'none'}."
                    )
                values[key] = self.value(value, known[key].hint)
        if missing := [key for key in known if known[key].is_required and key not in values]:
            raise ConfigurationError(f"{name} needs `{missing[0]}`.")
        try:
            return factory(*_take_positional(known, values), **values)
        except ConfigurationError:
            raise
        except (TypeError, ValueError, OSError) as error:
            raise ConfigurationError(f"Cannot make a {name}: {error}") from error

    def value(self, value: Any, hint: Any) -> Any:
        """A file's value as a parameter with this annotation wants it."""
        kinds = list(alternatives(hint))
        match value:
            case {"code": str(reference), **rest} if ":" in reference and not rest:
                return self.code(reference)
            case {"env": str(variable), **rest} if not rest:
                return self._scalar(from_environment(variable), kinds, strict=False)
            case {"use": str()}:
                return self.use(value)
            case dict():
                return self._mapping(value, kinds)
            case list():
                return self._list(value, kinds)
        return self._scalar(value, kinds)

    def value_at(self, key: str | int, value: Any, hint: Any) -> Any:
        """`value`, with any mistake reported at a key or position."""
        with self.at(key):
            return self.value(value, hint)

    def code(self, reference: str) -> Any:
        """What `module:name` names."""
        return resolve(reference, self.folder)

    def _factory(self, name: str) -> Callable[..., Any]:
        """Only parts of an agent are made, so that loading a file cannot call just anything."""
        group, colon, plugin = name.partition(":")
        found: Any
        if colon and group in CAPABILITY_GROUPS:
            found = load_plugin(group, plugin)
        elif not colon and name in plugin_names("toolkits"):
            found = load_plugin("toolkits", name)
        elif not _is_part(found := self.code(name) if colon else self._own(name)):
            raise ConfigurationError(
                f"{name} is not the class of a toolkit, a capability, a group or one of their "
                "parts. Make the object in Python, and name its variable."
            )
        return found  # type: ignore[no-any-return]

    def _own(self, name: str) -> Any:
        for package in _PACKAGES if name.isidentifier() else ():
            if name in self.code(f"retinue{package}:__all__"):
                return self.code(f"retinue{package}:{name}")
        raise ConfigurationError(
            f"{name!r} is neither a toolkit nor one of Retinue's classes, such as Guardrails or "
            "Team. Name a class of your own as module:name."
        )

    def _mapping(self, given: dict[Any, Any], kinds: list[Any]) -> Any:
        for kind in kinds:
            if is_record_for(kind, given):
                return self.call(kind, given)
        if any(map(_is_agent, kinds)):
            return self.child(given)
        for kind in kinds:
            if kind is Any or is_kind(kind, Mapping):
                inner = Any if is_typeddict(kind) else (get_args(kind) or [Any])[-1]
                return {key: self.value_at(str(key), item, inner) for key, item in given.items()}
        raise _wrong_kind("a mapping without `use`", kinds)

    def _list(self, given: list[Any], kinds: list[Any]) -> Any:
        for kind in kinds:
            is_text = is_kind(kind, str) or is_kind(kind, bytes)
            if kind is Any or (is_kind(kind, Iterable) and not (is_text or is_kind(kind, Mapping))):
                inner = (get_args(kind) or [Any])[0]
                if is_kind(kind, tuple) and ... not in get_args(kind):
                    inner = Any
                items = [self.value_at(index, item, inner) for index, item in enumerate(given)]
                origin = get_origin(kind) or kind
                return origin(items) if origin in (tuple, set, frozenset) else items
        raise _wrong_kind("a list", kinds)

    def _scalar(self, value: Any, kinds: list[Any], *, strict: bool = True) -> Any:
        is_text = isinstance(value, str)
        if is_text and "://" not in value and any(is_kind(kind, os.PathLike) for kind in kinds):
            return value if value == ":memory:" else str(self.folder / Path(value).expanduser())
        if Any in kinds:
            return value
        for kind in kinds:
            try:
                return msgspec.convert(value, kind, strict=strict)
            except (msgspec.ValidationError, TypeError):
                continue
        if not strict:
            raise _wrong_kind("that variable's value", kinds)
        if is_text and any(map(_is_agent, kinds)):
            return self.child(value)
        if is_text and ":" in value and not all(kind in _SCALARS for kind in kinds):
            return self.code(value)
        raise _wrong_kind(repr(value), kinds)


def _is_part(found: Any) -> bool:
    if not isinstance(found, type):
        return False
    is_ours = any(base.__module__.startswith("retinue.") for base in found.__mro__)
    is_toolkit = hasattr(found, "list_tools") or bool(declared_methods(found))
    return is_ours or is_toolkit or hasattr(found, "attach")


def _is_agent(kind: Any) -> bool:
    return is_kind(kind, Agent) or getattr(kind, "__name__", "") == "AgentLike"


def from_environment(variable: str) -> str:
    """The value of a variable that a file names, which must be set."""
    if not os.environ.get(variable):
        raise ConfigurationError(f"Set the environment variable {variable}.")
    return os.environ[variable]


def _take_positional(known: Mapping[str, Option], values: dict[str, Any]) -> list[Any]:
    """Remove from `values` those that cannot be passed by keyword."""
    parameter = inspect.Parameter
    is_spread = any(o.kind is parameter.VAR_POSITIONAL and k in values for k, o in known.items())
    positional = []
    for key, option in known.items():
        if option.kind is parameter.VAR_POSITIONAL:
            positional += values.pop(key, ())
        elif option.kind is parameter.POSITIONAL_ONLY or (
            is_spread and option.kind is parameter.POSITIONAL_OR_KEYWORD
        ):
            if key not in values and is_spread:
                raise ConfigurationError(f"Give `{key}` too, since it comes before a list.")
            positional += [values.pop(key)] if key in values else []
    return positional


def _wrong_kind(what: str, kinds: list[Any]) -> ConfigurationError:
    names = [kind.__name__ if isinstance(kind, type) else str(kind) for kind in kinds]
    wanted = " or ".join(names).replace("collections.abc.", "").replace("typing.", "")
    return ConfigurationError(f"Expected {wanted}, got {what}.")
