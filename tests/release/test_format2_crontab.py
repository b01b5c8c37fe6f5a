"""A crontab's entries keep their history and position, under names that hold no argument."""

import json
import sqlite3
from contextlib import closing

import msgspec
import psycopg
import pytest

from litequeue import ErrorInfo, LiteQueue
from litequeue.crontab.parse import parse_crontab
from litequeue.crontab.runs import crontab_run, failure
from litequeue.model.crontabs import spare_name
from tests.crontab.conftest import cron  # noqa: F401
from tests.release import samples
from tests.release.format2_crontab import CRONTAB, FILE
from tests.support import until

NAMES = {entry.name for entry in parse_crontab(CRONTAB).entries if entry.schedule != "@reboot"}
AS_IF_IN_ITS_OLD_PLACE = f"""
    from litequeue.crontab import places
    places.label = lambda _, label=places.label: label({FILE!r})
"""


@pytest.fixture
def sample(tmp_path):
    return samples.restore("format2_crontab", tmp_path / "cron.db")


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def test_each_entry_has_its_runs_and_its_position_under_todays_name(sample):
    positions = "SELECT anchor, position, next_at, last_job FROM litequeue_schedules ORDER BY 4"
    before = sql(sample, positions)
    with LiteQueue(sample) as lq:
        runs = {
            each.name: [job.state for job in reversed(lq.jobs(schedule=each.name))]
            for each in lq.schedules.list()
        }
    assert sql(sample, positions) == before
    assert set(runs) == NAMES
    assert runs.pop("backup") == ["dead", "succeeded", "ready"]
    assert sorted(runs.values()) == [
        ["dead", "dead", "ready"],
        *[["succeeded", "succeeded", "ready"]] * 4,
    ]


def test_failed_runs_and_their_attempts_gain_their_exit_status(sample):
    with LiteQueue(sample) as lq:
        dead = lq.jobs(state="dead")
    assert sorted(crontab_run(job).summary[:6] for job in dead) == ["exit 1", "exit 3", "exit 3"]
    for job in dead:
        assert job.error.message.startswith(
            f"The command exited with status {failure(job.error).exit_status}."
        )
        assert [failure(attempt.error) for attempt in job.history] == [failure(job.error)]


@pytest.mark.parametrize(
    ("task", "ending", "status"),
    [
        ("crontab.tab-0123abcd", "exited with status 127", 127),
        ("crontab.tab-0123abcd", "was killed by signal 9 (Killed)", None),
        ("app.task", "exited with status 1", None),
    ],
)
def test_only_a_command_that_exited_gains_a_status(database, task, ending, status):
    samples.restore("format2", database)
    message = f"The command {ending}.\né exited with status 2."
    error = msgspec.json.encode({"type": "CommandFailed", "message": message}).decode()
    connect = psycopg.connect if "://" in database else sqlite3.connect
    with closing(connect(database)) as connection:
        connection.execute(f"UPDATE litequeue_jobs SET error = '{error}' WHERE id = 12")
        connection.execute(
            f"UPDATE litequeue_lanes SET task = '{task}' "
            "WHERE id = (SELECT lane FROM litequeue_jobs WHERE id = 12)"
        )
        connection.commit()
    with LiteQueue(database) as lq:
        error = lq.job(12).info().error
    assert (error, failure(error).exit_status) == (ErrorInfo("CommandFailed", message), status)


def test_no_old_name_is_left_in_a_job_or_a_schedule(sample):
    def old_names():
        texts = sql(
            sample,
            "SELECT coalesce(schedule, '') || arguments FROM litequeue_jobs UNION ALL "
            "SELECT arguments FROM litequeue_payloads UNION ALL "
            "SELECT name || job FROM litequeue_schedules",
        )
        old = ("echo-fetched", "echo-booted", "echo-reported", "sh-no-exit")
        return {name for name in old for (text,) in texts if name in text}

    assert len(old_names()) == 4
    LiteQueue(sample).close()
    assert old_names() == set()


