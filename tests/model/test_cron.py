import random
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from litequeue import Cron
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.schedules.cron import describe

MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def runs(cron, after, count):
    return [after := cron.next_after(after) for _ in range(count)]


@pytest.mark.parametrize(
    ("expr", "tz", "after", "expected"),
    [
        ("0 9 * * 1-5", "UTC", "01-02 12:00", "01-05 09:00"),
        ("15 10 * * 7", "UTC", "01-01 12:00", "01-04 10:15"),
        ("0 0 13 * fri", "UTC", "01-01 12:00", "01-02 00:00, 01-09 00:00, 01-13 00:00"),
        ("0 0 */2 * fri", "UTC", "01-01 12:00", "01-09 00:00, 01-23 00:00"),
        ("0 0 30 2 mon", "UTC", "01-01 12:00", "02-02 00:00"),
        ("*/60 0 * * sun-thu", "UTC", "01-01 12:00", "01-04 00:00, 01-05 00:00"),
        ("00\t02  * JAN Mon", "UTC", "01-01 12:00", "01-05 02:00"),
        ("5-5/15 * * * *", "UTC", "01-01 12:00", "01-01 12:05, 01-01 13:05"),
        ("* * * * *", "UTC", "01-01 12:00:59.999999", "01-01 12:01"),
        ("@hourly", "UTC", "01-01 12:00", "01-01 13:00"),
        ("@DAILY", "UTC", "01-01 12:00", "01-02 00:00"),
        ("@midnight", "UTC", "01-01 12:00", "01-02 00:00"),
        ("@weekly", "UTC", "01-01 12:00", "01-04 00:00"),
        ("@monthly", "UTC", "01-01 12:00", "02-01 00:00"),
        (
            "0 0 * * *",
            "America/Los_Angeles",
            "03-07 20:00",
            "03-08 08:00, 03-09 07:00, 03-10 07:00",
        ),
        ("30 2 * * *", "Europe/Berlin", "03-28 12:00", "03-29 01:00, 03-30 00:30"),
        ("0,30 2,3 * * *", "Europe/Berlin", "03-28 12:00", "03-29 01:00, 03-29 01:30"),
        ("*/30 2 * * *", "Europe/Berlin", "03-28 12:00", "03-30 00:00"),
        ("30 2 * * *", "Europe/Berlin", "10-24 12:00", "10-25 00:30, 10-26 01:30"),
        ("30 2 * * *", "Europe/Berlin", "10-25 01:10", "10-26 01:30"),
        ("30 * * * *", "Europe/Helsinki", "10-24 23:45", "10-25 00:30, 10-25 01:30, 10-25 02:30"),
    ],
)
def test_next_runs_are_those_of_debian_cron(expr, tz, after, expected):
    expected = [utc(f"2026-{run}") for run in expected.split(", ")]
    assert runs(Cron(expr, tz), utc(f"2026-{after}"), len(expected)) == expected


@pytest.mark.parametrize("macro", ["@yearly", "@annually"])
def test_a_yearly_macro_fires_at_the_new_year(macro):
    assert Cron(macro, "UTC").next_after(utc("2026-01-01")) == utc("2027-01-01")


def test_the_rarest_date_is_found_forty_years_on():
    assert Cron("0 0 29 2 */7", "UTC").next_after(utc("2088-03-01")) == utc("2128-02-29")


def test_a_run_is_given_in_the_zone():
    zone = ZoneInfo("Asia/Kathmandu")
    run = Cron("0 9 * * *", zone).next_after(utc("2026-01-01"))
    assert (run.tzinfo, run.hour, run.minute) == (zone, 9, 0)


def test_runs_in_a_fold_compare_and_subtract_as_instants():
    found = runs(Cron("*/30 * * * *", "Europe/Berlin"), utc("2026-10-24 23:00"), 6)
    assert [f"{run:%H:%M %Z}" for run in found] == [
        *("01:30 CEST", "02:00 CEST", "02:30 CEST"),
        *("02:00 CET", "02:30 CET", "03:00 CET"),
    ]
    assert all(a < b and b - a == 30 * MINUTE for a, b in pairwise(found))


