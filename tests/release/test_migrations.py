"""An application that opens a database of an earlier format migrates it, whole or not at all."""

import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from litequeue import LiteQueue, LiteQueueError
from litequeue.model.jobs import Stage
from litequeue.store.opening import open_any_format
from litequeue.store.schema import conversions, format, migrations, tables
from tests import warm
from tests.cli.terminal import as_json, ok, refused
from tests.cold import KILLED
from tests.faults.tables import check_bookkeeping, connect, dump, is_postgres
from tests.release import format1, format2_workflows, samples

SAMPLES = ["format1", "format2", "format2_workflows"]
RENAMED = {
    "litequeue_waits": "litequeue_dependencies",
    "litequeue_needs": "litequeue_kept_results",
    "litequeue_gates": "litequeue_parked_keys",
    "litequeue_cascades": "litequeue_bookmarks",
    "litequeue_cancelled_families": "litequeue_bookmarks",
    "litequeue_leftovers": "litequeue_bookmarks",
}
SQLITE_SCHEMA = "SELECT type, name, sql FROM sqlite_master"
POSTGRES_SCHEMA = """
    SELECT table_name, column_name, data_type, is_nullable, column_default
    FROM information_schema.columns WHERE table_schema = 'public'
    UNION ALL SELECT indexname, indexdef, '', '', '' FROM pg_indexes WHERE schemaname = 'public'
"""


def sql(database, *statements):
    """Returns the rows of the last."""
    with connect(database) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def schema(database):
    return set(sql(database, POSTGRES_SCHEMA if is_postgres(database) else SQLITE_SCHEMA))


def rows(database):
    with connect(database) as connection:
        return dump(connection)


def everything(database):
    return schema(database), rows(database)


def id_of(database, key):
    [(job,)] = sql(database, f"SELECT id FROM litequeue_jobs WHERE key = '{key}'")
    return job


def journal_of(database, key):
    entries = f"SELECT kind, name FROM litequeue_journal WHERE job = {id_of(database, key)}"
    found = sql(database, f"{entries} ORDER BY position, kind")
    return [kind if kind == "gather" else f"{kind} {name}" for kind, name in found]


@pytest.fixture
def old(database):
    return samples.restore("format2_workflows", database)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_migrated_schema_equals_a_fresh_one(sample, database):
    LiteQueue(samples.restore(sample, database)).close()
    migrated = schema(database)
    sql(database, *(f"DROP TABLE {name}" for name in tables.metadata.tables))
    LiteQueue(database).close()
    assert schema(database) == migrated


@pytest.mark.parametrize("sample", SAMPLES)
def test_no_row_is_lost(sample, database):
    before = rows(samples.restore(sample, database))
    LiteQueue(database).close()
    after = rows(database)
    check_bookkeeping(after)
    before.pop("litequeue_migrations", None)
    records = before.pop("litequeue_steps") + before.pop("litequeue_answers", [])
    # An entry that may be a step or a spawn is there as both.
    entries = {(e["job"], e["position"]) for e in after["litequeue_journal"]}
    assert len(entries) == len(records)
    counts = Counter()
    for name, found in before.items():
        counts[RENAMED.get(name, name)] += len(found)
    assert {name: len(after[name]) for name in counts} == dict(counts)
    converted = {"attempt", "call_note", "waited_in", "suspension"}
    now = {job["id"]: job for job in after["litequeue_jobs"]}
    for job in before["litequeue_jobs"]:
        assert all(now[job["id"]][name] == job[name] for name in job.keys() - converted)


