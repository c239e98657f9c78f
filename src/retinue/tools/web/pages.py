"""Reading pages, and making HTTP requests, through the safe fetcher."""

import mimetypes
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from yarl import URL

from retinue import ConfigurationError, OutcomeUnknown, ToolError, tool
from retinue._support.decoding import UnreadableFile, decode_text
from retinue._support.formats import is_document, with_warnings
from retinue._support.html import rich_markdown
from retinue._support.runtime import in_thread
from retinue.core.net.fetch import Fetcher
from retinue.core.net.http import parse_url
from retinue.core.net.secrets import Scrubber
from retinue.core.net.service import Response
from retinue.core.text import encode_json, shorten
from retinue.tools.support.office import extract
from retinue.tools.support.records import document, record
from retinue.tools.support.toolkit import explained
from retinue.tools.support.workspace import DEFAULT_ROOT, InFolder, Root

_ACCEPT = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_SHOWN_HEADERS = ("content-type", "location", "link", "etag", "retry-after")
_RESERVED_HEADERS = frozenset({"host", "content-length", "transfer-encoding", "connection"})


class Fetch(InFolder):
    """Reads pages and downloads files from public addresses, and from those in `allow`."""

    requires = ("web", "lxml")

    def __init__(
        self,
        root: Root = DEFAULT_ROOT,
        *,
        allow: Collection[str] = (),
        fetcher: Fetcher | None = None,
    ) -> None:
        super().__init__(root)
        self._fetcher = fetcher_for(allow, fetcher)

    @tool(effect="read", untrusted=True, fetches="url", echoes=False)
    async def fetch_page(self, url: str) -> str:
        """Read a web page as Markdown, or a document or text file. Give links exactly as seen."""
        response = await fetch_ok(self._fetcher, url, _ACCEPT)
        return document(await in_thread(readable, response))

    @tool(untrusted=True, fetches="url", echoes=True)
    async def download_file(self, url: str, to: str) -> str:
        """Save what is at an address as a new file in the working folder."""
        self.workspace.vacant(to)
        response = await fetch_ok(self._fetcher, url)
        return await in_thread(self.workspace.save, to, response.body)


def fetcher_for(allow: Collection[str], fetcher: Fetcher | None) -> Fetcher:
    """The fetcher that a toolkit's two options ask for."""
    if allow and fetcher:
        raise ConfigurationError("With a fetcher, put `allow` there: Fetcher(allow=[...]).")
    return fetcher or Fetcher(allow=allow)


async def fetch_ok(
    fetcher: Fetcher, url: str, headers: Mapping[str, str] | None = None
) -> Response:
    """A successful response. An address without a scheme is taken as HTTPS."""
    response = await fetcher.fetch(with_scheme(url), headers=headers)
    if not 200 <= response.status < 300:
        raise ToolError(f"The server answered {response.status}.")
    return response


def with_scheme(url: str) -> str:
    """An address as people write it, made whole."""
    return url.strip() if "://" in url else f"https://{url.strip()}"


def readable(response: Response) -> str:
    """The text of a page, a document or a plain file. This is slow, so call it in a thread."""
    if suffix := _document_suffix(response):
        with tempfile.TemporaryDirectory() as folder, explained():
            path = Path(folder, f"download{suffix}")
            path.write_bytes(response.body)
            try:
                return with_warnings(extract(path))
            except UnreadableFile as error:
                raise UnreadableFile(f"that {response.content_type}", error.reason) from error
    if response.content_type in ("text/html", "application/xhtml+xml"):
        title, text = rich_markdown(text_of(response), response.url)
        return f"Title: {title}\n\n{text}".rstrip() if title else text
    return text_of(response)


