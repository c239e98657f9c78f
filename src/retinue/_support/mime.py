"""Reading a mail: its headers, the parts that are its text, and the parts that are attached."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from email.headerregistry import BaseHeader, HeaderRegistry
from email.message import EmailMessage
from html import unescape
from typing import Any

from retinue._support.decoding import decode_text

MAX_HEADER_CHARACTERS = 16_000

_WORD_CHARSET = re.compile(r"(?<==\?)[\w-]+(?=\?[bBqQ]\?)")
_ENCODINGS = ("base64", "quoted-printable")
_MARKED = re.compile(r"<(?:s|del|strike|sup|th)[\s>]|line-through", re.IGNORECASE)
_LINK = re.compile(r"""<a\s[^<>]{0,2000}?href=["']?(https?://[^\s"'<>]+)""", re.IGNORECASE)
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")
# What mail programs really write under these names.
_SUPERSETS = {
    "iso-8859-1": "cp1252",
    "iso-8859-9": "cp1254",
    "iso-8859-8-i": "iso-8859-8",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "ks_c_5601-1987": "cp949",
    "euc-kr": "cp949",
    "shift_jis": "cp932",
    "windows-874": "cp874",
}


class _Headers(HeaderRegistry):
    """Python takes memory by the square of a header's length to parse it, so a long one is cut."""

    def __call__(self, name: str, value: Any) -> BaseHeader:
        if isinstance(value, str) and len(value) > MAX_HEADER_CHARACTERS:
            value = f"{value[:MAX_HEADER_CHARACTERS]} [cut]"
        return super().__call__(name, value)


_POLICY = policy.default.clone(header_factory=_Headers())


def parse_mail(data: bytes) -> EmailMessage:
    """A mail from its bytes, which an editor may have saved with a mark, or as UTF-16."""
    if not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and b"\0" not in data[:2]:
        return message_from_bytes(data.removeprefix(BOM_UTF8), policy=_POLICY)
    mail = message_from_bytes(decode_text(data, "the mail").encode(), policy=_POLICY)
    for part in mail.walk():
        is_encoded = raw_header(part, "Content-Transfer-Encoding").lower() in _ENCODINGS
        if part.get_content_maintype() == "text" and not is_encoded:
            part.set_param("charset", "utf-8")
    return mail


def raw_header(mail: EmailMessage, name: str) -> str:
    """The topmost header of a name, with no encoded word decoded."""
    values = (value for key, value in mail.raw_items() if key.lower() == name.lower())
    return " ".join(str(next(values, "")).split())


def subject_of(mail: EmailMessage) -> str:
    """The subject, on one line."""
    return header_text(mail, "Subject")


def header_text(mail: EmailMessage, name: str) -> str:
    """A header as it is shown. Its grammar is not parsed, so a malformed address does no harm."""
    data = raw_header(mail, name).encode(errors="surrogateescape")
    try:
        raw = data.decode()
    except UnicodeError:
        # The standard allows only UTF-8 here, but older programs use the charset of the body.
        raw = decoded(data, mail.get_content_charset())
    return decoded_words(raw)


def decoded_words(raw: str) -> str:
    """Part of a header, with its encoded words decoded."""
    raw = _WORD_CHARSET.sub(lambda found: _SUPERSETS.get(found[0].lower(), found[0]), raw)
    text = str(_POLICY.header_factory("Subject", raw))
    return " ".join(text.encode(errors="replace").decode().split())


def split_parts(mail: EmailMessage) -> tuple[list[EmailMessage], list[EmailMessage]]:
    """The parts that make up the text, and the attachments. A damaged mail is a `ValueError`.

    Of alternative versions of a text, the first that is not blank is taken, unless the HTML
    shows more.
    """
    bodies: list[EmailMessage] = []
    attachments: list[EmailMessage] = []
    for part in _leaves(mail):
        (bodies if _is_body(part) else attachments).append(part)
    return bodies, attachments


def shows_more(html: str, plain: str) -> bool:
    """Whether a mail's HTML has what its plain version has lost: struck text, say, or a link."""
    if not plain.strip() or _MARKED.search(html):
        return True
    written = set(re.findall(r"https?://[^\s<>\"']*[^\s<>\"'/.,)\]]", plain))
    return any(unescape(link).rstrip("/.,)]") not in written for link in _LINK.findall(html))


def content_of(part: Any) -> bytes:
    """A part's bytes, without their transfer encoding."""
    if part.is_multipart():
        return b"".join(inner.as_bytes() for inner in part.get_payload())
    return part.get_payload(decode=True) or b""


def text_of(part: EmailMessage, from_html: Callable[[str], tuple[str, str]]) -> str:
    """A text part's text. `from_html` is one of the converters in `retinue._support.html`."""
    text = re.sub(r"\r\n?", "\n", decoded(content_of(part), part.get_content_charset()))
    if part.get_content_subtype() == "html":
        return from_html(text)[1]
    if str(part.get_param("format", "")).lower() == "flowed":
        space = "" if str(part.get_param("delsp", "")).lower() == "yes" else " "
        text = re.sub(r"(?m)^((?!>|-- $).*) \n(?=[^>\n])", rf"\1{space}", text)
    return text


def _leaves(part: Any) -> Iterator[EmailMessage]:
    kind = part.get_content_type()
    if not kind.startswith("multipart/"):
        if not kind.replace("/x-", "/").endswith(_SIGNATURES):
            yield part
    elif not part.is_multipart():
        # Some programs leave an empty wrapper, by using one boundary at two levels.
        if content_of(part).strip():
            raise ValueError("The mail's parts cannot be told apart.")
    elif kind == "multipart/alternative":
        versions = [split_parts(version) for version in part.iter_parts()]
        written = (body for body, _ in versions if any(content_of(leaf).strip() for leaf in body))
        first, *others = list(written) or [[]]
        yield from others[-1] if others and _is_richer(others[-1], first) else first
        yield from (leaf for _, attachments in versions for leaf in attachments)
    else:
        for child in part.iter_parts():
            yield from _leaves(child)


def _is_richer(version: list[EmailMessage], plain: list[EmailMessage]) -> bool:
    def source(parts: list[EmailMessage]) -> str:
        return "".join(content_of(part).decode("latin-1") for part in parts)

    is_html = any(part.get_content_subtype() == "html" for part in version)
    return is_html and shows_more(source(version), source(plain))


def _is_body(part: EmailMessage) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return is_text and not part.is_attachment() and not part.get_filename()


def decoded(data: bytes, charset: str | None) -> str:
    """Text in the charset that its mail declares or, if that is wrong, in the one detected."""
    try:
        return data.decode(_SUPERSETS.get(charset or "", charset or "utf-8"))
    except (LookupError, ValueError):
        return decode_text(data, "the mail")
