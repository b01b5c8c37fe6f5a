from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from litequeue import Backoff, InvalidArguments, ScheduleInfo, current_job
from tests.api.helpers import START, at, execute, refused, states
from tests.support import WAIT, until


def utc(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)


@pytest.fixture
def boot(frozen, make_lq, ran):
    """Starts an application whose schedule, "tick", notes its slots in `ran`."""

    def boot(when, **options):
        lq = make_lq()
        declare = lq.cron if isinstance(when, str) else lq.every

        @declare(when, name="tick", **{"tz": "UTC", **options})
        def tick():
            ran.append(current_job().scheduled_for)

        lq.run_due()
        return lq

    return boot


def only(lq):
    [schedule] = lq.schedules.list()
    return schedule


def test_a_schedule_fires_each_slot_once_and_keeps_a_record(frozen, boot, ran):
    lq = boot("30 14 * * *", tz="Europe/Berlin", queue="q", priority=5)
    frozen.move_to(utc("01-06 13:29:59"))
    assert lq.run_due() == 0
    frozen.tick(1)
    assert (lq.run_due(), lq.run_due(), ran) == (1, 0, [utc("01-06 13:30")])
    [job] = lq.jobs()
    assert (job.schedule, job.queue, job.priority) == ("tick", "q", 5)
    assert only(lq) == ScheduleInfo(
        *("tick", "default", "tick", "30 14 * * *", "Europe/Berlin", False),
        *(utc("01-07 13:30"), ran[0], job.id, 0, 0, "succeeded", ran[0], ran[0], False),
        rule="30 14 * * *",
        declared=True,
    )


@pytest.mark.parametrize(("missed", "days"), [("once", [9]), ("all", [6, 7, 8, 9]), ("skip", [])])
def test_slots_missed_while_the_application_was_off(frozen, boot, ran, missed, days):
    frozen.move_to(utc("01-05 09:00"))
    boot("0 8 * * *", missed=missed)
    frozen.move_to(utc("01-09 09:00"))
    schedule = only(boot("0 8 * * *", missed=missed))
    assert ran == [utc(f"01-0{day} 08:00") for day in days]
    assert (schedule.next_at, schedule.missed_count) == (utc("01-10 08:00"), 4 - len(days))


@pytest.mark.parametrize("paused", [False, True])
def test_a_restart_keeps_an_intervals_position_and_its_pause(frozen, boot, ran, paused):
    frozen.move_to(utc("01-06 05:00"))
    lq = boot(timedelta(hours=6))
    if paused:
        lq.schedules.pause("tick")
    frozen.move_to(utc("01-06 10:59"))
    lq = boot(timedelta(hours=6))
    frozen.tick(60)
    lq.run_due()
    assert (ran, only(lq).paused) == ([] if paused else [utc("01-06 11:00")], paused)


def test_restarts_make_one_schedule_and_no_run_before_its_day(frozen, boot, ran):
    for _ in range(4):
        lq = boot("30 18 * * 6")
        frozen.tick(timedelta(days=1))
    assert (ran, only(lq).next_at) == ([], utc("01-10 18:30"))


def test_a_changed_rule_starts_from_now_after_the_run_that_was_owed(frozen, boot, ran):
    boot(60)
    frozen.tick(1000)
    assert (only(boot(70)).next_at, ran) == (at(1070), [at(960)])


def test_deleting_the_code_ends_a_declared_schedule(frozen, boot, lq):
    boot(60)
    lq.task(lambda: None, name="tick")
    frozen.tick(60)
    assert lq.run_due() == 0


def test_a_running_worker_follows_the_clock_ten_years_ahead_and_back(frozen, boot, ran):
    lq, decade = boot(1), 3653 * 86400
    lq.start()
    for moment in (1, decade, 10, 11, 12):
        frozen.move_to(at(moment))
        if moment == 10:
            until(lambda: only(lq).next_at == at(11))
        assert lq.wait_idle(WAIT)
    assert ran == [at(1), at(decade), at(11), at(12)]


def test_a_clock_set_back_a_little_repeats_no_slot(frozen, boot, ran):
    lq = boot(60)
    for moment in (60, -3600, 60, 120):
        frozen.move_to(at(moment))
        lq.run_due()
    assert ran == [at(60), at(120)]


