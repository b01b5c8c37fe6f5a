"""Removes jobs: those that someone deletes, and those that have outlived their retention.

A job's own row goes at once. Its rows in the side tables can be many or large, so those that do not
fit in the same chunk are *leftovers*, and get a bookmark. Nothing reads them, as ids are never used
again.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Column, Table, and_, case, delete, exists, func, or_, select, tuple_, update

from litequeue.model import clock
from litequeue.model.jobs import Stage
from litequeue.store import activity, bookmarks, cascades, dependencies, job_rows, limits
from litequeue.store.bookmarks import Bookmark
from litequeue.store.engine.sql import Statement, among, given, p, to_json, unindexed
from litequeue.store.engine.transaction import Total, Transaction
from litequeue.store.job_rows import SIZED_ROW, Budget, Row
from litequeue.store.schema import tables
from litequeue.store.schema.tables import PRUNABLE, SIDE_TABLES, Work, jobs, kept_results


def _find_and_delete(table: Table) -> tuple[Statement, Statement]:
    key = list(table.primary_key)
    find = select(*key, job_rows.size_of(table)).where(among(table.c.job)).order_by(table.c.job)
    found = tuple_(*key).in_(given(len(key)).select())
    return Statement(find.limit(p.limit)), Statement(delete(table).where(found), row=key)


_SIDE_ROWS = [_find_and_delete(table) for table in SIDE_TABLES]
_DELETE = Statement(delete(jobs).where(among(jobs.c.id)))
_END = func.coalesce(jobs.c.finished_at, p.now)
_SUCCEEDED = unindexed(jobs.c.stage) == Stage.SUCCEEDED
_TIMES_OF_RUNS = Statement(
    select(
        jobs.c.schedule_namespace,
        jobs.c.schedule,
        func.max(case((_SUCCEEDED, jobs.c.started_at), else_=0)),
        func.max(case((_SUCCEEDED, jobs.c.finished_at), else_=0)),
        func.max(_END),
    )
    .where(among(jobs.c.id))
    .group_by(jobs.c.schedule_namespace, jobs.c.schedule)
)
_KEPT_TIMES = tables.schedules.c["deleted_success_start", "deleted_success_end", "deleted_run_end"]
_KEEP_TIMES = Statement(
    update(tables.schedules)
    .where(tables.schedules.c.namespace == p.namespace, tables.schedules.c.name == p.name)
    .values(
        {
            kept: case((kept < time, time), else_=kept)
            for kept, time in zip(_KEPT_TIMES, (p.start, p.success, p.end), strict=True)
        }
    )
)


def discard(tx: Transaction, rows: Collection[Row]) -> int:
    """Deletes those of the jobs that no one holds, and cancels what was to run after them."""
    if rows := [row for row in rows if row.holder is None]:
        ids = [row.id for row in rows]
        limits.leave_parking(tx, rows)
        dependencies.leave_line(tx, rows)
        _keep_times_of_runs(tx, [row for row in rows if row.schedule is not None])
        tx.run(_DELETE, ids=to_json(ids))
        bookmarks.put(tx, Work.LEFTOVERS, map(Bookmark, _delete_side_rows(tx, ids)))
        for row in rows:
            tx.count(row.lane, row.stage, Total.REMOVED)
        cascades.pass_on_end(tx, ids, {row.id for row in rows if row.stage == Stage.SUCCEEDED})
    return len(rows)


def _keep_times_of_runs(tx: Transaction, runs: Collection[Row]) -> None:
    """So that clearing the history neither makes a schedule stale nor has it run early."""
    found = tx.all(_TIMES_OF_RUNS, ids=job_rows.ids_of(runs), now=tx.now) if runs else []
    for namespace, name, start, success, end in found:
        tx.run(_KEEP_TIMES, namespace=namespace, name=name, start=start, success=success, end=end)


def has_leftovers(tx: Transaction) -> bool:
    return bool(bookmarks.first(tx, Work.LEFTOVERS))


def delete_leftovers(tx: Transaction) -> bool:
    """Deletes a chunk of what deleted jobs have left. Returns whether there was any."""
    if ids := [each.job for each in bookmarks.first(tx, Work.LEFTOVERS, job_rows.MOST_ROWS)]:
        bookmarks.remove(tx, Work.LEFTOVERS, set(ids) - set(_delete_side_rows(tx, ids)))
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


# Retention.

CHUNK = 500
#: A schedule keeps this many of its latest dead runs, however old they are.
DEAD_RUNS_KEPT = 1000

_later, _child = jobs.alias("later"), jobs.alias("child")
_HAS_LATER_SUCCESS = exists().where(
    _later.c.stage == Stage.SUCCEEDED,
    _later.c.schedule == jobs.c.schedule,
    _later.c.id > jobs.c.id,
    _later.c.schedule_namespace == jobs.c.schedule_namespace,
)
# A schedule's latest success stays for as long as the schedule does.
_NOT_A_LATEST_SUCCESS = or_(
    jobs.c.schedule.is_(None),
    unindexed(jobs.c.stage) != Stage.SUCCEEDED,
    _HAS_LATER_SUCCESS,
    ~exists().where(
        tables.schedules.c.namespace == jobs.c.schedule_namespace,
        tables.schedules.c.name == jobs.c.schedule,
    ),
)
_user = jobs.alias("user_of_result")
_may_run = unindexed(_user.c.stage) <= Stage.DEAD
# Whether a job that is unfinished or dead is this one's parent, or may ask for its result.
_NEEDED = exists().where(_user.c.id == jobs.c.parent, _may_run) | exists().where(
    kept_results.c.result_of == jobs.c.id, _user.c.id == kept_results.c.job, _may_run
)
_OLD = (jobs.c.finished_at <= p.before, jobs.c.holder.is_(None), ~_NEEDED)
_FINISHED = and_(PRUNABLE, _NOT_A_LATEST_SUCCESS)
_DEAD_RUN = and_(jobs.c.stage == Stage.DEAD, jobs.c.schedule.is_not(None))
_OF_SCHEDULE = (_DEAD_RUN, jobs.c.schedule == p.name, jobs.c.schedule_namespace == p.namespace)
_HAS_CHILD = (jobs.c.is_workflow == 1) & exists().where(_child.c.parent == jobs.c.id)

_OLD_IDS = select(jobs.c.id).where(*_OLD)
_OLD_CHILDLESS = Statement(_OLD_IDS.where(_FINISHED, among(jobs.c.lane), ~_HAS_CHILD).limit(CHUNK))
_OLD_PARENTS = Statement(_OLD_IDS.where(_FINISHED, among(jobs.c.lane), _HAS_CHILD))
_OLD_DEAD_RUNS = Statement(
    _OLD_IDS.where(*_OF_SCHEDULE, among(unindexed(jobs.c.lane)), jobs.c.id < p.first_kept)
)
_OFTEN_DEAD = Statement(
    select(jobs.c.schedule, jobs.c.schedule_namespace)
    .where(_DEAD_RUN)
    .group_by(jobs.c.schedule, jobs.c.schedule_namespace)
    .having(func.count() > DEAD_RUNS_KEPT)
)
_FIRST_DEAD_RUN_KEPT = Statement(
    select(jobs.c.id)
    .where(*_OF_SCHEDULE)
    .order_by(jobs.c.id.desc())
    .limit(1)
    .offset(DEAD_RUNS_KEPT - 1)
)
# A caller enqueues a job `after` one of these, which it thereby keeps locked until its commit.
# This query asks for the lock that deleting needs, and so passes over that one until next time.
_STILL_OUTLIVED = Statement(
    SIZED_ROW.where(among(jobs.c.id), *_OLD, or_(_FINISHED, _DEAD_RUN))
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
    (_older(tables.holds, tables.holds.c.until), 0),
    (_older(tables.activity, tables.activity.c.minute), activity.KEPT),
]


class Outlived(NamedTuple):
    """A chunk of the jobs that had outlived their retention `at` that instant."""

    ids: list[int]
    at: int
    #: Whether there may be others.
    more: bool


def find(tx: Transaction, lanes_by_retention: Mapping[int, list[int]]) -> Outlived:
    """Call it in a read, as it steps over every old job that is still needed, however many."""
    ids = list(islice(_outlived(tx, lanes_by_retention), CHUNK))
    return Outlived(ids, tx.now, len(ids) == CHUNK)


def _outlived(tx: Transaction, lanes_by_retention: Mapping[int, list[int]]) -> Iterator[int]:
    """The cheapest to find come first, and the rest are looked for only once those run out."""
    groups = [
        {"ids": to_json(lane_ids), "before": tx.now - retention}
        for retention, lane_ids in lanes_by_retention.items()
    ]
    for group in groups:
        yield from tx.column(_OLD_CHILDLESS, **group)
    others = [job for group in groups for job in tx.column(_OLD_PARENTS, **group)]
    for name, space in tx.all(_OFTEN_DEAD):
        schedule = {"name": name, "namespace": space}
        [first_kept] = tx.column(_FIRST_DEAD_RUN_KEPT, **schedule)
        for group in groups:
            others += tx.column(_OLD_DEAD_RUNS, first_kept=first_kept, **schedule, **group)
    # A cancel goes down from parent to child, so it needs every job on the way to a descendant.
    yield from _without_live_descendants(tx, sorted(others))


def _descent() -> Statement:
    """The (id, parent, stage) of the jobs' descendants that may run, or may have children."""
    below = select(jobs.c.id, jobs.c.parent, jobs.c.stage).where(
        jobs.c.parent.is_not(None),
        (unindexed(jobs.c.stage) <= Stage.DEAD) | (jobs.c.is_workflow == 1),
    )
    found = below.where(among(jobs.c.parent)).cte("descendants", recursive=True)
    # Not below one that may run, which is reason enough to keep all its ancestors.
    deeper = below.where(jobs.c.parent == found.c.id, found.c.stage > Stage.DEAD)
    return Statement(select(found.union(deeper)))


