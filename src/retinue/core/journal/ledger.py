"""What a journal's facts add up to: the current prompt, the state, and what remains to do.

The ledger changes only by applying a fact, and applying the same facts always gives the same
ledger. The loop asks the ledger what to do next, so running a turn and resuming it after a crash
are the same code. A checkpoint stores a whole ledger, so its field names are the stored format too.
"""

import re
from copy import deepcopy
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from retinue.core.data.delivery import Origin, StoredError, ToolFile
from retinue.core.data.effects import Effect
from retinue.core.data.files import FileChanges, FileUse, StoredFile, changed
from retinue.core.data.identity import User
from retinue.core.data.knowledge import Hit
from retinue.core.data.limits import NOTHING_SPENT, Spending
from retinue.core.data.messages import Attachment, Blob, Message, StopReason, ToolCall
from retinue.core.data.pending import Pending
from retinue.core.data.usage import Usage
from retinue.core.journal import facts
from retinue.core.journal.edits import Edit
from retinue.core.journal.facts import Ending, Fact, RoleStates
from retinue.core.journal.links import Links
from retinue.core.stores.protocol import ConversationKey, Status
from retinue.core.text import digest, shorten

_RECENT_REPLIES = 32
_TITLE_LENGTH = 80
_MAX_TAINT_SOURCES = 8
_MAX_UNSHOWN_EDITS = 100
_MAX_UNDOS = 20
_UNMARKED = facts.ResultMarks()
NOT_A_MESSAGE = "-"


class CallRecord(Struct, omit_defaults=True):
    """A call that has not finished.

    Attributes:
        awaited: Whether the prompt still lacks a tool message for it.
        step: The key under which code waits for it.
        arguments: Those that it will run with, if a hook or an approver changed the model's.
        waits: How often it has waited, so that each of its items has a new id.
        speaker: The agent that made it, after a handoff.
        answer: A person's answer to its last question.
        approvals: The items that people have cleared for it, each with all who approved.
        quotes: Whether the URLs in its result count as given.
        heard: How many steering messages its model had heard when it asked for it.
        has_started: It has run at least once.
        is_rerun: It has started more than once.
        follows: The id of the call before it in the same reply.
        in_background: Its child conversation ran while this one went on.
    """

    number: int
    turn: int
    call: ToolCall
    awaited: bool = False
    step: str = ""
    status: Literal["requested", "waiting", "cleared", "started", "background"] = "requested"
    effect: Effect = "write"
    arguments: dict[str, Any] | None = None
    items: tuple[Pending, ...] = ()
    waits: int = 0
    child: ConversationKey | None = None
    speaker: str = ""
    answer: dict[str, Any] | None = None
    approvals: tuple[Pending, ...] = ()
    quotes: bool = False
    heard: int = 0
    in_background: bool = False
    started_at: int = 0
    has_started: bool = False
    is_rerun: bool = False
    follows: str = ""
    files: FileUse = ""

    def plain_arguments(self) -> dict[str, Any]:
        """The arguments to run with, as JSON data."""
        if self.arguments is not None:
            return self.arguments
        return msgspec.json.decode(self.call.arguments, type=dict)


