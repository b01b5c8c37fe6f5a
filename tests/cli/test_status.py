import asyncio
import json
import os
import shlex
import signal
import sys
import threading
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from litequeue import Backoff, LiteQueue, current_job
from litequeue.worker import test_signals
from tests.api.helpers import execute
from tests.cli.terminal import (
    LITEQUEUE,
    TERMINAL,
    as_json,
    dead_job,
    ok,
    on_terminal,
    rows,
    task_of,
)
from tests.cold import WINDOWS, Process
from tests.support import WAIT, until


def follow(text, command, database):
    """Runs the command that `status` suggests, as if it had been pasted."""
    [line] = [line for line in text.splitlines() if f"$ litequeue {command} " in line]
    return ok(*(database if word == "DB" else word for word in shlex.split(line)[2:]))


def test_it_counts_each_queue_and_all_of_them(lq, database):
    dead_job(lq, queue="emails")
    task_of(lq, "later").using(delay=60, namespace="acme").enqueue()
    assert rows(ok("status", database))[:4] == [
        ["Queue", "Scheduled", "Ready", "Running", "Succeeded", "Dead", "Cancelled", "Oldest"],
        ["acme/default", *"100000", "-"],
        ["emails", *"000010", "-"],
        ["Total", *"100010", "-"],
    ]
    report = as_json("status", database)
    assert report["totals"] == asdict(lq.stats())
    assert list(report) == ["totals", "queues", "tasks", "holdups", "workers", "attention"]


def test_a_job_that_fell_due_with_no_worker_up_is_ready_with_its_age(lq, database):
    task_of(lq).using(at=datetime.now(UTC) + timedelta(seconds=0.2)).enqueue()
    until(lambda: as_json("status", database)["totals"]["ready"])
    assert as_json("status", database)["totals"]["oldest_ready_age"] >= 0
    assert "1 job waiting in default: send\n  No worker is alive." in ok("status", database)


@pytest.mark.only("sqlite")
def test_ages_and_overdue_schedules_show_after_hours_without_a_worker(lq, database):
    with freeze_time(datetime.now(UTC) - timedelta(hours=4, minutes=30)):
        task_of(lq).using(delay=3600).enqueue()
        lq.schedules.add("digest", task_of(lq, "digest"), 600)
    text = ok("status", database)
    assert rows(text)[1] == ["default", *"010000", "3 h"]
    assert "1 schedule overdue: digest" in text
    assert "4 h ago" in follow(text, "schedules", database)


def test_the_suggested_commands_repair_stopped_emails(lq, database):
    where = {"queue": "bulk mail", "namespace": "acme"}
    job = dead_job(lq, error=ConnectionError("smtp is down\nsecond line"), **where)
    bystander = dead_job(lq, "other", queue="uploads")
    task_of(lq, "digest").using(**where).enqueue()
    lq.schedules.add("weekly", task_of(lq, "weekly"), 3600)
    lq.schedules.pause("weekly")
    lq.queue("bulk mail", namespace="acme").pause()
    text = on_terminal("status", database)
    assert all(len(line) <= 80 or "$ litequeue" in line for line in text.splitlines())
    assert "1 job waiting in acme/bulk mail: digest\n  The queue is paused." in text
    assert "ConnectionError: smtp is down\n" in text
    emails = text.partition("1 dead job in uploads")[0]
    assert "Traceback" in follow(emails, "show", database)
    follow(emails, "retry", database)
    follow(text, "resume", database)
    follow(text, "schedules", database)
    assert (job.info().state, bystander.info().state) == ("ready", "dead")
    assert "paused" not in ok("status", database)


def test_a_url_is_not_repeated_in_a_suggestion(tmp_path):
    with LiteQueue(url := f"sqlite:///{tmp_path}/jobs.db") as lq:
        dead_job(lq)
    assert "$ litequeue show DB 1" in ok("status", url)


def test_jobs_between_retries_are_pointed_out_and_delayed_ones_are_not(lq, database):
    task = task_of(lq, error=OSError("no route"), retries=3, backoff=Backoff(first=200))
    task.using(delay=3600).enqueue()
    failed = task.enqueue()
    lq.run_due(raise_errors=False)
    text = ok("status", database)
    assert "1 job in default failed, and will be retried" in text
    assert "OSError: no route" in text
    failed.cancel()
    assert "retried" not in ok("status", database)


def test_many_queues_with_one_fault_do_not_fill_the_screen(lq, database):
    tasks = [task_of(lq, f"t{n}") for n in range(5)]
    with lq.batch() as batch:
        for n in range(8):
            for task in tasks:
                batch.add(task.using(queue=f"q{n}"))
    text = ok("status", database)
    assert text.count("5 jobs waiting in ") == text.count(" and 2 more") == 5
    assert "And 3 more like these" in text
    assert len(as_json("status", database)["holdups"]) == 40


