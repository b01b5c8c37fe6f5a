"""`LITEQUEUE_REQUIRES`, `LITEQUEUE_LIMIT` and `LITEQUEUE_STALE_AFTER`."""

import pytest

from litequeue import Wait
from tests.cli import terminal
from tests.crontab.runners import HOLD, named
from tests.support import until

QUICK_ROUNDS = """
    from litequeue.worker.dispatch import conditions
    conditions.ROUND = 0.1
"""


def waiting_run(cron, name):
    job = cron.lq.schedules.run_now(name)
    until(lambda: job.info().waiting_for == Wait("condition", name="LITEQUEUE_REQUIRES"))
    return job


def test_a_run_waits_for_its_required_command_and_no_other_entry_does(cron, database):
    cron.database = database
    cron.write(
        "DISK=secret-disk\nLITEQUEUE_REQUIRES=test -e $DISK # hunter2\n"
        + named("backup", "echo copied", "@hourly")
        + "LITEQUEUE_REQUIRES=\n"
        + named("other", "true")
    )
    runner = cron.start(patch=QUICK_ROUNDS)
    job = waiting_run(cron, "backup")
    assert cron.run("other").state == "succeeded"
    cron.set_clock("2030-01-01 13:00")
    until(lambda: cron.schedules()["backup"].next_at.hour == 14)
    until(lambda: "LITEQUEUE_REQUIRES is not met" in terminal.ok("schedules", database))
    shown = terminal.ok("status", database, "--check") + terminal.ok("show", database, job.id)
    assert "hunter2" not in shown + runner.log()
    (cron.folder / "secret-disk").touch()
    assert (cron.ended(job.id).result, job.info().attempt) == ("copied\n", 1)


def test_a_run_that_fails_as_its_requirement_goes_is_not_dead(cron):
    cron.write("LITEQUEUE_REQUIRES=test -e disk\n" + named("backup", "rm disk; test -e mended"))
    (cron.folder / "disk").touch()
    cron.start(patch=QUICK_ROUNDS)
    job = waiting_run(cron, "backup")
    for name in "mended", "disk":
        (cron.folder / name).touch()
    assert (cron.ended(job.id).state, job.info().attempt) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("command", "words"),
    [("no-such-hunter2", "could not find or run"), (f"{HOLD} # hunter2", "ended after 0.5 s")],
    ids=["missing", "hangs"],
)
def test_a_required_command_that_gives_no_answer_needs_attention(cron, command, words):
    cron.write(f"LITEQUEUE_REQUIRES={command}\n" + named("backup", "true"))
    runner = cron.start(
        patch="from litequeue.crontab import command as c; c.REQUIRES_TIMEOUT = 0.5"
    )
    waiting_run(cron, "backup")
    until(lambda: words in " ".join(terminal.run("status", cron.database).stdout.split()))
    status = terminal.run("status", cron.database, "--check")
    assert status.exit_code == 1
    assert "on threads as needed" in " ".join(status.stdout.split())
    assert "hunter2" not in status.stdout + runner.log()


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "restart"])
def test_a_waiting_run_follows_an_edit_of_its_requirement(cron, restart):
    entries = {name: named(name, f"touch {name}") for name in ("mended", "freed", "removed")}
    cron.write("LITEQUEUE_REQUIRES=false\n" + "".join(entries.values()))
    runner = cron.start()
    jobs = [waiting_run(cron, name) for name in entries]
    edited = f"{entries['freed']}LITEQUEUE_REQUIRES=true\n{entries['mended']}"
    if restart:
        cron.stop(runner)
        cron.write(edited)
        cron.start()
    else:
        cron.reload(runner, edited)
    assert [cron.ended(job.id).state for job in jobs] == ["succeeded", "succeeded", "cancelled"]
    assert not (cron.folder / "removed").exists()
    assert {name: each.last_job_id for name, each in cron.schedules().items()} == {
        "mended": jobs[0].id,
        "freed": jobs[1].id,
    }


def test_entries_that_name_one_limit_run_one_at_a_time_even_from_two_files(cron, database):
    cron.database = database
    cron.write("LITEQUEUE_LIMIT=disk\n" + named("a", HOLD), "d/one")
    cron.write(
        "LITEQUEUE_LIMIT=disk\n" + named("b", HOLD) + "LITEQUEUE_LIMIT=net\n" + named("c", "true"),
        "d/two",
    )
    cron.start(file="d")
    first = cron.lq.schedules.run_now("a")
    cron.pid()
    second = cron.lq.schedules.run_now("b")
    assert cron.run("c").state == "succeeded"
    assert second.info().state == "ready"
    assert [(each.name, each.running) for each in cron.lq.limits()] == [("disk", 1), ("net", 0)]
    cron.release()
    assert cron.ended(second.id).started_at >= cron.ended(first.id).finished_at


def test_an_entry_without_a_success_for_too_long_is_stale(cron):
    cron.set_clock("2020-01-01 12:30")  # By this process's clock, that is long ago.
    cron.write(named("other", "true") + "LITEQUEUE_STALE_AFTER=3d\n" + named("backup", "true"))
    cron.start()
    assert {name: each.stale for name, each in cron.schedules().items()} == {
        "other": False,
        "backup": True,
    }
    assert "backup is stale" in terminal.run("status", cron.database).stdout
