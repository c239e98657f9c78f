"""A paywall charges once, and only for an answer that was delivered."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress

import httpx
import pytest
from msgspec import structs
from x402.schemas import SettleResponse, VerifyResponse

from retinue import Agent, ConfigurationError, ContentFiltered, ToolError, User, tool
from retinue.mcp import mcp_app
from retinue.payments import Asset, Paywall, Prices, wire
from retinue.server import Server
from retinue.testing import ScriptedModel
from tests.payments.support import records

ASSET = Asset("eip155:8453", "0x" + "2" * 40, name="USD Coin", version="2")
PRICES = Prices(ASSET, "0x" + "1" * 40, "http://localhost", {"shop": 700})
TURNS = "/v1/agents/shop/conversations/c/turns"
PROTOCOLS = ["json", "events", "a2a", "a2a stream", "ag-ui", "ai-sdk", "openai", "openai stream"]


def payment():
    message = {"from": "0x" + "3" * 40, "to": PRICES.pay_to, "value": "700", "validAfter": "0"}
    message |= {"validBefore": "9999999999", "nonce": "0x" + os.urandom(32).hex()}
    offer = wire.offers_for(ASSET, 700, PRICES.pay_to)[0]
    return offer.header({"authorization": message, "signature": "0x00"})


class Shop:
    """An agent behind a paywall, and a facilitator that first gives each of `receipts`."""

    def __init__(self, store):
        self.store = store
        self.settled, self.receipts, self.answers = set(), [], []
        self.model = ScriptedModel(then=lambda _: self.answers.pop() if self.answers else "Hello.")
        self.is_valid = True

    def paywall(self, app, **options):
        return Paywall(app, PRICES, self.store, facilitator=self, **options)

    async def verify(self, offer, authorisation):
        return VerifyResponse(is_valid=self.is_valid)

    async def settle(self, offer, authorisation):
        self.settled.add(authorisation["authorization"]["nonce"])
        receipt = {"success": True, "transaction": "0x" + "ab" * 32, "network": ASSET.network}
        return SettleResponse(**receipt | (self.receipts.pop(0) if self.receipts else {}))

    async def send(self, protocol, id, headers):
        """Envelopes get a new id each time, as clients give them."""
        headers, fresh = dict(headers), os.urandom(4).hex()
        said = {"role": "user", "content": "Hi"}
        if protocol in ("json", "events"):
            path, body = TURNS, {"text": "Hi", "id": id}
            headers["Accept"] = "text/event-stream" if protocol == "events" else "*/*"
        elif protocol.startswith("a2a"):
            method = "SendMessage" if protocol == "a2a" else "SendStreamingMessage"
            message = {"messageId": id, "role": "ROLE_USER", "parts": [{"text": "Hi"}]}
            path = "/v1/agents/shop/a2a"
            body = {"jsonrpc": "2.0", "id": fresh, "method": method, "params": {"message": message}}
            headers["A2A-Version"] = "1.0"
        elif protocol == "ag-ui":
            path = "/v1/agents/shop/ag-ui"
            body = {"threadId": "t", "runId": fresh, "messages": [{"id": id, **said}]}
        elif protocol == "ai-sdk":
            path, parts = "/v1/agents/shop/ai-sdk", [{"type": "text", "text": "Hi"}]
            body = {"id": "t", "messages": [{"id": id, "role": "user", "parts": parts}]}
        else:
            path = "/v1/chat/completions"
            body = {"model": "shop", "stream": protocol != "openai", "messages": [said]}
            headers["Idempotency-Key"] = id
        return await self.http.post(path, json=body, headers=headers)


def client_of(app):
    headers = {"Authorization": "Bearer ann"}
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    return httpx.AsyncClient(transport=transport, base_url="http://localhost", headers=headers)


@pytest.fixture
async def shop(sqlite_url):
    shop = Shop(sqlite_url)
    agent = Agent(shop.model, name="shop")
    shop.server = Server(agent, store=sqlite_url, auth=User, wrappers=[shop.paywall])
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(shop.server.lifespan())
        shop.http = await stack.enter_async_context(client_of(shop.server))
        yield shop


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_message_that_is_sent_again_is_paid_once(shop, protocol):
    paid = payment()
    for headers in (paid, paid, {}, payment(), paid):
        assert "Hello." in (await shop.send(protocol, "one", headers)).text
    assert (len(shop.settled), len(shop.model.requests)) == (1, 1)
    for id, headers in [("two", paid), ("one", {"Authorization": "Bearer bob"})]:
        assert (await shop.send(protocol, id, headers)).status_code == 402


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_failed_turn_leaves_its_payment_good(shop, protocol):
    paid, shop.answers = payment(), [ContentFiltered("Stopped.")]
    assert "Hello." not in (await shop.send(protocol, "one", paid)).text
    assert "Hello." in (await shop.send(protocol, "two", paid)).text
    for id in ("one", "three"):
        assert (await shop.send(protocol, id, paid)).status_code == 402
    assert [each.outcome for each in await records(shop.store)] == ["delivered"]


@pytest.mark.parametrize("protocol", ["ai-sdk", "ag-ui"])
async def test_each_regenerated_answer_is_paid_for(shop, protocol):
    await shop.send(protocol, "one", payment())
    said = {"id": "one", "role": "user", "content": "Hi", "parts": []}
    for count in 2, 3:
        body = {"id": "t", "threadId": "t", "runId": str(count), "messages": [said]}
        body |= {"trigger": "regenerate-message"}
        body |= {"forwardedProps": {"count": count}} if protocol == "ag-ui" else {}
        path = f"/v1/agents/shop/{protocol}"
        assert (await shop.http.post(path, json=body)).status_code == 402
        assert "Hello." in (await shop.http.post(path, json=body, headers=payment())).text
        assert (len(shop.settled), len(shop.model.requests)) == (count, count)


async def test_loading_a_thread_is_free(shop):
    await shop.send("ag-ui", "one", payment())
    body = {"threadId": "t", "runId": "r", "messages": []}
    assert "Hello." in (await shop.http.post("/v1/agents/shop/ag-ui", json=body)).text


async def test_sending_twice_at_once_gets_no_second_quote(shop):
    answers = await asyncio.gather(*(shop.send("json", "one", payment()) for _ in range(4)))
    assert {answer.status_code for answer in answers} <= {200, 503}
    assert (len(shop.settled), len(shop.model.requests)) == (1, 1)


@pytest.mark.parametrize("reason", ["settlement_pending", "unexpected_settle_error"])
async def test_a_settlement_that_may_yet_happen_gets_no_new_quote(shop, reason):
    refusal = {"error_reason": "invalid_exact_evm_nonce_already_used", "transaction": ""}
    shop.receipts = [{"success": False, "error_reason": reason}, {"success": False, **refusal}]
    statuses = [(await shop.send("json", "one", payment())).status_code for _ in range(3)]
    assert (statuses, len(shop.settled)) == ([503, 503, 200], 1)


async def test_a_refused_settlement_makes_way_for_another_payment(shop):
    shop.receipts = [{"success": False, "error_reason": "insufficient_funds", "transaction": ""}]
    statuses = [(await shop.send("json", "one", payment())).status_code for _ in range(2)]
    assert (statuses, len(shop.settled)) == ([402, 200], 2)


async def test_a_walk_in_resends_for_free_only_with_a_valid_signature(shop):
    async with client_of(shop.paywall(shop.server.api, only_priced=True)) as shop.http:
        attempts = (payment(), {}, payment())
        statuses = [(await shop.send("json", "one", each)).status_code for each in attempts]
        shop.is_valid = False
        statuses.append((await shop.send("json", "one", payment())).status_code)
    assert (statuses, len(shop.settled)) == ([200, 402, 200, 402], 1)


@pytest.mark.parametrize(
    ("ending", "next_body", "status"),
    [("repeat", b"b", 200), ("crash", b"b", 200), ("cut", b"b", 402), ("cut", b"a", 200)],
)
async def test_how_any_apps_answer_ends(sqlite_url, ending, next_body, status):
    async def app(scope, receive, send):
        now = endings.pop() if endings else ""
        await send({"type": "http.response.start", "status": 200})
        scope["retinue.outcome"]["repeat"] = now == "repeat"
        if now == "crash":
            raise RuntimeError
        if now != "cut":
            await send({"type": "http.response.body", "body": b"ok"})

    async def as_ann(scope, receive, send):
        await paywall({**scope, "retinue.user": User("ann")}, receive, send)

    endings, paid = [ending], payment()
    paywall = Shop(sqlite_url).paywall(app, price=lambda scope, body: 700)
    async with client_of(as_ann) as http:
        # The test transport asserts that every response is whole.
        with suppress(AssertionError):
            await http.post("/", content=b"a", headers=paid)
        assert (await http.post("/", content=next_body, headers=paid)).status_code == status


async def test_a_call_that_fails_over_mcp_leaves_its_payment_good(sqlite_url):
    from mcp import Client, MCPError
    from mcp.client.streamable_http import streamable_http_client

    from tests.mcp.support import serving

    @tool(effect="read")
    def total(order: str) -> int:
        if order != "A":
            raise ToolError("No such order.")
        return 12

    shop = Shop(sqlite_url)
    wrappers = [lambda app: shop.paywall(app, price=PRICES.for_mcp)]
    async with (
        serving(mcp_app([total], token="ann", wrappers=wrappers)) as url,
        httpx.AsyncClient(headers={"Authorization": "Bearer ann", **payment()}) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        assert (await client.call_tool("total", {"order": "B"})).is_error
        with pytest.raises(MCPError, match="no tool"):
            await client.call_tool("other")
        assert (await client.call_tool("total", {"order": "A"})).content[0].text == "12"
    assert [(each.outcome, each.tries) for each in await records(sqlite_url)] == [("delivered", 3)]


@pytest.mark.parametrize(
    ("serve", "misspelt"),
    [
        (Server, {"agents": {"shoop": 700}}),
        (Server, {"tools": {"totl": 30}}),
        (mcp_app, {"tools": {"totl": 30}}),
    ],
)
def test_a_price_for_what_is_not_served_is_refused(sqlite_url, serve, misspelt):
    prices = structs.replace(PRICES, **misspelt)
    price = prices.for_mcp if serve is mcp_app else None
    wrappers = [lambda app: Paywall(app, prices, sqlite_url, price=price), lambda app: app]
    with pytest.raises(ConfigurationError, match="is not served"):
        serve(Agent(ScriptedModel(), name="shop"), token="secret", wrappers=wrappers)


def test_a_paywall_in_front_of_a_server_checks_its_prices_too(sqlite_url):
    server = Server(Agent(ScriptedModel(), name="store"), store=sqlite_url)
    with pytest.raises(ConfigurationError, match="is not served"):
        Paywall(server, PRICES, sqlite_url)
