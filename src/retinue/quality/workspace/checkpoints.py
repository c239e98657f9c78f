"""`Checkpoints`: taking back what an agent has changed in a folder that is not its own.

People and other programs write there too, so the folder is never made to match a list. Each call's
changes are a checkpoint, and a file is put back only while it is still as the call left it.

The conversation holds two counts of checkpoints: how many the folder has had, and how many it
should have. Only the second goes back with an edit, so their difference is what to take back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from os import R_OK, DirEntry, access
from os.path import lexists
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from retinue import (
    Context,
    Invocation,
    Message,
    Middleware,
    NewFile,
    Reply,
    Setup,
    StoredFile,
    ToolError,
    Turn,
)
from retinue._support.private import is_private, is_secret
from retinue._support.runtime import in_thread
from retinue.core.text import digest
from retinue.core.turn import Next
from retinue.quality.sandbox.tree import GENERATED, TooLarge, Tree, differences, shown
from retinue.quality.workspace.binding import toolkit_of
from retinue.quality.workspace.local import local_state

MAX_FILES = 50_000
MAX_BYTES = 2**29
MAX_FILE_BYTES = 5 * 2**20
MAX_CHECKPOINT_BYTES = 20 * 2**20

_MADE, _WANTED = "checkpoints made", "checkpoints wanted"
# A running program may have a database open, and would be corrupted by an older copy.
_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb", ".ddb", ".mdb", "-wal", "-shm", "-journal")


class _Change(Struct, array_like=True):
    path: str
    before: NewFile | None
    after: StoredFile | None


class _Checkpoint(Struct):
    folder: str
    changes: list[_Change]


class Checkpoints:
    """Lets `edit`, `regenerate` and `undo_change` restore the files in a toolkit's own folder."""

    def attach(self, setup: Setup) -> None:
        if _go_back not in setup.briefings:
            Middleware(turn=[_around_turn], tool=[keep_checkpoint], observes=True).attach(setup)
            setup.briefings.append(_go_back)


class _Copies:
    """Copies of a folder's files, since which of them a command will change is not known before.

    Attributes:
        others: When each file that is too large to copy, or is a database, was last changed.
    """

    def __init__(self, folder: Path, place: Path) -> None:
        self.lock = asyncio.Lock()
        self.tree = Tree(folder, files=MAX_FILES, size=MAX_BYTES, is_left_out=self._is_left_out)
        self.others: dict[str, int] = {}
        self._place = place

    def scan(self) -> dict[str, StoredFile] | None:
        """The folder's files, each with a copy. None if that cannot be done."""
        self.others = {}
        try:
            return self.tree.scan(self._keep)
        except (TooLarge, OSError):
            return None

    def content(self, file: StoredFile | None) -> NewFile | None:
        if file is None:
            return None
        data = (self._place / file.digest).read_bytes() if file.size else b""
        return NewFile(data, file.is_executable, file.is_link)

    def restore(self, changes: list[_Change]) -> tuple[list[str], list[str]]:
        """Gives the paths that were put back, and those that were left."""
        now = self.scan() or {}
        restored: list[str] = []
        left: list[str] = []
        for change in sorted(changes, key=lambda change: change.before is not None):
            path = change.path
            # A file that has no copy is in no list, and must not be taken for a missing one.
            is_listed = path in now or not lexists(self.tree.root / path)
            is_untouched = is_listed and now.get(path) == change.after
            try:
                if is_untouched:
                    self.tree.write(path, change.before)
            except (OSError, ToolError):
                is_untouched = False
            (restored if is_untouched else left).append(path)
        return restored, left

    async def close(self) -> None:
        """The copies are removed with the conversation's other local files."""

    def _keep(self, name: str, data: bytes) -> None:
        if not (self._place / name).exists():
            (self._place / name).write_bytes(data)

    def _is_left_out(self, entry: DirEntry[str], parent: str) -> bool:
        if entry.name in GENERATED or is_secret(entry.name, parent):
            return True
        if entry.is_symlink():
            return False
        if not access(entry.path, R_OK) or is_private(entry.path):
            return True
        status = entry.stat()
        if entry.is_file() and (status.st_size > MAX_FILE_BYTES or entry.name.endswith(_DATABASES)):
            self.others[entry.path] = status.st_ctime_ns
            return True
        return False


@asynccontextmanager
async def _copies(root: Turn, folder: Path) -> AsyncIterator[_Copies]:
    opened, name = await local_state.get(), digest(str(folder))
    async with opened.using(root) as local:
        copies = local.get((folder,), lambda: _Copies(folder, opened.folder_of(root.nonce, name)))
        async with copies.lock:
            yield copies


