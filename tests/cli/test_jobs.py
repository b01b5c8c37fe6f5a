import threading
from dataclasses import fields
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from litequeue import Backoff, JobInfo, current_job
from tests.cli.terminal import as_json, dead_job, ok, on_terminal, refused, rows, run, task_of
from tests.cold import WINDOWS
from tests.support import until


def test_rows_are_newest_first_with_an_error_or_the_arguments(lq, database):
    dead_job(lq, queue="emails")
    task_of(lq, "greet").using(delay=9000, namespace="acme").enqueue("Zoë")
    header, waiting, dead = rows(ok("jobs", database))
    assert header == ["ID", "State", "Task", "Queue", "When", "Details"]
    assert waiting == ["2", "scheduled", "greet", "acme/default", "in 2 h", 'to="Zoë"']
    assert [*dead[:4], dead[5]] == ["1", "dead", "send", "emails", "OSError: no route"]


def test_a_run_is_known_by_its_schedule_in_the_log_the_list_and_the_status(lq, database, caplog):
    lq.schedules.add("nightly", task_of(lq, error=OSError("no route")), 3600)
    lq.schedules.run_now("nightly")
    lq.run_due(raise_errors=False)
    for text in (caplog.text, ok("jobs", database), ok("status", database)):
        assert "send for nightly" in text


def test_long_details_are_cut_to_fit_a_terminal(lq, database):
    dead_job(lq, "shop.mail.send_receipt", OSError("x" * 5000))
    _, line = on_terminal("jobs", database).splitlines()
    assert len(line) == 80 or (WINDOWS and len(line) == 79)  # Old consoles wrap in the last.
    assert "shop.mail.send_receipt" in line
    assert line.endswith("xx…")


def test_each_filter_narrows_the_list(lq, database):
    dead_job(lq, queue="emails")
    other = task_of(lq, "other")
    other.using(key="k", meta={"user": 7, "by": "ann"}).enqueue()
    other.using(namespace="acme", priority=1, meta={"user": "7"}).enqueue()
    for words, ids in {
        "--state DEAD": [1],
        "--queue emails": [1],
        "--task other": [3, 2],
        "--namespace acme": [3],
        "--key k": [2],
        "--state dead --state ready --task send --task other": [3, 2, 1],
        "--queue emails --queue none": [1],
        "--meta user=7 --meta by=ann": [2],
        '--meta user="7"': [3],
        "--order oldest --offset 1": [2, 3],
        "--order next --limit 1": [3],
        "--limit 1 --before-id 3": [2],
        "--since 24h": [3, 2, 1],
    }.items():
        assert [job["id"] for job in as_json("jobs", database, *words.split())] == ids
    assert ok("jobs", database, "--queue", "nothing") == "0 jobs match.\n"
    assert "State" not in ok("jobs", database, "--state", "dead")
    assert run("jobs", database, "--limit", 2).stderr == "For older jobs, add --before-id 2.\n"


@pytest.mark.only("sqlite")
def test_since_leaves_out_older_jobs(lq, database):
    task = task_of(lq)
    with freeze_time(datetime.now(UTC) - timedelta(hours=25)):
        task.enqueue()
    task.enqueue()
    assert [job["id"] for job in as_json("jobs", database, "--since", "24h")] == [2]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--state", "failed"),
        ("--since", "yesterday"),
        ("--since", "999999d"),
        ("--limit", "0"),
        ("--limit", "ten"),
        ("--before-id", "9" * 5000),
        ("--queue", ""),
        ("--task", "\udcff"),
        ("--key", "k" * 501),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_bad_filter_is_wrong_use(option, value):
    assert option in refused("jobs", "jobs.db", option, value, code=2)


def test_json_is_job_info_with_times_in_utc(lq, database):
    job = dead_job(lq)
    [listed] = as_json("jobs", database)
    assert listed == as_json("show", database, job.id)
    assert list(listed) == [field.name for field in fields(JobInfo)]
    assert listed["enqueued_at"] == job.info().enqueued_at.astimezone(UTC).isoformat()
    assert listed["history"][0]["error"]["message"] == "no route"


def test_show_gives_every_attempt_and_the_last_traceback(lq, database):
    @lq.task(retries=1, backoff=Backoff(first=0), priority=5)
    def send(to: str, copies: int):
        current_job().step("render", int)
        raise OSError(f"try {current_job().attempt}")

    send.using(key="k", namespace="acme").enqueue("ann", 2)
    lq.run_due(raise_errors=False)
    text = ok("show", database, 1)
    for row in (["Namespace", "acme"], ["Priority", "5"], ["Key", "k"], ["Steps", "render"]):
        assert row in rows(text)
    assert 'Arguments  to="ann"\n           copies=2\n' in text
    attempts = [row[-1] for row in rows(text) if "failed" in row]
    assert attempts == ["OSError: try 1", "OSError: try 2"]
    assert text.count("Traceback") == 1
    assert "\nOSError: try 2\n\nTo run it again now:\n  $ litequeue retry " in text


@pytest.mark.parametrize(
    ("result", "shown"), [("one\ntwo\n", "one\n           two"), ({"a": 0}, '{"a": 0}'), (0, "0")]
)
def test_show_gives_the_result(lq, database, result, shown):
    lq.task(lambda: result, name="t").enqueue()
    lq.run_due()
    assert ok("show", database, 1).endswith(f"Result     {shown}\n")


def test_show_gives_the_reason_for_a_job_that_never_ran(lq, database):
    job = task_of(lq).enqueue()
    job.cancel()
    assert job.info().error.message in ok("show", database, job.id)


def test_a_running_job_shows_its_progress(lq, database):
    release = threading.Event()

    @lq.task
    def upload():
        current_job().progress(1500, 2000, "sending")
        release.wait(60)

    job = upload.enqueue()
    lq.start()
    until(lambda: job.info().progress)
    listed, shown = ok("jobs", database), ok("show", database, job.id)
    release.set()
    assert rows(listed)[1][-1] == "1,500 of 2,000: sending"
    assert ["Progress", "1,500 of 2,000: sending"] in rows(shown)


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (lambda: ValueError("a\udcffb\0c"), r"ValueError: a\udcffb\x00c"),
        (lambda: ValueError("x" * 10**7), "characters cut"),
        (Unspeakable, "Unspeakable: <the error's __str__ raised>"),
    ],
    ids=["surrogate", "huge", "unspeakable"],
)
def test_show_prints_an_odd_error(lq, database, error, shown):
    text = on_terminal("show", database, dead_job(lq, error=error()).id)
    assert shown in text
    assert len(text) < 100_000


def test_an_unknown_id_fails_and_a_malformed_one_is_wrong_use(lq, database):
    assert "There is no job 7" in refused("show", database, 7)
    for word in ("seven", "1.5", 2**63):
        assert "not a job's id" in refused("show", database, word, code=2)
