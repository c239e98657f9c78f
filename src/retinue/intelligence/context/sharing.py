"""Precedents that the other users of a tenant are shown.

Nothing that finds personal data in free text can be relied on, so none of a turn's text is passed
on. Others see the names of its tools, which are the developer's, and the advice of whoever shares
it. Like the trace that it comes from, a shared precedent is deleted with its conversation.
"""

import re
import time
from itertools import islice

from msgspec import convert

from retinue import ConfigurationError, Records
from retinue.core.stores import ConversationKey, Store
from retinue.core.text import digest, json_text
from retinue.core.tools import Returnable
from retinue.intelligence.context.recording import MAX_CHARACTERS
from retinue.intelligence.context.storage import MAX_SEARCHED, latest_first
from retinue.intelligence.context.traces import Trace

_MIN_LETTERS = 3
_TOKEN = re.compile(r"\w+(?:[@.+-]\w+)*")
_SENTENCE_END = re.compile(r"[.?!]\s+|\n")


class SharedPrecedent(Returnable, frozen=True, omit_defaults=True):
    """What is kept of a turn for other users. Field names are the stored format.

    Attributes:
        topic: The request without what looks personal. It is searched, and never shown.
        tools: The names of the tools that were called with success, in order.
    """

    id: str
    at: float
    topic: str
    tools: list[str]
    advice: str = ""

    def as_example(self) -> str:
        """All that another user's model is told."""
        lines = ["Request: one like this, from someone else"]
        lines += [f"Tools: {', '.join(self.tools)}"] if self.tools else []
        lines += [f"Advice: {self.advice}"] if self.advice else []
        return "\n".join(lines)


def generalised(trace: Trace, advice: str) -> SharedPrecedent:
    """The part of a trace that may be shared. It is refused if there is none."""
    if trace.outcome != "done" or trace.untrusted:
        raise ConfigurationError("Only a finished turn that saw no untrusted content is shared.")
    tools = [call.tool for call in trace.calls if not call.failed]
    if not (tools or advice):
        raise ConfigurationError("The turn used no tool, so only `advice` could be shared.")
    if len(advice) > MAX_CHARACTERS:
        raise ConfigurationError(f"Keep the advice under {MAX_CHARACTERS:,} characters.")
    personal = _identifiers(trace)
    if repeated := [word for word in _TOKEN.findall(advice) if word.casefold() in personal]:
        raise ConfigurationError(
            f"The advice repeats {repeated[0]!r} from the turn, which may identify someone. "
            "Put it in general terms."
        )
    topic = " ".join(w for w in _TOKEN.findall(trace.input) if w.casefold() not in personal)
    return SharedPrecedent(latest_first(trace), time.time(), topic, tools, advice)


def _identifiers(trace: Trace) -> set[str]:
    """The user's id, and what looks like a name, a number or an address anywhere in the turn."""
    texts = [trace.input, trace.reply]
    texts += [text for call in trace.calls for text in (json_text(call.arguments), call.result)]
    found = set(_TOKEN.findall(trace.user))
    for sentence in _SENTENCE_END.split("\n".join(texts)):
        words = _TOKEN.findall(sentence)
        found.update(word for word in islice(words, 1, None) if word[0].isupper())
        found.update(word for word in words if re.search(r"[\d@]", word))
    return {word.casefold() for word in found if len(word) >= _MIN_LETTERS}


class SharedStore:
    """The precedents that one agent shares within one tenant."""

    def __init__(self, store: Store, agent: str, tenant: str) -> None:
        self._records = Records(store, f"precedents/{digest(agent, tenant)}")

    async def put(self, precedent: SharedPrecedent, source: ConversationKey) -> None:
        """Store a precedent for as long as its conversation exists."""
        await self._records.tie(precedent.id, source)
        await self._records.put(precedent.id, precedent)

    async def get(self, id: str) -> SharedPrecedent | None:
        """A precedent, unless it has been withdrawn."""
        record = await self._records.get(id)
        return convert(record.value, SharedPrecedent) if record else None

    async def remove(self, trace: Trace) -> bool:
        """Withdraw a turn's precedent. Says whether there was one."""
        return await self._records.erase(latest_first(trace))

    async def latest(self) -> list[SharedPrecedent]:
        """As many as are searched, the latest first."""
        found = []
        async for record in self._records.scan():
            found.append(convert(record.value, SharedPrecedent))
            if len(found) >= MAX_SEARCHED:
                break
        return found
