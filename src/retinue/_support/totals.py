"""Running totals under a limit, which processes share through a store.

An amount is held before it is spent, and settled afterwards. What is held counts as used, so
concurrent spenders cannot pass the limit together, and a crash never gives an amount back. Each
hold has an id, so holding or settling twice counts once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from retinue._support.locks import KeyedLock

_writers = KeyedLock()


class Records(Protocol):
    """What is needed of a store's records."""

    async def get(self, key: str) -> Any: ...

    async def update(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any: ...


@dataclass
class Total:
    """The total under one key. It is forgotten `ttl` seconds after its last change."""

    records: Records
    key: str
    ttl: float | None = None

    async def used(self, apart_from: str = "") -> int:
        """What is spent or held, apart from one hold."""
        record = await self.records.get(self.key)
        spent, held = _read(record.value if record else None)
        return spent + sum(held.values()) - held.get(apart_from, 0)

    async def hold(self, id: str, amount_for: Callable[[int], int]) -> None:
        """Set an amount aside. `amount_for` gives it from what others have used, or raises."""

        def change(total: Any) -> dict[str, Any]:
            spent, held = _read(total)
            held.pop(id, None)
            held[id] = amount_for(spent + sum(held.values()))
            return {"spent": spent, "held": held}

        await self._update(change)

    async def settle(self, id: str, amount: int | None = None) -> None:
        """End a hold, and count `amount` as spent. The default is all that was held."""

        def change(total: Any) -> dict[str, Any]:
            spent, held = _read(total)
            if (reserved := held.pop(id, None)) is not None:
                spent += reserved if amount is None else amount
            return {"spent": spent, "held": held}

        await self._update(change)

    async def _update(self, change: Callable[[Any], Any]) -> None:
        # Taking turns spares this process's own tasks from retrying against each other.
        async with _writers.holding(self.key):
            await self.records.update(self.key, change, ttl=self.ttl)


def _read(total: Any) -> tuple[int, dict[str, int]]:
    # Stores may also hold a budget's total as a bare number.
    return (total["spent"], total["held"]) if isinstance(total, dict) else (total or 0, {})
