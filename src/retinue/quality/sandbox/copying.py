"""Keeping a copy of the working folder on a machine that cannot mount it.

The folder here is the truth. Before each command the copy is made to match it, which also discards
what a command wrote without permission. Nothing that the other machine says is trusted: each file
that comes back passes the same protection as one that a tool writes.
"""

import io
import os
import shlex
import tarfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

import msgspec

from retinue import NewFile, StoredFile, ToolError
from retinue._support.private import is_private, is_secret
from retinue._support.runtime import in_thread
from retinue.quality.sandbox.protection import Protection
from retinue.quality.sandbox.protocol import SandboxLimits
from retinue.quality.sandbox.tree import EMPTY_FOLDER, GENERATED, Tree, differences

MAX_FILES = 50_000
MAX_BYTES = 2**28

_ARCHIVE, _NAMES = "/var/tmp/retinue.tar", "/var/tmp/retinue.json"
_HELPER = Path(__file__).with_name("copying_helper.py")


class Machine(Protocol):
    """What copying needs of a remote machine, which must have `python3`."""

    async def shell(self, line: str) -> str: ...

    async def upload(self, path: str, data: bytes) -> None: ...

    def download(self, path: str) -> AsyncIterator[bytes]: ...


class RemoteFolder:
    """A folder here, and its copy at `remote`."""

    remote = "/var/tmp/work"

    def __init__(self, folder: Path, machine: Machine) -> None:
        folder = folder.resolve()
        self._machine = machine
        self._protection = Protection(folder)
        self._tree = Tree(folder, files=MAX_FILES, size=MAX_BYTES, is_left_out=_is_left_out)
        self._sent: dict[str, StoredFile] = {}

    async def send(self) -> None:
        """Make the copy match the folder."""
        self._sent = await in_thread(self._tree.scan)
        if changes := differences(await self._listing(), self._sent):
            await self._machine.upload(_ARCHIVE, await in_thread(self._pack, changes))
            await self._machine.upload(_NAMES, msgspec.json.encode(list(changes)))
            await self._helper("unpack")

    async def fetch(self, limits: SandboxLimits) -> tuple[str, ...]:
        """Bring back what a command has changed. Gives the paths that are protected, and stayed."""
        changes = differences(self._sent, await self._listing())
        refused = tuple(path for path in changes if not self._may_write(path))
        wanted = [path for path, file in changes.items() if file and path not in refused]
        archive = io.BytesIO()
        if wanted:
            await self._machine.upload(_NAMES, msgspec.json.encode(wanted))
            await self._helper("pack")
            async for piece in self._machine.download(_ARCHIVE):
                if archive.write(piece) and archive.tell() > MAX_BYTES:
                    raise ToolError(f"They are over the limit of {MAX_BYTES >> 20} MB.")
        for path in changes.keys() - {*wanted, *refused}:
            self._tree.remove(path)
        if wanted:
            await in_thread(self._unpack, archive, set(wanted), limits.file)
        return refused

    async def _listing(self) -> dict[str, StoredFile]:
        listed = await self._helper("list")
        return msgspec.json.decode(listed, type=dict[str, StoredFile])

    async def _helper(self, action: str) -> str:
        source = await in_thread(_HELPER.read_text, "utf-8")
        words = ["python3", "-I", "-c", source, action, self.remote, _ARCHIVE, _NAMES, EMPTY_FOLDER]
        return await self._machine.shell(shlex.join(words))

    def _may_write(self, path: str) -> bool:
        if "\0" in path or "\\" in path or {"", ".", ".."} & set(path.split("/")):
            return False
        real = self._tree.root / path.removesuffix(EMPTY_FOLDER)
        is_plain = os.path.realpath(real.parent) == str(real.parent) and real != self._tree.root
        return is_plain and not self._protection.reason(real) and not is_private(real)

    def _pack(self, changes: dict[str, StoredFile | None]) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path in filter(changes.get, changes):
                content, member = self._tree.read(path), tarfile.TarInfo(path)
                member.mode = 0o755 if content.is_executable else 0o644
                if content.is_link:
                    member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(content.data)
                else:
                    member.size = len(content.data)
                archive.addfile(member, io.BytesIO(content.data))
        return packed.getvalue()

    def _unpack(self, packed: io.BytesIO, wanted: set[str], limit: int) -> None:
        packed.seek(0)
        with tarfile.open(fileobj=packed, mode="r:") as archive:
            for member in archive:
                if member.name not in wanted or member.issparse() or member.size > limit:
                    raise ToolError(f"{member.name} was not asked for, or is too large.")
                if member.issym():
                    link = NewFile(os.fsencode(member.linkname), is_link=True)
                    self._tree.write(member.name, link)
                elif member.isfile() and (file := archive.extractfile(member)):
                    self._tree.write(member.name, NewFile(file.read(), bool(member.mode & 0o100)))


def _is_left_out(entry: os.DirEntry[str], parent: str) -> bool:
    if entry.name in GENERATED:
        return True
    return is_secret(entry.name, parent) or (not entry.is_symlink() and is_private(entry.path))
