"""Says what a job that cannot start yet is waiting for."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import case, select

from litequeue.model.jobs.transitions import Ending, Stage
from litequeue.model.values import Attempt, Wait
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import jobs, waits
from litequeue.store.workflows import sequences

MOST_IDS = 100

# No sorting, as there can be very many. A dead job has finished, and so is not among them.
_GATHERED = Statement(
    select(waits.c.blocker).where(waits.c.job == p.job).order_by(waits.c.blocker).limit(MOST_IDS)
)
_CRASHES = Statement(select(jobs.c.crashes).where(jobs.c.id == p.job))
_BLOCKERS = Statement(
    select(waits.c.blocker)
    .outerjoin(jobs, jobs.c.id == waits.c.blocker)
    .where(waits.c.job == p.job)
    .order_by(case((jobs.c.stage == Stage.DEAD, 0), else_=1), waits.c.blocker)
    .limit(MOST_IDS)
)


def wait_of(tx: Transaction, job: Mapping[str, Any], history: Sequence[Attempt]) -> Wait | None:
    """`job` is its row, by column name."""
    if job["stage"] == Stage.PARKED:
        return Wait("limit", name=job["limit_key"])
    if job["stage"] == Stage.BLOCKED:
        if job["wait_kind"] == "receive":
            return Wait("message", name=job["wait_name"])
        if job["wait_kind"] == "gather":
            return Wait("jobs", tuple(tx.column(_GATHERED, job=job["id"])))
        if job["sequence_hash"] is not None:
            place = job["sequence_hash"], job["place"], job["id"]
            if ahead := sequences.front(tx, *place, MOST_IDS):
                return Wait("sequence", tuple(ahead), job["sequence"])
        return Wait("jobs", tuple(dict.fromkeys(tx.column(_BLOCKERS, job=job["id"]))))
    if job["stage"] != Stage.SCHEDULED or job["due_at"] <= tx.now:
        return None
    if job["wait_kind"] == "suspend":
        return Wait("time", name=job["wait_name"])
    last = history[-1] if history else None
    failed = last and last.number == job["attempt"] and Ending(last.outcome).spends_retry
    return Wait("retry" if failed else "time")


def crashes(tx: Transaction, job_id: int) -> int:
    """Those that count against a job. Its history also has the ones before a retry by hand."""
    return sum(tx.column(_CRASHES, job=job_id))
