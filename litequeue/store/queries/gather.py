"""Reads how the jobs of a `gather` have ended."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
from msgspec import Struct
from sqlalchemy import case, func, select

from litequeue.model import clock, text
from litequeue.model.clock import optional_time
from litequeue.model.errors import (
    InvalidValue,
    JobFailed,
    LiteQueueError,
    job_failed,
    result_not_stored,
)
from litequeue.model.jobs import BLOCKED_STAGES, Stage
from litequeue.model.values import ErrorInfo, JobInfo, State
from litequeue.store import job_rows, journal
from litequeue.store.dependencies import held_behind_dead
from litequeue.store.engine.sql import Statement, among, p, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import listing
from litequeue.store.schema.tables import IS_BLOCKED, dependencies, jobs, lanes

_stage = unindexed(jobs.c.stage)
_THESE = among(jobs.c.id)
_NOT_CHILDREN = Statement(
    select(jobs.c.id, jobs.c.sequence_hash, jobs.c.place, jobs.c.stage).where(
        _THESE, func.coalesce(jobs.c.parent, 0) != p.parent
    )
)
_WAITERS = Statement(
    select(dependencies.c.job)
    .join(jobs, jobs.c.id == dependencies.c.job)
    .where(dependencies.c.blocker == p.job, IS_BLOCKED)
)
_ANY_ON_ITS_WAY = Statement(
    select(jobs.c.id).where(_THESE, _stage < Stage.DEAD, ~IS_BLOCKED).limit(1)
)
# A job that has succeeded has an error only if its result was not stored.
_HAS_RESULT = (_stage == Stage.SUCCEEDED) & jobs.c.error.is_(None)
_SUMMARY = Statement(
    select(func.count(case((_HAS_RESULT, 1))), func.max(jobs.c.finished_at)).where(_THESE)
)
_BLOCKED = Statement(select(jobs.c.id).where(_THESE, IS_BLOCKED))
_WITH_RESULT = Statement(select(jobs.c.id).where(_THESE, _HAS_RESULT))
_ENDS = Statement(select(*jobs.c["id", "stage", "finished_at", "error"]).where(_THESE))
_RESULTS = Statement(
    select(jobs.c.id, lanes.c.task, jobs.c.result)
    .join_from(jobs, lanes, lanes.c.id == jobs.c.lane)
    .where(_THESE)
)
_DELETED = ErrorInfo("Deleted", "It was deleted before it was gathered.")


class Failure(Struct, frozen=True, array_like=True):
    """How a job was when a gather found it without a result. A deleted one counts as cancelled."""

    stage: int = Stage.CANCELLED
    finished_at: int | None = None
    error: ErrorInfo | None = _DELETED
    #: The dead job of the same gather that it was held behind.
    behind: int | None = None


def failures_in(answer: str) -> dict[int, Failure]:
    return msgspec.json.decode(answer, type=dict[int, Failure])


def check(tx: Transaction, job: int, ids: Collection[int]) -> list[int]:
    """Refuses a gather that could never end. Returns those of the jobs that are no children."""
    others = tx.all(_NOT_CHILDREN, ids=to_json(list(ids)), parent=job)
    lineage = job_rows.lineage(tx, job) if others else []
    ancestors = {row.id for row in lineage[1:]}
    for other, sequence_hash, place, stage in others:
        own = lineage[0]
        if other == job:
            raise _deadlock(job, "itself")
        if other in ancestors:
            raise _deadlock(job, f"its ancestor, job {other}")
        same = sequence_hash is not None and sequence_hash == own.sequence_hash
        if same and stage < Stage.DEAD and place > own.place:
            raise _deadlock(job, f"job {other}, which is later in its own sequence")
    for waiter in set(tx.column(_WAITERS, job=job)).intersection(ids):
        raise _deadlock(job, f"job {waiter}, which waits for it")
    return [row[0] for row in others]


def _deadlock(job: int, whom: str) -> InvalidValue:
    return InvalidValue(
        f"Job {job} cannot gather {whom}: that could wait for ever. Leave it out of the gather."
    )


def look(tx: Transaction, ids: Sequence[int]) -> tuple[str, int] | None:
    """If all of these distinct jobs have ended: the gather's answer, and when the last did."""
    packed = to_json(ids)
    if tx.first(_ANY_ON_ITS_WAY, ids=packed):
        return None
    count, finished_at = tx.first(_SUMMARY, ids=packed)
    failures: dict[int, Failure] = {}
    if count < len(ids):
        blocked = tx.column(_BLOCKED, ids=packed)
        held = held_behind_dead(tx, ids) if blocked else {}
        if not all(job in held for job in blocked):
            return None
        failures = dict.fromkeys(set(ids) - set(tx.column(_WITH_RESULT, ids=packed)), Failure())
        for job, stage, at, error in tx.all(_ENDS, ids=to_json(list(failures))):
            behind = held[job] if stage in BLOCKED_STAGES else None
            failures[job] = Failure(stage, at, _shortened(error), behind)
    return to_json(failures), finished_at or 0


def _shortened(stored: str | None) -> ErrorInfo | None:
    error = listing.decode(stored, ErrorInfo)
    return error and replace(error, message=text.storable(error.message, 1000), traceback="")


def results(tx: Transaction, ids: Collection[int]) -> dict[int, tuple[str, str | None]]:
    """The task and the stored result of each job that still exists."""
    return {row[0]: row[1:] for row in tx.all(_RESULTS, ids=to_json(list(ids)))}


def errors(
    tx: Transaction, failures: dict[int, Failure], wanted: Collection[int]
) -> dict[int, LiteQueueError]:
    """What a gather gives for each of the `wanted` jobs among its failures."""
    culprits = {failures[job].behind or job for job in wanted}
    infos = _as_they_were(tx, {job: failures[job] for job in culprits})
    found: dict[int, LiteQueueError] = {}
    for job in wanted:
        failure = failures[job]
        if failure.stage == Stage.SUCCEEDED:
            found[job] = result_not_stored(job, failure.error.message if failure.error else "")
        elif failure.behind:
            dead = job_failed(infos[failure.behind])
            found[job] = JobFailed(
                f"Job {job} is held behind job {dead.info.id}. {dead}", dead.info
            )
        else:
            found[job] = job_failed(infos[job])
    return found


def _as_they_were(tx: Transaction, failures: dict[int, Failure]) -> dict[int, JobInfo]:
    """Snapshots of failed jobs. One that has been retried or deleted since shows as it was."""
    infos = {info.id: info for info in listing.infos(tx, failures)}
    for job, failure in failures.items():
        info = infos.get(job) or _gone(job)
        end = Stage(failure.stage).state(), optional_time(failure.finished_at)
        if job not in infos or (info.state, info.finished_at) != end:
            then = {"state": end[0], "finished_at": end[1], "error": failure.error}
            infos[job] = replace(info, result=None, waiting_for=None, **then)  # type: ignore[arg-type]
    return infos


def _gone(job: int) -> JobInfo:
    never = clock.to_datetime(0)
    names = (job, "", "", "", State.CANCELLED, 0, None, None)
    return JobInfo(*names, {}, 0, never, never, None, None, None, (), None, None, ())


def handled(tx: Transaction, job: int) -> set[tuple[int, int | None]]:
    """The failures that a job has gathered and lived through: each job, and when it ended."""
    return {
        (failed, failure.finished_at)
        for answer in journal.values_of(tx, job, "gather")
        for failed, failure in failures_in(answer).items()
    }
