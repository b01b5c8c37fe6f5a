"""Why does this wait? The answer is a `Reason`, which is decided and put into words here alone.

It has two sources. A job's own row says what it is blocked on or when it is due, which the store
gives as `JobInfo.waiting_for`. A job that is ready waits for something about its queue or the
workers. That is the same for its whole lane, so a `Survey` finds it once for each.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, assert_never

from litequeue.api.wording import worker_name
from litequeue.model import clock
from litequeue.model.codec import messages
from litequeue.model.conditions import Unmet
from litequeue.model.crontabs import label_of
from litequeue.model.durations import relative
from litequeue.model.jobs import ALONE_CRASHES
from litequeue.model.limits import Limits
from litequeue.model.options import Lane
from litequeue.model.text import some
from litequeue.model.values import JobInfo, State, Stats, WorkerInfo
from litequeue.store import journal, limits
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import listing, live_workers
from litequeue.store.queries.live_workers import LiveWorker, Suspect
from litequeue.store.workers import Report
from litequeue.worker.dispatch import in_flight
from litequeue.worker.running.outcomes import LeftToNewerWorker, NeedsNewerCode

Kind = Literal[
    # Of a scheduled job.
    "time", "suspended", "retry", "message", "sequence", "jobs", "last_attempt_runs",
    # Of a paused job.
    "job_paused", "ancestor_paused",
    # Of a ready job.
    "limit_key", "needs_newer_code", "runs_alone", "next_in_line",
    # Of all the ready jobs of a lane.
    "paused", "no_runner", "no_worker", "queue_unserved", "unknown_task", "workers_stopping",
    "workers_faulty", "other_runs_alone", "other_must_run_alone", "suspects_turn", "limit", "busy",
    "limit_zero", "held", "condition",
    # Of a running job.
    "worker_fault", "worker_died", "asked_to_stop", "asked_to_pause",
]  # fmt: skip

#: The coarser word for a lane's reason that `status --json` and the metrics publish.
Cause = Literal[
    "paused", "no_worker", "unknown_task", "limit", "worker_fault", "crashes", "condition"
]
_CAUSES: dict[Kind, Cause] = {
    "paused": "paused",
    "no_runner": "no_worker",
    "no_worker": "no_worker",
    "queue_unserved": "no_worker",
    "workers_stopping": "no_worker",
    "unknown_task": "unknown_task",
    "workers_faulty": "worker_fault",
    "other_runs_alone": "crashes",
    "other_must_run_alone": "crashes",
    "suspects_turn": "crashes",
    "limit": "limit",
    "condition": "condition",
    "limit_zero": "limit",
    "held": "limit",
}

TAKE_OVER = "The next worker to start takes over at once."
_ROOM_IN = {"threads": "thread", "processes": "child process", "coroutines": "coroutine slot"}


@dataclass(frozen=True, slots=True)
class Reason:
    """Each kind fills the fields that its sentence in `_in_words` uses."""

    kind: Kind
    #: Of the message, sequence, limit's key, suspension or worker that it is about.
    name: str | None = None
    #: The jobs that it waits for, dead ones first. A deleted one has no state.
    jobs: Mapping[int, State | None] = field(default_factory=dict)
    #: The awaited message's type, unless any would do.
    type_name: str | None = None
    #: The attempt that failed.
    attempt: int = 0
    #: As in "in 5 min".
    due: str = ""
    suspect: Suspect | None = None
    #: Those that are full. One worker may give an async task `coroutines`, and another `threads`.
    pools: tuple[str, ...] = ()
    fault: "WorkerFault | None" = None
    #: What the worker that handed the job back has said.
    note: str = ""
    unmet: Unmet | None = None
    #: The name of the limit that it is about, unless that is the task's own.
    limit: str | None = None
    #: The job whose pause has reached it.
    paused_by: int | None = None

    @property
    def message(self) -> str:
        """Whole sentences."""
        return _in_words(self)

    @property
    def room(self) -> str:
        """What to say after "a free"."""
        return " or ".join(_ROOM_IN[pool] for pool in self.pools)


@dataclass(frozen=True, slots=True)
class Holdup:
    """The ready jobs of one task in one queue, and why they are not running."""

    lane: Lane
    ready: int
    reason: Reason

    @property
    def cause(self) -> Cause | None:
        """None if they only wait for room in a pool."""
        return _CAUSES.get(self.reason.kind)

    @property
    def is_harmless(self) -> bool:
        """Whether the task's own options make it wait, so that it is no cause for alarm."""
        unmet = self.reason.unmet
        return self.cause == "limit" or (unmet is not None and unmet.fault is None)


