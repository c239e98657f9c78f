"""`Meeting`: one turn of a group, with the few operations that every topology is made of.

No member is given the same task twice. Its answer, its failure, or the fact that it was stopped is
stored under the task's key, and a flow that is run again gets what was stored.
"""

import asyncio
import os
import random
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from retinue import Agent, ConfigurationError, InvalidAnswer, ToolError, Turn
from retinue.coordination.exchanges import earlier_exchange, messages_cut
from retinue.coordination.groups.members import Member, as_member, with_role
from retinue.coordination.groups.prompts import paragraphs
from retinue.coordination.groups.report import Answer, AnswerStatus, GroupError
from retinue.coordination.groups.streaming import AnswerStream
from retinue.core.journal import CallRecord
from retinue.core.turn import Suspended, call_off, gather

T = TypeVar("T")
Prompt: TypeAlias = str | Callable[[Member], str]


class AskOptions(TypedDict, total=False):
    """The keywords of `Meeting.ask`.

    Attributes:
        output: The type or JSON Schema that the answer must have.
        check: Says what is wrong with an output, if anything is. The answer is then invalid.
        thread: A member's tasks with the same thread share one conversation.
        required: Whether a failure stops the group. The default is the group's policy.
        final: The answer is the group's, so it is streamed, and has the caller's `output`.
        may_end: A tool that ends the member's turn gives a valid answer, which has no output.
        timeout: Seconds, in place of the member's and the group's.
    """

    output: Any
    check: Callable[[Any], str | None]
    thread: str
    required: bool
    final: bool
    may_end: bool
    timeout: float | None


class _Enough(Exception):
    """Ends a race."""


