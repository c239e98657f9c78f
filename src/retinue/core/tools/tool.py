"""`Tool`: the one form that functions, actions, toolkits and MCP tools all take."""

import inspect
from collections.abc import Callable, Collection
from enum import Enum
from functools import cached_property
from typing import Any, Protocol, TypedDict, get_args

from msgspec import Struct, field

from retinue.core.arguments import SchemaValidator, Validator
from retinue.core.data.effects import Approval, Effect, Hook
from retinue.core.models.protocol import ToolDeclaration
from retinue.core.text import digest, json_text
from retinue.core.tools.resilience import Resilience
from retinue.errors import ConfigurationError

MAX_RESULT_CHARACTERS = 32_000
"""The most characters of a tool's result that a model gets at once, by default."""
_EFFECTS = get_args(Effect)


class ActionType(Enum):
    """How a tool is carried out: by its own function, an HTTP request, a model or an MCP server."""

    LOCAL = "local"
    WEB_SERVICE = "web_service"
    LLM = "llm"
    MCP_TOOL = "mcp"


class ToolGuard(Protocol):
    """Checks on one tool's calls, such as `Guardrails`. `call` is an `Invocation`."""

    async def check_arguments(self, call: Any, /) -> None:
        """Raise `ToolError` to keep the call from running."""

    async def check_result(self, call: Any, next: Any, /) -> Any:
        """Tool middleware, inside all of the agent's."""


class ToolOptions(TypedDict, total=False):
    """The keywords of `@tool` and `@action`. `@tool` explains each of them."""

    name: str
    was: str | Collection[str]
    description: str
    effect: Effect
    approval: bool | Hook | Approval
    when: Callable[[Any], object]
    sequential: bool
    untrusted: bool
    send: bool
    party: str
    relays: bool
    echoes: bool
    fetches: str
    timeout: float
    retries: int
    resilience: Resilience
    guardrails: ToolGuard
    effect_of: Hook
    hidden: bool
    ends_turn: bool
    background: bool
    personal: bool
    keep: bool | str
    max_result: int
    before: Hook
    after: Hook
    precondition: Hook
    postcondition: Hook
    reconcile: Hook
    needs: Collection[str]
    adds: Collection[str]
    removes: Collection[str]
    cost: float


class Tool(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    """A function that a model can call, with its schema and options.

    `@tool` makes these for you. Build one yourself when the schema is known only at run time.
    `@tool` explains the fields that are not listed here.

    Attributes:
        function: What runs. It gets the arguments as keywords.
        parameters: The JSON Schema of the arguments.
        type: How the tool is carried out.
        target: What the executor of its `type` needs to know.
        hosted: Settings for a provider that can run it, in which case no call reaches `function`.
        role: The name of the role whose action it is.
        context_parameter: The keyword under which `function` wants a `Context`.
        delegates: True if it runs a child conversation.
        searchable: True if the model can find its results again after they were cut.
        waits: True if it always asks a person, or waits for a signal or a time.
        hands_off: True if it gives the conversation to another agent.
        validator: Checks the arguments. The default checks them against `parameters`.
    """

    name: str
    function: Callable[..., Any]
    was: str | Collection[str] = ()
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    effect: Effect = "write"
    approval: bool | Hook | Approval | None = None
    when: Callable[[Any], object] | None = None
    sequential: bool = False
    untrusted: bool = False
    send: bool = False
    party: str = ""
    relays: bool = True
    echoes: bool | None = None
    fetches: str = ""
    timeout: float | None = None
    retries: int = 1
    resilience: Resilience | None = None
    guardrails: ToolGuard | None = None
    effect_of: Hook | None = None
    hidden: bool = False
    ends_turn: bool = False
    background: bool = False
    personal: bool = False
    keep: bool | str = False
    max_result: int = MAX_RESULT_CHARACTERS
    before: Hook | None = None
    after: Hook | None = None
    precondition: Hook | None = None
    postcondition: Hook | None = None
    reconcile: Hook | None = None
    needs: Collection[str] = ()
    adds: Collection[str] = ()
    removes: Collection[str] = ()
    cost: float = 1
    type: ActionType = ActionType.LOCAL
    target: Any = None
    hosted: Any = None
    role: str = ""
    context_parameter: str = ""
    delegates: bool = False
    searchable: bool = True
    waits: bool = False
    hands_off: bool = False
    validator: Validator | None = None

    def __post_init__(self) -> None:
        if not self.name or not callable(self.function):
            raise ConfigurationError("A tool needs a name and a function.")
        if self.effect not in _EFFECTS:
            raise ConfigurationError(
                f"The tool {self.name!r} has the effect {self.effect!r}. "
                f"Choose one of: {', '.join(_EFFECTS)}."
            )
        if not (self.timeout is None or self.timeout > 0):
            raise ConfigurationError(f"The timeout of {self.name!r} is None, or seconds above 0.")
        if not (self.when is None or callable(self.when)):
            raise ConfigurationError(f"The `when` of {self.name!r} is a function of the Context.")
        if not isinstance(self.resilience, Resilience | None):
            raise ConfigurationError(f"The resilience of {self.name!r} is a Resilience(...).")
        if not (self.guardrails is None or hasattr(self.guardrails, "check_result")):
            raise ConfigurationError(f"The guardrails of {self.name!r} are a Guardrails(...).")
        if self.background and self.sequential:
            raise ConfigurationError(f"{self.name!r} cannot be both sequential and background.")
        if self.background and self.ends_turn:
            raise ConfigurationError(f"{self.name!r} cannot both run in the background and answer.")
        if not isinstance(self.parameters, dict) or self.parameters.get("type") not in (
            "object",
            None,
        ):
            raise ConfigurationError(
                f"The parameters of {self.name!r} must be the JSON Schema of an object."
            )

    def __repr__(self) -> str:
        return f"Tool({self.name!r}, effect={self.effect!r})"

    @cached_property
    def declaration(self) -> ToolDeclaration:
        """What a model is told about the tool."""
        return ToolDeclaration(self.name, self.description, self.parameters, self.hosted)

    @property
    def names(self) -> tuple[str, ...]:
        """Its name, and then those that it had."""
        return (self.name, self.was) if isinstance(self.was, str) else (self.name, *self.was)

    @property
    def quotes(self) -> bool:
        """Whether its results are declared to hold others' words alone."""
        return bool(self.fetches) if self.echoes is None else not self.echoes

    @cached_property
    def is_async(self) -> bool:
        """Whether its function runs on the event loop."""
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the declaration does."""
        return digest(json_text(self.declaration))

    @cached_property
    def arguments(self) -> Validator:
        """Checks arguments against the function's types or, without those, the schema."""
        return self.validator or SchemaValidator(self.name, self.parameters)

    @cached_property
    def approval_rule(self) -> Approval | None:
        """`approval` in its full form."""
        declared = self.effect == "destructive" if self.approval is None else self.approval
        if isinstance(declared, Approval):
            return declared
        if callable(declared):
            return Approval(when=declared)
        return Approval() if declared else None
