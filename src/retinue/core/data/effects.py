"""What running a tool does to the world, and who has to agree to it."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from msgspec import Struct, structs

from retinue.core.data.identity import id_text
from retinue.core.data.schedules import as_seconds
from retinue.errors import ConfigurationError, RetinueError

Effect = Literal["read", "idempotent", "write", "destructive"]
"""What a tool does to the world. It decides whether an interrupted call may run again."""
Hook = Callable[..., Any]
"""A function that gets, by name, those of a call's arguments that it declares. See `@tool`."""

REPEATABLE = ("read", "idempotent")
"""The effects of calls that may safely run twice."""


class ApprovalOptions(TypedDict, total=False):
    """Those keywords of `Approval` that say who must decide, and by when."""

    approvers: int
    allow_requester: bool
    expires: float | None
    remind_after: float | None
    role: str | tuple[str, ...]


class Approval(Struct, frozen=True):
    """A rule that says which calls of a tool need approval, from whom, and by when.

    Attributes:
        when: A function that gets the arguments which it names, and returns True if the call needs
            approval. Without one, every call does.
        approvers: How many different people must approve.
        allow_requester: Whether the user whose turn made the call may approve it.
        expires: Seconds after which an unanswered request counts as denied.
        remind_after: Seconds after which a `Reminder` goes out, once, if it is still unanswered.
        role: Only a `User` who has this role, or all of these, may decide.
    """

    when: Hook | None = None
    approvers: int = 1
    allow_requester: bool = True
    expires: float | None = None
    remind_after: float | None = None
    role: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (type(self.approvers) is int and self.approvers >= 1):
            raise ConfigurationError(f"`approvers` is 1 or more, and not {self.approvers!r}.")
        for name in ("expires", "remind_after"):
            if (duration := getattr(self, name)) is not None:
                structs.force_setattr(self, name, as_seconds(duration))

    @property
    def roles(self) -> tuple[str, ...]:
        """`role`, always as a tuple."""
        return tuple(filter(None, [self.role] if isinstance(self.role, str) else self.role))

    @classmethod
    def strictest(cls, rules: "Sequence[Approval]") -> "Approval":
        """The one rule that satisfies all of these."""
        lifetimes = [rule.expires for rule in rules if rule.expires is not None]
        delays = [rule.remind_after for rule in rules if rule.remind_after is not None]
        return cls(
            approvers=max(rule.approvers for rule in rules),
            allow_requester=all(rule.allow_requester for rule in rules),
            expires=min(lifetimes, default=None),
            remind_after=min(delays, default=None),
            role=tuple(dict.fromkeys(role for rule in rules for role in rule.roles)),
        )


class InputNeeded(RetinueError):
    """Raise this in a tool, before it has done anything, to ask a person a question.

    The call becomes a pending item. Once that is approved, the tool runs again and finds the answer
    in `context.answer`.

    Args:
        question: What the person is asked.
        form: The JSON Schema of the answer. With None, all that is asked for is a yes.
        approval: Who may answer, and by when. By default, the question is for the turn's user.
        subject: Tells this question apart from others that the same call asks.
    """

    def __init__(
        self,
        question: str,
        form: dict[str, Any] | None,
        approval: Approval | None = None,
        subject: str = "",
    ) -> None:
        super().__init__(question)
        self.form = form
        self.approval = approval
        self.subject = subject


class WaitFor(RetinueError):
    """Raise this in a tool whose result will come later, from `agent.signal(key, result)`.

    The call becomes a pending item, and the tool does not run again.

    Args:
        key: Names the signal. With an empty key, the call waits for the `timeout` alone, and then
            succeeds.
        timeout: Seconds, or a `timedelta`, after which the model is told that no result came.
    """

    def __init__(self, key: str, timeout: float | timedelta | None = None) -> None:
        key = id_text(key)
        if not key and timeout is None:
            raise ConfigurationError("WaitFor needs a key, a timeout or both.")
        super().__init__(f"It waits for the signal {key!r}." if key else "It waits for a time.")
        self.key = key
        self.timeout = None if timeout is None else as_seconds(timeout)
