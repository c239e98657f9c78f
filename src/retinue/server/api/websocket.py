"""The WebSocket protocol, version 1. docs/websocket.md describes each frame."""

import asyncio
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec import Struct, structs
from starlette.types import Receive, Scope, Send

from retinue import User
from retinue.core.net.guard import USER, still_authenticated
from retinue.core.text import exact_bytes, json_text
from retinue.server.api import commands
from retinue.server.api.commands import ClientFrame, InboxFrame
from retinue.server.api.routing import Command, decode
from retinue.server.api.views import Caller, error_frame, follow, replayable
from retinue.server.errors import Refusal, explain, invalid, too_large, too_many, too_slow
from retinue.server.sharing import SMALL_BYTES
from retinue.server.turns import jobs
from retinue.server.turns.address import Address, Name
from retinue.server.turns.hub import Hub
from retinue.server.turns.run import Run

VERSION = 1
SUBPROTOCOL = f"retinue.v{VERSION}"

_POLICY_VIOLATION = 1008
_TRY_AGAIN_LATER = 1013


class _Identified(Struct):
    id: Name | None = None


class WebSocketEndpoint:
    """The ASGI app that accepts connections."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        user: User | None = scope.get(USER)
        offered = scope.get("subprotocols", ())
        if user is None or (offered and SUBPROTOCOL not in offered):
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})
            return
        await send({"type": "websocket.accept", "subprotocol": SUBPROTOCOL if offered else None})
        with suppress(OSError):
            await Session(self._hub, user, scope, send).run(receive)


class Session:
    """One connection. Frames are answered in order, and each subscription is a task."""

    def __init__(self, hub: Hub, user: User, scope: Scope, send: Send) -> None:
        self._hub = hub
        self._user = user
        self._scope = scope
        self._send = send
        self._following: dict[Address, asyncio.Task[None]] = {}
        self._deciding: set[asyncio.Task[None]] = set()

    async def run(self, receive: Receive) -> None:
        try:
            self._hub.count_request(self._user)
            self._hub.connections.take(self._user)
        except Refusal as refusal:
            await self._tell(error_frame(refusal.problem))
            await self._send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
            return
        try:
            caller = structs.asdict(Caller.of(self._hub, self._user))
            await self._tell({"type": "hello", "version": VERSION, **caller})
            await self._listen(receive)
        finally:
            self._hub.connections.give_back(self._user)
            self._stop_forwarding()

    async def _listen(self, receive: Receive) -> None:
        loop = asyncio.get_running_loop()
        while True:
            recheck = loop.time() + self._hub.limits.recheck_seconds
            while loop.time() < recheck:
                try:
                    async with asyncio.timeout_at(recheck):
                        message = await receive()
                except TimeoutError:
                    break
                if message["type"] == "websocket.disconnect":
                    return
                await self._answer(message.get("bytes") or exact_bytes(message.get("text") or ""))
            if not await still_authenticated(self._scope):
                self._stop_forwarding()
                closing = {"code": _POLICY_VIOLATION, "reason": "The token is no longer valid."}
                await self._send({"type": "websocket.close", **closing})
                return

    async def _tell(self, frame: dict[str, Any]) -> None:
        await self._send({"type": "websocket.send", "text": json_text(frame)})

    async def _answer(self, data: bytes) -> None:
        try:
            self._hub.count_request(self._user)
            if len(data) > self._hub.limits.frame_bytes:
                raise too_large("A frame", self._hub.limits.frame_bytes)
            await self._handle(decode(data, ClientFrame | InboxFrame))
        except OSError:
            raise
        except Exception as error:
            await self._tell(error_frame(explain(error), _id_in(data)))

    async def _handle(self, frame: ClientFrame | InboxFrame) -> None:
        ok = {"type": "ok", "id": frame.id}
        if isinstance(frame, commands.Ping):
            await self._tell(ok)
            return
        names = {**structs.asdict(frame), "agent": self._agent_named(frame.agent)}
        call = Command(self._hub, self._user, names)
        await call.authorise(commands.ACTIONS.get(type(frame), "read"))
        match frame:
            case commands.Subscribe():
                self._make_room(call.address)
                after = await replayable(self._hub, call.address, frame.after)
                self._unsubscribe(call.address)
                await self._tell(ok)
                self._subscribe(call.address, after, frame.last)
            case commands.Unsubscribe():
                self._unsubscribe(call.address)
                await self._tell(ok)
            case _ if type(frame) in commands.WORK:
                work = msgspec.convert(frame, commands.WORK[type(frame)], from_attributes=True)
                await self._start(call.address, work, frame.id)
            case _ if isinstance(frame, commands.READS):
                async with self._hub.reads.reading(self._user):
                    found = await commands.carry_out(call, frame)
                await self._tell(ok | found)
            case _:
                await self._tell(ok | await commands.carry_out(call, frame))

    def _agent_named(self, name: str | None) -> str:
        if name is not None:
            return self._hub.agent(name).name
        if len(self._hub.agents) > 1:
            raise invalid(f"Name the `agent`, one of: {', '.join(self._hub.agents)}.")
        return next(iter(self._hub.agents))

    async def _start(self, address: Address, work: jobs.Work, id: str | None) -> None:
        self._make_room(address)
        may_read = not isinstance(work, jobs.Decide) or await self._hub.rights.allows(
            self._user, "read", address
        )
        run = await self._hub.start(self._user, address, work, id)
        await self._tell({"type": "ok", "id": run.label.id, "after": run.after})
        if not may_read:
            task = asyncio.create_task(self._forward_run(run))
            self._deciding.add(task)
            task.add_done_callback(self._deciding.discard)
        elif address not in self._following:
            self._subscribe(address, run.after)

    async def _forward_run(self, run: Run) -> None:
        """Whoever may decide an item, but not read its conversation, gets only that turn."""
        with suppress(OSError):
            async for frame in run.frames():
                await self._send({"type": "websocket.send", "text": frame.data.decode()})

    def _stop_forwarding(self) -> None:
        for task in (*self._following.values(), *self._deciding):
            task.cancel()

    def _make_room(self, address: Address) -> None:
        limit = self._hub.limits.subscriptions
        if address not in self._following and len(self._following) >= limit:
            raise too_many(f"A connection may follow {limit} conversations. Unsubscribe from one.")

    def _subscribe(self, address: Address, after: int | None, last: int | None = None) -> None:
        self._following[address] = asyncio.create_task(self._forward(address, after, last))

    def _unsubscribe(self, address: Address) -> None:
        if task := self._following.pop(address, None):
            task.cancel()

    async def _forward(self, address: Address, after: int | None, last: int | None) -> None:
        try:
            async with aclosing(follow(self._hub, self._user, address, after, last)) as frames:
                async for data in frames:
                    await self._send_followed(data)
                    # It must not be kept while the next one is awaited, where no budget counts it.
                    del data
        except OSError:
            return
        except Exception as error:
            self._following.pop(address, None)
            with suppress(OSError):
                await self._tell({**error_frame(explain(error)), **structs.asdict(address)})

    async def _send_followed(self, data: bytes) -> None:
        """Others wait for the room that a large frame takes, so it has to be read in time."""
        message = {"type": "websocket.send", "text": data.decode()}
        if len(data) <= SMALL_BYTES:
            await self._send(message)
            return
        try:
            async with asyncio.timeout(self._hub.limits.silence_seconds):
                await self._send(message)
        except TimeoutError:
            raise too_slow("This conversation was read too slowly. Subscribe again.") from None


def _id_in(data: bytes) -> str | None:
    """The id of a frame that was refused, if that much of it can be read."""
    try:
        return msgspec.json.decode(data, type=_Identified).id
    except (ValueError, RecursionError):
        return None
