"""Reads the counters, at a cost that does not grow with the number of jobs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import fields
from typing import Any

from sqlalchemy import func, select

from litequeue.model import checks, clock
from litequeue.model.jobs.options import Lane, Scope
from litequeue.model.jobs.transitions import Stage
from litequeue.model.values import Stats
from litequeue.store import lanes
from litequeue.store.engine.counters import Total
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import OFF_FAST_PATH, READY, SCHEDULED, counters, jobs

# After this many priorities in one lane, scanning the rest is quicker than hopping on.
_HOPS = 200
_STAGES = tuple(Stage)

_COUNTS = Statement(
    select(counters.c.lane, counters.c.counter, counters.c.n).where(among(counters.c.lane))
)
_FALLEN_DUE = Statement(
    select(jobs.c.lane, func.count(), func.min(jobs.c.due_at))
    .where(SCHEDULED, jobs.c.due_at <= p.now)
    .group_by(jobs.c.lane)
)
_LOWER = (READY, jobs.c.lane == p.lane, jobs.c.rank > p.rank)
_FIRST_OF_RANK = Statement(
    select(jobs.c.rank, jobs.c.due_at).where(*_LOWER).order_by(jobs.c.rank, jobs.c.due_at).limit(1)
)
_OLDEST_LOWER = Statement(select(func.min(jobs.c.due_at)).where(*_LOWER))
_FIRST_PARKED = Statement(
    select(jobs.c.due_at)
    .where(OFF_FAST_PATH, jobs.c.lane == p.lane, jobs.c.stage == Stage.PARKED)
    .order_by(jobs.c.id)
    .limit(1)
)


def counts(tx: Transaction, lane_ids: Collection[int]) -> dict[int, Counter[int]]:
    """For each lane, the value of each `Stage` and `Total`."""
    found: dict[int, Counter[int]] = defaultdict(Counter)
    for lane, counter, n in tx.all(_COUNTS, ids=to_json(list(lane_ids))):
        found[lane][counter] += n
    return found


def by_lane(tx: Transaction, scope: Scope) -> dict[Lane, Stats]:
    named = lanes.in_scope(tx, scope)
    fallen_due = {row[0]: row[1:] for row in tx.all(_FALLEN_DUE, now=tx.now)}
    result = {}
    for lane, n in counts(tx, named).items():
        due, first_due = fallen_due.get(lane, (0, None))
        times = [first_due, *(_oldest_ready(tx, lane) if n[Stage.READY] else ())]
        if n[Stage.PARKED]:
            times += tx.column(_FIRST_PARKED, lane=lane)
        oldest = min((time for time in times if time is not None), default=None)
        result[named[lane]] = Stats(
            scheduled=n[Stage.SCHEDULED] + n[Stage.BLOCKED] - due,
            ready=n[Stage.READY] + n[Stage.PARKED] + due,
            running=n[Stage.RUNNING],
            succeeded=n[Stage.SUCCEEDED],
            dead=n[Stage.DEAD],
            cancelled=n[Stage.CANCELLED],
            oldest_ready_age=None if oldest is None else max(tx.now - oldest, 0) / clock.SECOND,
            total_enqueued=sum([n[stage] for stage in _STAGES]) + n[Total.REMOVED],
            total_succeeded=n[Total.SUCCEEDED],
            total_failed=n[Total.FAILED],
            total_dead=n[Total.DEAD],
            total_cancelled=n[Total.CANCELLED],
        )
    return result


def _oldest_ready(tx: Transaction, lane: int) -> list[int | None]:
    """The earliest due time at each priority."""
    times, rank = [], -checks.INT64
    while row := tx.first(_FIRST_OF_RANK, lane=lane, rank=rank):
        rank, due_at = row
        times.append(due_at)
        if len(times) == _HOPS:
            return times + tx.column(_OLDEST_LOWER, lane=lane, rank=rank)
    return times


def combine(parts: Iterable[Stats]) -> Stats:
    parts = list(parts)
    ages = [part.oldest_ready_age for part in parts if part.oldest_ready_age is not None]
    names = [field.name for field in fields(Stats) if field.name != "oldest_ready_age"]
    sums: dict[str, Any] = {name: sum([getattr(part, name) for part in parts]) for name in names}
    return Stats(oldest_ready_age=max(ages, default=None), **sums)


def total(tx: Transaction, scope: Scope) -> Stats:
    return combine(by_lane(tx, scope).values())
