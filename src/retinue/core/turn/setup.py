"""What an agent is made of, and how capabilities add to it.

A `Setup` changes only while its agent is built. `freeze` then refuses whatever the agent's loop
would ignore, and makes any later change an error. So any number of turns, on any threads, can
share one without locks, and nothing that was accepted is silently left out.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from retinue._support.locks import KeyedLock
from retinue._support.runtime import call_hook_safely
from retinue.core.data.events import Sink
from retinue.core.data.identity import User
from retinue.core.data.limits import Limits
from retinue.core.data.messages import Message
from retinue.core.journal.facts import Claimed, Finished
from retinue.core.journal.ledger import CallRecord
from retinue.core.models.protocol import Model
from retinue.core.models.retry import DEFAULT_RETRY, Retry
from retinue.core.plugins import load_plugin
from retinue.core.roles.binding import Role, bind_role
from retinue.core.stores.protocol import Store
from retinue.core.tools.tool import ActionType, Tool
from retinue.core.turn.collaborators import (
    Hierarchy,
    Membership,
    Messenger,
    Reasoner,
    Streaming,
    TurnLoop,
)
from retinue.core.turn.compaction import Compactor
from retinue.core.turn.environment import Environment, observe
from retinue.core.turn.executors import Executor
from retinue.core.turn.handoff import transfer_tool
from retinue.core.turn.loop import CONVERSE, Loop, Part, own_loop
from retinue.core.turn.middleware import Middleware, merged
from retinue.core.turn.policy import Policy
from retinue.core.turn.prompt import PlainPrompter, Prompter
from retinue.core.turn.registry import ToolRegistry
from retinue.core.turn.roster import Roster
from retinue.core.turn.subagents import ChildConversations
from retinue.core.turn.view import OPEN_VIEW, TextFilter, View
from retinue.errors import ConfigurationError

if TYPE_CHECKING:
    from retinue.core.turn.assembly import Frame
    from retinue.core.turn.turn import Turn

Section: TypeAlias = str | Callable[..., str | Awaitable[str]]
Briefing: TypeAlias = Callable[["Turn"], Awaitable[Message | None]]
"""A function that may return a data message to put in front of a turn's message."""
TurnHook: TypeAlias = Callable[["Turn"], Awaitable[None]]

CAPABILITY_GROUPS = ("planners", "reasoning", "context", "evaluators", "security", "messaging")
"""The groups of plug-ins that can be named as a capability, as in `"reasoning:react"`."""
LISTENER_METHODS = ("on_start", "before_chat", "on_event", "after_chat", "on_error", "on_stop")
"""The lifecycle methods that a listener, or a subclass of `Agent`, may have."""

# These bind a handoff's target too, and run before its own.
_INHERITED = (
    *("policies", "environments", "stored_filters"),
    *("before_chat", "on_event", "after_chat", "on_error", "on_finished"),
)
_LISTS = (
    *_INHERITED,
    *("sections", "briefings", "revisions", "before_model", "filters", "on_start", "on_stop"),
    *("personal_data", "on_running", "on_feedback"),
)
_PARTS: dict[Part, str] = {
    "reasoner": "its reasoning strategy",
    "before_model": "its state machine, or another hook on the usual loop",
    "handoffs": "its handoffs",
    "tools": "its tools and its roles' actions",
}

_starting = KeyedLock()


class Capability(Protocol):
    """An object that changes an agent as the agent is built. Pass it in `capabilities=[...]`.

    A plug-in of one of the `CAPABILITY_GROUPS` is a function or class that makes a capability, and
    is named as `"group:name"`.
    """

    def attach(self, setup: Setup, /) -> None:
        """Add this capability's tools, middleware or other parts to the agent's `Setup`."""
        ...


class PersonalData(Protocol):
    """What keeps data about users outside their conversations. `name` is its key in an export.

    A capability adds one to `Setup.personal_data`. A plug-in of `retinue.personal_data` is a
    function that gives one for an agent, or None.
    """

    name: str

    async def export(self, store: Store, user: User, /) -> Any:
        """Return everything that is kept about this user, as JSON data."""
        ...

    async def erase(self, store: Store, user: User, /) -> object:
        """Delete everything that is kept about this user."""
        ...


class _Progress:
    """The little that does change after the build. Copies of a setup share it."""

    started = False
    frame: Frame | None = None


