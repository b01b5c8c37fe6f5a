"""The database, its -wal or its -shm is deleted, moved or replaced under a running process."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from litequeue import LiteQueue, LiteQueueError
from litequeue.api.inspector import open_existing
from litequeue.store.doctor import examine
from litequeue.store.engine.sqlite import open_files
from tests.support import WAIT, until

pytestmark = [
    pytest.mark.only("sqlite"),
    pytest.mark.unix("Windows does not delete a file that is open."),
]

SOURCE = """
    lq = LiteQueue(DATABASE)

    @lq.task
    def work(name: str):
        pass
"""


def replace(path):
    LiteQueue(f"{path}.new").close()
    os.replace(f"{path}.new", path)


def renew_folder(path):
    path.parent.rename(path.parent.with_name("moved"))
    LiteQueue(path).close()


HARMS = {
    "deleted": (os.remove, r"jobs\.db was deleted or moved"),
    "replaced": (replace, r"jobs\.db was replaced"),
    "folder deleted": (lambda path: shutil.rmtree(path.parent), r"jobs\.db was deleted or moved"),
    "folder moved and made anew": (renew_folder, r"jobs\.db was replaced"),
    "wal": (lambda path: os.remove(f"{path}-wal"), r"jobs\.db-wal was deleted"),
    "shm": (lambda path: os.remove(f"{path}-shm"), r"jobs\.db-shm was deleted"),
}


@pytest.mark.parametrize("first", range(3), ids=["enqueue", "connection", "read"])
@pytest.mark.parametrize("harm", HARMS)
def test_the_very_next_call_and_all_later_ones_name_the_cause(tmp_path, harm, first):
    path, (do_harm, cause) = tmp_path / "data" / "jobs.db", HARMS[harm]
    with LiteQueue(path) as lq, closing(sqlite3.connect(path)) as own:
        work = lq.task(lambda: None, name="work")
        calls = [work.enqueue, work.using(connection=own).enqueue, lq.stats]
        for call in calls:
            call()
            own.commit()

        do_harm(path)

        for call in [calls[first], *calls, lq.run_due]:
            with pytest.raises(LiteQueueError, match=cause):
                call()
        assert not own.in_transaction


def test_a_loss_is_noticed_at_once_in_a_folder_that_has_long_been_quiet(lq, database):
    work = lq.task(lambda: None, name="work")
    until(lambda: work.enqueue() and not lq._shared.db._files._folder.may_have_changed())

    os.remove(f"{database}-shm")

    with pytest.raises(open_files.FileLost):
        work.enqueue()


def test_an_idle_worker_says_so_in_its_log_and_to_onlookers(lq, database, caplog):
    lq.start()
    assert lq.wait_idle(WAIT)

    os.remove(f"{database}-wal")

    until(lambda: "jobs.db-wal was deleted" in caplog.text)
    with pytest.raises(LiteQueueError, match=r"A worker has stopped: .*jobs\.db-wal was deleted"):
        open_existing(database)
    [problem] = [each for each in examine(database) if each.level == "problem"]
    assert "jobs.db-wal was deleted" in problem.message
    assert lq.stop(timeout=WAIT)
    open_existing(database).close()


def test_an_onlooker_tells_a_deleted_database_from_a_wrong_path(lq, database):
    os.remove(database)

    for look in (open_existing, examine):
        with pytest.raises(LiteQueueError, match="deleted or moved while in use"):
            look(database)


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
def test_the_jobs_in_a_deleted_wal_are_saved_if_no_one_has_made_another(app, suffix):
    app.write(SOURCE)
    app.lq.close()
    process = app.spawn(f"""
        work.enqueue("accepted")
        os.remove(DATABASE + {suffix!r})
        try:
            work.enqueue("refused")
        except LiteQueueError:
            os.kill(os.getpid(), 9)
    """)

    assert process.wait(WAIT) == -9
    assert [job.arguments["name"] for job in app.lq.open(app.database).jobs()] == ["accepted"]


@pytest.mark.parametrize(
    "ending", ["work.enqueue('refused')", "lq.close()", "os.fork() or os._exit(0)", "pass"]
)
def test_the_old_connections_close_without_harm_to_a_newcomers_files(app, ending):
    app.write(SOURCE)
    app.lq.close()
    old = app.spawn(f"""
        work.enqueue("old"), lq.stats()
        os.remove(DATABASE + "-wal"), os.remove(DATABASE + "-shm")
        note("deleted")
        wait_for("go")
        try:
            {ending}
        except LiteQueueError:
            pass
    """)
    until(app.ledger)
    app.run("work.enqueue('new')")
    before = Path(app.database).read_bytes()

    app.raise_flag("go")

    assert old.wait(WAIT) == 0
    assert Path(app.database).read_bytes() == before
    assert [job.arguments["name"] for job in app.lq.open(app.database).jobs()] == ["new"]


def test_after_a_fork_a_callers_connection_is_still_watched(app):
    app.write(SOURCE)
    said = app.run("""
        import sqlite3
        own = sqlite3.connect(DATABASE, isolation_level=None)
        os.fork() or os._exit(0)
        work.using(connection=own).enqueue("accepted")
        os.remove(DATABASE + "-wal")
        try:
            work.using(connection=own).enqueue("refused")
        except LiteQueueError as error:
            print(error)
    """)

    assert "jobs.db-wal was deleted" in said
