"""The clock, time zones and date arithmetic."""

from calendar import monthrange
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from pydantic import Field

from retinue import ToolError, tool
from retinue.tools.support.toolkit import explained
from retinue.tools.time.moments import configured_zone, find_zone, parse_moment, show_moment

_SATURDAY = 5


class Dates:
    """Tells the time, converts between zones, and counts days. `zone` is the default zone."""

    def __init__(self, zone: str = "UTC") -> None:
        self._zone = configured_zone(zone)

    @tool(effect="read")
    def current_time(self, zone: str = "") -> str:
        """Tell the date, weekday and time now, in a zone such as Europe/Paris."""
        return show_moment(self._parse("now", zone))

    @tool(effect="read")
    def convert_time(self, time: str, zone: str, to: list[str]) -> str:
        """Convert a time, such as `2025-03-09 14:30`, from one zone to others."""
        with explained(OverflowError):
            moment = self._parse(time, zone)
            return "\n".join(show_moment(moment.astimezone(find_zone(name))) for name in to)

    @tool(effect="read")
    def add_time(
        self,
        time: str,
        years: int = 0,
        months: int = 0,
        days: int = 0,
        hours: float = 0,
        minutes: float = 0,
        zone: str = "",
    ) -> str:
        """Add to an ISO date or time, or to `now`, and get the weekday too. Negatives go back.

        Days follow the calendar, and hours the time that passes, across a change of the clocks.
        """
        with explained(OverflowError, ValueError):
            start = self._parse(time, zone)
            moved = _add_months(start, 12 * years + months)
            moved = moved + timedelta(days) if days else moved
            passed = moved.astimezone(UTC) + timedelta(hours=hours, minutes=minutes)
            return show_moment(passed.astimezone(start.tzinfo))

    @tool(effect="read")
    def time_between(self, start: str, end: str, zone: str = "") -> str:
        """Measure from one ISO date or time to another, or to `now`. It gives ages too."""
        with explained(OverflowError, ValueError):
            first, last = self._parse(start, zone), self._parse(end, zone)
            hours = (last.timestamp() - first.timestamp()) / 3600
            if hours < 0:
                first, last = last, first
            months = (last.year - first.year) * 12 + last.month - first.month
            months -= _add_months(first, months) > last
            rest = (last - _add_months(first, months)).days
        return (
            f"{(last - first).days} days; {months // 12} years, {months % 12} months and {rest} "
            f"days; {abs(hours):.10g} hours{'. The end is before the start.' * (hours < 0)}"
        )

    @tool(effect="read")
    def add_working_days(
        self,
        start: date,
        days: Annotated[int, Field(ge=-10_000, le=10_000)],
        holidays: Sequence[date] = (),
    ) -> str:
        """Find a deadline some working days (Monday to Friday, less holidays) after a date."""
        off, day = set(holidays), start
        with explained(OverflowError):
            for _ in range(abs(days)):
                day += (step := timedelta(1 if days > 0 else -1))
                while day.weekday() >= _SATURDAY or day in off:
                    day += step
        return f"{day:%A} {day}"

    @tool(effect="read")
    def count_working_days(self, start: date, end: date, holidays: Sequence[date] = ()) -> str:
        """Count the working days (Monday to Friday, less holidays), with both dates included."""
        if end < start:
            raise ToolError("The end is before the start.")
        weeks, rest = divmod((end - start).days + 1, 7)
        count = weeks * 5 + sum((start.weekday() + n) % 7 < _SATURDAY for n in range(rest))
        off = {day for day in holidays if start <= day <= end and day.weekday() < _SATURDAY}
        return str(count - len(off))

    def _parse(self, time: str, zone: str) -> datetime:
        return parse_moment(time, find_zone(zone) if zone else self._zone)


def _add_months(moment: datetime, months: int) -> datetime:
    """A day that the month lacks becomes its last."""
    year, index = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year, index + 1, min(moment.day, monthrange(year, index + 1)[1]))
