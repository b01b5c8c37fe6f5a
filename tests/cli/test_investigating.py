"""From a customer's name to the cause, and on to the repair."""

import logging
import os
import socket
import threading

from litequeue import JobLogHandler
from tests.api.helpers import execute
from tests.cli.terminal import as_json, dead_job, ok, refused, rows, run, task_of
from tests.support import WAIT, until

HERE = f"{socket.gethostname()}:{os.getpid()}"


def test_jobs_are_found_by_customer_grouped_by_error_and_retried_by_it(lq, database):
    @lq.task(name="send", retries=0)
    def send(to: str):
        raise (OSError if "acme" in to else KeyError)(f"no route to {to}\nmore")

    for to in ("ann@acme", "bob@acme", "eve@other"):
        send.enqueue(to)
    lq.run_due(raise_errors=False)
    assert [job["id"] for job in as_json("jobs", database, "--search", "ANN@")] == [1]
    assert as_json("jobs", database, "--finished-before", "2020-01-01") == []
    refusal = refused("jobs", database, "--finished-since", "1-2", code=2)
    assert "or a time such as 2026-01-06T12:00Z, not '1-2'." in refusal
    first = rows(ok("errors", database, "--finished-since", "1h"))[1]
    assert [*first[:3], first[-1]] == ["2", "send", "OSError", "no route to bob@acme"]
    assert [each["count"] for each in as_json("errors", database)] == [2, 1]
    assert ok("retry", database, "--error", "oserror") == "Retried 2 dead jobs.\n"
    assert ok("cancel", database, "--search", "bob") == "Cancelled 1 job.\n"
    assert ok("purge", database, "--state", "dead", "--yes") == "Deleted 1 dead job.\n"
    assert [job.state for job in lq.jobs()] == ["cancelled", "ready"]


def test_it_asks_before_it_cancels_jobs_that_were_not_selected(lq, database):
    dead = dead_job(lq)
    waiting = task_of(lq, "next").using(after=dead).enqueue()
    last = task_of(lq, "last").using(after=waiting).enqueue()
    asked = run("cancel", database, "--task", "next", input="n\n").stderr
    assert "Cancel 1 job? That also cancels 1 other job." in asked
    assert last.info().state == "scheduled"
    asked = run("purge", database, "default", "--state", "dead", input="y\n").stderr
    assert "Delete 1 dead job from default? That also cancels 2 other jobs." in asked
    assert last.info().state == "cancelled"


def test_purge_spares_a_job_that_dies_while_it_asks(lq, database, monkeypatch):
    late = task_of(lq, "late", OSError()).using(delay=3600).enqueue()
    dead_job(lq)
    monkeypatch.setattr(
        "click.confirm", lambda *_, **__: (late.retry(), lq.run_due(raise_errors=False))
    )
    assert "Deleted 1 dead job" in ok("purge", database, "default", "--state", "dead")
    assert late.info().state == "dead"


def test_a_job_behind_a_dead_one_says_so_and_fails_the_check(lq, database):
    later = task_of(lq, "later").using(delay=7300).enqueue()
    waiting = task_of(lq, "patient").using(after=later).enqueue()
    assert "It waits for job 1 (scheduled)." in ok("status", database, "--check")
    assert "can start in 2 h" in ok("show", database, later.id)
    dead = dead_job(lq)
    behind = task_of(lq, "behind").using(after=[waiting, dead]).enqueue()
    text = ok("show", database, behind.id)
    assert "It waits for jobs 3 (dead), 2 (scheduled). Retry or delete job 3." in text
    for _ in range(
        2
    ):  # It is found from the dead jobs while they are few, and else from the others.
        check = run("status", database, "--check")
        assert (check.exit_code, "1 job held back by dead job 3, send" in check.stdout) == (1, True)
        dead_job(lq, f"more {len(lq.jobs())}")
    kinds = [each["kind"] for each in as_json("status", database)["attention"]]
    assert kinds == ["dead", "behind_dead", "blocked"]


def test_a_dead_job_is_said_to_hold_back_the_whole_rest_of_its_sequence(lq, database):
    ordered = lq.task(lambda: 1 / 0, name="deliver", retries=0).using(sequence="s")
    head = ordered.enqueue()
    lq.run_due(raise_errors=False)
    for after in (None, head, None):
        ordered.using(after=after or ()).enqueue()
    assert "3 jobs held back by dead job 1, deliver" in ok("status", database)


def test_the_check_fails_while_no_worker_would_fire_a_schedule(lq, database):
    lq.schedules.add("digest", task_of(lq), 3600)
    check = run("status", database, "--check")
    assert (check.exit_code, "no live worker will fire: digest" in check.stdout) == (1, True)
    lq.start()
    until(lambda: run("status", database, "--check").exit_code == 0)


def test_show_has_the_worker_a_pending_cancel_the_children_and_the_end_of_the_log(lq, database):
    log, release = logging.Logger("app"), threading.Event()
    log.addHandler(JobLogHandler())

    @lq.task(name="hold", backoff=lambda failures: 0)
    def hold(tries: list[int]):
        if not job.info().history:
            raise OSError
        for number in range(30):
            log.info("line %d", number)
        release.wait(WAIT)

    job, child = hold.using(meta={"request": "r1"}).enqueue([]), task_of(lq).enqueue()
    execute(lq, f"UPDATE litequeue_jobs SET parent = {job.id} WHERE id = {child.id}")
    assert "No worker is alive" in ok("show", database, job.id)
    lq.start()
    try:
        until(lambda: len(job.logs()) == 30)
        job.cancel()
        text = ok("show", database, job.id)
    finally:
        release.set()
    assert "It has been asked to stop" in text
    assert f"Worker     {HERE}" in text
    assert 'Meta       request="r1"' in text
    assert rows(text.partition("Children\n")[2])[1][0] == str(child.id)
    assert ("line 29" in text, "line 19" in text, " logs " in text) == (True, False, True)
    assert job.info().history[0].worker == HERE
