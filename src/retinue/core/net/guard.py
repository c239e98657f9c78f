"""The ASGI guard in front of everything that Retinue serves."""

import hmac
import re
from collections.abc import Awaitable, Callable, Collection, MutableMapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from retinue._support.runtime import call_hook_safely
from retinue.core.data.identity import User
from retinue.core.text import encode_json, exact_bytes
from retinue.errors import ConfigurationError

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Authenticate = Callable[[str], User | Awaitable[User | None] | None]

USER = "retinue.user"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_RECHECK = "retinue.recheck"
_SUBPROTOCOL = "bearer."
_HOST = re.compile(r"\*|[^*/\s]+")
_ORIGIN = re.compile(r"null|[\w+.-]+://[^*/\s]+/?")
_WITH_PORT = re.compile(r"^([^:]+):\d+$")
_POLICY_VIOLATION = 1008


def single_token(token: str, user: User) -> Authenticate:
    """Accept one token, as one user."""
    if not token:
        raise ConfigurationError("The token is empty.")
    expected = exact_bytes(token)
    return lambda given: user if hmac.compare_digest(exact_bytes(given), expected) else None


class Guard:
    """Checks the Host, the Origin and a bearer token, and puts the `User` in `scope[USER]`.

    A browser's WebSocket, which cannot set headers, offers the subprotocol `bearer.<token>`,
    with the token percent-encoded.

    Args:
        app: What is guarded.
        authenticate: Gives a token's user, or None.
        hosts: The names under which the app is served; `*` for any.
        origins: Web origins that may call it, besides its own.
        is_open: Says which requests need no token.
    """

    def __init__(
        self,
        app: App,
        authenticate: Authenticate,
        *,
        hosts: Collection[str] = LOOPBACK_HOSTS,
        origins: Collection[str] = (),
        is_open: Callable[[Scope], bool] = lambda scope: False,
    ) -> None:
        hosts = [hosts] if isinstance(hosts, str) else hosts
        origins = [origins] if isinstance(origins, str) else origins
        faulty = [host for host in hosts if not _HOST.fullmatch(host)]
        faulty += [origin for origin in origins if not _ORIGIN.fullmatch(origin)]
        if faulty:
            raise ConfigurationError(
                f"{faulty[0]!r} would match nothing. Write each host as shop.example, and each "
                "origin as https://shop.example."
            )
        self.app = app
        self._authenticate = authenticate
        self._hosts = {_WITH_PORT.sub(r"\1", host.lower()) for host in hosts}
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._is_open = is_open

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else await self._refusal(scope)
        if refusal is None:
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
        else:
            await respond(send, *refusal)

    async def _refusal(self, scope: Scope) -> tuple[int, str, str] | None:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        host = headers.get(b"host", "").lower()
        if "*" not in self._hosts and _host_name(host) not in self._hosts:
            return 421, "wrong_host", "This server does not answer to that Host."
        origin = headers.get(b"origin", "").lower()
        if origin and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            return 403, "wrong_origin", "Pages of that Origin may not call this server."
        if self._is_open(scope):
            return None
        token = _token(scope, headers.get(b"authorization", ""))
        scope[_RECHECK] = lambda: self._authenticate(token)
        scope[USER] = await call_hook_safely(self._authenticate, token) if token else None
        return None if scope[USER] else (401, "unauthorized", "Send a valid bearer token.")


def with_wrappers(
    app: App, wrappers: Sequence[Callable[[App], App]], agents: Collection[Any]
) -> App:
    """An app inside its middleware, the first outermost.

    Middleware that has a `check_agents` method is shown what is served, and may refuse it.
    """
    for wrap in reversed(wrappers):
        app = wrap(app)
        if check := getattr(app, "check_agents", None):
            check(agents)
    return app


async def still_authenticated(scope: Scope) -> bool:
    """Whether the token of a long-lived connection still gives the same user and roles."""
    return _RECHECK not in scope or await call_hook_safely(scope[_RECHECK]) == scope[USER]


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _token(scope: Scope, authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    for offered in scope.get("subprotocols", ()):
        if offered.startswith(_SUBPROTOCOL):
            return unquote(offered.removeprefix(_SUBPROTOCOL))
    return ""


async def respond(send: Send, status: int, code: str, message: str) -> None:
    """Send an error, in the one form that Retinue's servers use."""
    headers = [(b"content-type", b"application/json")]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    body = encode_json({"error": {"code": code, "message": message, "status": status}})
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
