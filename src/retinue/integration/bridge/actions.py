"""Running an action of a host's object through the tool pipeline.

Each class gets an agent that has its actions, and each object a conversation with that agent. An
action is then an ordinary `Conversation.call`, with one difference: the host's object, and not the
journal, is the truth about state. So the action runs on that very object, and a failure is undone
from a snapshot that is taken just before it runs.
"""

import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from msgspec import Struct, structs

from retinue import (
    Attachment,
    ConfigurationError,
    Event,
    Invocation,
    Middleware,
    Pending,
    Reply,
    Setup,
    ToolError,
    ToolResult,
    Turn,
)
from retinue.core.roles import Role, RoleInstances, Snapshot
from retinue.core.tools import MAX_RESULT_CHARACTERS, Returnable
from retinue.core.turn import Next
from retinue.integration.bridge.sessions import Session

Operation = Callable[..., Awaitable[Reply[Any]]]
"""One of the methods `call`, `approve`, `deny` and `resolve` of `Conversation`."""

_WAITING = {
    "approval": "{tool} has not run, and waits for a person's approval. {reason}",
    "unknown_outcome": (
        "The outcome of {tool} is unknown: it may or may not have taken effect. "
        "Do not repeat it. {reason}"
    ),
    "signal": "{tool} has been called, and its result will come later. Do not repeat it. {reason}",
    "client": "{tool} waits for the client to give its result. {reason}",
}

# The reference is weak because a connection that an action opens keeps a copy of this context, and
# must not keep the host's object alive through it.
_current_run: ContextVar["weakref.ref[ActionRun]"] = ContextVar("retinue_bridge_action")


class ActionResult(Returnable, frozen=True):
    """How an action ended.

    Attributes:
        value: What it returned.
        error: Why it failed or waits, in words that are safe to show a model.
        text: The result or the error, cut to the action's `max_result`, for a tool message.
        pending: The item that it waits for.
        exception: What it raised, for the host alone.
        attachments: The images and files that go with `text`.
    """

    ok: bool
    value: Any = None
    error: str | None = None
    text: str = ""
    pending: Pending | None = None
    exception: BaseException | None = None
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def failure(cls, error: str, **fields: Any) -> "ActionResult":
        """A result that is not ok."""
        return cls(False, error=error, text=error, **fields)


class _HostInstance(RoleInstances):
    """Gives the pipeline the host's object wherever it would restore one from the journal."""

    def __init__(self, owner: object) -> None:
        super().__init__()
        self._owner = owner
        self._snapshot: Snapshot | None = None

    def restored(self, role: Role, saved: Mapping[str, Any]) -> Any:
        # The pipeline asks once before the action runs, and again to undo it.
        if self._snapshot is None:
            self._snapshot = Snapshot(self._owner, role.fields)
        else:
            self._snapshot.restore()
        return self._owner

    def abandon(self, role: Role) -> None:
        # An agent would make a new instance here, but the host's object cannot be replaced.
        self.restored(role, {})


class ActionRun:
    """One operation on one object. Middleware fills in what the reply does not tell."""

    def __init__(self, owner: object, session: Session) -> None:
        self.owner = owner
        self.session = session
        self.exception: BaseException | None = None
        self.pending: Pending | None = None
        self.max_result = MAX_RESULT_CHARACTERS
        self._attachments: tuple[Attachment, ...] = ()

    def on_event(self, event: Event) -> None:
        """Takes the attachments from the result as all middleware has left it."""
        if isinstance(event, ToolResult):
            self._attachments = event.attachments

    async def perform(self, operation: Operation, *args: Any, **options: Any) -> ActionResult:
        """Run the operation in the object's conversation."""
        conversation, instances = self.session.conversation, _HostInstance(self.owner)
        token = _current_run.set(weakref.ref(self))
        try:
            reply = await operation(conversation, *args, instances=instances, **options)
        except ToolError as error:
            reason = conversation.agent.view.text(str(error))
            return ActionResult.failure(self._cut(reason), exception=self.exception)
        finally:
            _current_run.reset(token)
        if item := self.pending:
            reason = _WAITING[item.kind].format(tool=item.tool, reason=item.reason).rstrip()
            reason = conversation.agent.view.text(reason)
            return ActionResult.failure(reason, pending=item, exception=self.exception)
        text = self._cut(reply.text)
        return ActionResult(True, reply.output, text=text, attachments=self._attachments)

    def _cut(self, text: str) -> str:
        if len(text) <= self.max_result:
            return text
        notice = f"\n[Cut from {len(text):,} characters.]"
        return text[: max(self.max_result - len(notice), 1)] + notice


class HostActions(Struct, frozen=True):
    """A capability that gives an agent the actions of a class, of which it makes no instance."""

    role: Role

    def attach(self, setup: Setup) -> None:
        # No action searches its role's knowledge, so a source that is unbound must not stop one.
        spec = structs.replace(self.role.spec, knowledge=())
        setup.roles[self.role.name] = structs.replace(self.role, spec=spec)
        setup.tools.add(self.role.actions)
        Middleware(turn=[_around_turn], tool=[_around_call]).attach(setup)


def _run_of(turn: Turn) -> ActionRun | None:
    """None in the child turn of an LLM action, which the same middleware wraps."""
    return _current_run.get()() if turn.parent is None else None


async def _around_turn(turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
    if (run := _run_of(turn)) is None:
        return await next(turn)
    if run.session.untrusted_source:
        turn.taint(run.session.untrusted_source)
    try:
        with turn.watching(run.on_event, everything=False):
            return await next(turn)
    finally:
        # This is read while the turn holds the conversation, before the next action changes it.
        ledger = turn.ledger
        run.session.must_be_kept = bool(ledger.calls or ledger.taint or ledger.doubted)
        if items := ledger.items_of(ledger.current):
            run.pending = items[0]


async def _around_call(call: Invocation, next: Next[Invocation, Any]) -> Any:
    if (run := _run_of(call.turn)) is None:
        return await next(call)
    run.max_result = call.tool.max_result
    try:
        result = await next(call)
        _refuse_timers(call)
        return result
    except Exception as error:
        run.exception = error
        raise


def _refuse_timers(call: Invocation) -> None:
    """Nothing wakes an object's conversation, so a schedule would be stored and never fire."""
    changes = call.turn.scheduled.get(call.record.number, ())
    if any(change.item is not None and change.key == call.turn.key for change in changes):
        raise ConfigurationError(
            f"{call.tool.name} set a schedule, and a bridge runs no timers. Give it to an Agent."
        )
