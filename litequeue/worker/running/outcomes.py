"""Turns the end of a handler, a value or an exception, into an outcome. All pools share this.

Only `add_hold` changes an attempt. A failure calls the task's `retry_on` and `backoff`,
which are users' code.
"""

import dataclasses

import msgspec

from litequeue.model import checks, clock, raised, text
from litequeue.model.errors import Interrupted, LiteQueueError, Suspended
from litequeue.model.jobs import PAUSE_NOTE, Ending, Outcome, Stage, decide
from litequeue.model.journal import Key, RetryBlock, Suspension
from litequeue.model.limits import Hold
from litequeue.model.retries import Abort, Backoff, BackoffRule, Snooze, signal_in
from litequeue.model.values import ErrorInfo
from litequeue.system.threads import is_cancel
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.attempts.handler_run import HandlerRun
from litequeue.worker.reporting.log import log

_ROLLED_BACK = ErrorInfo(
    "RolledBack", "The handler called complete(), but did not commit that transaction."
)


class CannotRun(Abort):
    """The handler's body cannot be run, and no retry would change that. Its cause says why."""


class LeftToNewerWorker(CannotRun):
    """Hands back, unstarted, a job that `may_be_newer`. This worker then steps over it."""


class NeedsNewerCode(LeftToNewerWorker):
    """The job has an argument that this worker's code lacks."""


def of_value(attempt: LiveAttempt, value: object, now: int) -> Outcome:
    if attempt.run is not None and attempt.run.end is not None:
        return _of_ended_run(attempt, attempt.run, now)
    if attempt.saw_interruption:  # So it may have left its work half done.
        return of_timeout(attempt, "", now) if attempt.timed_out else of_interruption(attempt, now)
    if attempt.completed:
        # If the transaction did commit, the row says so and this is ignored.
        return of_failure(attempt, _ROLLED_BACK, now)
    result, note = (None, None) if value is None else encode_result(attempt, value)
    return Outcome(attempt.claim, Ending.SUCCEEDED, attempt.started_at or now, now, result, note)


def encode_result(attempt: LiveAttempt, value: object) -> tuple[str | None, ErrorInfo | None]:
    """The result, or a note on why it is missing. The work is done, so it is no failure."""
    try:
        return None if value is None else attempt.handler.codec.encode_result(value), None
    except Exception as error:
        return None, ErrorInfo("ResultNotStored", text.describe(error).message)


def of_error(
    attempt: LiveAttempt, error: BaseException, now: int, backoff: BackoffRule | None = None
) -> Outcome:
    if attempt.run is not None and attempt.run.end is not None:
        return _of_ended_run(attempt, attempt.run, now, backoff)
    if attempt.run is not None and (block := _retry_block(attempt, attempt.run, error)):
        return _of_blocked_retry(attempt, signal_in(error), block, now)
    error = signal_in(error)
    if isinstance(error, LeftToNewerWorker):
        return _ended(attempt, Ending.UNSTARTED, ErrorInfo(type(error).__name__, str(error)), now)
    if isinstance(error, Snooze) and not attempt.timed_out:
        return _ended(attempt, Ending.SNOOZED, None, now, error._delay)
    info = text.describe(error.__cause__ or error if isinstance(error, CannotRun) else error)
    if isinstance(error, Abort):
        return _ended(attempt, Ending.FAILED, info, now)
    if key := _failed_wait(attempt, error):
        # Any later run would get the same answer, so only a retry by hand can help.
        return msgspec.structs.replace(_ended(attempt, Ending.FAILED, info, now), failed_wait=key)
    if attempt.timed_out:
        return of_timeout(attempt, info.traceback, now, backoff)
    if attempt.interrupted:
        # Whatever it raised: a handler that is cut short often fails in its own words.
        # A coroutine's CancelledError has none.
        info = dataclasses.replace(info, message=info.message or attempt.interruption)
        return _interrupted(attempt, info, now)
    if not _is_retried(attempt, error):
        return _ended(attempt, Ending.FAILED, info, now)
    return of_failure(attempt, info, now, backoff)


def fatal_error(attempt: LiveAttempt, error: BaseException) -> ErrorInfo | None:
    """What the job would be dead of if its handler raised this now. None if it would not die."""
    now = attempt.worker.db.now()
    # The delay does not matter here, and the task's `backoff` is called only once for a failure.
    outcome = of_error(attempt, error, now, Backoff())
    dead = decide(outcome, attempt.reason == "cancel", now).stage is Stage.DEAD
    return outcome.error if dead else None


def given_up_with(attempt: LiveAttempt, now: int) -> ErrorInfo | None:
    """The job's error, if it was finished without waiting for its handler. No return mends that."""
    if attempt.detached is None:
        return None
    new = decide(attempt.detached, attempt.reason == "cancel", now)
    return new.error if new.stage.finished else None


def _of_ended_run(
    attempt: LiveAttempt, run: HandlerRun, now: int, backoff: BackoffRule | None = None
) -> Outcome:
    assert run.end is not None
    if isinstance(run.end, Suspension):
        started_at = attempt.started_at or now
        outcome = Outcome(attempt.claim, Ending.WAITING, started_at, now, suspension=run.end)
    elif isinstance(run.end, Abort):
        outcome = _ended(attempt, Ending.FAILED, text.describe(run.end), now)
    else:  # The journal was out of reach.
        outcome = of_failure(attempt, text.describe(run.end), now, backoff)
    return msgspec.structs.replace(outcome, unsaved=run.for_outcome())


