"""The transition that deletes jobs, singly, by the queue or by a search."""

from collections.abc import Callable, Collection, Container

from sqlalchemy import select

from litequeue.model.errors import InvalidValue
from litequeue.model.jobs.options import Scope
from litequeue.model.jobs.transitions import Stage
from litequeue.model.values import State
from litequeue.store import lanes
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, locked, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import bulk, chunks, gates, job_rows
from litequeue.store.jobs.discard import discard, has_leftovers, sweep
from litequeue.store.jobs.job_rows import COSTED_ROW, Row
from litequeue.store.reads.search import Search
from litequeue.store.reads.state_parts import BLOCKED_PART, PARTS
from litequeue.store.schema.tables import jobs, waits
from litequeue.store.workflows import action_order, family

_BLOCKED_IDS = Statement(select(jobs.c.id).where(BLOCKED_PART.test, jobs.c.id <= p.newest))
_STILL_BLOCKED = Statement(
    locked(COSTED_ROW)
    .where(among(jobs.c.id), jobs.c.stage == Stage.BLOCKED)
    .order_by(jobs.c.id.desc())
    .limit(p.limit)
)
_OLDER_DEPENDENTS = Statement(
    select(waits.c.job).where(
        among(waits.c.blocker), waits.c.needs_success == 1, waits.c.job < p.below
    )
)


def delete_job(db: Database, job_id: int) -> None:
    def work(tx: Transaction) -> None:
        row = job_rows.lock_one(tx, job_id)
        if row.holder is not None:
            raise InvalidValue(
                f"Job {job_id} is held by a running handler. Cancel it, and delete it once it "
                "stops."
            )
        remove(tx, [row])

    db.write(work)
    _finish(db)


def purge(db: Database, scope: Scope, state: State | None) -> int:
    """Deletes the jobs that are there now, and returns how many."""
    states = (State.SCHEDULED, State.READY) if state is None else (state,)
    newest = bulk.newest_id(db)
    total = _purge_blocked(db, scope, newest) if State.SCHEDULED in states else 0
    parts = [part for part in PARTS if part.state in states and part is not BLOCKED_PART]
    total += bulk.act_on(db, scope, parts, newest, remove)
    _finish(db)
    return total


def delete_matches(db: Database, search: Search, ids: list[int]) -> int:
    """Newest first, so that dependents go before their blockers, whose loss would cancel them."""
    chosen = set(ids)

    def remove_chunk(tx: Transaction, rows: list[Row]) -> int:
        return remove(tx, _with_older_dependents(tx, rows, lambda row: row.id in chosen))

    total = sum(
        bulk.act_on_matches(db, search, each, remove_chunk, newest_first=True)
        for each in action_order.workflows_first(db, ids)
    )
    _finish(db)
    return total


def remove(tx: Transaction, rows: Collection[Row]) -> int:
    """`discard`, which also has their descendants cancelled."""
    family.note_cancel(tx, [row for row in rows if row.holder is None])
    return discard(tx, rows)


def _finish(db: Database) -> None:
    """Does what the deletions put off, as there may be no worker to do it."""
    gates.finish_cancelling(db)
    if db.read(has_leftovers):
        chunks.write_all(lambda: db.write(sweep))


def _purge_blocked(db: Database, scope: Scope, newest: int) -> int:
    """Deletes dependents before their blockers, whose deletion would leave them cancelled.

    A dependent is newer than its blocker, so this goes from new to old, across all the lanes.
    """

    def find(tx: Transaction) -> tuple[Container[int], list[int]]:
        ours = lanes.in_scope(tx, scope)
        found = (tx.column(_BLOCKED_IDS, lane=lane, newest=newest) for lane in ours)
        return ours, sorted(job_id for of_lane in found for job_id in of_lane)

    ours, blocked = db.read(find)

    def remove_chunk(tx: Transaction, rows: list[Row]) -> int:
        return remove(tx, _with_older_dependents(tx, rows, lambda row: row.lane in ours))

    return sum(
        bulk.act_on_ids(db, ids[::-1], lambda _: (_STILL_BLOCKED, {}), remove_chunk)
        for ids in action_order.workflows_first(db, blocked)
    )


def _with_older_dependents(
    tx: Transaction, rows: list[Row], goes_too: Callable[[Row], bool]
) -> list[Row]:
    """Only a job that was replaced, and so kept its id, can be older than its blocker."""
    found, below = {row.id: row for row in rows}, rows[-1].id
    while rows and (ids := tx.column(_OLDER_DEPENDENTS, ids=job_rows.ids_of(rows), below=below)):
        older = job_rows.lock(tx, set(ids) - found.keys())
        rows = [row for row in older if row.stage == Stage.BLOCKED and goes_too(row)]
        found |= {row.id: row for row in rows}
    return list(found.values())
