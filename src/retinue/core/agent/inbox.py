"""The methods of a `Conversation` that store work now, for a runner to do.

Each returns only once its item is committed, so whatever was acknowledged survives a crash.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack, get_args

from msgspec import structs

from retinue._support.runtime import blocking
from retinue.core.data.delivery import Delivery, Origin, StoredError
from retinue.core.data.identity import User, as_user, id_text, optional_id
from retinue.core.data.limits import Limits
from retinue.core.data.messages import Attachment, Message, ToolCall
from retinue.core.data.pending import Decision
from retinue.core.data.reply import Reply
from retinue.core.data.schedules import Schedule, When
from retinue.core.journal.changes import change_inbox, following
from retinue.core.journal.deletion import note_origin, retired_ids
from retinue.core.journal.entries import load_attachments
from retinue.core.journal.facts import Began, Routed
from retinue.core.journal.items import (
    ALL,
    OWN_IDS,
    STEERS,
    WAITS_ITS_TURN,
    Item,
    deliveries_of,
    place_of,
    put_timer,
    read_item,
    read_schedules,
    timer,
    timer_id,
)
from retinue.core.journal.ledger import NOT_A_MESSAGE, id_digest
from retinue.core.journal.reading import declined, error_of, read_ledger, read_turn, stored_reply
from retinue.core.models.output import Output
from retinue.core.models.protocol import ToolDeclaration
from retinue.core.stores.protocol import (
    ABSENT,
    ConversationKey,
    InboxChange,
    Store,
    StoredItem,
    inbox_of,
)
from retinue.core.text import json_text
from retinue.core.tools.results import plain_value
from retinue.core.turn.admission import id_used, is_repeat
from retinue.core.turn.enclosing import refuse_reentry
from retinue.core.turn.going_back import LAST, give_up
from retinue.core.turn.opening import Opening, holding
from retinue.errors import (
    ConfigurationError,
    DecisionError,
    MessageIdUsed,
    RetinueError,
    TurnCancelled,
)

if TYPE_CHECKING:
    from retinue.core.agent.agent import Agent


WhenBusy = Literal["queue", "steer", "interrupt"]
"""Whether a message waits for a running turn, joins it, or stops it."""

_RECHECK_SECONDS = 1


class PostOptions(TypedDict, total=False):
    """The keywords of `post`: those of `chat` that can be stored, and `origin`.

    Attributes:
        model: Only by name, as "provider:model".
        origin: Where the message came from, and so where answers are delivered.
    """

    attachments: Sequence[Attachment | str | os.PathLike[str]]
    user: User | str | None
    untrusted: str
    shared: bool
    preceded_by: Iterable[Message | Mapping[str, Any]]
    model: str | None
    limits: Limits | None
    origin: Origin | None
    replaces: str | None
    client_tools: Sequence[ToolDeclaration]


class InboxMethods:
    """See `Conversation`, which supplies `opening` and `message_opening`."""

    agent: Agent
    key: ConversationKey
    store: Store
    opening: Callable[..., Opening]
    message_opening: Callable[..., Opening]

    async def post(
        self,
        text: str,
        *,
        message_id: str | None = None,
        when_busy: WhenBusy = "queue",
        output: Any = None,
        **options: Unpack[PostOptions],
    ) -> str:
        """Store a message in the inbox, and return its id at once.

        A process in `agent.running()` answers it, and `reply_to` gives you the reply. The arguments
        mean the same as for `chat`.
        """
        model = options.get("model")
        lost = sorted(options.keys() - PostOptions.__optional_keys__)
        if lost or not isinstance(model, str | None):
            raise ConfigurationError(
                f"A posted message cannot take {', '.join(lost) or 'a model object'}, since it has "
                "to be stored. Give that to the agent, or use chat()."
            )
        given_id = id_text(message_id)
        id = given_id or new_id()
        opening = self.message_opening(text, output, message_id=id, **options)
        item = message_item(opening)
        flags = WAITS_ITS_TURN | steering_flag(when_busy, opening)
        if not await self._is_new(item, is_named=bool(given_id)):
            return id
        if when_busy == "interrupt" and not await inbox_of(self.store).item(self.key, item.place):
            if await self._runs_for(opening):
                await self.store.interrupt(self.key)
        await self._put(item, flags)
        return id

    async def post_regenerate(
        self, *, message_id: str | None = None, **options: Unpack[PostOptions]
    ) -> str:
        """Like `regenerate`, but store the request for a runner, and return its id at once."""
        options["replaces"] = options.get("replaces") or LAST
        return await self.post("", message_id=message_id, **options)

    async def post_call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: User | str | None = None,
        message_id: str | None = None,
    ) -> str:
        """Like `call`, but store the request for a runner, and return its id at once."""
        call = ToolCall("", tool, json_text(plain_value(dict(arguments or {}))))
        given_id = id_text(message_id)
        id = given_id or new_id()
        item = Item(kind="call", id=id, began=Began(call=call, user=as_user(user), message_id=id))
        if await self._is_new(item, is_named=bool(given_id)):
            await self._put(item, WAITS_ITS_TURN)
        return id

    async def post_decision(
        self,
        item_id: str,
        verdict: Literal["approve", "deny", "resolve"],
        *,
        by: User | str,
        arguments: Mapping[str, Any] | None = None,
        reason: str = "",
        result: Any = None,
        message_id: str | None = None,
        origin: Origin | None = None,
    ) -> str:
        """Like `approve`, `deny` or `resolve`, but store it for a runner, and return its id.

        If the decision is refused, `reply_to` raises the error, which is also delivered to
        `origin`.
        """
        if verdict not in ("approve", "deny", "resolve"):
            raise ConfigurationError(f"A verdict is approve, deny or resolve, and not {verdict!r}.")
        if (result is not None and verdict != "resolve") or (arguments and verdict != "approve"):
            # An approval would run the call, though its sender meant to say what it had done.
            raise ConfigurationError("Only resolve takes a `result`, and only approve `arguments`.")
        decision = decided(item_id, verdict, by, arguments, reason, result)
        given_id = id_text(message_id)
        id = given_id or new_id()
        item = Item(kind="decision", id=id, decision=decision, user=as_user(by), origin=origin)
        if await self._is_new(item, is_named=bool(given_id)):
            await self._put(item, WAITS_ITS_TURN)
        return id

    async def post_resume(
        self, *, user: User | str | None = None, message_id: str | None = None
    ) -> str:
        """Like `resume`, but store the request for a runner, and return its id at once.

        If `message_id` is the id of earlier work, that work's turn is resumed, unless another turn
        has begun since.
        """
        item = Item(kind="resume", id=id_text(message_id) or new_id(), user=as_user(user))
        await self._put(item, WAITS_ITS_TURN)
        return item.id

    async def withdraw(self, *, user: User | str) -> None:
        """Cancel a user's messages that still wait in the inbox. `cancel` stops a running turn."""
        inbox = inbox_of(self.store)
        waiting = await inbox.items(self.key, due_by=math.inf, flags=WAITS_ITS_TURN, limit=ALL)
        for stored in waiting:
            item = read_item(stored)
            if item.kind == "message" and item.began and str(item.began.user) == str(user):
                await self._withdraw(stored)

    async def abandon(self, message_id: str | None = None) -> bool:
        """Cancel the turn of a message that waits or has not begun, and return whether it did.

        No model is called. The turn's requests for approval lapse, and unknown outcomes stay open.
        With no id, this cancels the latest turn that waits.
        """
        inbox = getattr(self.store, "inbox", None)
        message_id = optional_id(message_id)
        stored = await inbox.item(self.key, place_of(message_id)) if inbox and message_id else None
        if stored is not None and await self._withdraw(stored):
            return True
        async with holding(self.opening()) as turn:
            for record in reversed(turn.ledger.turns.values()):
                is_open = record.status in ("waiting", "running") and not record.is_left
                if is_open and (message_id is None or record.answers(message_id)):
                    await give_up(turn, record)
                    return True
        return False

    async def _withdraw(self, stored: StoredItem) -> bool:
        cancelled = StoredError.of(TurnCancelled("The message was withdrawn."), str)
        marked = structs.replace(read_item(stored), error=cancelled)
        change = marked.put(self.key, stored.due, WAITS_ITS_TURN)
        return await change_inbox(self.store, structs.replace(change, expected=stored.version))

    async def notify(
        self,
        event: str,
        data: Any = None,
        *,
        id: str | None = None,
        user: User | str | None = None,
        untrusted: str = "",
    ) -> str:
        """Wake the agent with an event from your application, and return an id for `reply_to`.

        The model sees the event as data, and never as the user's words.

        Args:
            event: The event's name, such as `"payment.succeeded"`.
            data: Anything that has a JSON form.
            id: Your own id for the event, such as a webhook's. Each id is delivered once.
            user: Whom tools see as their caller.
            untrusted: Names the source of `data`, if a stranger may have written it.
        """
        if not (isinstance(event, str) and event.strip()):
            raise ConfigurationError("An event needs a name, such as 'payment.succeeded'.")
        text = event if data is None else f"{event}: {json_text(plain_value(data))}"
        given_id = id_text(id)
        # A user's message may have the same id as a webhook's event.
        own_id = f"event/{given_id or new_id()}"
        began = Began(
            Message.data("event", text),
            user=as_user(user),
            message_id=own_id,
            untrusted=source_name(untrusted),
            composed=True,
        )
        item = Item(kind="event", id=own_id, began=began)
        # A sender that tries again may put another time or count into the same event.
        with suppress(MessageIdUsed):
            if await self._is_new(item, is_named=bool(given_id)):
                await self._put(item, WAITS_ITS_TURN)
        return own_id

    async def schedule(
        self, text: str, *, user: User | str | None = None, **when: Unpack[When]
    ) -> str:
        """Wake the agent later, and return the schedule's key.

        Give exactly one of `after`, `at` and `cron`. A process in `agent.running()` runs the turn.

        Args:
            text: What the agent is to do then. The model sees it as data, and never as the user's
                words.
            user: Whom tools see as their caller.
        """
        schedule = Schedule.of(text, **when)
        await self._plant_history()
        item = structs.replace(timer(schedule, as_user(user)), claim=self.agent.setup.claim)
        await change_inbox(self.store, put_timer(self.key, item))
        return schedule.key

    async def schedules(self) -> list[Schedule]:
        """Return the conversation's schedules, the next one first."""
        return await read_schedules(self.store, self.key)

    async def unschedule(self, key: str) -> bool:
        """Remove the schedule with this key, and return whether there was one."""
        return await change_inbox(self.store, InboxChange(self.key, place_of(timer_id(key))))

    async def reply_to(self, message_id: str, *, output: Any = None) -> Reply[Any]:
        """The reply to a message, waiting if need be, whichever process answers it.

        Raises the turn's error if it failed. `output` is the type to load its output as.
        """
        refuse_reentry(self.store, self.key)
        inbox, message_id = inbox_of(self.store), id_text(message_id)
        with following(self.store, self.key) as wakeup:
            while True:
                # An item leaves the inbox as it enters the journal, so this order misses neither.
                if await inbox.item(self.key, place_of(message_id)) is None:
                    if (reply := await self._answer(message_id, output)) is not None:
                        return reply
                await wakeup.wait(_RECHECK_SECONDS)

    async def progress(self, message_id: str) -> Progress:
        """Return a message's `status`, and its `reply` or `error` so far, without waiting."""
        inbox, message_id = getattr(self.store, "inbox", None), id_text(message_id)
        if inbox is not None and await inbox.item(self.key, place_of(message_id)) is not None:
            return Progress("queued")
        ledger = await read_ledger(self.store, self.key)
        if (fact := ledger.unanswered.get(message_id)) is not None:
            if fact.error is None:
                return Progress("done", declined(fact))
            return Progress("failed", error=fact.error.exception())
        turn = ledger.turn_of(message_id)
        if turn is None and ledger.sent.get(id_digest(message_id)):
            turn = await read_turn(self.store, self.key, message_id)
        if turn is None:
            return Progress("absent")
        items = [item for item in ledger.items_of(turn.number) if not item.expired]
        await load_attachments(
            self.store, self.key, [Message("assistant", "", (), turn.attachments)]
        )
        reply = self.agent.view.reply(stored_reply(ledger, turn, items))
        return Progress(turn.status, reply, error_of(turn))

    async def post_delivery(self, origin: Origin, *, id: str) -> None:
        """Queue a delivery that no turn has caused, after the others for the same origin's name.

        Put its content in the origin's address. While it waits, another with the same `id` is
        ignored.
        """
        await note_origin(self.store, self.key, origin.name)
        item = Item(kind="delivery", id=id, delivery=Delivery(id, self.key.id, origin))
        change = item.put(deliveries_of(self.key, origin.name))
        await change_inbox(self.store, structs.replace(change, expected=ABSENT))

    async def has_deliveries(self, name: str) -> bool:
        """Whether a delivery to the origin with this name waits, or is under way."""
        queue = deliveries_of(self.key, name)
        return bool(await inbox_of(self.store).items(queue, due_by=math.inf, limit=1))

    async def deliver_to(self, origin: Origin) -> None:
        """Have answers delivered to `origin` from now on, also those of unfinished turns."""
        async with holding(self.opening()) as turn:
            turn.journal.add(Routed(origin))

    post_sync = blocking(post)
    post_regenerate_sync = blocking(post_regenerate)
    post_call_sync = blocking(post_call)
    post_decision_sync = blocking(post_decision)
    post_resume_sync = blocking(post_resume)
    abandon_sync = blocking(abandon)
    withdraw_sync = blocking(withdraw)
    notify_sync = blocking(notify)
    schedule_sync = blocking(schedule)
    schedules_sync = blocking(schedules)
    unschedule_sync = blocking(unschedule)
    reply_to_sync = blocking(reply_to)
    progress_sync = blocking(progress)
    post_delivery_sync = blocking(post_delivery)
    has_deliveries_sync = blocking(has_deliveries)
    deliver_to_sync = blocking(deliver_to)

    async def _runs_for(self, opening: Opening) -> bool:
        """One user's message does not stop another's turn. The application's stops any."""
        sender = opening.began.user if opening.began else None
        running = None if sender is None else (await read_ledger(self.store, self.key)).turn
        if sender is None or running is None or running.began.user is None:
            return True
        return running.began.user.key == sender.key

    async def _answer(self, message_id: str, output: Any) -> Reply[Any] | None:
        status, reply, error = await self.progress(message_id)
        if status == "absent":
            raise ConfigurationError(f"The conversation has no message {message_id!r}.")
        if error is not None:
            raise error
        if reply is None or status == "running":
            return None
        form = self.opening().known_output if output is None else Output(output)
        if form is not None and reply.output is not None:
            with suppress(ValueError):
                return structs.replace(reply, output=form.load(reply.output))
        return reply

    async def _is_new(self, item: Item, *, is_named: bool) -> bool:
        """Whether an item's id has not been taken into the journal before."""
        inbox_of(self.store)
        reserved = OWN_IDS if item.kind == "event" else (*OWN_IDS, "event/")
        if item.id.startswith(reserved):
            raise ConfigurationError(f"An id cannot begin with any of {', '.join(reserved)}.")
        await self._plant_history()
        if not is_named:
            return True
        ledger = await read_ledger(self.store, self.key)
        if item.began is None:
            used_by = ledger.sent.get(id_digest(item.id))
            if used_by not in (None, "", NOT_A_MESSAGE):
                raise id_used(item.id)
            return used_by is None
        retired = [] if ledger.sent else await retired_ids(self.store, self.key)
        return not is_repeat(item.began, ledger, retired)

    async def _put(self, item: Item, flags: int) -> None:
        item = structs.replace(item, claim=self.agent.setup.claim)
        if await change_inbox(
            self.store, structs.replace(item.put(self.key, None, flags), expected=ABSENT)
        ):
            return
        stored = await inbox_of(self.store).item(self.key, item.place)
        waiting = read_item(stored) if stored else item
        if item.kind != "resume" and _fingerprint(waiting) != _fingerprint(item):
            raise id_used(item.id)

    async def _plant_history(self) -> None:
        """A history that only this handle has must be stored before another process answers."""
        opening = self.opening()
        if opening.seed is not None:
            async with holding(opening):
                pass


