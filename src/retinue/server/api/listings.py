"""HTTP routes that list conversations and pending items, within one tenant."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert, structs

from retinue import Agent, Pending
from retinue.core.journal import Listed
from retinue.server.api.routing import Call, Offset, Owner, PageSize, Routes
from retinue.server.errors import invalid
from retinue.server.turns.address import Address, owner_prefix

routes = Routes()

# Other users' turns wait for the store and the event loop while one batch is read.
_BATCH = 100

Short = Annotated[str, Meta(max_length=200)]
Cursor = Annotated[Short, Meta(description="That of the last row of the page before.")]


class OwnerFilter(Struct, frozen=True):
    agent: str | None = None
    owner: Owner | None = None
    everyone: bool = False


class PendingListing(OwnerFilter, frozen=True):
    cursor: Cursor = ""
    limit: PageSize | None = None


class Listing(OwnerFilter, frozen=True):
    status: Literal["idle", "running", "waiting", "asking", "failed", "paused"] | None = None
    search: Annotated[Short, Meta(description="A part of the title, the owner or the id.")] = ""
    cursor: Cursor = ""
    limit: PageSize = 100
    offset: Offset = 0


class ConversationRow(Address, frozen=True, kw_only=True):
    """A conversation, with the Unix time of its last change.

    `failed` says that its last turn has failed, and `paused` that a person has taken over.
    """

    status: Literal["idle", "running", "waiting", "interrupted"]
    updated_at: float
    title: str
    metadata: dict[str, Any]
    failed: bool
    paused: bool
    cursor: str


class InboxRow(Address, frozen=True, kw_only=True):
    """A pending item, and the conversation in which to answer it, if the caller may."""

    item: Pending
    decidable: bool
    cursor: str


@routes("GET", "/v1/conversations", action="list")
async def list_conversations(call: Call, query: Listing) -> list[ConversationRow]:
    """List the caller's conversations, the latest first. Staff may ask for `everyone`'s."""
    rights, to_skip = call.hub.rights, query.offset
    rows: list[ConversationRow] = []
    async for listed in _latest(call, query, min(query.offset + query.limit, _BATCH)):
        address = Address.of(listed.key)
        if (place := covered(call, address, listed.tenant)) is None:
            continue
        if rights.has_rule and not await rights.allows(call.user, "read", address):
            continue
        if to_skip:
            to_skip -= 1
            continue
        is_interrupted = listed.status == "running" and not listed.held
        status = "interrupted" if is_interrupted else listed.status
        fields = {**structs.asdict(listed), **structs.asdict(place), "status": status}
        rows.append(convert(fields, ConversationRow))
        if len(rows) == query.limit:
            break
    return rows


@routes("GET", "/v1/pending", action="list_pending")
async def list_inbox(call: Call, query: PendingListing) -> list[InboxRow]:
    """List what waits in the caller's conversations or, for staff, `everyone`'s, agent by agent.

    A page ends with the conversation that brings it to `limit` items.
    """
    rights = call.hub.rights
    rows: list[InboxRow] = []
    async for agent, address, item, cursor in _open_items(call, query):
        if query.limit is not None and len(rows) >= query.limit and cursor != rows[-1].cursor:
            break
        if (place := covered(call, address, await rights.tenant_of(address))) is None:
            continue
        decidable = await rights.allows(call.user, "decide", address, item)
        if decidable or await rights.allows(call.user, "read", address):
            [shown] = call.hub.shown_items(call.user, agent.name, [item])
            fields = structs.asdict(place)
            rows.append(InboxRow(**fields, item=shown, decidable=decidable, cursor=cursor))
    return rows


async def _open_items(
    call: Call, query: PendingListing
) -> AsyncIterator[tuple[Agent, Address, Pending, str]]:
    """Each item with a cursor, which is the number of its agent and then the archive's own."""
    first, _, cursor = (query.cursor or "0:").partition(":")
    if not first.isdecimal():
        raise invalid("That is not a cursor that a page has given.")
    batch = min(query.limit + 1, _BATCH) if query.limit else _BATCH
    for number, agent in [*enumerate(named_agents(call, query))][int(first) :]:
        while True:
            options = {**selection(call), "limit": batch, "cursor": cursor or None}
            page = await agent.conversations.pending(**options)
            for found in page:
                yield agent, Address.of(found.key), found.item, f"{number}:{found.cursor}"
            if len(page) < batch:
                break
            cursor = page[-1].cursor
        cursor = ""


async def _latest(call: Call, query: Listing, batch: int) -> AsyncIterator[Listed]:
    """The conversations of all the agents that the request asks for, in one order."""
    cursor = query.cursor or None
    while True:
        pages = [
            await agent.conversations.page(
                **selection(call),
                status=query.status,
                search=query.search,
                cursor=cursor,
                limit=batch,
            )
            for agent in named_agents(call, query)
        ]
        merged = [listed for page in pages for listed in page.items]
        merged.sort(key=lambda listed: (listed.updated_at, listed.key.namespace), reverse=True)
        # Past the first `batch`, an agent's next page might belong in between.
        for listed in merged[:batch]:
            yield listed
        if len(merged) < batch:
            return
        cursor = merged[batch - 1].cursor


def named_agents(call: Call, query: OwnerFilter) -> Sequence[Agent]:
    """The agent that a listing names, or else all."""
    return [*call.hub.agents.values()] if query.agent is None else [call.hub.agent(query.agent)]


def selection(call: Call) -> dict[str, Any]:
    """The keywords that narrow a store's search to what the request asks for."""
    if owner := call.access.owner:
        return {"prefix": owner_prefix(owner, call.tenant or "")}
    return {"tenant": call.tenant}


def covered(call: Call, address: Address, stored_tenant: str) -> Address | None:
    """A conversation's address as a row gives it. None if the request does not ask for it."""
    tenant = address.tenant if address.owner else stored_tenant
    if call.tenant not in (None, tenant) or call.access.owner not in (None, address.owner):
        return None
    return structs.replace(address, tenant=tenant)
