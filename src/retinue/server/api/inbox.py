"""Events, signals, schedules and dead letters, for HTTP and WebSocket alike.

The model takes an event, a signal or a timer as the application's word. So each needs a right, even
in the caller's own conversation. The turn that follows never has the sender's roles.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from retinue import Conversation, Schedule
from retinue.core.stores import ConversationKey
from retinue.server.api.routing import (
    CONVERSATION,
    Command,
    Owner,
    PageSize,
    Routes,
    Seconds,
    Tenant,
    convert,
)
from retinue.server.errors import not_found
from retinue.server.turns.address import Address, Name

routes = Routes()

_AGENT = "/v1/agents/{agent}"
_MAX_LETTERS = 100_000

Key = Annotated[str, Meta(min_length=1, max_length=1_000)]


class _Body(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class EventBody(_Body, frozen=True, kw_only=True):
    """An event. One `id` is delivered once. `data` is untrusted content unless it is `trusted`."""

    event: Key
    data: Any = None
    id: Name | None = None
    trusted: bool = False


class SignalBody(_Body, frozen=True, kw_only=True):
    """The result of the calls that wait for a signal."""

    result: Any = None


class ScheduleBody(_Body, frozen=True, kw_only=True):
    """A text for the agent, and one of `after` (seconds), `at` and `cron`."""

    text: str
    after: Seconds | None = None
    at: datetime | None = None
    cron: Key | None = None
    timezone: Key | None = None
    unless_user_writes: bool = False


class LetterBody(_Body, frozen=True, kw_only=True):
    """Names a dead letter, by these fields of its row."""

    owner: Owner
    conversation: str
    id: str
    tenant: Tenant | None = None


class LetterListing(_Body, frozen=True, kw_only=True):
    limit: PageSize = 100


class Accepted(Struct, frozen=True):
    """An event is stored. The frames of its turn have this `id`."""

    id: str


class DeadLetterRow(Address, frozen=True, kw_only=True):
    """Work that failed at the Unix time `at`, and the user whose it was."""

    id: str
    kind: str
    text: str
    error: str
    at: float
    user: str | None


@routes("POST", f"{CONVERSATION}/notify", action="notify")
async def notify(call: Command, body: EventBody) -> Accepted:
    """Wake the agent with an event. Answers once that is stored. Needs `notify`."""
    conversation = await _existing(call)
    source = "" if body.trusted or body.data is None else "an event's data"
    id = await conversation.notify(
        body.event, body.data, id=body.id, user=call.address.owning_user, untrusted=source
    )
    return Accepted(id)


@routes("POST", f"{_AGENT}/signals/{{key:path}}", action="notify")
async def send_signal(call: Command, body: SignalBody) -> None:
    """Give the result that a tool waits for. Only a key's first signal counts. Needs `notify`."""
    await call.agent.signal(_key(call), body.result, tenant=call.tenant)


@routes("GET", f"{CONVERSATION}/schedules", action="schedules")
async def list_schedules(call: Command) -> list[Schedule]:
    """List a conversation's schedules, the next first. Needs `notify` or `operate`."""
    found = await call.conversation.schedules()
    return [structs.replace(one, text=call.agent.view.text(one.text)) for one in found]


@routes("PUT", f"{CONVERSATION}/schedules/{{key:path}}", action="notify")
async def set_schedule(call: Command, body: ScheduleBody) -> None:
    """Wake the agent later, in place of any schedule with this key. Needs `notify`."""
    key = _key(call)
    conversation = await _existing(call)
    await conversation.schedule(
        body.text,
        user=call.address.owning_user,
        key=key,
        after=body.after,
        at=body.at,
        cron=body.cron,
        timezone=body.timezone,
        unless_user_writes=body.unless_user_writes,
    )


@routes("DELETE", f"{CONVERSATION}/schedules/{{key:path}}", action="schedules")
async def remove_schedule(call: Command) -> None:
    """Remove a schedule. Needs `notify` or `operate`."""
    key = _key(call)
    if not await call.conversation.unschedule(key):
        raise not_found(f"There is no schedule {key!r}.")


@routes("GET", f"{_AGENT}/dead-letters", action="dead_letters")
async def list_dead_letters(call: Command, query: LetterListing) -> list[DeadLetterRow]:
    """List the work that has failed, the oldest first. Needs `operate`."""
    agent, rights = call.agent, call.hub.rights
    rows: list[DeadLetterRow] = []
    # Other tenants' letters must not use up the limit.
    for letter in await agent.dead_letters.list(limit=_MAX_LETTERS):
        address = Address.of(ConversationKey(agent.name, letter.conversation_id))
        fields = {**structs.asdict(letter), **structs.asdict(address)}
        fields["tenant"] = await rights.tenant_of(address)
        if call.tenant in (None, fields["tenant"]):
            if await rights.allows(call.user, "dead_letters", address):
                rows.append(msgspec.convert(fields, DeadLetterRow))
        if len(rows) == query.limit:
            break
    return rows


@routes("POST", f"{_AGENT}/dead-letters/retry", action="dead_letters")
async def retry_dead_letter(call: Command, body: LetterBody) -> None:
    """Put a dead letter back into its conversation's inbox. Needs `operate`."""
    await _settle(call, body, call.agent.dead_letters.retry)


@routes("POST", f"{_AGENT}/dead-letters/discard", action="dead_letters")
async def discard_dead_letter(call: Command, body: LetterBody) -> None:
    """Forget a dead letter. Needs `operate`."""
    await _settle(call, body, call.agent.dead_letters.discard)


async def _settle(
    call: Command, letter: LetterBody, settle: Callable[[str, str], Awaitable[bool]]
) -> None:
    tenant = call.tenant if letter.tenant is None else letter.tenant
    agent = call.agent.name
    address = call.hub.address(call.user, agent, letter.conversation, letter.owner, tenant)
    await call.hub.rights.require(call.user, "dead_letters", address)
    if not await settle(address.key.id, letter.id):
        raise not_found(f"There is no dead letter {letter.id!r} in that conversation.")


async def _existing(call: Command) -> Conversation:
    """A wrong id or a missing owner must not begin a conversation that nobody reads."""
    address = call.address
    if await call.agent.store.read(address.key) is None:
        raise not_found(
            f"The owner {address.owner!r} has no conversation {address.conversation!r}."
        )
    return call.conversation


def _key(call: Command) -> str:
    key: str = convert(call.names["key"], Key)
    return key
