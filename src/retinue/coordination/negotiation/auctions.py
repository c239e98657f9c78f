"""English, Dutch, sealed-bid and Vickrey auctions."""

from functools import partial
from typing import Any, Literal

from msgspec import Struct

from retinue import ConfigurationError, LimitExceeded
from retinue._support.runtime import blocking
from retinue.coordination.checks import check_choice, check_count
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.prompts import TEXT, or_null, paragraphs, record_of
from retinue.coordination.groups.report import Answer
from retinue.coordination.negotiation.participants import (
    AMOUNT,
    Negotiation,
    Participants,
    Question,
    amount,
    by_name,
)
from retinue.core.tools import Returnable

_FORM = record_of(reason=TEXT, bid=or_null(AMOUNT))
_RULES = {
    "english": "The price rises until one bidder is left. It is {price} now. Bid that to stay in.",
    "dutch": "The price falls until someone takes it. It is {price} now. Bid that to buy.",
    "sealed_bid": "Bids are secret. The highest wins, and pays what it bid.",
    "vickrey": "Bids are secret. The highest wins, and pays the second highest.",
}


class Lot(Struct, frozen=True):
    """The item on sale, as a bidder is shown it in one round.

    `price` is the current price in an English or Dutch auction, and None where bids are sealed.
    """

    item: Any
    kind: str
    round: int = 1
    price: float | None = None


class Bid(Returnable, frozen=True):
    """A valid bid. In an English or Dutch auction, `amount` is the price that was accepted."""

    bidder: str
    amount: float
    round: int = 1


class Sale(Returnable, frozen=True):
    """The result of an auction. `winner` and `price` are None if nothing was sold.

    `tied` names the bidders that were level at the top, of whom the first listed won.
    """

    winner: str | None
    price: float | None
    tied: list[str]
    bids: list[Bid]
    failures: list[Answer]


async def auction(
    item: Any,
    bidders: Participants,
    kind: Literal["english", "dutch", "sealed_bid", "vickrey"] = "sealed_bid",
    *,
    reserve: float = 0,
    start: float | None = None,
    step: float | None = None,
    max_rounds: int = 1_000,
    timeout: float | None = None,
    on_failure: Literal["stop", "continue"] | None = None,
    meeting: Meeting | None = None,
    stage: str = "bid",
) -> Sale:
    """Sell one item. A bidder is an agent, the most that it would pay, or a function of a `Lot`.

    A function gives an amount, or None to pass. On a clock it may also give True or False.

    Args:
        item: What is sold.
        bidders: Agents, or bidders by name.
        kind: `english` and `dutch` have a clock, which moves by `step` from `start`.
        reserve: The lowest price. An English auction starts there by default.
        start: The clock's first price.
        step: How far the clock moves in a round.
        max_rounds: A clock that would run for longer raises `LimitExceeded`.
        timeout: Seconds for each answer.
        on_failure: Whether a bidder that fails only drops out, or stops the auction.
        meeting: Makes it part of a group's turn, journaled under `stage`.
        stage: Tells several negotiations of one turn apart.
    """
    check_choice("kind of auction", kind, _RULES)
    check_count("max_rounds", max_rounds)
    amount(reserve, "The reserve")
    bidding = _Bidding(item, kind, bidders, Negotiation(meeting, stage, timeout, on_failure))
    if kind in ("sealed_bid", "vickrey"):
        if start is not None or step is not None:
            raise ConfigurationError(
                f"A {kind} auction has no clock, so it takes no `start` or `step`. Its lowest "
                "price is the `reserve`."
            )
        bids = await bidding.collect(1, None, reserve)
        top = sorted((bid.amount for bid in bids), reverse=True)
        leaders = [bid for bid in bids if bid.amount == top[0]]
        return bidding.sell(leaders, [*top, reserve][1] if top and kind == "vickrey" else None)
    if not step or (kind == "dutch" and start is None):
        raise ConfigurationError("A clock needs a `step` above 0, and a Dutch one a `start` too.")
    opening = reserve if start is None else amount(start, "The start")
    if opening < reserve:
        raise ConfigurationError("The clock cannot start below the reserve.")
    move = amount(step, "The step") * (1 if kind == "english" else -1)
    standing: list[Bid] = []
    for number in range(1, max_rounds + 1):
        price = max(round(opening + move * (number - 1), 10), reserve)
        bids = await bidding.collect(number, price, price)
        if kind == "dutch" and (bids or price == reserve):
            return bidding.sell(bids)
        if kind == "english":
            if len(bids) <= 1:
                return bidding.sell(bids or standing)
            standing = bids
            bidding.keep({bid.bidder for bid in bids})
    raise LimitExceeded(
        f"The auction is still open after {max_rounds:,} rounds: raise `step` or `max_rounds`.",
        "rounds",
    )


auction_sync = blocking(auction)


def _prompt(lot: Lot) -> str:
    rule = _RULES[lot.kind].format(price=lot.price)
    return paragraphs(f"For auction: {lot.item}", f"{rule} To pass, bid null.")


def _read(lot: Lot, answer: Any) -> float | None:
    """The amount of a bid, or None for a pass."""
    if isinstance(answer, dict):
        if terms := answer.keys() - {"bid", "reason"}:
            raise ValueError(f"A bid is only an amount, and cannot have {min(terms)!r}.")
        answer = answer.get("bid", answer)
    if answer is None or answer is False:
        return None
    return amount(lot.price if answer is True else answer, "A bid")


class _Bidding:
    """The bids of one auction, and the bidders that are still in it."""

    def __init__(
        self, item: Any, kind: str, bidders: Participants, negotiation: Negotiation
    ) -> None:
        self._item = item
        self._kind = kind
        self._bidders = by_name(bidders)
        self._negotiation = negotiation
        self._bids: list[Bid] = []

    async def collect(self, number: int, price: float | None, least: float) -> list[Bid]:
        """One round's bids of at least `least`. A bidder that fails is not asked again."""
        lot = Lot(self._item, self._kind, number, price)
        question = Question(lot, partial(_prompt, lot), _FORM, partial(_read, lot))
        offers = await self._negotiation.ask_all(number, self._bidders, question)
        bids = [
            Bid(name, offer if price is None else price, number)
            for name, offer in offers.items()
            if offer >= least
        ]
        self._bids += bids
        self.keep(self._bidders.keys() - {failure.member for failure in self._negotiation.failures})
        return bids

    def keep(self, names: set[str]) -> None:
        self._bidders = {name: bidder for name, bidder in self._bidders.items() if name in names}

    def sell(self, leaders: list[Bid], price: float | None = None) -> Sale:
        if not leaders:
            return Sale(None, None, [], self._bids, self._negotiation.failures)
        tied = [bid.bidder for bid in leaders] if len(leaders) > 1 else []
        paid = leaders[0].amount if price is None else price
        return Sale(leaders[0].bidder, paid, tied, self._bids, self._negotiation.failures)
