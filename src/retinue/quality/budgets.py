"""Limits on spending that hold across turns, conversations and processes.

A model call starts only once the most that one attempt can take has been reserved. It is then
charged for every attempt that the provider billed, whether or not the call succeeded.
"""

import asyncio
import math
import os
import time
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

from msgspec import structs

from retinue import (
    ConfigurationError,
    LimitExceeded,
    Middleware,
    ModelCall,
    ModelError,
    ModelProfile,
    ModelRequest,
    ModelResponse,
    Records,
    Setup,
    Turn,
    Usage,
    User,
)
from retinue._support.resilience import require_positive
from retinue._support.runtime import blocking
from retinue._support.totals import Total
from retinue.core.stores import Store, open_store
from retinue.core.text import digest, encode_json, exact_bytes
from retinue.core.turn import Next

Period = Literal["minute", "hour", "day", "week", "month", "ever"]
Scope = Literal["tenant", "user", "agent"]

SHORTEST_ANSWER = 64
_NAMESPACE = "budgets"
_NANO = 10**9
_DAY = 86_400
_FRAMING_TOKENS = 8
_TOOL_PREAMBLE_TOKENS = 600
_ATTACHMENT_TOKENS = 5_000
_PERIODS = {
    "minute": ("%Y-%m-%d %H:%M", _DAY),
    "hour": ("%Y-%m-%d %H", _DAY),
    "day": ("%Y-%m-%d", 2 * _DAY),
    "week": ("%G week %V", 8 * _DAY),
    "month": ("%Y-%m", 32 * _DAY),
    "ever": ("ever", None),
}

_reserved: ContextVar[tuple[tuple[str, "Budget"], ...]] = ContextVar("retinue_budgets", default=())


class BudgetExceeded(LimitExceeded):
    """What is left of a budget cannot cover the next model call."""


class _Quote(NamedTuple):
    """The most that a call can take: for its prompt, and for each token of its answer."""

    prompt: int
    each: float

    def total(self, output_tokens: int) -> int:
        return self.prompt + math.ceil(self.each * output_tokens)


class _Payer(NamedTuple):
    """Whom a call is charged to."""

    tenant: str
    user: str

    @classmethod
    def of(cls, user: User) -> "_Payer":
        # The tenant "acme" and a user "acme" who has no tenant must not share a count.
        return cls(User("", tenant=user.tenant).key if user.tenant else user.id, user.key)


