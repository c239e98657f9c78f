"""Real PostgreSQL and Temporal, with servers and workers as processes."""

import asyncio
import json
import signal
import socket
import subprocess
import uuid
from collections import Counter
from unittest.mock import AsyncMock

import asyncpg
import pytest
from temporalio.client import Client

from retinue import ConfigurationError, Records
from retinue.core.stores.postgres import PostgresStore
from retinue.server import Library, Server, Temporal, Worker
from retinue.server.cluster.relay import Database, Receiver, RemoteSink, Sender
from retinue.server.turns.address import Address
from retinue.server.turns.feed import Feed
from retinue.server.turns.frames import Frame
from tests.server import shop
from tests.server.shop import effects
from tests.server.support import at, until
from tests.server.test_erasure import NAME, USERS, WORD, has, raw
from tests.server.test_following import follow, sees_every_kind_of_turn
from tests.server.test_outcome import ai_sdk

pytestmark = pytest.mark.program("temporal")


@pytest.fixture(scope="module")
def temporal_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = f"temporal server start-dev --ip 127.0.0.1 --port {port} --headless --log-level never"
    with subprocess.Popen(command.split(), stdout=subprocess.DEVNULL) as process:
        yield port
        process.kill()


@pytest.fixture
async def temporal(temporal_port):
    temporal = Temporal(f"127.0.0.1:{temporal_port}", queue=uuid.uuid4().hex)

    async def is_up():
        try:
            return await (await Client.connect(temporal.address)).count_workflows() is not None
        except Exception:
            return False

    await until(is_up)
    return temporal


@pytest.fixture
async def start_worker(temporal, postgres_url):
    """Starts a worker in this process, and gives the function that stops it."""
    stoppers = []

    def start():
        told = asyncio.Event()
        store = PostgresStore(postgres_url, hold_seconds=3)
        worker = Worker(shop.make(), temporal, store=store, drain_seconds=0)
        working = asyncio.create_task(worker.run(told))

        async def stop():
            told.set()
            await working

        stoppers.append(stop)
        return stop

    yield start
    for stop in stoppers:
        await stop()


def test_a_cluster_needs_postgres(sqlite_url):
    with pytest.raises(ConfigurationError, match="PostgreSQL"):
        Server(shop.make(), store=sqlite_url, temporal=Temporal("127.0.0.1:1"))


async def test_a_worker_closes_its_library(temporal, postgres_url, monkeypatch):
    library, told = Library(), asyncio.Event()
    monkeypatch.setattr(library, "close", AsyncMock(wraps=library.close))
    await Worker(shop.make(), temporal, store=postgres_url, library=library).run(told, told.set)
    library.close.assert_awaited_once()


async def test_any_replica_serves_any_client(temporal, postgres_url, serve, start_worker, tmp_path):
    one, two = [await serve(store=postgres_url, temporal=temporal) for _ in range(2)]
    stop_worker = start_worker()
    await one.nobody.get("/ready")
    async with one.alice.socket() as socket:
        await socket.ask("chat", conversation="c", id="m", text='look {"wait": "go"}')
        seq = (await socket.through("tool_called"))[-1]["seq"]

    await stop_worker()
    start_worker()
    (tmp_path / "go").touch()
    async with two.alice.socket() as socket:
        await socket.ask("subscribe", conversation="c", after=seq)
        frames = await socket.through("done", "failed")
        assert [frame["seq"] for frame in frames] == list(range(seq + 1, seq + 1 + len(frames)))
        assert (frames[-1]["id"], frames[-1]["reply"]["text"]) == ("m", "Result: Seen")

        refund = 'refund {"cents": 9000}'
        replies = await asyncio.gather(*[s.alice.chat("c", refund, id="r") for s in (one, two)])
        assert replies[0] == replies[1]
        path = at("c", f"/pending/{replies[0]['pending'][0]['id']}")
        await one.sam.ok("POST", path, {"verdict": "approve"}, owner="alice")
        assert effects(tmp_path).count("refund 9000") == 1

        await socket.ask("chat", conversation="c", text='look {"wait": "never"}')
        await socket.through("tool_called")
        assert (await one.alice.ok("POST", at("c", "/cancel")))["cancelled"]
        assert (await socket.through("failed"))[-1]["error"]["code"] == "cancelled"

        assert (await one.alice.chat("c", "hurry {}"))["pending"]
        await socket.through("done")
        assert "nobody approved it in time" in (await socket.through("done"))[-1]["reply"]["text"]

    await one.alice.ok("DELETE", at("c"))
    assert (await two.alice.request("GET", at("c"))).code == "not_found"
    client = await temporal.connect()
    histories = [h async for h in client.list_workflows().map_histories()]
    stored = b"".join(event.SerializeToString() for h in histories for event in h.events)
    assert b"shop" in stored
    assert b"alice" not in stored and b"refund" not in stored.lower()
    assert await traces(postgres_url, "alice", "refund") == []


