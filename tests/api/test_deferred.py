"""What a program loads, and when. Each test needs a new interpreter, with nothing imported."""

import ast
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from litequeue.api import deferred

APP = """
import contextlib
from datetime import timedelta
from litequeue import Cron, Job, LiteQueue, Task, current_job

lq = LiteQueue()

@lq.task
def mourn(job_id: int): ...

@lq.task(concurrency=1, rate_limit="5/s", on_dead=mourn, retry_on=OSError)
def add(a: int, b: int) -> int:
    return a + b

@lq.task(process=True, max_memory="1 GB")
def crunch(earlier: Job[int]): ...

@lq.cron("30 2 * * *", tz="Europe/Paris")
def nightly(): ...

@lq.every(timedelta(hours=1))
async def hourly(): ...

@lq.around
def traced(job):
    return contextlib.nullcontext()

urgent = add.using(priority=5, key="sum", delay=1, meta={"by": "me"})
lq.on_enqueue(dict)
lq.subscribe(repr)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def run(code):
        words = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")

    return run


def test_declaring_loads_no_sqlalchemy_and_making_a_database_loads_no_worker(run):
    run("""
        import sys
        from app import add, lq
        assert add(1, 2) == 3 and lq.stop() and repr(lq)
        lq.close()
        assert "sqlalchemy" not in sys.modules
        lq.open("jobs.db")
        add.enqueue(1, 2)
        assert "sqlalchemy" in sys.modules and "litequeue.worker.worker" not in sys.modules
    """)


def test_plain_enqueues_to_an_existing_database_load_no_sqlalchemy(run):
    run("from app import lq; lq.open('jobs.db')")
    run("""
        import sqlite3, sys
        from app import add, lq, urgent
        lq.open("jobs.db")
        jobs = [add.enqueue(1, 2), add.using(priority=3, meta={"a": "b" * 900}).enqueue(3, 4)]
        with lq.batch() as batch:
            batch.add(add, 5, 6)
            batch.add(add, 10**600, 0)
        with sqlite3.connect("jobs.db") as connection:
            jobs += [*batch.jobs, add.using(connection=connection).enqueue(7, 8)]
        assert "sqlalchemy" not in sys.modules
        assert urgent.enqueue(0, 0).info().key == "sum"
        lq.run_due()
        assert [job.result() for job in jobs] == [3, 7, 11, 10**600, 15]
    """)


def test_threads_that_all_make_the_first_use_all_get_whole_modules(run):
    run("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from litequeue import LiteQueue
        gate = threading.Barrier(8)

        def use(n):
            lq = LiteQueue()
            task = lq.task(lambda: n, name="work")
            gate.wait()
            job = lq.open(f"{n}.db") and task.enqueue()
            [lq.stats, lq.jobs, lq.schedules.list, lq.health][n % 4]()
            lq.run_due()
            return job.result()

        assert list(ThreadPoolExecutor(8).map(use, range(8))) == list(range(8))
    """)


@pytest.mark.unix("It forks.")
def test_a_fork_waits_for_an_import_in_another_thread(run):
    run("""
        import os, signal, sys, threading, warnings
        from app import add, lq
        from litequeue import LiteQueue
        warnings.simplefilter("ignore", DeprecationWarning)
        importing, forking = threading.Event(), threading.Event()

        def hold_the_import(event, details):
            if event == "import" and details[0] == "sqlalchemy":
                importing.set()
                forking.wait()

        sys.addaudithook(hold_the_import)
        os.register_at_fork(before=forking.set)
        threading.Thread(target=LiteQueue, args=["other.db"]).start()
        importing.wait()
        if not os.fork():
            signal.alarm(30)
            lq.open("jobs.db")
            os._exit(add.enqueue(1, 2).id)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
    """)


def test_the_real_clock_stays_real_if_the_first_use_comes_under_freezegun(run):
    run("""
        import freezegun
        from app import add, lq
        with freezegun.freeze_time("2001-01-01"):
            job = lq.open("jobs.db") and add.enqueue(1, 2)
            lq.run_due()
            assert job.info().finished_at.year == 2001
            from litequeue.store.engine.database import real_now_ns
            assert real_now_ns() > 1.7e18
        assert add.enqueue(1, 2).info().enqueued_at.year > 2001
    """)


def test_type_checkers_are_shown_the_modules_that_are_really_imported():
    tree = ast.parse(Path(deferred.__file__).read_text())
    [shown] = [node.body for node in tree.body if isinstance(node, ast.If)]
    names = {name.name: f"{line.module}.{name.name}" for line in shown for name in line.names}
    assert names == deferred.MODULES


@pytest.mark.parametrize(
    "call", ["lq.queue('a').pause()", "lq.queue('a').resume()", "lq.schedules.add('s', noop, 60)"]
)
def test_a_first_write_does_not_import_while_it_holds_the_write_lock(run, call):
    run("from app import lq; lq.open('jobs.db')")
    run(f"""
        import sys
        from app import lq
        noop = lq.task(lambda: None, name="noop")
        writer, held = lq.open("jobs.db")._shared.db._writer, []
        sys.addaudithook(
            lambda event, details: event == "import"
            and details[0] == "sqlalchemy"
            and held.append(writer.lock.locked())
        )
        {call}
        assert held == [False]
    """)


def test_a_jobs_first_step_spawn_and_wait_import_nothing_of_ours(run):
    run("""
        import sys
        from litequeue import LiteQueue, current_job

        lq = LiteQueue("jobs.db")
        child = lq.task(lambda: None, name="child")

        @lq.task
        def parent() -> list[str]:
            before, job = set(sys.modules), current_job()
            job.step("step", lambda: 1)
            job.spawn("child", child)
            job.suspend("no time", 0)
            return [name for name in set(sys.modules) - before if name.startswith("litequeue")]

        job = parent.enqueue()
        lq.run_due()
        assert job.result() == [], job.result()
    """)


@pytest.mark.parametrize("models_come", ["after the freeze", "during the freeze"])
def test_opening_under_freezegun_leaves_sqlalchemy_fit_for_the_applications_models(
    run, tmp_path, models_come
):
    (tmp_path / "models.py").write_text(
        textwrap.dedent("""
        from datetime import date, datetime
        from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

        class Base(DeclarativeBase): ...

        class User(Base):
            __tablename__ = "users"
            joined: Mapped[datetime] = mapped_column(primary_key=True)
            born: Mapped[date]
        """)
    )
    run(f"""
        import datetime, freezegun
        from app import lq
        with freezegun.freeze_time("2001-01-01"):
            lq.open("jobs.db").run_due()
            assert datetime.datetime.now().year == datetime.date.today().year == 2001
            if {models_come == "during the freeze"}:
                import models
        import models
        assert [str(each.type) for each in models.User.__table__.c] == ["DATETIME", "DATE"]
    """)
