"""The state machine: the stages of a job, and where the outcome of an attempt leads.

    enqueue ─► BLOCKED ─► SCHEDULED ─► READY ─► RUNNING ─► SUCCEEDED
                              ▲        ▲  ▲        ├─────► DEAD
                              │   PARKED  └────────┤       CANCELLED, from any unfinished stage
                              └────────────────────┘

A new job enters at the first of BLOCKED, SCHEDULED and READY that applies to it. A running job
that waits goes back to BLOCKED, or for a `suspend` to SCHEDULED. One whose worker did not wait for
its handler, as after a timeout, goes from SCHEDULED or READY to SUCCEEDED if that still returns.

A pause takes a BLOCKED job to PAUSED_BLOCKED, and any other that waits to PAUSED. What would have
freed the first leads it to the second. A running job is paused after its outcome.
"""

import dataclasses
from enum import IntEnum, StrEnum

from msgspec import Struct

from litequeue.model.errors import ClaimLost
from litequeue.model.journal import Key, RetryBlock, Suspension, Unsaved
from litequeue.model.limits import Hold
from litequeue.model.options import Lane
from litequeue.model.raised import Raised
from litequeue.model.values import ErrorInfo, State

#: From this many crashes on, a job is a suspect, and a worker runs one suspect at a time.
SUSPECT_CRASHES = 2
#: From this many on it runs alone, so the next crash is its own and sends it to `dead`.
ALONE_CRASHES = 4
#: The type of the error in the history of an attempt that a pause has interrupted.
PAUSE_NOTE = "Paused"


class Stage(IntEnum):
    """A job's stored state. The numbers are on disk, and indexes rely on their order."""

    PAUSED_BLOCKED = -2
    """Paused, and also waiting for another job or for a message."""
    PAUSED = -1
    READY = 0
    RUNNING = 1
    SCHEDULED = 2
    PARKED = 3
    """Due, but its `limit_key` has no room."""
    BLOCKED = 4
    """Waiting for another job, or for a message."""
    DEAD = 5
    SUCCEEDED = 6
    CANCELLED = 7

    @classmethod
    def waiting(cls, due_at: int, now: int) -> "Stage":
        return cls.READY if due_at <= now else cls.SCHEDULED

    @property
    def finished(self) -> bool:
        return self >= Stage.DEAD

    @property
    def paused(self) -> bool:
        return self < Stage.READY

    def state(self, due: bool = False) -> State:
        """What users see. A job that fell due is `ready` before any worker has noticed."""
        if self is Stage.PARKED or (self is Stage.SCHEDULED and due):
            return State.READY
        if self.paused:
            return State.PAUSED
        return State.SCHEDULED if self is Stage.BLOCKED else State[self.name]


#: A job in one of these waits for another job or for a message.
BLOCKED_STAGES = (Stage.BLOCKED, Stage.PAUSED_BLOCKED)


class Ending(StrEnum):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    CRASHED = "crashed"
    SNOOZED = "snoozed"
    WAITING = "waiting"
    """It stopped at a wait, and the same attempt goes on after that."""
    UNSTARTED = "unstarted"
    """Claimed, then handed back before any thread took it."""

    @property
    def spends_retry(self) -> bool:
        return self in (Ending.FAILED, Ending.TIMED_OUT)

    @property
    def is_failure(self) -> bool:
        """Whether the totals and the activity count it as a failed attempt."""
        return self.spends_retry or self is Ending.CRASHED

    @property
    def is_cut_short(self) -> bool:
        """Whether the handler was kept from coming to an end of its own."""
        return self in (Ending.TIMED_OUT, Ending.INTERRUPTED, Ending.CRASHED)

    @property
    def kept_in_history(self) -> bool:
        return self.is_failure or self is Ending.INTERRUPTED


class Claim(Struct, gc=False):
    """A job as its worker sees it. Every later write to the job must show `token`."""

    lane_id: int
    lane: Lane
    token: int
    rank: int
    due_at: int
    id: int
    attempt: int
    arguments: str
    enqueued_at: int
    meta: str | None
    nonce: int
    has_rare_fields: bool
    """Whether any of the following is set, as for most jobs none is."""
    payload_size: int | None = None
    failures: int = 0
    crashes: int = 0
    key: str | None = None
    limit_key: str | None = None
    schedule: str | None = None
    retries: int | None = None
    timeout: int | None = None
    expires_at: int | None = None
    first_due_at: int | None = None
    call_note: str | None = None
    is_workflow: int = 0
    wait_kind: str | None = None
    wait_name: str | None = None
    """The wait that it was woken from, if this claim continues an attempt."""
    may_be_newer: bool = False
    """Whether it may come from newer code than the worker's. It is no column, so it comes last."""


