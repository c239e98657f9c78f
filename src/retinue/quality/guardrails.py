"""Checks on what goes into an agent, what comes out, and what its tools return.

A check that cannot be made rejects. Output checks see only what the agent says, and never a thought
or a tool's arguments.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from retinue import (
    AskAgain,
    Invocation,
    LimitExceeded,
    Message,
    Middleware,
    OutcomeUnknown,
    Refused,
    Setup,
    StoreError,
    ToolError,
    ToolOutput,
    Turn,
)
from retinue.core.tools import as_output, plain_value
from retinue.core.turn import Next
from retinue.quality.checks import Check, Custom, Finding, Injection, Remedy
from retinue.quality.rereading import rereadable, reworded

logger = logging.getLogger("retinue")

Checks: TypeAlias = Sequence[Check | Callable[[str], Any]]


class GuardrailTripped(Refused):
    """A guardrail rejected the `input` or the `output`, as `stage` says."""

    def __init__(self, stage: str, reason: str) -> None:
        super().__init__(stage, reason)
        self.stage = stage
        self.reason = reason

    def __str__(self) -> str:
        return f"A guardrail rejected the {self.stage}. {self.reason}"


class Guardrails:
    """A capability that checks an agent's input, its output and its tools' results.

    The checks run in order, and one that raises an exception rejects the text. As
    `@tool(guardrails=...)`, `input` checks that tool's arguments, and the others check its results.

    Args:
        input: For the agent's messages, before they are stored or answered.
        output: For what the agent says, before it is stored or streamed, or its tool calls run.
        results: For the results of its tools and its sub-agents' tools.
        retries: How often the model is asked again for one answer.
    """

    def __init__(
        self, *, input: Checks = (), output: Checks = (), results: Checks = (), retries: int = 2
    ) -> None:
        self._input, self._output, self._results = map(_as_checks, (input, output, results))
        self._retries = retries

    def attach(self, setup: Setup) -> None:
        if self._input:
            Middleware(input=[partial(self._screen, setup)]).attach(setup)
        if self._output:
            Middleware(output=[partial(self._review, setup)]).attach(setup)
            setup.holds_back = True
        if self._results:
            Middleware(tool=[partial(_guard_result, self._results)]).attach(setup)

    async def check_arguments(self, call: Invocation) -> None:
        """Refuse a call of one tool. Arguments are never rewritten, so a redaction refuses too."""
        arguments = plain_value(dict(call.arguments))
        declared = call.tool.parameters.get("properties", ())
        for text, is_key in _texts_in(arguments):
            if is_key and text in declared:
                continue
            checks = _for_any_text(self._input) if is_key else self._input
            review = await _review(checks, text, call.turn, "arguments")
            if review.stop is not None or review.text != text:
                raise ToolError(f"A guardrail rejected its arguments. {review.reason}".strip())

    async def check_result(self, call: Invocation, next: Next[Invocation, Any]) -> Any:
        """Check what one tool returns."""
        return await _guard_result([*self._output, *self._results], call, next)

    async def _screen(self, setup: Setup, turn: Turn, message: Message) -> Message:
        if not (turn.opened.is_for(setup) or _takes_handoffs(turn, setup)):
            return message
        is_users = message.role == "user" and not message.kind
        checks = self._input if is_users else _for_any_text(self._input)
        review = await _review(checks, message.text, turn, "input")
        if review.stop is None:
            return message.with_text(review.text)
        tripped = GuardrailTripped("input", review.reason)
        if review.stop == "retry":
            raise AskAgain(f"Please rephrase your message. {review.reason}", tripped)
        raise tripped

    async def _review(self, setup: Setup, turn: Turn, message: Message, is_final: bool) -> Message:
        if not (turn.runs(setup) and message.text):
            return message
        checks = self._output if is_final else _for_any_text(self._output)
        review = await _review(checks, message.text, turn, "output")
        if review.stop is None:
            return message.with_text(review.text)
        tripped = GuardrailTripped("output", review.reason)
        if review.stop == "retry":
            advice = f"That answer was not accepted. {review.reason} Answer again."
            raise AskAgain(advice, tripped, self._retries)
        raise tripped


async def _guard_result(
    checks: Sequence[Check], call: Invocation, next: Next[Invocation, Any]
) -> Any:
    try:
        result = rereadable(await next(call))
    except (ToolError, OutcomeUnknown) as error:
        withheld = _withheld(call, has_run=isinstance(error, ToolError))
        if (text := await _vetted(checks, call, str(error), withheld)) != str(error):
            raise reworded(error, text) from None
        raise
    output = as_output(result)
    text = await _vetted(checks, call, output.text, _withheld(call))
    if text == output.text:
        return result
    if not isinstance(result, ToolOutput):
        return text
    # The value from which the old text came goes too, and with a withheld result so do its files.
    attachments = () if text.startswith(_withheld(call)) else result.attachments
    is_delegation = call.tool.delegates and isinstance(result.value, dict)
    value = {**result.value, "output": None} if is_delegation else None
    return ToolOutput(text, attachments, value)


async def _vetted(checks: Sequence[Check], call: Invocation, text: str, withheld: str) -> str:
    # The tool has run. An error would undo its role's state, and invite the model to repeat it.
    review = await _review(checks, text, call.turn, "result")
    if review.stop is None:
        return review.text
    advice = " Try another way." if review.stop == "retry" else ""
    return f"{withheld} {review.reason}{advice}"


def _texts_in(value: Any) -> Iterator[tuple[str, bool]]:
    """Each string, and whether it is a key. As one JSON text, escapes would hide things."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield key, True
            yield from _texts_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts_in(inner)
    elif value is not None:
        yield str(value), False


