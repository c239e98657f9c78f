"""A process that does nothing but keep a session's network and `/tmp` in being.

Each command of a session gets a sandbox of its own, so that it has its own rights to the folder,
and joins the holder for what the commands share.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from retinue.quality.sandbox.process import Completed
from retinue.quality.sandbox.protocol import Command, SandboxUnavailable, Session

# It ends when its input does, which is also when this process is killed.
HOLD = ("sh", "-c", "echo $$ && exec cat")
_START_SECONDS = 120
_END_SECONDS = 10

RunJoined = Callable[[Command, int], Awaitable[Completed]]
"""Runs a command that joins a holder, given the process id that the holder sees as its own."""


class _HeldSession(NamedTuple):
    holder: asyncio.subprocess.Process
    pid: int
    run_joined: RunJoined

    async def run(self, command: Command) -> Completed:
        # Once the holder has ended, its id may be another process's.
        if self.holder.returncode is not None:
            raise SandboxUnavailable("Nothing ran: the sandbox's session has ended.")
        return await self.run_joined(command, self.pid)

    async def refresh(self) -> None:
        """The folder is mounted, and so always up to date."""

    async def close(self) -> None:
        await _end(self.holder)


async def start_session(words: Sequence[str], failure: str, run_joined: RunJoined) -> Session:
    """Start a holder, whose `words` end in `HOLD`. `failure` has a `{reason}`."""
    pipe = asyncio.subprocess.PIPE
    holder = await asyncio.create_subprocess_exec(
        *words, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    assert holder.stdout is not None
    line = b""
    try:
        with suppress(TimeoutError):
            line = await asyncio.wait_for(holder.stdout.readline(), _START_SECONDS)
    finally:
        errors = b"" if line.strip().isdigit() else await _end(holder)
    if not line.strip().isdigit():
        reason = errors.decode(errors="replace").strip()
        raise SandboxUnavailable(failure.replace("{reason}", reason))
    return _HeldSession(holder, int(line), run_joined)


async def _end(process: asyncio.subprocess.Process) -> bytes:
    assert process.stdin is not None
    process.stdin.close()
    try:
        return (await asyncio.wait_for(process.communicate(), _END_SECONDS))[1]
    except TimeoutError:
        process.kill()
        await process.wait()
        return b""
