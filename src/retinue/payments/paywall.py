"""`Paywall`: ASGI middleware that charges for requests.

A payment counts as spent only once its answer has been delivered whole. A stream or JSON-RPC
answers 200 even when the work fails, so the app says how it ended in `scope["retinue.outcome"]`.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from msgspec import structs
from x402.http import constants as headers
from x402.http import utils as codec
from x402.schemas import PaymentRequired, PaymentRequirements, SettleResponse
from x402.schemas.v1 import PaymentRequiredV1, PaymentRequirementsV1

from retinue import Agent, LimitExceeded, OutcomeUnknown, StoreError, User
from retinue._support.asgi_body import read_request_body
from retinue.core.net.guard import USER, App, Receive, Scope, Send, respond
from retinue.core.stores import Store
from retinue.core.text import digest, encode_json
from retinue.payments import wire
from retinue.payments.account import Account, Payment
from retinue.payments.collector import Collector, Declined, Ending, Paid, Sale
from retinue.payments.facilitator import Facilitator
from retinue.payments.node import Node
from retinue.payments.prices import Prices, Unpriced, named_message

logger = logging.getLogger("retinue.payments")

MAX_BODY_BYTES = 16 * 2**20
SILENCE_SECONDS = 30
OUTCOME = "retinue.outcome"
_POLICY_VIOLATION = 1008
_PAYMENT_HEADERS = (headers.PAYMENT_SIGNATURE_HEADER, headers.X_PAYMENT_HEADER)

Message = MutableMapping[str, Any]


class Paywall:
    """ASGI middleware that charges for requests over x402.

    It settles the payment before the app sees the request, since a turn cannot be taken back.
    Behind the server's authentication, callers need their token too. Without that, a payer becomes
    the user `x402:<address>`.

    Args:
        store: Where payments are recorded. Processes that share it accept each one once.
        price: From a request's scope and POST body to its price. The default is for a `Server`.
        facilitator: Instead of the URL in `prices`, for one that needs `auth`.
        key: As for `Account`.
        only_priced: Refuses what has no price, for an app that is not otherwise open to all.
    """

    def __init__(
        self,
        app: App,
        prices: Prices,
        store: Store | str,
        *,
        price: Callable[[Scope, bytes], int] | None = None,
        facilitator: Facilitator | None = None,
        key: str | bytes | None = None,
        only_priced: bool = False,
        max_body: int = MAX_BODY_BYTES,
    ) -> None:
        self.app = app
        self._prices = prices
        self._price = price or prices.for_server
        self._has_own_price = price is not None
        self._only_priced = only_priced
        self._max_body = max_body
        node = Node(prices.asset.network, prices.rpc) if prices.rpc else None
        facilitator = facilitator or Facilitator(prices.facilitator)
        self._collector = Collector(Account(store, key=key), facilitator, node)
        if isinstance(served := getattr(app, "agents", None), Mapping):
            # It stands in front of a whole `Server`, which does not know of it.
            self.check_agents(served.values())

    def check_agents(self, agents: Iterable[Agent]) -> None:
        """Refuse a price for what is not served. `Server` and `mcp_app` call this."""
        if self._price == self._prices.for_server:
            self._prices.check(agents)
        elif self._price == self._prices.for_mcp:
            # There, an agent's price holds for every call, whatever the agent is named.
            structs.replace(self._prices, agents={}).check(agents)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        user: User | None = scope.get(USER)
        if scope["type"] == "lifespan" or (user and set(user.roles) & set(self._prices.free_for)):
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            await self._http(scope, receive, send)
        elif not (self._only_priced or self._price(scope, b"")):
            await self.app(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": _POLICY_VIOLATION})

    async def _http(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = b""
        try:
            if scope["method"] == "POST":
                body = await read_request_body(receive, self._max_body, SILENCE_SECONDS)
                receive = _replaying(body, receive)
            amount = self._price(scope, body)
            if self._only_priced and not amount:
                raise Unpriced("Nothing is for sale here.")
            message = self._named_message(scope, body) if amount and body else None
        except ConnectionError:
            # The client has gone, so there is nobody to answer.
            pass
        except TimeoutError:
            await respond(send, 408, "too_slow", "The body stopped arriving.")
        except LimitExceeded as error:
            await respond(send, 413, "too_large", str(error))
        except Unpriced as error:
            await respond(send, 404, "not_found", str(error))
        except (ValueError, RecursionError):
            await respond(send, 400, "invalid_request", "The body must be a JSON object.")
        else:
            if amount:
                await self._sell(scope, receive, send, body, amount, message)
            else:
                await self.app(scope, receive, send)

    def _named_message(self, scope: Scope, body: bytes) -> bytes | None:
        # Other apps have OpenAI's route too, and may run a request again whatever its key.
        if self._has_own_price and "/v1/agents/" not in scope["path"]:
            return None
        return named_message(scope, body)

    async def _sell(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        body: bytes,
        amount: int,
        message: bytes | None,
    ) -> None:
        given = {name.decode("latin-1").upper(): value for name, value in scope["headers"]}
        host = given.get("HOST", b"").decode("latin-1")
        url = f"{scope.get('scheme', 'http')}://{host}{scope['path']}"
        offers = wire.offers_for(self._prices.asset, amount, self._prices.pay_to, url)
        user: User | None = scope.get(USER)
        # A settled authorisation is public, so without a token only the same body may reuse it.
        request = digest(scope["method"], scope["path"], amount, user.key if user else body)
        header = next((given[name] for name in _PAYMENT_HEADERS if name in given), None)
        try:
            offer, authorisation = _taken_up(header, offers)
            sale = Sale(
                request,
                content=digest(message or body),
                has_id=message is not None,
                resource=f"{scope['method']} {url}",
                principal=user.id if user else None,
                offer=offer,
                authorisation=authorisation,
            )
            paid = await self._collector.take(sale)
        except Declined as reason:
            await _quote(send, offers, str(reason))
        except (OutcomeUnknown, StoreError) as error:
            logger.warning("A payment could not be taken. %s", error)
            advice = "The payment could not be taken now. Send the same one again."
            await respond(send, 503, "unavailable", advice)
        else:
            # Whoever has paid for a tool needs the server's right to call it.
            rights = ("tools",) if scope["path"].endswith("/calls") else ()
            user = user or User(f"x402:{paid.payment.payer}", rights)
            await self._serve({**scope, USER: user}, receive, send, paid, offer)

    async def _serve(
        self, scope: Scope, receive: Receive, send: Send, paid: Paid, offer: wire.Offer
    ) -> None:
        # The server must not take a message that comes again for a wish to regenerate.
        outcome = {"resent": paid.is_again}
        status = 0
        is_recorded = False

        async def record(ending: Ending, detail: str) -> None:
            nonlocal is_recorded
            if not is_recorded:
                is_recorded = True
                await asyncio.shield(self._collector.finish(paid, ending, detail))

        async def send_with_receipt(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), _receipt(paid.payment, offer)]
            # Recorded before it is sent, since the buyer may come back as soon as it sees the end.
            if status >= 400:
                await record("failed", f"Answered {status}.")
            elif outcome.get("failed"):
                await record("failed", "The work failed.")
            elif message["type"] != "http.response.start" and not message.get("more_body"):
                await record(
                    "repeat" if outcome.get("repeat") else "delivered", f"Answered {status}."
                )
            await send(message)

        try:
            await self.app({**scope, OUTCOME: outcome}, receive, send_with_receipt)
        except Exception:
            await record("failed", "The app failed.")
            raise
        finally:
            has_begun = status and not outcome.get("failed")
            await record("lost" if has_begun else "failed", "No whole answer was sent.")


def _taken_up(
    header: bytes | None, offers: Sequence[wire.Offer]
) -> tuple[wire.Offer, dict[str, Any] | None]:
    """Our own offer of the buyer's version. What the buyer says that it accepted is not used."""
    if header is None:
        return offers[0], None
    try:
        payload = codec.decode_payment_signature_header(header.decode())
    except (ValueError, AttributeError, RecursionError):
        raise Declined("invalid_payload") from None
    for offer in offers:
        if offer.requirements.network == payload.get_network():
            return offer, payload.payload
    raise Declined("invalid_network")


