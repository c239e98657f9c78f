"""Who may talk to the agent, and who may approve. People are named `channel:id`."""

import re
import secrets
from collections.abc import Iterable
from fnmatch import translate

from retinue import ConfigurationError, Records
from retinue.core.channels import Incoming
from retinue.core.text import digest

PAIRING_SECONDS = 3_600
UNVERIFIED = "unverified:"
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTVWXYZ23456789"
_CODE_LENGTH = 12


def person_of(channel: str, message: Incoming) -> str:
    """The sender's name. One whom the platform does not vouch for never has a real person's."""
    return f"{'' if message.verified else UNVERIFIED}{channel}:{message.sender}"


class People:
    """Names and patterns, such as `slack:U024BE7LH`, `email:*@shop.example` or `telegram:*`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = [patterns] if isinstance(patterns, str) else list(patterns)
        for pattern in self.patterns:
            if pattern != "*" and not re.fullmatch(r"[\w-]+:.+", str(pattern)):
                raise ConfigurationError(
                    f"Name people with their channel, as in 'telegram:12345', not {pattern!r}."
                )
        either = "|".join(map(translate, self.patterns)) or "(?!)"
        # ASCII, or a letter of another script could pass for one of an allowed name.
        self._matcher = re.compile(either, re.IGNORECASE | re.ASCII)

    def __contains__(self, person: str) -> bool:
        return not person.startswith(UNVERIFIED) and self._matcher.match(person) is not None

    def has_everyone_on(self, channel: str) -> bool:
        """Whether it does not matter who the sender is."""
        return "*" in self.patterns or f"{channel}:*" in self.patterns


class Access:
    """The allow-list, the approvers, and the people who have paired."""

    def __init__(self, records: Records, allow: Iterable[str], approvers: Iterable[str]) -> None:
        self.allowed = People(allow)
        self.approvers = People(approvers)
        self._records = records

    def with_role(self, role: str, patterns: Iterable[str]) -> People:
        """The people who have a role. It gives no rights to anyone but an approver."""
        people = People(patterns)
        for person in people.patterns:
            if not re.search(r"[*?[]", person) and person not in self.approvers:
                raise ConfigurationError(
                    f"{person} has the role {role!r}, so name them as an approver too."
                )
        return people

    async def admits(self, channel: str, person: str) -> bool:
        """Whether someone's messages are answered."""
        if self.allowed.has_everyone_on(channel) or person in self.allowed:
            return True
        if person in self.approvers:
            return True
        return await self._records.get(_paired(person)) is not None

    async def new_code(self, seconds: float = PAIRING_SECONDS) -> str:
        """A code that admits the first person who sends `pair CODE`."""
        code = "".join(secrets.choice(_CODE_LETTERS) for _ in range(_CODE_LENGTH))
        await self._records.put(_code(code), None, ttl=seconds)
        return code

    async def pair(self, code: str, person: str) -> None:
        """Use up a code, if it is good, and admit its sender.

        The same person may send it again, which finishes a pairing that an outage cut short.
        """
        key = _code(code)
        record = await self._records.get(key)
        if record is None or person.startswith(UNVERIFIED):
            return
        is_theirs = record.value == person
        if record.value is None:
            is_theirs = await self._records.compare_and_set(
                key, person, version=record.version, ttl=PAIRING_SECONDS
            )
        if is_theirs:
            await self._records.put(_paired(person), person)

    async def paired(self) -> list[str]:
        """Everyone who has paired."""
        return sorted([record.value async for record in self._records.scan("paired/")])

    async def unpair(self, person: str) -> bool:
        """Make someone a stranger again. Says whether they had paired."""
        # The codes that they have used go first, or they could pair again with one.
        async for record in self._records.scan("code/"):
            if record.value == person:
                await self._records.delete(record.key)
        return await self._records.delete(_paired(person))


def _code(code: str) -> str:
    return f"code/{digest(code.upper())}"


def _paired(person: str) -> str:
    return f"paired/{digest(person)}"
