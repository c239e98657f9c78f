"""Customers, payments and refunds in Stripe."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from retinue import Auth, Context, tool
from retinue.core.net.service import Paging
from retinue.tools.services.api import Api, present, reads, receipt, required
from retinue.tools.support.records import dig, moment, record
from retinue.tools.support.types import Limit

_VERSION = "2026-12-16.endive"
_PAGING = Paging(
    "starting_after",
    items=lambda page: page["data"],
    cursor=lambda page: page["has_more"] and page["data"][-1]["id"],
)


class Stripe(Api):
    """Looks up customers and their payments in Stripe, and makes refunds once approved."""

    def __init__(
        self, *, api_key: str | None = None, base_url: str = "https://api.stripe.com/v1"
    ) -> None:
        auth = required(Auth.bearer("STRIPE_API_KEY"), api_key)
        super().__init__(base_url, auth, headers={"Stripe-Version": _VERSION})

    @reads
    async def stripe_customers(self, email: str | None = None, limit: Limit = 10) -> str:
        """List the newest customers, or those with exactly this email address."""
        empty = "Nothing was found. Stripe matches an address only in the same letter case."
        return await self._list("customers", _customer, limit, empty if email else "", email=email)

    @reads
    async def stripe_payments(self, customer: str | None = None, limit: Limit = 10) -> str:
        """List the newest payments and what was refunded, of everyone or of a customer's id."""
        expand = {"expand[]": "data.latest_charge"}
        return await self._list("payment_intents", _payment, limit, customer=customer, **expand)

    @reads
    async def stripe_invoices(
        self,
        customer: str | None = None,
        status: Literal["draft", "open", "paid", "uncollectible", "void"] | None = None,
        limit: Limit = 10,
    ) -> str:
        """List the newest invoices, of everyone or of a customer's id."""
        return await self._list("invoices", _invoice, limit, customer=customer, status=status)

    @reads
    async def stripe_subscriptions(self, customer: str | None = None, limit: Limit = 10) -> str:
        """List subscriptions, ended ones included, of everyone or of a customer's id."""
        return await self._list(
            "subscriptions", _subscription, limit, customer=customer, status="all"
        )

    # Not "idempotent": Stripe forgets a key after a day, and a turn may be resumed later than that.
    @tool(effect="destructive", send=True, echoes=True)
    async def stripe_refund(
        self,
        context: Context[Any],
        payment: Annotated[str, Field(pattern=r"^pi_\w+$")],
        amount: Annotated[int, Field(ge=1)] | None = None,
        reason: Literal["duplicate", "requested_by_customer"] | None = None,
    ) -> str:
        """Refund a payment. This cannot be undone.

        Args:
            amount: In the currency's smallest unit, such as cents. Without it, all that is left.
        """
        response = await self.service.request(
            "POST",
            "refunds",
            data=present(
                {"payment_intent": payment, "amount": amount and str(amount), "reason": reason}
            ),
            headers={"Idempotency-Key": context.idempotency_key},
        )
        refund = receipt(response)
        if not refund.keys() >= {"id", "currency"}:
            raise response.unreadable("It names no refund.")
        return record(
            refund["id"],
            amount=_money(refund, "amount"),
            status=refund.get("status"),
            reason=refund.get("failure_reason") or refund.get("pending_reason"),
        )

    async def _list(
        self, path: str, show: Callable[[Any], str], limit: int, empty: str = "", **query: Any
    ) -> str:
        asked = {"limit": min(limit, 100), **query}
        found = await self._collect(path, _PAGING, limit, asked)
        return found.listed(show, empty or "Nothing was found.")


def _money(item: dict[str, Any], path: str) -> str:
    amount = dig(item, path)
    return "" if amount is None else f"{amount} in the smallest unit of {item['currency'].upper()}"


def _unless_zero(item: dict[str, Any], path: str) -> str:
    return _money(item, path) if dig(item, path) else ""


def _customer(customer: dict[str, Any]) -> str:
    return record(
        customer["id"],
        name=customer.get("name"),
        email=customer.get("email"),
        since=moment(customer.get("created")),
    )


def _payment(payment: dict[str, Any]) -> str:
    return record(
        payment["id"],
        payment.get("description"),
        amount=_money(payment, "amount"),
        received=_money(payment, "amount_received"),
        still_to_capture=_unless_zero(payment, "amount_capturable"),
        refunded=_money(payment, "latest_charge.amount_refunded"),
        status=payment["status"],
        disputed=dig(payment, "latest_charge.disputed"),
        failure=dig(payment, "last_payment_error.message"),
        customer=payment.get("customer"),
        made=moment(payment.get("created")),
    )


def _invoice(invoice: dict[str, Any]) -> str:
    return record(
        invoice["id"],
        number=invoice.get("number"),
        total=_money(invoice, "total"),
        due=_money(invoice, "amount_due"),
        paid=_money(invoice, "amount_paid"),
        remaining=_money(invoice, "amount_remaining"),
        credited_since=_unless_zero(invoice, "post_payment_credit_notes_amount"),
        due_on=moment(invoice.get("due_date")),
        status=invoice.get("status"),
        customer=invoice.get("customer"),
        url=invoice.get("hosted_invoice_url"),
    )


def _subscription(subscription: dict[str, Any]) -> str:
    items = subscription["items"]["data"]
    return record(
        subscription["id"],
        status=subscription["status"],
        customer=subscription.get("customer"),
        prices=[_price(item["price"]) for item in items],
        has_more_items=subscription["items"].get("has_more"),
        discounted=bool(subscription.get("discounts")),
        quantities=dig(items, "quantity"),
        period_ends=[moment(item.get("current_period_end")) for item in items],
        cancels_then=subscription.get("cancel_at_period_end"),
        cancels_on=moment(subscription.get("cancel_at")),
        ended=moment(subscription.get("ended_at")),
        # Its status stays "active" meanwhile.
        collection_paused=bool(subscription.get("pause_collection")),
    )


def _price(price: dict[str, Any]) -> str:
    """A price that is tiered, or a fraction of the smallest unit, has no `unit_amount`."""
    amount = _money(price, "unit_amount") or _money(price, "unit_amount_decimal") or "tiered"
    if not (period := price.get("recurring")):
        return amount
    return f"{amount} every {period.get('interval_count', 1)} {period['interval']}"
