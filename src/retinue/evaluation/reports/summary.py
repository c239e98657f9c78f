"""What every form of a report says."""

import re
from collections import defaultdict
from statistics import fmean, median
from typing import NamedTuple

from retinue.evaluation.gates import Gate
from retinue.evaluation.intervals import Interval, mean_interval
from retinue.evaluation.results import OVERALL, ROUNDING, Report, Result

_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class Metric(NamedTuple):
    """One row of the summary."""

    name: str
    cases: int
    now: Interval
    before: float | None
    change: Interval | None


class Outcome(NamedTuple):
    """How one case did, over all its attempts, and how it did in the baseline if it was there."""

    attempts: list[Result]
    before: "Outcome | None" = None

    @property
    def worst(self) -> Result:
        """The attempt that stands for the case."""
        return min(self.attempts, key=lambda attempt: (attempt.score, not attempt.errored))

    @property
    def score(self) -> float:
        return fmean(attempt.score for attempt in self.attempts)

    @property
    def passed(self) -> bool:
        return all(attempt.passed for attempt in self.attempts)

    @property
    def errored(self) -> bool:
        return any(attempt.errored for attempt in self.attempts)

    @property
    def change(self) -> float:
        """The gain since the baseline. Means of more or fewer equal scores can differ by a hair."""
        gain = self.score - self.before.score if self.before else 0
        return gain if abs(gain) > ROUNDING else 0


def outcomes(report: Report, baseline: Report | None = None) -> list[Outcome]:
    """Each case once: the largest drops first, and then the lowest scores."""
    before = {id: Outcome(each) for id, each in _attempts(baseline).items()} if baseline else {}
    found = [Outcome(each, before.get(id)) for id, each in _attempts(report).items()]
    return sorted(found, key=lambda outcome: (min(outcome.change, 0), outcome.score))


def dropped(report: Report, baseline: Report | None) -> list[Outcome]:
    """The baseline's cases that this run lacks. No comparison covers them."""
    kept = {result.id for result in report.results}
    return [each for each in outcomes(baseline) if each.worst.id not in kept] if baseline else []


def _attempts(report: Report) -> dict[str, list[Result]]:
    by_case = defaultdict(list)
    for result in report.results:
        by_case[result.id].append(result)
    return by_case


def counted(count: int, noun: str) -> str:
    """Such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Text with its control characters spelled out, since terminals obey them and XML bans them."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def metrics(report: Report, gate: Gate) -> list[Metric]:
    """Each evaluator's mean, then the overall score."""
    rows = []
    for name in [*report.names, OVERALL]:
        scores = list(report.by_case(name).values())
        change = gate.change(report, name)
        before = gate.baseline.mean(name) if gate.baseline and change else None
        now = mean_interval(scores, gate.confidence, floor=0)
        rows.append(Metric(name, len(scores), now, before, change))
    return rows


def totals(report: Report) -> dict[str, str]:
    """The run in a few figures. A case has passed only if all its attempts have."""
    results, cases = report.results, outcomes(report)
    figures = {
        "passed": f"{sum(case.passed for case in cases):,} of {counted(len(cases), 'case')}",
        "errors": f"{sum(case.errored for case in cases):,}",
        "median time": f"{median([result.seconds for result in results] or [0]):.2f} s",
        "tokens": f"{sum(result.tokens for result in results):,}",
    }
    if len(results) > len(cases):
        figures["attempts"] = f"{len(results):,}"
    if report.cost:
        figures["cost"] = f"${report.cost:.4f}"
    if not_run := sorted({name for result in results for name in result.not_run}):
        figures["tools not run"] = " ".join(not_run)
    return figures


def describe_change(change: Interval | None) -> str:
    """A change with its interval."""
    return f"{change.mean:+.3f} ({change.low:+.3f} to {change.high:+.3f})" if change else ""