@dataclass(frozen=True, slots=True)
class WorkerFault:
    """What is wrong with a worker that is alive."""

    worker: WorkerInfo
    kind: Literal["frozen", "failing", "stuck"]
    message: str
    job_ids: tuple[int, ...]

    @property
    def title(self) -> str:
        """What to say after "The worker"."""
        return "has stuck jobs" if self.kind == "stuck" else f"is {self.kind}"


@dataclass(frozen=True, slots=True)
class Survey:
    """The live workers of a namespace, or of all, and what they cannot start."""

    workers: tuple[WorkerInfo, ...]
    faults: tuple[WorkerFault, ...]
    #: What is wrong with each crontab that a live runner could not load.
    bad_crontabs: tuple[str, ...]
    holdups: dict[Lane, Holdup]
    #: For each task that a live worker has under a limit.
    limits: dict[str, Limits]
    #: What each worker says of itself.
    reports: dict[WorkerInfo, Report]


# The words.


def _in_words(why: Reason) -> str:
    suspect = why.suspect or Suspect(crashes=0, job_id=0)
    limit = f"the limit {why.limit!r}" if why.limit else "the task's limit"
    match why.kind:
        case "time":
            return f"It is not due yet, and can start {why.due}."
        case "suspended":
            return f"It is suspended at {why.name!r}, and goes on {why.due}."
        case "retry":
            return f"Attempt {why.attempt} failed. It is retried {why.due}."
        case "message":
            of_type = f" Its type is {why.type_name}." if why.type_name else ""
            return f"It waits for the message {why.name!r}.{of_type}"
        case "sequence":
            return f"It waits its turn in sequence {why.name!r}, behind {_in_the_way(why.jobs)}"
        case "jobs":
            return f"It waits for {_in_the_way(why.jobs)}"
        case "last_attempt_runs":
            return f"Its last attempt has not returned, on {why.name}. It starts again after that."
        case "job_paused":
            return "It is paused, and does not run until it is resumed."
        case "ancestor_paused":
            return f"It was paused with job {why.paused_by}, from which it descends. Resume either."
        case "limit_key" if why.limit:
            return f"It waits for the shared limit {why.limit!r} on {why.name!r}."
        case "limit_key":
            return f"It waits for its task's concurrency or rate limit on {why.name!r}."
        case "needs_newer_code":
            return why.note
        case "runs_alone":
            return (
                f"It is due, but after {suspect.crashes} crashes it runs alone. It starts when a "
                "worker has finished its other jobs."
            )
        case "next_in_line":
            return "It is due, and starts when a worker gets to it."
        case "paused":
            return "The queue is paused. Resume it."
        case "no_runner":
            return "No runner has this crontab. Start `litequeue cron FILE`."
        case "no_worker":
            return "No worker is alive. Start the application, or `litequeue worker`."
        case "queue_unserved":
            return "No live worker serves this queue. Start one that does."
        case "unknown_task":
            return "No worker has this task. If it was renamed, add it to aliases=."
        case "workers_stopping":
            return "Every worker that has this task is stopping. Start another."
        case "workers_faulty":
            return "Every worker that has this task is frozen or failing."
        case "other_runs_alone":
            return (
                f"Job {suspect.job_id} runs alone, as it has met {suspect.crashes} crashes. Its "
                "worker starts no other job until it ends."
            )
        case "other_must_run_alone":
            return (
                f"Job {suspect.job_id} must run alone, as it has met {suspect.crashes} crashes. No "
                "job behind it starts until a worker has finished its others, and then that one."
            )
        case "suspects_turn":
            return (
                "After two crashes a job is a suspect, and a worker runs one suspect at a time. "
                f"Job {suspect.job_id} has that turn."
            )
        case "limit_zero":
            return f"No job starts while {limit} has concurrency 0. See `litequeue limits`."
        case "held":
            on_key = "" if why.name is None else f" on {why.name!r}"
            return f"A Snooze holds back jobs under {limit}{on_key}, and ends {why.due}."
        case "limit" if why.limit:
            return f"The task shares {limit}, so its jobs take turns with all under that."
        case "limit":
            return "The task has a concurrency or rate limit, so its jobs take turns."
        case "condition":
            assert why.unmet
            return why.unmet.message
        case "busy":
            more = ", ".join(why.pools)
            return f"Every {why.room} is busy. Look for stuck jobs, or add {more} or workers."
        case "worker_fault":
            assert why.fault
            return f"Its worker {why.fault.title}. {why.fault.message}"
        case "worker_died":
            return f"Its worker has died. {TAKE_OVER}"
        case "asked_to_stop":
            return "It has been asked to stop, and still succeeds if its handler returns."
        case "asked_to_pause":
            return "It has been asked to stop, and is paused once its handler has."
    assert_never(why.kind)