def test_what_format_2_left_half_done_goes_on_from_where_it_stopped(database):
    samples.restore("format2", database)
    # Each job's stage and parent, and its state in the end.
    jobs = {
        100: (Stage.CANCELLED, "NULL", "cancelled"),
        101: (Stage.BLOCKED, "NULL", "cancelled"),  # After 100.
        103: (Stage.BLOCKED, "NULL", "ready"),  # After 102, which succeeded and was then deleted.
        104: (Stage.CANCELLED, "NULL", "cancelled"),
        105: (Stage.READY, 104, "ready"),  # Cancelled with its parent, and retried since.
        106: (Stage.READY, 104, "cancelled"),
        107: (Stage.READY, 104, "ready"),  # Spawned after the cancel.
    }
    for job, (stage, parent, _) in jobs.items():
        sql(
            database,
            "INSERT INTO litequeue_jobs (id, lane, stage, parent, due_at, enqueued_at, arguments) "
            f"VALUES ({job}, 1, {stage:d}, {parent}, 1, 1, '{{}}')",
            f"INSERT INTO litequeue_counters VALUES (1, {stage:d}, {job}, 1)",
        )
    sql(
        database,
        "INSERT INTO litequeue_waits VALUES (101, 100, 1, 0, 0), (103, 102, 1, 0, 0)",
        "INSERT INTO litequeue_cascades VALUES (100, 1, 101), (102, 0, 103)",
        "INSERT INTO litequeue_cancelled_families VALUES (104, 106, 106)",
        "INSERT INTO litequeue_leftovers VALUES (102)",
        "INSERT INTO litequeue_payloads VALUES (102, '{}')",
    )
    with LiteQueue(database) as lq:
        lq.task(lambda: None, name="another")
        lq.run_due()
        assert {job: lq.job(job).info().state for job in jobs} == {
            job: state for job, (_, _, state) in jobs.items()
        }
        assert (
            "Job 100, which it was to run after, was cancelled" in lq.job(101).info().error.message
        )
        lq.job(107).delete()  # Whoever deletes also takes what earlier deletions have left.
    assert sql(database, "SELECT * FROM litequeue_payloads WHERE job = 102") == []
    assert sql(database, "SELECT * FROM litequeue_bookmarks") == []
    check_bookkeeping(rows(database))


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_rows_of_renamed_tables_keep_their_values(sample, database):
    samples.restore(sample, database)
    sql(database, "INSERT INTO litequeue_gates (limit_key, lane, opens_at) VALUES ('k', 1, 5)")
    before = rows(database)
    LiteQueue(database).close()
    after = rows(database)
    assert {"limit_key": "k", "lane": 1, "check_at": 5} in after["litequeue_parked_keys"]
    assert after["litequeue_dependencies"] == [
        row | {"kind": row.get("kind", 0)} for row in before["litequeue_waits"]
    ]
    assert after["litequeue_kept_results"] == [
        {"job": row["job"], "result_of": row["needed"]} for row in before.get("litequeue_needs", [])
    ]


def test_earlier_releases_refuse_it_afterwards(old):
    LiteQueue(old).close()
    # Both open a database only if this row says 1.
    assert sql(old, "SELECT value FROM litequeue_meta WHERE name = 'format'") == [(3,)]


def test_a_worker_of_an_earlier_release_cannot_start_in_a_process_that_still_has_it_open(old):
    """A worker registers before it claims a job."""
    beat = "UPDATE litequeue_workers SET beat = beat + 1"
    sql(old, beat)
    LiteQueue(old).close()
    with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedColumn)):
        sql(old, beat)


def test_a_backup_gives_the_same_idempotency_keys_each_time_that_it_is_migrated(old):
    with LiteQueue(old) as lq:
        new = format2_workflows.declare(lq).double.enqueue(1).id
    assert sql(old, "SELECT id FROM litequeue_jobs WHERE nonce != 0") == [(new,)]


def test_steps_spawns_and_waits_keep_their_order(old):
    LiteQueue(old).close()
    assert journal_of(old, "suspend") == [
        *("step yawn", "suspend blink", "step lie down", "suspend night: long")
    ]
    assert journal_of(old, "handled") == ["spawn doomed", "gather", "step forgive", "receive word"]


def test_a_step_that_names_jobs_is_told_from_a_spawn(old):
    job = id_of(old, "handled")
    [(child,)] = sql(old, f"SELECT id FROM litequeue_jobs WHERE parent = {job}")
    results = {"own child": child, "huge": 10**30, "text": '"x"', "itself": job}
    for position, (name, value) in enumerate(results.items(), 10):
        result = f'{{"spawned":[{value}]}}'
        sql(old, f"INSERT INTO litequeue_steps VALUES ({job}, '{name}', {position}, '{result}', 1)")
    LiteQueue(old).close()
    assert journal_of(old, "handled")[4:] == [f"step {name}" for name in results]
    assert journal_of(old, "values")[:5] == [
        *("step lookalike", "step long", "spawn empty", "step empty", "step more")
    ]
    assert "spawn shared" in journal_of(old, "borrowed")


