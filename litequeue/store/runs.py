"""Reads a schedule's runs: those that are unfinished, and how the earlier ones went."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Column, exists, func, select

from litequeue.model.errors import result_not_stored
from litequeue.model.jobs import BLOCKED_STAGES, Claim, Stage
from litequeue.model.schedules.schedule import MAX_CLOCK_WAIT
from litequeue.model.values import ErrorInfo
from litequeue.store.engine.sql import Statement, p, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import HELD, dependencies, jobs, lanes, schedules

# Unfinished runs.

_IN_NAMESPACE = jobs.c.schedule_namespace == p.namespace
_RUNS = select(func.max(unindexed(jobs.c.id))).where(_IN_NAMESPACE)
_behind = jobs.alias("behind")
# Not always the newest: a retried run joins the end of the line with its old id.
_LAST_IN_LINE = Statement(
    select(jobs.c.id)
    .where(jobs.c.stage.in_(BLOCKED_STAGES), jobs.c.schedule == p.name, _IN_NAMESPACE)
    .where(
        ~exists().where(
            dependencies.c.blocker == jobs.c.id,
            dependencies.c.needs_success == 0,
            _behind.c.id == dependencies.c.job,
            _behind.c.stage.in_(BLOCKED_STAGES),
        )
    )
    .order_by(jobs.c.id)
    .limit(1)
)
_UNFINISHED = [stage for stage in Stage if not stage.finished]
_LAST_OPEN_RUN = Statement(
    select(
        _RUNS.where(jobs.c.stage.in_(_UNFINISHED), jobs.c.schedule == p.name).scalar_subquery(),
        _RUNS.where(HELD, func.coalesce(jobs.c.schedule, "") == p.name).scalar_subquery(),
    )
)
# One that has stopped at a wait is under way, and to make it due would cut its wait short.
_FIRST_WAITING_RUN = Statement(
    select(func.min(unindexed(jobs.c.id))).where(
        jobs.c.stage.in_([stage for stage in _UNFINISHED if stage is not Stage.RUNNING]),
        jobs.c.schedule == p.name,
        _IN_NAMESPACE,
        jobs.c.wait_kind.is_(None),
    )
)
_WAITS_FOR_CONDITION = Statement(
    select(jobs.c.id)
    .join_from(jobs, lanes, lanes.c.id == jobs.c.lane)
    .where(jobs.c.stage.in_([Stage.READY, Stage.SCHEDULED]), unindexed(jobs.c.due_at) <= p.now)
    .where(jobs.c.schedule == p.name, _IN_NAMESPACE, lanes.c.unmet.is_not(None))
    .limit(1)
)
_BEGUN_AT = Statement(
    select(func.coalesce(jobs.c.started_at, jobs.c.enqueued_at)).where(jobs.c.id == p.id)
)


def last_in_line(tx: Transaction, namespace: str, name: str) -> int | None:
    """The run that a new one must follow, for them to go one at a time."""
    for last in tx.column(_LAST_IN_LINE, namespace=namespace, name=name):
        return int(last)
    unfinished, held = tx.first(_LAST_OPEN_RUN, namespace=namespace, name=name)
    return unfinished or held  # type: ignore[no-any-return]


def first_waiting(tx: Transaction, namespace: str, name: str) -> int | None:
    return tx.column(_FIRST_WAITING_RUN, namespace=namespace, name=name)[0]  # type: ignore[no-any-return]


def wait_for_a_condition(tx: Transaction, namespace: str, name: str) -> bool:
    return bool(tx.first(_WAITS_FOR_CONDITION, namespace=namespace, name=name, now=tx.now))


def begun_at(tx: Transaction, run: int) -> int:
    """When it started, or else when it was enqueued."""
    return int(tx.column(_BEGUN_AT, id=run)[0])


# Earlier runs.


class History(Struct, frozen=True):
    """How a schedule's runs have gone. A time is 0 if there has been no such run."""

    success_start: int = 0
    success_end: int = 0
    #: That of the last run to finish, in whatever way.
    end: int = 0
    running: bool = False
    unfinished: bool = False
    #: `success_end` to show, even where it lies too far ahead of our clock to count from.
    shown_success_end: int = 0


