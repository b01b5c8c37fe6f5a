"""The state of a whole database: its counts, its workers, and why ready jobs wait."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from litequeue.api.lite_queue import LiteQueue
from litequeue.api.reports.wording import worker_name
from litequeue.model.crontabs import label_of
from litequeue.model.jobs import ALONE_CRASHES
from litequeue.model.options import Lane
from litequeue.model.text import some
from litequeue.model.values import Stats, WorkerInfo
from litequeue.store import lanes
from litequeue.store.queries import live_workers, stats
from litequeue.store.queries.live_workers import LiveWorker, Suspect
from litequeue.store.workers import RunnerName

Cause = Literal["paused", "no_worker", "unknown_task", "limit", "worker_fault", "crashes"]
_SLOT_NAMES = {"threads": "thread", "processes": "child process", "coroutines": "coroutine slot"}


@dataclass(frozen=True, slots=True)
class Holdup:
    """Why the ready jobs of one task in one queue are not running."""

    namespace: str
    queue: str
    task: str
    ready: int
    cause: Cause
    message: str


@dataclass(frozen=True, slots=True)
class Busy:
    """Ready jobs that wait only because every slot that could run them is taken."""

    ready: int
    #: Several if one worker gives an async task `coroutines`, and another gives it `threads`.
    runners: tuple[RunnerName, ...]

    @property
    def slot(self) -> str:
        """What to say after "a free"."""
        return " or ".join(_SLOT_NAMES[runner] for runner in self.runners)

    @property
    def message(self) -> str:
        more = ", ".join(self.runners)
        return f"Every {self.slot} is busy. Look for stuck jobs, or add {more} or workers."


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
class QueueOverview:
    namespace: str
    name: str
    paused: bool
    stats: Stats


@dataclass(frozen=True, slots=True)
class Overview:
    totals: Stats
    queues: tuple[QueueOverview, ...]
    holdups: tuple[Holdup, ...]
    workers: tuple[WorkerInfo, ...]
    worker_faults: tuple[WorkerFault, ...]
    #: What is wrong with each crontab that a live runner could not load.
    bad_crontabs: tuple[str, ...]
    #: Over all queues and namespaces.
    by_task: dict[str, Stats]
    #: Only lanes that have no holdup.
    busy: dict[Lane, Busy]

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(self.by_task)

    def fault_of(self, name: str) -> WorkerFault | None:
        return next((f for f in self.worker_faults if worker_name(f.worker) == name), None)


def open_existing(database: str) -> LiteQueue:
    """Opens a queue's database as an onlooker, who never creates or converts one."""
    return LiteQueue()._open(database, create=False)


def read_overview(lq: LiteQueue, namespace: str | None = None) -> Overview:
    db, scope = lq._shared.db, lq._shared.scope(namespace, None, None)
    by_lane, names, paused, suspects = db.read(
        lambda tx: (
            stats.by_lane(tx, scope),
            lanes.queues(tx, scope.namespace),
            lanes.paused_queues(tx),
            live_workers.suspects_in_front(tx),
        )
    )
    everyone = live_workers.live(db, None)
    live = [each for each in everyone if each.sees(scope.namespace)]
    by_queue: dict[tuple[str, str], list[Stats]] = defaultdict(list)
    by_task: dict[str, list[Stats]] = defaultdict(list)
    ready: dict[Lane, int] = defaultdict(int)
    keyed = set()
    for lane, counts in by_lane.items():
        by_queue[lane.namespace, lane.queue].append(counts)
        by_task[lane.task].append(counts)
        if counts.ready:
            ready[Lane(lane.namespace, lane.queue, lane.task)] += counts.ready
            if lane.keyed:
                keyed.add(Lane(lane.namespace, lane.queue, lane.task))
    holdups, busy = [], {}
    for lane, count in ready.items():
        claiming = [each for each in live if each.claims(lane)]
        full = _full_runners(lane, claiming)
        if why := (
            _why_unserved(lane, (lane.namespace, lane.queue) in paused, live)
            or _why_throttled(lane, claiming, suspects)
            or _why_limited(lane, lane in keyed, everyone, bool(full))
        ):
            holdups.append(Holdup(lane.namespace, lane.queue, lane.task, count, *why))
        elif full:
            busy[lane] = Busy(count, full)
    return Overview(
        stats.combine(by_lane.values()),
        tuple(QueueOverview(*n, n in paused, stats.combine(by_queue[n])) for n in names),
        tuple(sorted(holdups, key=lambda holdup: -holdup.ready)),
        tuple(each.info() for each in live),
        tuple(fault for each in live if (fault := _fault(each))),
        tuple(dict.fromkeys(bad for each in live for bad in each.profile.report.bad_crontabs)),
        {task: stats.combine(by_task[task]) for task in sorted(by_task)},
        busy,
    )


