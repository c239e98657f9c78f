"""What an agent remembers from one conversation to the next."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names

if TYPE_CHECKING:
    from retinue.core.memory.long_term import MAX_NOTE_CHARACTERS
    from retinue.core.memory.notes import notes_for
    from retinue.core.memory.ranking import Ranker, SharedWords, default_ranker, rank
else:
    # Any thread may be the first to import one of these modules, so the package imports none.
    __getattr__ = lazy_names(
        __name__,
        {
            "long_term": "MAX_NOTE_CHARACTERS",
            "notes": "notes_for",
            "ranking": "Ranker SharedWords default_ranker rank",
        },
    )

__all__ = ["MAX_NOTE_CHARACTERS", "Ranker", "SharedWords", "default_ranker", "notes_for", "rank"]
