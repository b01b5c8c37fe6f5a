"""The transitions that someone asks for: cancel, retry and delete."""

from collections.abc import Callable, Collection, Container
from contextlib import suppress
from functools import partial

from sqlalchemy import case, func, select, update

from litequeue.model import text
from litequeue.model.errors import DuplicateJob, InvalidValue
from litequeue.model.jobs import BLOCKED_STAGES, Stage, cancellation
from litequeue.model.options import Scope
from litequeue.model.values import State
from litequeue.store import (
    bulk,
    cascades,
    dependencies,
    enqueue,
    job_rows,
    journal,
    messages,
    prune,
    schedules,
)
from litequeue.store.engine.database import Database, Work
from litequeue.store.engine.sql import Statement, among, locked, p, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import COSTED_ROW, ROW, Row
from litequeue.store.lanes import in_scope
from litequeue.store.queries import gather
from litequeue.store.queries.search import Search
from litequeue.store.queries.stats import INDEX_RANGES, IndexRange
from litequeue.store.schema import tables
from litequeue.store.schema.tables import jobs, lanes

# Cancel.

_STOPPED = (unindexed(jobs.c.stage) == Stage.CANCELLED) | (jobs.c.cancel_requested == 1)
_COUNT_STOPPED = Statement(select(func.count()).where(among(jobs.c.id), _STOPPED))


def cancel_job(db: Database, job_id: int) -> bool:
    """Returns False if the job had already finished."""
    cancelled = db.write(lambda tx: _cancel(tx, job_id))
    cascades.finish_cancelling(db)
    return cancelled


def cancel_key(db: Database, namespace: str, key: str) -> bool:
    """Returns whether any unfinished job had the key."""

    def cancel_all(tx: Transaction) -> list[bool]:
        # The follow-up goes first, so that its leader's end does not set it free.
        unfinished = enqueue.key_use(tx, namespace, key).unfinished
        return [_cancel(tx, row.id) for row, _ in reversed(unfinished)]

    cancelled = any(db.write(cancel_all))
    cascades.finish_cancelling(db)
    return cancelled


def cancel_matches(db: Database, search: Search, ids: list[int]) -> int:
    """Newest first, so that none is set free, or cancelled uncounted, by the one ahead of it."""
    first, *later = bulk.workflows_first(db, ids)
    # A worker may cancel these with their parents before we come to them, and they still count.
    needed = [job for each in later for job in search.matching(each)]
    cancelled = bulk.act_on_matches(db, search, first, _cancel_chunk, newest_first=True)
    for each in later:
        bulk.act_on_matches(db, search, each, _cancel_chunk, newest_first=True)
    cascades.finish_cancelling(db)
    if needed:
        cancelled += db.read(lambda tx: tx.first(_COUNT_STOPPED, ids=to_json(needed)))[0]
    return cancelled


def _cancel_chunk(tx: Transaction, rows: list[Row]) -> int:
    cascades.cancel_unfinished(tx, rows, cancellation())
    return len(rows)


def _cancel(tx: Transaction, job_id: int) -> bool:
    row = job_rows.lock_one(tx, job_id)
    if Stage(row.stage).finished:
        return False
    cascades.cancel_unfinished(tx, [row], cancellation())
    if row.is_workflow:
        cascades.cancel_descendants(tx)  # The first of them at once, so that none starts meanwhile.
    return True


# Retry: it revives a dead or cancelled job, or makes a waiting one due.

