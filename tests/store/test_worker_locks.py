"""What proves that a worker lives: its lock, other processes' holds, and the files of both."""

import os
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest

from litequeue import LiteQueue
from litequeue.system import doorbell
from tests.support import WAIT, until

NOBODY = 65534
sqlite_only = pytest.mark.only("sqlite")


@pytest.fixture
def db(app):
    app.write("lq = LiteQueue(DATABASE); db = lq._shared.db")
    return app.lq._shared.db


@pytest.fixture
def folder(database):
    return Path(f"{database}-workers")


def holding(app, code):
    """A process that has run `code`, and lives on."""
    process = app.spawn(f"{code}; note(os.getpid()); wait_for('go')")
    until(lambda: app.ledger(str(process.pid)))
    return process


def kill(process):
    process.kill()
    process.wait()


def test_a_killed_worker_counts_as_living_until_its_last_hold_ends(app, db):
    worker = holding(app, "lock = db.take_worker_lock(7)")
    child = holding(app, "db.hold_for_worker(7); lq.close()")
    hold = db.hold_for_worker(7)

    kill(worker)
    hold.close()
    db.forget_dead(spare=())
    assert db.living([7, 8]) == {7}

    kill(child)
    until(lambda: not db.living([7]))


def test_a_lock_and_a_hold_each_outlast_the_other(db):
    lock = db.take_worker_lock(7)
    db.hold_for_worker(7).close()
    assert db.living([7]) == {7}

    hold = db.hold_for_worker(7)
    lock.close()
    assert db.living([7]) == {7}

    hold.close()
    assert db.living([7]) == set()


@pytest.mark.unix("It is about a fork.")
def test_a_forked_child_neither_keeps_a_hold_nor_ends_it(app, db):
    parent = app.spawn("""
        hold = db.hold_for_worker(7)
        if not os.fork():
            hold.close()
            sys.exit()
        os.wait()
        if not os.fork():
            note("forked")
        wait_for("go")
    """)
    until(app.ledger)
    assert db.living([7]) == {7}

    kill(parent)

    until(lambda: not db.living([7]))


@sqlite_only
@pytest.mark.unix("Windows does not delete a file that is open.")
def test_a_hold_comes_back_after_its_folder_is_deleted(db, folder):
    with closing(db.hold_for_worker(7)):
        shutil.rmtree(folder)
        until(lambda: db.living([7]))


@sqlite_only
@pytest.mark.unix("Windows does not delete a file that is open.")
def test_hints_arrive_again_after_the_folder_is_deleted(app, db, folder):
    with closing(db.take_worker_lock(7)) as lock:
        shutil.rmtree(folder)
        timer = threading.Timer(WAIT, lock.stop_waiting)
        timer.start()
        try:
            until(lambda: lock.wait() and folder.exists())  # For the hints that it may have missed.
            until(lambda: not lock._bell.wait(0))
            app.run("lq.task(lambda: None, name='work').enqueue()")
            assert lock.wait()
        finally:
            timer.cancel()


@sqlite_only
@pytest.mark.unix("Windows does not delete a file that is open.")
def test_a_lock_folder_that_is_deleted_again_and_again_costs_no_worker_its_job(make_lq, folder):
    owner, other, release, runs = make_lq(), make_lq(), threading.Event(), []
    for each in (other, owner):
        work = each.task(lambda: runs.append(None) or release.wait(WAIT), name="work")
    job = work.enqueue()
    owner.start()
    until(lambda: runs)
    other.start()

    renewals = 0
    while renewals < 8 and len(runs) == 1:
        renewals += any(folder.glob("*.wake"))  # Two a second, for each worker.
        shutil.rmtree(folder, ignore_errors=True)
        release.wait(0.005)
    release.set()

    job.result(WAIT)
    assert (len(runs), job.info().attempt) == (1, 1)


@sqlite_only
def test_the_files_of_a_worker_that_died_unregistered_are_removed(app, db, folder):
    kill(holding(app, "lock = db.take_worker_lock(7)"))
    (folder / "notes.txt").touch()

    assert (db.living([7]), db.grace(7)) == (set(), 0)  # To look deletes nothing.
    with closing(db.take_worker_lock(8)):
        db.forget_dead(spare=())
        assert set(os.listdir(folder)) == {"8.lock", f"8.{doorbell.KIND}", "notes.txt"}


@sqlite_only
@pytest.mark.parametrize(("mode", "for_folder"), [(0o600, 0o700), (0o660, 0o770), (0o666, 0o777)])
@pytest.mark.unix("It is about Unix's permissions.")
def test_the_files_follow_the_databases_permissions(db, database, folder, mode, for_folder):
    os.chmod(database, mode)
    if os.geteuid() == 0:
        os.chown(database, NOBODY, NOBODY)

    with closing(db.take_worker_lock(7)):
        found = [each.stat() for each in (folder, *folder.iterdir())]

    assert [stat.S_IMODE(each.st_mode) for each in found] == [for_folder, mode, mode]
    owner = os.stat(database)
    assert {(each.st_uid, each.st_gid) for each in found} == {(owner.st_uid, owner.st_gid)}


@sqlite_only
@pytest.mark.skipif(
    "os.name == 'posix' and os.geteuid() != 0", reason="Only root can become another user."
)
@pytest.mark.unix("It is about Unix's permissions.")
def test_another_user_sees_a_workers_death_at_once_and_clears_its_files(app, db):
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter `tmp_path`.
        path = Path(name, "jobs.db")
        LiteQueue(path).close()
        path.parent.chmod(0o777)
        path.chmod(0o666)
        opened = f"LiteQueue({str(path)!r})._shared.db"
        kill(holding(app, f"os.umask(0o077); lock = {opened}.take_worker_lock(7)"))

        app.run(f"""
            os.setgid({NOBODY}), os.setuid({NOBODY})
            db = {opened}
            assert (db.living([7]), db.grace(7)) == (set(), 0)
            db.take_worker_lock(8).close()
            db.forget_dead(spare=())
        """)

        assert os.listdir(f"{path}-workers") == []


@sqlite_only
def test_a_worker_adds_no_audit_hook_to_its_host(database):
    # filelock's made concurrent forks raise, in the whole process, on Python 3.12 and later.
    code = f"""if True:
        import sys
        hooks = []
        sys.addaudithook(lambda event, _: event == "sys.addaudithook" and hooks.append(event))
        from litequeue import LiteQueue
        with LiteQueue({database!r}) as lq:
            lq.start()
            assert lq.wait_idle(30) and lq.health().workers
        assert not hooks and "filelock" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
