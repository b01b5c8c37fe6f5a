"""The transition that accepts new jobs, with their keys, sequences and `after`."""

from collections.abc import Sequence
from itertools import pairwise

from sqlalchemy import delete, select, update

from litequeue.model.errors import DuplicateJob, InvalidValue, JobNotFound
from litequeue.model.jobs.options import NewJob, NewJobs, Options
from litequeue.model.jobs.transitions import Stage
from litequeue.store import inserts
from litequeue.store.engine.sql import Statement, among, kept, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import cascade, gates, job_rows, unique, waits
from litequeue.store.jobs.job_rows import ROW, Row
from litequeue.store.schema import tables
from litequeue.store.schema.tables import SIDE_TABLES, jobs
from litequeue.store.workflows import needs, sequences

# On PostgreSQL, before we commit, a blocker could succeed and be pruned by a worker that cannot see
# our wait. It would then count as deleted, and cancel our job. So we keep it from being deleted.
# See test_a_blocker_that_succeeds_is_not_pruned_from_under_an_open_transaction.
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
_DROP_DEPENDENCIES = Statement(
    delete(tables.waits).where(tables.waits.c.job == p.job, tables.waits.c.needs_success == 1)
)
_DROP_PAST = [
    Statement(delete(table).where(table.c.job == p.job))
    for table in SIDE_TABLES
    if table not in (tables.waits, tables.messages)
]


def enqueue(tx: Transaction, new: Sequence[NewJobs]) -> list[int]:
    """Returns the id of each job, or of the job that it duplicates."""
    if tx.concurrent:
        guarded = [job for each in new if each.options.unique for job in each.singly()]
        keys = [(job.options.namespace, job.options.key) for job in guarded if job.options.key]
        ordered = [each.options for each in new]
        places = [unique.of_sequence(o.namespace, o.sequence) for o in ordered if o.sequence]
        unique.lock(tx, [*keys, *places], guarded)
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
        waits.free(tx, ids[:1])
    return ids


def _add_to_sequence(
    tx: Transaction, options: Options, arguments: Sequence[str], blocked: bool
) -> list[int]:
    """Several jobs are all inserted as blocked, although the first may have nothing to wait for."""
    place, ahead = _back_of_sequence(tx, options)
    blocked = blocked or ahead is not None or len(arguments) > 1
    ids = inserts.add(tx, options, arguments, blocked, place)
    line = ids if ahead is None else [ahead, *ids]
    waits.block_in_sequence(tx, [(job, before) for before, job in pairwise(line)])
    return ids


def _back_of_sequence(tx: Transaction, options: Options) -> tuple[int, int | None]:
    assert options.sequence is not None
    # Until our commit, so that the next enqueue finds our job to wait for.
    unique.lock(tx, [unique.of_sequence(options.namespace, options.sequence)])
    return sequences.back(tx, inserts.sequence_hash(options.namespace, options.sequence))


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
        needs.add(tx, job_id, options.after)
        waits.block(tx, job_id, after, behind)
    for blocker, stage in after.items():
        if stage == Stage.CANCELLED:
            reason = cascade.reason_for(blocker, cascade.Fate.CANCELLED)
            gates.cancel(tx, job_rows.lock(tx, ids), reason)
            break


def _enqueue_unique(tx: Transaction, job: NewJob) -> int:
    options, behind = job.options, None
    if options.key is not None:
        use = unique.key_use(tx, options.namespace, options.key)
        behind = use.lingering
        if use.unfinished:
            row, task = use.unfinished[-1]
            if task not in (options.task, *options.aliases) or options.on_duplicate == "error":
                raise unique.key_taken(options.key, row.id, task)
            if options.on_duplicate == "keep":
                return row.id
            if waiting := job_rows.find(tx, _LOCK_WAITING, id=row.id):
                leader = use.unfinished[-2][0].id if len(use.unfinished) > 1 else use.lingering
                return _replace(tx, waiting[0], job, leader)
            # We saw a running job and its follow-up, and someone cancelled the follow-up before we
            # could lock it. In line behind that one, ours would start beside the running job.
            # See test_racing_replacements_and_cancels_never_run_one_key_twice_at_once.
            if tx.concurrent and unique.key_use(tx, options.namespace, options.key) != use:
                return _enqueue_unique(tx, job)
            behind = row.id
    if options.unique_for and (earlier := unique.job_in_window(tx, job)) is not None:
        if options.on_duplicate == "keep":
            return earlier
        raise DuplicateJob(
            f"Job {earlier} of task {options.task!r} is the same job, and its unique_for has not "
            'passed. Use on_duplicate="keep" to get that job instead.',
            earlier,
        )
    [job_id] = add(tx, options, [job.arguments], behind)
    unique.open_window(tx, job, job_id)
    return job_id


def _replace(tx: Transaction, row: Row, job: NewJob, leader: int | None) -> int:
    """Starts a waiting job afresh. It keeps its id, parent and messages, and its place in line.

    `leader` is the job with the same key that it follows, if there is one.
    """
    after = _unfinished(tx, job.options.after)
    place, ahead, moves = _place_after_replacing(tx, row, job.options)
    _refuse_cycle(tx, row.id, {*after, ahead} if ahead else set(after))
    for statement in (_DROP_DEPENDENCIES, *_DROP_PAST):
        tx.run(statement, job=row.id)
    blocked = bool(after or ahead or moves or waits.blockers(tx, row.id))
    columns = inserts.columns(tx, job.options, blocked)
    columns["place"], columns["nonce"] = place, job_rows.new_nonce()
    columns["arguments"], columns["payload_size"] = inserts.inline(job.arguments)
    tx.run(_REWRITE, id=row.id, **_BLANK | columns)
    inserts.add_payloads(tx, [row.id], [job.arguments])
    tx.count(row.lane, row.stage, None)
    tx.count(columns["lane"], None, columns["stage"])
    if moves:
        waits.leave_sequence(tx, row.id)
    if ahead:
        waits.block_in_sequence(tx, [(row.id, ahead)])
    # Its wait in the sequence that it has left may also have been its wait for the leader.
    _block(tx, [row.id], job.options, after, leader if moves else None)
    if moves:
        waits.free(tx, [row.id])
    if tx.concurrent and Stage.CANCELLED in after.values():
        # That has cancelled it. Until our commit, a turn can still make a gather wait for it.
        cascade.look_again(tx, row.id)
    return row.id


def _place_after_replacing(
    tx: Transaction, row: Row, options: Options
) -> tuple[int | None, int | None, bool]:
    """Its place in a sequence, the job ahead of that, and whether it leaves another sequence."""
    moves = row.sequence_hash is not None
    if options.sequence is None:
        return None, None, moves
    if row.sequence_hash == inserts.sequence_hash(options.namespace, options.sequence):
        return row.place, sequences.just_ahead(tx, row), False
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
        blockers = {each for blocker in blockers for each in waits.blockers(tx, blocker)} - seen
