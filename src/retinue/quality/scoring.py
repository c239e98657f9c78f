"""What evaluators see and return, for data sets and live turns alike."""

import inspect
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, SupportsFloat, TypeAlias

from msgspec import Struct, field

from retinue import ConfigurationError, Hit, Message, Usage
from retinue._support.runtime import call_anywhere, resolved
from retinue.core.tools import Returnable

logger = logging.getLogger("retinue")

Evaluator: TypeAlias = Callable[..., Any]
Evaluators: TypeAlias = Iterable[Evaluator] | Mapping[str, Evaluator]


class Call(Returnable, frozen=True, omit_defaults=True):
    """A tool call that was made or is expected. Expected `arguments` of None are not compared."""

    name: str
    arguments: dict[str, Any] | None = None


class RecordedCall(Struct, frozen=True, omit_defaults=True):
    """How a call ended in a recorded turn. `state` has the fields of its role that it changed."""

    name: str
    arguments: dict[str, Any] | None
    result: str
    failed: bool = False
    value: Any = None
    state: dict[str, Any] = field(default_factory=dict)


class RecordedDecision(Struct, frozen=True, omit_defaults=True):
    """What a person decided about a call in a recorded turn, perhaps with `edited` arguments."""

    tool: str
    arguments: dict[str, Any]
    verdict: Literal["approve", "deny"]
    by: str
    reason: str = ""
    edited: dict[str, Any] | None = None


class Playback(Struct, frozen=True, omit_defaults=True):
    """What a recorded turn got from outside the agent, for an evaluation to give it again."""

    calls: list[RecordedCall] = field(default_factory=list)
    decisions: list[RecordedDecision] = field(default_factory=list)
    output_schema: dict[str, Any] | None = None
    untrusted: str = ""


class Case(Returnable, frozen=True, omit_defaults=True):
    """One row of a data set.

    Attributes:
        input: The message, or several that are sent in turn.
        id: Pairs it with its result in a baseline. The default comes from its input.
        tools: The calls that are expected.
        relevant: The documents that should be retrieved, with their grades.
        history: The conversation before the input.
        functions: Tool declarations to offer instead of the agent's tools. None of them runs.
        place: Its file and line.
        playback: Set if it was recorded from a conversation.
    """

    input: str | list[str]
    expected: Any = None
    id: str = ""
    tools: list[Call] | None = None
    relevant: dict[str, float] | None = None
    history: list[Any] = field(default_factory=list)
    functions: list[dict[str, Any]] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    place: str = ""
    playback: Playback | None = None


class Trial(Returnable, frozen=True):
    """What an agent did with a case.

    Attributes:
        output: The text of its last reply.
        value: Its structured output.
        calls: The tools that it and its sub-agents asked for, in order.
        results: What those tools returned.
        transcript: What the user and the agent said.
        not_run: The tools that got a made-up result, or were left waiting for approval.
    """

    case: Case
    output: str = ""
    value: Any = None
    calls: list[Call] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    sources: list[Hit] = field(default_factory=list)
    transcript: list[Message] = field(default_factory=list)
    usage: Usage = Usage()
    seconds: float = 0.0
    not_run: list[str] = field(default_factory=list)

    @property
    def input(self) -> str:
        """The case's message, or its messages on a line each."""
        given = self.case.input
        return given if isinstance(given, str) else "\n".join(given)

    @property
    def expected(self) -> Any:
        """The case's right answer."""
        return self.case.expected

    @property
    def metadata(self) -> dict[str, Any]:
        """The case's other columns."""
        return self.case.metadata


class Score(Returnable, frozen=True, omit_defaults=True):
    """One evaluator's score for one attempt, from 0 to 1.

    If `error` is True, the evaluator itself failed, and the value is 0.
    """

    value: float
    reason: str = ""
    error: bool = False


_OFFERED = ("trial", *Trial.__struct_fields__, "input", "expected", "metadata")


class BuiltIn:
    """The base of Retinue's evaluators. They never block, so they need no thread."""

    def __call__(self, trial: Trial) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return f"{type(self).__name__}({settings})"


class Scorer:
    """Runs evaluators. Each gets, by name, the parts of a `Trial` that it declares, or `trial`."""

    def __init__(self, evaluators: Evaluators) -> None:
        if callable(evaluators) or isinstance(evaluators, str):
            raise ConfigurationError("`evaluators` takes a list, or a dict by name.")
        named = evaluators if isinstance(evaluators, Mapping) else _named(evaluators)
        self.evaluators = {name: e() if isinstance(e, type) else e for name, e in named.items()}
        self._wants = {name: _wanted(name, e) for name, e in self.evaluators.items()}

    async def score(self, trial: Trial) -> dict[str, Score]:
        """By name, the score of each evaluator that does not return None."""
        scores = {}
        for name, evaluator in self.evaluators.items():
            try:
                outcome = await self._run(name, evaluator, trial)
                if outcome is not None:
                    scores[name] = _as_score(outcome)
            except AssertionError as error:
                scores[name] = Score(0.0, str(error))
            except Exception as error:
                logger.debug("The evaluator %s failed.", name, exc_info=True)
                scores[name] = Score(0.0, f"{type(error).__name__}: {error}", error=True)
        return scores

    async def _run(self, name: str, evaluator: Evaluator, trial: Trial) -> Any:
        if isinstance(evaluator, BuiltIn):
            return await resolved(evaluator(trial))
        wants = self._wants[name]
        given = {want: trial if want == "trial" else getattr(trial, want) for want in wants}
        return await call_anywhere(evaluator, **given)


def _named(evaluators: Iterable[Evaluator]) -> dict[str, Evaluator]:
    named: dict[str, Evaluator] = {}
    for evaluator in evaluators:
        spelled = getattr(evaluator, "__name__", type(evaluator).__name__).strip("<>")
        name = base = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", spelled).lower()
        number = 1
        while name in named:
            number += 1
            name = f"{base}_{number}"
        named[name] = evaluator
    return named


def _wanted(name: str, evaluator: Evaluator) -> list[str]:
    if not callable(evaluator):
        raise ConfigurationError(f"An evaluator is a function, and {evaluator!r} is not.")
    wanted = []
    for parameter in inspect.signature(evaluator).parameters.values():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.name in _OFFERED:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty and not variadic:
            raise ConfigurationError(
                f"The evaluator {name} asks for {parameter.name!r}. "
                f"It can ask for: {', '.join(_OFFERED)}."
            )
    return wanted


def _as_score(outcome: Any) -> Score:
    score = outcome if isinstance(outcome, Score) else Score(outcome)
    if not (isinstance(score.value, SupportsFloat) and 0 <= score.value <= 1):
        raise ValueError(f"A score is True, False or a number from 0 to 1, not {score.value!r}.")
    return Score(float(score.value), score.reason, score.error)
