"""Choosing an extractor by a file's suffix."""

import importlib
import os
import re
import tempfile
from functools import cache
from pathlib import Path, PurePath

from msgspec import structs

from retinue import ConfigurationError, MissingExtra
from retinue._support.decoding import FilePath, UnreadableFile, decode_text, open_bytes
from retinue._support.extras import needs_extra
from retinue._support.formats import IMAGE_SUFFIXES, READERS
from retinue.core.plugins import load_plugin, plugin_names
from retinue.core.text import shorten
from retinue.rag.documents import Document
from retinue.rag.extractors import ocr
from retinue.rag.extractors.sniffing import kind_by_content

MAX_FILE_BYTES = 100 * 2**20
"""The size of the largest file that is read, by default."""

# Raise this when extractors write better text, so that indexes read their documents again.
_VERSION = 2

_BUILT_IN = {
    **READERS,
    ".json": "data:read_json",
    **dict.fromkeys((".jsonl", ".ndjson"), "data:read_json_lines"),
    **dict.fromkeys((".csv", ".tsv"), "data:read_separated"),
}
_MARKDOWN = re.compile(r"\.(md|markdown|mdx|rmd|qmd)")
_TEXT = re.compile(
    r"\.(txt|text|rst|adoc|org|tex|log|srt|vtt)|readme|licen[cs]e|notice|changelog|authors"
)
_CODE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|java|kts?|scala|groovy|gradle|go|rs|[ch]|[ch]pp|cc|cxx|cs|fs|swift|mm?"
    r"|rb|php|pl|lua|r|jl|dart|exs?|erl|hs|ml|clj|zig|sol|(ba|z)?sh|ps1|bat|sql|graphql|proto|tf"
    r"|s?css|vue|svelte|xml|ya?ml|toml|ini|cfg)|makefile|dockerfile"
)


def extract(path: FilePath, *, max_bytes: int = MAX_FILE_BYTES) -> Document:
    """A file's text, with its pages. A file of an unknown kind is read as plain text.

    Raises `UnreadableFile`, which names the file and the reason.
    """
    return extract_bytes(read_file(path, max_bytes), os.fspath(path))


def extract_bytes(data: bytes, name: str) -> Document:
    """Like `extract`, but for bytes such as an upload.

    `name` gives the file's suffix and the document's id, and no file is opened.
    """
    try:
        document = _extract(data, name)
    except (UnreadableFile, MissingExtra, ConfigurationError):
        raise
    except RecursionError as error:
        raise UnreadableFile(name, "it is nested too deeply") from error
    except OverflowError as error:
        raise UnreadableFile(name, f"it is too large: {error}") from error
    except Exception as error:
        # Parsers answer a damaged file with any exception at all.
        detail = shorten(str(error) or type(error).__name__, 200)
        raise UnreadableFile(name, f"it is damaged ({detail})") from error
    return structs.replace(document, id=name, title=document.title or PurePath(name).stem)


def read_file(path: FilePath, max_bytes: int) -> bytes:
    """A file's bytes, unless there are too many."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise UnreadableFile(path, "it is not a regular file")
    with open_bytes(path) as file:
        check_size(path, os.fstat(file.fileno()).st_size, max_bytes)
        try:
            return file.read()
        except OSError as error:
            raise UnreadableFile(path, str(error)) from error


def check_size(name: FilePath, size: int, max_bytes: int) -> None:
    """Refuse a file or a download of more than `max_bytes`."""
    if size > max_bytes:
        raise UnreadableFile(name, f"it is too large: {size:,} bytes, over {max_bytes:,}")


def is_supported(name: str) -> bool:
    """Whether a file of this name is taken from a folder."""
    kind = _kind(name)
    if kind in _BUILT_IN or kind in _plugins():
        return True
    return any(kinds.fullmatch(kind) for kinds in (_MARKDOWN, _TEXT, _CODE))


def reader_version(name: str) -> str:
    """What decides a file's text, besides its bytes. It is empty for plain text."""
    if (kind := _kind(name)) not in READERS:
        return ""
    may_be_scanned = kind in (".pdf", ".eml", ".msg", *IMAGE_SUFFIXES)
    return f"{_VERSION}:{ocr.settings()}" if may_be_scanned else str(_VERSION)


def _kind(name: str) -> str:
    stem, suffix = os.path.splitext(os.path.basename(name).lower())
    return suffix or stem


@cache
def _plugins() -> dict[str, str]:
    return {f".{name.lower()}": name for name in plugin_names("extractors") if name != "auto"}


def _extract(data: bytes, name: str) -> Document:
    kind = _kind(name)
    if kind in _plugins():
        return _by_plugin(data, name, kind)
    if kind in READERS or not is_supported(name):
        kind = kind_by_content(data, kind)
    if kind in _BUILT_IN:
        module, _, function = _BUILT_IN[kind].partition(":")
        with needs_extra("documents"):
            read = getattr(importlib.import_module(f"{__package__}.{module}"), function)
            document: Document = read(data, name)
        return document
    text = decode_text(data, name)
    if _MARKDOWN.fullmatch(kind):
        return Document(name, text)
    return Document(name, text, format="code" if _CODE.fullmatch(kind) else "text")


def _by_plugin(data: bytes, name: str, suffix: str) -> Document:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"file{suffix}"
        path.write_bytes(data)
        try:
            found = load_plugin("extractors", _plugins()[suffix])(path)
        except UnreadableFile as error:
            raise UnreadableFile(name, error.reason) from error
    return found if isinstance(found, Document) else Document(name, found.text, verbatim=False)