class Setup:
    """The parts of an agent, which capabilities add to while the agent is being built.

    Attributes:
        sections: The instructions, then further parts of the system prompt. A function gets a
            `Context`, once in each turn.
        briefings: Each may give a data message to go in front of a turn's message.
        revisions: Called before a turn's first request, to take stale data out of the context.
        before_model: Called before each of the usual loop's model calls. They may make calls.
        on_running: Awaited with the agent as it begins `running()`.
        on_finished: Called as a call ends. What they `turn.save` is stored with its result.
        on_feedback: Awaited with the conversation and the `Feedback`, once that is stored.
        filters: What redacts everything that leaves the agent.
        stored_filters: What redacts the words of staff, which pass no middleware, for the journal.
        holds_back: Its text reaches no reader until its `Middleware(output=)` has passed it.
        handoffs: The agents that may take over, by name, each inside this one's rules.
        speaker_limits: Those that a handoff's target, and any before it, named for themselves.
        is_hosted: It applies the rules that a server keeps for single conversations. A runner of
            any other agent asks before each call in a conversation that has such rules.
        is_named: It was given a name, which its system prompt tells it.
        observe: How its turns look at their `environments`. A replay replaces this.
        claim: How its conversations recognise an agent that was given no name.
    """

    loop: Loop = CONVERSE
    prompter: Prompter = PlainPrompter()
    hierarchy: Hierarchy = ChildConversations()
    compactor: Compactor | None = None
    reasoner: Reasoner | None = None
    streaming: Streaming | None = None
    messenger: Messenger | None = None
    membership: Membership | None = None
    retry: Retry = DEFAULT_RETRY
    middleware: Middleware = Middleware()
    holds_back = False
    is_named = False
    is_hosted = False
    makes_deps = False
    view: View = OPEN_VIEW
    hand_back: Tool | None = None
    speaker_limits: tuple[Limits, ...] = ()
    claim: Claimed | None = None

    def __init__(
        self, name: str, description: str, model: Model | None, limits: Limits, deps: Any
    ) -> None:
        self.name = name
        self.description = description
        self.model = model
        self.limits = limits
        self.deps = deps
        self.sections: list[Section] = []
        self.briefings: list[Briefing] = []
        self.revisions: list[TurnHook] = []
        self.before_model: list[TurnHook] = []
        self.environments: list[Environment] = []
        self.observe = observe
        self.roster = Roster()
        self.roles: dict[str, Role] = {}
        self.tools = ToolRegistry()
        self.policies: list[Policy] = []
        self.filters: list[TextFilter] = []
        self.stored_filters: list[TextFilter] = []
        self.executors: dict[ActionType, Executor] = {}
        self.handoffs: dict[str, Setup] = {}
        self.on_start: list[Callable[..., Any]] = []
        self.on_running: list[Callable[[Any], Awaitable[None]]] = []
        self.before_chat: list[Callable[..., Any]] = []
        self.on_event: list[Sink] = []
        self.after_chat: list[Callable[..., Any]] = []
        self.on_error: list[Callable[..., Any]] = []
        self.on_stop: list[Callable[..., Any]] = []
        self.on_finished: list[Callable[[Turn, CallRecord, Finished], None]] = []
        self.on_feedback: list[Callable[..., Awaitable[None]]] = []
        self.personal_data: list[PersonalData] = []
        self.progress = _Progress()
        self._above: tuple[_Progress, ...] = ()

    def step_tool(self, tool: Tool) -> Tool:
        """A tool that a loop has brought itself, as it is to run. A replay replaces this."""
        return tool

    def is_for(self, original: Setup) -> bool:
        """Whether this is the agent that had `original` at its build, perhaps as a handoff."""
        return self.progress is original.progress

    def is_within(self, original: Setup) -> bool:
        """Whether it is that agent, or one to which that agent has handed off."""
        return self.is_for(original) or original.progress in self._above

    def use_loop(
        self,
        run: TurnLoop,
        *,
        name: str = "a loop of its own",
        applies: Sequence[Part] = ("tools",),
        continues: bool = False,
    ) -> None:
        """Replace the usual loop. `Loop` explains the keywords."""
        if self.loop is not CONVERSE:
            raise ConfigurationError(f"{self.name!r} cannot have both {self.loop.name} and {name}.")
        self.loop = own_loop(run, name, frozenset(applies), continues)

    def use_compactor(self, compactor: Compactor) -> None:
        """Have this cut the context when it is full. There can be only one."""
        if self.compactor is not None and self.compactor != compactor:
            kinds = (type(each).__name__ for each in (self.compactor, compactor))
            raise ConfigurationError(f"{self.name!r} cannot have both {' and '.join(kinds)}.")
        self.compactor = compactor

    def add_role(self, source: Any) -> Role:
        """Add a role class or factory, with its actions."""
        role = bind_role(source)
        if role.name in self.roles:
            raise ConfigurationError(
                f"Duplicate role name: two roles are called {role.name!r}. Use @role(name=...)."
            )
        for action in role.actions if role.fields else ():
            if action.background:
                raise ConfigurationError(
                    f"{action.name!r} cannot run in the background, since its role has state that "
                    "the conversation may change meanwhile. Make it a tool, or a stateless role's."
                )
        self.roles[role.name] = role
        self.tools.add(role.actions)
        return role

    def add_listener(self, listener: Any) -> None:
        """Add an object with any of `LISTENER_METHODS`, or a function that gets every event."""
        methods = {
            name: getattr(listener, name) for name in LISTENER_METHODS if hasattr(listener, name)
        }
        if not methods and callable(listener):
            methods = {"on_event": listener}
        if not methods:
            raise ConfigurationError(
                f"A listener is a function, or has any of: {', '.join(LISTENER_METHODS)}."
            )
        if inspect.iscoroutinefunction(methods.get("on_event")):
            raise ConfigurationError("A listener for events cannot be async: a turn never waits.")
        for name, method in methods.items():
            getattr(self, name).append(method)

    def add_capability(self, capability: Capability | str) -> None:
        """Attach a capability, or the plug-in named `"group:name"`."""
        if isinstance(capability, str):
            group, _, name = capability.partition(":")
            if group not in CAPABILITY_GROUPS:
                raise ConfigurationError(
                    f"Name the capability {capability!r} as 'group:name', with one of the groups "
                    f"{', '.join(CAPABILITY_GROUPS)}."
                )
            capability = load_plugin(group, name)()
        if isinstance(capability, type) or not hasattr(capability, "attach"):
            raise ConfigurationError(
                f"{capability!r} is not a capability: an object with an `attach(setup)` method."
            )
        capability.attach(self)

    def freeze(self) -> None:
        """End the build."""
        self._refuse_what_would_be_ignored()
        if self.handoffs:
            hand_back = transfer_tool(self.name, self.description)
            self.handoffs = {
                name: self._around(target, hand_back) for name, target in self.handoffs.items()
            }
            self.revisions += [each for s in self.handoffs.values() for each in s.revisions]
        if self.filters or self.holds_back or self.handoffs:
            self.view = self._view()
        self.makes_deps = any(each.deps is not None for each in (self, *self.handoffs.values()))
        self.tools.freeze()
        parts = vars(self)
        for name in _LISTS:
            parts[name] = tuple(parts[name])
        for name in ("roles", "executors", "handoffs"):
            parts[name] = MappingProxyType(parts[name])
        self.__class__ = _FrozenSetup

    def replace(self, **changes: Any) -> Setup:
        """A frozen copy with other parts, which capabilities still take for the same agent."""
        twin = object.__new__(_FrozenSetup)
        vars(twin).update(vars(self), **changes)
        return twin

    def with_loop(self, loop: Loop) -> Setup:
        """A copy in which every speaker runs this loop in place of its own."""
        handoffs = {name: speaker.replace(loop=loop) for name, speaker in self.handoffs.items()}
        return self.replace(loop=loop, handoffs=handoffs)

    async def start(self) -> None:
        """Call the `on_start` listeners, unless that has been done."""
        progress = self.progress
        if progress.started:
            return
        async with _starting.holding(progress):
            for listener in () if progress.started else self.on_start:
                await call_hook_safely(listener)
            progress.started = True

    def _refuse_what_would_be_ignored(self) -> None:
        for part in _PARTS.keys() - self.loop.applies:
            if getattr(self, part):
                raise ConfigurationError(
                    f"{self.name!r} runs {self.loop.name}, which would ignore {_PARTS[part]}. "
                    "Give that to an agent that it asks, or leave it out."
                )

    def _around(self, target: Setup, hand_back: Tool) -> Setup:
        """A handoff's target with its own parts, inside this agent's rules."""
        if target.streaming is not None:
            raise ConfigurationError(
                f"{target.name!r} cannot take a handoff with its own `streaming`, since the "
                f"stream is open by then. Give that to {self.name!r}."
            )
        hooks = {name: merged(getattr(self, name), getattr(target, name)) for name in _INHERITED}
        return target.replace(
            **hooks,
            middleware=self.middleware.around(target.middleware),
            executors={**self.executors, **target.executors},
            compactor=target.compactor or self.compactor,
            retry=self.retry if target.retry is DEFAULT_RETRY else target.retry,
            holds_back=self.holds_back or target.holds_back,
            hand_back=hand_back,
            _above=(self.progress, *target._above),
        )

    def _view(self) -> View:
        speakers = (self, *self.handoffs.values())
        tools = [tool for speaker in speakers for tool in speaker.tools]
        return View(
            tuple(dict.fromkeys(each for speaker in speakers for each in speaker.filters)),
            any(speaker.holds_back for speaker in speakers),
            frozenset(tool.name for tool in tools if _is_answering(tool)),
        )


def _is_answering(tool: Tool) -> bool:
    return tool.delegates or tool.ends_turn or tool.type is ActionType.LLM


class _FrozenSetup(Setup):
    def __setattr__(self, name: str, value: object) -> None:
        raise ConfigurationError(
            f"The agent {self.name!r} is built, so its {name} cannot change. Use agent.copy(...)."
        )
