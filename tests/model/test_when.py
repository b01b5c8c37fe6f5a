import random
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

import pytest
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import AndTrigger, OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger
from freezegun import freeze_time

from litequeue.model import clock
from litequeue.model.clock import DAY, SECOND
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.schedules import rules
from litequeue.model.schedules.schedule import When

BERLIN = "Europe/Berlin"


def at(text):
    return clock.from_datetime(datetime.fromisoformat(text).replace(tzinfo=UTC))


def slots(when, after, count):
    """Up to `count` slots of a schedule declared at `after`, as a worker would read it back."""
    when = When.from_json(When.parse(when, None).to_json())
    found, anchor = [], at(after)
    slot = anchor
    while len(found) < count and (slot := when.next_after(slot, anchor)) is not None:
        found.append(f"{clock.to_datetime(slot):%m-%d %H:%M}")
    return found


def cron(**fields):
    return CronTrigger(**{"timezone": BERLIN, **fields})


def backwards():
    trigger = interval(hours=1)
    trigger.interval *= -1  # APScheduler before 3.11.4 takes `hours=-1`.
    return trigger


def calendar(**fields):
    return CalendarIntervalTrigger(**{"timezone": BERLIN, **fields})


def interval(**fields):
    return IntervalTrigger(**{"timezone": "UTC", **fields})


@pytest.mark.parametrize(
    ("when", "tz", "stored", "text", "zone"),
    [
        (
            " 30  2 * * *",
            BERLIN,
            '{"kind":"cron","expr":"30 2 * * *","tz":"Europe/Berlin"}',
            "30 2 * * *",
            BERLIN,
        ),
        (21600, None, '{"kind":"interval","period":21600000000}', "every 6h", None),
        (timedelta(seconds=0.5), BERLIN, '{"kind":"interval","period":500000}', "every 0.5s", None),
        (
            interval(seconds=1, start_date="1970-01-01", end_date="1970-01-02"),
            "UTC",
            '{"kind":"interval","period":1000000,"start":0,"end":86400000000}',
            "every 1s from 1970-01-01T00:00:00+00:00 until 1970-01-02T00:00:00+00:00",
            None,
        ),
        (
            cron(day="last fri", hour=9, timezone=UTC),
            "Etc/UTC",
            '{"kind":"fields","fields":{"day":"last fri","hour":"9"},"tz":"UTC"}',
            "cron[day='last fri', hour='9']",
            "UTC",
        ),
        (
            calendar(years=1, days=1, hour=9, start_date=datetime(2020, 1, 1)),
            BERLIN,
            '{"kind":"calendar","months":12,"days":1,"at":"09:00:00","tz":"Europe/Berlin",'
            '"start":"2020-01-01"}',
            "every 12 months and 1 day at 09:00:00 from 2020-01-01",
            BERLIN,
        ),
        (
            OrTrigger([AndTrigger([DateTrigger("1970-01-01", "UTC")] * 2)]),
            None,
            '{"kind":"or","rules":[{"kind":"and","rules":'
            '[{"kind":"date","at":0},{"kind":"date","at":0}]}]}',
            "((once at 1970-01-01T00:00:00+00:00) and (once at 1970-01-01T00:00:00+00:00))",
            None,
        ),
    ],
)
def test_each_kind_has_a_fixed_stored_form_a_text_and_a_zone(when, tz, stored, text, zone):
    parsed = When.parse(when, tz)
    assert (parsed.to_json(), parsed.text, parsed.tz) == (stored, text, zone)
    assert When.from_json(stored) == parsed


def test_default_starts_do_not_make_a_restart_a_new_schedule():
    def declare():
        parts = [interval(hours=6, timezone=BERLIN), calendar(weeks=2, end_date="2030-01-01")]
        return When.parse(OrTrigger(parts), None).to_json()

    with freeze_time("2026-03-28 23:00:00") as frozen:  # The first interval spans a gap.
        first = declare()
        frozen.move_to("2026-07-01 10:59:00.123456")
        assert declare() == first
    assert When.parse(interval(hours=6), None) == When.parse(6 * 3600, None)


@pytest.mark.parametrize("offset", [0, 5, 3 * 86400, -86400])
def test_a_start_that_the_caller_computed_from_the_clock_is_honoured(offset):
    start = (datetime.now(UTC) + timedelta(seconds=offset)).replace(microsecond=7)
    when = When.parse(interval(hours=1, start_date=start), None)
    assert when.next_after(0, 0) == clock.from_datetime(start)


