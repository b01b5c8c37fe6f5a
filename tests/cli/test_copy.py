"""`litequeue copy` moves a whole queue, or nothing."""

import tracemalloc

import pytest
from click.testing import CliRunner

from litequeue import DuplicateJob, LiteQueue, current_job
from litequeue.cli import main
from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.store.copy import copy_queue
from litequeue.store.engine.transaction import Transaction
from litequeue.store.opening import open_database
from litequeue.store.schema import tables
from litequeue.store.schema.tables import Work
from tests.api.helpers import execute
from tests.support import until


def echo(text: str) -> str:
    return text


def fails() -> None:
    current_job().step("first", echo, "kept")
    raise RuntimeError("No luck.")


@pytest.fixture
def other(dialect, database, tmp_path, request):
    """An empty database of the other kind."""
    if dialect == "sqlite":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "new.db")


def copy(*arguments):
    return CliRunner().invoke(main, ["copy", *arguments])


def contents(location):
    def read(tx):
        return {
            name: sorted(tx.cursor.execute(f"SELECT * FROM {name}").fetchall(), key=repr)
            for name in tables.metadata.tables
            if name != "litequeue_workers"
        }

    db = open_database(location, durable=True, create=False)
    try:
        return db.read(read)
    finally:
        db.close()


def quietly(done, total):
    pass


def test_every_row_arrives_and_the_queue_carries_on(lq, database, other):
    task, limited = lq.task(echo), lq.task(name="limited", rate_limit="1/h")(lambda: None)
    lq.task(retries=0)(fails).enqueue()
    task.using(unique_for=3600).enqueue("once")
    for _ in range(2):
        limited.using(limit_key="k").enqueue()
    lq.run_due(raise_errors=False)
    large = task.enqueue("é%s$1\0" * 1000)
    last = task.using(after=large).enqueue("last")
    with lq.batch() as batch:
        for n in range(300):
            batch.add(task.using(queue="paused"), str(n))
    lq.queue("paused").pause()
    assert lq.select(queue="paused").pause() == 300
    lq.schedules.add("nightly", task, "0 2 * * *", args=("x",), tz="UTC")
    # As a process leaves them that is killed just before the end of a deletion.
    for work in Work:
        execute(lq, f"INSERT INTO litequeue_bookmarks VALUES ({work:d}, 999, 0, 0, 2)")
    execute(lq, """INSERT INTO litequeue_logs VALUES (1, 32, 1, '[[0,1,"INFO","x"]]')""")
    # A real workflow is copied and finished in tests/release/test_format2.py.
    execute(
        lq,
        "INSERT INTO litequeue_journal (job, kind, name, repeat, status) "
        "VALUES (1, 'suspend', 'wait', 0, 'open')",
    )
    execute(lq, "INSERT INTO litequeue_messages VALUES (1, 'approved', 1, 1, 5, 0, 'true')")
    execute(lq, "INSERT INTO litequeue_kept_results VALUES (1, 2)")
    execute(lq, "INSERT INTO litequeue_holds VALUES ('limited', 'k', 5)")
    before = contents(database)
    assert [name for name, rows in before.items() if not rows] == []

    result = copy(database, other)

    assert (result.exit_code, result.output) == (0, "Copied 306 jobs, and verified every count.\n")
    assert contents(other) == contents(database) == before
    with LiteQueue(other) as moved:
        task = moved.task(echo)
        assert moved.stats().paused == moved.select(state="paused").resume() == 300
        assert moved.run_due() == 2
        assert moved.job(last.id).result(0) == "last"
        with pytest.raises(DuplicateJob):
            task.using(unique_for=3600).enqueue("once")
        assert task.using(queue="new").enqueue("").id == 307


@pytest.mark.parametrize("kept", [0, 1])
def test_the_id_of_a_deleted_job_is_not_given_out_again(lq, database, other, kept):
    jobs = [lq.task(echo).enqueue("") for _ in range(3)]
    for job in jobs[kept:]:
        job.delete()
    assert copy(database, other).exit_code == 0
    with LiteQueue(other) as moved:
        assert moved.task(echo).enqueue("").id == 4


def test_a_job_that_a_killed_worker_held_runs_after_the_move(app, other):
    app.write("lq = LiteQueue(DATABASE); die = lq.task(name='die')(lambda: os._exit(0))")
    app.run("die.enqueue(); lq.run()")
    until(lambda: not app.lq.health().workers)
    assert copy(app.database, other).exit_code == 0
    with LiteQueue(other) as moved:
        moved.task(name="die")(lambda: None)
        assert moved.run_due() == 1


def test_an_empty_queue_can_be_copied(lq, database, other):
    assert "Copied 0 jobs" in copy(database, other).output


def test_a_live_worker_on_either_side_is_refused(lq, database, other):
    with LiteQueue(other) as moved:
        for busy in (lq, moved):
            busy.start()
            busy.wait_idle()
            result = copy(database, other)
            assert (result.exit_code, "has a live worker" in result.output) == (1, True)
            busy.stop()


def test_a_destination_with_jobs_is_refused_and_left_alone(lq, database, other):
    lq.task(echo).enqueue("old")
    with LiteQueue(other) as moved:
        moved.task(echo).enqueue("new")
    before = contents(other)
    for destination in (other, database):
        assert "already holds a queue" in copy(database, destination).output
    assert contents(other) == before


def test_a_missing_source_creates_nothing(tmp_path):
    assert copy(str(tmp_path / "a.db"), str(tmp_path / "b.db")).exit_code == 1
    assert not list(tmp_path.iterdir())


def test_an_interrupted_copy_leaves_nothing_and_can_be_repeated(lq, database, other):
    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    lq.task(echo).enqueue("")
    with pytest.raises(KeyboardInterrupt):
        copy_queue(database, other, interrupt)
    assert not contents(other)["litequeue_jobs"]
    assert copy_queue(database, other, quietly) == 1


def test_a_page_that_ends_among_a_counters_shards_loses_none(lq, database, other, monkeypatch):
    monkeypatch.setattr("litequeue.store.copy._USUAL_PAGE", 1)
    lq.task(echo).enqueue("")
    execute(lq, "INSERT INTO litequeue_counters VALUES (1, 0, 1, 5), (1, 0, 2, -5)")
    assert copy_queue(database, other, quietly) == 1
    assert contents(other)["litequeue_counters"] == contents(database)["litequeue_counters"]


def test_an_enqueue_during_the_copy_is_not_left_behind_in_silence(lq, database, other):
    task = lq.task(echo)
    task.enqueue("")
    with pytest.raises(InvalidValue, match="during the copy"):
        copy_queue(database, other, lambda done, total: task.enqueue(""))
    assert not contents(other)["litequeue_jobs"]


def test_rows_that_fail_to_arrive_are_noticed(lq, database, other, monkeypatch):
    lq.task(echo).enqueue("")
    monkeypatch.setattr(Transaction, "many", lambda tx, statement, rows: 0)
    with pytest.raises(UnusableDatabase, match="but 0 arrived"):
        copy_queue(database, other, quietly)


def test_memory_does_not_grow_with_the_queue(lq, database, other):
    with lq.batch() as batch:
        for _ in range(400):
            batch.add(lq.task(echo), "x" * 50_000)
    LiteQueue(other).close()
    tracemalloc.start()
    try:
        copy_queue(database, other, quietly)
        assert tracemalloc.get_traced_memory()[1] < 400 * 50_000 / 3
    finally:
        tracemalloc.stop()
