"""The transition that revives a dead or cancelled job, or makes a waiting one due."""

from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import case, func, select, update

from litequeue.model import text
from litequeue.model.errors import DuplicateJob, InvalidValue
from litequeue.model.jobs.options import Scope
from litequeue.model.jobs.transitions import Stage
from litequeue.model.values import State
from litequeue.store import schedules
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import bulk, cascade, gates, job_rows, unique, waits
from litequeue.store.jobs.job_rows import Row
from litequeue.store.reads.search import Search
from litequeue.store.reads.state_parts import PARTS
from litequeue.store.schema.tables import jobs, lanes
from litequeue.store.workflows import children, family, journal, sequences, suspend

_NAMESPACE = Statement(select(lanes.c.namespace).where(lanes.c.id == p.id))
_MAKE_DUE = Statement(update(jobs).where(jobs.c.id == p.id).values(due_at=p.now))
_SEQUENCE = Statement(select(jobs.c.sequence).where(jobs.c.id == p.id))
_SET_PLACE = Statement(update(jobs).where(jobs.c.id == p.id).values(place=p.place))
_UNDO_CANCEL = Statement(update(jobs).where(jobs.c.id == p.id).values(cancel_requested=0))
_REVIVE = Statement(
    update(jobs)
    .where(among(jobs.c.id))
    .values(stage=p.stage, due_at=p.now, finished_at=None, error=None)
    .values(failures=0, crashes=0, cancel_requested=0, retry_block=None)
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


def retry_job(db: Database, job_id: int, restart: bool, forget: Collection[str] = ()) -> None:
    gates.finish_cancelling(db)
    db.write(lambda tx: _retry(tx, job_id, restart, forget))
    if restart:
        gates.finish_cancelling(db)


def retry_dead(db: Database, scope: Scope) -> int:
    """Revives the dead jobs, but not those whose key another job has taken since."""
    dead = [part for part in PARTS if part.state is State.DEAD]

    def retry_chunk(tx: Transaction, rows: list[Row]) -> int:
        return len(_retry_chunk(tx, rows) & {row.id for row in rows})

    return bulk.act_on(db, scope, dead, bulk.newest_id(db), retry_chunk)


def retry_matches(db: Database, search: Search, ids: list[int]) -> int:
    """Oldest first, so that a cancelled job is revived before those that run after it."""
    gates.finish_cancelling(db)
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
    unusual = row.key or row.schedule or row.is_workflow or row.retry_block
    return row.stage == Stage.DEAD and not unusual


def _retry(tx: Transaction, job_id: int, restart: bool, forget: Collection[str] = ()) -> list[int]:
    """Returns the job if it changed, and the descendants that it took along."""
    row, retried = job_rows.lock_one(tx, job_id), [job_id]
    stage = Stage(row.stage)
    if stage in (Stage.RUNNING, Stage.SUCCEEDED):
        raise InvalidValue(
            f"Job {job_id} is {stage.state()}, and only a dead, cancelled or waiting job can be "
            "retried. Enqueue it again for another run."
        )
    if forget:
        _forget(tx, row, forget)
    elif not restart:
        _refuse_if_blocked(row)
    if stage.finished:
        _revive(tx, row)
        if not restart:
            retried += _revive_descendants(tx, row)
    elif suspend.blocked(tx, [job_id]):
        suspend.wake(tx, [row])
    elif row.due_at > tx.now:
        tx.run(_MAKE_DUE, id=job_id, now=tx.now)
        if stage is Stage.SCHEDULED:
            job_rows.move(tx, [row], Stage.READY)
    elif not (restart or forget):
        return []  # It is due already, and may wait for other jobs, which no retry can change.
    if restart:
        tx.run(_START_OVER, id=job_id, nonce=job_rows.new_nonce())
        journal.forget_all(tx, job_id)
        family.note_cancel(tx, [row])
        gates.cancel_descendants(tx)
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
        # Or the new run would get the same error, clean up once more, and die once more.
        forgotten.update(block.escaped)
    journal.forget(tx, row.id, forgotten)


def _revive_descendants(tx: Transaction, row: Row) -> list[int]:
    """In the parent's transaction, or it could run first and find them failed once more."""
    parents, revived = [row], []
    while parents:
        if not (parent := parents.pop()).is_workflow:
            continue
        failed = children.to_retry(tx, parent.id)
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


def _revive(tx: Transaction, row: Row) -> None:
    # Someone cancels this job, and is killed after the first chunk of its dependents. If we now
    # revived it and it succeeded, the rest would run. So `retry_job` ends that cascade first, and
    # this is for one that began since. See test_a_cancel_that_is_killed_halfway_dooms_them_all.
    if row.stage == Stage.CANCELLED and cascade.is_unfinished(tx, row.id):
        raise InvalidValue(
            f"The jobs that were to run after job {row.id} are still being cancelled. Retry it "
            "in a moment."
        )
    if row.stage == Stage.CANCELLED and row.is_workflow and family.is_cancelling(tx):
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
        waits.stop_gathering(tx, [row])
    blockers = waits.blockers(tx, row.id)
    for blocker in job_rows.lock(tx, blockers) if blockers else ():
        if blockers[blocker.id] and blocker.stage == Stage.CANCELLED:
            raise InvalidValue(
                f"Job {row.id} runs after job {blocker.id}, which is cancelled. Retry or delete "
                "that one first."
            )
    if behind is not None:
        waits.line_up(tx, row.id, behind)
    if rejoins:
        _go_to_the_back(tx, row)
    else:
        _reset(tx, [row], Stage.BLOCKED if blockers or behind else Stage.READY)


def _go_to_the_back(tx: Transaction, row: Row) -> None:
    assert row.sequence_hash is not None
    [namespace], [sequence] = tx.column(_NAMESPACE, id=row.lane), tx.column(_SEQUENCE, id=row.id)
    unique.lock(tx, [unique.of_sequence(namespace, sequence)])
    waits.leave_sequence(tx, row.id)
    place, ahead = sequences.back(tx, row.sequence_hash)
    tx.run(_SET_PLACE, id=row.id, place=place)
    _reset(tx, [row], Stage.BLOCKED)
    if ahead:
        waits.block_in_sequence(tx, [(row.id, ahead)])
    waits.free(tx, [row.id])


def _reset(tx: Transaction, rows: Collection[Row], stage: Stage) -> None:
    tx.run(_REVIVE, ids=job_rows.ids_of(rows), stage=int(stage), now=tx.now)
    for row in rows:
        tx.count(row.lane, row.stage, stage)


def _take_key(tx: Transaction, row: Row, key: str) -> int | None:
    """Returns any other job whose handler is still running under the key."""
    [namespace] = tx.column(_NAMESPACE, id=row.lane)
    unique.lock(tx, [(namespace, key)])
    use = unique.key_use(tx, namespace, key)
    for other, task in use.unfinished:
        raise unique.key_taken(key, other.id, task)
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
