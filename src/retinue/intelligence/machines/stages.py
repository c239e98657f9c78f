"""The parts that a state machine is declared with."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct

from retinue import ConfigurationError, Context, Turn
from retinue.coordination.checks import check_timeout


class Stage(Struct, frozen=True):
    """One state of a machine.

    Attributes:
        instructions: What the model is told on arriving.
        tools: The tools allowed here, beside those that lead on from here. None allows all.
        on_entry: The names of tools without arguments, which run on arriving.
        on_exit: The same, on leaving.
        timeout: Seconds after which it gives way to the stage `on_timeout`.
    """

    name: str
    instructions: str = ""
    tools: Collection[str] | None = None
    on_entry: Sequence[str] = ()
    on_exit: Sequence[str] = ()
    timeout: float | None = None
    on_timeout: str = ""

    def __post_init__(self) -> None:
        if any(isinstance(names, str) for names in (self.tools, self.on_entry, self.on_exit)):
            raise ConfigurationError(f"The tools and actions of {self.name!r} are lists of names.")
        if (self.timeout is None) != (not self.on_timeout):
            raise ConfigurationError(f"{self.name!r} needs both `timeout` and `on_timeout`.")
        check_timeout(self.timeout)


class Transition(Struct, frozen=True):
    """A way between stages. Unless it has `after` or is `automatic`, the model chooses it.

    Attributes:
        when: Tells the model when to choose it.
        guard: A function of a `Context`, which must hold.
        after: It is taken when this tool succeeds.
        automatic: It is taken as soon as its guard holds.
    """

    source: str
    target: str
    when: str = ""
    guard: Callable[[Context[Any]], object] | None = None
    after: str = ""
    automatic: bool = False

    def __post_init__(self) -> None:
        if sum(map(bool, (self.when, self.after, self.automatic))) > 1:
            raise ConfigurationError(
                f"The transition from {self.source!r} to {self.target!r} takes only one of `when`, "
                "`after` and `automatic`. Put a further condition in its `guard`."
            )
        if inspect.iscoroutinefunction(self.guard):
            raise ConfigurationError("A guard cannot be async: it runs as a result is stored.")

    def is_open(self, turn: Turn) -> bool:
        """Whether its guard holds."""
        return self.guard is None or bool(self.guard(Context(turn)))

    @property
    def is_chosen(self) -> bool:
        """Whether it is for the model to take."""
        return not (self.after or self.automatic)
