"""Showing a new turn how earlier requests like it were handled.

A turn's own text is shown only to the user whose turn it was, only where nobody else reads, and
only for as long as its conversation exists. `sharing` says what other users may be shown.
"""

from collections.abc import Sequence
from typing import TypeVar

from retinue import Message, Setup, Turn
from retinue.core.memory import Ranker, rank
from retinue.core.turn import revise_context
from retinue.intelligence.context.recording import PRECEDENTS
from retinue.intelligence.context.sharing import SharedPrecedent, SharedStore
from retinue.intelligence.context.storage import TraceStore
from retinue.intelligence.context.traces import Trace

Precedent = TypeVar("Precedent", bound=Trace | SharedPrecedent)

_SHOWN = "trace.shown"
_SHOWN_SHARED = "trace.shown_shared"
_HEADING = "Earlier requests that were handled well or corrected. They are over, and only examples."


async def most_like(
    query: str, known: Sequence[Precedent], count: int, ranker: Ranker | None
) -> list[Precedent]:
    """Those whose requests bear on the query, the best first."""
    texts = [each.input if isinstance(each, Trace) else each.topic for each in known]
    return [known[place] for place in await rank(ranker, query, texts, count)]


async def brief(setup: Setup, count: int, ranker: Ranker | None, reader: Turn) -> Message | None:
    """The message that shows a turn its precedents, unless its context has that already."""
    # A member of a router or a swarm is briefed with the traces of its group.
    turn = next(above for above in reader.lineage if above.runs(setup))
    if turn.is_shared:
        return None
    agent, tenant = turn.key.agent, turn.user.tenant if turn.user else ""
    shared = await SharedStore(turn.store, agent, tenant).latest()
    known: list[Trace | SharedPrecedent] = [*await _own_precedents(turn), *shared]
    chosen = await most_like(turn.text, known, count, ranker)
    if not chosen:
        return None
    own = [each for each in chosen if isinstance(each, Trace)]
    shared = [each for each in chosen if isinstance(each, SharedPrecedent)]
    turn.save(PRECEDENTS, [[trace.conversation, trace.turn] for trace in own])
    examples = [*map(_as_example, own), *dict.fromkeys(each.as_example() for each in shared)]
    message = Message.data("precedents", "\n\n".join([_HEADING, *examples]))
    if message in reader.ledger.messages:
        return None
    _note_shown(reader, _SHOWN, [[agent, t.conversation, t.turn, t.at] for t in own])
    _note_shown(reader, _SHOWN_SHARED, [[agent, tenant, each.id, each.at] for each in shared])
    return message


async def withdraw_deleted(turn: Turn) -> None:
    """Take the precedents out of the context, unless each one is known to exist still."""
    kept = [message for message in turn.ledger.messages if message.kind != "precedents"]
    if len(kept) == len(turn.ledger.messages):
        return
    exist = []
    for agent, conversation, number, at in turn.ledger.values.get(_SHOWN, ()):
        trace = await TraceStore(turn.store, agent).get(conversation, number)
        exist.append(trace is not None and trace.at == at)
    for agent, tenant, id, at in turn.ledger.values.get(_SHOWN_SHARED, ()):
        shared = await SharedStore(turn.store, agent, tenant).get(id)
        exist.append(shared is not None and shared.at == at)
    if not (exist and all(exist)):
        turn.save(_SHOWN, None)
        turn.save(_SHOWN_SHARED, None)
        revise_context(turn, kept)


async def _own_precedents(turn: Turn) -> list[Trace]:
    store = TraceStore(turn.store, turn.key.agent)
    if turn.user is None:
        known = [t for t in reversed(await store.of_conversation(turn.key.id)) if not t.user]
    else:
        known = await store.of_user("good", turn.user.key)
    return [t for t in known if t.is_instructive and t.outcome == "done" and not t.untrusted]


def _note_shown(reader: Turn, key: str, sources: list[list[object]]) -> None:
    shown = reader.ledger.values.get(key, [])
    if new := [source for source in sources if source not in shown]:
        reader.save(key, shown + new)


def _as_example(trace: Trace) -> str:
    lines = [f"Request: {trace.input}"]
    if trace.correction:
        lines.append(f"The reply was corrected to: {trace.correction}")
    else:
        tools = ", ".join(call.tool for call in trace.calls if not call.failed) or "none"
        lines += [f"Tools: {tools}", f"Reply: {trace.reply}"]
    lines += [f"Feedback: {given.comment}" for given in trace.feedback if given.comment]
    return "\n".join(lines)
