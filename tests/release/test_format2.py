"""Every release opens a format-2 database, or a copy of it, and finishes its workflows."""

from datetime import timedelta

import pytest
from freezegun import freeze_time

from litequeue import LiteQueue, Wait
from litequeue.store.copy import copy_queue
from litequeue.store.doctor import examine
from tests.faults import tables
from tests.release import format2, samples


@pytest.fixture
def path(tmp_path):
    return samples.restore("format2", tmp_path / "sample.db")


def finish(database):
    with LiteQueue(database, namespace="books") as lq:
        format2.declare(lq)
        dead, behind, book, nap = map(lq.job, range(12, 16))
        with freeze_time(book.info().enqueued_at + timedelta(minutes=1)):
            assert [job.info().waiting_for for job in (behind, book, nap)] == [
                *(Wait("sequence", (12,), "s"), Wait("jobs", (13,)), Wait("time", name="rest"))
            ]
        assert (book.info().meta, len(lq.jobs(parent=14))) == ({"tenant": "é"}, 2)
        assert dead.logs()[0].message == "Reading page 2."
        for job in (dead, nap):
            job.retry()
        nap.send("word", "awake")
        lq.run_due()
        assert book.result(0) == ["torn", "taken", "page 3", "kept"]


def test_it_opens_whole_and_its_workflows_finish(database):
    finish(samples.restore("format2", database))


def test_so_does_a_copy(path, database):
    LiteQueue(path).close()
    copy_queue(path, database, lambda done, total: None)
    finish(database)


def test_so_does_a_backup(path, tmp_path):
    with LiteQueue(path) as lq:
        lq.backup(tmp_path / "backup.db")
    finish(tmp_path / "backup.db")


@pytest.mark.parametrize("table", ["answers", "messages", "needs", "cancelled_families"])
def test_the_doctor_misses_a_table_of_workflows(path, table):
    with tables.connect(path) as connection:
        connection.execute(f"DROP TABLE litequeue_{table}")
    assert any(f"litequeue_{table}" in finding.message for finding in examine(path))
