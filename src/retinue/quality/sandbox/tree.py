"""Reading a folder as a list of files by digest, and making it match such a list.

A command that a model wrote may have left anything in the folder. So no link is ever followed, and
nothing is opened but an ordinary file.
"""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from retinue import NewFile, StoredFile, ToolError
from retinue.quality.sandbox.protection import DEPENDENCIES, DRAFT_PREFIX
from retinue.quality.sandbox.scratch import remove_tree

EMPTY_FOLDER = ".empty-folder"
"""A list holds only files, so an empty folder is listed as holding one of this name."""

Listing: TypeAlias = Mapping[str, StoredFile]

GENERATED = DEPENDENCIES | {"__pycache__"}
"""Folders that can be made again, and that are too large to copy for nothing."""

_NOTHING = StoredFile(hashlib.sha256().hexdigest(), 0)
# A file can change twice within one tick of its file system's clock, and keep its times.
_COARSEST_TICK_NS = 2 * 10**9
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class TooLarge(ToolError):
    """A folder is past the limits of what is kept."""


class Tree:
    """A folder. Files that have not changed since the last scan are not read again.

    Args:
        is_left_out: Whether an entry is no part of the tree, given the name of its folder.
    """

    def __init__(
        self,
        root: Path,
        *,
        files: int,
        size: int,
        is_left_out: Callable[[os.DirEntry[str], str], bool] | None = None,
    ) -> None:
        self.root = root
        self._max_files, self._max_size = files, size
        self._is_left_out = is_left_out
        self._seen: dict[str, tuple[tuple[int, ...], StoredFile]] = {}

    def scan(self, keep: Callable[[str, bytes], object] | None = None) -> dict[str, StoredFile]:
        """Every file as it is now. `keep` gets the digest and content of each that is read."""
        settled = time.time_ns() - _COARSEST_TICK_NS
        listing, seen = {}, {}
        for path, status in self._within_limits():
            if status is None:
                listing[path] = _NOTHING
                continue
            stamp, known = _stamp(status), self._seen.get(path)
            if known is None or known[0] != stamp:
                try:
                    content = self.read(path)
                except FileNotFoundError:
                    continue
                known = (stamp, _described(content))
                if keep is not None:
                    keep(known[1].digest, content.data)
            listing[path] = known[1]
            if status.st_ctime_ns < settled:
                seen[path] = known
        self._seen = seen
        return listing

    def _within_limits(self) -> list[tuple[str, os.stat_result | None]]:
        found, size = [], 0
        for path, status in self._walk():
            found.append((path, status))
            size += status.st_size if status else 0
            if len(found) > self._max_files or size > self._max_size:
                raise TooLarge(
                    f"The folder is past its limit of {self._max_files:,} files or "
                    f"{self._max_size >> 20:,} MB."
                )
        return found

    def _walk(self) -> Iterator[tuple[str, os.stat_result | None]]:
        waiting = [""]
        while waiting:
            prefix = waiting.pop()
            try:
                with os.scandir(f"{self.root}/{prefix}") as listed:
                    entries = list(listed)
            except FileNotFoundError:
                continue
            if prefix and not entries:
                yield prefix + EMPTY_FOLDER, None
            parent = prefix[:-1].rpartition("/")[2]
            for entry in entries:
                if entry.name.startswith(DRAFT_PREFIX):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                path = prefix + entry.name
                known = self._seen.get(path)
                if known is not None and known[0] == _stamp(status):
                    yield path, status
                elif self._is_left_out is not None and self._is_left_out(entry, parent):
                    continue
                elif stat.S_ISDIR(status.st_mode):
                    waiting.append(f"{path}/")
                elif stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
                    yield path, status

    def read(self, path: str) -> NewFile:
        """The content of a file that a scan has listed."""
        real = self.root / path
        if real.name == EMPTY_FOLDER:
            return NewFile(b"")
        if real.is_symlink():
            return NewFile(os.fsencode(os.readlink(real)), is_link=True)
        with open(real, "rb", opener=lambda name, flags: os.open(name, flags | _NO_FOLLOW)) as file:
            return NewFile(file.read(), bool(os.fstat(file.fileno()).st_mode & stat.S_IXUSR))

    def remove(self, path: str) -> None:
        """Remove a file, and the folders that this leaves empty."""
        real = self._inside(path)
        real.unlink(missing_ok=True)
        with suppress(OSError):
            while (real := real.parent) != self.root:
                real.rmdir()

    def write(self, path: str, content: NewFile | None) -> None:
        """Put a file in place, whole or not at all. With no content, remove it."""
        if content is None:
            self.remove(path)
            return
        real = self._inside(path)
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.name == EMPTY_FOLDER:
            return
        draft = real.with_name(DRAFT_PREFIX + os.urandom(6).hex())
        if content.is_link:
            draft.symlink_to(os.fsdecode(content.data))
        else:
            draft.touch(exist_ok=False)
            is_there = real.is_file() and not real.is_symlink()
            mode = (real if is_there else draft).stat().st_mode & 0o666
            draft.write_bytes(content.data)
            draft.chmod(mode | (mode & 0o444) >> 2 if content.is_executable else mode)
        draft.replace(real)

    def clear(self) -> None:
        """Remove all that the folder holds. The folder stays, since a sandbox may have it open."""
        self.root.chmod(0o700)
        for inner in self.root.iterdir():
            if inner.is_dir() and not inner.is_symlink():
                remove_tree(inner)
            else:
                inner.unlink()

    def _inside(self, path: str) -> Path:
        real = self.root / path
        if os.path.realpath(real.parent) != str(real.parent):
            raise ToolError(f"{path} cannot be restored, since a link is in its path.")
        return real


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _described(content: NewFile) -> StoredFile:
    """How a list has a file of this content."""
    digest = hashlib.sha256(content.data).hexdigest()
    return StoredFile(digest, len(content.data), content.is_executable, content.is_link)


def differences(before: Listing, after: Listing) -> dict[str, StoredFile | None]:
    """What turns one list into another. Removals come first, since they free names."""
    changes: dict[str, StoredFile | None] = dict.fromkeys(before.keys() - after.keys())
    return changes | {path: file for path, file in after.items() if before.get(path) != file}


def shown(paths: list[str], limit: int = 20) -> str:
    """Some paths, for a model to read."""
    names = sorted(path.removesuffix(EMPTY_FOLDER) for path in paths)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
