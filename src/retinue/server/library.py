"""The documents that users give the server, each user's apart from the others'."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from retinue import ConfigurationError, Context, Hit, Records, Retrieval, Setup, User
from retinue._support.private import SECRET, has_secret_part
from retinue.core.knowledge import Searcher, search_all
from retinue.core.stores import Store
from retinue.core.text import digest, json_text
from retinue.server.errors import forbidden
from retinue.server.turns.address import Address, owner_prefix

if TYPE_CHECKING:
    from retinue.rag import KnowledgeBase

_EMBEDDER = "embedder"
_ELSEWHERE = "elsewhere"


class Shelf(NamedTuple):
    """Names a user's documents or, with no owner, those that the users of a tenant share."""

    tenant: str
    owner: str = ""

    @classmethod
    def of(cls, user: User) -> Shelf:
        """A user's own."""
        return cls(user.tenant, user.id)

    @property
    def scope(self) -> str:
        """Its name in the index."""
        return owner_prefix(self.owner, self.tenant) or "everyone"

    @property
    def mark(self) -> str:
        """The key of the record which says that it has been filled."""
        return digest(self.owner, self.tenant) if self.tenant else digest(self.owner)


class Library:
    """The documents that a server's users have uploaded.

    Each user has a private part of the index, called a shelf, and each tenant has a shared one. A
    served agent searches the caller's shelf and the shared one.

    Args:
        place: A `KnowledgeBase`, a folder or a `postgresql://` URL. The default is the store's
            database, or a folder beside its file.
        folders: Where on this machine an admin may have files indexed from.
    """

    _records: Records

    def __init__(
        self,
        place: KnowledgeBase | str | os.PathLike[str] | None = None,
        *,
        folders: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self._place = place
        self._is_beside_store = place is None
        folders = [folders] if isinstance(folders, str | os.PathLike) else folders
        self._folders = [Path(folder).expanduser().resolve() for folder in folders]
        for folder in self._folders:
            if not folder.is_dir():
                raise ConfigurationError(f"There is no folder {folder}.")
        self._knowledge: KnowledgeBase | None = None
        self._embedder: str | None = None
        self._opening = asyncio.Lock()

    def keep_with(self, store: Store) -> None:
        """Record in this store which shelves are filled, so that empty ones are not searched."""
        self._records = Records(store, "retinue.server.library")
        if self._place is None:
            file: Path | None = getattr(store, "path", None)
            self._place = file.with_suffix(".library") if file else getattr(store, "url", None)

    def attach(self, setup: Setup) -> None:
        searcher = Searcher(Retrieval(scope=_reader))
        searcher.add("library", _ReadableShelves(self))
        searcher.attach(setup)

    async def search(self, own: Shelf, query: str, k: int) -> Sequence[Hit]:
        """The best passages that a user may read: their own and the shared ones, in turn."""
        return (await search_all(await self.readable_with(own), query, k))[:k]

    async def readable_with(self, own: Shelf) -> dict[str, KnowledgeBase]:
        """A user's shelf and their tenant's, by owner, without any that has never been filled."""
        if self._knowledge is None and await self._records.get(_EMBEDDER) is None:
            return {}
        found = {shelf.owner: await self.filled(shelf) for shelf in (own, Shelf(own.tenant))}
        return {owner: documents for owner, documents in found.items() if documents is not None}

    async def filled(self, shelf: Shelf) -> KnowledgeBase | None:
        """A shelf's documents, unless it has never had any."""
        return await self._documents(shelf) if await self._records.get(shelf.mark) else None

    @asynccontextmanager
    async def filling(self, shelf: Shelf) -> AsyncIterator[KnowledgeBase]:
        """A shelf to add documents to. It is recorded as filled if the block succeeds."""
        yield await self._documents(shelf)
        await self._records.claim(_EMBEDDER, self._embedder)
        await self._records.put(shelf.mark, self._is_beside_store or _ELSEWHERE)

    async def _reachable(self, shelf: Shelf) -> KnowledgeBase | None:
        """`filled`, but an error if the documents are known to be in another place."""
        mark = await self._records.get(shelf.mark)
        if mark is not None and mark.value == _ELSEWHERE and self._is_beside_store:
            raise ConfigurationError(
                f"{shelf.owner} has documents in a server's library that is not beside the store. "
                "Use that Server's own method, or give the command its --library."
            )
        return await self.filled(shelf)

    async def export(self, shelf: Shelf) -> dict[str, list[str]]:
        """The passages of each document, by its name."""
        if (documents := await self._reachable(shelf)) is None:
            return {}
        return {info.id: await documents.passages(info.id) for info in await documents.list()}

    async def erase(self, shelf: Shelf) -> None:
        """Remove a shelf's documents, and then the record that it had any."""
        if (documents := await self._reachable(shelf)) is not None:
            await documents.remove([info.id for info in await documents.list()])
            await self._records.delete(shelf.mark)

    async def _documents(self, shelf: Shelf) -> KnowledgeBase:
        async with self._opening:
            self._knowledge = self._knowledge or await self._open()
        return self._knowledge.scoped(shelf.scope)

    async def _open(self) -> KnowledgeBase:
        from retinue.rag import KnowledgeBase
        from retinue.rag.sources import default_embedder

        if isinstance(self._place, KnowledgeBase):
            return self._place
        if self._place is None and self._records.store.durable:
            raise ConfigurationError("With this store, the server needs a place for its library.")
        # Every process must go on with the embedder that the first one chose.
        stored = await self._records.get(_EMBEDDER)
        self._embedder = (stored and stored.value) or await default_embedder()
        return KnowledgeBase(self._place, embedder=self._embedder)

    def allowed_path(self, path: str) -> Path:
        """A path under an allowed folder, links resolved. A relative one is under the first."""
        if not self._folders:
            raise forbidden("No folder may be indexed. Start the server with --allow-folder.")
        found = Path(os.path.realpath(self._folders[0] / path))
        inside = [found.relative_to(top) for top in self._folders if found.is_relative_to(top)]
        if not inside:
            raise forbidden("That path is outside the folders that may be indexed.")
        if all(has_secret_part(relative.parts) for relative in inside):
            raise forbidden(f"That path cannot be indexed: {SECRET}.")
        return found

    async def close(self) -> None:
        """Release the index."""
        if self._knowledge is not None:
            await self._knowledge.close()


def _reader(context: Context[Any]) -> str:
    """A turn with no user, such as an event's, still keeps to its conversation's tenant."""
    if context.user is not None:
        return json_text(Shelf.of(context.user))
    root = context.turn.root
    return json_text(Shelf(Address.of(root.key).tenant or root.ledger.tenant))


class _ReadableShelves(NamedTuple):
    """The shelves that one user may read, as one retriever."""

    library: Library
    own: Shelf = Shelf("")

    def scoped(self, reader: str) -> _ReadableShelves:
        return _ReadableShelves(self.library, msgspec.json.decode(reader, type=Shelf))

    async def search(self, query: str, k: int) -> Sequence[Hit]:
        shelves = await self.library.readable_with(self.own)
        return await search_all(shelves, query, k) if shelves else ()

    async def versions(self, document_ids: Collection[str]) -> dict[str, str]:
        """Two shelves may use one id, and a change to either document counts."""
        found: dict[str, str] = {}
        for shelf in (await self.library.readable_with(self.own)).values():
            for id, version in (await shelf.versions(document_ids)).items():
                found[id] = found.get(id, "") + version
        return found
