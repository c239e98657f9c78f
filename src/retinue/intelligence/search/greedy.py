"""Fast search: greedy best-first on relaxed plans, which it also tries to follow."""

from collections.abc import Generator, Sequence
from heapq import heappop, heappush
from typing import TypeAlias

from retinue._support.bits import members
from retinue.intelligence.search.problem import Problem, Step
from retinue.intelligence.search.relaxation import follow, relaxed_plan

Search: TypeAlias = Generator[int, None, list[int] | None]
"""Yields the number of states that it keeps, after each bit of work, and returns the plan."""

# The parent's distance, a tie-break, the state, its parent, and the steps between them.
_Entry: TypeAlias = tuple[int, int, int, int, Sequence[Step]]

_BOOST = 100
_LONGEST_TO_TIDY = 1_000


def greedy_search(problem: Problem) -> Search:
    """Any plan. States are rated only when their turn comes, and helpful steps go first.

    `helpful` has the states that relaxed plans lead to. Every other step is put off: its parent
    waits in `unexpanded`, and only then do its children join `rest`. The two kinds take turns,
    except that progress earns the helpful ones `credit`.
    """
    goal = problem.goal
    came_from: dict[int, tuple[int, Sequence[Step]]] = {}
    facts_seen: dict[tuple[int, int], int] = {}
    helpful: list[_Entry] = [(0, 0, problem.start, 0, ())]
    unexpanded: list[tuple[int, int, int]] = []
    rest: list[_Entry] = []
    best = len(problem.operators) + 1
    credit = order = 0
    while helpful or rest or unexpanded:
        credit -= 1
        if helpful and (credit > 0 or credit % 2 or not (rest or unexpanded)):
            _, _, state, parent, steps = heappop(helpful)
        elif unexpanded and not (rest and rest[0][0] <= unexpanded[0][0]):
            distance, _, parent = heappop(unexpanded)
            for op in reversed(members(problem.applicable(parent))):
                order += 1
                step = problem.steps[op]
                child = parent & step.keeps | step.adds
                if child not in came_from:
                    heappush(rest, (distance, order, child, parent, (step,)))
            continue
        else:
            _, _, state, parent, steps = heappop(rest)
        if state in came_from:
            continue
        came_from[state] = (parent, steps)
        if not goal & ~state:
            return without_detours(problem, _path(came_from, state))
        yield len(came_from) + len(rest) + len(helpful)
        relaxed = relaxed_plan(problem, state)
        if relaxed is None:
            continue
        distance = len(relaxed)
        if distance < best:
            best, credit = distance, max(credit, 0) + _BOOST
        plateau = (distance, (goal & state).bit_count())
        known = facts_seen.get(plateau, 0)
        facts_seen[plateau] = known | state
        if not state & ~known:
            # Putting off a state that shows no new fact gets the search off a plateau.
            distance += len(problem.operators)
        ahead, taken = follow(problem, state, relaxed)
        if not goal & ~ahead:
            return without_detours(problem, _path(came_from, state) + taken)
        order += 1
        if len(taken) > 1:
            heappush(helpful, (distance - 1, order, ahead, state, taken))
        heappush(unexpanded, (distance, order, state))
        for step in relaxed:
            if step.needs & state == step.needs:
                order += 1
                child = state & step.keeps | step.adds
                heappush(helpful, (distance, order, child, state, (step,)))
    return None


def _path(came_from: dict[int, tuple[int, Sequence[Step]]], state: int) -> list[Step]:
    backwards: list[Step] = []
    while state:
        state, steps = came_from[state]
        backwards += reversed(steps)
    return backwards[::-1]


def without_detours(problem: Problem, steps: list[Step]) -> list[int]:
    """Drop each step that the goal can do without, along with those that depended on it."""
    essential = _essential(problem, steps)
    state = problem.start
    position = 0
    while position < len(steps) <= _LONGEST_TO_TIDY:
        doubted = steps[position]
        if doubted.op not in essential:
            trial, remaining = state, []
            for step in steps[position + 1 :]:
                if step.needs & trial == step.needs:
                    trial = trial & step.keeps | step.adds
                    remaining.append(step)
            if not problem.goal & ~trial:
                steps[position:] = remaining
                continue
        state = state & doubted.keeps | doubted.adds
        position += 1
    return [step.op for step in steps]


def _essential(problem: Problem, steps: list[Step]) -> set[int]:
    """Operators that are the only source of a fact which the goal cannot do without."""
    once, twice = problem.start, 0
    for step in steps:
        twice |= once & step.adds
        once |= step.adds
    found = set()
    wanted = problem.goal
    for step in reversed(steps):
        if step.adds & wanted & ~twice:
            found.add(step.op)
            wanted |= step.needs
    return found
