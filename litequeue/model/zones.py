"""Time zones: finding one by name, and the daylight-saving rule that maps wall time to instants.

A wall time is what a clock in the zone shows, counted like an instant: in microseconds from 1970.
"""

import io
import os
import re
import struct
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

from litequeue.model import clock
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.text import quoted

#: Gives the first matching wall time strictly after a wall time, or None if there is no more.
NextWall = Callable[[int], int | None]

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_HINT = "an IANA name such as 'Europe/Berlin' or 'UTC'"
# Not "UTC+05:30", which in a TZ variable means the opposite.
_FIXED = "UTC offset "
_OFFSET = re.compile(_FIXED + r"[+-]([01][0-9]|2[0-3])(:[0-5][0-9]){1,2}")


def find_zone(tz: object) -> ZoneInfo:
    """The zone for an IANA name, a `name_of_offset` or a `ZoneInfo`. None is the local one."""
    if tz is None:
        return _local_zone()
    if tz is UTC:
        tz = "UTC"
    if isinstance(tz, ZoneInfo):
        if tz.key is None:
            raise InvalidValue(f"tz is a ZoneInfo without a name; use {_HINT}")
        tz = tz.key
    if not isinstance(tz, str):
        raise InvalidType(f"tz must be a ZoneInfo or {_HINT}, not {type(tz).__name__}")
    if _OFFSET.fullmatch(tz):
        return _fixed_zone(tz)
    try:
        return ZoneInfo(tz)
    except (KeyError, ValueError, OSError, TypeError, RecursionError):
        # zoneinfo treats the name as a path and then as a module, and leaks the errors of both.
        raise InvalidValue(f"unknown time zone {quoted(tz)}; use {_HINT}") from None


@lru_cache(maxsize=64)
def _fixed_zone(name: str) -> ZoneInfo:
    """A `ZoneInfo` like any other, made from the smallest zone file: one offset and no changes."""
    label = name.removeprefix(_FIXED)
    offset = time.fromisoformat(f"00:00{label}").utcoffset() or timedelta()
    counts, seconds = (0, 0, 0, 0, 1, len(label) + 1), int(offset.total_seconds())
    file = struct.pack(">4s16x6llbb", b"TZif", *counts, seconds, 0, 0) + f"{label}\0".encode()
    return ZoneInfo.from_file(io.BytesIO(file), key=name)


def name_of_offset(offset: timedelta) -> str:
    """What `find_zone` calls the zone that always has this offset."""
    text = time(tzinfo=timezone(offset)).isoformat().removeprefix("00:00:00")
    return _FIXED + text if offset else "UTC"


def _local_zone() -> ZoneInfo:
    import tzlocal

    # tzlocal passes over a TZ that it does not know, and would name the system's zone instead.
    setting = os.environ.get("TZ")
    try:
        if setting is None:
            name = tzlocal.get_localzone_name()
        else:
            name = setting.removeprefix(":") or "UTC"  # POSIX reads an empty TZ as UTC.
            if os.path.isabs(name):
                name = os.path.realpath(name).rpartition("/zoneinfo/")[2]
        return find_zone(name or "")
    except (KeyError, ValueError):
        source = "" if setting is None else f" (TZ={setting!r})"
        raise InvalidValue(
            f"the local time zone{source} has no IANA name; pass tz= (or --tz) with {_HINT}"
        ) from None


def wall_to_datetime(wall: int) -> datetime:
    return _EPOCH + wall * _MICROSECOND


def wall_from_datetime(shown: datetime) -> int:
    return (shown.replace(tzinfo=None) - _EPOCH) // _MICROSECOND


def wall_at(zone: ZoneInfo, instant: int) -> int:
    return wall_from_datetime(clock.to_datetime(instant).astimezone(zone))


def same_wall_time(instant: int, old: str, new: str) -> int:
    """When the clocks of zone `new` show what those of zone `old` show at `instant`."""
    wall = wall_at(find_zone(old), instant)
    return wall - _offsets(find_zone(new), wall)[0]


def comparable(moment: datetime) -> datetime:
    """An aware `moment`, given a fixed offset if its wall time comes twice.

    Python ignores `fold` between datetimes of one zone, and never finds such a time equal to one
    of another zone.
    """
    offset = moment.utcoffset()
    if offset is None or offset == moment.replace(fold=1 - moment.fold).utcoffset():
        return moment
    return moment.replace(tzinfo=timezone(offset, moment.tzname() or ""), fold=0)


def next_instant(zone: ZoneInfo, next_wall: NextWall, after: int, *, fixed: bool) -> int | None:
    """The first instant after `after` at which a rule fires, by Debian cron's daylight saving.

    A rule with a `fixed` time of day fires once at the end of a gap for the times in it, and only
    in the first pass of a fold. Any other rule fires whenever the clock shows a match.

    cronsim and APScheduler both err around changes of offset, so they only ever see wall time.
    """
    wall = wall_at(zone, after)
    old, new = _offsets(zone, wall)
    if old > new:
        change = _change(zone, wall, old, new)
        if fixed and after >= change:
            wall = change + old - 1
        elif not fixed and after < change:
            match = next_wall(wall)
            if match is None or match >= change + old:
                wall = change + new - 1  # The first pass holds no more, so search the second.

    while (match := next_wall(wall)) is not None:
        old, new = _offsets(zone, match)
        if old >= new:
            return match - old if match - old > after else match - new
        change = _change(zone, match, old, new)
        if fixed:
            return change
        wall = change + new - 1
    return None


def _offsets(zone: ZoneInfo, wall: int) -> tuple[int, int]:
    """The offsets before and after the change that skips or repeats `wall`; equal if none does."""
    shown = wall_to_datetime(wall)
    old, new = zone.utcoffset(shown), zone.utcoffset(shown.replace(fold=1))
    assert old is not None and new is not None
    return old // _MICROSECOND, new // _MICROSECOND


def _change(zone: ZoneInfo, wall: int, old: int, new: int) -> int:
    """The instant of the change that skips or repeats `wall`. zoneinfo does not list them."""
    wall -= wall % clock.SECOND
    seconds = range(wall - max(old, new), wall - min(old, new) + 1, clock.SECOND)
    return seconds[bisect_left(seconds, True, key=lambda at: wall_at(zone, at) - at == new)]
