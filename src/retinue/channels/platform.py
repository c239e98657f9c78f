"""What the adapters share: settings, HTTP, signatures, and reading what platforms send.

A platform's JSON is read with `json`: unlike msgspec, it takes the half of an emoji that a cut
leaves.
"""

import hmac
import json
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from retinue import ConfigurationError, OutcomeUnknown, Retry, ToolError
from retinue.core.channels import File, Inbox, Incoming, TryLater, WebhookResponse
from retinue.core.net import http
from retinue.core.net.service import Response, Service, ServiceError
from retinue.core.text import exact_bytes

BAD_SIGNATURE = WebhookResponse(401, "The signature is wrong.")
REPLIES_TO = "replies_to"
"""In `Place.details`: the id of the message that is replied to, if a platform gives only that."""


def setting(value: str | None, variable: str, default: str | None = None) -> str:
    """An argument, or else an environment variable. Without a `default` it is required."""
    found = (value or os.environ.get(variable, "")).strip() or default
    if found is None:
        raise ConfigurationError(f"Set the environment variable {variable}.")
    return found


def same_secret(given: str, expected: str) -> bool:
    """Compare in constant time. Nothing matches an empty secret."""
    return bool(expected) and hmac.compare_digest(exact_bytes(given), exact_bytes(expected))


def sign(secret: str, content: bytes) -> str:
    """HMAC-SHA256, in hexadecimal."""
    return hmac.digest(secret.encode(), content, "sha256").hex()


@asynccontextmanager
async def set_aside_if_unreadable(inbox: Inbox, raw: Any) -> AsyncIterator[None]:
    """Set a delivery aside if the block that reads it fails."""
    try:
        yield
    except Exception as error:
        content = raw.decode(errors="backslashreplace") if isinstance(raw, bytes) else raw
        text = content if isinstance(content, str) else json.dumps(content)
        await inbox.set_aside(text, f"{type(error).__name__}: {error}")


async def take(inbox: Inbox, raw: Any, parse: Callable[[Any], Iterable[Incoming]]) -> None:
    """Accept the messages in a delivery, or set it aside if it cannot be read."""
    messages = []
    async with set_aside_if_unreadable(inbox, raw):
        plain = msgspec.to_builtins(list(parse(raw)), builtin_types=[bytes])
        messages = msgspec.convert(plain, list[Incoming])
    for message in messages:
        await inbox.accept(message)


def multipart(fields: Mapping[str, Any], name: str, file: File) -> aiohttp.FormData:
    """A form with one file. Fields that are not text become JSON."""
    form = aiohttp.FormData()
    for key, value in fields.items():
        form.add_field(key, value if isinstance(value, str) else json.dumps(value))
    form.add_field(name, file.data, filename=file.name, content_type=file.media_type)
    return form


class API(Service):
    """A platform's HTTP API. It makes one attempt, and the outbox decides on another.

    Args:
        delay_in: Reads from an error's body how long to wait; None if waiting will not help.
    """

    def __init__(
        self,
        base_url: str,
        authorization: str = "",
        delay_in: Callable[[Any], float | None] = lambda body: None,
    ) -> None:
        http.parse_url(base_url)
        headers = {"Authorization": authorization} if authorization else {}
        super().__init__(base_url, headers=headers, retry=Retry(retries=0))
        self._delay_in = delay_in

    async def send(self, method: str, url: URL, headers: Mapping[str, str], data: Any) -> Response:
        try:
            return await super().send(method, url, headers, data)
        except http.NEVER_SENT:
            raise TryLater(f"Could not connect to {url.host}.") from None

    async def request(self, method: str, path: str, **options: Any) -> Response:
        """The answer to a request, or an error that says whether to repeat it."""
        try:
            return await super().request(method, path, **options)
        except ServiceError as error:
            raise self._meaning(error) from None

    async def call(self, method: str, path: str, **options: Any) -> Any:
        """`request`, for an answer in JSON."""
        response = await self.request(method, path, **options)
        try:
            return json.loads(response.body or b"null")
        except ValueError:
            raise OutcomeUnknown("The platform did not answer in JSON.") from None

    async def fetch(self, url: str, domains: tuple[str, ...], *, signed_in: bool = True) -> bytes:
        """A file from the API's own origin, or from one of the platform's `domains`."""
        parsed = http.parse_url(url)
        is_known = parsed.scheme == "https" and f".{parsed.host}".endswith(domains)
        if not (is_known or parsed.origin() == URL(self.base_url).origin()):
            raise ToolError(f"{parsed.host} is not one of the platform's hosts.")
        try:
            response = await self.send(
                "GET", URL(url, encoded=True), self.headers if signed_in else {}, None
            )
        except http.NETWORK_ERRORS:
            raise TryLater(f"{parsed.host} gave no answer.") from None
        if response.status != 200:
            error = ServiceError(f"{parsed.host} answered {response.status}.", response)
            raise self._meaning(error)
        return response.body

    def _meaning(self, error: ServiceError) -> Exception:
        response = error.response
        try:
            delay = self._delay_in(json.loads(response.body))
        except (ValueError, LookupError, TypeError, AttributeError):
            delay = None
        if response.status == 401:
            return BadCredentials(str(error))
        if response.status in (429, 503) or delay is not None:
            return TryLater(str(error), delay or http.retry_after(response.headers))
        return OutcomeUnknown(str(error)) if response.status >= 500 else error


class BadCredentials(TryLater, ConfigurationError):
    """The platform refuses the token. Listening ends, and messages wait for a better one."""
