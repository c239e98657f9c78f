"""Evaluators of what was retrieved. A document counts once, at the rank of its best passage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from retinue.quality.scoring import BuiltIn, Trial


@dataclass(frozen=True)
class _AtRank(BuiltIn):
    k: int = 10

    def __call__(self, trial: Trial) -> float | None:
        if trial.case.relevant is None:
            return None
        grades = {name: grade for name, grade in trial.case.relevant.items() if grade > 0}
        ranking = list(dict.fromkeys(hit.document_id for hit in trial.sources))[: self.k]
        found = [grades.get(name, 0.0) for name in ranking]
        return self.measure(found, sorted(grades.values(), reverse=True)) if grades else 0.0

    def measure(self, found: list[float], best: list[float]) -> float:
        """The score, from the grades of what was found and of everything relevant."""
        raise NotImplementedError


def deepest_rank(evaluators: Iterable[object]) -> int:
    """How many documents these evaluators look at."""
    return max((each.k for each in evaluators if isinstance(each, _AtRank)), default=0)


class Recall(_AtRank):
    """Scores the share of the relevant documents that are among the first `k` results."""

    def measure(self, found: list[float], best: list[float]) -> float:
        return sum(map(bool, found)) / len(best)


class MRR(_AtRank):
    """Scores retrieval by reciprocal rank: one over the rank of the first relevant document."""

    def measure(self, found: list[float], best: list[float]) -> float:
        return next((1 / rank for rank, grade in enumerate(found, 1) if grade), 0.0)


class NDCG(_AtRank):
    """Scores retrieval by normalised discounted cumulative gain, with grades as the gains."""

    def measure(self, found: list[float], best: list[float]) -> float:
        return min(_gain(found) / _gain(best[: self.k]), 1.0)


def _gain(grades: Iterable[float]) -> float:
    return math.fsum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades, 1))
