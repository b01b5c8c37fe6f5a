"""Snapshots of jobs that a turn has just claimed or finished.

For most, the claim has all that there is to say, and reading the rows again would cost more than
running a very short job. The rest go through `listing.infos`.
"""

from collections.abc import Sequence
from dataclasses import fields, make_dataclass
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import exists, or_, select

from litequeue.model import clock
from litequeue.model.jobs import meta
from litequeue.model.jobs.transitions import Claim, Outcome
from litequeue.model.values import JobInfo, State
from litequeue.store.engine.sql import Statement, among, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.reads import listing
from litequeue.store.reads.worker_address import worker_address
from litequeue.store.schema.tables import jobs, journal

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
    return {info.id: info for info in listing.infos(tx, ids)} if ids else {}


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
        result and listing.plain_result(result),
        None,
        (),
        None,
        None,
        meta.decode(claim.meta) if claim.meta else {},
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