def _in_the_way(jobs: Mapping[int, State | None]) -> str:
    """The end of a sentence that names these jobs, and what to do if one is dead."""
    each = [f"{job_id} ({state or 'deleted'})" for job_id, state in jobs.items()]
    if len(each) == listing.MOST_IDS:
        named = f"jobs {', '.join(each[:3])} and many more"
    else:
        named = f"job{'s' * (len(each) != 1)} {some(each)}" if each else "other jobs"
    dead = [job_id for job_id, state in jobs.items() if state is State.DEAD]
    if dead:
        return f"{named}. Retry or delete job {dead[0]}."
    paused = [job_id for job_id, state in jobs.items() if state is State.PAUSED]
    return f"{named}. Resume job {paused[0]}." if paused else f"{named}."


# One job.


def of_job(db: Database, job: JobInfo, survey: Survey) -> Reason | None:
    """None for a job that has finished, or runs as it should. `survey` covers its namespace."""
    if job.state is State.RUNNING:
        return _of_running(db, job, survey)
    if job.state is State.PAUSED:
        return as_stored(db, job)
    if job.state not in (State.SCHEDULED, State.READY):
        return None
    if job.worker and (job.waiting_for is None or job.waiting_for.kind == "retry"):
        return Reason("last_attempt_runs", job.worker)
    return _of_ready(db, job, survey) if job.state is State.READY else as_stored(db, job)


def as_stored(db: Database, job: JobInfo) -> Reason | None:
    """What `job.waiting_for` says, with the details that it leaves out."""
    if job.state is State.PAUSED:
        by = db.read(lambda tx: listing.paused_by(tx, job.id))
        return Reason("job_paused" if by in (job.id, None) else "ancestor_paused", paused_by=by)
    if (wait := job.waiting_for) is None:
        return None
    match wait.kind:
        case "time" | "retry":
            due = relative(job.due_at, clock.to_datetime(db.now()))
            kind: Kind = "suspended" if wait.name else wait.kind
            return Reason(kind, wait.name, attempt=job.attempt, due=due)
        case "message":
            schema = db.read(lambda tx: journal.awaited_schema(tx, job.id, wait.name or ""))
            return Reason("message", wait.name, type_name=schema and messages.type_name(schema))
        case "sequence" | "jobs":
            states = db.read(lambda tx: listing.states(tx, wait.job_ids))
            return Reason(wait.kind, wait.name, {each: states.get(each) for each in wait.job_ids})
        case "limit":
            return Reason("limit_key", wait.name)
        case "condition":
            return Reason("condition", unmet=Unmet(wait.name or ""))


def _of_ready(db: Database, job: JobInfo, survey: Survey) -> Reason:
    """What stops its whole lane comes first, then its own reasons, then what only slows a lane."""
    holdup = survey.holdups.get(Lane(job.namespace, job.queue, job.task))
    if holdup and holdup.cause not in (None, "limit", "crashes"):
        return holdup.reason
    if (limit := survey.limits.get(job.task)) and (
        limited := db.read(lambda tx: _of_limited(tx, job, limit))
    ):
        return limited
    # A condition that one worker lacks holds up nothing while another has it.
    if (stored := as_stored(db, job)) and stored.kind != "condition":
        return stored
    waits_until = clock.from_datetime(job.enqueued_at) + in_flight.WAIT
    left = LeftToNewerWorker.__name__, NeedsNewerCode.__name__
    if job.error and job.error.type in left and db.now() < waits_until:
        return Reason("needs_newer_code", note=job.error.message)
    if (crashes := db.read(lambda tx: listing.crashes(tx, job.id))) >= ALONE_CRASHES:
        return Reason("runs_alone", suspect=Suspect(crashes=crashes, job_id=job.id))
    # A hold that `_of_limited` did not find is on another `limit_key` than this job's.
    return holdup.reason if holdup and holdup.reason.kind != "held" else Reason("next_in_line")


