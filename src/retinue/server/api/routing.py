"""Routes declared by their handlers' types, which give both the checks and the OpenAPI spec."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue import Agent, Conversation, User
from retinue.core.net.guard import USER
from retinue.core.text import encode_json
from retinue.server.api.reporting import OUTCOME, Report
from retinue.server.api.streams import EventStream
from retinue.server.errors import (
    Problem,
    Refusal,
    explain,
    invalid,
    not_found,
    too_large,
    too_many,
    too_slow,
)
from retinue.server.rights import Access, Action, general_access
from retinue.server.turns.address import Address, Name
from retinue.server.turns.hub import Hub
from retinue.server.turns.jobs import Work
from retinue.server.turns.run import Run

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

MAX_NESTING = 64
_CENTURY_SECONDS = 100 * 366 * 86_400
# What an open request costs, whatever the size of its body.
_REQUEST_BYTES = 64 * 2**10
_NO_ROOM = "Too many request bodies are unfinished. Send this one when others have arrived."
CONVERSATION = "/v1/agents/{agent}/conversations/{conversation}"

_Printable = Meta(max_length=200, pattern=r"^[^\x00-\x1f]*$")
Owner = Annotated[str, _Printable, Meta(description="Whose it is, if not the caller's.")]
Tenant = Annotated[str, _Printable, Meta(description="Its tenant, if not the caller's.")]
MessageId = Annotated[str, Meta(min_length=1, max_length=1_000)]
PageSize = Annotated[int, Meta(ge=1, le=1_000)]
Last = Annotated[int, Meta(ge=1, le=2**31, description="Only about this many, the latest.")]
Offset = Annotated[int, Meta(ge=0, le=2**31)]
Seconds = Annotated[float, Meta(ge=0, le=_CENTURY_SECONDS)]

_UNAUTHORIZED = Problem("unauthorized", "Send a valid bearer token.", 401)


class ErrorBody(Struct, frozen=True):
    """The body of every error."""

    error: Problem


def json_response(value: Any, status: int = 200) -> Response:
    """Any plain data or struct as JSON."""
    return Response(encode_json(value), status, media_type="application/json")


def error_response(problem: Problem) -> Response:
    """A problem with its status."""
    response = json_response(ErrorBody(problem), problem.status)
    if problem.status in (429, 503):
        response.headers["retry-after"] = "1"
    return response


def decode(data: bytes | str, form: Any) -> Any:
    """A client's JSON as an instance of `form`, or a refusal that says what is wrong with it."""
    too_deep = invalid(f"JSON may be nested {MAX_NESTING} deep.")
    try:
        plain = msgspec.json.decode(data)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise invalid(str(error)) from None
    level: list[Any] = [[plain]]
    for _ in range(MAX_NESTING + 1):
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) in (dict, list)
        ]
        if not level:
            return convert(plain, form)
    raise too_deep


def convert(plain: Any, form: Any, *, strict: bool = True) -> Any:
    """A client's plain data as an instance of `form`."""
    try:
        return msgspec.convert(plain, form, strict=strict)
    except msgspec.ValidationError as error:
        raise invalid(str(error)) from None


