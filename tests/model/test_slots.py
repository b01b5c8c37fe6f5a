import random
from datetime import UTC, datetime

import pytest
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from litequeue.model import clock
from litequeue.model.clock import DAY, HOUR, MINUTE, SECOND
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules import schedule
from litequeue.model.schedules.schedule import Plan, When, plan

TEN_YEARS = 3650 * DAY


def at(text):
    return clock.from_datetime(datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC))


START = at("01-05 09:00")


def first_plan(when, now, missed="once", anchor=START):
    return plan(When.parse(when, "UTC"), anchor=anchor, last=anchor, now=now, missed=missed)


@pytest.mark.parametrize(("missed", "days"), [("once", [9]), ("all", [6, 7, 8, 9]), ("skip", [])])
def test_four_days_off_are_made_up_for_as_the_policy_says(missed, days):
    runs = tuple(at(f"01-0{day} 08:00") for day in days)
    assert first_plan("0 8 * * *", at("01-09 09:00"), missed) == Plan(
        runs, 4 - len(days), at("01-09 08:00"), at("01-10 08:00")
    )


def test_a_slot_is_missed_when_over_a_minute_late():
    slot = at("01-06 08:00")
    assert first_plan("0 8 * * *", slot - 1, "skip") == Plan((), 0, START, slot)
    assert first_plan("0 8 * * *", slot, "skip") == Plan((slot,), 0, slot, slot + DAY)
    assert first_plan("0 8 * * *", slot + MINUTE, "skip").slots == (slot,)
    assert first_plan("0 8 * * *", slot + MINUTE + 1, "skip") == Plan((), 1, slot, slot + DAY)


@pytest.mark.parametrize("missed", ["once", "skip"])
def test_a_slot_is_missed_when_a_later_one_is_due(missed):
    now = START + 3 * SECOND
    assert first_plan(1, now, missed) == Plan((now,), 2, now, now + SECOND)


def test_a_restart_keeps_the_rhythm_of_an_interval():
    anchor, slot = at("01-05 05:00"), at("01-05 11:00")
    assert first_plan(6 * 3600, at("01-05 10:59"), anchor=anchor) == Plan((), 0, anchor, slot)
    assert first_plan(6 * 3600, slot, anchor=anchor).slots == (slot,)


def test_a_new_schedule_does_not_run_for_slots_before_it_was_declared():
    tuesday = at("01-06 12:00")
    assert first_plan("30 18 * * 6", tuesday + DAY, "all", tuesday) == Plan(
        (), 0, tuesday, at("01-10 18:30")
    )


@pytest.fixture
def searches(monkeypatch):
    """The instants from which a next slot was looked for."""
    asked, next_after = [], When.next_after

    def counted(self, instant, anchor):
        asked.append(instant)
        return next_after(self, instant, anchor)

    monkeypatch.setattr(When, "next_after", counted)
    return asked


@pytest.mark.parametrize(("missed", "runs"), [("once", 1), ("all", 1000)])
@pytest.mark.parametrize(("when", "step"), [(1, SECOND), ("* * * * *", MINUTE)])
def test_ten_missed_years_are_not_walked_through(searches, when, step, missed, runs):
    now = START + TEN_YEARS
    count = TEN_YEARS // step - runs if when == 1 else schedule.MAX_COUNTED
    latest = tuple(range(now - (runs - 1) * step, now + 1, step))
    assert first_plan(when, now, missed) == Plan(latest, count, now, now + step)
    assert len(searches) < 4000


def test_a_catch_up_asks_a_cron_trigger_once_for_each_day(monkeypatch):
    asked, ask = [], CronTrigger.get_next_fire_time
    monkeypatch.setattr(CronTrigger, "get_next_fire_time", lambda *a: asked.append(a) or ask(*a))
    now = START + 30 * DAY
    found = first_plan(CronTrigger(minute="*/5", timezone=UTC), now, "all")
    assert found.slots == tuple(range(now - 999 * 5 * MINUTE, now + 1, 5 * MINUTE))
    assert len(asked) <= 30


