"""JSON lines on standard input and output, for programs."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Struct

from retinue._support.runtime import in_thread, settle_threadsafe
from retinue.channels.platform import take
from retinue.core.channels import Button, File, Inbox, Incoming, Outgoing, Part, Place, Traits
from retinue.core.text import encode_json


class Line(Struct, forbid_unknown_fields=True):
    """One line of input."""

    text: str = ""
    id: str | int | None = None
    sender: str = "local"
    thread: str = ""
    files: tuple[File, ...] = ()


class JSONLines:
    """Reads a message from each line until the input ends, and writes a line for each answer."""

    # A program expects an answer to each of its lines.
    traits = Traits(steers=False)

    def __init__(
        self, input: BinaryIO | None = None, output: BinaryIO | None = None, *, name: str = "cli"
    ) -> None:
        self.name = name
        self._input = input
        self._output = output or sys.stdout.buffer
        self._writing = threading.Lock()

    async def listen(self, inbox: Inbox) -> None:
        if self._input is None:
            # Not `sys.stdin` itself, whose lock a waiting thread would hold at exit.
            self._input = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
        while line := await _read_line(self._input):
            if line.strip():
                await take(inbox, line, _parse)

    def render(
        self, markdown: str, buttons: tuple[Button, ...], files: tuple[File, ...]
    ) -> list[Part]:
        return [Part(markdown, buttons=buttons, files=files)]

    async def send(self, outgoing: Outgoing) -> str:
        place, part = outgoing.place, outgoing.part
        line = {"id": outgoing.id, "to": place.chat, "thread": place.thread, "text": part.text}
        more = {"reply_to": place.details.get("id"), "buttons": part.buttons, "files": part.files}
        await in_thread(self._write, encode_json(line | more))
        return outgoing.id

    def _write(self, line: bytes) -> None:
        with self._writing:
            self._output.write(line + b"\n")
            self._output.flush()


async def _read_line(file: BinaryIO) -> bytes:
    """In a daemon thread, since the pool's would keep the process alive until a line came."""
    line: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def read() -> None:
        try:
            settle_threadsafe(line, file.readline())
        except (OSError, ValueError):
            settle_threadsafe(line, b"")

    threading.Thread(target=read, name="retinue-lines", daemon=True).start()
    return await line


def _parse(data: bytes) -> Iterator[Incoming]:
    line = msgspec.convert(json.loads(data), Line)
    if any(file.source for file in line.files):
        raise ValueError("Give a file's content as `data`, in Base64.")
    id = os.urandom(16).hex() if line.id is None else str(line.id)
    place = Place(line.sender, line.thread, details={"id": id})
    yield Incoming(id, line.sender, place, line.text, line.files)
