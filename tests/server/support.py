"""Servers to test against, and clients for them."""

import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp

from retinue._support.listening import listen
from retinue.server.running import Uvicorn

USERS = {
    "alice": {"token": "alice-token"},
    "bob": {"token": "bob-token"},
    "mallory": {"token": "mallory-token", "roles": ["tools", "metrics"]},
    "sam": {"token": "sam-token", "roles": ["approve"]},
    "olga": {"token": "olga-token", "roles": ["operate"]},
}


def at(conversation, tail="", agent="shop"):
    return f"/v1/agents/{agent}/conversations/{conversation}{tail}"


async def until(condition, seconds=90):
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(0.05)


class Result(NamedTuple):
    status: int
    body: object

    @property
    def code(self):
        return self.body["error"]["code"]


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, type, **fields):
        await self.connection.send_json({"type": type, **fields})

    async def next(self):
        return await self.connection.receive_json(timeout=90)

    async def through(self, *types):
        """The frames up to and including the first of any of these types."""
        frames = [await self.next()]
        while frames[-1]["type"] not in types:
            frames.append(await self.next())
        return frames

    async def ask(self, type, **fields):
        await self.send(type, **fields)
        return (await self.through("ok", "error"))[-1]


class Client:
    def __init__(self, session, url, user):
        self.session, self.url = session, url
        self.token = f"{user}-token"
        self.headers = {"authorization": f"Bearer {self.token}"}

    async def request(self, method, path, json=None, headers=None, data=None, **query):
        headers = {**self.headers, **(headers or {})}
        options = {"json": json, "data": data, "headers": headers, "params": query}
        async with self.session.request(method, self.url + path, **options) as response:
            is_json = response.content_type == "application/json"
            return Result(response.status, await (response.json() if is_json else response.text()))

    async def ok(self, method, path, json=None, **options):
        result = await self.request(method, path, json, **options)
        assert result.status in (200, 204), result
        return result.body

    async def get(self, path, **options):
        return await self.ok("GET", path, **options)

    async def chat(self, conversation, text, **fields):
        return await self.ok("POST", at(conversation, "/turns"), {"text": text, **fields})

    async def events(self, method, path, body=None, headers=None):
        headers = {**self.headers, "accept": "text/event-stream", **(headers or {})}
        async with self.session.request(method, self.url + path, json=body, headers=headers) as got:
            assert got.status == 200, await got.text()
            async for line in got.content:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:])

    @asynccontextmanager
    async def socket(self):
        url = f"{self.url}/v1/ws"
        async with self.session.ws_connect(url, headers=self.headers, max_msg_size=0) as connection:
            socket = Socket(connection)
            socket.hello = await socket.next()
            yield socket


class Site:
    """A running server. `site.alice` is a client with Alice's token."""

    def __init__(self, session, url, server=None, process=None):
        self.session, self.url, self.server, self.process = session, url, server, process

    def __getattr__(self, user):
        return Client(self.session, self.url, user)


@asynccontextmanager
async def running(server, session, app=None, port=0):
    listener = listen("127.0.0.1", port)
    runner, stop = Uvicorn(server), asyncio.Event()
    # Its own loop would notice only ten times a second that it should stop.
    runner.main_loop = stop.wait
    runner.config.app = app or server
    task = asyncio.create_task(runner.serve([listener]))
    try:
        yield Site(session, f"http://127.0.0.1:{listener.getsockname()[1]}", server)
    finally:
        stop.set()
        await task


def new_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


class Processes:
    """Runs `retinue` commands, and ends those that are left."""

    def __init__(self, session):
        self.session = session
        self.started = []

    async def start(self, *arguments, token="admin-token"):
        command = [sys.executable, "-m", "retinue", *map(str, arguments)]
        env = {**os.environ, "RETINUE_TOKEN": token}
        process = await asyncio.create_subprocess_exec(*command, env=env, stdout=-1)
        self.started.append(process)
        process.greeting = (await process.stdout.readline()).decode()
        assert process.greeting
        return process

    async def serve(self, *arguments, target="tests.server.shop:agent", **options):
        process = await self.start("serve", target, "--port", 0, *arguments, **options)
        url = re.search(r"http://[\d.:]+", process.greeting)[0]
        return Site(self.session, url, process=process)

    async def close(self):
        for process in self.started:
            if process.returncode is None:
                process.kill()
            await process.communicate()
