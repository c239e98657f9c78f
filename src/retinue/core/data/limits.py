"""What one message may cost."""

from dataclasses import dataclass, fields
from typing import Any, TypedDict, Unpack

from msgspec import Struct

from retinue.errors import ConfigurationError


class LimitOptions(TypedDict, total=False):
    """The keywords of `Limits`."""

    steps: int | None
    tokens: int | None
    cost: float | None
    seconds: float | None
    context_tokens: int | None
    depth: int


@dataclass(frozen=True, init=False)
class Limits:
    """Bounds on the work for one message, across its approvals, restarts and sub-agents.

    A turn that passes one raises `LimitExceeded`. None means no bound. Tokens and cost are known
    only after a model call, so the last call can pass them.

    Attributes:
        steps: The most model calls. The default is 50.
        tokens: The most tokens, counting input, cached input and output.
        cost: The most US dollars. With this limit, a model whose price is unknown is refused.
        seconds: The most time spent working. Time spent waiting for a person does not count.
        context_tokens: The size to which a prompt is pruned. Passing it is not an error.
        depth: The most levels of sub-agents. The default is 8.
    """

    steps: int | None = 50
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    context_tokens: int | None = None
    depth: int = 8

    def __init__(self, **named: Unpack[LimitOptions]) -> None:
        given: dict[str, Any] = dict(named)
        for name, value in given.items():
            if name not in LimitOptions.__optional_keys__:
                known = ", ".join(field.name for field in fields(self))
                raise ConfigurationError(f"There is no limit on {name}. The limits are: {known}.")
            if value is not None and not value >= 0:
                raise ConfigurationError(f"The limit on {name} cannot be {value!r}.")
        # The instance holds only what was named. The class supplies the defaults.
        vars(self).update(given)

    @property
    def named(self) -> dict[str, Any]:
        """The limits that were given, as opposed to left at their defaults."""
        return dict(vars(self))

    def changed(self, named: dict[str, Any] | None) -> "Limits":
        """These limits, with the named ones replaced."""
        return Limits(**(vars(self) | named)) if named else self


class Spending(Struct, frozen=True, omit_defaults=True):
    """How much of its `Limits` a message has used."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    seconds: float = 0.0

    def since(self, earlier: "Spending") -> "Spending":
        """What was used after an earlier count."""
        return Spending(
            self.steps - earlier.steps,
            self.tokens - earlier.tokens,
            self.cost - earlier.cost,
            self.seconds - earlier.seconds,
        )


NOTHING_SPENT = Spending()


def checked_limits(limits: object) -> Limits:
    """What was given as `limits=`, if it is of the right kind."""
    if not isinstance(limits, Limits):
        raise ConfigurationError(f"`limits` takes a Limits(...), and not {limits!r}.")
    return limits
