"""Keeps a job's `progress`: what its handler reports, or the count of its `gather`."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
from sqlalchemy import select, update

from litequeue.model.jobs.transitions import Claim, Stage
from litequeue.model.values import Progress
from litequeue.store.engine.sql import Statement, among, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs.job_rows import OURS
from litequeue.store.schema.tables import jobs

# An event has the job's arguments, which tend to grow with the gather. So there are this many at
# most, or their cost would grow with its square.
_MOST_EVENTS = 200

_SET = Statement(update(jobs).where(jobs.c.id == p.id).values(progress=p.progress))
_GATHERING = Statement(
    select(jobs.c.id, jobs.c.progress).where(among(jobs.c.id), jobs.c.stage + 0 == Stage.BLOCKED)
)
# A handler calls `complete`, which locks the row until its own commit, while the worker's turn is
# writing its progress. That is not worth stalling the turn for, so a locked row is skipped.
_FREE = locked(select(jobs.c.id), skip=True).where(*OURS).correlate(None)
_REPORT = Statement(
    update(jobs).where(jobs.c.id == _FREE.scalar_subquery()).values(progress=p.progress)
)


def report(tx: Transaction, claim: Claim, progress: Progress) -> bool:
    return bool(tx.run(_REPORT, id=claim.id, token=claim.token, progress=to_json(progress)))


def set_count(tx: Transaction, job: int, done: int, total: int, before: int = 0) -> None:
    tx.run(_SET, id=job, progress=to_json(Progress(done, total)))
    if done * _MOST_EVENTS // total > before * _MOST_EVENTS // total:
        tx.gathering += (job,)


def advance(tx: Transaction, finished: Mapping[int, int]) -> None:
    """Adds to each job's count how many more of its gathered jobs have finished."""
    for job, stored in tx.all(_GATHERING, ids=to_json(list(finished))):
        with suppress(msgspec.DecodeError):  # A damaged value must not hold up the wake-up.
            last = msgspec.json.decode(stored or "", type=Progress)
            done, total = int(last.done), int(last.total or 1)
            set_count(tx, job, min(done + finished[job], total), total, done)
