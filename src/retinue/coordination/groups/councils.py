"""Groups that vote: on given candidates, or as a council on their own answers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import msgspec

from retinue import Agent, ConfigurationError
from retinue.coordination.groups.drawing import END, START, Edge, chain, through
from retinue.coordination.groups.group import Group, GroupOptions
from retinue.coordination.groups.judge import anonymised
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.members import Member, check_quorum
from retinue.coordination.groups.prompts import TEXT, list_of, one_of, paragraphs, record_of
from retinue.coordination.groups.report import Answer
from retinue.coordination.voting.ballots import Ballot
from retinue.coordination.voting.tally import Tally, tally
from retinue.core.text import mark_data
from retinue.core.turn import gather

_CHAIR = Agent(name="chair", instructions="You chair a council, and report its findings fairly.")
_SCORE = {"type": "integer", "minimum": 0, "maximum": 10}
_REQUESTS = {
    "approval": "list in `choice` every candidate that you approve of",
    "score": "score each candidate in `choice`, from 0 to 10",
}
_RANK = "list the candidates in `choice`, best first"
_UNDECIDED = {
    "no_majority": "no candidate has enough support",
    "no_quorum": "too few members took part",
    "no_votes": "nobody voted",
    "vetoed": "every choice was vetoed",
}


async def cast_ballot(
    meeting: Meeting,
    member: Member,
    question: str,
    candidates: Mapping[str, str],
    method: str,
    *,
    stage: str = "ballot",
) -> Ballot | None:
    """A member's ballot, or None if it cast no valid one.

    `candidates` maps the labels that the member sees to the names that are counted.
    """
    label = one_of(candidates)
    mark = record_of(candidate=label, score=_SCORE) if method == "score" else label
    fields = {"reason": TEXT, "choice": list_of(mark)}
    request = f"Give your reason, and {_REQUESTS.get(method, _RANK)}. To abstain, leave it empty."
    if member.veto:
        fields["veto"] = list_of(label)
        request += " List in `veto` any candidate that must not win."

    def check(output: Any) -> str | None:
        listed = [mark["candidate"] if method == "score" else mark for mark in output["choice"]]
        return "It lists a candidate twice." if len(set(listed)) < len(listed) else None

    prompt = paragraphs(question, "The candidates: " + "; ".join(candidates), request)
    answer = await meeting.ask(stage, member, prompt, output=record_of(**fields), check=check)
    if not answer.ok:
        return None
    output = answer.output
    if method == "score":
        choice: Any = {candidates[mark["candidate"]]: mark["score"] for mark in output["choice"]}
    else:
        choice = [candidates[label] for label in output["choice"]]
    veto = [candidates[label] for label in output.get("veto", ())]
    return Ballot(choice, member.weight, member.name, veto, output["reason"])


def _quorum_given_vetoes(quorum: float, members: Sequence[Member], ballots: list[Ballot]) -> float:
    """The quorum or, if a member that has a veto cast no ballot, one that cannot be reached."""
    voters = {ballot.voter for ballot in ballots}
    if any(member.veto and member.name not in voters for member in members):
        return sum(member.weight for member in members) + 1
    return quorum


def _record(meeting: Meeting, ballots: list[Ballot], result: Tally) -> list[Ballot]:
    """Keep a vote in the report. Returns the ballots whose favourites all lost."""
    dissent = [
        ballot
        for ballot in ballots
        if ballot.choice and result.winners.isdisjoint(_favourites(ballot, result.method))
    ]
    summary = msgspec.structs.asdict(result)
    summary.update(winners=sorted(result.winners), vetoed=sorted(result.vetoed))
    meeting.details.update(tally=summary, ballots=ballots, dissent=dissent)
    return dissent


def _favourites(ballot: Ballot, method: str) -> list[str]:
    if method == "score":
        best = max(ballot.choice.values())
        return [name for name, score in ballot.choice.items() if score == best]
    return list(ballot.choice if method == "approval" else ballot.choice[:1])


class Vote(Group):
    """A group whose members vote on the candidates, and give their reasons.

    The answer is the winner, or says why there is none. `method`, `quorum` and `threshold` mean the
    same as for `tally`. By default, members with more than half of the weight must cast a valid
    ballot or abstain; for unanimity, all must. So must every member that has a veto.
    """

    member_options = ("weight", "veto")

    def __init__(
        self,
        members: Iterable[Agent | Member],
        candidates: Sequence[str],
        method: str = "plurality",
        *,
        quorum: float | None = None,
        threshold: float | None = None,
        **options: Unpack[GroupOptions],
    ) -> None:
        names = [] if isinstance(candidates, str) else list(candidates)
        if not names or not all(isinstance(name, str) for name in names):
            raise ConfigurationError("A vote needs a list of candidates, each a string.")
        tally([], method, candidates=names, quorum=quorum or 0, threshold=threshold)
        self.candidates = names
        self.method = method
        self.quorum = quorum
        self.threshold = threshold
        super().__init__(members, **options)

    async def flow(self, meeting: Meeting) -> str:
        labels = {name: name for name in self.candidates}
        cast = await gather(
            *[cast_ballot(meeting, m, meeting.task, labels, self.method) for m in meeting.members]
        )
        ballots = [ballot for ballot in cast if ballot is not None]
        if not ballots:
            meeting.need([])
        everyone = sum(member.weight for member in meeting.members)
        result = tally(
            ballots,
            self.method,
            candidates=self.candidates,
            quorum=_quorum_given_vetoes(self._quorum(everyone), meeting.members, ballots),
            threshold=self.threshold,
        )
        _record(meeting, ballots, result)
        winners = [name for name in self.candidates if name in result.winners]
        if not winners:
            return f"No decision: {_UNDECIDED[result.status]}."
        return f"A tie: {', '.join(winners)}." if result.tied else winners[0]

    def _quorum(self, everyone: float) -> float:
        if self.quorum is not None:
            return self.quorum
        # A member that failed might have broken the unanimity.
        return everyone * (1 - 1e-9 if self.method == "unanimity" else 0.5 + 1e-9)

    def edges(self) -> list[Edge]:
        return through(START, self.member_names, self.method, "ballot") + chain(self.method, END)


class Council(Group):
    """A group whose members answer alone, and then rank each other's anonymised answers.

    The chair writes the result.

    Args:
        method: How the rankings are counted.
        quorum: The fewest answers with which the council goes on.
    """

    member_options = ("weight", "veto")

    def __init__(
        self,
        members: Iterable[Agent | Member],
        *,
        chair: Agent = _CHAIR,
        method: str = "borda",
        quorum: int = 1,
        **options: Unpack[GroupOptions],
    ) -> None:
        tally([], method)
        self.chair = chair
        self.method = method
        self.quorum = quorum
        super().__init__(members, staff=[chair], **options)

    def check(self, members: Sequence[Member]) -> None:
        super().check(members)
        check_quorum(self.quorum, members)

    async def flow(self, meeting: Meeting) -> str:
        answers = await meeting.ask_all("answer", meeting.members, meeting.task)
        meeting.need(answers, self.quorum)
        reviewers = [meeting.member(a.member) for a in answers] if len(answers) > 1 else []
        cast = await gather(*[self._review(meeting, member, answers) for member in reviewers])
        ballots = [ballot for ballot in cast if ballot is not None]
        authors = [answer.member for answer in answers]
        quorum = _quorum_given_vetoes(0, meeting.members, ballots)
        result = tally(ballots, self.method, candidates=authors, quorum=quorum)
        dissent = _record(meeting, ballots, result)
        prompt = _brief_for_chair(meeting.task, answers, result, dissent)
        return await meeting.conclude(self.chair, prompt)

    async def _review(
        self, meeting: Meeting, member: Member, answers: list[Answer]
    ) -> Ballot | None:
        order = await meeting.shuffled(f"review/{member.name}", answers)
        labels, shown = anonymised([answer.text for answer in order])
        authors = {label: answer.member for label, answer in zip(labels, order, strict=True)}
        meeting.details.setdefault("labels", {})[member.name] = authors
        request = "Judge these answers. In your reason, refer to their content, not their numbers."
        question = paragraphs(meeting.task, shown, request)
        return await cast_ballot(meeting, member, question, authors, self.method, stage="review")

    def edges(self) -> list[Edge]:
        ranking = through(START, self.member_names, "anonymous review", "answer")
        return ranking + chain("anonymous review", self.chair.name, END)


def _brief_for_chair(task: str, answers: list[Answer], result: Tally, dissent: list[Ballot]) -> str:
    standing = {name: place for place, name in enumerate(result.scores)}
    ranked = sorted(answers, key=lambda answer: standing.get(answer.member, len(standing)))
    labels, shown = anonymised([answer.text for answer in ranked])
    label_of = {answer.member: label for answer, label in zip(ranked, labels, strict=True)}
    winners = [label for name, label in label_of.items() if name in result.winners]
    verdict = "The council preferred no answer."
    if winners:
        verdict = f"The council {'tied' if result.tied else 'preferred'}: {', '.join(winners)}."
    if result.vetoed:
        verdict += f" Vetoed: {', '.join(sorted(label_of[name] for name in result.vetoed))}."
    objections = [
        mark_data("dissent", f"For {label_of[_favourites(b, result.method)[0]]}: {b.reason}")
        for b in dissent
    ]
    request = "Write the final answer for the user. Mention any dissent that matters."
    return paragraphs(task, shown, verdict, *objections, request)