def test_a_duration_counts_from_the_anchor_to_the_microsecond():
    rng = random.Random(1)
    for _ in range(500):
        period, anchor = rng.randrange(1, 10 ** rng.randint(1, 12)), at("2026-01-01") + 7
        when = When.parse(timedelta(microseconds=period), None)
        slot = anchor + period * rng.randint(1, 30 * 365 * DAY // period)
        assert when.next_after(slot - 1, anchor) == slot
        assert when.next_after(slot, anchor) == slot + period
        assert when.next_after(anchor - DAY, anchor) == anchor + period


def test_a_duration_needs_no_local_zone_and_a_cron_string_does(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST")
    assert When.parse(60, None).next_after(0, 0) == 60 * SECOND
    with pytest.raises(InvalidValue, match="pass tz="):
        When.parse("@daily", None)


@pytest.mark.parametrize("when", [1, cron(second="*", timezone="America/Los_Angeles")])
def test_every_second_ticks_through_a_change_of_offset(when):
    when = When.parse(when, "America/Los_Angeles")
    for start in (at("2026-03-08 09:59:58"), at("2026-11-01 08:59:58")):
        for slot in range(start, start + 5 * SECOND, SECOND):
            assert when.next_after(slot, start) == slot + SECOND


@pytest.mark.parametrize(
    ("trigger", "after", "expected"),
    [
        (cron(day_of_week="0", hour=9), "2026-01-01", ["01-05 08:00", "01-12 08:00"]),
        (cron(hour=0), "2026-03-28 12:00", ["03-28 23:00", "03-29 22:00", "03-30 22:00"]),
        (cron(hour=2, minute=30), "2026-03-28 12:00", ["03-29 01:00", "03-30 00:30"]),
        (cron(hour=2, minute=30), "2026-10-24 12:00", ["10-25 00:30", "10-26 01:30"]),
        (cron(minute=30), "2026-10-25 00:00", ["10-25 00:30", "10-25 01:30", "10-25 02:30"]),
        (calendar(days=1, hour=2, minute=30), "2026-03-28 12:00", ["03-29 01:00", "03-30 00:30"]),
        (calendar(days=1, hour=2, minute=30), "2026-10-24 12:00", ["10-25 00:30", "10-26 01:30"]),
        (calendar(weeks=2, hour=9), "2026-01-01 23:30", ["01-02 08:00", "01-16 08:00"]),
        (calendar(weeks=2, hour=9, start_date="2015-01-01"), "2026-01-02", ["01-15 08:00"]),
        (
            calendar(months=1, hour=9, start_date="2020-01-31"),
            "2026-01-01",
            ["01-31 08:00", "03-31 07:00", "05-31 07:00"],
        ),
        (
            OrTrigger([cron(minute=15), cron(minute=45)]),
            "2026-10-25 00:00",
            ["10-25 00:15", "10-25 00:45", "10-25 01:15", "10-25 01:45"],
        ),
        (
            OrTrigger(
                [
                    DateTrigger("2026-01-01 07:00:00", "UTC"),
                    interval(hours=5, start_date="2026-01-01"),
                ]
            ),
            "2026-01-01",
            ["01-01 05:00", "01-01 07:00", "01-01 10:00"],
        ),
        (
            AndTrigger([cron(day=13, hour=9), cron(day_of_week="fri", hour=9)]),
            "2026-01-01",
            ["02-13 08:00", "03-13 08:00", "11-13 08:00"],
        ),
    ],
)
def test_triggers_keep_their_meaning_under_our_daylight_saving_rule(trigger, after, expected):
    assert slots(trigger, after, len(expected)) == expected


@pytest.mark.parametrize(
    "trigger",
    [
        interval(days=1, start_date="2020-01-05", end_date="2020-01-06"),
        cron(hour=1, start_date="2020-01-05 01:00:00", end_date="2020-01-06 01:00:00"),
        cron(year=2020, month=1, day="5,6", hour=1),
        calendar(days=1, hour=1, start_date="2020-01-05", end_date="2020-01-06"),
        OrTrigger([DateTrigger("2020-01-06", "UTC"), DateTrigger("2020-01-05", "UTC")]),
        AndTrigger([cron(hour=1), cron(year=2020, month=1, day="5,6", hour="*")]),
    ],
)
def test_a_trigger_starts_and_ends_where_it_says(trigger):
    assert slots(trigger, "2020-01-01", 9) == ["01-05 00:00", "01-06 00:00"]


@pytest.mark.parametrize("when", ["@yearly", 86400 * 365, calendar(years=1, start_date=date.min)])
def test_slots_end_with_the_calendar(when):
    assert When.parse(when, BERLIN).next_after(at("9999-12-31 22:00"), 0) is None


class Nameless(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month % 2)

    def tzname(self, moment):
        return None


class Custom(IntervalTrigger):
    pass


@pytest.mark.parametrize(
    "when", [True, b"@daily", Custom(hours=1, timezone=UTC), OrTrigger(["@daily"])]
)
def test_anything_but_the_built_in_kinds_is_refused(when):
    with pytest.raises(InvalidType, match="must be a cron string, a duration or one of APS"):
        When.parse(when, None)


@pytest.mark.parametrize("duration", [0, -1, 1e-9, float("nan"), float("inf"), timedelta.max])
def test_a_duration_must_be_positive_and_finite(duration):
    with pytest.raises(InvalidValue, match="must be positive and at most 100 years"):
        When.parse(duration, None)


@pytest.mark.parametrize(
    ("when", "tz", "message"),
    [
        ("61 * * * *", "UTC", "minute field"),
        (60, "Mars/Olympus", "unknown time zone"),
        (cron(hour=1, jitter=5), None, "CronTrigger has jitter"),
        (OrTrigger([interval(hours=1, jitter=5)]), None, "IntervalTrigger has jitter"),
        (cron(hour=1), "UTC", "tz='UTC' contradicts the trigger's time zone .Europe/Berlin."),
        (calendar(days=1), "UTC", "contradicts"),
        (DateTrigger("2030-01-01", BERLIN), "UTC", "contradicts"),
        (interval(hours=1, start_date="2030-01-01"), BERLIN, "contradicts"),
        (cron(timezone=timezone(timedelta(hours=2))), BERLIN, "contradicts"),
        (cron(timezone=Nameless()), None, "no IANA name"),
        (backwards(), None, "never advances"),
        (calendar(days=-1), None, "not negative"),
        (OrTrigger([]), None, "never fires"),
        (cron(month=2, day=30), None, "never fires"),
        (AndTrigger([cron(hour=1), cron(hour=2)]), None, "no common time"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused_with_the_cause(when, tz, message):
    with pytest.raises(InvalidValue, match=message):
        When.parse(when, tz)


@pytest.mark.parametrize(
    "stored",
    [
        "",
        "[]",
        None,
        '{"kind":"lunar"}',
        '{"kind":"cron","expr":"@daily","tz":"Mars/Olympus"}',
        '{"kind":"or","rules":[{"kind":"cron","expr":"0 0 30 2 *","tz":"UTC"}]}',
        '{"kind":"interval","period":0}',
        '{"kind":"interval","period":1,"jitter":1}',
        '{"kind":"date","at":999999999999999999}',
        '{"kind":"and","rules":[]}',
        '{"kind":"calendar","months":0,"days":1,"at":"09:00:00","tz":"UTC","start":"soon"}',
        pytest.param('{"kind":"or","rules":[' * 5000, id="deep"),
    ],
)
def test_a_stored_form_that_makes_no_sense_is_reported(stored):
    with pytest.raises(InvalidValue, match="declare it again or remove it"):
        When.from_json(stored)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ('{"kind":"calendar","months":0,"days":0,"at":"09:00:00","tz":"UTC"}', "at least 1 day"),
        ('{"kind":"fields","fields":{"hour":"25"},"tz":"UTC"}', "higher than the maximum"),
        ('{"kind":"fields","fields":{"jitter":"5"},"tz":"UTC"}', "fields must be among"),
    ],
)
def test_a_stored_rule_that_cannot_advance_is_reported_without_spinning(stored, message):
    with pytest.raises(InvalidValue, match=message):
        When.from_json(stored).next_after(at("2026-01-01"), 0)


def test_a_trigger_that_answers_with_the_past_is_reported(monkeypatch):
    when = When.parse(cron(hour=1), None)
    # Past the cache, which must neither answer for the trigger nor keep its wrong answer.
    monkeypatch.setattr(rules, "_first_match", rules._first_match.__wrapped__)
    monkeypatch.setattr(CronTrigger, "get_next_fire_time", lambda *_: clock.to_datetime(DAY))
    with pytest.raises(InvalidValue, match="never advances"):
        when.next_after(at("2026-01-01"), 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_cron_triggers_slots_are_those_that_it_gives_itself(seed):
    chance = random.Random(seed)
    forms = {
        "month": ["2", "*/5", "jun-aug"],
        "day": ["last", "2nd mon", "1-10/3", "29"],
        "day_of_week": ["mon-fri", "0,6"],
        "hour": ["*", "0", "23", "9-17", "*/7", "22,3-9/2"],
        "minute": ["*", "0", "59", "*/25", "40,10-12", "7/20"],
        "second": ["*", "59", "*/7", "30,0"],
    }
    for _ in range(20):
        names = chance.sample(sorted(forms), chance.choice([1, 2, 3]))
        trigger = CronTrigger(**{name: chance.choice(forms[name]) for name in names}, timezone=UTC)
        when, slot = When.parse(trigger), at("2026-01-01") + chance.randrange(400 * DAY)
        for _ in range(20):
            expected = trigger.get_next_fire_time(None, clock.to_datetime(slot + 1))
            slot = when.next_after(slot, 0)
            assert clock.to_datetime(slot) == expected
            slot += chance.choice([0, 0, -1, chance.randrange(DAY), DAY - slot % DAY - 1])
