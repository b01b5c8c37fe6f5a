"""When the fields of APScheduler's `CronTrigger` next match.

A catch-up asks for thousands of slots on the worker's loop, and the trigger is slow to build and to
ask. So it is asked once for each day, and the times within a day come from its fields' values.
"""

from bisect import bisect_right
from datetime import UTC
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from litequeue.model import clock
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules import zones

#: Each field's name and expression.
Fields = tuple[tuple[str, str], ...]

_HORIZON = 100 * 365 * clock.DAY


def next_slot(fields: Fields, zone: ZoneInfo, after: int) -> int | None:
    """The first instant after `after` at which the fields match."""
    times = _times_of_day(fields)

    def next_wall(wall: int) -> int | None:
        midnight = wall - wall % clock.DAY
        later = times.first_after(wall - midnight)
        if later is None:
            return _first_match(fields, midnight + clock.DAY)
        first = _first_match(fields, midnight)
        # If the first match has passed, then this day is one that matches.
        return midnight + later if first is not None and first <= wall else first

    return zones.next_instant(zone, next_wall, after, fixed=times.fixed)


@lru_cache(maxsize=4096)
def _first_match(fields: Fields, midnight: int) -> int | None:
    """The first matching wall time of that day, or of a later one."""
    trigger = _trigger(fields)
    # Left alone, a search for 30 February would run on to the year 9999.
    trigger.end_date = clock.to_datetime(midnight + _HORIZON)
    match = trigger.get_next_fire_time(None, clock.to_datetime(midnight))
    if match is None and _by_name(trigger)["year"].get_next_value(trigger.end_date) is not None:
        raise InvalidValue("it never fires in the next 100 years; check its day fields")
    return None if match is None else clock.from_datetime(match)


class _TimesOfDay:
    """The matching times, in microseconds from midnight. There may be too many to keep a list."""

    def __init__(self, fields: Fields) -> None:
        hour, minute, second = map(_by_name(_trigger(fields)).get, ("hour", "minute", "second"))
        self.fixed = not str(hour).startswith("*") and not str(minute).startswith("*")
        self._hours = _values(hour, 24, clock.HOUR)
        self._minutes = _values(minute, 60, clock.MINUTE)
        self._seconds = _values(second, 60, clock.SECOND)

    def first_after(self, time: int) -> int | None:
        hours, minutes, seconds = self._hours, self._minutes, self._seconds

        def nth(n: int) -> int:
            n, second = divmod(n, len(seconds))
            hour, minute = divmod(n, len(minutes))
            return (hours[hour] * 3600 + minutes[minute] * 60 + seconds[second]) * clock.SECOND

        count = len(hours) * len(minutes) * len(seconds)
        passed = bisect_right(range(count), time, key=nth)
        return nth(passed) if passed < count else None


_times_of_day = lru_cache(maxsize=4096)(_TimesOfDay)


def _values(field: Any, count: int, unit: int) -> list[int]:
    moments = (zones.wall_to_datetime(n * unit) for n in range(count))
    return sorted({field.get_next_value(moment) for moment in moments} - {None})


def _trigger(fields: Fields) -> Any:
    from apscheduler.triggers.cron import CronTrigger

    if any(name not in CronTrigger.FIELD_NAMES for name, _ in fields):
        raise InvalidValue(f"its fields must be among {', '.join(CronTrigger.FIELD_NAMES)}")
    return CronTrigger(**dict(fields), timezone=UTC)


def _by_name(trigger: Any) -> dict[str, Any]:
    return {field.name: field for field in trigger.fields}
