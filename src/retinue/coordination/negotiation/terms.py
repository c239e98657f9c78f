"""A bargain's terms beside the price: how far a party gives way on each, and what it accepts."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

from msgspec import Struct

from retinue import ConfigurationError
from retinue.core.tools import plain_value


class Term(Struct, frozen=True):
    """What one party accepts for a numeric term of a bargain, such as the days until delivery.

    Values that lie towards `opening` are better for the party than those towards `reservation`.

    Attributes:
        reservation: The worst value that the party accepts.
        opening: The value that it hopes for. If the two are equal, it accepts no other.
    """

    reservation: float
    opening: float

    def __post_init__(self) -> None:
        if not (_is_number(self.reservation) and _is_number(self.opening)):
            raise ConfigurationError(f"A Term has two finite numbers, and {self!r} has not.")

    def accepts(self, offered: Any, wanted: float) -> bool:
        """Whether an offered value is as good as the wanted one."""
        if not _is_number(offered):
            return False
        if self.opening == self.reservation:
            return bool(offered == wanted)
        return bool(offered >= wanted if self.opening > self.reservation else offered <= wanted)

    def conceding(self, share: float) -> float:
        """The value a share of the way to `reservation`. It is whole if both ends are."""
        if share >= 1:
            return self.reservation
        distance = (self.reservation - self.opening) * share
        is_whole = isinstance(self.opening, int) and isinstance(self.reservation, int)
        return self.opening + (round(distance) if is_whole else distance)


Limit: TypeAlias = Term | Sequence[Any] | None
"""What a party takes for one term: a range, options with the best first, or None for anything."""


def check_limits(limits: Mapping[str, Limit]) -> None:
    """Refuse terms that cannot be bargained over."""
    if not isinstance(limits, Mapping):
        raise ConfigurationError(f"A party's terms are a dict by name, and not {limits!r}.")
    for name, limit in limits.items():
        if not isinstance(name, str) or name in ("price", "reason", "terms"):
            raise ConfigurationError(f"A term cannot have the name {name!r}.")
        has_options = isinstance(limit, list | tuple) and len(limit) > 0
        if not (limit is None or isinstance(limit, Term) or has_options):
            raise ConfigurationError(
                f"The term {name!r} is a Term, a list of options or None, and not {limit!r}."
            )


def named_terms(answer: Mapping[str, Any], *ignored: str) -> dict[str, Any]:
    """The terms of an answer, whether they stand beside its price or under `terms`."""
    nested = answer.get("terms")
    if nested is not None and not isinstance(nested, Mapping):
        nested = {"terms": nested}
    beside = {name: answer[name] for name in answer if name not in ("price", "terms", *ignored)}
    return {**beside, **(nested or {})}


def terms_in(answer: Mapping[str, Any], limits: Mapping[str, Limit]) -> dict[str, Any]:
    """The terms that a move names, as plain data. Raises `ValueError` if one cannot be meant."""
    named = named_terms(answer, "reason")
    for name, value in named.items():
        if isinstance(limits.get(name), Term) and not (value is None or _is_number(value)):
            raise ValueError(f"{name} is a number, and not {value!r}.")
    return {name: plain_value(value) for name, value in named.items() if value is not None}


def counter(
    limits: Mapping[str, Limit],
    named: Mapping[str, Any],
    share: float,
    theirs: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    """The terms of a party's next offer. They equal the other side's last if it accepts those.

    Args:
        limits: What the party takes. No value in the result passes them.
        named: What its strategy has asked for.
        share: How far it gives way on the rest, from 0 to 1.
        theirs: The terms of the other side's offers.
    """
    last = theirs[-1] if theirs else {}
    terms = dict(named)
    for name, limit in limits.items():
        if isinstance(limit, Term):
            wanted = named.get(name, limit.conceding(share))
            if not limit.accepts(wanted, limit.reservation):
                wanted = limit.reservation
            terms[name] = last[name] if limit.accepts(last.get(name), wanted) else wanted
        elif limit is not None:
            offered = [terms_of_one.get(name) for terms_of_one in reversed(theirs)]
            terms[name] = _option(plain_value(list(limit)), named.get(name), share, offered)
        elif name in last and name not in named:
            terms[name] = last[name]
    return terms


def _option(options: list[Any], named: Any, share: float, offered: list[Any]) -> Any:
    """The other side's latest option that is good enough by now, or else the party's own."""
    if named is None:
        worst = round((len(options) - 1) * share)
    else:
        worst = options.index(named) if named in options else len(options) - 1
    return next((option for option in offered if option in options[: worst + 1]), options[worst])


def described(name: str, limit: Limit) -> str:
    """A party's limit on one term, for its model."""
    if limit is None:
        return f"- {name}: as you see fit"
    if isinstance(limit, Term):
        return f"- {name}: you hope for {limit.opening}, and take no worse than {limit.reservation}"
    return f"- {name}: one of these, the best first: {plain_value(list(limit))}"


def schema_of(limit: Limit) -> dict[str, Any]:
    """The JSON Schema of a term in a model's move, in which it may be null."""
    if isinstance(limit, Term):
        return {"type": ["number", "null"]}
    if limit is None:
        return {"type": ["string", "number", "boolean", "null"]}
    return {"enum": [*plain_value(list(limit)), None]}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
