"""Nothing that a log handler, a `backoff` or a shortage of threads does stops a worker."""

import logging
import signal
import subprocess
import sys
import threading

import pytest

from litequeue.worker import pools
from litequeue.worker.chores import overdue
from litequeue.worker.reporting import log
from tests import warm
from tests.cold import Process
from tests.support import WAIT, until
from tests.worker.helpers import let_beat, outcomes, reaches

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture
def handle_log(make_lq):
    """Has a function called for each of our records, until the queues are about to close."""
    handler, level = logging.Handler(), log.logger.level

    def install(emit):
        handler.emit = emit
        log.logger.addHandler(handler)
        log.logger.setLevel(logging.INFO)

    yield install
    log.logger.removeHandler(handler)
    log.logger.setLevel(level)


@pytest.mark.parametrize("kind", [RuntimeError, SystemExit])
def test_jobs_go_on_while_a_log_handler_raises_and_the_lost_lines_are_counted(lq, handle_log, kind):
    lines, broken = [], True

    def emit(record):
        if broken:
            raise kind
        lines.append(record.getMessage())

    handle_log(emit)
    work = lq.task(lambda n: 1 // n, name="work", retries=0)
    lq.start()
    for n in range(3):
        work.enqueue(n)
    assert lq.wait_idle(WAIT)
    broken = False

    assert work.enqueue(1).result(WAIT) == 1
    assert lq.wait_idle(WAIT)
    assert (lq.stats().succeeded, lq.stats().dead, lq.health().ok) == (3, 1, True)
    assert "Lost 3 lines" in lines[-1]


def test_a_record_factory_that_raises_stops_nothing(lq, handle_log):
    handle_log(lambda record: None)
    factory = logging.getLogRecordFactory()
    logging.setLogRecordFactory(lambda *args: 1 / 0)
    try:
        lq.start()
        work = lq.task(lambda: "done", name="work")
        assert [work.enqueue().result(WAIT) for _ in range(3)] == ["done"] * 3
        assert lq.health().ok
    finally:
        logging.setLogRecordFactory(factory)


def test_a_blocked_log_handler_costs_lines_but_no_job_and_no_heartbeat(
    make_lq, handle_log, release, monkeypatch
):
    monkeypatch.setattr(log, "MOST_LINES", 10)
    owner, other, lines = make_lq(stall_timeout=1), make_lq(stall_timeout=1), []
    handle_log(lambda record: release.wait() and lines.append(record.getMessage()))
    quick = owner.task(lambda: None, name="quick")
    long = owner.task(lambda: release.wait() and "first", name="long").enqueue()
    other.task(lambda: "second", name="long")
    owner.start()
    reaches(long, "running")
    other.start()

    for _ in range(30):
        quick.enqueue().result(WAIT)
    let_beat(other, 6)
    release.set()

    assert (long.result(WAIT), long.info().attempt) == ("first", 1)
    assert owner.wait_idle(WAIT)
    [lost] = [int(line.split()[1]) for line in lines if line.startswith("Lost")]
    assert lost >= 19
    assert lost + len(lines) - 1 == 31


def test_a_handler_that_is_only_slower_than_a_flood_of_jobs_loses_no_line(make_lq, handle_log):
    lq, ids = make_lq(durability="normal"), []
    handle_log(lambda record: ids.append(record.job_id))
    work = lq.task(lambda: None, name="work")
    with lq.batch() as batch:
        for _ in range(25_000):
            batch.add(work)
    lq.start()

    until(lambda: len(ids) == 25_000)


def test_a_worker_whose_stderr_nobody_reads_runs_its_jobs_and_stops_when_told(app):
    app.write("""
        lq = LiteQueue(DATABASE, durability="normal")
        work = lq.task(lambda: None, name="work")
    """)
    work = app.lq.task(lambda: None, name="work")
    with app.lq.batch() as batch:
        for _ in range(2000):  # Their lines are four times what a pipe holds.
            batch.add(work)
    worker = app.spawn(
        "from litequeue.cli import main; main(['worker', 'app:lq'])", stderr=subprocess.PIPE
    )

    until(lambda: app.lq.stats().succeeded == 2000)
    worker.terminate()
    assert worker.wait(WAIT) == 0


@pytest.mark.parametrize("when", ["at import", "in a job"])
def test_a_death_is_logged_although_dict_config_disabled_our_logger(app, when):
    app.write(f"""
        import logging.config

        lq = LiteQueue(DATABASE)

        @lq.task(retries=0)
        def work():
            if {when!r} == "in a job":
                logging.config.dictConfig({{"version": 1}})
            raise ValueError("broken")

        work.enqueue()
        if {when!r} == "at import":
            logging.config.dictConfig({{"version": 1}})
    """)

    done = warm.run("-m", "litequeue", "worker", "app:lq", "--burst", cwd=app.folder, timeout=WAIT)

    assert "is dead: ValueError: broken" in done.stderr


def test_a_backoff_that_blocks_holds_up_neither_the_timeout_nor_other_jobs(
    lq, release, monkeypatch
):
    monkeypatch.setattr(overdue, "BACKOFF_TIMEOUT", 0.1)
    callers = []

    def backoff(failures):
        callers.append(threading.current_thread().name)
        release.wait()
        return 0

    job = lq.task(lambda: release.wait(), name="slow", timeout=0.01, backoff=backoff).enqueue()
    lq.start()

    until(lambda: outcomes(job) == ["timed_out"])
    assert job.info().state == "scheduled"
    assert lq.task(lambda: "done", name="other").enqueue().result(WAIT) == "done"
    assert callers == ["litequeue-backoff"]


def test_a_thread_that_ignores_its_timeout_still_gets_its_tasks_own_backoff(lq, release):
    job = lq.task(
        lambda: release.wait(), name="slow", timeout=0.01, backoff=lambda _: 3600
    ).enqueue()
    lq.start()

    until(lambda: outcomes(job) == ["timed_out"])
    info = job.info()
    assert (info.due_at - info.history[0].finished_at).total_seconds() == 3600


@pytest.fixture
def refuse_threads(monkeypatch):
    """`refuse(name, after)` fails the start of such threads after so many, until called again."""
    start, left = threading.Thread.start, {}

    def start_or_refuse(thread):
        if thread.name in left:
            if left[thread.name] <= 0:
                raise RuntimeError("can't start new thread")
            left[thread.name] -= 1
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    return lambda name, after=0: left.update({name: after})


def test_a_worker_makes_do_with_the_threads_that_it_has_and_says_so(
    make_lq, refuse_threads, release, caplog
):
    lq, runs = make_lq(stall_timeout=1), []
    work = lq.task(lambda n: runs.append(n) or release.wait(), name="work")
    jobs = [work.enqueue(n) for n in range(6)]
    refuse_threads("litequeue-job", after=2)
    lq.start(threads=4)

    until(lambda: (lq.stats().running, len(runs)) == (2, 2))
    let_beat(lq, 2)
    assert "It has 2 of its 4 threads" in lq.health().last_error
    assert "refused to start a thread" in caplog.text
    refuse_threads("litequeue-job", after=100)
    until(lambda: len(runs) == 4 and lq.health().ok)
    release.set()

    assert lq.wait_idle(WAIT)
    assert sorted(runs) == list(range(6))
    assert {(job.info().attempt, job.info().history) for job in jobs} == {(1, ())}


def test_new_threads_take_no_job_until_all_of_them_have_started(lq, release, monkeypatch):
    """Each one that computed would slow the next start, and keep the worker from beating."""
    start_thread, running, seen_at_each_start = pools.start_thread, [], []

    def start_and_look(*args):
        seen_at_each_start.append(len(running))
        return start_thread(*args)

    monkeypatch.setattr(pools, "start_thread", start_and_look)
    work = lq.task(lambda: running.append(1) or release.wait(), name="work")
    for _ in range(20):
        work.enqueue()
    lq.start(threads=20)
    until(lambda: len(running) == 20)

    assert seen_at_each_start == [0] * 20


def test_a_worker_with_no_thread_at_all_leaves_the_jobs_to_others(make_lq, refuse_threads):
    starved, other = make_lq(), make_lq()
    job = starved.task(lambda: "starved", name="work").enqueue()
    other.task(lambda: "other", name="work")
    refuse_threads("litequeue-job")
    starved.start()
    until(lambda: not starved.health().ok and job.info().state == "ready")

    assert other.run_due() == 1
    assert job.result(0) == "other"
    assert starved.stop()


@pytest.mark.parametrize("name", ["events", "hints", "log", "async"])
def test_a_job_loses_nothing_while_one_of_the_workers_own_threads_cannot_start(
    lq, refuse_threads, name
):
    kinds = []
    lq.subscribe(lambda event: kinds.append(event.kind))

    @lq.task(retries=0)
    async def work():
        return "done"

    refuse_threads(f"litequeue-{name}")
    job = work.enqueue()
    lq.start()
    assert "refused to start a thread" in until(lambda: lq.health().last_error)
    refuse_threads(f"litequeue-{name}", after=1)

    assert job.result(WAIT) == "done"
    until(lambda: "succeeded" in kinds and lq.health().ok)


def test_start_raises_and_leaves_no_worker_if_the_loop_cannot_start(lq, refuse_threads):
    refuse_threads("litequeue")
    with pytest.raises(Exception, match="refused to start a thread"):
        lq.start()
    assert (lq.health().running, lq.health().workers) == (False, ())


def test_no_job_inherits_the_context_variables_of_whoever_started_the_worker(app):
    app.write("""
        import contextvars

        lq, tenant = LiteQueue(DATABASE), contextvars.ContextVar("tenant", default="nobody")
        work = lq.task(lambda: tenant.get(), name="work")
        lq.subscribe(lambda event: note(tenant.get()))
    """)
    code = "from app import *; tenant.set('acme'); lq.start(); note(work.enqueue().result())"
    code += "; lq.close()"
    # The option is what a free-threaded Python 3.14 does by default. Older ones ignore it.
    command = [sys.executable, "-B", "-X", "thread_inherit_context=1", "-c", code]

    subprocess.run(command, cwd=app.folder, check=True, timeout=WAIT)

    assert app.ledger() == [["nobody"]] * 3


def test_an_application_that_gevent_has_patched_runs_its_jobs_and_stops_when_told(app):
    (app.folder / "green.py").write_text(
        "from gevent import monkey; monkey.patch_all()\n"
        "from app import *\n"
        "work = lq.task(lambda: current_job().sleep(0.01) or 'done', name='work')\n"
    )
    app.write("lq = LiteQueue(DATABASE)")
    work = app.lq.task(lambda: None, name="work")
    command = [sys.executable, "-B", "-m", "litequeue", "worker", "green:lq"]
    with Process(command, cwd=app.folder) as worker:
        try:
            assert [work.enqueue().result(WAIT) for _ in range(3)] == ["done"] * 3
            worker.send_signal(signal.SIGTERM)
            assert worker.wait(WAIT) == 0
        finally:
            worker.kill()
