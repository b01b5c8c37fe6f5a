"""Passes a job's end on to the jobs that wait for it or descend from it."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from enum import IntEnum

from sqlalchemy import delete, func, insert, literal, select, update

from litequeue.model.jobs import Stage, cancellation
from litequeue.model.values import ErrorInfo
from litequeue.store import dependencies, job_rows, messages
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, p, to_json, unindexed
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import ROW, Budget, Row
from litequeue.store.limits import nudge, nudge_for_leavers
from litequeue.store.schema import tables
from litequeue.store.schema.tables import cancelled_families, cascades, jobs

# All waiting for other jobs. A waiting job leaves the ready index, so it costs no one anything.
#
# A job is *blocked* at the gate of another job (`after`, a follow-up, a catch-up run, a sequence, a
# `gather`), or *parked* at the gate of a full `limit_key`. Every transition that can free a gate
# ends in `release`. The first kind is kept in `waits.py`, and the second here.


def release(tx: Transaction, ids: Collection[int], limit_keys: Iterable[str | None] = ()) -> None:
    """Opens what these jobs kept shut. Call it once they have finished or been let go."""
    nudge(tx, limit_keys)
    pass_on_end(tx, ids)


def recheck(tx: Transaction) -> bool:
    """Does a chunk of the releasing that other transactions missed or put off.

    Returns whether it got anywhere, in which case there may be more.
    """
    tx.serialize()
    if cancel_descendants(tx) or go_on_with_dependents(tx) or messages.check_messages(tx):
        return True
    if blockers := dependencies.check_some(tx, job_rows.MOST_ROWS):
        pass_on_end(tx, blockers, wait=False)
        tx.wake_workers = True
    return bool(blockers)


def step_out(tx: Transaction, rows: Collection[Row]) -> None:
    """Takes jobs away from their gates, before they are cancelled or deleted."""
    nudge_for_leavers(tx, rows)
    dependencies.close_ranks(tx, rows)


def cancel(tx: Transaction, rows: Collection[Row], reason: ErrorInfo) -> None:
    """Cancels waiting jobs, and those that were to run after them. See `finish_cancelling`."""
    step_out(tx, rows)
    note_cancel(tx, rows)
    job_rows.cancel_each(tx, dict.fromkeys(rows, reason))
    release(tx, [row.id for row in rows])


def cancel_unfinished(tx: Transaction, rows: Collection[Row], reason: ErrorInfo) -> None:
    """`cancel`, for jobs that may be running. Those are only asked to stop."""
    ask_to_cancel(tx, [row for row in rows if row.stage == Stage.RUNNING])
    cancel(tx, [row for row in rows if row.stage != Stage.RUNNING], reason)


def cancel_descendants(tx: Transaction) -> bool:
    """Does a chunk of what `family.note_cancel` has noted. Returns whether it got anywhere."""
    budget, moved, parent = job_rows.Budget(), False, 0
    # A child is newer than its parent, so going by id also meets the notes that this adds.
    while not budget.spent and (taken := take_children(tx, budget, parent)):
        parent, children, done = taken
        reason = cancellation(f"Its parent, job {parent}, was cancelled, deleted or restarted.")
        cancel_unfinished(tx, [row for row in children if row.stage < Stage.DEAD], reason)
        moved |= done or bool(children)
    return moved


def finish_cancelling(db: Database) -> None:
    """Cancels the dependents and descendants that did not fit in a cancel's own transaction.

    A worker would do so too, but there may be none. It also finishes for any earlier caller who
    was killed halfway.
    """

    def chunk(tx: Transaction) -> bool:
        return cancel_descendants(tx) or go_on_with_dependents(tx, Fate.CANCELLED)

    if db.read(lambda tx: is_cancelling_descendants(tx) or is_cancelling_dependents(tx)):
        job_rows.write_all(lambda: db.write(chunk))


# Passes a job's end on to its dependents: its success frees them, and its loss cancels them.
#
# The transaction that ends the job deals with one chunk of them, and of theirs in turn. If there
# are more, it notes in `cascades` where it stopped, so a kill loses nothing. Each worker's turn
# goes on from there, and so does whoever cancelled or deleted the job.
#
# A dependent that has not been reached cannot run, because its wait is still there.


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
    select(_wait.job, _wait.blocker, job_rows.size_of(jobs))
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


def pass_on_end(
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
    dependencies.advance_lines(tx, ids)
    if not tx.first(_ANY_WAIT, ids=packed) and not tx.first(_FATES, ids=packed):
        return
    stages, fates = dict(tx.all(_STAGES, ids=packed)), {}
    # A job can succeed, and be pruned before its cascade has ended. That is still a success.
    earlier = dict(tx.all(_FATES, ids=packed))
    for job_id in ids:
        stage = stages.get(job_id)
        if stage == Stage.SUCCEEDED or job_id in succeeded or earlier.get(job_id) == Fate.SUCCEEDED:
            fates[job_id] = Fate.SUCCEEDED
        elif stage in (Stage.CANCELLED, None):
            fates[job_id] = Fate.DELETED if stage is None else Fate.CANCELLED
    _pass_on(tx, fates, 0, Budget(), wait)


def go_on_with_dependents(tx: Transaction, least: Fate = Fate.SUCCEEDED) -> bool:
    """Does a chunk of the cascades that were put off. Returns whether it got anywhere."""
    budget, moved = Budget(), False
    by_next_job: dict[int, dict[int, Fate]] = defaultdict(dict)
    for blocker, fate, next_job in tx.all(_UNFINISHED, least=int(least), limit=budget.rows):
        by_next_job[next_job][blocker] = Fate(fate)
    for next_job, fates in by_next_job.items():
        if not budget.spent:
            tx.run(_FORGET, ids=to_json(list(fates)))
            dependencies.advance_lines(tx, fates)  # For `look_again`.
            moved |= _pass_on(tx, fates, next_job, budget, wait=False)
    return moved


def look_again(tx: Transaction, cancelled: int) -> None:
    """Has a turn pass a cancel on once more, to waits that this transaction cannot see."""
    tx.many(_PUT_OFF, [(cancelled, int(Fate.CANCELLED), 0)])


def is_cancelling_dependents(tx: Transaction) -> bool:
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
        # every turn.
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
    dependencies.end(
        tx, [(job, each, 1) for job, each in found if fates[each] is not Fate.CANCELLED]
    )
    if cancelled := [row.id for row in reasons]:
        dependencies.advance_lines(tx, cancelled)
    return cancelled


# Finds a job's ancestors, and the descendants that are cancelled with it.
#
# There can be too many of those for one transaction. So a cancel notes in `cancelled_families`
# whose children are due, and they are taken a chunk at a time, as in `cascade.py`. A kill loses
# nothing.

# Each parent takes several statements, so it counts as this many rows.
_PARENT_COST = 20

_note = cancelled_families.c
_WITH_PARENT = Statement(ROW.add_columns(jobs.c.parent).where(jobs.c.id == p.id))
# Only up to the last child so far, as a job that is restarted goes on to spawn new ones.
_NOTE = Statement(
    insert(cancelled_families).from_select(
        ["parent", "next_job", "last_job"],
        select(jobs.c.parent, literal(0), func.max(jobs.c.id))
        .where(jobs.c.parent.is_not(None), among(jobs.c.parent))
        .group_by(jobs.c.parent),
    ),
    tail="ON CONFLICT (parent) DO UPDATE SET next_job = 0, last_job = excluded.last_job",
)
_FIRST_NOTE = Statement(
    select(cancelled_families).where(_note.parent > p.after).order_by(_note.parent).limit(1)
)
_CHILDREN = Statement(
    select(jobs.c.id, job_rows.size_of(jobs))
    .where(jobs.c.parent == p.parent, jobs.c.id >= p.next_job, jobs.c.id <= p.last_job)
    .order_by(jobs.c.id)
    .limit(p.limit)
)
_PUT_OFF_CHILDREN = Statement(
    update(cancelled_families).where(_note.parent == p.parent).values(next_job=p.next_job)
)
_DONE = Statement(delete(cancelled_families).where(_note.parent == p.parent))
_ASK_TO_CANCEL = Statement(update(jobs).where(among(jobs.c.id)).values(cancel_requested=1))


def _descent() -> Statement:
    """The (id, parent, stage) of the jobs' descendants that may run, or may have children."""
    below = select(jobs.c.id, jobs.c.parent, jobs.c.stage).where(
        jobs.c.parent.is_not(None),
        (unindexed(jobs.c.stage) <= Stage.DEAD) | (jobs.c.is_workflow == 1),
    )
    found = below.where(among(jobs.c.parent)).cte("descendants", recursive=True)
    # Not below one that may run, which is reason enough to keep all its ancestors.
    deeper = below.where(jobs.c.parent == found.c.id, found.c.stage > Stage.DEAD)
    return Statement(select(found.union(deeper)))


