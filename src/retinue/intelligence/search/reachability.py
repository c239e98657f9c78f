"""What can never hold, found without searching."""

from collections import defaultdict
from collections.abc import Generator, Sequence

from retinue._support.bits import members
from retinue.intelligence.search.operators import Facts, Operator
from retinue.intelligence.search.problem import Problem


def reachable(state: Facts, operators: Sequence[Operator]) -> set[str]:
    """The facts that could hold if nothing were ever removed."""
    waiting = [len(operator.needs) for operator in operators]
    consumers = defaultdict(list)
    for index, operator in enumerate(operators):
        for fact in operator.needs:
            consumers[fact].append(index)
    reached = set(state).union(*[operator.adds for operator in operators if not operator.needs])
    queue = list(reached)
    for fact in queue:
        for index in consumers[fact]:
            waiting[index] -= 1
            if not waiting[index]:
                queue += set(operators[index].adds) - reached
                reached.update(operators[index].adds)
    return reached


def goals_can_coexist(problem: Problem) -> Generator[int, None, bool]:
    """False if two facts of the goal can never hold together (h²). It yields as a search does."""
    beside = [0] * problem.size
    reached = problem.start
    for fact in members(reached):
        beside[fact] = reached
    steps = [problem.steps[op] for op in reversed(members(problem.useful))]
    changed = True
    while changed:
        changed = False
        for step in steps:
            before = reached
            for fact in members(step.needs):
                before &= beside[fact]
            if step.needs & ~before:
                continue
            after = before & step.keeps | step.adds
            reached |= after
            for fact in members(step.adds):
                for other in members(after & ~beside[fact]):
                    beside[fact] |= 1 << other
                    beside[other] |= 1 << fact
                    changed = True
            yield 0
        if not any(problem.goal & ~beside[fact] for fact in members(problem.goal)):
            return True
    return False
