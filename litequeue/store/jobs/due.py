"""The transitions that time brings: a job falls due, or expires."""

from dataclasses import dataclass

from sqlalchemy import exists, func, select

from litequeue.model.jobs.transitions import Stage, cancellation
from litequeue.store.engine.sql import Statement, locked, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import gates, job_rows
from litequeue.store.jobs.job_rows import SIZED_ROW
from litequeue.store.schema.tables import (
    SCHEDULED,
    cancelled_families,
    cascades,
    jobs,
    messages,
    meta,
    waits,
)
from litequeue.store.workflows import suspend

#: The most jobs that one call moves. It moves fewer if their rows are large.
CHUNK = 2000

_UPCOMING = Statement(
    select(
        select(func.min(jobs.c.wake_at)).where(jobs.c.wake_at.is_not(None)).scalar_subquery(),
        select(func.min(jobs.c.due_at)).where(SCHEDULED).scalar_subquery(),
        select(func.min(jobs.c.expires_at)).where(jobs.c.expires_at.is_not(None)).scalar_subquery(),
        exists().where(waits.c.unchecked == 1)
        | exists().where(messages.c.unchecked == 1)
        | exists(cascades.select())
        | exists(cancelled_families.select()),
        select(meta.c.value).where(meta.c.name == "schedules").scalar_subquery(),
    )
)
_DUE = Statement(
    locked(SIZED_ROW, skip=True)
    .where(SCHEDULED, jobs.c.due_at <= p.now)
    .order_by(jobs.c.due_at)
    .limit(p.limit)
)
_EXPIRED = Statement(
    locked(SIZED_ROW, skip=True)
    .where(jobs.c.expires_at <= p.now)
    .order_by(jobs.c.expires_at)
    .limit(p.limit)
)


@dataclass(frozen=True, slots=True)
class Upcoming:
    """What lies ahead for any worker."""

    #: When a job falls due, or its wait times out.
    due_at: int | None = None
    expires_at: int | None = None
    #: Whether `gates.recheck` has work: waits or messages that are new, or what was put off.
    unchecked_waits: bool = False
    schedules_revision: int = 0


def upcoming(tx: Transaction) -> Upcoming:
    wake_at, due_at, *rest = tx.first(_UPCOMING)
    if due_at is None or (wake_at is not None and wake_at < due_at):
        due_at = wake_at
    return Upcoming(due_at, *rest)


def promote(tx: Transaction) -> int:
    """Makes a chunk of the jobs that fell due ready, and returns how many."""
    rows, _ = job_rows.take(tx, _DUE, CHUNK, now=tx.now)
    job_rows.move(tx, rows, Stage.READY)
    return len(rows) + suspend.wake_overdue(tx)


def expire(tx: Transaction) -> list[int]:
    """Cancels a chunk of the jobs that did not start in time, and returns their ids."""
    tx.serialize()
    rows, _ = job_rows.take(tx, _EXPIRED, CHUNK, now=tx.now)
    gates.cancel(tx, rows, cancellation("It expired: it did not start within its `expires`."))
    return [row.id for row in rows]
