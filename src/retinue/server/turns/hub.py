"""Accepts work for every protocol.

No route runs a turn itself. Rights and limits are checked here, so they hold on all routes alike,
and work is in its conversation's inbox before its sender hears that it was accepted.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

from msgspec import structs

from retinue import Agent, Conversation, Pending, StoreError, User
from retinue._support.rates import RateLimiter
from retinue._support.runtime import run_all
from retinue.core.stores import ConversationKey
from retinue.server.auth import is_unlimited, may, require
from retinue.server.errors import (
    Refusal,
    invalid,
    not_decidable,
    not_found,
    too_many,
    unavailable,
)
from retinue.server.library import Library
from retinue.server.limits import Quota, ServerLimits
from retinue.server.metrics import Metrics
from retinue.server.personal_data import conversations_of
from retinue.server.rights import Action, Rights, is_approver
from retinue.server.sharing import ByteBudget, ReadPacer
from retinue.server.turns import jobs
from retinue.server.turns.address import Address
from retinue.server.turns.feed import Feed, Feeds
from retinue.server.turns.frames import Answer, Label, Outcome, deletion_frames, ending_frame
from retinue.server.turns.mirror import Mirror, Publisher
from retinue.server.turns.posting import post
from retinue.server.turns.run import Run
from retinue.server.turns.stragglers import Stragglers

_ACTIONS: dict[type, Action] = {
    jobs.Chat: "chat",
    jobs.Regenerate: "chat",
    jobs.Call: "call",
    jobs.Resume: "resume",
}
_ERASED_AT_ONCE = 200
# Making a snapshot takes several times its size in memory.
_SNAPSHOTS_AT_ONCE = 4
_STOPPED = unavailable("This server stopped. The turn goes on: ask again under the same id.")


class Dispatcher(Publisher, Protocol):
    """Has the inboxes worked on, here or elsewhere, so that frames reach this server's feeds."""

    mirror: Mirror

    async def start(self, *, has_guests: bool) -> None:
        """Guests are mounted apps, which may open `agent.running()` themselves."""
        ...

    async def check(self) -> None:
        """Raise unless turns can be run."""
        ...

    async def erase(self, feed: Feed) -> None:
        """Remove every stored copy of the frames that a feed has had so far."""
        ...

    def wake(self, feed: Feed) -> None:
        """Say that something was posted to a feed's conversation."""
        ...

    async def stop(self, seconds: float) -> None:
        """Let the turns of this process finish. Those that do not are left to be taken up."""
        ...

    async def close(self) -> None: ...


