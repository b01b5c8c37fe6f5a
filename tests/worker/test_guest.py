"""What a worker shows its host, and what it leaves alone."""

import logging
import os
import socket
import subprocess
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from litequeue.store import workers
from litequeue.worker import test_signals, worker
from litequeue.worker.chores import janitor
from litequeue.worker.dispatch.dispatcher import Rest
from tests.support import WAIT, until
from tests.worker.helpers import db_of, until_awaited


def test_a_queue_starts_no_thread_until_asked_leaves_none_and_never_touches_its_host(app):
    (app.folder / "app.py").write_text("")
    process = app.spawn(
        f"""
        import logging, signal, threading

        def host():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return handlers, logging.root.handlers[:], logging.root.level

        before = host()
        from litequeue import LiteQueue

        lq = LiteQueue({app.database!r}, retries=0)

        @lq.task
        async def fail():
            raise ValueError("Printed by Python, as no logging is set up.")

        lq.subscribe(lambda event: None)
        fail.enqueue()
        assert threading.active_count() == 1
        lq.start()
        assert lq.wait_idle() and lq.stats().dead == 1
        assert host() == before
        lq.close()
        assert threading.active_count() == 1, threading.enumerate()
        """,
        cold=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )

    printed, complaints = process.communicate(timeout=WAIT)
    assert (process.returncode, printed, complaints.count("Traceback")) == (0, "", 1)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("set_up", "times"),
    [
        ("pass", 1),
        ("logging.root.addHandler(JobLogHandler())", 1),
        ("logging.getLogger('litequeue').addHandler(JobLogHandler())", 1),
        ("logging.basicConfig(); logging.root.addHandler(JobLogHandler())", 1),
        ("logging.getLogger('litequeue').addHandler(logging.NullHandler())", 0),
        ("sys.stderr = None  # As under pythonw.", 0),
    ],
)
def test_a_death_reaches_standard_error_unless_logging_says_otherwise(app, set_up, times):
    app.write("""
        import logging

        lq = LiteQueue(DATABASE, retries=0)

        def fail(where: str):
            raise ValueError(f"in a {where}")

        def warn():
            logging.getLogger("litequeue").warning("A warning of ours from a child.")
    """)
    process = app.spawn(
        f"""
        {set_up}
        lq.task(fail, name="thread").enqueue("thread")
        lq.task(fail, name="child", process=True).enqueue("child")
        lq.task(warn, name="succeeds", process=True).enqueue()
        lq.start(processes=1)
        assert lq.wait_idle() and lq.stats().dead == 2 and lq.health().ok
        lq.close()
        """,
        stderr=subprocess.PIPE,
    )

    text = process.communicate(timeout=WAIT)[1]
    assert process.returncode == 0
    endings = ["\nValueError: in a thread", "\nValueError: in a child", "ours from a child."]
    assert [text.count(each) for each in endings] == [times] * 3
    assert (text.count("in fail\n"), "succeeds" in text) == (2 * times, False)


@pytest.mark.only("sqlite")
def test_starting_and_closing_leaves_no_descriptor_or_lock_file(app):
    app.write("""
        import psutil

        lq = LiteQueue()

        @lq.task
        async def work():
            pass

        def cycle():
            with lq.open(DATABASE):
                lq.start()
                work.enqueue().result()
            us = psutil.Process()
            return us.num_handles() if sys.platform == "win32" else us.num_fds()
    """)

    app.run("assert cycle() == cycle() == cycle()")

    assert os.listdir(f"{app.database}-workers") == []


@pytest.mark.only("sqlite")
def test_idle_workers_write_nothing_and_check_a_few_times_a_second(make_lq, count_rounds):
    lq, other, onlooker = (make_lq(stall_timeout=0.5, retention=1) for _ in range(3))
    lq.task(lambda: None, name="work").using(delay=3600).enqueue()
    for each in (lq, other):
        each.start()
        assert each.wait_idle(WAIT)
    version, rounds = db_of(onlooker).version(), count_rounds(lq)
    began = time.monotonic()

    until(lambda: len(rounds) >= 14)

    assert time.monotonic() - began > 0.5
    assert db_of(onlooker).version() == version