_DESCENT = _descent()


def without_live_descendants(tx: Transaction, ids: Sequence[int]) -> Iterator[int]:
    """Those of the jobs with no descendant that is unfinished or dead. Give the oldest first.

    Then a long line of descent is walked once, and not again for each job in it.
    """
    kept: set[int] = set()
    for start in range(0, len(ids), job_rows.MOST_ROWS):
        if page := [job for job in ids[start : start + job_rows.MOST_ROWS] if job not in kept]:
            rows = tx.all(_DESCENT, ids=to_json(page))
            parents = {job: parent for job, parent, _ in rows}
            for ancestor in (parent for _, parent, stage in rows if stage <= Stage.DEAD):
                while ancestor is not None and ancestor not in kept:
                    kept.add(ancestor)
                    ancestor = parents.get(ancestor)
            yield from (job for job in page if job not in kept)


def lineage(tx: Transaction, job: int | None) -> list[Row]:
    """The job, its parent, and so on."""
    rows = []
    while job is not None and (found := tx.first(_WITH_PARENT, id=job)):
        rows.append(Row(*found[:-1]))
        job = found[-1]
    return rows


def note_cancel(tx: Transaction, rows: Collection[Row]) -> None:
    """Has the descendants of these locked jobs cancelled, by `gates.cancel_descendants`."""
    if parents := [row.id for row in rows if row.is_workflow]:
        tx.wake_workers |= bool(tx.run(_NOTE, ids=to_json(parents)))