def _of_limited(tx: Transaction, job: JobInfo, limit: Limits) -> Reason | None:
    shared, key = _shared_name(limit, job.task), limits.key_of(tx, job.id)
    if limit.concurrency == 0:
        return Reason("limit_zero", limit=shared)
    if until := limits.held_until(tx, limit.name, key):
        return Reason("held", key, due=_from_now(tx, until), limit=shared)
    if job.waiting_for and job.waiting_for.kind == "limit":
        return Reason("limit_key", key, limit=shared)
    return None


def _shared_name(limit: Limits, task: str) -> str | None:
    return None if limit.name == task else limit.name


def _from_now(tx: Transaction, instant: int) -> str:
    return relative(clock.to_datetime(instant), clock.to_datetime(tx.now))


def _of_running(db: Database, job: JobInfo, survey: Survey) -> Reason | None:
    for fault in survey.faults:
        if job.id in fault.job_ids:
            return Reason("worker_fault", fault=fault)
    if not any(job.worker == worker_name(each) for each in survey.workers):
        return Reason("worker_died")
    if job.cancel_requested:
        return Reason("asked_to_stop")
    return Reason("asked_to_pause") if db.read(lambda tx: listing.paused_by(tx, job.id)) else None


# Lanes and their workers.


def survey(
    db: Database,
    namespace: str | None,
    by_lane: Mapping[Lane, Stats],
    paused: Collection[tuple[str, str]],
) -> Survey:
    """`by_lane` has the namespace's counts, and `paused` its paused queues."""
    suspects, everyone = db.read(live_workers.suspects_in_front), live_workers.live(db, None)
    live = [each for each in everyone if each.sees(namespace)]
    ready, keyed = Counter[Lane](), set()
    for lane, counts in by_lane.items():
        if counts.ready:
            whole = Lane(lane.namespace, lane.queue, lane.task)
            ready[whole] += counts.ready
            if lane.keyed:
                keyed.add(whole)
    stored = db.read(limits.stored)
    in_force = {task: each for w in everyone for task, each in w.profile.limits(stored).items()}
    held = {name for name, each in stored.items() if each.held_until is not None}
    holdups = {}
    for lane, count in ready.most_common():
        claiming = [each for each in live if each.claims(lane)]
        busy, limit = _why_busy(lane, claiming), in_force.get(lane.task)
        if reason := (
            _why_unserved(lane, (lane.namespace, lane.queue) in paused, live)
            or _why_unmet(lane, claiming)
            or _why_throttled(lane, claiming, suspects)
            or (limit and limit.name in held and _why_held(db, lane, limit))
            or (limit and _why_limited(lane, limit, lane in keyed, everyone, busy is not None))
            or busy
        ):
            holdups[lane] = Holdup(lane, count, reason)
    return Survey(
        tuple(each.info() for each in live),
        tuple(fault for each in live if (fault := _fault(each))),
        tuple(dict.fromkeys(bad for each in live for bad in each.profile.report.load_errors)),
        holdups,
        in_force,
        {each.info(): each.profile.report for each in live},
    )


def _why_unserved(lane: Lane, paused: bool, live: list[LiveWorker]) -> Reason | None:
    if paused:
        return Reason("paused")
    serving = [each for each in live if each.profile.serves(lane)]
    if label_of(lane.task) and not serving:
        return Reason("no_runner")
    if not live:
        return Reason("no_worker")
    if not any(each.profile.watches(lane) for each in live):
        return Reason("queue_unserved")
    if not serving:
        return Reason("unknown_task")
    staying = [each for each in serving if not each.profile.report.stopping]
    if not staying:
        return Reason("workers_stopping")
    if all(each.frozen or each.profile.report.problem for each in staying):
        return Reason("workers_faulty")
    return None


