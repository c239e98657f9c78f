"""A process that runs turns for a cluster."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity, worker
from temporalio.client import Client

from retinue import Agent, Job, Reply
from retinue._support.runtime import run_all
from retinue._support.tasks import every
from retinue.core.agent import InboxRunner
from retinue.core.stores import ConversationKey, Store
from retinue.core.turn import Next
from retinue.server.cluster.relay import RemoteSink, Sender
from retinue.server.cluster.temporal import Scheduler, Temporal, shared_database
from retinue.server.cluster.workflow import ACTIVITY, ConversationWorkflow, Step
from retinue.server.library import Library
from retinue.server.turns.migration import post_ticket
from retinue.server.turns.reporter import Reporter
from retinue.server.turns.serving import prepare_agents

_BEATS_PER_TIMEOUT = 5


class Worker:
    """A process that runs agents' turns for a cluster's servers.

    Give it the same agents as the servers have.

    Args:
        turns: How many to run at once, for each agent.
        drain_seconds: How long running turns get to finish before they move to another worker.
    """

    def __init__(
        self,
        agents: Agent | Iterable[Agent],
        temporal: Temporal,
        *,
        store: Store | str | None = None,
        library: Library | None = None,
        turns: int = 200,
        drain_seconds: float = 25,
    ) -> None:
        self._library = library or Library()
        self.agents = prepare_agents(agents, store, self._library)
        self._temporal = temporal
        self._turns = turns
        self._drain_seconds = drain_seconds
        self._database = shared_database(self.agents)
        self._sender = Sender(self._database)
        self._runners: dict[str, InboxRunner] = {}

    async def run(self, until: asyncio.Event, on_ready: Callable[[], None] = lambda: None) -> None:
        """Work until the event is set, and then drain."""
        await self._database.open()
        sweeping = asyncio.create_task(self._sender.sweep())
        try:
            client = await self._temporal.connect()
            workers = [self._worker_for(client, name) for name in self.agents]

            async def stop_when_told() -> None:
                on_ready()
                await until.wait()
                await run_all(each.shutdown() for each in workers)

            async with self._running(Scheduler(self._temporal, client, self._database)):
                await run_all([*(each.run() for each in workers), stop_when_told()])
        finally:
            sweeping.cancel()
            await self._database.close()
            for agent in self.agents.values():
                await agent.close()
            await self._library.close()

    @asynccontextmanager
    async def _running(self, scheduler: Scheduler) -> AsyncIterator[None]:
        """Find what has become due, such as a timer, and have Temporal give it to some worker."""
        async with AsyncExitStack() as stack:
            for name, agent in self.agents.items():
                running = agent.running(
                    turns=self._turns,
                    drain_seconds=self._drain_seconds,
                    around=self._report,
                    dispatch=scheduler.dispatch,
                )
                self._runners[name] = await stack.enter_async_context(running)
            yield

    async def _report(self, job: Job, next: Next[Job, Reply[Any]]) -> Reply[Any]:
        # Temporal's clock orders the attempts of different machines.
        in_activity = activity.in_activity()
        started = activity.info().started_time.timestamp() if in_activity else time.time()
        sink = RemoteSink(self._sender, job.conversation.key.namespace, started)
        return await Reporter(job, sink).run(next)

    def _worker_for(self, client: Client, agent: str) -> worker.Worker:
        beat = timedelta(seconds=self._temporal.heartbeat_seconds / _BEATS_PER_TIMEOUT)
        return worker.Worker(
            client,
            task_queue=self._temporal.task_queue(agent),
            # Without an id, Temporal blocks the loop for seconds while it hashes every module.
            build_id="retinue",
            workflows=[ConversationWorkflow],
            activities=[self._advance],
            max_concurrent_activities=self._turns,
            max_heartbeat_throttle_interval=beat,
            graceful_shutdown_timeout=timedelta(seconds=self._drain_seconds),
        )

    @activity.defn(name=ACTIVITY)
    async def _advance(self, step: Step) -> list[float]:
        """Do what is due in a conversation.

        A store's failure or a cancellation makes Temporal try again, for as long as it takes. The
        inbox and the journal say what is left to do.
        """
        async with _heartbeating():
            if step.ticket not in ("", step.id):
                await post_ticket(self.agents[step.agent], step.ticket)
            if (id := await self._database.conversation_id(step.id)) is not None:
                await self._runners[step.agent].work(ConversationKey(step.agent, id))
        return []


@asynccontextmanager
async def _heartbeating() -> AsyncIterator[None]:
    timeout = activity.info().heartbeat_timeout
    assert timeout is not None

    async def beat() -> None:
        activity.heartbeat()

    beating = asyncio.create_task(every(timeout.total_seconds() / _BEATS_PER_TIMEOUT, beat))
    try:
        yield
    finally:
        beating.cancel()
