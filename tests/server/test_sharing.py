"""No user takes the memory or the time that the others need."""

import asyncio
import json
import random
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from retinue import Agent, ConfigurationError, User
from retinue.server import ServerLimits, Users, sharing
from retinue.server.errors import Refusal
from retinue.server.sharing import SMALL_BYTES, ByteBudget, ReadPacer
from retinue.testing import ScriptedModel
from tests.server.support import at, until

ALICE, BOB = User("alice"), User("bob")
# More than the kernel buffers for a connection.
LARGE = "word " * 1_600_000


@asynccontextmanager
async def connection(client, line, *headers):
    """Has sent the head of a request, and reads only when it is told to."""
    raw = socket.socket()
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    raw.connect(("127.0.0.1", int(client.url.rpartition(":")[2])))
    reader, writer = await asyncio.open_connection(sock=raw)
    head = [f"{line} HTTP/1.1", "host: 127.0.0.1", f"authorization: Bearer {client.token}"]
    writer.write("\r\n".join([*head, *headers, "", ""]).encode())
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


def stalled_stream(client):
    return connection(client, f"GET {at('c', '/events')}?owner=alice")


@asynccontextmanager
async def stalled_socket(client):
    key = "sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA=="
    upgrade = ("upgrade: websocket", "connection: upgrade", "sec-websocket-version: 13", key)
    async with connection(client, "GET /v1/ws", *upgrade) as (reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        frame = b'{"type": "subscribe", "conversation": "c", "owner": "alice"}'
        # A final text frame, masked with zeros.
        writer.write(bytes([0x81, 0x80 | len(frame), 0, 0, 0, 0]) + frame)
        yield


async def site_with_a_large_answer(serve, **limits):
    site = await serve(Agent(ScriptedModel(LARGE, "Short"), name="shop"), limits=limits)
    await site.alice.chat("c", "Tell me everything")
    return site, site.server._hub.unsent


async def snapshot_for(client):
    async with client.socket() as follower:
        await follower.send("subscribe", conversation="c", owner="alice")
        return (await follower.through("snapshot"))[-1]


@pytest.mark.parametrize("stalled", [stalled_stream, stalled_socket])
async def test_followers_that_stall_hold_no_more_than_their_users_share(serve, stalled):
    site, unsent = await site_with_a_large_answer(serve, unsent_bytes_per_user=len(LARGE))
    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(stalled(site.sam))
        await until(lambda: unsent.held)
        # Sam's reads take turns, so this one ends after his snapshots have been made.
        await site.sam.get("/v1/me")
        assert (await snapshot_for(site.olga))["messages"][1]["text"] == LARGE
        await until(lambda: len(LARGE) < unsent.held < 2 * len(LARGE))
    await until(lambda: unsent.held == 0 and site.server._hub.connections.open == 0)


@pytest.mark.parametrize("stalled", [stalled_stream, stalled_socket])
async def test_a_follower_that_stalls_loses_its_room_to_one_that_waits(serve, stalled):
    site, unsent = await site_with_a_large_answer(serve, unsent_bytes=1, silence_seconds=2)
    async with stalled(site.sam):
        await until(lambda: unsent.held)
        await site.alice.chat("small", "Hello")
        assert (await anext(site.alice.events("GET", at("small", "/events"))))["messages"]
        assert (await snapshot_for(site.olga))["messages"][1]["text"] == LARGE


async def test_a_large_event_arrives_whole_between_keep_alives(serve):
    site, _ = await site_with_a_large_answer(serve, recheck_seconds=0.001)
    url, received = site.url + at("c", "/events"), b""
    async with site.session.get(url, headers=site.alice.headers) as response:
        while b"}\n\n" not in received:
            received += await response.content.readany()
    [data] = [line for line in received.split(b"\n") if line.startswith(b"data: ")]
    assert json.loads(data[6:])["messages"][1]["text"] == LARGE


@pytest.mark.parametrize("is_declared", [True, False])
async def test_a_users_unfinished_bodies_are_limited(serve, is_declared):
    site = await serve(limits={"unfinished_bytes_per_user": 1_000_000})
    unfinished, line = site.server._hub.unfinished, f"POST {at('c', '/turns')}"
    body = b'{"text": "Hello"}'.rjust(600_000)
    async with connection(site.alice, line, f"content-length: {len(body)}") as (reader, writer):
        writer.write(body[:-1])
        await until(lambda: unfinished.held >= len(body))
        header = f"content-length: {len(body)}" if is_declared else "transfer-encoding: chunked"
        async with connection(site.alice, line, header) as (refused, second):
            second.write(b"" if is_declared else b"%x\r\n%b" % (len(body), body))
            assert b" 429 " in await refused.readline()
        await site.alice.chat("short", "Hello")
        await site.bob.ok("POST", at("c", "/turns"), data=body)
        writer.write(body[-1:])
        assert b" 200 " in await reader.readline()
    assert unfinished.held == 0


async def test_a_budget_is_never_overdrawn_and_lets_everybody_through():
    rng, budget = random.Random(26), ByteBudget(10 * SMALL_BYTES, 6 * SMALL_BYTES)
    holding = []

    async def hold(user, size):
        async with budget.holding(user, size):
            holding.append((user, size))
            own = [each for holder, each in holding if holder == user]
            assert len(holding) == 1 or budget.held <= 10 * SMALL_BYTES
            assert len(own) == 1 or sum(own) <= 6 * SMALL_BYTES
            await asyncio.sleep(0)
            holding.remove((user, size))

    sizes = [rng.choice([2, 3, 5, 12]) * SMALL_BYTES for _ in range(100)]
    await asyncio.gather(*[hold(rng.choice([ALICE, BOB]), size) for size in sizes])
    assert budget.held == 0


async def test_a_user_who_has_read_for_long_waits_and_others_do_not(monkeypatch):
    monkeypatch.setattr(sharing, "_READING_BURST_SECONDS", 0.001)
    monkeypatch.setattr(sharing, "_LONGEST_WAIT_SECONDS", 0.01)
    pacer = ReadPacer(share=1e-6)

    async def read(user):
        async with pacer.reading(user):
            await asyncio.sleep(0.003)

    await read(ALICE)
    with pytest.raises(Refusal, match="reads take turns"):
        await read(ALICE)
    for user in (BOB, User("root", ("admin",)), User("root", ("admin",))):
        await read(user)


@pytest.mark.parametrize("type", ["pending", "branches", "schedules", "dead_letters"])
async def test_a_frame_that_reads_is_paced_like_its_request(type, serve, monkeypatch):
    monkeypatch.setattr(sharing, "_READING_BURST_SECONDS", 1e-9)
    monkeypatch.setattr(sharing, "_LONGEST_WAIT_SECONDS", 0.01)
    users = Users({"olga": {"token": "olga-token", "roles": ["operate"]}})
    olga = (await serve(limits={"reading_share": 1e-12}, auth=users)).olga
    await olga.chat("c", "Hello")
    fields = {} if type == "dead_letters" else {"conversation": "c"}
    async with olga.socket() as socket:
        assert (await socket.ask(type, **fields))["type"] == "ok"
        assert (await socket.ask(type, **fields))["error"]["code"] == "too_many"
        assert (await socket.ask("cancel", conversation="c"))["type"] == "ok"


async def test_reading_too_much_is_refused_but_writing_is_not(serve, monkeypatch):
    monkeypatch.setattr(sharing, "_READING_BURST_SECONDS", 1e-9)
    monkeypatch.setattr(sharing, "_LONGEST_WAIT_SECONDS", 0.01)
    site = await serve(limits={"reading_share": 1e-12})
    await site.alice.get("/v1/conversations")
    assert (await site.alice.request("GET", "/v1/conversations")).code == "too_many"
    await site.alice.chat("c", "Hello")
    assert await site.bob.get("/v1/conversations") == []
    with pytest.raises(ConfigurationError, match="reading_share"):
        ServerLimits(reading_share=0)
