"""The transition that spawns children, and which of them a retry of their parent takes along."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import func, select, update

from litequeue.model.errors import InvalidValue
from litequeue.model.jobs.options import NewJobs
from litequeue.model.jobs.transitions import Claim, Stage
from litequeue.store import inserts
from litequeue.store.engine.sql import Statement, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import enqueue
from litequeue.store.jobs.job_rows import ROW, Row
from litequeue.store.schema import tables
from litequeue.store.schema.tables import jobs
from litequeue.store.workflows import answers, family, gather, needs, steps


class _Spawned(Struct):
    """The result of a spawn's step."""

    spawned: list[int]


_PREFIX = '{"spawned":'

_MARK_WORKFLOW = Statement(update(jobs).where(jobs.c.id == p.id).values(waited_in=jobs.c.attempt))
_result = tables.steps.c.result
IS_SPAWN = func.substr(_result, 1, len(_PREFIX)) == _PREFIX
_SPAWNS = Statement(select(_result).where(tables.steps.c.job == p.job, IS_SPAWN))
_stage = jobs.c.stage + 0
_FAILED = Statement(
    locked(ROW.add_columns(jobs.c.finished_at))
    .where(jobs.c.parent == p.parent, _stage != Stage.SUCCEEDED)
    .where((_stage >= Stage.DEAD) | (jobs.c.cancel_requested == 1))
    .order_by(jobs.c.id)
)


def spawn(
    tx: Transaction, claim: Claim, name: str, position: int, new: Sequence[NewJobs]
) -> list[int]:
    """Enqueues jobs, which all have the same options, and records that as the step `name`."""
    answers.lock_running(tx, claim)
    if new and (sequence := new[0].options.sequence) is not None:
        _refuse_own_sequence(tx, claim.id, new[0].options.namespace, sequence)
    ids = enqueue.enqueue(tx, new)
    if new and new[0].options.unique:
        needs.add(tx, claim.id, set(ids))  # They may be existing jobs, which are no children.
    steps.save_step(tx, claim, name, position, to_json(_Spawned(ids)))
    tx.run(_MARK_WORKFLOW, id=claim.id)
    return ids


def _refuse_own_sequence(tx: Transaction, job: int, namespace: str, sequence: str) -> None:
    wanted = inserts.sequence_hash(namespace, sequence)
    for row in family.lineage(tx, job):
        if row.sequence_hash == wanted and row.stage <= Stage.DEAD:
            whose = "its own" if row.id == job else f"that of its ancestor, job {row.id}"
            raise InvalidValue(
                f"Job {job} cannot spawn into sequence {sequence!r}, which is {whose}: the child "
                "could not start before that job has finished. Use another sequence, or enqueue."
            )


def spawned_in(result: str) -> list[int] | None:
    """The jobs in a step's result, or None if that step was no spawn."""
    try:
        return msgspec.json.decode(result, type=_Spawned).spawned
    except msgspec.DecodeError:
        return None


def to_retry(tx: Transaction, parent: int) -> list[Row]:
    """Locks its children that are dead, cancelled or about to be, oldest first.

    It leaves out those whose failure the parent has handled, and those from before a restart.
    """
    if not (failed := tx.all(_FAILED, parent=parent)):
        return []
    current = {job for step in tx.column(_SPAWNS, job=parent) for job in spawned_in(step) or ()}
    handled = gather.handled(tx, parent)
    return [
        Row(*row[:-1]) for row in failed if row[0] in current and (row[0], row[-1]) not in handled
    ]
