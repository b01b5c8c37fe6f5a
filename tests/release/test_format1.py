"""Every release opens a format-1 database, whole, and finishes its jobs."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from freezegun import freeze_time

from litequeue import DuplicateJob, LiteQueue
from tests.release import format1


@pytest.fixture
def path(tmp_path):
    return shutil.copy(Path(__file__).with_name("format1.sqlite"), tmp_path / "jobs.db")


def test_the_sample_has_a_job_in_every_stage_and_a_row_in_every_table(path):
    with closing(sqlite3.connect(path)) as db:
        tables = [row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE type='table'")]
        assert [name for name in tables if not db.execute(f"SELECT 1 FROM {name}").fetchone()] == []
        assert {row[0] for row in db.execute("SELECT stage FROM litequeue_jobs")} == set(range(8))


def test_it_opens_whole_and_its_jobs_finish(path):
    with LiteQueue(path) as lq:
        app = format1.declare(lq)
        made_at = lq.job(1).info().enqueued_at
        with freeze_time(made_at + timedelta(minutes=1)):
            assert [job.state for job in reversed(lq.jobs())] == [
                *("succeeded", "dead", "cancelled", "running", "ready", "scheduled"),
                *("scheduled", "ready", "ready", "ready", "succeeded"),
            ]
            assert lq.job(1).result() == "done 2026 1.50"
            assert "ValueError: broken" in lq.job(2).info().history[0].error.traceback
            assert lq.job(4).info().progress.message == "half"
            assert sum(minute.succeeded for minute in lq.activity()) == 2
            with pytest.raises(DuplicateJob):
                app.echo.using(key="later").enqueue("twin")
            with pytest.raises(DuplicateJob):
                app.echo.using(unique_for=1).enqueue("done", price=Decimal("1.50"))

        with freeze_time(made_at + timedelta(days=2)):
            assert lq.queue("paused", namespace="other").paused
            lq.queue("paused", namespace="other").resume()
            lq.job(2).retry()
            lq.run_due(raise_errors=False)

        results = {job_id: lq.job(job_id).result(0) for job_id in (2, 4, 5, 6, 7, 8)}
        assert results == {
            2: None,
            4: "old",
            5: "new",
            6: "after 2026 0",
            7: "later 2026 0",
            8: f"{format1.LARGE} 2026 0",
        }
        assert [attempt.outcome for attempt in lq.job(4).info().history] == ["crashed"]
        assert [job.result for job in lq.jobs(task="mourn")] == [9, 2]
        assert "expired" in lq.job(10).info().error.message
        runs = [lq.job(each.last_job_id).result(0) for each in lq.schedules.list()]
        assert runs == [None, "tick 2026 0"]
        stats = lq.stats()
        assert (stats.scheduled, stats.ready, stats.running) == (0, 0, 0)
        assert stats.total_enqueued == len(lq.jobs()) == 14