def test_the_repr_shows_the_expression_and_zone():
    assert repr(Cron("@daily", "UTC")) == "Cron('@daily', tz='UTC')"


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("0 0 30 2 *", "day-of-month field '30': it never fires"),
        ("0 0 31 apr,jun */2", "never fires"),
        ("0 0 * * sat-sun", "day-of-week field 'sat-sun': a range cannot run backwards; write 6-7"),
        ("0 0 * * fri-mon", "day-of-week field 'fri-mon': .* write 5-7,1$"),
        ("0 22-4/2 * * *", "hour field .* write 22,0,2,4$"),
        ("0 0 * nov-feb *", "month field .* write 11-12,1-2$"),
        ("5/15 * * * *", "minute field '5/15': a step needs a range; write 5-59/15"),
        ("*/0 * * * *", "minute field .* step cannot be 0"),
        ("60 * * * *", "minute field .* out of range; use 0-59"),
        ("0 24 * * *", "hour field .* use 0-23"),
        ("0 0 0 * *", "day-of-month field .* use 1-31"),
        ("0 0 * 13 *", "month field .* use 1-12 or jan-dec"),
        ("0 0 * * monday", "day-of-week field .* not a value; use 0-7 or sun-sat"),
        ("1,,2 * * * *", "minute field .* expected"),
        ("\u0661 * * * *", "minute field"),
        ("0 0 L * *", "day-of-month field 'L': cron has no L, W or #; write .*28-31"),
        ("0 0 * * 5L", "day-of-week field '5L': cron has no L"),
        ("0 0 * * mon#2", "day-of-week field 'mon#2': cron has no L"),
        ("0 0 ? * mon", r"day-of-month field '\?': .* write \*"),
        ("0 0 0 * * *", "found 6; drop the seconds"),
        ("0 0 0 * * * 2026", "found 7; drop the seconds or year"),
        ("* * * *", "expected 5 time fields .* found 4"),
        ("", "found 0"),
        ("@reboot", "only in a crontab file"),
        ("@often", "unknown macro '@often'; use one of @hourly"),
        pytest.param("1" * 5000 + " * * * *", "over 1000 characters", id="long"),
    ],
)
def test_a_bad_expression_is_refused_with_the_field_and_a_way_out(expr, message):
    with pytest.raises(InvalidValue, match=message):
        Cron(expr, "UTC")


def test_the_form_offered_for_a_backwards_range_of_weekdays_names_the_days_meant():
    for first in range(1, 7):
        for last in range(first):
            with pytest.raises(InvalidValue) as refusal:
                Cron(f"0 0 * * {first}-{last}", "UTC")
            offered = re.search(r"write (\S+)$", str(refusal.value))[1]
            found = runs(Cron(f"0 0 * * {offered}", "UTC"), utc("2026-01-01"), 7)
            assert {run.isoweekday() % 7 for run in found} == {*range(first, 7), *range(last + 1)}


def test_wrong_arguments_are_refused():
    cron = Cron("@daily", "Europe/Berlin")
    with pytest.raises(InvalidType, match="must be a str, not int"):
        Cron(5, "UTC")
    with pytest.raises(InvalidValue, match="unknown time zone 'Mars/Olympus'"):
        Cron("@daily", "Mars/Olympus")
    with pytest.raises(InvalidType, match="must be a datetime"):
        cron.next_after(0)
    with pytest.raises(InvalidValue, match="no time zone"):
        cron.next_after(datetime(2026, 1, 1))
    with pytest.raises(InvalidValue, match="end of the calendar"):
        cron.next_after(utc("9999-12-31 12:00"))


@pytest.mark.parametrize(
    ("expr", "english"),
    [
        ("30 2 * * *", "At 02:30 every day"),
        ("*/5 * * * *", "Every fifth minute of every hour"),
        ("@weekly", "At 00:00 on Sunday"),
        ("@reboot", "Once after each boot"),
    ],
)
def test_an_expression_is_described_in_english(expr, english):
    assert describe(expr) == english


