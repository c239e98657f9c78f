"""The work that a client can post to a conversation, and the ids that it is known by."""

import os
from hashlib import blake2b
from typing import Any, Literal

import msgspec
from msgspec import Struct

from retinue import ToolSpec, User
from retinue.core.agent import WhenBusy
from retinue.core.text import digest
from retinue.server.errors import invalid

REMEMBERED_SECONDS = 7 * 24 * 3_600


class File(Struct, frozen=True, forbid_unknown_fields=True):
    """An attachment, with its content in Base64."""

    media_type: str
    data: bytes
    name: str = ""


class _Work(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Chat(_Work, frozen=True):
    """Send a message.

    Attributes:
        output: The JSON Schema that the answer must fit.
        transcript: OpenAI-style messages, in place of `text`. The last is sent, and the others
            are the history if the conversation is new.
        news: The positions of those that a conversation which exists has not heard yet.
        replaces: The id of the user's message that this one is an edit of.
    """

    text: str = ""
    files: tuple[File, ...] = ()
    output: dict[str, Any] | None = None
    transcript: tuple[dict[str, Any], ...] = ()
    news: tuple[int, ...] = ()
    when_busy: WhenBusy = "queue"
    replaces: str | None = None
    client_tools: tuple[ToolSpec, ...] = ()


class Regenerate(_Work, frozen=True):
    """Answer a user's message again: by default the last."""

    replaces: str | None = None
    client_tools: tuple[ToolSpec, ...] = ()


class Call(_Work, frozen=True):
    """Run a tool that the model could call."""

    tool: str
    arguments: dict[str, Any]


class Decide(_Work, frozen=True):
    """Answer a pending item."""

    item: str
    verdict: Literal["approve", "deny", "resolve"]
    arguments: dict[str, Any] | None = None
    reason: str = ""
    result: Any = None

    def check(self) -> None:
        """Whoever sends a result does not mean the call to run, as approving it would make it."""
        if self.result is not None and self.verdict != "resolve":
            raise invalid(f"A `result` goes with the verdict resolve, not {self.verdict}.")
        if self.arguments and self.verdict != "approve":
            raise invalid(f"`arguments` go with the verdict approve, not {self.verdict}.")


class Resume(_Work, frozen=True):
    """Finish a turn that failed or was cancelled."""


Sent = Chat | Regenerate | Call
Work = Sent | Decide | Resume

_SCOPED = "retinue.server/"


def new_id() -> str:
    """An id for work or a conversation."""
    return os.urandom(12).hex()


def item_id(user: User, work: Work, id: str | None) -> str | None:
    """The inbox's id for work. Staff choose their ids without knowing anybody else's."""
    if id is None or isinstance(work, Sent):
        return id
    return f"{_SCOPED}{fingerprint_of(user, work)}/{id}"


def client_id(item: str) -> str:
    """The inverse of `item_id`."""
    return item.removeprefix(_SCOPED).partition("/")[2] if item.startswith(_SCOPED) else item


def fingerprint_of(user: User, work: Work) -> str:
    """A digest of who asks for what. The history that comes with a message is no part of it."""
    if isinstance(work, Chat) and work.transcript:
        work = Chat(output=work.output, transcript=work.transcript[-1:], replaces=work.replaces)
    content = blake2b(msgspec.json.encode(work, order="sorted")).digest()
    return digest(user.id, content)[:16]
