"""`Server`: agents as an ASGI app."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from retinue import Agent, ConfigurationError, User
from retinue.core.net.guard import LOOPBACK_HOSTS, Authenticate, Guard, single_token, with_wrappers
from retinue.core.stores import Store
from retinue.server.api import (
    acts,
    branches,
    conversations,
    feedback,
    files,
    inbox,
    knowledge,
    listings,
    operations,
    reviews,
    status,
    timeline,
    users,
    workspace,
)
from retinue.server.api.openapi import build_spec
from retinue.server.api.pages import CONSOLE_PATH, console_routes
from retinue.server.api.routing import Endpoint, error_response, json_response
from retinue.server.api.websocket import WebSocketEndpoint
from retinue.server.auth import ADMIN, any_of
from retinue.server.errors import Problem
from retinue.server.library import Library
from retinue.server.limits import ServerLimits
from retinue.server.personal_data import export_from
from retinue.server.protocols import a2a, embedding
from retinue.server.protocols.ag_ui import routes as ag_ui
from retinue.server.protocols.ai_sdk import routes as ai_sdk
from retinue.server.protocols.openai import completions
from retinue.server.rights import Authorize, Rights
from retinue.server.turns.feed import Feeds
from retinue.server.turns.hub import Dispatcher, Hub
from retinue.server.turns.local import LocalDispatcher
from retinue.server.turns.serving import prepare_agents

if TYPE_CHECKING:
    from retinue.server.cluster.temporal import Temporal

_SPEC_PATH = "/openapi.json"
_PROTOCOLS = (completions, ai_sdk, ag_ui, a2a)
_MODULES = (
    acts,
    branches,
    conversations,
    feedback,
    listings,
    users,
    inbox,
    files,
    workspace,
    timeline,
    reviews,
    operations,
    knowledge,
    status,
)


class Server:
    """An ASGI app that serves agents and groups.

    Args:
        agents: What to serve. Each is reached by its name.
        store: For all of them. The default is each one's own or, for memory, the CLI's.
        token: The admin's. The default is `RETINUE_TOKEN` or, without `auth`, a new one.
        auth: `Users`, `JWT`, any function from a token to a `User` or None, or a list of those.
        authorize: A function from an `Access` to whether it is allowed. It may be async.
        hosts: The names under which it is reached, besides loopback; `*` for any.
        origins: Web origins whose pages may call it, besides its own.
        library: Where users' documents are indexed. The default is beside the store.
        temporal: Leaves the turns to workers.
        wrappers: ASGI middleware inside the guard, the first outermost. Each gets the app to wrap.

    Attributes:
        api: The routes without the guard. Whoever calls it puts a `User` in `scope[USER]`.
    """

    def __init__(
        self,
        agents: Agent | Iterable[Agent],
        *,
        store: Store | str | None = None,
        token: str | None = None,
        auth: Authenticate | Sequence[Authenticate] = (),
        authorize: Authorize | None = None,
        hosts: Collection[str] = (),
        origins: Collection[str] = (),
        limits: ServerLimits | None = None,
        library: Library | None = None,
        temporal: "Temporal | None" = None,
        wrappers: Sequence[Callable[[ASGIApp], ASGIApp]] = (),
    ) -> None:
        self.limits = limits or ServerLimits()
        library = library or Library()
        self.agents = prepare_agents(agents, store, library)
        feeds = Feeds(self.limits)
        dispatcher: Dispatcher = LocalDispatcher(self.agents, feeds, self.limits)
        if temporal is not None:
            dispatcher = temporal.dispatcher(self.agents, feeds)
        rights = Rights(self.agents, authorize)
        self._hub = Hub(self.agents, feeds, dispatcher, self.limits, library, rights)
        self._operations = [operation for module in _MODULES for operation in module.routes]
        self._operations += [
            replace(operation, is_foreign=True) for each in _PROTOCOLS for operation in each.routes
        ]
        self._open_paths = {"/", _SPEC_PATH, *(o.path for o in self._operations if o.is_open)}
        self._starting: asyncio.Task[None] | None = None
        self._companions: list[AbstractAsyncContextManager[Any]] = []

        hosts = [hosts] if isinstance(hosts, str) else hosts
        origins = [origins] if isinstance(origins, str) else origins
        ways = [auth] if callable(auth) else list(auth)
        self.token = token or os.environ.get("RETINUE_TOKEN", "").strip() or None
        if self.token is None and not ways:
            self.token = secrets.token_urlsafe(24)
        if self.token is not None:
            ways.insert(0, single_token(self.token, ADMIN))
        self.api = Starlette(routes=self._routes(), exception_handlers={HTTPException: _refuse})
        self.api.router.redirect_slashes = False
        self._unguarded = with_wrappers(self.api, wrappers, self.agents.values())
        app: ASGIApp = Guard(
            self._unguarded,
            any_of(ways),
            hosts=(*LOOPBACK_HOSTS, *hosts),
            origins=origins,
            is_open=self._is_open,
        )
        if origins:
            allowed = [origin.lower().rstrip("/") for origin in origins]
            app = CORSMiddleware(app, allowed, allow_methods=["*"], allow_headers=["*"])
        self._outside = Router(default=app, redirect_slashes=False, lifespan=self.lifespan)

    def _routes(self) -> list[BaseRoute]:
        routes: list[BaseRoute] = [
            WebSocketRoute("/v1/ws", WebSocketEndpoint(self._hub)),
            Route(_SPEC_PATH, self._send_spec),
        ]
        for path in sorted({operation.path for operation in self._operations}):
            operations = [operation for operation in self._operations if operation.path == path]
            methods = [operation.method for operation in operations]
            routes.append(Route(path, Endpoint(self._hub, operations), methods=methods))
        return routes + console_routes()

    def _is_open(self, scope: Scope) -> bool:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        return scope["type"] == "http" and (
            path in self._open_paths or path.startswith(f"{CONSOLE_PATH}/")
        )

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The OpenAPI document."""
        return build_spec(self._operations, self.agents)

    async def _send_spec(self, request: Request) -> Response:
        return json_response({**self.spec, "servers": [{"url": request.scope["root_path"] or "/"}]})

    def mount(
        self, path: str, app: ASGIApp, *, lifespan: AbstractAsyncContextManager[Any] | None = None
    ) -> None:
        """Serve another ASGI app under a path, outside the guard: it checks its own callers.

        `lifespan` is entered as the server starts, and left as it stops.
        """
        if lifespan is not None:
            if self._starting is not None:
                raise ConfigurationError("Mount an app with a `lifespan` before the server starts.")
            self._companions.append(lifespan)
        # A mount alone would not answer at the path itself, where webhooks are sent.
        self._outside.routes += [Route(path.rstrip("/"), _Called(app)), Mount(path, app)]

    async def respond(
        self,
        request: Request,
        protocol: embedding.Protocol,
        *,
        user: User | None,
        agent: str | None = None,
        path: str = "",
    ) -> Response:
        """Answer a request to a route of your own, in a front end's protocol.

        Args:
            user: The caller, whom you have authenticated. None gets status 401.
            agent: Its name, if there are several.
            path: What follows your route's own path, such as the `/ID/stream` that resumes a chat.
        """
        await self.start()
        return embedding.forward(self._unguarded, self.agents, request, protocol, user, agent, path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            await self.start()
        await self._outside(scope, receive, send)

    async def start(self) -> None:
        """Connect, and begin to do what is due. The first request does this if nothing has."""
        if self._starting is None:
            self._starting = asyncio.create_task(self._hub.open(has_guests=bool(self._companions)))
        try:
            await asyncio.shield(self._starting)
        except Exception:
            self._starting = None
            raise

    async def export_user(self, user: User | str) -> dict[str, Any]:
        """All that the agents and the library keep about a person, as JSON data."""
        return await export_from(self.agents.values(), user)

    async def erase_user(self, user: User | str) -> int:
        """Erase that, and the frames of their conversations. Gives the number of those."""
        return await self._hub.erase_user(user if isinstance(user, User) else User(user))

    async def drain(self) -> None:
        """Take no new work, and let running turns end. The next start finishes any that do not."""
        await self._hub.drain()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Start and stop with an application that mounts this one: `FastAPI(lifespan=…)`."""
        await self.start()
        try:
            async with AsyncExitStack() as stack:
                for companion in self._companions:
                    await stack.enter_async_context(companion)
                yield
        finally:
            await self.drain()
            for agent in self.agents.values():
                await agent.close()
            await self._hub.library.close()


class _Called:
    """Has Starlette treat any callable, even a function, as an ASGI app."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


async def _refuse(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "not_found" if error.status_code == 404 else "invalid_request"
    response = error_response(Problem(code, f"{error.detail}.", error.status_code))
    response.headers.update(error.headers or {})
    return response
