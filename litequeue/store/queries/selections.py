"""What can be said of many jobs: their errors by type, and what acting on them would reach."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, ColumnElement, Text, cast, func, select, union_all

from litequeue.model import clock
from litequeue.model.filters import Filter
from litequeue.model.jobs import Stage
from litequeue.model.values import ErrorGroup, ErrorInfo, State
from litequeue.store import lanes
from litequeue.store.dependencies import Kind
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries.search import (
    ANY_WORD,
    Query,
    Search,
    as_in_json,
    error_line,
    error_type,
)
from litequeue.store.schema import tables
from litequeue.store.schema.tables import HELD, IS_BLOCKED, PAUSED, attempts, dependencies, jobs

# Groups the jobs that have an error by their task and its type.

# Added to a number, so that as text it has 19 digits and sorts as it should.
_PAD = 10**18
_UNFINISHED = (State.SCHEDULED, State.READY, State.RUNNING, State.PAUSED)

_last_attempt = select(func.max(attempts.c.finished_at)).where(attempts.c.job == jobs.c.id)
_FAILED_AT = func.coalesce(jobs.c.finished_at, _last_attempt.scalar_subquery(), jobs.c.enqueued_at)
_ERRORS = Statement(select(jobs.c.id, jobs.c.error).where(among(jobs.c.id)))


def _by_lane_and_type(test: ColumnElement[bool], job_id: ColumnElement[int]) -> ClauseElement:
    kind, lane = error_type(jobs.c.error), unindexed(jobs.c.lane)
    # The time and the id in one value, so that `max` also says which job failed last.
    latest = cast(_FAILED_AT + _PAD, Text).concat(cast(jobs.c.id + _PAD, Text))
    figures = func.count(), func.min(_FAILED_AT), func.max(latest)
    return select(lane, kind, *figures).where(test, jobs.c.error.is_not(None)).group_by(lane, kind)


def groups(db: Database, wanted: Filter) -> list[ErrorGroup]:
    """Largest first."""
    rows = [row for rows in Search(db, wanted).slices(_by_lane_and_type) for row in rows]
    return db.read(lambda tx: _combine(tx, wanted, rows))


@dataclass(frozen=True, slots=True)
class Errors:
    groups: list[ErrorGroup]
    #: For a group's task and type, how many of its jobs fit each `Filter.error_line`, most first.
    causes: dict[tuple[str, str], list[tuple[str, int]]]


def newest_groups(db: Database, wanted: Filter, most: int) -> Errors:
    """The groups of only the newest `most` jobs that have an error."""
    with_error = partial(msgspec.structs.replace, wanted, has_error=True)
    retrying = tuple(state for state in wanted.states if state in _UNFINISHED)
    finished = tuple(state for state in wanted.states if state not in _UNFINISHED)
    found = Search(db, with_error(states=finished)).newest_ids(most) if finished else []
    if retrying:
        # These are found from their attempts, and not by reading a whole backlog.
        floor, since = found[-1] if len(found) == most else None, wanted.failed_since or 0
        failed = with_error(states=retrying, failed_since=since, after_id=floor)
        found += Search(db, failed).newest_ids(most)
    search, ids = Search(db, wanted), to_json(sorted(found)[-most:])

    def rows_of(query: Query, tx: Transaction) -> list[Any]:
        statement, values = search.among(tx, query)
        return tx.all(statement, ids=ids, **values)

    def read(tx: Transaction) -> Errors:
        named = lanes.in_scope(tx, wanted.scope)
        lines: dict[tuple[str, str], list[str]] = defaultdict(list)
        for lane, kind, line in rows_of(_first_lines, tx):
            lines[named[lane].task, kind].append(line)
        groups = _combine(tx, wanted, rows_of(_by_lane_and_type, tx))
        causes = {(g.task, g.type): _causes(lines[g.task, as_in_json(g.type)]) for g in groups}
        return Errors(groups, causes)

    return db.read(read)


def _first_lines(test: ColumnElement[bool], job_id: ColumnElement[int]) -> ClauseElement:
    error = jobs.c.error
    return select(jobs.c.lane, error_type(error), error_line(error)).where(test, error.is_not(None))


#: A place in a message that holds more different words than this is taken for an id or a name.
_MOST_VARIANTS = 10


def _causes(lines: list[str]) -> list[tuple[str, int]]:
    """Tells "404 for order 17" from "429 for order 18", but not from "404 for order 19".

    Each line fits exactly one of the patterns, so that an action on one spares the others.
    """
    by_length: dict[int, list[list[str]]] = defaultdict(list)
    for words in (line.split(" ") for line in lines):
        by_length[len(words)].append(words)
    found = Counter[str]()
    for alike in by_length.values():
        places = map(set, zip(*alike, strict=True))
        telling = [len(each) <= _MOST_VARIANTS and ANY_WORD not in each for each in places]
        by_cause: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
        for words in alike:
            by_cause[tuple(compress(words, telling))].append(words)
        for members in by_cause.values():
            places = map(set, zip(*members, strict=True))
            pattern = " ".join(each.pop() if len(each) == 1 else ANY_WORD for each in places)
            found[pattern] = len(members)
    return sorted(found.items(), key=lambda each: (-each[1], each[0]))


def _combine(tx: Transaction, wanted: Filter, rows: list[Any]) -> list[ErrorGroup]:
    named = lanes.in_scope(tx, wanted.scope)
    totals: dict[tuple[str, str], tuple[int, int, str]] = {}
    for lane, kind, count, first, latest in rows:
        key = named[lane].task, kind
        so_far = totals.get(key, (0, first, latest))
        totals[key] = so_far[0] + count, min(so_far[1], first), max(so_far[2], latest)
    last_jobs = {key: int(latest[-19:]) - _PAD for key, (_, _, latest) in totals.items()}
    errors = dict(tx.all(_ERRORS, ids=to_json(list(last_jobs.values()))))
    found = []
    for (task, kind), (count, first, latest) in totals.items():
        error = _decode(errors.get(last_jobs[task, kind]), kind)
        times = clock.to_datetime(first), clock.to_datetime(int(latest[:-19]) - _PAD)
        found.append(ErrorGroup(task, error.type, error.message, count, *times))
    return sorted(found, key=lambda group: (-group.count, group.task, group.type))


def _decode(text: str | None, kind: str) -> ErrorInfo:
    """The job may be damaged, or have been retried or deleted since it was counted."""
    with suppress(msgspec.DecodeError):
        error = msgspec.json.decode(text or "", type=ErrorInfo)
        if as_in_json(error.type) == kind:
            return error
    return ErrorInfo(kind, "")


# Works out, without doing it, which other jobs a cancel, a delete or a restart would change.


@dataclass(frozen=True, slots=True)
class Reach:
    """The jobs that an action would change, beside those that it is given."""

    cancelled: list[int] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)
    #: They go on without a child, a job that they gather, or a dead one ahead in their sequence.
    left_without: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.cancelled) + len(self.retried) + len(self.left_without)


_PAGE = 10_000

_blocker = jobs.alias("blocker")
_DEPENDENTS = (
    select(jobs.c.id, jobs.c.stage)
    .join_from(dependencies, jobs, jobs.c.id == dependencies.c.job)
    .join(_blocker, _blocker.c.id == dependencies.c.blocker)
    .where(among(dependencies.c.blocker, "lost"), dependencies.c.needs_success == 1)
    .where(IS_BLOCKED, unindexed(_blocker.c.stage) != Stage.SUCCEEDED)
)
_CHILDREN = select(jobs.c.id, jobs.c.stage).where(jobs.c.parent.is_not(None), among(jobs.c.parent))
_FOLLOWERS = Statement(union_all(_DEPENDENTS, _CHILDREN))
_holds_sequence = (dependencies.c.kind == Kind.SEQUENCE) & (
    unindexed(_blocker.c.stage) == Stage.DEAD
)
_WAITERS = (
    select(dependencies.c.job)
    .join_from(dependencies, _blocker, _blocker.c.id == dependencies.c.blocker)
    .where(among(dependencies.c.blocker), dependencies.c.needs_success == 0)
    .where((dependencies.c.kind == Kind.GATHER) | _holds_sequence)
)
_PARENTS = (
    select(jobs.c.id)
    .join_from(_blocker, jobs, jobs.c.id == _blocker.c.parent)
    .where(among(_blocker.c.id), unindexed(jobs.c.stage) < Stage.DEAD)
)
_LEFT_WITHOUT = Statement(union_all(_WAITERS, _PARENTS))


def reach_of_loss(db: Database, ids: Sequence[int], *, restart: bool = False) -> Reach:
    """If these jobs were cancelled or deleted, or with `restart` only their descendants."""
    cancelled = _also_cancelled(db, ids, are_lost=not restart)
    lost = cancelled if restart else [*ids, *cancelled]
    waiters: set[int] = set()
    for start in range(0, len(lost), _PAGE):
        waiters.update(db.read(partial(_left_without, lost[start : start + _PAGE])))
    return Reach(cancelled, left_without=sorted(waiters.difference(ids, cancelled)))


def _left_without(lost: list[int], tx: Transaction) -> list[int]:
    return tx.column(_LEFT_WITHOUT, ids=to_json(lost))


def _also_cancelled(db: Database, ids: Sequence[int], are_lost: bool) -> list[int]:
    """The unfinished jobs that run `after` these or descend from them, and theirs in turn."""
    seen, found = set(ids), []
    # With each job, whether it would be lost. A finished child stays, but its own children do not.
    left = [(job_id, are_lost) for job_id in ids]
    while left:
        page = left[-_PAGE:]
        del left[-_PAGE:]
        lost = to_json([job_id for job_id, is_lost in page if is_lost])
        every = to_json([job_id for job_id, _ in page])
        for job_id, stage in db.read(partial(_followers, lost, every)):
            if job_id not in seen:
                seen.add(job_id)
                left.append((job_id, stage < Stage.DEAD))
                if stage < Stage.DEAD:
                    found.append(job_id)
    return sorted(found)


def _followers(lost: str, every: str, tx: Transaction) -> list[tuple[int, int]]:
    return tx.all(_FOLLOWERS, lost=lost, ids=every)


# A job can finish in spite of its pause, which then goes on holding its descendants.

_pausers = select(jobs.c.paused_by).where(jobs.c.paused_by != jobs.c.id).distinct()
_PAUSERS = [
    Statement(_pausers.where(PAUSED, jobs.c.lane.in_(select(tables.lanes.c.id)))),
    Statement(_pausers.where(HELD)),
]


def pausing_others(db: Database, wanted: Filter) -> list[int]:
    """The matches whose pause holds any of their descendants."""
    ids = db.read(lambda tx: {job for each in _PAUSERS for job in tx.column(each)})
    return Search(db, wanted).matching(ids) if ids else []
