"""Acts on a queue's jobs in some states, or on a search's matches, a chunk at a time."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select

from litequeue.model.jobs.options import Scope
from litequeue.store import lanes
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import chunks, job_rows
from litequeue.store.jobs.job_rows import COSTED_ROW, Row
from litequeue.store.reads.search import Search
from litequeue.store.reads.state_parts import Part
from litequeue.store.schema.tables import jobs

#: Acts on a chunk of jobs, and returns on how many.
Action = Callable[[Transaction, list[Row]], int]
#: Gives a statement that locks those of its `ids` which still qualify, in their order, and the
#: statement's other values.
Recheck = Callable[[Transaction], tuple[Statement, dict[str, Any]]]

_NEWEST = Statement(select(func.max(jobs.c.id)))


@cache
def _chunk_of(part: Part) -> Statement:
    rows = locked(COSTED_ROW).where(part.test).limit(p.limit)
    if not part.by_id:
        # Only a purge comes here. It leaves nothing behind, so each chunk starts from the front.
        return Statement(rows.where(jobs.c.holder.is_(None), jobs.c.id + 0 <= p.newest))
    return Statement(rows.where(jobs.c.id <= p.below).order_by(jobs.c.id.desc()))


def newest_id(db: Database) -> int:
    return db.read(lambda tx: tx.first(_NEWEST))[0] or 0


def act_on(db: Database, scope: Scope, parts: Iterable[Part], newest: int, act: Action) -> int:
    """Acts on the jobs up to the id `newest`, and returns the sum of what `act` returns."""
    lane_ids = db.read(lambda tx: lanes.in_scope(tx, scope)) if newest else {}
    return sum(_act_on_lane(db, part, lane, newest, act) for part in parts for lane in lane_ids)


def _act_on_lane(db: Database, part: Part, lane: int, newest: int, act: Action) -> int:
    total, below = 0, newest

    def work(tx: Transaction) -> tuple[int, Row | None]:
        values = {"lane": lane, "now": tx.now, "newest": newest, "below": below}
        rows, left_out = job_rows.take(tx, _chunk_of(part), **values)
        return act(tx, rows) if rows else 0, left_out

    def write_chunk() -> bool:
        nonlocal total, below
        count, left_out = db.write(work)
        total, below = total + count, left_out.id if left_out else 0
        return left_out is not None

    chunks.write_all(write_chunk)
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
        page = ids[start : start + chunks.MOST_ROWS]
        statement, values = recheck(tx)
        rows, left_out = job_rows.take(tx, statement, ids=to_json(page), **values)
        return act(tx, rows) if rows else 0, page.index(left_out.id) if left_out else len(page)

    def write_chunk() -> bool:
        nonlocal total, start
        count, done = db.write(work)
        total, start = total + count, start + done
        return start < len(ids)

    if ids:
        chunks.write_all(write_chunk)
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