class Hub:
    """The served agents, their feeds, and the limits on using them."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        feeds: Feeds,
        dispatcher: Dispatcher,
        limits: ServerLimits,
        library: Library,
        rights: Rights,
    ) -> None:
        self.agents = agents
        self.dispatcher = dispatcher
        self.limits = limits
        self.library = library
        self.rights = rights
        self.draining = False
        refill_seconds = limits.burst / limits.requests_per_second
        self._requests = RateLimiter(limits.burst, refill_seconds, gradual=True)
        self.connections = Quota("connections", limits.connections, limits.connections_per_user)
        self.uploads = Quota("uploads at once", limits.uploads, limits.uploads_per_user)
        self.unfinished = ByteBudget(limits.unfinished_bytes, limits.unfinished_bytes_per_user)
        self.unsent = ByteBudget(limits.unsent_bytes, limits.unsent_bytes_per_user)
        self.reads = ReadPacer(limits.reading_share)
        self.snapshots = asyncio.Semaphore(_SNAPSHOTS_AT_ONCE)
        self._turns = Quota(
            "open turns", limits.turns, limits.turns_per_user, limits.turns_per_conversation
        )
        self.metrics = Metrics(self._turns, self.connections)
        self._feeds = feeds
        self._is_closed = False
        self._runs: set[Run] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def open(self, *, has_guests: bool) -> None:
        """Begin to work on the inboxes, and to follow the journals."""
        await self.dispatcher.start(has_guests=has_guests)
        self._spawn(self.dispatcher.mirror.run())
        self._spawn(Stragglers(self, self._runs).run())

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.remove)

    def count_request(self, user: User) -> None:
        """Count one request or frame against the user's rate, or refuse it."""
        if not (is_unlimited(user) or self._requests.allows(user.key)):
            rate = self.limits.requests_per_second
            raise too_many(f"A user may make {rate:g} requests a second.")

    def agent(self, name: str) -> Agent:
        """A served agent."""
        if name not in self.agents:
            raise not_found(f"There is no agent {name!r}. The agents: {', '.join(self.agents)}.")
        return self.agents[name]

    def address(
        self,
        user: User,
        agent: str,
        conversation: str,
        owner: str | None = None,
        tenant: str | None = None,
    ) -> Address:
        """The conversation that a user means: by default their own. Naming one grants nothing."""
        self.agent(agent)
        owner = user.id if owner is None else owner
        tenant = user.tenant if tenant is None else tenant
        address = Address(agent, owner, conversation, tenant if owner else "")
        if not owner and Address.of(address.key).owner:
            raise invalid("That is the stored id of a user's conversation. Name its owner.")
        return address

    def conversation(self, address: Address) -> Conversation:
        """A handle. A turn is begun only through `start`, and an act is done within `acting`."""
        return self.agents[address.agent].conversation(address.key.id)

    def shown_items(self, user: User, agent: str, items: list[Pending]) -> list[Pending]:
        """An item's approvers see its real values. Anybody else sees them redacted."""
        view = self.agents[agent].view
        return [item if is_approver(user, item) else view.item(item) for item in items]

    async def pending(self, user: User, address: Address) -> list[Pending]:
        """A conversation's open items, as this user may see them."""
        return self.shown_items(user, address.agent, await self.conversation(address).pending())

    async def answer(self, run: Run) -> Answer:
        """Work's reply for the user who sent it, or its error raised."""
        answer, address = (await run.outcome()).answer(), run.label.address
        if answer.pending and self.agents[address.agent].view.filters:
            real = {item.id: item for item in await self.pending(run.user, address)}
            return structs.replace(answer, pending=[real.get(i.id, i) for i in answer.pending])
        return answer

    @asynccontextmanager
    async def acting(self, user: User, action: Action, address: Address) -> AsyncIterator[Feed]:
        """Let a user change a conversation without a turn, and give the feed that must be told."""
        await self.rights.require(user, action, address)
        self._refuse_if_draining()
        # It does not count as a turn, or a user with a full queue could keep staff out.
        async with self.feed(address) as feed:
            yield feed

    async def erase_user(self, user: User) -> int:
        """Erase a person from every agent, and their conversations' frames. Counts those."""
        if not user.id:
            raise invalid("Name the user.")
        keys: set[ConversationKey] = set()
        for agent in self.agents.values():
            keys.update(await conversations_of(agent, user))
            keys.update(ConversationKey(agent.name, id) for id in await agent.erase_user(user))
        addresses = [Address.of(key) for key in keys]
        for start in range(0, len(addresses), _ERASED_AT_ONCE):
            await run_all(map(self._erase_frames_at, addresses[start : start + _ERASED_AT_ONCE]))
        return len(addresses)

    async def _erase_frames_at(self, address: Address) -> None:
        async with self.feed(address) as feed:
            await self.erase_frames(feed, by="")

    async def erase_frames(self, feed: Feed, *, by: str) -> None:
        """Tell followers that their conversation is deleted, and remove its stored frames."""
        await self.dispatcher.publish(feed, deletion_frames(feed.address, by))
        await self.dispatcher.erase(feed)

    @asynccontextmanager
    async def feed(self, address: Address) -> AsyncIterator[Feed]:
        """A conversation's feed, up to date."""
        feed = self._feeds.take(address)
        try:
            await self.dispatcher.catch_up(feed)
            yield feed
        finally:
            self._feeds.give_back(feed)

    async def start(
        self,
        user: User,
        address: Address,
        work: jobs.Work,
        id: str | None = None,
        *,
        streamed: bool = True,
        recall: bool = True,
    ) -> Run:
        """Store work, if the user may have it done. What is sent again under an `id` runs once.

        Without `recall`, the caller knows that the id is new.
        """
        await self._authorise(user, address, work, id)
        if isinstance(work, jobs.Decide):
            work.check()
        sender = await self._as_member(user, address)
        self._refuse_if_draining()
        self._turns.take(user, address)
        feed = self._feeds.take(address)
        try:
            await self.dispatcher.catch_up(feed)
            after = feed.last
            posted = await post(self.conversation(address), sender, work, id, recall=recall)
            if (error := posted.outcome and posted.outcome.error) and error.code == "id_used":
                # Followers would take a `failed` frame for the end of the work that has this id.
                raise Refusal(error)
            label = Label(address, posted.item, jobs.new_id() if posted.outcome else "")
            if posted.outcome is None:
                self.dispatcher.wake(feed)
            else:
                await self.dispatcher.publish(feed, [ending_frame(label, posted.outcome)])
        except BaseException:
            self._release(user, feed)
            raise
        run = Run(label, user, feed, after, joined=posted.joined)
        if not streamed:
            feed.unstreamed.add(label.job)
        self._runs.add(run)
        run.ended.add_done_callback(lambda _: self._end(run))
        if self._is_closed:
            run.abandon(_STOPPED.problem)
            feed.close()
        return run

    async def _authorise(
        self, user: User, address: Address, work: jobs.Work, id: str | None
    ) -> None:
        if isinstance(work, jobs.Decide):
            await self._authorise_decision(user, address, work, id)
            return
        await self.rights.require(user, _ACTIONS[type(work)], address)
        if isinstance(work, jobs.Chat) and work.output is not None:
            # Checking an answer against a schema can take as long as the schema's author likes.
            require(user, "tools")

    async def _authorise_decision(
        self, user: User, address: Address, decision: jobs.Decide, id: str | None
    ) -> None:
        """Who may decide depends on the item. Only an approver may name one that is not open."""
        conversation = self.conversation(address)
        item = next((one for one in await conversation.pending() if one.id == decision.item), None)
        if item is not None or (may(user, "approve") and not self.rights.has_rule):
            await self.rights.require(user, "decide", address, item)
            return
        is_member = await self.rights.tenant_of(address) == user.tenant
        if is_member and (sent := jobs.item_id(user, decision, id)):
            if (await conversation.progress(sent)).status != "absent":
                # This user has sent the same decision before, and gets its answer again.
                return
        await self.rights.require(user, "read", address)
        raise not_decidable("There is no such open item. It may be settled already.")

    async def _as_member(self, user: User, address: Address) -> User:
        """The core takes nothing from another tenant, even from a user whom the rules let cross."""
        tenant = await self.rights.tenant_of(address)
        return user if user.tenant == tenant else structs.replace(user, tenant=tenant)

    def _refuse_if_draining(self) -> None:
        if self.draining:
            raise unavailable("This server is stopping, and takes no new work.")

    def _end(self, run: Run) -> None:
        feed, outcome = run.feed, run.ended.result()
        self._runs.remove(run)
        feed.forget(run.label.job, run.ended)
        feed.unstreamed.discard(run.label.job)
        if run.joined and not self._is_closed:
            self._spawn(self._tell_again(run, structs.replace(outcome, duplicate=True)))
            return
        self._release(run.user, feed)
        self.metrics.count_turn(feed.address.agent, outcome, time.monotonic() - run.accepted)

    async def _tell_again(self, run: Run, outcome: Outcome) -> None:
        """Followers get an end for each time that work was sent."""
        label = structs.replace(run.label, apart=jobs.new_id())
        try:
            with suppress(StoreError):
                await self.dispatcher.publish(run.feed, [ending_frame(label, outcome)])
        finally:
            self._release(run.user, run.feed)

    def _release(self, user: User, feed: Feed) -> None:
        self._turns.give_back(user, feed.address)
        self._feeds.give_back(feed)

    async def drain(self) -> None:
        """Take no new work, give what is open time to end, and then let every client go."""
        if self.draining:
            return
        self.draining = True
        seconds = self.limits.drain_seconds
        deadline = time.monotonic() + seconds
        try:
            if self._runs:
                await asyncio.wait([run.ended for run in self._runs], timeout=seconds)
            await self.dispatcher.stop(max(deadline - time.monotonic(), 0))
        finally:
            self._is_closed = True
            for task in self._tasks:
                task.cancel()
            for run in self._runs:
                run.abandon(_STOPPED.problem)
            for feed in self._feeds.in_use.values():
                feed.close()
            await self.dispatcher.close()