async def _around_turn(turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
    """A workflow or a handoff's target may answer with no briefing, and call no tool."""
    reply = await next(turn)
    await _go_back(turn)
    return reply


async def keep_checkpoint(call: Invocation, next: Next[Invocation, Any]) -> Any:
    """Tool middleware that stores what a call changes."""
    toolkit, root = toolkit_of(call.tool.function), call.turn.root
    # Under a background call the root is a scratch copy, where no count could be kept.
    if toolkit is None or toolkit.is_in_conversation_folder or root.is_preview:
        return await next(call)
    await _go_back(call.turn)
    folder = toolkit.own_folder
    if folder is None or not (toolkit.is_checkpointed and toolkit.may_write(call)):
        return await next(call)
    async with _copies(root, folder) as copies:
        before, others = await in_thread(copies.scan), copies.others
        if before is None:
            return await next(call)
        try:
            result = await next(call)
        finally:
            is_whole = await _record(root, copies, before, others)
    if is_whole and toolkit.stays_inside(call):
        call.context.files.confine()
    return result


async def _record(
    root: Turn, copies: _Copies, before: dict[str, StoredFile], others: dict[str, int]
) -> bool:
    """Store a checkpoint. Says whether it holds every change that was made."""
    after = await in_thread(copies.scan)
    if after is None:
        return False
    changed = differences(before, after)
    if sum(before[path].size for path in changed.keys() & before) > MAX_CHECKPOINT_BYTES:
        return False
    changes = [
        _Change(path, await in_thread(copies.content, before.get(path)), file)
        for path, file in changed.items()
        # A file that has only now become small enough to copy is not new.
        if str(copies.tree.root / path) not in others and _is_text(path)
    ]
    if changes:
        number = root.ledger.values.get(_MADE, 0) + 1
        checkpoint = _Checkpoint(str(copies.tree.root), changes)
        await root.records.put(f"checkpoint/{number}", msgspec.to_builtins(checkpoint))
        _count(root, number)
        await root.journal.flush()
    return copies.others == others and len(changes) == len(changed)


def _is_text(path: str) -> bool:
    return path.encode(errors="replace").decode() == path


def _count(root: Turn, number: int) -> None:
    root.save(_MADE, number)
    root.save(_WANTED, number, goes_back=True)


async def _take_back(root: Turn, wanted: int) -> tuple[list[str], list[str]]:
    """A fork has no checkpoints from before it, and so leaves the shared folder alone."""
    restored: list[str] = []
    left: list[str] = []
    for number in range(root.ledger.values.get(_MADE, 0), wanted, -1):
        if record := await root.records.get(f"checkpoint/{number}"):
            checkpoint = msgspec.convert(record.value, _Checkpoint)
            async with _copies(root, Path(checkpoint.folder)) as copies:
                done, not_done = await in_thread(copies.restore, checkpoint.changes)
            restored, left = restored + done, left + not_done
            await root.records.delete(record.key)
    _count(root, wanted)
    return list(set(restored) - set(left)), list(set(left))


async def _go_back(turn: Turn) -> Message | None:
    root = turn.root
    wanted = root.ledger.values.get(_WANTED, 0)
    if root.is_preview or root.ledger.values.get(_MADE, 0) <= wanted:
        return None
    restored, left = await _take_back(root, wanted)
    if restored and not left:
        if not root.ledger.recalled_tools:
            return None
        # The model is told of a commit or an upload that stands, and would assume its edits do too.
        text = f"The earlier attempt's changes to these files were taken back: {shown(restored)}."
        return Message.data("workspace", text)
    which = (
        f"these were changed again since: {shown(left)}" if left else "they were left as they are"
    )
    text = f"An earlier attempt has changed files. Not all could be put back, as {which}."
    return Message.data("workspace", text)


async def undo_checkpoint(context: Context[Any]) -> str:
    """Take back the latest checkpoint, and say what has happened."""
    root = context.turn.root
    made = root.ledger.values.get(_MADE, 0)
    if root.is_preview or not made:
        raise ToolError("There is no change to undo.")
    restored, left = await _take_back(root, made - 1)
    lines = [f"Restored {shown(restored)}."] if restored else []
    if left:
        lines.append(f"Left alone, since they were changed again afterwards: {shown(left)}.")
    return "\n".join(lines) or "There is no change to undo."
