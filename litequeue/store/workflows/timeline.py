"""Reads a job's steps, spawns and waits, in the order in which it reached them."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, select

from litequeue.model.codec import errors
from litequeue.model.jobs.journal import Kind, Status
from litequeue.model.values import State
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.reads import listing
from litequeue.store.reads.listing import optional_time
from litequeue.store.schema.tables import journal
from litequeue.store.workflows.children import spawned_in

_MOST_ENTRIES, _MOST_CHILDREN = 100, 10

_SHOWN = (
    journal.c.job == p.job,
    journal.c.kind.in_(["step", "spawn", "suspend", "gather", "receive"]),
)
# The result of a plain step may be large, and is not needed.
_has_error = journal.c.status.in_(["failed", "timed_out"])
_value = case(((journal.c.kind == "spawn") | _has_error, journal.c.value))
_LATEST = Statement(
    select(*journal.c["kind", "name", "at", "status", "deadline"], _value)
    .where(*_SHOWN)
    .order_by(journal.c.position.desc())
    .limit(_MOST_ENTRIES)
)
_COUNT = Statement(select(func.count()).where(*_SHOWN))


@dataclass(frozen=True, slots=True)
class Entry:
    kind: Kind
    name: str
    #: When a step finished, or a wait was reached.
    at: datetime | None
    status: Status
    deadline: datetime | None
    #: That of a step or spawn that failed.
    error: str | None = None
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
    entries = [_entry(*row) for row in reversed(tx.all(_LATEST, job=job))]
    states = listing.states(tx, [job_id for entry in entries for job_id in entry.job_ids])
    return Timeline(entries, tx.first(_COUNT, job=job)[0] - len(entries), states)


def _entry(
    kind: Kind, name: str, at: int | None, status: Status, deadline: int | None, value: str | None
) -> Entry:
    error = errors.summary(value) if value and status != "done" else None
    ids = spawned_in(value).spawned if value and status == "done" else []
    times = optional_time(at), status, optional_time(deadline)
    return Entry(kind, name, *times, error, len(ids), tuple(ids[:_MOST_CHILDREN]))