def test_todays_runner_finds_its_entries_and_runs_what_waited(cron, sample):  # noqa: F811
    with LiteQueue(sample) as lq:
        waiting = [job.id for job in lq.jobs(state="ready")]
        before = {each.name: each.last_job_id for each in lq.schedules.list()}
        cron.set_clock(f"{lq.jobs()[0].enqueued_at:%Y-%m-%d %H:%M:%S.%f}")
    cron.write(CRONTAB)
    cron.start(patch=AS_IF_IN_ITS_OLD_PLACE)
    ended = [cron.ended(each) for each in waiting]
    assert sorted(job.state for job in ended) == ["dead"] * 2 + ["succeeded"] * 4
    assert {each.name: each.last_job_id for each in cron.schedules().values()} == before


@pytest.mark.parametrize("variable", ["REQUIRES=true", "LIMIT=disk", "STALE_AFTER=400d"])
def test_entries_keep_their_history_and_position_under_a_new_variable(cron, sample, variable):  # noqa: F811
    positions = "SELECT anchor, position, next_at, last_job FROM litequeue_schedules ORDER BY 4"
    before = sql(sample, positions)
    with LiteQueue(sample) as lq:
        waiting = [job.id for job in lq.jobs(state="ready")]
        cron.set_clock(f"{lq.jobs()[0].enqueued_at:%Y-%m-%d %H:%M:%S.%f}")
    cron.write(f"LITEQUEUE_{variable}\n{CRONTAB}")
    cron.start(patch=AS_IF_IN_ITS_OLD_PLACE)
    assert sorted(cron.ended(each).state for each in waiting) == ["dead"] * 2 + ["succeeded"] * 4
    assert (set(cron.schedules()), sql(sample, positions)) == (NAMES, before)
    cron.run("backup")
    assert len(cron.lq.jobs(schedule="backup")) == 4


def test_a_waiting_mail_goes_out_as_it_was_and_shows_no_address(cron, sample):  # noqa: F811
    [(task,)] = sql(sample, "SELECT DISTINCT task FROM litequeue_schedules")
    [(old,)] = sql(sample, "SELECT name FROM litequeue_schedules WHERE name LIKE 'echo-rep%'")
    mail = {
        "name": f"{old} mail",
        "text": f"{cron.sendmail} -i -t -f bob@example.com",
        "stdin": f"From: bob@example.com\nTo: ann@example.com\nX-Litequeue-Entry: {old}\n\nHi\n",
        "user": None,
        "env": {"MAILTO": "ann@example.com", "MAILFROM": "bob@example.com"},
    }
    sql(
        sample,
        "INSERT INTO litequeue_lanes VALUES (99, 'default', 'crontab', ?, 0)",
        f"{task}.mail",
    )
    insert = "INSERT INTO litequeue_jobs (lane, stage, due_at, enqueued_at, arguments) VALUES "
    sql(sample, insert + "(99, 0, 0, 0, ?)", json.dumps({"command": mail}))
    sql(sample, insert + "(99, 5, 0, 0, 'damaged')")
    sql(sample, "INSERT INTO litequeue_counters VALUES (99, 0, 0, 1), (99, 5, 0, 1)")
    cron.write(CRONTAB)
    cron.start(patch=AS_IF_IN_ITS_OLD_PLACE)
    [sent] = until(lambda: list(cron.folder.glob("*.eml")))
    assert sent.read_text() == mail["stdin"].replace("echo-reported", "echo")
    assert cron.lines("mail-arguments") == ["-i", "-t", "-f", "bob@example.com"]
    assert "example.com" not in repr(cron.lq.jobs())


@pytest.mark.parametrize("taken", ["the old name", "the new name"])
def test_an_entry_whose_name_is_taken_keeps_its_runs_under_its_spare_name(sample, taken):
    query = "SELECT name, task FROM litequeue_schedules WHERE name LIKE 'echo-rep%'"
    [(old, task)] = sql(sample, query)
    new = old.replace("echo-reported", "echo")
    if taken == "the old name":
        for table, column in ("schedules", "name"), ("jobs", "schedule"):
            rename = f"UPDATE litequeue_{table} SET {column} = ? WHERE {column} = ?"
            sql(sample, rename, spare_name(task, old), old)
    else:
        sql(
            sample,
            "UPDATE litequeue_schedules SET name = ?, task = 'app' WHERE name = 'backup'",
            new,
        )
    with LiteQueue(sample) as lq:
        assert spare_name(task, new) in [each.name for each in lq.schedules.list()]
        assert len(lq.jobs(schedule=spare_name(task, new))) == 3
