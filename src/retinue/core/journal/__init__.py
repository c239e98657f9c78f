"""A conversation as an append-only log of facts."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names
from retinue.core.journal.facts import Began, Finished
from retinue.core.journal.history import read_history
from retinue.core.journal.ledger import CallRecord, Ledger, TurnRecord
from retinue.core.journal.listing import Listed, Page

if TYPE_CHECKING:
    from retinue.core.journal.timeline import Timeline, TimelineStep
else:
    __getattr__ = lazy_names(__name__, {"timeline": "Timeline TimelineStep"})

__all__ = [
    "Began",
    "CallRecord",
    "Finished",
    "Ledger",
    "Listed",
    "Page",
    "Timeline",
    "TimelineStep",
    "TurnRecord",
    "read_history",
]