_ITS_RUN = jobs.c.schedule == schedules.c.name, jobs.c.schedule_namespace == schedules.c.namespace


def _of_last_to_end(stage: Stage, column: Column[int]) -> Any:
    """Not always the newest run: an older one may have been retried, or have overlapped it."""
    ended = select(column).where(jobs.c.stage == stage, *_ITS_RUN, jobs.c.finished_at < p.horizon)
    return ended.order_by(jobs.c.finished_at.desc(), jobs.c.id.desc()).limit(1).scalar_subquery()


_END_OF_NEWEST_SUCCESS = (
    select(jobs.c.finished_at)
    .where(jobs.c.stage == Stage.SUCCEEDED, *_ITS_RUN)
    .order_by(jobs.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
_runs = select(
    *schedules.c["namespace", "name"],
    exists().where(jobs.c.stage == Stage.RUNNING, *_ITS_RUN),
    exists().where(jobs.c.stage.in_(_UNFINISHED), *_ITS_RUN),
    _of_last_to_end(Stage.SUCCEEDED, jobs.c.started_at),
    _of_last_to_end(Stage.SUCCEEDED, jobs.c.finished_at),
    _of_last_to_end(Stage.DEAD, jobs.c.finished_at),
    _of_last_to_end(Stage.CANCELLED, jobs.c.finished_at),
    _END_OF_NEWEST_SUCCESS,
    *schedules.c["deleted_success_start", "deleted_success_end", "deleted_run_end"],
)
_RUNS_OF_ALL = Statement(_runs)
_RUNS_OF_ONE = Statement(
    _runs.where(schedules.c.namespace == p.namespace, schedules.c.name == p.name)
)
_LAST_RESULT = Statement(
    select(*jobs.c["id", "result", "error"])
    .where(jobs.c.stage == Stage.SUCCEEDED, jobs.c.schedule == p.name, _IN_NAMESPACE)
    .where(unindexed(jobs.c.id) != p.id)
    .order_by(jobs.c.id.desc())
    .limit(1)
)


def history(tx: Transaction, namespace: str, name: str) -> History:
    row = tx.first(_RUNS_OF_ONE, namespace=namespace, name=name, horizon=_horizon(tx))
    return _history(row, _horizon(tx)) if row else History()


def histories(tx: Transaction) -> dict[tuple[str, str], History]:
    """Those of all stored schedules, by namespace and name."""
    rows = tx.all(_RUNS_OF_ALL, horizon=_horizon(tx))
    return {(row[0], row[1]): _history(row, _horizon(tx)) for row in rows}


def _horizon(tx: Transaction) -> int:
    """A time from here on was read from a clock that has since been put right."""
    return tx.now + MAX_CLOCK_WAIT


def _history(row: Sequence[Any], horizon: int) -> History:
    def latest(*times: int | None) -> int:
        return max((time for time in times if time and time < horizon), default=0)

    running, unfinished, start, end, died, cancelled, newest_end = row[2:-3]
    deleted_start, deleted_end, deleted_run_end = row[-3:]
    return History(
        success_start=latest(start, deleted_start),
        success_end=latest(end, deleted_end),
        end=latest(end, died, cancelled, deleted_run_end),
        running=bool(running),
        unfinished=bool(unfinished),
        shown_success_end=max(latest(end, deleted_end), newest_end or 0),
    )


class LastResult(NamedTuple):
    job: int
    result: str


def last_result(tx: Transaction, claim: Claim) -> LastResult | None:
    """That of the newest other run that has succeeded. Raises if it could not be stored."""
    keys = {"namespace": claim.lane.namespace, "name": claim.schedule, "id": claim.id}
    for job, result, note in tx.all(_LAST_RESULT, **keys) if claim.schedule else ():
        if note:
            raise result_not_stored(job, msgspec.json.decode(note, type=ErrorInfo).message)
        return LastResult(job, result or "null")
    return None
