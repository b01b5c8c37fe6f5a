"""The transition that records how attempts ended. It checks the claim token on every write.

`finish` is the whole of it: it writes each outcome, as `decide` rules, and then tells the limits
and the jobs that waited. `complete` is for a handler that commits its own success, and `recover`
for a worker that is lost.
"""

import dataclasses
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat

import msgspec
from msgspec import Struct
from sqlalchemy import delete, func, insert, select, update

from litequeue.model import clock
from litequeue.model.errors import ClaimLost
from litequeue.model.jobs import Claim, Ending, Outcome, Stage, claim_lost, decide
from litequeue.model.journal import RetryBlock
from litequeue.model.options import Lane, OnDead
from litequeue.model.values import ErrorInfo, Progress
from litequeue.store import activity, cascades, job_rows, journal, limits, messages, workers
from litequeue.store.claim import claim_columns
from litequeue.store.engine.sql import Statement, given, locked, p, to_json
from litequeue.store.engine.transaction import Total, Transaction
from litequeue.store.enqueue import enqueue
from litequeue.store.job_rows import OURS
from litequeue.store.lanes import NAMES
from litequeue.store.schema.tables import attempts, jobs, lanes

#: How many of its latest attempts a job's history keeps.
HISTORY = 50

_id, _token, _started_at, _finished_at, _result = given(5).c
_SUCCEED = Statement(
    update(jobs)
    .where(jobs.c.id == _id, jobs.c.token == _token, jobs.c.stage == Stage.RUNNING)
    .values(
        stage=Stage.SUCCEEDED,
        holder=None,
        token=None,
        error=None,
        retry_block=None,
        started_at=_started_at,
        finished_at=_finished_at,
        result=_result,
    ),
    row=jobs.c["id", "token", "started_at", "finished_at", "result"],
)
_LOCK = Statement(
    locked(
        select(
            jobs.c.stage,
            jobs.c.cancel_requested,
            jobs.c.on_dead,
            jobs.c.holder,
            jobs.c.failures,
            jobs.c.crashes,
            jobs.c.retry_block,
            jobs.c.paused_by,
        )
    ).where(*OURS)
)
_APPLY = Statement(
    update(jobs)
    .where(*OURS)
    .values(
        stage=p.stage,
        due_at=p.due_at,
        first_due_at=func.coalesce(jobs.c.first_due_at, jobs.c.due_at),
        attempt=p.attempt,
        failures=p.failures,
        crashes=p.crashes,
        expires_at=p.expires_at,
        started_at=p.started_at,
        finished_at=p.finished_at,
        error=func.coalesce(p.error, jobs.c.error),
        result=p.result,
        wait_kind=p.wait_kind,
        wait_name=p.wait_name,
        retry_block=p.retry_block,
    )
)
_LET_GO = Statement(update(jobs).where(*OURS).values(holder=None, token=None))
_REMEMBER = Statement(
    insert(attempts).values({column: getattr(p, column.name) for column in attempts.c})
)
_FORGET = Statement(delete(attempts).where(attempts.c.job == p.job, attempts.c.number <= p.number))
# A restart changes the nonce, and asks to start afresh whatever becomes of a lingering handler.
_NOT_RESTARTED = (*OURS, jobs.c.nonce == p.nonce)
_COMPLETE = Statement(
    update(jobs)
    .where(*_NOT_RESTARTED, jobs.c.stage == p.old_stage)
    .values(stage=Stage.SUCCEEDED, finished_at=p.now, result=p.result, error=p.error)
    .values(due_at=p.due_at, retry_block=None)
)
_FINAL_ERROR = Statement(select(jobs.c.error).where(*OURS))
_SET_ERROR = Statement(update(jobs).where(*OURS).values(error=p.error))


class Recorded(Struct, frozen=True, gc=False):
    """An outcome and the stage that it led to, or None if its claim was lost."""

    outcome: Outcome
    stage: Stage | None
    #: Whether it is a success that went into its row just as it is.
    plain: bool = False


def finish(tx: Transaction, outcomes: Sequence[Outcome]) -> list[Recorded]:
    """Writes outcomes. One that only lets go of a job recorded earlier is not in the result."""
    if not outcomes:
        return []
    counted, rest = _succeed(tx, outcomes)
    recorded = [*map(Recorded, counted, repeat(Stage.SUCCEEDED), repeat(True))]
    for outcome in rest:
        if outcome.hold:  # Whatever becomes of the job, the other side has asked for a rest.
            until = min(outcome.finished_at, tx.now) + outcome.hold.duration
            limits.hold(tx, outcome.hold.limit, outcome.claim.limit_key, until)
        if one := _apply(tx, outcome):
            recorded.append(one)
            if one.stage is Stage.SUCCEEDED or (
                one.stage is not None and outcome.ending.is_failure
            ):
                counted.append(one.outcome)
    activity.record(tx, counted)
    if keyed := [each.claim.id for each in counted if each.claim.key is not None]:
        messages.pass_to_follow_ups(tx, keyed)
    claims = [outcome.claim for outcome in outcomes]
    limits.check_soon(tx, {claim.limit_key for claim in claims})
    cascades.pass_on_end(tx, [claim.id for claim in claims])
    return recorded


