"""Jobs in real child processes: what works there, and how the children end."""

import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from litequeue import LiteQueue
from litequeue.system.processes import is_alive
from tests.support import WAIT, until
from tests.worker.helpers import outcomes, reaches

sqlite_only = pytest.mark.only("sqlite")
unix_only = pytest.mark.unix("It is about its signals, terminals or forks.")

PRELUDE = """
import ctypes, re, subprocess
from litequeue.worker.child import parent, pool

parent.KILL_AFTER = 0.3
lq = LiteQueue(DATABASE, retries=0, backoff=lambda failures: 0)

def hold_the_gil():
    re.match("(a*)*b", "a" * 99)

def start_grandchild(**options):
    command = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    note("pid", subprocess.Popen(command, **options).pid)

@lq.task(process=True, name="pid")
def pid() -> int:
    return os.getpid()
"""


def write(app, source=""):
    app.write(PRELUDE + textwrap.dedent(source))


def lives(pid):
    try:
        return is_alive(psutil.Process(int(pid)))
    except psutil.NoSuchProcess:
        return False


def survivors(app):
    return [pid for _, pid in app.ledger("pid") if lives(pid)]


def test_a_child_has_all_of_current_job_and_is_bound_to_a_database_that_was_opened_late(app):
    app.write("""
        import asyncio, logging, sqlalchemy
        from contextlib import asynccontextmanager, contextmanager

        lq = LiteQueue(retries=1, backoff=lambda failures: 0)
        logging.basicConfig(filename=HERE / "log", level="INFO", format="%(process)d %(message)s")

        @lq.around
        @contextmanager
        def plain(job):
            note("around", job.task, os.getpid())
            yield

        @lq.around
        @asynccontextmanager
        async def awaiting(job):
            note("async-around", job.task, os.getpid())
            yield

        @lq.task(name="parent's")
        def parents() -> int:
            return os.getpid()

        @lq.task(process=True, name="work")
        def work(size: int) -> tuple[int, int, str]:
            job = current_job()
            lq.start()
            first = job.step("once", lambda: job.attempt)
            if job.attempt == 1:
                raise ValueError("again")
            job.progress(1, 2, "half")
            until = lambda: lq.job(job.id).info().progress
            while not until():
                job.sleep(0.01)
            logging.getLogger("app").info("in job %d", job.id, extra={"odd": lambda: 0})
            note("enqueued", parents.enqueue().result())
            job.progress(2, 2)
            return os.getpid(), first, "x" * size

        @lq.task(process=True, name="completes")
        async def completes() -> str:
            await current_job().asleep(0)
            url = DATABASE if "://" in DATABASE else f"sqlite:///{DATABASE}"
            url = url.replace("postgresql:", "postgresql+psycopg:")
            with sqlalchemy.create_engine(url).begin() as connection:
                current_job().complete(connection, "in the transaction")
            raise ValueError("too late")
    """)

    parent, child, first, size = app.run("""
        lq.open(DATABASE).start(processes=1)
        pid, first, text = work.enqueue((1 << 20) - 50).result(30)
        assert completes.enqueue().result(30) == "in the transaction"
        assert lq.stop(drain=True)
        print(os.getpid(), pid, first, len(text))
    """).split()

    assert (first, int(size)) == ("1", (1 << 20) - 50)
    assert parent != child and not lives(child)
    assert app.ledger("enqueued") == [["enqueued", parent]]
    wrapped = [["work", child]] * 2 + [["parent's", parent], ["completes", child]]
    assert [line[1:] for line in app.ledger("around")] == wrapped
    assert [line[1:] for line in app.ledger("async-around")] == wrapped
    assert (app.folder / "log").read_text().count(f"{child} in job 1\n") == 1
    info = app.lq.job(1).info()
    assert (info.progress.done, info.history[0].error.message) == (2, "again")
    assert 'raise ValueError("again")' in info.history[0].error.traceback


