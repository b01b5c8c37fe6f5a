"""Lists the newest jobs of a scope, a state or a key. Unlike a `Search`, it takes one read."""

from collections.abc import Collection
from functools import cache

from sqlalchemy import select

from litequeue.model import checks, clock
from litequeue.model.jobs.filters import Filter
from litequeue.model.jobs.options import Scope
from litequeue.model.jobs.transitions import Stage
from litequeue.model.values import JobInfo, State
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.lanes import in_scope
from litequeue.store.reads import listing, stats
from litequeue.store.reads.state_parts import PARTS, READY_PART, Part
from litequeue.store.schema.tables import jobs

# A filtered listing first looks through this many of the newest jobs, which is usually enough.
_WINDOW = 2000

_BEFORE = select(jobs.c.id, jobs.c.lane, jobs.c.stage, jobs.c.due_at).where(jobs.c.id < p.before)
_NEWEST = Statement(_BEFORE.order_by(jobs.c.id.desc()).limit(p.limit))
_WITH_KEY = Statement(_BEFORE.where(jobs.c.key == p.key))
_LAST_READY = Statement(
    select(jobs.c.id)
    .where(READY_PART.test, jobs.c.id + 0 < p.before)
    .order_by(jobs.c.rank.desc(), jobs.c.due_at.desc(), jobs.c.id.desc())
    .limit(p.limit)
)
_READY_BY_ID = Statement(
    select(jobs.c.id)
    .where(jobs.c.lane + 0 == p.lane, jobs.c.stage + 0 == Stage.READY)
    .where(jobs.c.id < p.before, jobs.c.id > p.floor)
    .order_by(jobs.c.id.desc())
    .limit(p.limit)
)


def can_answer(wanted: Filter) -> bool:
    plain = Filter(wanted.scope, wanted.states, wanted.key, wanted.since, wanted.before_id)
    return wanted == plain and len(wanted.states) in (1, len(State))


def newest(tx: Transaction, wanted: Filter, limit: int) -> list[JobInfo]:
    scope, key, since = wanted.scope, wanted.key, wanted.since
    state = wanted.states[0] if len(wanted.states) == 1 else None
    before = checks.INT64 if wanted.before_id is None else wanted.before_id
    lane_ids = in_scope(tx, scope).keys()
    window = limit if state is None and scope == Scope() else _WINDOW
    if key is None:
        rows = tx.all(_NEWEST, before=before, limit=window)
    else:
        rows = tx.all(_WITH_KEY, before=before, key=key)
    ids = [
        job_id
        for job_id, lane, stage, due_at in rows
        if lane in lane_ids and (state is None or state is Stage(stage).state(due_at <= tx.now))
    ]
    if key is None and len(ids) < limit and len(rows) == window:
        ids += _by_index(tx, lane_ids, state, rows[-1][0], limit - len(ids))
    found = listing.infos(tx, sorted(ids, reverse=True)[:limit])
    # Ids rise with time, so the jobs since an instant are among the newest.
    return [job for job in found if since is None or clock.from_datetime(job.enqueued_at) >= since]


@cache
def _newest_of(part: Part) -> Statement:
    # Where the part's index is not in the order of ids, the addition keeps the planner on it.
    job_id = jobs.c.id if part.by_id else jobs.c.id + 0
    tests = (part.test, job_id < p.before, job_id > p.floor)
    return Statement(select(jobs.c.id).where(*tests).order_by(job_id.desc()).limit(p.limit))


def _by_index(
    tx: Transaction, lane_ids: Collection[int], state: State | None, before: int, limit: int
) -> list[int]:
    counts = stats.counts(tx, lane_ids)
    ids: list[int] = []
    for part in PARTS:
        for lane, count in counts.items():
            if state in (None, part.state) and count[part.stage]:
                floor = ids[-1] if len(ids) == limit else 0
                values = {"lane": lane, "now": tx.now, "before": before, "floor": floor}
                statement = _newest_of(part)
                if part.stage is Stage.READY and count[part.stage] > _WINDOW:
                    statement, values["floor"] = _plan_ready(tx, count[part.stage], limit, values)
                ids += tx.column(statement, limit=limit, **values)
                ids = sorted(ids, reverse=True)[:limit]
    return ids


def _plan_ready(
    tx: Transaction, count: int, limit: int, values: dict[str, int]
) -> tuple[Statement, int]:
    """The ready index is not in the order of ids, but its far end shows about where they are.

    Returns the shorter way to search from there, the table or the index, and the id to stay above.
    """
    last = tx.column(_LAST_READY, limit=limit, **values)
    floor = max(values["floor"], min(last) - 1 if len(last) == limit else 0)
    return _READY_BY_ID if values["before"] - floor < count else _newest_of(READY_PART), floor
