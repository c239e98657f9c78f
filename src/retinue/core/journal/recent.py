"""The histories of long conversations that were read lately.

A screen reads a conversation several times: its messages, its timeline, and then earlier pages. So
the fold of a long journal is kept, and the next reader adds only the entries that have come since.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from retinue._support.locks import KeyedLock
from retinue._support.lru import SizedCache
from retinue._support.resilience import Slots
from retinue.core.journal.history import History, read_history
from retinue.core.stores.protocol import ConversationKey, InboxStore, Store

CACHED_BYTES = 16 * 2**20
_LONG = 200

_histories = SizedCache[tuple[int, ConversationKey], History](CACHED_BYTES, keeps_one=True)
_readers = KeyedLock()
# A fold takes several times its journal's size in memory, and more of them would be no quicker.
_long_folds = Slots(2)


@asynccontextmanager
async def recent_history(store: Store, key: ConversationKey) -> AsyncIterator[History]:
    """A conversation's history as it is now. It is lent for the block, and must not be changed."""
    inbox: InboxStore | None = getattr(store, "inbox", None)
    if inbox is None or not store.durable:
        yield await read_history(store, key)
        return
    slot = (id(store), key)
    async with _readers.holding(slot):
        history = await _brought_up_to_date(inbox, key, _histories.take(slot) or History(key))
        try:
            yield history
        finally:
            if history.position >= _LONG:
                _histories.keep(slot, history, history.size)


async def _brought_up_to_date(inbox: InboxStore, key: ConversationKey, known: History) -> History:
    now = (await inbox.cursors([key])).get(key)
    if now == known.cursor:
        return known
    if now is None:
        return History(key)
    is_long = now.head - (known.position if now.nonce == known.nonce else 0) >= _LONG
    async with _long_folds if is_long else nullcontext():
        log = await inbox.read_after(key, known.cursor)
        if log is None:
            return History(key)
        history = known if log.continues else History(key, log.cursor.nonce)
        await history.extend(log.entries)
    return history


def forget_history(store: Store, key: ConversationKey) -> None:
    """Drop what this process keeps of a conversation that is being deleted."""
    _histories.take((id(store), key))
