"""A log of tool calls and decisions in which any later change shows.

A tool runs only after the entry for its start is stored, so the log misses no side effect. Other
entries are buffered, and stored before the next model call or at the end of the turn.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

from retinue import (
    Awaiting,
    ConfigurationError,
    Decided,
    Event,
    Invocation,
    Middleware,
    ModelCall,
    ModelResponse,
    Records,
    Reply,
    Setup,
    ToolCalled,
    ToolResult,
    Turn,
    User,
)
from retinue._support.locks import KeyedLock
from retinue._support.runtime import blocking
from retinue.core.stores import HashChain, Seal, Store, open_store
from retinue.core.text import json_text, shorten
from retinue.core.turn import Next
from retinue.quality.audit_details import Entry, ErasableEntries
from retinue.quality.redactor import DEFAULT_REDACTOR, Redactor

_writers = KeyedLock()

# An entry, after the user whose erasure takes it out of the log.
_Unwritten = tuple[User | None, Entry]


class AuditLog:
    """A capability that records each call's arguments, decisions and outcome in a hash chain.

    A call's start is in the log before it runs. Results are not kept.

    Args:
        store: The default is the agent's. Reading the log needs it to be given.
        key: Makes the chain an HMAC, which nobody without the key can rebuild.
        name: Tells several logs in one store apart.
        redactor: For arguments and reasons. None keeps them as they are.
        erasable: Whether `erase_user` takes a user's name and arguments out of the log.
    """

    def __init__(
        self,
        store: Store | str | None = None,
        *,
        key: str | bytes = b"",
        name: str = "default",
        redactor: Redactor | None = DEFAULT_REDACTOR,
        erasable: bool = True,
    ) -> None:
        self._store = None if store is None else open_store(store)
        self._key = key
        self.name = f"audit/{name}"
        self._redactor = redactor
        self._erasable = erasable
        self._unwritten: WeakKeyDictionary[Turn, list[_Unwritten]] = WeakKeyDictionary()

    def attach(self, setup: Setup) -> None:
        Middleware(turn=[self._turn], model=[self._model], tool=[self._tool], observes=True).attach(
            setup
        )
        setup.personal_data.append(self)

    async def entries(self) -> AsyncIterator[dict[str, Any]]:
        """Every entry, oldest first. Raises `ChainBroken` at the first that was changed."""
        async for entry in ErasableEntries(self._chain()).all():
            yield entry

    async def verify(self, anchor: Seal | None = None) -> Seal:
        """Check the whole chain, and that it still holds `anchor`, an earlier result of this."""
        seal = await self._chain().verify(anchor)
        async for _ in self.entries():
            pass
        return seal

    verify_sync = blocking(verify)

    async def export(self, store: Store, user: User) -> list[Entry]:
        """The erasable entries about a user's calls, for `export_user`."""
        return await ErasableEntries(self._chain(store)).of_user(user)

    async def erase(self, store: Store, user: User) -> None:
        """Leave only the times, tools and events of a user's calls, for `erase_user`."""
        await ErasableEntries(self._chain(store)).erase(user)

    def _chain(self, agents_store: Store | None = None) -> HashChain:
        store = self._store or agents_store
        if not store:
            raise ConfigurationError("To read an audit log, name its store: AuditLog(agent.store).")
        return HashChain(Records(store, self.name), self._key, "the audit log")

    async def _turn(self, turn: Turn, next: Next[Turn, Reply[Any]]) -> Reply[Any]:
        try:
            with turn.watching(partial(self._on_event, turn)):
                return await next(turn)
        finally:
            await self._flush(turn)

    async def _model(self, call: ModelCall, next: Next[ModelCall, ModelResponse]) -> ModelResponse:
        await self._flush(call.turn)
        return await next(call)

    async def _tool(self, call: Invocation, next: Next[Invocation, Any]) -> Any:
        if call.is_signalled:
            return await next(call)
        details = {"arguments": call.record.plain_arguments()}
        self._note(call.turn, "started", call.tool.name, details, call=call.id)
        await self._flush(call.turn)
        return await next(call)

    def _on_event(self, turn: Turn, event: Event) -> None:
        match event:
            case ToolCalled(call_id, tool, arguments):
                self._note(turn, "requested", tool, {"arguments": arguments}, call=call_id)
            case ToolResult(call_id, tool, text, True):
                self._note(turn, "failed", tool, {"reason": text}, call=call_id)
            case ToolResult(call_id, tool) if not _goes_on(turn, call_id):
                self._note(turn, "finished", tool, {}, call=call_id)
            case Awaiting(item) if not item.path:
                details = {"arguments": item.arguments, "reason": item.reason}
                self._note(turn, "waiting", item.tool, details, item=item.id, kind=item.kind)
            case Decided(item, decision):
                details = {"arguments": item.arguments, "reason": decision.reason}
                verdict = {"item": item.id, "verdict": decision.verdict, "by": decision.by}
                self._note(turn, "decided", item.tool, details, **verdict)

    def _note(self, turn: Turn, event: str, tool: str, details: dict[str, Any], **ids: str) -> None:
        if self._redactor is not None:
            details = self._redactor.data(details)
        if "reason" in details:
            details["reason"] = shorten(details["reason"], 500)
        entry = {"at": time.time(), "event": event, "tool": tool, "agent": turn.setup.name}
        entry |= {"conversation": turn.root.key.id, "user": turn.user and turn.user.id}
        ledger = turn.root.ledger
        if ledger.tenant:
            entry["tenant"] = ledger.tenant
        # The turn of a timer or an event may have no user, and is still about the conversation's.
        about = turn.user or (User(ledger.user, tenant=ledger.tenant) if ledger.user else None)
        noted = (about if self._erasable else None, {**entry, **ids, **details})
        self._unwritten.setdefault(turn.root, []).append(noted)

    async def _flush(self, turn: Turn) -> None:
        if self._unwritten.get(turn.root):
            await asyncio.shield(self._write(turn))

    async def _write(self, turn: Turn) -> None:
        chain = self._chain(turn.store)
        slot = (id(chain.records.store), self.name)
        async with _writers.holding(slot):
            # Entries leave the list only once they are stored. A concurrent call that finds the
            # list empty therefore knows that its own start is in the log, and may run.
            unwritten = self._unwritten[turn.root]
            if count := len(unwritten):
                await chain.append(json_text(await _for_chain(chain, unwritten[:count])))
                del unwritten[:count]


def _goes_on(turn: Turn, call_id: str) -> bool:
    """A background call's first result says only that it has started."""
    calls = turn.ledger.calls.values()
    return any(each.call.id == call_id and each.status == "background" for each in calls)


async def _for_chain(chain: HashChain, unwritten: list[_Unwritten]) -> list[Entry]:
    chained: list[Entry] = []
    for user, group in groupby(unwritten, lambda noted: noted[0]):
        entries = [entry for _, entry in group]
        chained += [await ErasableEntries(chain).set_aside(user, entries)] if user else entries
    return chained
