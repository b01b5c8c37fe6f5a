"""The transitions that accept new jobs, enqueued or spawned, with their keys and blockers."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
from sqlalchemy import case, delete, func, insert, select, update

from litequeue.model.errors import DuplicateJob, InvalidValue, JobNotFound
from litequeue.model.jobs import Claim, Stage
from litequeue.model.journal import Entry, Spawned
from litequeue.model.options import NewJob, NewJobs, Options
from litequeue.store import cascades, dependencies, inserts, job_rows, journal
from litequeue.store.engine.sql import Statement, among, kept, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import ROW, Row
from litequeue.store.schema import tables
from litequeue.store.schema.tables import SIDE_TABLES, USES_KEY, jobs, lanes, uniques

# On PostgreSQL, before we commit, a blocker could succeed and be pruned by a worker that cannot see
# our dependency. It would then count as deleted, and cancel our job. So we keep it from deletion.
_STAGES = Statement(kept(select(jobs.c.id, jobs.c.stage)).where(among(jobs.c.id)))
_LOCK_WAITING = Statement(
    locked(ROW)
    .where(jobs.c.id == p.id, jobs.c.holder.is_(None), jobs.c.stage < Stage.DEAD)
    .where(jobs.c.is_workflow == 0)  # A workflow that has begun counts as running.
)
_BLANK = {
    column.name: 0 if column.server_default else None
    for column in jobs.c
    if column.name not in ("id", "parent")
}
_REWRITE = Statement(
    update(jobs).where(jobs.c.id == p.id).values({name: getattr(p, name) for name in _BLANK})
)
# A job that has begun has not been put off, so its `max_delay` counts anew.
_FIRST_ENQUEUE = Statement(
    select(
        case((jobs.c.attempt == 0, func.coalesce(jobs.c.first_enqueued_at, jobs.c.enqueued_at)))
    ).where(jobs.c.id == p.id)
)
_DROP_DEPENDENCIES = Statement(
    delete(tables.dependencies).where(
        tables.dependencies.c.job == p.job, tables.dependencies.c.needs_success == 1
    )
)
_DROP_PAST = [
    Statement(delete(table).where(table.c.job == p.job))
    for table in SIDE_TABLES
    if table not in (tables.dependencies, tables.messages)
]


def enqueue(tx: Transaction, new: Sequence[NewJobs]) -> list[int]:
    """Returns the id of each job, or of the job that it duplicates."""
    if tx.concurrent:
        guarded = [job for each in new if each.options.unique for job in each.singly()]
        keys = [(job.options.namespace, job.options.key) for job in guarded if job.options.key]
        ordered = [each.options for each in new]
        places = [of_sequence(o.namespace, o.sequence) for o in ordered if o.sequence]
        lock_keys(tx, [*keys, *places], guarded)
    ids: list[int] = []
    for each in new:
        if each.options.unique:
            ids += [_enqueue_unique(tx, job) for job in each.singly()]
        else:
            ids += add(tx, each.options, each.arguments)
    return ids


def add(
    tx: Transaction, options: Options, arguments: Sequence[str], behind: int | None = None
) -> list[int]:
    """Inserts a job for each of `arguments`. With `behind`, they wait for that job to finish."""
    after = _unfinished(tx, options.after) if options.after else {}
    blocked = bool(after) or behind is not None
    if options.sequence is not None:
        ids = _add_to_sequence(tx, options, arguments, blocked)
    else:
        ids = inserts.add(tx, options, arguments, blocked)
    if options.after or blocked:
        _block(tx, ids, options, after, behind)
    if options.sequence is not None and len(ids) > 1:
        dependencies.free(tx, ids[:1])
    return ids


def _add_to_sequence(
    tx: Transaction, options: Options, arguments: Sequence[str], blocked: bool
) -> list[int]:
    """Several jobs are all inserted as blocked, although the first may have nothing to wait for."""
    place, ahead = _back_of_sequence(tx, options)
    blocked = blocked or ahead is not None or len(arguments) > 1
    ids = inserts.add(tx, options, arguments, blocked, place)
    line = ids if ahead is None else [ahead, *ids]
    dependencies.block_in_sequence(tx, [(job, before) for before, job in pairwise(line)])
    return ids


def _back_of_sequence(tx: Transaction, options: Options) -> tuple[int, int | None]:
    assert options.sequence is not None
    # Until our commit, so that the next enqueue finds our job to wait for.
    lock_keys(tx, [of_sequence(options.namespace, options.sequence)])
    return dependencies.back_of_sequence(
        tx, inserts.sequence_hash(options.namespace, options.sequence)
    )


def _unfinished(tx: Transaction, after: Sequence[int]) -> dict[int, int]:
    """The stages of those of `after` that have not succeeded."""
    stages = dict(tx.all(_STAGES, ids=to_json(after)))
    for job_id in after:
        if job_id not in stages:
            raise JobNotFound(
                f"after names job {job_id}, which does not exist. It was deleted or pruned, or "
                "its transaction has not committed."
            )
    return {job_id: stage for job_id, stage in stages.items() if stage != Stage.SUCCEEDED}


def _block(
    tx: Transaction, ids: list[int], options: Options, after: dict[int, int], behind: int | None
) -> None:
    for job_id in ids:
        journal.keep_results(tx, job_id, options.after)
        dependencies.block(tx, job_id, after, behind)
    for blocker, stage in after.items():
        if stage == Stage.CANCELLED:
            reason = cascades.reason_for(blocker, cascades.Fate.CANCELLED)
            cascades.cancel(tx, job_rows.lock(tx, ids), reason)
            break


def _enqueue_unique(tx: Transaction, job: NewJob) -> int:
    options, behind = job.options, None
    if options.key is not None:
        use = key_use(tx, options.namespace, options.key)
        behind = use.lingering
        if use.unfinished:
            row, task = use.unfinished[-1]
            if task not in (options.task, *options.aliases) or options.on_duplicate == "error":
                raise key_taken(options.key, row.id, task)
            if options.on_duplicate == "keep":
                return row.id
            if waiting := job_rows.find(tx, _LOCK_WAITING, id=row.id):
                leader = use.unfinished[-2][0].id if len(use.unfinished) > 1 else use.lingering
                return _replace(tx, waiting[0], job, leader)
            # We saw a running job and its follow-up, and someone cancelled the follow-up before we
            # could lock it. In line behind that one, ours would start beside the running job.
            if tx.concurrent and key_use(tx, options.namespace, options.key) != use:
                return _enqueue_unique(tx, job)
            behind = row.id
    if options.unique_for and (earlier := job_in_window(tx, job)) is not None:
        if options.on_duplicate == "keep":
            return earlier
        raise DuplicateJob(
            f"Job {earlier} of task {options.task!r} is the same job, and its unique_for has not "
            'passed. Use on_duplicate="keep" to get that job instead.',
            earlier,
        )
    [job_id] = add(tx, options, [job.arguments], behind)
    open_window(tx, job, job_id)
    return job_id


def _replace(tx: Transaction, row: Row, job: NewJob, leader: int | None) -> int:
    """Starts a waiting job afresh. It keeps its id, parent, messages, pause and place in line.

    `leader` is the job with the same key that it follows, if there is one.
    """
    after = _unfinished(tx, job.options.after)
    place, ahead, moves = _place_after_replacing(tx, row, job.options)
    _refuse_cycle(tx, row.id, {*after, ahead} if ahead else set(after))
    for statement in (_DROP_DEPENDENCIES, *_DROP_PAST):
        tx.run(statement, job=row.id)
    blocked = bool(after or ahead or moves or dependencies.blockers(tx, row.id))
    [first_at] = tx.first(_FIRST_ENQUEUE, id=row.id)
    columns = inserts.columns(tx, _within_max_delay(job.options, first_at, tx.now), blocked)
    columns["first_enqueued_at"] = first_at
    columns["place"], columns["nonce"] = place, job_rows.new_nonce()
    columns["arguments"], columns["payload_size"] = inserts.inline(job.arguments)
    tx.run(_REWRITE, id=row.id, **_BLANK | columns)
    inserts.add_payloads(tx, [row.id], [job.arguments])
    tx.count(row.lane, row.stage, None)
    tx.count(columns["lane"], None, columns["stage"])
    if moves:
        dependencies.leave_sequence(tx, row.id)
    if ahead:
        dependencies.block_in_sequence(tx, [(row.id, ahead)])
    # Its dependency in the sequence that it has left may also have been the one on its leader.
    _block(tx, [row.id], job.options, after, leader if moves else None)
    if moves:
        dependencies.free(tx, [row.id])
    if tx.concurrent and Stage.CANCELLED in after.values():
        # That has cancelled it. Until our commit, a turn can still make a gather wait for it.
        cascades.pass_on_again(tx, row.id)
    if row.paused_by is not None:
        job_rows.pause_again(tx, row.id, row.paused_by)
    return row.id


def _within_max_delay(options: Options, first_at: int | None, now: int) -> Options:
    if options.max_delay is None or first_at is None:
        return options
    if (latest := first_at + options.max_delay) >= options.due_at(now):
        return options
    # Even if that is past, as a later time would send it to the back of the line again and again.
    expires = options.expires and options.expires + max(now - latest, 0)
    return msgspec.structs.replace(options, at=latest, expires=expires)


def _place_after_replacing(
    tx: Transaction, row: Row, options: Options
) -> tuple[int | None, int | None, bool]:
    """Its place in a sequence, the job ahead of that, and whether it leaves another sequence."""
    moves = row.sequence_hash is not None
    if options.sequence is None:
        return None, None, moves
    if row.sequence_hash == inserts.sequence_hash(options.namespace, options.sequence):
        return row.place, dependencies.just_ahead(tx, row), False
    return *_back_of_sequence(tx, options), moves


def _refuse_cycle(tx: Transaction, job_id: int, blockers: set[int]) -> None:
    seen: set[int] = set()
    while blockers:
        if job_id in blockers:
            raise InvalidValue(
                f"after or sequence would make job {job_id}, which this one replaces, wait for "
                "itself. Leave that job, and those that wait for it, out of after."
            )
        seen |= blockers
        blockers = {
            each for blocker in blockers for each in dependencies.blockers(tx, blocker)
        } - seen


# Keys, and the windows of `unique_for`.

# A key that is in use in more namespaces than this is looked up in each lane of the one we want.
_FEW = 8

_users = (
    ROW.add_columns(lanes.c.namespace, lanes.c.task)
    .join_from(jobs, lanes, lanes.c.id == jobs.c.lane)
    .where(jobs.c.key == p.key, USES_KEY)
)
_USERS_ANYWHERE = Statement(_users.limit(_FEW))
_of_namespace = select(lanes.c.id).where(lanes.c.namespace == p.namespace).correlate(None)
_USERS_IN_NAMESPACE = Statement(_users.where(jobs.c.lane.in_(_of_namespace)))
_LOCK = Statement(
    insert(uniques).values(digest=p.digest),
    tail="ON CONFLICT (digest) DO UPDATE SET until = litequeue_uniques.until",
)
_WINDOW = Statement(
    select(uniques.c.job).where(uniques.c.digest == p.digest, uniques.c.until > p.now)
)
_OPEN_WINDOW = Statement(
    insert(uniques).values(digest=p.digest, job=p.job, until=p.until),
    tail="ON CONFLICT (digest) DO UPDATE SET job = excluded.job, until = excluded.until",
)


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:32]


def _window(job: NewJob, alias: str | None = None) -> str:
    options = job.options
    return _digest(options.namespace, alias or options.task, options.key, job.fingerprint)


def of_sequence(namespace: str, sequence: str) -> tuple[str, ...]:
    return namespace, "sequence", sequence


def lock_keys(tx: Transaction, keys: Iterable[tuple[str, ...]], new: Iterable[NewJob] = ()) -> None:
    """Keeps concurrent writers off these keys and these jobs' windows.

    A key is (namespace, key), or what `of_sequence` gives.
    """
    if tx.concurrent:
        digests = {_digest(*key) for key in keys}
        digests |= {_window(job) for job in new if job.options.unique_for}
        # In one order for all. Otherwise one batch could lock A and wait for B, while another has
        # locked B and waits for A.
        for digest in sorted(digests):
            tx.run(_LOCK, digest=digest)


class KeyUse(NamedTuple):
    #: The unfinished job with the key, then its follow-up if it has one, each with its task.
    unfinished: list[tuple[Row, str]]
    #: A finished job that is still held, such as one whose thread ignores its timeout. It has
    #: given up the key, but the next job with that key must wait until its handler has returned.
    lingering: int | None


def key_use(tx: Transaction, namespace: str, key: str) -> KeyUse:
    found = tx.all(_USERS_ANYWHERE, key=key)
    if len(found) == _FEW:
        found = tx.all(_USERS_IN_NAMESPACE, key=key, namespace=namespace)
    users = [(Row(*row[:-2]), row[-1]) for row in sorted(found) if row[-2] == namespace]
    return KeyUse(
        [(row, task) for row, task in users if row.stage < Stage.DEAD],
        max((row.id for row, _ in users if row.stage >= Stage.DEAD), default=None),
    )


def key_taken(key: str, job_id: int, task: str) -> DuplicateJob:
    return DuplicateJob(
        f"key {key!r} is held by unfinished job {job_id} of task {task!r}. Wait for it, cancel "
        "it, or use another key. A job of the same task can also be kept or replaced with "
        "on_duplicate.",
        job_id,
    )


def job_in_window(tx: Transaction, job: NewJob) -> int | None:
    for alias in (None, *job.options.aliases):
        if row := tx.first(_WINDOW, digest=_window(job, alias), now=tx.now):
            return int(row[0])
    return None


def open_window(tx: Transaction, job: NewJob, job_id: int) -> None:
    if job.options.unique_for:
        tx.run(_OPEN_WINDOW, digest=_window(job), job=job_id, until=tx.now + job.options.unique_for)


# Spawns.


def spawn(
    tx: Transaction, claim: Claim, entry: Entry, new: Sequence[NewJobs], items: list[str]
) -> list[int]:
    """Enqueues jobs, which all have the same options, and records them as the value of `entry`."""
    journal.lock_workflow(tx, claim)
    if new and (sequence := new[0].options.sequence) is not None:
        _refuse_own_sequence(tx, claim.id, new[0].options.namespace, sequence)
    ids = enqueue(tx, new)
    if new and new[0].options.unique:
        # They may be existing jobs, which are no children.
        journal.keep_results(tx, claim.id, set(ids))
    under = (new[0].options.key, new[0].options.namespace) if new else None
    if claim.key is not None and under == (claim.key, claim.lane.namespace) and ids != [claim.id]:
        journal.save(tx, claim, Entry("follow_up", value=str(ids[0])))
    journal.save(tx, claim, msgspec.structs.replace(entry, value=to_json(Spawned(ids, items))))
    return ids


def _refuse_own_sequence(tx: Transaction, job: int, namespace: str, sequence: str) -> None:
    wanted = inserts.sequence_hash(namespace, sequence)
    for row in job_rows.lineage(tx, job):
        if row.sequence_hash == wanted and row.stage <= Stage.DEAD:
            whose = "its own" if row.id == job else f"that of its ancestor, job {row.id}"
            raise InvalidValue(
                f"Job {job} cannot spawn into sequence {sequence!r}, which is {whose}: the child "
                "could not start before that job has finished. Use another sequence, or enqueue."
            )
