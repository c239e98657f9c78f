"""Looking after the conversations in a store, without their agents."""

import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from datetime import timedelta
from typing import Any, Literal, get_args

import msgspec
from msgspec import structs

from retinue._support.runtime import blocking, run_all
from retinue.core.data.files import StoredFile
from retinue.core.data.identity import User
from retinue.core.data.messages import Blob, Message
from retinue.core.data.pending import Decision, Pending
from retinue.core.data.returnable import Returnable
from retinue.core.data.schedules import Schedule, as_seconds
from retinue.core.data.usage import Usage
from retinue.core.journal import facts
from retinue.core.journal.deletion import delete_conversation
from retinue.core.journal.entries import decode_entry, fold, load_attachments, read_blob
from retinue.core.journal.history import read_messages
from retinue.core.journal.items import job_of, read_item, read_schedules
from retinue.core.journal.ledger import CallRecord, Checkpoint, Ledger
from retinue.core.journal.listing import (
    ASKING,
    FAILED,
    PAUSED,
    Listed,
    Page,
    owner_of,
    position_of,
    summaries,
    tenant_name,
)
from retinue.core.journal.reading import read_entries, read_ledger, read_pending
from retinue.core.journal.recent import recent_history
from retinue.core.journal.searching import search
from retinue.core.journal.timeline import Timeline, read_timeline
from retinue.core.models.protocol import ModelRequest
from retinue.core.stores.opening import open_store
from retinue.core.stores.protocol import (
    FORMAT,
    ConversationInfo,
    ConversationKey,
    Selection,
    Status,
    Store,
    inbox_of,
)
from retinue.core.stores.scratch import reachable
from retinue.errors import ConfigurationError

MAX_PAGE = 1_000
_AT_ONCE = 50
_MARKS = {"failed": FAILED, "paused": PAUSED, "asking": ASKING}


class OpenItem(Returnable, frozen=True):
    """A pending item, and the conversation in which to answer it."""

    key: ConversationKey
    item: Pending
    cursor: str = ""


def _as_is(value: Any) -> Any:
    return value


