"""From a service's JSON to a few lines for a model."""

import html
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from retinue.core.text import shorten
from retinue.tools.support.output import bounded, listing

MAX_DOCUMENT = 1_000_000
_MAX_FIELD = 2_000
_EXCERPT = 500
_TAG = re.compile(r"</?([a-z][\w:]*+)[^<>]*+>", re.IGNORECASE)
_BREAKS = frozenset({"p", "br", "li", "pre", "div", "tr", "h1", "h2", "h3", "jats:p"})
_TARGET = re.compile(r"""<a\s(?>[^<>]*?href=)["'](https?:[^"'<>]+)["'][^<>]*>([^<]*)</a>""")


def dig(data: Any, path: str) -> Any:
    """What a dotted path leads to, or None. A list on the way gives a list."""
    name, _, rest = path.partition(".")
    if isinstance(data, list):
        return [dig(item, path) for item in data]
    found = data.get(name) if isinstance(data, dict) else None
    return dig(found, rest) if rest else found


def record(heading: Any, body: str | None = None, /, **fields: Any) -> str:
    """A heading, a line for each field that has a value, and a text."""
    lines = [_line(heading)]
    for name, value in fields.items():
        if shown := _line(value):
            lines.append(f"{name.replace('_', ' ').strip()}: {shown}")
    return "\n".join(filter(None, [*lines, (body or "").strip()]))


def records(found: Iterable[str], more: bool = False, empty: str = "Nothing was found.") -> str:
    """Records apart from each other, as many as fit."""
    text = listing((f"{entry}\n" for entry in found), empty=empty).rstrip()
    return f"{text}\n\n[There is more. Narrow the request, or raise the limit.]" if more else text


def document(*parts: str, more: bool = False) -> str:
    """A long text. The model gets its start, and reads on with `read_result`."""
    text = "\n\n".join(filter(None, parts))
    if len(text) > MAX_DOCUMENT:
        return bounded(text, limit=MAX_DOCUMENT)
    return f"{text}\n\n[There is more than is shown.]" if more else text or "There is no text."


def excerpt(text: str | None) -> str:
    """The start of a text, on one line."""
    return shorten(" ".join((text or "").split()), _EXCERPT)


def untagged(fragment: str | None) -> str:
    """The text of a snippet or comment in HTML, with where its links lead."""
    linked = _TARGET.sub(
        lambda m: m[1] if m[2][:4] == "http" else f"{m[2]} ({m[1]})", fragment or ""
    )
    text = _TAG.sub(lambda tag: "\n" if tag[1].lower() in _BREAKS else "", linked)
    return re.sub(r"\n{3,}", "\n\n", html.unescape(text)).strip()


def moment(seconds: float | str | None) -> str:
    """A Unix time, to the minute."""
    if not seconds:
        return ""
    return f"{datetime.fromtimestamp(float(seconds), UTC):%Y-%m-%d %H:%M} UTC"


def _line(value: Any) -> str:
    if isinstance(value, list):
        value = ", ".join(filter(None, map(_line, value)))
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return shorten(" ".join(str(value).split()), _MAX_FIELD)
