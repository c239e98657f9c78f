"""The sandbox for other systems: a throwaway Docker or Podman container."""

import csv
import io
import os
import shutil
from pathlib import Path

from msgspec import structs

from retinue.quality.sandbox.holder import HOLD, start_session
from retinue.quality.sandbox.process import Completed, run_process
from retinue.quality.sandbox.protocol import (
    DEFAULT_LIMITS,
    ENVIRONMENT,
    BaseSandbox,
    Command,
    SandboxLimits,
    SandboxUnavailable,
    Session,
)
from retinue.quality.sandbox.survey import Survey, surveyed

PYTHON_IMAGE = "python:3.13-slim"
NODE_IMAGE = "node:22-slim"
_FOLDER = "/work"
_ENGINE_FAILED = 125
_REMOVAL_SECONDS = 30


class Container(BaseSandbox):
    """Runs each command in a new container. Images are never pulled.

    Args:
        image: For every command. By default, the official Python or Node.js image.
        engine: The program to use. By default, `podman` or `docker`.
    """

    def __init__(self, image: str | None = None, *, engine: str | None = None) -> None:
        self._image = image
        self._engine = engine

    async def open(self, folder: Path | None, limits: SandboxLimits = DEFAULT_LIMITS) -> Session:
        """Start a session. Its network and `/tmp` belong to one more container."""
        engine, image, name = self._find_engine(), self._image or PYTHON_IMAGE, _new_name()
        options = [*_isolation(engine, limits), "--network=none", "--volume=/tmp"]
        return await start_session(
            [engine, "run", f"--name={name}", *options, image, *HOLD],
            _not_started("{reason}", image),
            lambda command, _: self._run(command, folder, holder=name),
        )

    def _find_engine(self) -> str:
        engine = shutil.which(self._engine) if self._engine else find_engine()
        if engine is None:
            raise SandboxUnavailable("Nothing ran: no container engine is installed.")
        return engine

    async def _run(self, command: Command, folder: Path | None, holder: str = "") -> Completed:
        engine, limits, name = self._find_engine(), command.limits, _new_name()
        image = self._image or (NODE_IMAGE if command.words[0] == "node" else PYTHON_IMAGE)
        options = [*_isolation(engine, limits), *_sharing(command, holder)]
        async with surveyed(folder, command.writable) as survey:
            options += _mounts(survey, command.writable)
            completed = None
            try:
                completed = await run_process(
                    [engine, "run", f"--name={name}", *options, image, *command.words],
                    stdin=command.stdin,
                    seconds=command.seconds,
                    output=command.output,
                    listener=command.listener,
                )
            finally:
                if completed is None or completed.exceeded:
                    # Killing the client leaves its container running.
                    removal = [engine, "rm", "--force", name]
                    await run_process(removal, seconds=_REMOVAL_SECONDS, output=limits.output)
        if completed.status == _ENGINE_FAILED:
            raise SandboxUnavailable(_not_started(completed.errors.strip(), image))
        return structs.replace(completed, disarmed=tuple(survey.disarmed if survey else ()))


def _new_name() -> str:
    return f"retinue-{os.urandom(8).hex()}"


def _not_started(reason: str, image: str) -> str:
    return (
        f"The container did not start. {reason} "
        f"Check that the engine is running, and has pulled {image}."
    )


def _sharing(command: Command, holder: str) -> list[str]:
    """The options for a command's network and `/tmp`."""
    if not holder:
        return ["--network=none", f"--tmpfs=/tmp:size={command.limits.file},mode=1777"]
    if command.hosts and "*" not in command.hosts:
        raise SandboxUnavailable(
            "Nothing ran: a container cannot be held to a list of hosts. Permit all of them with "
            'hosts=["*"], or put what is needed in its image.'
        )
    network = "bridge" if command.hosts else f"container:{holder}"
    return [f"--network={network}", f"--volumes-from={holder}"]


def find_engine() -> str | None:
    """The path of Podman or Docker."""
    return shutil.which("podman") or shutil.which("docker")


def _isolation(engine: str, limits: SandboxLimits) -> list[str]:
    words = [
        *("--rm", "--interactive", "--pull=never", "--read-only"),
        *("--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *(f"--env={name}={value}" for name, value in ENVIRONMENT.items()),
        f"--memory={limits.memory}",
        f"--memory-swap={limits.memory}",
        f"--pids-limit={limits.processes}",
        f"--ulimit=fsize={limits.file}",
    ]
    if hasattr(os, "getuid"):
        words.append(f"--user={os.getuid()}:{os.getgid()}")
        if Path(engine).name == "podman" and os.getuid():
            words.append("--userns=keep-id")
    return words


def _mounts(survey: Survey | None, writable: bool) -> list[str]:
    if survey is None:
        return ["--workdir=/tmp"]

    def mount(path: Path, *fields: str) -> str:
        # The engine reads the option as CSV, so a comma in a name must be quoted.
        inside = f"{_FOLDER}/{path.relative_to(survey.folder).as_posix()}".removesuffix("/.")
        line = io.StringIO()
        csv.writer(line).writerow([*fields, f"target={inside}"])
        return f"--mount={line.getvalue().rstrip()}"

    access = () if writable else ("readonly",)
    words = [mount(survey.folder, "type=bind", f"source={survey.folder}", *access)]
    for path in survey.frozen if writable else ():
        words.append(mount(path, "type=bind", f"source={path}", "readonly"))
    for path in survey.hidden:
        empty = ["type=tmpfs"] if path.is_dir() else ["type=bind", "source=/dev/null"]
        words.append(mount(path, *empty, "readonly"))
    return [*words, f"--workdir={_FOLDER}"]
