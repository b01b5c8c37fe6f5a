"""The transition that cancels a job on request."""

from sqlalchemy import func, select

from litequeue.model.jobs.transitions import Stage, cancellation
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import bulk, gates, job_rows, unique
from litequeue.store.jobs.job_rows import Row
from litequeue.store.reads.search import Search
from litequeue.store.schema.tables import jobs
from litequeue.store.workflows import action_order

_STOPPED = (jobs.c.stage + 0 == Stage.CANCELLED) | (jobs.c.cancel_requested == 1)
_COUNT_STOPPED = Statement(select(func.count()).where(among(jobs.c.id), _STOPPED))


def cancel_job(db: Database, job_id: int) -> bool:
    """Returns False if the job had already finished."""
    cancelled = db.write(lambda tx: _cancel(tx, job_id))
    gates.finish_cancelling(db)
    return cancelled


def cancel_key(db: Database, namespace: str, key: str) -> bool:
    """Returns whether any unfinished job had the key."""

    def cancel_all(tx: Transaction) -> list[bool]:
        # The follow-up goes first, so that its leader's end does not set it free.
        unfinished = unique.key_use(tx, namespace, key).unfinished
        return [_cancel(tx, row.id) for row, _ in reversed(unfinished)]

    cancelled = any(db.write(cancel_all))
    gates.finish_cancelling(db)
    return cancelled


def cancel_matches(db: Database, search: Search, ids: list[int]) -> int:
    """Newest first, so that none is set free, or cancelled uncounted, by the one ahead of it."""
    first, *later = action_order.workflows_first(db, ids)
    # A worker may cancel these with their parents before we come to them, and they still count.
    needed = [job for each in later for job in search.matching(each)]
    cancelled = bulk.act_on_matches(db, search, first, _cancel_chunk, newest_first=True)
    for each in later:
        bulk.act_on_matches(db, search, each, _cancel_chunk, newest_first=True)
    gates.finish_cancelling(db)
    if needed:
        cancelled += db.read(lambda tx: tx.first(_COUNT_STOPPED, ids=to_json(needed)))[0]
    return cancelled


def _cancel_chunk(tx: Transaction, rows: list[Row]) -> int:
    gates.cancel_unfinished(tx, rows, cancellation())
    return len(rows)


def _cancel(tx: Transaction, job_id: int) -> bool:
    row = job_rows.lock_one(tx, job_id)
    if Stage(row.stage).finished:
        return False
    gates.cancel_unfinished(tx, [row], cancellation())
    if row.is_workflow:
        gates.cancel_descendants(tx)  # The first of them at once, so that none starts meanwhile.
    return True
