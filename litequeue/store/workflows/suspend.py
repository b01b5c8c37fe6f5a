"""The transitions of a job that waits without a thread: it is set aside, and it is woken.

To wake a job is always safe. It runs from the top, and its wait decides for itself whether it is
over. So all that matters here is that no wake-up is lost. What ends a wait can commit after the
handler has looked and before its outcome is written, so `set_aside` looks once more.
"""

from collections.abc import Callable, Collection

from sqlalchemy import update

from litequeue.model.jobs.journal import Suspension
from litequeue.model.jobs.transitions import Claim, Stage
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, locked, p, to_json
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.jobs import chunks, job_rows, waits
from litequeue.store.jobs.job_rows import ROW, SIZED_ROW, Row
from litequeue.store.schema.tables import jobs
from litequeue.store.workflows import messages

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
        among(jobs.c.id), jobs.c.stage == Stage.BLOCKED, jobs.c.wait_kind.is_not(None)
    )
)


def set_aside(tx: Transaction, claim: Claim, wait: Suspension) -> None:
    """Arranges the wake-up of a job whose outcome has just been written."""
    # A `suspend` needs no alarm, as its job is scheduled like any other.
    wake_at = None if wait.kind == "suspend" else wait.deadline
    tx.run(_SET_WAIT, id=claim.id, kind=wait.kind, name=wait.name, at=wake_at)
    if wait.kind == "gather":
        over = not waits.gather(tx, claim.id, wait.job_ids)
    else:
        over = wait.kind == "receive" and messages.count(tx, claim.id, wait.name) > wait.skipped
    if over:
        job_rows.wake(tx, job_rows.lock(tx, [claim.id]))


def blocked(tx: Transaction, ids: Collection[int]) -> list[tuple[Row, Suspension]]:
    """Locks those of the jobs that are in a `gather` or a `receive`."""
    rows = tx.all(_BLOCKED, ids=to_json(list(ids)))
    return [(Row(*row[:-2]), Suspension(*row[-2:])) for row in rows]


def wake(tx: Transaction, rows: Collection[Row]) -> None:
    waits.stop_gathering(tx, rows)
    job_rows.wake(tx, rows)


def wake_for(tx: Transaction, sent: Collection[tuple[int, str]]) -> None:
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


def send(
    db: Database,
    job_id: int,
    name: str,
    value: str,
    connection: object,
    also: Callable[[Transaction], object] | None = None,
) -> None:
    """Stores a message in a commit of ours, or in the transaction of the caller's `connection`.

    `also` commits with it.
    """
    if connection is None and db.open_transaction:
        connection = db.open_transaction()

    def work(tx: Transaction) -> None:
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
        # and then the caller commits. So the message is marked, and `check_messages` wakes the job.
        # See test_a_message_in_an_open_transaction_wakes_its_job.
        messages.add(tx, job_id, name, value, unchecked=True)
        tx.wake_workers = True
    else:
        # `set_aside` runs under the same lock, so it sees the message, or we see the job waiting.
        job_rows.lock_one(tx, job_id)
        messages.add(tx, job_id, name, value, unchecked=False)
        wake_for(tx, {(job_id, name)})


def check_messages(tx: Transaction) -> bool:
    """Wakes the receivers of a chunk of the unchecked messages. Returns whether there were any."""
    if sent := messages.check_some(tx, chunks.MOST_ROWS):
        wake_for(tx, sent)
    return bool(sent)
