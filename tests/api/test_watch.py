"""`watch`, and the wait for changes that it shares with `result`."""

import asyncio
import gc
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from litequeue import DatabaseUnavailable, JobNotFound, LiteQueue, current_job
from litequeue.api import watching
from litequeue.model import clock
from litequeue.store import workers
from litequeue.store.engine import changes
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import search
from tests.api.helpers import refused, tidy
from tests.support import WAIT, until


class Reader:
    """Iterates in a thread, as a window's table would."""

    def __init__(self, watch):
        self._values = SimpleQueue()
        threading.Thread(target=self._read, args=[watch], daemon=True).start()

    def _read(self, watch):
        try:
            for value in watch:
                self._values.put(value)
        except Exception as error:
            self._values.put(error)
        self._values.put("end")

    def next(self):
        return self._values.get(timeout=WAIT)

    def until(self, condition):
        while not condition(value := self.next()):
            pass
        return value


def ids(jobs):
    return [job.id for job in jobs]


def listening_threads():
    return {each for each in threading.enumerate() if each.name == "litequeue-changes"}


@pytest.fixture
def statements(monkeypatch):
    """Every statement that the store has run on a table."""
    seen, run = [], Transaction.run

    def counted(tx, statement, /, **values):
        seen.append(statement)
        return run(tx, statement, **values)

    monkeypatch.setattr(Transaction, "run", counted)
    return seen


def settled(seen):
    """How many statements there are, once none has come for longer than a poll would take."""
    counts = [-1]

    def is_quiet():
        counts.append(len(seen))
        time.sleep(3 * changes.POLL)
        return counts[-1] == len(seen)

    until(is_quiet, 10)
    return len(seen)


