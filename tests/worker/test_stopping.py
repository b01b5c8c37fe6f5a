"""Stopping, closing, waiting and starting again."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from litequeue import Closed, current_job
from litequeue.store import prune
from tests.support import WAIT, until
from tests.worker.helpers import outcomes, reaches, until_awaited


def test_stop_waits_for_running_jobs_and_takes_no_more(lq, release):
    work = lq.task(lambda: release.wait() and current_job().interrupted, name="work")
    running, waiting = work.enqueue(), work.enqueue()
    lq.start(threads=1)
    until_awaited(release)

    with ThreadPoolExecutor(1) as pool:
        stopped = pool.submit(lq.stop)
        until(lambda: not lq.health().running)
        assert not stopped.done()
        release.set()
        assert stopped.result()

    assert running.result(0) is False
    assert (waiting.info().state, waiting.info().attempt) == ("ready", 0)


def test_drain_finishes_what_is_due_and_what_that_enqueues_but_not_later_jobs(lq):
    @lq.task
    def chain(left):
        if left:
            chain.enqueue(left - 1)

    chain.enqueue(20)
    later = chain.using(delay=3600).enqueue(0)
    lq.start(threads=2)

    assert lq.stop(drain=True)
    assert (lq.stats().succeeded, later.info().state) == (21, "scheduled")


@pytest.mark.parametrize(
    ("options", "in_time"),
    [({"interrupt": True}, True), ({"timeout": 0}, False), ({"drain": True, "timeout": 0}, False)],
)
def test_an_interrupted_job_spends_no_retry_and_runs_after_a_restart(lq, options, in_time):
    started = threading.Event()

    @lq.task(retries=0)
    def work():
        if current_job().attempt == 1:
            started.set()
            current_job().sleep(1000)
        return "done"

    job = work.enqueue()
    lq.start()
    assert started.wait(WAIT)

    assert lq.stop(**options) is in_time
    reaches(job, "ready")
    lq.start()

    assert job.result(WAIT) == "done"
    assert outcomes(job) == ["interrupted"]


def test_starts_and_stops_from_several_threads_never_deadlock_or_repeat_a_job(make_lq):
    lq, runs = make_lq(durability="normal"), []
    work = lq.task(lambda n: runs.append(n), name="work")

    def cycle(n):
        work.enqueue(n)
        lq.start(threads=2)
        lq.stop(drain=n % 3 == 0, interrupt=n % 2 == 0, timeout=None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cycle, range(60)))
    lq.start()

    until(lambda: lq.stats().succeeded == 60)
    assert sorted(runs) == list(range(60))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_stop_from_a_handler_does_not_wait_and_the_outcome_is_written(lq, asynchronous):
    def plain():
        return lq.stop(timeout=None)

    async def coroutine():
        return plain()

    job = lq.task(coroutine if asynchronous else plain).enqueue()
    lq.start()

    assert job.result(WAIT) is False
    assert not lq.health().running
    assert lq.stop()


def test_stop_from_a_subscriber_does_not_wait_and_the_outcome_is_written(lq, release, monkeypatch):
    started, start = threading.Event(), threading.Thread.start

    def start_and_fall_behind(thread):
        start(thread)
        if thread.name == "litequeue-events":  # The first event comes before `start` returns.
            until(lambda: not lq.health().running)

    monkeypatch.setattr(threading.Thread, "start", start_and_fall_behind)

    @lq.subscribe
    def on_event(event):
        started.wait(WAIT)
        lq.stop(timeout=None)
        release.set()

    job = lq.task(lambda: started.set() or release.wait(), name="work").enqueue()
    lq.start()

    assert job.result(WAIT) is True
    assert lq.stop()


def test_close_from_a_handler_still_writes_the_outcome(lq, make_lq):
    job_id = lq.task(lambda: lq.close() or "done", name="work").enqueue().id
    lq.start()

    assert make_lq().job(job_id).result(WAIT) == "done"


def test_a_stop_in_the_middle_of_pruning_does_not_make_the_loop_spin(
    lq, release, monkeypatch, count_rounds
):
    monkeypatch.setattr(prune, "prune", lambda *_: True)  # There is always more.
    lq.task(lambda: release.wait(), name="work").enqueue()
    lq.start()
    until_awaited(release)
    assert not lq.stop(timeout=0)
    rounds = count_rounds(lq)

    assert not lq.stop(timeout=0.3)

    assert len(rounds) < 50


def test_a_closed_queue_refuses_use_and_opens_again_with_its_tasks(lq, database):
    work = lq.task(lambda n: n, name="work")
    with lq:
        lq.start()
        assert work.enqueue(1).result(WAIT) == 1
    for use in (lambda: work.enqueue(2), lq.start, lq.stats, lq.wait_idle):
        with pytest.raises(Closed):
            use()
    lq.close()

    assert lq.open(database) is lq
    assert not lq.health().running
    lq.start()

    assert work.enqueue(3).result(WAIT) == 3
    assert lq.stats().succeeded == 2


def test_a_second_start_changes_nothing(lq):
    lq.start(threads=2)
    lq.start(threads=5, queues=["other"])

    assert lq.wait_idle(WAIT)
    assert [(worker.threads, worker.queues) for worker in lq.health().workers] == [(2, None)]


def test_wait_idle_is_false_while_a_job_runs_and_true_once_its_outcome_is_committed(lq, release):
    job = lq.task(lambda: release.wait(), name="work").enqueue()
    lq.start()

    assert not lq.wait_idle(0.05)
    release.set()

    assert lq.wait_idle(WAIT)
    assert job.info().state == "succeeded"


def test_wait_idle_sees_a_job_that_was_enqueued_elsewhere_just_before(lq, make_lq):
    lq.task(lambda: None, name="work")
    work = make_lq().task(lambda: None, name="work")
    lq.start()

    for _ in range(20):
        job = work.enqueue()
        assert lq.wait_idle(WAIT)
        assert job.info().state == "succeeded"


def test_wait_idle_does_not_wait_for_jobs_that_this_worker_cannot_start(lq, make_lq):
    work = lq.task(lambda: None, name="work")
    work.using(delay=3600).enqueue()
    work.using(queue="paused").enqueue()
    work.using(queue="unserved").enqueue()
    make_lq().task(lambda: None, name="unknown").enqueue()
    lq.queue("paused").pause()
    lq.start(queues=["default", "paused"])

    assert lq.wait_idle(WAIT)
    assert (lq.stats().scheduled, lq.stats().ready) == (1, 3)


def test_wait_idle_without_a_worker_refuses_to_wait_for_ready_jobs(lq):
    assert lq.wait_idle()
    lq.task(lambda: None, name="work").enqueue()

    with pytest.raises(ValueError, match=r"start\(\)"):
        lq.wait_idle()


@pytest.mark.parametrize("stopping", [False, True])
def test_wait_idle_in_a_handler_refuses_to_wait_for_itself(lq, stopping):
    @lq.task(retries=0)
    def work():
        if stopping:
            lq.stop()
        with pytest.raises(ValueError, match="itself"):
            lq.wait_idle(5)

    job = work.enqueue()
    lq.start()

    job.result(WAIT)
