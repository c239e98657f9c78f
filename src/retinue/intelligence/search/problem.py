"""A planning problem in the form that search works on: sets of facts or operators are bit sets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import compress, repeat
from operator import and_, attrgetter, or_

from msgspec import Struct

from retinue._support.bits import members
from retinue.intelligence.search.operators import Facts, Operator

ALWAYS = 0
"""A fact that holds in every state, so that each operator needs at least one."""

_ZEROS = bytes.maketrans(b"01", b"\1\0")


class Step(Struct, eq=False, gc=False):
    """An operator's number and its facts. It leads from a state to `state & keeps | adds`."""

    op: int
    needs: int
    adds: int
    keeps: int


class Steps(dict[int, Step]):
    """Each operator's `Step`, made on first use, since a search looks at few of them."""

    def __init__(self, operators: Sequence[Operator], bits: dict[str, int]) -> None:
        self._operators = operators
        self._bits = bits

    def __missing__(self, op: int) -> Step:
        operator, bits = self._operators[op], self._bits
        needs, adds, removes = 1 << ALWAYS, 0, 0
        for fact in operator.needs:
            needs |= bits.get(fact, 0)
        for fact in operator.adds:
            adds |= bits.get(fact, 0)
        for fact in operator.removes:
            removes |= bits.get(fact, 0)
        self[op] = found = Step(op, needs, adds, ~removes | adds)
        return found


class Problem:
    """Only the facts, and the `useful` operators, that can matter for the goal.

    Operators are numbered from the cheapest. `consumers` and `achievers` go by fact.
    """

    def __init__(self, state: Facts, goal: Facts, operators: Sequence[Operator]) -> None:
        self.operators = sorted(operators, key=attrgetter("cost"))
        consumers: defaultdict[str, int] = defaultdict(int)
        achievers: defaultdict[str, int] = defaultdict(int)
        bit = 1
        for operator in self.operators:
            for fact in operator.needs:
                consumers[fact] |= bit
            for fact in operator.adds:
                achievers[fact] |= bit
            bit += bit
        self.useful, facts = _relevant(state, goal, self.operators, consumers, achievers)
        self.size = len(facts) + 1
        self.consumers = [0, *map(consumers.__getitem__, facts)]
        self.achievers = [0, *map(achievers.__getitem__, facts)]
        self._bits = [1 << number for number in range(self.size)]
        bits = dict(zip(facts, self._bits[1:], strict=True))
        self.start = sum(map(bits.get, state, repeat(0)), 1 << ALWAYS)
        self.goal = sum(map(bits.get, goal, repeat(0)))
        self.steps = Steps(self.operators, bits)

    def applicable(self, state: int) -> int:
        """The operators whose needs hold."""
        absent = bin(state | 1 << self.size)[:2:-1].encode().translate(_ZEROS)
        return self.useful & ~reduce(or_, compress(self.consumers, absent), 0)

    def added_by(self, ops: int) -> int:
        """The facts that any of these operators adds."""
        return sum(compress(self._bits, map(and_, self.achievers, repeat(ops))))

    def whole_costs(self) -> list[int]:
        """The costs on a scale of whole numbers, so that sums and comparisons are exact."""
        exact = {cost: Fraction(str(cost + 0)) for cost in {op.cost for op in self.operators}}
        scale = math.lcm(*[cost.denominator for cost in exact.values()])
        scaled = {cost: int(fraction * scale) for cost, fraction in exact.items()}
        return [scaled[operator.cost] for operator in self.operators]


def _relevant(
    state: Facts,
    goal: Facts,
    operators: Sequence[Operator],
    consumers: defaultdict[str, int],
    achievers: defaultdict[str, int],
) -> tuple[int, list[str]]:
    """The operators that lead towards the goal, and the changing facts that they need."""
    constant = state.difference(*[operator.removes for operator in operators])
    undecided = consumers.keys() - constant
    impossible = _union(consumers, undecided.difference(achievers, state))
    chosen = impossible
    wanted = set(goal - constant)
    facts: list[str] = []
    while wanted:
        facts += wanted
        undecided -= wanted
        found = _union(achievers, wanted) & ~chosen
        chosen |= found
        if found.bit_count() * 5 < len(undecided):
            wanted = undecided & set().union(*[operators[op].needs for op in members(found)])
        else:
            wanted = {fact for fact in undecided if consumers[fact] & found}
    # Sets come in another order in each process, and plans should not.
    return chosen ^ impossible, sorted(facts)


def _union(by_fact: defaultdict[str, int], facts: Iterable[str]) -> int:
    return reduce(or_, map(by_fact.__getitem__, facts), 0)
