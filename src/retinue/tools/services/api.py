"""The base of service toolkits.

A toolkit raises `ToolError` only if nothing was written. Once a service has accepted a write, an
answer that cannot be understood is an `OutcomeUnknown`, so that the model cannot just try again.

An answer that is partial, or that came without a valid sign-in, must never pass for a whole one.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from msgspec import field, structs
from multidict import CIMultiDict
from yarl import URL

from retinue import Auth, OutcomeUnknown, ToolError, tool
from retinue.core.net.http import retry_after
from retinue.core.net.service import Paging, Response, Service, ServiceError
from retinue.tools.support.records import dig, document, record, records
from retinue.tools.support.toolkit import setting

# A look-up goes only to the service that was configured, where no stranger can read it.
# Its result holds only others' words, so the links in it may be followed.
reads = tool(effect="read", untrusted=True, echoes=False)
# Other people can read what these write.
publishes = tool(send=True, echoes=True)


class Found(NamedTuple):
    """The first items of a list. `gaps` says why some that belong among them may be missing."""

    items: list[Any]
    more: bool
    gaps: list[str]

    def listed(self, show: Callable[[Any], str], empty: str = "Nothing was found.") -> str:
        """A record for each item, with all that is known to be missing from the list."""
        return with_gaps(records(map(show, self.items), self.more, empty), self.gaps)

    def document(self, *texts: str) -> str:
        """A long text that was made from the items, with the same warnings as `listed`."""
        return with_gaps(document(*texts, more=self.more), self.gaps)

    def plus(self, other: "Found") -> "Found":
        """Both lists as one, which lacks whatever either lacks."""
        return Found(self.items + other.items, self.more or other.more, self.gaps + other.gaps)


class _Pages(Paging, frozen=True):
    """Keeps each page that has come."""

    seen: list[tuple[Response, Any]] = field(default_factory=list)

    def after(self, response: Response, page: Any) -> Any:
        self.seen.append((response, page))
        return super().after(response, page)


class _ApiService(Service):
    """Lets a toolkit correct each answer's status, before anything is retried or believed."""

    corrected: Callable[[str, Response], Response]

    async def send(self, method: str, url: URL, headers: Mapping[str, str], data: Any) -> Response:
        return self.corrected(method, await super().send(method, url, headers, data))

    async def request(self, method: str, path: str, **options: Any) -> Response:
        try:
            return await super().request(method, path, **options)
        except ServiceError as error:
            if error.response.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            wait = retry_after(error.response.headers)
            when = "later" if wait is None else f"in {math.ceil(wait):,} seconds"
            message = f"The rate limit is reached. Try again {when}. {error}"
            raise ServiceError(message, error.response) from None


class Api:
    """A toolkit over one `Service`."""

    def __init__(self, base_url: str, auth: Auth | None = None, **options: Any) -> None:
        self.service = _ApiService(base_url, auth=auth, follow=True, **options)
        self.service.corrected = self._corrected

    @staticmethod
    def _corrected(method: str, response: Response) -> Response:
        """An answer with the status that it means, for a service that says it in another way."""
        return response

    @staticmethod
    def _gaps(response: Response, page: Any) -> list[str]:
        """What a successful answer admits to have left out."""
        return []

    async def _collect(
        self, path: str, paging: Paging, limit: int, query: Mapping[str, Any], /, **parts: Any
    ) -> Found:
        """`Service.collect`. If a later page fails, the earlier ones are kept, with the reason."""
        pages, gaps = _Pages(paging.parameter, paging.items, paging.cursor), []
        try:
            items, more = await self.service.collect(
                path, pages, limit, path_values=parts, query=query
            )
        except (ToolError, OutcomeUnknown) as error:
            items, more = [item for _, page in pages.seen for item in paging.items(page)], False
            if not items:
                raise
            gaps.append(f"Only the first {len(items)} could be read. {error}")
        gaps += [gap for seen in pages.seen for gap in self._gaps(*seen)]
        return Found(items, more, list(dict.fromkeys(gaps)))

    async def _get(self, path: str, query: Mapping[str, Any] | None = None, /, **parts: Any) -> Any:
        return (await self._read(path, query, **parts)).json()

    async def _read(
        self, path: str, query: Mapping[str, Any] | None = None, accept: str = "", /, **parts: Any
    ) -> Response:
        """A GET whose answer may not be JSON. `accept` asks for a media type."""
        wish = {"Accept": accept} if accept else None
        return await self.service.request("GET", path, path_values=parts, query=query, headers=wish)

    async def _ask(self, path: str, body: Mapping[str, Any], /, **parts: Any) -> Any:
        """A POST that changes nothing, and so may be repeated."""
        response = await self.service.request(
            "POST", path, path_values=parts, json=present(body), repeatable=True
        )
        return response.json()

    async def _write(self, method: str, path: str, body: Mapping[str, Any], /, **parts: Any) -> Any:
        """A request that changes something. Gives the JSON object that the service answers."""
        response = await self.service.request(method, path, path_values=parts, json=present(body))
        return receipt(response)


def rate_limited(response: Response, seconds: float | None) -> Response:
    """A refusal as a 429, which is tried again if the wait is short."""
    headers = CIMultiDict(response.headers)
    if seconds is not None:
        headers["Retry-After"] = str(max(seconds, 0))
    return structs.replace(response, status=429, headers=headers)


def with_gaps(text: str, gaps: Iterable[str]) -> str:
    """The warnings come first, since the model may be shown only the start of a long text."""
    return "\n\n".join([*(f"[This may be incomplete. {gap}]" for gap in gaps), text])


def receipt(response: Response) -> dict[str, Any]:
    """The JSON object with which a service answered a write. It is empty if there was no body."""
    answer = response.json()
    if not isinstance(answer, dict | None):
        raise response.unreadable("It is not a JSON object.")
    return answer or {}


def required(auth: Auth, api_key: str | None) -> Auth:
    """Sign in with the key given or its variable, and fail now if there is neither."""
    return auth.given(setting(api_key, auth.variables[0], "api_key"))


def optional(auth: Auth, api_key: str | None) -> Auth | None:
    """Sign in only if there is a key."""
    return required(auth, api_key) if api_key or os.environ.get(auth.variables[0]) else None


def present(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is None."""
    return {name: value for name, value in values.items() if value is not None}


def comments(found: Iterable[Any], author: str, time: str) -> Iterator[str]:
    """An issue's comments. `author` and `time` are the paths of those fields in each."""
    for one in found:
        yield record(f"Comment by {dig(one, author)}", one.get("body"), at=one[time])
