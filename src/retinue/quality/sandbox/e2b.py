"""A sandbox on another machine: one of E2B's virtual machines, through its own SDK."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from retinue import OutcomeUnknown
from retinue._support.extras import needs_extra
from retinue.quality.sandbox.copying import RemoteFolder
from retinue.quality.sandbox.process import Completed, Output, pieces
from retinue.quality.sandbox.protocol import (
    DEFAULT_LIMITS,
    ENVIRONMENT,
    BaseSandbox,
    Command,
    SandboxLimits,
    SandboxUnavailable,
    Session,
)

if TYPE_CHECKING:
    from e2b import AsyncCommandHandle, AsyncSandbox

_ALL_TRAFFIC = "0.0.0.0/0"
_HELPER_SECONDS = 300
# A process group of its own lets all that a command has started be ended with it.
_START = "ulimit -c 0 -d {memory} -f {file} && exec setsid -w sh -c {noting} sh {words}"
_NOTING = 'echo $$ > {note} && exec "$@"'
_KILL = "kill -KILL -- -$(cat {note}) 2> /dev/null; rm -f {note}"


class E2B(BaseSandbox):
    """Runs commands in a virtual machine at E2B, to which the folder's readable files are copied.

    Args:
        template: E2B's name for an image. It must have Bash and `python3`.
        idle_seconds: How long after its last command the machine is ended.
        options: For the SDK, such as `api_key` or `domain`. It reads `E2B_API_KEY` itself.
    """

    def __init__(
        self, template: str | None = None, *, idle_seconds: int = 900, **options: Any
    ) -> None:
        with needs_extra("e2b"):
            import e2b
        self._sdk = e2b
        self._template = template
        self._idle_seconds = idle_seconds
        self._options = options

    async def open(self, folder: Path | None, limits: SandboxLimits = DEFAULT_LIMITS) -> Session:
        """Start a machine that can neither reach the internet nor be reached from it."""
        try:
            machine = await self._sdk.AsyncSandbox.create(
                self._template,
                timeout=self._idle_seconds,
                network={"deny_out": [_ALL_TRAFFIC], "allow_public_traffic": False},
                **self._options,
            )
        except Exception as error:
            raise SandboxUnavailable(f"Nothing ran: E2B started no machine. {error}") from error
        return _Session(machine, folder, self._idle_seconds)

    async def _run(self, command: Command, folder: Path | None) -> Completed:
        session = await self.open(folder, command.limits)
        try:
            return await session.run(command)
        finally:
            await session.close()


class _Session:
    def __init__(self, machine: AsyncSandbox, folder: Path | None, idle_seconds: int) -> None:
        self._machine = machine
        self._idle_seconds = idle_seconds
        self._folder = RemoteFolder(folder, self) if folder else None
        self._one_at_a_time = asyncio.Lock()
        self._is_closed = False

    async def run(self, command: Command) -> Completed:
        # There is one copy of the folder and one firewall, so only detached commands overlap.
        async with self._one_at_a_time:
            await self._prepare(command.seconds or 0)
            if not command.is_detached:
                return await self._run_attached(command)
        return await self._execute(command)

    async def refresh(self) -> None:
        async with self._one_at_a_time:
            await self._prepare(0)

    async def _prepare(self, seconds: float) -> None:
        if self._is_closed:
            raise SandboxUnavailable("Nothing ran: the sandbox's session has ended.")
        try:
            await self._machine.set_timeout(self._idle_seconds + int(seconds))
            if self._folder is not None:
                await self._folder.send()
        except Exception as error:
            raise SandboxUnavailable(f"Nothing ran: E2B's machine is not ready. {error}") from error

    async def _run_attached(self, command: Command) -> Completed:
        async with self._reaching(command.hosts):
            completed = await self._execute(command)
        if self._folder is None or not command.writable:
            return completed
        try:
            return structs.replace(completed, disarmed=await self._folder.fetch(command.limits))
        except Exception as error:
            raise OutcomeUnknown(f"It ran, but not all its files came back. {error}") from error

    @asynccontextmanager
    async def _reaching(self, hosts: Sequence[str]) -> AsyncIterator[None]:
        if not hosts:
            yield
            return
        if any(":" in host for host in hosts):
            raise SandboxUnavailable(
                "Nothing ran: E2B can permit a host, but not one of its ports."
            )
        try:
            listed = {"allow_out": list(hosts), "deny_out": [_ALL_TRAFFIC]}
            await self._machine.update_network({} if "*" in hosts else listed)  # type: ignore[arg-type]
            yield
        finally:
            try:
                await self._machine.update_network({"deny_out": [_ALL_TRAFFIC]})
            except BaseException:
                # Later commands must not find the network open.
                await self.close()
                raise

    async def _execute(self, command: Command) -> Completed:
        from e2b import CommandExitException

        output = Output(command.output, command.listener)
        note = f"/tmp/.group-{os.urandom(6).hex()}"
        words = list(command.words)
        if words[0] == "python":
            words[0] = "python3"
        line = _START.format(
            memory=command.limits.memory // 1024,
            file=command.limits.file // 1024,
            noting=shlex.quote(_NOTING.format(note=note)),
            words=shlex.join(words),
        )
        handle = await self._machine.commands.run(
            line,
            background=True,
            stdin=True,
            envs=ENVIRONMENT,
            cwd=self._folder.remote if self._folder else "/tmp",
            on_stdout=lambda text: output.take(1, text.encode()),
            on_stderr=lambda text: output.take(2, text.encode()),
            timeout=0,
            retain_output=False,
        )
        feeding = asyncio.create_task(_feed(handle, command))
        waiting = asyncio.create_task(handle.wait())
        waiting.add_done_callback(lambda _: output.end(None))
        try:
            await asyncio.wait([output.ended], timeout=command.seconds)
            if exceeded := output.ended.result() if output.ended.done() else "time":
                return output.completed(-9, exceeded)
            return output.completed(waiting.result().exit_code, None)
        except CommandExitException as failure:
            return output.completed(failure.exit_code, None)
        finally:
            feeding.cancel()
            waiting.cancel()
            with suppress(Exception):
                await self.shell(_KILL.format(note=note))
            await handle.disconnect()

    async def shell(self, line: str) -> str:
        return (await self._machine.commands.run(line, timeout=_HELPER_SECONDS)).stdout

    async def upload(self, path: str, data: bytes) -> None:
        await self._machine.files.write(path, data)

    async def download(self, path: str) -> AsyncIterator[bytes]:
        async with await self._machine.files.read(path, format="stream") as stream:
            async for piece in stream:
                yield piece

    async def close(self) -> None:
        self._is_closed = True
        # A machine that cannot be reached ends by itself, at its idle time.
        with suppress(Exception):
            await self._machine.kill()


async def _feed(handle: AsyncCommandHandle[Any], command: Command) -> None:
    # A command may end without reading its input.
    with suppress(Exception):
        async for piece in pieces(command.stdin):
            await handle.send_stdin(piece)
        await handle.close_stdin()