def test_the_last_slot_of_a_dense_burst_long_ago_is_found(searches):
    found = first_plan("* * * 1 *", at("12-01") + TEN_YEARS)
    assert [str(clock.to_datetime(slot)) for slot in found.slots] == ["2036-01-31 23:59:00+00:00"]
    assert len(searches) < 10_000


def test_an_interval_that_has_ended_is_counted_exactly():
    end = START + DAY
    trigger = IntervalTrigger(
        seconds=1, start_date=clock.to_datetime(START), end_date=clock.to_datetime(end)
    )
    assert first_plan(trigger, START + TEN_YEARS) == Plan((end,), 86399, end, None)


def test_a_single_date_runs_once_and_then_has_no_next():
    when = When.parse(DateTrigger(clock.to_datetime(START + HOUR), UTC), None)
    ran = plan(when, anchor=START, last=START, now=START + DAY, missed="once")
    assert ran == Plan((START + HOUR,), 0, START + HOUR, None)
    again = plan(when, anchor=START, last=ran.last, now=START + DAY, missed="once")
    assert again == Plan((), 0, ran.last, None)


def test_a_clock_under_three_hours_behind_is_waited_for():
    assert first_plan("* * * * *", START - 3 * HOUR + 1) == Plan((), 0, START, START + MINUTE)


def test_a_clock_further_behind_restarts_the_schedule_from_now():
    now = START - 3 * HOUR
    assert first_plan("* * * * *", now) == Plan((), 0, now, now + MINUTE)


@pytest.mark.parametrize("anchor", [START, START + TEN_YEARS], ids=["past", "future"])
@pytest.mark.parametrize(
    ("declare", "gaps"),
    [
        (lambda: 1, {SECOND}),
        (lambda: CalendarIntervalTrigger(days=3, hour=12, timezone=UTC), {3 * DAY}),
        (
            lambda: OrTrigger(
                [IntervalTrigger(minutes=90, timezone=UTC), CronTrigger(minute=0, timezone=UTC)]
            ),
            {30 * MINUTE, HOUR},
        ),
    ],
)
def test_ticks_resume_after_the_clock_jumps_back_ten_years(declare, gaps, anchor):
    when = When.parse(declare(), None)
    step = plan(when, anchor=anchor, last=START + TEN_YEARS, now=START, missed="once")
    assert (step.slots, step.last) == ((), START)
    assert START < step.next_at <= START + max(gaps)
    seen = set()
    for _ in range(5):
        due = step.next_at
        step = plan(when, anchor=anchor, last=step.last, now=due + 5, missed="once")
        assert (step.slots, step.missed_count) == ((due,), 0)
        seen.add(step.next_at - due)
    assert seen == gaps


def test_an_unknown_policy_is_refused():
    with pytest.raises(InvalidValue, match="missed must be 'once', 'all' or 'skip', not 'some'"):
        first_plan(1, START, "some")


@pytest.mark.parametrize("expr", ["*/5 9 * * mon", "0 0 1,2,3 * *", "*/20 2 * * *", "@daily"])
def test_the_search_agrees_with_walking_every_slot(monkeypatch, expr):
    monkeypatch.setattr(schedule, "MAX_CATCH_UP", 7)
    monkeypatch.setattr(schedule, "MAX_COUNTED", 5)
    rng, when, every = random.Random(expr), When.parse(expr, "Europe/Berlin"), [START]
    while every[-1] < START + 300 * DAY:
        every.append(when.next_after(every[-1], START))
    for _ in range(30):
        last, now = sorted(rng.randrange(START, every[-1]) for _ in range(2))
        due = [slot for slot in every if last < slot <= now]
        for missed, keep in (("once", 1), ("all", 7)):
            found = plan(when, anchor=START, last=last, now=now, missed=missed)
            assert found.slots == tuple(due[-keep:])
            assert found.missed_count == min(len(due[:-keep]), 5)
            assert found.next_at == min(slot for slot in every if slot > now)
