"""Deletes what has outlived its use, a small chunk at a time."""

from typing import Any, NamedTuple

from sqlalchemy import Column, Exists, Table, and_, delete, exists, func, or_, select, tuple_

from litequeue.model import clock
from litequeue.model.jobs.options import Scope
from litequeue.model.jobs.transitions import Stage
from litequeue.store import activity, lanes
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import job_rows
from litequeue.store.jobs.discard import discard, has_leftovers, sweep
from litequeue.store.jobs.job_rows import SIZED_ROW
from litequeue.store.schema import tables
from litequeue.store.schema.tables import PRUNABLE, jobs
from litequeue.store.workflows.needs import NEEDED

CHUNK = 500


def _has_later_run(stage: Stage) -> Exists:
    later = jobs.alias("later")
    return exists().where(
        later.c.stage == stage,
        later.c.schedule == jobs.c.schedule,
        later.c.id > jobs.c.id,
        later.c.schedule_namespace == jobs.c.schedule_namespace,
    )


# A schedule's latest success stays for as long as the schedule does.
_NOT_A_LATEST_SUCCESS = or_(
    jobs.c.schedule.is_(None),
    jobs.c.stage + 0 != Stage.SUCCEEDED,
    _has_later_run(Stage.SUCCEEDED),
    ~exists().where(
        tables.schedules.c.namespace == jobs.c.schedule_namespace,
        tables.schedules.c.name == jobs.c.schedule,
    ),
)
_OLD = (jobs.c.finished_at <= p.before, jobs.c.holder.is_(None), ~NEEDED)
_REPLACED_DEAD_RUN = (
    jobs.c.stage == Stage.DEAD,
    jobs.c.schedule.is_not(None),
    _has_later_run(Stage.DEAD),
)
_KINDS = ((PRUNABLE, _NOT_A_LATEST_SUCCESS), _REPLACED_DEAD_RUN)
_FINISHED, _DEAD_RUNS = (
    Statement(SIZED_ROW.where(*kind, among(jobs.c.lane), *_OLD).limit(p.limit)) for kind in _KINDS
)
# A caller enqueues a job `after` one of these, which it thereby keeps locked until its commit.
# This query asks for the lock that deleting needs, and so passes over that one until next time.
_STILL_OUTLIVED = Statement(
    SIZED_ROW.where(among(jobs.c.id), *_OLD, or_(*(and_(*kind) for kind in _KINDS)))
    .limit(p.limit)
    .with_for_update(skip_locked=True)
)


def _older(table: Table, time: Column[Any], *tests: Any) -> Statement:
    key = list(table.primary_key)
    old = select(*key).where(time < p.before, *tests).limit(CHUNK)
    old = old.with_for_update(skip_locked=True)
    return Statement(delete(table).where(tuple_(*key).in_(old.correlate(None))))


_WINDOW_OVER = func.coalesce(tables.starts.c.kept_until, 0) < p.before
_KEPT = [
    (_older(tables.uniques, tables.uniques.c.until), 0),
    (_older(tables.starts, tables.starts.c.at, _WINDOW_OVER), clock.DAY),
    (_older(tables.activity, tables.activity.c.minute), activity.KEPT),
]


class Outlived(NamedTuple):
    """A chunk of the jobs that finished `before`, and whether there are `more`."""

    ids: list[int]
    before: int
    more: bool


def find(tx: Transaction, namespace: str | None, retention: int) -> Outlived:
    """Call it in a read, as it steps over every old job that is still needed, however many."""
    lane_ids, before = to_json(list(lanes.in_scope(tx, Scope(namespace)))), tx.now - retention
    ids: list[int] = []
    for statement in (_FINISHED, _DEAD_RUNS):
        rows, left_out = job_rows.take(tx, statement, CHUNK, ids=lane_ids, before=before)
        ids += [row.id for row in rows]
        if left_out:
            break
    return Outlived(ids, before, bool(left_out))


def prune(tx: Transaction, found: Outlived) -> bool:
    """Returns whether there may be more to delete."""
    if sweep(tx):
        return True  # No further jobs until then, or their leftovers would pile up.
    rows, left_out = job_rows.take(
        tx, _STILL_OUTLIVED, CHUNK, ids=to_json(found.ids), before=found.before
    )
    discard(tx, rows)
    counts = [tx.run(statement, before=tx.now - kept) for statement, kept in _KEPT]
    return bool(left_out or (rows and found.more)) or has_leftovers(tx) or CHUNK in counts
