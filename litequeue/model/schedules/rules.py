"""The kinds of rule that give a schedule its slots. Their fields are the stored JSON format."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec

from litequeue.model import clock, durations, zones
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules import cron

#: Each field's name and expression.
_Fields = tuple[tuple[str, str], ...]

_HORIZON = 100 * 365 * clock.DAY
_MAX_STEPS = 2000
_LAST_INSTANT = clock.from_datetime(datetime.max.replace(tzinfo=UTC))

_Count = Annotated[int, msgspec.Meta(ge=0)]


@dataclass
class Search:
    """One search for a slot. Combined rules share its steps, so nesting cannot multiply them."""

    anchor: int
    steps: int = 0

    def ask(self, rule: "Rule", after: int) -> int | None:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise InvalidValue(
                f"its triggers found no common time in {_MAX_STEPS} steps; "
                "use one CronTrigger, or give the intervals a common start_date"
            )
        slot = rule.next_after(after, self)
        if slot is not None and slot <= after:
            # Every caller loops on the answer, so a fault in a library must not get past here.
            raise InvalidValue("it never advances; declare it in another form, or remove it")
        return _until(slot, _LAST_INSTANT)


class _Stored(
    msgspec.Struct, frozen=True, tag_field="kind", omit_defaults=True, forbid_unknown_fields=True
):
    pass


class CronRule(_Stored, frozen=True, tag="cron"):
    expr: str
    tz: str

    def next_after(self, after: int, search: Search) -> int | None:
        return cron.next_slot(cron.checked(self.expr), zones.find_zone(self.tz), after)

    def __str__(self) -> str:
        return self.expr


class IntervalRule(_Stored, frozen=True, tag="interval"):
    """Every `period` of elapsed time from `start`, which by default is a period past the anchor."""

    period: Annotated[int, msgspec.Meta(gt=0)]
    start: int | None = None
    end: int | None = None

    def next_after(self, after: int, search: Search) -> int | None:
        # `IntervalTrigger` does this sum in float seconds, and its rounding can skip a slot.
        start = search.anchor + self.period if self.start is None else self.start
        passed = max(0, (after - start) // self.period + 1)
        return _until(start + passed * self.period, self.end)

    def __str__(self) -> str:
        return f"every {durations.format_duration(self.period)}{_bounds(self.start, self.end)}"


class FieldsRule(_Stored, frozen=True, tag="fields"):
    """APScheduler's `CronTrigger`, whose fields do not mean what cron's do."""

    fields: dict[str, str]
    tz: str
    start: int | None = None
    end: int | None = None

    def next_after(self, after: int, search: Search) -> int | None:
        if self.start is not None:
            after = max(after, self.start - 1)
        slot = _next_match(tuple(self.fields.items()), zones.find_zone(self.tz), after)
        return _until(slot, self.end)

    def __str__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.fields.items())
        return f"cron[{fields}]{_bounds(self.start, self.end)}"


class CalendarRule(_Stored, frozen=True, tag="calendar"):
    """A time of day every so many months and days from `start`, by default the anchor's date."""

    months: _Count
    days: _Count
    at: time
    tz: str
    # ISO dates, as text: msgspec cannot write the dates that freezegun makes.
    start: str | None = None
    end: str | None = None

    def next_after(self, after: int, search: Search) -> int | None:
        from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger

        zone = zones.find_zone(self.tz)
        declared = clock.to_datetime(search.anchor).astimezone(zone).date()
        start = date.fromisoformat(self.start) if self.start else declared
        end = date.fromisoformat(self.end) if self.end else date.max
        first = datetime.combine(start, self.at, UTC)
        trigger = CalendarIntervalTrigger(
            months=self.months,
            days=self.days,
            hour=self.at.hour,
            minute=self.at.minute,
            second=self.at.second,
            timezone=UTC,
        )

        def next_wall(wall: int) -> int | None:
            shown, match = clock.to_datetime(wall), first
            if not self.months and match < shown:
                # The trigger can only step from its last date. Whole days can be leapt.
                match = shown - (shown - match) % timedelta(self.days)
            while match <= shown:
                match = _step(trigger, match)
            return None if match.date() > end else clock.from_datetime(match)

        return zones.next_instant(zone, next_wall, after, fixed=True)

    def __str__(self) -> str:
        counts = ((self.months, "month"), (self.days, "day"))
        step = " and ".join(f"{n} {unit}{'s' * (n > 1)}" for n, unit in counts if n)
        return f"every {step} at {self.at}{_bounds(self.start, self.end)}"


class DateRule(_Stored, frozen=True, tag="date"):
    at: int

    def next_after(self, after: int, search: Search) -> int | None:
        return self.at if self.at > after else None

    def __str__(self) -> str:
        return f"once at {_shown(self.at)}"


