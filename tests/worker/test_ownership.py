"""A job stays with its living owner, and only that owner records its outcome."""

import os
import shutil
import threading
import time

import pytest

from litequeue import DatabaseUnavailable, Snooze, current_job
from litequeue.store import workers
from tests.cli.terminal import ok
from tests.cold import resume
from tests.support import WAIT, until
from tests.worker.helpers import db_of, freeze, kill, let_beat, outcomes, reaches

OWNER = """
    import logging

    logging.basicConfig(filename=HERE / "log")
    lq = LiteQueue(DATABASE, stall_timeout={stall_timeout})

    @lq.task(name="work")
    def work():
        note("started")
        wait_for("go")
        return "first"
"""


def test_a_job_that_outlasts_the_stall_timeout_starts_once(app, make_lq):
    app.write(OWNER.format(stall_timeout=2))
    app.spawn("work.enqueue(); lq.start(); time.sleep(600)")
    until(lambda: app.ledger("started"))
    other = make_lq(stall_timeout=2)
    other.task(lambda: "second", name="work")
    other.start()

    let_beat(other, 6)
    app.raise_flag("go")

    job = other.job(other.jobs()[0].id)
    assert job.result(WAIT) == "first"
    assert job.info().attempt == 1


def test_a_turn_is_a_sign_of_life_when_heartbeats_lose_the_race_for_the_lock(
    make_lq, release, monkeypatch
):
    lq, missed = make_lq(stall_timeout=1), threading.Event()
    short = lq.task(lambda: None, name="short")
    job = lq.task(lambda: release.wait(), name="long").enqueue()
    lq.start()
    reaches(job, "running")

    def lose_the_race(*_):
        missed.set()
        raise DatabaseUnavailable("The database is locked.")

    monkeypatch.setattr(workers, "beat", lose_the_race)
    assert missed.wait(WAIT)
    [before] = lq._shared.db.read(workers.pulses)
    short.enqueue().result(WAIT)

    [after] = lq._shared.db.read(workers.pulses)
    assert after.beat > before.beat


def test_a_frozen_owner_loses_its_job_and_its_late_result_is_refused(app, lq):
    app.write(OWNER.format(stall_timeout=1))
    owner = app.spawn("work.enqueue(); lq.start(); assert lq.wait_idle(60)")
    until(lambda: app.ledger("started"))
    freeze(lq, owner)
    lq.task(lambda: "second", name="work")
    lq.start()
    job = lq.job(lq.jobs()[0].id)
    assert job.result(WAIT) == "second"

    app.raise_flag("go")
    resume(owner)

    assert owner.wait(WAIT) == 0
    assert "refused" in (app.folder / "log").read_text()
    assert job.result(0) == "second"
    assert outcomes(job) == ["crashed"]
    assert lq.stats().total_succeeded == 1


@pytest.fixture
def coveted(make_lq, release):
    """A running job, and a second worker that would take it over."""
    owner, other = make_lq(stall_timeout=2), make_lq(stall_timeout=2)
    job = owner.task(lambda: release.wait() and "first", name="work").enqueue()
    other.task(lambda: "second", name="work")
    owner.start()
    reaches(job, "running")
    other.start()
    return job, other


def test_a_jump_of_the_wall_clock_takes_no_job_from_its_owner(coveted, monkeypatch, release):
    job, other = coveted

    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + 8 * 3600 * 10**9)
    let_beat(other, 2)
    assert other.wait_idle(WAIT)
    release.set()

    assert job.result(WAIT) == "first"
    assert job.info().attempt == 1


@pytest.mark.only("sqlite")
@pytest.mark.unix("Windows does not delete a file that is open.")
def test_deleting_the_folder_of_locks_takes_no_job_from_its_owner(coveted, database, release):
    job, other = coveted
    assert other.wait_idle(WAIT)

    shutil.rmtree(f"{database}-workers", ignore_errors=True)  # It may be refilled meanwhile.
    let_beat(other, 4)
    release.set()

    assert job.result(WAIT) == "first"
    assert job.info().attempt == 1


@pytest.mark.parametrize("ignored", ["timeout", "stop"])
def test_no_other_worker_starts_a_job_until_its_stubborn_thread_returns(make_lq, release, ignored):
    owner, other = make_lq(), make_lq()
    started = threading.Event()

    @owner.task(name="work", timeout=0.05 if ignored == "timeout" else None, backoff=lambda _: 0)
    def work():
        started.set()
        release.wait()
        current_job().raise_if_interrupted()

    other.task(lambda: release.is_set(), name="work")
    job = work.enqueue()
    owner.start()
    assert started.wait(WAIT)
    if ignored == "timeout":
        until(lambda: outcomes(job) == ["timed_out"])
    assert not owner.stop(timeout=0.05)
    owner.close()
    job = other.job(job.id)

    other.start()
    assert other.wait_idle(WAIT)
    assert job.info().attempt == 1
    release.set()

    assert job.result(WAIT) is True
    assert outcomes(job) == ["timed_out" if ignored == "timeout" else "interrupted"]