def _document_suffix(response: Response) -> str:
    """The kind of document that a response is, by its type or else by its address."""
    if response.body.startswith(b"%PDF-"):
        return ".pdf"
    if response.content_type.startswith("text/") or "html" in response.content_type:
        return ".rtf" if response.body.startswith(b"{\\rtf") else ""
    suffixes = mimetypes.guess_extension(response.content_type) or "", URL(response.url).suffix
    known = next((suffix for suffix in suffixes if is_document(f"file{suffix}")), "")
    # The extractors tell the kind of an Office file from its bytes.
    return known or (".bin" if response.body.startswith((b"PK", b"\xd0\xcf")) else "")


def text_of(response: Response) -> str:
    """A body that must be text, in its declared charset or the one that it seems to have."""
    if _is_binary(response):
        raise ToolError(f"That is not text, but {response.content_type}.")
    return response.text if response.charset else decode_text(response.body, "the page")


def _is_binary(response: Response) -> bool:
    return not response.content_type.startswith("text/") and b"\0" in response.body[:8192]


def body_of(response: Response) -> str:
    """A response's body as it is, unless it is not text."""
    if _is_binary(response):
        return f"({len(response.body):,} bytes of {response.content_type})"
    return response.text


class HTTP:
    """Makes HTTP requests to public addresses, and to those in `allow`.

    Args:
        headers: By origin, as in `https://api.example.com`. The model never sees them.
    """

    def __init__(
        self,
        *,
        allow: Collection[str] = (),
        headers: Mapping[str, Mapping[str, str]] | None = None,
        fetcher: Fetcher | None = None,
    ) -> None:
        self._fetcher = fetcher_for(allow, fetcher)
        if any(parse_url(origin).path != "/" for origin in headers or ()):
            raise ConfigurationError(
                "Headers go to a whole origin. Give it without a path, as https://api.example.com."
            )
        self._headers = {_origin(origin): dict(own) for origin, own in (headers or {}).items()}
        self._secrets = Scrubber(_secrets_in(self._headers.values()))

    # It takes no headers, which could carry data to an address that is itself allowed.
    @tool(effect="read", untrusted=True, fetches="url", echoes=False)
    async def http_get(self, url: str) -> str:
        """Make a GET request, and see the status and the body as it is."""
        return await self._request("GET", url, {}, None)

    @tool(untrusted=True, send=True, echoes=True, approval=lambda method: method == "DELETE")
    async def http_request(
        self,
        method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
        url: str,
        headers: dict[str, str] | None = None,
        json: dict[str, Any] | list[Any] | None = None,
        body: str | None = None,
    ) -> str:
        """Make a request with headers, or with a body: either `json`, or any text as `body`."""
        sent = {name.lower(): value for name, value in (headers or {}).items()}
        if reserved := sent.keys() & _RESERVED_HEADERS:
            raise ToolError(f"The header {min(reserved)} cannot be set.")
        if json is None:
            return await self._request(method, url, sent, body)
        if body is not None:
            raise ToolError("Give `json` or `body`, and not both.")
        sent.setdefault("content-type", "application/json")
        return await self._request(method, url, sent, encode_json(json))

    async def _request(self, method: str, url: str, headers: dict[str, str], data: Any) -> str:
        url = with_scheme(url)
        with explained():
            own = self._headers.get(_origin(url), {})
        headers = {**headers, **{name.lower(): value for name, value in own.items()}}
        response = await self._fetcher.fetch(url, method=method, headers=headers, data=data)
        response = response.without(self._secrets)
        shown = {name: response.headers.get(name) for name in _SHOWN_HEADERS}
        text = f"{record(f'Status {response.status}', **shown)}\n\n{body_of(response)}"
        if response.wrote and response.status >= 300:
            raise OutcomeUnknown(shorten(text, 500))
        return document(text)


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parsed: URL = parse_url(url)
    return parsed.scheme, parsed.host, parsed.port


def _secrets_in(groups: Iterable[Mapping[str, str]]) -> Iterator[str]:
    """Any header that the application set may be a credential, whatever its name."""
    for headers in groups:
        for name, value in headers.items():
            if not name.lower().startswith(("accept", "content-", "user-agent")):
                yield value.rpartition(" ")[2]
