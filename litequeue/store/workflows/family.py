"""Finds a job's ancestors, and the descendants that are cancelled with it.

There can be too many of those for one transaction. So a cancel notes in `cancelled_families` whose
children are due, and they are taken a chunk at a time, as in `cascade.py`. A kill loses nothing.
"""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import delete, func, insert, literal, select, update

from litequeue.model.jobs.transitions import Stage
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import chunks, job_rows
from litequeue.store.jobs.chunks import Budget
from litequeue.store.jobs.job_rows import ROW, Row
from litequeue.store.schema.tables import cancelled_families, jobs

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
    select(jobs.c.id, chunks.size_of(jobs))
    .where(jobs.c.parent == p.parent, jobs.c.id >= p.next_job, jobs.c.id <= p.last_job)
    .order_by(jobs.c.id)
    .limit(p.limit)
)
_PUT_OFF = Statement(
    update(cancelled_families).where(_note.parent == p.parent).values(next_job=p.next_job)
)
_DONE = Statement(delete(cancelled_families).where(_note.parent == p.parent))
_ASK_TO_CANCEL = Statement(update(jobs).where(among(jobs.c.id)).values(cancel_requested=1))


def _descent() -> Statement:
    """The (id, parent, stage) of the jobs' descendants that may run, or may have children."""
    below = select(jobs.c.id, jobs.c.parent, jobs.c.stage).where(
        jobs.c.parent.is_not(None), (jobs.c.stage + 0 <= Stage.DEAD) | (jobs.c.is_workflow == 1)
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
    for start in range(0, len(ids), chunks.MOST_ROWS):
        if page := [job for job in ids[start : start + chunks.MOST_ROWS] if job not in kept]:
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


def is_cancelling(tx: Transaction) -> bool:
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
        tx.run(_PUT_OFF, parent=parent, next_job=left_out[0])
    else:
        tx.run(_DONE, parent=parent)
    rows = job_rows.lock(tx, ids)
    # A finished child may have left children of its own running.
    note_cancel(tx, [row for row in rows if Stage(row.stage).finished])
    return parent, rows, not left_out
