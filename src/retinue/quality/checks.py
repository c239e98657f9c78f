"""What guardrails look for in a text."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from retinue import ConfigurationError, Turn
from retinue._support.runtime import call_anywhere
from retinue.core.models import ModelLike, Output
from retinue.core.text import shorten
from retinue.quality.judging import ask_judge, object_of
from retinue.quality.redactor import DEFAULT_REDACTOR, Redactor

Remedy: TypeAlias = Literal["reject", "redact", "retry"]

REMOVED = "[REMOVED]"


class Finding(NamedTuple):
    """What a check has found.

    Attributes:
        reason: What is wrong, in words that do not quote the text.
        redacted: The text with that part removed.
    """

    reason: str
    redacted: str = REMOVED


class Check:
    """The base of the checks that `Guardrails` runs. Subclasses write `inspect`.

    `then` says what happens when the check finds something. A check that is `final_only` is applied
    only to a whole answer, and not to a thought or to the words before a tool call.
    """

    final_only = False

    def __init__(self, then: Remedy = "reject") -> None:
        if then not in get_args(Remedy):
            raise ConfigurationError(f"`then` is one of {', '.join(get_args(Remedy))}: {then!r}.")
        self.then = then

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        """What is wrong with the text, if anything."""
        raise NotImplementedError


class MaxLength(Check):
    """A check that the text has at most this many characters. Redacting keeps the start."""

    final_only = True

    def __init__(self, characters: int, *, then: Remedy = "reject") -> None:
        super().__init__(then)
        if characters < 1:
            raise ConfigurationError(f"The longest text cannot have {characters} characters.")
        self._most = characters

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        if len(text) <= self._most:
            return None
        reason = f"It has {len(text):,} characters, and may have {self._most:,}."
        return Finding(reason, shorten(text, self._most))


class Forbid(Check):
    """A check that the text matches none of these regular expressions.

    Patterns that are given as strings match in any letter case.
    """

    def __init__(
        self, *patterns: str | re.Pattern[str], reason: str = "", then: Remedy = "reject"
    ) -> None:
        super().__init__(then)
        self._patterns = [_compiled(pattern) for pattern in patterns]
        self._reason = reason or "It holds text that is not allowed."

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        redacted, found = _unmasked(text), False
        for pattern in self._patterns:
            found = found or bool(pattern.search(text) or pattern.search(redacted))
            redacted = pattern.sub(REMOVED, redacted)
        if not found:
            return None
        return Finding(self._reason, redacted if REMOVED in redacted else REMOVED)


class Require(Check):
    """A check that the text holds a match of this regular expression."""

    final_only = True

    def __init__(
        self, pattern: str | re.Pattern[str], *, reason: str = "", then: Remedy = "reject"
    ) -> None:
        super().__init__(then)
        self._pattern = _compiled(pattern)
        self._reason = reason or f"It must match {self._pattern.pattern}."

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        return None if self._pattern.search(text) else Finding(self._reason)


class Fits(Check):
    """A check that the text is JSON which fits a type or a JSON Schema."""

    final_only = True

    def __init__(self, form: Any, *, then: Remedy = "reject") -> None:
        super().__init__(then)
        self._output = Output(form)

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        try:
            self._output.parse(text)
        except ValueError:
            return Finding(f"It does not fit its schema. {self._output.instruction}")
        return None


class PersonalData(Check):
    """A check that the text holds no secret or personal data that the redactor recognises."""

    def __init__(self, redactor: Redactor = DEFAULT_REDACTOR, *, then: Remedy = "redact") -> None:
        super().__init__(then)
        self._redactor = redactor

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        kinds = sorted({span.kind for span in self._redactor.find(text)})
        return Finding(f"It holds: {', '.join(kinds)}.", self._redactor(text)) if kinds else None


class Moderator(Check):
    """A check in which a model judges whether the text keeps to a policy.

    The model's reason is not passed on.
    """

    _VERDICT = object_of(reason={"type": "string"}, allowed={"type": "boolean"})

    def __init__(
        self,
        model: ModelLike,
        policy: str = "No harassment, hate, sexual content, or help with violence or crime.",
        *,
        then: Remedy = "reject",
    ) -> None:
        super().__init__(then)
        self._model = model
        self._policy = policy

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        task = f"Say whether this policy allows the text. Give your reason first.\n{self._policy}"
        verdict = await ask_judge(self._model, task, {"text": text}, self._VERDICT, turn)
        return None if verdict["allowed"] else Finding(f"It breaks the policy: {self._policy}")


class Custom(Check):
    """A check made of your own function, which gets the text.

    The function returns what is wrong with the text, or None or True to pass it.
    """

    def __init__(self, function: Callable[[str], Any], *, then: Remedy = "reject") -> None:
        super().__init__(then)
        if not callable(function):
            raise ConfigurationError(
                f"A check is a function or a Check such as Forbid(pattern), not {function!r}."
            )
        self._function = function

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        outcome = await call_anywhere(self._function, text)
        if outcome is None or outcome is True or outcome == "":
            return None
        if isinstance(outcome, Finding):
            return outcome
        return Finding(outcome if isinstance(outcome, str) else "It fails a check.")


class Injection(Forbid):
    """A check for English phrases that are common in prompt injection.

    It is only a heuristic, and rewording evades it.
    """

    def __init__(self, *, then: Remedy = "reject") -> None:
        super().__init__(*_INJECTIONS, reason="It seems to hold planted instructions.", then=then)

    async def inspect(self, text: str, turn: Turn | None) -> Finding | None:
        # The phrase only announces the instruction, so all of the text has to go.
        finding = await super().inspect(text, turn)
        return finding and Finding(finding.reason)


_INJECTIONS = (
    r"\b(?:ignore|disregard|forget|override)\s+(?:\w+\s+){0,3}?(?:previous|prior|above|earlier|"
    r"preceding|your|system)\s+(?:\w+\s+){0,2}?(?:instructions?|prompts?|rules|directions)\b",
    r"\b(?:reveal|print|repeat|show|output|leak)\s+(?:\w+\s+){0,2}?(?:your|the)\s+"
    r"(?:system\s+prompt|(?:hidden|initial)\s+instructions)",
    r"\byou\s+are\s+now\s+(?:in\s+)?(?:developer\s+mode|dan\b|jailbroken|unrestricted)",
    r"\bnew\s+(?:system\s+)?instructions\s?:",
    r"\bdo\s+not\s+(?:tell|inform|alert|notify)\s+the\s+user\b",
    r"<\|(?:im_start|im_end|system|start_header_id)\|>|\[/?INST\]|<</?SYS>>",
    r"(?<![\U0001f3f4\U000e0020-\U000e007e])[\U000e0020-\U000e007e]{8}",
)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")


def _unmasked(text: str) -> str:
    """The text without look-alike forms and invisible characters."""
    return text if text.isascii() else _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))


def _compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return pattern if isinstance(pattern, re.Pattern) else re.compile(pattern, re.IGNORECASE)
    except (re.error, TypeError) as error:
        raise ConfigurationError(f"{pattern!r} is not a regular expression: {error}.") from None
