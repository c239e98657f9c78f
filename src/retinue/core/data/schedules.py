"""When a conversation is to be woken."""

import math
import os
import time
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypedDict, Unpack

from msgspec import structs

from retinue.core.data.identity import id_text
from retinue.core.data.returnable import Returnable
from retinue.errors import ConfigurationError


class When(TypedDict, total=False):
    """The keywords of `schedule`. Give one of `after`, `at` and `cron`.

    Attributes:
        after: Seconds, or a `timedelta`.
        at: A Unix time, or a `datetime` that has a time zone or goes with `timezone`.
        cron: Five fields, as in "0 9 * * MON-FRI". Slots that were missed fire once.
        timezone: A name such as "Europe/Oslo". Without one, `cron` is in UTC.
        key: A schedule with the same key is replaced.
        unless_user_writes: It is dropped when a user next writes in the conversation.
    """

    after: float | timedelta | None
    at: float | datetime | None
    cron: str | None
    timezone: str | None
    key: str | None
    unless_user_writes: bool


class Schedule(Returnable, frozen=True, omit_defaults=True):
    """A timer of a conversation. It next wakes the agent with `text` at the Unix time `at`."""

    key: str
    text: str
    at: float
    cron: str | None = None
    timezone: str | None = None
    unless_user_writes: bool = False

    @classmethod
    def of(cls, text: str, **when: Unpack[When]) -> "Schedule":
        """A schedule from the keywords that users give."""
        if unknown := when.keys() - When.__optional_keys__:
            raise ConfigurationError(f"A schedule has no option {', '.join(sorted(unknown))}.")
        after, at, cron = when.get("after"), when.get("at"), when.get("cron")
        timezone = when.get("timezone")
        if [after, at, cron].count(None) != 2:
            raise ConfigurationError("Give a schedule exactly one of after=, at= and cron=.")
        if not (isinstance(text, str) and text.strip()):
            raise ConfigurationError("A schedule needs a text, which tells the agent what to do.")
        if cron is not None:
            due = _next_slot(cron, timezone, time.time())
        else:
            due = _moment(time.time() + as_seconds(after) if after is not None else at, timezone)
        key = id_text(when.get("key")) or os.urandom(6).hex()
        return cls(key, text, due, cron, timezone, bool(when.get("unless_user_writes")))

    def following(self) -> "Schedule | None":
        """What remains of it after it has fired now."""
        if self.cron is None:
            return None
        return structs.replace(self, at=_next_slot(self.cron, self.timezone, time.time()))


def as_seconds(duration: float | timedelta) -> float:
    """A length of time, which must be finite and not negative."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
        raise ConfigurationError(f"{duration!r} is not a length of time. Give seconds, from 0 up.")
    return seconds


def _moment(at: object, timezone: str | None) -> float:
    if isinstance(at, datetime) and at.tzinfo is None:
        if timezone is None:
            raise ConfigurationError(f"{at} has no time zone. Give it one, or give timezone=.")
        return at.replace(tzinfo=_zone(timezone)).timestamp()
    if timezone is not None:
        raise ConfigurationError("timezone= goes with cron=, or with an at= that has no time zone.")
    if isinstance(at, datetime):
        return at.timestamp()
    if not (isinstance(at, int | float) and math.isfinite(at)):
        raise ConfigurationError(f"at= takes a datetime or a Unix time, and not {at!r}.")
    return at


def _next_slot(cron: str, timezone: str | None, after: float) -> float:
    from cronsim import CronSim, CronSimError

    if len(cron.split()) != 5:
        raise ConfigurationError(f"{cron!r} is not a usable cron expression. Give five fields.")
    try:
        return next(CronSim(cron, datetime.fromtimestamp(after, _zone(timezone)))).timestamp()
    except (CronSimError, StopIteration) as error:
        reason = str(error) or "It never fires"
        raise ConfigurationError(f"{cron!r} is not a usable cron expression. {reason}.") from None


def _zone(name: str | None) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return UTC if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigurationError(f"There is no time zone {name!r}. One is 'Europe/Oslo'.") from None
