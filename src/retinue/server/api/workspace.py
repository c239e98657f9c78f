"""Listing and downloading the files in a conversation's workspace."""

from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

from msgspec import Meta, Struct
from starlette.responses import Response

from retinue import StoredFile
from retinue._support.private import has_secret_part
from retinue.server.api.files import BYTES, DOWNLOAD_HEADERS
from retinue.server.api.routing import CONVERSATION, Call, Offset, PageSize, Routes
from retinue.server.errors import not_found

routes = Routes()

FilePath = Annotated[str, Meta(max_length=4_096)]


class WorkspaceQuery(Struct, frozen=True, kw_only=True):
    """`prefix` is the start of the paths that are wanted, such as `uploads/`."""

    prefix: FilePath = ""
    limit: PageSize = 1_000
    offset: Offset = 0


class DownloadQuery(Struct, frozen=True, kw_only=True):
    """`path` is as the listing has it."""

    path: FilePath


class WorkspaceFile(Struct, frozen=True):
    """`size` is in bytes, and `digest` is the SHA-256 of what is stored."""

    path: str
    size: int
    digest: str


class WorkspacePage(Struct, frozen=True):
    """Files in order of their paths. `total` counts those of all pages."""

    files: list[WorkspaceFile]
    total: int


async def _shown(call: Call) -> dict[str, StoredFile]:
    """What the agent's own tools may not read, such as `.git`, is not given out either."""
    conversation = await call.stored()
    files, view = await conversation.files(), call.agent.view
    return {
        path: file
        for path, file in files.items()
        if not file.is_link and not has_secret_part(path.split("/")) and view.text(path) == path
    }


@routes("GET", f"{CONVERSATION}/workspace")
async def list_workspace(call: Call, query: WorkspaceQuery) -> WorkspacePage:
    """List a conversation's files: its uploads, and what the agent has made."""
    shown = await _shown(call)
    paths = sorted(path for path in shown if path.startswith(query.prefix))
    page = paths[query.offset : query.offset + query.limit]
    return WorkspacePage(
        [WorkspaceFile(p, shown[p].size, shown[p].digest) for p in page], len(paths)
    )


@routes("GET", f"{CONVERSATION}/workspace/content", answers=(BYTES,))
async def download_workspace_file(call: Call, query: DownloadQuery) -> Response:
    """Download one of a conversation's files. Text is redacted as a reply would be."""
    data = None
    if query.path in await _shown(call):
        with suppress(FileNotFoundError):
            data = await call.conversation.read_file(query.path)
    if data is None:
        raise not_found("The conversation has no such file.")
    with suppress(UnicodeError):
        data = call.agent.view.text(data.decode()).encode()
    name = quote(query.path.rpartition("/")[2], safe="")
    headers = DOWNLOAD_HEADERS | {"content-disposition": f"attachment; filename*=UTF-8''{name}"}
    return Response(data, headers=headers, media_type=BYTES)
