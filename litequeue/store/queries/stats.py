"""Counts jobs, at a cost that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, and_, exists, func, select

from litequeue.model import checks, clock
from litequeue.model.jobs import Stage
from litequeue.model.options import Lane, Scope
from litequeue.model.values import State, Stats
from litequeue.store import lanes
from litequeue.store.engine.sql import Statement, among, p, to_json, unindexed
from litequeue.store.engine.transaction import Total, Transaction
from litequeue.store.schema.tables import (
    HELD,
    IN_SEQUENCE,
    OFF_FAST_PATH,
    PAUSED,
    READY,
    SCHEDULED,
    counters,
    dependencies,
    jobs,
)

# How the states that users see map to stored stages and their indexes.


@dataclass(frozen=True, slots=True, eq=False)
class IndexRange:
    """A lane's jobs of one state that are in one stage, and so lie together in one index.

    `test` reads `p.lane`, and may read `p.now`.
    """

    state: State
    stage: Stage
    test: ColumnElement[bool]
    #: Whether its index is in the order of ids.
    by_id: bool = False


_IN_LANE = jobs.c.lane == p.lane


def _listed(stage: Stage, *tests: ColumnElement[bool]) -> IndexRange:
    test = and_(PAUSED if stage.paused else OFF_FAST_PATH, _IN_LANE, jobs.c.stage == stage, *tests)
    return IndexRange(stage.state(), stage, test, by_id=True)


READY_RANGE = IndexRange(State.READY, Stage.READY, and_(READY, _IN_LANE))

INDEX_RANGES = (
    _listed(Stage.BLOCKED),
    _listed(Stage.PARKED),
    _listed(Stage.SCHEDULED, unindexed(jobs.c.due_at) > p.now),
    IndexRange(State.READY, Stage.SCHEDULED, and_(SCHEDULED, _IN_LANE, jobs.c.due_at <= p.now)),
    READY_RANGE,
    IndexRange(State.RUNNING, Stage.RUNNING, and_(HELD, _IN_LANE, jobs.c.stage == Stage.RUNNING)),
    _listed(Stage.PAUSED_BLOCKED),
    _listed(Stage.PAUSED),
    _listed(Stage.DEAD),
    _listed(Stage.SUCCEEDED),
    _listed(Stage.CANCELLED),
)


# The counts of each lane, from its counters.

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


def counts_by_lane(tx: Transaction, lane_ids: Collection[int]) -> dict[int, Counter[int]]:
    """For each lane, the value of each `Stage` and `Total`."""
    found: dict[int, Counter[int]] = defaultdict(Counter)
    for lane, counter, n in tx.all(_COUNTS, ids=to_json(list(lane_ids))):
        found[lane][counter] += n
    return found


def by_lane(tx: Transaction, scope: Scope) -> dict[Lane, Stats]:
    named = lanes.in_scope(tx, scope)
    fallen_due = {row[0]: row[1:] for row in tx.all(_FALLEN_DUE, now=tx.now)}
    result = {}
    for lane, n in counts_by_lane(tx, named).items():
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
            paused=n[Stage.PAUSED] + n[Stage.PAUSED_BLOCKED],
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


# For each queue, the jobs that are dead, retrying or blocked, at a cost that a backlog bounds.

#: Retries are looked for among this many of a lane's newest scheduled jobs.
SAMPLE = 2000

_IN_LANES = (OFF_FAST_PATH, among(jobs.c.lane))
_sample = (
    select(jobs.c.id, jobs.c.failures)
    .where(OFF_FAST_PATH, jobs.c.lane == p.lane, jobs.c.stage == Stage.SCHEDULED)
    .order_by(jobs.c.id.desc())
    .limit(SAMPLE)
    .subquery()
)
_RETRYING = Statement(select(func.count(), func.max(_sample.c.id)).where(_sample.c.failures > 0))
_NEWEST = Statement(
    select(jobs.c.id)
    .where(OFF_FAST_PATH, jobs.c.lane == p.lane, jobs.c.stage == p.stage)
    .order_by(jobs.c.id.desc())
    .limit(1)
)
_NEWEST_PAUSED = Statement(
    select(jobs.c.id)
    .where(PAUSED, jobs.c.lane == p.lane, jobs.c.stage == p.stage)
    .order_by(jobs.c.id.desc())
    .limit(1)
)


def _behind_dead(own: Stage, far: Stage) -> ClauseElement:
    """Goes from the jobs in the stage `own`, along dependencies, to those in the stage `far`."""
    ends = (
        (dependencies.c.blocker, dependencies.c.job)
        if own is Stage.DEAD
        else (dependencies.c.job, dependencies.c.blocker)
    )
    other = jobs.alias("other")
    far_stage = select(other.c.stage).where(other.c.id == ends[1]).scalar_subquery()
    near = select(jobs.c.id).where(*_IN_LANES, jobs.c.stage == own)
    return (
        select(dependencies.c.blocker, func.count(dependencies.c.job.distinct()))
        .where(ends[0].in_(near), far_stage == far)
        .group_by(dependencies.c.blocker)
    )


_FROM_DEAD = Statement(_behind_dead(Stage.DEAD, Stage.BLOCKED))
_FROM_BLOCKED = Statement(_behind_dead(Stage.BLOCKED, Stage.DEAD))
_dead = jobs.alias("dead")
_directly = exists().where(dependencies.c.job == jobs.c.id, dependencies.c.blocker == _dead.c.id)
_further_back = select(func.count()).where(
    IN_SEQUENCE,
    jobs.c.sequence_hash == _dead.c.sequence_hash,
    jobs.c.place > _dead.c.place,
    ~_directly.correlate(jobs, _dead),
)
_REST_OF_SEQUENCE = Statement(
    select(_dead.c.id, _further_back.correlate(_dead).scalar_subquery()).where(among(_dead.c.id))
)


@dataclass(slots=True)
class Group:
    """Some of one queue's jobs."""

    count: int = 0
    newest: int = 0
    #: Whether there may be more than `count`.
    partial: bool = False

    def add(self, count: int, newest: int) -> None:
        self.count, self.newest = self.count + count, max(self.newest, newest)


