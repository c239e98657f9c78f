"""Takes each admitted message: posts it to its conversation, or does what its command asks.

Whatever a message causes is stored before `take` returns, under an id that is derived from the
message's. So a message that the platform delivers again causes nothing new.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from retinue import Agent, MessageIdUsed, Origin, Records, RetinueError, StoreError
from retinue._support.rates import RateLimiter
from retinue.channels.gateway.arrival import Arrival
from retinue.channels.gateway.commands import FEEDBACK_VERBS, Command
from retinue.channels.gateway.dead_letters import DeadLetters
from retinue.channels.gateway.decisions import Decisions
from retinue.channels.gateway.feedback import take_feedback
from retinue.channels.gateway.files import attachments_of
from retinue.channels.gateway.limits import REMEMBERED_SECONDS, ChannelLimits
from retinue.channels.gateway.outbox import Outbox
from retinue.channels.gateway.quotes import needs_look_up, quoted
from retinue.core.text import digest, mark_data


def downloads_name(channel: str) -> str:
    """The name of the queue in which a channel's messages wait for their files."""
    return f"downloads {channel}"


@dataclass
class MessageHandler:
    """Applies the gateway's limits to a message, and passes it on.

    Attributes:
        handled: The messages that the journal does not know: commands, and those that were refused.
        steers: Whether a message joins its sender's running turn, on the channels that allow it.
    """

    agent: Agent
    outbox: Outbox
    decisions: Decisions
    dead_letters: DeadLetters
    handled: Records
    limits: ChannelLimits
    notices: dict[str, str]
    steers: bool
    _rate: RateLimiter = field(init=False)

    def __post_init__(self) -> None:
        self._rate = RateLimiter(self.limits.per_minute, 60, gradual=True)

    async def take(self, arrival: Arrival, *, is_counted: bool = True) -> None:
        """Store what a message asks for. One that `is_counted` is subject to the rate limit."""
        command, message = arrival.command, arrival.message
        is_stop = command is not None and command.verb == "stop"
        key = f"{digest('stop ' * is_stop + arrival.conversation)}/{digest(arrival.id)}"
        conversation = self.agent.conversation(arrival.conversation)
        if await self.handled.get(key):
            return
        if command is None and (await conversation.progress(arrival.id)).status != "absent":
            return
        if is_stop:
            # Someone who is over the rate limit can still stop what they have started.
            await conversation.withdraw(user=arrival.person)
            await conversation.cancel()
        elif is_counted and not self._rate.allows(arrival.person):
            await self._refuse_as_too_fast(arrival)
        elif command is not None:
            await self._obey(arrival, command)
        elif len(message.text) > self.limits.characters or len(arrival.files) > self.limits.files:
            await self._refuse(arrival, "It has too many characters or files.", "too_large")
        else:
            await self._post_in_order(arrival)
            return
        await self.handled.put(key, None, ttl=REMEMBERED_SECONDS)

    async def post(self, arrival: Arrival) -> None:
        """Fetch a message's files, and post it to its conversation."""
        message, adapter = arrival.message, self.outbox.adapter(arrival.channel)
        attachments, missing = await attachments_of(adapter, arrival.files)
        text, source = message.text, message.untrusted
        quote, is_untrusted = await quoted(self.agent, self.outbox, arrival)
        if quote:
            text = f"{text}\n{quote}".lstrip()
        if is_untrusted:
            source = source or "a message that was replied to"
        if missing:
            text += "\n" + mark_data("files that could not be fetched", "\n".join(missing))
            source = source or "the name of a file"
        steers = self.steers and adapter.traits.steers
        when_busy: Literal["steer", "queue"] = "steer" if steers else "queue"
        try:
            # The id is in use if an earlier attempt had other files, or its conversation is gone.
            with suppress(MessageIdUsed):
                await self.agent.conversation(arrival.conversation).post(
                    text,
                    message_id=arrival.id,
                    when_busy=when_busy,
                    attachments=attachments,
                    user=arrival.person,
                    untrusted=source if message.verified else "a sender who is not verified",
                    shared=message.place.shared,
                    origin=arrival.asker.origin(self.agent),
                )
        except StoreError:
            raise
        except RetinueError as error:
            await self._refuse(arrival, str(error), "failed")

    async def _post_in_order(self, arrival: Arrival) -> None:
        """A download takes longer than a platform waits, so its message is stored without it."""
        conversation = self.agent.conversation(arrival.conversation)
        name = downloads_name(arrival.channel)
        adapter = self.outbox.adapter(arrival.channel)
        needs_download = any(file.source for file in arrival.files)
        needs_download = needs_download or needs_look_up(adapter, arrival)
        can_download = hasattr(adapter, "download") or hasattr(adapter, "look_up")
        if needs_download or (can_download and await conversation.has_deliveries(name)):
            origin = Origin(name, msgspec.to_builtins(arrival))
            await conversation.post_delivery(origin, id=arrival.id)
        else:
            await self.post(arrival)

    async def _obey(self, arrival: Arrival, command: Command) -> None:
        if command.verb == "pending":
            await self.decisions.list_pending(arrival)
        elif command.verb == "pair":
            await self._tell(arrival, "paired")
        elif command.verb in FEEDBACK_VERBS:
            notice = await take_feedback(self.agent, self.outbox, arrival, command)
            await self._tell(arrival, notice)
        else:
            await self.decisions.decide(arrival, command)

    async def _refuse_as_too_fast(self, arrival: Arrival) -> None:
        await self._keep(arrival, "Its sender is over the rate limit.")
        # The id names the minute, so that a flood gets one notice in each.
        id, text = f"too fast {time.time() // 60}", self.notices["too_fast"]
        await self.outbox.post_notice(id, arrival.address, text, arrival.conversation)

    async def _refuse(self, arrival: Arrival, reason: str, notice: str) -> None:
        await self._keep(arrival, reason)
        await self._tell(arrival, notice)

    async def _keep(self, arrival: Arrival, reason: str) -> None:
        """Set a message aside as unanswered."""
        await self.dead_letters.keep(
            "unanswered", arrival.channel, arrival, reason, arrival.conversation
        )

    async def _tell(self, arrival: Arrival, notice: str) -> None:
        text = self.notices[notice]
        await self.outbox.post(arrival.id, arrival.address, text, arrival.conversation)
