"""One provider's address and credentials: where chat, embeddings and speech all send."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import aiohttp
import msgspec
from msgspec import structs
from yarl import URL

from retinue import (
    ConfigurationError,
    LLMConfiguration,
    ModelError,
    ProviderUnavailable,
    UnknownModel,
)
from retinue._support import offline
from retinue.core.net import http
from retinue.core.text import encode_json, json_text
from retinue.llm import addresses
from retinue.llm.failures import failure, retirement_note
from retinue.llm.provider import Provider
from retinue.llm.providers import given_url, key_from_environment

if TYPE_CHECKING:
    from retinue.llm.credentials import Credentials

T = TypeVar("T")

FAILURES = (ModelError, *http.NETWORK_ERRORS)

_MAX_URLS = 64
_ERROR_BYTES = 2**20
_KEY_HEADERS = {"anthropic_messages": "x-api-key", "gemini": "x-goog-api-key"}
_ADDED_TO = ("tools", "include")
_GOOGLE_TOKEN = "ya29."


class Endpoint:
    """Sends to a provider. Redirects are never followed, and no error holds the key."""

    def __init__(
        self,
        configuration: LLMConfiguration,
        row: Provider,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name = f"{row.name}:{configuration.model}"
        self.timeout = configuration.timeout
        self._extra_body = configuration.body
        self._given = given_url(row, configuration)
        self._key = (configuration.api_key or "").strip() or key_from_environment(row)
        if not self._key.isprintable() or not self._key.isascii():
            raise ConfigurationError(f"The key for {row.name!r} has characters that no key has.")
        if row.cloud == "aws":
            row = structs.replace(row, region=self._aws_region(row))
        self._row = row
        self._base = addresses.base_url(row, self._given)
        self._urls: dict[str, URL] = {}
        own = {"Content-Type": "application/json", **(headers or {}), **self._key_header()}
        for header, variable in row.header_variables.items():
            if value := os.environ.get(variable, "").strip():
                own[header] = value
        replaced = {name.lower() for name in configuration.headers}
        self._headers = {name: value for name, value in own.items() if name.lower() not in replaced}
        self._headers.update(configuration.headers)
        if not all(f"{name}{value}".isprintable() for name, value in self._headers.items()):
            raise ConfigurationError("A header holds a line break or another control character.")
        self._credentials: Credentials | None = None
        if not self._key and replaced.isdisjoint(
            {"authorization", "api-key", *_KEY_HEADERS.values()}
        ):
            self._do_without_key()

    def _aws_region(self, row: Provider) -> str:
        region = addresses.aws_region(row, self._given)
        if not region and not (self._key and self._given):
            from retinue.llm.credentials import configured_aws_region

            region = configured_aws_region(row)
        return region or "us-east-1"

    def _key_header(self) -> dict[str, str]:
        row, key = self._row, self._key
        name = row.key_header or _KEY_HEADERS.get(row.protocol, "authorization")
        if row.cloud == "azure" and name == "authorization":
            name = "api-key"
        if row.cloud == "google" and (row.protocol != "gemini" or key.startswith(_GOOGLE_TOKEN)):
            name = "authorization"
        if not key:
            return {}
        if key == os.environ.get(row.token_variable, "").strip():
            name = "authorization"
        return (
            {"Authorization": f"Bearer {key}"} if name.lower() == "authorization" else {name: key}
        )

    def _do_without_key(self) -> None:
        row = self._row
        if row.cloud:
            from retinue.llm.credentials import cloud_credentials

            self._credentials = cloud_credentials(row)
        elif row.needs_key and offline.guard is None:
            raise ConfigurationError(
                f"The provider {row.name!r} needs a key. Set {row.key_variable}, or give "
                "LLMConfiguration(..., api_key=...)."
            )

    def url(self, path: str) -> URL:
        """The address of a quoted path, which may have a query."""
        if path not in self._urls:
            if len(self._urls) > _MAX_URLS:
                self._urls = {}
            tail, _, query = path.partition("?")
            whole = self._base.raw_path.rstrip("/") + tail
            if tail.startswith("/../"):
                whole = posixpath.normpath(whole)
            url = self._base.with_path(whole, encoded=True, keep_query=True)
            self._urls[path] = url.extend_query(query) if query else url
        return self._urls[path]

    def encode(self, body: dict[str, Any]) -> bytes:
        """A body as JSON, with the user's extra fields."""
        return encode_json(merged(body, self._extra_body) if self._extra_body else body, _plain)

    async def send(
        self, path: str, body: bytes | None, *, watched: bool = False, content_type: str = ""
    ) -> aiohttp.ClientResponse:
        """A successful response, for use in `async with`. Give any of `FAILURES` to `error`.

        With no body, the request is a GET. `http.send` explains `watched`.
        """
        if offline.guard is not None:
            offline.guard(self.name)
        headers = self._headers
        if content_type:
            headers = headers | {"Content-Type": content_type}
        if self._credentials is not None:
            headers = headers | await self._authorisation(self._credentials, path, body or b"")
        method, url = "GET" if body is None else "POST", self.url(path)
        response = await http.send(
            method, url, headers, body, self.timeout, direct=self._row.direct, watched=watched
        )
        if response.status == 200:
            return response
        async with response:
            with http.Watchdog(response, self.timeout):
                detail = await _start_of(response)
        wait = http.retry_after(response.headers)
        raise failure(self.name, self._scrubbed(detail), response.status, wait)

    async def _authorisation(
        self, credentials: "Credentials", path: str, body: bytes
    ) -> dict[str, str]:
        headers = dict(await credentials.headers(self.url(path), body))
        if self._row.cloud == "google" and "/projects/" not in self._base.path:
            if project := getattr(credentials, "project", ""):
                row = structs.replace(self._row, project=project)
                self._base, self._urls = addresses.base_url(row, self._given), {}
            elif not self._given:
                raise ConfigurationError("Vertex needs a project. Set GOOGLE_CLOUD_PROJECT.")
        return headers

    async def fetch(
        self, path: str, body: bytes | None, content_type: str = ""
    ) -> tuple[bytes, str]:
        """A whole successful response, and its media type."""
        try:
            async with await self.send(path, body, content_type=content_type) as response:
                return await http.read_body(response), response.content_type
        except FAILURES as problem:
            raise self.error(problem) from None

    async def ask(self, path: str, body: bytes | None, form: type[T], content_type: str = "") -> T:
        """A JSON answer of a known form."""
        answer, _ = await self.fetch(path, body, content_type)
        try:
            return msgspec.json.decode(answer, type=form)
        except (ValueError, RecursionError):
            raise failure(self.name, self._scrubbed(answer)) from None

    def error(self, problem: Exception) -> ModelError:
        """The typed error for one of `FAILURES`."""
        if not isinstance(problem, ModelError):
            cause = f"{type(problem).__name__}: {problem}".rstrip(": ")
            if query := self._base.raw_query_string:
                cause = cause.replace(query, "")
            problem = ProviderUnavailable(
                f"{self.name} at {self._base.host} gave no whole answer. {cause}"
            )
        message = str(problem)
        if problem.status in (400, 404, 410) and (note := retirement_note(self.name, problem)):
            problem, message = UnknownModel("", status=problem.status), f"{note} {message}"
        problem.args = (self._scrubbed(message.encode(errors="replace")).decode(),)
        return problem

    def _scrubbed(self, text: bytes) -> bytes:
        return text.replace(self._key.encode(), b"[key]") if len(self._key) > 7 else text


