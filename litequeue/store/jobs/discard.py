"""Removes jobs' rows, for deleting and pruning alike.

A job's own row goes at once. Its rows in the side tables can be many or large, so those that do
not fit in the same chunk are noted in `leftovers`. Nothing reads them, as ids are never used again.
"""

from collections.abc import Collection

from sqlalchemy import Table, delete, select, tuple_

from litequeue.model.jobs.transitions import Stage
from litequeue.store.engine.counters import Total
from litequeue.store.engine.sql import Statement, among, given, p, to_json
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import cascade, chunks, gates
from litequeue.store.jobs.chunks import Budget
from litequeue.store.jobs.job_rows import Row
from litequeue.store.schema.tables import SIDE_TABLES, jobs, leftovers


def _find_and_delete(table: Table) -> tuple[Statement, Statement]:
    key = list(table.primary_key)
    find = select(*key, chunks.size_of(table)).where(among(table.c.job)).order_by(table.c.job)
    found = tuple_(*key).in_(given(len(key)).select())
    return Statement(find.limit(p.limit)), Statement(delete(table).where(found), row=key)


_SIDE_ROWS = [_find_and_delete(table) for table in SIDE_TABLES]
_DELETE = Statement(delete(jobs).where(among(jobs.c.id)))
_LEAVE_OVER = InsertRows(leftovers.name, ["job"], "ON CONFLICT DO NOTHING")
_LEFTOVERS = Statement(select(leftovers.c.job).order_by(leftovers.c.job).limit(p.limit))
_SWEPT = Statement(delete(leftovers).where(among(leftovers.c.job)))


def discard(tx: Transaction, rows: Collection[Row]) -> int:
    """Deletes those of the jobs that no one holds, and cancels what was to run after them."""
    if rows := [row for row in rows if row.holder is None]:
        ids = [row.id for row in rows]
        gates.step_out(tx, rows)
        tx.run(_DELETE, ids=to_json(ids))
        tx.many(_LEAVE_OVER, [(job,) for job in _delete_side_rows(tx, ids)])
        for row in rows:
            tx.count(row.lane, row.stage, Total.REMOVED)
        cascade.begin(tx, ids, {row.id for row in rows if row.stage == Stage.SUCCEEDED})
    return len(rows)


def has_leftovers(tx: Transaction) -> bool:
    return bool(tx.all(_LEFTOVERS, limit=1))


def sweep(tx: Transaction) -> bool:
    """Deletes a chunk of what deleted jobs have left. Returns whether there was any."""
    if ids := tx.column(_LEFTOVERS, limit=chunks.MOST_ROWS):
        tx.run(_SWEPT, ids=to_json(list(set(ids) - set(_delete_side_rows(tx, ids)))))
    return bool(ids)


def _delete_side_rows(tx: Transaction, ids: list[int]) -> list[int]:
    """Deletes a chunk of them, and returns the jobs that may have more."""
    budget, stopped_at = Budget(), []
    for find, delete_found in _SIDE_ROWS:
        rows, left_out = budget.take(tx, find, ids=to_json(ids))
        tx.many(delete_found, rows)
        if left_out:
            stopped_at.append(left_out[0])
    return [job_id for job_id in ids if stopped_at and job_id >= min(stopped_at)]
