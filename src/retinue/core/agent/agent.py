"""`Agent`: a definition, built once into a frozen `Setup`, and the store of its conversations.

An agent holds nothing that belongs to a user. That is all in its conversations, so any number of
tasks and threads can share one agent.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypedDict, TypeVar, Unpack, cast

from msgspec import structs

from retinue._support.runtime import blocking, call_hook_safely
from retinue.core.agent.conversation import ChatOptions, Conversation, RunOptions
from retinue.core.agent.jobs import jobs_of, start_job
from retinue.core.agent.responding import respond
from retinue.core.agent.running import InboxRunner, RunningOptions
from retinue.core.agent.stream import SyncTurnStream, TurnStream
from retinue.core.agent.working import Around
from retinue.core.data.events import Event
from retinue.core.data.identity import User, as_user, id_text
from retinue.core.data.limits import Limits, checked_limits
from retinue.core.data.messages import Message
from retinue.core.data.reply import OutputForm, Reply, T
from retinue.core.journal.facts import Claimed
from retinue.core.knowledge.retrieval import attach_knowledge
from retinue.core.models.configuration import ModelLike, resolve_model
from retinue.core.models.protocol import ModelRequest, ModelResponse
from retinue.core.roles.actions import MCPTarget
from retinue.core.roles.role import docstring
from retinue.core.stores.opening import open_store
from retinue.core.stores.protocol import ConversationKey, Store
from retinue.core.stores.scratch import ScratchStores, reachable
from retinue.core.text import digest
from retinue.core.tools.declaring import close_part, declared_methods
from retinue.core.tools.tool import ActionType
from retinue.core.turn.background import Background
from retinue.core.turn.collaborators import DryRun
from retinue.core.turn.context import Deps
from retinue.core.turn.dependencies import DepsFactory
from retinue.core.turn.executors import executor_for
from retinue.core.turn.family import family_of
from retinue.core.turn.handoff import Handoff
from retinue.core.turn.opening import Opening
from retinue.core.turn.roster import Roster
from retinue.core.turn.setup import LISTENER_METHODS, Capability, Section, Setup
from retinue.core.turn.signals import Signals
from retinue.core.turn.turn import Turn
from retinue.core.turn.view import View
from retinue.errors import ConfigurationError, ConversationBusy

# Most programs need none of these, so the methods that do import them.
if TYPE_CHECKING:
    from retinue.core.agent.dead_letters import DeadLetters
    from retinue.core.agent.messaging import Mailbox
    from retinue.core.journal.archive import Archive

A = TypeVar("A", bound="type[Agent]")

_DEFAULT_LIMITS = Limits()
_CLAIMED_TOOLS = 16


class AgentOptions(TypedDict, Generic[Deps], total=False):
    """The keywords of `Agent` and `@agent_spec`. `Agent` explains each of them."""

    name: str
    description: str
    instructions: Section
    roles: Sequence[Any]
    tools: Sequence[Any]
    knowledge: Any
    children: Sequence[Agent | Handoff | Background]
    store: Store | str | None
    limits: Limits | None
    deps: DepsFactory[Deps] | Deps | None
    capabilities: Sequence[Capability | str]
    listeners: Sequence[Any]


class Agent(Generic[Deps]):
    """The definition of an agent: its model, instructions, tools and store.

    An agent holds no user's data, so any number of tasks and threads can share one. Call
    `conversation(id)` to talk to it. A subclass may override the lifecycle methods, such as
    `before_chat`, and its `@tool` methods are its tools. `Agent[Database](...)` tells a type
    checker what its `deps` must be.

    Args:
        model: A name such as `"anthropic:claude-sonnet-5-5"`, an `LLMConfiguration`, a `Model`
            object, or a function of the `Context` that chooses one for each turn. Without one, the
            agent uses the first model that one of its roles names.
        name: Its conversations are stored under this name, so keep it stable. The system prompt of
            a named agent begins with its name and description.
        description: What a parent's model, and the users of a server, are told about this agent.
        instructions: The system prompt, as text or as a function of the `Context` that is called
            once in each turn.
        roles: Classes declared with `@role`, or functions that make an instance of one. Each
            conversation gets its own instances.
        tools: Functions, `Tool`s, toolkits (objects with `@tool` methods), or the names of
            installed toolkits.
        knowledge: Documents to search for each message: a path, a `KnowledgeSource`, a retriever, a
            list or dict of those, or a `Retrieval`.
        children: Agents to which the model can give a task. Wrap one in `Handoff` to let it take
            over the conversation, or in `Background` to let it work while the turn goes on.
        store: Where conversations are kept: `"sqlite:///file.db"`, `"postgresql://…"` or a `Store`.
            The default is memory.
        limits: The `Limits` on the work for one message. The default allows 50 model calls.
        deps: What tools get as `context.deps`, or a function or context manager that makes it for
            each turn. It is never stored.
        capabilities: Objects that change how the agent works, such as a `Policy`, a `Budget` or
            `Middleware`, or the names of plug-ins that make them.
        listeners: Functions that get every `Event`, or objects that have any of the lifecycle
            methods.
    """

    spec: ClassVar[Mapping[str, Any]] = {}
    default_name = "agent"
    dry: DryRun | None = None

    def __init__(
        self, model: ModelLike | None = None, **options: Unpack[AgentOptions[Deps]]
    ) -> None:
        _check_options(options)
        self._options: dict[str, Any] = {**self.spec, **options}
        if model is not None:
            self._options["model"] = model
        self._own_turn = threading.Lock()
        self._own: dict[str | None, Conversation] = {}
        self._caller: str | None = None
        self._runners: dict[asyncio.AbstractEventLoop, InboxRunner] = {}
        self._build(self._options, open_store(self._options.get("store")), None)
        if self.setup.messenger is not None:
            self.setup.messenger.register(self)

    def _build(self, options: Mapping[str, Any], store: Store, roster: Roster | None) -> None:
        instructions = options.get("instructions") or ""
        if not (isinstance(instructions, str) or callable(instructions)):
            raise ConfigurationError("`instructions` is one text, or a function of the Context.")
        self.name: str = options.get("name") or self.default_name
        self.description: str = options.get("description") or ""
        self.store: Store = store if self.dry is None else self.dry.stores.stand_in(store)
        model = options.get("model")
        self.setup = setup = Setup(
            self.name,
            self.description,
            None if model is None else resolve_model(model),
            checked_limits(options.get("limits") or _DEFAULT_LIMITS),
            options.get("deps"),
        )
        setup.is_named = bool(options.get("name"))
        setup.sections.append(instructions)
        for source in _listed(options, "roles"):
            role = setup.add_role(source)
            if setup.model is None and role.spec.model is not None:
                setup.model = resolve_model(role.spec.model)
        setup.tools.add(_listed(options, "tools"))
        if type(self) is not Agent:
            self._add_own_methods()
        for listener in _listed(options, "listeners"):
            setup.add_listener(listener)
        for capability in _listed(options, "capabilities"):
            setup.add_capability(capability)
        setup.roster.agents += [self._adopt(child) for child in _listed(options, "children")]
        setup.roster = roster or setup.roster
        self.children = cast(list[Agent], setup.roster.agents)
        attach_knowledge(setup, options.get("knowledge"))
        self.configure(setup)
        for tool in setup.tools:
            if tool.type is not ActionType.LOCAL and tool.type not in setup.executors:
                executor_for(tool)
        if options.get("store") is not None and not options.get("name"):
            setup.claim = self._claim
        setup.freeze()

    @cached_property
    def _claim(self) -> Claimed:
        """What tells this agent from another without a name. Its copies keep the same."""
        setup = self.setup
        said = [getattr(section, "__qualname__", section) for section in setup.sections[:1]]
        names = {*setup.tools.tools, *(child.name for child in self.children)}
        instructions = digest(*filter(lambda text: isinstance(text, str), said), *setup.roles)
        return Claimed(instructions[:8], tuple(sorted(names)[:_CLAIMED_TOOLS]))

    def _add_own_methods(self) -> None:
        self.setup.tools.add([getattr(self, name) for name in declared_methods(type(self))])
        for name in LISTENER_METHODS:
            if getattr(type(self), name) is not getattr(Agent, name):
                getattr(self.setup, name).append(getattr(self, name))

    def _adopt(self, child: Agent | Handoff | Background) -> Agent:
        if isinstance(child, Handoff | Background):
            child.attach(self.setup)
            return cast(Agent, child.agent)
        if not isinstance(child, Agent):
            raise ConfigurationError(f"A child must be an agent, and {child!r} is not.")
        self.setup.tools.add(self.setup.hierarchy.tool_for(child))
        return child

    def add_child(self, child: Agent | Background) -> None:
        """Offer one more child from the next model call on, also in this agent's copies."""
        setup = self.setup
        agent = child.agent if isinstance(child, Background) else child
        if not isinstance(agent, Agent):
            raise ConfigurationError(
                f"An agent, or a Background of one, can be added: not {child!r}."
            )
        if self.children is not setup.roster.agents or "tools" not in setup.loop.applies:
            raise ConfigurationError(
                f"{self.name!r} runs {setup.loop.name}, which has no children."
            )
        if any(below.setup.roster is setup.roster for below in family_of(agent)):
            raise ConfigurationError(f"{agent.name!r} cannot be a child of itself or of its child.")
        if agent.name in setup.roster.applied(setup.tools.tools):
            raise ConfigurationError(f"{self.name!r} has a tool or child named {agent.name!r}.")
        tool = setup.hierarchy.tool_for(agent)
        setup.roster.add(agent, structs.replace(tool, background=agent is not child))

    def remove_child(self, child: Agent | str) -> None:
        """Stop offering a child. A task that it has begun can still finish."""
        setup, name = self.setup, child if isinstance(child, str) else child.name
        tool = setup.roster.applied(setup.tools.tools).get(name)
        found = next((each for each in setup.roster.agents if each.name == name), None)
        if tool is None or found is None:
            raise ConfigurationError(
                f"{self.name!r} has no child {name!r} to remove. A handoff is fixed at the build."
            )
        setup.roster.remove(found, tool)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def copy(self, model: ModelLike | None = None, **changes: Unpack[AgentOptions[Deps]]) -> Self:
        """Return a new agent with some options replaced.

        It takes the same arguments as `Agent`. Capabilities and listeners are added to those that
        the agent has, so a copy never loses a safeguard.
        """
        _check_options(changes)
        options: dict[str, Any] = {**self._options, **changes}
        for added in ("capabilities", "listeners"):
            options[added] = [*_listed(self._options, added), *_listed(changes, added)]
        if model is not None:
            options["model"] = model
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self),
            _options=options,
            _own_turn=threading.Lock(),
            _own={},
            _caller=None,
            _runners={},
        )
        store = open_store(options["store"]) if "store" in changes else self.store
        twin._build(options, store, None if "children" in changes else self.setup.roster)
        messenger = twin.setup.messenger
        if messenger is not None and twin.name not in messenger.names():
            messenger.register(twin)
        return twin

    def dry_run(
        self,
        model: ModelLike | None = None,
        *,
        adapt: Callable[[Setup], Setup] | None = None,
        **changes: Unpack[AgentOptions[Deps]],
    ) -> Self:
        """A copy whose turns reach no real store, audit log, budget or wallet.

        Its tools still run, unless middleware stands in for them. `adapt` may change the parts of
        each agent in the tree, with `Setup.replace`.
        """
        source = copy(self)
        source.dry = DryRun(ScratchStores(), adapt)
        return source.copy(model, **changes)

    def conversation(
        self,
        id: str | None = None,
        *,
        history: Iterable[Message | Mapping[str, Any]] | None = None,
    ) -> Conversation[Deps]:
        """Return a handle on a conversation. Nothing is read or stored until you use it.

        Args:
            id: Any string. The same id gives the same conversation, in any process that has the
                same store. Without one, you get a new conversation with a random id.
            history: Earlier messages with which a new conversation begins, as `Message`s or
                OpenAI-style dicts.
        """
        return Conversation(self, id, history=history)

    @property
    def options(self) -> Mapping[str, Any]:
        """The keywords that the agent was built from, `model` among them."""
        return MappingProxyType(self._options)

    @property
    def needs_model(self) -> bool:
        """Whether a message would fail for want of a model."""
        return self.setup.model is None and self.setup.loop.needs_model

    @property
    def view(self) -> View:
        """The redaction rules that apply to everything that this agent's users are shown."""
        return self.setup.view

    @property
    def conversations(self) -> Archive:
        """This agent's stored conversations."""
        from retinue.core.journal.archive import Archive

        return Archive(self.store, self.name, shown=self.view.data)

    @property
    def mailbox(self) -> Mailbox:
        """The agent's way to message other agents.

        It needs an `Exchange` among its capabilities.
        """
        from retinue.core.agent.messaging import Mailbox

        if self.setup.messenger is None:
            raise ConfigurationError(
                f"The agent {self.name!r} has no messenger. Give agents that should talk the same "
                "`Exchange()` as a capability."
            )
        return Mailbox(self.name, self.setup.messenger, self.setup.membership)

    @property
    def own_conversation(self) -> Conversation[Deps]:
        """The conversation that `chat` and `stream` continue: that of their latest `user`."""
        return self._conversation_at(self._caller)

    def _conversation_of(self, user: User | str | None) -> Conversation[Deps]:
        """Each user has their own, and callers who name no user share another."""
        known = as_user(user)
        return self._conversation_at(known.key if known else None)

    def _conversation_at(self, caller: str | None) -> Conversation[Deps]:
        self._caller = caller
        if caller not in self._own:
            self._own[caller] = self.conversation()
        return self._own[caller]

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._own_turn.acquire(blocking=False):
            raise ConversationBusy(
                "agent.chat() was called while an earlier call was running, and both would share "
                "one history. Give each user their own: agent.conversation(id).chat(...)."
            )
        try:
            yield
        finally:
            self._own_turn.release()

    async def chat(
        self, message: str, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> Reply[T]:
        """Send a message in the agent's own conversation. This is for scripts and notebooks.

        It takes the arguments of `Conversation.chat`. Each `user` has a separate history. Two calls
        that overlap raise `ConversationBusy`, so in a server use `conversation(id)`.
        """
        with self._alone():
            conversation = self._conversation_of(options.get("user"))
            return await conversation.chat(message, output=output, **options)

    chat_sync = blocking(chat)

    def stream(
        self, message: str, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> TurnStream[T]:
        """Like `chat`, but return a `TurnStream` of the turn's events."""
        conversation = self._conversation_of(options.get("user"))
        return conversation.stream(message, output=output, **options).within(self._alone)

    def stream_sync(
        self, message: str, *, output: OutputForm[T] = None, **options: Unpack[ChatOptions[Deps]]
    ) -> SyncTurnStream[T]:
        """Like `stream`, but for a plain `with` and `for`."""
        return self.stream(message, output=output, **options).sync()

    async def respond(
        self,
        request: ModelRequest,
        *,
        user: User | str | None = None,
        **options: Unpack[RunOptions[Deps]],
    ) -> ModelResponse:
        """One model call for a host that keeps its own history and runs the tools itself.

        The agent's guardrails, redaction, strategy, middleware, limits and budgets all apply. Its
        instructions and tools do not, since the request has its own.
        """
        return await respond(self, request, as_user(user), options)

    respond_sync = blocking(respond)

    @asynccontextmanager
    async def running(self, **options: Unpack[RunningOptions]) -> AsyncIterator[InboxRunner]:
        """Do the work that is due in the agent's conversations, while this context is open.

        That is posted messages, events, timers, signals, expiries, background calls and turns that
        a dead process has left. Any number of processes may do it at once.
        """
        for prepare in self.setup.on_running:
            await prepare(self)
        loop = asyncio.get_running_loop()
        runner = self._runners.get(loop)
        if runner is None or not runner.is_open:
            runner = self._runners[loop] = InboxRunner(self)
        try:
            async with runner.opened(options):
                yield runner
        finally:
            if self._runners.get(loop) is runner and not runner.is_open:
                del self._runners[loop]

    async def signal(self, key: str, result: Any = None, *, tenant: str | None = None) -> None:
        """Give the result that a tool waits for with `WaitFor(key)`, from any process.

        One that comes early is kept, and a second one for the same key does nothing. With
        `tenant`, it reaches only that tenant's conversations, and leaves the key free for others.
        """
        if not (id_text(key) and isinstance(tenant, str | None)):
            raise ConfigurationError("A signal needs a key, and a tenant's name is text.")
        await Signals(reachable(self.store), self.name).send(id_text(key), result, tenant)

    signal_sync = blocking(signal)

    async def export_user(self, user: User | str) -> dict[str, Any]:
        """All that this agent keeps about a person, as JSON data that is fit to give to them."""
        from retinue.core.agent.personal_data import export_user

        return await export_user(self, _known(user))

    async def erase_user(self, user: User | str) -> list[str]:
        """Erase a person's conversations, notes, schedules and files. Gives the conversations' ids.

        That includes every conversation in which they have written together with others.
        """
        from retinue.core.agent.personal_data import erase_user

        known = _known(user)
        self._own.pop(known.key, None)
        return await erase_user(self, known)

    export_user_sync = blocking(export_user)
    erase_user_sync = blocking(erase_user)

    @property
    def dead_letters(self) -> DeadLetters:
        """The posted work that has failed, which you can list, retry or discard."""
        from retinue.core.agent.dead_letters import DeadLetters

        return DeadLetters(reachable(self.store), self.name, self.view.text)

    @property
    def hooks(self) -> list[Around]:
        """The middleware of this event loop's `running()` blocks. For the core's own use."""
        runner = self._runners.get(asyncio.get_running_loop())
        return runner.around if runner else []

    def start_job(self, queue: ConversationKey, parent: Opening) -> None:
        """Start a background call. For the core's own use."""
        start_job(self, queue, parent)

    async def close(self) -> None:
        """Wait for background calls, and then close connections and child processes.

        Closing is optional, and the agent opens them again if it is used afterwards.
        """
        while jobs := jobs_of(self):
            await asyncio.wait(jobs)
        setup = self.setup
        setup.progress.started = False
        for listener in setup.on_stop:
            await call_hook_safely(listener)
        servers = [t.target.server for t in setup.tools if isinstance(t.target, MCPTarget)]
        for part in (*setup.tools.toolkits, *servers, *self.children, setup.model, self.store):
            await close_part(part)

    close_sync = blocking(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def configure(self, setup: Setup) -> None:
        """Override to change the agent's parts as it is built."""

    async def on_start(self) -> None:
        """Override to act before the agent's first turn."""

    async def before_chat(self, turn: Turn) -> None:
        """Override to act before each turn. An exception refuses the turn."""

    def on_event(self, event: Event) -> None:
        """Override to see every event."""

    async def after_chat(self, turn: Turn, reply: Reply[Any]) -> None:
        """Override to act once a turn is stored."""

    async def on_error(self, turn: Turn, error: BaseException) -> None:
        """Override to act when a turn fails or is cancelled."""

    async def on_stop(self) -> None:
        """Override to act when the agent is closed."""


def agent_spec(model: ModelLike | None = None, **options: Unpack[AgentOptions]) -> Callable[[A], A]:
    """Give a subclass of `Agent` its default options. It takes the arguments of `Agent`.

    The class's docstring becomes its instructions, and the class's name becomes its name.
    """
    _check_options(options)

    def decorate(cls: A) -> A:
        if not (isinstance(cls, type) and issubclass(cls, Agent)):
            raise ConfigurationError("@agent_spec goes on a subclass of Agent.")
        declared = {"model": model, "instructions": docstring(cls)}
        given = {name: value for name, value in declared.items() if value}
        cls.spec = {**cls.spec, "name": cls.__name__, **given, **options}
        return cls

    return decorate


def _known(user: User | str) -> User:
    known = as_user(user)
    if known is None or not known.id:
        raise ConfigurationError("Name the user.")
    return known


def _check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - AgentOptions.__optional_keys__:
        raise ConfigurationError(
            f"An agent has no option {', '.join(sorted(unknown))}. "
            f"Its options are: model, {', '.join(AgentOptions.__annotations__)}."
        )


def _listed(options: Mapping[str, Any], name: str) -> list[Any]:
    value = options.get(name) or ()
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ConfigurationError(f"`{name}` takes a list: {name}=[...].")
    return list(value)