class Outcome(Struct, frozen=True, gc=False):
    """The end of an attempt, encoded and ready to write."""

    claim: Claim
    ending: Ending
    started_at: int
    finished_at: int
    result: str | None = None
    error: ErrorInfo | None = None
    delay: int | None = None
    """The wait before the next attempt. None after a failure means that no retry is left."""
    held: bool = False
    """The handler has not returned, so the job may not start again yet."""
    suspension: Suspension | None = None
    """The wait at which it stopped."""
    failed_wait: Key | None = None
    """The key of the wait whose failure or timeout escaped the handler."""
    raised: Raised | None = None
    """The handler's exception, for the log."""
    unsaved: tuple[Unsaved, ...] = ()
    """What the run has yet to add to the journal."""
    retry_block: RetryBlock | None = None
    """Why it is dead at once, if that is for a handled error or a clean-up."""
    late: bool = False
    """It is a success that follows a `held` outcome of the same attempt."""
    retriable: bool = False
    """It is a failure that only the lack of retries makes final, unlike an `Abort`."""
    excused: bool = False
    """It is such a failure, after which a condition was false. So it spends no retry."""
    hold: Hold | None = None
    """What its `Snooze` asks of the other jobs under its limit."""


class Transition(Struct, frozen=True):
    """The job after an outcome."""

    stage: Stage
    due_at: int
    attempt: int
    failures: int
    crashes: int
    error: ErrorInfo | None
    retry_block: RetryBlock | None


def cancellation(reason: str = "On request.") -> ErrorInfo:
    return ErrorInfo("Cancelled", reason)


def claim_lost(claim: Claim) -> ClaimLost:
    return ClaimLost(
        f"Attempt {claim.attempt} of job {claim.id} is over: it timed out, was interrupted, was "
        "completed already, or was given to another worker. Roll back and return."
    )


def decide(
    outcome: Outcome, cancel_requested: bool, now: int, cleaned_up: RetryBlock | None = None
) -> Transition:
    """Where an outcome takes a running job. `cleaned_up` is what the attempt noted on its way."""
    claim, ending = outcome.claim, outcome.ending
    due_at, error = claim.due_at, outcome.error
    if ending is Ending.SUCCEEDED:
        stage = Stage.SUCCEEDED
    elif cancel_requested:
        stage, error = Stage.CANCELLED, cancellation()
    elif cleaned_up and ending.is_cut_short:
        stage, cause = Stage.DEAD, error or ErrorInfo("Interrupted", "It was cut short.")
        error = dataclasses.replace(cause, message=f"{cause.message} {cleaned_up.explain()}")
    elif (wait := outcome.suspension) is not None:
        timed = wait.kind == "suspend"
        due_at = wait.deadline or now if timed else now
        stage = Stage.waiting(due_at, now) if timed else Stage.BLOCKED
    elif ending is Ending.SNOOZED and outcome.hold and 0 < outcome.hold.duration == outcome.delay:
        # The hold keeps it back, so it need not give up its place. One of no time would not, and
        # from the front of the line the job would shut all others out.
        stage = Stage.READY
    elif outcome.excused:
        stage = Stage.READY
    elif outcome.delay is not None:
        due_at = min(outcome.finished_at, now) + outcome.delay
        stage = Stage.waiting(due_at, now)
    elif ending.spends_retry or (ending is Ending.CRASHED and claim.crashes >= ALONE_CRASHES):
        stage = Stage.DEAD
    else:
        # It keeps its due time, and with that its place at the front.
        stage = Stage.READY
        if ending is Ending.INTERRUPTED and error and error.type == PAUSE_NOTE:
            error = None  # Nothing is wrong with the job.
    return Transition(
        stage,
        due_at,
        # The next claim adds one, and so comes back to the same number.
        claim.attempt - (ending is Ending.UNSTARTED and claim.wait_kind is None),
        claim.failures + (ending.spends_retry and not outcome.excused),
        claim.crashes + (ending is Ending.CRASHED),
        error,
        outcome.retry_block or cleaned_up if stage in (Stage.DEAD, Stage.CANCELLED) else None,
    )
