"""What the queue leaves to its host: the interpreter, and the file's write lock. Never timed."""

import sqlite3
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from litequeue.store import inserts, job_rows
from litequeue.store.engine.sqlite import dialect
from litequeue.store.engine.transaction import Access
from litequeue.system.threads import QuickSwitching
from tests.support import WAIT
from tests.worker.helpers import db_of


def interval():
    """In microseconds, as Python keeps it."""
    return round(sys.getswitchinterval() * 1e6)


@pytest.fixture
def set_interval():
    before = sys.getswitchinterval()
    yield lambda microseconds: sys.setswitchinterval((microseconds + 0.5) / 1e6)
    sys.setswitchinterval(before)


def test_the_switch_interval_is_short_only_inside_a_transaction(lq, set_interval):
    db = db_of(lq)
    # Many of these do not survive a plain `setswitchinterval(getswitchinterval())`.
    for chosen in range(7900, 7950):
        set_interval(chosen)
        for transact in (db.read, db.write):
            assert transact(lambda tx: interval()) < 1100
            assert interval() == chosen
    with pytest.raises(ZeroDivisionError):
        db.write(lambda tx: 1 / 0)
    assert interval() == chosen


@pytest.mark.only("sqlite")
def test_in_a_callers_transaction_it_is_short_only_during_our_part(
    lq, database, set_interval, monkeypatch
):
    task, seen, add = lq.task(lambda: None, name="task"), [], inserts.add
    monkeypatch.setattr(inserts, "add", lambda *args: seen.append(interval()) or add(*args))
    set_interval(7000)
    with closing(sqlite3.connect(database)) as connection:
        task.using(connection=connection).enqueue()
        assert connection.in_transaction
        assert seen[0] < 1100 < interval() == 7000


@pytest.mark.parametrize("moment", [("__enter__", "return"), ("__exit__", "call")])
@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_ctrl_c_at_either_end_of_a_transaction_restores_it(lq, set_interval, kind, moment):
    def interrupt(frame, event, _):
        is_ours = isinstance(frame.f_locals.get("self"), QuickSwitching)
        if is_ours and (frame.f_code.co_name, event) == moment:
            raise KeyboardInterrupt  # This also ends the profiling.

    transact = getattr(db_of(lq), kind)
    set_interval(7000)
    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt):
        transact(lambda tx: None)

    assert interval() == 7000


def test_the_last_of_overlapping_transactions_restores_the_interval(lq, set_interval):
    db, inside, go_on = db_of(lq), threading.Event(), threading.Event()
    reader = threading.Thread(target=db.read, args=[lambda tx: (inside.set(), go_on.wait(WAIT))])
    set_interval(7000)

    def outer(tx):
        db.read(lambda tx: None)
        after_a_nested_one = interval()
        reader.start()
        assert inside.wait(WAIT)
        return after_a_nested_one

    assert db.write(outer) == interval() < 1100
    go_on.set()
    reader.join(WAIT)
    assert interval() == 7000


def test_an_interval_that_the_host_sets_meanwhile_stays(lq, set_interval):
    db = db_of(lq)
    db.write(lambda tx: set_interval(9000))
    assert interval() == 9000
    db.write(lambda tx: (set_interval(8000), db.read(lambda tx: None)))
    assert interval() == 8000


def test_an_interval_that_is_shorter_than_ours_is_left_alone(lq, set_interval):
    set_interval(10)
    assert db_of(lq).write(lambda tx: interval()) == interval() == 10


def test_our_interval_is_not_taken_for_the_hosts_if_the_host_puts_it_back(lq, set_interval):
    set_interval(7000)
    set_interval(db_of(lq).read(lambda tx: interval()))
    lq.stats()
    assert interval() == 7000


@pytest.mark.only("sqlite")
@pytest.mark.unix("It forks.")
def test_a_child_that_is_forked_during_a_transaction_has_the_hosts_interval(app):
    app.write("def report(): note(round(sys.getswitchinterval(), 4))")
    app.run(
        """
        import sqlite3, threading

        db, inside = LiteQueue(DATABASE)._shared.db, threading.Event()

        def stay_inside():
            wait = lambda tx: (inside.set(), wait_for("forked"))
            db.write_with(sqlite3.connect(DATABASE), wait)

        sys.setswitchinterval(0.007)
        threading.Thread(target=stay_inside).start()
        inside.wait()
        exit_code_of(report)
        report()
        (HERE / "forked").touch()
        """
    )
    assert app.ledger() == [["0.007"], ["0.0001"]]


@pytest.mark.only("sqlite")
class TestRests:
    """On a clock that moves only inside writes and rests. Times are in milliseconds."""

    @pytest.fixture(autouse=True)
    def clock(self, monkeypatch, make_lq, database):
        self.now, self.database = 1e9, database
        monkeypatch.setattr(dialect, "real_now_ns", lambda: round(self.now * 1e6))
        self.db = db_of(make_lq())

    def share_the_file(self):
        with closing(sqlite3.connect(self.database)) as connection:
            connection.execute("CREATE TABLE orders (n)")

    def write(self, db, length=10, access=Access.SHARED):
        """Returns when the rest after it ends."""

        def work(tx):
            tx.cursor.execute("UPDATE litequeue_meta SET value = value WHERE name = 'format'")
            self.now += length

        db.write(work, access)
        return self.now + db.rest_after(length / 1000) * 1000

    def busy_share(self, dbs):
        """Has each write as often as its rests allow."""
        began, ready_at = self.now, dict.fromkeys(dbs, self.now)
        for _ in range(60):
            db = min(ready_at, key=ready_at.get)
            self.now = max(self.now, ready_at[db])
            ready_at[db] = self.write(db)
        return 60 * 10 / (self.now - began)

    def test_a_file_that_is_ours_alone_gets_only_short_gaps(self):
        assert self.busy_share([self.db]) > 0.8

    @pytest.mark.parametrize("workers", [1, 4])
    def test_any_number_of_workers_leave_a_shared_file_free_most_of_the_time(
        self, make_lq, workers
    ):
        dbs = [db_of(make_lq()) for _ in range(workers)]
        self.share_the_file()
        assert 0.35 < self.busy_share(dbs) < 0.45

    def test_a_lone_short_write_is_not_followed_by_a_longer_rest(self):
        self.share_the_file()
        assert self.write(self.db, 1) - self.now == pytest.approx(0.2, abs=0.01)

    @pytest.mark.parametrize("access", [Access.APPEND, Access.EXCLUSIVE])
    def test_a_worker_does_not_rest_for_the_applications_own_calls(self, make_lq, access):
        host = db_of(make_lq())
        self.share_the_file()
        for _ in range(100):
            self.write(host, 2, access)
        assert self.write(self.db) - self.now < 30

    def test_a_clock_that_is_set_back_costs_one_bounded_rest(self):
        self.share_the_file()
        self.write(self.db)
        self.now -= 3_600_000
        until = self.write(self.db)
        assert until - self.now == pytest.approx(250)
        self.now = until
        assert self.write(self.db) - self.now < 30

    def test_bulk_work_takes_the_rests_too(self, monkeypatch):
        self.share_the_file()
        naps, chunks = [], iter([True, False])
        monkeypatch.setattr(job_rows, "time", SimpleNamespace(sleep=naps.append))
        job_rows.write_all(self.db, lambda: self.write(self.db, 100) and next(chunks))
        assert naps[0] > 0.1
