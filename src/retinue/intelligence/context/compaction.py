"""Compaction that asks a model only when trimming is not enough."""

from collections.abc import Sequence

from msgspec import Struct, structs

from retinue import Message, Setup, Summarise, ToolCall, Turn
from retinue.coordination.checks import check_count
from retinue.core.models import ModelLike
from retinue.core.text import json_text, shorten
from retinue.core.turn import kept_results, size_of

_TRIMMED = "\n[…trimmed…]"


class TwoPhase(Struct, frozen=True, kw_only=True):
    """A capability: trim old tool traffic and, if the context is still too long, summarise.

    Attributes:
        keep: The latest rounds of tool calls, which stay whole.
        characters: What stays of an older result, or of older arguments.
        model: Writes the summary.
    """

    keep: int = 2
    characters: int = 200
    model: ModelLike | None = None

    def attach(self, setup: Setup) -> None:
        check_count("keep", self.keep)
        check_count("characters", self.characters)
        setup.use_compactor(self)

    async def __call__(self, turn: Turn, messages: Sequence[Message], tokens: int) -> list[Message]:
        rounds = [index for index, message in enumerate(messages) if message.tool_calls]
        recent = rounds[-self.keep :][0] if rounds else 0
        kept = kept_results(turn, messages)
        old = [m if m.call_id in kept else self._trimmed(m) for m in messages[:recent]]
        trimmed = [*old, *messages[recent:]]
        if size_of(trimmed) <= tokens:
            return trimmed
        return await Summarise(self.model)(turn, trimmed, tokens)

    def _trimmed(self, message: Message) -> Message:
        if message.role == "tool":
            text = message.text
            if len(text) > self.characters + len(_TRIMMED):
                text = text[: self.characters] + _TRIMMED
            return structs.replace(message, text=text, attachments=())
        calls = tuple(map(self._trimmed_call, message.tool_calls))
        if calls == message.tool_calls:
            return message
        return structs.replace(message, tool_calls=calls, native=None)

    def _trimmed_call(self, call: ToolCall) -> ToolCall:
        if len(call.arguments) <= self.characters or call.arguments.startswith('{"trimmed":'):
            return call
        arguments = json_text({"trimmed": shorten(call.arguments, self.characters)})
        return structs.replace(call, arguments=arguments)
