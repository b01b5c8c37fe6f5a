"""The schedules of a released database keep their position and their history."""

from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from litequeue import LiteQueue, current_job
from tests.release import format1, samples

# What both samples hold. "stored" was added then, and runs every six hours.
ADDED = datetime(2026, 12, 25, 13, 16, 53, 721758, UTC)
NIGHT = datetime(2026, 12, 26, 1, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture(params=["format1", "format2"])
def released(request, database):
    with (
        LiteQueue(samples.restore(request.param, database)) as lq,
        freeze_time(ADDED + HOUR) as now,
    ):
        yield lq, now


def slots(lq, name):
    return [job.due_at for job in reversed(lq.jobs(schedule=name))]


def test_declaring_and_adding_them_again_moves_no_slot(released):
    (lq, clock), six = released, 6 * HOUR
    lq.schedules.add("stored", format1.declare(lq).echo, six, ["tick"])
    lq.run_due(raise_errors=False)
    assert [(s.next_at, s.rule, s.tz, s.declared, s.arguments) for s in lq.schedules.list()] == [
        (NIGHT, "30 2 * * *", "Europe/Berlin", True, {}),
        (ADDED + six, six, None, False, {"text": "tick"}),
    ]
    clock.move_to(NIGHT)
    lq.run_due(raise_errors=False)
    assert (slots(lq, "nightly"), slots(lq, "stored")) == ([NIGHT], [ADDED + 2 * six])
    assert lq.schedules.get("stored").missed_count == 1


def test_a_run_that_the_old_release_owed_survives_a_start_in_another_zone(released):
    lq, clock = released
    clock.move_to(NIGHT + HOUR)
    lq.cron("30 2 * * *", tz="America/New_York", name="nightly")(lambda: None)
    lq.run_due(raise_errors=False)
    assert slots(lq, "nightly") == [NIGHT]
    assert lq.schedules.get("nightly").next_at == NIGHT + 30 * HOUR


def test_staleness_counts_from_when_the_old_release_added_it(released):
    lq, clock = released
    lq.schedules.update("stored", None, stale_after=2 * HOUR)
    assert not lq.schedules.get("stored").stale
    clock.tick(HOUR)
    assert lq.schedules.get("stored").stale
    lq.schedules.reset("stored")
    assert lq.schedules.get("stored").rule == 6 * HOUR


def test_a_crontab_entrys_old_successes_count_for_the_new_options(tmp_path):
    with LiteQueue(samples.restore("format2_crontab", tmp_path / "cron.db")) as lq:
        [entry] = [each for each in lq.schedules.list() if each.name.startswith("cat-")]
        newest = lq.jobs(schedule=entry.name, state="succeeded")[0]
        assert entry.last_success_at == newest.finished_at
        assert "secret-in-a-variable" not in str(entry.arguments)
        with freeze_time(newest.finished_at + HOUR - timedelta(microseconds=1)) as clock:
            lq.schedules.update(entry.name, stale_after=HOUR)
            edited = lq.schedules.get(entry.name)
            assert (edited.next_at, edited.stale) == (entry.next_at, False)
            clock.tick(timedelta(microseconds=1))
            assert lq.schedules.get(entry.name).stale
            lq.task(lambda command: current_job().last_result(str), name=entry.task)
            lq.run_due()
        assert lq.job(entry.last_job_id).result(0) == newest.result != ""
