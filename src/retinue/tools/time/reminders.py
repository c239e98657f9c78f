"""Reminders that the model sets for itself.

The model reaches only the reminders that it has set for the present user, and never a schedule of
the application. A turn that no person began can set none for within the hour, so a model cannot
keep itself awake.
"""

import time
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from retinue import ConfigurationError, Context, Schedule, ToolError, tool
from retinue.core.text import digest
from retinue.tools.support.toolkit import explained
from retinue.tools.time.moments import configured_zone, find_zone, parse_moment, show_moment

_PREFIX = "reminder/"
_SAVED = "reminders"
_HOUR_SECONDS = 3_600


class Reminders:
    """Lets the model wake itself later in the conversation, once or regularly.

    Args:
        zone: The time zone of a time that names none.
        limit: How many reminders a conversation may have at once.
        days: How far ahead one may first be due.
    """

    def __init__(self, zone: str = "UTC", *, limit: int = 20, days: float = 366) -> None:
        if not (limit > 0 and days > 0):
            raise ConfigurationError("The limit and the days of Reminders must be above zero.")
        self._zone = configured_zone(zone)
        self._limit = limit
        self._days = days

    @tool(effect="idempotent")
    async def set_reminder(
        self,
        context: Context[Any],
        text: Annotated[str, Field(min_length=1, max_length=1_000)],
        minutes: Annotated[float, Field(ge=1)] | None = None,
        at: str = "",
        cron: str = "",
        zone: str = "",
    ) -> str:
        """Have yourself woken later in this conversation. Give one of minutes, at and cron.

        Args:
            text: What you will be told then. Say what to do.
            minutes: How long from now.
            at: A date and time, as 2025-03-09 14:30.
            cron: For one that repeats, at most hourly. "0 9 * * MON-FRI" is weekdays at nine.
            zone: The time zone of at or cron, such as Europe/Paris.
        """
        if [minutes is not None, bool(at), bool(cron)].count(True) != 1:
            raise ToolError("Give exactly one of minutes, at and cron.")
        clocks = find_zone(zone) if zone else self._zone
        key = _prefix(context) + digest(context.idempotency_key)[:8]
        with explained(OverflowError):
            if cron:
                _check_rate(cron)
                when: dict[str, Any] = {"cron": cron, "timezone": clocks.key}
            else:
                when = {"after": minutes * 60} if minutes else {"at": parse_moment(at, clocks)}
            schedule = Schedule.of(text, key=key, **when)
        self._check_time(context, schedule)
        stored = {one.key: True for one in await context.schedules() if one.key.startswith(_PREFIX)}
        if sum({**stored, **_changes(context), key: True}.values()) > self._limit:
            raise ToolError(f"A conversation may have {self._limit} reminders. Cancel one first.")
        context.schedule(text, key=key, **when)
        _note(context, key, is_set=True)
        return f"Set: {self._shown(schedule)}"

    @tool(effect="read")
    async def list_reminders(self, context: Context[Any]) -> str:
        """Tell the time now, and list the reminders that are set, the next first."""
        lines = [self._shown(schedule) for schedule in await _own(context)]
        return "\n".join([self._now(), *(lines or ["No reminder is set."])])

    @tool(effect="idempotent")
    async def cancel_reminder(self, context: Context[Any], id: str) -> str:
        """Cancel a reminder, by the id that list_reminders shows."""
        key = _prefix(context) + id
        if all(schedule.key != key for schedule in await _own(context)):
            raise ToolError(f"There is no reminder {id!r}. list_reminders shows them.")
        context.unschedule(key)
        _note(context, key, is_set=False)
        return "Cancelled."

    def _check_time(self, context: Context[Any], schedule: Schedule) -> None:
        seconds = schedule.at - time.time()
        if seconds < 0 and schedule.cron is None:
            raise ToolError(f"That time has passed. {self._now()}")
        if seconds > self._days * 24 * _HOUR_SECONDS:
            raise ToolError(f"A reminder may be {self._days:g} days ahead. {self._now()}")
        turn = context.turn.root.ledger.turn
        is_unattended = turn is not None and turn.began.composed
        # The second of slack lets exactly 60 minutes pass, though a moment has gone by.
        if is_unattended and seconds < _HOUR_SECONDS - 1:
            raise ToolError("No person has just written, so it must be an hour or more from now.")

    def _now(self) -> str:
        return f"It is {show_moment(datetime.now(self._zone))}."

    def _shown(self, schedule: Schedule) -> str:
        zone = find_zone(schedule.timezone) if schedule.timezone else self._zone
        due = show_moment(datetime.fromtimestamp(schedule.at, zone))
        repeats = f", repeating {schedule.cron}" if schedule.cron else ""
        return f"[{schedule.key.rpartition('/')[2]}] {due}{repeats}: {schedule.text}"


def _prefix(context: Context[Any]) -> str:
    """What the keys of this user's reminders begin with."""
    return f"{_PREFIX}{digest(context.user.id if context.user else '')[:16]}/"


async def _own(context: Context[Any]) -> list[Schedule]:
    return [one for one in await context.schedules() if one.key.startswith(_prefix(context))]


def _changes(context: Context[Any]) -> dict[str, bool]:
    """What this turn has set or cancelled. The store shows that only once the step is over."""
    ledger = context.turn.root.ledger
    turn, changes = ledger.values.get(_SAVED, (None, {}))
    return dict(changes) if turn == ledger.current else {}


def _note(context: Context[Any], key: str, *, is_set: bool) -> None:
    root = context.turn.root
    root.save(_SAVED, [root.ledger.current, {**_changes(context), key: is_set}])


def _check_rate(cron: str) -> None:
    fields = cron.split()
    if len(fields) != 5 or not fields[0].isdecimal():
        raise ToolError(
            "A reminder repeats at most hourly. Give five fields, with one number for the minute."
        )
