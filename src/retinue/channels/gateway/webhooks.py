"""The ASGI app at which platforms deliver."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import parse_qsl

from retinue import LimitExceeded, RetinueError
from retinue._support.asgi_body import read_request_body
from retinue.core.channels import WebhookRequest, WebhookResponse
from retinue.core.net.guard import Receive, Scope, Send

logger = logging.getLogger("retinue.channels")

MAX_BODY_BYTES = 4 * 2**20

Hook = Callable[[WebhookRequest], Awaitable[WebhookResponse]]


class Webhooks:
    """Gives each request to the channel that its path ends with, which checks the signature."""

    def __init__(self, hooks: Mapping[str, Hook]) -> None:
        self.hooks = hooks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        status, text, media_type = await self._respond(scope, receive)
        body = text.encode(errors="replace")
        headers = [
            (b"content-type", f"{media_type}; charset=utf-8".encode()),
            (b"content-length", b"%d" % len(body)),
            (b"x-content-type-options", b"nosniff"),
        ]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _respond(self, scope: Scope, receive: Receive) -> WebhookResponse:
        channel = scope["path"].rstrip("/").rpartition("/")[2]
        if channel not in self.hooks:
            return WebhookResponse(404, "No channel takes webhooks here.")
        try:
            body = await read_request_body(receive, MAX_BODY_BYTES)
        except LimitExceeded:
            return WebhookResponse(413, f"A webhook may have {MAX_BODY_BYTES:,} bytes.")
        except ConnectionError:
            return WebhookResponse(400, "The body was cut off.")
        request = WebhookRequest(
            scope["method"],
            dict(parse_qsl(scope.get("query_string", b"").decode("latin-1"))),
            {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]},
            body,
        )
        try:
            return await self.hooks[channel](request)
        except RetinueError as error:
            logger.warning("A webhook from %s was not stored: %s", channel, error)
            return WebhookResponse(503, "It was not stored. Send it again.")