def test_a_schedule_ticks_each_second_through_a_change_of_daylight_saving(frozen, boot, ran):
    frozen.move_to(start := utc("03-08 09:59:58"))
    lq = boot(1, tz="America/Los_Angeles")
    for _ in range(4):
        frozen.tick(1)
        lq.run_due()
    assert ran == [start + timedelta(seconds=n) for n in (1, 2, 3, 4)]


def test_a_scheduled_task_has_no_retries_unless_it_asks(frozen, lq):
    lq.every(60, name="plain")(lambda: 1 / 0)
    lq.every(60, name="retried", retries=1, backoff=Backoff(first=0))(lambda: 1 / 0)
    lq.run_due()
    frozen.tick(60)
    lq.run_due(raise_errors=False)
    assert {job.task: job.attempt for job in lq.jobs(state="dead")} == {"plain": 1, "retried": 2}


@pytest.mark.parametrize(("overlap", "jobs", "skipped"), [("skip", 1, 2), ("allow", 3, 0)])
def test_overlap_decides_on_slots_while_a_run_is_unfinished(frozen, boot, overlap, jobs, skipped):
    lq = boot(60, overlap=overlap)
    lq.queue("default").pause()
    for _ in range(3):
        frozen.tick(60)
        lq.run_due()
    assert (lq.stats().ready, only(lq).skipped_count, only(lq).missed_count) == (jobs, skipped, 0)


def test_a_busy_pool_is_not_a_miss(frozen, boot, latch):
    lq = boot(1, overlap="allow", missed="skip")
    lq.task(latch.hold).enqueue()
    lq.start(threads=1)
    latch.entered()
    for count in range(1, 6):
        frozen.tick(1)
        until(lambda count=count: lq.stats().ready == count)
    latch.open()
    found = [(job.enqueued_at, job.due_at) for job in lq.jobs(task="tick")]
    assert found == [(at(n), at(n)) for n in (5, 4, 3, 2, 1)]


def test_a_thread_that_outlives_its_timeout_still_counts_as_overlap(frozen, lq, latch):
    lq.every(60, timeout=0.02)(latch.hold)
    lq.start()
    assert lq.wait_idle(WAIT)
    frozen.tick(60)
    until(lambda: lq.stats().dead)
    frozen.tick(60)
    until(lambda: only(lq).skipped_count)
    assert len(lq.jobs()) == 1


def test_catch_up_runs_go_one_after_another_even_if_some_are_taken_out(frozen, boot, ran):
    lq = boot(60, missed="all", overlap="allow")
    lq.queue("default").pause()
    frozen.tick(300)
    lq.run_due()
    runs = [lq.job(job.id) for job in reversed(lq.jobs())]
    runs[1].cancel(), runs.pop(2).delete()
    assert states(*runs) == ["ready", "cancelled", "scheduled", "scheduled"]
    lq.queue("default").resume()
    assert (lq.run_due(), ran) == (3, [at(60), at(240), at(300)])


def test_a_dead_catch_up_run_does_not_hold_up_the_rest(frozen, lq, fail):
    lq.schedules.add("s", fail, 60, missed="all")
    frozen.tick(180)
    assert lq.run_due(raise_errors=False) == 3


@pytest.mark.parametrize(("overlap", "runs", "most_ready"), [("skip", 4, 0), ("allow", 5, 4)])
def test_retried_runs_respect_overlap(frozen, lq, ran, overlap, runs, most_ready):
    @lq.every(60, name="s", overlap=overlap)
    def tick():
        ran.append(lq.stats().ready)
        raise RuntimeError

    for _ in range(5):
        lq.run_due(raise_errors=False)
        frozen.tick(60)
    lq.schedules.pause("s")
    assert lq.queue("default").retry_dead() == 4
    lq.schedules.run_now("s")
    assert (lq.run_due(raise_errors=False), max(ran)) == (runs, most_ready)
    lq.schedules.remove("s")
    assert lq.queue("default").retry_dead() == lq.stats().ready == runs


def test_catching_up_is_bounded(frozen, boot):
    lq = boot(1, missed="all")
    lq.queue("default").pause()
    frozen.tick(5000)
    lq.run_due()
    assert (lq.stats().ready, lq.stats().scheduled, only(lq).missed_count) == (1, 999, 4000)
    assert lq.queue("default").purge() == 1000


