"""Cron expressions: when one fires next, what it says in English, and which are accepted.

cronsim finds the times. It takes forms that Debian cron does not, and its errors give no cause, so
each expression is checked here first.
"""

import hashlib
import re
import reprlib
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from litequeue.model import clock, zones
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.text import holds_password, quoted

REBOOT = "@reboot"
MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MAX_LENGTH = 1000
_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_RANDOM = re.compile(r"(?P<low>\w*)~(?P<high>\w*)", re.ASCII)
_UP_TO_SUNDAY = re.compile(r"(?P<first>0*[1-7]|mon|tue|wed|thu|fri|sat)-(?:sun|0+)(?P<step>/\d+)?")
_QUARTZ = re.compile(r"\d*(?:l|w|lw)|l-\d+|\w+#\d+")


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


def describe(expr: str) -> str:
    """An expression or macro in English, such as "At 02:30 every day"."""
    from cronsim import CronSim

    if isinstance(expr, str) and expr.strip().lower() == REBOOT:
        return "Once after each boot"
    return CronSim(checked(expr), zones.wall_to_datetime(0)).explain()


def next_slot(fields: str, zone: ZoneInfo, after: int) -> int | None:
    """The first instant after `after` at which checked `fields` fire."""
    fixed = has_fixed_times(fields)
    return zones.next_instant(
        zone, lambda wall: _next_wall(fields, wall - wall % clock.MINUTE), after, fixed=fixed
    )


def has_fixed_times(fields: str) -> bool:
    """Whether checked `fields` name times of day, which run once however the clock is changed."""
    minute, hour, _ = fields.split(" ", 2)
    return not minute.startswith("*") and not hour.startswith("*")


# Many schedules share an expression, and ask the same question in the same minute.
@lru_cache(maxsize=4096)
def _next_wall(fields: str, wall: int) -> int:
    from cronsim import CronSim

    # cronsim looks 50 years ahead. The rarest date, 29 February on a set weekday, needs 40.
    # It steps second by second, so start it on the last second of the minute.
    start = zones.wall_to_datetime(wall + clock.MINUTE - clock.SECOND)
    return zones.wall_from_datetime(next(CronSim(fields, start)))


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


@lru_cache(maxsize=1024)
def five_fields(expr: str) -> str:
    """Check an expression or macro, and give it as five lower-case fields."""
    if len(expr) > _MAX_LENGTH:
        raise InvalidValue(f"it is over {_MAX_LENGTH} characters long; use ranges and steps")
    words = expr.split()
    if len(words) == 1 and words[0].startswith("@"):
        return _macro(words[0])
    if len(words) != len(_FIELDS):
        raise InvalidValue(wrong_count(len(words)))
    _, _, days, months, _ = (f.values(word) for f, word in zip(_FIELDS, words, strict=True))
    # Unless a day field starts with a star, either may match, and every weekday comes round.
    if words[4].startswith("*") and min(days) > max(_MONTH_LENGTHS[m - 1] for m in months):
        raise _SelectsNothing(
            f"day-of-month field {reprlib.repr(words[2])}: it never fires, as month "
            f"{reprlib.repr(words[3])} has no day {min(days)}; choose another day or month"
        )
    return " ".join(words).lower()


@dataclass(frozen=True, slots=True)
class AsInCron:
    #: One that `five_fields` accepts, or None if it never fires.
    expression: str | None
    warning: str | None = None


@lru_cache(maxsize=1024)
def as_in_cron(expr: str) -> AsInCron:
    """Reads the times of a crontab's line, where one that selects nothing is no error."""
    try:
        five_fields(expr)
        return AsInCron(expr)
    except _SelectsNothing:
        words, causes = expr.split(), list[str]()
    kept = [f.without_backward_ranges(w, causes) for f, w in zip(_FIELDS, words, strict=True)]
    either_day = not (words[2].startswith("*") or words[4].startswith("*"))
    if either_day and (kept[2] or kept[4]):
        kept[2], kept[4] = kept[2] or "*", kept[4] or "*"
    try:
        if all(kept):
            rest = five_fields(" ".join(kept))
            return AsInCron(rest, f"as in cron, this line runs only as '{rest}': {causes[0]}")
    except _SelectsNothing as error:
        causes.append(str(error))
    return AsInCron(None, f"as in cron, this line never runs: {causes[0]}")


def without_cronies_forms(expr: str, seed: str) -> str:
    """A crontab's times as Debian's cron would have them, with no `0~30` and no `sat-sun`.

    The same `seed` gives the same choices.
    """
    words = expr.split()
    if len(words) != len(_FIELDS) or len(expr) > _MAX_LENGTH:
        return expr
    return " ".join(
        field.without_cronies_forms(word, seed) for field, word in zip(_FIELDS, words, strict=True)
    )


