"""ZIP and tar archives."""

import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, NamedTuple

from retinue import ToolError, tool
from retinue._support.decoding import decode_text
from retinue._support.private import HEAD_BYTES, PRIVATE, holds_private_data
from retinue.core.text import shorten
from retinue.tools.support.limited import limited
from retinue.tools.support.output import listing, page
from retinue.tools.support.types import Offset
from retinue.tools.support.workspace import InFolder, draft_beside

MAX_BYTES = 2**30
MAX_MEMBERS = 20_000
# Deflate reaches 1,000 to 1 on a run of zeros. Real data that packs so well is small.
MAX_RATIO = 500
_ANY_RATIO_BYTES = 50 * 2**20
_MAX_READ_BYTES = 20 * 2**20
_TAR_MODES = {
    ".tar": "w",
    ".tar.gz": "w:gz",
    ".tgz": "w:gz",
    ".tar.bz2": "w:bz2",
    ".tar.xz": "w:xz",
}


class _Member(NamedTuple):
    name: str
    size: int
    is_file: bool
    open: Callable[[], Any]


class Archives(InFolder):
    """Lists, reads, unpacks and makes ZIP and tar archives."""

    @tool(effect="read", untrusted=True)
    @limited(30)
    def list_archive(self, path: str) -> str:
        """List the files in a ZIP or tar archive, with their sizes."""
        members = _members(self.workspace.file(path))
        lines = (f"{member.name}  {member.size:,} bytes" for member in members)
        return listing(lines, empty="The archive is empty.", limit=500, more="Extract it.")

    @tool(effect="read", untrusted=True)
    @limited(30)
    def read_archive_file(self, path: str, member: str, offset: Offset = 0) -> str:
        """Read one text file in an archive, without unpacking it."""
        self.workspace.resolve(member)
        for found in _members(self.workspace.file(path)):
            if found.is_file and PurePosixPath(found.name) == PurePosixPath(member):
                if found.size > _MAX_READ_BYTES:
                    raise ToolError(f"{member} has {found.size:,} bytes. Extract it instead.")
                data = found.open().read(_MAX_READ_BYTES)
                if holds_private_data(member, data[:HEAD_BYTES]):
                    raise ToolError(f"{member} is protected: {PRIVATE}.")
                return page(decode_text(data, member), offset)
        raise ToolError(f"{path} has no file {member}.")

    @tool(untrusted=True)
    @limited(120)
    def extract_archive(self, path: str, to: str) -> str:
        """Unpack an archive into a new folder. Links and protected files are left out."""
        archive, target = self.workspace.file(path), self.workspace.vacant(to)
        for member in _members(archive):
            windows = PureWindowsPath(member.name)
            if windows.anchor or ".." in windows.parts:
                raise ToolError(f"Nothing was unpacked: {member.name} would land outside {to}.")
        # The folder takes its name only when it is whole, even if this process is killed.
        draft = draft_beside(target)
        draft.mkdir(parents=True)
        protection = self.workspace.protection
        count, skipped = 0, []
        try:
            for member in _members(archive):
                name = member.name.replace("\\", "/")
                final = target / name
                protected = protection.reason(final) or protection.module_name(final)
                if member.is_file and not protected and _unpack(member.open(), draft / name):
                    count += 1
                else:
                    skipped.append(member.name)
            draft.rename(target)
        except BaseException:
            shutil.rmtree(draft)
            raise
        note = f" Left out {len(skipped):,}: {shorten(', '.join(skipped), 500)}" if skipped else ""
        return f"Unpacked {count:,} files into {to}.{note}"

    @tool
    @limited(120)
    def create_archive(self, paths: list[str], to: str) -> str:
        """Pack files and folders, leaving out links, credentials, .git and dependencies' folders.

        Args:
            to: A new file whose name ends in .zip, .tar, .tar.gz, .tar.bz2 or .tar.xz.
        """
        workspace = self.workspace
        mode = next((mode for end, mode in _TAR_MODES.items() if to.lower().endswith(end)), None)
        if mode is None and not to.lower().endswith(".zip"):
            raise ToolError(f"End the archive's name in .zip, {', '.join(_TAR_MODES)}.")
        files = sorted({file for path in paths for file in workspace.walk(workspace.resolve(path))})
        _check_size(len(files), sum(file.stat().st_size for file in files), MAX_BYTES)
        with workspace.writing(to) as draft:
            archive: Any
            if mode is None:
                archive = zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False)
            else:
                archive = tarfile.open(draft, mode, dereference=True)  # type: ignore[call-overload]  # noqa: SIM115
            with closing(archive):
                add = archive.write if mode is None else archive.add
                for file in files:
                    add(file, workspace.name(file))
        return f"Packed {len(files):,} files into {to}."


def _members(path: Path) -> Iterator[_Member]:
    """All but folders. Both libraries stop reading a member at its declared size."""
    room = min(MAX_BYTES, max(_ANY_RATIO_BYTES, path.stat().st_size * MAX_RATIO))
    total = 0
    # A tar file that ends with a ZIP file would pass for one.
    members = _tar_members(path) if tarfile.is_tarfile(path) else _zip_members(path)
    for count, member in enumerate(members, 1):
        total += member.size
        _check_size(count, total, room)
        yield member


def _check_size(count: int, total: int, room: int) -> None:
    if count > MAX_MEMBERS:
        raise ToolError(f"An archive may hold at most {MAX_MEMBERS:,} files.")
    if total > room:
        raise ToolError(f"Unpacked, this archive would pass its limit of {room:,} bytes.")


def _zip_members(path: Path) -> Iterator[_Member]:
    if not zipfile.is_zipfile(path):
        raise ToolError(f"{path.name} is not a ZIP or tar archive.")
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if not info.is_dir():
                is_file = not stat.S_ISLNK(info.external_attr >> 16)
                yield _Member(info.filename, info.file_size, is_file, partial(archive.open, info))


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path) as archive:
        for info in archive:
            if not info.isdir():
                yield _Member(
                    info.name, info.size, info.isreg(), partial(archive.extractfile, info)
                )


def _unpack(source: IO[bytes], destination: Path) -> bool:
    """Write a member to a file, unless its content is private."""
    with source:
        head = source.read(HEAD_BYTES)
        if holds_private_data(destination.name, head):
            return False
        destination.parent.mkdir(parents=True, exist_ok=True)
        with destination.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(source, file)
    return True