class Command:
    """What a user asks for, in an HTTP request or in a WebSocket frame.

    A handler that takes one serves both, so the two cannot differ in what they do or allow.

    Attributes:
        names: What it names, as the client gave it: its `agent`, `conversation`, `owner` and so on.
        access: What it was allowed to do, if it names no conversation.
    """

    access: Access

    def __init__(self, hub: Hub, user: User | None, names: Mapping[str, Any]) -> None:
        self.hub = hub
        self.names = names
        self._user = user

    @property
    def user(self) -> User:
        if self._user is None:
            raise Refusal(_UNAUTHORIZED)
        return self._user

    def name(self, parameter: str) -> str:
        """One of the names, which must fit into a segment of a path."""
        try:
            name: str = msgspec.convert(self.names[parameter], Name)
        except msgspec.ValidationError:
            raise invalid(f"The {parameter} needs 1 to 200 printable characters.") from None
        return name

    @property
    def agent(self) -> Agent:
        """The agent that it names."""
        return self.hub.agent(self.names["agent"])

    @cached_property
    def address(self) -> Address:
        """The conversation that it names."""
        return self.address_of(self.name("conversation"))

    @property
    def conversation(self) -> Conversation:
        """A handle on that conversation, whether or not it exists."""
        return self.hub.conversation(self.address)

    async def stored(self) -> Conversation:
        """That conversation, or a refusal if it does not exist."""
        if await self.agent.store.read(self.address.key) is None:
            raise not_found(f"There is no conversation {self.address.conversation!r}.")
        return self.conversation

    def address_of(self, conversation: str) -> Address:
        """A conversation of the owner that it names. Naming one grants nothing."""
        return self.hub.address(self.user, self.agent.name, conversation, *self._whose())

    @property
    def tenant(self) -> str | None:
        """The tenant that a listing must keep to. It is None only for the server's own token."""
        return self.access.tenant

    def _whose(self) -> tuple[str | None, str | None]:
        """The owner and the tenant that it names, if it does."""
        owner, tenant = self.names.get("user", self.names.get("owner")), self.names.get("tenant")
        if owner is None and tenant is None:
            return None, None
        return convert(owner, Owner | None), convert(tenant, Tenant | None)

    async def authorise(self, action: Action, query: Any = None) -> None:
        """Refuse it, unless its user may do this to what it and its query name."""
        if action == "decide":
            # Who may decide depends on the item, so `Hub.start` checks that once it has read it.
            return
        if "conversation" in self.names:
            await self.hub.rights.require(self.user, action, self.address)
            return
        agent = self.names.get("agent", getattr(query, "agent", None))
        owner, tenant = self._whose()
        everyone = getattr(query, "everyone", False)
        access = general_access(
            self.user, action, agent, owner=owner, tenant=tenant, everyone=everyone
        )
        await self.hub.rights.check(access)
        self.access = access


class Call(Command):
    """One HTTP request. Its names are in its path, and `owner` and `tenant` in its query."""

    def __init__(self, hub: Hub, request: Request) -> None:
        query = request.query_params.items() if request.scope["query_string"] else ()
        whose = {name: value for name, value in query if name in ("owner", "tenant")}
        super().__init__(hub, request.scope.get(USER), whose | request.path_params)
        self.request = request
        self.holds_connection = False
        self.report = Report()

    @property
    def wants_events(self) -> bool:
        """Whether the client asks for server-sent events."""
        return "text/event-stream" in self.request.headers.get("accept", "")

    @property
    def _declared_size(self) -> int:
        declared = self.request.headers.get("content-length", "")
        return int(declared[:20]) if declared.isdecimal() else 0

    async def chunks(self, what: str, limit: int) -> AsyncIterator[bytes]:
        """The body as it arrives, refused as soon as it is known to be past a limit."""
        if self._declared_size > limit:
            raise too_large(what, limit)
        size = 0
        stream = self.request.stream()
        while chunk := await self._next_chunk(stream):
            size += len(chunk)
            if size > limit:
                raise too_large(what, limit)
            yield chunk

    async def _next_chunk(self, stream: AsyncIterator[bytes]) -> bytes:
        seconds = self.hub.limits.silence_seconds
        try:
            async with asyncio.timeout(seconds):
                return await anext(stream, b"")
        except TimeoutError:
            raise too_slow(f"The body stopped arriving for {seconds:g} seconds.") from None

    async def body(self) -> bytes:
        """The whole body. It is refused as soon as there is no room for it to wait in."""
        budget, user, limit = self.hub.unfinished, self.user, self.hub.limits.body_bytes
        # A size that is only declared takes no room, but it allows a refusal before any is read.
        declared = self._declared_size
        if declared <= limit and not budget.fits(user, _REQUEST_BYTES + declared):
            raise too_many(_NO_ROOM)
        parts, held = [], _REQUEST_BYTES
        budget.take(user, held)
        try:
            async for part in self.chunks("A body", limit):
                parts.append(part)
                budget.give_back(user, held)
                held += len(part)
                has_room = budget.fits(user, held)
                budget.take(user, held)
                if not has_room:
                    raise too_many(_NO_ROOM)
        finally:
            budget.give_back(user, held)
        return b"".join(parts)

    async def start(
        self, address: Address, work: Work, id: str | None = None, **options: bool
    ) -> Run:
        """Post work for this request. `options` are those of `Hub.start`."""
        run = await self.hub.start(self.user, address, work, id, **options)
        self.report.runs.append(run)
        return run

    def reserve_stream(self) -> None:
        """Count the response as a connection. Do so before starting work that it would report."""
        if not self.holds_connection:
            self.hub.connections.take(self.user)
            self.holds_connection = True

    def stream(self, events: AsyncIterator[bytes]) -> Response:
        """A response of server-sent events, one for each piece of data."""
        self.reserve_stream()
        return EventStream(events, self.report, self.hub.limits)


