"""A file as text, for a model that cannot take the file itself."""

import mimetypes

from retinue import Attachment
from retinue._support.decoding import UnreadableFile
from retinue._support.formats import with_warnings
from retinue._support.lru import SizedCache
from retinue.rag.extractors.registry import extract_bytes, is_supported

MAX_CHARACTERS = 100_000
_REMEMBERED = 128

# Every request of a conversation has its earlier attachments, and must not read them again.
_outcomes = SizedCache[tuple[str, str], str | UnreadableFile](_REMEMBERED)


def attachment_text(attachment: Attachment) -> str:
    """Its text, after what could not be read. It blocks, and raises `UnreadableFile`."""
    name = attachment.name or "The attachment"
    if not attachment.blob or attachment.media_type.startswith(("audio/", "video/")):
        raise UnreadableFile(name, "only documents and pictures that come as data are read")
    suffix = mimetypes.guess_extension(attachment.media_type) or ""
    if not is_supported(name) and is_supported(name + suffix):
        name += suffix
    key = attachment.blob.digest, name
    outcome = _outcomes.take(key) or _read(attachment.data, name)
    # No text is longer than the limit, so each counts as one.
    _outcomes.keep(key, outcome, 1)
    if isinstance(outcome, UnreadableFile):
        raise UnreadableFile(outcome.name, outcome.reason)
    return outcome


def _read(data: bytes, name: str) -> str | UnreadableFile:
    try:
        text = with_warnings(extract_bytes(data, name))
    except UnreadableFile as error:
        return UnreadableFile(error.name, error.reason)
    if len(text) <= MAX_CHARACTERS:
        return text or "[It has no text.]"
    note = f"[Only the first {MAX_CHARACTERS:,} of its {len(text):,} characters are shown.]"
    return f"{note}\n{text[:MAX_CHARACTERS]}"
