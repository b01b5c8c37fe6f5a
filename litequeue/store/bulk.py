"""Acts on a queue's jobs in some states, or on a search's matches, a chunk at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, union_all

from litequeue.model.jobs import Stage
from litequeue.model.options import Scope
from litequeue.store import job_rows, lanes
from litequeue.store.dependencies import Kind
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, locked, p, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import COSTED_ROW, Row
from litequeue.store.queries.search import Search
from litequeue.store.queries.stats import IndexRange
from litequeue.store.schema.tables import dependencies, jobs

#: Acts on a chunk of jobs, and returns on how many.
Action = Callable[[Transaction, list[Row]], int]
#: Gives a statement that locks those of its `ids` which still qualify, in their order, and the
#: statement's other values.
Recheck = Callable[[Transaction], tuple[Statement, dict[str, Any]]]

_NEWEST = Statement(select(func.max(jobs.c.id)))


@cache
def _chunk_of(index_range: IndexRange) -> Statement:
    rows = locked(COSTED_ROW).where(index_range.test).limit(p.limit)
    if not index_range.by_id:
        # Only a purge comes here. It leaves nothing behind, so each chunk starts from the front.
        return Statement(rows.where(jobs.c.holder.is_(None), unindexed(jobs.c.id) <= p.newest))
    return Statement(rows.where(jobs.c.id <= p.below).order_by(jobs.c.id.desc()))


def newest_id(db: Database) -> int:
    return db.read(lambda tx: tx.first(_NEWEST))[0] or 0


def act_on(
    db: Database, scope: Scope, ranges: Iterable[IndexRange], newest: int, act: Action
) -> int:
    """Acts on the jobs up to the id `newest`, and returns the sum of what `act` returns."""
    lane_ids = db.read(lambda tx: lanes.in_scope(tx, scope)) if newest else {}
    return sum(
        _act_on_lane(db, index_range, lane, newest, act)
        for index_range in ranges
        for lane in lane_ids
    )


def _act_on_lane(db: Database, index_range: IndexRange, lane: int, newest: int, act: Action) -> int:
    total, below = 0, newest

    def work(tx: Transaction) -> tuple[int, Row | None]:
        values = {"lane": lane, "now": tx.now, "newest": newest, "below": below}
        rows, left_out = job_rows.take(tx, _chunk_of(index_range), **values)
        return act(tx, rows) if rows else 0, left_out

    def write_chunk() -> bool:
        nonlocal total, below
        count, left_out = db.write(work)
        total, below = total + count, left_out.id if left_out else 0
        return left_out is not None

    job_rows.write_all(db, write_chunk)
    return total


def act_on_matches(
    db: Database, search: Search, ids: list[int], act: Action, *, newest_first: bool
) -> int:
    """Acts on those of the jobs that still match. `ids` rise. It sums what `act` returns."""
    ordered, rows = (ids[::-1], _newest_rows) if newest_first else (ids, _oldest_rows)
    return act_on_ids(db, ordered, lambda tx: search.among(tx, rows), act)


def act_on_ids(db: Database, ids: list[int], recheck: Recheck, act: Action) -> int:
    """Acts on those of the jobs that `recheck` finds, in the order of `ids`."""
    total = start = 0

    def work(tx: Transaction) -> tuple[int, int]:
        page = ids[start : start + job_rows.MOST_ROWS]
        statement, values = recheck(tx)
        rows, left_out = job_rows.take(tx, statement, ids=to_json(page), **values)
        return act(tx, rows) if rows else 0, page.index(left_out.id) if left_out else len(page)

    def write_chunk() -> bool:
        nonlocal total, start
        count, done = db.write(work)
        total, start = total + count, start + done
        return start < len(ids)

    if ids:
        job_rows.write_all(db, write_chunk)
    return total


def _matching_rows(test: ColumnElement[bool]) -> Select[Any]:
    # A search reads a job's large arguments once more, so they count toward its cost.
    *columns, cost = COSTED_ROW.selected_columns
    rows = select(*columns, cost + func.coalesce(jobs.c.payload_size, 0))
    return locked(rows).where(test).limit(p.limit)


def _oldest_rows(test: ColumnElement[bool], job_id: ColumnElement[int]) -> Select[Any]:
    return _matching_rows(test).order_by(job_id)


def _newest_rows(test: ColumnElement[bool], job_id: ColumnElement[int]) -> Select[Any]:
    return _matching_rows(test).order_by(job_id.desc())


# The order in which to cancel or delete many jobs, if some of them are workflows.
#
# Such an action goes from new to old, a chunk at a time, and children are newer than their parent.
# So they would go first, which ends the parent's `gather`, and a worker would run the rest of its
# handler before the action came to it.

_PAGE = 10_000

_WORKFLOWS = Statement(
    select(jobs.c.id).where(
        among(jobs.c.id), unindexed(jobs.c.stage) < Stage.DEAD, jobs.c.is_workflow == 1
    )
)
_CHILDREN = select(jobs.c.parent, jobs.c.id).where(jobs.c.parent.is_not(None), among(jobs.c.parent))
_GATHERED = select(dependencies.c.job, dependencies.c.blocker).where(
    among(dependencies.c.job),
    dependencies.c.kind == Kind.GATHER,
    dependencies.c.blocker > dependencies.c.job,
)
_NEWER_JOBS = Statement(union_all(_CHILDREN, _GATHERED))


def workflows_first(db: Database, ids: list[int]) -> list[list[int]]:
    """Splits rising ids into one or more passes, each workflow before the jobs that it needs."""
    pass_of: dict[int, int] = defaultdict(int)
    for start in range(0, len(ids), _PAGE):
        for workflow, job in sorted(db.read(partial(_needed, ids[start : start + _PAGE]))):
            pass_of[job] = max(pass_of[job], pass_of[workflow] + 1)
    passes: list[list[int]] = [[] for _ in range(max(pass_of.values(), default=0) + 1)]
    for job in ids:
        passes[pass_of.get(job, 0)].append(job)
    return passes


def _needed(ids: list[int], tx: Transaction) -> list[tuple[int, int]]:
    """Pairs each unfinished workflow with its children, and the newer jobs that it gathers."""
    workflows = tx.column(_WORKFLOWS, ids=to_json(ids))
    return tx.all(_NEWER_JOBS, ids=to_json(workflows)) if workflows else []
