"""The frames that a WebSocket's client sends.

A frame has the fields of its HTTP request, needs the same right, and is given to the same handler.
"""

from typing import Any, Literal

from msgspec import Struct, field

from retinue.core.agent import WhenBusy
from retinue.quality.policy import Autonomy
from retinue.server.api import acts, branches, conversations, inbox
from retinue.server.api.acts import AutonomyBody, DescriptionBody
from retinue.server.api.inbox import Key
from retinue.server.api.routing import Command, Last, MessageId, Owner, Tenant
from retinue.server.rights import Action
from retinue.server.turns import jobs
from retinue.server.turns.address import Name


class _Frame(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag=str.lower):
    id: Name | None = None


class Ping(_Frame, frozen=True):
    pass


class _ToAgent(_Frame, frozen=True, kw_only=True):
    agent: str | None = None
    tenant: Tenant | None = None


class _Addressed(_ToAgent, frozen=True, kw_only=True):
    conversation: Name
    owner: Owner | None = None


class Subscribe(_Addressed, frozen=True):
    after: int | None = None
    last: Last | None = None


class Unsubscribe(_Addressed, frozen=True):
    pass


class Chat(_Addressed, frozen=True):
    text: str
    files: tuple[jobs.File, ...] = ()
    output: dict[str, Any] | None = None
    when_busy: WhenBusy = "queue"
    replaces: MessageId | None = None


class Regenerate(_Addressed, frozen=True):
    replaces: MessageId | None = None


class Fork(_Addressed, frozen=True):
    at: MessageId | None = None
    to: Name | None = None


class Branches(_Addressed, frozen=True):
    pass


class Describe(_Addressed, frozen=True):
    title: str | None = None
    metadata: dict[str, Any] | None = None


class Call(_Addressed, frozen=True):
    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)


class Decide(_Addressed, frozen=True):
    item: Name
    verdict: Literal["approve", "deny", "resolve"]
    arguments: dict[str, Any] | None = None
    reason: str = ""
    result: Any = None


class Resume(_Addressed, frozen=True):
    pass


class Cancel(_Addressed, frozen=True):
    pass


class Pending(_Addressed, frozen=True):
    pass


class SetAutonomy(_Addressed, frozen=True, tag="autonomy"):
    level: Autonomy | None


ClientFrame = (
    Ping
    | Subscribe
    | Unsubscribe
    | Chat
    | Regenerate
    | Fork
    | Branches
    | Describe
    | Call
    | Decide
    | Resume
    | Cancel
    | Pending
    | SetAutonomy
)


class Notify(inbox.EventBody, frozen=True, kw_only=True, tag="notify"):
    conversation: Name
    agent: str | None = None
    tenant: Tenant | None = None
    owner: Owner | None = None


class Signal(inbox.SignalBody, frozen=True, kw_only=True, tag="signal"):
    key: Key
    id: Name | None = None
    agent: str | None = None
    tenant: Tenant | None = None


class SetSchedule(inbox.ScheduleBody, frozen=True, kw_only=True, tag="schedule"):
    conversation: Name
    key: Key
    id: Name | None = None
    agent: str | None = None
    tenant: Tenant | None = None
    owner: Owner | None = None


class ListSchedules(_Addressed, frozen=True, tag="schedules"):
    pass


class Unschedule(_Addressed, frozen=True):
    key: Key


class ListLetters(inbox.LetterListing, frozen=True, kw_only=True, tag="dead_letters"):
    id: Name | None = None
    agent: str | None = None
    tenant: Tenant | None = None


class Retry(_ToAgent, frozen=True):
    letter: inbox.LetterBody


class Discard(_ToAgent, frozen=True):
    letter: inbox.LetterBody


InboxFrame = (
    Notify | Signal | SetSchedule | ListSchedules | Unschedule | ListLetters | Retry | Discard
)


# Each of these frames has the fields of its work, under the same names.
WORK = {
    Chat: jobs.Chat,
    Regenerate: jobs.Regenerate,
    Call: jobs.Call,
    Decide: jobs.Decide,
    Resume: jobs.Resume,
}

# What a frame's user must be allowed, where that is not `read`.
ACTIONS: dict[type, Action] = {
    Decide: "decide",
    Notify: "notify",
    Signal: "notify",
    SetSchedule: "notify",
    ListSchedules: "schedules",
    Unschedule: "schedules",
    ListLetters: "dead_letters",
    Retry: "dead_letters",
    Discard: "dead_letters",
}


# Their HTTP requests are GETs, so they too count against a user's share of the time.
READS = (Pending, Branches, ListSchedules, ListLetters)


async def carry_out(call: Command, frame: ClientFrame | InboxFrame) -> dict[str, Any]:
    """Do what a frame that acts at once asks for, and give the fields of its `ok`."""
    match frame:
        case Cancel():
            return {"cancelled": (await conversations.cancel_turn(call)).cancelled}
        case Pending():
            return {"pending": await conversations.list_pending(call)}
        case Fork():
            body = branches.ForkBody(at=frame.at, to=frame.to)
            return {"conversation": (await branches.fork_conversation(call, body)).conversation}
        case Branches():
            return {"branches": await branches.list_branches(call)}
        case Notify():
            return {"event_id": (await inbox.notify(call, frame)).id}
        case ListSchedules():
            return {"schedules": await inbox.list_schedules(call)}
        case ListLetters():
            return {"dead_letters": await inbox.list_dead_letters(call, frame)}
        case Describe():
            await acts.describe_conversation(call, DescriptionBody(frame.title, frame.metadata))
        case SetAutonomy():
            await acts.change_autonomy(call, AutonomyBody(frame.level))
        case Signal():
            await inbox.send_signal(call, frame)
        case SetSchedule():
            await inbox.set_schedule(call, frame)
        case Unschedule():
            await inbox.remove_schedule(call)
        case Retry():
            await inbox.retry_dead_letter(call, frame.letter)
        case Discard():
            await inbox.discard_dead_letter(call, frame.letter)
    return {}
