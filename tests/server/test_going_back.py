"""Edit, regenerate, fork and branches over HTTP and WebSocket, and what a reload shows."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from msgspec import structs

from retinue import Agent, AuthenticationError, ModelError, StoreError, TextDelta
from retinue.coordination import Pipeline
from retinue.testing import ScriptedModel
from tests.server import shop
from tests.server.shop import effects
from tests.server.support import at

REFUND = 'refund {"cents": 5}'


async def texts(client, conversation="c"):
    messages = (await client.get(at(conversation)))["messages"]
    return [m["text"] for m in messages if m["text"] and m["role"] != "tool" and "kind" not in m]


def obey_the_last_line(request):
    """A group's member gets its task after the conversation so far."""
    *earlier, last = request.messages
    line = structs.replace(last, text=last.text.splitlines()[-1])
    return shop.obey(structs.replace(request, messages=[*earlier, line]))


def clerk():
    return Agent(ScriptedModel(then=obey_the_last_line), name="clerk", roles=[shop.Refunds])


SERVED = {
    "agent": shop.make,
    "pipeline": lambda: Pipeline([clerk()], name="shop"),
}


@pytest.mark.parametrize("served", SERVED)
async def test_going_back_repeats_no_write_and_keeps_what_was_left(serve, tmp_path, served):
    alice = (await serve(SERVED[served]())).alice
    await alice.chat("c", "Hello", id="m1")
    await alice.chat("c", REFUND, id="m2")
    first = await alice.get(at("c"))
    for _ in range(2):
        await alice.ok("POST", at("c", "/regenerate"), {"id": "again"})
    fork = await alice.ok("POST", at("c", "/fork"), {"at": "m2", "to": "other"})
    assert fork == {"agent": "shop", "owner": "alice", "tenant": "", "conversation": "other"}
    assert await texts(alice, "other") == ["Hello", "You said: Hello"]
    await alice.chat("other", REFUND)
    assert effects(tmp_path) == ["refund 5"]

    await alice.chat("c", "say Goodbye", id="m3", replaces="m2")
    assert await texts(alice) == ["Hello", "You said: Hello", "say Goodbye", "Goodbye"]
    oldest, _ = await alice.get(at("c", "/branches"))
    assert oldest["messages"] == first["messages"][-len(oldest["messages"]) :]
    assert all(message["id"] and message["time"] for message in first["messages"])


async def test_followers_are_told_where_to_cut(site):
    async with site.alice.socket() as socket:
        await socket.send("chat", conversation="c", id="m1", text="One")
        await socket.through("done")
        await socket.send("chat", conversation="c", id="m2", text="Two", replaces="m1")
        started = (await socket.through("started"))[-1]
        assert (started["message_id"], started["replaces"], started["text"]) == ("m2", "m1", "Two")
        await socket.through("done")
        await socket.send("regenerate", conversation="c", id="r")
        started = (await socket.through("started"))[-1]
        assert (started["id"], started["message_id"], started["replaces"]) == ("r", "m2", "m2")
        await socket.through("done")
        assert len((await socket.ask("branches", conversation="c"))["branches"]) == 2
        fork = (await socket.ask("fork", conversation="c"))["conversation"]
    assert await texts(site.alice, fork) == await texts(site.alice) == ["Two", "You said: Two"]


async def test_mistakes_are_refused_and_change_nothing(site):
    await site.alice.chat("c", "Hello", id="m1")
    before = await site.alice.get(at("c"))
    for tail, body, status in [
        ("/turns", {"text": "Hi", "replaces": "unknown"}, 404),
        ("/turns", {"text": "", "replaces": "m1"}, 400),
        ("/turns", {"text": "Hi", "replaces": before["messages"][-1]["id"]}, 404),
        ("/turns", {"text": "Hi", "replaces": "m1", "when_busy": "steer"}, 400),
        ("/regenerate", {"replaces": "unknown"}, 404),
        ("/fork", {"at": "unknown"}, 404),
        ("/fork", {"to": "c"}, 400),
    ]:
        assert (await site.alice.request("POST", at("c", tail), body)).status == status, body
    assert (await site.alice.request("POST", at("new", "/fork"), {})).status == 404
    for tail in ("/regenerate", "/fork"):
        assert (await site.admin.request("POST", at("c", tail), {}, owner="alice")).status == 403
    assert (await site.alice.get(at("c")))["messages"] == before["messages"]
    assert await site.admin.get("/v1/agents/shop/dead-letters") == []


