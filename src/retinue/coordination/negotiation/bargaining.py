"""Alternating offers between a buyer and a seller."""

from collections.abc import Mapping
from functools import partial
from itertools import starmap
from typing import Any, Literal

from msgspec import Struct, field

from retinue import Agent, ConfigurationError
from retinue._support.runtime import blocking
from retinue.coordination.checks import check_choice, check_count
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.prompts import TEXT, or_null, paragraphs, record_of
from retinue.coordination.groups.report import Answer
from retinue.coordination.negotiation.contract_net import Proposal
from retinue.coordination.negotiation.participants import AMOUNT, Negotiation, Question, amount
from retinue.coordination.negotiation.strategies import STRATEGIES, Position, Strategy
from retinue.coordination.negotiation.terms import (
    Limit,
    check_limits,
    counter,
    described,
    schema_of,
    terms_in,
)
from retinue.core.text import json_text, mark_data
from retinue.core.tools import Returnable

Side = Literal["buyer", "seller"]
Status = Literal["agreed", "deadline", "walked_away", "failed"]


class Party(Struct, frozen=True):
    """One side of a bargain.

    Attributes:
        reservation: The most that a buyer pays, or the least that a seller takes. No strategy or
            model can pass it, and the other side is never told it.
        opening: The price that it hopes for.
        strategy: One of `STRATEGIES`, an agent, or a function from a `Position` to the price that
            it wants now, to a dict of `price` and other terms, or to None to walk away.
        terms: By name, what it takes beside the price: a `Term`, a list of options with the best
            first, or None for anything. Any other term it accepts only by naming it too.
    """

    reservation: float
    opening: float
    strategy: str | Strategy | Agent = "linear"
    terms: Mapping[str, Limit] = field(default_factory=dict)

    def __post_init__(self) -> None:
        amount(self.reservation, "A reservation value")
        amount(self.opening, "An opening price")
        check_limits(self.terms)
        if isinstance(self.strategy, str):
            check_choice("strategy", self.strategy, STRATEGIES)


class Offer(Returnable, frozen=True):
    """A price and other terms that one side named."""

    side: Side
    price: float
    round: int
    terms: dict[str, Any] = field(default_factory=dict)


class Deal(Returnable, frozen=True):
    """How a bargain ended. Unless the sides agreed, `price` is None and `terms` is empty."""

    status: Status
    price: float | None
    offers: list[Offer]
    failures: list[Answer]
    terms: dict[str, Any] = field(default_factory=dict)

    @property
    def agreed(self) -> bool:
        """Whether there is a price."""
        return self.status == "agreed"


async def bargain(
    item: Any,
    *,
    buyer: Party,
    seller: Party,
    rounds: int = 5,
    first: Side = "seller",
    timeout: float | None = None,
    meeting: Meeting | None = None,
    stage: str = "offer",
) -> Deal:
    """Have a buyer and a seller take turns to make offers, and return how it ended.

    A side accepts an offer that is, in every term, at least as good as its own next one.

    Args:
        item: What is sold.
        buyer: Opens at or below its reservation value.
        seller: Opens at or above its own.
        rounds: How many offers each side may make. The last one can still be accepted.
        first: Who makes the first offer.
        timeout: Seconds for each move.
        meeting: Makes it part of a group's turn, journaled under `stage`.
        stage: Tells several negotiations of one turn apart.
    """
    check_count("rounds", rounds)
    check_choice("side", first, ("buyer", "seller"))
    if buyer.opening > buyer.reservation or seller.opening < seller.reservation:
        raise ConfigurationError(
            "A buyer opens at or below its reservation value, and a seller at or above its own."
        )
    _check_terms("buyer", buyer, seller)
    _check_terms("seller", seller, buyer)
    negotiation = Negotiation(meeting, stage, timeout, "continue")
    sides: tuple[Side, Side] = (first, "buyer" if first == "seller" else "seller")
    offers: list[Offer] = []
    for move in range(2 * rounds + 1):
        side, number = sides[move % 2], move // 2 + 1
        party = buyer if side == "buyer" else seller
        position = _position(item, side, party, min(number, rounds), rounds, offers)
        strategy = STRATEGIES[party.strategy] if isinstance(party.strategy, str) else party.strategy
        question = Question(
            position, partial(_prompt, position), _form(position), partial(_read, party.terms)
        )
        wanted = await negotiation.ask(number, side, strategy, question)
        if wanted is None:
            status: Status = "failed" if negotiation.failures else "walked_away"
            return Deal(status, None, offers, negotiation.failures)
        offer = _next_offer(party, position, wanted, number)
        if offers and (offer.price, offer.terms) == (offers[-1].price, offers[-1].terms):
            return Deal("agreed", offers[-1].price, offers, [], offers[-1].terms)
        if number <= rounds:
            offers.append(offer)
    return Deal("deadline", None, offers, [])


