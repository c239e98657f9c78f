"""Lower bounds on the cost of a plan, by landmark cuts (LM-cut)."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

from retinue._support.bits import members
from retinue.intelligence.search.problem import ALWAYS, Problem


class Landmark(NamedTuple):
    """Every plan uses one of these operators. `cost` is the share of theirs that it claims."""

    operators: frozenset[int]
    cost: int


class DeadEnd(Exception):
    """No plan exists from a state, even if nothing were ever removed."""


class LandmarkCuts:
    """Finds landmarks. A state inherits its parent's, so usually few are left to find."""

    def __init__(self, problem: Problem) -> None:
        self.costs = problem.whole_costs()
        self._far = sum(self.costs) + 1
        self._achievers: list[list[int]] = [[] for _ in range(problem.size)]
        self._consumers: list[list[int]] = [[] for _ in range(problem.size)]
        self._adds: list[list[int]] = [[]] * len(self.costs)
        self._need_counts = [0] * len(self.costs)
        self._goals = members(problem.goal)[::-1]
        for op in reversed(members(problem.useful)):
            step = problem.steps[op]
            for fact in members(step.needs ^ 1 << ALWAYS) or [ALWAYS]:
                self._consumers[fact].append(op)
                self._need_counts[op] += 1
            self._adds[op] = members(step.adds)[::-1]
            for fact in self._adds[op]:
                self._achievers[fact].append(op)

    def further(self, state: int, known: tuple[Landmark, ...]) -> Iterator[Landmark]:
        """Further landmarks, found with the operators' costs that the known ones leave over."""
        costs = self.costs.copy()
        for operators, cost in known:
            for op in operators:
                costs[op] -= cost
        facts = members(state)
        while landmark := self._cut(facts, costs):
            yield landmark
            for op in landmark.operators:
                costs[op] -= landmark.cost

    def _cut(self, facts: list[int], costs: list[int]) -> Landmark | None:
        explored = self._explore(facts, costs)
        if explored is None:
            return None
        hardest_goal, hardest_need = explored
        zone = [hardest_goal]
        inside = {hardest_goal}
        entering = []
        for fact in zone:
            for op in self._achievers[fact]:
                need = hardest_need[op]
                if need is None or need in inside:
                    continue
                if costs[op]:
                    entering.append(op)
                else:
                    inside.add(need)
                    zone.append(need)
        cut = [op for op in entering if hardest_need[op] not in inside]
        return Landmark(frozenset(cut), min([costs[op] for op in cut]))

    def _explore(self, facts: list[int], costs: list[int]) -> tuple[int, list[int | None]] | None:
        """The costliest goal fact and each operator's costliest need (h-max), or None at 0."""
        consumers, adds = self._consumers, self._adds
        waiting = self._need_counts.copy()
        hardest_need: list[int | None] = [None] * len(costs)
        distance = [self._far] * len(consumers)
        for fact in facts:
            distance[fact] = 0
        buckets = {0: facts.copy()}
        levels = [0]
        while levels:
            level = heappop(levels)
            for fact in buckets[level]:
                if distance[fact] != level:
                    continue
                for op in consumers[fact]:
                    if waiting[op] > 1:
                        waiting[op] -= 1
                        continue
                    hardest_need[op] = fact
                    after = level + costs[op]
                    for added in adds[op]:
                        if after < distance[added]:
                            distance[added] = after
                            if after in buckets:
                                buckets[after].append(added)
                            else:
                                buckets[after] = [added]
                                heappush(levels, after)
            if not level and not any(map(distance.__getitem__, self._goals)):
                return None
        hardest_goal = max(self._goals, key=distance.__getitem__)
        if distance[hardest_goal] == self._far:
            raise DeadEnd
        return hardest_goal, hardest_need
