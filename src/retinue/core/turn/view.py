"""The one door outwards: what the people who talk to an agent may see of a conversation.

Every reply, every event and every transcript that leaves a conversation passes through its agent's
`View`, so a redaction cannot be missed by one interface. The journal itself keeps the original,
and so do pending items, since whoever approves a call has to see what it would really do.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, Protocol

from msgspec import Struct, field, structs

from retinue.core.data.delivery import StoredError
from retinue.core.data.events import (
    ChildEvent,
    Decided,
    Discard,
    Done,
    Event,
    Said,
    StateChanged,
    Steered,
    ToolCalled,
    ToolProgress,
    ToolResult,
    TurnFailed,
)
from retinue.core.data.knowledge import Hit
from retinue.core.data.messages import Message
from retinue.core.data.pending import Decision, Pending
from retinue.core.data.reply import Reply
from retinue.core.data.returnable import Returnable
from retinue.core.journal.history import History, detached
from retinue.core.journal.ledger import Ledger
from retinue.core.models.output import Output
from retinue.core.tools.results import plain_value

_KINDS_FOR_USERS = ("", "knowledge", "result")


class StreamFilter(Protocol):
    """Changes text that arrives in pieces, and holds back what the next piece could complete."""

    def feed(self, piece: str) -> str: ...

    def flush(self) -> str: ...


class TextFilter(Protocol):
    """Removes from outgoing content what its readers must not see."""

    def text(self, text: str) -> str:
        """The filtered text. If it was JSON, it still is."""
        ...

    def data(self, value: Any) -> Any:
        """The filtered copy of plain data."""
        ...

    def stream(self) -> StreamFilter:
        """Return a filter for one text that arrives in pieces."""
        ...


class Transcript(Returnable, frozen=True):
    """A conversation as its user may see it, after redaction and without the system prompt.

    Attributes:
        position: How many entries of the journal it covers. Pass it to `watch` to go on from here.
        failures: Why a turn failed, by the id of the user's message.
        sources: The passages that a reply drew on, by the id of the user's message. Only posted
            messages have them.
        cut: The ids of answers that were stopped halfway, or that reached the token limit.
        denied: The ids of the calls that a person or a policy denied.
        settled: For each call whose result came late, the id of the message that has the result.
        errors: The errors behind `failures`, for a host that words them itself.
        has_earlier: True if this is one page of the conversation, and other messages come before
            it.
    """

    messages: list[Message]
    pending: list[Pending]
    paused_by: str = ""
    position: int = 0
    title: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    sources: dict[str, list[Hit]] = field(default_factory=dict)
    cut: frozenset[str] = frozenset()
    denied: frozenset[str] = frozenset()
    settled: dict[str, str] = field(default_factory=dict)
    errors: dict[str, StoredError] = field(default_factory=dict)
    has_earlier: bool = False


class View(Struct, frozen=True):
    """An agent's redaction, which is applied to everything that leaves it or its handoffs.

    Attributes:
        holds_back: Its answers are reviewed, so text that was not reviewed is never shown.
        answering_tools: Those whose results are answers too: children, and what ends a turn.
    """

    filters: tuple[TextFilter, ...] = ()
    holds_back: bool = False
    answering_tools: frozenset[str] = frozenset()

    def text(self, text: str) -> str:
        """Any text, such as an error's, as it may be shown."""
        for each in self.filters:
            text = each.text(text)
        return text

    def data(self, value: Any) -> Any:
        """Plain data as it may be shown."""
        for each in self.filters:
            value = each.data(value)
        return value

    def item(self, item: Pending) -> Pending:
        """A pending item for someone who may see it, but not decide on it."""
        arguments = self.data(item.arguments)
        return structs.replace(item, arguments=arguments, reason=self.text(item.reason))

    def decision(self, decision: Decision) -> Decision:
        """A decision with its arguments, its reason and its result as they may be shown."""
        arguments, result = self.data(decision.arguments), self.data(decision.result)
        reason = self.text(decision.reason)
        return structs.replace(decision, arguments=arguments, result=result, reason=reason)

    def reply(self, reply: Reply[Any], form: Output | None = None) -> Reply[Any]:
        """A reply as it may be shown. An output that changes is loaded as `form` if it can be."""
        if not self.filters:
            return reply
        output = reply.output
        if (shown := self.data(plain := plain_value(output))) != plain:
            output = shown
            with suppress(ValueError):
                output = form.load(shown) if form else shown
        sources = self.hits(reply.sources)
        return structs.replace(reply, text=self.text(reply.text), output=output, sources=sources)

    def messages(self, messages: Sequence[Message]) -> list[Message]:
        """Those of a history that its user may see, as they may be shown."""
        shown = [m for m in messages if m.role != "system" and m.kind in _KINDS_FOR_USERS]
        if self.holds_back:
            shown = self._without_drafts(shown)
        return list(map(self.message, shown)) if self.filters else shown

    def transcript(
        self, history: History, ledger: Ledger, last: int | None, before: str | None
    ) -> Transcript:
        """A page of a history, without the pending items. It shares nothing that could change."""
        messages, has_earlier = history.page(last, before)
        ids = {message.id for message in messages}
        calls = {call.id for message in messages for call in message.tool_calls}
        errors = {id: error for id, error in history.errors.items() if id in ids}
        return Transcript(
            self.messages([detached(m) if m.attachments else m for m in messages]),
            [],
            ledger.paused_by,
            history.position,
            self.text(ledger.title),
            self.data(deepcopy(ledger.metadata) or {}),
            {id: error.for_users for id, error in errors.items()},
            {id: self.hits(hits) for id, hits in history.sources.items() if id in ids},
            frozenset(history.cut & ids),
            frozenset(history.denied & calls),
            {call: id for call, id in history.settled.items() if call in calls or id in ids},
            errors,
            has_earlier,
        )

    def message(self, message: Message) -> Message:
        """One message with its text, its reasoning and its calls' arguments filtered."""
        calls = [structs.replace(c, arguments=self.text(c.arguments)) for c in message.tool_calls]
        text, reasoning = self.text(message.text), self.text(message.reasoning)
        hosted = [
            structs.replace(c, arguments=self.text(c.arguments), result=self.text(c.result))
            for c in message.hosted_calls
        ]
        return structs.replace(
            message,
            text=text,
            reasoning=reasoning,
            tool_calls=tuple(calls),
            hosted_calls=tuple(hosted),
            sources=tuple(self.hits(message.sources)),
            native=None,
        )

    def hits(self, hits: Sequence[Hit]) -> list[Hit]:
        """Passages as they may be shown."""
        if not self.filters:
            return list(hits)
        return [
            structs.replace(
                hit,
                document_id=self.text(hit.document_id),
                text=self.text(hit.text),
                location=self.text(hit.location),
                metadata=self.data(hit.metadata),
                heading=self.text(hit.heading),
            )
            for hit in hits
        ]

    def event(self, event: Event) -> Event:
        """An event other than a delta, as it may be shown."""
        match event:
            case ChildEvent(path, Done(reply)):
                return ChildEvent(path, Done(self.reply(reply)))
            case ChildEvent(path, inner):
                return ChildEvent(path, self.event(inner))
            case ToolResult() | ToolProgress() | Steered() | Said():
                return structs.replace(event, text=self.text(event.text))
            case ToolCalled():
                return structs.replace(event, arguments=self.data(event.arguments))
            case StateChanged():
                return structs.replace(event, changes=self.data(event.changes))
            case Decided(item, decision):
                return Decided(item, self.decision(decision))
            case TurnFailed(error) if self.text(str(error)) != str(error):
                return TurnFailed(StoredError.of(error, self.text).exception())
            case Discard():
                return Discard(self.text(event.reason))
        return event

    def _without_drafts(self, messages: list[Message]) -> list[Message]:
        calls = (call for message in messages for call in message.tool_calls)
        answers = {call.id for call in calls if call.name in self.answering_tools}
        shown = []
        for message in messages:
            is_draft = message.call_id in answers and not message.is_error
            text = "" if is_draft else message.text
            # A result that came after its turn does not say whose it is, so it may be a draft.
            if not (message.kind == "result" and self.answering_tools):
                shown.append(structs.replace(message, text=text, reasoning="", native=None))
        return shown


OPEN_VIEW = View()
