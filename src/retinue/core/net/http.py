"""The HTTP session that Retinue's clients share, one for each event loop.

It keeps no cookies, follows no redirects and repeats no request, so nothing is ever sent that the
caller did not ask for.
"""

import asyncio
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

import aiohttp
from yarl import URL

from retinue._support.cancelling import CancelScope, Deadlines
from retinue._support.proxies import proxy_for
from retinue._support.runtime import LoopLocal
from retinue.errors import ConfigurationError, LimitExceeded

CONNECT_SECONDS = 30
MAX_BODY_BYTES = 256 * 2**20

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError, OSError)
NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


def new_session(connector: aiohttp.BaseConnector | None = None) -> aiohttp.ClientSession:
    """A session with no cap on connections, no cookies to leak between users, and no retries."""
    session = aiohttp.ClientSession(
        connector=connector or aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "retinue"},
    )
    # aiohttp would otherwise send a PUT or DELETE again after a lost connection.
    session._retry_connection = False
    return session


_clients = LoopLocal(lambda: (new_session(), Deadlines()), lambda client: client[0].close())


def parse_url(url: str) -> URL:
    """An absolute HTTP URL."""
    try:
        parsed = URL(url)
    except ValueError as error:
        raise ConfigurationError(f"A URL is malformed: {error}.") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ConfigurationError("A URL must start with http:// or https:// and name a host.")
    return parsed


@lru_cache(maxsize=64)
def _timeout(silence: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=silence)


class _UntilHeaders(CancelScope):
    __slots__ = ()

    def reason(self) -> Exception:
        return TimeoutError("The answer did not begin in time.")


async def send(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: Any,
    silence: float | None,
    *,
    direct: bool = False,
    watched: bool = False,
) -> aiohttp.ClientResponse:
    """Make one request, for use in `async with`. Redirects are not followed: they carry keys.

    `silence` is how many seconds the server may go without sending anything. For a caller that
    reads the body under a `Watchdog`, which is `watched`, it is the time until the headers. A
    `direct` request ignores the proxy variables.
    """
    session, deadlines = await _clients.get()
    with _UntilHeaders() as scope:
        if watched and silence:
            deadlines.add(scope, silence)
        try:
            return await session.request(
                method,
                url,
                headers=headers,
                data=body,
                timeout=_timeout(None if watched else silence),
                allow_redirects=False,
                proxy=None if direct else proxy_for(url.scheme, url.host_port_subcomponent or ""),
            )
        finally:
            deadlines.discard(scope)


class Watchdog:
    """Fails the reading of a body that has been silent for `silence` seconds, or a quarter more.

    aiohttp's own timeout sets a new timer for every chunk, which is slow. This sets none for a body
    that has come whole, and otherwise checks the count of bytes a few times in each period.
    """

    _LOOKS = 4

    def __init__(self, response: aiohttp.ClientResponse, silence: float | None) -> None:
        self._content = response.content
        self._silence = silence
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        if not self._content.is_eof():
            self._look(-1, 0)

    def __exit__(self, *exc_info: object) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _look(self, seen: int, idle_looks: int) -> None:
        received = self._content.total_bytes
        idle_looks = idle_looks + 1 if received == seen else 0
        if idle_looks >= self._LOOKS:
            self._content.set_exception(TimeoutError(f"Nothing came for {self._silence:g} s."))
        elif self._silence:
            loop = asyncio.get_running_loop()
            wait = self._silence / self._LOOKS
            self._timer = loop.call_later(wait, self._look, received, idle_looks)


def too_large(limit: int) -> LimitExceeded:
    """The error for a body of more than `limit` bytes."""
    return LimitExceeded(f"The response has more than {limit:,} bytes.", "response size")


async def read_body(response: aiohttp.ClientResponse, limit: int = MAX_BODY_BYTES) -> bytes:
    """A whole body, refused as soon as it passes `limit` bytes after decompression."""
    chunks = []
    size = 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > limit:
            raise too_large(limit)
        chunks.append(chunk)
    return b"".join(chunks)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks us to wait, however it spells them."""
    try:
        if "retry-after-ms" in headers:
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        value = headers.get("retry-after", "").strip()
        if value[:1].isalpha():
            return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
        return max(0.0, float(value))
    except ValueError:
        return None
