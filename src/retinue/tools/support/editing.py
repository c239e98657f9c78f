"""Changing a text file in place, in the encoding and with the line ends that it has."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from retinue._support.decoding import as_text
from retinue.tools.support.toolkit import explained
from retinue.tools.support.workspace import Workspace, edit_lock

_BYTE_ORDER_MARK = "\ufeff"
_BIG_ENDIAN_MARKS = (codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class TextFile:
    """A file's `text`, with its own line ends and without its byte-order mark."""

    def __init__(self, data: bytes, name: str) -> None:
        # Python's codecs that read a mark also write one, and in this machine's byte order. So the
        # codec here is one that takes the mark for a character.
        encoding = codecs.lookup(as_text(io.BytesIO(data), name).encoding).name
        if encoding in ("utf-16", "utf-32"):
            encoding += "-be" if data.startswith(_BIG_ENDIAN_MARKS) else "-le"
        self._encoding = encoding.removesuffix("-sig")
        whole = data.decode(self._encoding)
        self._mark = _BYTE_ORDER_MARK if whole.startswith(_BYTE_ORDER_MARK) else ""
        self._line_end = next((end for end in ("\r\n", "\n", "\r") if end in whole), "\n")
        self.text = whole.removeprefix(self._mark)

    def with_line_ends(self, text: str) -> str:
        """New text, with the line ends of this file."""
        return text if self._line_end == "\n" else re.sub(r"\r?\n", self._line_end, text)

    def encoded(self) -> bytes:
        try:
            return (self._mark + self.text).encode(self._encoding)
        except UnicodeEncodeError as error:
            lacking = error.object[error.start]
            raise UnicodeError(f"Its encoding, {self._encoding}, has no {lacking!r}.") from None


@contextmanager
def editing(
    workspace: Workspace, path: str, limit: int, *, blank: bytes | None = None
) -> Iterator[TextFile]:
    """A file of at most `limit` bytes, whose `text` is saved if the block ends without an error.

    With `blank`, a file that does not exist yet begins as that.
    """
    with edit_lock, explained(UnicodeError, about=path):
        if blank is None or workspace.resolve(path).exists():
            file = TextFile(workspace.file(path, limit=limit).read_bytes(), path)
        else:
            file = TextFile(blank, path)
        yield file
        workspace.save(path, file.encoded(), replace=True)
