"""Reading and showing moments in time zones."""

from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from retinue import ConfigurationError, ToolError


@cache
def _zone_names() -> dict[str, str]:
    names = sorted(available_timezones())
    cities = {name.rpartition("/")[2].lower(): name for name in names if "Etc/" not in name}
    return {**cities, **{name.lower(): name for name in names}}


def find_zone(name: str) -> ZoneInfo:
    """A zone by its IANA name or its city, in any letter case."""
    key = name.strip().replace(" ", "_").lower()
    # The database has these three as fixed offsets, which people rarely mean in summer.
    if key not in _zone_names() or key in ("est", "mst", "hst"):
        raise ToolError(f"{name!r} is not a time zone. Use a name such as America/New_York.")
    return ZoneInfo(_zone_names()[key])


def configured_zone(name: str) -> ZoneInfo:
    """`find_zone`, for a name that the application gave and not the model."""
    try:
        return find_zone(name)
    except ToolError as error:
        raise ConfigurationError(str(error)) from None


def parse_moment(text: str, zone: ZoneInfo) -> datetime:
    """An ISO date or time, or `now`. One without an offset is on the zone's clocks."""
    if text.strip().lower() == "now":
        return datetime.now(zone).replace(microsecond=0)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ToolError(f"{text!r} is not a real date in ISO form, as 2025-03-09 14:30.") from None
    if moment.tzinfo is not None:
        return moment.astimezone(zone)
    first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    shift = (first.utcoffset() or timedelta()) - (second.utcoffset() or timedelta())
    if shift and ":" in text:
        if shift < timedelta():
            raise ToolError(f"{text} does not exist in {zone}, where the clocks skip it.")
        raise ToolError(
            f"{text} happens twice in {zone}. Give {first.isoformat()} or {second.isoformat()}."
        )
    return first.astimezone(UTC).astimezone(zone)


def show_moment(moment: datetime) -> str:
    """With its weekday and zone."""
    return f"{moment:%A} {moment.isoformat(' ', 'seconds')} ({moment.tzinfo})"