class Meeting:
    """A group's work on one message. A flow uses it to give tasks to the members.

    A flow is run again from the top after a crash or a decision. Each operation therefore takes a
    `stage`, which together with the member's name is the key under which its result is stored.

    Attributes:
        members: The members that the group had when the turn began.
        position: That of the turn's message in the conversation, for a later `task_since`.
        thread: A thread in which a member remembers its tasks of this turn, and no others.
        details: Plain data for the report.
        cut_texts: The answers that a token limit has cut.
    """

    def __init__(
        self,
        turn: Turn,
        members: Sequence[Member],
        instructions: str = "",
        notes: Sequence[str] = (),
        *,
        timeout: float | None = None,
        stops: bool = False,
    ) -> None:
        self.turn = turn
        self.members = members
        self.stops = stops
        self.details: dict[str, Any] = {}
        self.answers: dict[str, Answer] = {}
        self.cut_texts: list[str] = []
        self.stream = AnswerStream(turn)
        self._instructions = instructions
        self._timeout = timeout
        messages, request = turn.ledger.messages, turn.record.began.message
        own = (n for n in reversed(range(len(messages))) if messages[n] == request)
        self.position = next(own, len(messages)) + messages_cut(turn)
        self.thread = f"turn {turn.record.number}"
        self._notes = notes

    @cached_property
    def task(self) -> str:
        """The instructions, the group's knowledge, the conversation so far, and the request."""
        earlier = self._exchange_since(0)
        if earlier:
            self.turn.quote("The earlier conversation", earlier)
        return paragraphs(self._instructions, *self._notes, earlier, self.turn.text)

    def task_since(self, position: int) -> str:
        """The instructions, the conversation from `position` on, and the request."""
        return paragraphs(self._instructions, self._exchange_since(position), self.turn.text)

    def _exchange_since(self, position: int) -> str:
        cut, messages = messages_cut(self.turn), self.turn.ledger.messages
        return earlier_exchange(messages[max(position - cut, 0) : self.position - cut])

    def member(self, name: str) -> Member:
        """The member of that name."""
        return next(member for member in self.members if member.name == name)

    async def ask(
        self, stage: str, member: Agent | Member, prompt: str, **options: Unpack[AskOptions]
    ) -> Answer:
        """One member's answer. A failure is recorded, and raises `GroupError` if it is required."""
        if unknown := options.keys() - AskOptions.__optional_keys__:
            raise ConfigurationError(f"`ask` has no option {', '.join(sorted(unknown))}.")
        member = as_member(member)
        key = self.record(Answer(stage, member.name, "waiting")).key
        prompt = with_role(member, prompt)
        is_streamed = options.get("final") and self.turn.is_streamed
        with self.stream.following(member.name) if is_streamed else nullcontext():
            status, text, output = await self._delegate(key, member, prompt, options)
        if status == "ok" and "check" in options and (problem := options["check"](output)):
            status, text = "invalid", f"{member.name} failed to give a valid answer: {problem}"
        answer = self.record(Answer(stage, member.name, status, text, output))
        if not answer.ok and options.get("required", self.stops):
            raise GroupError(f"{self.turn.setup.name} stopped at {stage!r}: {text}")
        return answer

    async def conclude(self, lead: Agent, prompt: str, thread: str = "") -> str:
        """The group's final answer, written by its lead."""
        answer = await self.ask(
            "conclusion", lead, prompt, thread=thread, final=True, required=True
        )
        return answer.text

    def record(self, answer: Answer) -> Answer:
        """Put an answer into the report."""
        self.answers[answer.key] = answer
        return answer

    async def _delegate(
        self, key: str, member: Member, prompt: str, options: AskOptions
    ) -> tuple[AnswerStatus, str, Any]:
        turn, steps = self.turn, self.turn.record.steps
        if _stop_key(key) not in steps:
            output = options.get("output", turn.output if options.get("final") else None)
            thread = options.get("thread", "")
            if thread in ("", self.thread, f"{self.thread} as lead"):
                prompt = turn.abridge(prompt, member.agent, thread)
            work = turn.delegate(key, member.agent, prompt, output=output, thread=thread)
            seconds = options.get("timeout") or member.timeout or self._timeout
            try:
                async with asyncio.timeout(seconds) if seconds else nullcontext():
                    reply = await work
            except InvalidAnswer as error:
                if error.answer is not None and options.get("may_end", "output" not in options):
                    return "ok", error.answer, None
                return "invalid", str(error), None
            except ToolError as error:
                return "failed", str(error), None
            except TimeoutError:
                await self._stop([key], "timeout", f"gave no answer within {seconds:g} seconds")
            else:
                if reply.stop_reason == "length":
                    self.cut_texts.append(reply.text)
                return "ok", reply.text, reply.output
        turn.pass_over(key)
        status, reason = steps[_stop_key(key)]
        ended = steps.get(key)
        text = ended["text"] if ended and ended["failed"] else f"{member.name} {reason}."
        return status, text, None

    async def ask_all(
        self, stage: str, members: Iterable[Member], prompt: Prompt, **options: Unpack[AskOptions]
    ) -> list[Answer]:
        """The answers of those who gave one, in the members' order. They work concurrently."""
        answers = await gather(
            *[self.ask(stage, member, _text(prompt, member), **options) for member in members]
        )
        return [answer for answer in answers if answer.ok]

    async def race(
        self, stage: str, members: Sequence[Member], prompt: Prompt, count: int = 1
    ) -> list[Answer]:
        """The first `count` answers, as they came. The other members are cancelled."""
        arrived: list[str] = []

        async def run(member: Member) -> None:
            if (await self.ask(stage, member, _text(prompt, member))).ok:
                arrived.append(member.name)
                if len(arrived) >= count:
                    raise _Enough

        async def compete() -> list[str]:
            with suppress(_Enough):
                await gather(*map(run, members))
            return arrived[:count]

        winners = await self.turn.step(f"race:{stage}", compete)
        losers = [Answer(stage, member.name) for member in members if member.name not in winners]
        unfinished = [loser.key for loser in losers if loser.key not in self.turn.record.steps]
        await self._stop(unfinished, "cancelled", "was cancelled, as others had answered")
        # Each gives its stored result, except in a replay, where the winners work only now.
        answers = {
            member.name: await self.ask(stage, member, _text(prompt, member), required=False)
            for member in members
        }
        return [answers[name] for name in winners]

    def need(self, answers: list[Answer], count: int = 1) -> list[Answer]:
        """The answers, or a `GroupError` that says why there are fewer than `count`."""
        if len(answers) < count:
            problems = [a.text for a in self.answers.values() if not a.ok and a.text]
            raise GroupError(
                f"{self.turn.setup.name} has {len(answers)} answers, and needs {count}. "
                + " ".join(problems[:3])
            )
        return answers

    async def shuffled(self, stage: str, items: Iterable[T]) -> list[T]:
        """The items in a random order, which is the same whenever the turn is run again."""
        seed = await self.turn.step("seed", lambda: os.urandom(8).hex())
        order = list(items)
        random.Random(f"{seed}/{stage}").shuffle(order)
        return order

    async def stop_everyone(self) -> None:
        """Cancel what is unfinished. Raises `Suspended` while a write's outcome is unknown."""
        keys = [record.step for record in self._open_calls() if record.child]
        await self._stop(keys, "cancelled", "was cancelled, as the group had stopped")
        for key in keys:
            if (answer := self.answers.get(key)) and answer.status == "waiting":
                self.record(Answer(answer.stage, answer.member, "cancelled"))
        self.await_unknown_outcomes()

    def await_unknown_outcomes(self) -> None:
        """Raise `Suspended` if a person has yet to say what became of a member's write."""
        if any(record.items and not self.turn.can_run(record) for record in self._open_calls()):
            raise Suspended

    async def settle_stopped(self, keys: Container[str] | None = None) -> None:
        """Close the calls of members that were stopped. A decision on one is passed to it first."""
        for record in self._open_calls():
            stop = self.turn.record.steps.get(_stop_key(record.step))
            if stop is not None and (keys is None or record.step in keys):
                _, reason = stop
                await call_off(self.turn, record, f"{record.call.name} {reason}.")

    async def _stop(self, keys: list[str], status: AnswerStatus, reason: str) -> None:
        await gather(*[self.turn.step(_stop_key(key), lambda: [status, reason]) for key in keys])
        await self.settle_stopped(set(keys))

    def _open_calls(self) -> list[CallRecord]:
        ledger = self.turn.ledger
        return [record for record in ledger.calls.values() if record.turn == ledger.current]


def _stop_key(key: str) -> str:
    """The key of the step that stores why the task with this key was stopped."""
    return f"stopped:{key}"


def _text(prompt: Prompt, member: Member) -> str:
    return prompt if isinstance(prompt, str) else prompt(member)
