"""The form of an agent file. A string with a colon, `module:name`, names Python code."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Literal, get_type_hints

from msgspec import NODEFAULT, UNSET, Meta, Struct, UnsetType, defstruct, field, json, structs

from retinue import Auth, Limits, LLMConfiguration, Price
from retinue.core.knowledge import HITS_PER_SOURCE, PASSAGE_TOKENS
from retinue.core.text import digest
from retinue.core.tools import Effect

FORMAT = 1
ROLE_TEXTS = ("description", "goal", "style")
ROLE_LISTS = ("responsibilities", "beliefs", "desires", "intentions", "always", "never")

Use = Annotated[
    dict[str, Any],
    Meta(
        description="A toolkit or class, named by `use`, with its options.",
        extra_json_schema={"properties": {"use": {"type": "string"}}, "required": ["use"]},
    ),
]


class Entry(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt key is an error, since it might have been a safeguard."""


class CodeEntry(Entry):
    """Names code, under a key whose value could also be plain text."""

    code: str


@dataclass(frozen=True, kw_only=True)
class KeyedConfiguration(LLMConfiguration):
    """Remembers the variable from which its key came, so that it can be exported again."""

    api_key_variable: str | None = None


def _entry_like(cls: type, *, without: tuple[str, ...] = (), **other_types: Any) -> Any:
    """An `Entry` with the fields of a dataclass. One that the file leaves out is `UNSET`."""
    types = get_type_hints(cls) | other_types
    keys: list[Any] = []
    for each in fields(cls):
        is_required = each.default is MISSING and each.default_factory is MISSING
        if each.name not in without:
            keys.append((each.name, types[each.name], NODEFAULT if is_required else UNSET))
    return defstruct(cls.__name__, keys, bases=(Entry,), kw_only=True)


def given_keys(entry: Entry, absent: object = None) -> dict[str, Any]:
    """The keys that a file has set. `absent` is the value of a key that it has left out."""
    return {key: value for key, value in structs.asdict(entry).items() if value is not absent}


class PriceEntry(Price, frozen=True, forbid_unknown_fields=True):
    """What a model costs, in US dollars for a million tokens."""


class AuthEntry(Auth, frozen=True, forbid_unknown_fields=True):
    """How to sign in, with a secret that is read from the environment."""


class ModelEntry(
    _entry_like(KeyedConfiguration, without=("api_key", "headers"), price=PriceEntry | None)  # type: ignore[misc]
):
    """An `LLMConfiguration`, without the fields that hold secrets."""


class LimitsEntry(_entry_like(Limits)):  # type: ignore[misc]
    """`Limits`. A key counts as named even if it has the default value."""


class SourceEntry(Entry, kw_only=True):
    """A `KnowledgeSource`, or a retriever that `code` names."""

    name: str
    text: str | None = None
    path: str | None = None
    given: bool = False
    code: str | None = None


class RetrievalEntry(Entry, kw_only=True):
    """The settings of a `Retrieval`. `scope` names a function."""

    as_tool: bool = False
    tokens: int = PASSAGE_TOKENS
    k: int = HITS_PER_SOURCE
    scope: str | None = None


class RoleEntry(Entry, kw_only=True):
    """A role. `code` names a class, whose declarations the other keys replace."""

    name: str | None = None
    code: str | None = None
    description: str | None = None
    goal: str | None = None
    style: str | None = None
    responsibilities: list[str] | str | None = None
    beliefs: list[str] | str | None = None
    desires: list[str] | str | None = None
    intentions: list[str] | str | None = None
    always: list[str] | str | None = None
    never: list[str] | str | None = None
    invariants: list[str] | str | None = None
    model: str | ModelEntry | None = None
    knowledge: list[SourceEntry] | None = None
    state: dict[str, Any] = {}
    hidden: dict[str, Any] = {}
    actions: list[str] = []


class RemoteEntry(Entry, kw_only=True):
    """Where a `RemoteAgent` is, and the rules for sending it a task."""

    url: str
    auth: AuthEntry | None = None
    approval: bool | None = None
    timeout: float | None = None


class RuleEntry(Entry, kw_only=True):
    """A rule of a policy. One of `allow`, `ask` and `deny` has its tools, or [] for all.

    Attributes:
        arguments: By name: a value, a list of values, or {pattern: a regular expression}.
        when: Names a predicate.
    """

    # None is not accepted, since a condition that was left blank would widen the rule.
    allow: list[str] | str | UnsetType = UNSET
    ask: list[str] | str | UnsetType = UNSET
    deny: list[str] | str | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    approval: dict[str, Any] | UnsetType = UNSET
    waive: list[str] | str | UnsetType = UNSET
    effect: list[Effect] | Effect | UnsetType = UNSET
    send: bool | UnsetType = UNSET
    user: list[str] | str | UnsetType = UNSET
    role: list[str] | str | UnsetType = UNSET
    tainted: bool | UnsetType = UNSET
    arguments: dict[str, Any] | UnsetType = UNSET
    when: str | UnsetType = UNSET


class PolicyEntry(Entry, kw_only=True):
    """A `Policy`. The first rule that fits a call decides."""

    rules: list[RuleEntry] = []
    default: Literal["allow", "ask", "deny"] = "allow"
    autonomy: str | None = None
    provenance: Literal["allow", "ask", "deny"] = "ask"


class ScheduleEntry(Entry, kw_only=True):
    """A text with which the agent is woken in a conversation, at each slot of a cron expression."""

    conversation: str
    text: str
    cron: str
    timezone: str | None = None
    user: str | None = None

    @property
    def identity(self) -> str:
        """The schedule's key, which changes with any of its fields."""
        return f"file-{digest(*structs.astuple(self))[:16]}"


class AgentEntry(Entry, kw_only=True):
    """An agent. `code` names a subclass of `Agent`, and `a2a` makes it a remote one."""

    schema: str | None = field(default=None, name="$schema")
    format: int = FORMAT
    name: str | None = None
    code: str | None = None
    description: str | None = None
    model: str | ModelEntry | None = None
    instructions: str | CodeEntry | None = None
    roles: list[str | RoleEntry] | None = None
    tools: list[str | Use] | None = None
    knowledge: list[str | SourceEntry] | str | None = None
    retrieval: RetrievalEntry | None = None
    children: list[str | AgentEntry] | None = None
    handoffs: list[str | AgentEntry] | None = None
    group: Use | None = None
    mcp: str | dict[str, dict[str, Any]] | None = None
    policy: PolicyEntry | None = None
    schedules: list[ScheduleEntry] | None = None
    store: str | None = None
    limits: LimitsEntry | None = None
    deps: str | None = None
    capabilities: list[str | Use] | None = None
    listeners: list[str] | None = None
    background: bool | None = None
    a2a: RemoteEntry | None = None


def agent_file_schema() -> dict[str, Any]:
    """The JSON Schema of an agent file, for editors. Options under `use` are checked on loading."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.decode(json.encode(dialect | json.schema(AgentEntry)), type=dict[str, Any])
