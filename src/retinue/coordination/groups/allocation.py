"""Groups that first settle who does the work: market and coalition."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, Unpack

from retinue import Agent, ConfigurationError
from retinue.coordination.checks import check_choice
from retinue.coordination.groups.drawing import END, START, Edge, chain, through
from retinue.coordination.groups.group import Group, GroupOptions
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.members import Member
from retinue.coordination.groups.patterns import LEAD, conclude
from retinue.coordination.groups.prompts import list_of, one_of, paragraphs, record_of
from retinue.coordination.groups.report import Answer, GroupError
from retinue.coordination.negotiation.contract_net import Proposal, contract_net
from retinue.core.text import json_text, mark_data
from retinue.core.tools import plain_value

MAX_SKILLS = 16

_KEEP_TO_IT = "That was your proposal. Do the task on its terms."


class Market(Group):
    """A group whose members bid for each task, which the best bidder then does.

    If that member fails, the next best does it.

    Args:
        budget: The highest price that is accepted. Bidders are not told.
        score: Rates a `Proposal`, higher being better. By default the cheapest wins.
        terms: The type or JSON Schema of a proposal's terms. By default they are text.
    """

    def __init__(
        self,
        members: Iterable[Agent | Member],
        *,
        budget: float | None = None,
        score: Callable[[Proposal], float | Awaitable[float]] | None = None,
        terms: Any = None,
        **options: Unpack[GroupOptions],
    ) -> None:
        self.terms = terms
        self.budget = budget
        self.score = score
        super().__init__(members, **options)

    async def flow(self, meeting: Meeting) -> str:
        bidders = {member.name: member for member in meeting.members}
        contract = await contract_net(
            meeting.task,
            bidders,
            budget=self.budget,
            score=self.score,
            terms=self.terms,
            meeting=meeting,
        )
        meeting.details.update(proposals=contract.proposals, tied=contract.tied)
        for proposal in contract.proposals:
            # The bid was made in another conversation, so the winner has to be told of it.
            agreed = json_text({"price": proposal.price, "terms": plain_value(proposal.terms)})
            task = paragraphs(meeting.task, mark_data("accepted proposal", agreed), _KEEP_TO_IT)
            answer = await meeting.ask("work", bidders[proposal.bidder], task, final=True)
            if answer.ok:
                meeting.details["awarded"] = proposal
                return answer.text
        problems = " ".join([a.text for a in meeting.answers.values() if not a.ok][:3])
        raise GroupError(
            f"Nobody in {self.name} did the task within the budget. {problems}".strip()
        )

    def edges(self) -> list[Edge]:
        return through(START, self.member_names, "award", "bid") + chain("award", END)


class Coalition(Group):
    """A group that gives each task to the cheapest set of members who have the skills for it.

    If a member fails, others with its skills are brought in. The lead writes the answer.

    Args:
        needs: The skills that every task needs. By default the lead says, for each task.
    """

    member_options = ("skills", "cost")

    def __init__(
        self,
        members: Iterable[Agent | Member],
        *,
        needs: Collection[str] | None = None,
        lead: Agent = LEAD,
        **options: Unpack[GroupOptions],
    ) -> None:
        self.needs = needs
        self.lead = lead
        super().__init__(members, staff=[lead], **options)

    def check(self, members: Sequence[Member]) -> None:
        super().check(members)
        if lacking := [member.name for member in members if not member.skills]:
            raise ConfigurationError(
                f"{', '.join(lacking)} has no skills. Write Member(agent, skills=[...])."
            )
        for skill in self.needs or ():
            check_choice("skill", skill, _skills(members))

    async def flow(self, meeting: Meeting) -> str:
        missing = set(self.needs or await self._ask_for_needs(meeting))
        meeting.details["needs"] = sorted(missing)
        if len(missing) > MAX_SKILLS:
            raise GroupError(f"A task may need {MAX_SKILLS} skills, and this needs {len(missing)}.")
        free = list(meeting.members)
        answers: list[Answer] = []

        def prompt(member: Member) -> str:
            skills = ", ".join(sorted(missing.intersection(member.skills)))
            return paragraphs(meeting.task, f"Do the part of this that needs: {skills}.")

        while missing:
            chosen = _cheapest_cover(free, missing)
            if not chosen:
                raise GroupError(
                    f"No member that is left has all of: {', '.join(sorted(missing))}."
                )
            free = [member for member in free if member not in chosen]
            for answer in await meeting.ask_all("work", chosen, prompt):
                answers.append(answer)
                missing.difference_update(meeting.member(answer.member).skills)
        meeting.details["coalition"] = [answer.member for answer in answers]
        return await conclude(meeting, self.lead, answers)

    async def _ask_for_needs(self, meeting: Meeting) -> list[str]:
        skills = _skills(meeting.members)
        prompt = paragraphs(meeting.task, f"Which skills does this need, of: {', '.join(skills)}?")
        form = record_of(skills={**list_of(one_of(skills)), "minItems": 1})
        answer = await meeting.ask("needs", self.lead, prompt, output=form, required=True)
        return list(answer.output["skills"])

    def edges(self) -> list[Edge]:
        edges = chain(START, "coalition") + chain(self.lead.name, END)
        for member in self.members:
            edges.append(Edge("coalition", member.name, ", ".join(sorted(member.skills))))
            edges.append(Edge(member.name, self.lead.name))
        return edges


def _skills(members: Sequence[Member]) -> list[str]:
    return sorted({skill for member in members for skill in member.skills})


def _cheapest_cover(members: Sequence[Member], needs: set[str]) -> list[Member]:
    """Among equally cheap sets, the smallest. It is empty if the skills cannot be covered."""
    best: dict[frozenset[str], tuple[float, int, list[Member]]] = {frozenset(): (0, 0, [])}
    for member in members:
        brings = needs.intersection(member.skills)
        for covered, (cost, size, chosen) in list(best.items()):
            wider, price = covered | brings, (cost + member.cost, size + 1)
            if wider not in best or price < best[wider][:2]:
                best[wider] = (*price, [*chosen, member])
    return best.get(frozenset(needs), (0, 0, []))[2]
