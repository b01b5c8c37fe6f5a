"""The transitions of a job that waits without a thread: it is set aside, and it is woken.

To wake a job is always safe. It runs from the top, and its wait decides for itself whether it is
over. So all that matters here is that no wake-up is lost. What ends a wait can commit after the
handler has looked and before its outcome is written, so `set_aside` looks once more.
"""

from collections.abc import Collection

from sqlalchemy import select, tuple_, update

from litequeue.model.jobs.suspension import Suspension
from litequeue.model.jobs.transitions import Claim, Stage
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, given, locked, p, to_json
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.jobs import chunks, job_rows, waits
from litequeue.store.jobs.job_rows import ROW, Row
from litequeue.store.schema.tables import SUSPENDED, answers, jobs
from litequeue.store.workflows import messages

_SET_SUSPENSION = Statement(
    update(jobs).where(jobs.c.id == p.id).values(suspension=p.key, waited_in=p.attempt)
)
_KEY = answers.c["job", "key"]
_SET_ALARM = Statement(
    update(answers).where(answers.c.job == p.job, answers.c.key == p.key).values(wake_at=p.at)
)
_ALARMS = Statement(
    select(*_KEY, answers.c.wake_at, chunks.size_of(jobs))
    .outerjoin(jobs, jobs.c.id == answers.c.job)
    .where(answers.c.wake_at <= p.now)
    .order_by(answers.c.wake_at)
    .limit(p.limit)
)
_STOP_ALARMS = Statement(
    update(answers).where(tuple_(*_KEY).in_(given(2).select())).values(wake_at=None), row=_KEY
)
_BLOCKED = Statement(
    locked(ROW.add_columns(jobs.c.suspension)).where(
        among(jobs.c.id), jobs.c.stage == Stage.BLOCKED, SUSPENDED
    )
)


def set_aside(tx: Transaction, claim: Claim, suspension: Suspension) -> None:
    """Arranges the wake-up of a job whose outcome has just been written."""
    tx.run(_SET_SUSPENSION, id=claim.id, key=suspension.key, attempt=claim.attempt)
    if suspension.kind == "time":
        return  # It is scheduled like any other job.
    if suspension.kind == "jobs":
        over = not waits.gather(tx, claim.id, suspension.ids)
    else:
        over = messages.any_but(tx, claim.id, suspension.name, suspension.ids)
    if over:
        job_rows.wake(tx, job_rows.lock(tx, [claim.id]))
    elif suspension.deadline is not None:
        tx.run(_SET_ALARM, job=claim.id, key=suspension.key, at=suspension.deadline)


def blocked(tx: Transaction, ids: Collection[int]) -> list[tuple[Row, Suspension]]:
    """Locks those of the jobs that are in a `gather` or a `receive`."""
    rows = tx.all(_BLOCKED, ids=to_json(list(ids)))
    return [(Row(*row[:-1]), Suspension.from_key(row[-1])) for row in rows]


def wake(tx: Transaction, rows: Collection[Row]) -> None:
    waits.stop_gathering(tx, rows)
    job_rows.wake(tx, rows)


def wake_for(tx: Transaction, sent: Collection[tuple[int, str]]) -> None:
    """Wakes each job that waits for the message with which it is paired."""
    waiting = blocked(tx, {job for job, _ in sent})
    rows = [row for row, wait in waiting if wait.kind == "message" and (row.id, wait.name) in sent]
    job_rows.wake(tx, rows)


def wake_overdue(tx: Transaction) -> int:
    """Wakes a chunk of the jobs whose waits have timed out, and returns how many it looked at."""
    alarms, _ = chunks.Budget().take(tx, _ALARMS, now=tx.now)
    if not alarms:
        return 0
    tx.serialize()
    busy = job_rows.locked_by_others(tx, {job for job, _, _ in alarms})
    ringing = {(job, key) for job, key, _ in alarms if job not in busy}
    tx.many(_STOP_ALARMS, list(ringing))
    waiting = blocked(tx, {job for job, _ in ringing})
    wake(tx, [row for row, wait in waiting if (row.id, wait.key) in ringing])
    return len(ringing)


def send(db: Database, job_id: int, name: str, value: str, connection: object) -> None:
    """Stores a message in a commit of ours, or in the transaction of the caller's `connection`."""
    if connection is None and db.open_transaction:
        connection = db.open_transaction()
    if connection is None:
        db.write(lambda tx: _send(tx, job_id, name, value, ours=True), Access.APPEND)
    else:
        db.write_with(connection, lambda tx: _send(tx, job_id, name, value, ours=False))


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
