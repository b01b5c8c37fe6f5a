"""Reads a job's steps, spawns and waits, in the order in which it reached them."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, select

from litequeue.model.jobs.suspension import Suspension
from litequeue.model.values import State
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.reads import listing
from litequeue.store.reads.listing import optional_time
from litequeue.store.schema.tables import answers, steps
from litequeue.store.workflows.answers import OF_JOB, Status
from litequeue.store.workflows.children import IS_SPAWN, spawned_in

_MOST_ENTRIES, _MOST_CHILDREN = 100, 10

# The result of a plain step may be large, and is not needed.
_spawn = case((IS_SPAWN, steps.c.result))
_STEPS = Statement(
    select(steps.c.position, steps.c.finished_at, steps.c.name, _spawn)
    .where(steps.c.job == p.job)
    .order_by(steps.c.position.desc())
    .limit(_MOST_ENTRIES)
)
_WAITS = Statement(
    select(*answers.c["next_step", "reached_at", "key", "status", "deadline"])
    .where(*OF_JOB)
    .order_by(answers.c.next_step.desc(), answers.c.reached_at.desc())
    .limit(_MOST_ENTRIES)
)
_COUNTS = Statement(
    select(
        select(func.count()).where(steps.c.job == p.job).scalar_subquery(),
        select(func.count()).where(*OF_JOB).scalar_subquery(),
    )
)


@dataclass(frozen=True, slots=True)
class Entry:
    #: "step", "spawn", or the kind of a `Suspension`.
    kind: str
    name: str
    #: When a step finished, or a wait was reached. The first release did not store it.
    at: datetime | None
    #: The name of a `Status`, in lower case.
    status: str = "answered"
    deadline: datetime | None = None
    #: How many jobs a spawn made, and the first of them.
    size: int = 0
    job_ids: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Timeline:
    #: The latest ones, oldest first.
    entries: list[Entry]
    omitted: int
    #: Of the entries' jobs that still exist.
    states: dict[int, State]


def read(tx: Transaction, job: int) -> Timeline:
    placed = []
    for position, at, name, result in tx.all(_STEPS, job=job):
        ids = spawned_in(result) if result else None
        kind, first = "step" if ids is None else "spawn", tuple((ids or [])[:_MOST_CHILDREN])
        entry = Entry(kind, name, optional_time(at), size=len(ids or []), job_ids=first)
        placed.append(((position, 1, 0, False), entry))
    for next_step, at, key, status, deadline in tx.all(_WAITS, job=job):
        wait, ended = Suspension.from_key(key), Status(status).name.lower()
        entry = Entry(wait.kind, wait.name, optional_time(at), ended, optional_time(deadline))
        placed.append(((next_step, 0, at, status == Status.OPEN), entry))
    entries = [entry for _, entry in sorted(placed, key=lambda pair: pair[0])][-_MOST_ENTRIES:]
    states = listing.states(tx, [job_id for entry in entries for job_id in entry.job_ids])
    return Timeline(entries, sum(tx.first(_COUNTS, job=job)) - len(entries), states)