async def _quote(send: Send, offers: Sequence[wire.Offer], reason: str) -> None:
    """Version 2 reads the header, and version 1 the body."""
    asked = [offer.requirements for offer in offers]
    current = [each for each in asked if isinstance(each, PaymentRequirements)]
    older = [each for each in asked if isinstance(each, PaymentRequirementsV1)]
    quote = PaymentRequired(error=reason, resource=offers[0].resource, accepts=current)
    header = _header(headers.PAYMENT_REQUIRED_HEADER, codec.encode_payment_required_header(quote))
    body = wire.plain(PaymentRequiredV1(error=reason, accepts=older) if older else quote)
    sent = [header, _header("Content-Type", "application/json")]
    await send({"type": "http.response.start", "status": 402, "headers": sent})
    await send({"type": "http.response.body", "body": encode_json(body)})


def _receipt(payment: Payment, offer: wire.Offer) -> tuple[bytes, bytes]:
    asked = offer.requirements
    receipt = SettleResponse(
        success=True, payer=payment.payer, transaction=payment.transaction, network=asked.network
    )
    is_old = isinstance(asked, PaymentRequirementsV1)
    name = headers.X_PAYMENT_RESPONSE_HEADER if is_old else headers.PAYMENT_RESPONSE_HEADER
    return _header(name, codec.encode_payment_response_header(receipt))


def _header(name: str, value: str) -> tuple[bytes, bytes]:
    return name.lower().encode(), value.encode()


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
