"""Who is in a group."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from retinue import Agent, ConfigurationError
from retinue.coordination.checks import (
    check_choice,
    check_count,
    check_list,
    check_timeout,
    check_unique,
)


class Member(Struct, frozen=True):
    """An agent with its place in a group.

    Attributes:
        role: What it is there for. It is told so, and so is whoever hands out work.
        timeout: Seconds for each of its answers, in place of the group's.
        weight: Its weight in a vote.
        veto: Whether it may veto candidates.
        skills: What it brings to a coalition, which pays `cost` for it.
    """

    agent: Agent
    role: str = ""
    timeout: float | None = None
    weight: float = 1
    veto: bool = False
    skills: Collection[str] = ()
    cost: float = 1

    def __post_init__(self) -> None:
        if not isinstance(self.agent, Agent):
            raise ConfigurationError(f"A member is an agent or a group, and {self.agent!r} is not.")
        check_list("skills", self.skills)
        if not (0 <= self.weight < math.inf and 0 <= self.cost < math.inf):
            raise ConfigurationError(f"The weight and cost of {self.name} must be 0 or more.")
        check_timeout(self.timeout)

    @property
    def name(self) -> str:
        """Its agent's name."""
        return self.agent.name

    def check_options(self, used: Collection[str], group: str) -> None:
        """Refuse an option for votes or coalitions that is given, and is not among those used."""
        for name, default in {"weight": 1, "veto": False, "skills": (), "cost": 1}.items():
            if name not in used and getattr(self, name) not in (default, []):
                raise ConfigurationError(
                    f"A {group} would ignore `{name}` of {self.name}. Remove it."
                )

    @property
    def summary(self) -> str:
        """A line that introduces it to a model."""
        about = self.role or self.agent.description
        return f"- {self.name}: {about}" if about else f"- {self.name}"


def as_member(member: Agent | Member) -> Member:
    """A member as it is, or an agent with the defaults."""
    return member if isinstance(member, Member) else Member(member)


def with_role(member: Member, prompt: str) -> str:
    """A task for a member, which tells it its role if it has one."""
    return f"Your part in the group: {member.role}\n\n{prompt}" if member.role else prompt


def check_quorum(quorum: int | None, members: Sequence[Member]) -> None:
    """Refuse a quorum that these members could never make."""
    if quorum is not None and check_count("quorum", quorum) > len(members):
        raise ConfigurationError(f"{len(members)} members cannot make a quorum of {quorum}.")


class MemberList:
    """A group's members. One that has left is kept in `known`, to finish turns that had begun."""

    def __init__(
        self, members: Iterable[Agent | Member], check: Callable[[Sequence[Member]], None]
    ) -> None:
        if isinstance(members, str) or not isinstance(members, Iterable):
            raise ConfigurationError("A group takes a list of members first: Team([a, b]).")
        self.present: tuple[Member, ...] = ()
        self.known: dict[str, Member] = {}
        self.agents: list[Agent] = []
        self._check = check
        self._lock = threading.Lock()
        self._replace([as_member(member) for member in members])

    def join(self, member: Member) -> None:
        with self._lock:
            self._replace([*self.present, member])

    def leave(self, name: str) -> None:
        with self._lock:
            check_choice("member", name, [member.name for member in self.present])
            self._replace([member for member in self.present if member.name != name])

    def _replace(self, members: list[Member]) -> None:
        check_unique("members", [member.name for member in members])
        self._check(members)
        for member in members:
            earlier = self.known.get(member.name)
            self.known[member.name] = member
            if earlier is None or earlier.agent is not member.agent:
                self.agents.insert(0, member.agent)
        self.present = tuple(members)
