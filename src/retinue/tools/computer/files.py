"""Reading, searching and changing the files under a root."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from retinue import Context, Invocation, MissingExtra, OutcomeUnknown, ToolError, tool
from retinue._support.decoding import UnreadableFile, open_text
from retinue.core.text import shorten
from retinue.quality.workspace.undoing import keeps_changes, undo_change
from retinue.tools.support.editing import editing
from retinue.tools.support.limited import limited
from retinue.tools.support.output import listing
from retinue.tools.support.toolkit import explained
from retinue.tools.support.types import Position
from retinue.tools.support.workspace import InFolder, edit_lock

MAX_EDITED_BYTES = 20 * 2**20
_MAX_LINE = 2_000
_BLOCK = 2**20
_MAX_PATTERN_PARTS = 32


def _has_checkpoints(context: Context[Any]) -> bool:
    return keeps_changes(context.turn)


class Files(InFolder):
    """Reads, searches and changes files, all under one root folder."""

    @tool(effect="read", untrusted=True)
    def read_file(
        self, path: str, start: Position = 1, lines: Position = 500, column: Position = 1
    ) -> str:
        """Read a text file. Each line is shown after its number and a tab.

        Args:
            start: The first line to show.
            column: Where in each line to begin, for reading the rest of a very long one.
        """
        with explained(about=path), open_text(self.workspace.file(path)) as file:
            wanted = islice(_lines(file, column - 1), start - 1, None)
            return listing(
                (f"{number}\t{line}" for number, line in enumerate(wanted, start)),
                limit=lines,
                empty="The file is empty." if start == 1 else f"The file has no line {start}.",
                more="Go on with `start` set to the next line's number.",
            )

    @tool(approval=lambda self, path, overwrite: self._risky_write(path, overwrite))
    def write_file(self, path: str, content: str, overwrite: bool = False) -> str:
        """Create a text file, and its folders. To change a part of one, use edit_file.

        Args:
            overwrite: Replace the file if it exists.
        """
        if not overwrite and self.workspace.writable(path).is_file():
            raise ToolError(f"{path} exists already. Use edit_file, or set overwrite.")
        with edit_lock, explained(UnicodeError, about=path):
            return self.workspace.save(path, content.encode(), replace=overwrite)

    @tool(approval=lambda self, path: self.workspace.is_importable(path))
    def edit_file(self, path: str, old: str, new: str, everywhere: bool = False) -> str:
        """Replace exact text in a file, keeping its encoding and line ends.

        Args:
            old: Text that occurs exactly once. Leave it empty to add `new` at the file's end.
            everywhere: Replace every occurrence.
        """
        with editing(self.workspace, path, MAX_EDITED_BYTES) as file:
            text = file.text
            if "\n" not in old or old not in text:
                old, new = file.with_line_ends(old), file.with_line_ends(new)
            count = text.count(old) if old else 1
            if count == 0:
                raise ToolError(f"{path} does not hold that text. Read it again, and copy exactly.")
            if count > 1 and not everywhere:
                raise ToolError(
                    f"That text occurs {count} times. Include more around it, or set everywhere."
                )
            file.text = text.replace(old, new) if old else text + new
        return f"Changed {path} in {count} place{'s' * (count > 1)}."

    @tool(effect="read", untrusted=True)
    def list_files(self, folder: str = ".") -> str:
        """List what is directly in a folder, with each file's size and time of change."""
        with explained(about=folder):
            paths = sorted(self.workspace.folder(folder).iterdir())
            return listing(map(_described, paths), empty="The folder is empty.", limit=500)

    @tool(effect="read", untrusted=True)
    def find_files(self, pattern: str, folder: str = ".") -> str:
        """Find files by name, in a folder and all below it.

        Args:
            pattern: Such as `*.py`, which matches at any depth, or `src/**/test_*.py`.
        """
        found = self._matching(self.workspace.folder(folder), pattern)
        return listing(map(self.workspace.name, found), empty="No file matches.", limit=500)

    @tool(effect="read", untrusted=True)
    @limited(10)
    def grep_files(
        self, pattern: str, path: str = ".", glob: str = "*", ignore_case: bool = False
    ) -> str:
        """Find the lines that match a regular expression, as `file:line: text`.

        Args:
            path: A file, or a folder to search with all below it.
            glob: Search only the files that match, such as `*.py`.
        """
        compiled = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
        files = self._matching(self.workspace.resolve(path), glob)
        found = (
            f"{self.workspace.name(file)}:{number}: {line}"
            for file in files
            for number, line in _grep(file, compiled)
        )
        return listing(found, empty="No line matches.")

    @tool(approval=lambda self, to: self.workspace.is_importable(to))
    def copy_file(self, path: str, to: str) -> str:
        """Copy a file to a path where nothing is yet."""
        source = self.workspace.file(path)
        with self.workspace.writing(to) as draft:
            shutil.copyfile(source, draft)
        return f"Copied {path} to {to}."

    @tool(approval=lambda self, path, to: self._moves_module(path, to))
    def move_file(self, path: str, to: str) -> str:
        """Move or rename a file or folder, to a path where nothing is yet."""
        with edit_lock, explained(about=path):
            source, target = self._removable(path), self.workspace.vacant(to)
            linked = source.is_symlink() and source.is_dir()
            for inner in source.glob("__init__.*") if linked else _contents(source):
                self.workspace.writable(self.workspace.name(target / inner.relative_to(source)))
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
        return f"Moved {path} to {to}."

    @tool(effect="destructive")
    def delete_file(self, path: str, recursive: bool = False) -> str:
        """Delete a file or folder, for good.

        Args:
            recursive: Delete a folder even though it is not empty.
        """
        with edit_lock, explained(about=path):
            real = self._removable(path)
            if real.is_symlink() or not real.is_dir():
                real.unlink()
            elif recursive:
                try:
                    shutil.rmtree(real)
                except OSError as error:
                    reason = f"Only a part of {path} may have been deleted: {error.strerror}."
                    raise OutcomeUnknown(reason) from error
            else:
                real.rmdir()
        return f"Deleted {path}."

    @tool(when=_has_checkpoints)
    async def undo_change(self, context: Context[Any]) -> str:
        """Restore the files to what they were before the last call that changed them.

        Call it again to go further back.
        """
        return await undo_change(context, self)

    def may_write(self, call: Invocation) -> bool:
        # An undo must not become the latest change itself.
        return super().may_write(call) and call.tool.when is not _has_checkpoints

    def _risky_write(self, path: str, overwrite: bool) -> bool:
        if self.is_in_conversation_folder:
            return False
        replaces = overwrite and self.workspace.writable(path).exists()
        return replaces or self.workspace.is_importable(path)

    def _moves_module(self, path: str, to: str) -> bool:
        inside = (self.workspace.root / path).glob("__init__.*")
        return any(map(self.workspace.is_importable, [to, *(f"{to}/{f.name}" for f in inside)]))

    def _removable(self, path: str) -> Path:
        real = self.workspace.writable(path, follow=False)
        real.lstat()
        for inner in _contents(real):
            self.workspace.writable(self.workspace.name(inner), follow=False)
        return real

    def _matching(self, start: Path, pattern: str) -> Iterator[Path]:
        wanted = pattern.removeprefix("./").split("/") if "/" in pattern else ["**", pattern]
        if len(wanted) > _MAX_PATTERN_PARTS or wanted.count("**") > 3:
            raise ToolError("That pattern has too many parts.")
        for file in self.workspace.walk(start):
            if _matches(file.relative_to(start).parts or [file.name], wanted):
                yield file


