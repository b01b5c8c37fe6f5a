"""Cron expressions: when one fires next, and what it says in English."""

from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from litequeue.model import clock
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.schedules import zones
from litequeue.model.schedules.cron_syntax import REBOOT, five_fields
from litequeue.model.text import holds_password, quoted


class Cron:
    """A cron expression in a time zone, read as Debian cron reads it.

    `expr` is five fields or a macro such as `@daily`. `tz` is an IANA name or a `ZoneInfo`, by
    default the local zone. Raises a `ValueError` for a bad field, an expression that never fires,
    an unknown zone, or a local zone that has no IANA name.
    """

    __slots__ = ("_expr", "_fields", "_zone")

    def __init__(self, expr: str, tz: str | ZoneInfo | None = None) -> None:
        self._fields = checked(expr)
        self._zone = zones.find_zone(tz)
        self._expr = expr

    def next_after(self, instant: datetime) -> datetime:
        """The first run strictly after an aware `instant`, in this zone.

        In an hour that the clocks repeat, the result has the zone's fixed offset of that moment,
        so that it compares as the instant it is.
        """
        if not isinstance(instant, datetime):
            raise InvalidType(f"instant must be a datetime, not {type(instant).__name__}")
        if instant.utcoffset() is None:
            raise InvalidValue("instant has no time zone; use an aware one: datetime.now(UTC)")
        try:
            slot = next_slot(self._fields, self._zone, clock.from_datetime(instant))
            assert slot is not None
            return zones.comparable(clock.to_datetime(slot).astimezone(self._zone))
        except OverflowError:
            raise InvalidValue(f"instant {instant} is too near the end of the calendar") from None

    def __repr__(self) -> str:
        return f"Cron({self._expr!r}, tz={self._zone.key!r})"


def checked(expr: object) -> str:
    """The five fields of an expression or macro, or an error that quotes it."""
    if not isinstance(expr, str):
        raise InvalidType(f"a cron expression must be a str, not {type(expr).__name__}")
    try:
        return five_fields(expr)
    except InvalidValue as error:
        # The error quotes the field that it is about.
        cause = "write five time fields, or a macro" if holds_password(expr) else error
        raise InvalidValue(f"cron expression {quoted(expr)}: {cause}") from None


def describe(expr: str) -> str:
    """An expression or macro in English, such as "At 02:30 every day"."""
    from cronsim import CronSim

    if isinstance(expr, str) and expr.strip().lower() == REBOOT:
        return "Once after each boot"
    return CronSim(checked(expr), zones.wall_to_datetime(0)).explain()


def next_slot(fields: str, zone: ZoneInfo, after: int) -> int | None:
    """The first instant after `after` at which checked `fields` fire."""
    minute, hour, _ = fields.split(" ", 2)
    fixed = not minute.startswith("*") and not hour.startswith("*")
    return zones.next_instant(
        zone, lambda wall: _next_wall(fields, wall - wall % clock.MINUTE), after, fixed=fixed
    )


# Many schedules share an expression, and ask the same question in the same minute.
@lru_cache(maxsize=4096)
def _next_wall(fields: str, wall: int) -> int:
    from cronsim import CronSim

    # cronsim looks 50 years ahead. The rarest date, 29 February on a set weekday, needs 40.
    # It steps second by second, so start it on the last second of the minute.
    start = zones.wall_to_datetime(wall + clock.MINUTE - clock.SECOND)
    return zones.wall_from_datetime(next(CronSim(fields, start)))
