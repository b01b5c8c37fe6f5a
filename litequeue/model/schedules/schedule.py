"""A schedule: when it fires, what its owner has chosen for it, and which slots to run now."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Literal, Self, get_args
from zoneinfo import ZoneInfo

import msgspec

from litequeue.model import checks, clock, zones
from litequeue.model.errors import InvalidValue
from litequeue.model.options import NewJob
from litequeue.model.schedules import cron, rules

Missed = Literal["once", "all", "skip"]
Overlap = Literal["skip", "allow"]

#: A slot that is later than this is missed.
GRACE = 60 * clock.SECOND
#: The most runs that `missed="all"` makes up for at once.
MAX_CATCH_UP = 1000
#: One plan counts at most this many misses, except for a plain interval, whose count is exact.
MAX_COUNTED = 1000
#: A clock this far behind the position was corrected, and is not worth waiting for.
MAX_CLOCK_WAIT = 3 * clock.HOUR

_decoder = msgspec.json.Decoder(rules.Rule)


@dataclass(frozen=True, slots=True)
class When:
    """The slots of a schedule. Equal declarations give equal values and identical JSON."""

    rule: rules.Rule

    @classmethod
    def parse(cls, when: object, tz: str | ZoneInfo | None = None) -> Self:
        """Read a cron string, a duration or one of APScheduler's built-in triggers."""
        if isinstance(when, str):
            cron.checked(when)
            return cls(rules.CronRule(" ".join(when.split()), zones.find_zone(tz).key))
        zone = None if tz is None else zones.find_zone(tz)
        if isinstance(when, int | float | timedelta) and not isinstance(when, bool):
            return cls(rules.IntervalRule(_period(when)))

        from litequeue.model.schedules.triggers import read_trigger

        parsed = cls(read_trigger(when, zone))
        now = clock.now()
        parsed.next_after(now, now)  # Refuse one that cannot fire while its author is looking.
        return parsed

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what `to_json` wrote. Raises `InvalidValue` for anything else."""
        try:
            when = cls(_decoder.decode(text))
            str(when.rule)  # An instant outside the calendar fails here, and not in a listing.
            for rule in rules.leaves(when.rule):
                if isinstance(rule, rules.CronRule):
                    cron.checked(rule.expr)
            for name in when._zone_names():
                zones.find_zone(name)
        except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError) as e:
            raise InvalidValue(
                f"the stored schedule {reprlib.repr(text)} cannot be read ({e}); "
                "declare it again or remove it"
            ) from None
        return when

    def to_json(self) -> str:
        return msgspec.json.encode(self.rule).decode()

    @property
    def text(self) -> str:
        """For people: the expression, "every 6h", and so on."""
        return str(self.rule)

    @property
    def tz(self) -> str | None:
        """The zone whose clock the slots follow. None if they follow none, or several."""
        names = self._zone_names()
        return names.pop() if len(names) == 1 else None

    def next_after(self, instant: int, anchor: int) -> int | None:
        """The first slot strictly after `instant`, or None if there are no more.

        `anchor` is when the schedule was first declared; intervals without a start count from it.
        Raises `InvalidValue` if the rule never advances, or its search would never end.
        """
        try:
            return rules.Search(anchor).ask(self.rule, instant)
        except OverflowError:
            return None  # The calendar ends with the year 9999.
        except (ValueError, RecursionError) as error:
            raise InvalidValue(f"schedule {self.text!r}: {error}") from None

    def _zone_names(self) -> set[str]:
        zoned = rules.CronRule | rules.FieldsRule | rules.CalendarRule
        return {rule.tz for rule in rules.leaves(self.rule) if isinstance(rule, zoned)}


def _period(duration: float | timedelta) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 1 / clock.SECOND <= seconds <= checks.LONGEST / clock.SECOND:
        raise InvalidValue(
            f"a schedule's duration must be positive and at most 100 years, not {duration!r}"
        )
    return round(seconds * clock.SECOND)


@dataclass(frozen=True, slots=True)
class Schedule:
    """A schedule as its owner defines it."""

    name: str
    when: When
    job: NewJob
    missed: Missed
    overlap: Overlap
    #: Code declares it, and only a process with that code fires it.
    declared: bool
    #: The longest random delay of a run.
    jitter: int = 0

    @property
    def namespace(self) -> str:
        return self.job.options.namespace


@dataclass(frozen=True, slots=True)
class Plan:
    """The slots to run, oldest first; how many got no run; the new position; the next slot."""

    slots: tuple[int, ...]
    missed_count: int
    last: int
    next_at: int | None


def plan(when: When, *, anchor: int, last: int, now: int, missed: str) -> Plan:
    """Deal with every slot after the position `last`, up to and including `now`.

    With `missed="once"` there is one run, for the latest slot: if that one is on time, it also
    stands for those missed before it. Raises `InvalidValue` if `when` cannot be followed.
    """
    if missed not in get_args(Missed):
        raise InvalidValue(f"missed must be 'once', 'all' or 'skip', not {missed!r}")
    if last - now >= MAX_CLOCK_WAIT:
        last = now
    origin = _origin(when, anchor, last)
    first = when.next_after(last, origin)
    if first is None or first > now:
        return Plan((), 0, last, first)

    keep = MAX_CATCH_UP if missed == "all" else 1
    slots, count = _Due(when, origin, last, now).latest(first, keep)
    last = slots[-1]
    if missed == "skip" and now - last > GRACE:
        slots = []
    next_at = when.next_after(last, _origin(when, anchor, last))
    return Plan(tuple(slots), count - len(slots), last, next_at)


def _origin(when: When, anchor: int, last: int) -> int:
    """What intervals count from. A clock that was set back can leave the anchor in the future."""
    if anchor <= last:
        return anchor
    # A plain rule's position is one of its own slots, so counting from there keeps its rhythm.
    # A combined rule's is not, and its parts need a point that stays put.
    return 0 if isinstance(when.rule, rules.AndRule | rules.OrRule) else last


@dataclass(frozen=True, slots=True)
class _Due:
    """The slots after `last`, up to and including `now`. There may be hundreds of millions."""

    when: When
    anchor: int
    last: int
    now: int

    def latest(self, first: int, keep: int) -> tuple[list[int], int]:
        """The latest `keep` slots, and how many there are in all."""
        if isinstance(self.when.rule, rules.IntervalRule):
            period = self.when.rule.period
            slots = self._search(keep, span=keep * period)
            return slots, (slots[-1] - first) // period + 1
        slots = [first, *islice(self._after(first), keep + MAX_COUNTED)]
        if len(slots) <= keep + MAX_COUNTED:
            return slots[-keep:], len(slots)
        return self._search(keep, span=slots[keep + keep // 4] - first), keep + MAX_COUNTED

    def _search(self, keep: int, span: int) -> list[int]:
        """Rules only look forward, so find a start that leaves enough slots, yet few to walk.

        Go back from now by `span`, doubling it while there are too few; bisect after too many.
        """
        too_early, too_late = None, self.now
        while True:
            start = self.now - span if too_early is None else (too_early + too_late) // 2
            start = max(start, self.last)
            slots = list(islice(self._after(start), keep + MAX_COUNTED + 1))
            if len(slots) > keep + MAX_COUNTED:
                too_early = start
            elif len(slots) < keep and start > self.last:
                too_late, span = start, span * 2
            else:
                return slots[-keep:]

    def _after(self, start: int) -> Iterator[int]:
        slot = self.when.next_after(start, self.anchor)
        while slot is not None and slot <= self.now:
            yield slot
            slot = self.when.next_after(slot, self.anchor)
