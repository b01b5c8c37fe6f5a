"""Jobs that wait in many namespaces cost others nothing, and are not forgotten."""

import queue

import psycopg
import pytest

from litequeue.store import claim
from litequeue.store.engine.transaction import Transaction
from litequeue.worker.dispatch import in_flight, picker
from tests.support import WAIT, until

COUNT = 300


def crowd(lq, task, limit_key=None):
    with lq.batch() as batch:
        for n in range(COUNT):
            batch.add(task.using(namespace=f"tenant-{n}", limit_key=limit_key), n)


@pytest.mark.parametrize("limit_key", [None, "key"])
def test_another_tasks_job_reads_no_row_for_each_namespace(lq, monkeypatch, limit_key):
    crowd(lq, lq.task(lambda n: None, name="limited", rate_limit="1/h"), limit_key)
    other = lq.task(lambda: None, name="other")
    lq.start()
    assert lq.wait_idle(WAIT)
    read, rows = Transaction.all, []
    monkeypatch.setattr(
        Transaction, "all", lambda *args, **kw: rows.extend(found := read(*args, **kw)) or found
    )

    other.enqueue()
    assert lq.wait_idle(WAIT)

    assert 0 < len(rows) < COUNT
    monkeypatch.undo()
    assert (lq.stats(task="other").succeeded, lq.stats().ready) == (1, COUNT - 1)


def test_they_run_in_order_once_there_is_room_and_a_drain_waits_only_while_some_are_left(
    make_lq, release
):
    lq, ran = make_lq(durability="normal"), []

    @lq.task(concurrency=1)
    def limited(n):
        ran.append(n)
        release.wait()

    crowd(lq, limited)
    other = lq.task(lambda: None, name="other")
    lq.start()
    until(lambda: ran)
    other.enqueue().result(WAIT)
    limited.using(priority=1).enqueue("urgent")
    for job in lq.jobs(limit=COUNT - 3, state="ready")[1:]:
        lq.job(job.id).cancel()
    other.enqueue().result(WAIT)
    release.set()

    assert lq.stop(drain=True)
    assert ran == [0, "urgent", 1, 2, 3]


class TestOneJobAtATime:
    """A worker with one thread, whose every job waits to be let go, and a producer beside it."""

    @pytest.fixture(autouse=True)
    def started(self, lq, make_lq, monkeypatch):
        monkeypatch.setattr(picker, "_HEADS_LAST", 10**12)
        monkeypatch.setattr(in_flight, "HORIZON", 0)  # No job is claimed ahead.
        self.began, self.ends, self.producer = (
            queue.Queue(),
            queue.Queue(),
            make_lq(durability="normal"),
        )

        @lq.task(name="work")
        def work(n):
            self.began.put(n)
            self.ends.get(timeout=WAIT)

        self.work = self.producer.task(lambda n: None, name="work")
        crowd(self.producer, self.work)
        lq.start(threads=1)
        assert self.began.get(timeout=WAIT) == 0
        yield
        lq.stop(timeout=0)
        self.ends.put(None)

    def next(self):
        self.ends.put(None)
        return self.began.get(timeout=WAIT)

    def test_an_enqueue_has_only_its_own_lane_read_again(self, monkeypatch):
        self.next()
        read, rows = Transaction.all, []
        monkeypatch.setattr(
            Transaction, "all", lambda *args, **kw: rows.extend(found := read(*args, **kw)) or found
        )
        for n in range(2, 6):
            self.work.using(namespace=f"new-{n}").enqueue("later")
            assert self.next() == n
        assert 0 < len(rows) < COUNT

    @pytest.mark.parametrize("namespace", ["tenant-200", "new"])
    def test_an_urgent_job_is_next(self, namespace):
        self.work.using(namespace=namespace, priority=1).enqueue("urgent")
        assert [self.next(), self.next()] == ["urgent", 1]

    def test_a_change_that_comes_with_an_enqueue_is_seen_too(self):
        [last] = self.producer.jobs(namespace=f"tenant-{COUNT - 1}")
        self.producer.job(last.id).update(priority=1)
        self.producer.queue("default", namespace="tenant-1").pause()
        self.work.enqueue("later")
        assert [self.next(), self.next()] == [COUNT - 1, 2]

    def test_lanes_that_others_have_emptied_are_not_read_one_by_one(self, monkeypatch):
        for info in self.producer.jobs(state="ready", limit=COUNT)[1:]:
            self.producer.job(info.id).cancel()
        read, reads = claim.candidates, []
        monkeypatch.setattr(claim, "candidates", lambda *args: reads.append(1) or read(*args))
        assert self.next() == COUNT - 1
        assert len(reads) < COUNT / 10

    @pytest.mark.only("postgres")
    def test_a_job_that_commits_after_one_with_a_higher_id_is_seen(self, database):
        urgent = self.work.using(namespace="tenant-200", priority=1)
        with psycopg.connect(database) as connection:
            urgent.using(connection=connection).enqueue("urgent")
            self.work.enqueue("later")
            assert self.next() == 1
        assert self.next() == "urgent"