def _retry_block(attempt: LiveAttempt, run: HandlerRun, error: BaseException) -> RetryBlock | None:
    def is_not_the_handlers(each: BaseException) -> bool:
        ours = isinstance(each, Suspended | Interrupted | KeyboardInterrupt)
        return ours or each is attempt.callers_error or (attempt.interrupted and is_cancel(each))

    with run.lock:
        return run.errors.retry_block(error, attempt.claim.id, is_not_the_handlers)


def _of_blocked_retry(
    attempt: LiveAttempt, error: BaseException, block: RetryBlock, now: int
) -> Outcome:
    info = text.describe(error)
    if not isinstance(error, Abort):  # That asks for no retry, so it needs no explaining.
        message = "" if isinstance(error, Snooze) else f"{info.message}\n"
        info = dataclasses.replace(info, message=f"{message}The job is dead. {block.explain()}")
    return msgspec.structs.replace(_ended(attempt, Ending.FAILED, info, now), retry_block=block)


def waits_despite(attempt: LiveAttempt, error: BaseException) -> bool:
    """Whether the job has stopped at a wait. If so, any error but that wait's own is logged."""
    if not attempt.has_stopped_at_wait:
        return False
    if not all(isinstance(each, Suspended) for each in _members(error)):
        log.warning(
            "Job %d raised an error on its way out of a wait, and waits all the same.",
            attempt.claim.id,
            exc_info=error,
        )
    return not isinstance(error, KeyboardInterrupt)


def _members(error: BaseException) -> list[BaseException]:
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [member for each in error.exceptions for member in _members(each)]


def _failed_wait(attempt: LiveAttempt, error: BaseException) -> Key | None:
    """The key of the wait of this job's that raised the error, if one did."""
    for each in _members(error):
        if isinstance(each, LiteQueueError) and each._wait:
            job_id, key = each._wait
            if job_id == attempt.claim.id:
                return key
    return None


def _is_retried(attempt: LiveAttempt, error: BaseException) -> bool:
    handler = attempt.handler
    try:
        return handler.retry_on is None or bool(handler.retry_on(error))
    except BaseException:
        log.exception("The retry_on of task %r failed, so the error is retried.", handler.name)
        return True


def of_timeout(
    attempt: LiveAttempt, where: str, now: int, backoff: BackoffRule | None = None
) -> Outcome:
    message = f"The attempt ran past its timeout of {attempt.timeout / clock.SECOND:g} s."
    error = ErrorInfo("TimeoutError", message, where)
    return _retriable(attempt, Ending.TIMED_OUT, error, now, backoff)


def of_failure(
    attempt: LiveAttempt, error: ErrorInfo, now: int, backoff: BackoffRule | None = None
) -> Outcome:
    return _retriable(attempt, Ending.FAILED, error, now, backoff)


def _retriable(
    attempt: LiveAttempt, ending: Ending, error: ErrorInfo, now: int, backoff: BackoffRule | None
) -> Outcome:
    outcome = _ended(attempt, ending, error, now, _retry_delay(attempt, backoff))
    return msgspec.structs.replace(outcome, retriable=True)


def of_kill(attempt: LiveAttempt, error: ErrorInfo, now: int) -> Outcome:
    """Its process died, was killed, or could not import the task. `retry_on` has no say."""
    return of_failure(attempt, error, now)


def with_own_backoff(attempt: LiveAttempt, outcome: Outcome) -> Outcome:
    """Fills in the delay that a child process left open, as it may lack the task's `backoff`."""
    if outcome.delay is None or not outcome.ending.spends_retry:
        return outcome
    return msgspec.structs.replace(outcome, delay=_retry_delay(attempt))


def of_interruption(attempt: LiveAttempt, now: int) -> Outcome:
    return _interrupted(attempt, ErrorInfo("Interrupted", attempt.interruption), now)


def _interrupted(attempt: LiveAttempt, error: ErrorInfo, now: int) -> Outcome:
    if attempt.reason == "pause":
        error = dataclasses.replace(error, type=PAUSE_NOTE, module=None)
    return _ended(attempt, Ending.INTERRUPTED, error, now)


def unstarted(attempt: LiveAttempt, now: int) -> Outcome:
    return Outcome(attempt.claim, Ending.UNSTARTED, now, now)


def add_hold(attempt: LiveAttempt, duration: int) -> None:
    """Adds a hold to the attempt's outcome, and has its worker keep to it from now on."""
    assert attempt.outcome
    hold = Hold(attempt.handler.limit, duration)
    attempt.outcome = msgspec.structs.replace(attempt.outcome, hold=hold)
    attempt.worker.on_hold(attempt)


def with_exception(outcome: Outcome, error: BaseException) -> Outcome:
    """Adds what a failed attempt raised, for the log's record of it."""
    if not outcome.ending.spends_retry:
        return outcome
    error = signal_in(error)
    found = raised.capture(error.__cause__ or error if isinstance(error, CannotRun) else error)
    if found and outcome.error and outcome.ending is Ending.TIMED_OUT:
        found = raised.as_timeout(found, outcome.error.message)
    return msgspec.structs.replace(outcome, raised=found)


def _retry_delay(attempt: LiveAttempt, backoff: BackoffRule | None = None) -> int | None:
    """None if no retry is left. `backoff` stands in for the task's own."""
    claim, handler = attempt.claim, attempt.handler
    if attempt.is_last:
        return None
    try:
        return checks.duration("backoff's result", (backoff or handler.backoff)(claim.failures + 1))
    except BaseException:
        log.exception("The backoff of task %r failed, so the default is used.", handler.name)
        return checks.duration("backoff", Backoff()(claim.failures + 1))


def _ended(
    attempt: LiveAttempt,
    ending: Ending,
    error: ErrorInfo | None,
    now: int,
    delay: int | None = None,
) -> Outcome:
    return Outcome(attempt.claim, ending, attempt.started_at or now, now, None, error, delay)