def test_what_the_first_release_left_behind_in_format_2_is_dropped(old):
    """Its "replace" and its delete knew only the columns and tables of format 1."""
    replaced, noted, deleted = (id_of(old, k) for k in ("receive again", "checksum", "receive"))
    afresh = "stage = 0, attempt = 0, started_at = NULL, enqueued_at = enqueued_at + 1"
    arguments = """'{"at":"2026-01-01T00:00:00Z"}'"""
    sql(
        old,
        f"UPDATE litequeue_jobs SET {afresh} WHERE id = {replaced}",
        f"DELETE FROM litequeue_steps WHERE job IN ({replaced}, {deleted})",
        f"UPDATE litequeue_jobs SET arguments = {arguments} WHERE id = {noted}",
        f"DELETE FROM litequeue_jobs WHERE id = {deleted}",
    )
    LiteQueue(old).close()
    assert journal_of(old, "receive again") == []
    for table in tables.SIDE_TABLES:
        assert sql(old, f"SELECT * FROM {table.name} WHERE job = {deleted}") == []
    notes = dict(sql(old, "SELECT key, call_note FROM litequeue_jobs"))
    assert notes["checksum"] is None
    assert "Europe/Berlin" in notes["checksum of a payload"]
    assert "checksum" not in notes["checksum of a payload"]


def test_a_schedule_that_never_fires_stays_so(database):
    samples.restore("format1", database)
    sql(database, """UPDATE litequeue_schedules SET rule = '{"kind":"date","at":1}'""")
    LiteQueue(database).close()
    assert sql(database, "SELECT DISTINCT rule FROM litequeue_schedules") == [('{"kind":"never"}',)]


def test_a_plain_enqueue_by_a_process_of_an_earlier_release_gives_a_job_that_runs(database):
    samples.restore("format1", database)
    with connect(database) as earlier, LiteQueue(database) as lq:
        format1.declare(lq)
        earlier.execute(
            "INSERT INTO litequeue_jobs (arguments, lane, stage, due_at, enqueued_at) "
            """VALUES ('{"text":"late"}', 1, 0, 1, 1)"""
        )
        earlier.execute("UPDATE litequeue_counters SET n = n + 1 WHERE lane = 1 AND counter = 0")
        lq.run_due(raise_errors=False)
        assert lq.job(12).result(0) == "late 2026 0"


def test_it_is_refused_while_a_worker_of_an_earlier_release_lives(database):
    before = everything(samples.restore("format1", database))
    [(worker,)] = sql(database, "SELECT id FROM litequeue_workers")
    with closing(open_any_format(database)) as db:
        lock = db.take_worker_lock(worker)  # Every release takes it in the same way.
        with pytest.raises(LiteQueueError, match=r"earlier release uses it: process \d+ on .*Stop"):
            LiteQueue(database)
        assert "Stop every such worker" in refused("upgrade", database)
        assert everything(database) == before
        lock.stop_waiting()
        lock.close()
    LiteQueue(database).close()


def test_a_kill_just_before_the_commit_leaves_it_as_it_was(old):
    before = everything(old)
    code = f"""if True:
        import os, litequeue
        from litequeue.store.schema import reshape
        contract = reshape.contract
        reshape.contract = lambda *given: (contract(*given), os.kill(os.getpid(), 9))
        litequeue.LiteQueue({old!r})
    """
    process = warm.Python("-c", code)
    process.communicate(timeout=60)
    assert process.returncode == KILLED
    assert everything(old) == before
    with LiteQueue(old) as lq:
        assert len(lq.jobs()) == len(before[1]["litequeue_jobs"])


def test_many_openers_at_once_migrate_it_once(old, monkeypatch):
    all_found_it_old, upgrade, runs = threading.Barrier(4, timeout=30), migrations.upgrade, []
    counted = [*conversions.CONVERSIONS, lambda tx, found: runs.append(found)]
    monkeypatch.setattr(conversions, "CONVERSIONS", counted)
    monkeypatch.setattr(migrations, "upgrade", lambda db: (all_found_it_old.wait(), upgrade(db)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: LiteQueue(old).close(), range(4)))
    assert runs == [2]


