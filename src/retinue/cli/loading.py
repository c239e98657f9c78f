"""From command-line arguments to an agent, for every command that takes one.

Every setting comes from the first of: its option, the agent's own code, the environment, and a
default. The environment comes after the code, so that a variable left in a shell cannot replace an
encrypted store, or send an agent's data to another provider.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from retinue import Agent, ConfigurationError, MissingExtra, Retrieval, Setup
from retinue._support.extras import install_advice
from retinue.core.agent import AgentOptions
from retinue.core.stores import MemoryStore, Store, default_store

S = TypeVar("S", bound=msgspec.Struct)

GENERAL_INSTRUCTIONS = "You are a helpful assistant. Be brief."
LOCAL_MODEL = "local:"
KEY_ADVICE = (
    "set a provider's key, such as OPENAI_API_KEY or ANTHROPIC_API_KEY (`retinue providers` lists "
    "them)"
)


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    """The options that `load_agent` reads."""
    parser.add_argument("--model", help="provider:model (default: the agent's, or $RETINUE_MODEL)")
    add_store_option(parser)
    parser.add_argument(
        "--knowledge", action=_Once, metavar="PATH", help="a folder or file to answer from"
    )
    parser.add_argument("--tools", action="append", metavar="NAME,…", help="toolkits to add")
    parser.add_argument(
        "--mcp", action="append", metavar="FILE", help="an mcpServers JSON file of servers to add"
    )


def add_store_option(parser: argparse.ArgumentParser) -> None:
    """The one option of `load_agent` that a command needs if it runs no turn."""
    parser.add_argument("--store", help="a store's URL (default: the agent's, or $RETINUE_STORE)")
    parser.set_defaults(model=None, knowledge=None, tools=None, mcp=None)


class _Once(argparse.Action):
    """Refuses a second value, which would otherwise replace the first without a word."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option} can be given only once")
        setattr(namespace, self.dest, value)


def refuse_options(arguments: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """Raise if any of these options was given. Their defaults must be None, False or empty."""
    for name in names:
        value = getattr(arguments, name.replace("-", "_"))
        if not (value is None or value is False or value == []):
            raise ConfigurationError(f"--{name} has no effect {reason}.")


def refuse_missing_store(store: Store) -> None:
    """A mistyped path would be made anew, and pass as a store with nothing in it."""
    # An encrypted store keeps its data in the one that it wraps.
    while hasattr(store, "inner"):
        store = store.inner
    path: Path | None = getattr(store, "path", None)
    if path is not None and not path.exists():
        raise ConfigurationError(f"There is no store at {path}.")


def parse_limits(settings: list[str], form: type[S]) -> S:
    """Options written as NAME=NUMBER."""
    values = {name: value for name, _, value in (setting.partition("=") for setting in settings)}
    try:
        return msgspec.convert(values, form, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(form.__struct_fields__)
        raise ConfigurationError(f"A limit is NAME=NUMBER. {error}. Names: {names}.") from None


def load_object(target: str, default_name: str = "agent") -> Any:
    """What `module:name` or `file.py:name` names, with the working folder on the path."""
    location, colon, name = target.rpartition(":")
    if not colon or not name.replace(".", "_").isidentifier():
        location, name = target, default_name
    folder, file = Path.cwd(), None
    if location.endswith(".py"):
        file = Path(location).resolve()
        if not file.is_file():
            raise ConfigurationError(f"There is no file {location}.")
        folder, location = file.parent, file.stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found: Any = importlib.import_module(location)
    except ModuleNotFoundError as error:
        raise ConfigurationError(f"Cannot import {location!r}: {error}.") from error
    if file and Path(getattr(found, "__file__", None) or "").resolve() != file:
        raise ConfigurationError(f"Rename {file}, since Python knows another module as {location}.")
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            raise ConfigurationError(f"{location} has no {name!r}. Name it as module:attribute.")
        found = getattr(found, attribute)
    return found


def find_agent(target: str) -> Agent:
    """The agent, agent class or factory that `target` names, or the agent in a file."""
    if target.lower().endswith((".yaml", ".yml", ".json")):
        from retinue.integration import load_agent

        return load_agent(target)
    found = load_object(target)
    agent = found() if callable(found) else found
    if not isinstance(agent, Agent):
        raise ConfigurationError(f"{target} is a {type(agent).__name__}, not an agent or a group.")
    return agent


def load_agent(
    target: str | Agent | None,
    arguments: argparse.Namespace,
    *,
    durable: bool = True,
    needs_model: bool = True,
) -> Agent:
    """The named agent or a general one, with a model and, if `durable`, a store on disk."""
    agent = find_agent(target) if isinstance(target, str) else target
    agent = agent or Agent(instructions=GENERAL_INSTRUCTIONS)
    model = arguments.model or _model_from_variable(agent)
    if needs_model and not model and agent.needs_model:
        model = _default_model()
    store = arguments.store
    if not store and durable and isinstance(agent.store, MemoryStore):
        store = default_store()
    changes: AgentOptions = {"store": store} if store else {}
    if arguments.knowledge:
        changes["knowledge"] = _with_path(agent.options.get("knowledge"), arguments.knowledge)
    if toolkits := _toolkits(arguments):
        changes["capabilities"] = [_AddedToolkits(toolkits)]
    return agent.copy(model or None, **changes) if model or changes else agent


def _model_from_variable(agent: Agent) -> str | None:
    model = os.environ.get("RETINUE_MODEL")
    if agent.setup.model is None:
        return model
    if model and model != agent.options.get("model"):
        print(
            f"{agent.name} names its own model, so $RETINUE_MODEL does not apply to it. "
            "To replace that model, use --model.",
            file=sys.stderr,
        )
    return None


def _default_model() -> str:
    """That of the first provider whose key is set, or else the local one."""
    from retinue.llm.providers import model_from_environment

    if model := model_from_environment():
        return model
    from retinue.llm.local.model import require_local

    try:
        require_local()
    except MissingExtra:
        raise MissingExtra(
            "There is no model to use. Either:\n"
            f"  - {KEY_ADVICE}, or\n"
            f"  - for a model on this machine, which needs no key, {install_advice('local')}"
        ) from None
    print(
        f"No key is set, so a local model answers. For a hosted one, {KEY_ADVICE}.", file=sys.stderr
    )
    return LOCAL_MODEL


def _with_path(knowledge: Any, path: str) -> Any:
    """An agent's own knowledge, in any of its forms, with one more source."""
    if isinstance(knowledge, Retrieval):
        return msgspec.structs.replace(knowledge, sources=_with_path(knowledge.sources, path))
    if isinstance(knowledge, Mapping):
        return {**knowledge, "--knowledge": path}
    if isinstance(knowledge, list | tuple):
        return [*knowledge, path]
    return path if knowledge is None else [knowledge, path]


def _toolkits(arguments: argparse.Namespace) -> list[Any]:
    toolkits: list[Any] = " ".join(arguments.tools or ()).replace(",", " ").split()
    for file in arguments.mcp or ():
        from retinue.mcp import load_servers

        toolkits += load_servers(file)
    return toolkits


class _AddedToolkits(NamedTuple):
    """Adds toolkits beside an agent's own."""

    toolkits: list[Any]

    def attach(self, setup: Setup) -> None:
        setup.tools.add(self.toolkits)
