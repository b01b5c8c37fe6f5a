"""Passes a job's end on to its dependents: its success frees them, and its loss cancels them.

The transaction that ends the job deals with one chunk of them, and of theirs in turn. If there are
more, it notes in `cascades` where it stopped, so a kill loses nothing. Each worker's turn goes on
from there, and so does whoever cancelled or deleted the job.

A dependent that has not been reached cannot run, because its wait is still there.
"""

from collections import defaultdict
from collections.abc import Collection, Container
from enum import IntEnum

from sqlalchemy import delete, func, select

from litequeue.model.jobs.transitions import Stage, cancellation
from litequeue.model.values import ErrorInfo
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import chunks, job_rows, waits
from litequeue.store.jobs.chunks import Budget
from litequeue.store.schema import tables
from litequeue.store.schema.tables import cascades, jobs


class Fate(IntEnum):
    """How a blocker ended. The numbers are on disk."""

    SUCCEEDED = 0
    CANCELLED = 1
    DELETED = 2


# Each link of a chain takes several statements, so it counts as this many rows.
_LINK_COST = 20

_wait = tables.waits.c
# Where no job waits for another, the first test spares a look-up for each id.
_any_blocker = select(func.min(tables.waits.alias().c.blocker)).scalar_subquery()
_ANY_WAIT = Statement(
    select(_wait.job).where(_any_blocker.is_not(None), among(_wait.blocker)).limit(1)
)
_STAGES = Statement(select(jobs.c.id, jobs.c.stage).where(among(jobs.c.id)))
_DEPENDENTS = Statement(
    select(_wait.job, _wait.blocker, chunks.size_of(jobs))
    .outerjoin(jobs, jobs.c.id == _wait.job)
    .where(among(_wait.blocker), _wait.needs_success == 1, _wait.job >= p.next_job)
    .order_by(_wait.blocker, _wait.needs_success, _wait.job)
    .limit(p.limit)
)
_PUT_OFF = InsertRows(
    cascades.name,
    ["blocker", "fate", "next_job"],
    "ON CONFLICT (blocker) DO UPDATE SET fate = excluded.fate, next_job = excluded.next_job",
)
_FATES = Statement(select(cascades.c.blocker, cascades.c.fate).where(among(cascades.c.blocker)))
_UNFINISHED = Statement(
    select(cascades).where(cascades.c.fate >= p.least).order_by(cascades.c.blocker).limit(p.limit)
)
_FORGET = Statement(delete(cascades).where(among(cascades.c.blocker)))


def begin(
    tx: Transaction, ids: Collection[int], succeeded: Container[int] = (), *, wait: bool = True
) -> None:
    """Frees or cancels what waits for those of these jobs that have ended.

    `succeeded` names those that had done so before they were deleted. Without `wait`, a dependent
    that another transaction has locked is put off.
    """
    packed = to_json(list(ids))
    if not ids or not tx.first(_ANY_WAIT, ids=packed):
        return
    tx.serialize()
    waits.advance_lines(tx, ids)
    if not tx.first(_ANY_WAIT, ids=packed) and not tx.first(_FATES, ids=packed):
        return
    stages, fates = dict(tx.all(_STAGES, ids=packed)), {}
    # A job can succeed, and be pruned before its cascade has ended. That is still a success.
    # See test_dependents_run_even_if_their_blocker_is_deleted_halfway_through_freeing_them.
    earlier = dict(tx.all(_FATES, ids=packed))
    for job_id in ids:
        stage = stages.get(job_id)
        if stage == Stage.SUCCEEDED or job_id in succeeded or earlier.get(job_id) == Fate.SUCCEEDED:
            fates[job_id] = Fate.SUCCEEDED
        elif stage in (Stage.CANCELLED, None):
            fates[job_id] = Fate.DELETED if stage is None else Fate.CANCELLED
    _pass_on(tx, fates, 0, Budget(), wait)


def go_on(tx: Transaction, least: Fate = Fate.SUCCEEDED) -> bool:
    """Does a chunk of the cascades that were put off. Returns whether it got anywhere."""
    budget, moved = Budget(), False
    by_next_job: dict[int, dict[int, Fate]] = defaultdict(dict)
    for blocker, fate, next_job in tx.all(_UNFINISHED, least=int(least), limit=budget.rows):
        by_next_job[next_job][blocker] = Fate(fate)
    for next_job, fates in by_next_job.items():
        if not budget.spent:
            tx.run(_FORGET, ids=to_json(list(fates)))
            waits.advance_lines(tx, fates)  # For `look_again`.
            moved |= _pass_on(tx, fates, next_job, budget, wait=False)
    return moved


def look_again(tx: Transaction, cancelled: int) -> None:
    """Has a turn pass a cancel on once more, to waits that this transaction cannot see."""
    tx.many(_PUT_OFF, [(cancelled, int(Fate.CANCELLED), 0)])


def is_cancelling(tx: Transaction) -> bool:
    return bool(tx.first(_UNFINISHED, least=int(Fate.CANCELLED), limit=1))


def is_unfinished(tx: Transaction, blocker: int) -> bool:
    return bool(tx.all(_FATES, ids=to_json([blocker])))


def reason_for(blocker: int, fate: Fate) -> ErrorInfo:
    return cancellation(f"Job {blocker}, which it was to run after, was {fate.name.lower()}.")


def _pass_on(
    tx: Transaction, fates: dict[int, Fate], next_job: int, budget: Budget, wait: bool
) -> bool:
    """Deals with the dependents from `next_job` on, then with theirs, until the budget is spent."""
    moved = False
    while fates:
        found, left_out = budget.take(tx, _DEPENDENTS, ids=to_json(list(fates)), next_job=next_job)
        # A caller replaces a dependent and leaves the transaction open. To wait for it would stall
        # every turn. See test_a_dependent_in_a_callers_transaction_does_not_stop_the_worker.
        if not wait and (busy := job_rows.locked_by_others(tx, {job for job, _ in found})):
            place = next(place for place, (job, _) in enumerate(found) if job in busy)
            found, left_out = found[:place], found[place]
        if left_out:
            job, stop = left_out
            later = [(each, int(fate), next_job) for each, fate in fates.items() if each > stop]
            tx.many(_PUT_OFF, [(stop, int(fates[stop]), job), *later])
        # It got nowhere only if it had to stop at the first dependent of the first blocker.
        moved |= bool(found) or not left_out or left_out[1] != min(fates)
        budget.rows -= _LINK_COST
        fates, next_job = dict.fromkeys(_settle(tx, found, fates), Fate.CANCELLED), 0
    tx.wake_workers |= moved
    return moved


def _settle(tx: Transaction, found: list[tuple[int, int]], fates: dict[int, Fate]) -> list[int]:
    """Frees or cancels each (dependent, blocker). Returns those that it cancelled."""
    doomed = {job: blocker for job, blocker in found if fates[blocker] is not Fate.SUCCEEDED}
    reasons = {}
    for row in job_rows.lock(tx, doomed) if doomed else ():
        if row.stage == Stage.BLOCKED:
            blocker = doomed[row.id]
            reasons[row] = reason_for(blocker, fates[blocker])
    job_rows.cancel_each(tx, reasons)
    # The wait for a cancelled job stays, as both may be retried.
    waits.end(tx, [(job, each, 1) for job, each in found if fates[each] is not Fate.CANCELLED])
    if cancelled := [row.id for row in reasons]:
        waits.advance_lines(tx, cancelled)
    return cancelled
