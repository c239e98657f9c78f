"""Making cases from stored conversations.

An agent that has not changed must score 1 on cases that were recorded from it. So a case holds all
that came from outside the agent: the caller, people's decisions, and the results of tools that an
evaluation will not run. A turn that cannot be repeated from those is not made a case.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from retinue import Archive, Message
from retinue.core.journal import Timeline, TimelineStep
from retinue.core.stores import ConversationKey
from retinue.quality.conventions import SAVED_TRACES
from retinue.quality.scoring import Call, Case, Playback, RecordedCall, RecordedDecision


async def recorded_cases(archive: Archive, *, prefix: str = "", limit: int = 100) -> list[Case]:
    """A case for each answered message of the latest conversations, expecting what happened."""
    cases: list[Case] = []
    for info in await archive.latest(prefix=prefix, limit=limit):
        cases += await conversation_cases(archive, info.key)
    return cases


async def conversation_cases(archive: Archive, key: ConversationKey) -> list[Case]:
    """A case for each answered message of one conversation."""
    turns = _TimelineReader(await archive.timeline(key)).turns
    said = [message for message in await archive.history(key) if not message.kind]
    return list(_cases(turns, said, f"{key.agent}/{key.id}"))


@dataclass
class _Turn:
    """What happened in one turn, and in its sub-agents.

    Attributes:
        began: The fields of the fact that began it.
        answer: None unless the agent finished before the next message came.
        leaves_state: It changed more than the history: the speaker, a role, or a saved value.
        follows_open_calls: An earlier turn still waited, which no history can express.
        follows_left_work: Turns that were left by going back had run tools, and that stays done.
        needs_live_run: It was steered, or had a call in the background or in its client.
    """

    began: dict[str, Any]
    at: float = 0
    answer: str | None = None
    asked: list[Call] = field(default_factory=list)
    ran: list[RecordedCall] = field(default_factory=list)
    decisions: list[RecordedDecision] = field(default_factory=list)
    leaves_state: bool = False
    follows_open_calls: bool = False
    follows_left_work: bool = False
    needs_live_run: bool = False

    def was_begun_by(self, message: Message) -> bool:
        """A message that is answered again keeps its id, and one without an id has its time."""
        ids = (self.began.get("message_id"), self.began.get("message", {}).get("id"))
        return self.text == message.text and (message.id in ids or message.time == self.at)

    @property
    def text(self) -> str:
        return str(self.began.get("message", {}).get("text", ""))

    @property
    def options(self) -> list[Any]:
        """What a case has once, for all of its messages."""
        return [self.began.get(name) for name in ("user", "output_schema", "untrusted")]

    @property
    def is_repeatable(self) -> bool:
        if self.follows_open_calls or self.follows_left_work or self.needs_live_run:
            return False
        if "attachments" in self.began.get("message", {}):
            return False
        return self.answer is not None and bool(self.text.strip())


class _TimelineReader:
    """Sorts a conversation's steps into `turns`."""

    def __init__(self, timeline: Timeline) -> None:
        self.turns: list[_Turn] = []
        # The journal numbers calls from 1, in the order in which they were asked for.
        self._calls: list[Call] = []
        self._started: dict[int, Call] = {}
        self._items: dict[str, dict[str, Any]] = {}
        self._children: dict[ConversationKey, Iterator[_Turn]] = {}
        self._approved: dict[int, dict[str, Any]] = {}
        self._changes: dict[str, Any] = {}
        self._finished = 0
        self._has_left_work = False
        self._said: str | None = None
        for step in timeline.steps:
            self._read(step)

    def _read(self, step: TimelineStep) -> None:
        data = step.data
        if step.kind == "began":
            turn = _Turn(data, step.at, follows_left_work=self._has_left_work)
            turn.follows_open_calls = self._finished < len(self._calls)
            self.turns.append(turn)
            self._said = None
        elif step.kind == "rewound":
            # Which turns were left is not known here, so any that ran a tool may be among them.
            self._has_left_work = any(turn.ran or turn.leaves_state for turn in self.turns)
        elif self.turns:
            self._read_within(self.turns[-1], step)

    def _read_within(self, turn: _Turn, step: TimelineStep) -> None:
        data = step.data
        match step.kind:
            case "replied" if "author" not in data["message"]:
                calls = data["message"].get("tool_calls", ())
                self._said = None if calls else data["message"].get("text", "")
                self._note_calls(turn, calls)
            case "requested":
                self._note_calls(turn, [data["call"]])
            case "started":
                asked = self._calls[data["call"] - 1]
                approved = self._approved.get(data["call"], asked.arguments)
                arguments = data.get("arguments", approved)
                self._started[data["call"]] = Call(asked.name, arguments)
                self._changes = {}
            case "delegated":
                self._add_child(turn, step)
            case "changed":
                self._changes = next(iter(data["state"].values()))
            case "finished":
                self._note_result(turn, data)
            case "waiting":
                self._items |= {item["id"]: item for item in data["items"]}
                turn.needs_live_run |= data["items"][0]["kind"] == "client"
                if "form" not in data["items"][0]:
                    self._approved[data["call"]] = data["items"][0]["arguments"]
            case "answered":
                self._note_decision(turn, data["decision"])
            case "ended" if data.get("status", "done") == "done" and turn.answer is None:
                turn.answer = self._said
            case "joined" if "began" in data:
                turn.needs_live_run = True
            case "backgrounded":
                turn.needs_live_run = True
            case "handedoff" | "saved" if data.get("key") != SAVED_TRACES:
                turn.leaves_state = True

    def _note_calls(self, turn: _Turn, calls: Any) -> None:
        made = [Call(c["name"], msgspec.json.decode(c.get("arguments", "{}"))) for c in calls]
        self._calls += made
        if turn.answer is None:
            turn.asked += made

    def _add_child(self, turn: _Turn, step: TimelineStep) -> None:
        """Each delegation is one turn of its child, which a thread uses again and again."""
        key = msgspec.convert(step.data["child"], ConversationKey)
        if step.child is not None:
            self._children[key] = iter(_TimelineReader(step.child).turns)
        self._started.pop(step.data["call"], None)
        turn.leaves_state |= "thread" in step.data
        if (child := next(self._children[key], None)) and turn.answer is None:
            turn.asked += child.asked
            turn.ran += child.ran
            turn.decisions += child.decisions

    def _note_result(self, turn: _Turn, data: dict[str, Any]) -> None:
        self._finished += 1
        changes, self._changes = self._changes, {}
        if call := self._started.pop(data["call"], None):
            text, failed = data["message"].get("text", ""), "is_error" in data["message"]
            result = RecordedCall(
                call.name, call.arguments, text, failed, data.get("value"), changes
            )
            turn.ran.append(result)
            turn.leaves_state |= bool(changes)

    def _note_decision(self, turn: _Turn, decision: dict[str, Any]) -> None:
        # An unknown outcome does not arise again, since its call is given its final result.
        item = self._items[decision["item"]]
        if item["kind"] == "approval":
            verdict = {key: decision[key] for key in ("verdict", "by", "reason") if key in decision}
            edited = decision.get("arguments")
            turn.decisions.append(
                RecordedDecision(item["tool"], item["arguments"], edited=edited, **verdict)
            )


