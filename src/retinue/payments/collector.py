"""Takes a buyer's payment for a request, in whichever process the request arrives.

A payment buys one delivered answer. It stays good while none has been delivered, and a message that
was paid for is not paid for again when it is resent. A buyer is asked for a new payment only if
the last one is known to be spent, or known not to have moved any money.
"""

import hmac
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct
from x402.schemas import SettleResponse

from retinue import OutcomeUnknown, Records, RetinueError
from retinue.core.text import digest, encode_json
from retinue.payments import wire
from retinue.payments.account import Account, Payment
from retinue.payments.facilitator import Facilitator
from retinue.payments.node import Node, NodeError
from retinue.payments.terms import is_address, plain_name

MAX_TRIES = 3
_BUSY_SECONDS = 300
_ABANDONED_SECONDS = 3_600
# A little less than the week for which the server remembers a message's id.
_RESEND_SECONDS = 7 * 86_400 - 3_600
_NONCE = re.compile(r"0x[0-9a-fA-F]{64}")
_NUMBERS = ("value", "validAfter", "validBefore")
_REFUSALS = ("invalid_", "insufficient_", "unsupported_")

Ending = Literal["delivered", "repeat", "failed", "lost"]


class Declined(RetinueError):
    """A payment was not taken, so the buyer may make another. The text is an x402 error code."""


@dataclass(frozen=True)
class Sale:
    """A request that has a price.

    Attributes:
        request: A digest of what another try with the same payment must have in common with it.
        content: A digest of what it asks.
        has_id: It names its message, so the server runs it once however often it is sent.
        principal: The id of the user, unless the payer is all that is known of the caller.
        offer: The price, in the buyer's version of x402.
        authorisation: The signed payment that came with it, if any.
    """

    request: str
    content: str
    has_id: bool
    resource: str
    principal: str | None
    offer: wire.Offer
    authorisation: dict[str, Any] | None

    @cached_property
    def message(self) -> str:
        """A digest of who asks what. Raises `Declined` if it does not say who asks."""
        signed = self.authorisation
        payer = "" if signed is None else _message_of(signed)["from"].lower()
        if not (self.principal or payer):
            raise Declined("payment_required")
        return digest(self.principal, self.principal or payer, self.request, self.content)


class Paid(Struct, frozen=True):
    """A request that may be served. `is_again` says that its payment has served it before."""

    payment: Payment
    is_again: bool


