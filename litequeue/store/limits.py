"""Stores limits and holds, keeps jobs to them, and parks the jobs of a full `limit_key`.

Each change to a limit raises one revision, by which workers know to read the limits again.

A parked job is out of the ready index, so it costs the jobs of other keys nothing. Its key has a
row in `parked_keys`, which says when a turn is to look for room again. Whatever may make room
sooner calls `check_soon` in its own transaction.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import delete, exists, func, insert, select, update

from litequeue.model import checks, clock
from litequeue.model.jobs import Claim, Stage
from litequeue.model.limits import NO_CAPS, Caps, Limits, Room, StoredLimit
from litequeue.model.options import Lane
from litequeue.store import job_rows
from litequeue.store.engine.sql import Statement, among, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import SIZED_ROW, Row
from litequeue.store.lanes import NAMES, UNPAUSED
from litequeue.store.schema.tables import (
    HELD,
    PARKED,
    READY,
    holds,
    jobs,
    lanes,
    limits,
    meta,
    parked_keys,
    starts,
    tasks,
)

# A turn claims a job and counts its start, but a thread starts it only later. Counted from the
# claim, the window would end early. So it counts from this much later, until `confirm_start`.
_PROVISIONAL = clock.SECOND

_TASK_OF_JOB = select(lanes.c.task).where(lanes.c.id == jobs.c.lane).scalar_subquery()
_HELD_TASKS = Statement(
    select(_TASK_OF_JOB).where(HELD, func.coalesce(jobs.c.limit_key, "") == p.key)
)
_GROUP = (starts.c.task == p.task, starts.c.limit_key == p.key)
_FORGET = Statement(delete(starts).where(*_GROUP, starts.c.at <= p.before))
_PULL_BACK = Statement(update(starts).where(*_GROUP, starts.c.at > p.latest).values(at=p.latest))
_RECENT = Statement(select(func.count(), func.min(starts.c.at)).where(*_GROUP))
_START = Statement(
    insert(starts)
    .values(job=p.job, token=p.token, task=p.task, limit_key=p.key)
    .values(at=p.at, kept_until=p.kept_until)
)
_THIS_START = (starts.c.job == p.job, starts.c.token == p.token)
_CONFIRM = Statement(update(starts).where(*_THIS_START).values(at=p.at))
_TAKE_BACK = Statement(delete(starts).where(*_THIS_START))


def _indexed(key: str | None) -> str:
    """The longest key, beside the longest task name, would not fit in a PostgreSQL index."""
    encoded = (key or "").encode()
    return hashlib.sha256(encoded).hexdigest() if len(encoded) > 1000 else key or ""


def room(tx: Transaction, limits: Limits | None, key: str | None) -> Room:
    """How many jobs under a limit, or under one of its keys, may start now."""
    count = checks.INT32
    if limits is None:
        return Room(count)
    tx.serialize()
    if until := held_until(tx, limits.name, key):
        return Room(0, until)
    if limits.concurrency is not None:
        held = sum(task in limits.tasks for task in tx.column(_HELD_TASKS, key=key or ""))
        count = max(limits.concurrency - held, 0)
    if limits.rate is None or count == 0:
        return Room(count)
    group = {"task": limits.name, "key": _indexed(key)}
    tx.run(_FORGET, before=tx.now - limits.rate.window, **group)
    # After the clock is set back, starts in the future would hold the limit shut.
    tx.run(_PULL_BACK, latest=tx.now + _PROVISIONAL, **group)
    recent, oldest = tx.first(_RECENT, **group)
    grows_at = (oldest or tx.now) + limits.rate.window
    return Room(max(min(count, limits.rate.count - recent), 0), grows_at)


def record_start(tx: Transaction, limits: Limits, claim: Claim) -> None:
    tx.require_sync()  # Or after a power cut, the rate would allow this start a second time.
    window = limits.rate.window if limits.rate else 0
    tx.run(
        _START,
        job=claim.id,
        token=claim.token,
        task=limits.name,
        key=_indexed(claim.limit_key),
        at=tx.now + _PROVISIONAL,
        kept_until=tx.now + window if window > clock.DAY else None,
    )


def confirm_start(tx: Transaction, claim: Claim, at: int | None) -> None:
    """None says that the job was handed back, and so has used up no start."""
    tx.run(_TAKE_BACK if at is None else _CONFIRM, job=claim.id, token=claim.token, at=at)
    check_soon(tx, [claim.limit_key])
    tx.wake_workers = True


def announce_room(tx: Transaction) -> None:
    """Tells other workers that a limited job has left room. With one writer, any commit does."""
    tx.wake_workers |= tx.concurrent


# What is stored about each limit.

# A limit that has been held may soon be again. For this long, no job of it is claimed ahead.
_HOLD_REMEMBERED = clock.DAY

_LIMITS = Statement(
    select(*limits.c["name", "concurrency", "rate_limit", "override", "held_until"])
)
_MEMBERS = Statement(
    select(tasks.c.name, func.coalesce(tasks.c.limit_name, tasks.c.name)).where(
        tasks.c.limit_name.is_not(None)
        | tasks.c.name.in_(select(limits.c.name))
        | tasks.c.name.in_(select(tasks.alias("others").c.limit_name))
    )
)
_RUNNING = Statement(select(_TASK_OF_JOB).where(HELD))
_NEXT_REVISION = Statement(
    insert(meta).values(name="limits", value=1),
    tail="ON CONFLICT (name) DO UPDATE SET value = litequeue_meta.value + 1",
)
_DECLARE = Statement(
    insert(limits).values(name=p.name, concurrency=p.concurrency, rate_limit=p.rate_limit),
    tail="ON CONFLICT (name) DO UPDATE "
    "SET concurrency = excluded.concurrency, rate_limit = excluded.rate_limit",
)
_OVERRIDE = Statement(
    insert(limits).values(name=p.name, override=p.override),
    tail="ON CONFLICT (name) DO UPDATE SET override = excluded.override",
)
_HOLD = Statement(
    insert(holds).values(name=p.name, limit_key=p.key, until=p.until),
    tail="ON CONFLICT (name, limit_key) DO UPDATE SET until = excluded.until "
    "WHERE litequeue_holds.until < excluded.until",
)
_NOTE_HOLD = Statement(
    insert(limits).values(name=p.name, held_until=p.until),
    tail="ON CONFLICT (name) DO UPDATE SET held_until = excluded.held_until "
    "WHERE litequeue_limits.held_until < excluded.held_until",
)
_NOTE_RELEASE = Statement(
    update(limits)
    .where(limits.c.name == p.name, limits.c.held_until > p.now)
    .values(held_until=p.now)
)
_HELD_UNTIL = Statement(
    select(holds.c.until).where(
        holds.c.name == p.name, holds.c.limit_key == p.key, holds.c.until > p.now
    )
)
_HOLDS = Statement(
    select(holds.c.limit_key, holds.c.until)
    .where(holds.c.name == p.name, holds.c.until > p.now)
    .order_by(holds.c.limit_key)
    .limit(p.limit)
)
_KEY_OF = Statement(select(jobs.c.limit_key).where(jobs.c.id == p.job))
_waits_in_lane = exists().where(
    lanes.c.namespace == p.namespace,
    lanes.c.queue == p.queue,
    lanes.c.task == p.task,
    (
        (holds.c.limit_key == "")
        & (lanes.c.keyed == 0)
        & exists().where(READY, jobs.c.lane == lanes.c.id).correlate(lanes)
    )
    | exists()
    .where(parked_keys.c.lane == lanes.c.id, parked_keys.c.limit_key == holds.c.limit_key)
    .correlate(lanes, holds),
)
_LANE_HELD_UNTIL = Statement(
    select(func.max(holds.c.until)).where(
        holds.c.name == p.name, holds.c.until > p.now, _waits_in_lane
    )
)
_RELEASE = Statement(delete(holds).where(holds.c.name == p.name))
_CHECK_ALL_SOON = Statement(update(parked_keys).values(check_at=0))


def stored(tx: Transaction) -> dict[str, StoredLimit]:
    """The limits that have been declared, shared, changed or held, by name."""
    under: dict[str, set[str]] = {}
    for task, name in tx.all(_MEMBERS):
        under.setdefault(name, set()).add(task)
    found = {name: StoredLimit(tasks=frozenset(names)) for name, names in under.items()}
    for name, concurrency, rate_limit, override, until in tx.all(_LIMITS):
        found[name] = StoredLimit(
            Caps(concurrency, rate_limit),
            json.loads(override or "{}"),
            frozenset(under.get(name, ())),
            until if until > tx.now - _HOLD_REMEMBERED else None,
        )
    return found


def running(tx: Transaction) -> Counter[str]:
    """How many jobs of each task count toward its limit."""
    return Counter(tx.column(_RUNNING))


def note_change(tx: Transaction) -> None:
    tx.serialize()
    tx.run(_NEXT_REVISION)
    tx.wake_workers = True


def declare(tx: Transaction, declared: Mapping[str, Caps]) -> None:
    """Stores what a worker's code says, for those who lack that code."""
    known = {name: Caps(concurrency, rate) for name, concurrency, rate, *_ in tx.all(_LIMITS)}
    for name, caps in declared.items():
        if caps != known.get(name, NO_CAPS):
            note_change(tx)
            tx.run(_DECLARE, name=name, concurrency=caps.concurrency, rate_limit=caps.rate_limit)


