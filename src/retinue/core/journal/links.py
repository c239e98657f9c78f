"""Which URLs a conversation was given, as opposed to those that its model made up.

A model that has read untrusted content may have been told to put a secret into a URL and fetch it.
So from then on a URL counts as given only if someone else wrote it first: a person, the
instructions, retrieved knowledge, or a result that is declared to hold others' words alone.

The ledger notes each text here as it arrives. A text is scanned once, and only when a URL is asked
about or a checkpoint is written, so an agent that fetches nothing pays almost nothing.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from retinue.core.data.messages import ToolCall
from retinue.core.journal.facts import Seeded
from retinue.core.text import digest

Author = Literal["person", "other", "misled model"]

MAX_GIVEN = 20_000
_MAX_LENGTH = 2_048
_ENDINGS_GIVEN = 6
# A URL may start inside another, as the target of a redirect does. A bare host counts as one.
_START = r"https?://|(?<![a-z])[a-z][\w+.-]{0,30}://|(?<![\w.@/-])[\w-]{1,63}\.[\w-]"
_CANDIDATE = re.compile(rf"""(?=((?:{_START})[^\s"<>`\\]{{0,{_MAX_LENGTH}}}))""", re.IGNORECASE)
# A URL is seen only where it can end. Otherwise its prefixes could be used to spell out a secret.
_ENDING = re.compile(r"(?![\w/%=&@~+-]|[.?:,;!][\w/%])")
_MAY_HOLD_ONE = re.compile(r"\.[\w-]|://")
_ONLY_HOST = re.compile(r"((?:\w+://)?[^/?#]*)/")
_SCHEME = re.compile(r"\w+://")


class Links(Struct, omit_defaults=True):
    """URLs are kept as digests.

    Attributes:
        given: From each URL as it was given to its loose form, the oldest first.
        made_up: The loose forms of those that a misled model has written.
        misled: Whether the model may have been misled by now.
        quoted_results: The handles of oversized results that hold others' words alone.
        unread: The texts, or data, that have not been scanned. A checkpoint has none.
    """

    given: dict[str, str] = field(default_factory=dict)
    made_up: set[str] = field(default_factory=set)
    misled: bool = False
    quoted_results: frozenset[str] = frozenset()
    unread: list[tuple[Author, Any]] = field(default_factory=list)

    def note(self, author: Author, content: object) -> None:
        """Take in text, a tool call, plain data, or a whole `Seeded` history."""
        self.unread.append((author, content))

    def note_from_model(self, content: object) -> None:
        """Take in what the model wrote, which is as good as given until it may be misled."""
        self.unread.append(("misled model" if self.misled else "other", content))

    def adopt(self, links: Mapping[str, str]) -> None:
        """Take in what a child was given."""
        self.scan()
        self._give({exact: loose for exact, loose in links.items() if loose not in self.made_up})

    def was_given(self, url: str) -> bool | None:
        """True if the URL was given, False if a misled model wrote it first, and else None."""
        self.scan()
        if _exact(url) in self.given:
            return True
        return False if _loose(url) in self.made_up else None

    def scan(self) -> None:
        """Find the URLs in all that is unread."""
        unread, self.unread = self.unread, []
        for author, content in unread:
            parts = _history(content) if isinstance(content, Seeded) else [(author, content)]
            for writer, part in parts:
                for text in _texts(part):
                    if _MAY_HOLD_ONE.search(text):
                        self._read(writer, text)

    def _read(self, author: Author, text: str) -> None:
        if author == "misled model":
            # A search may repeat its query in another spelling, which must not make it given.
            spellings = {text, unquote(text)}
            self.made_up.update(_loose(url) for each in spellings for url in _urls(each, None))
            return
        spellings = {text, text.replace("\\/", "/").replace("&amp;", "&")}
        found = {_exact(u): _loose(u) for each in spellings for u in _urls(each, _ENDINGS_GIVEN)}
        if author != "person":
            found = {exact: loose for exact, loose in found.items() if loose not in self.made_up}
        self._give(found)

    def _give(self, links: Mapping[str, str]) -> None:
        self.given.update(links)
        # Forgetting a given URL costs only an approval. What was made up is never forgotten.
        for oldest in list(islice(self.given, max(len(self.given) - MAX_GIVEN, 0))):
            del self.given[oldest]


def _history(seeded: Seeded) -> Iterator[tuple[Author, object]]:
    """Messages from elsewhere have no record of provenance, so any result may have misled."""
    model: Author = "other"
    for message in seeded.messages:
        yield from ((model, call) for call in message.tool_calls)
        if message.role == "tool":
            model = "misled model"
        if message.role == "user" and not message.kind:
            yield "person", message.text
        elif message.kind == "knowledge" or message.call_id in seeded.quoting:
            yield "other", message.text


def _texts(content: object) -> Iterator[str]:
    waiting = [msgspec.json.decode(content.arguments) if isinstance(content, ToolCall) else content]
    for value in waiting:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list):
            waiting += value


def _urls(text: str, endings: int | None) -> Iterator[str]:
    """Every URL in a text, at each of the first places where it could end."""
    for candidate in _CANDIDATE.findall(text):
        start = scheme.end() if (scheme := _SCHEME.match(candidate)) else 0
        for ending in islice(_ENDING.finditer(candidate, start + 1), endings):
            if ending.start() <= _MAX_LENGTH:
                yield candidate[: ending.start()]


def _exact(url: str) -> str:
    host = _ONLY_HOST.fullmatch(url)
    return digest(host[1] if host else url)[:16]


def _loose(url: str) -> str:
    return digest(_SCHEME.sub("", unquote(url).casefold(), 1).rstrip("/"))[:12]
