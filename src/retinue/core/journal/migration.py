"""Reading facts of an earlier format as today's.

Stored entries are never rewritten. Each entry names its own format, so a journal may mix them.
"""

from msgspec import structs

from retinue.core.data.pending import Pending
from retinue.core.journal import facts
from retinue.core.journal.facts import Fact
from retinue.core.journal.ledger import Checkpoint, Ledger, title_of

# Format 1 kept these two among the values that extensions save.
_SPEAKER = "speaker"
_PAUSED_BY = "paused_by"


def migrated(version: int, stored: list[Fact]) -> list[Fact]:
    """The facts of an entry that was written in this format."""
    if version >= 2:
        return stored
    return [fact for old in stored for fact in _from_format_1(old)]


def _from_format_1(fact: Fact) -> list[Fact]:
    match fact:
        case facts.Saved(key, str(speaker)) if key == _SPEAKER:
            # An extension may have used the same key, so the value is kept as well.
            return [fact, facts.HandedOff(speaker)]
        case facts.Saved(key, str() | None as person) if key == _PAUSED_BY:
            return [facts.Paused(person or "")]
        case facts.Began() if fact.untrusted.startswith("the agent "):
            return [structs.replace(fact, composed=True)]
        case facts.Seeded() if any(message.role == "tool" for message in fact.messages):
            # Which of these results were untrusted was not recorded.
            return [fact, facts.Tainted("a history that was written elsewhere")]
        case facts.Waiting():
            return [structs.replace(fact, items=tuple(map(_item_from_format_1, fact.items)))]
        case Checkpoint():
            _ledger_from_format_1(fact.ledger)
    return [fact]


def _item_from_format_1(item: Pending) -> Pending:
    subject = item.form and item.form.get("$comment")
    return structs.replace(item, subject=subject) if isinstance(subject, str) else item


def _ledger_from_format_1(ledger: Ledger) -> None:
    if isinstance(speaker := ledger.values.get(_SPEAKER), str):
        ledger.speaker = speaker
    if isinstance(ledger.values.get(_PAUSED_BY), str):
        ledger.paused_by = ledger.values.pop(_PAUSED_BY)
    for turn in ledger.turns.values():
        turn.speaker = ledger.speaker
        turn.has_spoken = bool(turn.text or turn.tool_rounds)
        if turn.began.user is not None:
            ledger.user = turn.began.user.id
            ledger.people = tuple(dict.fromkeys((*ledger.people, ledger.user)))
    written = (
        message for message in ledger.messages if message.role == "user" and not message.kind
    )
    ledger.title = next(map(title_of, written), "")
    ledger.set_aside = frozenset(ledger.calls)
    for call in ledger.calls.values():
        call.has_started = call.status == "started" or any(i.kind != "approval" for i in call.items)
        call.items = tuple(map(_item_from_format_1, call.items))
    ledger.links.misled = bool(ledger.taint)
    ledger.links.note("other", ledger.system)
    ledger.links.note("other", facts.Seeded(list(ledger.messages)))
    ledger.links.scan()
