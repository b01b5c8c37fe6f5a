"""A process that opens and closes the database's files, as a copy does, loses SQLite's locks."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

from litequeue.store.doctor import examine
from litequeue.store.engine.sqlite.wal import WAL_LIMIT
from tests.support import WAIT, until

pytestmark = [
    pytest.mark.only("sqlite"),
    pytest.mark.linux("Only there do we have locks that outlast a close."),
]

SOURCE = """
    lq = LiteQueue(DATABASE)

    @lq.task(name="work")
    def work(text: str = "") -> None: ...

    def read_the_files():
        for suffix in ("", "-wal", "-shm"):
            open(DATABASE + suffix, "rb").close()
"""


def read_the_files(database):
    for suffix in ("", "-wal", "-shm"):
        Path(database + suffix).read_bytes()


@pytest.fixture
def others(app):
    """An application whose processes are the only others on the file."""
    app.write(SOURCE)
    app.lq.close()
    return app


def zip_folder(folder, target):
    with ZipFile(target, "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path)


@pytest.mark.parametrize("copy", [zip_folder, shutil.copytree])
def test_the_queue_goes_on_after_a_job_has_copied_its_folder(others, lq, tmp_path_factory, copy):
    target = tmp_path_factory.mktemp("copies") / "data"
    pack = lq.task(lambda: bool(copy(others.folder, target)), name="pack", retries=0)
    lq.task(lambda text="": text, name="work")
    lq.start()
    pack.enqueue().result(WAIT)

    ids = [int(others.run(f"print(work.enqueue('{n}').id); lq.close()")) for n in range(2)]

    assert [lq.job(each).result(WAIT) for each in ids] == ["0", "1"]
    assert lq.health().ok


def test_so_it_does_on_both_sides_of_a_fork_and_the_last_to_leave_clears_up(others, database):
    others.run("""
        import subprocess

        def go_on():
            work.enqueue(), read_the_files()
            for _ in range(2):
                subprocess.check_call([sys.executable, "-Bc", "from app import *; lq.close()"])
            work.enqueue(), lq.close()

        work.enqueue()
        assert exit_code_of(lambda: (go_on(), os._exit(0))) == 0
        go_on()
    """)

    assert not os.path.exists(f"{database}-wal")
    assert others.lq.open(database).stats().ready == 5


def test_a_program_that_ends_without_closing_leaves_no_wal(others, database):
    others.run("work.enqueue()", cold=True)
    assert not os.path.exists(f"{database}-wal")


def test_one_queues_close_takes_no_lock_from_another_or_from_the_application(
    others, make_lq, database
):
    first, second = make_lq(), make_lq()
    first.close()
    read_the_files(database)
    others.run("lq.close()")
    assert second.jobs() == []

    second.close()
    with closing(sqlite3.connect(database)) as own:
        own.execute("SELECT * FROM litequeue_jobs").fetchall()
        make_lq().close()
        others.run("lq.close()")
        assert os.path.exists(f"{database}-wal")


def test_no_other_process_writes_in_the_middle_of_a_write(others, lq, database):
    def write(tx):
        read_the_files(database)
        return others.run("""
            from litequeue.store.engine import database
            database.CALL_TIMEOUT = 0.05
            try:
                work.enqueue()
            except DatabaseUnavailable as error:
                print(error)
        """)

    assert "holds the write lock" in lq._shared.db.write(write)
    assert others.run("print(work.enqueue().id)") == "1\n"


def test_a_read_keeps_its_snapshot(others, lq, database):
    others.run("work.enqueue('first')")

    def read(tx):
        tx.cursor.execute("SELECT * FROM litequeue_meta").fetchall()
        read_the_files(database)
        others.run("for _ in range(100): work.enqueue('x' * 200_000)")  # Enough to checkpoint.
        return tx.cursor.execute("SELECT id FROM litequeue_jobs").fetchall()

    assert lq._shared.db.read(read) == [(1,)]


@pytest.mark.parametrize("during", ["write", "read"])
@pytest.mark.parametrize(
    ("fork", "victim"), [("os.fork()", "parent"), ("ctypes.PyDLL(None).fork()", "child")]
)
def test_a_killed_process_leaves_no_lock_with_the_other_side_of_its_fork(
    others, lq, database, fork, victim, during
):
    others.spawn(f"""
        import ctypes, sqlite3

        own = sqlite3.connect(DATABASE)  # It keeps SQLite's descriptors open across the fork.
        own.execute("SELECT * FROM litequeue_jobs").fetchall()
        if ("parent" if {fork} else "child") == "{victim}":
            lq._shared.db.{during}(lambda tx: (note(os.getpid()), wait_for("never")))
        wait_for("end"), os._exit(0)
    """)
    until(others.ledger)
    os.kill(int(others.ledger()[0][0]), signal.SIGKILL)

    work = lq.task(lambda text: None, name="work")
    for _ in range(100):
        work.enqueue("x" * 200_000)

    assert os.path.getsize(f"{database}-wal") < 2 * WAL_LIMIT
    others.raise_flag("end")


def test_a_daemon_that_forks_in_c_goes_on_after_one_of_its_children_has_closed(others):
    others.spawn("""
        import ctypes

        fork, first = ctypes.PyDLL(None).fork, os.getpid()
        work.enqueue()
        if fork():
            os._exit(0)
        while os.getppid() == first:
            time.sleep(0.01)
        if not (child := fork()):
            lq.close(), os._exit(0)
        os.waitpid(child, 0)
        try:
            note(work.enqueue().id)
        except Exception as error:
            note(error)
    """)
    until(others.ledger)
    assert others.ledger() == [["2"]]


def test_a_closed_queue_keeps_no_descriptor_of_a_deleted_file(others, make_lq, database):
    make_lq().close()
    assert not [each for each in Path("/proc/self/fd").iterdir() if database in str(each.resolve())]


def test_busy_producers_that_keep_reading_the_files_lose_nothing(others, lq, database):
    producers = [
        others.spawn("""
            import threading

            def keep_reading():
                while True:
                    read_the_files()

            threading.Thread(target=keep_reading, daemon=True).start()
            note("ready"), wait_for("go")
            for _ in range(300):
                work.enqueue()
            os._exit(0)
        """)
        for _ in range(2)
    ]
    until(lambda: len(others.ledger()) == 2)

    others.raise_flag("go")

    assert [each.wait(2 * WAIT) for each in producers] == [0, 0]
    assert len(lq.jobs(limit=1000)) == 600
    assert [each for each in examine(database) if each.level == "problem"] == []
