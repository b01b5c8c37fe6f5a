"""Passes a job's end on: to the jobs that wait for it, and to those that it spawned.

Every transition that finishes, lets go of or deletes a job ends in `pass_on_end`. There can be too
many jobs to deal with in that transaction, so it does one chunk and leaves a bookmark for the rest.
`go_on` takes those up in each worker's turn, and `finish_cancelling` in whoever asked for a cancel.
A pause and a resume reach a job's descendants in the same way.
"""

from collections import defaultdict
from collections.abc import Collection, Container
from enum import IntEnum
from typing import Any

from sqlalchemy import Table, exists, func, select, tuple_, update

from litequeue.model import checks
from litequeue.model.jobs import BLOCKED_STAGES, Stage, cancellation
from litequeue.model.values import ErrorInfo
from litequeue.store import bookmarks, dependencies, job_rows, limits, messages
from litequeue.store.bookmarks import Bookmark
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, given, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import Budget, Row
from litequeue.store.schema import tables
from litequeue.store.schema.tables import Work, jobs

# Dependents: a job's success frees them, and its loss cancels them, and theirs in turn. One that
# has not been reached yet cannot run, because its row in `dependencies` is still there.


class Fate(IntEnum):
    """How a blocker ended. The numbers are on disk."""

    SUCCEEDED = 0
    CANCELLED = 1
    DELETED = 2


# Each link of a chain takes several statements, so it counts as this many rows.
_LINK_COST = 20

_dependency = tables.dependencies.c
# Where no job waits for another, the first test spares a look-up for each id.
_any_blocker = select(func.min(tables.dependencies.alias().c.blocker)).scalar_subquery()
_ANY_WAITING = Statement(
    select(_dependency.job).where(_any_blocker.is_not(None), among(_dependency.blocker)).limit(1)
)
_STAGES = Statement(select(jobs.c.id, jobs.c.stage).where(among(jobs.c.id)))
_DEPENDENTS = Statement(
    select(_dependency.job, _dependency.blocker, job_rows.size_of(jobs))
    .outerjoin(jobs, jobs.c.id == _dependency.job)
    .where(
        among(_dependency.blocker), _dependency.needs_success == 1, _dependency.job >= p.next_job
    )
    .order_by(_dependency.blocker, _dependency.needs_success, _dependency.job)
    .limit(p.limit)
)


def pass_on_end(
    tx: Transaction, ids: Collection[int], succeeded: Container[int] = (), *, wait: bool = True
) -> None:
    """Frees or cancels what waits for those of these jobs that have ended.

    `succeeded` names those that had done so before they were deleted. Without `wait`, a dependent
    that another transaction has locked is put off.
    """
    packed = to_json(list(ids))
    if not ids or not tx.first(_ANY_WAITING, ids=packed):
        return
    tx.serialize()
    dependencies.end_for_finished(tx, ids)
    # A job can succeed, and be pruned before its cascade has ended. That is still a success.
    earlier = {each.job: each.fate for each in bookmarks.of_jobs(tx, Work.DEPENDENTS, ids)}
    if not tx.first(_ANY_WAITING, ids=packed) and not earlier:
        return
    stages, fates = dict(tx.all(_STAGES, ids=packed)), {}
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
    for each in bookmarks.first(tx, Work.DEPENDENTS, budget.rows, least_fate=least):
        by_next_job[each.next_job][each.job] = Fate(each.fate)
    for next_job, fates in by_next_job.items():
        if not budget.spent:
            bookmarks.remove(tx, Work.DEPENDENTS, fates)
            dependencies.end_for_finished(tx, fates)  # For `pass_on_again`.
            moved |= _pass_on(tx, fates, next_job, budget, wait=False)
    return moved


def pass_on_again(tx: Transaction, cancelled: int) -> None:
    """Has a turn pass a cancel on once more, to dependencies that this transaction cannot see."""
    bookmarks.put(tx, Work.DEPENDENTS, [Bookmark(cancelled, fate=Fate.CANCELLED)])


def has_dependents_left(tx: Transaction, blocker: int) -> bool:
    return bool(bookmarks.of_jobs(tx, Work.DEPENDENTS, [blocker]))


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
            later = [Bookmark(each, next_job, fate=fates[each]) for each in fates if each > stop]
            bookmarks.put(tx, Work.DEPENDENTS, [Bookmark(stop, job, fate=fates[stop]), *later])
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
        if row.stage in BLOCKED_STAGES:
            blocker = doomed[row.id]
            reasons[row] = reason_for(blocker, fates[blocker])
    job_rows.cancel_each(tx, reasons)
    # The dependency on a cancelled job stays, as both may be retried.
    dependencies.end(
        tx, [(job, each, 1) for job, each in found if fates[each] is not Fate.CANCELLED]
    )
    if cancelled := [row.id for row in reasons]:
        dependencies.end_for_finished(tx, cancelled)
    return cancelled