def ask_to_cancel(tx: Transaction, running: Collection[Row]) -> None:
    if running:
        tx.run(_ASK_TO_CANCEL, ids=job_rows.ids_of(running))
        tx.wake_workers = True
        note_cancel(tx, running)


def is_cancelling_descendants(tx: Transaction) -> bool:
    return bool(tx.first(_FIRST_NOTE, after=0))


def take_children(
    tx: Transaction, budget: Budget, after: int
) -> tuple[int, list[Row], bool] | None:
    """The next noted parent past the id `after`, a chunk of its children, and if that is all."""
    if not (note := tx.first(_FIRST_NOTE, after=after)):
        return None
    parent, next_job, last_job = note
    found, left_out = budget.take(
        tx, _CHILDREN, parent=parent, next_job=next_job, last_job=last_job
    )
    budget.rows -= _PARENT_COST
    ids = [job for (job,) in found]
    # A child's handler has called `complete`, or a caller is replacing it, and that transaction
    # is still open. To wait for it would stall every turn.
    if busy := job_rows.locked_by_others(tx, ids):
        ids, left_out = [job for job in ids if job < min(busy)], (min(busy),)
    if left_out:
        tx.run(_PUT_OFF_CHILDREN, parent=parent, next_job=left_out[0])
    else:
        tx.run(_DONE, parent=parent)
    rows = job_rows.lock(tx, ids)
    # A finished child may have left children of its own running.
    note_cancel(tx, [row for row in rows if Stage(row.stage).finished])
    return parent, rows, not left_out
