"""`Gateway`: one agent on any number of channels."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Self

import msgspec

from retinue import Agent, Attachment, ConfigurationError, Delivery, Records, StoreError
from retinue._support.locks import KeyedLock
from retinue._support.rates import RateLimiter
from retinue._support.runtime import run_all
from retinue.channels.gateway.access import Access
from retinue.channels.gateway.approvals import Approvals, literal
from retinue.channels.gateway.arrival import Arrival, conversation_id, own_conversation
from retinue.channels.gateway.dead_letters import DeadLetters
from retinue.channels.gateway.decisions import Decisions, verdicts_name
from retinue.channels.gateway.files import as_file
from retinue.channels.gateway.handler import MessageHandler, downloads_name
from retinue.channels.gateway.limits import ChannelLimits
from retinue.channels.gateway.notices import reworded
from retinue.channels.gateway.outbox import Address, Outbox, Parcel, backoff, origin_name
from retinue.channels.gateway.progress import Drafts
from retinue.channels.gateway.records import gateway_records
from retinue.channels.gateway.responder import Responder
from retinue.channels.gateway.upgrade import Upgrade
from retinue.channels.gateway.webhooks import Webhooks
from retinue.core.agent import InboxRunner
from retinue.core.channels import ChannelAdapter, Incoming
from retinue.core.plugins import load_plugin

logger = logging.getLogger("retinue.channels")

_STEADY_SECONDS = 60
_HOUR = 3_600

_Step = Callable[[Delivery], Awaitable[None]]


class Gateway:
    """Puts an agent on channels. While it is open, the agent is `running()`.

    Args:
        agent: An agent or a group.
        channels: Adapters, or the names of those that the environment configures.
        allow: Who is answered, as `channel:id` with `*` for any letters. The default is nobody.
        approvers: Whose decisions count. They are answered too.
        roles: For each role that an `Approval` names, which of the approvers have it.
        approvals: Where approvals are asked, as `channel:chat`.
        share: The tools whose files are sent along with the reply.
        stream: Show answers while they are written, where messages can be edited.
        steer: Let a message that comes during its sender's turn join that turn.
        notices: Other words for what the gateway itself says.

    Attributes:
        webhooks: An ASGI app that takes webhooks at any path that ends in a channel's name.
        access: Pairing codes, and the people who have paired.
        aside: The dead letters: what could not be read, answered or delivered.
    """

    def __init__(
        self,
        agent: Agent,
        channels: Iterable[ChannelAdapter | str] = (),
        *,
        allow: Iterable[str] = (),
        approvers: Iterable[str] = (),
        roles: Mapping[str, Iterable[str]] | None = None,
        approvals: str | None = None,
        share: Sequence[str] = (),
        stream: bool = True,
        steer: bool = True,
        limits: ChannelLimits | None = None,
        notices: Mapping[str, str] | None = None,
    ) -> None:
        share = [share] if isinstance(share, str) else share
        # Senders must not share the folder in which this process runs.
        self.agent = agent = agent.copy(capabilities=["security:workspaces"])
        self.limits = limits = limits or ChannelLimits()
        self.adapters = _by_name(channels)
        self.access = Access(self._records("access"), allow, approvers)
        self.aside = DeadLetters(agent, self._records("aside"))
        self._notices = reworded(notices or {})
        self._outbox = outbox = Outbox(
            agent, self.adapters, self._records("sent"), self.aside, limits.retry_seconds
        )
        self._approvals = Approvals(
            agent,
            self._records("codes"),
            outbox,
            self.access.approvers,
            self._route(approvals),
            {role: self.access.with_role(role, people) for role, people in (roles or {}).items()},
        )
        self._drafts = Drafts(agent, self.adapters, stream)
        self._responder = Responder(
            agent, outbox, self._approvals, self._drafts, self._notices, share
        )
        self._decisions = Decisions(agent, outbox, self._approvals)
        self._handler = MessageHandler(
            agent,
            outbox,
            self._decisions,
            self.aside,
            self._records("handled"),
            limits,
            self._notices,
            steer,
        )
        self._runner: InboxRunner | None = None
        self._running = AsyncExitStack()
        self._arrival_order = KeyedLock()
        self._refusals = RateLimiter(1, _HOUR)
        self._listeners: list[asyncio.Task[None]] = []
        self.webhooks = Webhooks(
            {
                name: partial(hook, inbox=_Inbox(self, name))
                for name, adapter in self.adapters.items()
                if (hook := getattr(adapter, "webhook", None))
            }
        )

    def _records(self, kind: str) -> Records:
        return gateway_records(self.agent, kind)

    def _route(self, approvals: str | None) -> Address | None:
        if approvals is None:
            return None
        route = Address.parse(approvals)
        self._outbox.adapter(route.channel)
        if not self.access.approvers.patterns:
            raise ConfigurationError(f"Approvals go to {approvals}, so name their approvers too.")
        return route

    async def start(self) -> None:
        """Connect, and take up whatever an earlier process left."""
        if not self.adapters:
            raise ConfigurationError("The gateway has no channel.")
        if self._runner is not None:
            return
        if not self.agent.store.durable:
            logger.warning("The agent's store is in memory, so a restart loses waiting messages.")
        channels = frozenset(self.adapters)
        await Upgrade(self.agent, self._records, channels, self._handler, self._responder).run()
        steps = {
            origin_name: self._deliver,
            downloads_name: _for_arrival(self._handler.post),
            verdicts_name: _for_arrival(self._decisions.report),
        }
        deliver = {
            name_of(channel): partial(self._set_aside_failures, channel, step)
            for channel in channels
            for name_of, step in steps.items()
        }
        # `stop` does the draining, since answers are delivered only while the runner is open.
        running = self.agent.running(
            turns=self.limits.turns, drain_seconds=0, around=self._drafts.around, deliver=deliver
        )
        self._runner = await self._running.enter_async_context(running)
        self._listeners = [asyncio.create_task(self._listen(a)) for a in self.adapters.values()]

    async def stop(self) -> None:
        """Stop listening, and let running turns end. The next start finishes any that do not."""
        for listener in self._listeners:
            listener.cancel()
        await asyncio.gather(*self._listeners, return_exceptions=True)
        try:
            with suppress(TimeoutError, StoreError):
                await asyncio.wait_for(self.idle(), self.limits.drain_seconds)
        finally:
            self._runner = None
            await self._running.aclose()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    async def run(self) -> None:
        """Serve until cancelled, or until every channel has ended. A wrong setting is raised."""
        async with self:
            await run_all(_outcome(listener) for listener in self._listeners)
            await self.idle()

    async def idle(self) -> None:
        """Return once everything that has arrived is answered, and the answers are sent."""
        if self._runner is not None:
            await self._runner.idle()

    async def send(
        self, to: str, markdown: str, *, files: Sequence[Attachment] = (), id: str | None = None
    ) -> None:
        """Put a message for `channel:chat` in the outbox. One `id` is sent there once."""
        id = f"send {id or os.urandom(16).hex()}"
        address = Address.parse(to)
        if any(file.blob is None or file.blob.data is None for file in files):
            raise ConfigurationError(
                "A file needs its content to be sent. Use Attachment.from_path or from_bytes."
            )
        attached = tuple(as_file(file, file.data) for file in files)
        await self._outbox.post(id, address, markdown, own_conversation(address), files=attached)

    async def retry(self, id: str) -> None:
        """Have a turn that was set aside as failed go on. What it has done is not done again."""
        await self.aside.retry(id)

    async def resend(self, id: str) -> None:
        """Put a message that was set aside as undelivered back in the outbox."""
        await self._outbox.resend(id)

    async def accept(self, channel: str, message: Incoming) -> None:
        """Store a message for answering, or refuse it. Calls keep the order they began in."""
        if not (message.text.strip() or message.files or message.replied_to):
            return
        arrival = Arrival(channel, conversation_id(channel, message), message)
        async with self._arrival_order.holding(arrival.conversation):
            await self._admit(arrival)

    async def _admit(self, arrival: Arrival) -> None:
        command = arrival.command
        if command and command.verb == "pair":
            await self.access.pair(command.code, arrival.person)
        if not await self.access.admits(arrival.channel, arrival.person):
            await self._refuse(arrival)
            return
        if command and command.code:
            # A decision waits its turn in the conversation that it decides about.
            about = await self._approvals.conversation_of(command.code)
            arrival = Arrival(arrival.channel, about or arrival.conversation, arrival.message)
        await self._handler.take(arrival)

    async def _refuse(self, arrival: Arrival) -> None:
        if self._refusals.allows(arrival.person):
            logger.warning("Refused %r, who is not on the allow-list.", arrival.person)
            if not arrival.message.place.shared:
                text = self._notices["stranger"].replace("{person}", literal(arrival.person))
                await self._outbox.post_notice(
                    arrival.id, arrival.address, text, arrival.conversation
                )

    async def _deliver(self, delivery: Delivery) -> None:
        """A channel's queue has the conversation's answers, and the outbox's own parcels."""
        if "outgoing" in delivery.origin.address:
            await self._outbox.send(msgspec.convert(delivery.origin.address, Parcel))
        else:
            await self._responder.respond(delivery)

    async def _set_aside_failures(self, channel: str, step: _Step, delivery: Delivery) -> None:
        content = {"id": delivery.id, "text": delivery.text, **delivery.origin.address}
        conversation = delivery.conversation_id
        async with self.aside.keeping_failure("unanswered", channel, content, conversation):
            await step(delivery)

    async def _listen(self, adapter: ChannelAdapter) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                return await adapter.listen(_Inbox(self, adapter.name))
            except ConfigurationError as error:
                logger.error("The channel %s has stopped: %s", adapter.name, error)
                raise
            except Exception as error:
                failures = 1 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
                seconds = getattr(error, "seconds", None) or min(backoff(failures), _STEADY_SECONDS)
                logger.warning("Connecting to %s again in %.1f s: %r", adapter.name, seconds, error)
            await asyncio.sleep(seconds)


