"""Which kinds of file are documents, and need an extractor before they are text."""

import os
from typing import Any

# How the container of Office's formats from before 2007, and of its encrypted files, begins.
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xltx", ".xlsb", ".xls", ".ods")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp")
# The module of `retinue.rag.extractors` and the function that reads each.
READERS = {
    ".pdf": "pdf.document:read_pdf",
    ".rtf": "rtf:read_rtf",
    ".epub": "epub:read_book",
    ".eml": "mail:read_mail",
    ".msg": "outlook:read_outlook",
    **dict.fromkeys((".docx", ".docm", ".dotx"), "word:read_word"),
    **dict.fromkeys((".pptx", ".pptm", ".ppsx", ".potx"), "slides:read_slides"),
    **dict.fromkeys((".odt", ".ott", ".odp"), "opendocument:read_opendocument"),
    **dict.fromkeys((".doc", ".ppt", ".pps"), "libreoffice:read_converted"),
    **dict.fromkeys(WORKBOOK_SUFFIXES, "data:read_workbook"),
    **dict.fromkeys(IMAGE_SUFFIXES, "ocr:read_image"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html:read_html"),
}


def is_document(name: str) -> bool:
    """Whether a file of this name is no use to a model as it is."""
    return os.path.splitext(name)[1].lower() in READERS


def with_warnings(document: Any) -> str:
    """An extractor's text for a model, after what the extractor could not read."""
    warnings = "".join(f"[{warning}]\n" for warning in getattr(document, "warnings", ()))
    return warnings + str(document.text)