def test_a_watch_follows_a_job_of_another_process_through_its_progress(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task
        def fetch():
            wait_for("begin")
            current_job().progress(1, 2)
            wait_for("end")
            return "fetched"
    """)
    rows = Reader(app.lq.watch(meta={"user": 7}, state=["ready", "running"], order="next"))
    assert rows.next() == []
    app.spawn("fetch.using(meta={'user': 7}).enqueue(); lq.run()")
    [job] = rows.until(lambda jobs: [job.state for job in jobs] == ["running"])
    one = Reader(app.lq.job(job.id).watch())
    assert one.next().progress is None
    app.raise_flag("begin")
    assert rows.next()[0].progress.done == one.next().progress.done == 1
    app.raise_flag("end")
    assert (rows.next(), one.next().result, one.next()) == ([], "fetched", "end")


def test_a_watch_reads_no_table_until_something_changes(lq, make_lq, echo, statements):
    job = echo.using(delay=3600).enqueue()
    rows, one = Reader(make_lq().watch()), Reader(job.watch())
    assert ids(rows.next()) == [one.next().id]
    before = settled(statements)
    assert settled(statements) == before
    job.cancel()
    assert rows.next()[0].state == one.next().state == "cancelled"


@pytest.mark.only("postgres")
def test_a_workers_beat_is_no_change(lq, statements):
    assert Reader(lq.watch()).next() == []
    before, profile = settled(statements), workers.Profile("host", 1, 1, 0, None, None)
    lq._shared.db.write(lambda tx: workers.beat(tx, 1, profile, None, workers.Report()))
    assert settled(statements) == before + 1


def test_result_reads_no_table_while_it_waits(lq, make_lq, echo, statements):
    job = make_lq().job(echo.enqueue("done").id)
    with ThreadPoolExecutor() as threads:
        results = threads.submit(job.result, WAIT), threads.submit(asyncio.run, job.aresult(WAIT))
        before = settled(statements)
        assert settled(statements) == before
        lq.run_due()
        assert [each.result() for each in results] == ["done", "done"]


@pytest.mark.only("sqlite")
def test_the_end_of_a_job_rings_the_bell_and_is_not_left_to_polling(lq, echo, monkeypatch):
    from litequeue.store.engine.sqlite import worker_lock

    monkeypatch.setattr(worker_lock, "POLL", 3600)
    monkeypatch.setattr(worker_lock, "_HINT_GAP", 0)
    monkeypatch.setattr(worker_lock.FileListener, "_SOONEST", 3600)
    monkeypatch.setattr(changes, "_LINGER", 3600)
    job = echo.enqueue()
    one = Reader(job.watch())
    assert one.next().state == "ready"
    until(lambda: (listening := lq._shared.db.changes._listening) and listening.listener)
    time.sleep(3 * changes.POLL)  # Until the looks that follow the listener's start are over.
    lq.run_due()
    one.until(lambda info: info.state == "succeeded")


def test_a_job_that_falls_due_is_seen_with_no_worker_and_no_write(lq, frozen, echo):
    job = echo.using(delay=0.2).enqueue()
    rows, one = Reader(lq.watch(state="ready")), Reader(job.watch())
    assert (rows.next(), one.next().state) == ([], "scheduled")
    frozen.tick(1)
    assert (ids(rows.next()), one.next().state) == ([job.id], "ready")


def test_a_slow_reader_gets_the_latest_list_and_never_the_same_twice(lq, echo):
    with lq.watch(queue="default", order="oldest") as watch:
        assert next(watch) == []
        jobs = [echo.enqueue() for _ in range(5)]
        latest = next(watch)
        assert ids(latest) == ids(jobs)
        latest.clear()
        rows = Reader(watch)
        echo.using(queue="other").enqueue()
        time.sleep(3 * changes.POLL)  # Time in which to give the same list again.
        jobs.append(echo.enqueue())
        assert ids(rows.next()) == ids(jobs)
    assert rows.next() == "end"


@pytest.fixture
def slow_down(monkeypatch):
    """Has the next looks seem to take this long, on the clock or on the processor."""
    page, left, lost = search.Search.page, [], {"awake": 0, "thread_time": 0}

    def slowly(*args):
        if left:
            name, seconds = left.pop()
            lost[name] += seconds
        return page(*args)

    def ahead(module, name):
        return lambda read=getattr(module, name): read() + lost[name]  # noqa: B008

    monkeypatch.setattr(search.Search, "page", slowly)
    monkeypatch.setattr(watching, "_cpu_spent_until", 0.0)
    # Only the watch's own view, or the store's deadlines would pass too.
    its_clock = SimpleNamespace(awake=ahead(clock, "awake"), SECOND=clock.SECOND)
    monkeypatch.setattr(watching, "clock", its_clock)
    monkeypatch.setattr(watching, "time", SimpleNamespace(thread_time=ahead(time, "thread_time")))
    return lambda name, seconds, looks: left.extend([(name, seconds)] * looks)


@pytest.mark.parametrize("name", ["awake", "thread_time"])
def test_one_slow_look_as_at_an_import_or_an_outage_delays_no_later_one(lq, echo, slow_down, name):
    watch = lq.watch()
    slow_down(name, 3600, looks=1)
    rows = Reader(watch)
    assert rows.next() == []
    job = echo.enqueue()
    assert ids(rows.next()) == [job.id]
    slow_down(name, 3600, looks=1)
    job.cancel()
    assert rows.next()[0].state == "cancelled"
    job.delete()
    assert rows.next() == []


@pytest.mark.parametrize("name", ["awake", "thread_time"])
def test_a_query_that_is_always_slow_gets_its_rest(lq, echo, slow_down, statements, name):
    slow_down(name, 3600, looks=2)
    with lq.watch() as watch:
        assert next(watch) == []
        job = echo.enqueue()
        assert ids(next(watch)) == [job.id]
        job.cancel()
        before, rows = len(statements), Reader(watch)
        assert settled(statements) == before
    assert rows.next() == "end"


def test_a_commit_on_the_applications_own_connection_is_seen(lq, database, dialect, echo):
    rows = Reader(lq.watch())
    assert rows.next() == []
    if dialect == "sqlite":
        connection = sqlite3.connect(database)
    else:
        import psycopg

        connection = psycopg.connect(database.replace("+psycopg", ""))
    with closing(connection):
        job = echo.using(connection=connection).enqueue()
        time.sleep(3 * changes.POLL)  # Until any hint has been acted on.
        connection.commit()
    assert ids(rows.next()) == [job.id]


def test_closing_the_queue_ends_its_watches_and_their_thread(lq):
    before, rows = listening_threads(), Reader(lq.watch())
    assert rows.next() == []
    until(lambda: listening_threads() - before)
    lq.close()
    assert rows.next() == "end"
    until(lambda: not listening_threads() - before)


@pytest.mark.linux("/proc")
def test_closing_the_queue_during_a_look_leaves_no_connection_open(make_lq, latch, monkeypatch):
    gc.collect()
    page = search.Search.page
    monkeypatch.setattr(search.Search, "page", lambda *args: (latch.hold(), page(*args))[1])
    lq = make_lq()
    rows = Reader(watch := lq.watch())
    latch.entered()
    lq.close()
    closed = set(os.listdir("/proc/self/fd"))
    latch.open()
    assert rows.next() == "end"
    assert len(os.listdir("/proc/self/fd")) <= len(closed)
    watch.close()  # Only now, as dropping it would close its connections too.


def test_a_watch_that_is_closed_during_a_look_that_fails_just_ends(lq, latch, monkeypatch):
    def fail(*args):
        latch.hold()
        raise DatabaseUnavailable

    monkeypatch.setattr(search.Search, "page", fail)
    rows = Reader(watch := lq.watch())
    latch.entered()
    watch.close()
    latch.open()
    assert rows.next() == "end"


@pytest.mark.only("sqlite")
def test_daemon_threads_that_wait_at_the_exit_leave_no_files(app):
    app.write("""
        import atexit, threading

        lq = LiteQueue(DATABASE)
        job = lq.task(lambda: None, name="task").enqueue()
    """)
    code = """
        atexit.register(time.sleep, 0.3)  # It runs after ours, and the threads wait again.
        threading.Thread(target=list, args=[lq.watch()], daemon=True).start()
        threading.Thread(target=job.result, daemon=True).start()
        while not list(HERE.glob("*-workers/*.watch")):
            time.sleep(0.01)
    """
    app.run(code, cold=True)
    assert not list(app.folder.glob("*-workers/*"))


def test_a_watch_that_is_dropped_lets_the_thread_end(lq, echo, monkeypatch):
    monkeypatch.setattr(changes, "_LINGER", 0.05)
    before = listening_threads()

    def enqueue_once_it_listens():
        until(lambda: listening_threads() - before)
        echo.enqueue()

    threading.Thread(target=enqueue_once_it_listens).start()
    for jobs in lq.watch():
        if jobs:
            break
    gc.collect()
    until(lambda: not listening_threads() - before)


def test_a_deleted_job_ends_its_watch_with_an_error(echo):
    job = echo.enqueue()
    one = Reader(job.watch())
    assert one.next().id == job.id
    job.delete()
    assert isinstance(one.next(), JobNotFound)


def test_arguments_are_checked_at_the_call(lq):
    with refused(ValueError, "order must be"):
        lq.watch(order="latest")
    with pytest.raises(TypeError, match=r"awatch\(\) got an unexpected keyword argument 'user'"):
        lq.awatch(user=7)


def test_two_hundred_async_watches_share_a_few_threads_and_connections(lq, echo, dialect):
    async def browse(user, watch):
        async for jobs in watch:
            if jobs:
                return [job.meta["user"] for job in jobs] == [user]
        return False

    def enqueue():
        with lq.batch() as batch:
            for user in range(200):
                batch.add(echo.using(meta={"user": user}))

    def sessions(tx):
        count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return tx.cursor.execute(count).fetchone()[0]

    async def serve():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(3))
        before = threading.active_count()
        watches = [lq.awatch(meta={"user": user}) for user in range(200)]
        assert await asyncio.gather(*map(anext, watches)) == [[]] * 200
        browsers = asyncio.gather(*map(browse, range(200), watches))
        await asyncio.to_thread(enqueue)
        assert all(await asyncio.wait_for(browsers, WAIT))
        assert threading.active_count() - before <= 3 + 1  # The one that listens.
        assert dialect == "sqlite" or lq._shared.db.read(sessions) <= 6

    asyncio.run(serve())


def test_another_thread_closes_an_async_watch_and_a_job_ends_its_own(lq):
    @lq.task
    def work():
        current_job().progress(1)

    async def follow():
        watch = lq.awatch(queue="none")
        async for _ in watch:
            threading.Timer(2 * changes.POLL, watch.close).start()
        states = []
        async for info in work.enqueue().awatch():
            states.append(info.state)
            lq.start()
        return states

    states = asyncio.run(asyncio.wait_for(follow(), WAIT))
    assert (states[0], states[-1]) == ("ready", "succeeded")


def test_a_wait_that_is_cancelled_during_its_read_loses_no_change(lq, echo, latch, monkeypatch):
    async def follow():
        watch = lq.awatch()
        assert await anext(watch) == []
        job, page = echo.enqueue(), search.Search.page
        with monkeypatch.context() as patch:
            patch.setattr(search.Search, "page", lambda *args: (latch.hold(), page(*args))[1])
            waiting = asyncio.ensure_future(anext(watch))
            await asyncio.to_thread(latch.entered)
            waiting.cancel()
            latch.open()
            await asyncio.wait([waiting])
        assert ids(await asyncio.wait_for(anext(watch), WAIT)) == [job.id]

    asyncio.run(follow())


def test_without_a_thread_to_listen_a_watch_polls(lq, echo, monkeypatch):
    monkeypatch.setattr(changes, "in_uwsgi_master", lambda: True)
    rows = Reader(lq.watch())
    assert rows.next() == []
    job = echo.enqueue()
    assert ids(rows.next()) == [job.id]


@pytest.mark.unix("fork")
def test_a_forked_child_hears_changes_for_itself(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task
        def slow():
            time.sleep(0.1)
            return 5

        def child():
            os._exit(slow.enqueue().result(20))
    """)
    code = "lq.start(); print(slow.enqueue().result(20), exit_code_of(child))"
    assert app.run(code).split() == ["5", "5"]
    tidy(app.lq)  # The child had no time to remove its doorbell.
    assert not list(app.folder.glob("*-workers/*.watch"))


