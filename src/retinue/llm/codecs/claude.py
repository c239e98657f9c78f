"""Claude's rules for thinking and schemas, in every protocol that reaches it."""

from collections.abc import Sequence

from retinue import Message, ModelRequest
from retinue.llm.codecs.base import Codec, Json, schema_in_words
from retinue.llm.codecs.layout import is_stale, noted, pieces
from retinue.llm.codecs.names import wire_name
from retinue.llm.codecs.schemas import closed_schema, complexity

_LEAST_BUDGET = 1_024
_MOST_OPTIONAL = 24
_MOST_UNIONS = 16
_USUAL_CAP = 20_000
_UNKNOWN_CAP = 8_192
# Thinking counts against the cap, and Anthropic advises this much at the highest levels.
_CAPS = {"xhigh": 64_000, "max": 64_000}


def claude_settings(codec: Codec, request: ModelRequest) -> Json:
    """`max_tokens`, `temperature`, `thinking` and `output_config`, fit to go together."""
    facts = codec.facts
    settings = codec.sampling(request, "max_tokens")
    usual_cap = min(facts.max_output or _UNKNOWN_CAP, _USUAL_CAP)
    if codec.effort == "none":
        settings["thinking"] = {"type": facts.thinking_off or "disabled"}
    elif codec.effort and facts.thinking == "level" and facts.maker == "anthropic":
        usual_cap = _CAPS.get(codec.effort, usual_cap)
        settings["thinking"] = {"type": "adaptive", "display": "summarized"}
        settings["output_config"] = {"effort": codec.effort}
        settings.pop("temperature", None)
    elif codec.budget and request.tool_choice in ("auto", "none"):
        budget = max(codec.budget, _LEAST_BUDGET)
        roomy = budget + usual_cap
        cap = settings.setdefault("max_tokens", min(roomy, facts.max_output or roomy))
        budget = min(budget, max(cap * 3 // 4, _LEAST_BUDGET)) if budget >= cap else budget
        if budget < cap and _turn_began_with_thought(request.messages, codec.origin):
            settings["thinking"] = {"type": "enabled", "budget_tokens": budget}
            settings.pop("temperature", None)
    settings.setdefault("max_tokens", usual_cap)
    return settings


def _turn_began_with_thought(messages: Sequence[Message], origin: str) -> bool:
    """A budget of thinking cannot be switched on in the middle of a run of tool calls."""
    first = None
    for message in reversed(messages):
        if message.role == "assistant":
            if not message.tool_calls:
                break
            first = message
    if first is None:
        return True
    return not is_stale(first) and any(piece[0] == "thought" for piece in pieces(first, origin))


def claude_schema(schema: Json | None) -> Json | None:
    """An output schema as Claude takes it, or None if it is beyond Claude's limits."""
    closed = schema and closed_schema(schema, optional=True, recursive=False)
    if not closed:
        return None
    optional, unions = complexity(closed)
    return closed if optional <= _MOST_OPTIONAL and unions <= _MOST_UNIONS else None


def aside(request: ModelRequest, origin: str, *, takes_schema: bool, forcing: bool) -> str:
    """What a request must say in words, because the model takes no setting for it.

    It goes at the end of the prompt, and its answer keeps it for later requests. In the system
    prompt it would void the cache and all signed reasoning.
    """
    if request.messages and request.messages[-1].role == "assistant":
        return ""  # A paused answer must stay last.
    words = []
    schema = request.output_schema
    if schema is not None and not (takes_schema and claude_schema(schema)):
        asked = schema_in_words(schema)
        if not _was_said(asked, request.messages, origin):
            words.append(asked)
    choice = request.tool_choice
    if request.tools and choice not in ("auto", "none") and not forcing:
        tool = "one of your tools" if choice == "required" else f"the tool {wire_name(choice)}"
        words.append(f"Answer by calling {tool}.")
    return "\n".join(words)


def _was_said(words: str, messages: Sequence[Message], origin: str) -> bool:
    """Whether the words are in the prompt since the model's last full answer."""
    for message in reversed(messages):
        if message.role == "assistant" and not message.tool_calls:
            break
        if words in (noted(message, origin, "aside") or message.text):
            return True
    return False
