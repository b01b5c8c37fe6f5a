"""A schedule: when it fires, what its owner has chosen for it, and which slots to run now."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice
from typing import Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

import msgspec

from litequeue.model import checks, clock, zones
from litequeue.model.errors import InvalidValue
from litequeue.model.options import NewJob
from litequeue.model.schedules import cron, rules

Missed = Literal["once", "all", "skip"]
Overlap = Literal["skip", "allow"]
First = Literal["now"]
Since = Literal["finish"]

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
        """Read a cron string, a duration, one of APScheduler's built-in triggers, or None."""
        if isinstance(when, str):
            cron.checked(when)
            return cls(rules.CronRule(" ".join(when.split()), zones.find_zone(tz).key))
        zone = None if tz is None else zones.find_zone(tz)
        if when is None:
            return cls(rules.NEVER)
        if isinstance(when, rules.Rule):  # As `as_given` gave it.
            return cls(when) if zone is None else cls(when).in_zone(zone.key)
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

    def as_given(self) -> object:
        """What `parse` takes back. A trigger would not do, as it forgets what was its default."""
        if self.period:
            return timedelta(microseconds=self.period)
        if isinstance(self.rule, rules.CronRule):
            return self.rule.expr
        return None if self.rule == rules.NEVER else self.rule

    def in_zone(self, tz: str) -> Self:
        """The same times in that zone, if they follow one."""
        return self if self.tz in (None, tz) else type(self)(rules.in_zone(self.rule, tz))

    def only_moves_to(self, other: "When") -> bool:
        """Whether both name the same fixed times of day, each in a zone of its own."""
        if not (self.tz and other.tz and self.tz != other.tz):
            return False
        times = rules.fixed_times(self.rule)
        return times is not None and times == rules.fixed_times(other.rule)

    @property
    def period(self) -> int | None:
        """None unless it is a plain duration."""
        rule = self.rule
        plain = isinstance(rule, rules.IntervalRule) and rule.start is None and rule.end is None
        return rule.period if plain else None  # type: ignore[union-attr]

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
        return {rule.tz for rule in rules.leaves(self.rule) if isinstance(rule, rules.Zoned)}


def _period(duration: float | timedelta) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 1 / clock.SECOND <= seconds <= checks.LONGEST / clock.SECOND:
        raise InvalidValue(
            f"a schedule's duration must be positive and at most 100 years, not {duration!r}"
        )
    return round(seconds * clock.SECOND)


class Policies(msgspec.Struct, frozen=True):
    """The options of a schedule, as they are stored."""

    missed: str = "once"
    overlap: str = "skip"
    #: The longest random delay of a run.
    jitter: int = 0
    #: The zone of its times. A duration has one too, for when it is given times of day.
    tz: str | None = None
    first: str | None = None
    since: str | None = None
    min_gap: int | None = None
    stale_after: int | None = None
    #: A `NewJob`, as JSON.
    on_stale: str | None = None


def check_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored form of those that are given, but for `on_stale`, which only the API can read."""

    def check(option: str, value: object) -> object:
        match option:
            case "missed" | "overlap":
                kind = Missed if option == "missed" else Overlap
                return checks.choice(option, value, get_args(kind))
            case "jitter":
                return 0 if value is None else checks.duration(option, value)
            case _ if value is None:
                return None
            case "tz":
                return zones.find_zone(value).key
            case "first" | "since":
                return checks.choice(option, value, get_args(First if option == "first" else Since))
        return checks.duration(option, value, zero=False)

    return {option: check(option, value) for option, value in given.items()}


def check_on_stale(on_stale: object, stale_after: object) -> None:
    if on_stale is not None and stale_after is None:
        raise InvalidValue("on_stale needs stale_after, which says when the schedule is stale.")


def check_since(since: str | None, when: When) -> None:
    if since and not when.period and when.rule != rules.NEVER:
        raise InvalidValue(
            f'since="finish" needs a duration to count, and {when.text!r} is none. To keep a slot '
            "from following a late run too soon, use min_gap."
        )


@dataclass(frozen=True, slots=True)
class Schedule:
    """A schedule as its owner defines it."""

    name: str
    when: When
    job: NewJob
    policies: Policies
    #: Code declares it, and only a process with that code fires it.
    declared: bool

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

    def with_owed(self, owed: Sequence[int], missed: str) -> "Plan":
        """This plan, with slots that were due before the rule was changed."""
        due = sorted({*owed, *self.slots})
        slots = tuple(due[-(MAX_CATCH_UP if missed == "all" else 1) :])
        return replace(self, slots=slots, missed_count=self.missed_count + len(due) - len(slots))


def plan(when: When, *, anchor: int, last: int, now: int, missed: str, ran_until: int = 0) -> Plan:
    """Deal with every slot after the position `last`, up to and including `now`.

    With `missed="once"` there is one run, for the latest slot: if that one is on time, it also
    stands for those missed before it. The slots up to `ran_until` have run in another zone.
    Raises `InvalidValue` if `when` cannot be followed.
    """
    if missed not in get_args(Missed):
        raise InvalidValue(f"missed must be 'once', 'all' or 'skip', not {missed!r}")
    if last - now >= MAX_CLOCK_WAIT:
        last, ran_until = now, 0
    start = max(last, ran_until)
    origin = _origin(when, anchor, start)
    first = when.next_after(start, origin)
    if first is None or first > now:
        return Plan((), 0, last, first)

    keep = MAX_CATCH_UP if missed == "all" else 1
    slots, count = _Due(when, origin, start, now).latest(first, keep)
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