# Cancels, which take a job's descendants along.

# Each parent takes several statements, so it counts as this many rows.
_PARENT_COST = 20

_LAST_CHILDREN = Statement(
    select(jobs.c.parent, func.max(jobs.c.id))
    .where(jobs.c.parent.is_not(None), among(jobs.c.parent))
    .group_by(jobs.c.parent)
)
_CHILDREN = Statement(
    select(jobs.c.id, job_rows.size_of(jobs))
    .where(jobs.c.parent == p.parent, jobs.c.id >= p.next_job, jobs.c.id <= p.last_job)
    .order_by(jobs.c.id)
    .limit(p.limit)
)
_ASK_TO_CANCEL = Statement(update(jobs).where(among(jobs.c.id)).values(cancel_requested=1))


def cancel(tx: Transaction, rows: Collection[Row], reason: ErrorInfo) -> None:
    """Cancels waiting jobs, and those that were to run after them. See `finish_cancelling`."""
    limits.leave_parking(tx, rows)
    dependencies.leave_line(tx, rows)
    bookmark_children(tx, rows)
    job_rows.cancel_each(tx, dict.fromkeys(rows, reason))
    pass_on_end(tx, [row.id for row in rows])


def cancel_unfinished(tx: Transaction, rows: Collection[Row], reason: ErrorInfo) -> None:
    """`cancel`, for jobs that may be running. Those are only asked to stop."""
    if running := [row for row in rows if row.stage == Stage.RUNNING]:
        tx.run(_ASK_TO_CANCEL, ids=job_rows.ids_of(running))
        tx.wake_workers = True
        bookmark_children(tx, running)
    cancel(tx, [row for row in rows if row.stage != Stage.RUNNING], reason)


def bookmark_children(tx: Transaction, rows: Collection[Row]) -> None:
    """Has the descendants of these locked jobs cancelled, by `cancel_descendants`."""
    if parents := [row.id for row in rows if row.is_workflow]:
        # Only up to the last child so far, as a job that is restarted goes on to spawn new ones.
        found = tx.all(_LAST_CHILDREN, ids=to_json(parents))
        bookmarks.put(tx, Work.CHILDREN, [Bookmark(job, last_job=last) for job, last in found])
        tx.wake_workers |= bool(found)


def cancel_descendants(tx: Transaction) -> bool:
    """Cancels a chunk of the bookmarked children. Returns whether it got anywhere."""
    budget, moved, parent = Budget(), False, 0
    # A child is newer than its parent, so going by id also meets the bookmarks that this adds.
    while not budget.spent and (found := bookmarks.first(tx, Work.CHILDREN, after=parent)):
        parent = found[0].job
        children, done = _take_children(tx, budget, Work.CHILDREN, found[0])
        # A finished child may have left children of its own running.
        bookmark_children(tx, [row for row in children if row.stage >= Stage.DEAD])
        reason = cancellation(f"Its parent, job {parent}, was cancelled, deleted or restarted.")
        cancel_unfinished(tx, [row for row in children if row.stage < Stage.DEAD], reason)
        moved |= done or bool(children)
    return moved


def _take_children(
    tx: Transaction, budget: Budget, work: Work, at: Bookmark, wait: bool = False
) -> tuple[list[Row], bool]:
    """Locks a chunk of them and moves the bookmark. Also returns whether that is all."""
    found, left_out = budget.take(
        tx, _CHILDREN, parent=at.job, next_job=at.next_job, last_job=at.last_job
    )
    budget.rows -= _PARENT_COST
    ids = [job for (job,) in found]
    # A child's handler has called `complete`, or a caller is replacing it, and that transaction
    # is still open. To wait for it would stall every turn.
    if not wait and (busy := job_rows.locked_by_others(tx, ids)):
        ids, left_out = [job for job in ids if job < min(busy)], (min(busy),)
    if left_out:
        bookmarks.put(tx, work, [at._replace(next_job=left_out[0])])
    else:
        bookmarks.remove(tx, work, [at.job])
    return job_rows.lock(tx, ids), not left_out


def is_cancelling_descendants(tx: Transaction) -> bool:
    return bool(bookmarks.first(tx, Work.CHILDREN))


def finish_cancelling(db: Database) -> None:
    """Cancels the dependents and descendants that did not fit in a cancel's own transaction.

    A worker would do so too, but there may be none. It also finishes for any earlier caller who
    was killed halfway.
    """

    def any_left(tx: Transaction) -> bool:
        dependents = bookmarks.first(tx, Work.DEPENDENTS, least_fate=Fate.CANCELLED)
        return bool(dependents) or is_cancelling_descendants(tx)

    def chunk(tx: Transaction) -> bool:
        return cancel_descendants(tx) or go_on_with_dependents(tx, Fate.CANCELLED)

    if db.read(any_left):
        job_rows.write_all(db, lambda: db.write(chunk))