@dataclass
class Operation:
    """A handler `(call, query=, body=)`. It returns what it declares, None, or a `Response`.

    Args:
        action: What its caller must be allowed, or a function from its query to that.
        names_in_body: Its body names a conversation, which may be another owner's. The handler
            may only pass that to `Call.start`, or to `Rights` first.
        is_open: It needs no token.
        is_foreign: It serves another protocol, whose clients may add their own query parameters.
        answers: Media types of its responses, besides JSON.
        takes_file: It reads the body itself, as bytes.
        on_too_many: Sees a request that is about to be refused for its rate.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    _: KW_ONLY
    action: Action | Callable[[Any], Action] = "use"
    names_in_body: bool = False
    is_open: bool = False
    is_foreign: bool = False
    answers: tuple[str, ...] = ()
    takes_file: bool = False
    on_too_many: Callable[[Call], Awaitable[None]] | None = None

    def __post_init__(self) -> None:
        hints = get_type_hints(self.handler, include_extras=True)
        self.query: Any = hints.get("query")
        self.body: Any = hints.get("body")
        self.returns: Any = hints["return"]

    async def respond(self, call: Call) -> Response:
        """Check the request, and run the handler."""
        arguments = {}
        if not self.is_open:
            try:
                call.hub.count_request(call.user)
            except Refusal:
                if self.on_too_many is not None:
                    await self.on_too_many(call)
                raise
        if self.query is not None:
            given = {k: v for k, v in call.request.query_params.items() if k != "tenant"}
            arguments["query"] = convert(given, self.query, strict=False)
        query = arguments.get("query")
        action = self.action(query) if callable(self.action) else self.action
        if self.names_in_body:
            await call.hub.rights.check(general_access(call.user, action, call.agent.name))
        elif not self.is_open:
            await call.authorise(action, query)
        if call.request.scope["query_string"] and not (self.is_open or self.is_foreign):
            self._refuse_unknown(call.request.query_params)
        if self.body is not None:
            arguments["body"] = decode(await call.body(), self.body)
        if self.method == "GET" and not self.is_open:
            async with call.hub.reads.reading(call.user):
                return await self._handle(call, arguments)
        return await self._handle(call, arguments)

    def _refuse_unknown(self, given: Iterable[str]) -> None:
        """A parameter that was dropped could make a deletion or a signal reach more than meant."""
        known = {"tenant", *(self.query.__struct_fields__ if self.query else ())}
        if "{conversation}" in self.path:
            known.add("owner")
        if unknown := sorted(set(given) - known):
            names = ", ".join(sorted(known))
            raise invalid(f"This route has no query parameter {unknown[0]!r}. It takes: {names}.")

    async def _handle(self, call: Call, arguments: dict[str, Any]) -> Response:
        result = await self.handler(call, **arguments)
        if result is None:
            return Response(status_code=204)
        return result if isinstance(result, Response) else json_response(result)


class Routes(list[Operation]):
    """The operations of one module."""

    def __call__(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """Declare a route. If its path names a conversation, the default `action` is `read`."""
        if "{conversation}" in path:
            options.setdefault("action", "read")

        def declare(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, **options))
            return handler

        return declare


class Endpoint:
    """The ASGI app for the operations on one path."""

    def __init__(self, hub: Hub, operations: list[Operation]) -> None:
        self._hub = hub
        self._by_method = {operation.method: operation for operation in operations}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        operation = self._by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        call = Call(self._hub, Request(scope, receive))
        if OUTCOME in scope:
            send = call.report.filling(scope[OUTCOME], send)
        try:
            try:
                response = await operation.respond(call)
            except ClientDisconnect:
                return
            except Exception as error:
                call.report.failed = True
                response = error_response(explain(error))
            self._hub.metrics.requests.labels(operation.path, response.status_code).inc()
            await response(scope, receive, send)
        finally:
            if call.holds_connection:
                self._hub.connections.give_back(call.user)
