"""iCalendar files."""

import re
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from retinue import ToolError, tool
from retinue._support.decoding import read_text
from retinue.tools.support.editing import TextFile, editing
from retinue.tools.support.limited import limited
from retinue.tools.support.output import listing, table
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.types import Position
from retinue.tools.support.workspace import InFolder
from retinue.tools.time.moments import find_zone, parse_moment
from retinue.tools.time.occurrences import Occurrence, occurrences

_MAX_BYTES = 50 * 2**20
_BLANK = b"BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//Retinue//EN\r\nEND:VCALENDAR\r\n"
_END = re.compile(r"(?<=[\r\n])END:VCALENDAR", re.IGNORECASE)


class Calendar(InFolder):
    """Reads and adds to .ics calendars, with repeating events and their exceptions."""

    requires = ("formats", "icalendar", "dateutil")

    @tool(effect="read", untrusted=True)
    @limited(10, "icalendar")
    def calendar_events(self, path: str, first: date, last: date, zone: str) -> str:
        """List the events of an .ics file from one day to another, in a zone such as Asia/Tokyo."""
        rows = ((_when(o), o.title, o.place) for o in self._between(path, first, last, zone))
        return table(("when", "title", "place"), rows, more="Ask for fewer days.")

    @tool(effect="read")
    @limited(10, "icalendar")
    def calendar_free_times(
        self,
        paths: list[str],
        first: date,
        last: date,
        zone: str,
        minutes: Position = 30,
        day_start: str = "09:00",
        day_end: str = "17:00",
    ) -> str:
        """Find the gaps of at least `minutes` that several .ics calendars have in common."""
        busy = sorted(o for p in paths for o in self._between(p, first, last, zone) if o.busy)

        def gaps() -> Iterator[str]:
            for day in (first + timedelta(n) for n in range((last - first).days + 1)):
                free, close = (
                    datetime.combine(day, time.fromisoformat(clock), find_zone(zone))
                    for clock in (day_start, day_end)
                )
                today = [(o.start, o.end) for o in busy if o.start < close and o.end > free]
                for start, end in [*today, (close, close)]:
                    if start - free >= timedelta(minutes=minutes):
                        yield f"{free:%a %Y-%m-%d %H:%M}-{start:%H:%M}"
                    free = max(free, end)

        return listing(gaps(), empty="There is no such gap.", more="Ask for fewer days.")

    @tool
    def calendar_add_event(
        self,
        path: str,
        title: str,
        start: str,
        end: str,
        zone: str,
        place: str = "",
        description: str = "",
        repeat: str = "",
    ) -> str:
        """Add an event to an .ics file, which is created if need be.

        Args:
            start: Such as `2025-03-09 14:30`, or a date alone for whole days.
            end: Likewise. For whole days, the last of them.
            repeat: A rule such as FREQ=WEEKLY;BYDAY=MO;COUNT=10.
        """
        import icalendar

        check_suffix(path, ".ics")
        with explained(ValueError, OverflowError, about=path):
            begins, ends = (parse_moment(text, find_zone(zone)) for text in (start, end))
            if ends < begins:
                raise ToolError("The event would end before it starts.")
            whole_days = len(start.strip()) == len(end.strip()) == len("2025-03-09")
            fields: dict[str, Any] = {
                "UID": str(uuid.uuid4()),
                "DTSTAMP": datetime.now(UTC),
                "SUMMARY": title,
                "DTSTART": begins.date() if whole_days else begins,
                "DTEND": ends.date() + timedelta(1) if whole_days else ends,
                "LOCATION": place,
                "DESCRIPTION": description,
                "RRULE": repeat and _rule(repeat),
            }
            event = icalendar.Event()
            for name, value in fields.items():
                if value:
                    event.add(name, value)
            with editing(self.workspace, path, _MAX_BYTES, blank=_BLANK) as file:
                _insert(event, file)
        return f"Added {title} to {path}."

    def _between(self, path: str, first: date, last: date, zone: str) -> list[Occurrence]:
        if last < first:
            raise ToolError("The last day is before the first.")
        start, end = (datetime.combine(day, time(), find_zone(zone)) for day in (first, last))
        calendar = _parsed(read_text(self.workspace.file(path, limit=_MAX_BYTES)))
        return occurrences(calendar, start, end + timedelta(1))


def _parsed(text: str) -> Any:
    import icalendar

    # As bytes, since the library takes a string of one line for a path.
    return icalendar.Calendar.from_ical(re.sub(r"\r\n?", "\n", text).encode())


def _insert(event: Any, file: TextFile) -> None:
    """Add an event as text, since the library drops what it cannot read when it writes a file."""
    import icalendar

    end = _END.search(file.text)
    if end is None:
        raise ValueError("It is not a calendar.")
    known = {str(zone.get("TZID")) for zone in _parsed(file.text).timezones}
    alone = icalendar.Calendar()
    alone.add_component(event)
    alone.add_missing_timezones()
    parts: list[Any] = [*(zone for zone in alone.timezones if zone.tz_name not in known), event]
    added = b"".join(part.to_ical() for part in parts).decode().replace("\r\n", "\n")
    file.text = file.text[: end.start()] + file.with_line_ends(added) + file.text[end.start() :]


def _rule(text: str) -> Any:
    from icalendar import vRecur

    rule = vRecur.from_ical(text.removeprefix("RRULE:"))
    if "FREQ" not in rule or not text.isprintable():
        raise ToolError(f"{text!r} is not a rule, such as FREQ=WEEKLY;COUNT=10.")
    return rule


def _when(found: Occurrence) -> str:
    if found.all_day:
        last = (found.end - timedelta(1)).date()
        until = f" to {last}" if last > found.start.date() else ""
        return f"{found.start:%a %Y-%m-%d}{until}, all day"
    ending = "-%H:%M" if found.end.date() == found.start.date() else " to %Y-%m-%d %H:%M"
    return f"{found.start:%a %Y-%m-%d %H:%M}{found.end.strftime(ending)}"
