"""The results of a run. Their JSON form is the saved baseline."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import field

from retinue import ConfigurationError
from retinue._support.decoding import FilePath, read_text
from retinue.core.text import encode_json
from retinue.core.tools import Returnable
from retinue.quality.scoring import Call, Score

FORMAT = 1
OVERALL = "score"
ROUNDING = 1e-9
"""Means that differ by no more than this are equal."""


class Result(Returnable, frozen=True, omit_defaults=True):
    """One attempt at a case. With `error`, the attempt failed and every score is 0."""

    id: str
    input: str
    score: float
    scores: dict[str, Score]
    expected: str | None = None
    output: str = ""
    calls: list[Call] = field(default_factory=list)
    error: str = ""
    repeat: int = 0
    seconds: float = 0.0
    tokens: int = 0
    cost: float | None = None
    not_run: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        """Its case's id and, after the first attempt, its number."""
        return f"{self.id} #{self.repeat + 1}" if self.repeat else self.id

    @property
    def passed(self) -> bool:
        """Whether every evaluator gave full marks."""
        return self.score >= 1

    @property
    def errored(self) -> bool:
        """Whether the attempt, or an evaluator, failed to run."""
        return bool(self.error) or any(score.error for score in self.scores.values())

    @property
    def explanation(self) -> str:
        """Why it lost marks."""
        lost = [f"{n}: {s.reason}" for n, s in self.scores.items() if s.reason and s.value < 1]
        if self.not_run and not self.passed:
            lost.append(
                f"Not run: {', '.join(self.not_run)}. An evaluation runs only the tools that have "
                'effect="read" and need no approval. See `allow` and `stubs`.'
            )
        return self.error or "\n".join(lost)


class Report(Returnable, frozen=True):
    """Every result of a run, in the order of its data set."""

    name: str
    results: list[Result]
    seconds: float = 0.0
    format: int = FORMAT

    @property
    def score(self) -> float:
        """The mean of all cases' scores; 0 if there are none."""
        return self.mean(OVERALL)

    @property
    def names(self) -> list[str]:
        """The evaluators that scored any case."""
        return list({name: None for result in self.results for name in result.scores})

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each evaluator."""
        return {name: self.mean(name) for name in self.names}

    @property
    def errors(self) -> int:
        """How many attempts, or their evaluators, failed to run."""
        return sum(result.errored for result in self.results)

    @property
    def cost(self) -> float | None:
        """What the agent spent, in US dollars, or None if a price is unknown."""
        costs = [result.cost for result in self.results if result.tokens]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def failures(self) -> list[Result]:
        """The attempts that lost marks, the worst first."""
        return sorted((r for r in self.results if not r.passed), key=lambda result: result.score)

    def by_case(self, metric: str = OVERALL) -> dict[str, float]:
        """Each case's score, as the mean of its repeats."""
        values: defaultdict[str, list[float]] = defaultdict(list)
        for result in self.results:
            if metric == OVERALL:
                values[result.id].append(result.score)
            elif metric in result.scores:
                values[result.id].append(result.scores[metric].value)
        return {name: fmean(scores) for name, scores in values.items()}

    def mean(self, metric: str) -> float:
        """The mean over the cases that an evaluator scored."""
        return fmean(self.by_case(metric).values() or [0.0])

    def json(self) -> str:
        """The report as JSON, with its means first."""
        summary = {"score": self.score, "metrics": self.metrics, "errors": self.errors}
        data = encode_json({**summary, **msgspec.structs.asdict(self)})
        return msgspec.json.format(data).decode()

    def save(self, path: FilePath) -> None:
        """Write the report as JSON, for `load` or as a baseline."""
        write_file(path, self.json() + "\n")

    @classmethod
    def load(cls, path: FilePath) -> "Report":
        """Read what `save` wrote."""
        try:
            report = msgspec.json.decode(read_text(path), type=cls)
        except ValueError as error:
            raise ConfigurationError(f"{path} is not an evaluation report: {error}.") from None
        if report.format > FORMAT:
            raise ConfigurationError(f"A later Retinue wrote {path}. Upgrade to read it.")
        return report


def write_file(path: FilePath, text: str) -> None:
    """Write text, making its folder if need be."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise ConfigurationError(f"Cannot write {path}: {error.strerror}.") from error
