"""Office files are ZIP archives, and their readers unpack them into memory."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from retinue import ToolError
from retinue.core.plugins import load_plugin

MAX_UNPACKED_BYTES = 256 * 2**20


def check_unpacked_size(path: Path) -> Path:
    """Refuse a file that would unpack to too much. One that is no archive passes."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise ToolError(
                f"{path.name} unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}."
            )
    return path


def extract(path: Path) -> Any:
    """A document of any kind, read by the extractors that knowledge bases use."""
    return load_plugin("extractors", "auto")(check_unpacked_size(path))
