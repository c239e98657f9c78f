"""Ways for members to work together, which several topologies share."""

import re
from collections.abc import Collection, Mapping, Sequence

from retinue import Agent
from retinue.coordination.groups.meeting import Meeting
from retinue.coordination.groups.members import Member
from retinue.coordination.groups.prompts import (
    TEXT,
    list_of,
    one_of,
    paragraphs,
    quoted,
    record_of,
)
from retinue.coordination.groups.report import Answer
from retinue.core.turn import gather

MAX_ASSIGNMENTS = 100

LEAD = Agent(name="lead", instructions="You lead a group, and answer for its work.")


def introductions(members: Sequence[Member]) -> str:
    """The members, for a model that has to choose among them."""
    return "The members:\n" + "\n".join(member.summary for member in members)


async def conclude(meeting: Meeting, lead: Agent | None, answers: list[Answer]) -> str:
    """One answer from several: the lead's or, without a lead, all of them under their names."""
    meeting.need(answers)
    if lead is None and len(answers) == 1:
        return answers[0].text
    if lead is None:
        return paragraphs(*[f"{answer.member}: {answer.text}" for answer in answers])
    request = "Write the final answer from this work. Say where the members disagree."
    prompt = paragraphs(meeting.task, quoted(answers), request)
    return await meeting.conclude(lead, prompt)


async def in_sequence(meeting: Meeting, *, sees_all: bool, final: bool = True) -> list[Answer]:
    """Each member works on what the one before it, or all before it, produced."""
    answers: list[Answer] = []
    for member in meeting.members:
        prompt = meeting.task
        if answers:
            work = quoted(answers if sees_all else answers[-1:])
            prompt = paragraphs(prompt, work, "Do your part, building on this work.")
        is_last = final and member is meeting.members[-1]
        answer = await meeting.ask("work", member, prompt, final=is_last)
        if answer.ok:
            answers.append(answer)
    return meeting.need(answers)


async def in_turns(meeting: Meeting, rounds: int, until: str) -> list[Answer]:
    """Members speak one after another, until the rounds are over or one ends with `until`."""
    said: list[Answer] = []
    heard: dict[str, int] = {}
    ending = f"If nothing is left to do, end with {until}." if until else ""
    for number in range(1, rounds + 1):
        for member in meeting.members:
            opening = "" if member.name in heard else meeting.task
            news = quoted(said[heard.get(member.name, 0) :])
            prompt = paragraphs(opening, news, f"It is your turn. {ending}".rstrip())
            answer = await meeting.ask(f"round {number}", member, prompt, thread=meeting.thread)
            if not answer.ok:
                continue
            if (text := _before_last_word(answer.text, until)) is not None:
                last = [Answer(answer.stage, answer.member, text=text)] if text else []
                return [*said, *last] or [answer]
            said.append(answer)
            heard[member.name] = len(said)
    return meeting.need(said)


def _before_last_word(text: str, word: str) -> str | None:
    """The rest of a text that ends with this whole word, apart from stops and emphasis."""
    stops = " \n.!*"
    text, word = text.rstrip(stops), word.rstrip(stops)
    if not (word and text.endswith(word)):
        return None
    rest = text.removesuffix(word)
    # Only ASCII counts, since some scripts put no space between words.
    is_inside_word = re.fullmatch(r"[A-Za-z0-9]{2}", rest[-1:] + word[0])
    return None if is_inside_word else rest.rstrip(" \n*")


async def exchange(
    meeting: Meeting, rounds: int, hears: Mapping[str, Collection[str]] | None = None
) -> list[Answer]:
    """All answer, and then revise in the light of those whom they hear, until nobody changes."""
    shared = meeting.thread
    first = await meeting.ask_all("round 1", meeting.members, meeting.task, thread=shared)
    latest = {answer.member: answer for answer in meeting.need(first)}

    def heard_by(member: Member) -> list[Answer]:
        sources = latest if hears is None else hears.get(member.name, ())
        return [latest[name] for name in sources if name in latest and name != member.name]

    def prompt(member: Member) -> str:
        request = "Say where these answers are wrong, if they are. Then give your own in full."
        opening = "" if member.name in latest else meeting.task
        return paragraphs(opening, quoted(heard_by(member)), request)

    for number in range(2, rounds + 1):
        listeners = [member for member in meeting.members if heard_by(member)]
        revised = await meeting.ask_all(f"round {number}", listeners, prompt, thread=shared)
        before = {name: answer.text for name, answer in latest.items()}
        latest.update({answer.member: answer for answer in revised})
        if all(before.get(answer.member) == answer.text for answer in revised):
            break
    return list(latest.values())


async def supervise(meeting: Meeting, lead: Agent, rounds: int) -> str:
    """The lead hands out tasks and reads the results, until it can answer or the rounds end."""
    assignment = record_of(member=one_of(member.name for member in meeting.members), task=TEXT)
    orders = record_of(assignments=list_of(assignment), answer=TEXT)
    request = (
        "List assignments for members, each with all that it needs to know: they run at the same "
        "time, and you will see the results. When you can answer, list none and give the answer."
    )
    prompt = paragraphs(meeting.task, introductions(meeting.members), request)
    own = f"{meeting.thread} as lead"
    for number in range(1, rounds + 1):
        plan = await meeting.ask(
            f"plan {number}", lead, prompt, output=orders, may_end=True, thread=own, required=True
        )
        if plan.output is None:
            return plan.text
        assignments = plan.output["assignments"]
        if not assignments and plan.output["answer"].strip():
            return str(plan.output["answer"])
        results = await gather(
            *[
                meeting.ask(f"task {number}.{n}", meeting.member(given["member"]), given["task"])
                for n, given in enumerate(assignments[:MAX_ASSIGNMENTS], 1)
            ]
        )
        problems = [result.text for result in results if not result.ok]
        if len(assignments) > MAX_ASSIGNMENTS:
            problems.append(f"Only the first {MAX_ASSIGNMENTS} assignments were carried out.")
        prompt = paragraphs(quoted(results), *problems, request if number < rounds else "")
    prompt = paragraphs(prompt, "There are no more rounds. Give the final answer now.")
    return await meeting.conclude(lead, prompt, own)