def _contents(path: Path) -> Iterator[Path]:
    for folder, folders, files in () if path.is_symlink() else os.walk(path):
        yield from (Path(folder, name) for name in (*folders, *files))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _described(path: Path) -> str:
    if path.is_symlink():
        return f"{path.name} (a link)"
    if path.is_dir():
        return f"{path.name}/"
    status = path.stat()
    changed = datetime.fromtimestamp(status.st_mtime, UTC)
    return f"{path.name}  {status.st_size:,} bytes  {changed:%Y-%m-%d %H:%M} UTC"


def _lines(file: TextIO, skip: int) -> Iterator[str]:
    """A window on each line, without ever holding a whole one."""
    end = skip + _MAX_LINE
    while line := file.readline(end + 1):
        if len(line) <= end or line.endswith("\n"):
            yield line[skip:].removesuffix("\n")
            continue
        yield f"{line[skip:end]}[The line goes on at column {end + 1}.]"
        while line and not line.endswith("\n"):
            line = file.readline(_BLOCK)


def _grep(path: Path, pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Searches by the block, which is several times faster than by the line."""
    with suppress(UnreadableFile, MissingExtra), open_text(path) as file:
        number = 1
        while block := file.read(_BLOCK) + file.readline(_BLOCK):
            position = counted = 0
            while position < len(block) and (match := pattern.search(block, position)):
                start = block.rfind("\n", 0, match.start()) + 1
                end = block.find("\n", match.start())
                end = len(block) if end < 0 else end
                position = end + 1
                if start < len(block) and pattern.search(block, start, end):
                    number += block.count("\n", counted, start)
                    counted = start
                    yield number, shorten(block[max(start, match.start() - 150) : end], 300)
            number += block.count("\n", counted)