def _by_queue() -> dict[tuple[str, str], Group]:
    return defaultdict(Group)


@dataclass(frozen=True, slots=True)
class Backlog:
    """The groups are by namespace and queue."""

    dead: dict[tuple[str, str], Group] = field(default_factory=_by_queue)
    retrying: dict[tuple[str, str], Group] = field(default_factory=_by_queue)
    blocked: dict[tuple[str, str], Group] = field(default_factory=_by_queue)
    paused: dict[tuple[str, str], Group] = field(default_factory=_by_queue)
    #: For each dead job that others wait for, how many do so directly or in its sequence.
    behind_dead: dict[int, int] = field(default_factory=dict)


def read(tx: Transaction, scope: Scope) -> Backlog:
    found, named = Backlog(), lanes.in_scope(tx, scope)
    counts = counts_by_lane(tx, named)
    for lane, count in counts.items():
        queue = named[lane].namespace, named[lane].queue
        for stage, groups, newest_of in (
            (Stage.DEAD, found.dead, _NEWEST),
            (Stage.BLOCKED, found.blocked, _NEWEST),
            (Stage.PAUSED, found.paused, _NEWEST_PAUSED),
            (Stage.PAUSED_BLOCKED, found.paused, _NEWEST_PAUSED),
        ):
            for newest in tx.column(newest_of, lane=lane, stage=int(stage)) if count[stage] else ():
                groups[queue].add(count[stage], newest)
        if count[Stage.SCHEDULED] and count[Total.FAILED]:
            retrying, newest = tx.first(_RETRYING, lane=lane)
            if retrying:
                found.retrying[queue].add(retrying, newest)
                found.retrying[queue].partial |= count[Stage.SCHEDULED] > SAMPLE
    dead, blocked = (sum(n[each] for n in counts.values()) for each in (Stage.DEAD, Stage.BLOCKED))
    if dead and blocked:
        statement = _FROM_DEAD if dead < blocked else _FROM_BLOCKED
        found.behind_dead.update(tx.all(statement, ids=to_json(list(counts))))
        for job, rest in tx.all(_REST_OF_SEQUENCE, ids=to_json(list(found.behind_dead))):
            found.behind_dead[job] += rest
    return found
