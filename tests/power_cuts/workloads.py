"""Programs that run under the recorder, and mark each thing that a call has confirmed to them.

python -m tests.power_cuts.workloads NAME DURABILITY
"""

import ctypes
import json
import os
import queue
import signal
import sqlite3
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from litequeue import DuplicateJob, LiteQueue, current_job
from litequeue.store.copy import copy_queue
from tests.release import samples
from tests.support import until

WORKLOADS = {}
DAY = 86_400


def declare(lq, in_step, after_step=lambda job, name: None):
    """The application. The checker runs it too, on what a cut has left."""

    @lq.task(name="later")
    def later(name: str) -> None: ...

    @lq.task(name="order")
    def order(name: str) -> str:
        job = current_job()

        def step(step_name):
            job.step(step_name, lambda: in_step(job.id, step_name))
            after_step(job.id, step_name)

        step("reserve")
        word = job.receive("word", str)
        step("ship")
        return word

    return SimpleNamespace(later=later.using(delay=DAY), order=order)


def summary(info):
    fields = ("task", "state", "arguments", "result", "history", "steps", "waiting_for")
    return [repr(getattr(info, name)) for name in fields]


class Program:
    """A queue under the recorded folder, whose calls leave marks."""

    def __init__(self, name="jobs.db", dies_at=None):
        self.name, self._dies_at = name, dies_at
        self.lq = LiteQueue(ROOT / name, durability=DURABILITY)
        self.app = declare(self.lq, self._in_step, self._after_step)

    def mark(self, kind, job, value):
        mark(self.name, kind, job, value)

    def _in_step(self, job, name):
        if self._dies_at == name:
            die_at_next_sync()

    def _after_step(self, job, name):
        self.mark("step", job, name)
        if (self._dies_at, name) == ("outcome", "ship"):
            die_at_next_sync()

    def enqueue(self, name, task="later", **options):
        job = getattr(self.app, task).using(**options).enqueue(name)
        self.mark("accepted", job.id, name)
        return job

    def send(self, job):
        job.send("word", word := f"word {job.id}")
        self.mark("message", job.id, word)

    def result(self, job):
        self.mark("result", job.id, job.result(60))


def mark(database, kind, job=None, value=None):
    ctypes.CDLL(None).mark(json.dumps([database, kind, job, value]).encode())


def die_at_next_sync():
    ctypes.c_int.in_dll(ctypes.CDLL(None), "die_at_next_sync").value = 1


def start(function, *arguments):
    """Calls it in a process that never closes its database. Returns a wait for the exit code."""
    if not (child := os.fork()):
        try:
            kept = function(*arguments)  # noqa: F841
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def workload(function):
    WORKLOADS[function.__name__] = function
    return function


@workload
def new_folders():
    (ROOT / "theirs").mkdir()
    for name in ("ours/deep/jobs.db", "theirs/jobs.db") * 2:
        program = Program(name)
        for n in range(3):
            program.enqueue(f"job {n}")
        program.lq.close()


@workload
def workflows():
    def produce():
        program = Program()
        jobs = [program.enqueue(f"order {n}", "order") for n in range(6)]
        for job in jobs:
            program.send(job)
            program.result(job)
        return program

    worker = Program()
    wait = start(produce)
    worker.lq.start(threads=2)
    assert wait() == 0
    worker.lq.close()


@workload
def turns():
    """What a worker writes in turns that begin without a sync. Each stage ends with its mark."""
    program, began = Program(), threading.Event()
    lq, reports = program.lq, queue.SimpleQueue()
    lq.subscribe(lambda event: event.kind == "progress" and reports.put(event))
    plain = lq.task(lambda name: name, name="plain")

    @lq.task(name="long")
    def long() -> None:
        job = current_job()
        for n in range(3):
            job.progress(n, 3)
            reports.get(timeout=60)
        program.mark("stage", None, "progress")
        job.checkpoint("half")
        program.mark("checkpoint", job.id, "half")

    @lq.task(name="timely", expires=DAY)
    def timely() -> None:
        program.mark("started", current_job().id, 1)

    @lq.task(name="limited", rate_limit="1/h")
    def limited() -> None:
        program.mark("started", current_job().id, 1)
        began.set()

    lq.start()
    plain.enqueue("Makes the lane, and the WAL.").result(60)
    lq.wait_idle(60)
    program.mark("stage", None, "ready")
    program.result(plain.enqueue("one"))
    program.mark("stage", None, "one job")
    long.enqueue().result(60)

    lq.queue("paused").pause()
    expiring = plain.using(queue="paused", expires=0.05).enqueue("expires")
    until(lambda: expiring.info().state == "cancelled")
    program.mark("state", expiring.id, "cancelled")

    # If a cut undid its start, it would expire as a job that never began, with its work half done.
    timely.enqueue().result(60)

    limited.enqueue()
    assert began.wait(60)
    lq.close()


