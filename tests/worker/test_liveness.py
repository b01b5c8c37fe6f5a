"""When one worker gives another up, on a fake clock."""

from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from litequeue.model.clock import SECOND
from litequeue.model.errors import UnusableDatabase
from litequeue.store import claim, workers
from litequeue.store.engine.sql import Statement
from litequeue.store.schema import tables
from litequeue.worker.chores import janitor, liveness
from litequeue.worker.dispatch.dispatcher import Rest
from litequeue.worker.reporting.events import Events
from tests.support import WAIT
from tests.worker.helpers import db_of, outcomes

OURS, OTHER, LIMIT = 1, 7, 6
PROFILE = workers.Profile("h", 1, 1, 0, None, None)


@pytest.fixture
def clock(monkeypatch):
    fake = SimpleNamespace(seconds=0.0, awake=lambda: fake.seconds, SECOND=SECOND)
    for chore in (janitor, liveness):
        monkeypatch.setattr(chore, "clock", fake)
    return fake


@pytest.fixture
def job(lq):
    """A job that the worker `OTHER` has claimed, just after a beat."""

    def claim_it(tx):
        workers.beat(tx, OTHER, PROFILE, LIMIT * SECOND, workers.Report())
        [(head, lane)] = claim.heads(tx)
        claim.grant(tx, OTHER, claim.candidates(tx, head[-1], lane, 1, 0, 1))

    job = lq.task(lambda: None, name="work").enqueue()
    db_of(lq).write(claim_it)
    return job


@pytest.fixture
def check(lq, clock):
    events = Events(lq._shared.registry)
    chore = liveness.Liveness(db_of(lq), OURS, events, SimpleNamespace(view=None), WAIT)

    def check():
        chore.run()
        clock.seconds += liveness.INTERVAL

    return check


@pytest.mark.parametrize("first_wait, later_wait", [(0, 0), (2, 0), (0, 0.4)])
def test_the_stall_limit_counts_only_time_in_which_an_overdue_beat_could_have_been_written(
    lq, job, clock, check, monkeypatch, first_wait, later_wait
):
    """While we wait for the write lock, so may the other worker, which is then not frozen."""
    db, written_at = db_of(lq), []
    write = db.write

    def slow_write(*args, **options):
        clock.seconds += later_wait if written_at else first_wait
        written_at.append(clock.seconds)
        return write(*args, **options)

    with closing(db.take_worker_lock(OTHER)):
        monkeypatch.setattr(db, "write", slow_write)
        while not outcomes(job):
            check()

    waited = later_wait * len(written_at[1:])
    assert LIMIT < written_at[-1] - written_at[0] - waited < LIMIT + 1


@pytest.mark.parametrize("damaged", [False, True])
def test_a_worker_shows_life_while_it_takes_back_anothers_jobs(lq, job, check, damaged):
    """There may be thousands, and it does not beat until it has tried them all."""
    db, beats = db_of(lq), select(tables.workers.c.beats).where(tables.workers.c.id == OURS)
    db.write(lambda tx: workers.beat(tx, OURS, PROFILE, LIMIT * SECOND, workers.Report()))
    before = db.read(lambda tx: tx.column(Statement(beats)))

    if damaged:
        db.write(lambda tx: tx.cursor.execute("DROP TABLE litequeue_attempts"))
    with pytest.raises(UnusableDatabase) if damaged else nullcontext():
        while db.read(workers.pulses):
            check()

    assert db.read(lambda tx: tx.column(Statement(beats))) > before


def damage_register(lq):
    db_of(lq).write(lambda tx: tx.cursor.execute("UPDATE litequeue_workers SET profile = '{'"))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_damaged_row_in_the_register_does_not_keep_a_workers_jobs_held(lq, job, check, frozen):
    damage_register(lq)
    with closing(db_of(lq).take_worker_lock(OTHER)) if frozen else nullcontext():
        while not outcomes(job):
            check()
    assert outcomes(job) == ["crashed"]


def test_a_worker_whose_row_is_damaged_is_still_listed_with_its_jobs(lq, job):
    damage_register(lq)
    with closing(db_of(lq).take_worker_lock(OTHER)):
        assert [(each.host, each.job_ids) for each in lq.health().workers] == [("?", (job.id,))]


@pytest.mark.only("sqlite")
def test_a_janitor_that_comes_first_does_not_delay_a_dead_workers_jobs(app, lq, job, clock, check):
    """A free lock proves a death at once, while a deleted one might yet be renewed."""
    app.write("lq = LiteQueue(DATABASE)")
    app.run(f"lock = lq._shared.db.take_worker_lock({OTHER}); os._exit(0)")
    tidy = janitor.Janitor(db_of(lq), lq._shared.registry, Rest(db_of(lq)), WAIT).run

    tidy()
    check()
    assert outcomes(job) == ["crashed"]

    tidy()
    assert db_of(lq).read(workers.registered) == []
    assert list(app.folder.glob("*-workers/*")) == []
