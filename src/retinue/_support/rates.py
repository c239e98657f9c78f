"""Rate limits, for the tasks and threads of one process.

A limit is an allowance. Whatever is spent from it comes back at a known time, so a caller can be
told how long to wait. Keys that owe nothing are dropped, so memory follows the recent traffic.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from retinue._support.locks import KeyedLock

_FIRST_PRUNING = 1_000

_waiters = KeyedLock()


@dataclass(slots=True)
class Charge:
    """An amount that was spent, and the time at which it comes back."""

    amount: float
    returns_at: float


@dataclass(slots=True)
class _Account:
    charges: deque[Charge] = field(default_factory=deque)
    spent: float = 0


class RateLimiter:
    """Gives each key an allowance of `limit`, which takes `seconds` to come back.

    Args:
        gradual: The allowance comes back at a steady pace, as in a token bucket. Otherwise each
            charge comes back `seconds` after it was made, so no span of that length has more.
    """

    def __init__(self, limit: float, seconds: float, *, gradual: bool = False) -> None:
        self._limit = limit
        self._seconds = seconds
        self._gradual = gradual
        self._accounts: dict[Hashable, _Account] = {}
        self._prune_at = _FIRST_PRUNING
        self._lock = threading.Lock()

    def allows(self, key: Hashable = None, now: float | None = None) -> bool:
        """Count one event, unless it is one too many. `now` replaces the monotonic clock."""
        with self._lock:
            now = time.monotonic() if now is None else now
            if self._delay(key, 1, now):
                return False
            self._charge(key, 1, now)
            return True

    def delay(self, amount: float, key: Hashable = None) -> float:
        """Seconds until there may be room for an amount, or 0 if there is room now."""
        with self._lock:
            return self._delay(key, amount, time.monotonic())

    def spend(self, amount: float, key: Hashable = None) -> Charge:
        """Count an amount, whether or not there is room for it."""
        with self._lock:
            return self._charge(key, amount, time.monotonic())

    def correct(self, charge: Charge, amount: float) -> None:
        """Replace the estimate that was spent, under no key, by the real amount."""
        with self._lock:
            if charge.returns_at > time.monotonic():
                self._accounts[None].spent += amount - charge.amount
                charge.amount = amount

    def _delay(self, key: Hashable, amount: float, now: float) -> float:
        """An amount above the whole limit goes alone, since it would otherwise wait for ever."""
        account = self._accounts.get(key)
        if account is None:
            return 0
        while account.charges and account.charges[0].returns_at <= now:
            account.spent -= account.charges.popleft().amount
        if not account.charges or account.spent + amount <= self._limit:
            return 0
        return account.charges[0].returns_at - now

    def _charge(self, key: Hashable, amount: float, now: float) -> Charge:
        account = self._accounts.get(key) or self._open(key, now)
        returns_at = now + self._seconds
        if self._gradual:
            after = account.charges[-1].returns_at if account.charges else now
            returns_at = after + self._seconds * amount / max(self._limit, amount)
        account.charges.append(Charge(amount, returns_at))
        account.spent += amount
        return account.charges[-1]

    def _open(self, key: Hashable, now: float) -> _Account:
        if len(self._accounts) >= self._prune_at:
            self._accounts = {
                owner: account
                for owner, account in self._accounts.items()
                if account.charges and account.charges[-1].returns_at > now
            }
            self._prune_at = max(_FIRST_PRUNING, 2 * len(self._accounts))
        account = self._accounts[key] = _Account()
        return account


async def wait_to_spend(costs: Mapping[RateLimiter, float]) -> list[Charge]:
    """Spend from all these limiters at once, as soon as each has room. Callers keep their order."""
    async with _waiters.holding(tuple(costs)):
        while delay := max(limiter.delay(cost) for limiter, cost in costs.items()):  # noqa: ASYNC110
            await asyncio.sleep(delay)
        return [limiter.spend(cost) for limiter, cost in costs.items()]
