"""The stored form of an entry: the JSON array `[format, Unix time, [fact, ...]]`.

An entry is committed whole or not at all. Large bytes are stored beside it, under their hash, and
are written before the entry that names them.
"""

import operator
import re
import time
from collections.abc import Iterable
from functools import cache, reduce
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from retinue._support.runtime import run_all
from retinue.core.data.messages import Blob, Message
from retinue.core.journal.facts import Fact
from retinue.core.journal.ledger import FACT_TYPES, Checkpoint, Ledger
from retinue.core.journal.migration import migrated
from retinue.core.stores.protocol import FORMAT, ConversationKey, Store, StoredRecord, check_format
from retinue.errors import ConfigurationError, StoreError

_BLOBS_AT_ONCE = 64
_CURRENT = b"[%d," % FORMAT
_VERSION = re.compile(rb"\[(\d{1,9}),")


class Entry(NamedTuple):
    """The facts of one append, and when it was made."""

    at: float
    facts: list[Fact]


def join_entry(encoded_facts: Iterable[bytes]) -> bytes:
    """One entry from facts that are already JSON."""
    seconds, milliseconds = divmod(int(time.time() * 1000), 1000)
    return b"[%d,%d.%03d,[%b]]" % (FORMAT, seconds, milliseconds, b",".join(encoded_facts))


@cache
def fact_type() -> Any:
    """The union of all facts, for decoding."""
    return reduce(operator.or_, FACT_TYPES)


@cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    any_fact: Any = fact_type()
    entry = tuple[int, float, list[any_fact]]
    return msgspec.json.Decoder(entry, dec_hook=lambda _, digest: Blob(digest))


def check_readable(fact: Fact, encoded: bytes) -> None:
    """Refuse a fact with a value of the wrong type, which would make its journal unreadable."""
    try:
        _decoder().decode(b"[0,0,[%b]]" % encoded)
    except (ValueError, RecursionError) as error:
        raise unstorable(type(fact).__name__, str(error).replace("$[2][0].", "")) from None


def unstorable(what: str, problem: str) -> ConfigurationError:
    """The error for a value that could be written, but not read back."""
    return ConfigurationError(f"A value has the wrong type to be stored in {what}: {problem}.")


def decode_entry(data: bytes, key: ConversationKey) -> Entry:
    """The inverse of `join_entry`. Blobs come back unloaded."""
    if not data.startswith(_CURRENT) and (version := _VERSION.match(data)):
        check_format(int(version[1]), f"The conversation {key.id!r}")
    try:
        written_in, at, facts = _decoder().decode(data)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"The journal of {key.id!r} is corrupt: {error}.") from error
    return Entry(at, migrated(written_in, facts))


def fold(ledger: Ledger, entries: Iterable[bytes], key: ConversationKey) -> Ledger:
    """Apply stored entries to a ledger."""
    facts = [fact for data in entries for fact in decode_entry(data, key).facts]
    # Facts that share an entry with a checkpoint may refer to entries that were not read.
    start = max((i for i, fact in enumerate(facts) if type(fact) is Checkpoint), default=0)
    for fact in facts[start:]:
        apply_stored(ledger, fact)
    return ledger


def apply_stored(ledger: Ledger, fact: Fact) -> None:
    """Apply a fact that was read back, and so may be damaged."""
    try:
        ledger.apply(fact)
    except (LookupError, ValueError, TypeError) as error:
        raise corrupt(fact) from error


def corrupt(fact: Fact) -> StoreError:
    """The error for a stored fact that refers to something which is not there."""
    return StoreError(f"A journal is corrupt: its {type(fact).__name__} fits no earlier fact.")


async def save_blobs(store: Store, key: ConversationKey, blobs: Iterable[Blob]) -> None:
    """Keep loaded blobs with a conversation, each once. Several at a time can share a commit."""
    records = [StoredRecord(f"blob/{blob.digest}", blob.data or b"", "blob") for blob in {*blobs}]
    writes = (store.write_record(key.namespace, record, "", None) for record in records)
    if not store.durable:
        for write in writes:
            await write
        return
    while batch := list(islice(writes, _BLOBS_AT_ONCE)):
        await run_all(batch)


async def copy_blobs(
    store: Store, source: ConversationKey, target: ConversationKey, digests: Iterable[str]
) -> None:
    """Give one conversation some blobs of another, with only a few in memory at a time."""
    wanted = map(Blob, {*digests})
    while batch := list(islice(wanted, _BLOBS_AT_ONCE)):
        for blob in batch:
            blob.data = await read_blob(store, source, blob)
        await save_blobs(store, target, batch)


async def read_blob(store: Store, key: ConversationKey, blob: Blob) -> bytes:
    """The bytes of one of a conversation's blobs."""
    if blob.data is not None:
        return blob.data
    record = await store.read_record(key.namespace, f"blob/{blob.digest}")
    if record is None:
        raise StoreError(f"The conversation {key.id!r} has lost its blob {blob.digest}.")
    return record.data


async def load_attachments(store: Store, key: ConversationKey, messages: Iterable[Message]) -> None:
    """Fill in the content of these messages' attachments. Equal ones share their bytes."""
    loaded: dict[Blob, bytes] = {}
    for message in messages:
        for attachment in message.attachments:
            if (blob := attachment.blob) is not None:
                if blob not in loaded:
                    loaded[blob] = await read_blob(store, key, blob)
                blob.data = loaded[blob]