@workload
def checkpoint():
    program = Program()
    program.enqueue("first")
    before = (ROOT / "jobs.db").stat().st_size
    while (ROOT / "jobs.db").stat().st_size == before:
        program.enqueue("x" * (10 if DURABILITY == "full" else 100_000))
    with ThreadPoolExecutor(4) as threads:  # These overwrite the WAL, and share their commits.
        list(threads.map(program.enqueue, map(str, range(80))))
    with program.lq.batch() as batch:
        for _ in range(20):
            batch.add(program.app.later, "batch")
    for job in batch.jobs:
        program.mark("accepted", job.id, "batch")


@workload
def migration():
    with tempfile.TemporaryDirectory() as elsewhere:
        sample = Path(samples.restore("format2", Path(elsewhere, "sample.db")))
        (ROOT / "jobs.db").write_bytes(sample.read_bytes())
        with LiteQueue(sample) as lq:
            jobs = lq.jobs()
    for each in (ROOT / "jobs.db", ROOT):
        os.fsync(os.open(each, os.O_RDONLY))
    assert len(jobs) > 15
    for info in jobs:
        mark("jobs.db", "unchanged", info.id, summary(info))
    mark("jobs.db", "begin")
    program = Program()
    program.enqueue("after the migration")
    program.lq.close()


@workload
def backup():
    program = Program()
    jobs = {program.enqueue(name).id: name for name in map(str, range(8))}
    mark("jobs.db", "begin")
    mark("backups/monday/jobs.db", "whole", value=len(jobs))
    program.lq.backup(ROOT / "backups/monday/jobs.db")
    for job, name in jobs.items():
        mark("backups/monday/jobs.db", "accepted", job, name)
    copy_queue(ROOT / "jobs.db", ROOT / "copies/jobs.db", lambda done, rows: None)
    for job, name in jobs.items():
        mark("copies/jobs.db", "accepted", job, name)
    program.enqueue("after the backup")


@workload
def compact():
    program = Program()
    with closing(sqlite3.connect(ROOT / "jobs.db")) as own:
        own.executescript("""
            CREATE TABLE notes (text PRIMARY KEY);
            INSERT INTO notes (rowid, text) VALUES (2, 'two'), (5, 'five');
        """)
    program.mark("notes", None, [[2, "two"], [5, "five"]])
    for n in range(8):
        program.app.later.using(queue="bulk").enqueue("x" * 20_000)
        program.enqueue(f"job {n}")
    program.lq.queue("bulk").purge()
    mark("jobs.db", "begin")
    assert program.lq.compact() > 160_000
    program.enqueue("after compacting")


@workload
def confirmations():
    """Calls that only read, of commits that have not been synced."""

    def enqueue_and_die(key):
        program = Program()
        program.enqueue("Starts the WAL, which has a sync of its own.")
        die_at_next_sync()
        program.app.later.using(key=key).enqueue(key)

    def run_and_die(dies_at):
        program = Program(dies_at=dies_at)
        program.send(program.enqueue(dies_at, "order"))
        program.lq.run_due()

    def keep(key, program=None, **options):
        program = program or Program()
        before = len(program.lq.jobs())
        program.enqueue(key, key=key, on_duplicate="keep", **options)
        assert len(program.lq.jobs()) == before
        return program

    def duplicate(key, program=None, **options):
        program = program or Program()
        try:
            program.app.later.using(key=key, **options).enqueue(key)
        except DuplicateJob as error:
            program.mark("accepted", error.job_id, key)
            return program
        raise AssertionError("The job was not there.")

    def look(key):
        program = Program()
        program.mark("accepted", program.lq.jobs(key=key)[0].id, key)
        return program

    def result(_):
        program = Program()
        program.result(program.lq.job(program.lq.jobs(task="order")[0].id))
        return program

    def replay(_):
        program = Program()
        program.lq.run_due()
        return program

    for kill, confirm, argument in [
        *((enqueue_and_die, each, each.__name__) for each in (keep, duplicate, look)),
        (run_and_die, result, "outcome"),
        (run_and_die, replay, "reserve"),
    ]:
        assert start(kill, argument)() == -signal.SIGKILL
        assert start(confirm, argument)() == 0

    program = Program()
    with closing(sqlite3.connect(ROOT / "jobs.db")) as lax:
        lax.execute("PRAGMA synchronous = NORMAL")  # As many applications have it.
        for confirm in (keep, duplicate):
            for connection in (None, lax):
                key = f"{confirm.__name__}, in a transaction: {bool(connection)}"
                program.app.later.using(key=key, connection=lax).enqueue(key)
                lax.commit()
                confirm(key, program, connection=connection)
                lax.commit()
        lax.isolation_level = None
        program.enqueue("in autocommit", connection=lax)


if __name__ == "__main__":
    ROOT, DURABILITY = Path(os.environ["RECORDED"]), sys.argv[2]
    WORKLOADS[sys.argv[1]]()
