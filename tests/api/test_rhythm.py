"""Schedules on machines that sleep and travel, and schedules that users edit."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from litequeue import Backoff, LiteQueueError, current_job
from litequeue.api.inspector import Inspector
from tests.api.helpers import START, at, execute, refused, states
from tests.support import WAIT, until

MINUTE, HOUR, DAY = 60, 3600, 86400
BERLIN, NEW_YORK, TOKYO = "Europe/Berlin", "America/New_York", "Asia/Tokyo"


def utc(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)


class App:
    """An application with one declared schedule, "s", which can be started again and again."""

    def __init__(self, make_lq, clock):
        self._make_lq, self._clock = make_lq, clock
        self.slots, self.warnings = [], []
        self.takes, self.fails = 0, False

    def boot(self, when, run=True, **options):
        self.lq = lq = self._make_lq()
        self.schedules = lq.schedules
        self.warn = lq.task(lambda name: self.warnings.append(name), name="warn")
        if "stale_after" in options:
            options["on_stale"] = self.warn
        declare = lq.cron if isinstance(when, str) else lq.every
        declare(when, name="s", **{"tz": "UTC", **options})(lambda: self._work())
        if run:
            self.after(0)

    def _work(self):
        self.slots.append(current_job().scheduled_for)
        self._clock.tick(self.takes)
        if self.fails:
            raise RuntimeError

    def after(self, seconds):
        """Lets the time pass, and returns how many attempts then ran."""
        self._clock.tick(seconds)
        return self.lq.run_due(raise_errors=False)

    def on(self, moment):
        self._clock.move_to(utc(moment))
        return self.after(0)

    @property
    def info(self):
        return self.schedules.get("s")


@pytest.fixture
def app(frozen, make_lq):
    return App(make_lq, frozen)


def alarms(lq):
    inspector = Inspector(lq)
    notices = inspector.attention(inspector.overview(), None).notices
    return {each.kind for each in notices if each.level != "info"} - {"schedule_unserved"}


# first


@pytest.mark.parametrize(("when", "second"), [(HOUR, at(HOUR)), ("0 14 * * *", at(2 * HOUR))])
def test_first_now_runs_once_when_the_schedule_is_new(app, when, second):
    for _ in range(2):
        app.boot(when, first="now")
    assert (app.slots, app.info.next_at) == ([START], second)


def test_the_first_run_waits_for_a_worker_that_fires_schedules_however_late(frozen, lq, echo):
    lq.schedules.add("s", echo, DAY, first="now", missed="skip")
    assert lq.run_due(schedules=False) == 0
    frozen.tick(HOUR)
    assert (lq.run_due(), lq.schedules.get("s").missed_count) == (1, 0)


def test_a_schedule_that_is_added_paused_has_its_first_run_once_it_is_resumed(frozen, lq, echo):
    lq.schedules.add("s", echo, DAY, first="now", paused=True)
    frozen.tick(HOUR)
    assert lq.run_due() == 0
    lq.schedules.resume("s")
    lq.schedules.add("s", echo, DAY, first="now", paused=True)
    assert (lq.run_due(), lq.schedules.get("s").paused) == (1, False)


def test_a_manual_run_serves_as_the_first(app):
    app.boot(HOUR, first="now", run=False)
    app.schedules.run_now("s")
    assert (app.after(0), app.info.skipped_count, app.info.next_at) == (1, 0, at(HOUR))


# since


@pytest.mark.parametrize("fails", [False, True])
def test_since_finish_counts_from_the_end_of_the_last_run(app, fails):
    app.takes, app.fails = 600, fails
    app.boot(HOUR, first="now", since="finish")
    assert app.info.next_at == at(600 + HOUR)
    assert (app.after(HOUR - 1), app.after(1)) == (0, 1)
    assert app.slots == [START, at(600 + HOUR)]


def test_since_finish_counts_from_a_manual_run_and_from_a_late_one(app):
    app.boot(HOUR, since="finish")
    app.after(1800)
    app.schedules.run_now("s")
    assert (app.after(0), app.after(HOUR - 1), app.after(1)) == (1, 0, 1)
    assert (app.after(2 * HOUR - 600), app.after(HOUR - 1), app.after(1)) == (1, 0, 1)


@pytest.mark.parametrize("end", ["cancel", "delete"])
def test_since_finish_has_no_slot_until_its_run_is_out_of_the_way(app, end):
    app.boot(HOUR, since="finish", overlap="allow")
    app.lq.queue("default").pause()
    for seconds in (HOUR, HOUR, HOUR, 600):
        app.after(seconds)
    [run] = app.lq.jobs()
    getattr(app.lq.job(run.id), end)()
    app.lq.queue("default").resume()
    assert (app.info.skipped_count, app.info.next_at) == (0, at(4 * HOUR + 600))
    assert (app.after(HOUR - 1), app.after(1)) == (0, 1)


def test_since_finish_counts_from_a_slot_that_got_no_run(app):
    app.boot(HOUR, since="finish", missed="skip")
    assert (app.after(HOUR + 600), app.info.next_at) == (0, at(2 * HOUR))


def test_since_finish_keeps_counting_through_a_pause_and_a_new_duration(app):
    app.boot(HOUR, first="now", since="finish")
    app.schedules.pause("s")
    app.after(600)
    app.schedules.resume("s")
    assert app.info.next_at == at(HOUR)
    app.schedules.update("s", 2 * HOUR)
    assert app.info.next_at == at(2 * HOUR)
    app.schedules.update("s", MINUTE)
    assert (app.after(0), app.info.next_at, app.info.missed_count) == (1, at(660), 0)


def test_a_running_worker_follows_a_run_that_another_finished(frozen, lq, echo, ran, make_lq):
    lq.schedules.add("s", echo, HOUR, since="finish")
    lq.start(queues=["none"])
    frozen.tick(HOUR)
    until(lambda: lq.stats().ready)
    frozen.tick(600)
    other = make_lq()
    other.task(lambda: None, name="echo")
    assert other.run_due(schedules=False) == 1
    for seconds, ready in (HOUR - 1, 0), (1, 1):
        frozen.tick(seconds)
        assert lq.wait_idle(WAIT)
        assert lq.stats().ready == ready


# min_gap


def test_a_boot_just_before_the_slot_gives_one_run_and_no_alarm(app, frozen, caplog):
    app.boot("0 8 * * *", min_gap=12 * HOUR)
    assert (app.on("01-08 07:50"), app.on("01-08 08:00"), app.on("01-09 08:00")) == (1, 0, 1)
    assert (app.info.skipped_count, app.info.missed_count, caplog.text) == (0, 0, "")


def test_a_slot_is_no_alarm_while_the_run_within_its_gap_is_unfinished(app):
    app.boot("0 8 * * *", min_gap=12 * HOUR)
    app.lq.queue("default").pause()
    app.on("01-08 07:50"), app.on("01-08 08:00")
    assert "schedule_skipped" not in alarms(app.lq)
    app.on("01-09 08:00")
    assert "schedule_skipped" in alarms(app.lq)


@pytest.mark.parametrize(
    ("fails", "gap", "runs"), [(False, 601, 0), (False, 600, 1), (True, 601, 1)]
)
def test_min_gap_counts_from_the_start_of_a_success(app, fails, gap, runs):
    app.boot(HOUR, min_gap=gap)
    app.after(HOUR - 600)
    app.takes, app.fails = 300, fails
    for _ in range(2):  # A manual run is never too soon.
        app.schedules.run_now("s")
    assert (app.after(0), app.after(300)) == (1, runs)


def test_a_success_also_covers_a_missed_slot_from_long_before(app, frozen):
    app.boot(DAY, min_gap=HOUR)
    frozen.tick(DAY + 5 * HOUR)
    app.schedules.run_now("s")
    assert (app.lq.run_due(schedules=False), app.after(0)) == (1, 0)


# Conditions.


@pytest.mark.parametrize("missed", ["once", "all"])
def test_slots_that_pass_while_a_run_waits_for_a_condition_are_no_alarm(app, caplog, missed):
    online = []
    app.boot(HOUR, requires=lambda: online, missed=missed)
    assert [app.after(HOUR) for _ in range(3)] == [0, 0, 0]
    assert (app.info.skipped_count, caplog.text) == (0, "")
    assert "schedule_skipped" not in alarms(app.lq)
    online.append(True)
    assert (app.after(MINUTE), app.slots) == (1, [at(HOUR)])
    app.lq.queue("default").pause()
    app.after(HOUR), app.after(HOUR)
    assert "schedule_skipped" in alarms(app.lq)


# stale_after


def test_a_schedule_warns_once_each_time_that_it_turns_stale(app, caplog):
    app.fails = True
    app.boot(DAY, stale_after=3 * DAY + HOUR)
    app.after(3 * DAY + HOUR - 1)
    assert (app.info.stale, app.warnings) == (False, [])
    app.after(1)
    assert (app.info.stale, app.warnings) == (True, ["s"])
    for _ in range(8):
        app.boot(DAY, stale_after=3 * DAY + HOUR)
        app.after(DAY)
    app.fails = False
    app.after(DAY)
    assert (app.info.stale, app.warnings) == (False, ["s"])
    app.fails = True
    app.after(3 * DAY + HOUR)
    assert (app.info.stale, app.warnings) == (True, ["s", "s"])
    assert caplog.text.count("'s' is stale: it has had no success for 3d1h") == 2


def test_it_is_stale_without_any_worker_but_not_while_paused(frozen, lq, echo):
    lq.schedules.add("s", echo, None, stale_after=HOUR)
    seen = []
    for action in (lq.schedules.get, lq.schedules.pause, lq.schedules.resume):
        action("s")
        for seconds in (HOUR - 1, 1):
            frozen.tick(seconds)
            seen.append(lq.schedules.get("s").stale)
    assert seen == [False, True, False, False, False, True]


def test_a_schedule_without_slots_turns_stale_again_after_a_manual_success(app):
    app.boot(DAY, stale_after=HOUR)
    app.schedules.update("s", None)
    app.after(HOUR)
    app.schedules.run_now("s")
    app.after(MINUTE), app.after(HOUR - 1)
    assert app.warnings == ["s"]
    app.after(1)
    assert app.warnings == ["s", "s"]


def test_two_workers_warn_once_in_the_schedules_namespace(frozen, make_lq):
    workers = make_lq(), make_lq()
    for lq in workers:
        work, warn = lq.task(lambda: None, name="work"), lq.task(lambda name: None, name="warn")
        lq.schedules.add("s", work.using(namespace="n"), None, stale_after=HOUR, on_stale=warn)
        lq.start()
    frozen.tick(HOUR)
    assert all(lq.wait_idle(WAIT) for lq in workers)
    [job] = lq.jobs()
    assert (job.task, job.namespace, job.arguments, job.schedule) == (
        "warn",
        "n",
        {"name": "s"},
        None,
    )


def test_new_times_do_not_put_off_staleness_and_a_new_limit_applies_at_once(app):
    app.boot(9 * DAY, stale_after=2 * DAY)
    app.after(DAY)
    app.schedules.update("s", 8 * DAY)
    app.after(DAY)
    app.schedules.update("s", stale_after=DAY)
    app.after(0)
    assert app.warnings == ["s"]
    app.schedules.update("s", stale_after=3 * DAY)
    app.after(0)
    assert not app.info.stale
    app.after(DAY)
    assert app.warnings == ["s", "s"]


@pytest.mark.parametrize("between", [None, 9 * DAY])
def test_a_schedule_that_an_edit_has_made_fresh_warns_again(app, between):
    app.boot(9 * DAY, stale_after=DAY)
    app.after(DAY)
    app.schedules.update("s", stale_after=between)
    assert not app.info.stale
    app.schedules.reset("s")
    app.after(0)
    assert app.warnings == ["s", "s"]


@pytest.mark.parametrize("when", [None, "0 0 29 2 *"])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_clock_that_was_ahead_between_two_slots_puts_off_no_warning(app, frozen, when, resumed):
    app.boot(DAY, stale_after=DAY)
    app.schedules.update("s", when)
    app.after(100 * DAY)
    if resumed:
        app.schedules.pause("s"), app.schedules.resume("s")
    frozen.move_to(START)
    app.warnings.clear()
    app.after(0), app.after(DAY - 1)
    assert app.warnings == []
    app.after(1)
    assert app.warnings == ["s"]


def test_an_older_run_that_is_retried_counts_from_its_new_end(app):
    app.fails = True
    app.boot(DAY, first="now", since="finish", stale_after=2 * DAY)
    oldest = app.lq.job(app.info.last_job_id)
    app.fails = False
    app.after(DAY)
    app.fails = True
    app.after(2 * DAY)
    oldest.retry()
    app.after(HOUR)
    assert (app.info.stale, app.info.next_at) == (True, at(4 * DAY + HOUR))
    app.fails = False
    oldest.retry()
    app.after(HOUR)
    end = 3 * DAY + 2 * HOUR
    assert (app.info.stale, app.info.last_success_at) == (False, at(end))
    assert app.info.next_at == at(end + DAY)


def test_deleting_the_history_changes_no_rhythm(app):
    app.takes = 600
    app.boot(HOUR, since="finish", stale_after=2 * HOUR)
    app.after(HOUR)
    app.after(MINUTE)
    before = app.info
    assert app.lq.select(schedule="s").delete() == 1
    assert (app.info.next_at, app.info.last_success_at) == (before.next_at, before.last_success_at)
    app.schedules.update("s", min_gap=2 * HOUR)
    assert (app.after(HOUR), app.info.stale) == (0, False)


def test_runs_from_a_clock_that_was_years_ahead_hold_nothing_up(app, frozen):
    frozen.tick(3650 * DAY)
    app.boot(HOUR, first="now", since="finish", min_gap=MINUTE, stale_after=DAY)
    frozen.move_to(START)
    assert (app.after(0), app.after(HOUR)) == (0, 1)
    app.fails = True
    app.after(DAY)
    assert app.warnings == ["s"]


# last_result


def test_each_run_gets_the_result_of_its_own_schedules_latest_success(frozen, lq, ran):
    @lq.task(retries=0)
    def sync() -> tuple[datetime, int]:
        ran.append(current_job().last_result(tuple[datetime, int]))
        assert len(ran) != 2
        return datetime.now(UTC), len(ran)

    lq.schedules.add("s", sync, None)
    lq.schedules.add("s", sync.using(namespace="n"), None)
    for namespace in (None, None, None, "n", None):
        lq.schedules.run_now("s", namespace=namespace)
        lq.run_due(raise_errors=False)
        frozen.tick(1)
    sync.enqueue()
    lq.run_due()
    assert ran == [None, (START, 1), (START, 1), None, (at(2), 3), None]
    assert current_job().last_result(int) is None


def test_an_async_handler_and_a_child_process_get_the_last_result(make_lq):
    lq = make_lq()
    for name, task in ("a", lq.task(count_on_the_loop)), ("p", lq.task(count_on, process=True)):
        lq.schedules.add(name, task, None)
    lq.start()
    assert [lq.schedules.run_now(name).result(WAIT) for name in "aapp"] == [1, 2, 1, 2]


def count_on() -> int:
    return (current_job().last_result(int) or 0) + 1


async def count_on_the_loop() -> int:
    return (await current_job().alast_result(int) or 0) + 1


@pytest.mark.parametrize(("result", "match"), [("text", "job 1.* not fit"), (print, "not stored")])
def test_a_last_result_that_cannot_be_had_is_never_taken_for_none(lq, result, match):
    lq.schedules.add("s", lq.task(lambda: current_job().last_result(int) or result, name="t"), None)
    lq.schedules.run_now("s")
    lq.run_due()
    lq.schedules.run_now("s")
    with pytest.raises(LiteQueueError, match=match):
        lq.run_due()


# Changes of zone and of times.


@pytest.mark.parametrize(("zone", "next_at"), [(TOKYO, "01-10 23:00"), (NEW_YORK, "01-11 13:00")])
def test_four_days_off_and_a_start_in_another_zone_give_one_run(app, frozen, zone, next_at):
    app.boot("0 8 * * *", tz=BERLIN)
    frozen.move_to(utc("01-10 10:00"))
    app.boot("0 8 * * *", tz=zone)
    assert (app.slots, app.info.missed_count) == ([utc("01-10 07:00")], 3)
    assert app.info.next_at == utc(next_at)


@pytest.mark.parametrize(
    "daily",
    [
        lambda tz: "0 8 * * *",
        lambda tz: CronTrigger(hour=8, start_date="2026-01-01", timezone=tz),
        lambda tz: CalendarIntervalTrigger(days=1, hour=8, start_date="2026-01-01", timezone=tz),
        lambda tz: OrTrigger([CronTrigger(hour=8, day=day, timezone=tz) for day in (7, 8)]),
    ],
    ids=["cron", "trigger", "calendar", "or"],
)
def test_a_slot_that_has_run_does_not_run_again_in_another_zone(frozen, lq, echo, daily):
    lq.schedules.add("s", echo, daily(BERLIN), tz=BERLIN)
    frozen.move_to(utc("01-07 07:00"))
    assert lq.run_due() == 1
    for zone in NEW_YORK, TOKYO, "America/Los_Angeles", BERLIN, NEW_YORK, NEW_YORK, NEW_YORK:
        lq.schedules.add("s", echo, daily(zone), tz=zone)
        frozen.tick(HOUR)
        assert lq.run_due() == 0
    assert lq.schedules.get("s").next_at == utc("01-08 13:00")


def test_a_slot_that_the_move_leaps_over_is_caught_up(app, frozen):
    app.boot("0 8 1 * *", tz=NEW_YORK)
    app.on("02-01 13:00"), app.on("03-01 12:00")
    app.boot("0 8 1 * *", tz=BERLIN)
    assert app.slots == [utc("02-01 13:00"), utc("03-01 07:00")]


def test_a_schedule_that_follows_the_clock_goes_on_in_another_zone(app):
    app.boot("0 * * * *", tz=BERLIN)
    app.after(HOUR)
    app.boot("0 * * * *", tz=NEW_YORK)
    assert app.after(HOUR) == 1


def test_a_schedule_that_has_not_run_yet_starts_from_now_in_its_new_zone(app):
    app.boot("0 8 * * *", tz=BERLIN)
    app.schedules.update("s", tz=NEW_YORK)
    assert app.info.next_at == utc("01-06 13:00")


def test_new_times_that_have_not_come_yet_are_not_lost_in_another_zone(app):
    app.boot("0 7 * * *", tz=BERLIN, first="now")
    app.schedules.update("s", "0 8 * * *")
    app.schedules.update("s", tz=NEW_YORK)
    assert app.info.next_at == utc("01-06 13:00")


@pytest.mark.parametrize(("missed", "hours"), [("once", [3]), ("all", [1, 2, 3]), ("skip", [])])
def test_what_is_owed_survives_several_changes_of_times(frozen, lq, echo, missed, hours):
    lq.schedules.add("s", echo, HOUR, missed=missed)
    frozen.tick(3 * HOUR + 600)
    lq.schedules.update("s", "0 9 * * *", tz="UTC")
    lq.schedules.update("s", DAY)
    lq.run_due()
    assert [job.due_at for job in reversed(lq.jobs())] == [at(hour * HOUR) for hour in hours]
    info = lq.schedules.get("s")
    assert (info.missed_count, info.next_at) == (3 - len(hours), at(3 * HOUR + 600 + DAY))


def test_nothing_is_owed_from_a_pause_or_by_a_schedule_without_times(frozen, lq, echo):
    lq.schedules.add("paused", echo, HOUR, paused=True)
    lq.schedules.add("manual", echo, HOUR)
    frozen.tick(2 * HOUR)
    lq.schedules.update("paused", DAY)
    lq.schedules.resume("paused")
    lq.schedules.update("manual", None)
    assert (lq.run_due(), lq.schedules.get("manual").next_at) == (0, None)
    lq.schedules.run_now("manual")
    assert lq.run_due() == 1


@pytest.mark.parametrize(
    ("hours", "name"), [(5.5, "UTC offset +05:30"), (-3, "UTC offset -03:00"), (0, "UTC")]
)
def test_a_trigger_may_have_a_fixed_offset_for_a_zone(frozen, lq, echo, hours, name):
    zone = timezone(timedelta(hours=hours), "Local")
    lq.schedules.add("s", echo, CronTrigger(day=9, hour=8, timezone=zone))
    info = lq.schedules.get("s")
    assert (info.tz, info.next_at) == (name, datetime(2026, 1, 9, 8, tzinfo=zone))
    frozen.move_to(info.next_at)
    assert lq.run_due() == 1


# run_now


@pytest.mark.parametrize(("overlap", "runs"), [("skip", 1), ("allow", 5)])
def test_five_clicks_on_run_now(lq, echo, overlap, runs):
    lq.schedules.add("s", echo, None, overlap=overlap)
    assert len({lq.schedules.run_now("s").id for _ in range(5)}) == lq.run_due() == runs


def test_at_most_one_run_waits_behind_one_that_is_running(lq, latch):
    lq.schedules.add("s", lq.task(latch.hold), None)
    first = lq.schedules.run_now("s")
    assert not lq.schedules.get("s").running
    lq.start()
    latch.entered()
    [second] = {lq.schedules.run_now("s").id for _ in range(5)}
    assert states(first, lq.job(second)) == ["running", "scheduled"]
    assert lq.schedules.get("s").running


def test_run_now_makes_a_waiting_retry_due_and_keeps_its_slot(app):
    app.fails = True
    app.boot(DAY, first="now", retries=1, backoff=Backoff(first=HOUR))
    app.after(MINUTE)
    assert app.schedules.run_now("s").id == app.info.last_job_id
    assert (app.after(0), app.slots) == (1, [START, START])


def test_run_now_does_not_cut_a_workflows_wait_short(frozen, lq):
    lq.schedules.add("s", lq.task(lambda: current_job().suspend("rest", HOUR), name="t"), None)
    first = lq.schedules.run_now("s")
    lq.run_due()
    assert (lq.schedules.run_now("s").id != first.id, lq.run_due()) == (True, 0)


# Editing.


def test_an_edit_survives_restarts_until_it_is_reset(app):
    app.boot("0 14 * * *", jitter=0)
    assert (app.info.declared, app.info.overridden, app.info.rule) == (True, False, "0 14 * * *")
    app.schedules.update("s", "0 15 * * *")
    app.boot("0 16 * * *", priority=4)
    assert (app.info.overridden, app.info.rule) == (True, "0 15 * * *")
    assert (app.on("01-06 14:00"), app.on("01-06 15:00"), app.lq.jobs()[0].priority) == (0, 1, 4)
    app.schedules.reset("s")
    assert (app.info.overridden, app.info.next_at) == (False, utc("01-06 16:00"))


def test_what_an_edit_omits_follows_the_code(app):
    app.boot(DAY, tz=BERLIN)
    app.schedules.update("s", "0 9 * * *")
    app.schedules.update("s", min_gap=HOUR)
    assert (app.info.rule, app.info.tz) == ("0 9 * * *", BERLIN)
    app.boot(DAY, tz=TOKYO, missed="skip")
    assert (app.info.tz, app.after(2 * DAY)) == (TOKYO, 0)
    app.schedules.update("s", tz=NEW_YORK)
    app.boot(DAY, tz=BERLIN)
    assert (app.info.rule, app.info.tz) == ("0 9 * * *", NEW_YORK)


def test_an_edit_wins_over_a_later_add_which_still_sets_the_arguments(frozen, lq, echo):
    lq.schedules.add("s", echo, HOUR, ["old"], stale_after=MINUTE)
    lq.schedules.update("s", when=DAY, stale_after=None)
    frozen.tick(600)
    lq.schedules.add("s", echo.using(meta={"user": 7}), HOUR, ["new"], stale_after=MINUTE)
    info = lq.schedules.get("s")
    assert (info.next_at, info.stale, info.declared) == (at(DAY), False, False)
    assert (info.arguments, info.meta) == ({"value": "new"}, {"user": 7})
    assert {info} == set(lq.schedules.list())


def test_a_declared_schedule_can_be_read_and_edited_before_any_worker_has_started(app):
    app.boot(HOUR, run=False)
    assert app.info.rule == timedelta(hours=1)
    app.schedules.update("s", MINUTE)
    assert app.after(MINUTE) == 1


def test_a_running_worker_follows_an_edit_from_a_process_without_the_code(app, frozen, make_lq):
    app.boot(DAY)
    app.lq.start()
    make_lq().schedules.update("s", MINUTE)
    frozen.tick(MINUTE)
    assert app.lq.wait_idle(WAIT)
    assert app.slots == [at(MINUTE)]


def test_since_finish_rests_while_an_edit_gives_times_of_day(app):
    app.boot(DAY, since="finish")
    app.schedules.update("s", "0 14 * * *")
    assert (app.on("01-06 18:00"), app.info.next_at) == (1, utc("01-07 14:00"))
    app.schedules.reset("s")
    assert app.info.next_at == utc("01-07 18:00")


@pytest.mark.parametrize(
    "when",
    [
        lambda: "0 9 * * mon",
        lambda: 90.5,
        lambda: None,
        lambda: CronTrigger(day="last", timezone=BERLIN),
        lambda: IntervalTrigger(hours=5, end_date="2026-02-01", timezone=BERLIN),
        lambda: OrTrigger([CalendarIntervalTrigger(days=3, timezone=BERLIN)]),
    ],
    ids=["cron", "duration", "none", "trigger", "interval", "or"],
)
def test_add_and_update_take_a_rule_back(frozen, lq, echo, when):
    lq.schedules.add("s", echo, when(), tz=BERLIN)
    frozen.tick(MINUTE)
    info = lq.schedules.get("s")
    lq.schedules.add("s", echo, info.rule, tz=info.tz)
    assert lq.schedules.get("s") == info
    lq.schedules.update("s", info.rule)
    assert lq.schedules.get("s").next_at == info.next_at


@pytest.mark.parametrize("column", ["rule", "override", "owed", "on_stale"])
def test_adding_a_damaged_schedule_again_mends_it(frozen, lq, echo, column):
    lq.schedules.add("s", echo, HOUR)
    execute(lq, f"UPDATE litequeue_schedules SET {column} = 'junk'")
    assert (lq.run_due(), lq.schedules.get("s").task) == (0, "echo")
    lq.schedules.add("s", echo, HOUR)
    frozen.tick(HOUR)
    assert lq.run_due() == 1


def test_a_bad_option_is_refused_where_it_is_given(lq, echo):
    add, update, takes_nothing = lq.schedules.add, lq.schedules.update, lq.task(lambda: 1, name="n")
    add("s", echo, "@daily", tz="UTC")
    for call, kind, match in [
        (lambda: lq.every(5, first="soon"), ValueError, "first"),
        (lambda: lq.cron("@daily", tz="UTC", since="finish"), ValueError, "needs a duration"),
        (lambda: lq.every(5, min_gap="1h"), TypeError, "min_gap"),
        (lambda: lq.every(5, stale_after=0), ValueError, "stale_after"),
        (lambda: lq.every(5, on_stale=echo), ValueError, "needs stale_after"),
        (lambda: add("t", echo, 5, stale_after=5, on_stale=print), TypeError, "on_stale"),
        (lambda: add("t", echo, 5, paused="yes"), TypeError, "paused"),
        (lambda: update("s", stale_after=5, on_stale=takes_nothing), TypeError, "schedule's name"),
        (lambda: update("s", on_stale=echo.using(namespace="n")), ValueError, "namespace"),
        (lambda: update("s", on_stale=echo), ValueError, "needs stale_after"),
        (lambda: update("s", since="finish"), ValueError, "needs a duration"),
        (lambda: update("s", "61 * * * *"), ValueError, "61"),
        (lambda: update("s", tz="Mars/Olympus"), ValueError, "Mars"),
        (lambda: update("t", 5), LookupError, "no schedule 't'"),
        (lambda: lq.schedules.reset("t"), LookupError, "no schedule 't'"),
        (lambda: lq.schedules.get("t"), LookupError, "no schedule 't'"),
    ]:
        with refused(kind, match):
            call()
    for call in (lambda: add("t", echo, 5, gap=1), lambda: update("s", gap=1)):
        with pytest.raises(TypeError, match="'gap'"):
            call()
    assert [each.overridden for each in lq.schedules.list()] == [False]