def override(tx: Transaction, name: str, options: Mapping[str, Any]) -> None:
    """Has these options, and no others, win over the code."""
    note_change(tx)
    tx.run(_OVERRIDE, name=name, override=to_json(options) if options else None)


def hold(tx: Transaction, name: str, key: str | None, until: int) -> None:
    """A hold that lasts longer stays as it is."""
    note_change(tx)
    tx.run(_HOLD, name=name, key=_indexed(key), until=until)
    tx.run(_NOTE_HOLD, name=name, until=until)


def held_until(tx: Transaction, name: str, key: str | None) -> int | None:
    return next(iter(tx.column(_HELD_UNTIL, name=name, key=_indexed(key), now=tx.now)), None)


def some_holds(tx: Transaction, name: str, most: int) -> dict[str, int]:
    """When each ends, by `limit_key`. Jobs without a key have the empty one."""
    return dict(tx.all(_HOLDS, name=name, now=tx.now, limit=most))


def lane_held_until(tx: Transaction, name: str, lane: Lane) -> int | None:
    """When the last hold ends that keeps back a job of this task and queue, keyed or not."""
    names = {"namespace": lane.namespace, "queue": lane.queue, "task": lane.task}
    return next(iter(tx.column(_LANE_HELD_UNTIL, name=name, now=tx.now, **names)))  # type: ignore[no-any-return]


