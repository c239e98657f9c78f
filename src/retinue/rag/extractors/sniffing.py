"""What a file is, by its first bytes.

Word opens a file whatever its suffix says, so programs export RTF or HTML as `.doc`. An upload
or a download may have no suffix at all.
"""

import io
import re
import zipfile
from contextlib import suppress

from retinue._support.formats import COMPOUND_FILE, READERS

_SIGNATURES = {
    b"%PDF-": ".pdf",
    b"{\\rtf": ".rtf",
    b"\x89PNG": ".png",
    b"\xff\xd8\xff": ".jpg",
    b"II*\0": ".tif",
    b"MM\0*": ".tif",
}
_MEMBERS = {
    "word/document.xml": ".docx",
    "ppt/presentation.xml": ".pptx",
    "xl/workbook.xml": ".xlsx",
    "META-INF/container.xml": ".epub",
}
_OPENDOCUMENT = {b"text": ".odt", b"presentation": ".odp", b"spreadsheet": ".ods"}
# The streams of a compound file. Each kind may embed those after it.
_STREAMS = {
    "__properties_version1.0": ".msg",
    "PowerPoint Document": ".ppt",
    "WordDocument": ".doc",
    "Workbook": ".xls",
}
_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html)", re.IGNORECASE
)


def kind_by_content(data: bytes, given: str) -> str:
    """The suffix that a file should have. It is the `given` one if its bytes do not tell."""
    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            return kind
    if data.startswith(b"PK") and given not in (".docx", ".pptx", ".xlsx", ".epub"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member, kind in _MEMBERS.items():
                if member in archive.NameToInfo:
                    return kind
        found = re.search(rb"mimetypeapplication/vnd\.oasis\.opendocument\.([a-z]+)", data[:200])
        return _OPENDOCUMENT.get(found[1], given) if found else given
    if data.startswith(COMPOUND_FILE) and given not in (".xls", ".doc", ".ppt", ".pps", ".msg"):
        kinds = (kind for name, kind in _STREAMS.items() if name.encode("utf-16-le") in data)
        return next(kinds, given)
    if given in (".doc", ".rtf") or given not in READERS:
        if _PAGE.match(data):
            return ".html"
        if given == ".doc" and data.lstrip().startswith((b"MIME-Version:", b"Date:", b"From:")):
            return ".eml"
    return given
