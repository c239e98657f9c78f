"""Writing agents and roles as files that load again. No secret is ever written."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from msgspec import structs

from retinue import (
    Agent,
    Background,
    ConfigurationError,
    Handoff,
    KnowledgeSource,
    LLMConfiguration,
    Retrieval,
)
from retinue.core.knowledge import sources_by_name
from retinue.core.roles import Role, declared_role, read_state
from retinue.core.stores import MemoryStore
from retinue.integration.a2a import RemoteAgent
from retinue.integration.bridge.host_objects import class_of
from retinue.integration.files.documents import Format, format_of, write_entry
from retinue.integration.files.entries import (
    ROLE_LISTS,
    ROLE_TEXTS,
    AgentEntry,
    AuthEntry,
    CodeEntry,
    KeyedConfiguration,
    LimitsEntry,
    ModelEntry,
    RemoteEntry,
    RetrievalEntry,
    RoleEntry,
    SourceEntry,
)
from retinue.integration.files.references import find_reference, reference_to

_SECRET_NAME = re.compile(
    r"(key|secret|token|password|credentials?|authorization|headers|sig|signature)($|[_-])", re.I
)
_NAMES_OF_SECRETS = ("api_key_variable", "key_variable", "other_key_variables", "key_header")
_EMPTY: dict[str, Any] = {
    **dict.fromkeys(("roles", "tools", "knowledge", "children", "capabilities", "listeners"), ()),
    "description": "",
    "instructions": "",
    "store": "memory://",
    "limits": LimitsEntry(),
}
_URL_PASSWORD = re.compile(r"(?<=://)([^/:@]*):[^/]*(?=@)")


def export_agent(agent: Agent, format: Format = "yaml") -> str:
    """An agent's definition as text. Code is written as its name, `module:name`."""
    return write_entry(_Exporter(None).agent(agent), format)


def export_role(role: Any, format: Format = "yaml") -> str:
    """A role's definition as text, from its class or an instance."""
    return write_entry(_Exporter(None).role(class_of(role)), format)


def save(definition: Any, path: str | os.PathLike[str]) -> None:
    """Write an agent or a role to a `.yaml` or `.json` file, with paths relative to it."""
    file = Path(path)
    exporter = _Exporter(file.resolve().parent)
    is_agent = isinstance(definition, Agent)
    entry = exporter.agent(definition) if is_agent else exporter.role(class_of(definition))
    file.write_text(write_entry(entry, format_of(file)), encoding="utf-8")


class _Exporter:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    def agent(self, agent: Agent) -> AgentEntry:
        options = agent.options
        entry = AgentEntry(name=agent.name, description=options.get("description") or None)
        entry.store = _store(options.get("store"))
        if isinstance(agent, RemoteAgent):
            entry.a2a = _remote(agent)
            return entry
        entry.code = _agent_class(type(agent))
        entry.model = _model(options.get("model"))
        entry.instructions = instructions = options.get("instructions") or None
        if callable(instructions):
            entry.instructions = CodeEntry(reference_to(instructions, "instructions"))
        entry.roles = [self._role_or_factory(role) for role in options.get("roles") or ()] or None
        if isinstance(knowledge := options.get("knowledge"), Retrieval):
            entry.retrieval, knowledge = _retrieval(knowledge), knowledge.sources
        sources = sources_by_name(knowledge)
        entry.knowledge = [self._source(*named) for named in sources.items()] or None
        children = options.get("children") or ()
        handoffs = [c for c in children if isinstance(c, Handoff) and not find_reference(c)]
        entry.children = [self._child(c) for c in children if c not in handoffs] or None
        entry.handoffs = [self._child(handoff.agent) for handoff in handoffs] or None
        for key in ("tools", "capabilities", "listeners"):
            setattr(entry, key, _names(options.get(key) or (), key) or None)
        if (limits := options.get("limits")) is not None:
            entry.limits = LimitsEntry(**limits.named)
        if (deps := options.get("deps")) is not None:
            entry.deps = reference_to(deps, "deps")
        _keep_overrides(entry, agent)
        return entry

    def _child(self, child: Any) -> str | AgentEntry:
        if isinstance(child, Agent):
            return find_reference(child) or self.agent(child)
        if isinstance(child, Background) and not find_reference(child):
            if isinstance(entry := self._child(child.agent), AgentEntry):
                return structs.replace(entry, background=True)
        return reference_to(child, "children")

    def _role_or_factory(self, role: Any) -> str | RoleEntry:
        return self.role(role) if isinstance(role, type) else reference_to(role, "roles")

    def role(self, cls: type) -> RoleEntry:
        role = declared_role(cls)
        spec = role.spec
        entry = RoleEntry(name=spec.name, code=_role_class(role), model=_model(spec.model))
        for key in ROLE_TEXTS:
            setattr(entry, key, getattr(spec, key) or None)
        for key in ROLE_LISTS:
            setattr(entry, key, list(getattr(spec, key)) or None)
        entry.invariants = [rule.text for rule in spec.invariants if rule.text] or None
        entry.knowledge = [self._source(source.name, source) for source in spec.knowledge] or None
        entry.actions = [action.name for action in role.actions]
        if entry.code is None:
            for name, value in read_state(cls(), role.fields).items():
                (entry.state if role.fields[name].shown else entry.hidden)[name] = value
        else:
            _write_what_was_emptied(entry, declared_role(_coded_base(cls) or cls))
        return entry

    def _source(self, name: str, source: Any) -> SourceEntry:
        if isinstance(source, str | os.PathLike):
            source = KnowledgeSource(name, path=source)
        if not isinstance(source, KnowledgeSource):
            return SourceEntry(name=name, code=reference_to(source, "knowledge"))
        path = None if source.path is None else os.path.abspath(source.path)
        if path is not None and self._folder is not None:
            path = os.path.relpath(path, self._folder)
        return SourceEntry(name=name, text=source.text, path=path, given=source.given)


