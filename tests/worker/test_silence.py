"""A worker with nothing to do sleeps until it is woken, and nothing comes later for that."""

import ctypes
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from litequeue import current_job
from litequeue.api.inspector import Inspector
from litequeue.model import clock
from litequeue.store.engine.sqlite.worker_lock import WorkerFolder
from litequeue.system import doorbell, sessions
from litequeue.worker import loop
from litequeue.worker.context import current_attempt
from litequeue.worker.dispatch import dispatcher, heartbeat, in_flight
from tests.support import WAIT, until
from tests.worker.helpers import db_of, kill, outcomes, reaches, until_awaited

pytestmark = [pytest.mark.only("sqlite"), pytest.mark.linux("Other systems poll.")]


def core_of(lq):
    return lq._workers[-1]._core


@pytest.mark.parametrize(("job", "most"), [(None, 25), ("long", 60), ("usually short", 60)])
def test_the_loop_seldom_wakes_in_a_minute(lq, release, monkeypatch, job, most):
    work = lq.task(lambda long: long and release.wait(WAIT), name="work", timeout=3600)
    lq.every(3600, name="hourly")(lambda: None)
    lq.start(threads=1)
    if job == "usually short":
        work.enqueue(False).result(WAIT)
    if job:
        work.enqueue(True)
        until_awaited(release)
    wake, awake, skipped, naps = core_of(lq).control.wake, clock.awake, [0.0], []
    # As in the benchmark, the minute begins after 20 s. A new worker looks more often at first.
    wait, end = wake.wait, awake() + 80

    def skip_the_nap(seconds):
        if clock.awake() > end:
            return wait(seconds)
        naps.append(clock.awake())
        if not wait(0.005):  # Long enough for the hint that follows a beat.
            skipped[0] += seconds
        return None

    monkeypatch.setattr(clock, "awake", lambda: awake() + skipped[0])
    monkeypatch.setattr(wake, "wait", skip_the_nap)
    until(lambda: clock.awake() > end)

    assert 0 < sum(each > end - 60 for each in naps) <= most
    release.set()
    assert lq.stop(timeout=WAIT)  # Before the clock goes back.


@pytest.fixture
def asleep(monkeypatch):
    """Gives a wait for a worker's sleep. Its naps have no end, so it acts only if it is woken."""
    for module in (loop, dispatcher, in_flight):
        monkeypatch.setattr(module, "LONGEST_NAP", 3600)
    monkeypatch.setattr(heartbeat, "FROZEN_AFTER", clock.DAY)
    monkeypatch.setattr(dispatcher, "_QUIET", 0.02)
    monkeypatch.setattr(in_flight, "_ALERT", 0.15)
    return lambda lq: until(lambda: lq._workers[-1].loop.next_at() > clock.awake() + WAIT)


@pytest.fixture
def work(lq):
    return lq.task(lambda: "done", name="work")


def test_the_commit_of_a_callers_long_transaction_wakes_it(lq, database, work, asleep):
    lq.start()
    with closing(sqlite3.connect(database)) as own:
        asleep(lq)
        job = work.using(connection=own).enqueue()
        until(lambda: core_of(lq).dispatcher._poll_gap == dispatcher._IDLE)
        own.commit()

    assert job.result(WAIT) == "done"


def test_it_stays_awake_while_a_commit_could_be_written_and_not_yet_seen(lq, database, asleep):
    lq.start()
    asleep(lq)
    with closing(sqlite3.connect(database)) as own:
        own.execute("BEGIN IMMEDIATE")
        assert not core_of(lq).dispatcher.watch()
        assert lq.health().ok
    assert until(core_of(lq).dispatcher.watch)


def test_a_commit_whose_writer_never_rings_wakes_it(lq, make_lq, work, asleep, monkeypatch):
    monkeypatch.setattr(WorkerFolder, "hint", lambda self: None)
    lq.start()
    for _ in range(2):
        asleep(lq)
        assert make_lq().task(lambda: "", name="work").enqueue().result(WAIT) == "done"


def test_a_limit_that_another_process_raises_wakes_it(lq, make_lq, asleep):
    other = make_lq()
    job = lq.task(lambda: "done", name="work", limit=lq.limit("downloads", concurrency=1)).enqueue()
    other.limit("downloads").set(concurrency=0)
    lq.start()
    asleep(lq)

    other.limit("downloads").set(concurrency=1)

    assert job.result(WAIT) == "done"