class Budget:
    """A capability that caps what a tenant, a user or an agent spends in each period.

    Before each model call, it reserves the most that the call could use. Afterwards it corrects
    that to the real usage. If too little is left, the turn raises `BudgetExceeded`.

    Args:
        cost: US dollars in each period. Give this or `tokens`.
        period: In UTC.
        per: Each `tenant`, `user` or `agent`, or each combination, has its own. With none, all
            share one. A user who has no tenant counts as a tenant of their own.
        tenant: From the root turn to its tenant, in place of its user's.
        max_output: The cap on an answer that has none. It is lowered when little is left.
        name: Budgets that agree in name, unit, period and `per` share their count.
        store: The default is the agent's.
    """

    def __init__(
        self,
        *,
        cost: float | None = None,
        tokens: int | None = None,
        period: Period = "day",
        per: Scope | Collection[Scope] = "tenant",
        tenant: Callable[[Turn], str] | None = None,
        max_output: int = 4_096,
        name: str = "default",
        store: Store | str | None = None,
    ) -> None:
        amount = tokens if cost is None else cost * _NANO
        if amount is None or None not in (cost, tokens) or not 0 <= amount < math.inf:
            raise ConfigurationError("Give a budget either `cost` or `tokens`, from 0 upwards.")
        self._per = {per} if isinstance(per, str) else set(per)
        if not self._per <= set(get_args(Scope)):
            raise ConfigurationError(f"A budget is per 'tenant', 'user' or 'agent', not {per!r}.")
        if tenant is not None and "tenant" not in self._per:
            raise ConfigurationError(f"A budget per {per!r} has no use for a `tenant` function.")
        require_positive(max_output=max_output)
        if period not in _PERIODS:
            raise ConfigurationError(f"The period is one of {', '.join(_PERIODS)}: {period!r}.")
        self._unit = "tokens" if cost is None else "cost"
        self._limit = round(amount)
        self._period = period
        self._tenant = tenant
        self._max_output = max_output
        self._name = name
        self._store = None if store is None else open_store(store)

    def attach(self, setup: Setup) -> None:
        Middleware(model=[self._spend]).attach(setup)
        if "user" in self._per or ("tenant" in self._per and self._tenant is None):
            setup.personal_data.append(_OwnCount(self, setup.name))

    async def used(
        self, store: Store | str, *, tenant: str = "", user: User | str = "", agent: str = ""
    ) -> float:
        """The dollars or tokens that are spent or reserved in this period.

        `store` is the agent's. A budget that was given a store of its own reads that one.
        """
        counts = self._store or open_store(store)
        person = User(user, tenant=tenant) if isinstance(user, str) else user
        payers = [_Payer.of(person)]
        if tenant:
            # It may also be the id of a user with no tenant, or what the `tenant` function gave.
            payers.append(_Payer(tenant, person.id))
        totals = [self._total(counts, self._key(payer, agent)) for payer in payers]
        used = await totals[0].used() or await totals[-1].used()
        return used if self._unit == "tokens" else used / _NANO

    used_sync = blocking(used)

    def _total(self, store: Store, key: str) -> Total:
        return Total(Records(store, _NAMESPACE), key, _PERIODS[self._period][1])

    def _key(self, payer: _Payer, agent: str) -> str:
        when = time.strftime(_PERIODS[self._period][0], time.gmtime(time.time()))
        who = {"tenant": payer.tenant, "user": payer.user, "agent": agent}
        return f"{when}/{digest(self._name, self._unit, [(s, who[s]) for s in sorted(self._per)])}"

    def _payer(self, root: Turn) -> _Payer:
        payer = _Payer.of(root.user or User("", tenant=root.ledger.tenant))
        return payer._replace(tenant=str(self._tenant(root))) if self._tenant else payer

    async def _spend(self, call: ModelCall, next: Next[ModelCall, ModelResponse]) -> ModelResponse:
        turn, profile = call.turn, call.model.profile
        key = self._key(self._payer(turn.root), turn.setup.name)
        total = self._total(self._store or turn.store, key)
        if dict(_reserved.get()).get(key, self) is not self:
            # Another budget further out has reserved on this count, so it is not charged twice.
            # If it was this one, then middleware is making a further call, which is charged too.
            if await total.used() > self._limit:
                raise self._exceeded()
            return await next(call)
        quote = self._quote(call.request, profile)
        cap = call.request.max_tokens or profile.max_tokens or self._max_output
        granted = 0

        def reserve(used: int) -> int:
            nonlocal granted
            left = self._limit - used - quote.prompt
            granted = min(cap, int(left / quote.each)) if quote.each else cap
            if left < 0 or granted < min(cap, SHORTEST_ANSWER):
                raise self._exceeded()
            return quote.total(granted)

        hold = os.urandom(6).hex()
        await total.hold(hold, reserve)
        taken = reservation = quote.total(granted)
        token = _reserved.set((*_reserved.get(), (key, self)))
        try:
            request = structs.replace(call.request, max_tokens=granted)
            response = await next(call.replace(request=request))
            taken = self._taken(response, quote, reservation)
            return response
        except ModelError as error:
            taken = 0 if error.usage is None else self._amount(error.usage, reservation)
            raise
        except (LimitExceeded, ConfigurationError):
            taken = 0
            raise
        finally:
            _reserved.reset(token)
            await asyncio.shield(total.settle(hold, taken))

    def _quote(self, request: ModelRequest, profile: ModelProfile) -> _Quote:
        tokens = _most_prompt_tokens(request)
        if self._unit == "tokens":
            return _Quote(tokens, 1)
        fresh = _price(Usage(tokens, model=profile.name), profile)
        cached = _price(Usage(model=profile.name, cache_write_tokens=tokens), profile)
        with_answer = _price(Usage(tokens, 1_000, profile.name), profile)
        return _Quote(math.ceil(max(fresh, cached)), (with_answer - fresh) / 1_000)

    def _taken(self, response: ModelResponse, quote: _Quote, reservation: int) -> int:
        usage = response.usage
        if not usage.total_tokens and usage.billed is None:
            # The provider did not say, and unknown is not free.
            return min(quote.total(response.message.estimated_tokens()), reservation)
        return self._amount(usage, reservation)

    def _amount(self, usage: Usage, reservation: int) -> int:
        if self._unit == "tokens":
            return usage.total_tokens
        if (cost := usage.cost) is None:
            # A provider's own tools can read far more than the prompt that was reserved for.
            return max(reservation, round(usage.least_cost * _NANO))
        return round(cost * _NANO)

    def _exceeded(self) -> BudgetExceeded:
        is_money = self._unit == "cost"
        amount = f"${self._limit / _NANO:g}" if is_money else f"{self._limit:,} tokens"
        span = "" if self._period == "ever" else f" for this {self._period}"
        message = f"What is left of the budget of {amount}{span} cannot cover another model call."
        return BudgetExceeded(message, "budget")


class _OwnCount:
    """A user's count in this period, unless others share it. Those of earlier periods expire."""

    def __init__(self, budget: Budget, agent: str) -> None:
        self._budget = budget
        self._agent = agent
        parts = [budget._name, budget._unit, budget._period, *sorted(budget._per)]
        self.name = "/".join(["budget", *parts, *[agent] * ("agent" in budget._per)])

    def _is_own(self, user: User) -> bool:
        return "user" in self._budget._per or not user.tenant

    async def export(self, store: Store, user: User) -> float | None:
        if not self._is_own(user):
            return None
        return await self._budget.used(store, user=user, agent=self._agent)

    async def erase(self, store: Store, user: User) -> None:
        if self._is_own(user):
            key = self._budget._key(_Payer.of(user), self._agent)
            await Records(self._budget._store or store, _NAMESPACE).erase(key)


def _most_prompt_tokens(request: ModelRequest) -> int:
    """No tokeniser makes more than one token of a byte."""
    size = len(exact_bytes(request.system)) + _FRAMING_TOKENS
    if request.tools or request.output_schema:
        size += len(encode_json((request.tools, request.output_schema))) + _TOOL_PREAMBLE_TOKENS
    for message in request.messages:
        size += len(exact_bytes(message.text + message.reasoning)) + _FRAMING_TOKENS
        size += _ATTACHMENT_TOKENS * len(message.attachments)
        size += len(encode_json(message.tool_calls)) if message.tool_calls else 0
    return size


def _price(usage: Usage, profile: ModelProfile) -> float:
    cost = usage.cost if profile.price is None else profile.price.cost(usage)
    if cost is None:
        raise ConfigurationError(
            f"A budget in dollars needs a price, and that of {profile.name} is unknown. "
            "Give LLMConfiguration(price=Price(...)), or a budget in tokens."
        )
    return cost * _NANO
