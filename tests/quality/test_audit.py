import asyncio

import pytest

from retinue import Agent, Records, ToolError, User, tool
from retinue.core.stores.sqlite import SQLiteStore
from retinue.quality import AuditLog, ChainBroken, Policy, deny
from retinue.testing import ScriptedModel, call


@tool(approval=True)
def refund(email: str) -> str:
    return "Refunded."


@tool
def wipe() -> str:
    return "Gone."


async def test_calls_and_decisions_of_a_child_are_recorded_once(durable_url):
    audit = AuditLog(durable_url, key="k")
    model = ScriptedModel(call("wipe"), call("refund", email="ann@mail.test"), "Done.")
    child = Agent(model, name="clerk", tools=[refund, wipe])
    lead = ScriptedModel(call("clerk", task="Go"), "Done.")
    agent = Agent(
        lead, children=[child], store=durable_url, capabilities=[audit, Policy(deny("wipe"))]
    )
    conversation = agent.conversation("c")
    reply = await conversation.chat("Go", user="ann")
    await conversation.approve(reply.pending[0].id, by="sam")
    await conversation.delete()
    entries = [entry async for entry in audit.entries() if entry["agent"] == "clerk"]
    events = "requested failed requested waiting decided started finished"
    assert [entry["event"] for entry in entries] == events.split()
    assert "Denied by policy" in entries[1]["reason"]
    assert (entries[4]["by"], entries[4]["user"], entries[4]["conversation"]) == ("sam", "ann", "c")
    assert entries[5]["arguments"] == {"email": "[EMAIL]"}
    await audit.verify()
    await agent.close()


async def test_a_start_is_logged_before_the_call_runs():
    async def peek() -> str:
        return [entry["event"] async for entry in AuditLog(agent.store).entries()][-1]

    agent = Agent(tools=[peek], capabilities=["security:audit"])
    assert (await agent.conversation().call("peek")).text == "started"


async def test_writers_with_their_own_connections_make_one_chain(sqlite_url):
    stores = [SQLiteStore(sqlite_url) for _ in range(3)]
    agents = [Agent(tools=[wipe], capabilities=[AuditLog(store)]) for store in stores]
    await asyncio.gather(*[agent.conversation().call("wipe") for agent in agents * 7])
    assert len([entry async for entry in AuditLog(stores[0]).entries()]) == 21 * 3
    await AuditLog(stores[0]).verify()
    for store in stores:
        await store.close()


@pytest.mark.parametrize("change", ["edit", "remove", "swap", "cut", "erase", "rebuild"])
async def test_tampering_shows(change):
    agent = Agent(tools=[wipe], capabilities=[AuditLog(key="k")])
    audit, records = AuditLog(agent.store, key="k"), Records(agent.store, "audit/default")
    for _ in range(3):
        await agent.conversation().call("wipe")
    seal = await audit.verify()
    *blocks, head = [record async for record in records.scan()]
    if change == "edit":
        text = blocks[1].value["entries"].replace("wipe", "look")
        await records.put(blocks[1].key, {**blocks[1].value, "entries": text})
    elif change == "swap":
        await records.put(blocks[1].key, blocks[2].value)
        await records.put(blocks[2].key, blocks[1].value)
    else:
        for record in {"remove": blocks[1:2], "cut": blocks[-1:]}.get(change, [*blocks, head]):
            await records.delete(record.key)
    if change == "rebuild":
        forger = Agent(tools=[wipe], store=agent.store, capabilities=[AuditLog(key="guess")])
        await forger.conversation().call("wipe")
    with pytest.raises(ChainBroken):
        await audit.verify(seal if change == "erase" else None)


@pytest.mark.parametrize("change", ["edit", "remove"])
async def test_tampering_with_a_users_details_shows(change):
    agent = Agent(tools=[wipe], capabilities=[AuditLog(key="k")])
    await agent.conversation().call("wipe", user="ann")
    records = Records(agent.store, "audit/default")
    first = await anext(records.scan("details/"))
    if change == "edit":
        await records.put(first.key, first.value.replace("ann", "bob"))
    else:
        await records.delete(first.key)
    with pytest.raises(ChainBroken, match="details of block 1"):
        await AuditLog(agent.store, key="k").verify()


@pytest.mark.parametrize("erasable", [True, False])
async def test_an_erasure_leaves_outlines_and_every_earlier_seal(erasable):
    agent = Agent(tools=[wipe], capabilities=[AuditLog(key="k", erasable=erasable)])
    ann, audit = User("ann", tenant="acme"), AuditLog(agent.store, key="k")
    for user in (ann, "ann"):
        await agent.conversation().call("wipe", user=user)
    seal = await audit.verify()
    await audit.erase(agent.store, ann)
    await audit.verify(seal)
    entries = [entry async for entry in audit.entries()]
    assert [entry["user"] for entry in entries[3:6]] == ["ann"] * 3
    if erasable:
        assert entries[0].keys() == {"at", "event", "tool", "agent", "erased"}
        assert entries[-1]["event"] == "erased"
    stored = [record.value async for record in Records(agent.store, "audit/default").scan()]
    assert ("acme" in str(stored)) != erasable


@pytest.mark.parametrize(("fails", "ending"), [(True, "failed"), (False, "finished")])
async def test_a_background_call_is_logged_as_ended_only_when_it_has(tmp_path, fails, ending):
    @tool(background=True)
    def export() -> str:
        """Export the orders."""
        if fails:
            raise ToolError("The disk is full.")
        return "Exported."

    url = f"sqlite:///{tmp_path}/audit.db"
    log, model = AuditLog(url), ScriptedModel(call("export"), then="Noted.")
    agent = Agent(model, name="shop", tools=[export], capabilities=[log], store=url)
    async with agent.running() as runner:
        await agent.conversation("ann").chat("Export them.")
        await runner.idle()
    own = [entry["event"] async for entry in log.entries() if entry["agent"] == "shop"]
    assert own == ["requested", ending]
