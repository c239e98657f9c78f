"""Finding the conversations in which a message holds a text.

The terms of a conversation are short hashes of all the three-character sequences in its messages.
So an index finds any part of a word, in any script, and holds no text. It only narrows the search:
each conversation that it names is then read, to see whether it really holds the text.
"""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from msgspec import structs

from retinue._support.locks import KeyedLock
from retinue._support.runtime import run_all
from retinue.core.journal.history import read_history
from retinue.core.journal.listing import summaries
from retinue.core.stores.protocol import (
    ConversationInfo,
    ConversationKey,
    Indexed,
    SearchIndex,
    Selection,
    Store,
)
from retinue.core.text import exact_bytes

_BATCH = 200
_READS_AT_ONCE = 10
_QUERY_TERMS = 16
_SLICE = 20_000

_indexing = KeyedLock()


async def search(store: Store, selection: Selection, text: str) -> list[ConversationInfo]:
    """See `Archive.search`."""
    wanted = text.casefold()
    index: SearchIndex | None = getattr(store, "index", None)
    terms = (await _terms([wanted]))[:_QUERY_TERMS]
    if index is None or not terms:
        return await _holding(store, _listed(store, selection), wanted, selection.limit)
    found = []
    for agent in await index.agents() if selection.agent is None else [selection.agent]:
        await _catch_up(store, index, agent)
        candidates = _matching(index, structs.replace(selection, agent=agent), terms)
        found += await _holding(store, candidates, wanted, selection.limit)
    return sorted(found, key=lambda info: info.updated_at, reverse=True)[: selection.limit]


async def _holding(
    store: Store, batches: AsyncGenerator[list[ConversationInfo], None], text: str, limit: int
) -> list[ConversationInfo]:
    found: dict[ConversationKey, ConversationInfo] = {}
    async with aclosing(batches):
        async for batch in batches:
            for info, texts in zip(batch, await _texts_of(store, batch), strict=True):
                if any(text in each for each in texts):
                    found[info.key] = info
            if len(found) >= limit:
                break
    return list(found.values())[:limit]


async def _listed(
    store: Store, selection: Selection
) -> AsyncGenerator[list[ConversationInfo], None]:
    async with aclosing(summaries(store, selection)) as conversations:
        async for listed, _ in conversations:
            yield [ConversationInfo(listed.key, listed.status, listed.held, listed.updated_at)]


async def _matching(
    index: SearchIndex, selection: Selection, terms: list[str]
) -> AsyncGenerator[list[ConversationInfo], None]:
    while batch := await index.matches(selection, terms):
        yield batch
        if len(batch) < selection.limit:
            return
        offset, limit = selection.offset + len(batch), min(selection.limit * 2, _BATCH)
        selection = structs.replace(selection, offset=offset, limit=limit)


async def _catch_up(store: Store, index: SearchIndex, agent: str) -> None:
    """Index what has changed. Searches that come together do that once."""
    async with _indexing.holding((id(store), agent)):
        while stale := await index.stale(agent, _BATCH):
            indexed = []
            for start in range(0, len(stale), _READS_AT_ONCE):
                some = stale[start : start + _READS_AT_ONCE]
                for info, texts in zip(some, await _texts_of(store, some), strict=True):
                    indexed.append(Indexed(info.key, info.updated_at, await _terms(texts)))
            await index.put(indexed)
            if len(stale) < _BATCH:
                # A busy store always has more, and what changes during a search may be missed.
                return


async def _texts_of(store: Store, infos: list[ConversationInfo]) -> list[list[str]]:
    histories = await run_all(read_history(store, info.key) for info in infos)
    return [[message.text.casefold() for message in history.messages] for history in histories]


async def _terms(texts: Iterable[str]) -> list[str]:
    """There are at most 65,536, which any database can keep for one row."""
    whole = "\n".join(texts)
    sequences: set[str] = set()
    for start in range(0, len(whole), _SLICE):
        if start:
            await asyncio.sleep(0)
        part = whole[start : start + _SLICE + 2]
        sequences.update(map("".join, zip(part, part[1:], part[2:], strict=False)))
    return sorted({f"{zlib.crc32(exact_bytes(each)) & 0xFFFF:x}" for each in sequences})
