"""`Turn`: what a running turn knows, and the doors through which its loop does anything.

A turn exists only while its conversation is held, and is complete from the moment that it is made.
Each kind of work has one way through it: `ask` for a model, `call` for a tool, `delegate` for
another agent, and `say` and `emit` outwards. Limits, policies, middleware and redaction are applied
there, so a loop that uses these methods cannot miss one of them.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from typing import TYPE_CHECKING, Any

import msgspec

from retinue._support.runtime import call_hook_safely
from retinue.core.data.events import Sink, TextDelta, ToolCalled, ToolResult
from retinue.core.data.failures import CallFailed
from retinue.core.data.knowledge import Hit
from retinue.core.data.limits import NOTHING_SPENT, Spending
from retinue.core.data.messages import Message
from retinue.core.data.reply import Reply
from retinue.core.data.usage import Usage
from retinue.core.journal.facts import (
    Began,
    Noted,
    Rekeyed,
    Replied,
    Saved,
    Spent,
    Stepped,
    Tainted,
    Undone,
)
from retinue.core.journal.journal import Journal
from retinue.core.journal.ledger import CallRecord, TurnRecord
from retinue.core.models.configuration import ModelChoice, ModelLike, resolve_model
from retinue.core.models.protocol import Model, ModelRequest, ModelResponse
from retinue.core.models.repairs import AskAgain
from retinue.core.models.retry import DEFAULT_RETRY, Retry, complete
from retinue.core.roles.binding import Role, RoleInstances
from retinue.core.stores.protocol import InboxChange
from retinue.core.stores.records import Records
from retinue.core.stores.scratch import in_dry_run
from retinue.core.tools.results import Outcome, plain_value
from retinue.core.tools.tool import Tool
from retinue.core.turn.assembly import assemble, briefing_notes, instructions
from retinue.core.turn.budget import TurnBudget
from retinue.core.turn.client_tools import client_tool
from retinue.core.turn.context import Context
from retinue.core.turn.dependencies import is_factory, make_deps
from retinue.core.turn.environment import Environment, note_on
from retinue.core.turn.middleware import Middleware, ModelCall, Purpose, merged, run_chain
from retinue.core.turn.outlet import EventOutlet
from retinue.core.turn.phases import Phase, watched
from retinue.core.turn.quotations import abridge
from retinue.core.turn.recall import SEARCH_HISTORY
from retinue.core.turn.results import READ_RESULT
from retinue.core.turn.roles import TurnRoles
from retinue.core.turn.screening import review, untrusted_in
from retinue.core.turn.steps import run_keyed_call, run_step
from retinue.core.turn.suspension import Suspended
from retinue.core.turn.window import token_limit
from retinue.errors import ConfigurationError, DecisionError, LimitExceeded, ModelError

if TYPE_CHECKING:
    from retinue.core.turn.collaborators import AgentLike
    from retinue.core.turn.opening import Opening
    from retinue.core.turn.reentry import LoopEntry
    from retinue.core.turn.setup import Briefing, Setup, TurnHook


class Turn:
    """A running turn, as middleware, listeners and custom loops see it.

    A turn opens with `began` (a message or a direct call), with a `decision`, or with neither if it
    is resumed. Turn middleware may replace `began` before it calls `next`. The speaker is the agent
    that is answering, which after a handoff is not the one that was asked.

    Attributes:
        agent: The agent that was asked.
        setup: The parts of the agent that speaks, which after a handoff is another.
        opened: The parts of the agent that was asked.
        ledger: Where the conversation stands. Read it, and never change it.
        emit: Sends an event to the turn's reader and listeners.
        result: The turn's structured output, once there is one.
        sources: The passages that were retrieved for it.
        stage: Where the speaker's state machine stands, if it has one.
        is_rehearsal: Its loop is entered only to see which steps it asks for, and none runs.
        resources: What was opened for it, and is closed when it ends.
        objections: By stage and name, why a policy keeps a tool from being run by a provider.
        quotations: By their references, the texts that it and those above it have quoted.
        step_tools: By number, the tools that its loop has given for calls that were open.
    """

    # CPython keeps more than 30 attributes in a plain dict, which is slower and 1.3 KB larger.
    __slots__ = (
        *("__dict__", "__weakref__", "_chosen", "_deps", "_locks", "_own_budget"),
        *("agent", "journal", "key", "ledger", "opened", "opening", "parent", "setup", "store"),
    )

    stage = ""
    is_prepared = False
    is_rehearsal = False
    has_taken_item = False
    entry: LoopEntry | None = None
    resources: AsyncExitStack | None = None
    result: Any = None
    refusal: DecisionError | None = None
    _unreviewed: tuple[tuple[str, Any, bool, bool], ...] = ()

    def __init__(self, opening: Opening, journal: Journal, outlet: EventOutlet) -> None:
        parent = opening.parent
        above = parent.budget if parent else None
        self.opening = opening
        self.agent = opening.agent
        self.store = opening.store
        self.key = opening.key
        self.parent = parent
        self.journal = journal
        self.ledger = journal.ledger
        if parent is not None:
            journal.flags_of, journal.flags = parent.root.key, parent.journal.flags
        self.roles = TurnRoles(journal, opening.instances or RoleInstances())
        self.outlet = outlet
        self.emit: Sink = outlet.emit
        self.is_streamed: bool = parent.is_streamed if parent else outlet.has_reader
        self.began = opening.began
        self.decision = opening.decision
        self.user = opening.began.user if opening.began else opening.user
        self.output = opening.output
        self.model_override = None if opening.model is None else resolve_model(opening.model)
        self.opened: Setup = opening.setup
        self.setup: Setup = opening.setup
        self.middleware: Middleware = self._within_parent(self.setup)
        self._own_budget: TurnBudget = TurnBudget(opening.bounds(), above)
        self.budget: TurnBudget = self._own_budget
        self.sources: list[Hit] = []
        self.live_results: dict[int, Any] = {}
        self.sections: dict[str, list[str]] = {}
        self.scheduled: dict[int, list[InboxChange]] = {}
        self.step_tools: dict[int, Tool] = {}
        self.objections: dict[tuple[str, str], str] = {}
        self.quotations: dict[str, str] = {}
        if parent is not None and opening.lender is None:
            self.quotations |= parent.quotations
        self._locks: dict[str, asyncio.Lock] = {}
        self._chosen: dict[Model, Model] = {}
        self._deps: dict[str, Any] = {}

    # What it runs with.

    @property
    def lineage(self) -> tuple[Turn, ...]:
        """This turn, its parent, and so on up to the root."""
        return (self, *self.parent.lineage) if self.parent else (self,)

    @property
    def root(self) -> Turn:
        """The turn that the application started."""
        return self.parent.root if self.parent else self

    @property
    def record(self) -> TurnRecord:
        """What the journal knows of this turn, once it has begun."""
        return self.ledger.turns[self.ledger.current]

    @property
    def text(self) -> str:
        """The text of the message that began the turn."""
        began = self.began or (self.ledger.turn and self.ledger.turn.began)
        return began.message.text if began and began.message else ""

    @property
    def nonce(self) -> str:
        """Names this conversation, and neither a fork of it nor a later one with the same id."""
        return self.journal.nonce

    @property
    def position(self) -> int:
        """How many entries the journal has committed. See `Conversation.transcript`."""
        return self.journal.head

    @property
    def records(self) -> Records:
        """Records that are deleted with this conversation."""
        return Records(self.store, self.key.namespace)

    @property
    def is_preview(self) -> bool:
        """Whether the turn only works out a request, and will run and store nothing."""
        return self.opening.is_preview

    @property
    def is_dry(self) -> bool:
        """Whether the turn is part of a replay or an evaluation."""
        return self.root.agent.dry is not None or in_dry_run()

    @property
    def is_shared(self) -> bool:
        """Whether anyone but this turn's user can read the conversation, or has written in it."""
        root = self.root
        if root.ledger.shared or (root.began and root.began.shared):
            return True
        return bool(root.ledger.user) and root.ledger.user != (root.user and root.user.id)

    @property
    def is_observed(self) -> bool:
        """Whether anyone would get an event."""
        return self.outlet.is_observed

    @property
    def deps(self) -> Any:
        """The dependencies of the agent that speaks."""
        return self.deps_of(self.setup)

    @property
    def has_model(self) -> bool:
        """Whether `model` would succeed."""
        return (self.model_override or self.setup.model or self.opened.model) is not None

    @property
    def model(self) -> Model:
        """The model that answers in this turn."""
        model = self.model_override or self.setup.model or self.opened.model
        if model is None:
            raise ConfigurationError(
                f"The agent {self.setup.name!r} has no model. Give one, as in "
                "Agent('openai:gpt-6-luna') or chat(..., model=...)."
            )
        return self._chosen.get(model, model) if type(model) is ModelChoice else model

    @property
    def retry(self) -> Retry:
        """How model calls are retried: by the speaker's own rule, or else by that from above."""
        retry = self.setup.retry
        return self.parent.retry if retry is DEFAULT_RETRY and self.parent else retry

    def runs(self, setup: Setup) -> bool:
        """Whether this is a turn of that agent, or of its handoff, and not of a sub-agent."""
        return self.setup.is_within(setup)

    async def tools(self, speaker: str | None = None) -> dict[str, Tool]:
        """A speaker's tools by name, hidden ones included."""
        setup = self.setup if speaker is None else self.setup_of(speaker)
        tools = setup.tools.tools
        if setup.tools.vary:
            tools = await setup.tools.resolve(Context(self, setup=setup))
        if setup.roster.changes:
            tools = setup.roster.applied(tools)
        if setup.hand_back is not None:
            tools = {setup.hand_back.name: setup.hand_back, **tools}
        if (record := self.ledger.turn) is not None and record.began.client_tools:
            tools = {each.name: client_tool(each) for each in record.began.client_tools} | tools
        if self.ledger.results and READ_RESULT.name not in tools:
            tools = {**tools, READ_RESULT.name: READ_RESULT}
        if self.ledger.was_cut and SEARCH_HISTORY.name not in tools:
            tools = {**tools, SEARCH_HISTORY.name: SEARCH_HISTORY}
        return tools

    async def request(self, *, answer_now: bool = False) -> ModelRequest:
        """The conversation as a request, with instructions, state, knowledge and tools."""
        return await assemble(self, answer_now=answer_now)

    async def instructions(self) -> str:
        """The system prompt as text, for a loop that passes it on to other agents."""
        return await instructions(self)

    async def briefing(self) -> list[Message]:
        """The knowledge, notes and observations for this message, for such a loop."""
        notes = await briefing_notes(self)
        if self.environments and (observations := await self.observe()):
            notes.append(await note_on(self, observations, []))
        return notes

    async def observe(self) -> dict[str, Any]:
        """What its environments hold now, by name. The model is told what has changed."""
        return await self.setup.observe(self)

    # The doors.

    async def ask(
        self,
        request: ModelRequest,
        *,
        model: ModelLike | None = None,
        stream: bool | Sink = False,
        purpose: Purpose = "answer",
    ) -> ModelResponse:
        """Call a model, with the agent's middleware, retries and limits.

        The answer does not become the turn's reply unless you pass it to `say`. With `stream=True`,
        its deltas reach the turn's reader, if there is one. If `stream` is a sink, they go there
        instead.
        """
        if self.is_rehearsal:
            raise Suspended
        client = self.model if model is None else resolve_model(model)
        self.budget.begin_step(client.profile)
        sink = None
        if stream and self.is_streamed:
            sink = stream if callable(stream) else self.outlet.for_deltas()
            sink = self.output.watching(sink) if self.output and stream is True else sink
        if (record := self.root.ledger.turn) is not None and record.began.replaces is not None:
            request = msgspec.structs.replace(request, fresh=True)
        call = ModelCall(self, client, request, sink, purpose)
        try:
            return await run_chain(self.middleware.model, self._complete, call)
        except LimitExceeded as error:
            # A spent allowance is no fault of one member, for a group to work around or undo.
            if self.parent is not None and not self.budget.is_stopped_by(error):
                self.budget.stop_everyone(error)
            raise

    async def _complete(self, call: ModelCall) -> ModelResponse:
        try:
            response = await complete(
                call.model, call.request, call.sink, self.retry, self.budget.allows
            )
        except ModelError as error:
            if error.usage is not None:
                self._charge(error.usage)
            raise
        self._charge(response.usage)
        if response.message.hosted_calls or response.message.sources:
            self._note_hosted(response.message)
        return response

    def _note_hosted(self, message: Message) -> None:
        """The model read these results before it wrote the message's own calls."""
        for source in untrusted_in(message):
            self.taint(source)
        for call in message.hosted_calls:
            self.emit(ToolCalled(call.id, call.tool, msgspec.json.decode(call.arguments)))
            self.emit(ToolResult(call.id, call.tool, call.result, call.is_error))
        self.cite(message.sources)

    def _charge(self, usage: Usage) -> None:
        self.budget.charge(usage)
        self.journal.add(Spent(usage))

    async def call(self, key: str, tool: Tool | str, arguments: Mapping[str, Any]) -> Outcome:
        """Run a tool once, through the whole pipeline.

        Raises `CallFailed` if the call fails or is denied, and `Suspended` while it waits.
        """
        outcome = await run_keyed_call(self, key, tool, arguments)
        if not outcome.ok:
            raise CallFailed(outcome.text, outcome.failure)
        return outcome

    async def attempt(self, key: str, tool: Tool | str, arguments: Mapping[str, Any]) -> Outcome:
        """Like `call`, but a failure is returned, with `ok` set to False, and not raised."""
        return await run_keyed_call(self, key, tool, arguments)

    async def delegate(
        self, key: str, agent: AgentLike, task: str, *, output: Any = None, thread: str = ""
    ) -> Reply[Any]:
        """Have another agent do a task once, as a child conversation.

        Tasks with the same `thread` share one conversation. Raises `ToolError` if the child fails,
        `InvalidAnswer` if its answer does not fit `output`, and `Suspended` while it waits.
        """
        return await self.setup.hierarchy.delegate(self, key, agent, task, output, thread)

    def quote(self, name: str, text: str) -> None:
        """Name a long text that several tasks will contain. Do so on every pass of the loop."""
        self.quotations[f"[{name}, as {self.setup.name} had it in turn {self.record.number}]"] = (
            text
        )

    def abridge(self, task: str, agent: AgentLike, thread: str = "") -> str:
        """A task for `delegate` that refers to what was quoted. The agent's model reads it whole.

        Do not use it for a thread that outlasts this turn, since the quotations do not.
        """
        return abridge(self, task, agent, thread)

    def say(
        self, text: str, *, output: Any = None, streamed: bool = False, cut: bool = False
    ) -> None:
        """Give the turn's answer, which a token limit may have `cut`.

        Unless it was `streamed` already, readers get it as a delta.
        """
        if self.middleware.output:
            self._unreviewed += ((text, output, streamed, cut),)
        else:
            self._answer(text, output, streamed, cut)

    def watching(self, watcher: Sink, *, everything: bool = True) -> AbstractContextManager[None]:
        """A context in which `watcher` gets each event as it happened, before any redaction.

        Without `everything`, it may miss `ToolCalled` and the events of children.
        """
        return self.outlet.watching(watcher, everything)

    def phase(self, kind: str, name: str = "") -> AbstractAsyncContextManager[Phase]:
        """A context that marks a part of the turn's work, for tracing and other watchers."""
        phase, watchers = Phase(self, kind, name), self.middleware.phase
        return watched(phase, watchers) if watchers else nullcontext(phase)

    # What it keeps.

    async def step(self, key: str, work: Callable[[], Awaitable[Any] | Any]) -> Any:
        """Run `work` and store its result as plain data, or return the result stored under `key`.

        A crash before the result is stored runs `work` again, so side effects belong in `call`.
        """
        return await run_step(self, key, work)

    def undone(self, *keys: str) -> None:
        """Record that the writes of these steps were reversed, so that they may be made again."""
        self.journal.add(Undone(list(keys)))

    def pass_over(self, key: str) -> None:
        """Say that the loop skips a recorded step on purpose, and not because its code changed."""
        if self.entry is not None:
            self.entry.pass_over(key)

    def forget(self, *keys: str, handled_by: Sequence[str] = ()) -> None:
        """Drop the stored failures of calls, so that the loop can try them again.

        A sub-agent then goes on where it failed. `handled_by` has the keys of the calls that the
        loop made because of those failures, and so may never ask for again.
        """
        for key in keys:
            if not self.record.steps[key]["failed"]:
                raise ConfigurationError(f"The step {key!r} has succeeded, and is not made anew.")
            self.journal.add(Rekeyed(key))
        if handled_by:
            self.journal.add(Stepped("handled", None, tuple(handled_by)))

    def note(self, kind: str, text: str) -> None:
        """Append text to the prompt, marked as data."""
        self.journal.add(Noted(Message.data(kind, text)))

    def save(self, key: str, value: Any, *, goes_back: bool = False) -> None:
        """Keep JSON data with the conversation, in `ledger.values`. None removes it.

        With `goes_back`, an edit of an earlier message restores the value that it had then. Use
        that for data about what was said, and not for data about the world.
        """
        self.journal.add(Saved(key, plain_value(value), goes_back))

    def cite(self, hits: Iterable[Hit]) -> None:
        """Add passages to the reply's `sources`, each once."""
        for hit in hits:
            if hit not in self.sources:
                self.sources.append(hit)

    def taint(self, source: str) -> None:
        """Record that untrusted content from `source` has entered the conversation."""
        if source not in self.ledger.taint:
            self.journal.add(Tainted(source))

    # The rest is for the core's own use.

    @property
    def spent(self) -> Spending:
        """What the message has used so far, whoever spoke."""
        return self._own_budget.spent

    @property
    def has_handed_off(self) -> bool:
        """Whether the journal names another speaker than the one whose parts are in use."""
        return self.setup_of(self.record.speaker) is not self.setup

    @property
    def briefings(self) -> Sequence[Briefing]:
        """The speaker's own, after those that a group lends to its member."""
        lender = self.opening.lender
        return (*lender.briefings, *self.setup.briefings) if lender else self.setup.briefings

    @property
    def environments(self) -> Sequence[Environment]:
        """The speaker's own, after those that a group lends to its member."""
        lender, own = self.opening.lender, self.setup.environments
        return merged(lender.environments, own) if lender else own

    @property
    def revisions(self) -> Sequence[TurnHook]:
        """Those of every agent that may have put data into this context."""
        lender = self.opening.lender
        return (*lender.revisions, *self.opened.revisions) if lender else self.opened.revisions

    def setup_of(self, speaker: str) -> Setup:
        """The parts of a named speaker."""
        return self.opened.handoffs.get(speaker, self.opened) if speaker else self.opened

    def middleware_of(self, setup: Setup) -> Middleware:
        """All the middleware around a speaker's work."""
        return self.middleware if setup is self.setup else self._within_parent(setup)

    def _within_parent(self, setup: Setup) -> Middleware:
        return self.parent.middleware.around(setup.middleware) if self.parent else setup.middleware

    def deps_of(self, setup: Setup) -> Any:
        """A speaker's dependencies, once `supply_deps` has made them."""
        return self._deps.get(setup.name)

    async def supply_deps(self, setup: Setup) -> None:
        """Make a speaker's dependencies, and then its model, which may be chosen by them."""
        may_have_deps = self.opened.makes_deps or self.opening.deps is not None or self.parent
        if may_have_deps and setup.name not in self._deps:
            self._deps[setup.name] = await self._make_deps(setup)
        if type(self.model_override or setup.model or self.opened.model) is ModelChoice:
            await self.choose_model(setup)

    async def choose_model(self, setup: Setup) -> None:
        """If a speaker's model is a function of the context, call that."""
        model = self.model_override or setup.model or self.opened.model
        if type(model) is ModelChoice and model not in self._chosen:
            chosen = await call_hook_safely(model.choose, Context(self, setup=setup))
            self._chosen[model] = resolve_model(chosen)

    @asynccontextmanager
    async def closing(self) -> AsyncIterator[None]:
        """Close what is opened for the turn meanwhile. It sees an error, and cannot swallow it."""
        try:
            yield
        except BaseException as error:
            if self.resources is not None:
                await self.resources.__aexit__(type(error), error, error.__traceback__)
            raise
        if self.resources is not None:
            await self.resources.aclose()

    def lock(self, key: str) -> asyncio.Lock:
        """The lock of a keyed step or, with no key, of sequential tools."""
        return self._locks.setdefault(key, asyncio.Lock())

    async def _make_deps(self, setup: Setup) -> Any:
        """The caller's, or the speaker's own, or else those from above."""
        if setup is self.opened and self.opening.deps is not None:
            deps = self.opening.deps
        elif setup.deps is not None:
            self.resources = self.resources or AsyncExitStack()
            deps = await make_deps(setup.deps, Context(self, setup=setup), self.resources)
        elif setup is not self.opened:
            await self.supply_deps(self.opened)
            deps = self.deps_of(self.opened)
        else:
            deps = self.parent.deps if self.parent else None
        return deps

    def take_up(self, began: Began, spent: Spending, within: TurnBudget | None = None) -> None:
        """Go on as an earlier turn's user, with its model and what is left of its limits."""
        self.user = began.user
        if began.model and self.model_override is None:
            self.model_override = resolve_model(began.model)
        above = self.parent.budget if self.parent else within
        self.budget = self._own_budget = TurnBudget(self.opening.bounds(began.limits), above, spent)

    def do_without_deps(self) -> None:
        """Call no factory and choose no model, since that could reach the world."""
        speakers = (self.opened, *self.opened.handoffs.values())
        above = self.parent.deps if self.parent else None
        for speaker in speakers:
            given = (
                self._deps.get(self.opened.name, above) if speaker.deps is None else speaker.deps
            )
            self._deps[speaker.name] = None if is_factory(given) else given
        self._chosen = {s.model: s.model for s in speakers if type(s.model) is ModelChoice}

    def stand_in_for(self, real: Turn) -> None:
        """Become a rehearsal of a turn, with what that runs with."""
        self.is_rehearsal = True
        self.user, self.model_override, self._deps = real.user, real.model_override, real._deps
        self._chosen = real._chosen
        self.give_floor(real.setup, NOTHING_SPENT)

    def take_item(self) -> None:
        """Have the root's item leave its inbox in this turn's next commit.

        A child does this only for a decision, which is stored in the child's own journal.
        """
        root = self.root
        taken = root.opening.taken
        if taken is not None and not root.has_taken_item:
            root.has_taken_item = True
            self.journal.change(taken.removal)

    def give_floor(self, setup: Setup, spent_before: Spending) -> tuple[float, float] | None:
        """Use a speaker's parts from now on. Gives the deadline under which it works."""
        if setup is not self.setup:
            self.setup, self.middleware = setup, self._within_parent(setup)
            self.stage, self.objections = "", {}
            self.outlet.configure(setup.on_event, holds_back=setup.holds_back)
        self.is_prepared = False
        self.budget = self._own_budget
        deadline = self.budget.deadline
        for limits in setup.speaker_limits:
            self.budget = TurnBudget(limits, self.budget, self.spent.since(spent_before))
            deadline = min(filter(None, (deadline, self.budget.deadline)), default=None)
        return deadline

    def can_run(self, record: CallRecord) -> bool:
        """Whether a call can make progress: it does not wait, or its child has been answered."""
        if record.status != "waiting":
            return record.status != "background"
        return self.decision is not None and any(i.id == self.decision.item for i in record.items)

    def result_limit(self, declared: int) -> int:
        """The most characters of one result: a quarter of the window, at about four to a token."""
        return min(declared, max(token_limit(self) or declared, 1_000))

    def role_of(self, record: CallRecord, tool: Tool) -> Role | None:
        """The role whose action a call runs, if it is one."""
        return self.setup_of(record.speaker).roles[tool.role] if tool.role else None

    def show(self, text: str, *, streamed: bool) -> None:
        """Give the reader a message that has passed its review, unless it has had the deltas."""
        if text and self.is_streamed and (self.outlet.holds_back or not streamed):
            self.outlet.release(TextDelta(text))

    async def store_answers(self) -> None:
        """Review and store what was given to `say`."""
        said, self._unreviewed = self._unreviewed, ()
        for text, output, streamed, cut in said:
            try:
                message = await review(self, Message("assistant", text), is_final=True)
            except AskAgain as problem:
                raise problem.otherwise from None
            if message.text != text:
                output = None
                with suppress(ValueError):
                    output = self.output.parse(message.text) if self.output else None
            self._answer(message.text, output, streamed, cut)

    def _answer(self, text: str, output: Any, streamed: bool, cut: bool) -> None:
        self.result = output
        self.journal.add(Replied(Message("assistant", text), 0, "length" if cut else "stop"))
        self.show(text, streamed=streamed)
