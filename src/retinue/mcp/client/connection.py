"""One connection to a server. One task opens and closes it, and everything runs on one loop.

A tool call fails with `ToolError` only if it never left or the server refused it before it ran. Any
other failure is `OutcomeUnknown`. Whatever the server sends leaves here without our secrets.
"""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from retinue import OutcomeUnknown, RetinueError, ToolError
from retinue.core.text import shorten
from retinue.core.tools import was_refused
from retinue.mcp.client.calls import Call, InFlight
from retinue.mcp.client.diagnostics import Diagnostics
from retinue.mcp.client.http import Credentials, http_transport
from retinue.mcp.client.leniency import lenient
from retinue.mcp.client.process import stdio_transport
from retinue.mcp.settings import ServerUnavailable, Settings

logger = logging.getLogger("retinue.mcp")

Request = Callable[[Client, Call], Awaitable[Any]]

_SIGN_IN_SECONDS = 300
_PROBE_SECONDS = 5
_CLOSE_SECONDS = 8
# The errors that a server gives before it runs a tool. INVALID_REQUEST is not among them, because
# the SDK also makes that up for an answer that it cannot read.
_REFUSALS = (
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.URL_ELICITATION_REQUIRED,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
)
_IDENTITY = types.Implementation(name="retinue", version=version("retinue"))


class SessionExpired(ServerUnavailable):
    """The server refused a request unread, since it has forgotten the session."""