@pytest.mark.unix("fork")
def test_a_watch_from_before_a_fork_sees_what_changed_before_it_waited_again(app):
    app.write("""
        import contextlib, threading

        lq = LiteQueue(DATABASE)
        task, watch = lq.task(lambda: None, name="task"), lq.watch()

        def child():
            with contextlib.suppress(TimeoutError):
                task.enqueue().result(0.5)  # This starts the child's own listening.
            threading.Timer(10, watch.close).start()
            os._exit(len(next(watch, [])))
    """)
    assert app.run("print(next(watch), exit_code_of(child))").split() == ["[]", "1"]


@pytest.mark.only("postgres")
def test_a_watch_outlasts_a_restart_of_the_server(lq, make_lq, echo, postgres):
    rows = Reader(make_lq().watch())
    assert rows.next() == []
    job = echo.enqueue()
    assert ids(rows.next()) == [job.id]
    postgres.stop()
    postgres.start()
    job.cancel()
    assert rows.next()[0].state == "cancelled"


@pytest.mark.only("postgres")
def test_a_watch_works_through_a_pooler_in_transaction_mode(lq, echo, postgres, database):
    with postgres.pooler(database, "transaction") as pooled, LiteQueue(pooled) as other:
        rows = Reader(other.watch())
        assert rows.next() == []
        job = echo.enqueue()
        assert ids(rows.next()) == [job.id]
        job.cancel()
        assert rows.next()[0].state == "cancelled"


