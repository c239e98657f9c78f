"""The steps of a workflow, and the checks that they make a sound graph."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from msgspec import Struct

from retinue import Agent, ConfigurationError, Tool
from retinue.coordination.checks import check_choice, check_list, check_timeout, check_unique
from retinue.core.turn import ToolRegistry

Work: TypeAlias = Agent | Tool | Callable[..., Any]
Results: TypeAlias = Mapping[str, Any]


class Step(Struct, frozen=True):
    """One step of a `Workflow` or a `Saga`.

    The functions below get one dict, `results`. It has the message under `task`, and the result of
    each earlier step that this one depends on under that step's name. A tool's parameters are
    filled from it by name.

    Attributes:
        run: An agent, a group, a tool or a function.
        after: The steps that must be over first.
        when: A function of `results`, without which the step is skipped.
        task: What an agent is to do, beside the message; or a function that gives its whole task.
        arguments: A function that gives a tool's arguments.
        output: The type of an agent's result. By default it is text.
        undo: Reverses the step if a later one fails. Its `results` include the step's own.
        was: Its earlier name or names, under which waiting turns may have taken it.
    """

    name: str
    run: Work
    after: Collection[str] = ()
    when: Callable[[Results], object] | None = None
    task: str | Callable[[Results], str | Awaitable[str]] = ""
    arguments: Callable[[Results], Mapping[str, Any] | Awaitable[Mapping[str, Any]]] | None = None
    output: Any = None
    timeout: float | None = None
    undo: Work | None = None
    was: str | Collection[str] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Its name, and then those that it had."""
        return (self.name, self.was) if isinstance(self.was, str) else (self.name, *self.was)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name in ("", "task"):
            raise ConfigurationError("A step needs a name first, other than 'task'.")
        check_list("after", self.after)
        check_timeout(self.timeout)
        if self.arguments if isinstance(self.run, Agent) else (self.task or self.output):
            raise ConfigurationError(
                f"The step {self.name!r} would ignore an option: `task` and `output` are for an "
                "agent, and `arguments` is for a tool."
            )


def in_order(steps: Iterable[Step]) -> dict[str, Step]:
    """The steps by name, each after those that it depends on."""
    listed = list(steps)
    for step in listed:
        if not isinstance(step, Step):
            raise ConfigurationError(f"A workflow takes steps: write Step(name, {step!r}).")
    check_unique("steps", [name for step in listed for name in step.names])
    named = {step.name: step for step in listed}
    if not named:
        raise ConfigurationError("A workflow needs at least one step.")
    for step in named.values():
        for name in step.after:
            check_choice("step", name, named)
    try:
        order = TopologicalSorter({name: step.after for name, step in named.items()}).static_order()
        return {name: named[name] for name in order}
    except CycleError as error:
        raise ConfigurationError(f"The steps form a cycle: {' → '.join(error.args[1])}.") from None


def as_tool(work: Work, step: Step, known: Collection[str] | None) -> Tool:
    """A step's function as a tool. Unless `known` is None, it must name its required parameters."""
    registry = ToolRegistry()
    registry.add([work])
    tools = list(registry)
    if len(tools) != 1:
        raise ConfigurationError(f"The step {step.name!r} runs one agent, tool or function.")
    for parameter in tools[0].parameters.get("required", ()):
        if known is not None and parameter not in known:
            raise ConfigurationError(
                f"In the step {step.name!r}, nothing supplies {tools[0].name}({parameter}=). Name "
                f"the parameter one of {', '.join(sorted(known))}, or give the step `arguments`."
            )
    return tools[0]
