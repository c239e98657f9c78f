"""`Payments`: the capability that lets an agent's tools pay."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from retinue import (
    NOT_RUN,
    ActionType,
    ConfigurationError,
    Context,
    Invocation,
    Middleware,
    Reply,
    Setup,
    Turn,
)
from retinue.core.net.intercept import intercepting
from retinue.core.stores import Store
from retinue.core.turn import Next
from retinue.core.wallets import Wallet, open_wallet
from retinue.payments import wire
from retinue.payments.account import Account, Payment
from retinue.payments.checkout import Checkout, payment_id
from retinue.payments.facilitator import Facilitator
from retinue.payments.mandate import RUNNING_CALLS, Mandate, end_doubt
from retinue.payments.node import nodes_for
from retinue.payments.policy import SpendingPolicy
from retinue.payments.terms import Asset, PaymentRefused, check_address, is_address, is_amount

_checkout: ContextVar[Checkout | None] = ContextVar("retinue_checkout", default=None)


class Payments:
    """Pays the x402 quotes that tools meet, its sub-agents' too, as far as a policy allows.

    Args:
        wallet: A `Wallet`, or a plug-in's name, as `"key:VARIABLE"` or `"keystore:PATH"`.
        rpc: A JSON-RPC URL for each of the policy's networks, to learn what was really paid.
        facilitator: Settles the transfers that `pay` makes. Sellers have their own.
        key: As for `Account`.
    """

    def __init__(
        self,
        wallet: Wallet | str,
        policy: SpendingPolicy,
        *,
        rpc: Mapping[str, str],
        facilitator: Facilitator | str | None = None,
        key: str | bytes | None = None,
    ) -> None:
        self.wallet = open_wallet(wallet)
        check_address(self.wallet.address, "A wallet's address")
        self.policy = policy
        for allowance in policy.allowances:
            if not isinstance(rpc, Mapping) or allowance.asset.network not in rpc:
                raise ConfigurationError(f"Give rpc={{{allowance.asset.network!r}: URL}}.")
        self._nodes = nodes_for(rpc)
        if isinstance(facilitator, str):
            facilitator = Facilitator(facilitator)
        self._facilitator = facilitator
        self._key = key

    def attach(self, setup: Setup) -> None:
        Middleware(turn=[self._turn], tool=[self._tool], observes=True).attach(setup)

    def account(self, store: Store | str) -> Account:
        """The records in an agent's store."""
        return Account(store, key=self._key)

    async def pay(self, payee: str, amount: int, asset: Asset | None = None) -> Payment:
        """From inside a tool: send an amount to an address, once however often the call runs.

        `asset` may be left out where the policy has only one.
        """
        checkout = _checkout.get()
        if checkout is None or not checkout.is_open or self.policy not in checkout.mandate.policies:
            raise ConfigurationError("Call `pay` in a tool of an agent that has this capability.")
        if asset is None and len(self.policy.allowances) == 1:
            asset = self.policy.allowances[0].asset
        if self._facilitator is None or asset is None or not asset.name:
            raise ConfigurationError(
                "`pay` needs Payments(facilitator=URL), and an Asset with its `name` and `version`."
            )
        if not (is_amount(amount) and amount):
            raise PaymentRefused("Nothing was paid. An amount is a whole number above 0.")
        if not is_address(payee):
            raise PaymentRefused("Nothing was paid. A payee is 0x and 40 hexadecimal digits.")
        return await checkout.transfer(wire.offers_for(asset, amount, payee)[0], self._facilitator)

    async def reconcile(self, ctx: Context[Any]) -> Any:
        """A `reconcile` hook for a tool whose one effect is its payment. It asks the chain."""
        account = self.account(ctx.turn.store)
        payment = await account.get(payment_id(ctx.idempotency_key))
        if payment is None or payment.terms is None:
            return None
        payment = await account.look_up(payment, self._nodes[payment.terms.network])
        if payment.status == "settled":
            outcome = payment.outcome or ("lost" if payment.resource else "delivered")
            await end_doubt(ctx.turn, await account.amend(payment, outcome=outcome))
            return f"{payment} {payment.detail}".rstrip()
        # A seller that holds an open authorisation may have done its part already.
        return None if payment.status == "authorised" and payment.resource else NOT_RUN

    async def _turn(self, turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
        if turn.ledger.calls and not (turn.is_preview or turn.is_dry):
            await self.account(turn.store).reconcile(self._nodes, conversation=turn.root.key.id)
        return await next(turn)

    async def _tool(self, call: Invocation, next: Next[Invocation, Any]) -> Any:
        outer = _checkout.get()
        above = outer.mandate.policies if outer and outer.mandate.call is call else ()
        account = self.account(call.turn.store)
        checkout = Checkout(Mandate(call, self.wallet, (*above, self.policy), self._nodes, account))
        # These only lead to other calls, which each have a checkout of their own.
        is_leaf = not call.tool.delegates and call.tool.type is not ActionType.LLM
        key, token = call.context.idempotency_key, _checkout.set(checkout)
        RUNNING_CALLS.add(key)
        try:
            with intercepting(checkout.intercept if is_leaf else None):
                result = await next(call)
            for payment in checkout.delivered:
                await end_doubt(call.turn, payment)
            return result
        finally:
            checkout.is_open = False
            RUNNING_CALLS.discard(key)
            _checkout.reset(token)