_NAMESPACE = Statement(select(lanes.c.namespace).where(lanes.c.id == p.id))
_MAKE_DUE = Statement(update(jobs).where(jobs.c.id == p.id).values(due_at=p.now))
_SEQUENCE = Statement(select(jobs.c.sequence).where(jobs.c.id == p.id))
_SET_PLACE = Statement(update(jobs).where(jobs.c.id == p.id).values(place=p.place))
_UNDO_CANCEL = Statement(
    update(jobs).where(jobs.c.id == p.id).values(cancel_requested=0, paused_by=None)
)
_REVIVE = Statement(
    update(jobs)
    .where(among(jobs.c.id))
    .values(stage=p.stage, due_at=p.now, finished_at=None, error=None)
    .values(failures=0, crashes=0, cancel_requested=0, retry_block=None)
    .values(paused_by=None, expires_in=None)
    # A run that was cancelled before it started must not lose its slot.
    .values(
        first_due_at=func.coalesce(
            jobs.c.first_due_at, case((jobs.c.due_at <= p.now, jobs.c.due_at))
        )
    )
)
_START_OVER = Statement(
    update(jobs)
    .where(jobs.c.id == p.id)
    .values(progress=None, wait_kind=None, wait_name=None, nonce=p.nonce)
)
_stage = unindexed(jobs.c.stage)
_failed_children = (
    ROW.add_columns(jobs.c.finished_at)
    .where(jobs.c.parent == p.parent, _stage != Stage.SUCCEEDED)
    .where((_stage >= Stage.DEAD) | (jobs.c.cancel_requested == 1))
    .order_by(jobs.c.id)
)
_FAILED_CHILDREN = Statement(_failed_children)
_LOCK_FAILED_CHILDREN = Statement(locked(_failed_children))
_ENDED_WORKFLOWS = Statement(
    ROW.where(among(jobs.c.id), _stage >= Stage.DEAD, jobs.c.is_workflow == 1)
)


def retry_job(
    db: Database,
    job_id: int,
    restart: bool,
    forget: Collection[str] = (),
    guard: Work[None] | None = None,
) -> None:
    """`guard` runs first in the same transaction, and may refuse by raising."""

    def work(tx: Transaction) -> None:
        if guard:
            guard(tx)
        _retry(tx, job_id, restart, forget)

    cascades.finish_cancelling(db)
    db.write(work)
    if restart:
        cascades.finish_cancelling(db)


def retry_dead(db: Database, scope: Scope) -> int:
    """Revives the dead jobs, but not those whose key another job has taken since."""
    dead = [each for each in INDEX_RANGES if each.state is State.DEAD]

    def retry_chunk(tx: Transaction, rows: list[Row]) -> int:
        return len(_retry_chunk(tx, rows) & {row.id for row in rows})

    return bulk.act_on(db, scope, dead, bulk.newest_id(db), retry_chunk)


def retry_matches(db: Database, search: Search, ids: list[int]) -> int:
    """Oldest first, so that a cancelled job is revived before those that run after it."""
    cascades.finish_cancelling(db)
    # A child that its parent took along no longer matches when its own chunk comes, but it counts.
    retried: set[int] = set()

    def retry_chunk(tx: Transaction, rows: list[Row]) -> int:
        retried.update(_retry_chunk(tx, rows))
        return 0

    bulk.act_on_matches(db, search, ids, retry_chunk, newest_first=False)
    return len(retried.intersection(ids))


def _retry_chunk(tx: Transaction, rows: list[Row]) -> set[int]:
    """Returns the jobs that it changed, and the descendants that they took along."""
    plain = [row for row in rows if _is_plain(row)]
    _reset(tx, plain, Stage.READY)
    retried = {row.id for row in plain}
    for row in rows:
        if row.id not in retried:
            with suppress(DuplicateJob, InvalidValue):  # These come before any change.
                retried.update(_retry(tx, row.id, restart=False))
    return retried


def _is_plain(row: Row) -> bool:
    # A dead job has run, so only a key or a schedule can give it anything to wait for.
    # It has kept its place in a sequence. One that has spawned may have children to take along.
    needs_more = row.key or row.schedule or row.is_workflow or row.retry_block
    return row.stage == Stage.DEAD and not needs_more