def test_a_renamed_task_waits_visibly_until_an_alias_names_it(make_lq, database):
    job = task_of(make_lq(), "old").enqueue()
    before, renamed = job.info(), make_lq()
    task_of(renamed, "new")
    renamed.start(threads=2)
    text = ok("status", database)
    assert "1 job waiting in default: old\n  No worker has this task." in text
    assert f"pid {os.getpid()}" in text
    assert "all queues, on 2 threads" in text
    assert rows(ok("jobs", database))[1][:3] == ["1", "ready", "old"]
    assert job.info() == before
    repaired = make_lq()
    task_of(repaired, "new", aliases=["old"])
    repaired.start()
    assert job.result(timeout=30) == "ann"


@pytest.mark.parametrize(
    ("options", "start", "reason"),
    [
        ({}, {"threads": 1}, "1 job waiting for a free thread"),
        ({"concurrency": 1}, {"threads": 2}, "concurrency or rate limit"),
        ({"queue": "emails"}, {"queues": ["uploads"]}, "No live worker serves this queue"),
    ],
)
def test_it_says_why_a_job_waits_beside_a_live_worker(lq, database, options, start, reason):
    release = threading.Event()
    hold = lq.task(lambda: release.wait(60), name="hold", **options)
    hold.enqueue()
    hold.enqueue()
    lq.start(**start)
    try:
        until(lambda: reason in ok("status", database))
    finally:
        release.set()


@pytest.mark.parametrize("limit", [{"concurrency": 100}, {"rate_limit": "100/s"}])
@pytest.mark.parametrize("limit_key", [None, "ann"])
def test_a_limit_with_room_is_not_blamed_for_busy_threads(lq, database, limit, limit_key):
    hog = lq.task(sleep_until_stopped, name="hold").enqueue()
    limited = task_of(lq, **limit).using(limit_key=limit_key)
    lq.start(threads=1)
    try:
        until(lambda: hog.info().state == "running")
        job = limited.enqueue()
        status, shown = ok("status", database), ok("show", database, job.id)
        assert "1 job waiting for a free thread" in status and "Every thread is busy" in shown
        assert "rate limit" not in status + shown
    finally:
        lq.stop(interrupt=True)


def test_a_limit_that_is_reached_is_named_as_more_threads_would_not_help(lq, database):
    hold = lq.task(sleep_until_stopped, name="hold", concurrency=1)
    first, _ = hold.enqueue(), hold.enqueue()
    lq.start(threads=1)
    try:
        until(lambda: first.info().state == "running")
        assert [each["cause"] for each in as_json("status", database)["holdups"]] == ["limit"]
    finally:
        lq.stop(interrupt=True)


@pytest.mark.parametrize(
    ("crashes", "waiting", "words"),
    [
        ((2, 3, 0), 1, "a worker runs one suspect at a time. Job 1 has that turn."),
        ((4, 0, 0), 2, "Job 1 runs alone, as it has met 4 crashes."),
        ((0, 4, 0), 2, "Job 2 must run alone, as it has met 4 crashes."),
    ],
)
def test_it_names_the_throttle_on_jobs_that_crashed_before(lq, database, crashes, waiting, words):
    hold = lq.task(sleep_until_stopped, name="hold")
    jobs = [hold.enqueue() for _ in crashes]
    for job, number in zip(jobs, crashes, strict=True):
        execute(lq, f"UPDATE litequeue_jobs SET crashes = {number} WHERE id = {job.id}")
    lq.start(threads=4)
    try:
        until(lambda: lq.stats().ready == waiting)
        [holdup] = as_json("status", database)["holdups"]
        assert (holdup["cause"], holdup["ready"]) == ("crashes", waiting)
        assert words in " ".join(ok("status", database).split())
        assert words in " ".join(ok("show", database, lq.jobs(state="ready")[0].id).split())
    finally:
        lq.stop(interrupt=True)


def test_an_idle_worker_without_the_task_does_not_hide_that_threads_are_busy(make_lq, database):
    busy, idle, release = make_lq(), make_lq(), threading.Event()
    hold = busy.task(lambda: release.wait(60), name="hold")
    first, second = hold.enqueue(), hold.enqueue()
    task_of(idle, "other")
    idle.start()
    busy.start(threads=1)
    try:
        until(lambda: first.info().state == "running")
        assert "1 job waiting for a free thread" in ok("status", database)
        assert "Every thread is busy" in ok("show", database, second.id)
    finally:
        release.set()


def sleep_until_stopped():
    current_job().sleep(60)


