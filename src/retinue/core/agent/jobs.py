"""Running background calls, and other work that is not a turn.

Such an item stays in its inbox until its work is over, while the process that does it holds that
inbox. If the process dies, the hold ends and the item is due again.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from retinue.core.agent.working import InboxWorker
from retinue.core.journal.changes import change_inbox, has_runner
from retinue.core.journal.items import Item, taken
from retinue.core.journal.journal import Journal
from retinue.core.stores.protocol import ConversationKey, Store, inbox_of
from retinue.core.turn.background import run_job
from retinue.core.turn.opening import Opening
from retinue.core.turn.stopper import Stopper
from retinue.errors import RetinueError, TurnCancelled

if TYPE_CHECKING:
    from retinue.core.agent.agent import Agent


logger = logging.getLogger("retinue")

_CALLERS_HEAD_START = 5
_running: dict[asyncio.Task[None], Agent] = {}


@asynccontextmanager
async def claiming(store: Store, queue: ConversationKey) -> AsyncIterator[AsyncIterator[Item]]:
    """Hold an inbox and give its items in order. Each is removed when the next is asked for."""
    inbox = inbox_of(store)

    async def items() -> AsyncIterator[Item]:
        while stored := await inbox.items(queue, due_by=math.inf, limit=1):
            item, removal = taken(queue, stored[0])
            yield item
            await inbox.change(removal)

    with Stopper() as stopper:
        journal = await Journal.open(store, queue, interrupt=stopper.interrupt)
        try:
            yield items()
        finally:
            await journal.close()


def start_job(agent: Agent, queue: ConversationKey, parent: Opening) -> None:
    """Run a background call in this process, with what its turn was given."""
    given = {"deps": parent.deps, "model": parent.model}
    options = {name: value for name, value in given.items() if value is not None}
    # The handle keeps an in-memory conversation that has no id alive until the job is over.
    handle = agent.conversation(parent.key.id)

    async def run() -> None:
        try:
            await run_jobs(handle.agent, options, queue)
        except RetinueError as error:
            logger.warning("A background call of %r was left for later: %s", handle.id, error)

    task = asyncio.create_task(run(), context=contextvars.Context())
    _running[task] = agent
    task.add_done_callback(_running.pop)


def jobs_of(agent: Agent) -> list[asyncio.Task[None]]:
    """The background calls that an agent's turns have started on this event loop."""
    loop = asyncio.get_running_loop()
    running = list(_running.items())
    return [t for t, owner in running if owner is agent and t.get_loop() is loop and not t.done()]


async def run_jobs(agent: Agent, options: Mapping[str, Any], queue: ConversationKey) -> None:
    """Run the background call in an inbox, and have its conversation woken with the result."""
    # This process answers the result itself if only it has the caller's `deps`, or if it has no
    # runner that would.
    wakes_it_here = bool(options) or not has_runner(agent.store, agent.name)
    results = []
    with suppress(TurnCancelled):
        async with claiming(agent.store, queue) as jobs:
            async for job in jobs:
                conversation = agent.conversation(job.conversation_id)
                await run_job(conversation.opening(is_preview=True, **options), job.call)
                result = Item(kind="result", id=f"result/{job.call}", call=job.call)
                due = time.time() + _CALLERS_HEAD_START if options else None
                await change_inbox(agent.store, result.put(conversation.key, due))
                results.append((conversation, result.id))
    for conversation, id in results if wakes_it_here else ():
        await InboxWorker(conversation, around=agent.hooks, options=options, only=id).drain()
