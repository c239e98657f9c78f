"""From a seller's offers to a recorded authorisation: policy, caps, approval and the wallet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from yarl import URL

from retinue import Invocation, Turn
from retinue.core.text import digest
from retinue.core.turn import untrusted_sources
from retinue.core.wallets import Wallet
from retinue.payments import wire
from retinue.payments.account import Account, Authority, Payment
from retinue.payments.caps import Cap, CapReached, caps_of
from retinue.payments.consent import question, read_consent
from retinue.payments.node import Node, NodeError
from retinue.payments.policy import SpendingPolicy
from retinue.payments.terms import PaymentRefused, Terms


class Order(NamedTuple):
    """What a call is about to pay for. A transfer has no `url`."""

    id: str
    request: str
    method: str = ""
    url: URL | None = None

    @property
    def resource(self) -> str:
        """Without the query and the user, which may hold keys."""
        return f"{self.method} {self.url.origin()}{self.url.raw_path}" if self.url else ""


# No repr, since that of an application's own wallet may show its key.
@dataclass(repr=False)
class Mandate:
    """One call's right to pay. It must satisfy every policy: its agent's, and those above.

    Attributes:
        has_written: The call has sent a write, so it cannot be run again after an approval.
    """

    call: Invocation
    wallet: Wallet
    policies: Sequence[SpendingPolicy]
    nodes: Mapping[str, Node]
    account: Account
    has_written: bool = False

    def choose(self, order: Order, offers: Sequence[wire.Offer]) -> wire.Offer:
        """The first offer that the policies allow."""
        reasons: dict[str, None] = {}
        for offer in offers:
            try:
                for policy in self.policies:
                    policy.admit(offer.terms, order.url)
            except PaymentRefused as refusal:
                reasons[str(refusal)] = None
            else:
                return offer
        raise PaymentRefused(" ".join(list(reasons)[:3]))

    async def authorise(self, order: Order, offer: wire.Offer) -> Payment:
        """Sign, and record the signature. Raises `InputNeeded` if a person must approve first."""
        if self.call.turn.is_dry:
            raise PaymentRefused("This is a dry run.")
        if not self.account.store.durable:
            raise PaymentRefused(
                "The agent's store is in memory, where a crash would lose the caps and the record. "
                "Give it one such as store='sqlite:///agents.db'."
            )
        terms, conversation = offer.terms, self.call.turn.root.key
        caps = [
            cap
            for policy in self.policies
            for cap in caps_of(policy.name, policy.admit(terms), conversation)
        ]
        await self._check(order, terms, caps)
        approvers = await self._approvers(order, terms)
        try:
            block, _ = await self.nodes[terms.network].latest()
            await self.account.reserve(order.id, terms.amount, caps, conversation.id)
            asset = self.policies[-1].admit(terms).asset
            signed = await wire.authorise(self.wallet, offer, asset, order.id)
        except (PaymentRefused, NodeError) as error:
            await self.account.release(order.id, spent=False)
            raise PaymentRefused(str(error)) from None
        doubt = _doubt_prefix(order.resource, terms) + order.id
        await self.call.turn.root.records.put(doubt, self.call.context.idempotency_key)
        rules = tuple(policy.rules_for(terms) for policy in self.policies)
        payment = self._payment(
            order,
            id=order.id,
            status="authorised",
            terms=terms,
            authority=Authority(rules, approvers),
            quote=offer.quote,
            authorisation=signed,
            block=block,
        )
        return await self.account.add(payment)

    async def refuse(self, order: Order, offers: Sequence[wire.Offer], reason: str) -> None:
        """Record that nothing was signed."""
        id = digest(order.id, reason)
        quote = offers[0].quote if offers else {}
        refusal = self._payment(order, id=id, status="refused", detail=reason, quote=quote)
        await self.account.refuse(refusal)

    def _payment(self, order: Order, **fields: Any) -> Payment:
        """A payment with these fields, and with those that say who made it and what for."""
        context = self.call.context
        return Payment(
            payer=self.wallet.address.lower(),
            resource=order.resource,
            request=order.request,
            principal=context.user.id if context.user else None,
            agent=self.call.turn.agent.name,
            conversation=context.conversation_id,
            tool=self.call.tool.name,
            call=context.idempotency_key,
            **fields,
        )

    async def _check(self, order: Order, terms: Terms, caps: Sequence[Cap]) -> None:
        try:
            await self.account.check(order.id, terms.amount, caps)
        except CapReached:
            # Authorisations that have expired since still hold their amounts.
            await self.account.reconcile(self.nodes)
            await self.account.check(order.id, terms.amount, caps)

    async def _approvers(self, order: Order, terms: Terms) -> tuple[str, ...]:
        purpose = f" for {order.resource}" if order.url else ""
        shown = f"{terms}{purpose}"
        consent = read_consent(self.call, order.id)
        if consent.of_payment and consent.terms != shown:
            raise PaymentRefused(f"The price changed: {consent.terms} was approved, not {shown}.")
        doubts = await self._open_doubts(order, terms)
        if consent.of_payment:
            for key in doubts:
                await self.call.turn.root.records.delete(key)
            return tuple(dict.fromkeys(consent.of_call + consent.of_payment))
        allowances = [policy.admit(terms) for policy in self.policies]
        show, reasons = allowances[-1].asset.show, []
        thresholds = [each.approve_above for each in allowances if each.approve_above is not None]
        if thresholds and terms.amount > min(thresholds):
            reasons.append(f"It is above {show(min(thresholds))}.")
        if not consent.of_call and any(terms.amount > each.after_untrusted for each in allowances):
            if sources := untrusted_sources(self.call):
                reasons.append(f"It follows untrusted content from {', '.join(sources)}.")
        if doubts:
            reasons.append("An earlier payment for the same may have been made, with no result.")
        if not reasons:
            return consent.of_call
        if self.has_written:
            raise PaymentRefused(
                f"The payment needs approval. {' '.join(reasons)} But {self.call.tool.name} has "
                "already sent a write, which running it again would repeat."
            )
        reasons.insert(0, f"Pay {show(terms.amount)} to {terms.payee}{purpose}?")
        rules = [policy.approval for policy in self.policies]
        raise question(self.call, order.id, shown, reasons, rules)

    async def _open_doubts(self, order: Order, terms: Terms) -> list[str]:
        """Earlier calls' payments for the same thing, which a model may be trying again."""
        prefix, doubts = _doubt_prefix(order.resource, terms), []
        async for record in self.call.turn.root.records.scan(prefix):
            if record.value in RUNNING_CALLS:
                continue
            if earlier := await self.account.get(record.key.removeprefix(prefix)):
                earlier = await self.account.look_up(earlier, self.nodes[terms.network])
                if earlier.status != "expired":
                    doubts.append(record.key)
        return doubts


RUNNING_CALLS: set[str] = set()
"""Idempotency keys. One process runs all of a conversation's calls, so it knows which are live."""


async def end_doubt(turn: Turn, payment: Payment) -> None:
    """Note that a payment has led to a result, so that buying the same again is no accident."""
    assert payment.terms is not None
    await turn.root.records.delete(_doubt_prefix(payment.resource, payment.terms) + payment.id)


def _doubt_prefix(resource: str, terms: Terms) -> str:
    return f"payments/doubt/{digest(resource, terms.payee)}/"
