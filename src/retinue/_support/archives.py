"""The ZIP files that documents and workbooks are made of."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from retinue._support.decoding import FilePath, UnreadableFile
from retinue._support.formats import COMPOUND_FILE

MAX_UNPACKED_BYTES = 2**30


@contextmanager
def open_archive(file: BinaryIO, name: FilePath) -> Iterator[zipfile.ZipFile]:
    """Open an archive, unless it is damaged, is locked or unpacks to too much."""
    file.seek(0)
    if file.read(4) == COMPOUND_FILE:
        raise UnreadableFile(name, "it is encrypted, or in Office's format from before 2007")
    try:
        with zipfile.ZipFile(file) as archive:
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise UnreadableFile(name, "it is encrypted")
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UnreadableFile(name, "it is too large: it unpacks to more than 1 GB")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UnreadableFile(name, f"it is damaged ({error})") from error
