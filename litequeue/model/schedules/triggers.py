"""Reading APScheduler's built-in triggers into rules."""

from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import AndTrigger, OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from litequeue.model import clock, zones
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.schedules import rules

_KINDS = (CronTrigger, IntervalTrigger, CalendarIntervalTrigger, DateTrigger, AndTrigger, OrTrigger)


def read_trigger(trigger: Any, zone: ZoneInfo | None) -> rules.Rule:
    """The rule that a trigger stands for. `zone` is the caller's `tz`, which must agree with it."""
    kind = type(trigger)
    if kind not in _KINDS:
        raise InvalidType(
            "when must be a cron string, a duration or one of APScheduler's built-in triggers "
            f"(a subclass cannot be stored), not {kind.__name__}"
        )
    if getattr(trigger, "jitter", None):
        raise InvalidValue(
            f"the {kind.__name__} has jitter, but all workers must agree on the time of a slot; "
            "remove it, and give the schedule jitter= instead"
        )
    if kind is CronTrigger:
        return rules.FieldsRule(
            {field.name: str(field) for field in trigger.fields if not field.is_default},
            _zone_name(trigger.timezone, zone),
            _instant(trigger.start_date),
            _instant(trigger.end_date),
        )
    if kind is IntervalTrigger:
        return _interval(trigger, zone)
    if kind is CalendarIntervalTrigger:
        return _calendar(trigger, zone)
    if kind is DateTrigger:
        _check_offset(trigger.run_date, zone)
        return rules.DateRule(clock.from_datetime(trigger.run_date))
    parts = tuple(read_trigger(part, zone) for part in trigger.triggers)
    if not parts:
        raise InvalidValue(f"the {kind.__name__} is empty, so it never fires; give it a trigger")
    return rules.AndRule(parts) if kind is AndTrigger else rules.OrRule(parts)


def _interval(trigger: Any, zone: ZoneInfo | None) -> rules.Rule:
    if trigger.interval <= timedelta(0):
        raise InvalidValue("the IntervalTrigger never advances; give it a positive interval")
    start = None if _has_default_start(trigger) else trigger.start_date
    for moment in filter(None, (start, trigger.end_date)):
        _check_offset(moment, zone)
    period = trigger.interval // timedelta(microseconds=1)
    return rules.IntervalRule(period, _instant(start), _instant(trigger.end_date))


def _has_default_start(trigger: Any) -> bool:
    """Whether `start_date` is the one the trigger fills in: an interval after it was built.

    Storing that would make each restart a new schedule. The trigger keeps no note of it, so we go
    by its look: a reading of the clock, taken a moment ago.
    """
    start = trigger.start_date
    # Releases of APScheduler work the default out in different ways, so ask the installed one.
    fresh = IntervalTrigger(seconds=trigger.interval_length, timezone=trigger.timezone)
    age: timedelta = fresh.start_date.astimezone(UTC) - start.astimezone(UTC)
    if start.microsecond == 0:
        return not age  # People write whole seconds. Among clocks, only a frozen one does.
    return timedelta(0) <= age <= min(timedelta(minutes=1), trigger.interval / 4)


def _calendar(trigger: Any, zone: ZoneInfo | None) -> rules.Rule:
    state = trigger.__getstate__()
    if any(type(count) is not int or count < 0 for count in state["interval"]):
        raise InvalidValue(
            "the CalendarIntervalTrigger must advance by whole years, months, weeks and days; "
            "use integers that are not negative"
        )
    years, months, weeks, days = state["interval"]
    start, end = (
        bound and bound.isoformat().partition("T")[0]  # The trigger lets a datetime through.
        for bound in (trigger.start_date, trigger.end_date)
    )
    # Whose today that is, the machine's or the trigger's, depends on the release of APScheduler.
    today = CalendarIntervalTrigger(days=1, timezone=trigger.timezone).start_date
    return rules.CalendarRule(
        12 * years + months,
        7 * weeks + days,
        time(*state["time"]),
        _zone_name(trigger.timezone, zone),
        # Today is the trigger's default, and would make each day's restart a new schedule.
        None if start == today.isoformat() else start,
        end,
    )


def _instant(moment: datetime | None) -> int | None:
    return None if moment is None else clock.from_datetime(moment)


def _zone_name(own: tzinfo, zone: ZoneInfo | None) -> str:
    offset = None if isinstance(own, ZoneInfo) else own.utcoffset(None)  # None unless it is fixed.
    try:
        name = _key(zones.find_zone(own if offset is None else zones.name_of_offset(offset)))
    except (InvalidType, InvalidValue):
        raise InvalidValue(
            f"the trigger's time zone ({own}) has no IANA name; "
            "give it one, such as timezone='Europe/Berlin'"
        ) from None
    if zone is not None and _key(zone) != name:
        raise _contradiction(own, zone)
    return name


def _key(zone: ZoneInfo) -> str:
    return "UTC" if zone.key == "Etc/UTC" else zone.key


def _check_offset(moment: datetime, zone: ZoneInfo | None) -> None:
    if zone is not None and moment.astimezone(zone).utcoffset() != moment.utcoffset():
        raise _contradiction(moment.tzinfo, zone)


def _contradiction(own: tzinfo | None, zone: ZoneInfo) -> InvalidValue:
    return InvalidValue(
        f"tz={zone.key!r} contradicts the trigger's time zone ({own}); "
        f"drop tz, and give the trigger timezone={zone.key!r}"
    )
