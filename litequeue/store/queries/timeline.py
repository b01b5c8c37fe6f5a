"""Reads a job's steps, spawns and waits, in the order in which it reached them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, select

from litequeue.model.clock import optional_time
from litequeue.model.codec import errors
from litequeue.model.journal import Kind, RetryBlock, Status
from litequeue.model.values import State
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.journal import retry_block_in, spawned_in
from litequeue.store.queries import listing
from litequeue.store.schema.tables import jobs, journal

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
_HANDLED = Statement(
    select(journal.c.name, journal.c.value)
    .where(journal.c.job == p.job, journal.c.kind.in_(["step", "spawn"]), _has_error)
    .order_by(journal.c.position)
)
_RETRY_BLOCKS = Statement(
    select(jobs.c.id, jobs.c.retry_block)
    .where(among(jobs.c.id), jobs.c.retry_block.is_not(None))
    .order_by(jobs.c.id)
)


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


def handled_errors(tx: Transaction, job: int) -> list[tuple[str, str]]:
    """The name and the error of each failed step or spawn that the handler has gone on from."""
    return [(name, errors.summary(value or "")) for name, value in tx.all(_HANDLED, job=job)]


def retry_blocks(tx: Transaction, ids: Sequence[int]) -> dict[int, RetryBlock]:
    """For those of the jobs that refuse a plain retry."""
    rows = tx.all(_RETRY_BLOCKS, ids=to_json(list(ids)))
    return {job: block for job, stored in rows if (block := retry_block_in(stored))}


def _entry(
    kind: Kind, name: str, at: int | None, status: Status, deadline: int | None, value: str | None
) -> Entry:
    error = errors.summary(value) if value and status != "done" else None
    ids = spawned_in(value).spawned if value and status == "done" else []
    times = optional_time(at), status, optional_time(deadline)
    return Entry(kind, name, *times, error, len(ids), tuple(ids[:_MOST_CHILDREN]))
