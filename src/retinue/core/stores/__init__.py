"""Where journals and records are kept."""

from typing import TYPE_CHECKING

from retinue._support.lazy import lazy_names
from retinue.core.stores.memory import MemoryStore
from retinue.core.stores.opening import default_store, open_store
from retinue.core.stores.protocol import (
    HOLD_SECONDS,
    Append,
    ConversationInfo,
    ConversationKey,
    Cursor,
    Due,
    Hold,
    InboxChange,
    InboxStore,
    Indexed,
    Listing,
    Log,
    SearchIndex,
    Selection,
    Status,
    Store,
    StoredItem,
    StoredRecord,
    inbox_of,
)
from retinue.core.stores.records import Record
from retinue.core.stores.scratch import in_dry_run

if TYPE_CHECKING:
    from retinue.core.stores.chain import ChainBroken, HashChain, Seal
else:
    __getattr__ = lazy_names(__name__, {"chain": "ChainBroken HashChain Seal"})

__all__ = [
    "HOLD_SECONDS",
    "Append",
    "ChainBroken",
    "ConversationInfo",
    "ConversationKey",
    "Cursor",
    "Due",
    "HashChain",
    "Hold",
    "InboxChange",
    "InboxStore",
    "Indexed",
    "Listing",
    "Log",
    "MemoryStore",
    "Record",
    "Seal",
    "SearchIndex",
    "Selection",
    "Status",
    "Store",
    "StoredItem",
    "StoredRecord",
    "default_store",
    "in_dry_run",
    "inbox_of",
    "open_store",
]