def wrong_count(count: int) -> str:
    advice = "drop the seconds or year field" if count in (6, 7) else "'30 2 * * *' is 02:30 daily"
    names = " ".join(field.name for field in _FIELDS)
    return f"expected 5 time fields ({names}), found {count}; {advice}"


def _macro(word: str) -> str:
    if word.lower() == REBOOT:
        raise InvalidValue("@reboot has no times, and works only in a crontab file")
    if word.lower() not in MACROS:
        raise InvalidValue(f"unknown macro {reprlib.repr(word)}; use one of {', '.join(MACROS)}")
    return MACROS[word.lower()]


class _SelectsNothing(InvalidValue):
    """A backward range or a date that never comes, which Debian's cron takes without a word."""


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def values(self, text: str) -> set[int]:
        try:
            return {value for term in text.lower().split(",") for value in self._term(term)}
        except InvalidValue as error:
            raise type(error)(f"{self.name} field {reprlib.repr(text)}: {error}") from None

    def without_backward_ranges(self, text: str, causes: list[str]) -> str:
        """What is left of a field, which may be nothing. Adds a cause for each range dropped."""
        kept = []
        for term in text.split(","):
            try:
                self._term(term.lower())
                kept.append(term)
            except _SelectsNothing as error:
                causes.append(f"{self.name} field {reprlib.repr(term)}: {error}")
            except InvalidValue as error:
                raise InvalidValue(f"{self.name} field {reprlib.repr(text)}: {error}") from None
        # A star at the front changes how the field is read, so none may move there.
        if kept and kept[0].startswith("*") and not text.startswith("*"):
            kept.insert(0, str(self.low))
        return ",".join(kept)

    def without_cronies_forms(self, text: str, seed: str) -> str:
        terms = text.split(",")
        try:
            for place, term in enumerate(map(str.lower, terms)):
                if "~" in term:
                    terms[place] = str(self._choose(term, f"{seed} {self.name} {place}"))
                elif self.name == "day-of-week" and (match := _UP_TO_SUNDAY.fullmatch(term)):
                    terms[place] = f"{match['first']}-7{match['step'] or ''}"
        except InvalidValue as error:
            raise InvalidValue(f"{self.name} field {reprlib.repr(text)}: {error}") from None
        return ",".join(terms)

    def _choose(self, term: str, seed: str) -> int:
        if (match := _RANDOM.fullmatch(term)) is None:
            raise InvalidValue("a random value is written as 0~30, ~30, 30~ or ~, with no step")
        low = self._value(match["low"]) if match["low"] else self.low
        high = self._value(match["high"]) if match["high"] else self.high
        if high < low:
            raise InvalidValue(f"a range cannot run backwards; write {high}~{low}")
        return low + int.from_bytes(hashlib.sha256(seed.encode()).digest()) % (high - low + 1)

    def _term(self, term: str) -> range:
        if term == "?":
            raise InvalidValue("cron has no '?'; write *")
        if self.name.startswith("day") and _QUARTZ.fullmatch(term):
            raise InvalidValue(
                "cron has no L, W or #; write a range of days, such as 28-31 or 1-7 in the "
                "day-of-month field, and test the date in the job"
            )
        match = _TERM.fullmatch(term)
        if match is None:
            raise InvalidValue(
                "expected *, a value, a range (1-5), a step (*/2, 1-5/2) or a list of these (1,3)"
            )
        step = int(match["step"] or 1)
        if step == 0:
            raise InvalidValue("a step cannot be 0; write 1 or more")
        if match["first"] is None:
            return range(self.low, self.high + 1, step)
        first = self._value(match["first"])
        if match["step"] and match["last"] is None:
            raise InvalidValue(f"a step needs a range; write {first}-{self.high}/{step}")
        last = self._value(match["last"] or match["first"])
        if last < first:
            raise _SelectsNothing(
                f"a range cannot run backwards; write {self._wrapped(first, last, step)}"
            )
        return range(first, last + 1, step)

    def _value(self, word: str) -> int:
        if word in self.names:
            return self.low + self.names.index(word)
        if word.isdigit() and self.low <= int(word) <= self.high:
            return int(word)
        names = f" or {self.names[0]}-{self.names[-1]}" if self.names else ""
        cause = "is out of range" if word.isdigit() else "is not a value"
        raise InvalidValue(f"{reprlib.repr(word)} {cause}; use {self.low}-{self.high}{names}")

    def _wrapped(self, first: int, last: int, step: int) -> str:
        """A form that means what a backwards range was meant to."""
        # Sunday is both 7 and 0, and must be counted once.
        low = 1 if self.name == "day-of-week" else self.low
        parts = [part for part in (range(first, self.high + 1), range(low, last + 1)) if part]
        if step > 1:
            return ",".join([str(value) for part in parts for value in part][::step])
        return ",".join(f"{p[0]}-{p[-1]}" if len(p) > 1 else str(p[0]) for p in parts)


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day-of-month", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("day-of-week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)