def test_a_cancelled_run_keeps_its_slot_when_retried(frozen, boot, ran):
    lq = boot(60)
    lq.queue("default").pause()
    frozen.tick(70)
    lq.run_due()
    job = lq.job(only(lq).last_job_id)
    job.cancel(), job.retry()
    lq.queue("default").resume()
    assert (lq.run_due(), ran) == (1, [at(60)])


def test_a_stored_schedule_is_fired_by_any_worker_with_the_task(frozen, lq, echo, ran, make_lq):
    admin = make_lq()
    task = admin.task(lambda value: None, name="echo")
    admin.schedules.add("s", task, 60, ["old"])
    frozen.tick(30)
    admin.schedules.add("s", task.using(priority=3), 60, kwargs={"value": "new"})
    frozen.tick(30)
    assert (make_lq().run_due(), make_lq(namespace="n").run_due(), lq.jobs()) == (0, 0, [])
    assert (lq.run_due(), ran, lq.jobs()[0].priority) == (1, ["new"], 3)


def test_a_running_worker_follows_edits_made_elsewhere(frozen, lq, echo, ran, make_lq):
    admin = make_lq()
    task = admin.task(lambda value: None, name="echo")
    lq.start()
    for edit in [
        lambda: admin.schedules.add("s", task, 60, ["first"]),
        lambda: admin.schedules.pause("s"),
        lambda: admin.schedules.resume("s"),
        lambda: [admin.schedules.add("s", task, 60, [n]) or lq.wait_idle(WAIT) for n in range(4)],
        lambda: admin.schedules.remove("s"),
        lambda: admin.schedules.add("s", task, 60, ["again"]),
    ]:
        edit()
        frozen.tick(60)
        assert lq.wait_idle(WAIT)
    assert (ran, lq.jobs()[0].due_at) == (["first", "first", 3, "again"], at(360))


def test_resume_does_not_catch_up_on_the_pause(frozen, boot):
    lq = boot(60, missed="all")
    lq.schedules.resume("tick")
    lq.schedules.pause("tick")
    frozen.tick(600)
    assert only(lq).next_at is None
    lq.schedules.resume("tick")
    assert (lq.run_due(), only(lq).next_at, only(lq).missed_count) == (0, at(660), 0)


def test_run_now_adds_a_run_and_leaves_the_next_slot(frozen, lq):
    lq.every(60, name="s")(lambda: None)
    assert only(lq).next_at == at(60)
    job = lq.schedules.run_now("s")
    assert (states(job), lq.run_due()) == (["ready"], 1)
    assert (only(lq).last_job_id, only(lq).next_at) == (job.id, at(60))


def test_names_are_per_namespace(frozen, lq, echo, make_lq):
    for namespace in ("a", "b"):
        lq.schedules.add("s", echo.using(namespace=namespace), 60)
    frozen.tick(60)
    assert lq.run_due() == 2
    assert only(make_lq(namespace="a")).namespace == "a"
    lq.schedules.remove("s", namespace="a")
    assert only(lq).namespace == "b"
    for call in ("remove", "pause", "resume", "run_now"):
        with refused(LookupError, "no schedule 's'"):
            getattr(lq.schedules, call)("s")


def test_hundreds_of_schedules_all_fire(frozen, lq):
    for n in range(150):
        lq.every(60, name=f"s{n}")(int)
    lq.run_due()
    frozen.tick(60)
    assert lq.run_due() == 150


@pytest.mark.parametrize(
    ("trigger", "hours"),
    [
        (lambda: CronTrigger(hour="13,15", timezone="UTC"), [1, 3]),
        (lambda: IntervalTrigger(hours=2, start_date=at(3600), timezone="UTC"), [1, 3]),
        (lambda: DateTrigger(at(7200)), [2]),
        (lambda: CalendarIntervalTrigger(days=1, hour=16, timezone="UTC"), [4]),
        (lambda: OrTrigger([DateTrigger(at(3600)), CronTrigger(hour=16, timezone="UTC")]), [1, 4]),
    ],
    ids=["cron", "interval", "date", "calendar", "or"],
)
def test_apschedulers_triggers_are_stored_and_followed(frozen, lq, echo, trigger, hours):
    lq.schedules.add("s", echo, trigger())
    for _ in range(4):
        frozen.tick(3600)
        lq.run_due()
    assert [job.due_at for job in reversed(lq.jobs())] == [at(3600 * hour) for hour in hours]