def _retry(tx: Transaction, job_id: int, restart: bool, forget: Collection[str] = ()) -> list[int]:
    """Returns the job if it changed, and the descendants that it took along."""
    row, retried = job_rows.lock_one(tx, job_id), [job_id]
    stage = Stage(row.stage)
    if stage in (Stage.RUNNING, Stage.SUCCEEDED):
        raise InvalidValue(
            f"Job {job_id} is {stage.state()}, and only a dead, cancelled or waiting job can be "
            "retried. Enqueue it again for another run."
        )
    if stage.paused:
        raise InvalidValue(f"Job {job_id} is paused, so it cannot be retried. Resume it.")
    if forget:
        _forget(tx, row, forget)
    elif not restart:
        _refuse_if_blocked(row)
    if stage.finished:
        _revive(tx, row)
        if not restart:
            retried += _revive_descendants(tx, row)
    elif messages.blocked(tx, [job_id]):
        messages.wake(tx, [row])
    elif row.due_at > tx.now:
        tx.run(_MAKE_DUE, id=job_id, now=tx.now)
        if stage is Stage.SCHEDULED:
            job_rows.move(tx, [row], Stage.READY)
    elif not (restart or forget):
        return []  # It is due already, and may wait for other jobs, which no retry can change.
    if restart:
        tx.run(_START_OVER, id=job_id, nonce=job_rows.new_nonce())
        journal.forget_all(tx, job_id)
        cascades.bookmark_children(tx, [row])
        cascades.cancel_descendants(tx)
    return retried


def _refuse_if_blocked(row: Row) -> None:
    if block := journal.retry_block_in(row.retry_block):
        raise InvalidValue(f"Job {row.id} cannot simply run again. {block.explain()}")


def _forget(tx: Transaction, row: Row, names: Collection[str]) -> None:
    keys = {key.name: key for key in journal.step_keys(tx, row.id)}
    block = journal.retry_block_in(row.retry_block)
    in_the_way = block.names if block else []
    for name in names:
        if name not in keys and name not in in_the_way:
            has = f"It has {text.some([*map(repr, keys)], 10)}" if keys else "It has none"
            raise InvalidValue(f"Job {row.id} has no step or spawn {name!r} to forget. {has}.")
    forgotten = {keys[name] for name in names if name in keys}
    if block and any(name in in_the_way for name in names):
        # Or the next attempt would get the same error, clean up once more, and die once more.
        forgotten.update(block.escaped)
    journal.forget(tx, row.id, forgotten)


def _revive_descendants(tx: Transaction, row: Row) -> list[int]:
    """In the parent's transaction, or it could run first and find them failed once more."""
    parents, revived = [row], []
    while parents:
        if not (parent := parents.pop()).is_workflow:
            continue
        failed = _children_to_retry(parent.id, _LOCK_FAILED_CHILDREN, tx)
        plain = [child for child in failed if _is_plain(child)]
        _reset(tx, plain, Stage.READY)
        revived += [child.id for child in plain]
        for child in (child for child in failed if not _is_plain(child)):
            with suppress(DuplicateJob, InvalidValue):  # It stays as it is, and a gather says so.
                _refuse_if_blocked(child)
                if child.stage == Stage.RUNNING:
                    # It has been told to stop, and will now count as interrupted and run again.
                    tx.run(_UNDO_CANCEL, id=child.id)
                else:
                    _revive(tx, child)
                parents.append(child)
                revived.append(child.id)
    return revived


def also_retried(db: Database, ids: list[int], forgetting: bool = False) -> list[int]:
    """The other jobs that `_revive_descendants` would take along with these, if keys allow it."""

    def workflows(page: list[int], tx: Transaction) -> list[Row]:
        return job_rows.find(tx, _ENDED_WORKFLOWS, ids=to_json(page))

    size = job_rows.MOST_ROWS
    pages = (ids[start : start + size] for start in range(0, len(ids), size))
    parents = [row for page in pages for row in db.read(partial(workflows, page))]
    chosen, found = set(ids), []
    while parents:
        if (parent := parents.pop()).is_workflow and (forgetting or not parent.retry_block):
            children = db.read(partial(_children_to_retry, parent.id, _FAILED_CHILDREN))
            others = [row for row in children if row.id not in chosen and not row.retry_block]
            parents += others
            found += [row.id for row in others]
    return sorted(found)


def _children_to_retry(parent: int, failed_children: Statement, tx: Transaction) -> list[Row]:
    """Its children that are dead, cancelled or about to be, oldest first.

    It leaves out those whose failure the parent has handled, and those from before a restart.
    """
    if not (failed := tx.all(failed_children, parent=parent)):
        return []
    spawns = journal.values_of(tx, parent, "spawn")
    current = {job for value in spawns for job in journal.spawned_in(value).spawned}
    handled = gather.handled(tx, parent)
    return [
        Row(*row[:-1]) for row in failed if row[0] in current and (row[0], row[-1]) not in handled
    ]