_DESCENT = _descent()


def _without_live_descendants(tx: Transaction, ids: Sequence[int]) -> Iterator[int]:
    """Those of the jobs with no descendant that is unfinished or dead. Give the oldest first.

    Then a long line of descent is walked once, and not again for each job in it.
    """
    kept: set[int] = set()
    for start in range(0, len(ids), job_rows.MOST_ROWS):
        if page := [job for job in ids[start : start + job_rows.MOST_ROWS] if job not in kept]:
            rows = tx.all(_DESCENT, ids=to_json(page))
            parents = {job: parent for job, parent, _ in rows}
            for ancestor in (parent for _, parent, stage in rows if stage <= Stage.DEAD):
                while ancestor is not None and ancestor not in kept:
                    kept.add(ancestor)
                    ancestor = parents.get(ancestor)
            yield from (job for job in page if job not in kept)


def prune(tx: Transaction, found: Outlived) -> bool:
    """Returns whether there may be more to delete."""
    if delete_leftovers(tx):
        return True  # No further jobs until then, or their leftovers would pile up.
    rows, left_out = job_rows.take(
        tx, _STILL_OUTLIVED, CHUNK, ids=to_json(found.ids), before=found.at
    )
    discard(tx, rows)
    counts = [tx.run(statement, before=tx.now - kept) for statement, kept in _KEPT]
    return bool(left_out or (rows and found.more)) or has_leftovers(tx) or CHUNK in counts
