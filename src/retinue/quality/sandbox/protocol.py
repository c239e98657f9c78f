"""What every sandbox offers."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from msgspec import Struct, structs

from retinue import ConfigurationError, ToolError
from retinue._support.resilience import require_positive
from retinue.quality.sandbox.process import Completed, Listener


class SandboxUnavailable(ToolError):
    """There is no working sandbox, so nothing was run."""


class SandboxLimits(Struct, frozen=True, kw_only=True):
    """The limits of one run. Sizes are in bytes.

    Attributes:
        memory: Of all its processes together.
        output: Standard output and standard error together.
        file: The size of any one file that it writes, and of its `/tmp`.
    """

    seconds: float = 30
    memory: int = 2**30
    output: int = 2**20
    file: int = 2**28
    processes: int = 128

    def __post_init__(self) -> None:
        # A container engine takes zero or less to mean no limit.
        limits = structs.asdict(self)
        require_positive(**limits)
        for name, value in limits.items():
            if name != "seconds" and not isinstance(value, int):
                raise ConfigurationError(f"{name} must be a whole number, and cannot be {value!r}.")


DEFAULT_LIMITS = SandboxLimits()
PACKAGES = "/tmp/.packages"
"""Where a session has the packages that were installed in it."""
ENVIRONMENT = {
    "HOME": "/tmp",
    "USER": "sandbox",
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONPATH": f"{PACKAGES}/python",
    "NODE_PATH": f"{PACKAGES}/node_modules",
    # Tests and checkers keep caches in the working folder, and some fail if it is read-only.
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTEST_ADDOPTS": "-o cache_dir=/tmp/.pytest_cache",
    "COVERAGE_FILE": "/tmp/.coverage",
    "MYPY_CACHE_DIR": "/tmp/.mypy_cache",
    "RUFF_CACHE_DIR": "/tmp/.ruff_cache",
    # Each thread of the numerical libraries takes its own share of the memory limit.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Sandbox(Protocol):
    """Runs commands apart from the network, the environment and the files of this machine."""

    async def run(
        self,
        command: Sequence[str],
        *,
        stdin: bytes = b"",
        folder: Path | None = None,
        writable: bool = False,
        limits: SandboxLimits = DEFAULT_LIMITS,
    ) -> Completed:
        """Run a command, in `folder` if one is given. `python` and `node` name those runtimes."""
        ...


class Command(Struct, frozen=True):
    """What to run in a session. `python` and `node` name those runtimes.

    Attributes:
        stdin: All of its input, or that input piece by piece.
        writable: It may change the folder.
        hosts: What it may reach over the network: `name`, `name:port`, `*.name` or `*`.
        is_detached: It runs until it ends or is cancelled, with no limit on time or output. Its
            output goes to the `listener` alone.
    """

    words: Sequence[str]
    stdin: bytes | AsyncIterable[bytes] = b""
    writable: bool = False
    hosts: Sequence[str] = ()
    limits: SandboxLimits = DEFAULT_LIMITS
    listener: Listener | None = None
    is_detached: bool = False

    def __post_init__(self) -> None:
        # Read letter by letter, "*.example.com" would permit every host.
        if isinstance(self.words, str) or isinstance(self.hosts, str):
            raise ConfigurationError("A command's words and its hosts are each a list.")

    @property
    def seconds(self) -> float | None:
        """Its limit on time, if it has one."""
        return None if self.is_detached else self.limits.seconds

    @property
    def output(self) -> int | None:
        """Its limit on output, if it has one."""
        return None if self.is_detached else self.limits.output


class Session(Protocol):
    """Runs commands that share one folder, one `/tmp` and one loopback network."""

    async def run(self, command: Command) -> Completed:
        """Run a command, perhaps beside others. Cancelling this ends all that it has started."""
        ...

    async def refresh(self) -> None:
        """Let the commands that are running see the folder as it is now."""
        ...

    async def close(self) -> None:
        """Free all that it holds. No command is running by then."""
        ...


@runtime_checkable
class SessionSandbox(Sandbox, Protocol):
    """A sandbox in which one command can build on another."""

    async def open(self, folder: Path | None, limits: SandboxLimits = DEFAULT_LIMITS) -> Session:
        """Start a session."""
        ...


class BaseSandbox(ABC):
    """The base of Retinue's sandboxes, which run a `Command` with or without a session."""

    async def run(
        self,
        command: Sequence[str],
        *,
        stdin: bytes = b"",
        folder: Path | None = None,
        writable: bool = False,
        limits: SandboxLimits = DEFAULT_LIMITS,
    ) -> Completed:
        """Run a command in a sandbox of its own, in `folder` if one is given."""
        return await self._run(Command(command, stdin, writable, limits=limits), folder)

    @abstractmethod
    async def _run(self, command: Command, folder: Path | None) -> Completed: ...
