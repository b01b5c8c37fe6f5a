"""The rows that keep a job blocked until other jobs, its *blockers*, have ended.

A job that was enqueued with `after`, a *dependent*, needs its blockers to succeed. `cascades.py`
frees or cancels it. The other kinds end here, in `end_for_finished`:

- A job *in line* (a follow-up, a catch-up run) needs the one ahead to finish and be let go.
- So does a job in a sequence, unless that one is dead.
- A `gather` needs its jobs to finish, no more.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any

import msgspec
from sqlalchemy import delete, exists, insert, literal, or_, select, tuple_, update

from litequeue.model.jobs import BLOCKED_STAGES, Stage
from litequeue.model.values import Progress
from litequeue.store import job_rows
from litequeue.store.engine.sql import Statement, among, given, locked, p, to_json, unindexed
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import ROW, Row
from litequeue.store.schema.tables import IN_SEQUENCE, IS_BLOCKED, dependencies, jobs


class Kind(IntEnum):
    """Of a dependency without `needs_success`. The numbers are on disk."""

    LINE = 0
    GATHER = 1
    SEQUENCE = 2


#: Its job, blocker and `needs_success`.
Dependency = tuple[int, int, int]

_KEY = dependencies.c["job", "blocker", "needs_success"]
_ANY_END = dependencies.c.needs_success == 0
_IN_LINE = _ANY_END & (dependencies.c.kind == Kind.LINE)
_GATHERS = dependencies.c.kind == Kind.GATHER
_IN_SEQUENCE = dependencies.c.kind == Kind.SEQUENCE

_ADD = InsertRows(dependencies.name, _KEY.keys(), "ON CONFLICT DO NOTHING", unchecked="$unchecked")
_END = Statement(delete(dependencies).where(tuple_(*_KEY).in_(given(3).select())), row=_KEY)
_BLOCKERS = Statement(
    select(dependencies.c.blocker, dependencies.c.needs_success).where(dependencies.c.job == p.job)
)
_UNBLOCKED = Statement(
    locked(ROW).where(
        among(jobs.c.id),
        IS_BLOCKED,
        ~exists().where(dependencies.c.job == jobs.c.id),
    )
)
_let_go = jobs.c.holder.is_(None) & ((jobs.c.stage != Stage.DEAD) | ~_IN_SEQUENCE)
_ON_FINISHED = Statement(
    select(*_KEY, dependencies.c.kind, jobs.c.stage)
    .outerjoin(jobs, jobs.c.id == dependencies.c.blocker)
    .where(among(dependencies.c.blocker), _ANY_END)
    .where(or_(jobs.c.id.is_(None), (jobs.c.stage >= Stage.DEAD) & (_GATHERS | _let_go)))
)


def block(tx: Transaction, job: int, after: Iterable[int], behind: int | None) -> None:
    """Makes a job wait until all of `after` have succeeded and `behind` has finished."""
    rows = [(job, blocker, 1) for blocker in after]
    if behind is not None:
        rows.append((job, behind, 0))
    # On PostgreSQL: we see the blocker unfinished, its worker finishes it and finds no dependency,
    # and only then do we commit. So a new row is `unchecked` until `cascades.go_on` has looked at
    # its blocker again.
    tx.many(_ADD, rows, unchecked=int(tx.concurrent))


def blockers(tx: Transaction, job: int) -> dict[int, bool]:
    """The jobs that this one waits for, and whether each must succeed."""
    return {blocker: bool(success) for blocker, success in sorted(tx.all(_BLOCKERS, job=job))}


def end(tx: Transaction, ended: Sequence[Dependency]) -> None:
    """Deletes dependencies, and frees the jobs that have no others."""
    if not ended:
        return
    ids = list({job for job, _, _ in ended})
    if tx.concurrent:
        # A caller may be replacing one of these jobs, with new blockers. Were we to wait for that
        # commit inside `_UNBLOCKED`, it would go on with its older snapshot, miss the new rows
        # and free the job. So we wait here, and look afterwards.
        job_rows.lock(tx, ids)
    tx.many(_END, ended)
    free(tx, ids)


def free(tx: Transaction, ids: Sequence[int]) -> None:
    """Frees those of the jobs that have no blockers, and no one ahead of them in a sequence."""
    rows, still_behind = [], []
    for row in job_rows.find(tx, _UNBLOCKED, ids=to_json(ids)):
        if row.sequence_hash is not None and (ahead := just_ahead(tx, row)):
            still_behind.append((row.id, ahead))
        else:
            rows.append(row)
    block_in_sequence(tx, still_behind)
    job_rows.requeue(tx, [row for row in rows if not row.is_workflow])
    job_rows.wake(tx, [row for row in rows if row.is_workflow])


def end_for_finished(tx: Transaction, ids: Collection[int]) -> None:
    """Ends the dependencies that need no success, on those of these that are gone or finished."""
    over, gather = tx.all(_ON_FINISHED, ids=to_json(list(ids))), int(Kind.GATHER)
    over += _gathers_of_held_jobs(tx, over)
    if gathered := Counter([each[0] for each in over if each[3] == gather]):
        _count_gathered(tx, gathered)
    end(tx, [each[:3] for each in over])


# Lines: a key's jobs, and a schedule's runs, that go one at a time.

_AHEAD_IN_LINE = Statement(
    select(dependencies.c.blocker).where(dependencies.c.job == p.job, _IN_LINE)
)
_PASS_ON = Statement(
    update(dependencies).where(dependencies.c.blocker == p.job, _IN_LINE).values(blocker=p.to)
)
_LEAVE_LINE = Statement(delete(dependencies).where(dependencies.c.job == p.job, _IN_LINE))


def rejoin_line(tx: Transaction, job: int, behind: int) -> None:
    """Gives a retried job a new place in its line, and takes away the one that it had."""
    tx.run(_LEAVE_LINE, job=job)
    block(tx, job, (), behind)


def leave_line(tx: Transaction, leaving: Iterable[Row]) -> None:
    """Has the runs behind these wait for the runs ahead, so that they still go one at a time."""
    for row in sorted(leaving, key=lambda row: row.id):  # From the front, so each row moves once.
        if row.stage in BLOCKED_STAGES and row.schedule is not None:
            for blocker in tx.column(_AHEAD_IN_LINE, job=row.id):
                tx.run(_PASS_ON, job=row.id, to=blocker)


# Sequences.
#
# A job is *in* its sequence while it is unfinished, dead or held. Each waits for the one just
# ahead. When that one ends, `free` looks whether another job is still ahead, as there is if the one
# that left was in the middle.

# It outranks a place in line behind the same job, which ends no later.
_ADD_IN_SEQUENCE = InsertRows(
    dependencies.name,
    ["job", "blocker"],
    "ON CONFLICT (job, blocker, needs_success) "
    "DO UPDATE SET kind = excluded.kind, unchecked = excluded.unchecked",
    needs_success="0",
    kind=str(Kind.SEQUENCE.value),
    unchecked="$unchecked",
)
_LEAVE_SEQUENCE = Statement(delete(dependencies).where(dependencies.c.job == p.job, _IN_SEQUENCE))
_BEHIND_IN_SEQUENCE = Statement(select(*_KEY).where(dependencies.c.blocker == p.job, _IN_SEQUENCE))
_ORDER = (jobs.c.place, jobs.c.id)
_BACKWARDS = [column.desc() for column in _ORDER]
_members = select(jobs.c.id, jobs.c.place).where(IN_SEQUENCE, jobs.c.sequence_hash == p.hash)
_ahead = _members.where(tuple_(*_ORDER) < tuple_(p.place, p.id))
_LAST = Statement(_members.order_by(*_BACKWARDS).limit(1))
_JUST_AHEAD = Statement(_ahead.order_by(*_BACKWARDS).limit(1))
_FRONT = Statement(_ahead.order_by(*_ORDER).limit(p.limit))


def block_in_sequence(tx: Transaction, pairs: Sequence[tuple[int, int]]) -> None:
    """Makes the first job of each pair wait for the second. See `block` on `unchecked`."""
    tx.many(_ADD_IN_SEQUENCE, pairs, unchecked=int(tx.concurrent))


def leave_sequence(tx: Transaction, job: int) -> None:
    """Call once the job has another place, or none. Those behind it find who is ahead now."""
    tx.run(_LEAVE_SEQUENCE, job=job)
    end(tx, tx.all(_BEHIND_IN_SEQUENCE, job=job))


def back_of_sequence(tx: Transaction, sequence_hash: int) -> tuple[int, int | None]:
    """The next free place, and the job ahead of it. Call `enqueue.lock_keys` first."""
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


# Gathers. While a job is in one, its `progress` counts the jobs that have finished.

# An event has the job's arguments, which tend to grow with the gather. So there are this many at
# most, or their cost would grow with its square.
_MOST_EVENTS = 200

_GATHER = Statement(
    insert(dependencies).from_select(
        [*_KEY.keys(), "kind"],
        select(p.job, jobs.c.id, literal(0), literal(int(Kind.GATHER))).where(
            among(jobs.c.id), unindexed(jobs.c.stage) < Stage.DEAD
        ),
    ),
    tail="ON CONFLICT (job, blocker, needs_success) DO UPDATE SET kind = excluded.kind",
)
_STOP_GATHERING = Statement(delete(dependencies).where(among(dependencies.c.job), _GATHERS))
_DEAD = Statement(select(jobs.c.id).where(among(jobs.c.id), unindexed(jobs.c.stage) == Stage.DEAD))
_GATHERING_THESE = Statement(
    select(*_KEY).where(dependencies.c.job == p.job, among(dependencies.c.blocker), _GATHERS)
)
_SET_PROGRESS = Statement(update(jobs).where(jobs.c.id == p.id).values(progress=p.progress))
_GATHERING = Statement(select(jobs.c.id, jobs.c.progress).where(among(jobs.c.id), IS_BLOCKED))


def _held_behind() -> Statement:
    holds = (dependencies.c.needs_success == 1) | _IN_SEQUENCE
    held = (
        select(dependencies.c.job)
        .where(dependencies.c.blocker == p.dead, holds)
        .cte("held", recursive=True)
    )
    held = held.union(select(dependencies.c.job).where(dependencies.c.blocker == held.c.job, holds))
    return Statement(select(held.c.job))


_HELD_BEHIND = _held_behind()
_HOLDING_OTHERS = Statement(
    select(dependencies.c.blocker).where(among(dependencies.c.blocker), ~_GATHERS).distinct()
)


def gather(tx: Transaction, job: int, ids: Sequence[int]) -> bool:
    """Makes a job wait for those of these that are unfinished. Returns whether there are any."""
    # On PostgreSQL: we see a job unfinished, while another worker's turn finishes it and finds no
    # dependency. So the two turns may not overlap.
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


def _gathers_of_held_jobs(tx: Transaction, over: list[Any]) -> list[Any]:
    """A gather also stops waiting for the jobs that are held behind one of its dead ones."""
    dead_by_gatherer = defaultdict(list)
    for job, blocker, _, kind, stage in over:
        if kind == Kind.GATHER and stage == Stage.DEAD:
            dead_by_gatherer[job].append(blocker)
    found: set[Dependency] = set()
    for job, dead in dead_by_gatherer.items():
        if held := held_behind_dead(tx, dead):
            found.update(map(tuple, tx.all(_GATHERING_THESE, job=job, ids=to_json(list(held)))))
    return [(*key, Kind.GATHER) for key in found - {tuple(each[:3]) for each in over}]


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
