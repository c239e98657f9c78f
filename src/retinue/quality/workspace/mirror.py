"""A local folder that is kept in step with a conversation's stored files.

The stored list is the truth. The folder is brought up to it before a call, and what the call has
changed is stored before its result is. Changes that were not stored are dropped by the next call.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from retinue import Files, NewFile, StoredFile, ToolError
from retinue._support.runtime import in_thread, run_all
from retinue.quality.sandbox.tree import TooLarge, Tree, differences
from retinue.quality.workspace.binding import has_unlocked_user

MAX_FILES = 50_000
MAX_BYTES = 2**30
_FETCHED_AT_ONCE = 32


class ReadWriteLock:
    """Lets in any number of readers, or one writer.

    A command that writes could otherwise swap a folder for a link between the moment at which
    another tool checks a path and the one at which it opens it.
    """

    def __init__(self) -> None:
        self._door = asyncio.Lock()
        self._readers = 0
        self._is_empty = asyncio.Event()
        self._is_empty.set()

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        async with self._door:
            self._readers += 1
            self._is_empty.clear()
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._is_empty.set()

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        async with self._door:
            await self._is_empty.wait()
            yield


class Mirror:
    """Whoever calls `pull` or `push` must hold `lock` for writing.

    Attributes:
        is_dirty: The folder may have changed since it was last pulled or pushed.
    """

    def __init__(self, folder: Path) -> None:
        self.lock = ReadWriteLock()
        self.is_dirty = False
        self._held: dict[str, StoredFile] = {}
        self._tree = Tree(folder, files=MAX_FILES, size=MAX_BYTES)

    async def refresh(self, files: Files) -> None:
        """Take the lock and `pull`, unless the folder is up to date."""
        if self.is_dirty or files.listing != self._held:
            async with self.lock.writing():
                await self.pull(files)

    async def pull(self, files: Files) -> None:
        """Make the folder hold the stored files, and no others."""
        if not self.is_dirty and files.listing == self._held:
            return
        wanted, held = dict(files.listing), self._held
        if self.is_dirty:
            found = await in_thread(self._scan_or_clear)
            # What a failed call has left cannot be told from the work of a tool that still runs.
            held = held if has_unlocked_user(self._tree.root) else found
        self.is_dirty = True
        changes = list(differences(held, wanted).items())
        for start in range(0, len(changes), _FETCHED_AT_ONCE):
            batch = dict(changes[start : start + _FETCHED_AT_ONCE])
            contents = await run_all(content_of(files, file) for file in batch.values())
            await in_thread(self._apply, dict(zip(batch, contents, strict=True)))
        self._held, self.is_dirty = wanted, False

    async def push(self, files: Files) -> bool:
        """Store what has changed in the folder. Says whether anything has."""
        self.is_dirty = True
        try:
            held, changes = await in_thread(self._changes)
            await files.save(changes)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "A file's name is not UTF-8"
            raise ToolError(f"{reason}, so the files could not be stored.") from error
        self._held, self.is_dirty = held, False
        return bool(changes)

    async def close(self) -> None:
        """The folder is removed with the conversation's other local files."""

    def _changes(self) -> tuple[dict[str, StoredFile], dict[str, NewFile | None]]:
        held = self._tree.scan()
        changes = differences(self._held, held)
        # A journal is JSON, which cannot hold a name that is not Unicode.
        "".join(changes).encode()
        return held, {path: self._tree.read(path) if path in held else None for path in changes}

    def _scan_or_clear(self) -> dict[str, StoredFile]:
        try:
            return self._tree.scan()
        except (TooLarge, OSError):
            self._tree.clear()
            return {}

    def _apply(self, changes: dict[str, NewFile | None]) -> None:
        for path, content in changes.items():
            try:
                self._tree.write(path, content)
            except OSError as error:
                raise ToolError(f"{path} could not be restored: {error.strerror}.") from error


async def content_of(files: Files, file: StoredFile | None) -> NewFile | None:
    """A stored file, as it would be saved."""
    if file is None:
        return None
    return NewFile(await files.read(file), file.is_executable, file.is_link)