@sqlite_only
def test_a_timeout_a_cancel_and_a_stop_each_kill_a_child_that_holds_the_gil_and_its_family(app):
    write(
        app,
        """
        @lq.task(process=True, name="hog")
        def hog():
            note("pid", os.getpid())
            start_grandchild()
            start_grandchild(start_new_session=True)
            note("hogging", current_job().id)
            (HERE / "hogging").touch()
            hold_the_gil()
    """,
    )
    worker = app.spawn("""
        # To start the grandchildren can take longer than the timeout.
        kill = parent.ChildProcess.kill_for_stack
        parent.ChildProcess.kill_for_stack = lambda self: wait_for("hogging") or kill(self)
        hog.using(timeout=0.5).enqueue(), hog.enqueue(), hog.enqueue()
        lq.start(processes=1)
        wait_for("stop")
        assert lq.stop(interrupt=True)
    """)
    until(lambda: app.ledger("hogging"))
    timed_out = reaches(app.lq.job(1), "dead")
    assert not any(lives(pid) for _, pid in app.ledger("pid")[:3])
    assert outcomes(app.lq.job(1)) == ["timed_out"]
    assert "hold_the_gil" in timed_out.error.traceback or sys.platform == "win32"

    until(lambda: len(app.ledger("hogging")) == 2)
    app.lq.job(2).cancel()
    reaches(app.lq.job(2), "cancelled")
    assert not any(lives(pid) for _, pid in app.ledger("pid")[:6])

    until(lambda: len(app.ledger("hogging")) == 3)
    app.raise_flag("stop")
    assert worker.wait(WAIT) == 0
    assert (app.lq.job(3).info().state, outcomes(app.lq.job(3))) == ("ready", ["interrupted"])
    assert survivors(app) == []


@sqlite_only
def test_a_job_that_stops_when_signalled_keeps_its_child_unless_it_leaves_a_process_behind(app):
    write(
        app,
        """
        parent.KILL_AFTER = 20

        @lq.task(process=True, timeout=0.05)
        def polite(messy):
            if messy:
                start_grandchild()
            current_job().sleep(600)
    """,
    )
    app.run("""
        lq.start(processes=1)
        first = pid.enqueue().result(30)
        polite.enqueue(False)
        assert pid.enqueue().result(30) == first
        polite.enqueue(True)
        assert pid.enqueue().result(30) != first
        import psutil
        sleeper = int((HERE / "ledger").read_text().split()[1])
        assert not psutil.pid_exists(sleeper) or psutil.Process(sleeper).status() == "zombie"
    """)
    assert outcomes(app.lq.job(2)) == outcomes(app.lq.job(4)) == ["timed_out"]


@sqlite_only
def test_a_childs_death_fails_its_own_job_alone_and_names_the_cause(app):
    write(
        app,
        """
        @lq.task(process=True)
        def die(how):
            if how == "segfault":
                import faulthandler
                faulthandler._sigsegv()
            if how == "exit" and current_job().attempt == 1:
                start_grandchild()
                os._exit(3)
            if how == "wait":
                wait_for("go")
    """,
    )
    app.run("""
        lq.start(processes=2)
        bystander = die.enqueue("wait")
        die.enqueue("segfault")
        die.using(retries=1).enqueue("exit").result(30)
        (HERE / "go").touch()
        bystander.result(30)
    """)

    bystander, crashed, exited = (app.lq.job(n).info() for n in (1, 2, 3))
    assert (bystander.attempt, crashed.state, crashed.error.type) == (1, "dead", "ProcessDied")
    if sys.platform != "win32":
        assert "SIGSEGV" in crashed.error.message and "in die" in crashed.error.traceback
    [attempt] = exited.history
    assert (attempt.outcome, attempt.error.message) == (
        "failed",
        "The job's process exited with status 3.",
    )
    assert survivors(app) == []


@sqlite_only
def test_a_slow_leak_fails_nothing_and_a_job_that_passes_max_memory_is_killed(app):
    write(
        app,
        """
        leaked = []

        @lq.task(process=True, max_memory="300M")
        def leak(megabytes: int, stay: bool = False) -> int:
            leaked.append(b"x" * (megabytes << 20))
            if stay:
                hold_the_gil()
            return os.getpid()
    """,
    )
    pids = app.run("""
        lq.start(processes=1)
        print(*[leak.enqueue(60).result(30) for _ in range(4)])
        leak.enqueue(400, stay=True)
        assert lq.wait_idle(30)
    """).split()

    assert pids[0] == pids[1] != pids[3]
    error = app.lq.job(5).info().error
    assert error.type == "MemoryError" and "max_memory is 300 MiB" in error.message


@sqlite_only
def test_a_flood_of_short_jobs_runs_each_once_past_one_that_dies_and_one_that_is_slow(app):
    write(
        app,
        """
        @lq.task(process=True)
        def work(n):
            note("ran", n)
            if n == 300:
                os._exit(1)
            if n == 600:  # The jobs that were claimed behind it must go to the other child.
                while lq.stats().succeeded < 998:
                    time.sleep(0.01)
    """,
    )
    app.run("""
        with lq.batch() as batch:
            for n in range(1000):
                batch.add(work, n)
        lq.start(processes=2)
        assert lq.stop(drain=True)
    """)

    assert sorted(int(n) for _, n in app.ledger("ran")) == list(range(1000))
    assert [job.arguments for job in app.lq.jobs(state="dead")] == [{"n": 300}]
    assert {job.attempt for job in app.lq.jobs(limit=1000)} == {1}


