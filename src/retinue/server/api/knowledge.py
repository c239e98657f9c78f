"""HTTP routes for documents."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct, structs
from starlette.responses import Response

from retinue._support.runtime import in_thread
from retinue.core.text import encode_json
from retinue.server.api.routing import Call, Routes, convert
from retinue.server.auth import is_unlimited, may
from retinue.server.errors import invalid, not_found, too_many
from retinue.server.library import Shelf
from retinue.server.rights import Action
from retinue.server.turns.frames import Passage

if TYPE_CHECKING:
    from retinue.rag import IngestReport, Progress

    Reporter = Callable[[Progress], None]

routes = Routes()

_DOCUMENT = "/v1/knowledge/documents/{document:path}"
_PROGRESS_SECONDS = 0.1

PathText = Annotated[str, Meta(min_length=1, max_length=1_000, pattern=r"^[^\x00-\x1f]+$")]


class WhichDocuments(Struct, frozen=True):
    shared: Annotated[bool, Meta(description="The documents that the tenant shares.")] = False


class DocumentRow(Struct, frozen=True):
    """A document, and how many passages it was cut into."""

    id: str
    chunks: int


class SearchBody(Struct, frozen=True, forbid_unknown_fields=True):
    """A search for `k` passages."""

    query: str
    k: Annotated[int, Meta(ge=1, le=100)] = 10


class FolderBody(Struct, frozen=True, forbid_unknown_fields=True):
    """A folder or a file on the server."""

    path: PathText


class Indexed(Struct, frozen=True):
    """How many documents changed, and the reasons for those that were not read in full."""

    indexed: int
    replaced: list[str]
    unchanged: int
    removed: int
    failed: dict[str, str]
    warnings: dict[str, str]

    @classmethod
    def of(cls, report: "IngestReport") -> "Indexed":
        indexed = len(report.added) + len(report.updated)
        counts = (indexed, list(report.updated), len(report.unchanged), len(report.removed))
        return cls(*counts, report.failed, report.warnings)


def _reading(query: WhichDocuments) -> Action:
    return "read_shared" if query.shared else "documents"


def _changing(query: WhichDocuments) -> Action:
    return "share" if query.shared else "documents"


def _shelf(call: Call, query: WhichDocuments) -> Shelf:
    return Shelf(call.tenant or "") if query.shared else Shelf.of(call.user)


@routes("GET", "/v1/knowledge/documents", action=_reading)
async def list_documents(call: Call, query: WhichDocuments) -> list[DocumentRow]:
    """List the caller's documents, or the shared ones."""
    shelf = await call.hub.library.filled(_shelf(call, query))
    return [DocumentRow(info.id, info.chunks) for info in (await shelf.list() if shelf else ())]


@routes("PUT", _DOCUMENT, action=_changing, takes_file=True)
async def upload_document(call: Call, query: WhichDocuments) -> Indexed:
    """Index the body under a file's name, whose suffix says how to read it."""
    from retinue.rag import extract_bytes

    limits = call.hub.limits
    name = convert(call.names["document"], PathText)
    call.hub.uploads.take(call.user)
    try:
        data = b"".join([part async for part in call.chunks("An upload", limits.upload_bytes)])
        document = await in_thread(extract_bytes, data, name)
        async with call.hub.library.filling(_shelf(call, query)) as shelf:
            is_admin, most = may(call.user, "admin"), limits.documents_per_user
            if not is_unlimited(call.user):
                if len({name, *(info.id for info in await shelf.list())}) > most:
                    raise too_many(f"A user may have {most:,} documents.")
            # Whoever uploads a file has seldom written it, but an admin vouches for what they add.
            report = await shelf.add(structs.replace(document, untrusted=not is_admin))
    finally:
        call.hub.uploads.give_back(call.user)
    if document.warnings:
        report.warnings[name] = " ".join(document.warnings)
    return Indexed.of(report)


@routes("DELETE", _DOCUMENT, action=_changing)
async def delete_document(call: Call, query: WhichDocuments) -> None:
    """Remove a document."""
    name = convert(call.names["document"], PathText)
    shelf = await call.hub.library.filled(_shelf(call, query))
    if shelf is None or not await shelf.remove(name):
        raise not_found(f"There is no document {name!r}.")


@routes("POST", "/v1/knowledge/search", action="documents")
async def search_documents(call: Call, body: SearchBody) -> list[Passage]:
    """Search the caller's documents and the shared ones."""
    hits = await call.hub.library.search(Shelf.of(call.user), body.query, body.k)
    return [Passage.of(hit) for hit in hits]


@routes("POST", "/v1/knowledge/folders", action="index_folder", answers=("text/event-stream",))
async def index_folder(call: Call, query: WhichDocuments, body: FolderBody) -> Indexed | Response:
    """Make the index agree with a folder under an allowed one. Needs `admin`."""
    path = call.hub.library.allowed_path(body.path)
    if not query.shared and call.tenant not in (None, call.user.tenant):
        raise invalid("For another tenant, index the folder with shared=true.")

    async def ingest(progress: "Reporter | None") -> Indexed:
        async with call.hub.library.filling(_shelf(call, query)) as shelf:
            return Indexed.of(await shelf.ingest(path, progress=progress))

    return call.stream(_reporting(ingest)) if call.wants_events else await ingest(None)


async def _reporting(
    ingest: "Callable[[Reporter], Coroutine[Any, Any, Indexed]]",
) -> AsyncIterator[bytes]:
    latest: dict[str, Any] = {}

    def note(progress: "Progress") -> None:
        latest.update(structs.asdict(progress), type="progress")

    ingesting = asyncio.create_task(ingest(note))
    try:
        while latest or not ingesting.done():
            await asyncio.wait([ingesting], timeout=_PROGRESS_SECONDS)
            if latest:
                event = encode_json(latest)
                latest.clear()
                yield event
        yield encode_json({"type": "done", "report": ingesting.result()})
    finally:
        ingesting.cancel()
