"""The text of documents, from the same extractors that knowledge bases use."""

from functools import lru_cache
from pathlib import Path

from retinue.tools.support.office import extract


def document_text(path: Path) -> str:
    """With its pages marked. The last few are kept, since a model reads a long one in parts."""
    status = path.stat()
    return _extracted(path, (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=4)
def _extracted(path: Path, version: object) -> str:
    document = extract(path)
    parts, done = [f"[{warning}]\n" for warning in document.warnings], 0
    for place in document.places:
        if place.unit in ("page", "slide"):
            parts += [document.text[done : place.offset], f"[{place.unit} {place.number}]\n"]
            done = place.offset
    return "".join([*parts, document.text[done:]])
