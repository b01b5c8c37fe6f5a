"""Reads a job's steps, spawns, waits and checkpoint, in the order in which it reached them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import case, func, select

from litequeue.model.clock import optional_time
from litequeue.model.codec import details, errors
from litequeue.model.journal import Kind, RetryBlock, Status
from litequeue.model.values import State
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.journal import retry_block_in, spawned_in
from litequeue.store.queries import listing
from litequeue.store.schema.tables import jobs, journal

_MOST_ENTRIES, _MOST_CHILDREN = 100, 10
#: The children to show are chosen among this many, which bounds the cost of a huge spawn.
_MOST_EXAMINED = 5000
_LONGEST_CHECKPOINT = 300
_RANKS: dict[State | None, int] = {State.DEAD: 0, State.CANCELLED: 1, State.SUCCEEDED: 3, None: 3}
_UNFINISHED_RANK = 2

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
_CHECKPOINT = Statement(
    select(journal.c.at, func.substr(journal.c.value, 1, _LONGEST_CHECKPOINT + 1)).where(
        journal.c.job == p.job, journal.c.kind == "checkpoint"
    )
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
    #: When it ended, or for an open wait when that was reached.
    at: datetime | None
    status: Status
    deadline: datetime | None
    #: That of a step or spawn that failed.
    error: str | None = None
    #: How many jobs a spawn made, and some of them, the worst first.
    size: int = 0
    job_ids: tuple[int, ...] = ()
    #: Whether dead ones may be among the rest.
    hides_dead: bool = False
    #: The start of a checkpoint's JSON, and whether there is more.
    value: str = ""
    is_cut: bool = False


@dataclass(frozen=True, slots=True)
class Timeline:
    #: The latest ones, oldest first.
    entries: list[Entry]
    omitted: int
    #: Of the entries' jobs that still exist.
    states: dict[int, State]


def read(tx: Transaction, job: int) -> Timeline:
    entries: list[Entry] = []
    examined: list[int] = []
    for row in tx.all(_LATEST, job=job):
        entries.append(_entry(max(_MOST_EXAMINED - len(examined), _MOST_CHILDREN), *row))
        examined += entries[-1].job_ids
    states = listing.states(tx, examined)
    entries = [_with_worst_children(entry, states) for entry in reversed(entries)]
    shown = {each: states[each] for entry in entries for each in entry.job_ids if each in states}
    omitted = tx.first(_COUNT, job=job)[0] - len(entries)
    if row := tx.first(_CHECKPOINT, job=job):
        _insert_checkpoint(entries, optional_time(row[0]), details.split(row[1] or "null")[0])
    return Timeline(entries, omitted, shown)


def _insert_checkpoint(entries: list[Entry], at: datetime | None, text: str) -> None:
    """By its time, as its position in the journal is that of the job's first checkpoint."""
    later = (index for index, each in enumerate(entries) if at and each.at and each.at > at)
    value = text[:_LONGEST_CHECKPOINT]
    entry = Entry("checkpoint", "", at, "done", None, value=value, is_cut=value != text)
    entries.insert(next(later, len(entries)), entry)


def _with_worst_children(entry: Entry, states: dict[int, State]) -> Entry:
    ids = sorted(entry.job_ids, key=lambda each: _RANKS.get(states.get(each), _UNFINISHED_RANK))
    shown, rest = ids[:_MOST_CHILDREN], ids[_MOST_CHILDREN:]
    hides_dead = len(ids) < entry.size or (bool(rest) and states.get(rest[0]) is State.DEAD)
    return replace(entry, job_ids=tuple(shown), hides_dead=hides_dead)


def handled_errors(tx: Transaction, job: int) -> list[tuple[str, str]]:
    """The name and the error of each failed step or spawn that the handler has gone on from."""
    return [(name, errors.summary(value or "")) for name, value in tx.all(_HANDLED, job=job)]


def retry_blocks(tx: Transaction, ids: Sequence[int]) -> dict[int, RetryBlock]:
    """For those of the jobs that refuse a plain retry."""
    rows = tx.all(_RETRY_BLOCKS, ids=to_json(list(ids)))
    return {job: block for job, stored in rows if (block := retry_block_in(stored))}


def _entry(
    most_children: int,
    kind: Kind,
    name: str,
    at: int | None,
    status: Status,
    deadline: int | None,
    value: str | None,
) -> Entry:
    if at and deadline and status != "open" and (kind == "suspend" or status == "timed_out"):
        at = min(at, deadline)  # A worker may have come to it much later.
    error = errors.summary(value) if value and status != "done" else None
    ids = spawned_in(value).spawned if value and status == "done" else []
    times = optional_time(at), status, optional_time(deadline)
    return Entry(kind, name, *times, error, len(ids), tuple(ids[:most_children]))
