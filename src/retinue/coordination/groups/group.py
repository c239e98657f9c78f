"""`Group`: an agent whose turn is a flow over its members.

A turn keeps the members and the instructions that it began with, however often it is resumed. Once
it has failed, its flow never runs again: resuming it only settles what its members left open, and
then raises the same error.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Unpack

import msgspec

from retinue import Agent, ConfigurationError, Conversation, Setup, Turn
from retinue._support.runtime import blocking
from retinue.coordination.checks import check_choice, check_timeout
from retinue.coordination.exchanges import cut_context
from retinue.coordination.groups.drawing import END, START, Edge, flowchart, through
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.members import Member, MemberList, as_member
from retinue.coordination.groups.prompts import paragraphs
from retinue.coordination.groups.report import GroupError, Report
from retinue.core.agent import AgentOptions
from retinue.core.models import ModelLike
from retinue.core.text import mark_data
from retinue.core.tools import plain_value
from retinue.core.turn import family_of, finish_steps

STEPS_PER_AGENT = 50

_REPORT = "group.report"
_FAILURE = "failure"
_REWRITER = Agent(name="clerk", instructions="Put the answer into the form asked for. Add nothing.")


class GroupOptions(AgentOptions, total=False):
    """The keywords of every group: an agent's, and these.

    Attributes:
        model: For members that have none.
        timeout: Seconds for each answer of a member.
        on_failure: What the group does when a member fails, times out or answers invalidly.
    """

    model: ModelLike | None
    timeout: float | None
    on_failure: Literal["stop", "continue"]


class Group(Agent):
    """An agent that is made of other agents, which are its members.

    This is the base of all groups. To make your own, pass `flow`, which is an async function of a
    `Meeting` that returns the answer, or override the method of that name.
    """

    on_failure: str = "continue"
    may_be_empty: ClassVar[bool] = False
    continues: ClassVar[bool] = False
    """Whether its members keep their conversations, and so know what earlier messages did."""
    member_options: ClassVar[tuple[str, ...]] = ()
    """Which of a `Member`'s options for votes and coalitions a built-in flow reads."""

    def __init__(
        self,
        members: Iterable[Agent | Member],
        flow: Callable[[Meeting], Awaitable[str]] | None = None,
        *,
        staff: Iterable[Agent | None] = (),
        **options: Unpack[GroupOptions],
    ) -> None:
        settings: dict[str, Any] = {**self.spec, **options}
        self.default_name = type(self).__name__.lower()
        self.timeout: float | None = settings.pop("timeout", None)
        self.on_failure = settings.pop("on_failure", self.on_failure)
        check_timeout(self.timeout)
        check_choice("failure policy", self.on_failure, ("stop", "continue"))
        if flow is None and type(self).flow is Group.flow:
            raise ConfigurationError("A Group needs a flow. Or use a topology, such as Pipeline.")
        self._flow = flow
        self._member_list = MemberList(members, self.check)
        self._member_list.agents += [as_member(agent).agent for agent in staff if agent is not None]
        super().__init__(settings.pop("model", None), **settings)

    def configure(self, setup: Setup) -> None:
        if self.children:
            raise ConfigurationError("A group has members, and no `children`.")
        self.children = self._member_list.agents
        # A built-in flow calls no tools, apart from those that its `configure` adds after this.
        would_ignore = setup.tools and self._has_built_in_flow
        applies: list[Literal["tools"]] = [] if would_ignore else ["tools"]
        kind = type(self).__name__.lower()
        setup.use_loop(self._run_turn, name=f"a {kind}", applies=applies, continues=self.continues)
        if not self.description:
            self.description = setup.description = f"A {kind}: {', '.join(self.member_names)}."

    async def flow(self, meeting: Meeting) -> str:
        """Do a turn's work, and return the answer."""
        assert self._flow is not None
        return await self._flow(meeting)

    def check(self, members: Sequence[Member]) -> None:
        """Refuse members that the group cannot work with: at build, and at each change."""
        if not members and not self.may_be_empty:
            raise ConfigurationError(f"A {type(self).__name__} needs at least one member.")
        for member in members if self._has_built_in_flow else ():
            member.check_options(self.member_options, type(self).__name__)

    @cached_property
    def _has_built_in_flow(self) -> bool:
        module = inspect.getmodule(type(self).flow)
        return self._flow is None and module is not None and module.__package__ == __package__

    @property
    def _reads_knowledge(self) -> bool:
        """Whether the flow needs the group's knowledge in `meeting.task`.

        Members that keep their conversations search it themselves, and so hold each passage once.
        """
        return not (self.continues and self._has_built_in_flow)

    def edges(self) -> list[Edge]:
        """The arrows of the group's drawing."""
        return through(START, self.member_names, END)

    @property
    def members(self) -> tuple[Member, ...]:
        """The members that the next turn will have."""
        return self._member_list.present

    @property
    def member_names(self) -> list[str]:
        """The names of those members."""
        return [member.name for member in self.members]

    def join(self, member: Agent | Member) -> None:
        """Add a member, from the next turn on, to this group and its copies."""
        member = as_member(member)
        if any(agent.children is self.children for agent in family_of(member.agent)):
            raise ConfigurationError(
                f"{member.name} cannot join {self.name}: that would be a cycle of groups."
            )
        self._member_list.join(member)

    def leave(self, member: Agent | str) -> None:
        """Remove a member. Turns that have begun keep it."""
        self._member_list.leave(member if isinstance(member, str) else member.name)

    @property
    def needs_model(self) -> bool:
        """Whether a member has no model, and the group has none to lend it."""
        return self.setup.model is None and bool(_without_model(self.members))

    def mermaid(self) -> str:
        """The group as a Mermaid flowchart, with the groups inside it."""
        return flowchart(self)

    async def report(self, conversation: Conversation | None = None) -> Report:
        """What happened in a conversation's last turn. The default is the group's own."""
        ledger = await (conversation or self.own_conversation).ledger()
        return msgspec.convert(ledger.values.get(_REPORT, {}), Report)

    report_sync = blocking(report)

    async def _run_turn(self, turn: Turn) -> None:
        # A flow of the user's may read the whole context.
        if self._has_built_in_flow:
            cut_context(turn)
        meeting = await self._open_meeting(turn)
        await meeting.settle_stopped()
        if _FAILURE not in turn.record.steps:
            try:
                await self._answer(meeting)
                return
            except GroupError as error:
                await turn.step(_FAILURE, error.__str__)
                await meeting.stop_everyone()
                raise
            finally:
                report = Report(list(meeting.answers.values()), meeting.details)
                turn.save(_REPORT, msgspec.to_builtins(report, enc_hook=plain_value))
        await meeting.stop_everyone()
        raise GroupError(turn.record.steps[_FAILURE])

    async def _open_meeting(self, turn: Turn) -> Meeting:
        if not turn.has_model:
            self._borrow_model(turn)
            await turn.choose_model(turn.setup)
        names, instructions, *notes = await turn.step("convened", lambda: self._opening(turn))
        known = self._member_list.known
        if missing := [name for name in names if name not in known]:
            raise ConfigurationError(
                f"This turn began with {', '.join(missing)} in {self.name}. To finish it, have "
                "them join again."
            )
        turn.budget.size_steps(STEPS_PER_AGENT * len(family_of(self)))
        members = [known[name] for name in names]
        stops = self.on_failure == "stop"
        return Meeting(turn, members, instructions, notes, timeout=self.timeout, stops=stops)

    def _borrow_model(self, turn: Turn) -> None:
        """Let a lead, chair or judge that has no model use the first member's."""
        if lacking := _without_model(self.members):
            raise ConfigurationError(
                f"{', '.join(lacking)} in {self.name} has no model. Give it one, or give the "
                f"group one: {type(self).__name__}([...], model='openai:gpt-6-luna')."
            )
        agents = (agent for member in self.members for agent in family_of(member.agent))
        turn.model_override = next((a.setup.model for a in agents if a.setup.model), None)

    async def _opening(self, turn: Turn) -> list[Any]:
        notes = await turn.briefing() if self._reads_knowledge else []
        return [self.member_names, await turn.instructions(), *[note.text for note in notes]]

    async def _answer(self, meeting: Meeting) -> None:
        turn = meeting.turn
        text = await self.flow(meeting)
        if not isinstance(text, str):
            raise ConfigurationError(f"A flow returns the answer's text, and not {text!r}.")
        await finish_steps(turn)
        output = None
        if turn.output is not None:
            try:
                output = turn.output.parse(text)
            except ValueError:
                prompt = paragraphs(turn.text, mark_data("answer", text))
                formed = await meeting.ask("form", _REWRITER, prompt, final=True, required=True)
                text, output = formed.text, formed.output
        # The group and several of its members may each have found the same passage.
        turn.sources[:] = {(hit.label, hit.text): hit for hit in turn.sources}.values()
        meeting.stream.finish(text)
        # Settling a cancelled member's write runs the flow again, after it has answered.
        if not turn.record.has_spoken:
            is_cut = any(each in text for each in meeting.cut_texts)
            turn.say(text, output=output, streamed=True, cut=is_cut)


def _without_model(members: Sequence[Member]) -> list[str]:
    return [member.name for member in members if member.agent.needs_model]
