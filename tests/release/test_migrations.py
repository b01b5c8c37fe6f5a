"""A format-1 database is migrated by whoever opens it to work, and by no one who only looks."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import func, select

from litequeue import JobNotFound, LiteQueue
from litequeue.api.reports.overview import open_existing
from litequeue.model.errors import UnusableDatabase
from litequeue.model.jobs.options import NewJobs, Options
from litequeue.store.admin.copy import copy_queue
from litequeue.store.admin.doctor import examine
from litequeue.store.engine.sql import Statement
from litequeue.store.jobs import claim, enqueue
from litequeue.store.schema import format, tables
from tests import warm
from tests.cold import KILLED

HERE = Path(__file__).parent
SAMPLE = HERE / "format1.sqlite"
JOBS = 11

SCHEMA = {
    "sqlite": """
        SELECT t.name, c.cid, c.name, c.type, c."notnull", c.dflt_value, c.pk
        FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'
        UNION ALL SELECT name, 0, sql, '', 0, '', 0 FROM sqlite_master WHERE type = 'index'
    """,
    "postgres": """
        SELECT table_name, ordinal_position, column_name, data_type, is_nullable, column_default
        FROM information_schema.columns WHERE table_schema = 'public'
        UNION ALL SELECT indexname, 0, indexdef, '', '', '' FROM pg_indexes
        WHERE schemaname = 'public'
    """,
}


def sql(database, text):
    connect = psycopg.connect if "://" in database else sqlite3.connect
    with closing(connect(database)) as connection:
        cursor = connection.execute(text)
        rows = cursor.fetchall() if cursor.description else None
        connection.commit()
        return rows


def schema(database):
    return set(sql(database, SCHEMA["postgres" if "://" in database else "sqlite"]))


@pytest.fixture
def old(database, dialect, tmp_path):
    """The sample of format 1. PostgreSQL gets its rows in the tables that format 1 had there."""
    if dialect == "sqlite":
        return shutil.copy(SAMPLE, database)
    sample = shutil.copy(SAMPLE, tmp_path / "sample.db")
    with closing(sqlite3.connect(sample)) as source, psycopg.connect(database) as connection:
        connection.execute((HERE / "format1.postgres.sql").read_text())
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'litequeue%'"
        for (name,) in source.execute(names).fetchall():
            with connection.cursor().copy(f"COPY {name} FROM STDIN") as rows:
                for row in source.execute(f"SELECT * FROM {name}"):
                    rows.write_row(row)
    return database


def test_a_migrated_schema_equals_a_fresh_one(old):
    before = schema(old)
    LiteQueue(old).close()
    migrated = schema(old)
    assert before < migrated
    # The first release opens a database only if this row says 1.
    assert sql(old, "SELECT value FROM litequeue_meta WHERE name = 'format'") == [(1,)]
    for name in tables.metadata.tables:
        sql(old, f"DROP TABLE {name}")
    LiteQueue(old).close()
    assert schema(old) == migrated


def test_looking_migrates_nothing_and_sees_what_a_migration_would_leave(old, tmp_path):
    def everything(tx):
        later = tables.jobs.alias("later")
        noted = select(func.count(later.c.call_note)).join(tables.jobs, tables.jobs.c.id == 1)
        whole = [select(t).order_by(*t.primary_key) for t in tables.metadata.sorted_tables]
        queries = [q for q in whole if q.get_final_froms() != [tables.migrations]]
        return [tx.all(Statement(query)) for query in (*queries, noted)]

    before, recorded = schema(old), Statement(select(tables.migrations))
    with open_existing(old) as onlooker:
        db = onlooker._shared.db
        seen = db.read(everything), onlooker.jobs()
        assert len(seen[1]) == onlooker.stats().total_enqueued == JOBS
        assert db.read(lambda tx: tx.all(recorded)) == []
        assert [f.message for f in examine(old) if f.check == "Format"] == ["Format 1."]
        assert schema(old) == before

        LiteQueue(old).close()
        assert (db.read(everything), onlooker.jobs()) == seen
        assert db.read(lambda tx: tx.all(recorded)) == [(format.FORMAT,)]
        assert [f.message for f in examine(old) if f.check == "Format"] == ["Format 2."]


def test_a_command_that_changes_a_job_migrates_first(old):
    before = schema(old)
    with open_existing(old) as lq:
        with pytest.raises(JobNotFound):
            lq.job(999).delete()
        assert schema(old) == before
        lq.job(2).delete()
        assert len(lq.jobs()) == JOBS - 1
    assert before < schema(old)


def test_a_copy_has_the_newest_format_and_its_source_keeps_its_own(old, tmp_path):
    before, new = schema(old), str(tmp_path / "new.db")
    assert copy_queue(old, new, lambda done, total: None) == JOBS
    assert schema(old) == before
    assert sql(new, "SELECT number FROM litequeue_migrations") == [(format.FORMAT,)]
    with open_existing(old) as source, LiteQueue(new) as copy:
        # The register of workers stays behind.
        assert copy.jobs() == [replace(job, worker=None) for job in source.jobs()]


@pytest.mark.only("sqlite")
def test_a_later_migration_is_worked_beside_but_not_copied_in_part(old, tmp_path):
    LiteQueue(old).close()
    sql(old, f"INSERT INTO litequeue_migrations VALUES ({format.FORMAT + 1})")
    with LiteQueue(old) as lq:
        assert len(lq.jobs()) == JOBS
    with pytest.raises(UnusableDatabase, match="Upgrade litequeue"):
        copy_queue(old, tmp_path / "new.db", lambda done, total: None)


def test_a_kill_during_the_migration_leaves_format_1(old):
    before = schema(old)
    code = f"""if True:
        import os, litequeue
        from litequeue.store.schema import format, migrations
        migrate = migrations.migrate
        migrations.migrate = lambda *given: (migrate(*given), os.kill(os.getpid(), 9))
        litequeue.LiteQueue({old!r})
    """
    process = warm.Python("-c", code)
    process.communicate(timeout=60)
    assert process.returncode == KILLED
    assert schema(old) == before
    with LiteQueue(old) as lq:
        assert len(lq.jobs()) == JOBS
    assert before < schema(old)


def test_many_openers_at_once_migrate_it_once(old, monkeypatch):
    all_found_it_outdated, is_outdated = threading.Barrier(4, timeout=30), format.is_outdated
    waited = set()

    def meet(found):
        if threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            all_found_it_outdated.wait()
        return is_outdated(found)

    monkeypatch.setattr(format, "is_outdated", meet)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: LiteQueue(old).close(), range(4)))
    assert sql(old, "SELECT number FROM litequeue_migrations") == [(format.FORMAT,)]


def test_a_call_note_reaches_the_claim_and_is_replaced_with_the_arguments(lq):
    def note_after_enqueueing(note):
        options = Options("task", key="k", on_duplicate="replace", call_note=note)
        lq._shared.db.write(lambda tx: enqueue.enqueue(tx, [NewJobs(options, ["{}"])]))
        return lq._shared.db.write(claimed_note)

    def claimed_note(tx):
        [(head, lane)] = claim.heads(tx)
        [job] = claim.candidates(tx, head[3], lane, 1, 0, 2)
        return job.call_note

    assert [note_after_enqueueing(note) for note in ("a", "b", None)] == ["a", "b", None]
