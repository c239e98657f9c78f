"""Deciding whether a run is good enough."""

from collections.abc import Mapping

from msgspec import Struct

from retinue import ConfigurationError, RetinueError
from retinue._support.decoding import FilePath
from retinue.core.text import shorten
from retinue.core.tools import Returnable
from retinue.evaluation.intervals import Interval, mean_interval
from retinue.evaluation.results import OVERALL, ROUNDING, Report

_CASES_SHOWN = 5


class GateFailed(RetinueError, AssertionError):
    """A run did not pass its gate. Test runners show it as a failed assertion."""


class Condition(Struct, frozen=True):
    """One demand of a gate, and how the run did."""

    name: str
    passed: bool
    detail: str


class GateResult(Returnable, frozen=True):
    """The conditions of a `Gate`, each with its outcome. It is truthy if they all hold."""

    conditions: list[Condition]

    def __bool__(self) -> bool:
        return all(condition.passed for condition in self.conditions)

    def __repr__(self) -> str:
        return "\n".join(f"{'PASS' if c.passed else 'FAIL'} {c.detail}" for c in self.conditions)


class Gate:
    """The conditions that an evaluation must meet, for example before a release.

    A run that has no cases, or nothing but errors, always fails.

    Args:
        min_score: The least overall score.
        minimums: The least mean of each named evaluator.
        baseline: An earlier report, or its file. The run fails if any metric is significantly worse
            than there.
        tolerance: How much worse is still accepted.
        confidence: The confidence level at which a difference counts as significant.
        max_errors: How many attempts may fail to run. They score 0 either way.
    """

    def __init__(
        self,
        min_score: float | None = None,
        *,
        minimums: Mapping[str, float] | None = None,
        baseline: Report | FilePath | None = None,
        tolerance: float = 0.0,
        confidence: float = 0.95,
        max_errors: int | None = None,
    ) -> None:
        self.minimums = {} if min_score is None else {OVERALL: min_score}
        self.minimums.update(minimums or {})
        for name, value in {**self.minimums, "tolerance": tolerance}.items():
            if not 0 <= value <= 1:
                raise ConfigurationError(f"Scores run from 0 to 1, so {name} cannot be {value:g}.")
        if not 0 < confidence < 1:
            raise ConfigurationError(f"Confidence is between 0 and 1, not {confidence:g}.")
        self.baseline = baseline if isinstance(baseline, Report | None) else Report.load(baseline)
        self.tolerance = tolerance
        self.confidence = confidence
        self.max_errors = max_errors

    def check(self, report: Report) -> GateResult:
        """Each condition, and whether it holds."""
        if not report.results:
            return GateResult([Condition("cases", False, "The data set has no cases.")])
        conditions = [_reaches(report, name, least) for name, least in self.minimums.items()]
        errors = report.errors
        if errors == len(report.results):
            conditions.append(Condition("errors", False, "Every attempt ended in an error."))
        elif self.max_errors is not None:
            detail = f"Errors: {errors}, and at most {self.max_errors} may be."
            conditions.append(Condition("errors", errors <= self.max_errors, detail))
        if self.baseline is not None:
            shared = [name for name in report.names if name in self.baseline.names]
            names = [OVERALL, *shared] if len(report.names) > 1 else [OVERALL]
            conditions += [self._holds_up(report, name) for name in names]
        return GateResult(conditions)

    def enforce(self, report: Report) -> None:
        """Raise `GateFailed`, with the worst cases, unless the run passes."""
        __tracebackhide__ = True
        if result := self.check(report):
            return
        lines = [
            f"  {r.id}: {shorten(r.input, 80)!r} gave {shorten(r.output, 80)!r}. {r.explanation}"
            for r in report.failures[:_CASES_SHOWN]
        ]
        raise GateFailed("\n".join([repr(result), *lines]))

    def change(self, report: Report, metric: str = OVERALL) -> Interval | None:
        """The change from the baseline, over the cases that both have; None without any."""
        before = self.baseline.by_case(metric) if self.baseline else {}
        changes = [now - before[id] for id, now in report.by_case(metric).items() if id in before]
        return mean_interval(changes, self.confidence) if changes else None

    def _holds_up(self, report: Report, metric: str) -> Condition:
        name = f"{metric} against the baseline"
        change = self.change(report, metric)
        if change is None:
            return Condition(name, False, f"{metric} has no case in common with the baseline.")
        detail = (
            f"{metric} changed by {change.mean:+.3f} from the baseline "
            f"({self.confidence:.0%} interval {change.low:+.3f} to {change.high:+.3f})."
        )
        return Condition(name, change.high >= -self.tolerance - ROUNDING, detail)


def _reaches(report: Report, name: str, least: float) -> Condition:
    if name != OVERALL and name not in report.names:
        detail = f"Nothing scored {name}. The metrics are: {', '.join(report.names)}."
        return Condition(name, False, detail)
    mean = report.mean(name)
    detail = f"{name} is {mean:.4g}, and must be at least {least:g}."
    return Condition(name, mean >= least - ROUNDING, detail)
