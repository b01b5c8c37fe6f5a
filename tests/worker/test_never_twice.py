"""A handler that returns has succeeded, however late, unless it has seen its interruption."""

import asyncio
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import pytest

from litequeue import Backoff, Interrupted, LiteQueueError, current_job
from tests.faults import tables
from tests.support import WAIT, until
from tests.worker.helpers import outcomes, reaches, until_awaited

TIMEOUT = 0.02
AT_ONCE, IN_AN_HOUR = Backoff(first=0.001, jitter=0), Backoff(first=3600)


def outstay():
    time.sleep(2 * TIMEOUT)


def in_a_thread() -> int:
    outstay()
    return 7


async def on_the_loop() -> int:
    outstay()  # It never awaits, and so cannot be cancelled.
    return 7


def reads_it():
    until(lambda: current_job().interrupted)


def catches_it():
    with suppress(Interrupted):
        current_job().sleep(WAIT)


async def catches_the_cancel():
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(WAIT)


SEEING = [reads_it, catches_it, catches_the_cancel]


@pytest.mark.parametrize("handler", [in_a_thread, on_the_loop])
@pytest.mark.parametrize("where", ["run_due", "threads", "coroutines", "process"])
def test_a_handler_that_returns_after_its_timeout_runs_once(lq, handler, where):
    job = lq.task(handler, timeout=TIMEOUT, process=where == "process").enqueue()
    if where == "run_due":
        lq.run_due()
    else:
        lq.start(coroutines=1 if where == "coroutines" else None)
    assert (job.result(WAIT), job.info().attempt) == (7, 1)


@pytest.mark.parametrize("handler", SEEING)
@pytest.mark.parametrize("process", [False, True])
@pytest.mark.parametrize("cause", ["timeout", "cancel", "stop"])
def test_a_handler_that_saw_it_was_interrupted_even_if_it_returns(lq, handler, process, cause):
    lq.around(reports_its_start)
    timeout = TIMEOUT if cause == "timeout" else None
    job = lq.task(handler, timeout=timeout, retries=0, process=process).enqueue()
    lq.start(coroutines=1)
    until(lambda: job.info().progress)
    if cause == "cancel":
        job.cancel()
    elif cause == "stop":
        assert lq.stop(interrupt=True)
    reaches(job, {"timeout": "dead", "cancel": "cancelled", "stop": "ready"}[cause])
    assert outcomes(job) == ["timed_out" if timeout else "interrupted"]


@contextmanager
def _reporting():
    current_job().progress(0)
    yield


def reports_its_start(job):
    return _reporting()


@pytest.mark.parametrize("handler", SEEING)
def test_run_due_also_counts_a_timeout_that_was_seen(lq, handler):
    job = lq.task(handler, timeout=TIMEOUT, retries=0).enqueue()
    lq.run_due()
    assert outcomes(job) == ["timed_out"]


@pytest.mark.parametrize("backoff", [AT_ONCE, IN_AN_HOUR], ids=["ready", "scheduled"])
def test_a_return_long_after_the_timeout_was_recorded_is_a_success(lq, database, release, backoff):
    mourn = lq.task(lambda job_id: None, name="mourn")

    @lq.task(timeout=TIMEOUT, backoff=backoff, on_dead=mourn)
    def slow() -> int:
        release.wait()
        return 7

    @lq.task
    def parent() -> list[int]:
        return current_job().gather([job])

    job, events = slow.enqueue(), []
    due_at = job.info().due_at
    dependent = lq.task(lambda: 8, name="next").using(after=job).enqueue()
    gatherer = parent.enqueue()
    lq.subscribe(lambda event: event.job.id == job.id and events.append(event.kind))
    lq.start()
    until(lambda: outcomes(job))
    reaches(job, "ready" if backoff is AT_ONCE else "scheduled")
    release.set()

    assert (job.result(WAIT), dependent.result(WAIT), gatherer.result(WAIT)) == (7, 8, [7])
    assert lq.stop()
    info, stats = job.info(), lq.stats()
    assert (info.attempt, info.error, info.due_at, outcomes(job)) == (
        1,
        None,
        due_at,
        ["timed_out"],
    )
    assert events == ["started", "retrying", "succeeded"]
    assert (stats.total_enqueued, stats.succeeded, stats.total_failed) == (3, 3, 1)
    assert sum(minute.succeeded for minute in lq.activity()) == 3
    with tables.connect(database) as connection:
        tables.check_bookkeeping(tables.dump(connection))