@pytest.mark.parametrize("kind", [CalendarIntervalTrigger, IntervalTrigger])
def test_a_weekly_trigger_keeps_its_rhythm_through_daily_restarts(frozen, lq, echo, kind):
    # At 03:00 UTC it is still yesterday in Los Angeles, where the clocks go forward on 8 March.
    frozen.move_to(utc("03-03 03:00"))
    for _ in range(23):
        lq.schedules.add("s", echo, kind(weeks=1, timezone="America/Los_Angeles"))
        lq.run_due()
        frozen.tick(timedelta(days=1))
    assert len(lq.jobs()) == 3


@pytest.mark.parametrize(
    "damage",
    [
        "rule = replace(rule, 'Europe/Berlin', 'Mars/Olympus')",
        "rule = replace(rule, '* * * * *', '0 0 30 2 *')",
        "rule = 'junk'",
        "job = 'junk'",
        "missed = 'junk'",
    ],
)
def test_a_damaged_schedule_is_reported_once_and_others_fire(frozen, lq, echo, ran, caplog, damage):
    for name in ("bad", "good"):
        lq.schedules.add(name, echo, "* * * * *", [name], tz="Europe/Berlin")
    execute(lq, f"UPDATE litequeue_schedules SET {damage} WHERE name = 'bad'")
    lq.start()
    for _ in range(2):
        frozen.tick(60)
        assert lq.wait_idle(WAIT)
    assert (ran, caplog.text.count("'bad' cannot fire")) == (["good"] * 2, 1)
    assert len(lq.schedules.list()) == 2
    lq.schedules.remove("bad")
    assert only(lq).name == "good"


def test_a_stored_interval_that_never_advances_is_reported(frozen, lq, echo, caplog):
    lq.schedules.add("s", echo, 60)
    execute(lq, "UPDATE litequeue_schedules SET rule = replace(rule, '60000000', '0')")
    frozen.tick(60)
    assert (lq.run_due(), caplog.text.count("'s' cannot fire")) == (0, 1)


def test_a_bad_schedule_is_refused_where_it_is_given(lq, echo):
    add = lq.schedules.add
    declared = lq.every(60, name="declared")(int)
    for call, kind, match in [
        (lambda: lq.cron(60), TypeError, "expr"),
        (lambda: lq.cron("0 0 30 2 *", tz="UTC"), ValueError, "never"),
        (lambda: lq.cron("@daily", tz="Mars/Olympus"), ValueError, "Mars/Olympus"),
        (lambda: lq.every(0), ValueError, "duration"),
        (lambda: lq.every("5m"), TypeError, "duration"),
        (lambda: lq.every(5, missed="never"), ValueError, "missed"),
        (lambda: lq.every(5, overlap=True), TypeError, "overlap"),
        (lambda: lq.every(5)(declared), ValueError, "already has a schedule"),
        (lambda: lq.every(5, name="needy")(lambda x: x), InvalidArguments, "missing 'x'"),
        (lambda: add("declared", echo, 5), ValueError, "in the code"),
        (lambda: add("", echo, 5), ValueError, "name"),
        (lambda: add("s", print, 5), TypeError, "task"),
        (lambda: add("s", echo, [5]), TypeError, "when"),
        (lambda: add("s", echo, 5, "abc"), TypeError, "args"),
        (lambda: add("s", echo, 5, (), [1]), TypeError, "kwargs"),
        (lambda: add("s", echo, 5, (), {1: 2}), TypeError, "kwargs"),
        (lambda: add("s", echo, 5, (1, 2)), InvalidArguments, "do not fit"),
        (lambda: add("s", echo.using(at=START), 5), ValueError, "cannot use at"),
    ]:
        with refused(kind, match):
            call()
    assert only(lq).name == "declared"


