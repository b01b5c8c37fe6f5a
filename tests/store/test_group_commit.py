"""Concurrent writers of one process share a commit, and never each other's failure."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from litequeue import DatabaseUnavailable, DuplicateJob, Interrupted
from litequeue.store.engine import database as patience
from litequeue.store.engine.transaction import Access
from tests.support import WAIT, until

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture
def db(lq):
    return lq._shared.db


@pytest.fixture
def commits(db):
    seen = []
    db._writer.connection().set_trace_callback(lambda sql: sql == "COMMIT" and seen.append(sql))
    return seen


@contextmanager
def behind_a_slow_write(db):
    """Gives a function that puts a call in line. The line moves when the block ends."""
    entered, release = Event(), Event()

    def line_up(call, *args):
        ahead = len(db._line._line)
        future = pool.submit(call, *args)
        until(lambda: len(db._line._line) > ahead or future.done())
        return future

    with ThreadPoolExecutor(32) as pool:
        pool.submit(db.write, lambda tx: entered.set() or release.wait())
        assert entered.wait(WAIT)
        try:
            yield line_up
        finally:
            release.set()


def test_concurrent_enqueuers_share_one_commit_and_each_gets_its_own_job(lq, db, commits):
    work = lq.task(lambda n: None, name="work")

    with behind_a_slow_write(db) as line_up:
        futures = [line_up(work.enqueue, n) for n in range(16)]

    assert len(commits) == 2  # The slow write's, and theirs.
    jobs = [future.result() for future in futures]
    assert [job.info().arguments["n"] for job in jobs] == list(range(16))
    assert [job.id for job in jobs] == sorted(job.id for job in jobs)


def test_the_spawn_of_a_cancelled_job_interrupts_no_other_caller(lq, db):
    work = lq.task(lambda: None, name="work")

    def cancelled_spawn(tx):
        raise Interrupted("Job 1 was cancelled.")

    with behind_a_slow_write(db) as line_up:
        enqueue, spawn = line_up(work.enqueue), line_up(db.write, cancelled_spawn, Access.APPEND)

    assert isinstance(spawn.exception(), Interrupted)
    assert enqueue.exception() is None
    assert [job.id for job in lq.jobs()] == [enqueue.result().id]


@pytest.mark.parametrize("place", [0, 2, 4])
def test_a_duplicate_fails_only_its_own_caller(lq, db, place):
    work = lq.task(lambda n: None, name="work")
    keyed = work.using(key="taken")
    keyed.enqueue(-1)

    with behind_a_slow_write(db) as line_up:
        futures = [line_up((keyed if n == place else work).enqueue, n) for n in range(5)]

    assert isinstance(futures.pop(place).exception(), DuplicateJob)
    others = [n for n in range(5) if n != place]
    assert [future.result().info().arguments["n"] for future in futures] == others
    assert (len(lq.jobs()), lq.stats().total_enqueued) == (5, 5)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_leader_that_fails_half_way_loses_its_own_write_and_no_other(lq, db, error):
    work = lq.task(lambda n: None, name="work")
    work.enqueue(0)

    def fail(tx):
        tx.cursor.execute("DELETE FROM litequeue_jobs")
        raise error

    with behind_a_slow_write(db) as line_up:
        failed = line_up(db.write, fail, Access.APPEND)
        futures = [line_up(work.enqueue, n) for n in (1, 2)]

    assert isinstance(failed.exception(), error)
    assert [future.exception() for future in futures] == [None, None]
    assert [job.arguments["n"] for job in lq.jobs()] == [2, 1, 0]


def test_a_write_that_does_not_share_keeps_its_place_and_its_own_commit(db, commits):
    order, accesses = [], [Access.APPEND, Access.APPEND, Access.EXCLUSIVE, Access.APPEND]

    with behind_a_slow_write(db) as line_up:
        for n, access in enumerate(accesses):
            line_up(db.write, lambda tx, n=n: order.append((n, len(commits))), access)

    assert order == [(0, 1), (1, 1), (2, 2), (3, 3)]


def test_a_caller_that_gives_up_in_line_writes_nothing_and_blocks_no_one(lq, db, monkeypatch):
    work = lq.task(lambda n: None, name="work")

    with behind_a_slow_write(db) as line_up:
        patient = line_up(work.enqueue, 1)
        with monkeypatch.context() as patch, pytest.raises(DatabaseUnavailable):
            patch.setattr(patience, "CALL_TIMEOUT", 0.02)
            work.enqueue(2)
        last = line_up(work.enqueue, 3)

    assert [job.id for job in lq.jobs()] == [last.result().id, patient.result().id]
