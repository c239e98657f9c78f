"""What could not be read, answered or delivered, kept for a person to look at.

A dead letter is deleted with its conversation, and is shown only as the agent's view allows. One
that came in is also stored that way. One that was going out is stored whole, for `resend`.
Turns that failed are the agent's own dead letters, and are only listed here.
"""

import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from retinue import Agent, ConfigurationError, Records, StoreError
from retinue.channels.gateway.limits import DAY
from retinue.channels.gateway.records import id_part
from retinue.core.text import digest, shorten

logger = logging.getLogger("retinue.channels")

KEPT_SECONDS = 30 * DAY
KEPT_CHARACTERS = 1_000_000
_MAX_FAILED_TURNS = 100_000
_CHANNEL = re.compile(r"(?:unverified:)?([\w-]+):")

# The fields that nobody wrote. Without them, a person could not tell whose message it was.
_NOT_WRITTEN = ("id", "channel", "conversation", "sender", "chat", "thread", "data")

Kind = Literal["unread", "unanswered", "undelivered"]


class DeadLetter(Struct, frozen=True):
    """One message, with the reason and the Unix time."""

    id: str
    kind: Kind
    channel: str
    reason: str
    at: float
    content: Any
    conversation: str = ""


class DeadLetters:
    """The messages that were set aside."""

    def __init__(self, agent: Agent, records: Records) -> None:
        self._agent = agent
        self._records = records

    async def keep(
        self, kind: Kind, channel: str, content: Any, reason: str, conversation: str
    ) -> None:
        """Store and log. The log gets no content."""
        content = msgspec.to_builtins(content)
        id = digest(kind, channel, content)[:12]
        item = DeadLetter(id, kind, channel, reason, time.time(), content, conversation)
        item = self._redacted(item)
        if kind == "unread":
            content = shorten(item.content, KEPT_CHARACTERS)
        elif kind == "unanswered":
            content = item.content
        item = structs.replace(item, content=content, reason=shorten(item.reason, 500))
        if conversation:
            key = self._agent.conversation(conversation).key
            await self._records.tie(id, key, ttl=KEPT_SECONDS)
        await self._records.put(id, item, ttl=KEPT_SECONDS)
        logger.warning("Set aside %s, %s on %s: %r", id, kind, channel, item.reason)

    @asynccontextmanager
    async def keeping_failure(
        self, kind: Kind, channel: str, content: Any, conversation: str
    ) -> AsyncIterator[None]:
        """Set a message aside if the block fails, since it would hold up its queue for ever.

        Only an outage of the store is raised, as that is worth another try.
        """
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            logger.debug("A message on %s is %s.", channel, kind, exc_info=True)
            reason = f"{type(error).__name__}: {error}"
            await self.keep(kind, channel, content, reason, conversation)

    async def all(self) -> list[DeadLetter]:
        """Everything, the oldest first."""
        items = [msgspec.convert(record.value, DeadLetter) async for record in self._records.scan()]
        items += (await self._failed_turns()).values()
        return sorted(map(self._redacted, items), key=lambda item: item.at)

    async def of_person(self, person: str) -> list[DeadLetter]:
        """What was set aside in a person's conversations, apart from the turns that failed."""
        found = []
        async for record in self._records.scan():
            item = msgspec.convert(record.value, DeadLetter)
            if not item.conversation and isinstance(item.content, dict):
                # Format 1 named the conversation only in the content.
                item = structs.replace(item, conversation=item.content.get("conversation", ""))
            if item.conversation.partition("/")[0] == id_part(person):
                found.append(self._redacted(item))
        return found

    async def _failed_turns(self) -> dict[str, DeadLetter]:
        """The agent's dead letters from the conversations that are on a channel, by id."""
        items = {}
        for letter in await self._agent.dead_letters.list(limit=_MAX_FAILED_TURNS):
            id = letter.conversation_id
            if channel := _CHANNEL.match(id):
                content = {"conversation": id, "id": letter.id, "sender": letter.user}
                content["text"] = letter.text
                name = digest(id, letter.id)[:12]
                items[name] = DeadLetter(
                    name, "unanswered", channel[1], letter.error, letter.at, content
                )
        return items

    async def retry(self, id: str) -> None:
        """Have a turn that failed go on from where it stopped."""
        if (turn := (await self._failed_turns()).get(id)) is None:
            # An id that names nothing at all gets the error of `get`.
            await self.get(id)
            raise ConfigurationError(f"{id} is not a turn that failed, so it cannot be retried.")
        await self._agent.dead_letters.retry(turn.content["conversation"], turn.content["id"])

    def _redacted(self, item: DeadLetter) -> DeadLetter:
        reason = self._agent.view.text(item.reason)
        return structs.replace(item, reason=reason, content=self._redacted_part(item.content))

    def _redacted_part(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                name: part if name in _NOT_WRITTEN else self._redacted_part(part)
                for name, part in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._redacted_part(part) for part in value]
        return self._agent.view.text(value) if isinstance(value, str) else value

    async def get(self, id: str) -> DeadLetter:
        """One message, as it is stored."""
        record = await self._records.get(id)
        if record is not None:
            return msgspec.convert(record.value, DeadLetter)
        if turn := (await self._failed_turns()).get(id):
            return turn
        raise ConfigurationError(f"Nothing is set aside as {id!r}.")

    async def remove(self, id: str) -> None:
        """Forget one message."""
        if await self._records.delete(id):
            return
        if turn := (await self._failed_turns()).get(id):
            await self._agent.dead_letters.discard(turn.content["conversation"], turn.content["id"])