def test_health_lists_the_living_workers_and_is_ok_only_while_started(lq, make_lq):
    onlooker = make_lq()
    lq.start(threads=3, queues=["mail"])
    assert lq.wait_idle(WAIT)

    health = lq.health()
    assert (health.ok, health.running, health.last_error) == (True, True, None)
    [info] = health.workers
    assert (info.host, info.pid) == (socket.gethostname(), os.getpid())
    assert (info.threads, info.queues) == (3, ("mail",))
    assert onlooker.health().workers == health.workers

    assert lq.stop()
    health = lq.health()
    assert (health.ok, health.running, health.workers) == (False, False, ())


def test_a_killed_worker_leaves_the_list_at_once_and_the_register_at_the_next_start(app):
    app.write("lq = LiteQueue(DATABASE)")
    process = app.spawn("lq.start(); time.sleep(600)")
    until(lambda: app.lq.health().workers)
    [dead] = db_of(app.lq).read(workers.registered)

    process.kill()

    until(lambda: not app.lq.health().workers)
    app.lq.start()
    until(lambda: dead not in db_of(app.lq).read(workers.registered))


@pytest.mark.parametrize("by", ["its own process", "another"])
def test_a_worker_that_was_taken_for_dead_registers_again(lq, make_lq, by):
    lq.start()
    assert lq.wait_idle(WAIT)
    db = db_of(make_lq() if by == "another" else lq)
    db.write(lambda tx: workers.expel(tx, workers.registered(tx)))

    until(lambda: lq.health().workers)


@pytest.mark.only("sqlite")
@pytest.mark.unix("Windows does not delete a file that is open.")
def test_a_worker_whose_lock_file_is_gone_is_forgotten_only_after_its_grace(
    lq, make_lq, monkeypatch
):
    db, now = db_of(lq), [0.0]
    folder = Path(f"{db.location}-workers")
    with closing(db_of(make_lq()).take_worker_lock(7)):
        profile = workers.Profile("h", 1, 1, 0, None, None)
        db.write(lambda tx: workers.beat(tx, 7, profile, None, workers.Report()))
        (folder / "7.lock").unlink()
        monkeypatch.setattr(janitor, "clock", SimpleNamespace(awake=lambda: now[0], SECOND=10**6))
        tidy = janitor.Janitor(db, lq._shared.registry, Rest(db), WAIT).run
        for now[0], left in (0, [7]), (0.9, [7]), (1, []):
            tidy()
            assert db.read(workers.registered) == left
            assert (folder / "7.wake").exists() == bool(left)


def test_health_notices_a_loop_that_makes_no_progress(lq, release, monkeypatch, listen):
    lq.start()
    listen(test_signals.round_ended, lambda loop: release.wait())
    until_awaited(release)
    monkeypatch.setattr(worker, "_STALLED", 0.05)

    assert "no progress" in until(lambda: lq.health().last_error)
    assert (lq.health().ok, lq.health().running) == (False, True)


def test_each_attempt_logs_one_line_at_its_level_with_its_fields(lq, caplog):
    @lq.task(name="work", queue="mail", retries=1, backoff=lambda _: 0)
    def work(fail):
        if fail:
            raise ValueError("first line\nforged line")

    good, bad = work.enqueue(False), work.enqueue(True)
    with caplog.at_level(logging.INFO, "litequeue"):
        lq.start(threads=1)
        assert lq.stop(drain=True)

    assert [(r.levelname, r.job_id, r.attempt, r.outcome) for r in caplog.records] == [
        ("INFO", good.id, 1, "succeeded"),
        ("WARNING", bad.id, 1, "failed"),
        ("ERROR", bad.id, 2, "failed"),
    ]
    record, info = caplog.records[0], good.info()
    assert (record.name, record.task, record.queue) == ("litequeue", "work", "mail")
    assert (record.due_at, record.started_at) == (info.due_at, info.started_at)
    assert timedelta(seconds=record.duration) == info.finished_at - info.started_at
    times = [each.isoformat(timespec="milliseconds") for each in (info.due_at, info.started_at)]
    for part in (f"job {good.id}", "work", *times, "succeeded", f"{record.duration:.3f} s"):
        assert part in record.getMessage()
    assert r"ValueError: first line\nforged line" in caplog.records[2].getMessage()
