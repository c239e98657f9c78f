"""Reading the body of an ASGI request."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from retinue.errors import LimitExceeded


async def read_request_body(
    receive: Callable[[], Awaitable[Mapping[str, Any]]], limit: int, silence: float | None = None
) -> bytes:
    """The whole body. A part of one is never returned.

    Raises `LimitExceeded` past `limit` bytes, `TimeoutError` if nothing comes for `silence`
    seconds, and `ConnectionError` if the client leaves.
    """
    body = bytearray()
    while True:
        async with asyncio.timeout(silence):
            message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        body += message.get("body", b"")
        if len(body) > limit:
            raise LimitExceeded(f"A body may have {limit:,} bytes.", "body size")
        if not message.get("more_body"):
            return bytes(body)
