"""Child processes beside what applications do: their logging, their pools, their terminals."""

import os
import subprocess
import sys

from tests.worker.helpers import outcomes
from tests.worker.test_processes import sqlite_only, unix_only, write

pytestmark = sqlite_only


def test_a_job_that_floods_the_log_in_a_batch_of_short_ones_is_still_killed_at_its_timeout(app):
    write(
        app,
        """
        import logging

        @lq.task(process=True, timeout=0.2)
        def work(n):
            while n == 300:
                logging.getLogger("app").warning("again")
    """,
    )
    app.run("""
        # So that the child always logs faster than we read.
        make = logging.getLogRecordFactory()
        logging.setLogRecordFactory(lambda *fields: time.sleep(0.0005) or make(*fields))
        logging.root.addHandler(logging.NullHandler())
        with lq.batch() as batch:
            for n in range(400):
                batch.add(work, n)
        lq.start(processes=1)
        assert lq.wait_idle(15)
    """)

    assert (outcomes(app.lq.job(301)), app.lq.stats().succeeded) == (["timed_out"], 399)


def test_a_record_keeps_a_dict_as_its_message_and_no_extra_fails_the_job(app):
    write(
        app,
        """
        import datetime, logging

        class Structured(logging.Handler):
            def emit(self, record):
                note("logged", type(record.msg).__name__, record.getMessage().replace(" ", ""))

        logging.getLogger("app").addHandler(Structured())

        @lq.task(process=True)
        def work():
            class Zone(datetime.tzinfo):
                utcoffset = dst = lambda self, when: datetime.timedelta(0)

            logging.getLogger("app").warning({"event": "paid"})
            logging.getLogger("app").warning("late", extra={"at": datetime.datetime.now(Zone())})
    """,
    )
    app.run("lq.start(); work.enqueue().result(30); lq.close()")

    assert app.ledger() == [["logged", "dict", "{'event':'paid'}"], ["logged", "str", "late"]]


def test_what_a_job_has_printed_survives_the_end_of_its_child(app):
    write(
        app,
        """
        @lq.task(process=True)
        def work():
            print("so far")
            os._exit(1)
    """,
    )
    output = app.run("""
        os.environ.pop("PYTHONUNBUFFERED", None)
        work.enqueue(), lq.start(), lq.wait_idle(30)
    """)

    assert output == "so far\n"


def test_a_child_takes_the_task_from_its_own_workers_queue_among_several(app):
    (app.folder / "library.py").write_text(
        "from litequeue import LiteQueue\n"
        "def work(): return 'theirs'\n"
        "queues = [LiteQueue() for _ in range(20)]\n"
        "for lq in queues: lq.task(work, process=True, name='work')\n"
    )
    write(
        app,
        """
        import library

        @lq.task(process=True, name="work")
        def work():
            return "ours"

        def which():
            return [name for name, each in shards.items() if each.stats().running]

        shards = {n: LiteQueue(HERE / f"{n}.db") for n in range(8)}
        tasks = [each.task(which, process=True) for each in shards.values()]
    """,
    )
    app.run("""
        for each in lq, shards[2], shards[5]:
            each.start()
        results = [task.enqueue().result(30) for task in (work, tasks[2], tasks[5])]
        assert results == ["ours", [2], [5]]
    """)


POOL = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from litequeue import LiteQueue

lq = LiteQueue("jobs.db", retries=0)

@lq.task(process=True)
def work():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(abs, -1).result()

if __name__ == "__main__":
    lq.start()
    assert work.enqueue().result(30) == 1
"""


def test_multiprocessing_can_import_a_script_that_has_process_tasks(tmp_path):
    (tmp_path / "main.py").write_text(POOL)
    subprocess.run([sys.executable, "main.py"], cwd=tmp_path, check=True)


@unix_only
def test_a_command_that_asks_at_the_terminal_fails_and_does_not_suspend_its_job(app):
    write(
        app,
        """
        @lq.task(process=True)
        def ask():
            return subprocess.call(["sh", "-c", "read answer </dev/tty"])
    """,
    )
    ours, theirs = os.openpty()
    with open(ours, "rb"), open(theirs, "rb"):
        app.run(f"""
            import fcntl, termios
            fcntl.ioctl(os.open({os.ttyname(theirs)!r}, os.O_RDWR), termios.TIOCSCTTY)
            lq.start()
            assert ask.enqueue().result(10) != 0
        """)


@unix_only
def test_a_fork_at_the_moment_of_a_childs_start_does_not_hold_that_start_up(app):
    write(app)
    app.run("""
        import threading

        def fork():
            if not os.fork():
                time.sleep(600)

        def spawn(*arguments, real=subprocess._fork_exec):
            forker = threading.Thread(target=fork)
            forker.start(), forker.join(0.1)
            return real(*arguments)

        os.dup2(2, 1)  # Or the test would wait for the forks to close our output.
        subprocess._fork_exec = spawn
        lq.start()
        pid.enqueue().result(10)
    """)


@unix_only
def test_a_signal_to_every_process_fails_no_job_whose_child_is_still_importing(app):
    write(
        app,
        """
        import signal

        if (HERE / "started").exists():
            os.kill(os.getppid(), signal.SIGTERM), os.kill(os.getpid(), signal.SIGTERM)
    """,
    )
    app.run("""(HERE / "started").touch(), pid.enqueue(), lq.run()""")

    assert (app.lq.job(1).info().state, outcomes(app.lq.job(1))) == ("ready", [])


@unix_only
def test_jobs_wait_while_the_system_refuses_a_child_and_health_says_so(app):
    write(app, "pool._FIRST_PAUSE = 0.1")
    app.run("""
        import errno

        def refuse(*arguments):
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

        real, subprocess._fork_exec = subprocess._fork_exec, refuse
        job = pid.enqueue()
        lq.start()
        while "could not be started" not in (lq.health().last_error or ""):
            assert job.info().state != "dead"
            time.sleep(0.01)
        subprocess._fork_exec = real
        job.result(30)
        while not lq.health().ok:
            time.sleep(0.01)
    """)

    assert app.lq.job(1).info().attempt == 1


def test_a_job_in_a_child_is_told_why_it_was_interrupted(app):
    write(
        app,
        """
        parent.KILL_AFTER = 20

        @lq.task(process=True)
        def work():
            lq.job(current_job().id).cancel()
            try:
                current_job().sleep(600)
            except Interrupted as error:
                note(error)
    """,
    )
    app.run("work.enqueue(), lq.start(), lq.wait_idle(30)")

    assert app.ledger() == [["Job", "1", "was", "cancelled."]]


@unix_only
def test_the_records_of_a_process_that_a_job_forks_reach_standard_error(app):
    app.write("""
        import logging, multiprocessing
        lq = LiteQueue(DATABASE)

        @lq.task(process=True)
        def work():
            fork = multiprocessing.get_context("fork").Process(target=logging.error, args=["Oh"])
            fork.start(), fork.join()
    """)
    assert "Oh" in app.run("os.dup2(1, 2); lq.start(); work.enqueue().result(30)").splitlines()


@unix_only
def test_a_program_that_embeds_python_can_name_the_interpreter_as_for_multiprocessing(app):
    write(
        app,
        """
        @lq.task(process=True)
        def launcher() -> str:
            return os.environ["LAUNCHER"]
    """,
    )
    script = app.folder / "launch"
    script.write_text(f'#!/bin/sh\nLAUNCHER=ours exec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    app.run("""
        import multiprocessing
        sys.executable = "/bin/false"
        multiprocessing.set_executable(HERE / "launch")
        lq.start()
        assert launcher.enqueue().result(20) == "ours"
    """)
