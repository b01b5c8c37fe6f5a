"""`compact` gives space back, and loses nothing."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest

from litequeue import DatabaseUnavailable, LiteQueue, LiteQueueError
from litequeue.store.engine import database as databases
from litequeue.store.engine.sqlite import wal
from tests.support import until

MB = 10**6


def leave_free_space(lq):
    """Deletes 10 MB of jobs, and returns a later one, which keeps the file from just being cut."""
    keep = lq.task(lambda text: len(text), name="keep")
    with lq.batch() as batch:
        for _ in range(50):
            batch.add(keep.using(queue="bulk"), os.urandom(MB // 10).hex())
    kept = keep.using(delay=3600).enqueue("x" * 1000)
    assert lq.queue("bulk").purge() == 50
    return kept


def on_disk(path):
    return sum(os.path.getsize(each) for each in (path, f"{path}-wal"))


def test_it_frees_the_space_of_deleted_jobs_and_keeps_the_rest(lq):
    kept = leave_free_space(lq)
    before = kept.info()
    assert lq.compact() > 9 * MB
    assert kept.info() == before
    assert lq.compact() < MB / 10
    kept.retry()
    lq.run_due()
    assert kept.result() == 1000


@pytest.mark.only("sqlite")
def test_the_file_and_its_wal_shrink_and_the_applications_own_data_stays(lq, database):
    with closing(sqlite3.connect(database, isolation_level=None)) as own:
        own.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (7); PRAGMA user_version = 5")
        leave_free_space(lq)
        before = on_disk(database)
        assert lq.compact() == before - on_disk(database)
        assert on_disk(database) < MB / 5
        assert own.execute("SELECT * FROM t, pragma_user_version").fetchall() == [(7, 5)]


def with_a_gap(own, definition):
    """Makes the table `my "notes"`, and returns a function that reads it with its rowids."""
    table = '"my ""notes"""'
    own.executescript(f"""
        CREATE TABLE {table} {definition.format(table)};
        INSERT INTO {table} (x) VALUES (10), (20), (30); DELETE FROM {table} WHERE x = 20;
    """)
    return lambda: own.execute(f"SELECT _rowid_, x FROM {table} ORDER BY x").fetchall()


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "definition",
    [
        "(id INTEGER PRIMARY KEY, x)",
        "(x TEXT PRIMARY KEY)",
        "(x INT PRIMARY KEY)",
        "(x INTEGER PRIMARY KEY DESC)",
        "(x UNIQUE CHECK (x > 0), y AS (x + 1))",
        "(x); CREATE INDEX few ON {} (x) WHERE x > 100",
    ],
)
def test_a_table_with_a_key_or_an_index_keeps_its_rowids(lq, database, definition):
    with closing(sqlite3.connect(database)) as own:
        own.execute("CREATE TABLE pairs (a, b, PRIMARY KEY (a, b)) WITHOUT ROWID")
        before = (rows := with_a_gap(own, definition))()
        leave_free_space(lq)
        assert lq.compact() > 9 * MB
        assert rows() == before


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("definition", ["(x)", "(x, rowid DEFAULT 1)"])
def test_it_refuses_to_renumber_any_other_table_until_that_has_an_index(lq, database, definition):
    with closing(sqlite3.connect(database)) as own:
        rows = with_a_gap(own, definition)
        with pytest.raises(LiteQueueError, match=r'table my "notes", .* an index'):
            lq.compact()
        own.execute('CREATE INDEX by_x ON "my ""notes""" (x)')
        lq.compact()
        assert rows() == [(1, 10), (3, 30)]


@pytest.mark.only("sqlite")
def test_it_sees_a_gap_that_was_made_while_it_waited_for_the_lock(lq, database, monkeypatch):
    def rewrite_after_the_application(*arguments, **options):
        rows.append(with_a_gap(own, "(x)"))
        rewrite(*arguments, **options)

    rows, rewrite = [], wal.rewrite
    monkeypatch.setattr(wal, "rewrite", rewrite_after_the_application)
    with closing(sqlite3.connect(database)) as own:
        with pytest.raises(LiteQueueError, match='my "notes"'):
            lq.compact()
        assert rows[0]() == [(1, 10), (3, 30)]
    assert lq.task(lambda: None, name="work").enqueue().info().state == "ready"


@pytest.mark.only("sqlite")
def test_no_one_can_make_a_gap_after_its_last_look(lq, database):
    def look():
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            own.execute("BEGIN IMMEDIATE")
        looks.append("locked")

    looks = []
    with closing(sqlite3.connect(database, timeout=0)) as own:
        with closing(sqlite3.connect(database, isolation_level=None)) as writer:
            wal.rewrite(writer, look)
        assert looks == ["locked"]


def test_a_busy_worker_in_another_process_runs_each_job_once_meanwhile(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task
        def work(n: int):
            note("ran", n)
            if not (HERE / "enough").exists():
                work.enqueue(n + 1)
    """)
    leave_free_space(app.lq)
    app.spawn("work.enqueue(0); lq.run()")
    for _ in range(3):
        ran = len(app.ledger())
        until(lambda: len(app.ledger()) > ran + 5)  # noqa: B023
        app.lq.compact()
    app.raise_flag("enough")
    until(lambda: (stats := app.lq.stats()).ready + stats.running == 0)
    numbers = sorted(int(n) for _, n in app.ledger())
    assert numbers == list(range(app.lq.stats().succeeded))
    assert not os.path.exists(app.database) or os.path.getsize(app.database) < MB


@pytest.mark.only("sqlite")
def test_it_waits_for_a_reader_and_names_one_that_stays(lq, database, monkeypatch):
    leave_free_space(lq)
    with closing(sqlite3.connect(database, check_same_thread=False)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM litequeue_jobs").fetchall()
        with monkeypatch.context() as patch:
            patch.setattr(databases, "CALL_TIMEOUT", 0.05)
            with pytest.raises(DatabaseUnavailable, match="a long read"):
                lq.compact()
        (ending := threading.Timer(0.1, reader.rollback)).start()
        assert lq.compact() > 9 * MB
        ending.join()


@pytest.mark.only("sqlite")
@pytest.mark.unix("Only there can a process limit the size of its files.")
def test_on_a_full_disk_it_fails_at_once_and_loses_nothing(lq):
    from tests.faults.disks import full

    kept = leave_free_space(lq)
    with full(None), pytest.raises(DatabaseUnavailable, match="Compacting needs room"):
        lq.compact()
    assert lq.compact() > 9 * MB
    assert kept.info().state == "scheduled"


@pytest.mark.only("postgres")
def test_on_postgres_it_gives_way_to_an_open_transaction_and_needs_the_owner(
    lq, database, monkeypatch
):
    import psycopg

    monkeypatch.setattr(databases, "CALL_TIMEOUT", 0.05)
    with psycopg.connect(database) as own:
        own.execute("SELECT * FROM litequeue_jobs")
        with pytest.raises(DatabaseUnavailable, match="another transaction"):
            lq.compact()
        # Not ALL, which since PostgreSQL 17 includes MAINTAIN, the right to do just this.
        rights = "SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER"
        own.execute("CREATE ROLE onlooker")
        own.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO onlooker")
    url = f"{database}{'&' if '?' in database else '?'}options=-crole%3Donlooker"
    with LiteQueue(url) as other, pytest.raises(LiteQueueError, match="Only the owner"):
        other.compact()