async def traces(url, *words):
    """The tables in which any of these words occurs."""
    db = await asyncpg.connect(url)
    tables = await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = {table: str([*map(tuple, await db.fetch(f"TABLE {table}"))]) for (table,) in tables}
    await db.close()
    return [table for table, text in rows.items() if any(word in text for word in words)]


async def test_a_deletion_from_outside_leaves_no_frame_and_nobody_waiting(
    temporal, postgres_url, serve, start_worker, monkeypatch
):
    monkeypatch.setattr("retinue.server.cluster.relay._SWEEP_SECONDS", 1)
    site = await serve(store=postgres_url, temporal=temporal)
    stop_worker = start_worker()
    await site.alice.chat("c", "A secret")
    await stop_worker()
    queued = asyncio.create_task(site.alice.request("POST", at("c", "/turns"), {"text": "Later"}))
    await until(lambda: traces(postgres_url, "Later"))
    await site.server.agents["shop"].conversations.delete("user:alice/c")
    assert (await queued).code == "cancelled"
    start_worker()

    async def is_clean():
        return not await traces(postgres_url, "alice", "secret", "Later")

    await until(is_clean)


async def test_a_turn_outlives_an_outage_of_the_database(
    temporal, postgres_url, serve, start_worker, tmp_path, caplog
):
    site = await serve(store=postgres_url, temporal=temporal)
    start_worker()
    turn = asyncio.create_task(site.alice.chat("c", 'ship {"parcel": "p", "wait": "go"}'))
    await until(lambda: effects(tmp_path))
    server, _, name = postgres_url.rpartition("/")
    admin = await asyncpg.connect(f"{server}/postgres")
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await admin.execute(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = $1", name
    )
    (tmp_path / "go").touch()
    assert (await site.nobody.request("GET", "/ready")).status == 503
    assert (await site.alice.request("POST", at("d", "/turns"), {"text": "Hi"})).status == 503
    await until(lambda: "Completing activity as failed" in caplog.text)
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    await admin.close()
    assert [item["kind"] for item in (await turn)["pending"]] == ["unknown_outcome"]
    assert len(effects(tmp_path)) == 1


async def test_a_worker_that_lost_its_turn_cannot_garble_its_successors(postgres_url):
    database = Database(postgres_url)
    await database.open()
    sender, feed = Sender(database), Feed(Address("shop", "alice", "c"), 10_000, 0)
    paused, successor = RemoteSink(sender, feed.name, 1), RemoteSink(sender, feed.name, 2)
    for number, sink in enumerate((paused, successor, paused, successor)):
        sink.publish(
            Frame("started" if number < 2 else "text_delta", "job", b'{"number":%d}' % number)
        )
        await sink.flush()
    paused.publish(Frame("started", "earlier job", b'{"number":-1}'))
    await paused.flush()
    paused.publish(Frame("done", "earlier job", b'{"number":4}'))
    successor.publish(Frame("text_delta", "job", b'{"number":5}'))
    await paused.flush()
    await successor.flush()
    await Receiver(database, None).catch_up([feed])
    await database.close()
    frames = await feed.read(feed.last - 5)
    assert [json.loads(frame.data)["number"] for frame in frames] == [0, 1, 3, 4, 5]
    assert feed.running.job == "job"