def test_a_limit_that_its_own_code_declares_again_wakes_it(lq, asleep):
    limit = lq.limit("downloads", rate_limit="1/h")
    work = lq.task(lambda: "done", name="work", limit=limit)
    first, second = work.enqueue(), work.enqueue()
    lq.start()
    first.result(WAIT)
    asleep(lq)

    lq.limit("downloads", rate_limit="2/h")

    assert second.result(WAIT) == "done"


def test_a_task_that_a_crontab_takes_off_its_limit_wakes_it(lq, asleep):
    work = lq.task(lambda: "done", name="work", limit=lq.limit("downloads", rate_limit="1/h"))
    first, second = work.enqueue(), work.enqueue()
    lq.start()
    first.result(WAIT)
    asleep(lq)

    Inspector(lq).restrict("work", requires=None, limit=None)

    assert second.result(WAIT) == "done"


@pytest.mark.parametrize(("action", "state"), [("cancel", "cancelled"), ("pause", "paused")])
def test_an_interruption_wakes_one_whose_only_thread_is_busy(lq, make_lq, asleep, action, state):
    began = threading.Event()
    job = lq.task(lambda: began.set() or current_job().sleep(3600), name="long").enqueue()
    lq.start(threads=1)
    assert began.wait(WAIT)
    asleep(lq)

    getattr(make_lq().job(job.id), action)()

    until(lambda: outcomes(job))
    reaches(job, state)


def test_progress_and_a_logged_line_wake_it(lq, asleep):
    steps = threading.Semaphore(0)

    @lq.task(name="long")
    def long():
        steps.acquire(timeout=WAIT)
        current_job().progress(1, 2)
        steps.acquire(timeout=WAIT)
        current_attempt.get().log("INFO", "Half way.")
        steps.acquire(timeout=2 * WAIT)

    job = long.enqueue()
    lq.start()
    for news in (lambda: job.info().progress, job.logs):
        asleep(lq)
        steps.release()
        until(news)
    steps.release()


def test_a_long_job_in_a_child_process_is_heard_and_interrupted_without_polls(app):
    app.write("""
        from litequeue.worker.child import parent

        parent.POLL_INTERVAL, wait = 0.001, parent.Batch._next_wait
        parent.Batch._next_wait = lambda self: 3600 if wait(self) > 0.01 else 0.001
        lq = LiteQueue(DATABASE)

        @lq.task(name="long", process=True)
        def long():
            note("began")
            current_job().sleep(0.2)
            current_job().progress(1, 2)
            current_job().sleep(3600)
    """)
    app.spawn("long.enqueue(); lq.run()")
    until(app.ledger)
    job = app.lq.job(1)
    until(lambda: job.info().progress)

    job.cancel()

    reaches(job, "cancelled")


def test_a_quiet_job_that_ignores_its_timeout_is_recorded(lq, release, asleep):
    job = lq.task(lambda: release.wait(2 * WAIT), name="deaf", timeout=0.4, retries=0).enqueue()
    lq.start()
    reaches(job, "dead")


def test_a_task_or_a_schedule_that_is_declared_late_wakes_it(lq, make_lq, asleep):
    job, fired = make_lq().task(lambda: "", name="late").enqueue(), threading.Event()
    lq.start()
    asleep(lq)
    lq.task(lambda: "done", name="late")
    assert job.result(WAIT) == "done"

    asleep(lq)
    lq.every(0.1, name="often")(lambda: fired.set())
    assert fired.wait(WAIT)


def test_a_jump_of_the_wall_clock_wakes_it(lq, work, asleep, monkeypatch):
    job = work.using(delay=clock.DAY / clock.SECOND).enqueue()
    lq.start()
    asleep(lq)
    _, timer = core_of(lq)._lock_keeper._lock._bell._sources
    # A test may not set the clock. So it checks what the kernel was asked, and acts its part.
    asked = Path(f"/proc/self/fdinfo/{timer}").read_text()
    assert "clockid: 0\n" in asked
    assert "settime flags: 03\n" in asked

    monkeypatch.setattr(db_of(lq), "now", lambda: clock.now() + clock.DAY)
    assert not ctypes.CDLL(None).timerfd_settime(timer, 0, (ctypes.c_long * 4)(0, 0, 0, 1), None)

    assert job.result(WAIT) == "done"
    assert not core_of(lq).dispatcher.watch()  # A clock that is faked would move unheard.