class Connection:
    """Starts connecting at once. `on_change` is called when the server's tools change."""

    client: Client

    def __init__(
        self, settings: Settings, credentials: Credentials, on_change: Callable[[], None]
    ) -> None:
        self.is_usable = True
        self.in_flight = InFlight()
        self._settings = settings
        self._credentials = credentials
        self._secrets = credentials.secrets
        self._on_change = on_change
        self._diagnostics = Diagnostics(settings, self._secrets)
        self._failure: ServerUnavailable | None = None
        self._is_suspect = False
        self._opened = asyncio.Event()
        self._closing = asyncio.Event()
        self._deadline = asyncio.timeout(None)
        # An empty context, so that it holds on to nothing of the turn that happened to be first.
        self.owner = asyncio.create_task(self._own(), context=contextvars.Context())

    async def ready(self) -> bool:
        """Wait until it is open. False if it has been given up since, and another is needed."""
        if not self._opened.is_set():
            await self._opened.wait()
        if self._failure is not None:
            raise ServerUnavailable(str(self._failure)) from self._failure.__cause__
        if self._is_suspect and self.is_usable:
            await self._probe()
        return self.is_usable

    def retire(self) -> None:
        """Take no more calls, and close once those in flight have ended."""
        self.is_usable = False
        if not self.in_flight.calls:
            self._closing.set()

    def close(self) -> None:
        """Close now. `owner` ends when that is done."""
        self.is_usable = False
        if not self._opened.is_set():
            self._fail(self._unavailable("was closed while it started."))
            self.owner.cancel()
        self._closing.set()

    async def send(self, request: Request, call: Call) -> Any:
        """Make a request. A failure says whether it may have taken effect."""
        self.in_flight.calls[call] = None
        try:
            async with asyncio.timeout(call.timeout) as call.deadline:
                return self._secrets.scrubbed(await request(self.client, call))
        except asyncio.CancelledError:
            self.in_flight.abandon(call)
            raise
        except Exception as error:
            raise self._failure_of(call, error) from (
                error if isinstance(error, OAuthError) else None
            )
        finally:
            del self.in_flight.calls[call]
            if not self.is_usable:
                self.retire()

    def _failure_of(self, call: Call, error: Exception) -> RetinueError:
        explain = self._diagnostics.explain
        if isinstance(error, TimeoutError):
            self._is_suspect = True
            self.in_flight.abandon(call)
            return OutcomeUnknown(explain(f"gave no answer in {call.timeout:g} seconds."))
        was_accepted = bool(call.status) and not was_refused(call.status)
        if isinstance(error, SessionNotFoundError | ConnectionClosedError) or call.expired:
            self.is_usable = False
        if not was_accepted:
            if isinstance(error, SessionNotFoundError) or call.expired:
                return SessionExpired(explain(f"refused the session: {error}."))
            if isinstance(error, OAuthError):
                return ServerUnavailable(explain(f"needs credentials: {error}."))
            if isinstance(error.__cause__, httpx2.ConnectError):
                return ServerUnavailable(explain("cannot be reached."))
        if isinstance(error, ConnectionClosedError):
            return OutcomeUnknown(explain("stopped or disconnected before it answered."))
        if not isinstance(error, MCPError):
            return OutcomeUnknown(explain(f"gave an answer that cannot be read: {_reason(error)}."))
        said = self._secrets.text(_refusal(error))
        if _is_refusal(error, call):
            return ToolError(f"{self._settings.subject} refused: {said}")
        return OutcomeUnknown(explain(f"failed during the call: {shorten(said, 1_000)}"))

    async def _probe(self) -> None:
        """After a timeout: a slow tool is no reason to lose a server's state, but a hang is."""
        try:
            async with asyncio.timeout(min(_PROBE_SECONDS, self._settings.timeout)):
                await self.client.list_tools()
        except Exception:
            self.retire()
        self._is_suspect = False

    async def _own(self) -> None:
        settings = self._settings
        seconds = settings.start_timeout + _SIGN_IN_SECONDS * self._credentials.may_ask_a_person
        try:
            async with self._deadline:
                self._allow(seconds)
                await self._try_each_way()
        except TimeoutError:
            self._fail(self._unavailable(f"did not answer within {seconds:g} seconds of starting."))
        finally:
            self._fail(self._unavailable("was closed while it started."))

    async def _try_each_way(self) -> None:
        settings = self._settings
        if settings.command:
            # Some older servers die of the request that asks for the newest protocol.
            ways = ["stdio", "old stdio"]
        elif settings.transport:
            ways = [settings.transport]
        else:
            is_sse = httpx2.URL(settings.url).path.rstrip("/").endswith("/sse")
            ways = ["sse", "http"] if is_sse else ["http", "sse"]
        failures = []
        for way in ways:
            try:
                await self._hold(way)
                return
            except Exception as raised:
                error = _innermost(raised)
                if self._opened.is_set():
                    logger.debug("The connection to %s broke.", settings.name, exc_info=error)
                    return
                failures.append(self._unavailable(self._describe(error), error))
                if isinstance(error, OSError | OAuthError):
                    break
                self._diagnostics = Diagnostics(settings, self._secrets)
        self._fail(failures[0])

    async def _hold(self, way: str) -> None:
        async with self._client(way) as self.client:
            self._allow(None)
            self._opened.set()
            watching = asyncio.create_task(self._watch_tools())
            try:
                await self._closing.wait()
            finally:
                self.is_usable = False
                watching.cancel()
                self._allow(_CLOSE_SECONDS)

    def _allow(self, seconds: float | None) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(seconds and asyncio.get_running_loop().time() + seconds)

    def _client(self, way: str) -> Client:
        settings, diagnostics = self._settings, self._diagnostics
        if settings.command:
            transport = stdio_transport(settings, diagnostics, self._ended)
        else:
            transport = http_transport(
                settings, diagnostics, self._credentials, self._ended, legacy=way == "sse"
            )
        return Client(
            transport,
            mode="legacy" if way in ("sse", "old stdio") else "auto",
            client_info=_IDENTITY,
            cache=None,
            middleware=[lenient],
            validate_tool_results=False,
            message_handler=self._on_message,
            list_roots_callback=self._list_roots if settings.roots else None,
            sampling_callback=self._on_request if settings.sampling else None,
            elicitation_callback=self._on_request if settings.elicitation else None,
        )

    def _ended(self) -> None:
        if self._opened.is_set():
            self.retire()

    def _fail(self, failure: ServerUnavailable) -> None:
        self.is_usable = False
        if not self._opened.is_set():
            self._failure = failure
            self._opened.set()

    def _unavailable(self, what: str, cause: BaseException | None = None) -> ServerUnavailable:
        failure = ServerUnavailable(self._diagnostics.explain(what))
        failure.__cause__ = cause
        return failure

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, OSError):
            return f"cannot be started: {error.strerror}: {error.filename!r}."
        if isinstance(error, OAuthError):
            return f"needs credentials: {error}."
        if any(isinstance(each, httpx2.ConnectError) for each in (error, error.__cause__)):
            return f"cannot be reached: {_reason(error.__cause__ or error)}."
        if isinstance(error, ConnectionClosedError):
            return "stopped or disconnected while it started."
        return f"did not accept the connection: {_reason(error)}."

    async def _watch_tools(self) -> None:
        """Since the 2026 protocol, changes are sent only to clients that subscribe."""
        tools = self.client.server_capabilities.tools
        is_modern = self.client.protocol_version in MODERN_PROTOCOL_VERSIONS
        if not (is_modern and tools and tools.list_changed):
            return
        try:
            async with self.client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._on_change()
        except Exception:
            logger.debug("%s stopped reporting changes.", self._settings.name, exc_info=True)

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()
        elif isinstance(message, types.LoggingMessageNotification):
            logger.debug("%s: %s", self._settings.name, self._secrets.scrubbed(message.params.data))

    async def _on_request(self, context: Any, params: Any) -> Any:
        refusal = types.ErrorData(code=types.INVALID_REQUEST, message="Nobody is there to answer.")
        return await self.in_flight.ask(self._secrets.scrubbed(params)) or refusal

    async def _list_roots(self, context: Any) -> types.ListRootsResult:
        return list_roots(self._settings)


def list_roots(settings: Settings) -> types.ListRootsResult:
    """The folders that the server is told to work in."""
    folders = [Path(root).expanduser().resolve() for root in settings.roots]
    roots = [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]
    return types.ListRootsResult.model_validate({"roots": roots})


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _reason(error: BaseException) -> str:
    return shorten(str(error).partition("\n")[0].rstrip("."), 300) or type(error).__name__


def _is_refusal(error: MCPError, call: Call) -> bool:
    """Whether an error shows that the request had no effect."""
    if call.status not in (0, HTTPStatus.OK):
        return was_refused(call.status)
    return error.code in _REFUSALS or not call.may_write


def _refusal(error: MCPError) -> str:
    if error.code == types.URL_ELICITATION_REQUIRED and isinstance(error.data, dict):
        return f"{error.message} {error.data.get('elicitations')}"
    return error.message