@pytest.mark.timeout(400)
async def test_200_conversations_outlive_a_killed_and_a_paused_worker(
    temporal, postgres_url, processes, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_STORE", postgres_url)
    options = ("--temporal", temporal.address, "--temporal-heartbeat", 3)
    options += ("--temporal-queue", temporal.queue)

    def start_worker(turns):
        return processes.start("worker", "tests.server.shop:hasty", *options, "--turns", turns)

    *sites, killed, paused = await asyncio.gather(
        *[processes.serve("--store", postgres_url, *options) for _ in range(2)],
        start_worker(60),
        start_worker(60),
    )

    async def converse(number):
        first, second = sites[number % 2].admin, sites[1 - number % 2].admin
        parcel = json.dumps({"parcel": f"p{number}", "wait": "go"})
        text = f"ship {parcel}" if number % 4 < 2 else 'look {"wait": "go"}'
        reply = await first.chat(f"c{number}", text, id="m")
        assert await second.chat(f"c{number}", text, id="m") == reply
        assert (await second.chat(f"c{number}", "Thanks"))["text"] == "You said: Thanks"
        return reply

    def calls_by(worker):
        return [line.split() for line in effects(tmp_path) if line.endswith(f" {worker.pid}")]

    conversing = asyncio.gather(*[converse(number) for number in range(200)])
    await until(lambda: len(calls_by(killed)) >= 40 and len(calls_by(paused)) >= 40)
    killed.kill()
    paused.send_signal(signal.SIGSTOP)
    (tmp_path / "go").touch()
    successor = await start_worker(200)
    stalled = {subject for tool, subject, _ in calls_by(paused) if tool == "look"}
    # It wakes only when Temporal has given up on it, and another has taken its turns.
    await until(lambda: stalled & {subject for _, subject, _ in calls_by(successor)}, 200)
    paused.send_signal(signal.SIGCONT)
    replies = await conversing

    shipped = Counter(line.split()[1] for line in effects(tmp_path) if line.startswith("ship"))
    assert set(shipped.values()) == {1}
    unknown = set()
    for number, reply in enumerate(replies):
        if number % 4 >= 2:
            assert reply["text"] == "Result: Seen"
        elif reply["pending"]:
            assert [item["kind"] for item in reply["pending"]] == ["unknown_outcome"]
            unknown.add(f"p{number}")
        else:
            assert (reply["text"], shipped[f"p{number}"]) == (f"Result: Shipped p{number}", 1)
    assert {subject for tool, subject, _ in calls_by(killed) if tool == "ship"} <= unknown
    inbox = await sites[0].admin.get("/v1/pending")
    assert {row["item"]["arguments"]["parcel"] for row in inbox} == unknown
    assert await sites[1].admin.get("/v1/conversations", status="running") == []


async def test_a_follower_sees_every_kind_of_turn(temporal, postgres_url, serve, start_worker):
    one, two = [await serve(store=postgres_url, temporal=temporal) for _ in range(2)]
    start_worker()
    application = shop.make(store=PostgresStore(postgres_url))
    async with two.alice.socket() as socket:
        # Both servers see the application's turns, and only one may publish them.
        await follow(socket)
        await sees_every_kind_of_turn(one, application.conversation("user:alice/c"))
    await application.close()
    frames = [frame async for frame in one.alice.events("POST", at("d", "/turns"), {"text": "Hi"})]
    assert (frames[0]["type"], frames[-1]["type"]) == ("started", "done")


async def test_a_job_that_format_1_left_waiting_is_done(temporal, postgres_url, start_worker):
    agent = shop.make(store=PostgresStore(postgres_url))
    conversation = agent.conversation("user:alice/c")
    address = {"agent": "shop", "owner": "alice", "conversation": "c"}
    job = {"address": address, "user": {"id": "alice"}, "id": "m", "remembered": True}
    jobs = Records(agent.store, "retinue.server.jobs")
    await jobs.put("ticket", {**job, "action": {"type": "chat", "text": "Hi"}})
    name = conversation.key.namespace
    workflow = await (await temporal.connect()).start_workflow(
        "retinue.conversation",
        {"agent": "shop", "id": name, "heartbeat_seconds": 10},
        id=f"{temporal.queue}/{name}",
        task_queue=temporal.task_queue("shop"),
        start_signal="enqueue",
        start_signal_args=["ticket"],
    )
    start_worker()
    await workflow.result()
    assert (await conversation.reply_to("m")).text == "You said: Hi"
    assert await jobs.get("ticket") is None
    await agent.close()


async def test_a_chat_is_resumed_on_another_replica(
    temporal, postgres_url, serve, start_worker, tmp_path
):
    one, two = [await serve(store=postgres_url, temporal=temporal) for _ in range(2)]
    start_worker()
    path, body, _ = ai_sdk('look {"wait": "go"}')
    sending = asyncio.create_task(one.alice.ok("POST", path, body))
    await until(lambda: effects(tmp_path))
    async with two.session.get(f"{two.url}{path}/c/stream", headers=two.alice.headers) as resumed:
        begun = await resumed.content.readuntil(b"tool-input-available")
        (tmp_path / "go").touch()
        assert (begun + await resumed.content.read()).decode() == await sending


async def test_an_erasure_takes_the_users_frames_too(
    serve, temporal, postgres_url, start_worker, tmp_path
):
    site = await serve(store=postgres_url, temporal=temporal, auth=USERS)
    start_worker()
    await site.quill.chat("c", WORD)
    assert has(await raw(postgres_url, tmp_path), '"type":"started"')
    await site.boss.ok("DELETE", f"/v1/users/{NAME}")
    after = await raw(postgres_url, tmp_path)
    assert not has(after, NAME) and not has(after, WORD)
