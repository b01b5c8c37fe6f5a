"""Reads jobs by their ids, as users see them."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from sqlalchemy import func, select

from litequeue.model import clock
from litequeue.model.codec import calls
from litequeue.model.crontabs import shown_arguments
from litequeue.model.errors import InvalidValue
from litequeue.model.jobs import meta
from litequeue.model.jobs.transitions import Stage
from litequeue.model.values import Attempt, ErrorInfo, JobInfo, Progress, State
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.reads import waiting
from litequeue.store.reads.worker_address import worker_address
from litequeue.store.schema.tables import attempts, jobs, lanes, payloads
from litequeue.store.workflows import journal

T = TypeVar("T")

_SHOWN = (
    *jobs.c["id", "stage", "rank", "key", "schedule", "attempt", "enqueued_at", "due_at"],
    *jobs.c["started_at", "finished_at", "progress", "result", "error"],
    *jobs.c["parent", "sequence", "meta", "limit_key", "cancel_requested", "holder"],
    *jobs.c["sequence_hash", "place", "wait_kind", "wait_name"],
    *lanes.c["task", "queue", "namespace"],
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
    history, finished_steps = defaultdict(list), journal.finished_steps(tx, ids)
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
            started_at=optional_time(row["started_at"]),
            finished_at=optional_time(row["finished_at"]),
            progress=_progress(row["progress"]),
            steps=tuple(finished_steps[row["id"]]),
            result=plain_result(row["result"]),
            error=decode(row["error"], ErrorInfo),
            history=tuple(history[row["id"]]),
            parent=row["parent"],
            sequence=row["sequence"],
            meta=meta.decode(row["meta"]),
            waiting_for=waiting.wait_of(tx, row, history[row["id"]]),
            cancel_requested=bool(row["cancel_requested"]) and row["stage"] == Stage.RUNNING,
            worker=row["holder"] and address_of(row["holder"]),
        )
    return [found[job_id] for job_id in ids if job_id in found]


def optional_time(instant: int | None) -> datetime | None:
    return None if instant is None else clock.to_datetime(instant)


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