class TurnRecord(Struct, omit_defaults=True):
    """A turn that is running, may go on, or may be asked for again by its message id.

    Attributes:
        steps: The results of its keyed steps.
        made: The calls among those, which its loop is expected to ask for again.
        speaker: The agent that answers in it, after a handoff.
        has_spoken: Whether that agent has replied yet.
        spent: What it had used of its limits when it last stopped.
        spent_at_handoff: How much of that was used before the speaker took over.
        doubted_tools: The tools that need approval for the rest of the turn.
        abandoned_writes: What unfinished work has already done, for whoever continues it.
        has_abandoned: Whether some of that work was for this turn's own message.
        joined: The ids of the posted messages and decisions that it took in after it began.
        corrections: The texts of the messages that have steered it.
        steered_from: The ids and origins of those messages, where they have an origin.
        heard: How many of the root turn's corrections are in this conversation's prompt.
        has_news: Whether the agent has spoken since the turn last stopped.
        files: What tools have attached since then.
        attachments: What its model has made.
        recalled: The writes of the attempts that its message replaces, to be answered from record.
        is_left: It will never go forward again.
        crashes: How often it was taken up after a crash, with no progress since.
    """

    number: int
    began: facts.Began
    status: Ending | Literal["running"] = "running"
    steps: dict[str, Any] = field(default_factory=dict)
    made: dict[str, CallRecord] = field(default_factory=dict)
    tool_rounds: int = 0
    text: str = ""
    output: Any = None
    stop_reason: StopReason = "stop"
    usage: list[Usage] = field(default_factory=list)
    speaker: str = ""
    has_spoken: bool = False
    spent: Spending = NOTHING_SPENT
    spent_at_handoff: Spending = NOTHING_SPENT
    doubted_tools: tuple[str, ...] = ()
    abandoned_writes: tuple[str, ...] = ()
    has_abandoned: bool = False
    joined: tuple[str, ...] = ()
    corrections: tuple[str, ...] = ()
    steered_from: tuple[tuple[str, Origin], ...] = ()
    heard: int = 0
    has_news: bool = False
    files: tuple[ToolFile, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    recalled: tuple[facts.FinishedCall, ...] = ()
    is_left: bool = False
    crashes: int = 0
    problem: StoredError | None = None
    sources: tuple[Hit, ...] = ()

    def answers(self, id: str) -> bool:
        """Whether this is the turn that a message, or something else that was posted, went to."""
        return id == self.began.message_id or id in self.joined


class Ledger(Struct, omit_defaults=True):
    """Where a conversation stands after some facts. Only `apply` changes it.

    Attributes:
        messages: Those that the model sees. Earlier ones may have been cut to fit its window.
        deferred: Data that waits until every call has its tool message.
        unshown: By role, the state fields that changed since the model last saw them.
        unshown_edits: The edits of other fields since then.
        files: The conversation's files by path, once it has had any.
        observed: By name, a digest of each observation as the model last saw it.
        marks: By tool, what it has declared about its results. A toolset may stop offering a tool
            while those results are still here.
        set_aside: The numbers of calls that a new one might repeat. See `calls_set_aside`.
        earlier_files: What takes back each of their latest changes.
        needs_reply: Whether the model has something to answer.
        closing: A finished call that will end the turn, once the other calls of its reply are over.
        unreported: Usage that no `Reply` has carried yet.
        measured_tokens: The provider's own count of the prompt, at its last reply.
        was_cut: Whether messages have left the context to make room.
        results: Oversized results, by handle.
        taint: The latest sources of untrusted content.
        sole_party: The service from which all untrusted content came, if there is just one.
        values: What extensions have kept with `Turn.save`. The core keeps nothing here.
        speaker: The agent that gets the next message, after a handoff.
        paused_by: The person who has taken over.
        user: The id of the first user who wrote.
        people: The ids of all users who have written or called.
        title: The application's, or else the start of the first message.
        going_back: The keys of the values that go back with the conversation.
        recalled: Writes that took effect on a part that was left, until a message is answered.
        recalled_tools: The tools that need approval until then.
        tenant: That of the first user who had one.
        shared: Whether other people than that user read or write here.
        claim: How to recognise the agent, if it has no name.
        sent: From the digest of each message id to its message's fingerprint, which is empty if
            the message went to an earlier conversation that was deleted.
        doubted: The signatures of failed writes that may have taken effect.
        threads: The child conversations that outlast one call, with their names.
        documents: Those of which the context holds passages that may have to be withdrawn.
        origin: Where answers are delivered: where the latest posted message that said so came from.
        user_origins: By user, where that user's latest posted message came from.
        origin_names: Every origin for which deliveries may be waiting.
        unanswered: The latest things that were posted and began no turn, by id.
        wake_at: When the inbox is set to wake the conversation for an expiry or a reminder.
        reminded: The ids of the open items about which a reminder has gone out.
    """

    system: str = ""
    definition: str = ""
    messages: list[Message] = field(default_factory=list)
    deferred: list[Message] = field(default_factory=list)
    state: RoleStates = field(default_factory=dict)
    unshown: dict[str, set[str]] = field(default_factory=dict)
    unshown_edits: tuple[Edit, ...] = ()
    files: dict[str, StoredFile] | None = None
    observed: dict[str, str] | None = None
    marks: dict[str, facts.ResultMarks] | None = None
    earlier_files: tuple[FileChanges, ...] = ()
    turns: dict[int, TurnRecord] = field(default_factory=dict)
    turn_count: int = 0
    current: int = 0
    calls: dict[int, CallRecord] = field(default_factory=dict)
    call_count: int = 0
    set_aside: frozenset[int] = frozenset()
    needs_reply: bool = False
    closing: facts.Finished | None = None
    unreported: list[Usage] = field(default_factory=list)
    measured_tokens: int = 0
    was_cut: bool = False
    taint: list[str] = field(default_factory=list)
    sole_party: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Blob] = field(default_factory=dict)
    speaker: str = ""
    paused_by: str = ""
    user: str = ""
    tenant: str = ""
    people: tuple[str, ...] = ()
    title: str = ""
    metadata: dict[str, Any] | None = None
    going_back: frozenset[str] = frozenset()
    recalled: tuple[facts.FinishedCall, ...] = ()
    recalled_tools: tuple[str, ...] = ()
    shared: bool = False
    claim: facts.Claimed | None = None
    sent: dict[str, str] = field(default_factory=dict)
    doubted: frozenset[str] = frozenset()
    threads: dict[str, tuple[str, ConversationKey]] = field(default_factory=dict)
    documents: list[facts.ShownDocument] = field(default_factory=list)
    links: Links = field(default_factory=Links)
    origin: Origin | None = None
    user_origins: dict[str, Origin] | None = None
    origin_names: tuple[str, ...] = ()
    unanswered: dict[str, facts.Unanswered] = field(default_factory=dict)
    wake_at: float | None = None
    reminded: tuple[str, ...] = ()

    @property
    def turn(self) -> TurnRecord | None:
        """The turn that is running, or that ran last."""
        return self.turns.get(self.current)

    @property
    def status(self) -> Status:
        """The conversation's status, for lists."""
        if self.current and self.turns[self.current].status == "running":
            return "running"
        for call in self.calls.values():
            if call.status not in ("requested", "background"):
                return "waiting"
        return "idle"

    @property
    def awaiting_results(self) -> bool:
        """Whether a call of the last reply has no tool message yet."""
        return bool(self.calls) and any(record.awaited for record in self.calls.values())

    def messages_in_use(self) -> list[Message]:
        """All whose attachments a turn may pass on: the context's, and those of unforgotten turns.

        A turn's are its own objects once a checkpoint has been read, and may have left the context.
        """
        messages = self.messages + self.deferred
        for turn in self.turns.values():
            if turn.began.message is not None:
                messages.append(turn.began.message)
                if turn.attachments:
                    messages.append(Message("assistant", "", attachments=turn.attachments))
        return messages

    def calls_set_aside(self) -> list[CallRecord]:
        """The open calls that the conversation has gone on without, or whose outcome was unknown.

        Looking through all calls instead would make a reply that asks for many quadratic.
        """
        return [self.calls[number] for number in sorted(self.set_aside)]

    def pending(self) -> list[Pending]:
        """The items that can still be answered, as copies: changing one changes no call."""
        if not self.calls:
            return []
        items = (item for record in self.calls.values() for item in record.items)
        return [deepcopy(item) for item in items if not item.expired]

    def items_of(self, turn: int) -> list[Pending]:
        """The items that one turn's calls wait for, expired ones included."""
        return [item for call in self.calls.values() if call.turn == turn for item in call.items]

    def turn_of(self, message_id: str) -> TurnRecord | None:
        """The turn that a message began, if that was recent or it has open calls."""
        return next((t for t in self.turns.values() if t.answers(message_id)), None)

    def marks_of(self, tool: str) -> facts.ResultMarks:
        """What a tool had declared about its results when it was last called here."""
        return self.marks.get(tool, _UNMARKED) if self.marks else _UNMARKED

    def apply(self, fact: Fact) -> None:
        """Take one more fact into account."""
        _APPLY[type(fact)](self, fact)

    def _seeded(self, fact: facts.Seeded) -> None:
        self.messages.extend(fact.messages)
        if not self.title:
            written = (m for m in fact.messages if m.role == "user" and not m.kind)
            self.title = next(map(title_of, written), "")
        self.links.note("other", fact)

    def _framed(self, fact: facts.Framed) -> None:
        self.system = fact.system
        self.definition = fact.definition
        self.unshown, self.unshown_edits = {}, ()
        self.links.note("other", fact.system)
        self.messages = [
            message.in_new_epoch() if message.native else message for message in self.messages
        ]

    def _began(self, fact: facts.Began) -> None:
        self.turn_count += 1
        self.current = self.turn_count
        if self.turns:
            self._forget_turns()
        self.turns[self.current] = TurnRecord(self.current, fact, speaker=self.speaker)
        if fact.message_id:
            self._note_id(fact.message_id, fact.check or fact.fingerprint)
        if fact.origin is not None:
            self._note_sender(fact.user, fact.origin)
        if fact.user is not None:
            self._note_person(fact.user)
        if fact.message is not None:
            if self.recalled_tools:
                self._recall(self.turns[self.current])
            if not (self.title or fact.message.kind):
                self.title = title_of(fact.message)
            self.messages.append(fact.message)
            self.needs_reply = True
            self.closing = None
            if not fact.composed:
                self.links.note("person", fact.message.text)
            if fact.user is not None:
                self.user = self.user or fact.user.id
                self.shared |= fact.user.id != self.user
            self.shared |= fact.shared

    def _note_person(self, user: User) -> None:
        self.tenant = self.tenant or user.tenant
        if user.id not in self.people:
            self.people += (user.id,)

    def _recall(self, turn: TurnRecord) -> None:
        turn.recalled, turn.doubted_tools = self.recalled, self.recalled_tools
        known = [write for write in self.recalled if not write.is_assumed]
        turn.abandoned_writes = tuple(f"- {write.text}" for write in known)

    def _has_answered_anew(self, turn: TurnRecord) -> bool:
        """Whether a finished turn has taken the place of the part that was left.

        One that failed, or that an event began, has not, so the next message is still guarded.
        """
        began = turn.began
        is_users = began.message is not None and not began.message.kind
        is_guarded = bool(turn.doubted_tools) and not (self.paused_by or turn.is_left)
        return is_guarded and (is_users or began.replaces is not None)

    def _rewound(self, fact: facts.Rewound) -> None:
        """Only a `History` looks at this. The model's context is in the checkpoint that follows."""

    def _left(self, fact: facts.Left) -> None:
        self.turns[fact.turn].is_left = True

    def _described(self, fact: facts.Described) -> None:
        self.title, self.metadata = fact.title, fact.metadata or None

    def origin_of(self, user: User | None) -> Origin | None:
        """Where to tell a user something that answers no message of theirs."""
        return (self.user_origins or {}).get(user.id, self.origin) if user else self.origin

    def _note_sender(self, user: User | None, origin: Origin) -> None:
        self.origin = origin
        self._note_origin(origin)
        if user is not None:
            self.user_origins = {**(self.user_origins or {}), user.id: origin}

    def _note_origin(self, origin: Origin) -> None:
        if origin.name not in self.origin_names:
            self.origin_names += (origin.name,)

    def _note_id(self, id: str, fingerprint: str) -> None:
        self.sent[id_digest(id)] = fingerprint
        self.unanswered.pop(id, None)

    def _joined(self, fact: facts.Joined) -> None:
        turn, began = self.turns[self.current], fact.began
        turn.joined += (fact.id,)
        self._note_id(fact.id, began.check or began.fingerprint if began else NOT_A_MESSAGE)
        if began is not None and began.message is not None:
            turn.corrections += (began.message.text,)
            turn.heard += 1
            self._append_data(began.message)
            if not began.composed:
                self.links.note("person", began.message.text)
            self.needs_reply, self.closing = True, None
            if began.origin is not None:
                self._note_sender(began.user, began.origin)
                turn.steered_from += ((fact.id, began.origin),)
            self.shared |= began.shared

    def _heard(self, fact: facts.Heard) -> None:
        self.turns[self.current].heard = fact.count

    def _unanswered(self, fact: facts.Unanswered) -> None:
        self.unanswered[fact.id] = fact
        if fact.user is not None and not self.people:
            # It has nothing else yet, and must still be found when this user is erased.
            self._note_person(fact.user)
        if fact.origin is not None:
            self._note_origin(fact.origin)
        if len(self.unanswered) > _RECENT_REPLIES:
            del self.unanswered[next(iter(self.unanswered))]

    def _armed(self, fact: facts.Armed) -> None:
        self.wake_at = fact.at

    def _routed(self, fact: facts.Routed) -> None:
        self.origin = fact.origin
        in_use = {record.turn for record in self.calls.values()}
        for turn in self.turns.values():
            may_go_on = turn is self.turn and turn.status in ("running", "cancelled")
            if turn.began.message and (may_go_on or turn.number in in_use):
                turn.began = msgspec.structs.replace(turn.began, origin=fact.origin)

    def _attached(self, fact: facts.Attached) -> None:
        self.turns[self.current].files += fact.files
        self.turns[self.current].attachments += fact.made

    def _reminded(self, fact: facts.Reminded) -> None:
        still_open = {item.id for call in self.calls.values() for item in call.items}
        self.reminded = (*(id for id in self.reminded if id in still_open), fact.item)

    def _claimed(self, fact: facts.Claimed) -> None:
        self.claim = fact

    def _retired(self, fact: facts.Retired) -> None:
        self.sent.update(dict.fromkeys(fact.ids, ""))

    def _handed_off(self, fact: facts.HandedOff) -> None:
        if fact.lasting:
            self.speaker = fact.speaker
        if turn := self.turn:
            turn.speaker, turn.has_spoken, turn.spent_at_handoff = fact.speaker, False, fact.spent

    def _paused(self, fact: facts.Paused) -> None:
        self.paused_by = fact.by

    def _forget_turns(self) -> None:
        """Keep turns with open calls whole, and of the latest others only what a resend needs."""
        in_use = {record.turn for record in self.calls.values()}
        over = [turn for turn in self.turns.values() if turn.number not in in_use]
        named = [turn.number for turn in over if turn.began.message_id or turn.joined]
        remembered = named[-_RECENT_REPLIES:]
        for turn in over:
            if turn.number not in remembered:
                del self.turns[turn.number]
            elif turn.began.message is not None:
                turn.began = facts.Began(message_id=turn.began.message_id)
                turn.steps, turn.made, turn.corrections = {}, {}, ()
                turn.recalled = ()
                turn.attachments = tuple(map(bare, turn.attachments))

    def _resumed(self, fact: facts.Resumed) -> None:
        self.current = fact.turn
        self.turns[fact.turn].status = "running"
        self.turns[fact.turn].crashes += fact.after_crash

    def _noted(self, fact: facts.Noted) -> None:
        if fact.message.kind == "state":
            self.unshown, self.unshown_edits = {}, ()
        elif fact.message.kind == "correction":
            self.needs_reply = True
        elif fact.message.kind == "knowledge":
            self.links.note("other", fact.message.text)
        if fact.leading and self.messages and self.messages[-1].role == "user":
            self.messages.insert(-1, fact.message)
        else:
            self._append_data(fact.message)

    def _observed(self, fact: facts.Observed) -> None:
        self.observed = fact.digests
        self._append_data(fact.message)
        if fact.untrusted:
            self._tainted(facts.Tainted("the environment"))

    def _append_data(self, message: Message) -> None:
        (self.deferred if self.awaiting_results else self.messages).append(message)

    def _replied(self, fact: facts.Replied) -> None:
        message = fact.message
        self.messages.append(message)
        self.needs_reply = fact.stop_reason == "pause"
        self.closing = None
        self.measured_tokens = fact.tokens
        if (turn := self.turn) and not message.author:
            # A model that had paused goes on with the same answer.
            turn.text = turn.text + message.text if turn.stop_reason == "pause" else message.text
            if message.attachments:
                turn.attachments += message.attachments
                turn.files += tuple(ToolFile("", bare(file)) for file in message.attachments)
            turn.stop_reason = fact.stop_reason
            turn.tool_rounds += bool(message.tool_calls)
            turn.has_spoken, turn.has_news = turn.has_spoken or not fact.stopped, True
            turn.crashes = 0
        elif message.id:
            self._note_id(message.id, NOT_A_MESSAGE)
        follows = ""
        for call in message.tool_calls:
            record = self._open_call(call)
            record.awaited, record.follows, follows = True, follows, call.id

    def _open_call(self, call: ToolCall) -> CallRecord:
        self.call_count += 1
        record = CallRecord(self.call_count, self.current, call, quotes=not self.links.misled)
        turn = self.turns[self.current]
        record.speaker, record.heard = turn.speaker, turn.heard
        self.links.note_from_model(call)
        self.calls[record.number] = record
        return record

    def _spent(self, fact: facts.Spent) -> None:
        self.unreported.append(fact.usage)

    def _requested(self, fact: facts.Requested) -> None:
        self._open_call(fact.call).step = fact.step

    def _started(self, fact: facts.Started) -> None:
        record = self.calls[fact.call]
        record.status, record.is_rerun, record.has_started = "started", record.has_started, True
        record.effect, record.started_at = fact.effect, fact.at
        record.items = ()
        record.quotes |= fact.quotes
        if fact.marks is not None:
            self.marks = {**(self.marks or {}), record.call.name: fact.marks}
        if fact.arguments is not None:
            record.arguments = fact.arguments

    def _delegated(self, fact: facts.Delegated) -> None:
        self.calls[fact.call].child = fact.child
        if fact.thread:
            self.threads[fact.child.namespace] = (fact.thread, fact.child)

    def _woken(self, fact: facts.Woken) -> None:
        record = self.calls[fact.call]
        record.status = "cleared"
        record.items = ()

    def _reclaimed(self, fact: facts.Reclaimed) -> None:
        self.calls[fact.call].child = None

    def _waiting(self, fact: facts.Waiting) -> None:
        record = self.calls[fact.call]
        record.status = "waiting"
        record.items = fact.items
        record.waits += 1
        if not record.awaited or any(item.kind == "unknown_outcome" for item in fact.items):
            self.set_aside |= {fact.call}
        if record.child is None and fact.items[0].form is None:
            record.arguments = fact.items[0].arguments

    def _answered(self, fact: facts.Answered) -> None:
        if fact.cleared:
            record = self.calls[fact.call]
            for item in record.items[:1]:
                if item.form is not None:
                    record.answer = item.arguments
                if item.kind == "approval":
                    people = (*item.approved_by, fact.decision.by)
                    record.approvals += (msgspec.structs.replace(item, approved_by=people),)
            record.status = "cleared"
            record.items = ()

    def _postponed(self, fact: facts.Postponed) -> None:
        record = self.calls[fact.call]
        unknown = any(item.kind == "unknown_outcome" for item in record.items)
        self.set_aside |= {fact.call}
        self._answer_call(record, Message("tool", fact.text, is_error=unknown))

    def _backgrounded(self, fact: facts.Backgrounded) -> None:
        record = self.calls[fact.call]
        record.status, record.in_background = "background", True
        self.set_aside |= {fact.call}
        self.needs_reply = True
        if record.awaited:
            self._answer_call(record, Message("tool", fact.text))
        else:
            self._append_data(Message.data("result", f"{record.call.name}: {fact.text}"))

    def _finished(self, fact: facts.Finished) -> None:
        record = self.calls.pop(fact.call)
        if fact.call in self.set_aside:
            self.set_aside -= {fact.call}
        record.items = ()
        message = fact.message
        if fact.whole is not None:
            self.results[result_handle(fact.whole)] = Blob(fact.whole.digest)
        self._note_links(record, fact)
        if turn := self.turn:
            turn.crashes = 0
            for file in message.attachments:
                turn.files += (ToolFile(record.call.name, bare(file)),)
        if record.step:
            self._finish_step(record, fact)
            return
        self.needs_reply = True
        if fact.ending:
            self.closing = self.closing or fact
        if record.awaited:
            self._answer_call(record, message)
        else:
            call = record.call
            text = f"The earlier call {call.name}({call.arguments}) is settled:\n{message.text}"
            # No call id leads from this note to its tool, so its kind must mark it as personal.
            kind = "memory" if self.marks_of(call.name).personal else "result"
            self._append_data(Message.data(kind, text, message.attachments))

    def _note_links(self, record: CallRecord, fact: facts.Finished) -> None:
        # An error may join the call's arguments together, and a misled child composes its answer.
        if record.quotes and not fact.message.is_error and not (record.child and self.links.misled):
            self.links.note("other", fact.message.text)
            if fact.whole is not None:
                self.links.quoted_results |= {result_handle(fact.whole)}

    def _finish_step(self, record: CallRecord, fact: facts.Finished) -> None:
        turn = self.turns[record.turn]
        turn.made[record.step] = record
        turn.steps[record.step] = {
            "call": record.number,
            "text": fact.message.text,
            "failed": fact.message.is_error,
            "value": fact.value,
            "failure": fact.failure,
        }
        if turn.began.call is not None:
            turn.text = fact.message.text

    def _answer_call(self, record: CallRecord, message: Message) -> None:
        """Add a tool message among its siblings, in the order of the calls."""
        record.awaited = False
        answer = msgspec.structs.replace(message, call_id=record.call.id)
        self.messages.insert(self._place_of_answer(record), answer)
        if self.deferred and not self.awaiting_results:
            self.messages.extend(self.deferred)
            self.deferred = []

    def _place_of_answer(self, record: CallRecord) -> int:
        position = len(self.messages)
        if record.follows and self.messages[-1].call_id == record.follows:
            return position
        while self.messages[position - 1].role == "tool":
            position -= 1
        order = [call.id for call in self.messages[position - 1].tool_calls]
        earlier = set(order[: order.index(record.call.id)])
        while position < len(self.messages) and self.messages[position].call_id in earlier:
            position += 1
        return position

    def _doubted(self, fact: facts.Doubted) -> None:
        if fact.lifted:
            self.doubted -= {fact.signature}
        else:
            self.doubted |= {fact.signature}
        if fact.tool:
            self.turns[self.current].doubted_tools += (fact.tool,)

    def _abandoned(self, fact: facts.Abandoned) -> None:
        turn = self.turns[self.current]
        turn.has_abandoned |= not fact.inherited
        turn.doubted_tools = tuple(dict.fromkeys((*turn.doubted_tools, *fact.tools)))
        turn.abandoned_writes = tuple(dict.fromkeys((*turn.abandoned_writes, *fact.writes)))

    def _undone(self, fact: facts.Undone) -> None:
        """A recorded write may be among those reversed, so none is trusted from now on."""
        self.recalled = ()

    def _recalled(self, fact: facts.Recalled) -> None:
        turn = self.turns[self.current]
        turn.recalled = turn.recalled[: fact.position] + turn.recalled[fact.position + 1 :]

    def _misled(self, fact: facts.Misled) -> None:
        self.links.misled = True

    def _linked(self, fact: facts.Linked) -> None:
        self.links.adopt(fact.links)

    def _shown(self, fact: facts.Shown) -> None:
        self.documents = [*self.documents, *fact.documents]

    def _changed(self, fact: facts.Changed) -> None:
        self.links.note_from_model(fact.state)
        for role, values in (fact.values(self.state) if fact.edits else fact.state).items():
            self.state.setdefault(role, {}).update(values)
            self.unshown.setdefault(role, set()).update(fact.state[role])
        if fact.edits:
            self.links.note_from_model([[*edit.path, edit.value] for edit in fact.edits])
            self.unshown_edits += fact.edits
        if len(self.unshown_edits) > _MAX_UNSHOWN_EDITS:
            for edit in self.unshown_edits:
                self.unshown[edit.role].add(edit.field)
            self.unshown_edits = ()

    def _filed(self, fact: facts.Filed) -> None:
        if fact.undoes:
            self.earlier_files = self.earlier_files[:-1]
        elif not fact.is_copy:
            before = {path: (self.files or {}).get(path) for path in fact.changes}
            self.earlier_files = (*self.earlier_files, before)[-_MAX_UNDOS:]
        self.files = changed(self.files, fact.changes)

    def _touched(self, fact: facts.Touched) -> None:
        self.calls[fact.call].files = fact.files

    def _migrated(self, fact: facts.Migrated) -> None:
        self.state[fact.role] = dict(fact.state)
        self.unshown[fact.role] = set(fact.state)

    def _tainted(self, fact: facts.Tainted) -> None:
        self.links.misled = True
        self.sole_party = fact.party if not self.taint or fact.party == self.sole_party else ""
        if fact.source not in self.taint:
            self.taint = [*self.taint, fact.source][-_MAX_TAINT_SOURCES:]

    def _stepped(self, fact: facts.Stepped) -> None:
        turn = self.turns[self.current]
        turn.steps[fact.key] = fact.value
        for key in fact.covers:
            turn.made.pop(key, None)

    def _rekeyed(self, fact: facts.Rekeyed) -> None:
        turn = self.turns[self.current]
        if fact.old in turn.steps:
            record, result = turn.made.pop(fact.old, None), turn.steps.pop(fact.old)
            if record is None:
                return
            if fact.new:
                turn.made[fact.new], turn.steps[fact.new] = record, result
            elif record.child is not None:
                record.status, self.calls[record.number] = "requested", record
                return
        else:
            own = (call for call in self.calls.values() if call.turn == turn.number)
            record = {call.step: call for call in own}[fact.old]
        record.step = fact.new

    def _saved(self, fact: facts.Saved) -> None:
        if fact.goes_back:
            self.going_back |= {fact.key}
        if fact.value is None:
            self.values.pop(fact.key, None)
        else:
            self.values[fact.key] = fact.value

    def _ended(self, fact: facts.Ended) -> None:
        turn = self.turns[self.current]
        turn.status = fact.status
        turn.output = fact.output
        turn.spent, turn.problem, turn.sources = fact.spent, fact.problem, fact.sources
        turn.has_news, turn.files, turn.crashes = False, (), 0
        turn.usage, self.unreported = self.unreported, []
        if fact.status == "done" and turn.began.call is None:
            self.needs_reply = False
            self.closing = None
            if self.recalled_tools and self._has_answered_anew(turn):
                self.recalled, self.recalled_tools = (), ()
        elif fact.status == "waiting" and self.closing and self.closing.ending == "stop":
            self.closing = None