@pytest.mark.parametrize("error", [ValueError("no"), Snooze(0)], ids=["raises", "snoozes"])
def test_a_cancelled_job_that_does_not_return_ends_cancelled_and_frees_its_key(lq, release, error):
    runs = []

    @lq.task(backoff=lambda _: 0)
    def work():
        runs.append(None)
        release.wait()
        raise error

    job = work.using(key="k").enqueue()
    lq.start()
    until(lambda: runs)
    assert job.cancel()
    release.set()

    assert lq.wait_idle(WAIT)
    assert (job.info().state, len(runs)) == ("cancelled", 1)
    assert work.using(key="k", delay=3600).enqueue().id != job.id


def test_threads_that_ignore_their_timeout_are_replaced_by_at_most_as_many_spares(lq, release):
    def job_threads():
        return {thread for thread in threading.enumerate() if thread.name == "litequeue-job"}

    started, before = [], job_threads()

    @lq.task(timeout=0.02, retries=0)
    def stubborn():
        started.append(None)
        release.wait()
        return "late"

    jobs = [stubborn.enqueue() for _ in range(4)]
    behind = lq.task(lambda: "done", name="behind").enqueue()
    lq.start(threads=2)

    until(lambda: lq.stats().dead == 4)
    assert lq.wait_idle(WAIT)
    assert (len(started), behind.info().state) == (4, "ready")
    release.set()

    assert behind.result(WAIT) == "done"
    assert lq.wait_idle(WAIT)
    assert [(job.info().state, job.info().result) for job in jobs] == [("dead", None)] * 4
    until(lambda: len(job_threads() - before) <= 2)


KEEPER = """
    import ctypes
    from litequeue.worker.dispatch import heartbeat

    heartbeat.FROZEN_AFTER = 500_000
    lq = LiteQueue(DATABASE)

    @lq.task(name="work", concurrency=1)
    def work():
        note("started")
        wait_for("go")
        if (HERE / "pipe").exists():
            # Unlike CDLL, PyDLL keeps the interpreter's lock during the call. So that this process
            # freezes outside a transaction, the test has the database's lock meanwhile.
            ctypes.PyDLL(None).system(b"echo blocking >> ledger; cat pipe")
        return "first"
"""


@pytest.mark.unix("It blocks a C call on a named pipe.")
@pytest.mark.parametrize("cause", ["a C call", "SIGSTOP"])
@pytest.mark.parametrize("ending", ["thaws", "is killed"])
def test_a_frozen_worker_keeps_its_job_for_as_long_as_it_lives(app, make_lq, cause, ending):
    app.write(KEEPER)
    owner = app.spawn("from litequeue.cli import main; work.enqueue(); main(['worker', 'app:lq'])")
    until(lambda: app.ledger("started"))
    # One worker's stall_timeout gives it no right to another's jobs.
    other, pipe = make_lq(stall_timeout=0.5), app.folder / "pipe"
    job = other.job(other.jobs()[0].id)
    behind = other.task(lambda: "second", name="work", concurrency=1).enqueue()
    if cause == "SIGSTOP":
        freeze(other, owner)
    else:
        os.mkfifo(pipe)
        db_of(other).write(lambda tx: app.raise_flag("go") or until(lambda: app.ledger("blocking")))
    other.start()

    until(lambda: [each.job_ids for each in other.health().workers if each.frozen] == [(job.id,)])
    # Three times as long as a worker with a stall_timeout of that length would keep its job.
    other.task(lambda: None, name="tick").using(delay=2).enqueue().result(WAIT)
    assert (job.info().state, job.info().attempt, behind.info().state) == ("running", 1, "ready")
    said = " ".join(ok("status", app.database).split())
    assert "is frozen" in said and "Resume or kill it. Its jobs stay with it" in said

    if ending == "is killed":
        kill(owner)
        assert (job.result(WAIT), outcomes(job)) == ("second", ["crashed"])
    else:
        app.raise_flag("go")
        resume(owner) if cause == "SIGSTOP" else pipe.write_text("")
        assert (job.result(WAIT), outcomes(job)) == ("first", [])
        until(lambda: not any(each.frozen for each in other.health().workers))
