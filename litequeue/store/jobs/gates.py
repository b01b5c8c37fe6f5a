"""All waiting for other jobs. A waiting job leaves the ready index, so it costs no one anything.

A job is *blocked* at the gate of another job (`after`, a follow-up, a catch-up run, a sequence,
a `gather`), or *parked* at the gate of a full `limit_key`. Every transition that can free a gate
ends in `release`. The first kind is kept in `waits.py`, and the second here.
"""

from collections.abc import Callable, Collection, Iterable

from sqlalchemy import delete, exists, func, insert, select, update

from litequeue.model import clock
from litequeue.model.jobs.limits import Room
from litequeue.model.jobs.options import Lane
from litequeue.model.jobs.transitions import Claim, Stage, cancellation
from litequeue.model.values import ErrorInfo
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, locked, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import cascade, chunks, job_rows, waits
from litequeue.store.jobs.job_rows import SIZED_ROW, Row
from litequeue.store.lanes import NAMES, UNPAUSED
from litequeue.store.schema.tables import PARKED, gates, jobs, lanes
from litequeue.store.workflows import family, suspend

#: The most jobs that one turn parks at, or lets through, a gate.
CHUNK = 2000

_THIS_GATE = (gates.c.limit_key == p.key, gates.c.lane == p.lane)
_SET_GATE = Statement(
    insert(gates).values(limit_key=p.key, lane=p.lane, opens_at=p.at),
    tail="ON CONFLICT (limit_key, lane) DO UPDATE SET opens_at = excluded.opens_at",
)
_DROP_GATE = Statement(delete(gates).where(*_THIS_GATE))
_NUDGE = Statement(update(gates).where(gates.c.limit_key == p.key).values(opens_at=0))
_NUDGE_THEIRS = Statement(
    update(gates)
    .where(gates.c.limit_key.in_(select(jobs.c.limit_key).where(among(jobs.c.id))))
    .values(opens_at=0)
)
_NEXT_KEYS = Statement(
    select(gates.c.limit_key)
    .where(gates.c.limit_key > p.after)
    .order_by(gates.c.limit_key)
    .limit(p.limit)
)
_NUDGE_RANGE = Statement(
    update(gates).where(gates.c.limit_key > p.after, gates.c.limit_key <= p.last).values(opens_at=0)
)
_OF_LANE = gates.c.lane == lanes.c.id
_closed = (
    select(lanes.c.id, select(func.min(gates.c.opens_at)).where(_OF_LANE).scalar_subquery(), *NAMES)
    .where(lanes.c.keyed == 1, exists().where(_OF_LANE), UNPAUSED)
    # A parked job is replaced, which takes it away and leaves its gate. A drain must not wait for
    # that gate. See test_a_drain_does_not_wait_at_a_gate_whose_job_was_replaced.
    .where(
        exists().where(PARKED, jobs.c.lane == lanes.c.id)
        | exists().where(_OF_LANE, gates.c.opens_at == 0)
    )
)
_CLOSED, _ONE_CLOSED = Statement(_closed), Statement(_closed.limit(1))
_NEXT_OPENING = Statement(select(func.min(gates.c.opens_at)))
_OPENING = Statement(
    select(gates.c.limit_key)
    .where(gates.c.lane == p.lane, gates.c.opens_at <= p.now)
    .order_by(gates.c.opens_at)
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


def release(tx: Transaction, ids: Collection[int], limit_keys: Iterable[str | None] = ()) -> None:
    """Opens what these jobs kept shut. Call it once they have finished or been let go."""
    for key in set(limit_keys):
        if key is not None:
            tx.serialize()
            tx.run(_NUDGE, key=key)
            tx.wake_workers = True
    cascade.begin(tx, ids)


def recheck(tx: Transaction) -> bool:
    """Does a chunk of the releasing that other transactions missed or put off.

    Returns whether it got anywhere, in which case there may be more.
    """
    tx.serialize()
    if cancel_descendants(tx) or cascade.go_on(tx) or suspend.check_messages(tx):
        return True
    if blockers := waits.check_some(tx, chunks.MOST_ROWS):
        cascade.begin(tx, blockers, wait=False)
        tx.wake_workers = True
    return bool(blockers)


def step_out(tx: Transaction, rows: Collection[Row]) -> None:
    """Takes jobs away from their gates, before they are cancelled or deleted."""
    if parked := [row for row in rows if row.stage == Stage.PARKED]:
        # These may be the last at their gate, and a drain waits for as long as a gate is there.
        # So the next turn is to look at it, and drop it if no one is left.
        tx.run(_NUDGE_THEIRS, ids=job_rows.ids_of(parked))
        tx.wake_workers = True
    waits.close_ranks(tx, rows)


def cancel(tx: Transaction, rows: Collection[Row], reason: ErrorInfo) -> None:
    """Cancels waiting jobs, and those that were to run after them. See `finish_cancelling`."""
    step_out(tx, rows)
    family.note_cancel(tx, rows)
    job_rows.cancel_each(tx, dict.fromkeys(rows, reason))
    release(tx, [row.id for row in rows])


def cancel_unfinished(tx: Transaction, rows: Collection[Row], reason: ErrorInfo) -> None:
    """`cancel`, for jobs that may be running. Those are only asked to stop."""
    family.ask_to_cancel(tx, [row for row in rows if row.stage == Stage.RUNNING])
    cancel(tx, [row for row in rows if row.stage != Stage.RUNNING], reason)


def cancel_descendants(tx: Transaction) -> bool:
    """Does a chunk of what `family.note_cancel` has noted. Returns whether it got anywhere."""
    budget, moved, parent = chunks.Budget(), False, 0
    # A child is newer than its parent, so going by id also meets the notes that this adds.
    while not budget.spent and (taken := family.take_children(tx, budget, parent)):
        parent, children, done = taken
        reason = cancellation(f"Its parent, job {parent}, was cancelled, deleted or restarted.")
        cancel_unfinished(tx, [row for row in children if row.stage < Stage.DEAD], reason)
        moved |= done or bool(children)
    return moved


def finish_cancelling(db: Database) -> None:
    """Cancels the dependents and descendants that did not fit in a cancel's own transaction.

    A worker would do so too, but there may be none. It also finishes for any earlier caller who
    was killed halfway.
    """

    def chunk(tx: Transaction) -> bool:
        return cancel_descendants(tx) or cascade.go_on(tx, cascade.Fate.CANCELLED)

    if db.read(lambda tx: family.is_cancelling(tx) or cascade.is_cancelling(tx)):
        chunks.write_all(lambda: db.write(chunk))


def park(tx: Transaction, claims: Collection[Claim], opens_at: int | None) -> None:
    """Parks ready jobs of one `limit_key`, until `opens_at` or until one of its jobs ends."""
    rows = [Row(c.id, c.lane_id, Stage.READY, c.due_at, None, None, None) for c in claims]
    job_rows.move(tx, rows, Stage.PARKED)
    for lane, key in {(claim.lane_id, claim.limit_key) for claim in claims}:
        tx.run(_SET_GATE, key=key, lane=lane, at=opens_at)


def closed(tx: Transaction, wanted: Callable[[Lane], bool]) -> list[tuple[int, int | None, Lane]]:
    """The unpaused lanes with parked jobs, each with the time at which its first gate opens.

    While no gate at all is due, one lane stands for the rest, with the earliest time of any.
    """
    if (one := tx.first(_ONE_CLOSED)) is None:
        return []
    (opens_at,) = tx.first(_NEXT_OPENING)
    if wanted(lane := Lane(*one[2:])) and (opens_at is None or opens_at > tx.now):
        return [(one[0], opens_at, lane)]
    found = [(row[0], row[1], Lane(*row[2:])) for row in tx.all(_CLOSED)]
    return [each for each in found if wanted(each[2])]


def opening(tx: Transaction, lane: int, limit: int) -> list[str]:
    """The keys of a lane whose gates are due to be looked at."""
    tx.serialize()
    return tx.column(_OPENING, lane=lane, now=tx.now, limit=limit)


def unpark(tx: Transaction, lane: int, key: str, room: Room) -> None:
    """Makes as many of the best waiters ready as there is room for."""
    count = min(room.count, CHUNK)
    rows, left_out = job_rows.take(tx, _BEST_PARKED, count, lane=lane, key=key)
    job_rows.move(tx, rows, Stage.READY)
    # A caller replaces a parked job, we skip its locked row, and the caller rolls back. The job is
    # then still parked, so its gate must stay.
    # See test_a_parked_job_in_a_callers_transaction_does_not_stop_the_worker.
    if not left_out and not (tx.concurrent and tx.first(_FIRST_PARKED, lane=lane, key=key)):
        tx.run(_DROP_GATE, key=key, lane=lane)
        return
    opens_at = room.grows_at
    if count:
        # We let jobs through, and someone cancels them before they start. No attempt then ends to
        # open this gate again, so it opens by itself: at once, if there is room left.
        soon = tx.now + (0 if left_out and len(rows) < room.count else clock.SECOND)
        opens_at = min(soon, opens_at or soon)
    tx.run(_SET_GATE, key=key, lane=lane, at=opens_at)


def parked_before(tx: Transaction, job: Claim) -> bool:
    """Whether a better job is parked at this one's gate."""
    first = tx.first(_FIRST_PARKED, lane=job.lane_id, key=job.limit_key)
    return first is not None and tuple(first) < (job.rank, job.due_at, job.id)


def nudge_next(tx: Transaction, after: str) -> str | None:
    """Has a chunk of the gates looked at again, as the code that sets the limits may have changed.

    Start with `after=""`. It returns the key to go on after, or None at the end.
    """
    tx.serialize()
    if keys := tx.column(_NEXT_KEYS, after=after, limit=chunks.MOST_ROWS):
        tx.run(_NUDGE_RANGE, after=after, last=keys[-1])
    return keys[-1] if len(keys) == chunks.MOST_ROWS else None