class Checkpoint(Fact, frozen=True):
    """A copy of the whole ledger, so that a reader can start here and skip earlier entries."""

    ledger: Ledger

    @classmethod
    def of(cls, ledger: Ledger, **changes: Any) -> "Checkpoint":
        """A checkpoint of a ledger, with some of its fields replaced."""
        ledger.links.scan()
        return cls(msgspec.structs.replace(ledger, **changes))


def _restore(ledger: Ledger, fact: Checkpoint) -> None:
    for name in Ledger.__struct_fields__:
        setattr(ledger, name, getattr(fact.ledger, name))


def bare(file: Attachment) -> Attachment:
    """An attachment without its content."""
    return msgspec.structs.replace(file, blob=file.blob and Blob(file.blob.digest))


def title_of(message: Message) -> str:
    """What a conversation is called that begins with this message."""
    return shorten(" ".join(message.text[: 2 * _TITLE_LENGTH].split()), _TITLE_LENGTH)


def any_call_of(tool: str) -> str:
    """In `Ledger.doubted`: the signature that stands for every call of a tool."""
    return f"tool/{tool}"


def id_digest(message_id: str) -> str:
    """The form in which a message's id is remembered, which says nothing about its sender."""
    return digest(message_id)[:16]


def result_handle(whole: Blob) -> str:
    """The short name by which a model asks for an oversized result."""
    return whole.digest[:12]


def _method_for(fact: type[Fact]) -> Any:
    """`Ledger._handed_off` applies `HandedOff`, and so on."""
    return getattr(Ledger, re.sub("(?=[A-Z])", "_", fact.__name__).lower())


_APPLY: dict[type[Fact], Any] = {
    fact: _restore if fact is Checkpoint else _method_for(fact) for fact in Fact.__subclasses__()
}
FACT_TYPES = tuple(_APPLY)
