import threading

import pytest

from litequeue import current_job
from litequeue.model.filters import Filters
from tests.cli.terminal import dead_job, ok, refused, run, task_of
from tests.support import WAIT, until


def states(*jobs):
    return [job.info().state for job in jobs]


def test_retry_goes_on_past_the_jobs_that_it_cannot_retry(lq, database):
    task = task_of(lq, "fine")
    done, dead = task.enqueue(), dead_job(lq)
    later = task.using(delay=3600).enqueue()
    blocked = task.using(after=later).enqueue()
    result = run("retry", database, 99, done.id, dead.id, dead.id, later.id, blocked.id)
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "Job 2 is due now.",
        "Job 3 is due now.",
        "Job 4 is due, but waits for another job.",
    ]
    missing, finished = result.stderr.splitlines()
    assert "no job 99" in missing
    assert "Job 1 is succeeded" in finished
    assert states(done, dead, later) == ["succeeded", "ready", "ready"]


@pytest.mark.parametrize(
    ("words", "revived"),
    [
        ("", "abc"),
        ("--queue emails", "ac"),
        ("--task b", "b"),
        ("--queue emails --namespace default", "a"),
    ],
)
def test_retry_dead_keeps_to_its_filters(lq, database, words, revived):
    dead_job(lq, "a", queue="emails")
    dead_job(lq, "b")
    dead_job(lq, "c", queue="emails", namespace="acme")
    assert f"Retried {len(revived)} dead job" in ok("retry", database, "--dead", *words.split())
    assert {job.task for job in lq.jobs(state="ready")} == set(revived)


def test_retry_with_filters_takes_dead_jobs_alone_unless_a_state_is_named(lq, database):
    task = task_of(lq, error=OSError())
    dead = task.enqueue()
    lq.run_due(raise_errors=False)
    cancelled, next_month = task.enqueue(), task.using(delay=30 * 86_400).enqueue()
    cancelled.cancel()
    result = run("retry", database, "--task", "send")
    assert (result.exit_code, result.stdout) == (0, "Retried 1 dead job.\n")
    assert "--state cancelled" in result.stderr
    assert states(dead, cancelled, next_month) == ["ready", "cancelled", "scheduled"]
    ok("retry", database, "--task", "send", "--state", "cancelled")
    assert states(cancelled, next_month) == ["ready", "scheduled"]
    task.using(after=cancelled).enqueue()
    assert ok("retry", database, "--state", "scheduled").splitlines() == [
        "Retried 1 scheduled job.",
        "That leaves 1 job that only other jobs can let start.",
    ]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("command", ["retry", "cancel", "purge"])
def test_an_unset_shell_variable_never_widens_a_filter(lq, database, command):
    dead, ready = dead_job(lq), task_of(lq, "other").enqueue()
    for name in Filters.__annotations__:
        option = "--" + name.replace("_", "-")
        assert option in refused(command, database, "--yes", "--before-id", 9, option, "", code=2)
    refused(command, database, "", "--yes", "--before-id", 9, code=2)
    assert states(dead, ready) == ["dead", "ready"]


def test_a_dead_job_whose_key_is_taken_is_reported(lq, database):
    job = dead_job(lq, key="k")
    task_of(lq, "twin").using(key="k").enqueue()
    result = run("retry", database, "--dead")
    assert result.exit_code == 1
    assert "1 job stayed dead" in result.stderr
    assert "'k'" in refused("retry", database, job.id)


@pytest.mark.parametrize(
    "words", ["retry", "retry 1 --dead", "retry 1 --queue q", "cancel", "purge q --state running"]
)
def test_an_unclear_request_is_wrong_use(words):
    command, *rest = words.split()
    assert f"`litequeue {command} --help`" in refused(command, "jobs.db", *rest, code=2)


def test_cancel_ends_a_waiting_job_and_refuses_a_finished_one(lq, database):
    dead, waiting = dead_job(lq), task_of(lq, "other").enqueue()
    for _ in range(2):
        assert ok("cancel", database, waiting.id) == "Job 2 is cancelled.\n"
    assert "has finished (dead)" in refused("cancel", database, dead.id)
    assert states(dead, waiting) == ["dead", "cancelled"]