@sqlite_only
def test_children_are_apart_from_threads_start_on_demand_and_leave_when_idle(app):
    write(
        app,
        """
        pool.IDLE = 0.3
        blocker = lq.task(lambda: wait_for("go"), name="blocker")
    """,
    )
    app.run("""
        import psutil

        blocker.enqueue(), blocker.enqueue()
        lq.start(threads=1, processes=2)
        assert psutil.Process().children() == []
        first = pid.enqueue().result(30)
        while psutil.Process().children():
            time.sleep(0.02)
        assert pid.enqueue().result(30) != first
        assert lq.stats(task="blocker").running == 1
    """)


@pytest.mark.parametrize("stage", ["spawned", "importing", "idle", "running", "being killed"])
def test_killing_the_parent_leaves_no_orphan_and_never_two_copies_of_a_job(app, dialect, stage):
    if dialect != "sqlite" and stage != "running":
        pytest.skip("Only a running job involves the database.")
    write(
        app,
        f"""
        stage = {stage!r}
        parent.KILL_AFTER = 600
        if stage == "importing" and (HERE / "started").exists():
            note("at")
            hold_the_gil()

        @lq.task(process=True, name="work")
        def work():
            note("pid", os.getpid())
            start_grandchild()
            if stage == "being killed":
                lq.job(current_job().id).cancel()
                while not current_job().interrupted:
                    time.sleep(0.01)
            if stage != "idle":
                note("at")
                hold_the_gil()
    """,
    )
    parent = app.spawn("""
        (HERE / "started").touch()
        job = work.enqueue()
        lq.start()
        if stage == "idle":
            job.result(30), note("at")
        time.sleep(600)
    """)
    family = lambda: psutil.Process(parent.pid).children(recursive=True)  # noqa: E731
    until(
        lambda: (
            len(family()) >= 1 + (os.name == "posix") if stage == "spawned" else app.ledger("at")
        )
    )
    until(lambda: app.lq.stats().total_enqueued)  # On Windows, a console is a child too.
    before = family()
    app.lq.task(lambda: [pid for _, pid in app.ledger("pid")[:1] if lives(pid)], name="work")
    app.lq.start()

    parent.kill()

    until(lambda: not any(map(is_alive, before)))
    if stage == "being killed":
        reaches(app.lq.job(1), "cancelled")
    elif stage != "idle":
        assert app.lq.job(1).result(WAIT) == []


@unix_only
def test_a_job_is_not_taken_from_a_dead_worker_while_its_child_lives(app):
    write(
        app,
        """
        @lq.task(process=True, name="work")
        def work():
            os.setsid()  # Out of the watchdog's reach, as if its kill were slow.
            note("pid", os.getpid())
            hold_the_gil()
    """,
    )
    parent = app.spawn("work.enqueue(); lq.start(); time.sleep(600)")
    [[_, child]] = until(lambda: app.ledger("pid"))
    try:
        parent.kill(), parent.wait()
        app.lq.task(lambda: lives(child), name="work")
        app.lq.start()
        assert app.lq.wait_idle(WAIT)
        assert app.lq.job(1).info().attempt == 1
    finally:
        os.kill(int(child), signal.SIGKILL)

    assert app.lq.job(1).result(WAIT) is False


@unix_only
@sqlite_only
def test_a_fork_of_the_parent_does_not_keep_its_children_alive_and_ctrl_c_spares_them(app):
    write(
        app,
        """
        @lq.task(process=True)
        def work(flag):
            note("pid", os.getpid())
            wait_for(flag)
    """,
    )
    parent = app.spawn("""
        work.enqueue("go"), work.enqueue("never")
        lq.start(processes=2)
        try:
            note("ready")
            time.sleep(600)
        except KeyboardInterrupt:
            os.fork() and note("forked")
            time.sleep(600)
    """)
    until(lambda: len(app.ledger("pid")) == 2 and app.ledger("ready"))

    os.killpg(parent.pid, signal.SIGINT)
    until(lambda: app.ledger("forked"))
    app.raise_flag("go")
    app.lq.job(1).result(WAIT)
    parent.kill()

    until(lambda: not survivors(app))