class NeverRule(_Stored, frozen=True, tag="never"):
    """For a schedule that runs only when someone asks for a run."""

    def next_after(self, after: int, search: Search) -> int | None:
        return None

    def __str__(self) -> str:
        return "never"


NEVER = NeverRule()


class AndRule(_Stored, frozen=True, tag="and"):
    rules: "Annotated[tuple[Rule, ...], msgspec.Meta(min_length=1)]"

    def next_after(self, after: int, search: Search) -> int | None:
        while True:
            slots = [slot for rule in self.rules if (slot := search.ask(rule, after)) is not None]
            if len(slots) < len(self.rules):
                return None
            if min(slots) == max(slots):
                return slots[0]
            after = max(slots) - 1

    def __str__(self) -> str:
        return " and ".join(f"({rule})" for rule in self.rules)


class OrRule(_Stored, frozen=True, tag="or"):
    rules: "Annotated[tuple[Rule, ...], msgspec.Meta(min_length=1)]"

    def next_after(self, after: int, search: Search) -> int | None:
        # `OrTrigger` compares wall times, and so loses runs in a fold. These are instants.
        slots = (search.ask(rule, after) for rule in self.rules)
        return min((slot for slot in slots if slot is not None), default=None)

    def __str__(self) -> str:
        return " or ".join(f"({rule})" for rule in self.rules)


Rule = CronRule | IntervalRule | FieldsRule | CalendarRule | DateRule | NeverRule | AndRule | OrRule
Zoned = CronRule | FieldsRule | CalendarRule


def leaves(rule: Rule) -> list[Rule]:
    """The plain rules that `rule` is made of."""
    if isinstance(rule, AndRule | OrRule):
        return [leaf for part in rule.rules for leaf in leaves(part)]
    return [rule]


def in_zone(rule: Rule, tz: str) -> Rule:
    """The same times on the clocks of another zone."""
    if isinstance(rule, AndRule | OrRule):
        return type(rule)(tuple(in_zone(part, tz) for part in rule.rules))
    return msgspec.structs.replace(rule, tz=tz) if isinstance(rule, Zoned) else rule


def fixed_times(rule: Rule) -> list[Rule] | None:
    """The plain rules without their zones, if each fires at fixed times of day."""
    found: list[Rule] = []
    for leaf in leaves(in_zone(rule, "UTC")):
        match leaf:
            case CronRule() if cron.has_fixed_times(cron.checked(leaf.expr)):
                found.append(leaf)
            case FieldsRule() if _times_of_day(tuple(leaf.fields.items())).fixed:
                # Its bounds are instants, which a trigger works out in its zone.
                found.append(FieldsRule(leaf.fields, leaf.tz))
            case CalendarRule():
                found.append(leaf)
            case _:
                return None
    return found


def _step(trigger: Any, previous: datetime) -> datetime:
    # Past the year 9999 the trigger takes every date for a short month, and never returns.
    if previous.year + 48 * trigger.months // 12 >= date.max.year:
        raise OverflowError
    # It goes through timestamps, which on Windows span only 1970 to 3000. So we ask about a year
    # from 2000 to 2399, as the calendar repeats every 400 years.
    shift = (previous.year // 400 - 5) * timedelta(days=146_097)
    match: datetime = trigger.get_next_fire_time(previous - shift, previous - shift)
    return match + shift


def _until(slot: int | None, end: int | None) -> int | None:
    return None if slot is None or (end is not None and slot > end) else slot


def _shown(bound: int | str) -> str:
    moment = clock.to_datetime(bound) if isinstance(bound, int) else date.fromisoformat(bound)
    return moment.isoformat()


def _bounds(start: int | str | None, end: int | str | None) -> str:
    bounds = (("from", start), ("until", end))
    return "".join(f" {word} {_shown(bound)}" for word, bound in bounds if bound is not None)


def _next_match(fields: _Fields, zone: ZoneInfo, after: int) -> int | None:
    """The first instant after `after` at which the fields of a `CronTrigger` match.

    A catch-up asks for thousands of slots on the worker's loop, and the trigger is slow to build
    and to ask. So it is asked once for each day, and the times within a day come from its fields.
    """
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
def _first_match(fields: _Fields, midnight: int) -> int | None:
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

    def __init__(self, fields: _Fields) -> None:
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


def _trigger(fields: _Fields) -> Any:
    from apscheduler.triggers.cron import CronTrigger

    if any(name not in CronTrigger.FIELD_NAMES for name, _ in fields):
        raise InvalidValue(f"its fields must be among {', '.join(CronTrigger.FIELD_NAMES)}")
    return CronTrigger(**dict(fields), timezone=UTC)


def _by_name(trigger: Any) -> dict[str, Any]:
    return {field.name: field for field in trigger.fields}