def key_of(tx: Transaction, job_id: int) -> str | None:
    return next(iter(tx.column(_KEY_OF, job=job_id)), None)


def release(tx: Transaction, name: str) -> None:
    """Ends all the holds of a limit."""
    note_change(tx)
    tx.run(_NOTE_RELEASE, name=name, now=tx.now)
    if tx.run(_RELEASE, name=name):
        tx.run(_CHECK_ALL_SOON)


# Parking.

#: The most jobs that one turn parks, or unparks for one key.
MOST_PARKED_AT_ONCE = 2000

_THIS_KEY = (parked_keys.c.limit_key == p.key, parked_keys.c.lane == p.lane)
_SET_CHECK = Statement(
    insert(parked_keys).values(limit_key=p.key, lane=p.lane, check_at=p.at),
    tail="ON CONFLICT (limit_key, lane) DO UPDATE SET check_at = excluded.check_at",
)
_DROP_KEY = Statement(delete(parked_keys).where(*_THIS_KEY))
_CHECK_SOON = Statement(
    update(parked_keys).where(parked_keys.c.limit_key == p.key).values(check_at=0)
)
_CHECK_THEIRS_SOON = Statement(
    update(parked_keys)
    .where(parked_keys.c.limit_key.in_(select(jobs.c.limit_key).where(among(jobs.c.id))))
    .values(check_at=0)
)
_NEXT_KEYS = Statement(
    select(parked_keys.c.limit_key)
    .where(parked_keys.c.limit_key > p.after)
    .order_by(parked_keys.c.limit_key)
    .limit(p.limit)
)
_CHECK_RANGE_SOON = Statement(
    update(parked_keys)
    .where(parked_keys.c.limit_key > p.after, parked_keys.c.limit_key <= p.last)
    .values(check_at=0)
)
_OF_LANE = parked_keys.c.lane == lanes.c.id
_parked_lanes = (
    select(
        lanes.c.id,
        select(func.min(parked_keys.c.check_at)).where(_OF_LANE).scalar_subquery(),
        *NAMES,
    )
    .where(lanes.c.keyed == 1, exists().where(_OF_LANE), UNPAUSED)
    # A parked job is replaced, which takes it away and leaves its key's row. A drain must not wait
    # for that row.
    .where(
        exists().where(PARKED, jobs.c.lane == lanes.c.id)
        | exists().where(_OF_LANE, parked_keys.c.check_at == 0)
    )
)
_PARKED_LANES, _ONE_PARKED_LANE = Statement(_parked_lanes), Statement(_parked_lanes.limit(1))
_NEXT_CHECK = Statement(select(func.min(parked_keys.c.check_at)))
_DUE_KEYS = Statement(
    select(parked_keys.c.limit_key)
    .where(parked_keys.c.lane == p.lane, parked_keys.c.check_at <= p.now)
    .order_by(parked_keys.c.check_at)
    .limit(p.limit)
)
_BEST_PARKED = Statement(
    locked(SIZED_ROW, skip=True)
    .where(PARKED, jobs.c.lane == p.lane, jobs.c.limit_key == p.key)
    .order_by(jobs.c.rank, jobs.c.due_at, jobs.c.id)
    .limit(p.limit)
)
_FIRST_PARKED = Statement(
    select(jobs.c.rank, jobs.c.due_at, jobs.c.id)
    .where(PARKED, jobs.c.lane == p.lane, jobs.c.limit_key == p.key)
    .order_by(jobs.c.rank, jobs.c.due_at, jobs.c.id)
    .limit(1)
)


