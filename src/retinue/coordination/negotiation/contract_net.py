"""The contract net: call for proposals, rank them, and award the task."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Literal

from retinue._support.runtime import blocking, resolved
from retinue.coordination.checks import check_count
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
from retinue.coordination.negotiation.terms import named_terms
from retinue.core.models import Output
from retinue.core.text import json_text
from retinue.core.tools import Returnable, plain_value

_REQUEST = (
    "This is a call for proposals: do not do the task yet. Give your terms and your price, or "
    "null as the price to decline."
)


class Proposal(Returnable, frozen=True):
    """An offer to do a task. `terms` is any plain data; `bidder` is filled in for you."""

    price: float
    terms: Any = None
    bidder: str = ""


class Contract(Returnable, frozen=True):
    """The result of a call for proposals.

    Attributes:
        awarded: The best proposals, as many as were wanted.
        proposals: All that were within the budget, best first.
        tied: Bidders that were level for the last award, which went by the order of listing.
    """

    awarded: list[Proposal]
    proposals: list[Proposal]
    over_budget: list[Proposal]
    declined: list[str]
    tied: list[str]
    failures: list[Answer]

    @property
    def winner(self) -> Proposal | None:
        """The best proposal, if there is any."""
        return self.awarded[0] if self.awarded else None


async def contract_net(
    task: Any,
    participants: Participants,
    *,
    awards: int = 1,
    budget: float | None = None,
    score: Callable[[Proposal], float | Awaitable[float]] | None = None,
    terms: Any = None,
    timeout: float | None = None,
    on_failure: Literal["stop", "continue"] | None = None,
    meeting: Meeting | None = None,
    stage: str = "proposal",
) -> Contract:
    """Ask all participants at once for proposals to do a task, and award the best.

    A participant that is a function gets the task, and returns a price, a `Proposal` or None.

    Args:
        task: What is to be done. Agents get it as text, or as JSON.
        participants: Agents, or agents and functions by name.
        awards: How many proposals to accept.
        budget: The highest price that is accepted. Participants are not told.
        score: Rates a proposal, higher being better. By default the cheapest wins.
        terms: The type or JSON Schema that everybody's terms must have.
        timeout: Seconds for each answer.
        on_failure: Whether a participant's failure is only recorded, or stops everything.
        meeting: Makes it part of a group's turn, journaled under `stage`.
        stage: Tells several negotiations of one turn apart.
    """
    check_count("awards", awards)
    limit = float("inf") if budget is None else amount(budget, "The budget")
    named, negotiation = by_name(participants), Negotiation(meeting, stage, timeout, on_failure)

    def prompt() -> str:
        return paragraphs(task if isinstance(task, str) else json_text(plain_value(task)), _REQUEST)

    shape = None if terms is None else Output(terms)
    question = Question(task, prompt, _form(shape), partial(_read, shape))
    answered = await negotiation.ask_all("", named, question)
    offers = [
        Proposal(move[0], shape.load(move[1]) if shape else move[1], name)
        for name, move in answered.items()
        if move
    ]
    affordable = [offer for offer in offers if offer.price <= limit]

    async def rate() -> dict[str, float]:
        if score is None:
            return {offer.bidder: -offer.price for offer in affordable}
        return {offer.bidder: await resolved(score(offer)) for offer in affordable}

    rated = await (rate() if meeting is None else meeting.turn.step(f"scores:{stage}", rate))
    ranked = sorted(affordable, key=lambda offer: -float(rated[offer.bidder]))
    tied = []
    if len(ranked) > awards and rated[ranked[awards].bidder] == rated[ranked[awards - 1].bidder]:
        tied = [name for name in rated if rated[name] == rated[ranked[awards].bidder]]
    over_budget = [offer for offer in offers if offer.price > limit]
    declined = [name for name, move in answered.items() if not move]
    return Contract(ranked[:awards], ranked, over_budget, declined, tied, negotiation.failures)


contract_net_sync = blocking(contract_net)


def _form(terms: Output | None) -> dict[str, Any]:
    if terms is None:
        return record_of(terms=TEXT, price=or_null(AMOUNT))
    schema = dict(terms.schema)
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return record_of(terms=or_null(schema), price=or_null(AMOUNT)) | definitions


def _read(form: Output | None, answer: Any) -> list[Any]:
    """A price and terms, or nothing for a refusal."""
    if isinstance(answer, Proposal):
        answer = {"price": answer.price, "terms": answer.terms}
    if not isinstance(answer, Mapping):
        answer = {"price": answer}
    if "price" not in answer:
        raise ValueError("A proposal needs a price.")
    if answer["price"] is None:
        return []
    terms = answer.get("terms")
    if answer.keys() - {"price", "terms"}:
        terms = named_terms(answer)
    if form is not None:
        terms = form.dump(form.load(plain_value(terms)))
    return [amount(answer["price"]), terms]
