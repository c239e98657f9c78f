"""What a tool is told by the application, as opposed to by the model.

Nothing here can be set by a model: the caller, the dependencies and the idempotency key all come
from the turn.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Unpack

from msgspec import Struct, structs
from typing_extensions import TypeVar

from retinue._support.runtime import call_hook_safely
from retinue.core.arguments import Arguments, validate
from retinue.core.data.events import ToolProgress
from retinue.core.data.identity import User
from retinue.core.data.schedules import Schedule, When
from retinue.core.journal.items import place_of, put_timer, read_schedules, timer, timer_id
from retinue.core.journal.reading import call_key
from retinue.core.stores.protocol import InboxChange, inbox_of
from retinue.core.text import json_text
from retinue.core.tools.annotations import Injected
from retinue.core.tools.hooks import keywords_for
from retinue.core.turn.files import Files
from retinue.errors import ConfigurationError

if TYPE_CHECKING:
    from retinue.core.data.effects import Hook
    from retinue.core.journal.ledger import CallRecord
    from retinue.core.roles.binding import Role
    from retinue.core.tools.tool import Tool
    from retinue.core.turn.setup import Setup
    from retinue.core.turn.turn import Turn

Deps = TypeVar("Deps", default=Any)


class Context(Injected, Generic[Deps]):
    """What a tool can know about its call. Annotate a parameter with this type to get one.

    The model can neither see nor set that parameter. `Context[Database]` gives `deps` its type.
    """

    def __init__(
        self, turn: Turn, call: CallRecord | None = None, setup: Setup | None = None
    ) -> None:
        self.turn = turn
        self.call = call
        # Kept, since the ledger forgets a turn while a tool may still hold its context.
        self._turn_of_call = turn.ledger.turns[call.turn].began if call else None
        self._setup = setup or (turn.setup_of(call.speaker) if call else turn.setup)

    @property
    def conversation_id(self) -> str:
        """The id of the conversation that the application opened, also inside a sub-agent."""
        return self.turn.root.key.id

    @property
    def user(self) -> User | None:
        """The user whose message led to this call. An approval does not change who that is."""
        return self.turn.user if self._turn_of_call is None else self._turn_of_call.user

    @property
    def deps(self) -> Deps:
        """The application's dependencies."""
        return self.turn.deps_of(self._setup)  # type: ignore[no-any-return]

    @property
    def idempotency_key(self) -> str:
        """A key that is unique to this call, and the same each time that the call runs."""
        return call_key(self.turn.nonce, self.call) if self.call else ""

    @property
    def answer(self) -> dict[str, Any] | None:
        """What a person answered, if this call has raised `InputNeeded` before."""
        return self.call.answer if self.call else None

    @property
    def files(self) -> Files:
        """The files that are stored with the conversation, also inside a sub-agent."""
        return Files(self.turn, self.call)

    def schedule(self, text: str, **when: Unpack[When]) -> str:
        """Wake the agent later, as this call's user. Gives the schedule's key.

        It is stored together with this call's result, and so not at all if the call fails.
        """
        schedule = Schedule.of(text, **when)
        root = self.turn.root
        item = structs.replace(timer(schedule, self.user), set_in=root.ledger.current)
        self.on_success(put_timer(root.key, item))
        return schedule.key

    def unschedule(self, key: str) -> None:
        """Remove a schedule, together with this call's result."""
        self.on_success(InboxChange(self.turn.root.key, place_of(timer_id(key))))

    async def schedules(self) -> list[Schedule]:
        """The conversation's stored schedules, the next first."""
        return await read_schedules(self.turn.store, self.turn.root.key)

    def on_success(self, change: InboxChange) -> None:
        """Change an inbox together with this call's result. For the core's own use."""
        if self.call is None:
            raise ConfigurationError("Only a tool can schedule. Use conversation.schedule(...).")
        inbox_of(self.turn.store)
        self.turn.scheduled.setdefault(self.call.number, []).append(change)

    def progress(self, text: str) -> None:
        """Tell stream readers how far the call is. Any thread may call this."""
        event = ToolProgress(self.call.call.id if self.call else "", text)
        try:
            on_loop = asyncio.get_running_loop() is self.turn.outlet.event_loop
        except RuntimeError:
            on_loop = False
        if on_loop:
            self.turn.emit(event)
        else:
            self.turn.outlet.event_loop.call_soon_threadsafe(self.turn.emit, event)


class Invocation(Struct, frozen=True):
    """A tool call with validated arguments, as policies, tool middleware and executors see it.

    Attributes:
        turn: The turn in which the call is made.
        tool: The `Tool` that is called.
        arguments: The arguments, by name.
        owner: The role instance or toolkit whose method the tool is.
        is_signalled: True if the tool has run before. `next` then only returns the result that a
            signal, `resolve` or a reconcile hook has brought.
    """

    turn: Turn
    record: CallRecord
    tool: Tool
    arguments: Mapping[str, Any]
    owner: Any = None
    is_signalled: bool = False

    @property
    def id(self) -> str:
        """The id that this call's events carry."""
        return self.record.call.id

    @property
    def setup(self) -> Setup:
        """The parts of the agent that made the call, which may have handed off since."""
        return self.turn.setup_of(self.record.speaker)

    @property
    def role(self) -> Role | None:
        """The role whose action this is, if it is one."""
        return self.turn.role_of(self.record, self.tool)

    @property
    def context(self) -> Context[Any]:
        """The caller, the dependencies and the idempotency key."""
        return Context(self.turn, self.record)

    async def run_hook(self, hook: Hook, **extras: Any) -> Any:
        """Call one of the tool's hooks, sync or async."""
        extras.update(self=self.owner, ctx=self.context)
        return await call_hook_safely(hook, **keywords_for(hook, self.arguments, extras))


def prepare(
    turn: Turn, record: CallRecord, tool: Tool, source: str | None = None
) -> tuple[Invocation, Arguments]:
    """Validate a call's stored arguments, or the JSON in `source`."""
    if source is None:
        source = record.call.arguments if record.arguments is None else json_text(record.arguments)
    arguments = validate(tool.arguments, tool.parameters, source)
    role = turn.role_of(record, tool)
    owner = turn.roles.instance(role) if role else getattr(tool.function, "__self__", None)
    return Invocation(turn, record, tool, MappingProxyType(arguments.values), owner), arguments
