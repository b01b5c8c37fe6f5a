"""The values that the API returns."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any, Literal

#: The queue and the namespace of a job that names none.
DEFAULT = "default"


def qualified(namespace: str, name: str) -> str:
    """The name of a queue or a schedule, with its namespace unless that is the default."""
    return name if namespace == DEFAULT else f"{namespace}/{name}"


class State(StrEnum):
    """Where a job is in its life."""

    SCHEDULED = "scheduled"
    """Not yet due, between retries, or waiting for another job or a message."""
    READY = "ready"
    """Due, whether or not a worker is up."""
    RUNNING = "running"
    """Claimed by a worker."""
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    """Out of retries. It stays until someone retries or deletes it."""
    CANCELLED = "cancelled"
    PAUSED = "paused"
    """Unfinished, and kept from starting until it is resumed."""


class Priority(IntEnum):
    """Names for common priorities. Any 32-bit integer works, and higher runs first."""

    CRITICAL = 100
    HIGH = 50
    NORMAL = 0
    LOW = -50


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """An exception, or a note on why a job is as it is. A note has an empty traceback."""

    type: str
    message: str
    traceback: str = ""
    module: str | None = None
    """The one that defines the exception's class."""
    # That of a crontab's command, if it exited by itself.
    _exit_status: int | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class ErrorGroup:
    """The jobs of one task whose errors have one type. `message` is that of the latest."""

    task: str
    type: str
    message: str
    count: int
    first_at: datetime
    last_at: datetime


@dataclass(frozen=True, slots=True)
class Progress:
    """What a handler last reported."""

    done: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that did not succeed."""

    number: int
    started_at: datetime
    finished_at: datetime
    outcome: Literal["failed", "timed_out", "interrupted", "crashed"]
    error: ErrorInfo | None
    worker: str | None = None
    """`host:pid`."""


@dataclass(frozen=True, slots=True)
class LogLine:
    """One record that a job logged. `level` is a name, such as "INFO"."""

    at: datetime
    attempt: int
    level: str
    message: str


@dataclass(frozen=True, slots=True)
class Wait:
    """What keeps a job from starting, or from going on."""

    kind: Literal["time", "retry", "jobs", "message", "sequence", "limit", "condition"]
    job_ids: tuple[int, ...] = ()
    """At most 100 of the jobs in its way, dead ones first."""
    name: str | None = None
    """That of the message, the `suspend`, the sequence, the `limit_key` or the condition."""


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A snapshot of one job. `arguments` and `result` are plain JSON values."""

    id: int
    task: str
    queue: str
    namespace: str
    state: State
    priority: int
    key: str | None
    schedule: str | None
    arguments: dict[str, Any]
    attempt: int
    enqueued_at: datetime
    due_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: Progress | None
    steps: tuple[str, ...]
    result: Any
    error: ErrorInfo | None
    history: tuple[Attempt, ...]
    parent: int | None = None
    """The id of the job that spawned it."""
    sequence: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    cancel_requested: bool = False
    """Whether it is running, and has been asked to stop."""
    worker: str | None = None
    """`host:pid`, for as long as its handler runs."""
    waiting_for: Wait | None = None


EventKind = Literal["started", "progress", "waiting", "succeeded", "retrying", "dead", "cancelled"]


@dataclass(frozen=True, slots=True)
class Event:
    """A committed change to a job that this process ran."""

    kind: EventKind
    job: JobInfo


@dataclass(frozen=True, slots=True)
class Stats:
    """Jobs by state, and totals that survive pruning. `total_failed` counts attempts."""

    scheduled: int = 0
    ready: int = 0
    running: int = 0
    succeeded: int = 0
    dead: int = 0
    cancelled: int = 0
    oldest_ready_age: float | None = None
    total_enqueued: int = 0
    total_succeeded: int = 0
    total_failed: int = 0
    total_dead: int = 0
    total_cancelled: int = 0
    paused: int = 0


@dataclass(frozen=True, slots=True)
class LimitInfo:
    """A snapshot of one limit, with the numbers that are in force."""

    name: str
    concurrency: int | None
    rate_limit: str | None
    overridden: bool
    """Whether `set` has changed it, and `reset` has not been called since."""
    running: int
    """The jobs that count toward it now, of all its `limit_key`s."""
    held_until: datetime | None
    """When the last of its holds ends, if a `Snooze` holds any of its jobs back now."""


@dataclass(frozen=True, slots=True)
class Activity:
    """The attempts that ended in one minute. Times are seconds; wait is start minus due."""

    minute: datetime
    succeeded: int
    failed: int
    mean_wait: float
    max_wait: float
    mean_run: float
    max_run: float


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A live worker. `queues` is None if it serves them all."""

    host: str
    pid: int
    threads: int
    queues: tuple[str, ...] | None
    started_at: datetime
    namespace: str | None = None
    """None if it serves them all."""
    job_ids: tuple[int, ...] = ()
    """The jobs that it runs. A frozen worker keeps them here after another has taken over."""
    stuck: int = 0
    """How many of its jobs ignore their timeout or their cancel."""
    frozen: bool = False
    """Whether it has given no sign of life for 60 s or its `stall_timeout`, though it had work."""
    unmet: tuple[str, ...] = ()
    """A sentence on each condition that keeps jobs waiting there: it is false, raises or hangs."""


@dataclass(frozen=True, slots=True)
class Health:
    """`ok` means that this process's worker is started and its loop makes progress."""

    ok: bool
    running: bool
    last_error: str | None
    workers: tuple[WorkerInfo, ...]


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A snapshot of one schedule."""

    name: str
    namespace: str
    task: str
    when: str
    tz: str | None
    paused: bool
    next_at: datetime | None
    last_at: datetime | None
    last_job_id: int | None
    missed_count: int
    skipped_count: int
    last_state: State | None = None
    """That of job `last_job_id`, for as long as it is kept."""
    last_started_at: datetime | None = None
    """When that job really started. `last_at` is its slot."""
    last_success_at: datetime | None = None
    """When the newest run that succeeded ended."""
    served: bool = False
    """Whether a live worker has this schedule, and so will fire it unless it is paused."""
    rule: Any = field(default=None, hash=False)
    """A `when` that `add` takes back: an expression, a `timedelta`, None, or a stored trigger."""
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    meta: dict[str, Any] = field(default_factory=dict, hash=False)
    declared: bool = False
    """Whether a decorator defines it."""
    overridden: bool = False
    """Whether an `update` is in force."""
    running: bool = False
    stale: bool = False
    """Whether it has gone without a success for its `stale_after`."""