def test_the_libraries_are_not_loaded_until_they_are_needed():
    code = (
        "import sys, litequeue.model.schedules.schedule\n"
        "print([m for m in ('cronsim', 'tzlocal', 'apscheduler') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_arbitrary_text_is_followed_and_described_or_else_refused():
    rng = random.Random(1)
    atoms = [*"*****,,--//01237#L?@ \0\u00b2\u017f\ud800", "12", "29", "31", "60", "feb", "SUN"]
    start, accepted = utc("2026-01-01"), 0
    for _ in range(15_000):
        fields = [rng.choice(["*", "*", "1", "*/7"]) for _ in range(5)]
        for _ in range(rng.randint(1, 2)):
            fields[rng.randrange(5)] = "".join(rng.choices(atoms, k=rng.randint(1, 5)))
        expr = " ".join(fields)
        try:
            cron = Cron(expr, "Europe/Berlin")
        except InvalidValue:
            continue
        accepted += 1
        assert cron.next_after(start) > start, expr
        assert describe(expr), expr
    assert accepted > 500


def random_field(rng, low, high, near):
    """A field's text and the values it means, aimed at the values in `near`."""
    kind = rng.choice(["star", "star", "step", "list", "list", "range"])
    step = rng.choice([1, 2, 3, 7, 15, 30])
    if kind == "star":
        return "*", set(range(low, high + 1))
    if kind == "step":
        return f"*/{step}", set(range(low, high + 1, step))
    if kind == "list":
        values = [*rng.choices(near, k=rng.randint(1, 2)), rng.randint(low, high)]
        return ",".join(map(str, values)), set(values)
    first, last = sorted([rng.choice(near), rng.randint(low, high)])
    return f"{first}-{last}/{step}", set(range(first, last + 1, step))


def walk(fields, clock):
    """Watch a clock as a cron daemon does, and give the instants at which the entry fires."""
    texts, (minutes, hours, days, months, weekdays) = zip(*fields, strict=True)
    starred = [text.startswith("*") for text in texts]

    def matches(wall):
        if wall.minute not in minutes or wall.hour not in hours or wall.month not in months:
            return False
        day = wall.day in days
        weekday = wall.isoweekday() in weekdays or wall.isoweekday() % 7 in weekdays
        return (day and weekday) if starred[2] or starred[4] else (day or weekday)

    reached = clock[0][1]
    for instant, wall in clock[1:]:
        passed = []
        while reached < wall:
            reached += MINUTE
            passed.append(reached)
        if any(map(matches, [wall] if starred[0] or starred[1] else passed)):
            yield instant


def changes(zone, year):
    """The UTC hours in which the zone's offset changes."""
    hours = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(365 * 24)]
    offsets = [hour.astimezone(zone).utcoffset() for hour in hours]
    return [hour for hour, (a, b) in zip(hours[1:], pairwise(offsets), strict=True) if a != b]


@pytest.mark.parametrize(
    "tz",
    [
        "Australia/Lord_Howe",
        "America/Santiago",
        "America/Havana",
        "Europe/Berlin",
        "America/New_York",
    ],
)
def test_next_runs_agree_with_a_minute_by_minute_walk_of_the_clock(tz):
    rng, zone, checked = random.Random(tz), ZoneInfo(tz), 0
    for change in changes(zone, 2024):
        instants = [change + n * MINUTE for n in range(-26 * 60, 26 * 60)]
        clock = [(at, at.astimezone(zone).replace(tzinfo=None, fold=0)) for at in instants]
        local = change.astimezone(zone)
        walls = [local + timedelta(hours=n) for n in range(-2, 2)]
        for _ in range(60):
            fields = [
                random_field(rng, 0, 59, [0, 15, 29, 30, 45, 59]),
                random_field(rng, 0, 23, [wall.hour for wall in walls]),
                random_field(rng, 1, 31, [wall.day for wall in walls]),
                random_field(rng, 1, 12, [local.month]),
                random_field(rng, 0, 7, [wall.isoweekday() for wall in walls]),
            ]
            for index, top in ((2, 31), (3, 12), (4, 7)):
                if rng.random() < 0.6:
                    fields[index] = ("*", set(range(top + 1)))
            expr = " ".join(text for text, _ in fields)
            cron, expected = Cron(expr, tz), list(walk(fields, clock))
            near = [run for run in expected if abs(run - change) <= 90 * MINUTE]
            anywhere = [change + timedelta(seconds=rng.uniform(-7200, 7200)) for _ in range(10)]
            for after in [instants[0], *near, *anywhere, *expected[-2:]]:
                found = cron.next_after(after)
                wanted = next((run for run in expected if run > after), None)
                assert found == wanted if wanted else found > instants[-1], (expr, after)
                checked += wanted is not None
    assert checked > 1000
