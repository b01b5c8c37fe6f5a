"""A fork loses no job, and gives the child none of its parent's work."""

import subprocess
import sys
import textwrap

import pytest

from tests.support import until

pytestmark = pytest.mark.unix("It is about a fork.")

SOURCE = """
    import sqlite3, traceback

    lq = LiteQueue(DATABASE, durability="normal")

    @lq.task
    def work():
        return os.getpid()

    @lq.task
    def slow():
        note("started")
        wait_for("go")

    def fork(body):
        if child := os.fork():
            return child
        try:
            body()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def join(*children):
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""


@pytest.fixture(autouse=True)
def source(app):
    app.write(SOURCE)
    app.lq.close()  # A connection from here would keep the WAL alive, and hide the loss.


def test_children_that_enqueue_while_their_parent_closes_lose_nothing(app):
    app.run("""
        def child():
            work.enqueue()
            note("connected")
            wait_for("closed")
            for _ in range(99):
                work.enqueue()

        work.enqueue()
        note()
        children = [fork(child) for _ in range(4)]
        while (HERE / "ledger").read_text().count("connected") < 4:
            time.sleep(0.005)
        lq.close()
        (HERE / "closed").touch()
        join(*children)
        if os.path.exists(DATABASE):
            checked = sqlite3.connect(DATABASE).execute("PRAGMA integrity_check").fetchall()
            assert checked == [("ok",)]
    """)

    assert len(app.lq.open(app.database).jobs(limit=1000)) == 401


@pytest.mark.only("sqlite")
def test_a_child_that_inherits_the_applications_connection_gets_a_clear_error(app):
    said = app.run("""
        def child():
            try:
                work.enqueue()
            except LiteQueueError as error:
                print(error, flush=True)

        work.enqueue()
        own = sqlite3.connect(DATABASE)
        own.execute("SELECT * FROM sqlite_master").fetchall()
        join(fork(child))
        work.enqueue()
    """)

    assert "Close the application's own connections" in said
    assert len(app.lq.open(app.database).jobs()) == 2


def test_a_child_of_a_worker_is_not_started_and_may_start(app):
    app.run("""
        def child():
            assert not lq.health().running
            assert lq.stop()
            lq.start(queues=["child"])
            assert work.using(queue="child").enqueue().result(30) == os.getpid()
            lq.close()

        lq.start(queues=["default"])
        job = slow.enqueue()
        wait_for("ledger")
        join(fork(child))
        assert [worker.pid for worker in lq.health().workers] == [os.getpid()]
        (HERE / "go").touch()
        job.result(30)
        assert job.info().attempt == 1
        assert work.enqueue().result(30) == os.getpid()
    """)


def test_forking_beside_busy_threads_hangs_no_one_and_loses_nothing(app):
    app.run("""
        import threading

        done, jobs = threading.Event(), []

        def produce():
            while not done.is_set():
                jobs.append(work.enqueue())

        lq.start()
        producers = [threading.Thread(target=produce) for _ in range(2)]
        for producer in producers:
            producer.start()
        join(*[fork(work.enqueue) for _ in range(10)])
        done.set()
        for producer in producers:
            producer.join()
        assert lq.wait_idle(30)
        assert lq.stats().succeeded == len(jobs) + 10
    """)


def test_a_surviving_child_does_not_keep_its_killed_parents_jobs_held(app):
    parent = app.spawn("""
        slow.enqueue()
        lq.start()
        wait_for("ledger")
        fork(lambda: (note("forked"), wait_for("go")))
        time.sleep(600)
    """)
    try:
        until(lambda: app.ledger("forked"))
        parent.kill()
        parent.wait()

        app.lq.open(app.database).start()

        until(lambda: app.lq.jobs()[0].state == "ready")
    finally:
        app.raise_flag("go")


def test_a_child_that_a_handler_forks_has_no_job_and_can_exit(app):
    app.run("""
        @lq.task(retries=0)
        def forks():
            if not (child := os.fork()):
                note("child", current_job().id)
                sys.exit()
            join(child)

        lq.start()
        forks.enqueue().result(30)
    """)

    assert app.ledger() == [["child", "None"]]


@pytest.mark.only("sqlite")  # It opens no database, so once is enough.
def test_a_fork_while_another_thread_first_opens_postgres_releases_no_lock_that_it_lacks(tmp_path):
    code = """
        import contextlib, os, sys, threading
        from litequeue import LiteQueue, LiteQueueError
        importing, forking = threading.Event(), threading.Event()

        def hold_the_import(event, details):
            if event == "import" and details[0] == "psycopg":
                importing.set()
                forking.wait()

        def open_postgres():
            with contextlib.suppress(LiteQueueError):  # No server listens in this folder.
                LiteQueue(f"postgresql:///jobs?host={os.getcwd()}")

        sys.addaudithook(hold_the_import)
        os.register_at_fork(before=forking.set)
        threading.Thread(target=open_postgres).start()
        importing.wait()
        if not os.fork():
            os._exit(0)
        os.wait()
    """
    words = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code)]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_module_that_is_imported_late_adds_a_hook_that_takes_a_lock_before_a_fork(tmp_path):
    """Added while a fork waits for that import, it would release a lock that it never took."""
    code = """
        import importlib, pkgutil
        import litequeue.api.lite_queue
        from litequeue.system import forks
        late = []
        forks.on_fork = lambda before=None, **_: before and late.append(before)
        for package in ("api", "store", "worker"):
            path = importlib.import_module(f"litequeue.{package}").__path__
            for module in pkgutil.walk_packages(path, f"litequeue.{package}."):
                importlib.import_module(module.name)
        print(late)
    """
    assert (
        subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True) == "[]\n"
    )
