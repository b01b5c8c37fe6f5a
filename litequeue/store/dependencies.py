"""The rows that keep a job blocked until other jobs, its *blockers*, have ended.

A *dependent* was enqueued with `after`, and needs its blockers to succeed: see `cascade.py`. A job
that is *in line* (a follow-up, a catch-up run) only needs the one ahead to finish and be let go.
So does a job in a sequence, unless that one is dead. A `gather` needs its jobs to finish, no more.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any

import msgspec
from sqlalchemy import delete, exists, insert, literal, or_, select, tuple_, update

from litequeue.model.jobs import Stage
from litequeue.model.values import Progress
from litequeue.store import job_rows
from litequeue.store.engine.sql import Statement, among, given, locked, p, to_json, unindexed
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import ROW, Row
from litequeue.store.schema.tables import IN_SEQUENCE, jobs, waits


class Kind(IntEnum):
    """Of a wait without `needs_success`. The numbers are on disk."""

    LINE = 0
    GATHER = 1
    SEQUENCE = 2


#: A wait's job, blocker and `needs_success`.
Wait = tuple[int, int, int]

_KEY = waits.c["job", "blocker", "needs_success"]
_ANY_END = waits.c.needs_success == 0
_IN_LINE = _ANY_END & (waits.c.kind == Kind.LINE)
_GATHERS = waits.c.kind == Kind.GATHER
_IN_SEQUENCE = waits.c.kind == Kind.SEQUENCE

_ADD = InsertRows(waits.name, _KEY.keys(), "ON CONFLICT DO NOTHING", unchecked="$unchecked")
# It outranks a wait in line for the same job, which ends no later.
_ADD_IN_SEQUENCE = InsertRows(
    waits.name,
    ["job", "blocker"],
    "ON CONFLICT (job, blocker, needs_success) "
    "DO UPDATE SET kind = excluded.kind, unchecked = excluded.unchecked",
    needs_success="0",
    kind=str(Kind.SEQUENCE.value),
    unchecked="$unchecked",
)
_GATHER = Statement(
    insert(waits).from_select(
        [*_KEY.keys(), "kind"],
        select(p.job, jobs.c.id, literal(0), literal(int(Kind.GATHER))).where(
            among(jobs.c.id), unindexed(jobs.c.stage) < Stage.DEAD
        ),
    ),
    tail="ON CONFLICT (job, blocker, needs_success) DO UPDATE SET kind = excluded.kind",
)
_STOP_GATHERING = Statement(delete(waits).where(among(waits.c.job), _GATHERS))
_LEAVE_SEQUENCE = Statement(delete(waits).where(waits.c.job == p.job, _IN_SEQUENCE))
_BEHIND_IN_SEQUENCE = Statement(select(*_KEY).where(waits.c.blocker == p.job, _IN_SEQUENCE))
_END = Statement(delete(waits).where(tuple_(*_KEY).in_(given(3).select())), row=_KEY)
_BLOCKERS = Statement(select(waits.c.blocker, waits.c.needs_success).where(waits.c.job == p.job))
_AHEAD_IN_LINE = Statement(select(waits.c.blocker).where(waits.c.job == p.job, _IN_LINE))
_UNBLOCKED = Statement(
    locked(ROW).where(
        among(jobs.c.id), jobs.c.stage == Stage.BLOCKED, ~exists().where(waits.c.job == jobs.c.id)
    )
)
_let_go = jobs.c.holder.is_(None) & ((jobs.c.stage != Stage.DEAD) | ~_IN_SEQUENCE)
_NEXT_IN_LINE = Statement(
    select(*_KEY, waits.c.kind, jobs.c.stage)
    .outerjoin(jobs, jobs.c.id == waits.c.blocker)
    .where(among(waits.c.blocker), _ANY_END)
    .where(or_(jobs.c.id.is_(None), (jobs.c.stage >= Stage.DEAD) & (_GATHERS | _let_go)))
)
_DEAD = Statement(select(jobs.c.id).where(among(jobs.c.id), unindexed(jobs.c.stage) == Stage.DEAD))
_GATHERING_THESE = Statement(
    select(*_KEY).where(waits.c.job == p.job, among(waits.c.blocker), _GATHERS)
)


def _held_behind() -> Statement:
    holds = (waits.c.needs_success == 1) | _IN_SEQUENCE
    held = select(waits.c.job).where(waits.c.blocker == p.dead, holds).cte("held", recursive=True)
    held = held.union(select(waits.c.job).where(waits.c.blocker == held.c.job, holds))
    return Statement(select(held.c.job))


_HELD_BEHIND = _held_behind()
_HOLDING_OTHERS = Statement(
    select(waits.c.blocker).where(among(waits.c.blocker), ~_GATHERS).distinct()
)
_PASS_ON = Statement(update(waits).where(waits.c.blocker == p.job, _IN_LINE).values(blocker=p.to))
_LEAVE_LINE = Statement(delete(waits).where(waits.c.job == p.job, _IN_LINE))
_UNCHECKED = Statement(select(*_KEY).where(waits.c.unchecked == 1).limit(p.limit))
_CHECK = Statement(
    update(waits).where(tuple_(*_KEY).in_(given(3).select())).values(unchecked=0), row=_KEY
)


def block(tx: Transaction, job: int, after: Iterable[int], behind: int | None) -> None:
    """Makes a job wait until all of `after` have succeeded and `behind` has finished."""
    rows = [(job, blocker, 1) for blocker in after]
    if behind is not None:
        rows.append((job, behind, 0))
    # On PostgreSQL: we see the blocker unfinished, its worker finishes it and finds no wait, and
    # only then do we commit. So a new wait is `unchecked` until a later turn has looked at its
    # blocker again.
    tx.many(_ADD, rows, unchecked=int(tx.concurrent))


def block_in_sequence(tx: Transaction, pairs: Sequence[tuple[int, int]]) -> None:
    """Makes the first job of each pair wait for the second. See `block` on `unchecked`."""
    tx.many(_ADD_IN_SEQUENCE, pairs, unchecked=int(tx.concurrent))


def leave_sequence(tx: Transaction, job: int) -> None:
    """Call once the job has another place, or none. Those behind it find who is ahead now."""
    tx.run(_LEAVE_SEQUENCE, job=job)
    end(tx, tx.all(_BEHIND_IN_SEQUENCE, job=job))


def gather(tx: Transaction, job: int, ids: Sequence[int]) -> bool:
    """Makes a job wait for those of these that are unfinished. Returns whether there are any."""
    # On PostgreSQL: we see a job unfinished, while another worker's turn finishes it and finds no
    # wait. So the two turns may not overlap.
    tx.serialize()
    held = held_behind_dead(tx, ids)
    unfinished = tx.run(_GATHER, job=job, ids=to_json([each for each in ids if each not in held]))
    _set_gathered(tx, job, len(ids) - unfinished, len(ids))
    return bool(unfinished)


def held_behind_dead(tx: Transaction, ids: Collection[int]) -> dict[int, int]:
    """The jobs that `after` or a sequence holds behind a dead one of `ids`, each with that one."""
    dead = tx.column(_DEAD, ids=to_json(list(ids)))
    holding = tx.column(_HOLDING_OTHERS, ids=to_json(dead)) if dead else []
    return {
        job: each
        for each in sorted(holding, reverse=True)
        for job in tx.column(_HELD_BEHIND, dead=each)
    }


def stop_gathering(tx: Transaction, rows: Collection[Row]) -> None:
    if rows:
        tx.run(_STOP_GATHERING, ids=job_rows.ids_of(rows))


def check_some(tx: Transaction, limit: int) -> set[int]:
    """Marks unchecked waits as checked, and returns their blockers, to be looked at again."""
    new = tx.all(_UNCHECKED, limit=limit)
    # A caller replaces a waiting job and leaves the transaction open, which locks that job and its
    # waits. To touch them would stall every turn, so all waits for its blockers stay unchecked.
    busy = job_rows.locked_by_others(tx, {job for job, _, _ in new})
    put_off = {blocker for job, blocker, _ in new if job in busy}
    checked = [wait for wait in new if wait[1] not in put_off]
    tx.many(_CHECK, checked)
    return {blocker for _, blocker, _ in checked}


def blockers(tx: Transaction, job: int) -> dict[int, bool]:
    """The jobs that this one waits for, and whether each must succeed."""
    return {blocker: bool(success) for blocker, success in sorted(tx.all(_BLOCKERS, job=job))}


def end(tx: Transaction, ended: Sequence[Wait]) -> None:
    """Deletes waits, and frees the jobs that have no others."""
    if not ended:
        return
    ids = list({job for job, _, _ in ended})
    if tx.concurrent:
        # A caller may be replacing one of these jobs, with new blockers. Were we to wait for that
        # commit inside `_UNBLOCKED`, it would go on with its older snapshot, miss the new waits
        # and free the job. So we wait here, and look afterwards.
        job_rows.lock(tx, ids)
    tx.many(_END, ended)
    free(tx, ids)


def free(tx: Transaction, ids: Sequence[int]) -> None:
    """Frees those of the jobs that have no waits, and no one ahead of them in a sequence."""
    rows, still_behind = [], []
    for row in job_rows.find(tx, _UNBLOCKED, ids=to_json(ids)):
        if row.sequence_hash is not None and (ahead := just_ahead(tx, row)):
            still_behind.append((row.id, ahead))
        else:
            rows.append(row)
    block_in_sequence(tx, still_behind)
    job_rows.requeue(tx, [row for row in rows if not row.is_workflow])
    job_rows.wake(tx, [row for row in rows if row.is_workflow])


def advance_lines(tx: Transaction, ids: Collection[int]) -> None:
    """Ends the waits for these jobs that need no success, as far as those are gone or finished."""
    over, gather = tx.all(_NEXT_IN_LINE, ids=to_json(list(ids))), int(Kind.GATHER)
    over += _gathers_of_held_jobs(tx, over)
    if gathered := Counter([wait[0] for wait in over if wait[3] == gather]):
        _count_gathered(tx, gathered)
    end(tx, [wait[:3] for wait in over])


def _gathers_of_held_jobs(tx: Transaction, over: list[Any]) -> list[Any]:
    """A gather also stops waiting for the jobs that are held behind one of its dead ones."""
    dead_by_gatherer = defaultdict(list)
    for job, blocker, _, kind, stage in over:
        if kind == Kind.GATHER and stage == Stage.DEAD:
            dead_by_gatherer[job].append(blocker)
    found: set[Wait] = set()
    for job, dead in dead_by_gatherer.items():
        if held := held_behind_dead(tx, dead):
            found.update(map(tuple, tx.all(_GATHERING_THESE, job=job, ids=to_json(list(held)))))
    return [(*wait, Kind.GATHER) for wait in found - {tuple(each[:3]) for each in over}]


def line_up(tx: Transaction, job: int, behind: int) -> None:
    """Gives a retried job a new place in its line, and takes away the one that it had."""
    tx.run(_LEAVE_LINE, job=job)
    block(tx, job, (), behind)


def close_ranks(tx: Transaction, leaving: Iterable[Row]) -> None:
    """Has the runs behind these wait for the runs ahead, so that they still go one at a time."""
    for row in sorted(leaving, key=lambda row: row.id):  # From the front, so each wait moves once.
        if row.stage == Stage.BLOCKED and row.schedule is not None:
            for blocker in tx.column(_AHEAD_IN_LINE, job=row.id):
                tx.run(_PASS_ON, job=row.id, to=blocker)


# The order of the jobs in a sequence.
#
# A job is *in* its sequence while it is unfinished, dead or held. Each waits for the one just
# ahead. When that wait ends, `waits.py` asks here whether another job is still ahead, as there is
# if the one that left was in the middle.

_ORDER = (jobs.c.place, jobs.c.id)
_BACKWARDS = [column.desc() for column in _ORDER]
_members = select(jobs.c.id, jobs.c.place).where(IN_SEQUENCE, jobs.c.sequence_hash == p.hash)
_ahead = _members.where(tuple_(*_ORDER) < tuple_(p.place, p.id))
_LAST = Statement(_members.order_by(*_BACKWARDS).limit(1))
_JUST_AHEAD = Statement(_ahead.order_by(*_BACKWARDS).limit(1))
_FRONT = Statement(_ahead.order_by(*_ORDER).limit(p.limit))


def back_of_sequence(tx: Transaction, sequence_hash: int) -> tuple[int, int | None]:
    """The next free place, and the job ahead of it. Call `unique.lock` first."""
    last, place = tx.first(_LAST, hash=sequence_hash) or (None, -1)
    return place + 1, last


def just_ahead(tx: Transaction, row: Row) -> int | None:
    found = tx.first(_JUST_AHEAD, hash=row.sequence_hash, place=row.place, id=row.id)
    return found[0] if found else None


def front_of_sequence(
    tx: Transaction, sequence_hash: int, place: int, job_id: int, limit: int
) -> list[int]:
    """The first jobs of a sequence, up to this one. Only the very first can be dead."""
    return tx.column(_FRONT, hash=sequence_hash, place=place, id=job_id, limit=limit)


# Keeps a job's `progress`: what its handler reports, or the count of its `gather`.

# An event has the job's arguments, which tend to grow with the gather. So there are this many at
# most, or their cost would grow with its square.
_MOST_EVENTS = 200

_SET_PROGRESS = Statement(update(jobs).where(jobs.c.id == p.id).values(progress=p.progress))
_GATHERING = Statement(
    select(jobs.c.id, jobs.c.progress).where(
        among(jobs.c.id), unindexed(jobs.c.stage) == Stage.BLOCKED
    )
)


def _set_gathered(tx: Transaction, job: int, done: int, total: int, before: int = 0) -> None:
    tx.run(_SET_PROGRESS, id=job, progress=to_json(Progress(done, total)))
    if done * _MOST_EVENTS // total > before * _MOST_EVENTS // total:
        tx.gathering += (job,)


def _count_gathered(tx: Transaction, finished: Mapping[int, int]) -> None:
    """Adds to each job's count how many more of its gathered jobs have finished."""
    for job, stored in tx.all(_GATHERING, ids=to_json(list(finished))):
        with suppress(msgspec.DecodeError):  # A damaged value must not hold up the wake-up.
            last = msgspec.json.decode(stored or "", type=Progress)
            done, total = int(last.done), int(last.total or 1)
            _set_gathered(tx, job, min(done + finished[job], total), total, done)