class Archive:
    """Lists, searches, exports and deletes stored conversations. `agent.conversations` is one.

    A method that takes a conversation accepts its id or, if the archive covers a whole store, its
    `ConversationKey`.

    Args:
        store: The store, or its URL.
        agent: The name of the agent whose conversations it covers. Without one, it covers them all.
        shown: A function that redacts the titles and metadata in lists.
    """

    def __init__(
        self, store: Store | str, agent: str | None = None, *, shown: Callable[[Any], Any] = _as_is
    ) -> None:
        self._store = open_store(store)
        self._shown = shown
        self.agent = agent

    @property
    def store(self) -> Store:
        """The store that is read. A dry run gets a stand-in for the real one."""
        return reachable(self._store)

    async def latest(
        self, *, prefix: str = "", status: Status | None = None, limit: int = 100, offset: int = 0
    ) -> list[ConversationInfo]:
        """Conversations whose ids start with `prefix`, the latest first."""
        selection = Selection(self.agent, prefix, limit=limit, offset=offset)
        if status not in (None, *get_args(Status)):
            raise ConfigurationError(f"A status is one of {', '.join(get_args(Status))}.")
        if status is not None:
            selection = structs.replace(selection, statuses=(status,))
        infos = await self.store.conversations(selection)
        return [structs.replace(info, listing=None) for info in infos]

    async def page(
        self,
        *,
        owner: User | str | None = None,
        tenant: str | None = None,
        prefix: str = "",
        status: Status | Literal["failed", "paused", "asking"] | None = None,
        search: str = "",
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page:
        """Conversations with their owners and titles, the latest first.

        Args:
            owner: Only this user's. A bare id is taken to be of `tenant`.
            tenant: Only this tenant's or, if it is empty, only those that have none.
            status: "asking" selects those among the waiting that wait for a person.
            search: Only those whose title, owner or id holds this, in any letter case.
            cursor: That of the last page, or of one of its conversations.
        """
        if not 0 < limit <= MAX_PAGE:
            raise ConfigurationError(f"A page has from 1 to {MAX_PAGE:,} conversations.")
        selection = _selection(self.agent, owner, tenant, prefix, status, cursor)
        wanted, items = search.casefold(), list[Listed]()
        async with aclosing(summaries(self.store, selection, limit + 1, wanted)) as found:
            async for listed, _ in found:
                title, metadata = self._shown([listed.title, listed.metadata])
                if wanted not in f"{title}\n{listed.owner}\n{listed.id}".casefold():
                    continue
                if len(items) == limit:
                    return Page(items, items[-1].cursor)
                items.append(structs.replace(listed, title=title, metadata=metadata))
        return Page(items)

    async def prune(
        self,
        *,
        older_than: float | timedelta,
        tenant: str | None = None,
        only: Callable[[ConversationKey], bool] = lambda key: True,
    ) -> list[ConversationKey]:
        """Delete the conversations that have been idle for this long, and return their keys.

        A conversation is kept if it waits for something, has anything posted or scheduled, or has
        been taken over by a person. So is any for which `only` returns False.
        """
        selection = _selection(self.agent, None, tenant, "", "idle", None)
        limit = time.time() - as_seconds(older_than)
        inbox, pruned = getattr(self.store, "inbox", None), []
        async for listed, _ in summaries(
            self.store, structs.replace(selection, before=(limit, ""))
        ):
            if listed.paused or not only(listed.key):
                continue
            log = await self.store.read(listed.key)
            if log is None or decode_entry(log.entries[-1], listed.key).at > limit:
                continue
            if fold(Ledger(), log.entries, listed.key).calls:
                continue
            if inbox is not None and await inbox.items(listed.key, due_by=math.inf, limit=1):
                continue
            if await delete_conversation(self.store, listed.key, at_head=log.cursor.head):
                pruned.append(listed.key)
        return pruned

    async def schedules(self, *, limit: int = 100) -> list[tuple[ConversationKey, Schedule]]:
        """The agent's next schedules, from the conversations that have the earliest work."""
        keys, _ = await inbox_of(self.store).due([self._key("").agent], math.inf, limit)
        found = [(key, each) for key in keys for each in await read_schedules(self.store, key)]
        return sorted(found, key=lambda pair: pair[1].at)[:limit]

    async def background(self, *, limit: int = 100) -> list[tuple[ConversationKey, CallRecord]]:
        """The agent's calls that are running in the background, or waiting to."""
        inbox, found = inbox_of(self.store), []
        queues, _ = await inbox.due([job_of(self._key(""), 0).agent], math.inf, limit)
        for queue in queues:
            for job in map(read_item, await inbox.items(queue, due_by=math.inf, limit=1)):
                key = self._key(job.conversation_id)
                if record := (await read_ledger(self.store, key)).calls.get(job.call):
                    found.append((key, record))
        return found

    async def search(
        self, text: str, *, prefix: str = "", limit: int = 20
    ) -> list[ConversationInfo]:
        """The latest conversations in which a message holds `text`, in any letter case."""
        return await search(self.store, Selection(self.agent, prefix, limit=limit), text)

    async def pending(
        self,
        *,
        prefix: str = "",
        tenant: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> list[OpenItem]:
        """Everything that waits, the latest first. An expired item stays until a turn closes it.

        With `limit`, the list ends with the conversation that brings it to that many items. The
        `cursor` of its last item gives the next page.
        """
        selection = _selection(self.agent, None, tenant, prefix, None, cursor)
        busy = structs.replace(selection, statuses=("running", "waiting"))
        found: list[OpenItem] = []
        batch: list[Listed] = []
        async with aclosing(summaries(self.store, busy, limit or _AT_ONCE)) as conversations:
            async for listed, _ in conversations:
                batch.append(listed)
                if len(batch) >= min(limit or _AT_ONCE, _AT_ONCE):
                    found += await self._open_items(batch)
                    batch = []
                    if limit is not None and len(found) >= limit:
                        break
        found += await self._open_items(batch)
        last = found[limit - 1].key if limit and len(found) > limit else None
        return [each for n, each in enumerate(found) if not limit or n < limit or each.key == last]

    async def _open_items(self, conversations: Sequence[Listed]) -> list[OpenItem]:
        reads = (read_pending(self.store, listed.key, expired=True) for listed in conversations)
        return [
            OpenItem(listed.key, item, listed.cursor)
            for listed, items in zip(conversations, await run_all(reads), strict=True)
            for item in items
        ]

    async def history(self, conversation: str | ConversationKey) -> list[Message]:
        """Every message of a conversation."""
        return await read_messages(self.store, self._key(conversation))

    async def decisions(self, conversation: str | ConversationKey) -> list[Decision]:
        """Who decided what, and when, in a conversation and its children."""
        decisions = [
            fact.decision
            async for _, recorded in self._family(self._key(conversation))
            for fact in recorded
            if isinstance(fact, facts.Answered)
        ]
        return sorted(decisions, key=lambda decision: decision.at)

    async def usage(self, conversation: str | ConversationKey) -> Usage:
        """Everything that a conversation and its children have used."""
        async with recent_history(self.store, self._key(conversation)) as history:
            return Usage.total(history.usages)

    async def ledger(self, conversation: str | ConversationKey) -> Ledger:
        """Where a conversation stands: its turns, open calls, state and saved values."""
        return await read_ledger(self.store, self._key(conversation))

    async def timeline(
        self,
        conversation: str | ConversationKey,
        *,
        before: int | None = None,
        limit: int | None = None,
        children: bool = True,
        kinds: Collection[str] | None = None,
    ) -> Timeline:
        """The steps of a conversation and its children, or the last `limit` before a number.

        With `kinds`, only such steps are given and counted.
        """
        key = self._key(conversation)
        return await read_timeline(self.store, key, before, limit, children, kinds)

    async def prompt(
        self, conversation: str | ConversationKey, step: int, *, child: str = ""
    ) -> ModelRequest | None:
        """The prompt just before a step of the timeline, or of the child with that id."""
        keys = [self._key(conversation)]
        for key in keys:
            recorded = await self._facts(key)
            if child in ("", key.id):
                ledger = Ledger()
                for fact in recorded[:step]:
                    ledger.apply(fact)
                found = ModelRequest(ledger.messages, ledger.system)
                return found if step < len(recorded) else None
            keys += _children(recorded)
        return None

    async def attachment(self, conversation: str | ConversationKey, digest: str) -> bytes | None:
        """The content of an attachment of a conversation or its children, by its blob's digest."""
        keys = [self._key(conversation)]
        for key in keys:
            async with recent_history(self.store, key) as history:
                recorded = [step.fact for step in history.steps]
            files = (file for fact in recorded for m in _messages(fact) for file in m.attachments)
            if any(file.blob and file.blob.digest == digest for file in files):
                return await read_blob(self.store, key, Blob(digest))
            keys += _children(recorded)
        return None

    async def outcome(
        self, conversation: str | ConversationKey, item_id: str
    ) -> Pending | Message | None:
        """What became of the call behind an item: its result, or what it waits for now."""
        key, call, item = self._key(conversation), None, None
        for fact in await self._facts(key):
            if isinstance(fact, facts.Waiting):
                if fact.call == call or any(each.id == item_id for each in fact.items):
                    call, item = fact.call, fact.items[0]
            elif isinstance(fact, facts.Finished) and fact.call == call:
                await load_attachments(self.store, key, [fact.message])
                return fact.message
        return item if item and not item.expired else None

    async def export(self, conversation: str | ConversationKey) -> dict[str, Any]:
        """The whole journal as JSON data, with its blobs in Base64 and its children."""
        key = self._key(conversation)
        entries = await read_entries(self.store, key)
        blobs: dict[str, Blob] = {}
        plain = msgspec.to_builtins(
            [entry._asdict() for entry in entries],
            enc_hook=lambda blob: blobs.setdefault(blob.digest, blob).digest,
            str_keys=True,
        )
        recorded = [fact for entry in entries for fact in entry.facts]
        data = {name: await read_blob(self.store, key, blob) for name, blob in blobs.items()}
        for name in _file_digests(recorded):
            data[name] = await read_blob(self.store, key, Blob(name))
        return {
            "format": FORMAT,
            "agent": key.agent,
            "id": key.id,
            "entries": plain,
            "blobs": msgspec.to_builtins(data),
            "children": [await self.export(child) for child in _children(recorded)],
        }

    async def delete(self, conversation: str | ConversationKey) -> None:
        """Stop a conversation's running turn, and erase it with its children and attachments."""
        await delete_conversation(self.store, self._key(conversation))

    latest_sync = blocking(latest)
    page_sync = blocking(page)
    prune_sync = blocking(prune)
    schedules_sync = blocking(schedules)
    background_sync = blocking(background)
    search_sync = blocking(search)
    pending_sync = blocking(pending)
    history_sync = blocking(history)
    decisions_sync = blocking(decisions)
    usage_sync = blocking(usage)
    ledger_sync = blocking(ledger)
    timeline_sync = blocking(timeline)
    prompt_sync = blocking(prompt)
    attachment_sync = blocking(attachment)
    outcome_sync = blocking(outcome)
    export_sync = blocking(export)
    delete_sync = blocking(delete)

    def _key(self, conversation: str | ConversationKey) -> ConversationKey:
        if isinstance(conversation, ConversationKey):
            return conversation
        if not isinstance(conversation, str):
            raise ConfigurationError(f"A conversation's id is a string, not {conversation!r}.")
        if self.agent is None:
            raise ConfigurationError("Name the agent: give a ConversationKey(agent, id).")
        return ConversationKey(self.agent, conversation)

    async def _facts(self, key: ConversationKey) -> list[facts.Fact]:
        return [fact for entry in await read_entries(self.store, key) for fact in entry.facts]

    async def _family(
        self, key: ConversationKey
    ) -> AsyncIterator[tuple[ConversationKey, list[facts.Fact]]]:
        """A conversation and all its descendants, each with its facts."""
        keys = [key]
        for relative in keys:
            recorded = await self._facts(relative)
            yield relative, recorded
            keys += _children(recorded)


def _selection(
    agent: str | None,
    owner: User | str | None,
    tenant: str | None,
    prefix: str,
    status: str | None,
    cursor: str | None,
) -> Selection:
    statuses: tuple[Status, ...] = get_args(Status)
    if status not in (None, *statuses, *_MARKS):
        raise ConfigurationError(f"A status is one of {', '.join((*statuses, *_MARKS))}.")
    if not isinstance(tenant, str | None):
        raise ConfigurationError(f"A tenant's name is a string, not {tenant!r}.")
    user = owner if isinstance(owner, User | None) else User(owner, tenant=tenant or "")
    return Selection(
        agent,
        prefix,
        tuple(each for each in statuses if each == status) or statuses,
        owner="" if user is None else owner_of(user),
        tenant=None if tenant is None else tenant_name(tenant),
        marks=_MARKS.get(status or "", 0),
        before=None if cursor is None else position_of(cursor),
    )


def _messages(fact: facts.Fact) -> Sequence[Message]:
    match fact:
        case facts.Seeded():
            return fact.messages
        case facts.Began() | facts.Replied() | facts.Finished() if fact.message:
            return [fact.message]
    return ()


def _file_digests(recorded: Sequence[facts.Fact]) -> set[str]:
    """Every version of a conversation's files. Those of a background call are its root's."""
    lists: list[Mapping[str, StoredFile | None]] = []
    for fact in recorded:
        match fact:
            case facts.Filed(is_copy=True):
                return set()
            case facts.Filed():
                lists.append(fact.changes)
            case facts.Seeded():
                lists += [trail.files for trail in (fact.trails or {}).values()]
            case Checkpoint():
                lists.append(fact.ledger.files or {})
    return {file.digest for files in lists for file in files.values() if file is not None}


def _children(recorded: Sequence[facts.Fact]) -> list[ConversationKey]:
    return list({fact.child: None for fact in recorded if isinstance(fact, facts.Delegated)})