def test_a_cancel_by_filter_does_not_call_a_running_job_cancelled(lq, database):
    began, release = threading.Event(), threading.Event()
    slow = lq.task(lambda: began.set() or release.wait(WAIT), name="slow")
    slow.enqueue(), slow.using(delay=3600).enqueue()
    lq.start()
    assert began.wait(WAIT)
    told = ok("cancel", database, "--task", "slow")
    release.set()
    assert told == "Cancelled 1 job. Asked 1 running job to stop.\n"


def test_cancel_asks_a_running_job_to_stop(lq, database):
    answers = []

    @lq.task
    def slow():
        answers.append(ok("cancel", database, current_job().id))
        current_job().sleep(60)

    job = slow.enqueue()
    lq.start()
    until(lambda: states(job) == ["cancelled"])
    assert answers == ["Job 1 was running, and has been asked to stop.\n"]


def test_a_paused_queue_runs_nothing_until_it_is_resumed(lq, database):
    task_of(lq, queue="emails").enqueue()
    assert run("pause", database, "emails").output.startswith("Paused emails.")
    assert lq.run_due() == 0
    assert ok("resume", database, "emails") == "Resumed emails, with 1 job ready.\n"
    assert ok("resume", database, "emails") == "Queue emails is not paused.\n"
    assert lq.run_due() == 1


def test_a_queue_that_was_never_used_gets_a_warning(lq, database):
    task_of(lq, queue="emails").using(namespace="acme").enqueue()
    assert "no job has used queue emials" in run("pause", database, "emials").stderr
    assert "Try --namespace acme" in run("resume", database, "emails").stderr
    assert run("pause", database, "emails", "--namespace", "acme").stderr == ""
    assert lq.queue("emails", namespace="acme").paused


@pytest.mark.parametrize(("answer", "code", "left"), [("y\n", 0, 0), ("\n", 1, 2), ("", 1, 2)])
def test_purge_asks_first(lq, database, answer, code, left):
    task = task_of(lq)
    task.enqueue()
    task.using(delay=60).enqueue()
    result = run("purge", database, "default", input=answer)
    assert "Delete 2 waiting jobs from default? [y/N]" in result.stderr
    assert (result.exit_code, len(lq.jobs())) == (code, left)


def test_purge_keeps_to_its_queue_state_and_task(lq, database):
    for name, queue in (("a", "emails"), ("b", "emails"), ("c", "other")):
        dead_job(lq, name, queue=queue)
    task_of(lq, "d", queue="emails").enqueue()
    text = ok("purge", database, "emails", "--state", "dead", "--task", "a", "--yes")
    assert text == "Deleted 1 dead job of a from emails.\n"
    ok("purge", database, "emails", "--yes")
    assert [job.task for job in lq.jobs()] == ["c", "b"]


def test_a_job_is_paused_and_resumed_by_its_id_and_says_why_it_waits(lq, database):
    later = task_of(lq).using(delay=3600)
    parent = lq.task(lambda: current_job().gather(current_job().spawn("it", later)), name="flow")
    job, dead = parent.enqueue(), dead_job(lq, "broken")
    follower = later.using(after=job, delay=None).enqueue()
    assert ok("pause", database, "--job", job.id) == "Job 1 is paused.\n"
    assert ok("pause", database, "--job", job.id) == "Job 1 is paused already.\n"
    assert "has finished (dead)" in refused("pause", database, "--job", dead.id)
    assert "either" in refused("pause", database, "default", "--job", 1, code=2)
    assert "either" in refused("resume", database, code=2)
    dead.delete()
    assert "It is paused, and does not run until" in ok("show", database, job.id)
    assert "It was paused with job 1" in ok("show", database, 3)
    assert "job 1 (paused). Resume job 1." in ok("show", database, follower.id)
    assert ok("jobs", database).count("paused") == 2
    status = ok("status", database, "--check")
    assert "2 paused jobs in default\n  Newest: " in status
    assert "Paused" in status.splitlines()[0]
    twice = ok("resume", database, "--job", job.id, "--job", follower.id)
    assert (twice, lq.stats().paused) == ("Job 1 is resumed.\nJob 4 is not paused.\n", 0)


def test_a_running_job_says_that_it_is_being_paused(lq, database):
    @lq.task
    def work() -> list[str]:
        return [ok("pause", database, "--job", 1), ok("show", database, 1)]

    job = work.enqueue()
    lq.start()
    answer, shown = job.result(30)
    assert answer == "Job 1 was running, and has been asked to stop.\n"
    assert "is paused once its handler has" in shown