def test_it_takes_over_from_a_peer_that_appears_and_dies(app, lq, asleep):
    app.write("""
        lq = LiteQueue(DATABASE)
        work = lq.task(lambda: note("began") or wait_for("never"), name="work")
    """)
    job = lq.task(lambda: None, name="work").using(queue="theirs").enqueue()
    lq.start(queues=["ours"])
    asleep(lq)

    peer = app.spawn("lq.run()")
    until(app.ledger)
    kill(peer)

    assert until(lambda: outcomes(job)) == ["crashed"]


@pytest.mark.parametrize("loss", ["lock", "doorbell", "folder", "move"])
def test_it_no_longer_checks_its_files_and_still_makes_them_again(
    lq, database, asleep, monkeypatch, loss
):
    folder, waits, drain = Path(f"{database}-workers"), [0], doorbell._drain
    monkeypatch.setattr(doorbell, "_drain", lambda *given: waits.append(given[1]) or drain(*given))
    lq.start()
    asleep(lq)
    until(lambda: waits[-1] > WAIT)
    bell, lock = (next(folder.glob(each)) for each in ("*.wake", "*.lock"))

    {
        "lock": lock.unlink,
        "doorbell": bell.unlink,
        "folder": lambda: shutil.rmtree(folder, ignore_errors=True),
        "move": lambda: folder.rename(folder.with_name("elsewhere")),
    }[loss]()

    until(lambda: lock.exists() and bell.exists())


def test_the_loss_of_its_database_wakes_it(lq, database, asleep):
    lq.start()
    asleep(lq)
    Path(database).unlink()
    until(lambda: db_of(lq).write_error)


@pytest.mark.parametrize(
    "stop", ["lq.stop()", "signal.pthread_kill(threading.get_ident(), signal.SIGTERM)"]
)
def test_the_main_thread_of_run_sleeps_until_another_thread_has_news(app, stop):
    app.write(f"""
        import signal, threading
        lq = LiteQueue(DATABASE)

        @lq.task(name="work")
        def work():
            note("began")
            wait_for("stop")
            {stop}
    """)
    process = app.spawn("work.enqueue(); lq.run()")
    until(app.ledger)

    app.raise_flag("stop")

    assert process.wait(WAIT) == 0


@pytest.mark.parametrize("news", ["prints", "exits", "is cancelled", "times out"])
def test_a_quiet_program_wakes_its_thread_only_with_news(lq, tmp_path, monkeypatch, news):
    monkeypatch.setattr(sessions, "_LONGEST_SLEEP", 10 * WAIT)
    sleep, asleep, lines = sessions.Sleeper.sleep, threading.Event(), []

    def note_the_long_sleep(self, nap, at_most):
        if nap == sessions._LONGEST_NAP:
            asleep.set()
            sleeps.append(at_most)
        sleep(self, nap, at_most=at_most)

    sleeps = []
    monkeypatch.setattr(sessions.Sleeper, "sleep", note_the_long_sleep)
    os.mkfifo(pipe := tmp_path / "pipe")
    script = 'read -r word < "$0"; [ "$word" = exits ] || { echo "$word"; exec sleep 1000; }'

    @lq.task(retries=0, timeout=1 if news == "times out" else None)
    def quiet() -> None:
        current_job().run_command(["sh", "-c", script, pipe], on_line=lines.append)

    job = quiet.enqueue()
    lq.start()
    if news == "times out":
        reaches(job, "dead")
        until(lambda: job.info().worker is None)
        assert len(sleeps) <= 2
        return
    assert asleep.wait(WAIT)
    if news != "is cancelled":
        pipe.write_text(f"{news}\n")
    if news == "prints":
        until(lambda: lines == ["prints"])
    if news != "exits":
        job.cancel()
    reaches(job, "succeeded" if news == "exits" else "cancelled")
    assert len(sleeps) <= 2