def _revive(tx: Transaction, row: Row) -> None:
    # Someone cancels this job, and is killed after the first chunk of its dependents. If we now
    # revived it and it succeeded, the rest would run. So `retry_job` ends that cascade first, and
    # this is for one that began since.
    if row.stage == Stage.CANCELLED and cascades.has_dependents_left(tx, row.id):
        raise InvalidValue(
            f"The jobs that were to run after job {row.id} are still being cancelled. Retry it "
            "in a moment."
        )
    if row.stage == Stage.CANCELLED and row.is_workflow and cascades.is_cancelling_descendants(tx):
        raise InvalidValue(
            f"Descendants of cancelled jobs are still being cancelled, and those of job {row.id} "
            "may be among them. Retry it in a moment."
        )
    rejoins = row.stage == Stage.CANCELLED and row.sequence_hash is not None
    if rejoins and row.holder is not None:
        raise InvalidValue(
            f"Job {row.id} keeps its place in its sequence until its handler has stopped. Retry "
            "it then."
        )
    behind = _run_in_the_way(tx, row) if row.key is None else _take_key(tx, row, row.key)
    if row.is_workflow:
        dependencies.stop_gathering(tx, [row])
    blockers = dependencies.blockers(tx, row.id)
    for blocker in job_rows.lock(tx, blockers) if blockers else ():
        if blockers[blocker.id] and blocker.stage == Stage.CANCELLED:
            raise InvalidValue(
                f"Job {row.id} runs after job {blocker.id}, which is cancelled. Retry or delete "
                "that one first."
            )
    if behind is not None:
        dependencies.rejoin_line(tx, row.id, behind)
    if rejoins:
        _go_to_the_back(tx, row)
    else:
        _reset(tx, [row], Stage.BLOCKED if blockers or behind else Stage.READY)


def _go_to_the_back(tx: Transaction, row: Row) -> None:
    assert row.sequence_hash is not None
    [namespace], [sequence] = tx.column(_NAMESPACE, id=row.lane), tx.column(_SEQUENCE, id=row.id)
    enqueue.lock_keys(tx, [enqueue.of_sequence(namespace, sequence)])
    dependencies.leave_sequence(tx, row.id)
    place, ahead = dependencies.back_of_sequence(tx, row.sequence_hash)
    tx.run(_SET_PLACE, id=row.id, place=place)
    _reset(tx, [row], Stage.BLOCKED)
    if ahead:
        dependencies.block_in_sequence(tx, [(row.id, ahead)])
    dependencies.free(tx, [row.id])


def _reset(tx: Transaction, rows: Collection[Row], stage: Stage) -> None:
    tx.run(_REVIVE, ids=job_rows.ids_of(rows), stage=int(stage), now=tx.now)
    for row in rows:
        tx.count(row.lane, row.stage, stage)


def _take_key(tx: Transaction, row: Row, key: str) -> int | None:
    """Returns any other job whose handler is still running under the key."""
    [namespace] = tx.column(_NAMESPACE, id=row.lane)
    enqueue.lock_keys(tx, [(namespace, key)])
    use = enqueue.key_use(tx, namespace, key)
    for other, task in use.unfinished:
        raise enqueue.key_taken(key, other.id, task)
    # A job is not claimed while it is held, so it need not wait for itself.
    return None if use.lingering == row.id else use.lingering


def _run_in_the_way(tx: Transaction, row: Row) -> int | None:
    # A run that is still held is itself the one that the others wait for.
    if row.schedule is None or row.holder is not None:
        return None
    if row.stage == Stage.DEAD and row.sequence_hash is not None:
        return None  # The later runs wait for it, and so would never get out of its way.
    [namespace] = tx.column(_NAMESPACE, id=row.lane)
    stored = schedules.find(tx, namespace, row.schedule)
    return schedules.run_in_the_way(tx, stored) if stored else None


# Delete: singly, by the queue or by a search.

