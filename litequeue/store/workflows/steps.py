"""What a running job stores about itself: its progress and its finished steps."""

from sqlalchemy import case, func, insert, select, update

from litequeue.model.jobs.transitions import Claim, claim_lost
from litequeue.model.values import Progress
from litequeue.store.engine.sql import Statement, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs.finish import OURS
from litequeue.store.schema.tables import jobs, steps
from litequeue.store.workflows.answers import PRELOADED

# A handler calls `complete`, which locks the row until its own commit, while the worker's turn is
# writing its progress. That is not worth stalling the turn for, so a locked row is skipped.
_FREE = locked(select(jobs.c.id), skip=True).where(*OURS).correlate(None)
_PROGRESS = Statement(
    update(jobs).where(jobs.c.id == _FREE.scalar_subquery()).values(progress=p.progress)
)
_OWN = Statement(select(jobs.c.id).where(*OURS))
_RESULT = Statement(select(steps.c.result).where(steps.c.job == p.job, steps.c.name == p.name))
_short = case((func.length(steps.c.result) <= PRELOADED, steps.c.result))
_FINISHED = Statement(select(steps.c.name, _short, steps.c.position).where(steps.c.job == p.job))
_NEW_STEP = locked(select(jobs.c.id, p.name, p.position, p.result, p.now)).where(*OURS)
_SAVE = Statement(
    insert(steps).from_select(["job", "name", "position", "result", "finished_at"], _NEW_STEP),
    tail="ON CONFLICT DO NOTHING",
)


def save_progress(tx: Transaction, claim: Claim, progress: Progress) -> bool:
    return bool(tx.run(_PROGRESS, id=claim.id, token=claim.token, progress=to_json(progress)))


def check_claim(tx: Transaction, claim: Claim) -> None:
    if not tx.first(_OWN, id=claim.id, token=claim.token):
        raise claim_lost(claim)


def finished(tx: Transaction, job_id: int) -> tuple[dict[str, str | None], int]:
    """The result of each finished step, or None for a long one. And the next step's position."""
    rows = tx.all(_FINISHED, job=job_id)
    last = max((position for _, _, position in rows), default=-1)
    return {name: result for name, result, _ in rows}, last + 1


def step_result(tx: Transaction, job_id: int, name: str) -> str | None:
    row = tx.first(_RESULT, job=job_id, name=name)
    return row[0] if row else None


def save_step(tx: Transaction, claim: Claim, name: str, position: int, result: str) -> None:
    job, token = claim.id, claim.token
    saved = tx.run(
        _SAVE, id=job, token=token, name=name, position=position, result=result, now=tx.now
    )
    # It is there already if this commit went through before, although we were told otherwise.
    if not saved:
        check_claim(tx, claim)
