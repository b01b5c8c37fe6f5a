"""Jobs as users see them: read by their ids, or made from the claims that a worker has."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, make_dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from sqlalchemy import case, exists, func, or_, select

from litequeue.model import clock, options
from litequeue.model.codec import calls
from litequeue.model.crontabs import shown_arguments
from litequeue.model.errors import InvalidValue
from litequeue.model.jobs import BLOCKED_STAGES, Claim, Ending, Outcome, Stage
from litequeue.model.values import Attempt, ErrorInfo, JobInfo, Progress, State, Wait
from litequeue.store.dependencies import front_of_sequence
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.journal import finished_steps
from litequeue.store.schema.tables import attempts, dependencies, jobs, journal, lanes, payloads
from litequeue.store.workers import worker_address

T = TypeVar("T")


_SHOWN = (
    *jobs.c["id", "stage", "rank", "key", "schedule", "attempt", "enqueued_at", "due_at"],
    *jobs.c["started_at", "finished_at", "progress", "result", "error"],
    *jobs.c["parent", "sequence", "meta", "limit_key", "cancel_requested", "holder"],
    *jobs.c["sequence_hash", "place", "wait_kind", "wait_name"],
    *lanes.c["task", "queue", "namespace", "unmet"],
    func.coalesce(payloads.c.arguments, jobs.c.arguments).label("arguments"),
)
_JOBS = Statement(
    select(*_SHOWN)
    .join_from(jobs, lanes, lanes.c.id == jobs.c.lane)
    .outerjoin(payloads, payloads.c.job == jobs.c.id)
    .where(among(jobs.c.id))
)
_HISTORY = Statement(
    select(attempts).where(among(attempts.c.job)).order_by(attempts.c.job, attempts.c.number)
)
_BRIEF = Statement(
    select(jobs.c.stage, jobs.c.result, jobs.c.error, *lanes.c["task", "namespace"])
    .join_from(jobs, lanes, lanes.c.id == jobs.c.lane)
    .where(jobs.c.id == p.id)
)
_STAGES = Statement(select(*jobs.c["id", "stage", "due_at"]).where(among(jobs.c.id)))


class Brief(msgspec.Struct, frozen=True):
    """Enough of a job to wait for its result."""

    stage: int
    result: str | None
    error: str | None
    task: str
    namespace: str


def brief(tx: Transaction, job_id: int) -> Brief | None:
    row = tx.first(_BRIEF, id=job_id)
    return Brief(*row) if row else None


def states(tx: Transaction, ids: Collection[int]) -> dict[int, State]:
    rows = tx.all(_STAGES, ids=to_json(list(ids)))
    return {job_id: Stage(stage).state(due_at <= tx.now) for job_id, stage, due_at in rows}


def infos(tx: Transaction, ids: Collection[int]) -> list[JobInfo]:
    """Those of the jobs that exist, in the order given."""
    packed = to_json(list(ids))
    history, steps = defaultdict(list), finished_steps(tx, ids)
    for job, number, started, finished, outcome, error, worker in tx.all(_HISTORY, ids=packed):
        times = clock.to_datetime(started), clock.to_datetime(finished)
        history[job].append(Attempt(number, *times, outcome, decode(error, ErrorInfo), worker))
    found, address_of = {}, cache(partial(worker_address, tx))
    for values in tx.all(_JOBS, ids=packed):
        row = dict(zip([column.name for column in _SHOWN], values, strict=True))
        found[row["id"]] = JobInfo(
            id=row["id"],
            task=row["task"],
            queue=row["queue"],
            namespace=row["namespace"],
            state=Stage(row["stage"]).state(row["due_at"] <= tx.now),
            priority=-row["rank"],
            key=row["key"],
            schedule=row["schedule"],
            arguments=shown_arguments(row["task"], decode(row["arguments"], dict[str, Any]) or {}),
            attempt=row["attempt"],
            enqueued_at=clock.to_datetime(row["enqueued_at"]),
            due_at=clock.to_datetime(row["due_at"]),
            started_at=clock.optional_time(row["started_at"]),
            finished_at=clock.optional_time(row["finished_at"]),
            progress=_progress(row["progress"]),
            steps=tuple(steps[row["id"]]),
            result=plain_result(row["result"]),
            error=decode(row["error"], ErrorInfo),
            history=tuple(history[row["id"]]),
            parent=row["parent"],
            sequence=row["sequence"],
            meta=options.decode_meta(row["meta"]),
            waiting_for=wait_of(tx, row, history[row["id"]]),
            cancel_requested=bool(row["cancel_requested"]) and row["stage"] == Stage.RUNNING,
            worker=row["holder"] and address_of(row["holder"]),
        )
    return [found[job_id] for job_id in ids if job_id in found]


def _progress(text: str | None) -> Progress | None:
    # Not decoded by its hints, which would turn a count of 3 into 3.0.
    fields = decode(text, dict[str, Any])
    return Progress(**fields) if fields else None


def plain_result(text: str | None) -> Any:
    try:
        return None if text is None else calls.plain(text)
    except InvalidValue:
        return None  # As in `decode`.


def decode(text: str | None, kind: type[T]) -> T | None:
    try:
        return None if text is None else msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError):
        return None  # One damaged value must not hide the job, or the jobs around it.


# What a job that cannot start yet is waiting for.

MOST_IDS = 100

# No sorting, as there can be very many. A dead job has finished, and so is not among them.
_GATHERED = Statement(
    select(dependencies.c.blocker)
    .where(dependencies.c.job == p.job)
    .order_by(dependencies.c.blocker)
    .limit(MOST_IDS)
)
_CRASHES = Statement(select(jobs.c.crashes).where(jobs.c.id == p.job))
_PAUSED_BY = Statement(select(jobs.c.paused_by).where(jobs.c.id == p.job))
_BLOCKERS = Statement(
    select(dependencies.c.blocker)
    .outerjoin(jobs, jobs.c.id == dependencies.c.blocker)
    .where(dependencies.c.job == p.job)
    .order_by(case((jobs.c.stage == Stage.DEAD, 0), else_=1), dependencies.c.blocker)
    .limit(MOST_IDS)
)


def wait_of(tx: Transaction, job: Mapping[str, Any], history: Sequence[Attempt]) -> Wait | None:
    """`job` is its row, by column name."""
    # Before a limit, as jobs stay parked while a condition is false, even if their key has room.
    if job["unmet"] and Stage(job["stage"]).state(job["due_at"] <= tx.now) is State.READY:
        return Wait("condition", name=job["unmet"])
    if job["stage"] == Stage.PARKED:
        return Wait("limit", name=job["limit_key"])
    if job["stage"] in BLOCKED_STAGES:
        if job["wait_kind"] == "receive":
            return Wait("message", name=job["wait_name"])
        if job["wait_kind"] == "gather":
            return Wait("jobs", tuple(tx.column(_GATHERED, job=job["id"])))
        if job["sequence_hash"] is not None:
            place = job["sequence_hash"], job["place"], job["id"]
            if ahead := front_of_sequence(tx, *place, MOST_IDS):
                return Wait("sequence", tuple(ahead), job["sequence"])
        return Wait("jobs", tuple(dict.fromkeys(tx.column(_BLOCKERS, job=job["id"]))))
    if job["stage"] != Stage.SCHEDULED or job["due_at"] <= tx.now:
        return None
    if job["wait_kind"] == "suspend":
        return Wait("time", name=job["wait_name"])
    last = history[-1] if history else None
    failed = last and last.number == job["attempt"] and Ending(last.outcome).spends_retry
    return Wait("retry" if failed else "time")


def paused_by(tx: Transaction, job_id: int) -> int | None:
    """The job whose pause has reached this one: itself, or an ancestor."""
    return next(iter(tx.column(_PAUSED_BY, job=job_id)), None)


def crashes(tx: Transaction, job_id: int) -> int:
    """Those that count against a job. Its history also has the ones before a retry by hand."""
    return sum(tx.column(_CRASHES, job=job_id))


# Snapshots of jobs that a turn has just claimed or finished.
#
# For most, the claim has all that there is to say, and the rest go through `infos`. To read all
# their rows would double the CPU time of a very short job that a hook or a subscriber sees.

# A job gets `first_due_at` when an attempt first ends without success, and so before any history.
_BEYOND_THE_CLAIM = jobs.c["first_due_at", "progress", "error", "parent", "sequence"]
_WITH_MORE_TO_SAY = Statement(
    select(jobs.c.id).where(
        among(jobs.c.id),
        or_(
            *(column.is_not(None) for column in _BEYOND_THE_CLAIM),
            exists().where(journal.c.job == jobs.c.id),
        ),
    )
)

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
# A frozen dataclass takes five times as long to fill. This twin has its layout, and becomes one.
_Unfrozen = make_dataclass("_Unfrozen", [each.name for each in fields(JobInfo)], slots=True)


def of_claims(tx: Transaction, worker: int, claims: Sequence[Claim]) -> list[JobInfo]:
    """Call right after their grant."""
    full, running = _read_in_full(tx, claims), State.RUNNING
    now, address = clock.to_datetime(tx.now), worker_address(tx, worker)
    return [full.get(each.id) or _info(each, running, now, None, None, address) for each in claims]


def of_successes(tx: Transaction, outcomes: Sequence[Outcome]) -> list[JobInfo]:
    """Call right after they were written, as they are and with no error."""
    full, at = _read_in_full(tx, [each.claim for each in outcomes]), clock.to_datetime
    return [
        full.get(each.claim.id)
        or _info(
            each.claim, State.SUCCEEDED, at(each.started_at), at(each.finished_at), each.result
        )
        for each in outcomes
    ]


def _read_in_full(tx: Transaction, claims: Sequence[Claim]) -> dict[int, JobInfo]:
    ids = claims and tx.column(_WITH_MORE_TO_SAY, ids=to_json([each.id for each in claims]))
    return {info.id: info for info in infos(tx, ids)} if ids else {}


def _info(
    claim: Claim,
    state: State,
    started_at: datetime,
    finished_at: datetime | None,
    result: str | None,
    worker: str | None = None,
) -> JobInfo:
    lane, enqueued_at = claim.lane, clock.to_datetime(claim.enqueued_at)
    info: Any = _Unfrozen(
        claim.id,
        lane.task,
        lane.queue,
        lane.namespace,
        state,
        -claim.rank,
        claim.key,
        claim.schedule,
        _arguments(claim.arguments),
        claim.attempt,
        enqueued_at,
        enqueued_at if claim.due_at == claim.enqueued_at else clock.to_datetime(claim.due_at),
        started_at,
        finished_at,
        None,
        (),
        result and plain_result(result),
        None,
        (),
        None,
        None,
        options.decode_meta(claim.meta) if claim.meta else {},
        False,
        worker,
        None,
    )
    info.__class__ = JobInfo
    return info  # type: ignore[no-any-return]


def _arguments(text: str) -> dict[str, Any]:
    try:
        return _decode_object(text)
    except (msgspec.DecodeError, RecursionError):
        return {}  # As in a listing.