# Pauses and resumes, which take a job's descendants along too. A bookmark's `fate` is the job
# whose pause it is about. No job is missed, since one that a pause has reached cannot spawn.


def pause(tx: Transaction, rows: Collection[Row], paused_by: int | None = None) -> list[Row]:
    """Pauses those of these locked jobs that can be, and returns them."""
    rows = [row for row in rows if job_rows.can_be_paused(row)]
    limits.leave_parking(tx, rows)
    job_rows.pause(tx, rows, paused_by)
    return rows


def bookmark_pauses(
    tx: Transaction, work: Work, rows: Collection[Row], paused_by: int | None = None
) -> None:
    """Has `go_on_with_pauses` pause or resume their descendants. The default is their own pause."""
    new = [
        Bookmark(row.id, 0, checks.INT64, paused_by or row.paused_by or row.id)
        for row in rows
        if row.is_workflow
    ]
    bookmarks.put(tx, work, new)
    tx.wake_workers |= bool(new)


def go_on_with_pauses(tx: Transaction, work: Work, *, wait: bool) -> tuple[bool, int]:
    """Does a chunk. Returns whether it got anywhere, and how many jobs it changed."""
    budget, moved, changed = Budget(), False, 0
    # The newest first. A child is newer than its parent, so it has no bookmark to be overwritten.
    while not budget.spent and (at := bookmarks.last(tx, work)):
        children, done = _take_children(tx, budget, work, at, wait)
        if not (children or done):
            break
        if work is Work.PAUSE:
            changed += len(pause(tx, children, at.fate))
        else:
            reached = [row for row in children if row.paused_by == at.fate]
            job_rows.resume(tx, reached)
            changed += sum(map(job_rows.can_be_resumed, reached))
        # Also below one that has finished, or has a pause of its own.
        bookmark_pauses(tx, work, children, at.fate)
        moved = True
    return moved, changed


# What a worker's turn catches up on: the bookmarks, and the rows that are `unchecked`.


class _Unchecked:
    """The new rows of a table, whose writer may have missed what a turn did at the same time.

    Only PostgreSQL has any. `dependencies.block` and `messages._send` each spell their race out.
    """

    def __init__(self, table: Table, subject: str) -> None:
        """`subject` is the column with the job that must be looked at again."""
        key = list(table.primary_key)
        self._subject = [column.name for column in key].index(subject)
        self.any = exists().where(table.c.unchecked == 1)
        self.find = Statement(select(*key).where(table.c.unchecked == 1).limit(p.limit))
        found = tuple_(*key).in_(given(len(key)).select())
        self.mark = Statement(update(table).where(found).values(unchecked=0), row=key)

    def take(self, tx: Transaction) -> list[Any]:
        """Marks a chunk of them as checked, and returns their keys, which begin with their job."""
        new = tx.all(self.find, limit=job_rows.MOST_ROWS)
        # A caller replaces a waiting job and leaves the transaction open, which locks that job and
        # its rows. To touch them would stall every turn, so all rows about their subjects
        # stay unchecked.
        busy = job_rows.locked_by_others(tx, {key[0] for key in new})
        put_off = {key[self._subject] for key in new if key[0] in busy}
        checked = [key for key in new if key[self._subject] not in put_off]
        tx.many(self.mark, checked)
        return checked


_NEW_MESSAGES = _Unchecked(tables.messages, "job")
_NEW_DEPENDENCIES = _Unchecked(tables.dependencies, "blocker")
#: Whether `go_on` has anything to do.
ANY_TO_GO_ON_WITH = _NEW_DEPENDENCIES.any | _NEW_MESSAGES.any | bookmarks.ANY_CASCADE


def go_on(tx: Transaction) -> bool:
    """Does a chunk of what other transactions have put off or may have missed.

    Returns whether it got anywhere, in which case there may be more.
    """
    tx.serialize()
    if cancel_descendants(tx) or go_on_with_dependents(tx):
        return True
    if any(go_on_with_pauses(tx, work, wait=False)[0] for work in (Work.PAUSE, Work.RESUME)):
        return True
    if sent := {(job, name) for job, name, *_ in _NEW_MESSAGES.take(tx)}:
        messages.deliver_unchecked(tx, sent)
        return True
    if blockers := {blocker for _, blocker, _ in _NEW_DEPENDENCIES.take(tx)}:
        pass_on_end(tx, blockers, wait=False)
        tx.wake_workers = True
    return bool(blockers)
