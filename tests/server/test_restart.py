import asyncio
import re
import shutil
import sys
from contextlib import aclosing
from functools import partial
from pathlib import Path

from retinue import Agent, Records
from retinue.core.stores import open_store
from retinue.testing import ScriptedModel
from tests.server import shop
from tests.server.shop import effects
from tests.server.support import Site, at, until


async def last_text(site, conversation):
    return (await site.admin.get(at(conversation)))["messages"][-1]["text"]


async def test_with_no_set_up_it_prints_a_link_with_a_token(processes):
    site = await processes.serve(token="")
    token = re.search(r"/#token=(\S{32})$", site.process.greeting)[1]
    assert await site.nobody.get("/health") == {"status": "ok"}
    assert (await site.nobody.request("GET", "/v1/models")).status == 401
    reply = await site.nobody.ok(
        "POST", at("c", "/turns"), {"text": "Hi"}, headers={"authorization": f"Bearer {token}"}
    )
    assert reply["text"] == "You said: Hi"


async def test_sigterm_lets_running_turns_finish(processes, tmp_path):
    site = await processes.serve()
    assert "token" not in site.process.greeting
    turn = asyncio.create_task(site.admin.chat("c", 'ship {"parcel": "p", "wait": "go"}'))
    await until(lambda: effects(tmp_path))
    site.process.terminate()

    async def is_draining():
        return (await site.nobody.request("GET", "/ready")).status == 503

    await until(is_draining)
    assert (await site.admin.request("POST", at("d", "/turns"), {"text": "Hi"})).status == 503
    (tmp_path / "go").touch()
    assert (await turn)["text"] == "Result: Shipped p"
    assert await site.process.wait() == 0


async def test_what_outlasts_the_drain_is_finished_by_the_next_start(serve, tmp_path):
    site = await serve()
    async with site.admin.socket() as socket:
        await socket.ask("chat", conversation="c", text='look {"wait": "go"}')
        await socket.ask("chat", conversation="c", text="Queued")
        request = site.admin.request("POST", at("c", "/turns"), {"text": "Last", "id": "m"})
        waiting = asyncio.create_task(request)

        async def all_accepted():
            return "retinue_open_turns 3.0" in await site.admin.get("/metrics")

        await until(all_accepted)
        await until(lambda: effects(tmp_path))
        await site.server.drain()
    assert (await waiting).code == "unavailable"
    (tmp_path / "go").touch()
    site = await serve()
    await site.admin.chat("c", "Last", id="m")
    messages = (await site.admin.get(at("c")))["messages"]
    answers = [m["text"] for m in messages if m["role"] == "assistant" and m["text"]]
    assert answers == ["Result: Seen", "You said: Queued", "You said: Last"]


