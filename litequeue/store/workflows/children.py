"""The transition that spawns children, and which of them a retry of their parent takes along."""

from collections.abc import Sequence

import msgspec

from litequeue.model.errors import InvalidValue
from litequeue.model.jobs.journal import Entry, Spawned
from litequeue.model.jobs.options import NewJobs
from litequeue.model.jobs.transitions import Claim, Stage
from litequeue.store import inserts
from litequeue.store.engine.sql import Statement, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import enqueue
from litequeue.store.jobs.job_rows import ROW, Row
from litequeue.store.schema.tables import jobs
from litequeue.store.workflows import family, gather, journal, needs

_stage = jobs.c.stage + 0
_FAILED = Statement(
    locked(ROW.add_columns(jobs.c.finished_at))
    .where(jobs.c.parent == p.parent, _stage != Stage.SUCCEEDED)
    .where((_stage >= Stage.DEAD) | (jobs.c.cancel_requested == 1))
    .order_by(jobs.c.id)
)


def spawn(
    tx: Transaction, claim: Claim, entry: Entry, new: Sequence[NewJobs], items: list[str]
) -> list[int]:
    """Enqueues jobs, which all have the same options, and records them as the value of `entry`."""
    journal.lock_workflow(tx, claim)
    if new and (sequence := new[0].options.sequence) is not None:
        _refuse_own_sequence(tx, claim.id, new[0].options.namespace, sequence)
    ids = enqueue.enqueue(tx, new)
    if new and new[0].options.unique:
        needs.add(tx, claim.id, set(ids))  # They may be existing jobs, which are no children.
    under = (new[0].options.key, new[0].options.namespace) if new else None
    if claim.key is not None and under == (claim.key, claim.lane.namespace) and ids != [claim.id]:
        journal.save(tx, claim, Entry("follow_up", value=str(ids[0])))
    journal.save(tx, claim, msgspec.structs.replace(entry, value=to_json(Spawned(ids, items))))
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


def spawned_in(value: str) -> Spawned:
    return msgspec.json.decode(value, type=Spawned)


def to_retry(tx: Transaction, parent: int) -> list[Row]:
    """Locks its children that are dead, cancelled or about to be, oldest first.

    It leaves out those whose failure the parent has handled, and those from before a restart.
    """
    if not (failed := tx.all(_FAILED, parent=parent)):
        return []
    spawns = journal.values_of(tx, parent, "spawn")
    current = {job for value in spawns for job in spawned_in(value).spawned}
    handled = gather.handled(tx, parent)
    return [
        Row(*row[:-1]) for row in failed if row[0] in current and (row[0], row[-1]) not in handled
    ]