def _succeed(tx: Transaction, outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[Outcome]]:
    """Writes the plain successes in one statement, as nothing in a row can change their fate.

    Returns those, and the rest.
    """
    succeeded, stage = Ending.SUCCEEDED, Stage.SUCCEEDED
    plain = [o for o in outcomes if o.ending is succeeded and o.error is None and not o.late]
    rows = [
        (each.claim.id, each.claim.token, each.started_at, each.finished_at, each.result or "null")
        for each in plain
    ]
    written = tx.many(_SUCCEED, rows)
    if not written:
        return [], list(outcomes)
    if written < len(rows):
        # This worker froze, and another took back some of its jobs. We cannot tell which, as that
        # is too rare to pay for RETURNING in every turn. The worker redoes these one by one.
        raise ClaimLost("Some of these jobs were given to another worker.")
    tx.count_all(Counter([each.claim.lane_id for each in plain]), Stage.RUNNING, stage)
    others = outcomes if len(plain) < len(outcomes) else ()
    rest = [o for o in others if o.ending is not succeeded or o.error is not None or o.late]
    return plain, rest


def _apply(tx: Transaction, outcome: Outcome) -> Recorded | None:
    claim = outcome.claim
    row = tx.first(_LOCK, id=claim.id, token=claim.token)
    if row is None:
        return Recorded(outcome, None)
    stage, cancel_requested, on_dead, holder, failures, crashes, retry_block, paused_by = row
    if (failures, crashes) != (claim.failures, claim.crashes):
        # The handler has got somewhere since, which resets them, in a process of its own.
        claim = msgspec.structs.replace(claim, failures=failures, crashes=crashes)
        outcome = msgspec.structs.replace(outcome, claim=claim)
    recorded = None
    if stage == Stage.RUNNING:
        cleaned_up = journal.retry_block_in(retry_block)
        new_stage = _transition(tx, outcome, bool(cancel_requested), cleaned_up, on_dead)
        if paused_by is not None:
            new_stage = job_rows.pause_again(tx, claim.id, paused_by)
        recorded = Recorded(outcome, new_stage)
        if outcome.ending.kept_in_history:
            _remember(tx, outcome, workers.worker_address(tx, holder))
    elif stage == Stage.SUCCEEDED and not outcome.held:
        # The handler called `complete` and committed, and then returned, raised or crashed. Its
        # effects are there, so the job has succeeded, however the attempt ended.
        completed = Outcome(claim, Ending.SUCCEEDED, outcome.started_at, outcome.finished_at)
        recorded = Recorded(completed, Stage.SUCCEEDED)
    elif outcome.late and stage in (Stage.DEAD, Stage.CANCELLED):
        _note_late_return(tx, outcome)
    elif outcome.late and _mark_succeeded(
        tx, claim, outcome.result, outcome.error, outcome.finished_at
    ):
        recorded = Recorded(outcome, Stage.SUCCEEDED)
    if not outcome.held:
        tx.run(_LET_GO, id=claim.id, token=claim.token)
        tx.wake_workers = True
    return recorded


def _transition(
    tx: Transaction,
    outcome: Outcome,
    cancel: bool,
    cleaned_up: RetryBlock | None,
    on_dead: str | None,
) -> Stage:
    claim, ending = outcome.claim, outcome.ending
    new = decide(outcome, cancel, tx.now, cleaned_up)
    # A job that is handed back gets again what its claim has cleared.
    handed_back = ending is Ending.UNSTARTED and not new.stage.finished
    tx.run(
        _APPLY,
        id=claim.id,
        token=claim.token,
        stage=int(new.stage),
        due_at=new.due_at,
        attempt=new.attempt,
        failures=new.failures,
        crashes=new.crashes,
        expires_at=claim.expires_at if handed_back else None,
        wait_kind=claim.wait_kind if handed_back else None,
        wait_name=claim.wait_name if handed_back else None,
        retry_block=new.retry_block and to_json(new.retry_block),
        started_at=outcome.started_at if new.attempt else None,
        finished_at=outcome.finished_at if new.stage.finished else None,
        error=new.error and to_json(new.error),
        result=outcome.result,
    )
    tx.count(claim.lane_id, Stage.RUNNING, new.stage)
    if ending.is_failure:
        tx.count(claim.lane_id, None, Total.FAILED)
    if outcome.unsaved:
        journal.save_with_outcome(tx, claim.id, outcome.unsaved)
    if outcome.suspension and not new.stage.finished:
        messages.set_aside(tx, claim, outcome.suspension)
    if outcome.failed_wait:
        journal.forget(tx, claim.id, [outcome.failed_wait])
    if new.stage is Stage.DEAD and on_dead:
        with suppress(msgspec.DecodeError):  # A damaged row must still be able to die.
            sequel = msgspec.json.decode(on_dead, type=OnDead)
            enqueue(tx, [sequel.job_for(claim.id, claim.lane.namespace)])
    return new.stage


