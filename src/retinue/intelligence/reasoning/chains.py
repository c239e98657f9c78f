"""Chain of thought, and a vote among several chains."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from decimal import Decimal

import msgspec

from retinue import Limits, ModelResponse
from retinue._support.runtime import resolved, run_all
from retinue.intelligence.reasoning.thinking import Strategy, Thinking, numbered, with_notes

_THINK = "Before you respond, think step by step, and write out all your working."
_THINK_AGAIN = "You wrote these notes before the latest results. Correct them by what you now know."
_BRIEFLY = "From your notes, give the final answer alone, as briefly as you can."
_RECONCILE = "Respond to my last message with what most of these attempts agree on."
_NUMBER = re.compile(r"[$€£]?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)")


class ChainOfThought(Strategy, frozen=True, kw_only=True):
    """Think step by step and then answer, or call tools and think again about their results."""

    async def reason(self, thinking: Thinking) -> ModelResponse:
        prompt = _THINK
        if earlier := thinking.earlier("chain"):
            thinking.allow_steps(Limits().steps or 0)
            prompt = with_notes(earlier[-1], f"{_THINK_AGAIN} {_THINK}")
        return await thinking.answer(await thinking.afresh("chain", lambda: thinking.think(prompt)))


def plain_answer(text: str) -> Hashable:
    """An answer without what does not matter: case, spacing, a number's or JSON's spelling."""
    words = " ".join(text.split()).strip("*`\"'").rstrip(".!").strip("*")
    if number := _NUMBER.fullmatch(words):
        return Decimal(number[1].replace(",", ""))
    try:
        return msgspec.json.encode(msgspec.json.decode(text), order="sorted")
    except (ValueError, RecursionError):
        return words.casefold()


class SelfConsistency(Strategy, frozen=True, kw_only=True):
    """Think several times over, and give the most common answer. The model settles a tie.

    Attributes:
        samples: How many chains of thought.
        key: Answers with equal keys count as the same.
    """

    samples: int = 5
    key: Callable[[str], Hashable] = plain_answer
    _counts = ("samples",)

    async def reason(self, thinking: Thinking) -> ModelResponse:
        if thinking.has_tools and (draft := await thinking.draft()).message.tool_calls:
            return thinking.chosen(draft)
        answers = await run_all(_sample(thinking, n) for n in range(1, self.samples + 1))
        keys = [await resolved(self.key(answer.text)) for answer in answers]
        (winner, votes), *others = Counter(keys).most_common()
        if others and others[0][1] == votes:
            attempts = numbered([answer.text for answer in answers], "Attempt")
            return await thinking.answer(attempts, _RECONCILE)
        thinking.remark(f"{votes} of {self.samples} attempts agree.")
        return thinking.chosen(answers[keys.index(winner)])


async def _sample(thinking: Thinking, number: int) -> ModelResponse:
    # The number keeps a cache of responses from giving every sample the same one.
    notes = await thinking.think(f"{_THINK} (Attempt {number}.)", live=False)
    return await thinking.conclude(notes, _BRIEFLY)
