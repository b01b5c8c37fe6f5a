"""The transitions that steer an unfinished job and keep its work: pause, resume and update."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import msgspec
from sqlalchemy import case, func, select, update

from litequeue.model.errors import InvalidValue
from litequeue.model.jobs import Stage
from litequeue.model.options import Changes, Lane, merge_meta
from litequeue.store import bookmarks, bulk, cascades, inserts, job_rows, limits
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, given, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import ROW, Row
from litequeue.store.lanes import NAMES
from litequeue.store.queries.search import Search
from litequeue.store.schema.tables import Work, jobs, lanes

# Pause and resume. `work` says which.

_THESE = Statement(ROW.where(among(jobs.c.id)))
_PAGE = 10_000


#: Runs first in the transaction that acts, and may refuse by raising.
Guard = Callable[[Transaction], None]


def pause_job(db: Database, job_id: int, guard: Guard | None = None) -> bool:
    return _on_job(db, Work.PAUSE, job_id, guard)


def resume_job(db: Database, job_id: int, guard: Guard | None = None) -> bool:
    return _on_job(db, Work.RESUME, job_id, guard)


def pause_matches(db: Database, search: Search, ids: list[int]) -> int:
    return _on_matches(db, Work.PAUSE, search, ids)


def resume_matches(db: Database, search: Search, ids: list[int]) -> int:
    return _on_matches(db, Work.RESUME, search, ids)


def pausable(db: Database, ids: list[int]) -> list[int]:
    return sorted(_those(db, ids, job_rows.can_be_paused))


def resumable(db: Database, ids: list[int]) -> list[int]:
    return sorted(_those(db, ids, job_rows.can_be_resumed))


def _on_job(db: Database, work: Work, job_id: int, guard: Guard | None) -> bool:
    def write(tx: Transaction) -> int:
        if guard:
            guard(tx)
        changed = _change(work, tx, [job_rows.lock_one(tx, job_id)])
        # The first descendants at once, so that none starts meanwhile.
        return changed + cascades.go_on_with_pauses(tx, work, wait=False)[1]

    _reach_descendants(db)
    return db.write(write) + _reach_descendants(db) > 0


def _on_matches(db: Database, work: Work, search: Search, ids: list[int]) -> int:
    """Parents first, so that it is their pause which reaches their children, as a resume needs."""
    _reach_descendants(db)
    first, *later = bulk.workflows_first(db, ids)
    # These may be changed with their parents before we come to them, and they still count.
    can_change = job_rows.can_be_paused if work is Work.PAUSE else job_rows.can_be_resumed
    children = _those(db, [job for each in later for job in search.matching(each)], can_change)
    counts = []
    for each in (first, *later):
        counts.append(
            bulk.act_on_matches(db, search, each, partial(_change, work), newest_first=False)
        )
        _reach_descendants(db)
    paused = work is Work.PAUSE
    return counts[0] + len(_those(db, children, lambda row: (row.paused_by is not None) == paused))


def _those(db: Database, ids: list[int], test: Callable[[Row], bool]) -> list[int]:
    pages = (to_json(ids[start : start + _PAGE]) for start in range(0, len(ids), _PAGE))
    found = (db.read(partial(_rows, page)) for page in pages)
    return [row.id for rows in found for row in rows if test(row)]


def _rows(ids: str, tx: Transaction) -> list[Row]:
    return job_rows.find(tx, _THESE, ids=ids)


def _change(work: Work, tx: Transaction, rows: list[Row]) -> int:
    """Pauses or resumes locked jobs, bookmarks their descendants, and counts the former."""
    # Someone has just begun to pause a large family, and we resume it. If both went on side by
    # side, ours could overtake theirs, which would then pause the rest for good.
    opposite = Work.RESUME if work is Work.PAUSE else Work.PAUSE
    if any(row.is_workflow for row in rows) and bookmarks.last(tx, opposite):
        while cascades.go_on_with_pauses(tx, opposite, wait=True)[0]:
            pass
        rows = job_rows.lock(tx, [row.id for row in rows])
    if work is Work.PAUSE:
        paused = cascades.pause(tx, rows)
        cascades.bookmark_pauses(tx, work, paused)
        return len(paused)
    # Also for a job that has finished in spite of its pause, as its children are still paused.
    cascades.bookmark_pauses(tx, work, rows)
    resumed = [row for row in rows if job_rows.can_be_resumed(row)]
    job_rows.resume(tx, resumed)
    return len(resumed)


def _reach_descendants(db: Database) -> int:
    """Does what did not fit in one transaction, also for a caller who was killed halfway.

    A worker would do so too, but there may be none. Returns how many jobs it changed.
    """
    total = 0

    def write_chunk(work: Work) -> bool:
        nonlocal total
        if not db.read(lambda tx: bookmarks.last(tx, work)):
            return False
        moved, changed = db.write(lambda tx: cascades.go_on_with_pauses(tx, work, wait=False))
        total += changed
        return moved

    for work in (Work.PAUSE, Work.RESUME):
        job_rows.write_all(db, partial(write_chunk, work))
    return total


# Update.

_DETAILS = Statement(select(*jobs.c["id", "wait_kind", "meta"]).where(among(jobs.c.id)))
_LANE = Statement(select(*NAMES).where(lanes.c.id == p.id))
_of_these = update(jobs).where(among(jobs.c.id))
_SET_RANK = Statement(_of_these.values(rank=p.rank))
_SET_LANE = Statement(_of_these.values(lane=p.lane))
_SET_DUE = Statement(
    _of_these.values(due_at=p.at, expires_at=jobs.c.expires_at - jobs.c.due_at + p.at).values(
        # A schedule's run must not lose its slot.
        first_due_at=func.coalesce(
            jobs.c.first_due_at, case((jobs.c.schedule.is_not(None), jobs.c.due_at))
        )
    )
)
# This column tells `listing` that a job's claim no longer has all that there is to say of it.
_OUTDATE_CLAIM = Statement(
    _of_these.values(first_due_at=func.coalesce(jobs.c.first_due_at, jobs.c.due_at))
)
_id, _meta = given(2).c
_SET_META = Statement(
    update(jobs).where(jobs.c.id == _id).values(meta=_meta), row=jobs.c["id", "meta"]
)


def update_job(db: Database, job_id: int, changes: Changes, guard: Guard | None = None) -> bool:
    """Returns False if the job has finished."""

    def write(tx: Transaction) -> bool:
        if guard:
            guard(tx)
        if Stage((row := job_rows.lock_one(tx, job_id)).stage).finished:
            return False
        for refusal in _update(tx, [row], changes):
            raise refusal
        return True

    return db.write(write)


def update_matches(db: Database, search: Search, ids: list[int], changes: Changes) -> int:
    def update_chunk(tx: Transaction, rows: list[Row]) -> int:
        return len(rows) - len(_update(tx, rows, changes))

    return bulk.act_on_matches(db, search, ids, update_chunk, newest_first=False)


def _update(tx: Transaction, rows: list[Row], changes: Changes) -> list[InvalidValue]:
    """Changes locked, unfinished jobs. Returns the refusal of each that it left as it was."""
    by_id, refusals, metas = {row.id: row for row in rows}, [], []
    for job, wait_kind, meta in tx.all(_DETAILS, ids=job_rows.ids_of(rows)):
        try:
            if changes.moves:
                _refuse_to_move(by_id[job], wait_kind)
            if changes.meta is not None:
                metas.append((job, merge_meta(meta, changes.meta)))
        except InvalidValue as refusal:
            refusals.append(refusal)
            del by_id[job]
    rows = list(by_id.values())
    tx.many(_SET_META, metas)
    if changes.priority is not None:
        tx.run(_SET_RANK, ids=job_rows.ids_of(rows), rank=-changes.priority)
    if running := [row for row in rows if row.stage == Stage.RUNNING]:
        tx.run(_OUTDATE_CLAIM, ids=job_rows.ids_of(running))
    if changes.moves:
        _move(tx, rows, changes)
    tx.wake_workers = True
    return refusals


def _refuse_to_move(row: Row, wait_kind: str | None) -> None:
    if row.holder is not None:
        raise InvalidValue(
            f"Job {row.id} is running, so its at and queue cannot change. Pause it, and update it "
            "once it has stopped."
        )
    if wait_kind is not None:
        raise InvalidValue(
            f"Job {row.id} is at a wait ({wait_kind}), so its at and queue cannot change. Its "
            "priority and meta can, and a pause keeps it from going on."
        )


def _move(tx: Transaction, rows: list[Row], changes: Changes) -> None:
    limits.leave_parking(tx, rows)
    if changes.at is not None:
        tx.run(_SET_DUE, ids=job_rows.ids_of(rows), at=changes.at)
    if changes.queue is not None:
        _change_queue(tx, rows, changes.queue)
    in_line = (Stage.READY, Stage.SCHEDULED, Stage.PARKED)
    job_rows.requeue(tx, job_rows.lock(tx, [row.id for row in rows if row.stage in in_line]))


def _change_queue(tx: Transaction, rows: list[Row], queue: str) -> None:
    by_lane = defaultdict(list)
    for row in rows:
        by_lane[row.lane].append(row)
    for old, moving in by_lane.items():
        lane = msgspec.structs.replace(Lane(*tx.first(_LANE, id=old)), queue=queue)
        new = inserts.lane_id(tx, lane)
        tx.run(_SET_LANE, ids=job_rows.ids_of(moving), lane=new)
        for row in moving:
            tx.count(old, row.stage, None)
            tx.count(new, None, row.stage)