@pytest.mark.only("postgres")
def test_a_two_phase_commit_is_seen_although_it_cannot_notify(database):
    import psycopg

    from tests.postgres_server import PostgresServer

    with (
        PostgresServer(max_prepared_transactions=2, max_connections=20) as server,
        LiteQueue(server.url()) as lq,
        psycopg.connect(server.url()) as connection,
    ):
        rows = Reader(lq.watch())
        assert rows.next() == []
        connection.tpc_begin("ours")
        job = lq.task(lambda: None, name="task").using(connection=connection).enqueue()
        connection.tpc_prepare()
        time.sleep(3 * changes.POLL)  # Until the looks that follow the listener's start are over.
        connection.tpc_commit()
        assert ids(rows.next()) == [job.id]


def test_a_pause_and_an_update_reach_a_watch(lq, make_lq, echo):
    first, second = echo.enqueue(), echo.enqueue()
    rows = Reader(make_lq().watch(order="next"))
    assert ids(rows.next()) == [first.id, second.id]
    first.pause()
    assert [job.state for job in rows.next()] == ["paused", "ready"]
    second.update(priority=1)
    assert ids(rows.next()) == [second.id, first.id]


def test_a_paused_job_moves_up_the_line_at_its_time(lq, frozen, echo):
    plain, urgent = echo.enqueue(), echo.using(delay=0.2, priority=1).enqueue()
    urgent.pause()
    rows = Reader(lq.watch(order="next"))
    assert ids(rows.next()) == [plain.id, urgent.id]
    time.sleep(3 * changes.POLL)  # Until the looks that follow the listener's start are over.
    frozen.tick(1)
    assert ids(rows.next()) == [urgent.id, plain.id]
