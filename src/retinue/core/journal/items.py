"""What an inbox holds. The field names of `Item` are the stored format.

An item is stored before it is acknowledged, and leaves its inbox in the commit that takes it into
the journal. So it is taken exactly once, wherever a process dies.

Work that is not a turn has an inbox of its own, under a key that no conversation has: deliveries to
a channel, background jobs, and dead letters. Holding that key is what keeps two processes apart.
"""

import base64
import math
import os
import threading
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from retinue.core.data.delivery import Delivery, Origin, StoredError
from retinue.core.data.identity import User
from retinue.core.data.messages import Blob, Message
from retinue.core.data.pending import Decision
from retinue.core.data.schedules import Schedule
from retinue.core.journal.entries import unstorable
from retinue.core.journal.facts import Began, Claimed
from retinue.core.stores.protocol import ConversationKey, InboxChange, Store, StoredItem, inbox_of
from retinue.core.text import digest, encode_json
from retinue.errors import StoreError

Kind = Literal[
    "message",
    "call",
    "decision",
    "resume",
    "event",
    "timer",
    "signal",
    "wake",
    "result",
    "job",
    "delivery",
]

WAITS_ITS_TURN = 1
"""Flags an item that a `chat` must not overtake."""
STEERS = 2
"""Flags a message that may join the running turn."""
LAPSES = 4
"""Flags a timer that is dropped when a user writes."""

ALL = 2**31 - 1
"""The limit for reading every item of an inbox."""
WAKE_ID = "retinue/wake"
OWN_IDS = ("retinue/", "timer/", "signal/", "result/")
"""How the ids of the items begin that Retinue makes, and that replace what has the same id."""
_TICK = 1e-6


class Item(Struct, kw_only=True, omit_defaults=True):
    """One piece of work.

    Attributes:
        id: What `reply_to` knows it by.
        began: The message, call, event or timer that will begin a turn.
        user: Who posted a decision, or asked to resume.
        signal: The key of the signal to look for.
        conversation_id: The conversation that a job or a dead letter belongs to.
        call: The number of the call that runs in the background.
        turn: For a dead letter or its retry: the number of the turn that failed.
        error: For a dead letter: why. For a waiting message: that it was withdrawn.
        claim: How to recognise the agent that it was posted to, if that has no name.
        set_in: For a timer: the number of the turn whose tool set it.
        for_nonce: That of the conversation which it is for. It is dropped if that was deleted.
    """

    kind: Kind
    id: str
    began: Began | None = None
    preceded_by: Sequence[Message] = ()
    decision: Decision | None = None
    user: User | None = None
    origin: Origin | None = None
    schedule: Schedule | None = None
    signal: str = ""
    conversation_id: str = ""
    call: int = 0
    turn: int = 0
    error: StoredError | None = None
    delivery: Delivery | None = None
    claim: Claimed | None = None
    set_in: int = 0
    for_nonce: str = ""

    @property
    def place(self) -> str:
        """Its id in the store, which is not encrypted and so must say nothing."""
        return place_of(self.id)

    def stored(self, due: float | None = None, flags: int = 0) -> StoredItem:
        """The item as a store keeps it. Without a time it is due now, after all earlier ones."""
        data = encode_json(self, _blob_as_text)
        try:
            # An item that could not be read would hold up its inbox for ever.
            msgspec.json.decode(data, type=Item, dec_hook=lambda *_: Blob(""))
        except (ValueError, RecursionError) as error:
            raise unstorable("an inbox", str(error).replace("$.", "")) from None
        return StoredItem(self.place, data, os.urandom(8).hex(), due or _clock.next(), flags)

    def put(self, key: ConversationKey, due: float | None = None, flags: int = 0) -> InboxChange:
        """The change that puts it into an inbox, in place of any item with its id."""
        return InboxChange(key, self.place, self.stored(due, flags))


class Taken(NamedTuple):
    """An item that is being worked on, and the change that takes it out of its inbox."""

    item: Item
    removal: InboxChange


class _Clock:
    """Gives strictly increasing times, so that one process's items keep their order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = 0.0

    def next(self) -> float:
        with self._lock:
            self._last = max(time.time(), self._last + _TICK)
            return self._last


_clock = _Clock()


def place_of(id: str) -> str:
    """The store's id for an item."""
    return digest(id)


def timer(schedule: Schedule, user: User | None) -> Item:
    """The item that fires a schedule."""
    began = Began(Message.data("timer", schedule.text), user=user, composed=True)
    return Item(kind="timer", id=timer_id(schedule.key), began=began, schedule=schedule)


def timer_id(key: str) -> str:
    """The id of the item for the schedule with this key."""
    return f"timer/{key}"


def put_timer(key: ConversationKey, item: Item, due: float | None = None) -> InboxChange:
    """The change that sets a timer, for its schedule's time unless another is `due`."""
    assert item.schedule is not None
    flags = LAPSES if item.schedule.unless_user_writes else 0
    return item.put(key, due or item.schedule.at, flags)


def taken(key: ConversationKey, stored: StoredItem) -> Taken:
    """A stored item, read. Taking a timer that repeats sets it for its next time."""
    item = read_item(stored)
    following = item.schedule.following() if item.schedule else None
    again = None
    if following is not None:
        again = put_timer(key, msgspec.structs.replace(item, schedule=following)).item
    return Taken(item, InboxChange(key, stored.id, again, stored.version))


def read_item(stored: StoredItem) -> Item:
    """The inverse of `Item.stored`."""
    try:
        return msgspec.json.decode(stored.data, type=Item, dec_hook=_blob_from_text)
    except ValueError as error:
        raise StoreError(
            f"An item of an inbox is corrupt, or of a newer format: {error}."
        ) from None


async def read_schedules(store: Store, key: ConversationKey) -> list[Schedule]:
    """A conversation's schedules, the next first."""
    stored = await inbox_of(store).items(key, due_by=math.inf, limit=ALL)
    return [item.schedule for item in map(read_item, stored) if item.schedule is not None]


def side_queue(agent: str, name: str) -> str:
    """What stands for the agent in the keys of work that is not a turn."""
    return f"{agent}\0{name}"


def deliveries_of(key: ConversationKey, origin: str) -> ConversationKey:
    """The inbox of what a conversation has yet to deliver to one origin."""
    return ConversationKey(side_queue(key.agent, f"to {origin}"), key.id)


def dead_letters_of(key: ConversationKey) -> ConversationKey:
    """The inbox of a conversation's dead letters."""
    return ConversationKey(side_queue(key.agent, "dead"), key.id)


def job_of(key: ConversationKey, call: int) -> ConversationKey:
    """The inbox that holds one background call until it is over."""
    return ConversationKey(side_queue(key.agent, "jobs"), digest(key.id, call))


def _blob_as_text(blob: object) -> str:
    if not isinstance(blob, Blob):
        raise TypeError(f"A {type(blob).__name__} cannot be stored as JSON.")
    return f"{blob.digest}:{base64.b64encode(blob.data or b'').decode()}"


def _blob_from_text(cls: type, text: str) -> Blob:
    name, _, data = text.partition(":")
    return Blob(name, base64.b64decode(data) if data else None)
