"""How long a large database of format 2 takes to migrate."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Run, require
from benchmarks.postgres import server
from litequeue import LiteQueue
from tests.faults.tables import connect
from tests.release import samples

_FIRST_ID = 1000


def _grow(database: str, count: int) -> int:
    """Repeats jobs of the sample. One in twenty is a waiting workflow, with four records."""
    with connect(samples.restore("format2_workflows", database)) as db:

        def repeat(table: str, where: str, copies: int, **changes: str) -> None:
            columns = [each[0] for each in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
            values = ", ".join(changes.get(name, f'"{name}"') for name in columns)
            db.execute(
                "WITH RECURSIVE numbers(k) AS "
                f"(SELECT 1 UNION ALL SELECT k + 1 FROM numbers WHERE k < {copies}) "
                f"INSERT INTO {table} SELECT {values} FROM numbers, {table} WHERE {where}"
            )

        jobs = "litequeue_jobs"
        [(parent,)] = db.execute(f"SELECT id FROM {jobs} WHERE key = 'handled'").fetchall()
        share, new_id = count // 20, f"{_FIRST_ID} + 2 * k"
        spawned = f"""'{{"spawned":[' || ({new_id} + 1) || ']}}'"""
        result = f"CASE name WHEN 'doomed' THEN {spawned} ELSE result END"
        repeat(jobs, f"id = {parent}", share, id=new_id, key="NULL")
        repeat(jobs, f"parent = {parent}", share, id=f"{new_id} + 1", parent=new_id)
        repeat("litequeue_steps", f"job = {parent}", share, job=new_id, result=result)
        repeat("litequeue_answers", f"job = {parent}", share, job=new_id)
        for job in (1, 2):  # One has succeeded, and one waits.
            repeat(
                jobs, f"id = {job}", 9 * share, id=f"{job * (count + _FIRST_ID)} + k", key="NULL"
            )
        if "://" in database:
            db.execute("VACUUM ANALYZE")
        return db.execute(f"SELECT count(*) FROM {jobs}").fetchall()[0][0]


def _seconds(database: Path | str, count: int) -> float:
    jobs, began = _grow(str(database), count), time.perf_counter()
    LiteQueue(database).close()
    seconds = time.perf_counter() - began
    with connect(str(database)) as db:
        [(after,)] = db.execute("SELECT count(*) FROM litequeue_jobs").fetchall()
        spawns = "SELECT count(*) FROM litequeue_journal WHERE kind = 'spawn' AND job > "
        [(found,)] = db.execute(f"{spawns}{_FIRST_ID}").fetchall()
    require((after, found) == (jobs, count // 20), f"It left {after} jobs and {found} spawns.")
    return seconds


def upgrade(run: Run) -> Iterator[Figure]:
    """Migrate a million jobs from format 2, a tenth of them workflows and their children"""
    count = run.count(1_000_000)
    # One sample of each, as it is long enough to be steady.
    yield Figure("SQLite", "s", [_seconds(run.new_file(), count)], under=30)
    with server() as postgres:
        yield Figure("PostgreSQL", "s", [_seconds(postgres.new_database(), count)], under=30)