def _full_runners(lane: Lane, claiming: list[LiveWorker]) -> tuple[RunnerName, ...]:
    """The runners that a lane's jobs go to, or none if any worker could start one."""
    if any(each.has_slot_for(lane.task) for each in claiming):
        return ()
    return tuple(sorted({each.profile.runner_of(lane.task) for each in claiming}))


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


def _why_unserved(lane: Lane, paused: bool, live: list[LiveWorker]) -> tuple[Cause, str] | None:
    if paused:
        return "paused", "The queue is paused. Resume it."
    if label_of(lane.task) and not any(each.profile.serves(lane) for each in live):
        return "no_worker", "No runner has this crontab. Start `litequeue cron FILE`."
    if not live:
        return "no_worker", "No worker is alive. Start the application, or `litequeue worker`."
    if not any(each.profile.watches(lane) for each in live):
        return "no_worker", "No live worker serves this queue. Start one that does."
    serving = [each for each in live if each.profile.serves(lane)]
    if not serving:
        return "unknown_task", "No worker has this task. If it was renamed, add it to aliases=."
    staying = [each for each in serving if not each.profile.report.stopping]
    if not staying:
        return "no_worker", "Every worker that has this task is stopping. Start another."
    if all(each.frozen or each.profile.report.problem for each in staying):
        return "worker_fault", "Every worker that has this task is frozen or failing."
    return None


def _why_throttled(
    lane: Lane, claiming: list[LiveWorker], suspects: list[tuple[Lane, Suspect]]
) -> tuple[Cause, str] | None:
    """Whether care for jobs that have crashed is what keeps a worker from starting this lane's."""
    if label_of(lane.task):
        return None  # A crontab's command cannot have crashed its runner.
    reasons = [(each, _throttle(lane, each, suspects)) for each in claiming]
    if any(each.has_slot_for(lane.task) and not reason for each, reason in reasons):
        return None
    return next((("crashes", reason) for _, reason in reasons if reason), None)


def _throttle(lane: Lane, worker: LiveWorker, suspects: list[tuple[Lane, Suspect]]) -> str | None:
    """The rules of `Picker`, as seen from outside."""
    running = worker.suspect
    if running and running.crashes >= ALONE_CRASHES:
        return (
            f"Job {running.job_id} runs alone, as it has met {running.crashes} crashes. Its worker "
            "starts no other job until it ends."
        )
    waiting = [(at, each) for at, each in suspects if worker.profile.serves(at)]
    worst = max((each for _, each in waiting), default=None)
    if worst and worst.crashes >= ALONE_CRASHES and worker.held:
        return (
            f"Job {worst.job_id} must run alone, as it has met {worst.crashes} crashes. No job "
            "behind it starts until a worker has finished its others, and then that one."
        )
    ours = any(Lane(at.namespace, at.queue, at.task) == lane for at, _ in waiting)
    if running and ours and worker.has_slot_for(lane.task):
        return (
            "After two crashes a job is a suspect, and a worker runs one suspect at a time. "
            f"Job {running.job_id} has that turn."
        )
    return None


def _why_limited(
    lane: Lane, keyed: bool, live: list[LiveWorker], slots_are_full: bool
) -> tuple[Cause, str] | None:
    """`live` has the workers of all namespaces, as those share a task's limits."""
    for worker in live:
        if limits := worker.profile.serves(lane) and worker.profile.limits.get(lane.task):
            held = sum(each.held[task] for each in live for task in limits.tasks)
            reached = not keyed and limits.concurrency is not None and held >= limits.concurrency
            # A rate or a key's share is not counted here. It is the cause if nothing else can be.
            if reached or ((keyed or limits.rate) and not slots_are_full):
                return "limit", "The task has a concurrency or rate limit, so its jobs take turns."
    return None