class _Inbox:
    def __init__(self, gateway: Gateway, channel: str) -> None:
        self.records = gateway._records(f"adapter.{channel}")
        self._gateway = gateway
        self._channel = channel

    async def accept(self, message: Incoming) -> None:
        await self._gateway.accept(self._channel, message)

    async def set_aside(self, content: str, reason: str, about: Incoming | None = None) -> None:
        conversation = conversation_id(self._channel, about) if about else ""
        await self._gateway.aside.keep("unread", self._channel, content, reason, conversation)


def _for_arrival(step: Callable[[Arrival], Awaitable[None]]) -> _Step:
    """A step for a queue whose deliveries each carry a received message."""
    return lambda delivery: step(msgspec.convert(delivery.origin.address, Arrival))


def _by_name(channels: Iterable[ChannelAdapter | str]) -> dict[str, ChannelAdapter]:
    adapters: dict[str, ChannelAdapter] = {}
    for channel in [channels] if isinstance(channels, str) else channels:
        adapter = load_plugin("channels", channel)() if isinstance(channel, str) else channel
        if adapters.setdefault(adapter.name, adapter) is not adapter:
            raise ConfigurationError(f"Two channels are named {adapter.name!r}. Rename one.")
    return adapters


async def _outcome(task: "asyncio.Task[None]") -> None:
    await task