@pytest.mark.only("sqlite")
def test_the_applications_own_part_of_the_file_is_left_alone(old):
    sql(
        old,
        "CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, "
        "job REFERENCES litequeue_jobs (id) ON DELETE CASCADE)",
        "INSERT INTO orders VALUES (70, 1)",
        "CREATE VIEW dead AS SELECT id FROM litequeue_jobs WHERE stage = 5",
        "CREATE VIEW broken AS SELECT its_own_function(x) FROM dropped_long_ago",
        "CREATE INDEX by_attempt ON litequeue_jobs (attempt)",
        "CREATE TRIGGER noted AFTER INSERT ON litequeue_jobs "
        "BEGIN INSERT INTO orders (job) VALUES (new.id); END",
        "PRAGMA user_version = 7",
    )
    own = f"{SQLITE_SCHEMA} WHERE name NOT LIKE '%litequeue%' ORDER BY name"
    looks = (own, "SELECT * FROM orders", "SELECT * FROM dead", "PRAGMA user_version")
    before = [sql(old, look) for look in looks]
    with LiteQueue(old) as lq:
        assert [sql(old, look) for look in looks] == before
        job = format2_workflows.declare(lq).double.enqueue(1)
    assert sql(old, "SELECT * FROM orders") == [(70, 1), (71, job.id)]


@pytest.mark.only("postgres")
def test_a_view_stays_unless_it_needs_what_is_dropped_and_then_it_is_named(old):
    sql(old, "CREATE VIEW dead AS SELECT id FROM litequeue_jobs WHERE stage = 5")
    sql(old, "CREATE VIEW done AS SELECT name FROM litequeue_steps")
    before, dead = everything(old), sql(old, "SELECT * FROM dead ORDER BY id")
    with pytest.raises(LiteQueueError, match=r"view done depends on table litequeue_steps\. Drop"):
        LiteQueue(old)
    assert everything(old) == before
    sql(old, "DROP VIEW done")
    LiteQueue(old).close()
    assert sql(old, "SELECT * FROM dead ORDER BY id") == dead


@pytest.mark.only("postgres")
def test_new_tables_get_the_owner_the_rights_and_the_schema_of_the_old(old, postgres):
    owner, web = postgres.new_name(), postgres.new_name()
    sql(
        old,
        *(f"CREATE USER {name} PASSWORD 'word'" for name in (owner, web)),
        *(f"ALTER TABLE {name} OWNER TO {owner}" for name in format.EARLIER_TABLES[2]),
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {web}",
        f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {web}",
        "CREATE SCHEMA postgres",  # It comes first in that user's search path.
    )
    as_web = old.replace("postgres@", f"{web}:word@")
    with pytest.raises(LiteQueueError, match=f"`litequeue upgrade` on it as {owner}"):
        LiteQueue(as_web)
    ok("upgrade", old)
    homes = "SELECT DISTINCT schemaname, tableowner FROM pg_tables WHERE tablename LIKE 'liteq%'"
    assert sql(old, homes) == [("public", owner)]
    with LiteQueue(as_web) as lq:
        job = format2_workflows.declare(lq).listener.enqueue(1)
        job.send("word", "allowed")
        lq.run_due()
        assert job.result(0) == ["allowed"]


@pytest.mark.parametrize(
    "words",
    [["status"], ["jobs"], ["show", "1"], ["schedules"], ["retry", "--dead"], ["compact"]],
    ids=lambda words: words[0],
)
def test_other_commands_name_the_one_that_upgrades(words, old):
    before = everything(old)
    assert "`litequeue upgrade`" in refused(words[0], old, *words[1:])
    assert everything(old) == before


def test_the_command_upgrades_once(old):
    assert ok("upgrade", old) == "Upgraded from format 2 to format 3.\n"
    assert ok("upgrade", old) == "It has format 3 already.\n"
    assert as_json("show", old, 1)["state"] == "succeeded"


def test_a_copy_upgrades_neither_its_source_nor_a_destination_that_holds_a_queue(old, tmp_path):
    before, new = everything(old), tmp_path / "new.db"
    assert "`litequeue upgrade`" in refused("copy", old, new)
    LiteQueue(new).close()
    assert "already holds a queue" in refused("copy", new, old)
    assert everything(old) == before


@pytest.mark.parametrize("sample", SAMPLES[:2])
def test_the_doctor_examines_an_earlier_format(sample, database):
    before = everything(samples.restore(sample, database))
    [found] = [each for each in as_json("doctor", database) if each["check"] == "Format"]
    assert (found["level"], found["message"]) == ("warning", f"Format {sample[-1]}.")
    assert "litequeue upgrade" in found["advice"]
    assert everything(database) == before


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("number", [1, 4])
def test_a_backup_keeps_any_format(number, old, tmp_path):
    sql(old, f"UPDATE litequeue_meta SET value = {number} WHERE name = 'format'")
    before = everything(old)
    ok("backup", old, tmp_path / "backup.db")
    assert everything(str(tmp_path / "backup.db")) == everything(old) == before
