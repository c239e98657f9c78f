"""Outlook's .msg files, which keep a mail's properties as the streams of a compound file.

The layout is that of Microsoft's [MS-OXMSG], and the properties' numbers are in [MS-OXPROPS].
"""

import datetime
import io
import re
import struct
from contextlib import suppress
from email.utils import format_datetime
from functools import cached_property
from typing import Any

import compressed_rtf
import olefile

from retinue._support.decoding import UnreadableFile
from retinue._support.mime import decoded, shows_more
from retinue.rag.documents import Document
from retinue.rag.extractors.mail import MailText, with_links
from retinue.rag.extractors.rtf import read_rtf

_CLASS, _SUBJECT, _SENT, _BODY, _RTF, _HTML = 0x001A, 0x0037, 0x0039, 0x1000, 0x1009, 0x1013
_SENDER_NAME, _SENDER_ADDRESSES = 0x0C1A, (0x5D01, 0x0C1F)
_NAME, _ADDRESSES, _RECIPIENT_KIND = 0x3001, (0x39FE, 0x3003), 0x0C15
_ATTACHED, _CONTENT_ID, _FILE_NAMES = 0x3701, 0x3712, (0x3707, 0x3704, 0x3001)
_CODE_PAGE, _HTML_CODE_PAGE = 0x3FFD, 0x3FDE
_PROPERTIES = "__properties_version1.0"
_FIRST_DAY = datetime.datetime(1601, 1, 1, tzinfo=datetime.UTC)


def read_outlook(data: bytes, name: str) -> Document:
    # Given short bytes, olefile would take them for a path.
    with _File(io.BytesIO(data)) as file:
        if not file.exists(_PROPERTIES):
            raise UnreadableFile(name, "it is not an Outlook message")
        message = _Item(file, [], header_bytes=32)
        if message.text(_CLASS).upper() in ("IPM.NOTE.SMIME", "IPM.NOTE.SECURE"):
            raise UnreadableFile(name, "it is encrypted")
        text = MailText()
        _write(message, text)
        return text.document(name, message.text(_SUBJECT))


class _File(olefile.OleFileIO):  # type: ignore[misc]
    @cached_property
    def folders(self) -> dict[tuple[str, ...], list[str]]:
        """The names of the folders in each folder."""
        found: dict[tuple[str, ...], list[str]] = {}
        for *parent, name in self.listdir(streams=False, storages=True):
            found.setdefault(tuple(parent), []).append(name)
        return found


class _Item:
    """A message, a recipient or an attachment."""

    def __init__(self, file: Any, path: list[str], header_bytes: int, code_page: int = 0) -> None:
        self._file = file
        self._path = path
        table = self._stream(_PROPERTIES)[header_bytes:]
        entries = struct.iter_unpack("<HH4xQ", table[: len(table) // 16 * 16])
        # A 32-bit value, which has the type 3, leaves the rest of its place undefined.
        self.numbers = {id: value % 2**32 if kind == 3 else value for kind, id, value in entries}
        self.code_page = self.numbers.get(_CODE_PAGE, code_page)

    def _stream(self, name: str) -> bytes:
        is_stream = self._file.get_type([*self._path, name]) == olefile.STGTY_STREAM
        return bytes(self._file.openstream([*self._path, name]).read()) if is_stream else b""

    def data(self, id: int) -> bytes:
        return self._stream(f"__substg1.0_{id:04X}0102")

    def text(self, *ids: int) -> str:
        """The first of these properties that it has."""
        for id in ids:
            if wide := self._stream(f"__substg1.0_{id:04X}001F"):
                return wide.decode("utf-16-le", "replace").rstrip("\0")
            if narrow := self._stream(f"__substg1.0_{id:04X}001E").rstrip(b"\0"):
                return decoded(narrow, f"cp{self.code_page}")
        return ""

    def children(self, kind: str) -> list["_Item"]:
        """Its `recip` or `attach` items, whose numbers may have gaps."""
        names = self._file.folders.get(tuple(self._path), ())
        wanted = (name for name in names if name.lower().startswith(f"__{kind}_version"))
        return [_Item(self._file, [*self._path, name], 8, self.code_page) for name in wanted]

    def message(self) -> "_Item | None":
        """The message that an attachment is, if it is one."""
        path = [*self._path, f"__substg1.0_{_ATTACHED:04X}000D"]
        is_message = self._file.exists([*path, _PROPERTIES])
        return _Item(self._file, path, 24, self.code_page) if is_message else None


def _write(message: _Item, text: MailText) -> None:
    people: dict[int, list[str]] = {1: [], 2: []}
    for person in message.children("recip"):
        named = _person(person.text(_NAME), person.text(*_ADDRESSES))
        people.get(person.numbers.get(_RECIPIENT_KIND, 1), []).append(named)
    headers = {
        "Subject": message.text(_SUBJECT),
        "From": _person(message.text(_SENDER_NAME), message.text(*_SENDER_ADDRESSES)),
        "To": ", ".join(people[1]),
        "Cc": ", ".join(people[2]),
    }
    with suppress(KeyError, OverflowError):
        sent = _FIRST_DAY + datetime.timedelta(microseconds=message.numbers[_SENT] // 10)
        headers["Date"] = format_datetime(sent)
    text.add_message(headers, [_body(message)])
    for attachment in message.children("attach"):
        name = attachment.text(*_FILE_NAMES)
        if inner := attachment.message():
            text.add_heading(name or "message")
            _write(inner, text)
        elif message.text(_CLASS).upper().endswith("MULTIPARTSIGNED"):
            text.add_attachment("message.eml", attachment.data(_ATTACHED))
        else:
            is_inline = bool(attachment.text(_CONTENT_ID))
            text.add_attachment(name, attachment.data(_ATTACHED), is_inline=is_inline)


def _body(message: _Item) -> str:
    plain = message.text(_BODY).replace("\r\n", "\n")
    charset = f"cp{message.numbers.get(_HTML_CODE_PAGE, 0)}"
    html = message.text(_HTML) or decoded(message.data(_HTML), charset)
    if html and shows_more(html, plain):
        return with_links(html)[1]
    if not html and (packed := message.data(_RTF)):
        rtf = compressed_rtf.decompress(packed)
        if not plain.strip() or re.search(rb"\\(?:strike|super|trowd)", rtf):
            return read_rtf(rtf, "the message").text or plain
    return plain


def _person(name: str, address: str) -> str:
    """Exchange's own addresses, such as /O=EXAMPLE/CN=ANN, say nothing to a reader."""
    if "@" not in address or name == address:
        return name or address
    return f"{name} <{address}>" if name else address
