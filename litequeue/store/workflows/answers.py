"""The record of each wait that a job has reached, so that every later run gets the same answer."""

from enum import IntEnum

from msgspec import Struct
from sqlalchemy import case, delete, func, insert, select, update

from litequeue.model.errors import Interrupted
from litequeue.model.jobs.transitions import Claim, Stage, claim_lost
from litequeue.store.engine.sql import Statement, locked, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import answers, jobs

#: A longer answer, or result of a step, is read only when its call is reached.
PRELOADED = 1000

_LOCK_RUNNING = Statement(
    locked(select(jobs.c.cancel_requested, jobs.c.enqueued_at)).where(
        jobs.c.id == p.id, jobs.c.token == p.token, jobs.c.stage == Stage.RUNNING
    )
)
_NEW_WAIT_REACHED = Statement(
    update(jobs).where(jobs.c.id == p.id).values(failures=0, crashes=0, waited_in=jobs.c.attempt)
)
# A process of the first release replaces a job, and knows nothing of these rows. They are of no
# use to the new call, and its new time of enqueue tells them apart.
# See test_a_waiting_job_that_the_released_code_replaces_gets_none_of_the_old_answers.
_enqueued_at = select(jobs.c.enqueued_at).where(jobs.c.id == p.job).scalar_subquery()
OF_JOB = (answers.c.job == p.job, answers.c.enqueued_at == _enqueued_at)
_short = case((func.length(answers.c.value) <= PRELOADED, answers.c.value))
_ALL = Statement(select(answers.c.key, answers.c.deadline, answers.c.status, _short).where(*OF_JOB))
_VALUE = Statement(select(answers.c.value).where(*OF_JOB, answers.c.key == p.key))
_FIELDS = ("enqueued_at", "deadline", "status", "value")
_SAVE = Statement(
    insert(answers)
    .values(job=p.job, key=p.key, **{name: getattr(p, name) for name in _FIELDS})
    .values(reached_at=p.now, next_step=p.next_step),
    tail='ON CONFLICT (job, "key") DO UPDATE SET wake_at = NULL, '
    + ", ".join(f"{name} = excluded.{name}" for name in _FIELDS),
)
_FORGET = Statement(delete(answers).where(answers.c.job == p.job, answers.c.key == p.key))
_FORGET_ALL = Statement(delete(answers).where(answers.c.job == p.job))


class Status(IntEnum):
    """The numbers are on disk."""

    OPEN = 0
    ANSWERED = 1
    TIMED_OUT = 2


class Answer(Struct, frozen=True):
    deadline: int | None
    status: int
    #: The message that it took, or how the jobs that it gathered had failed.
    value: str | None = None


def lock_running(tx: Transaction, claim: Claim) -> int:
    """Locks a running job against a cancel, and returns its time of enqueue."""
    if not (row := tx.first(_LOCK_RUNNING, id=claim.id, token=claim.token)):
        raise claim_lost(claim)
    if row[0]:
        # Its children were cancelled with it. A new one would be missed, and a gather would
        # record them as failed. See test_a_job_that_was_cancelled_spawns_and_gathers_no_more.
        raise Interrupted(f"Job {claim.id} was cancelled.")
    return int(row[1])


def load(tx: Transaction, job: int) -> dict[str, Answer]:
    """By key. A long value is left out: see `value_of`."""
    return {row[0]: Answer(*row[1:]) for row in tx.all(_ALL, job=job)}


def value_of(tx: Transaction, job: int, key: str) -> str | None:
    row = tx.first(_VALUE, job=job, key=key)
    return row[0] if row else None


def save(
    tx: Transaction, claim: Claim, key: str, answer: Answer, is_new: bool, next_step: int
) -> None:
    enqueued_at = lock_running(tx, claim)
    fields = {"deadline": answer.deadline, "status": int(answer.status), "value": answer.value}
    tx.run(
        _SAVE,
        job=claim.id,
        key=key,
        enqueued_at=enqueued_at,
        now=tx.now,
        next_step=next_step,
        **fields,
    )
    if is_new:
        tx.run(_NEW_WAIT_REACHED, id=claim.id)


def forget(tx: Transaction, job: int, key: str) -> None:
    """Has the next run make this wait afresh."""
    tx.run(_FORGET, job=job, key=key)


def forget_all(tx: Transaction, job: int) -> None:
    tx.run(_FORGET_ALL, job=job)
