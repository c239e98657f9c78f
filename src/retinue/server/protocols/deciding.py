"""Offering pending items to a client, and taking several of its answers in one request."""

from collections.abc import AsyncIterator, Iterable

from retinue import Pending
from retinue.server.api.routing import Call
from retinue.server.errors import Refusal, not_decidable
from retinue.server.turns.address import Address
from retinue.server.turns.frames import Answer, Frame
from retinue.server.turns.jobs import Work
from retinue.server.turns.run import Run


async def offers(call: Call, address: Address, items: list[Pending]) -> list[tuple[Pending, bool]]:
    """Each item as the caller may see it, and whether they may answer it."""
    shown = call.hub.shown_items(call.user, address.agent, items)
    return [(item, await _may_answer(call, address, item)) for item in shown]


async def _may_answer(call: Call, address: Address, item: Pending) -> bool:
    user = call.user
    is_own_request = user.id == item.requested_by and not item.allow_requester
    if is_own_request or user.id in item.approved_by:
        return False
    return await call.hub.rights.allows(user, "decide", address, item)


async def open_offers(call: Call, address: Address, answer: Answer) -> list[tuple[Pending, bool]]:
    """`offers` for those of an answer's items that still wait. Its own copies are redacted."""
    ids = {item.id for item in answer.pending}
    items = await call.hub.conversation(address).pending() if ids else []
    return await offers(call, address, [item for item in items if item.id in ids])


def nothing_waits() -> Refusal:
    """A request holds answers, but none for an item that is open."""
    return not_decidable("Nothing waits for this answer. It may have been settled already.")


async def start_all(
    call: Call, address: Address, work: Iterable[tuple[Work, str | None]]
) -> list[Run]:
    """Store all the work before any is reported, so that a client which leaves loses none."""
    return [await call.start(address, each, id) for each, id in work]


async def frames_of(runs: Iterable[Run]) -> AsyncIterator[Frame]:
    """The frames of several runs, one after another. A failure is the last frame."""
    for run in runs:
        async for frame in run.frames():
            yield frame
        if frame.type == "failed":
            return