class Collector:
    """Verifies, records and settles, in that order."""

    def __init__(self, account: Account, facilitator: Facilitator, node: Node | None) -> None:
        self._account = account
        self._facilitator = facilitator
        self._node = node
        self._busy = Records(account.store, "payments/busy")
        self._messages = Records(account.store, "payments/messages")

    async def take(self, sale: Sale) -> Paid:
        """Find or settle the payment for a request. Call `finish` once it has been answered."""
        message, authorisation = sale.message, sale.authorisation
        if not sale.has_id:
            return await self._take_given(sale)
        async with self._alone(message, OutcomeUnknown("The message is being paid for.")):
            earlier = await self._payment_for(message)
            if earlier is None:
                return await self._take_given(sale)
            if not sale.principal and authorisation and not _is_same(earlier, authorisation):
                # Only a valid signature shows that a caller without a token is the same payer.
                await self._verify(sale.offer, authorisation)
            if earlier.outcome in ("serving", "delivered"):
                return Paid(earlier, is_again=True)
            async with self._alone(earlier.id, OutcomeUnknown("The payment is in use.")):
                if (earlier := await self._payment_for(message)) is None:
                    raise OutcomeUnknown("The payment has just been used for another message.")
                return await self._begin_serving(earlier, sale, is_new=False)

    async def finish(self, paid: Paid, ending: Ending, detail: str) -> None:
        """Record how a request has ended."""
        payment = paid.payment
        if payment.outcome == "delivered":
            if ending == "delivered":
                # The app has worked anew for a resend, so later ones are not free.
                await self._account.amend(payment, message="")
        elif ending != "repeat":
            await self._account.amend(payment, outcome=ending, detail=detail)
        elif paid.is_again:
            await self._account.amend(payment, outcome="delivered", detail=detail)
        else:
            detail = "It repeated an earlier request, so this payment has bought nothing yet."
            changes = {"message": "", "tries": payment.tries - 1}
            await self._account.amend(payment, outcome="failed", detail=detail, **changes)

    async def _payment_for(self, message: str) -> Payment | None:
        """The payment that was made for a message, if it still covers that message."""
        record = await self._messages.get(message)
        payment = await self._account.get(record.value) if record else None
        if payment is None or payment.message != message:
            return None
        covers = payment.outcome in ("serving", "delivered") or payment.tries < MAX_TRIES
        return payment if covers else None

    async def _take_given(self, sale: Sale) -> Paid:
        offer, authorisation = sale.offer, sale.authorisation
        if authorisation is None:
            raise Declined("payment_required")
        terms, signed = offer.terms, _message_of(authorisation)
        if (signed["to"].lower(), int(signed["value"])) != (terms.payee, terms.amount):
            raise Declined("payment_does_not_match_the_price")
        payer = signed["from"].lower()
        id = digest("received", terms.network, terms.asset, payer, signed["nonce"].lower())
        async with self._alone(id, Declined("payment_already_used")):
            payment = await self._account.get(id)
            is_new = payment is None
            if payment is None:
                payment = Payment(
                    id=id,
                    direction="received",
                    status="authorised",
                    terms=terms,
                    payer=payer,
                    resource=sale.resource,
                    principal=sale.principal,
                    request=sale.request,
                    message=sale.message,
                    quote=offer.quote,
                    authorisation=authorisation,
                    block=await self._verify(offer, authorisation),
                )
                await self._account.reserve(id)
                payment = await self._account.add(payment)
            elif not (_is_same(payment, authorisation) and _is_unspent(payment, sale)):
                raise Declined("payment_already_used")
            if sale.has_id:
                await self._messages.put(sale.message, id, ttl=_RESEND_SECONDS)
            return await self._begin_serving(payment, sale, is_new=is_new)

    async def _begin_serving(self, payment: Payment, sale: Sale, *, is_new: bool) -> Paid:
        is_again = payment.tries > 0 and payment.message == sale.message
        if not is_new:
            payment = await self._account.look_up(payment, self._node)
        if payment.status != "settled":
            payment = await self._settle(payment, sale, is_new=is_new)
        changes = {"message": sale.message, "tries": payment.tries + 1, "detail": ""}
        return Paid(await self._account.amend(payment, outcome="serving", **changes), is_again)

    @asynccontextmanager
    async def _alone(self, key: str, if_taken: RetinueError) -> AsyncIterator[None]:
        if not await self._busy.claim(key, ttl=_BUSY_SECONDS):
            raise if_taken
        try:
            yield
        finally:
            await self._busy.delete(key)

    async def _verify(self, offer: wire.Offer, authorisation: dict[str, Any]) -> int:
        """Returns the chain's height, where there is a node to ask."""
        verdict = await self._facilitator.verify(offer, authorisation)
        if not verdict.is_valid:
            raise Declined(plain_name(verdict.invalid_reason))
        with suppress(NodeError):
            return (await self._node.latest())[0] if self._node else 0
        return 0

    async def _settle(self, payment: Payment, sale: Sale, *, is_new: bool) -> Payment:
        # A facilitator also refuses an authorisation that an earlier attempt has settled. So after
        # an attempt with no clear end, a refusal counts only if the chain has been asked too.
        believes_refusal = is_new or payment.outcome == "failed" or self._node is not None
        payment = await self._account.amend(payment, outcome="", message=sale.message)
        try:
            receipt = await self._facilitator.settle(sale.offer, payment.authorisation)
        except OutcomeUnknown as error:
            reason, detail = "", str(error)
        else:
            if receipt.success:
                changes = {"status": "settled", "transaction": receipt.transaction, "detail": ""}
                return await self._account.amend(payment, **changes)
            said = plain_name(receipt.error_reason)
            reason = said if believes_refusal and _is_refusal(receipt) else ""
            detail = f"The facilitator says: {said}."
        payment = await self._account.look_up(payment, self._node, detail=detail)
        if payment.status == "settled":
            return payment
        if reason or payment.status == "expired":
            await self._account.amend(payment, outcome="failed", message="")
            raise Declined(reason or "payment_expired")
        raise OutcomeUnknown(detail)


def _is_refusal(receipt: SettleResponse) -> bool:
    """Whether a failed settlement surely moved no money. A pending or unknown one may yet."""
    reason = receipt.error_reason or ""
    was_reverted = reason.endswith("transaction_failed") and bool(receipt.transaction)
    return was_reverted or (reason.startswith(_REFUSALS) and not receipt.transaction)


def _is_same(payment: Payment, authorisation: dict[str, Any]) -> bool:
    return hmac.compare_digest(encode_json(payment.authorisation), encode_json(authorisation))


def _is_unspent(payment: Payment, sale: Sale) -> bool:
    if payment.request != sale.request or payment.tries >= MAX_TRIES:
        return False
    is_stale = payment.updated_at < time.time() - _ABANDONED_SECONDS
    if payment.outcome == "lost" or (payment.outcome == "serving" and is_stale):
        # The work may have been done, so the payment cannot go to another question.
        return payment.message == sale.message
    return payment.outcome in ("", "failed")


def _message_of(authorisation: dict[str, Any]) -> dict[str, str]:
    message = authorisation.get("authorization")
    if (
        authorisation.keys() == {"authorization", "signature"}
        and isinstance(message, dict)
        and all(isinstance(value, str) for value in message.values())
        and is_address(message.get("from"))
        and is_address(message.get("to"))
        and _NONCE.fullmatch(message.get("nonce", ""))
        and all(wire.DIGITS.fullmatch(message.get(name, "")) for name in _NUMBERS)
    ):
        return message
    raise Declined("invalid_payload")
