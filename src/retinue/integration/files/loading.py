"""Building agents and roles from their files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET, structs

from retinue import (
    Agent,
    Auth,
    Background,
    ConfigurationError,
    Handoff,
    KnowledgeSource,
    Limits,
    Price,
    Retrieval,
    Schedule,
    make_role,
    role,
)
from retinue.core.models import ModelLike, resolve_model
from retinue.core.plugins import load_plugin
from retinue.core.roles import bind_role, declared_role
from retinue.core.turn import CAPABILITY_GROUPS, ToolRegistry
from retinue.integration.a2a import RemoteAgent
from retinue.integration.files.building import Builder, from_environment
from retinue.integration.files.documents import problem_and_key, read_entry, unique_keys
from retinue.integration.files.entries import (
    FORMAT,
    ROLE_LISTS,
    ROLE_TEXTS,
    AgentEntry,
    CodeEntry,
    KeyedConfiguration,
    ModelEntry,
    RoleEntry,
    ScheduleEntry,
    SourceEntry,
    given_keys,
)
from retinue.integration.files.schedules import DeclaredSchedules
from retinue.integration.files.sections import mcp_servers, policy_of

_SUFFIXES = (".yaml", ".yml", ".json")


def load_agent(path: str | os.PathLike[str]) -> Agent:
    """The agent in a YAML or JSON file. Only the modules that it names are imported."""
    return _Loader(Path(path)).load()


def load_role(path: str | os.PathLike[str]) -> type:
    """The role class in a YAML or JSON file."""
    loader = _Loader(Path(path))
    entry = read_entry(loader.path, RoleEntry)
    with loader.at():
        return loader.role_class(entry)


class _Loader(Builder):
    """A `Builder` that also knows the keys of an agent and of a role."""

    def __init__(self, path: Path, parents: tuple[Path, ...] = ()) -> None:
        super().__init__(path)
        self._parents = parents

    def load(self) -> Agent:
        if self.path.resolve() in self._parents:
            raise ConfigurationError(f"{self.path.name} is its own descendant.")
        entry = read_entry(self.path, AgentEntry)
        with self.at():
            agent: Agent = self._agent(entry, is_outermost=not self._parents)
        return agent

    def _agent(self, entry: AgentEntry, *, is_outermost: bool = False) -> Any:
        if entry.format != FORMAT:
            raise ConfigurationError(
                f"Its `format` is {entry.format}; this version reads {FORMAT}."
            )
        given = given_keys(entry)
        for key in ("format", "schema"):
            given.pop(key, None)
        if entry.schedules is not None and not is_outermost:
            with self.at("schedules"):
                raise ConfigurationError("Only the outermost agent runs schedules.")
        if given.pop("background", False):
            if is_outermost:
                with self.at("background"):
                    raise ConfigurationError("Only a child can run in the background.")
            return Background(self._agent(structs.replace(entry, background=None)))
        if entry.a2a is not None:
            return self._remote(given)
        if isinstance(entry.knowledge, str):
            given["knowledge"] = [entry.knowledge]
        lists: dict[str, Callable[[Any], Any]] = {
            "roles": self._role,
            "tools": self._tool,
            "knowledge": self._source,
            "children": self.child,
            "handoffs": self._handoff,
            "capabilities": self._capability,
            "schedules": _schedule,
            "listeners": self.code,
        }
        singles: dict[str, Callable[[Any], Any]] = {
            "code": self._agent_class,
            "model": self._model,
            "instructions": self._instructions,
            "limits": lambda limits: Limits(**given_keys(limits, UNSET)),
            "store": self._store,
            "deps": self.code,
            "mcp": lambda servers: mcp_servers(servers, self),
            "policy": lambda policy: policy_of(policy, self),
        }
        for key, value in given.items():
            with self.at(key):
                if key in lists:
                    given[key] = self.each(value, lists[key])
                elif key in singles:
                    given[key] = singles[key](value)
        if "knowledge" in given:
            with self.at("knowledge"):
                given["knowledge"] = unique_keys(given["knowledge"])
        if (found := given.pop("retrieval", None)) is not None:
            with self.at("retrieval", "scope"):
                scope = self.code(found.scope) if found.scope else None
            declared = given.get("code", Agent).spec.get("knowledge")
            sources = given.get("knowledge", declared)
            if isinstance(sources, Retrieval):
                # The class's scope keeps tenants apart, so leaving the key out must not drop it.
                sources, scope = sources.sources, scope or sources.scope
            given["knowledge"] = Retrieval(sources, found.as_tool, found.tokens, found.k, scope)
        _merge_into_options(given)
        if (group := given.pop("group", None)) is not None:
            with self.at("group"):
                return self._group(group, given)
        cls: type[Agent] = given.pop("code", Agent)
        return cls(given.pop("model", None), **given)

    def _group(self, entry: dict[str, Any], options: dict[str, Any]) -> Agent:
        if "code" in options:
            raise ConfigurationError("A group names its class with `use`, and has no `code`.")
        if misplaced := sorted(entry.keys() & set(AgentEntry.__struct_fields__) - {"handoffs"}):
            with self.at(misplaced[0]):
                raise ConfigurationError(f"Put `{misplaced[0]}` beside `group`, and not under it.")
        group = self.use(entry, **options)
        if not isinstance(group, Agent):
            raise ConfigurationError(f"{entry['use']} is not a group.")
        return group

    def _handoff(self, entry: str | AgentEntry) -> Handoff:
        if not isinstance(target := self.child(entry), Agent):
            raise ConfigurationError(f"A handoff goes to an agent, not a {type(target).__name__}.")
        return Handoff(target)

    def _remote(self, given: dict[str, Any]) -> Agent:
        remote = given_keys(given.pop("a2a"))
        if "auth" in remote:
            remote["auth"] = Auth(**structs.asdict(remote["auth"]))
        if extra := sorted(given.keys() - {"name", "description", "store"}):
            raise ConfigurationError(f"A remote agent has no `{extra[0]}`.")
        with self.at("a2a"):
            return RemoteAgent(**remote, **given)

    def _agent_class(self, reference: str) -> type[Agent]:
        cls = self.code(reference)
        if not (isinstance(cls, type) and issubclass(cls, Agent)):
            raise ConfigurationError(f"{reference} is not a subclass of Agent.")
        return cls

    def _instructions(self, entry: str | CodeEntry) -> Any:
        return entry if isinstance(entry, str) else self.code(entry.code)

    def _store(self, url: str) -> str:
        scheme, separator, _ = url.partition("://")
        if separator:
            load_plugin("stores", scheme)
        return url

    def _model(self, entry: str | ModelEntry) -> ModelLike:
        if isinstance(entry, str):
            resolve_model(entry)
            return entry
        settings = given_keys(entry, UNSET)
        if entry.price:
            settings["price"] = Price(**structs.asdict(settings["price"]))
        if variable := entry.api_key_variable:
            settings["api_key"] = from_environment(variable)
        configuration = KeyedConfiguration(**settings)
        resolve_model(configuration)
        return configuration

    def _tool(self, name: str | dict[str, Any]) -> Any:
        if isinstance(name, str) and ":" not in name:
            load_plugin("toolkits", name)
            return name
        tool = self.code(name) if isinstance(name, str) else self.use(name)
        ToolRegistry().add(tool)
        return tool

    def _capability(self, name: str | dict[str, Any]) -> Any:
        if not isinstance(name, str):
            if not hasattr(capability := self.use(name), "attach"):
                raise ConfigurationError(f"{name['use']} is not a capability.")
            return capability
        group, _, plugin = name.partition(":")
        if group not in CAPABILITY_GROUPS:
            return self.code(name)
        load_plugin(group, plugin)
        return name

    def _source(self, entry: str | SourceEntry) -> tuple[str, Any]:
        if isinstance(entry, str):
            entry = SourceEntry(name=entry, path=entry)
        if entry.code is not None:
            if ignored := [key for key in ("text", "path", "given") if getattr(entry, key)]:
                raise ConfigurationError(f"A source with `code` has no `{ignored[0]}`.")
            return entry.name, self.code(entry.code)
        path = None if entry.path is None else self.folder / Path(entry.path).expanduser()
        if path is not None and not path.exists():
            raise ConfigurationError(f"There is no {path}.")
        source = KnowledgeSource(entry.name, text=entry.text, path=path, given=entry.given)
        return entry.name, source

    def _role_source(self, entry: SourceEntry) -> KnowledgeSource:
        if entry.code is not None:
            raise ConfigurationError(
                "Bind a retriever under the agent's `knowledge`, by this name."
            )
        source: KnowledgeSource = self._source(entry)[1]
        return source

    def child(self, entry: str | AgentEntry | dict[str, Any]) -> Any:
        if isinstance(entry, dict):
            entry = self._checked(entry)
        if not isinstance(entry, str):
            return self._agent(entry)
        if not entry.lower().endswith(_SUFFIXES):
            return self.code(entry)
        return _Loader(self.folder / entry, (*self._parents, self.path.resolve())).load()

    def _checked(self, plain: dict[str, Any]) -> AgentEntry:
        """An agent among the options under `use`, which were read as plain data."""
        try:
            return msgspec.convert(plain, AgentEntry)
        except msgspec.ValidationError as error:
            problem, key = problem_and_key(error)
            with self.at(*filter(None, [key])):
                raise ConfigurationError(problem) from None

    def _role(self, entry: str | RoleEntry) -> Any:
        if not isinstance(entry, str):
            found = self.role_class(entry)
        elif entry.lower().endswith(_SUFFIXES):
            found = load_role(self.folder / entry)
        else:
            found = self.code(entry)
        bind_role(found)
        return found

    def role_class(self, entry: RoleEntry) -> type:
        """The class that an entry describes."""
        keys = (*ROLE_TEXTS, *ROLE_LISTS, "invariants")
        options = {key: getattr(entry, key) for key in keys if getattr(entry, key) is not None}
        if entry.model is not None:
            with self.at("model"):
                options["model"] = self._model(entry.model)
        if entry.knowledge is not None:
            with self.at("knowledge"):
                options["knowledge"] = self.each(entry.knowledge, self._role_source)
        if entry.code is not None:
            with self.at("code"):
                base = self.code(entry.code)
                if not isinstance(base, type):
                    raise ConfigurationError(f"{entry.code} is not a class.")
            return _derived(base, entry, options)
        if entry.actions or not entry.name:
            raise ConfigurationError("A role without `code` needs a `name`, and has no `actions`.")
        for name in (*entry.state, *entry.hidden):
            if not name.isidentifier() or name.startswith("_"):
                raise ConfigurationError(f"{name!r} cannot name a field of `state` or `hidden`.")
        return make_role(entry.name, state=entry.state, hidden=entry.hidden, **options)


def _schedule(entry: ScheduleEntry) -> ScheduleEntry:
    Schedule.of(entry.text, cron=entry.cron, timezone=entry.timezone)
    return entry


def _merge_into_options(given: dict[str, Any]) -> None:
    """Move what has a key of its own in a file to the option that takes it in Python."""
    extras = {
        "tools": given.pop("mcp", []),
        "children": given.pop("handoffs", []),
        "capabilities": [given.pop("policy")] if "policy" in given else [],
    }
    if "schedules" in given:
        extras["capabilities"].append(DeclaredSchedules(given.pop("schedules")))
    declared = given["code"].spec if "code" in given else {}
    for option, values in extras.items():
        if values:
            given[option] = [*given.get(option, declared.get(option, ())), *values]


def _derived(base: type, entry: RoleEntry, options: dict[str, Any]) -> type:
    """A subclass with the file's goal and other texts. Enforced invariants always stay."""
    declared = declared_role(base)
    if entry.state or entry.hidden:
        raise ConfigurationError("A role with `code` takes its `state` from that class.")
    if missing := set(entry.actions) - {action.name for action in declared.actions}:
        raise ConfigurationError(f"{entry.code} lacks the `actions` {', '.join(sorted(missing))}.")
    if (texts := options.get("invariants")) is not None:
        enforced = [rule for rule in declared.spec.invariants if rule.check]
        known = {rule.text: rule for rule in enforced}
        listed = [known.get(text, text) for text in ([texts] if isinstance(texts, str) else texts)]
        options["invariants"] = listed + [rule for rule in enforced if rule not in listed]
    merged = {**structs.asdict(declared.spec), **options, "name": entry.name or declared.name}
    subclass: type = role(**merged)(type(base.__name__, (base,), {}))
    return subclass