@pytest.mark.parametrize(("level", "forks"), [("manual", "manual"), ("full", None)])
async def test_a_fork_keeps_a_restriction_and_no_waiver(site, level, forks):
    await site.alice.chat("c", "Hello")
    await site.admin.ok("PUT", at("c", "/autonomy"), {"level": level}, owner="alice")
    await site.alice.ok("POST", at("c", "/fork"), {"to": "other"})
    assert (await site.alice.get(at("other")))["autonomy"] == forks


async def test_an_outage_leaves_no_fork_without_its_restriction(site, monkeypatch):
    await site.alice.chat("c", "Hello")
    await site.alice.ok("PUT", at("c", "/autonomy"), {"level": "manual"})
    with monkeypatch.context() as patch:
        outage = AsyncMock(side_effect=StoreError("The store is down."))
        patch.setattr(type(site.server.agents["shop"].store), "write_record", outage)
        assert (await site.alice.request("POST", at("c", "/fork"), {"to": "other"})).status == 503
    await site.alice.ok("POST", at("c", "/fork"), {"to": "other"})
    assert (await site.alice.get(at("other")))["autonomy"] == "manual"


async def test_a_fork_loosens_nothing_and_leaves_an_existing_conversation_alone(site):
    for conversation in ("c", "taken"):
        await site.alice.chat(conversation, "Hello")
    await site.alice.ok("PUT", at("c", "/autonomy"), {"level": "supervised"})
    await site.admin.ok("PUT", at("other", "/autonomy"), {"level": "manual"}, owner="alice")
    for target, status, level in [("other", 200, "manual"), ("taken", 400, None)]:
        assert (await site.alice.request("POST", at("c", "/fork"), {"to": target})).status == status
        assert (await site.alice.get(at(target)))["autonomy"] == level


async def test_stopped_text_is_there_after_a_reload(serve):
    class Stalls(ScriptedModel):
        async def complete(self, request, sink=None):
            sink(TextDelta("Once upon"))
            await asyncio.Future()

    site = await serve(Agent(Stalls(), name="shop"))
    async with site.alice.socket() as socket:
        await socket.send("chat", conversation="c", text="A story")
        await socket.through("text_delta")
        await socket.send("cancel", conversation="c")
        await socket.through("failed")
    last = (await site.alice.get(at("c")))["messages"][-1]
    assert (last["text"], last["cut"]) == ("Once upon", True)


@pytest.mark.parametrize(
    ("error", "is_shown"),
    [
        (ModelError("zanzibar"), True),
        (AuthenticationError("zanzibar"), False),
        (KeyError("zanzibar"), False),
    ],
)
async def test_a_reload_gives_the_reason_for_a_failure_and_no_more_than_the_turn_did(
    serve, error, is_shown
):
    site = await serve(Agent(ScriptedModel(error), name="shop"))
    failed = await site.alice.request("POST", at("c", "/turns"), {"text": "Hi", "id": "m"})
    reason = (await site.alice.get(at("c")))["failures"]["m"]["message"]
    assert ("zanzibar" in reason) == ("zanzibar" in str(failed.body)) == is_shown


async def test_a_title_and_metadata_are_kept_and_told(site):
    await site.alice.chat("c", "Hello")
    async with site.alice.socket() as socket:
        await socket.ask("subscribe", conversation="c")
        await socket.through("snapshot")
        await site.alice.ok("PATCH", at("c"), {"title": "Greetings", "metadata": {"pinned": True}})
        assert (await socket.next())["title"] == "Greetings"
        await socket.ask("describe", conversation="c", title="Hi")
    snapshot = await site.alice.get(at("c"))
    assert (snapshot["title"], snapshot["metadata"]) == ("Hi", {"pinned": True})
    assert (await site.sam.request("PATCH", at("c"), {"title": "x"}, owner="alice")).status == 403


@pytest.mark.parametrize("depth", [0, 1, 3])
async def test_a_receipt_says_that_a_call_did_not_run_again(serve, depth):
    member = clerk()
    for level in range(1, depth):
        member = Pipeline([member], name=f"level{level}")
    site = await serve(Pipeline([member], name="shop") if depth else shop.make())
    await site.alice.chat("c", REFUND)
    await site.alice.ok("POST", at("c", "/regenerate"), {})
    [receipt] = await site.alice.get(at("c", "/receipts"))
    assert (receipt["tool"], receipt["status"], len(receipt["path"])) == (
        "refund",
        "recalled",
        depth,
    )