bargain_sync = blocking(bargain)


def _check_terms(side: Side, party: Party, other: Party) -> None:
    required = [name for name, limit in other.terms.items() if limit is not None]
    unknown = [name for name in required if name not in party.terms]
    if unknown and isinstance(party.strategy, str):
        raise ConfigurationError(
            f"The {side} could never agree to {unknown[0]!r}. Name it in its `terms`, with None "
            "if any value will do."
        )


def _position(
    item: Any, side: Side, party: Party, round: int, rounds: int, offers: list[Offer]
) -> Position:
    mine = [offer for offer in offers if offer.side == side]
    theirs = [offer for offer in offers if offer.side != side]
    return Position(
        item,
        side,
        round,
        rounds,
        party.opening,
        party.reservation,
        mine=tuple(offer.price for offer in mine),
        theirs=tuple(offer.price for offer in theirs),
        terms=party.terms,
        # Copies, so that a strategy which edits the last offer into its own cannot change it.
        my_terms=tuple(dict(offer.terms) for offer in mine),
        their_terms=tuple(dict(offer.terms) for offer in theirs),
    )


def _next_offer(party: Party, position: Position, wanted: Any, round: int) -> Offer:
    """A move within the party's limits. It keeps whatever is as good in the other side's offer."""
    price, named = wanted if isinstance(wanted, list) else (wanted, {})
    better = min if position.side == "buyer" else max
    price = better(price, float(party.reservation))
    if party.opening != party.reservation:
        share = max((price - party.opening) / (party.reservation - party.opening), 0)
    else:
        share = 0 if party.strategy == "hardline" else position.elapsed
    terms = counter(party.terms, named, share, position.their_terms)
    return Offer(position.side, better([price, *position.theirs[-1:]]), round, terms)


def _read(limits: Mapping[str, Limit], answer: Any) -> float | list[Any] | None:
    """A price, a price and terms, or None for walking away."""
    if isinstance(answer, Proposal | Offer):
        answer = {"price": answer.price, "terms": answer.terms}
    if not isinstance(answer, Mapping):
        answer = {"price": answer}
    if "price" not in answer:
        raise ValueError("An offer needs a price.")
    if answer["price"] is None:
        return None
    price, terms = amount(answer["price"]), terms_in(answer, limits)
    return [price, terms] if terms else price


def _open_terms(position: Position) -> dict[str, Limit]:
    """The party's own terms, and those that the other side has raised."""
    raised = position.their_terms[-1] if position.their_terms else {}
    return {**dict.fromkeys(raised), **position.terms}


def _form(position: Position) -> dict[str, Any]:
    if terms := {name: schema_of(limit) for name, limit in _open_terms(position).items()}:
        return record_of(reason=TEXT, price=or_null(AMOUNT), terms=record_of(**terms))
    return record_of(reason=TEXT, price=or_null(AMOUNT))


def _prompt(position: Position) -> str:
    bound = "most" if position.side == "buyer" else "least"
    parts = [
        f"You are the {position.side} of: {position.item}",
        f"You hope for {position.opening}. The price must be at {bound} {position.reservation}.",
        f"This is round {position.round} of {position.rounds}. Your offers so far: "
        f"{list(position.mine)}. Theirs: {list(position.theirs)}.",
    ]
    if position.terms:
        parts.append("\n".join(["Your other terms:", *starmap(described, position.terms.items())]))
    if _open_terms(position):
        so_far = json_text({"yours": position.my_terms, "theirs": position.their_terms})
        parts.append(mark_data("terms of the offers so far", so_far))
        parts.append("Name your price and terms. To accept their last offer, name all of it.")
    else:
        parts.append("Name your price. To accept their last offer, name that.")
    return paragraphs(
        *parts,
        "To walk away, give null as the price. Your reason stays private, and a condition in it "
        "is no part of the offer.",
    )
