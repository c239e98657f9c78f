"""The sandbox for Linux: namespaces, by way of bubblewrap."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from msgspec import structs

from retinue._support.private import kept_files
from retinue._support.runtime import in_thread
from retinue.quality.sandbox.holder import HOLD, start_session
from retinue.quality.sandbox.process import Completed, Limit, run_process
from retinue.quality.sandbox.protocol import (
    DEFAULT_LIMITS,
    ENVIRONMENT,
    BaseSandbox,
    Command,
    SandboxLimits,
    SandboxUnavailable,
    Session,
)
from retinue.quality.sandbox.proxy import proxied
from retinue.quality.sandbox.survey import Survey, surveyed

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL", "--hostname", "sandbox"),
)
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/fonts"),
    "/var/cache/fontconfig",
)
# Container images often keep the application, and its secrets, in these.
_PRIVATE = ("/usr/src", "/usr/app", "/usr/local/app", "/usr/local/src", "/usr/local/etc")
_SHOWN_ALREADY = ("/usr", "/usr/local")
# The data limit, since JavaScript engines reserve far more address space than they use.
_SET_LIMITS = 'ulimit -c 0 && ulimit -d "$1" && ulimit -f "$2" && shift 2 && exec "$@"'
_WATCH_SECONDS = 0.05
_DETACHED_WATCH_SECONDS = 0.5
_CERTIFICATES = ("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
# Only the holder sees its /tmp there. Any folder would do that always exists and is never shown.
_SHARED_TMP = "/sys"
_JOINED = ("--user", "--net", "--mount", "--preserve-credentials")
_SEND_LISTENER = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""
# Started as ../venv/bin/python, its path leads through a folder that is not shown.
_PYTHON = os.path.normpath(sys.executable)


class Bubblewrap(BaseSandbox):
    """Shows a command the system's programs, this Python and Node.js, and nothing else.

    Args:
        readable: Further paths that commands may read, such as another toolchain, or a
            protected one in the working folder, such as its `.git`.
    """

    def __init__(self, *, readable: Sequence[str | os.PathLike[str]] = ()) -> None:
        # Read letter by letter, a path would include "/".
        paths = [readable] if isinstance(readable, str | os.PathLike) else readable
        self._readable = [os.path.abspath(path) for path in paths]

    async def open(self, folder: Path | None, limits: SandboxLimits = DEFAULT_LIMITS) -> Session:
        """Start a session."""
        shared = ["--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
        shared += ["--size", str(limits.file), "--tmpfs", _SHARED_TMP]
        program = await _program()
        nsenter = shutil.which("nsenter")
        if nsenter is None:
            raise SandboxUnavailable("Nothing ran: nsenter, of util-linux, is not installed.")
        failure = "Nothing ran: bubblewrap cannot make a sandbox here. {reason}"

        async def run_joined(command: Command, pid: int) -> Completed:
            joining = [nsenter, f"--target={pid}", *_JOINED]
            if not command.hosts:
                return await self._run(command, folder, joining)
            async with proxied(await in_thread(_listen, joining), command.hosts) as variables:
                return await self._run(command, folder, joining, variables)

        return await start_session([program, *shared, *HOLD], failure, run_joined)

    async def _run(
        self,
        command: Command,
        folder: Path | None,
        joining: Sequence[str] = (),
        variables: Mapping[str, str] = {},
    ) -> Completed:
        """`joining` starts a program in a session's namespaces."""
        words, limits = list(command.words), command.limits
        if words[0] == "python":
            words[0] = _PYTHON
        start = [*joining, await _program(), *_ISOLATION, *(["--share-net"] if joining else [])]
        sizes = [str(limits.memory // 1024), str(limits.file // 512)]
        async with surveyed(folder, command.writable) as survey:
            mounts = self._mounts(survey, command, has_session=bool(joining))
            completed = await run_process(
                [*start, *mounts, "/bin/sh", "-c", _SET_LIMITS, "sh", *sizes, *words],
                stdin=command.stdin,
                env=_environment() | dict(variables),
                seconds=command.seconds,
                output=command.output,
                watch=partial(_watch, command),
                listener=command.listener,
            )
        return structs.replace(completed, disarmed=tuple(survey.disarmed if survey else ()))

    def _mounts(self, survey: Survey | None, command: Command, *, has_session: bool) -> list[str]:
        writable, tmpfs = command.writable, ["--size", str(command.limits.file), "--tmpfs"]
        words = ["--proc", "/proc", "--dev", "/dev", *tmpfs, "/dev/shm"]
        words += [*(["--bind", _SHARED_TMP] if has_session else tmpfs), "/tmp"]
        words += _showing(_CERTIFICATES if command.hosts else ())
        words += _showing(_SYSTEM)
        for private in filter(os.path.isdir, _PRIVATE):
            words += ["--size", "4096", "--tmpfs", private]
        shown = [path for path in (*_runtimes(), *self._readable) if path not in _SHOWN_ALREADY]
        words += _showing(dict.fromkeys(shown))
        for kept in kept_files():
            if _is_under(kept, [*_SYSTEM, *shown]) and not _is_under(kept, _PRIVATE):
                words += ["--ro-bind", os.devnull, kept]
        if survey is not None:
            folder = str(survey.folder)
            words += ["--bind" if writable else "--ro-bind", folder, folder]
            for path in map(str, survey.frozen if writable else ()):
                words += ["--ro-bind", path, path]
            for hidden in survey.hidden:
                words += _hiding(str(hidden), shown)
        start = str(survey.folder) if survey else "/tmp"
        return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", start, "--"]


def _listen(joining: Sequence[str]) -> socket.socket:
    """A socket stays in the network in which it was made, whichever process then holds it."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        helper = [*joining, _PYTHON, "-I", "-S", "-c", _SEND_LISTENER]
        made = subprocess.run(helper, stdin=theirs.fileno(), capture_output=True, text=True)
        if made.returncode:
            raise SandboxUnavailable(f"Nothing ran: it has no network. {made.stderr.strip()}")
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


async def _program() -> str:
    program = shutil.which("bwrap")
    if program is None:
        raise SandboxUnavailable("Nothing ran: bubblewrap (bwrap) is not installed.")
    await in_thread(_check, program)
    return program


def _showing(paths: Iterable[str]) -> list[str]:
    """Mounts, read-only, those of these paths that exist."""
    return [word for path in paths for word in ("--ro-bind-try", path, path)]


def _hiding(path: str, shown: Sequence[str]) -> list[str]:
    """Covers a path, but for what must be shown in it, such as a Python under `.pyenv`."""
    if path in shown:
        return ["--ro-bind", path, path]
    if not os.path.isdir(path):
        return ["--ro-bind", os.devnull, path]
    inside = [inner for inner in shown if _is_under(inner, [path])]
    return ["--tmpfs", path, *_showing(inside), "--remount-ro", path]


def _is_under(path: str, folders: Sequence[str]) -> bool:
    return path.startswith(tuple(os.path.join(folder, "") for folder in folders))


@cache
def _check(program: str) -> None:
    """Otherwise bubblewrap's failure to start would look like the command's own."""
    mounts = ["--ro-bind", "/", "/", "--proc", "/proc", "--size", "4096", "--tmpfs", "/tmp"]
    trial = subprocess.run(
        [program, *_ISOLATION, *mounts, "/bin/sh", "-c", ":"], capture_output=True, text=True
    )
    if trial.returncode:
        raise SandboxUnavailable(
            f"Nothing ran: bubblewrap cannot make a sandbox here. {trial.stderr.strip()} "
            "It needs version 0.7 or later, and user namespaces."
        )


def _node() -> Path | None:
    found = shutil.which("node")
    return Path(found).resolve() if found else None


def _runtimes() -> Iterator[str]:
    yield from (sys.base_prefix, os.path.realpath(sys.base_prefix), sys.prefix)
    if os.path.islink(sys.executable):
        # A virtual environment may reach its interpreter through a linked folder.
        target = Path(sys.executable).parent / os.readlink(sys.executable)
        yield from [str(target.parent)] if not target.is_relative_to(sys.prefix) else []
    if (node := _node()) and not node.is_relative_to("/usr"):
        yield from (str(node), str(node.parent.parent / "lib"))


def _environment() -> dict[str, str]:
    folders = [os.path.dirname(_PYTHON), "/usr/local/bin", "/usr/bin", "/bin"]
    if node := _node():
        folders.insert(1, str(node.parent))
    return {**ENVIRONMENT, "PATH": os.pathsep.join(folders)}


async def _watch(command: Command, pid: int) -> Limit:
    """The kernel's limits hold for each process alone, so the sum is checked from outside."""
    limits = command.limits
    while True:
        await asyncio.sleep(_DETACHED_WATCH_SECONDS if command.is_detached else _WATCH_SECONDS)
        waiting, count, pages = [str(pid)], 0, 0
        while waiting:
            process = Path("/proc", waiting.pop())
            count += 1
            with suppress(OSError):
                pages += int((process / "statm").read_text().split()[1])
                for task in (process / "task").iterdir():
                    waiting += (task / "children").read_text().split()
            if count > limits.processes:
                return "process"
        if pages * os.sysconf("SC_PAGE_SIZE") > limits.memory:
            return "memory"