def injection_guard() -> Guardrails:
    """The capability `security:injection`, which withholds results that `Injection` flags."""
    return Guardrails(results=[Injection()])


def _withheld(call: Invocation, *, has_run: bool = True) -> str:
    ran = "ran" if has_run else "may have run"
    return f"{call.tool.name} {ran}, but a guardrail withheld its result."


def _as_checks(checks: Checks) -> list[Check]:
    made = [check() if isinstance(check, type) else check for check in checks]
    return [check if isinstance(check, Check) else Custom(check) for check in made]


class _Review(NamedTuple):
    """The text after redactions, and the remedy that stops it, if any."""

    text: str
    stop: Remedy | None = None
    reason: str = ""


async def _review(checks: Sequence[Check], text: str, turn: Turn, stage: str) -> _Review:
    for check in checks:
        try:
            finding = await _inspect(check, text, turn, stage)
        except (LimitExceeded, StoreError):
            raise
        except Exception:
            logger.exception("The guardrail %s failed, so it rejects.", type(check).__name__)
            return _Review(text, "reject", "It could not be checked.")
        if finding is None:
            continue
        fields = {"event": "guardrail", "stage": stage, "then": check.then}
        fields |= {"check": type(check).__name__, "conversation": turn.root.key.id}
        logger.info("A guardrail acted on the %s.", stage, extra={"retinue": fields})
        if check.then != "redact":
            return _Review(text, check.then, finding.reason)
        text = finding.redacted
    return _Review(text)


async def _inspect(check: Check, text: str, turn: Turn, stage: str) -> Finding | None:
    async with turn.phase("guardrail", type(check).__name__) as phase:
        phase.details["stage"] = stage
        finding = await check.inspect(text, turn)
        phase.details["outcome"] = "pass" if finding is None else check.then
        if finding is not None:
            phase.content["reason"] = finding.reason
    return finding


def _for_any_text(checks: Sequence[Check]) -> list[Check]:
    """Those that make sense for more than a whole message of the user or a final answer."""
    return [check for check in checks if not check.final_only]


def _takes_handoffs(turn: Turn, setup: Setup) -> bool:
    return any(speaker.is_for(setup) for speaker in turn.opened.handoffs.values())
