"""Plans that would work if nothing were ever removed (FF), and how far they really do (YAHSP)."""

from retinue._support.bits import lowest, members
from retinue.intelligence.search.problem import Problem, Step


def relaxed_plan(problem: Problem, state: int) -> list[Step] | None:
    """Operators that would reach the goal if nothing were ever removed, in a workable order."""
    layers = _layers(problem, state)
    if layers is None:
        return None
    achievers = problem.achievers
    steps = []
    wanted = problem.goal
    for before, ready in reversed(layers):
        while new := wanted & ~before:
            options = achievers[new.bit_length() - 1] & ready
            op = lowest(options)
            if options >> op > 1:
                # Prefer an operator that does not bring needs of its own.
                for fact in members(problem.steps[op].needs & ~(wanted | state)):
                    options = options & ~problem.consumers[fact] or options
                op = lowest(options)
            step = problem.steps[op]
            wanted = wanted ^ (new & step.adds) | step.needs
            steps.append(step)
    steps.reverse()
    return steps


def _layers(problem: Problem, reached: int) -> list[tuple[int, int]] | None:
    """Round by round until the goal: the facts so far, and the operators that they allow."""
    # Below so many new facts, trying their consumers is quicker than going through every fact.
    few = problem.size**2 // (30 * len(problem.operators) + 1)
    layers: list[tuple[int, int]] = []
    new = 0
    while problem.goal & ~reached:
        if layers and new.bit_count() < few:
            ready = added = 0
            for fact in members(new):
                for op in members(problem.consumers[fact] & problem.useful):
                    step = problem.steps[op]
                    if step.needs & reached == step.needs:
                        ready |= 1 << op
                        added |= step.adds
        else:
            ready = problem.applicable(reached)
            added = problem.added_by(ready)
        layers.append((reached, ready))
        new = added & ~reached
        if not new:
            return None
        reached |= new
    return layers


def follow(problem: Problem, state: int, relaxed: list[Step]) -> tuple[int, list[Step]]:
    """Take as many steps of a relaxed plan as really work, sparing what the others need."""
    steps = relaxed.copy()
    taken = []
    while steps:
        ready = [step for step in steps if step.needs & state == step.needs]
        if not ready:
            if _repair(problem, state, steps):
                continue
            break
        choice = ready[0] if len(ready) == 1 else _harmless(ready)
        state = state & choice.keeps | choice.adds
        steps.remove(choice)
        taken.append(choice)
    return state, taken


def _harmless(ready: list[Step]) -> Step:
    """The first step that removes nothing which another needs, or else the first of all."""
    for step in ready:
        lost = ~step.keeps
        for other in ready:
            if other.needs & lost and other is not step:
                break
        else:
            return step
    return ready[0]


def _repair(problem: Problem, state: int, steps: list[Step]) -> bool:
    """Swap a step that cannot be taken for one that can, and that adds a fact it was meant to."""
    wanted = problem.goal
    for step in steps:
        wanted |= step.needs
    wanted &= ~state
    ready = problem.applicable(state)
    for position, step in enumerate(steps):
        for fact in members(step.adds & wanted):
            if options := problem.achievers[fact] & ready:
                steps[position] = problem.steps[lowest(options)]
                return True
    return False