async def test_after_a_crash_turns_resume_by_themselves(
    processes, serve, sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_STORE", sqlite_url)
    site = await processes.serve(target="tests.server.shop:hasty")
    async with site.admin.socket() as socket:
        await socket.ask("chat", conversation="reads", id="m", text='look {"wait": "go"}')
        seq = (await socket.through("tool_called"))[-1]["seq"]
        await socket.ask("chat", conversation="writes", text='ship {"parcel": "p", "wait": "go"}')
        await until(lambda: len(effects(tmp_path)) == 2)
        site.process.kill()
    (tmp_path / "go").touch()
    site = await serve()
    async with site.admin.socket() as socket:
        await socket.ask("subscribe", conversation="reads", after=seq)
        assert (await socket.next())["type"] == "snapshot"
    archive = Agent(name="shop", store=sqlite_url).conversations

    async def none_running():
        return not await archive.latest(status="running")

    await until(none_running)
    assert await last_text(site, "reads") == "Result: Seen"
    [row] = await site.admin.get("/v1/pending")
    assert (row["conversation"], row["item"]["kind"]) == ("writes", "unknown_outcome")
    assert sum(line.startswith("ship") for line in effects(tmp_path)) == 1


async def answers(site, conversation):
    found = await site.admin.request("GET", at(conversation))
    messages = found.body.get("messages", ())
    return [m["text"] for m in messages if m["role"] == "assistant" and m["text"]]


async def test_what_was_acknowledged_survives_a_kill(
    processes, serve, sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_STORE", sqlite_url)
    site = await processes.serve(target="tests.server.shop:hasty")
    [item] = (await site.admin.chat("c", 'refund {"cents": 9000}'))["pending"]
    async with site.admin.socket() as socket:
        await socket.ask("chat", conversation="c", text='look {"wait": "go"}')
        await until(lambda: effects(tmp_path))
        await socket.ask("decide", conversation="c", item=item["id"], verdict="approve")
        await socket.ask("call", conversation="c", tool="refund", arguments={"cents": 1})
        for number in range(30):
            await socket.ask("chat", conversation="c", text=f"say {number}")
        site.process.kill()
    (tmp_path / "go").touch()
    site = await serve()
    await site.admin.chat("c", "say Last")
    assert (await answers(site, "c"))[-31:] == [*map(str, range(30)), "Last"]
    refunds = [line for line in effects(tmp_path) if line.startswith("refund")]
    assert refunds == ["refund 9000", "refund 1"]


async def test_jobs_that_format_1_parked_are_done_once_and_in_order(serve, tmp_path):
    shutil.copy(Path(__file__).with_name("format-1-parked.db"), tmp_path / "parked.db")
    url = f"sqlite:///{tmp_path / 'parked.db'}"
    for _ in range(2):
        site = await serve(store=url)
        assert (await site.admin.chat("c", "Third", id="third"))["text"] == "You said: Third"
        assert await answers(site, "c") == [f"You said: {t}" for t in ("First", "Second", "Third")]
        assert await until(partial(answers, site, "d")) == ["Result: Wired"]
        await site.server.drain()
    parked = Records(open_store(url), "retinue.server.parked/shop")
    assert [record async for record in parked.scan()] == []


async def test_a_decision_that_a_stop_cut_short_is_finished_and_not_made_again(serve, tmp_path):
    site = await serve(shop.make(ScriptedModel(shop.obey, lambda _: asyncio.Event().wait())))
    [item] = (await site.admin.chat("c", 'refund {"cents": 9000}'))["pending"]
    decision = (at("c", f"/pending/{item['id']}"), {"verdict": "approve", "id": "d"})
    deciding = asyncio.create_task(site.admin.request("POST", *decision))
    await until(lambda: site.server.agents["shop"].setup.model.requests[1:])
    await site.server.drain()
    assert (await deciding).code == "unavailable"
    site = await serve()
    assert (await site.admin.ok("POST", *decision))["text"] == "Result: Refunded 9000"
    assert effects(tmp_path) == ["refund 9000"]


MOUNTED = """
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from retinue._support.listening import listen
from retinue.server import Server
from tests.server import shop

server, listener = Server(shop.hasty(), token="admin-token"), listen("127.0.0.1", 0)
app = Starlette(routes=[Mount("/agents", server)], lifespan=server.lifespan)
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
"""


async def test_a_mounted_server_that_an_open_stream_keeps_from_draining_loses_nothing(
    processes, session, serve, sqlite_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("SHOP_STORE", sqlite_url)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", MOUNTED, stdout=-1)
    processes.started.append(process)
    site = Site(session, f"http://127.0.0.1:{int(await process.stdout.readline())}/agents")
    async with aclosing(site.admin.events("GET", at("c", "/events"))) as stream:
        await anext(stream)
        async with site.admin.socket() as socket:
            await socket.ask("chat", conversation="c", text='look {"wait": "go"}')
            for number in range(30):
                await socket.ask("chat", conversation="c", text=f"say {number}")
            process.terminate()
            async for _ in socket.connection:
                pass
        # Uvicorn waits for the stream, until whatever runs it loses patience.
        process.kill()
        await process.wait()
    (tmp_path / "go").touch()
    site = await serve()
    await site.admin.chat("c", "say Last")
    assert await answers(site, "c") == ["Result: Seen", *map(str, range(30)), "Last"]
