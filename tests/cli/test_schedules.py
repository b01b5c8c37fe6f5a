from dataclasses import fields
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.triggers.date import DateTrigger
from freezegun import freeze_time

from litequeue import ScheduleInfo
from tests.cli.terminal import as_json, ok, refused, rows, run, task_of


def test_it_lists_all_schedules_or_those_of_a_namespace(lq, database):
    task = task_of(lq)
    lq.schedules.add("nightly", task, "30 2 * * *", tz="Europe/Berlin")
    lq.schedules.add("poll", task.using(namespace="acme"), 9000)
    _, poll, nightly = rows(ok("schedules", database))
    assert poll == ["acme/poll", "every 2h30m", "in 2 h", "-", "-", "0", "0"]
    assert nightly[:2] == ["nightly", "30 2 * * * Europe/Berlin"]
    [listed] = as_json("schedules", database, "--namespace", "acme")
    assert list(listed) == [field.name for field in fields(ScheduleInfo)]
    assert listed["name"] == "poll"


@pytest.mark.only("sqlite")
def test_a_schedule_that_has_run_out_shows_its_last_run(lq, database):
    then = datetime.now(UTC) - timedelta(hours=5, minutes=30)
    with freeze_time(then - timedelta(seconds=5)) as clock:
        lq.schedules.add("once", task_of(lq), DateTrigger(then, UTC))
        clock.tick(6)
        lq.run_due()
    assert rows(ok("schedules", database))[1][2:5] == ["never", "5 h ago", "1"]


def test_a_schedule_is_paused_resumed_and_run_by_name(lq, database):
    lq.schedules.add("poll", task_of(lq).using(namespace="acme"), 3600, ["bob"])
    command = ("schedules", database, "--namespace", "acme")
    assert ok(*command, "--pause", "poll") == "Paused acme/poll.\n"
    assert rows(ok(*command))[1][2] == "paused"
    ok(*command, "--resume", "poll")
    assert not lq.schedules.list()[0].paused
    assert ok(*command, "--run-now", "poll") == "Enqueued job 1, a run of acme/poll.\n"
    assert lq.job(1).info().arguments == {"to": "bob"}
    assert ok(*command, "--run-now", "poll").startswith("Job 1, a run of acme/poll, was waiting.")
    lq.job(1).pause()
    assert ok(*command, "--run-now", "poll").endswith("was waiting. It is paused.\n")


def test_a_schedule_is_retimed_and_reset(lq, database):
    lq.schedules.add("poll", task_of(lq).using(namespace="acme"), 9000, tz="Asia/Tokyo")
    command = ("schedules", database, "--namespace", "acme")
    for words, told, rule in [
        (["--when", "0 9 * * mon"], "0 9 * * mon Asia/Tokyo. Its next run is due", "0 9 * * mon"),
        (["--tz", "Europe/Berlin"], "0 9 * * mon Europe/Berlin.", "0 9 * * mon"),
        (["--when", "1h 30m"], "every 1h30m.", 5400),
        (["--when", "never"], "never.\n", None),
    ]:
        assert ok(*command, "--update", "poll", *words).startswith(f"Updated acme/poll: {told}")
        assert as_json(*command)[0]["rule"] == rule
    assert rows(ok(*command))[1][-1] == "overridden"
    assert "1 schedule overridden: acme/poll" in ok("status", database, "--check")
    told = ok(*command, "--reset", "poll")
    assert told == "Reset acme/poll: every 2h30m. Its next run is due in 2 h.\n"
    assert "overridden" not in ok(*command) + ok("status", database)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--update", "s"], "goes with --when"),
        (["--when", "5m"], "goes with --when"),
        (["--update", "s", "--when", "0 9 * *"], "cron expression"),
        (["--update", "s", "--when", "soon"], "not a duration"),
        (["--update", "s", "--when", "0"], "above 0"),
        (["--update", "s", "--tz", "Mars"], "unknown time zone"),
    ],
)
@pytest.mark.only("sqlite")
def test_bad_times_are_wrong_use(lq, database, words, cause):
    assert cause in refused("schedules", database, *words, code=2)


def test_a_stale_schedule_fails_the_check_until_it_has_a_success(lq, database):
    with freeze_time(datetime.now(UTC) - timedelta(days=4)):
        lq.schedules.add("backup", task_of(lq), None, stale_after=timedelta(days=3))
    assert rows(ok("schedules", database))[1][-1] == "stale"
    status = run("status", database, "--check")
    assert status.exit_code == 1
    assert "Schedule backup is stale" in status.stdout
    assert "It has had no success yet." in status.stdout
    lq.schedules.run_now("backup")
    lq.run_due()
    assert "stale" not in ok("status", database, "--check") + ok("schedules", database)


def test_an_unknown_name_fails_and_two_actions_are_wrong_use(lq, database):
    assert "nightly" in refused("schedules", database, "--run-now", "nightly")
    assert "only one" in refused("schedules", database, "--pause", "a", "--resume", "a", code=2)
    assert "goes with --run-now" in refused("schedules", database, "--wait", code=2)


def test_a_schedule_is_removed_by_name(lq, database):
    lq.schedules.add("poll", task_of(lq), 3600)
    assert ok("schedules", database, "--remove", "poll").startswith("Removed poll.")
    assert lq.schedules.list() == []
    assert "no schedule 'poll'" in refused("schedules", database, "--remove", "poll")
