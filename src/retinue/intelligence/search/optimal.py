"""Optimal search by A*. A state's bound is computed only until another state looks better."""

from heapq import heappop, heappush

from retinue._support.bits import members
from retinue.intelligence.search.greedy import Search
from retinue.intelligence.search.landmarks import DeadEnd, Landmark, LandmarkCuts
from retinue.intelligence.search.problem import Problem

_NO_STEP = -1
_NEVER = -1


def optimal_search(problem: Problem) -> Search:
    """A cheapest plan."""
    cutter = LandmarkCuts(problem)
    costs, steps = cutter.costs, problem.steps
    # By state: the cost of the best path to it, the state before, and the operator between.
    best: dict[int, tuple[int, int, int]] = {problem.start: (0, 0, _NO_STEP)}
    # The bound, minus the cost so far, a tie-break, the state, landmarks, and a step since them.
    queue: list[tuple[int, int, int, int, tuple[Landmark, ...], int]] = []
    heappush(queue, (0, 0, 0, problem.start, (), _NO_STEP))
    order = 0
    while queue:
        bound, negated, _, state, landmarks, step = heappop(queue)
        spent = -negated
        if best[state][0] != spent:
            continue
        if not problem.goal & ~state:
            return _path(best, state)
        yield len(best)
        landmarks = tuple([mark for mark in landmarks if step not in mark.operators])
        estimate = spent + sum([mark.cost for mark in landmarks])
        try:
            for landmark in cutter.further(state, landmarks):
                landmarks += (landmark,)
                estimate += landmark.cost
                if estimate > bound and queue and estimate > queue[0][0]:
                    heappush(queue, (estimate, negated, order, state, landmarks, _NO_STEP))
                    break
                yield len(best)
            else:
                for op in reversed(members(problem.applicable(state))):
                    child = state & steps[op].keeps | steps[op].adds
                    cost = spent + costs[op]
                    if child not in best or cost < best[child][0]:
                        best[child] = (cost, state, op)
                        paid = sum([mark.cost for mark in landmarks if op in mark.operators])
                        order -= 1
                        child_bound = max(bound, estimate + costs[op] - paid)
                        heappush(queue, (child_bound, -cost, order, child, landmarks, op))
        except DeadEnd:
            best[state] = (_NEVER, 0, _NO_STEP)
    return None


def _path(best: dict[int, tuple[int, int, int]], state: int) -> list[int]:
    backwards = []
    while (entry := best[state])[2] != _NO_STEP:
        _, state, op = entry
        backwards.append(op)
    return backwards[::-1]
