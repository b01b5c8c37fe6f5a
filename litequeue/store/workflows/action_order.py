"""The order in which to cancel or delete many jobs, if some of them are workflows.

Such an action goes from new to old, a chunk at a time, and children are newer than their parent.
So they would go first, which ends the parent's `gather`, and a worker would run the rest of its
handler before the action came to it.
See test_no_workflow_goes_on_because_the_jobs_that_it_gathers_went_first.
"""

from collections import defaultdict
from functools import partial

from sqlalchemy import select, union_all

from litequeue.model.jobs.transitions import Stage
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, among, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs.waits import Kind
from litequeue.store.schema.tables import jobs, waits

_PAGE = 10_000

_WORKFLOWS = Statement(
    select(jobs.c.id).where(
        among(jobs.c.id), jobs.c.stage + 0 < Stage.DEAD, jobs.c.is_workflow == 1
    )
)
_CHILDREN = select(jobs.c.parent, jobs.c.id).where(jobs.c.parent.is_not(None), among(jobs.c.parent))
_GATHERED = select(waits.c.job, waits.c.blocker).where(
    among(waits.c.job), waits.c.kind == Kind.GATHER, waits.c.blocker > waits.c.job
)
_NEWER_JOBS = Statement(union_all(_CHILDREN, _GATHERED))


def workflows_first(db: Database, ids: list[int]) -> list[list[int]]:
    """Splits rising ids into one or more passes, each workflow before the jobs that it needs."""
    pass_of: dict[int, int] = defaultdict(int)
    for start in range(0, len(ids), _PAGE):
        for workflow, job in sorted(db.read(partial(_needed, ids[start : start + _PAGE]))):
            pass_of[job] = max(pass_of[job], pass_of[workflow] + 1)
    passes: list[list[int]] = [[] for _ in range(max(pass_of.values(), default=0) + 1)]
    for job in ids:
        passes[pass_of.get(job, 0)].append(job)
    return passes


def _needed(ids: list[int], tx: Transaction) -> list[tuple[int, int]]:
    """Pairs each unfinished workflow with its children, and the newer jobs that it gathers."""
    workflows = tx.column(_WORKFLOWS, ids=to_json(ids))
    return tx.all(_NEWER_JOBS, ids=to_json(workflows)) if workflows else []