async def asleep_until_stopped():
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("function", "option", "slot"),
    [
        (sleep_until_stopped, "processes", "child process"),
        (asleep_until_stopped, "coroutines", "coroutine slot"),
    ],
)
def test_it_names_the_slots_that_are_full(lq, database, function, option, slot):
    hold = lq.task(function, name="hold", process=option == "processes")
    first, second = hold.enqueue(), hold.enqueue()
    lq.start(threads=4, **{option: 1})
    try:
        until(lambda: first.info().state == "running")
        assert f"1 job waiting for a free {slot}" in ok("status", database)
        said = " ".join(ok("show", database, second.id).split())
        assert f"Every {slot} is busy. Look for stuck jobs, or add {option} or workers." in said
    finally:
        lq.stop(interrupt=True)


def test_running_coroutines_do_not_count_as_busy_threads(lq, database):
    held = lq.task(asleep_until_stopped, name="hold").enqueue()
    plain = task_of(lq, "plain")
    lq.start(threads=1, coroutines=5)
    until(lambda: held.info().state == "running")
    paused, resume = threading.Event(), threading.Event()
    try:
        with test_signals.round_ended.connected(lambda loop: (paused.set(), resume.wait(WAIT))):
            assert paused.wait(WAIT)
            assert "starts when a worker gets to it" in ok("show", database, plain.enqueue().id)
    finally:
        resume.set()
        lq.stop(interrupt=True)


def test_a_stopping_workers_free_threads_explain_nothing_away(make_lq, database):
    leaving, staying, release = make_lq(), make_lq(), threading.Event()
    began = threading.Event()

    @leaving.task(name="hold")
    def hold():
        began.set()
        release.wait(60)

    staying.task(lambda: release.wait(60), name="hold")
    hold.enqueue()
    leaving.start(threads=4)
    try:
        assert began.wait(WAIT)
        assert not leaving.stop(timeout=0)
        second, third = hold.enqueue(), hold.enqueue()
        until(lambda: "that has this task is stopping" in ok("show", database, third.id))
        staying.start(threads=1)
        until(lambda: second.info().state == "running")
        assert "Every thread is busy" in ok("show", database, third.id)
    finally:
        release.set()


def test_a_worker_of_one_namespace_is_not_said_to_serve_all_queues(make_lq, database):
    make_lq(namespace="acme").start(threads=2)
    assert "all queues in namespace acme, on 2 threads" in ok("status", database)


def test_jobs_of_a_killed_worker_are_explained(app, database):
    app.write("lq = LiteQueue(DATABASE)\ndie = lq.task(lambda: os._exit(1), name='die')")
    app.spawn("die.enqueue(); lq.run()").wait()
    until(lambda: "1 job left running by a worker that has died" in ok("status", database))


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(
            "terminal", marks=pytest.mark.unix("Only there can a file pass for a terminal.")
        ),
        "pipe",
        "json",
    ],
)
def test_watch_follows_changes_until_ctrl_c(lq, database, tmp_path, mode):
    screen = tmp_path / "screen"
    with screen.open("w") as file:
        process = Process(
            [
                sys.executable,
                LITEQUEUE,
                "status",
                database,
                "--watch",
                *(["--json"] if mode == "json" else []),
            ],
            stdout=file,
            stderr=file,
            env=os.environ | (TERMINAL if mode == "terminal" else {}),
            preexec_fn=None if WINDOWS else lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        until(lambda: "total" in screen.read_text("latin-1").lower())
        task_of(lq, queue="emails").enqueue()
        until(lambda: "emails" in screen.read_text("latin-1"))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    finally:
        process.kill()
    text = screen.read_text("latin-1")
    assert "Traceback" not in text
    assert ("\x1b[2K" in text) == (mode == "terminal")
    if mode == "json":
        assert json.JSONDecoder().raw_decode(text)[0]["totals"]["ready"] == 0


def test_show_says_that_a_job_waits_for_a_newer_worker(make_lq, database):
    old = make_lq()
    old.task(lambda order: None, name="ship")
    old.start()
    job = make_lq().task(lambda order, express: None, name="ship").enqueue("a", True)
    until(lambda: job.info().error)
    said = " ".join(ok("show", database, job.id).split())
    assert "waits for a newer worker" in said
    assert "starts when a worker gets to it" not in said


def test_show_says_that_a_job_waits_to_run_alone(lq, database):
    lq.task(sleep_until_stopped, name="hold").enqueue()
    task = task_of(lq, "suspect")
    lq.start(threads=2)
    try:
        until(lambda: lq.stats().running)
        lq.queue("default").pause()
        job = task.enqueue()
        execute(lq, f"UPDATE litequeue_jobs SET crashes = 4 WHERE id = {job.id}")
        lq.queue("default").resume()
        assert "after 4 crashes it runs alone" in " ".join(ok("show", database, job.id).split())
    finally:
        lq.stop(interrupt=True)
