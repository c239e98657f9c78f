"""Members that work through a shared board."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, Unpack

from retinue import Agent
from retinue._support.runtime import resolved
from retinue.coordination.checks import check_choice, check_count
from retinue.coordination.groups.drawing import END, START, Edge, chain, through
from retinue.coordination.groups.group import Group, GroupOptions
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.members import Member
from retinue.coordination.groups.patterns import LEAD
from retinue.coordination.groups.prompts import TEXT, list_of, paragraphs, record_of
from retinue.core.text import json_text, mark_data

Condition: TypeAlias = Callable[[Mapping[str, str]], object]

_ENTRIES = record_of(entries=list_of(record_of(key=TEXT, value=TEXT)))
_REQUEST = (
    "List the entries that you can add to the board or correct. If there are none, list none."
)


class Blackboard(Group):
    """A group whose members take turns to read and write a shared board.

    When the board stops changing, the lead writes the answer.

    Args:
        when: By member, a condition on the board without which it is passed over.
        until: A condition on the board that ends the work.
        rounds: The most turns that a member gets.
    """

    def __init__(
        self,
        members: Iterable[Agent | Member],
        *,
        when: Mapping[str, Condition] | None = None,
        until: Condition | None = None,
        rounds: int = 4,
        lead: Agent = LEAD,
        **options: Unpack[GroupOptions],
    ) -> None:
        self.when = dict(when or {})
        self.until = until
        self.rounds = check_count("rounds", rounds)
        self.lead = lead
        super().__init__(members, staff=[lead], **options)
        for name in self.when:
            check_choice("member", name, self.member_names)

    async def flow(self, meeting: Meeting) -> str:
        board: dict[str, str] = {}
        meeting.details["board"] = board
        await self._fill(meeting, board)
        if meeting.answers:
            meeting.need([answer for answer in meeting.answers.values() if answer.ok])
        prompt = paragraphs(meeting.task, _shown(board), "Write the final answer from the board.")
        return await meeting.conclude(self.lead, prompt)

    async def _fill(self, meeting: Meeting, board: dict[str, str]) -> None:
        async def holds(key: str, condition: Condition) -> bool:
            async def check() -> bool:
                return bool(await resolved(condition(dict(board))))

            return bool(await meeting.turn.step(key, check))

        last_seen: dict[str, dict[str, str]] = {}
        for number in range(1, self.rounds + 1):
            for member in meeting.members:
                stage, name = f"round {number}", member.name
                if last_seen.get(name) == board:
                    continue
                if name in self.when and not await holds(f"when:{stage}/{name}", self.when[name]):
                    continue
                prompt = paragraphs(meeting.task, _shown(board), _REQUEST)
                answer = await meeting.ask(stage, member, prompt, output=_ENTRIES)
                if answer.ok:
                    board.update({e["key"]: e["value"] for e in answer.output["entries"]})
                last_seen[name] = dict(board)
                if self.until and await holds(f"until:{stage}/{name}", self.until):
                    return

    def edges(self) -> list[Edge]:
        writing = through("board", self.member_names, "board", "writes")
        return chain(START, "board", self.lead.name, END) + writing


def _shown(board: Mapping[str, str]) -> str:
    return mark_data("board", json_text(board))