def _why_unmet(lane: Lane, claiming: list[LiveWorker]) -> Reason | None:
    """Each worker asks for itself, and one is enough."""
    unmet = [found for each in claiming if (found := each.profile.report.unmet.get(lane.task))]
    if not unmet or len(unmet) < len(claiming):
        return None
    return Reason("condition", unmet=min(unmet, key=lambda each: each.fault is None))


def _why_throttled(
    lane: Lane, claiming: list[LiveWorker], suspects: list[tuple[Lane, Suspect]]
) -> Reason | None:
    """Whether care for jobs that have crashed is what keeps a worker from starting this lane's."""
    if label_of(lane.task):
        return None  # A crontab's command cannot have crashed its runner.
    reasons = [(each, _throttle(lane, each, suspects)) for each in claiming]
    if any(each.has_room_for(lane.task) and not reason for each, reason in reasons):
        return None
    return next((reason for _, reason in reasons if reason), None)


def _throttle(
    lane: Lane, worker: LiveWorker, suspects: list[tuple[Lane, Suspect]]
) -> Reason | None:
    """The rules of `Picker`, as seen from outside."""
    running = worker.suspect
    if running and running.crashes >= ALONE_CRASHES:
        return Reason("other_runs_alone", suspect=running)
    waiting = [(at, each) for at, each in suspects if worker.profile.serves(at)]
    worst = max((each for _, each in waiting), default=None)
    if worst and worst.crashes >= ALONE_CRASHES and worker.held:
        return Reason("other_must_run_alone", suspect=worst)
    ours = any(Lane(at.namespace, at.queue, at.task) == lane for at, _ in waiting)
    if running and ours and worker.has_room_for(lane.task):
        return Reason("suspects_turn", suspect=running)
    return None


def _why_held(db: Database, lane: Lane, limit: Limits) -> Reason | None:
    def read(tx: Transaction) -> Reason | None:
        if limit.concurrency == 0 or not (until := limits.lane_held_until(tx, limit.name, lane)):
            return None
        return Reason("held", due=_from_now(tx, until), limit=_shared_name(limit, lane.task))

    return db.read(read)


def _why_limited(
    lane: Lane, limit: Limits, keyed: bool, live: list[LiveWorker], busy: bool
) -> Reason | None:
    """`live` has the workers of all namespaces, as those share a task's limits."""
    shared = _shared_name(limit, lane.task)
    if limit.concurrency == 0:
        return Reason("limit_zero", limit=shared)
    running = sum(each.held[task] for each in live for task in limit.tasks)
    reached = not keyed and limit.concurrency is not None and running >= limit.concurrency
    # A rate or a key's share is not counted here. It is the cause if nothing else can be.
    uncounted = limit.rate or (keyed and limit.concurrency)
    return Reason("limit", limit=shared) if reached or (uncounted and not busy) else None


def _why_busy(lane: Lane, claiming: list[LiveWorker]) -> Reason | None:
    if not claiming or any(each.has_room_for(lane.task) for each in claiming):
        return None
    pools = {each.profile.pool_of(lane.task) for each in claiming}
    return Reason("busy", pools=tuple(sorted(pools)))


def _fault(worker: LiveWorker) -> WorkerFault | None:
    info, report = worker.info(), worker.profile.report
    if worker.frozen:
        ids = some([*map(str, worker.job_ids)], 10)
        cause = f", or one of its jobs ({ids}) holds the interpreter's lock" if ids else ""
        advice = " Give a task that holds the lock process=True." if ids else ""
        message = f"It gives no sign of life. Its process is stopped{cause}. Resume or kill it."
        if ids and worker.keeps_jobs:
            message += " Its jobs stay with it while it lives, and restart elsewhere once it ends."
        message += advice
        return WorkerFault(info, "frozen", message, worker.job_ids)
    if report.problem:
        return WorkerFault(info, "failing", report.problem, report.stuck)
    if report.stuck:
        ids = some([*map(str, report.stuck)], 10)
        message = f"These jobs ignore their timeout or cancel, and each keeps a thread: {ids}."
        return WorkerFault(info, "stuck", message, report.stuck)
    return None