@pytest.fixture
def stuck(lq, release):
    """Gives a job whose timeout has been recorded, and whose first attempt waits for `release`."""

    def start(then=lambda: None, **options):
        @lq.task(timeout=TIMEOUT, backoff=IN_AN_HOUR, **options)
        def slow() -> int:
            if current_job().attempt == 1:
                release.wait()
                then()
            return current_job().attempt

        job = slow.enqueue()
        lq.start()
        until(lambda: outcomes(job))
        return job

    return start


def test_a_job_that_its_timeout_made_dead_stays_so_and_tells_of_the_return(lq, stuck, release):
    mourned = []
    job = stuck(retries=0, on_dead=lq.task(lambda job_id: mourned.append(job_id), name="mourn"))
    release.set()
    until(lambda: "later returned" in job.info().error.message)
    assert lq.stop(drain=True)
    assert (job.info().state, job.info().error.type, mourned) == ("dead", "TimeoutError", [job.id])


def test_a_job_that_was_cancelled_after_its_timeout_stays_so_too(stuck, release):
    job = stuck()
    job.cancel()
    release.set()
    until(lambda: "later returned" in job.info().error.message)
    assert job.info().state == "cancelled"


@pytest.mark.parametrize(("restart", "attempt"), [(False, 1), (True, 2)])
def test_a_late_return_answers_a_retry_by_hand_but_not_a_restart(stuck, release, restart, attempt):
    job = stuck(retries=0)
    job.retry(restart=restart)
    release.set()
    assert job.result(WAIT) == attempt


def test_a_late_handler_that_looks_before_it_returns_has_timed_out(lq, stuck, release):
    job = stuck(then=lambda: current_job().interrupted)
    release.set()
    assert lq.stop()
    assert (job.info().state, outcomes(job)) == ("scheduled", ["timed_out"])


@pytest.mark.parametrize(("retries", "state"), [(1, "succeeded"), (0, "dead")])
def test_a_late_complete_counts_unless_the_job_is_dead(
    lq, database, dialect, stuck, release, retries, state
):
    refused = []

    def complete():
        connect = pytest.importorskip("sqlite3" if dialect == "sqlite" else "psycopg").connect
        with closing(connect(database)) as connection:
            connection.execute("BEGIN IMMEDIATE" if dialect == "sqlite" else "SELECT 1")
            try:
                current_job().complete(connection, 7)
                connection.commit()
            except LiteQueueError as error:
                refused.append(error)

    job = stuck(then=complete, retries=retries)
    release.set()
    assert lq.stop()
    info = job.info()
    assert (info.state, info.result, len(refused)) == (state, 7 if retries else None, 1 - retries)
    assert "later returned" not in str(info.error)
    with tables.connect(database) as connection:
        tables.check_bookkeeping(tables.dump(connection))


def test_a_handler_that_returns_after_stop_gave_up_on_it_has_succeeded(lq, make_lq, release):
    job = lq.task(lambda: release.wait(), name="slow").enqueue()
    lq.start()
    until_awaited(release)
    assert not lq.stop(interrupt=True, timeout=0)
    lq.close()
    release.set()
    assert make_lq().job(job.id).result(WAIT) is True


@pytest.mark.parametrize("handler", [in_a_thread, on_the_loop])
@pytest.mark.parametrize("coroutines", [None, 1])
def test_middleware_on_its_way_out_cannot_undo_a_return(lq, handler, coroutines):
    looked = []

    @lq.around
    @asynccontextmanager
    async def looks(job):
        yield
        await asyncio.sleep(TIMEOUT)
        looked.append(current_job().interrupted)

    job = lq.task(handler, timeout=TIMEOUT).enqueue()
    lq.start(coroutines=coroutines)
    assert (job.result(WAIT), job.info().attempt, looked) == (7, 1, [True])


def test_a_step_after_the_last_timeout_was_seen_is_a_clean_up(lq):
    @lq.task(timeout=TIMEOUT, retries=0)
    def work():
        reads_it()
        current_job().step("unlock", int)

    job = work.enqueue()
    lq.run_due()
    with pytest.raises(LiteQueueError, match="unlock"):
        job.retry()


def test_a_child_that_returns_as_it_is_being_killed_has_succeeded(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(process=True, timeout=0.01, retries=0)
        def work() -> int:
            wait_for("the kill")
            return 7
    """)
    printed = app.run("""
        from litequeue.worker.child import parent

        def at_the_last_moment(self, kill=parent.ChildProcess.kill_for_stack):
            (HERE / "the kill").touch()
            self._socket._selector.select(30)
            return kill(self)

        parent.KILL_AFTER, parent.ChildProcess.kill_for_stack = 0.01, at_the_last_moment
        lq.start()
        print(work.enqueue().result(30))
    """)
    assert printed == "7\n"