_BLOCKED_IDS = {
    each: Statement(select(jobs.c.id).where(each.test, jobs.c.id <= p.newest))
    for each in INDEX_RANGES
    if each.stage in BLOCKED_STAGES
}
_STILL_BLOCKED = Statement(
    locked(COSTED_ROW)
    .where(among(jobs.c.id), _stage == p.stage)
    .order_by(jobs.c.id.desc())
    .limit(p.limit)
)
_dependency = tables.dependencies.c
_OLDER_DEPENDENTS = Statement(
    select(_dependency.job).where(
        among(_dependency.blocker), _dependency.needs_success == 1, _dependency.job < p.below
    )
)


def delete_job(db: Database, job_id: int, guard: Work[None] | None = None) -> None:
    def work(tx: Transaction) -> None:
        if guard:
            guard(tx)
        row = job_rows.lock_one(tx, job_id)
        if row.holder is not None:
            raise InvalidValue(
                f"Job {job_id} is held by a running handler. Cancel it, and delete it once it "
                "stops."
            )
        _remove(tx, [row])

    db.write(work)
    _finish_deleting(db)


def purge(db: Database, scope: Scope, state: State | None) -> int:
    """Deletes the jobs that are there now, and returns how many."""
    states = (State.SCHEDULED, State.READY) if state is None else (state,)
    newest = bulk.newest_id(db)
    total = sum(
        _purge_blocked(db, scope, each, newest) for each in _BLOCKED_IDS if each.state in states
    )
    ranges = [each for each in INDEX_RANGES if each.state in states and each not in _BLOCKED_IDS]
    total += bulk.act_on(db, scope, ranges, newest, _remove)
    _finish_deleting(db)
    return total


def delete_matches(db: Database, search: Search, ids: list[int]) -> int:
    """Newest first, so that dependents go before their blockers, whose loss would cancel them."""
    chosen = set(ids)

    def remove_chunk(tx: Transaction, rows: list[Row]) -> int:
        return _remove(tx, _with_older_dependents(tx, rows, lambda row: row.id in chosen))

    total = sum(
        bulk.act_on_matches(db, search, each, remove_chunk, newest_first=True)
        for each in bulk.workflows_first(db, ids)
    )
    _finish_deleting(db)
    return total


def _remove(tx: Transaction, rows: Collection[Row]) -> int:
    """`prune.discard`, which also has their descendants cancelled."""
    cascades.bookmark_children(tx, [row for row in rows if row.holder is None])
    return prune.discard(tx, rows)


def _finish_deleting(db: Database) -> None:
    """Does what the deletions put off, as there may be no worker to do it."""
    cascades.finish_cancelling(db)
    if db.read(prune.has_leftovers):
        job_rows.write_all(db, lambda: db.write(prune.delete_leftovers))


def _purge_blocked(db: Database, scope: Scope, where: IndexRange, newest: int) -> int:
    """Deletes dependents before their blockers, whose deletion would leave them cancelled.

    A dependent is newer than its blocker, so this goes from new to old, across all the lanes.
    """

    def find(tx: Transaction) -> tuple[Container[int], list[int]]:
        ours = in_scope(tx, scope)
        found = (tx.column(_BLOCKED_IDS[where], lane=lane, newest=newest) for lane in ours)
        return ours, sorted(job_id for of_lane in found for job_id in of_lane)

    ours, blocked = db.read(find)

    def remove_chunk(tx: Transaction, rows: list[Row]) -> int:
        return _remove(tx, _with_older_dependents(tx, rows, goes_too))

    def goes_too(row: Row) -> bool:
        return row.lane in ours and row.stage == where.stage

    return sum(
        bulk.act_on_ids(
            db, ids[::-1], lambda _: (_STILL_BLOCKED, {"stage": int(where.stage)}), remove_chunk
        )
        for ids in bulk.workflows_first(db, blocked)
    )


def _with_older_dependents(
    tx: Transaction, rows: list[Row], goes_too: Callable[[Row], bool]
) -> list[Row]:
    """Only a job that was replaced, and so kept its id, can be older than its blocker."""
    found, below = {row.id: row for row in rows}, rows[-1].id
    while rows and (ids := tx.column(_OLDER_DEPENDENTS, ids=job_rows.ids_of(rows), below=below)):
        older = job_rows.lock(tx, set(ids) - found.keys())
        rows = [row for row in older if row.stage in BLOCKED_STAGES and goes_too(row)]
        found |= {row.id: row for row in rows}
    return list(found.values())
