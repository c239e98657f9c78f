"""Running a `Server` under uvicorn, so that it drains before its connections close."""

import asyncio
import ctypes
import gc
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from retinue._support.listening import BACKLOG
from retinue.server.app import Server

_CLOSING_SECONDS = 3
_KEEP_ALIVE_SECONDS = 75
_DAY = 86_400
_M_MMAP_THRESHOLD = -3
_LARGE_BLOCK_BYTES = 2**19


class _WebSocketProtocol(WebSocketsSansIOProtocol):
    async def send(self, message: Any) -> None:
        """Return once the frame has left the process, so that `unsent_bytes` counts it."""
        await super().send(message)
        await self.writable.wait()

    def shutdown(self) -> None:
        """Uvicorn raises if the client has only just closed, which would cut the shutdown short."""
        if not self.transport.is_closing():
            super().shutdown()


class Uvicorn(uvicorn.Server):
    """Uvicorn with the server's limits."""

    def __init__(self, server: Server) -> None:
        config = uvicorn.Config(
            server,
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            ws=_WebSocketProtocol,
            # Some way above the limit, so that most oversized frames get an error and not a close.
            ws_max_size=2 * server.limits.frame_bytes,
            # Compression would take more memory than all the rest of a connection.
            ws_per_message_deflate=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_CLOSING_SECONDS,
        )
        super().__init__(config)
        self._server = server

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Closing a connection waits until its buffer is read, which a client that has stalled or
        # vanished never does. With this, Linux resets such a connection, and so frees the buffer.
        if option := getattr(socket, "TCP_USER_TIMEOUT", None):
            milliseconds = int(min(self._server.limits.silence_seconds, _DAY) * 1_000)
            for listener in sockets or ():
                listener.setsockopt(socket.IPPROTO_TCP, option, milliseconds)
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await self._server.drain()
        finally:
            await super().shutdown(sockets)


def serve(server: Server, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM or SIGINT, and then drain."""
    runner = Uvicorn(server)

    async def main() -> None:
        await server.start()
        # What is loaded by now lasts, and searching it for garbage would stall every request.
        gc.freeze()
        on_ready()
        await runner.serve([listener])

    def stop(*_: object) -> None:
        runner.should_exit = True

    # Uvicorn raises the signal again once it has stopped, which would look like a failure.
    signal.signal(signal.SIGTERM, stop)
    _allow_many_files()
    _return_large_blocks()
    with asyncio.Runner(loop_factory=runner.config.get_loop_factory()) as loop:
        loop.run(main())


def _return_large_blocks() -> None:
    """Have glibc give a large block back to the system when it is freed.

    By default it stops doing so after the first one, and a burst of photos would stay resident.
    """
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def _allow_many_files() -> None:
    """Each connection is an open file, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
