"""Putting a question to a participant, whether it is an agent or a function."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from retinue import Agent, ConfigurationError
from retinue._support.runtime import call_anywhere, resolved
from retinue.coordination.checks import check_choice, check_timeout
from retinue.coordination.groups.consulting import consult
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.members import Member
from retinue.coordination.groups.report import Answer, GroupError
from retinue.core.turn import gather

logger = logging.getLogger("retinue")

Participant: TypeAlias = Agent | Member | Callable[[Any], Any] | float
Participants: TypeAlias = Mapping[str, Participant] | Iterable[Agent]

AMOUNT = {"type": "number", "minimum": 0}


def amount(value: Any, what: str = "A price") -> float:
    """A finite number that is not negative."""
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    if not is_number or not 0 <= float(value) < math.inf:
        raise ConfigurationError(f"{what} is a number of at least 0, not {value!r}.")
    return value if isinstance(value, int) else float(value)


def by_name(participants: Participants) -> dict[str, Participant]:
    """Participants as a dict, of which there must be at least one."""
    if isinstance(participants, Mapping):
        named = dict(participants)
    else:
        agents = list(participants)
        named = {agent.name: agent for agent in agents if isinstance(agent, Agent)}
        if len(named) < len(agents):
            raise ConfigurationError("Give agents with different names, or a dict by name.")
    if not named:
        raise ConfigurationError("A negotiation needs at least one participant.")
    return named


class Question(NamedTuple):
    """A question, in the form for each kind of participant.

    Attributes:
        argument: What a function is called with.
        prompt: Gives the text for an agent, which answers in the JSON Schema `form`.
        read: Turns either's answer into its move, as plain data, or raises `ValueError`.
    """

    argument: Any
    prompt: Callable[[], str]
    form: dict[str, Any]
    read: Callable[[Any], Any]

    def problem_with(self, answer: Any) -> str | None:
        """Why an answer is not a move, if it is not."""
        try:
            self.read(answer)
        except ValueError as error:
            return str(error)
        return None


class Negotiation:
    """Asks participants and collects their failures. With a `meeting`, answers are journaled."""

    def __init__(
        self, meeting: Meeting | None, stage: str, timeout: float | None, on_failure: str | None
    ) -> None:
        check_timeout(timeout)
        check_choice("failure policy", on_failure or "continue", ("stop", "continue"))
        self.failures: list[Answer] = []
        self._meeting = meeting
        self._stage = stage
        self._timeout = timeout
        self._stops = on_failure == "stop" if on_failure else bool(meeting and meeting.stops)

    async def ask_all(
        self, round: int | str, participants: Mapping[str, Participant], question: Question
    ) -> dict[str, Any]:
        """Ask everyone at once, and give by name the moves that are not None."""
        moves = await gather(*[self.ask(round, *each, question) for each in participants.items()])
        named = zip(participants, moves, strict=True)
        return {name: move for name, move in named if move is not None}

    async def ask(
        self, round: int | str, name: str, participant: Participant, question: Question
    ) -> Any:
        """A participant's move, as plain data; None if it failed."""
        stage = f"{self._stage} {round}".rstrip()
        if isinstance(participant, Agent | Member):
            place = stage if participant.name == name else f"{stage} for {name}"
            answer = await consult(
                self._meeting,
                place,
                participant,
                question.prompt(),
                output=question.form,
                check=question.problem_with,
                required=False,
                timeout=self._timeout,
            )
            status = answer.status
            result = question.read(answer.output) if answer.ok else answer.text
        elif self._meeting is None:
            status, result = await self._call(name, participant, question)
        else:
            if (key := Answer(stage, name).key) in self._meeting.answers:
                raise ConfigurationError(
                    f"{name} has answered at {stage!r} already. Give each negotiation of a turn "
                    "its own `stage`."
                )
            status, result = await self._meeting.turn.step(
                key, lambda: self._call(name, participant, question)
            )
            text, output = ("", result) if status == "ok" else (result, None)
            self._meeting.record(Answer(stage, name, status, text, output))
        if status == "ok":
            return result
        self.failures.append(Answer(stage, name, status, result))
        if self._stops:
            raise GroupError(f"The negotiation stopped at {stage!r}: {result}")
        return None

    async def _call(self, name: str, function: Any, question: Question) -> tuple[Any, Any]:
        try:
            if not callable(function):
                value = function
            elif self._timeout is None:
                value = await resolved(function(question.argument))
            else:
                async with asyncio.timeout(self._timeout):
                    value = await call_anywhere(function, question.argument)
        except TimeoutError:
            return "timeout", f"{name} gave no answer in time."
        except Exception as error:
            logger.exception("The participant %s raised.", name)
            return "failed", f"{name} failed with {type(error).__name__}."
        problem = question.problem_with(value)
        return ("invalid", f"{name}: {problem}") if problem else ("ok", question.read(value))