def _store(store: Any) -> str | None:
    if store is None or type(store) is MemoryStore:
        return None
    if not isinstance(store, str):
        raise ConfigurationError(
            f"Cannot export `store`: a file can give only a URL, and this is a "
            f"{type(store).__name__}. Export agent.copy(store=URL), or agent.copy(store=None)."
        )
    return str(_without_secrets(store))


def _keep_overrides(entry: AgentEntry, agent: Agent) -> None:
    """A key that is left out of the file would take its value from the agent's class."""
    if entry.code is None:
        return
    for key, declared in type(agent).spec.items():
        if declared and getattr(entry, key) is None:
            if key not in _EMPTY:
                raise ConfigurationError(
                    f"Cannot export `{key}`: a file cannot take away that of {entry.code}."
                )
            setattr(entry, key, _EMPTY[key])


def _names(values: Any, key: str) -> list[str]:
    names = []
    for value in values:
        if isinstance(value, list | tuple) and not find_reference(value):
            names += _names(value, key)
        else:
            names.append(value if isinstance(value, str) else reference_to(value, key))
    return names


def _has_methods(cls: type) -> bool:
    members = [member for name, member in vars(cls).items() if not name.startswith("__")]
    kinds = (FunctionType, staticmethod, classmethod, property)
    return any(isinstance(member, kinds) for member in members)


def _coded_base(cls: type) -> type | None:
    """The nearest importable base class. Methods of one that cannot be imported are an error."""
    for base in cls.__mro__[:-1]:
        if find_reference(base):
            return base
        if _has_methods(base):
            reference_to(base, "code")
    return None


def _agent_class(cls: type[Agent]) -> str | None:
    base = _coded_base(cls)
    if base is Agent:
        return None
    if cls.__init__ is not Agent.__init__:
        raise ConfigurationError(
            f"Cannot export a {cls.__name__}: it has a constructor of its own. A file can name "
            "an instance of it among its children, as module:name."
        )
    return reference_to(base, "code")


def _role_class(role: Role) -> str | None:
    """The class to name, for a role that is more than words and plain state."""
    base = _coded_base(role.cls)
    inherited = declared_role(base) if base else None
    checks = [rule for rule in role.spec.invariants if rule.check]
    known = inherited.spec.invariants if inherited else ()
    gained_state = inherited is not None and role.fields.keys() != inherited.fields.keys()
    gained_migration = role.spec.migrate is not (inherited.spec.migrate if inherited else None)
    if gained_state or gained_migration or any(rule not in known for rule in checks):
        return reference_to(role.cls, "code")
    has_code = role.actions or checks or role.fields
    return find_reference(base) if base and has_code else None


def _write_what_was_emptied(entry: RoleEntry, base: Role) -> None:
    """A key that is left out would take the class's value."""
    for key in (*ROLE_TEXTS, *ROLE_LISTS, "invariants", "knowledge"):
        if getattr(entry, key) is None and getattr(base.spec, key):
            setattr(entry, key, "" if key in ROLE_TEXTS else [])


def _model(model: Any) -> str | ModelEntry | None:
    if model is None or isinstance(model, str):
        return model
    if not isinstance(model, LLMConfiguration):
        raise ConfigurationError(
            f"Cannot export `model`: a {type(model).__name__} is a client. Export "
            "agent.copy('provider:model'), or give an LLMConfiguration."
        )
    default = KeyedConfiguration("", "")
    settings: dict[str, Any] = {"provider": model.provider, "model": model.model}
    for key in ModelEntry.__struct_fields__:
        if (value := getattr(model, key, None)) != getattr(default, key):
            settings[key] = value
    return ModelEntry(**_without_secrets(settings))


def _retrieval(retrieval: Retrieval) -> RetrievalEntry:
    scope = None if retrieval.scope is None else reference_to(retrieval.scope, "retrieval.scope")
    return RetrievalEntry(
        as_tool=retrieval.as_tool, tokens=retrieval.tokens, k=retrieval.k, scope=scope
    )


def _remote(agent: RemoteAgent) -> RemoteEntry:
    options: dict[str, Any] = dict(agent.tool_options)
    for key, value in options.items():
        if key not in ("approval", "timeout") or not isinstance(value, int | float):
            raise ConfigurationError(f"Cannot export the `{key}` of the remote {agent.name!r}.")
    if auth := agent.auth:
        # Its `values` are the secrets themselves.
        options["auth"] = AuthEntry(auth.place, auth.name, auth.variables, auth.prefix)
    return RemoteEntry(url=_without_secrets(agent.url), **options)


def _is_secret(name: str, value: Any) -> bool:
    if name in _NAMES_OF_SECRETS or isinstance(value, bool):
        return False
    return _SECRET_NAME.search(name) is not None


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: _without_secrets(item) for key, item in value.items() if not _is_secret(key, item)
        }
    if isinstance(value, list | tuple):
        return [_without_secrets(item) for item in value]
    if not (isinstance(value, str) and "://" in value):
        return value
    address, _, query = _URL_PASSWORD.sub(r"\1", value).partition("?")
    kept = [pair for pair in query.split("&") if not _SECRET_NAME.search(pair.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}" if any(kept) else address
