"""What became of each call that waited for a person, ran in the background, or was recalled.

A history has a call as the model asked for it, and perhaps a placeholder for its result. It lacks
the calls of sub-agents altogether. People need to see what was really run, who allowed it, and how
it ended, so that is read from the journal.
"""

from collections import Counter
from typing import Any, Literal

import msgspec
from msgspec import Struct, field, structs

from retinue import Archive, Decision, View
from retinue.core.journal import TimelineStep
from retinue.core.stores import ConversationKey
from retinue.server.turns.frames import FileView

_FIRST_STEPS = 256
_KINDS = {
    *("replied", "requested", "delegated", "reclaimed", "resumed", "recalled"),
    *("waiting", "postponed", "backgrounded", "answered", "started", "finished"),
}

Status = Literal["waiting", "running", "done", "recalled", "denied", "failed", "withdrawn"]


class Receipt(Struct, kw_only=True):
    """A call that did not simply run.

    Attributes:
        path: The sub-agents that lead to the call.
        asked: The arguments with which it first waited.
        arguments: Those that it ran with, or waits with now.
        status: `recalled` if it got the result of the same call from before going back.
        items: The ids of the pending items that it has had.
        at: The Unix time of its last change.
    """

    id: str
    call_id: str
    tool: str
    path: tuple[str, ...]
    asked: dict[str, Any]
    arguments: dict[str, Any]
    status: Status = "waiting"
    decisions: list[Decision] = field(default_factory=list)
    items: list[str] = field(default_factory=list)
    text: str = ""
    attachments: tuple[FileView, ...] = ()
    at: float = 0

    def shown(self, view: View) -> "Receipt":
        """A copy with the agent's redaction applied."""
        is_draft = view.holds_back and self.tool in view.answering_tools
        return structs.replace(
            self,
            asked=view.data(self.asked),
            arguments=view.data(self.arguments),
            decisions=[view.decision(decision) for decision in self.decisions],
            text="" if is_draft else view.text(self.text),
        )


async def read_receipts(
    archive: Archive,
    key: ConversationKey,
    path: tuple[str, ...] = (),
    *,
    since: float = 0,
    in_every_child: bool = False,
) -> list[Receipt]:
    """Those of a conversation and its sub-agents, in the order of their last changes.

    Only those that have changed `since` a Unix time are given. Sub-agents are read only where the
    journal shows that they may have some, unless they are looked for `in_every_child`.
    """
    steps = await _steps_since(archive, key, since)
    if since and _continues_earlier_calls(steps):
        steps = await _steps_since(archive, key, 0)
    reader = _Reader(key.namespace, path)
    for step in steps:
        reader.read(step)
    receipts = [receipt for receipt in reader.receipts.values() if receipt.at >= since]
    # Only the root's journal says that a call was recalled, and not how far below it that was.
    searched = reader.all_children if in_every_child else reader.children_at_a_recall
    for child in reader.children_that_waited | searched:
        found = await read_receipts(
            archive, child, (*path, child.agent), since=since, in_every_child=child in searched
        )
        for receipt in found:
            # Going back ends the call of a sub-agent, and leaves the sub-agent's journal as it is.
            if receipt.status == "waiting" and child not in reader.children.values():
                receipt.status = "withdrawn"
            receipts.append(receipt)
    return sorted(receipts, key=lambda receipt: receipt.at)


async def _steps_since(archive: Archive, key: ConversationKey, since: float) -> list[TimelineStep]:
    limit = _FIRST_STEPS if since else None
    while True:
        steps = (await archive.timeline(key, limit=limit, children=False, kinds=_KINDS)).steps
        if limit is None or len(steps) < limit or steps[0].at < since:
            return [step for step in steps if step.at >= since]
        limit *= 4


def _continues_earlier_calls(steps: list[TimelineStep]) -> bool:
    """Whether a step is about a call that was asked for before the first of them.

    Some models use one id for many calls, so each request accounts for only one call's number.
    """
    requests: Counter[str] = Counter()
    numbers = set()
    for step in steps:
        data = step.data
        if step.kind == "replied":
            requests.update(call["id"] for call in data["message"].get("tool_calls", ()))
        elif step.kind == "requested":
            requests[data["call"]["id"]] += 1
        elif "call_id" in data and data["call"] not in numbers:
            if not requests[data["call_id"]]:
                return True
            requests[data["call_id"]] -= 1
            numbers.add(data["call"])
    return False


class _Reader:
    """Follows the calls of one journal, which knows them by their numbers.

    Attributes:
        children: The conversations of the sub-agents whose calls are open.
    """

    def __init__(self, namespace: str, path: tuple[str, ...]) -> None:
        self.receipts: dict[int, Receipt] = {}
        self.children_that_waited: dict[ConversationKey, None] = {}
        self.children_at_a_recall: dict[ConversationKey, None] = {}
        self.all_children: dict[ConversationKey, None] = {}
        self._namespace = namespace
        self._path = path
        self.children: dict[int, ConversationKey] = {}

    def read(self, step: TimelineStep) -> None:
        data = step.data
        match step.kind:
            case "delegated":
                child = self.children[data["call"]] = ConversationKey(*data["child"])
                self.all_children[child] = None
            case "recalled":
                self.children_at_a_recall.update(dict.fromkeys(self.children.values()))
            case "reclaimed":
                self.children.pop(data["call"], None)
            case "resumed":
                # An interrupted child can have an item that its parent has never recorded.
                self.children_that_waited.update(dict.fromkeys(self.children.values()))
            case "waiting" if data["call"] in self.children:
                self.children_that_waited[self.children[data["call"]]] = None
            case "waiting":
                self._wait(self._receipt(step), data["items"][0])
            case "postponed":
                self._receipt(step).status = "waiting"
            case "backgrounded":
                self._receipt(step).status = "running"
            case "answered":
                decision = msgspec.convert(data["decision"], Decision)
                self._receipt(step).decisions.append(decision)
            case "started" if data["call"] in self.receipts:
                receipt = self._receipt(step)
                receipt.status = "running"
                receipt.arguments = data.get("arguments", receipt.arguments)
            case "finished":
                self.children.pop(data["call"], None)
                if data["call"] in self.receipts or data.get("recalled"):
                    self._finish(self._receipt(step), data)

    def _receipt(self, step: TimelineStep) -> Receipt:
        number, call_id = step.data["call"], step.data["call_id"]
        if number not in self.receipts:
            arguments = msgspec.json.decode(step.data["asked"])
            self.receipts[number] = Receipt(
                id=f"{self._namespace[:12]}-{number}",
                call_id=call_id,
                tool=step.data["tool"],
                path=self._path,
                asked=arguments,
                arguments=arguments,
            )
        self.receipts[number].at = step.at
        return self.receipts[number]

    def _wait(self, receipt: Receipt, item: dict[str, Any]) -> None:
        # The arguments of a question are its answer, and not those of the call.
        if "form" not in item:
            receipt.arguments = item["arguments"]
            if not receipt.items:
                receipt.asked = item["arguments"]
        receipt.status = "waiting"
        receipt.items.append(item["id"])

    def _finish(self, receipt: Receipt, data: dict[str, Any]) -> None:
        message = data["message"]
        receipt.status = "failed" if message.get("is_error") else "done"
        if data.get("failure") == "denied":
            receipt.status = "denied"
        elif data.get("recalled"):
            receipt.status = "recalled"
        receipt.text = message.get("text", "")
        receipt.attachments = tuple(
            FileView(f["media_type"], f.get("name", ""), f.get("blob", ""), f.get("url", ""))
            for f in message.get("attachments", ())
        )