def _plain(value: object) -> Any:
    """Stored arguments go as they are, except in a body whose other text needs mending."""
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise ConfigurationError(f"A request's body cannot hold a {type(value).__name__}.")


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    """As much of an error's body as arrives. Its status still counts if the rest is lost."""
    start = bytearray()
    with suppress(*http.NETWORK_ERRORS):
        while len(start) < _ERROR_BYTES and (chunk := await response.content.readany()):
            start += chunk
    return bytes(start)


def multipart(
    fields: Mapping[str, object], name: str, media_type: str, content: bytes
) -> tuple[bytes, str]:
    """A form with one file, as bytes that a retry can send again, and its content type."""
    boundary = os.urandom(16).hex()
    opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
    head = ""
    for field, value in fields.items():
        text = value if isinstance(value, str) else json_text(value)
        head += f"{opening}{json_text(field)}\r\n\r\n{text}\r\n"
    head += f'{opening}"file"; filename="{name}"\r\nContent-Type: {media_type}\r\n\r\n'
    body = b"".join([head.encode(), content, f"\r\n--{boundary}--\r\n".encode()])
    return body, f"multipart/form-data; boundary={boundary}"


def merged(body: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects merge, lists of tools add up, and None removes a field."""
    result = dict(body)
    for name, value in extra.items():
        ours = result.get(name)
        if value is None:
            result.pop(name, None)
        elif isinstance(ours, dict) and isinstance(value, Mapping):
            result[name] = merged(ours, value)
        elif name in _ADDED_TO and isinstance(ours, list) and isinstance(value, list | tuple):
            # A typed tool, such as Claude's memory, stands for our function of the same name.
            named = {item.get("name") for item in value if isinstance(item, Mapping)} - {None}
            kept = [
                item for item in ours if not (isinstance(item, dict) and item.get("name") in named)
            ]
            result[name] = [*kept, *[item for item in value if item not in kept]]
        else:
            result[name] = value
    return result
