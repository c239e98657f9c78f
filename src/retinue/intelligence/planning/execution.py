"""One turn's work towards goals: perceiving, planning and acting.

A planner's loop is entered from the top after a crash or a decision. Whatever could come out
differently the second time is stored as a numbered step, so the loop takes the same path again
and repeats no action. The order of those steps is part of the stored format.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from msgspec import Struct, convert

from retinue import ConfigurationError, Context, LimitExceeded, Tool, Turn
from retinue._support.runtime import call_anywhere, in_thread
from retinue.core.journal import CallRecord, Finished
from retinue.core.text import json_text, mark_data, shorten
from retinue.core.tools import Outcome
from retinue.intelligence.asking import ask_for
from retinue.intelligence.planning.actions import Action, actions_of, operator_of
from retinue.intelligence.planning.beliefs import changed, save_changes, saved_facts
from retinue.intelligence.planning.observations import with_observations
from retinue.intelligence.planning.requests import Request, read_request
from retinue.intelligence.planning.variables import (
    choices_of,
    filled,
    named_in,
    spelt,
    variables_of,
)
from retinue.intelligence.search.operators import Facts, Operator, as_facts, listed

if TYPE_CHECKING:
    from retinue.intelligence.planning.planner import Planner

T = TypeVar("T")
_Status = Literal["done", "failed", "ineffective", "refused"]

_REQUEST = "planning/request"
_CURRENT_STEP = "planning.doing"
_RESULT_CHARACTERS = 2_000


class Attempt(Struct, frozen=True):
    """One step that was tried. It is `ineffective` if it ran and the world shows no effect."""

    step: str
    status: _Status
    text: str = ""


class Stopped(Exception):
    """The goal is given up, for the reason in the message."""


class PlanRun:
    """A planner's state in one turn: the facts that hold, its plans, and what it has tried.

    Attributes:
        tools: Those that declare facts.
        variables: The schemas of the parameters that their facts name.
        request: What the message asks for.
        actions: By name, the steps that there are with the request's values.
    """

    def __init__(self, planner: Planner, turn: Turn, tools: list[Tool]) -> None:
        self.planner = planner
        self.turn = turn
        self.tools = tools
        self.variables: dict[str, dict[str, Any]] = {}
        for tool in tools:
            for name, schema in variables_of(tool).items():
                # If any tool needs the message to give this value, it has to be asked for.
                if name not in self.variables or not choices_of(schema):
                    self.variables[name] = schema
        self.request = Request()
        self.actions: dict[str, Action] = {}
        self.facts: Facts = frozenset()
        self.attempts: list[Attempt] = []
        self.plans: list[list[str]] = []
        self.purpose = ""
        self._step_count = 0
        self._latest_call: list[int | str] = []

    @property
    def excluded(self) -> set[str]:
        """The steps that went wrong in this turn, and are not tried again in it."""
        return {attempt.step for attempt in self.attempts if attempt.status != "done"}

    @property
    def operators(self) -> list[Operator]:
        """What a plan may use."""
        excluded = self.excluded
        return [action.operator for name, action in self.actions.items() if name not in excluded]

    def _key(self) -> str:
        self._step_count += 1
        return f"planning/{self._step_count}"

    async def once(self, work: Callable[[], Awaitable[Any] | Any]) -> Any:
        """The plain result of work that could come out differently a second time."""
        return await self.turn.step(self._key(), work)

    async def plan(self, propose: Callable[[], Awaitable[Any]]) -> Any:
        """`once`, for the work of making a plan, which a tracer sees as a phase of the turn."""

        async def watched() -> Any:
            async with self.turn.phase("plan", self.turn.setup.name) as phase:
                phase.details.update(planner=type(self.planner).__name__, earlier=len(self.plans))
                phase.content["goal"] = self.purpose
                proposal = phase.content["proposal"] = await propose()
                if isinstance(proposal, list):
                    phase.details["steps"] = len(proposal)
                return proposal

        return await self.once(watched)

    async def begin(self) -> None:
        """Find out what holds and what the message asks for. Raises `Stopped` if it is nothing."""
        await self.perceive()
        # Stored turns of format 1 have a step with this number, so it is left unused.
        self._step_count += 1
        steps, entry, third = self.turn.record.steps, self.turn.entry, "planning/3"
        is_under_way = third in steps or (entry is not None and entry.knows(third))
        # One of those turns that is under way had no reading, and goes on as it began.
        if _REQUEST in steps or not is_under_way:
            stored = await self.turn.step(_REQUEST, lambda: read_request(self))
            self.request = convert(stored, Request)
        await self._update_prompt()
        if self.request.declined:
            raise Stopped(self.request.declined)
        self.actions = await in_thread(actions_of, self.tools, self.request.values)

    async def _update_prompt(self) -> None:
        """Add knowledge and state outside the steps that ask a model, which a replay skips."""
        if self.request.uses_model and not self.turn.is_rehearsal:
            await self.turn.request(answer_now=True)

    def lacking(self, templates: Iterable[str]) -> set[str]:
        """The variables that these texts name, and for which the message gave no value."""
        return named_in(templates) & self.variables.keys() - self.request.values.keys()

    def fill(self, templates: Iterable[str]) -> list[str]:
        """The texts with the message's values. Raises `Stopped` if one of those is missing."""
        texts = list(templates)
        if missing := self.lacking(texts):
            raise Stopped(f"I need a value for: {listed(missing)}.")
        return [filled(text, self.request.values) for text in texts]

    def explained(self, reason: str) -> str:
        """Why there is no plan, together with the values that more steps would need."""
        open_ended = {name for name, schema in self.variables.items() if not choices_of(schema)}
        missing = open_ended - self.request.values.keys()
        return f"{reason} Some steps need a value for: {listed(missing)}." if missing else reason

    async def perceive(self) -> None:
        """Bring `facts` up to date."""
        turn, key = self.turn, self._key()
        if turn.environments and turn.is_dry and key in turn.record.steps and not turn.is_rehearsal:
            # A replay has the step's result already, and still needs its notes in the history.
            await turn.observe()
        self.facts = frozenset(await turn.step(key, self._look))

    async def _look(self) -> list[str]:
        turn = self.turn
        saved = saved_facts(turn.ledger)
        facts = self.planner.first_facts(turn.setup) if saved is None else saved
        if self.planner.observe is not None:
            seen = await call_anywhere(self.planner.observe, Context(turn))
            if isinstance(seen, Mapping):
                facts = changed(facts, seen)
            else:
                facts = as_facts(seen, "What `observe` returns")
        if turn.environments:
            declared = [fact for t in self.tools for fact in (*t.needs, *t.adds, *t.removes)]
            facts = await with_observations(turn, facts, {*declared, *self.planner.templates()})
        if facts != saved:
            save_changes(turn, {fact: fact in facts for fact in facts ^ (saved or frozenset())})
        return sorted(facts)

    def operator(self, name: str) -> Operator:
        """The operator of a stored plan's step."""
        if name not in self.actions:
            raise ConfigurationError(f"This turn's plan has the step {name}, and no tool does it.")
        return self.actions[name].operator

    async def act(self, step: Operator) -> bool:
        """Take a step and look at the world. Says whether it worked."""
        if len(self.attempts) >= self.planner.max_actions:
            raise LimitExceeded(
                f"The turn reached its limit of {self.planner.max_actions} planned actions: see "
                "`max_actions`.",
                "max_actions",
            )
        action = self.actions[step.name]
        if self.turn.setup.roles:
            await self._update_prompt()
        arguments = await self.once(lambda: self._arguments(action))
        outcome, refused = await self.call(action.tool, arguments, step)
        edited = self._edited_values()
        before = self.facts
        await self.perceive()
        text = shorten(outcome.text, _RESULT_CHARACTERS)
        if refused:
            self.attempts.append(Attempt(step.name, "refused", text))
            raise Stopped(f"{step.name} was not allowed. {text}")
        status: _Status = "done" if outcome.ok else "failed"
        if edited is not None:
            ran = operator_of(action.tool, edited).name
            self.attempts.append(Attempt(ran, status, text))
            # To seek the goal by another route would overrule that person.
            raise Stopped(f"A person changed {step.name} to {ran}.")
        missing = set(step.adds) - before - self.facts
        if outcome.ok and missing:
            status, text = "ineffective", f"It ran, but this does not hold: {listed(missing)}."
        self.attempts.append(Attempt(step.name, status, text))
        return status == "done"

    async def call(
        self, tool: Tool, arguments: Mapping[str, Any], step: Operator | None = None
    ) -> tuple[Outcome, bool]:
        """A call's outcome, and whether it waited for a person who did not let it run."""
        turn, key = self.turn, self._key()
        was_settled = key in turn.record.steps
        self._latest_call = [turn.record.number, key]
        if step is not None and not was_settled:
            values = self.actions[step.name].arguments
            schemas = tool.parameters.get("properties", {})
            noted = {
                "call": self._latest_call,
                "why": f"It adds {listed(step.adds)}, towards {self.purpose}.",
                "adds": sorted(tool.adds),
                "removes": sorted(tool.removes),
                "values": values,
                "defaults": {name: schemas[name].get("default") for name in values},
            }
            turn.save(_CURRENT_STEP, noted)
        outcome = await turn.attempt(key, tool, arguments)
        # A policy denies a call as it is made. A person's denial is stored before the loop runs.
        return outcome, await self.once(lambda: was_settled and outcome.failure == "denied")

    def _edited_values(self) -> dict[str, Any] | None:
        """The values with which the latest call ran, if an approver has changed them."""
        noted = self.turn.ledger.values.get(_CURRENT_STEP, {})
        return noted.get("edited") if noted.get("call") == self._latest_call else None

    async def _arguments(self, action: Action) -> dict[str, Any]:
        tool = action.tool
        given = self.planner.arguments.get(tool.name, {})
        if callable(given):
            given = await call_anywhere(given, Context(self.turn))
        parameters = tool.parameters.get("properties", {})
        said = {name: value for name, value in self.request.values.items() if name in parameters}
        first = {} if self.attempts else self.request.first_step.get(tool.name, {})
        known = {**first, **said, **given, **action.arguments}
        missing = [name for name in tool.parameters.get("required", ()) if name not in known]
        if not missing:
            return known
        if not self.turn.has_model:
            raise ConfigurationError(
                f"{tool.name} needs {', '.join(missing)}. Give the agent a model to fill that in, "
                f"or the planner arguments={{{tool.name!r}: {{...}}}}."
            )
        properties = {k: v for k, v in parameters.items() if k not in known}
        form: Any = {**tool.parameters, "properties": properties, "required": missing}
        prompt = (
            f"Give the arguments for {tool.name}. {tool.description} "
            f"These are set already: {json_text(known)}"
        )
        return {**await self.ask(prompt, form, "set of arguments"), **known}

    async def ask(self, prompt: str, form: type[T], what: str, **options: Any) -> T:
        """Ask the model, which sees the conversation and the steps so far. See `ask_for`."""
        request = await self.turn.request(answer_now=True)
        if lines := [f"{a.step}: {a.status}. {a.text}" for a in self.attempts]:
            prompt = mark_data("steps so far", "\n".join(lines)) + "\n" + prompt
        return await ask_for(self.turn, request, prompt, form, what, purpose="arguments", **options)


def planned_step(turn: Turn, record: CallRecord) -> dict[str, Any] | None:
    """What a planner has noted about a call, if the call is a step of a plan."""
    noted: dict[str, Any] | None = turn.ledger.values.get(_CURRENT_STEP)
    return noted if noted and noted["call"] == [record.turn, record.step] else None


def record_effects(turn: Turn, record: CallRecord, fact: Finished) -> None:
    """Store a step's effects together with its result, so that no crash can lose them."""
    if (step := planned_step(turn, record)) is None:
        return
    # A step of format 1 has no values, since they are in its facts already.
    values = step.get("values", {})
    # An approver's edit makes a call wait a second time. A hook that tidies arguments does not.
    if values and record.approvals and record.waits > 1:
        arguments = step["defaults"] | record.plain_arguments()
        ran = {name: spelt(arguments[name]) for name in values}
        if ran != values:
            values = ran
            turn.save(_CURRENT_STEP, {**step, "edited": ran})
    if not fact.message.is_error:
        effects = {filled(template, values): False for template in step["removes"]}
        effects |= {filled(template, values): True for template in step["adds"]}
        save_changes(turn, effects, about_files=record.files == "only")
