"""Ranked pairs, under every order in which equal margins could be locked in.

A ranking is a possible outcome exactly if each defeat that it overrules is answered by a chain of
wins, all as large, that runs down the ranking from the loser to the winner (Zavist and Tideman).
So this settles the pairs that every such ranking agrees on, and then builds one from the top.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from retinue import LimitExceeded
from retinue._support.bits import members
from retinue.coordination.voting.pairwise import Margins

# Finding every winner is NP-hard, so the links of chains that are followed are bounded.
MAX_EFFORT = 10_000_000

# A set of candidates, with a bit for each.
Bits: TypeAlias = int


class _RequiredChains(NamedTuple):
    """The `rivals` beat a placed candidate by `margin`, so a chain of wins must reach each."""

    margin: int
    reached: Bits
    rivals: Bits


class _Order:
    """For each candidate, those who must stand above it and below it."""

    def __init__(self, above: list[Bits], below: list[Bits]) -> None:
        self.above = list(above)
        self.below = list(below)

    def lock(self, winner: int, loser: int) -> None:
        upper, lower = self.above[winner] | 1 << winner, self.below[loser] | 1 << loser
        rising, sinking = upper & ~self.above[loser], lower & ~self.below[winner]
        for candidate in members(rising):
            self.below[candidate] |= lower
        for candidate in members(sinking):
            self.above[candidate] |= upper


def ranked_pairs(margins: Margins) -> list[int]:
    """1 for each candidate that some order of equal margins makes the winner, and else 0."""
    size = len(margins)
    beats_all = [int(sum(margin > 0 for margin in row) == size - 1) for row in margins]
    if any(beats_all):
        return beats_all
    search = _Search(margins)
    order = _Order([0] * size, [0] * size)
    search.settle(order)
    winners = [candidate for candidate in range(size) if not order.above[candidate]]
    if len(winners) > 1:
        search.effort_left = MAX_EFFORT
        winners = [hopeful for hopeful in winners if search.can_win(hopeful, order)]
    return [int(candidate in winners) for candidate in range(size)]


class _Search:
    def __init__(self, margins: Margins) -> None:
        self._everyone = (1 << len(margins)) - 1
        self.effort_left = math.inf
        wins = [(m, a, b) for a, row in enumerate(margins) for b, m in enumerate(row) if m > 0]
        self._wins = sorted(wins, reverse=True)
        self._rivals: list[dict[int, Bits]] = [{} for _ in margins]
        for margin, winner, loser in wins:
            self._rivals[loser][margin] = self._rivals[loser].get(margin, 0) | 1 << winner
        self._sorted = [sorted(row) for row in margins]
        self._beaten = []
        for row in margins:
            widest_first = sorted(range(len(row)), key=row.__getitem__, reverse=True)
            self._beaten.append([*accumulate((1 << c for c in widest_first), initial=0)][::-1])

    def settle(self, order: _Order, *, checking: bool = False) -> bool:
        """Lock each win that no chain could overrule. False if the order overrules one already."""
        has_changed = True
        while has_changed:
            has_changed = False
            for margin, winner, loser in self._wins:
                is_overruled = order.above[winner] >> loser & 1
                if order.below[winner] >> loser & 1 or (is_overruled and not checking):
                    continue
                between = ~(order.above[loser] | order.below[winner])
                if not self._can_pay(
                    _RequiredChains(margin, 1 << loser, 1 << winner), between, order
                ):
                    if is_overruled:
                        return False
                    order.lock(winner, loser)
                    has_changed = True
        return True

    def can_win(self, hopeful: int, known: _Order) -> bool:
        """Whether this candidate comes first in some ranking that the method could give."""
        order = _Order(known.above, known.below)
        for other in members(self._everyone ^ 1 << hopeful):
            order.lock(hopeful, other)
        if not self.settle(order, checking=True):
            return False
        waiting = self._placements(self._everyone, frozenset(), order)
        seen = set()
        while waiting:
            left, debts = state = waiting.pop()
            if not debts:
                # Any outcome among those who are left completes the ranking.
                return True
            if state not in seen:
                seen.add(state)
                waiting += self._placements(left, debts, order)
        return False

    def _placements(
        self, left: Bits, debts: frozenset[_RequiredChains], order: _Order
    ) -> list[tuple[Bits, frozenset[_RequiredChains]]]:
        """Who is left and what is owed after each possible next candidate, the best last."""
        ready = left
        for debt in debts:
            ready &= ~debt.rivals
        candidates = [c for c in members(ready) if not order.above[c] & left]
        # No later chain can lead to an unbeaten candidate, so nothing is gained by its waiting.
        unbeaten = [c for c in candidates if not sum(self._rivals[c].values()) & left]
        states = []
        for candidate in unbeaten[:1] or candidates:
            rest = left ^ 1 << candidate
            owed = frozenset(self._debts_after(candidate, rest, debts, order))
            if all(self._can_pay(debt, rest, order) for debt in owed):
                states.append((rest, owed))
        return sorted(states, key=lambda state: -sum(d.rivals.bit_count() for d in state[1]))

    def _debts_after(
        self, placed: int, left: Bits, debts: frozenset[_RequiredChains], order: _Order
    ) -> Iterator[_RequiredChains]:
        own = (
            _RequiredChains(m, 1 << placed, rivals & left)
            for m, rivals in self._rivals[placed].items()
        )
        for margin, reached, rivals in (*debts, *own):
            if reached >> placed & 1:
                reached = (reached | self._links(placed, margin, order)) & left
            if rivals & ~reached:
                yield _RequiredChains(margin, reached, rivals & ~reached)

    def _can_pay(self, debt: _RequiredChains, among: Bits, order: _Order) -> bool:
        margin, reached, rivals = debt
        open_ends = reached
        while open_ends and rivals & ~reached:
            last = open_ends.bit_length() - 1
            new = self._links(last, margin, order) & among & ~reached
            reached |= new
            open_ends = open_ends ^ 1 << last | new
        return not rivals & ~reached

    def _links(self, candidate: int, margin: int, order: _Order) -> Bits:
        """The candidates that this one beats by at least `margin`, and may be ranked above."""
        self.effort_left -= 1
        if self.effort_left < 0:
            raise LimitExceeded(
                "Ranked pairs has too many equal margins here to follow every way of breaking "
                "their ties. Use 'schulze', which has no such limit.",
                "ranked pairs",
            )
        beaten = self._beaten[candidate][bisect_left(self._sorted[candidate], margin)]
        return beaten & ~order.above[candidate]