@sqlite_only
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("import missing_module", "ModuleNotFoundError: No module named 'missing_module'"),
        ("os._exit(7)", "it exited with status 7"),
        ("time.sleep(600)", "within 3 s"),
    ],
)
def test_a_child_whose_import_goes_wrong_gives_a_clear_error_and_no_storm(app, fault, words):
    write(
        app,
        f"""
        if (HERE / "started").exists():
            note("pid", os.getpid())
            {fault}
        pool.IMPORT_TIMEOUT, pool._FIRST_PAUSE = 3 if "sleep" in {fault!r} else 30, 600
        lq._shared.registry.stall_timeout = 2_000_000
    """,
    )
    app.run("""
        (HERE / "started").touch()
        for _ in range(20):
            pid.enqueue()
        lq.start(processes=1)
        assert lq.wait_idle(30)
    """)

    [message] = {job.error.message for job in app.lq.jobs(state="dead")}
    assert "could not import task 'pid'" in message and words in message
    assert (app.lq.stats().dead, survivors(app)) == (20, [])
    assert len(app.ledger("pid")) <= 1


SCRIPT = """
import os
from dataclasses import dataclass
from litequeue import LiteQueue

lq = LiteQueue("jobs.db", retries=0)

@dataclass
class Point:
    x: int

@lq.task(process=True)
def move(point: Point) -> Point:
    return Point(point.x + 1)

def main():
    os.makedirs("elsewhere", exist_ok=True)
    os.chdir("elsewhere")
    lq.start()
    print(move.enqueue(Point(1)).result(30))
"""


@pytest.mark.parametrize("command", [["tool/main.py"], ["-m", "tool.main"]])
def test_a_scripts_own_tasks_run_in_children(tmp_path, command):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/main.py").write_text(SCRIPT + 'if __name__ == "__main__":\n    main()\n')

    output = subprocess.check_output([sys.executable, "-B", *command], cwd=tmp_path, text=True)

    assert output == "Point(x=2)\n"
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_script_without_a_guard_is_told_so_and_enqueues_nothing_twice(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT + "main()\n")

    done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, text=True, capture_output=True)

    assert 'under `if __name__ == "__main__":`' in done.stderr
    with LiteQueue(tmp_path / "jobs.db") as lq:
        assert [job.state for job in lq.jobs()] == ["dead"]


def double(n: int) -> int:
    if n < 0:
        raise ValueError
    return 2 * n


@sqlite_only
def test_a_task_that_is_declared_at_run_time_works_with_its_own_backoff(lq):
    task = lq.task(double, process=True, retries=1, backoff=lambda failures: 3600)
    good, bad = task.enqueue(2), task.enqueue(-1)
    lq.start(processes=1)

    assert lq.wait_idle(WAIT)
    assert good.result(0) == 4
    info = bad.info()
    assert (info.due_at - info.history[0].finished_at).total_seconds() == 3600

    lq.around(lambda job: open(os.devnull))  # noqa: SIM115
    assert (
        "was registered at run time"
        in reaches(task.using(retries=0).enqueue(1), "dead").error.message
    )


@sqlite_only
def test_run_due_runs_a_process_task_in_the_calling_thread(lq):
    job = lq.task(os.getpid, process=True).enqueue()
    assert (lq.run_due(), job.result(0)) == (1, os.getpid())


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda: None, {"process": True, "name": "work"}, "no name at the top level"),
        (double, {"max_memory": "1G"}, "needs process=True"),
        (double, {"process": True, "max_memory": "lots"}, '"500M"'),
        (double, {"process": True, "max_memory": 0}, "from 1"),
    ],
)
def test_what_cannot_run_in_a_child_is_refused_where_it_is_declared(function, options, words):
    with pytest.raises(ValueError, match=words):
        LiteQueue().task(function, **options)


@pytest.mark.parametrize(
    ("given", "count"), [("500M", 500 << 20), ("1.5 GiB", 3 << 29), ("2gb", 2 << 30), (7, 7)]
)
def test_max_memory_is_read_as_people_write_it(given, count):
    task = LiteQueue().task(double, process=True, max_memory=given)
    assert task._handler.process.max_memory == count


@sqlite_only
def test_a_child_that_finds_its_parent_gone_leaves_without_an_error(app):
    write(app)
    app.run("""
        import socket
        from litequeue.worker.child import messages, serve

        parents, childs = socket.socketpair()
        parent = messages.MessageSocket(parents, blocking=True)
        parent.send(messages.Hello(1, DATABASE, True, None, 1000, None, []))
        parent.send(messages.Load("pid", None, 0, 0, None, None, {}))

        def load(order):
            parents.close()

        serve.Server(childs).serve(lambda hello: load)
    """)