def check_soon(tx: Transaction, limit_keys: Iterable[str | None]) -> None:
    """Has the next turn look for room for these keys' parked jobs."""
    for key in set(limit_keys):
        if key is not None:
            tx.serialize()
            tx.run(_CHECK_SOON, key=key)
            tx.wake_workers = True


def leave_parking(tx: Transaction, rows: Collection[Row]) -> None:
    """Call it before waiting jobs are cancelled or deleted."""
    if parked := [row for row in rows if row.stage == Stage.PARKED]:
        # These may be the last of their key, and a drain waits for as long as a key has its row.
        # So the next turn is to check it, and drop it if no job is left.
        tx.run(_CHECK_THEIRS_SOON, ids=job_rows.ids_of(parked))
        tx.wake_workers = True


def park(tx: Transaction, claims: Collection[Claim], check_at: int | None) -> None:
    """Parks ready jobs of one `limit_key`, until `check_at` or until one of its jobs ends."""
    rows = [Row(c.id, c.lane_id, Stage.READY, c.due_at, None, None, None) for c in claims]
    job_rows.move(tx, rows, Stage.PARKED)
    for lane, key in {(claim.lane_id, claim.limit_key) for claim in claims}:
        tx.run(_SET_CHECK, key=key, lane=lane, at=check_at)


def parked_lanes(
    tx: Transaction, wanted: Callable[[Lane], bool]
) -> list[tuple[int, int | None, Lane]]:
    """The unpaused lanes with parked jobs, each with the time at which its first key is due.

    While no key at all is due, one lane stands for the rest, with the earliest time of any.
    """
    if (one := tx.first(_ONE_PARKED_LANE)) is None:
        return []
    (check_at,) = tx.first(_NEXT_CHECK)
    if wanted(lane := Lane(*one[2:])) and (check_at is None or check_at > tx.now):
        return [(one[0], check_at, lane)]
    found = [(row[0], row[1], Lane(*row[2:])) for row in tx.all(_PARKED_LANES)]
    return [each for each in found if wanted(each[2])]


def due_keys(tx: Transaction, lane: int, limit: int) -> list[str]:
    """The parked keys of a lane that are due to be checked."""
    tx.serialize()
    return tx.column(_DUE_KEYS, lane=lane, now=tx.now, limit=limit)


def unpark(tx: Transaction, lane: int, key: str, room: Room) -> None:
    """Makes as many of the best parked jobs ready as there is room for."""
    count = min(room.count, MOST_PARKED_AT_ONCE)
    rows, left_out = job_rows.take(tx, _BEST_PARKED, count, lane=lane, key=key)
    job_rows.move(tx, rows, Stage.READY)
    # A caller replaces a parked job, we skip its locked row, and the caller rolls back. The job is
    # then still parked, so its key's row must stay.
    if not left_out and not (tx.concurrent and tx.first(_FIRST_PARKED, lane=lane, key=key)):
        tx.run(_DROP_KEY, key=key, lane=lane)
        return
    check_at = room.grows_at
    if count:
        # We let jobs through, and someone cancels them before they start. No attempt then ends to
        # have this key checked again, so it falls due by itself: at once, if there is room left.
        soon = tx.now + (0 if left_out and len(rows) < room.count else clock.SECOND)
        check_at = min(soon, check_at or soon)
    tx.run(_SET_CHECK, key=key, lane=lane, at=check_at)


def parked_before(tx: Transaction, job: Claim) -> bool:
    """Whether a better job is parked under this one's key."""
    first = tx.first(_FIRST_PARKED, lane=job.lane_id, key=job.limit_key)
    return first is not None and tuple(first) < (job.rank, job.due_at, job.id)


def check_next_keys(tx: Transaction, after: str) -> str | None:
    """Has a chunk of all parked keys checked, as the code that sets the limits may have changed.

    Start with `after=""`. It returns the key to go on after, or None at the end.
    """
    tx.serialize()
    if keys := tx.column(_NEXT_KEYS, after=after, limit=job_rows.MOST_ROWS):
        tx.run(_CHECK_RANGE_SOON, after=after, last=keys[-1])
    return keys[-1] if len(keys) == job_rows.MOST_ROWS else None
