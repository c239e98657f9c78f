"""The few messages that are for the gateway, and not for the agent."""

import re
from typing import Any, NamedTuple

CODE_LENGTH = 10
FEEDBACK_VERBS = ("good", "bad", "correct")

# Slack keeps a leading slash for itself, so `!` does as well. Telegram may add `@name`.
_WITH_CODE = re.compile(
    rf"[/!]?(approve|deny|done|answer)\s+([0-9a-f]{{{CODE_LENGTH}}})\b[ \t.:,]*(.*)",
    re.IGNORECASE | re.ASCII | re.DOTALL,
)
_PAIR = re.compile(r"(?:[/!]?pair|/start)\s+([a-z2-9]{12})[ \t\r]*(?:\n|$)", re.IGNORECASE)
_FEEDBACK = re.compile(
    rf"[/!]({'|'.join(FEEDBACK_VERBS)})(?:@\w+)?(?::?\s+(.*))?$",
    re.IGNORECASE | re.ASCII | re.DOTALL,
)
_BARE = re.compile(r"[/!](stop|pending)(?:@\w+)?$", re.IGNORECASE | re.ASCII)


class Command(NamedTuple):
    """A verb, its code, and what follows the code in its paragraph, or for `approve` its line.

    An answer takes the whole rest of the message. So does feedback, which has no code.
    """

    verb: str
    code: str = ""
    rest: str = ""


def parse_command(text: str) -> Command | None:
    """The command that a message starts with, if any."""
    text = text.strip()
    if match := _WITH_CODE.match(text):
        verb = match[1].lower()
        end = "\n" if verb == "approve" else "\n\n"
        rest = match[3] if verb == "answer" else match[3].partition(end)[0]
        return Command(verb, match[2].upper(), rest.strip())
    if match := _PAIR.match(text):
        return Command("pair", match[1])
    if match := _BARE.match(text):
        return Command(match[1].lower())
    return parse_feedback(text)


def parse_feedback(text: str) -> Command | None:
    """`/good`, `/bad` or `/correct`, with what follows it."""
    match = _FEEDBACK.match(text)
    return Command(match[1].lower(), rest=match[2] or "") if match else None


def feedback_of(command: Command) -> dict[str, Any]:
    """The arguments of `Conversation.feedback` that a command stands for."""
    if command.verb == "correct":
        return {"correction": command.rest}
    return {"score": 1 if command.verb == "good" else -1, "comment": command.rest}
