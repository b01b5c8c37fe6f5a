"""Messages, and the jobs that are set aside until one comes or their `gather` ends.

To wake a job is always safe. It runs from the top, and its wait decides for itself whether it is
over. So all that matters here is that no wake-up is lost. What ends a wait can commit after the
handler has looked and before its outcome is written, so `set_aside` looks once more.
"""

import secrets
from collections.abc import Callable, Collection

from msgspec import Struct
from sqlalchemy import BigInteger, cast, delete, func, insert, select, tuple_, update

from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.jobs import Claim, Stage
from litequeue.model.journal import Suspension
from litequeue.store import dependencies, job_rows
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, kept, locked, p, to_json, unindexed
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.job_rows import ROW, SIZED_ROW, Row
from litequeue.store.schema.tables import IS_BLOCKED, jobs, journal, messages

_NAMED = (messages.c.job == p.job, messages.c.name == p.name)

_STAGE = Statement(kept(select(jobs.c.stage)).where(jobs.c.id == p.id))
_last = select(func.max(messages.c.number)).where(*_NAMED).scalar_subquery()
_ADD = Statement(
    insert(messages)
    .values(job=p.job, name=p.name, number=func.coalesce(_last + 1, 0), id=p.id)
    .values(sent_at=p.now, unchecked=p.unchecked, value=p.value)
)
_ORDER = (messages.c.number, messages.c.id)
_COUNT = Statement(select(func.count()).where(*_NAMED))
_NEXT = Statement(
    select(*messages.c["number", "id", "sent_at", "value"])
    .where(*_NAMED, tuple_(*_ORDER) > tuple_(p.number, p.id))
    .order_by(*_ORDER)
    .limit(1)
)
_FOLLOW_UPS = Statement(
    select(journal.c.job, cast(journal.c.value, BigInteger))
    .join(jobs, jobs.c.id == journal.c.job)
    .where(
        among(journal.c.job),
        journal.c.kind == "follow_up",
        unindexed(jobs.c.stage) == Stage.SUCCEEDED,
    )
)
_NUMBERS = Statement(
    select(func.min(messages.c.number), func.max(messages.c.number)).where(messages.c.job == p.job)
)
_MOVE = Statement(
    update(messages)
    .where(messages.c.job == p.job)
    .values(job=p.to, number=messages.c.number - p.back, unchecked=p.unchecked)
)
_TAKE = Statement(
    delete(messages).where(*_NAMED, messages.c.number == p.number, messages.c.id == p.id)
)


class Message(Struct, frozen=True):
    number: int
    id: int
    sent_at: int
    value: str


def send(
    db: Database,
    job_id: int,
    name: str,
    value: str,
    connection: object,
    also: Callable[[Transaction], object] | None = None,
    guard: Callable[[Transaction], object] | None = None,
) -> None:
    """Stores a message in a commit of ours, or in the transaction of the caller's `connection`.

    `also` commits with it. `guard` runs first in the same transaction, and may refuse by raising.
    """
    if connection is None and db.open_transaction:
        connection = db.open_transaction()

    def work(tx: Transaction) -> None:
        if guard:
            guard(tx)
        _send(tx, job_id, name, value, ours=connection is None)
        if also:
            also(tx)

    if connection is None:
        db.write(work, Access.APPEND)
    else:
        db.write_with(connection, work)


def _send(tx: Transaction, job_id: int, name: str, value: str, *, ours: bool) -> None:
    if tx.concurrent and not ours:
        # The caller may stay open for long, and to lock the job would stall its worker's turn.
        # Without the lock: we insert, `set_aside` cannot yet see the message and blocks the job,
        # and then the caller commits. So it is `unchecked`, and `cascades.go_on` wakes the job.
        _add(tx, job_id, name, value, unchecked=True)
        tx.wake_workers = True
    else:
        # `set_aside` runs under the same lock, so it sees the message, or we see the job waiting.
        job_rows.lock_one(tx, job_id)
        _add(tx, job_id, name, value, unchecked=False)
        _wake_for(tx, {(job_id, name)})


def _add(tx: Transaction, job: int, name: str, value: str, *, unchecked: bool) -> None:
    if not (row := tx.first(_STAGE, id=job)):
        raise job_rows.not_found(job)
    if row[0] > Stage.DEAD:
        over = "has succeeded" if row[0] == Stage.SUCCEEDED else "was cancelled"
        raise InvalidValue(
            f"Job {job} {over}, so nothing would receive the message {name!r}. Send it to a job "
            "that is unfinished or dead."
        )
    fields = {"id": secrets.randbits(62), "unchecked": int(unchecked), "value": value}
    tx.run(_ADD, job=job, name=name, now=tx.now, **fields)