class Progress(NamedTuple):
    """Where a message stands, with what it has been answered so far or why it has failed.

    The reply's `pending` has the items of that message's own turn.
    """

    status: Literal["absent", "queued", "running", "waiting", "done", "failed", "cancelled"]
    reply: Reply[Any] | None = None
    error: RetinueError | None = None


def _fingerprint(item: Item) -> str:
    return item.began.fingerprint if item.began else NOT_A_MESSAGE


def new_id() -> str:
    """An id for something that was given none."""
    return os.urandom(12).hex()


def source_name(untrusted: object) -> str:
    """What `untrusted=` names. It may be just True, as it is on a tool."""
    return "a message" if untrusted is True else str(untrusted or "")


def person(by: User | str) -> str:
    """The name under which a person's decision or answer is recorded."""
    if not by or not str(by):
        raise DecisionError("Say who decides: by=...")
    return str(by)


def decided(
    item: str,
    verdict: Literal["approve", "deny", "resolve"],
    by: User | str,
    arguments: Mapping[str, Any] | None = None,
    reason: str = "",
    result: Any = None,
) -> Decision:
    """A decision that is made now."""
    edited = None if arguments is None else plain_value(dict(arguments))
    roles, tenant = (tuple(by.roles), by.tenant) if isinstance(by, User) else ((), "")
    why, given = str(reason or ""), plain_value(result)
    return Decision(item, verdict, person(by), time.time(), edited, why, given, roles, tenant)


def message_item(opening: Opening) -> Item:
    """A new message as an inbox keeps it."""
    began = opening.began
    assert began is not None
    return Item(
        kind="message",
        id=began.message_id,
        began=began,
        preceded_by=opening.preceded_by,
        origin=began.origin,
    )


def steering_flag(when_busy: str, opening: Opening) -> int:
    """The flag for a message that steers. Refuses what could not apply to a running turn."""
    if when_busy not in get_args(WhenBusy):
        raise ConfigurationError(f"when_busy is queue, steer or interrupt, and not {when_busy!r}.")
    if when_busy != "steer":
        return 0
    has_its_own = opening.output or opening.model or opening.limits or opening.preceded_by
    began = opening.began
    if began and (began.replaces is not None or began.client_tools):
        raise ConfigurationError("A message that steers cannot replace another, or bring tools.")
    if has_its_own or opening.deps is not None:
        raise ConfigurationError(
            "A message that steers joins a running turn, so it cannot bring its own output, model, "
            "deps, limits or earlier messages."
        )
    return STEERS