@pytest.mark.unix("Windows does not take its zone from TZ.")
def test_a_local_zone_without_a_name_is_never_taken_for_utc(app):
    app.write("lq = LiteQueue(DATABASE)")
    script = """
        os.environ["TZ"] = "CET-1CEST"
        time.tzset()
        lq.task(abs).enqueue(1)
        lq.every(60)(int)
        assert lq.run_due() == 1
        try:
            lq.cron("0 12 * * *")
        except LiteQueueError as error:
            print(error)
    """
    assert "tz=" in app.run(script)


def test_four_processes_give_one_run_per_slot_while_they_are_killed(app):
    app.write("""
        lq = LiteQueue(DATABASE)
        @lq.every(0.1, missed="all", overlap="allow")
        def tick(): ...
    """)
    processes = [app.spawn("lq.start(2); time.sleep(1000)") for _ in range(4)]
    until(lambda: len(app.lq.health().workers) == 4)
    for victim in processes[:3]:
        goal = app.lq.stats().succeeded + 4
        victim.kill()
        until(lambda goal=goal: app.lq.stats().succeeded >= goal)
    slots = sorted(job.due_at for job in app.lq.jobs(limit=10_000))
    assert {late - early for early, late in pairwise(slots)} == {timedelta(seconds=0.1)}
    assert only(app.lq).missed_count == 0


def add_ticks(lq, ran, number, when, **options):
    task = lq.task(lambda: ran.append(current_job().scheduled_for), name="tick")
    for each in range(number):
        lq.schedules.add(f"tick {each}", task.using(expires=3600), when, **options)


@pytest.mark.parametrize(
    ("jitter", "overlap", "longest"),
    [(600, "skip", 600), (7200, "allow", 7200), (7200, "skip", 1800)],
)
def test_jitter_spreads_the_runs_and_leaves_the_slot(frozen, lq, ran, jitter, overlap, longest):
    add_ticks(lq, ran, 30, 3600, jitter=jitter, overlap=overlap)
    frozen.tick(3600)
    lq.run_due()
    delays = {(job.due_at - at(3600)).total_seconds() for job in lq.jobs()}
    assert len(delays) == 30
    assert 0 <= min(delays) < longest / 2 < max(delays) <= longest
    for _ in range(3):
        frozen.tick(longest / 3)
        lq.run_due()
    assert ran.count(at(3600)) == 30
    assert {each.skipped_count for each in lq.schedules.list()} == {0}


@pytest.mark.parametrize("when", ["@hourly", 3600])
def test_a_declared_schedule_takes_jitter_and_keeps_its_position_when_that_changes(
    frozen, boot, when
):
    due = only(boot(when)).next_at
    frozen.tick(1)
    lq = boot(when, jitter=timedelta(minutes=10))
    frozen.move_to(due)
    lq.run_due()
    [job] = lq.jobs()
    assert due < job.due_at <= due + timedelta(minutes=10)
    with pytest.raises(ValueError, match="jitter"):
        boot(when, jitter=-1)


def test_a_skipped_and_a_missed_slot_are_each_logged_once(frozen, make_lq, ran, caplog):
    lq, other = make_lq(), make_lq()
    add_ticks(lq, ran, 1, 60)
    other.task(lambda: None, name="tick")
    lq.queue("default").pause()
    for seconds in (0, 180, 60):
        frozen.tick(seconds)
        lq.run_due(), other.run_due()
    missed, skipped = (r.getMessage() for r in caplog.records if r.levelname == "WARNING")
    assert missed.startswith("Schedule 'tick 0' missed 2 slots")
    assert skipped.startswith("Schedule 'tick 0' skipped 1 slot, because its run, job 1, has not")


def test_the_latest_success_is_kept_for_as_long_as_its_schedule(make_lq, ran):
    lq = make_lq(retention=0.01)
    add_ticks(lq, ran, 2, 3600)
    runs = []
    for name in ("tick 0", "tick 1", "tick 0"):
        runs.append(lq.schedules.run_now(name).id)
        lq.run_due()
    lq.schedules.run_now("tick 0").cancel()
    lq.start()
    until(lambda: sorted(job.id for job in lq.jobs()) == runs[1:])
    lq.schedules.remove("tick 1")
    until(lambda: [job.id for job in lq.jobs()] == runs[2:])
    assert only(lq).last_success_at == lq.job(runs[2]).info().finished_at
