"""What a person needs in order to decide a pending item, and to see what came of it."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from retinue import Agent, Decision, Pending, Tool
from retinue.core.journal import Listed
from retinue.server.api.listings import OwnerFilter, named_agents, selection
from retinue.server.api.routing import CONVERSATION, Call, PageSize, Routes
from retinue.server.receipts import Receipt, read_receipts
from retinue.server.turns.address import Address

routes = Routes()

_FOR_PEOPLE = ("approval", "unknown_outcome")


class ReviewListing(OwnerFilter, frozen=True):
    limit: PageSize = 50


class WhichReceipts(Struct, frozen=True):
    since: Annotated[float, Meta(description="Only those changed since this Unix time.")] = 0


class Review(Struct, frozen=True):
    """A pending item with its context.

    Attributes:
        decidable: Whether the caller may decide it.
        parameters: The JSON Schema of the tool's arguments, if the served code declares it.
        asked: The arguments as they were before any approver changed them.
        decisions: The approvals that it has had so far.
        untrusted: The sources of untrusted content that the agent had read.
    """

    address: Address
    item: Pending
    decidable: bool
    description: str
    parameters: dict[str, Any] | None
    asked: dict[str, Any]
    decisions: list[Decision]
    untrusted: list[str]


@routes("GET", "/v1/reviews", action="list_pending")
async def list_reviews(call: Call, query: ReviewListing) -> list[Review]:
    """List the latest items that wait for a person, in the order in which they came."""
    by_id: dict[str, Review] = {}
    for agent in named_agents(call, query):
        enough = len(by_id) + query.limit
        async for listed in _asking(call, agent, query.limit):
            found = await _reviews_of(call, Address.of(listed.key))
            by_id |= {each.item.id: each for each in found if each.item.kind in _FOR_PEOPLE}
            if len(by_id) >= enough:
                break
    reviews = sorted(by_id.values(), key=lambda each: each.item.created_at or 0)
    return reviews[-query.limit :]


async def _asking(call: Call, agent: Agent, batch: int) -> AsyncIterator[Listed]:
    """The conversations that the request covers and that may wait for a person."""
    owner, scope = call.access.owner, {**selection(call), "limit": batch}
    # A write that a crash has cut short is an open item, though its conversation is `running`.
    seen = set()
    for status in ("running", "asking"):
        cursor = None
        while True:
            page = await agent.conversations.page(status=status, cursor=cursor, **scope)
            for listed in page.items:
                is_covered = owner in (None, Address.of(listed.key).owner)
                is_live = status == "running" and listed.held
                if is_covered and not is_live and listed.key not in seen:
                    seen.add(listed.key)
                    yield listed
            if (cursor := page.cursor) is None:
                break


@routes("GET", f"{CONVERSATION}/reviews")
async def read_reviews(call: Call) -> list[Review]:
    """List a conversation's open items, each with its tool's schema and its earlier approvals."""
    return await _reviews_of(call, call.address)


@routes("GET", f"{CONVERSATION}/receipts")
async def list_receipts(call: Call, query: WhichReceipts) -> list[Receipt]:
    """List the calls that waited or ran in the background: what ran, and who allowed it."""
    receipts = await read_receipts(call.agent.conversations, call.address.key, since=query.since)
    return [receipt.shown(call.agent.view) for receipt in receipts]


async def _reviews_of(call: Call, address: Address) -> list[Review]:
    agent = call.hub.agents[address.agent]
    items = await call.hub.conversation(address).pending()
    if not items:
        return []
    ledger = await agent.conversations.ledger(address.key)
    place = address if address.owner else structs.replace(address, tenant=ledger.tenant)
    may_read = await call.hub.rights.allows(call.user, "read", address)
    receipts = []
    if any(item.approved_by for item in items):
        receipts = await read_receipts(agent.conversations, address.key)
    reviews = []
    for item in items:
        decidable = await call.hub.rights.allows(call.user, "decide", address, item)
        if not (decidable or may_read):
            continue
        [shown] = call.hub.shown_items(call.user, agent.name, [item])
        if decidable and item.form is None:
            # Whoever may edit a call sends all its values back, so none may be redacted.
            shown = item
        receipt = next((each for each in receipts if item.id in each.items), None)
        if receipt is not None and shown is not item:
            receipt = receipt.shown(agent.view)
        tool = _declared_tool(agent, item)
        review = Review(
            place,
            shown,
            decidable,
            description=tool.description if tool and decidable else "",
            parameters=tool.parameters if tool and decidable else None,
            asked=receipt.asked if receipt else shown.arguments,
            decisions=receipt.decisions if receipt else [],
            # A sub-agent that waits has passed its sources up, so the root's ledger has them all.
            untrusted=[agent.view.text(source) for source in ledger.taint],
        )
        reviews.append(review)
    return reviews


def _declared_tool(agent: Agent, item: Pending) -> Tool | None:
    """A tool that is only known while a turn runs, such as an MCP server's, is not found."""
    for name in item.path:
        agent = next((child for child in agent.children if child.name == name), agent)
    for setup in (agent.setup, *agent.setup.handoffs.values()):
        for tool in setup.tools:
            if tool.name == item.tool:
                return tool
    return None