def _note_late_return(tx: Transaction, outcome: Outcome) -> None:
    """The job stays as it is, since others may have acted on its end, as `on_dead` does."""
    claim, seconds = outcome.claim, (outcome.finished_at - outcome.started_at) / clock.SECOND
    [stored] = tx.first(_FINAL_ERROR, id=claim.id, token=claim.token)
    with suppress(msgspec.DecodeError):  # A damaged row must still be let go.
        error = msgspec.json.decode(stored or "", type=ErrorInfo)
        note = f"Its handler later returned, after {seconds:.1f} s, so a retry may repeat its work."
        error = dataclasses.replace(error, message=f"{error.message} {note}")
        tx.run(_SET_ERROR, id=claim.id, token=claim.token, error=to_json(error))


def _remember(tx: Transaction, outcome: Outcome, worker: str | None) -> None:
    claim = outcome.claim
    tx.run(
        _REMEMBER,
        job=claim.id,
        number=claim.attempt,
        started_at=outcome.started_at,
        finished_at=outcome.finished_at,
        outcome=outcome.ending.value,
        error=outcome.error and to_json(outcome.error),
        worker=worker,
    )
    if claim.attempt > HISTORY:
        tx.run(_FORGET, job=claim.id, number=claim.attempt - HISTORY)


def complete(tx: Transaction, claim: Claim, result: str | None, note: ErrorInfo | None) -> None:
    """Marks a job succeeded in its handler's transaction.

    The job stays held. Its end is passed on when the worker lets go of it, or is found dead, so
    that the handler's transaction locks this one row and nothing that others need.
    """
    if not _mark_succeeded(tx, claim, result, note, tx.now):
        raise claim_lost(claim)


def _mark_succeeded(
    tx: Transaction, claim: Claim, result: str | None, note: ErrorInfo | None, at: int
) -> bool:
    """For a held job that is running or, after an attempt that ran late, waits for its next."""
    proof = {"id": claim.id, "token": claim.token, "nonce": claim.nonce}
    values = {"now": at, "due_at": claim.due_at, "result": result, "error": note and to_json(note)}
    # In the order in which a worker moves the job, so that we cannot miss it on its way.
    for stage in (Stage.RUNNING, Stage.SCHEDULED, Stage.READY, Stage.PAUSED):
        if tx.run(_COMPLETE, old_stage=int(stage), **proof, **values):
            tx.count(claim.lane_id, stage, Stage.SUCCEEDED)
            return True
    return False


# Jobs that their worker hands back, or that another takes from it.

_HELD_CLAIMS = (
    select(jobs.c.started_at, jobs.c.lane, jobs.c.token, *NAMES, *claim_columns(jobs.c.attempt))
    .join_from(jobs, lanes, lanes.c.id == jobs.c.lane)
    .where(jobs.c.holder == p.worker)
    .limit(p.limit)
)
_CLAIMS, _ONE_CLAIM = Statement(_HELD_CLAIMS), Statement(_HELD_CLAIMS.where(jobs.c.id == p.id))


def outcomes_for(
    tx: Transaction,
    worker: int,
    ending: Ending,
    error: ErrorInfo | None = None,
    most: int = sys.maxsize,
    only: int | None = None,
) -> list[Outcome]:
    """An outcome for each job that a worker holds, or for the job `only`."""
    rows = tx.all(_CLAIMS if only is None else _ONE_CLAIM, worker=worker, limit=most, id=only)
    return [
        Outcome(
            Claim(lane, Lane(*row[:4]), token, *row[4:]), ending, started_at, tx.now, None, error
        )
        for started_at, lane, token, *row in rows
    ]


def recover(
    tx: Transaction,
    seen: workers.Pulse,
    reason: str,
    only: int | None = None,
    *,
    frozen: bool = False,
) -> list[Recorded]:
    """Takes back a chunk of a dead or `frozen` worker's jobs, unless it beat since `seen`."""
    if seen not in workers.pulses(tx):
        return []
    if not frozen and workers.was_stopping(tx, seen.worker):
        # Most likely its supervisor ran out of patience, which is no fault of the jobs'.
        ending = Ending.INTERRUPTED
        cause = ErrorInfo("Interrupted", "Its worker was killed while it was stopping.")
    else:
        ending, cause = Ending.CRASHED, ErrorInfo("Crash", reason)
    outcomes = outcomes_for(tx, seen.worker, ending, cause, job_rows.MOST_ROWS, only)
    if frozen:
        workers.note_taken_away(tx, seen.worker, [outcome.claim.id for outcome in outcomes])
    return finish(tx, outcomes)


# Progress.

# A handler calls `complete`, which locks the row until its own commit, while the worker's turn is
# writing its progress. That is not worth stalling the turn for, so a locked row is skipped.
_FREE = locked(select(jobs.c.id), skip=True).where(*OURS).correlate(None)
_REPORT = Statement(
    update(jobs).where(jobs.c.id == _FREE.scalar_subquery()).values(progress=p.progress)
)


def report_progress(tx: Transaction, claim: Claim, progress: Progress) -> bool:
    return bool(tx.run(_REPORT, id=claim.id, token=claim.token, progress=to_json(progress)))