def deliver_unchecked(tx: Transaction, sent: Collection[tuple[int, str]]) -> None:
    """Does for each (job, name) what a sender who could not lock the job has left undone."""
    pass_to_follow_ups(tx, {job for job, _ in sent})
    _wake_for(tx, sent)


def next_after(tx: Transaction, job: int, name: str, last: Message | None) -> Message | None:
    """The oldest message of this name, or the one that follows `last`."""
    number, last_id = (last.number, last.id) if last else (-checks.INT64, 0)
    row = tx.first(_NEXT, job=job, name=name, number=number, id=last_id)
    return Message(*row) if row else None


def count(tx: Transaction, job: int, name: str) -> int:
    return int(tx.first(_COUNT, job=job, name=name)[0])


def take(tx: Transaction, job: int, name: str, message: Message) -> None:
    tx.run(_TAKE, job=job, name=name, number=message.number, id=message.id)


def pass_to_follow_ups(tx: Transaction, ids: Collection[int]) -> None:
    """Gives the messages of those that have succeeded to the follow-ups that they enqueued."""
    for job, follow_up in tx.all(_FOLLOW_UPS, ids=to_json(list(ids))):
        _, newest = tx.first(_NUMBERS, job=job)
        stage = tx.column(_STAGE, id=follow_up)
        if newest is not None and stage and stage[0] != Stage.CANCELLED:
            oldest, _ = tx.first(_NUMBERS, job=follow_up)
            # On PostgreSQL, a sender's own transaction can commit after the job has succeeded. The
            # follow-up may then be waiting, or over in its turn, so the message is checked again.
            ahead = {"back": newest + 1 - (oldest or 0), "unchecked": int(tx.concurrent)}
            tx.run(_MOVE, job=job, to=follow_up, **ahead)
            tx.wake_workers = True


# Setting a job aside, and waking it.

_SET_WAIT = Statement(
    update(jobs).where(jobs.c.id == p.id).values(wait_kind=p.kind, wait_name=p.name, wake_at=p.at)
)
_OVERDUE = Statement(
    locked(SIZED_ROW, skip=True)
    .where(jobs.c.wake_at <= p.now)
    .order_by(jobs.c.wake_at)
    .limit(p.limit)
)
_BLOCKED = Statement(
    locked(ROW.add_columns(jobs.c.wait_kind, jobs.c.wait_name)).where(
        among(jobs.c.id), IS_BLOCKED, jobs.c.wait_kind.is_not(None)
    )
)


def set_aside(tx: Transaction, claim: Claim, wait: Suspension) -> None:
    """Arranges the wake-up of a job whose outcome has just been written."""
    # A `suspend` needs no alarm, as its job is scheduled like any other.
    wake_at = None if wait.kind == "suspend" else wait.deadline
    tx.run(_SET_WAIT, id=claim.id, kind=wait.kind, name=wait.name, at=wake_at)
    if wait.kind == "gather":
        over = not dependencies.gather(tx, claim.id, wait.job_ids)
    else:
        over = wait.kind == "receive" and count(tx, claim.id, wait.name) > wait.skipped
    if over:
        job_rows.wake(tx, job_rows.lock(tx, [claim.id]))


def blocked(tx: Transaction, ids: Collection[int]) -> list[tuple[Row, Suspension]]:
    """Locks those of the jobs that are in a `gather` or a `receive`."""
    rows = tx.all(_BLOCKED, ids=to_json(list(ids)))
    return [(Row(*row[:-2]), Suspension(*row[-2:])) for row in rows]


def wake(tx: Transaction, rows: Collection[Row]) -> None:
    dependencies.stop_gathering(tx, rows)
    job_rows.wake(tx, rows)


def _wake_for(tx: Transaction, sent: Collection[tuple[int, str]]) -> None:
    """Wakes each job that waits for the message with which it is paired."""
    waiting = blocked(tx, {job for job, _ in sent})
    rows = [row for row, wait in waiting if wait.kind == "receive" and (row.id, wait.name) in sent]
    job_rows.wake(tx, rows)


def wake_overdue(tx: Transaction) -> int:
    """Wakes a chunk of the jobs whose waits have timed out, and returns how many."""
    rows, _ = job_rows.take(tx, _OVERDUE, now=tx.now)
    if rows:
        tx.serialize()
        wake(tx, rows)
    return len(rows)
