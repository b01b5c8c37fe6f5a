"""Builds large databases quickly: a few jobs go through the API, and SQL multiplies their rows."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from benchmarks.harness import Run, require
from benchmarks.ledger import Ledger
from benchmarks.ours import Ours
from litequeue import Abort, LiteQueue, Priority, State

MONTH = timedelta(days=30)
_TIMES = ("due_at", "enqueued_at", "started_at", "finished_at")
_STEP = 10_000  # Microseconds between jobs, so that a million stay within the retention.


def _doomed(n: int) -> None:
    raise Abort("A planned failure.")


def build_mixed(run: Run, count: int) -> Path:
    """Jobs in every lasting state and ten queues, a week of activity, and one old, rare job."""
    path = run.new_file()
    with closing(Ours(path, False, Ledger(0))) as queue:
        lq = queue.lq
        doomed = lq.task(_doomed, name="doomed")
        lq.task(lambda: None, name="rare").using(queue="rare", key="needle").enqueue()
        names = ["default", *(f"queue-{n}" for n in range(1, 10))]
        for name in names:
            doomed.using(queue=name).enqueue(0)
            for _ in range(4):
                queue.task.using(queue=name).enqueue(0)
        lq.run_due(raise_errors=False)
        for name in names:
            task = queue.task.using(queue=name)
            task.using(delay=MONTH).enqueue(0)
            task.enqueue(0).cancel()
            for priority in Priority.LOW, Priority.NORMAL, Priority.HIGH:
                task.using(priority=priority).enqueue(0)
        for n in range(100):
            lq.schedules.add(f"schedule-{n}", queue.task, MONTH, (n,), tz="UTC")
    multiply(path, count)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            f"{_numbers(run.count(7 * 24 * 60 - 60))} INSERT OR IGNORE INTO litequeue_activity "
            "SELECT minute - k * 60000000, lane, shard, succeeded, failed, sum_wait, max_wait, "
            "sum_run, max_run FROM numbers, litequeue_activity"
        )
    return path


def multiply(path: Path, count: int) -> None:
    """Repeats the jobs, apart from the rare task's, until there are at least `count`."""
    common = "lane IN (SELECT id FROM litequeue_lanes WHERE task != 'rare')"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000")
        [(size, span)] = db.execute(f"SELECT count(*), max(id) FROM litequeue_jobs WHERE {common}")
        copies = -(-count // size)
        earlier = ", ".join(f"{name} = {name} - {copies * span * _STEP}" for name in _TIMES)
        db.execute(f"UPDATE litequeue_jobs SET {earlier}")
        new_id = f"id + k * {span}"
        changes = {name: f"{name} + k * {span * _STEP}" for name in _TIMES}
        # Each gets a number of its own, so that a ledger can tell if one runs twice.
        changes |= {"id": new_id, "arguments": f"""'{{"n":-' || ({new_id}) || '}}'"""}
        _repeat(db, "litequeue_jobs", common, copies, changes)
        _repeat(db, "litequeue_attempts", "1", copies, {"job": f"job + k * {span}"})
        db.execute(f"UPDATE litequeue_counters SET n = n * {copies} WHERE {common}")
        db.commit()
        [(rows,)] = db.execute("SELECT count(*) FROM litequeue_jobs")
    with LiteQueue(path) as lq:
        stats = lq.stats()
    counted = sum(getattr(stats, state) for state in State)
    require(counted == stats.total_enqueued == rows >= count, f"{rows} rows, but {stats}.")


def _repeat(
    db: sqlite3.Connection, table: str, where: str, copies: int, changes: dict[str, str]
) -> None:
    db.execute(f"CREATE TEMP TABLE sample AS SELECT * FROM {table} WHERE {where}")
    columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(changes.get(name, f'"{name}"') for name in columns)
    db.execute(
        f"{_numbers(copies - 1)} INSERT INTO {table} SELECT {values} FROM numbers CROSS JOIN sample"
    )
    db.execute("DROP TABLE sample")


def _numbers(last: int) -> str:
    return f"WITH numbers(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM numbers LIMIT {last})"