def _cases(turns: list[_Turn], said: list[Message], name: str) -> Iterator[Case]:
    """Earlier turns become a case's history or, where they left state, its first inputs."""
    chain: list[_Turn] = []
    history: list[Any] = []
    for number, (position, turn) in enumerate(_paired(turns, said), 1):
        if turn is None or not turn.is_repeatable:
            chain = []
            continue
        if not (any(each.leaves_state for each in chain) and chain[0].options == turn.options):
            chain, history = [], [_as_dict(message) for message in said[:position]]
        chain.append(turn)
        yield _case(chain, history, f"{name}/{number}")


def _paired(turns: list[_Turn], said: list[Message]) -> list[tuple[int, _Turn | None]]:
    """The position of each user's message, with the last turn that it began, if it began one.

    Some turns have no message in the history: a timer's, and those that were left by going back.
    Some messages have no turn: those that steered one, and those that were written elsewhere.
    """
    pairs: list[tuple[int, _Turn | None]] = []
    end = len(turns)
    for position in reversed([n for n, message in enumerate(said) if message.role == "user"]):
        found = next(
            (n for n in reversed(range(end)) if turns[n].was_begun_by(said[position])), None
        )
        pairs.append((position, None if found is None else turns[found]))
        end = end if found is None else found
    return pairs[::-1]


def _case(turns: list[_Turn], history: list[Any], id: str) -> Case:
    last = turns[-1]
    user, output_schema, untrusted = last.options
    playback = Playback(
        [call for turn in turns for call in turn.ran],
        [decision for turn in turns for decision in turn.decisions],
        output_schema,
        untrusted or "",
    )
    return Case(
        [turn.text for turn in turns] if len(turns) > 1 else last.text,
        last.answer,
        id,
        [call for turn in turns for call in turn.asked],
        history=history,
        metadata={"user": user} if user else {},
        playback=playback,
    )


def _as_dict(message: Message) -> dict[str, Any]:
    plain: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.call_id:
        plain["tool_call_id"] = message.call_id
    if message.tool_calls:
        plain["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return plain
