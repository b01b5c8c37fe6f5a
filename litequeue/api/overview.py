"""The state of a whole database, and what in it needs attention, as plain values.

`status`, the dashboard and the metrics all show these.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Literal, TypeVar

from litequeue.api import waiting
from litequeue.api.waiting import Cause, Holdup
from litequeue.api.wording import headline, worker_name
from litequeue.model import clock
from litequeue.model.crontabs import job_title, label_of
from litequeue.model.durations import relative
from litequeue.model.options import Scope
from litequeue.model.text import count, some
from litequeue.model.values import JobInfo, ScheduleInfo, State, Stats, WorkerInfo, qualified
from litequeue.store import lanes
from litequeue.store.crontabs import runner_arguments
from litequeue.store.engine.database import Database
from litequeue.store.queries import listing, stats
from litequeue.store.queries.stats import Group
from litequeue.store.schedules import Stored, changed_since, run_in_the_way

Kind = Literal[
    "worker", "waiting", "abandoned", "busy", "retrying", "dead", "behind_dead", "blocked",
    "schedule_paused", "schedule_overdue", "schedule_unserved", "schedule_skipped",
    "schedule_missed", "schedule_stale", "schedule_overridden",
    "runner_down", "bad_crontab", "paused",
]  # fmt: skip
#: "info" explains a wait that is normal or was asked for. The others fail `status --check`.
Level = Literal["info", "warning", "problem"]

T = TypeVar("T")

_LATE = timedelta(minutes=1)
#: How long missed slots are mentioned.
_RECENT = clock.DAY


@dataclass(frozen=True, slots=True)
class QueueOverview:
    namespace: str
    name: str
    paused: bool
    stats: Stats


@dataclass(frozen=True, slots=True)
class Overview:
    scope: Scope
    totals: Stats
    queues: tuple[QueueOverview, ...]
    #: Over all queues and namespaces.
    by_task: dict[str, Stats]
    survey: waiting.Survey

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(self.by_task)

    @property
    def workers(self) -> tuple[WorkerInfo, ...]:
        return self.survey.workers

    @property
    def holdups(self) -> list[Holdup]:
        """The largest first, without those that only wait for room in a pool."""
        return [each for each in self.survey.holdups.values() if each.cause]

    @property
    def troubled_workers(self) -> list[WorkerInfo]:
        return [each for each in self.workers if self.troubles_of(each)]

    def troubles_of(self, worker: WorkerInfo) -> list[tuple[str, str]]:
        """Each in a word or two, and in full."""
        faults = [each for each in self.survey.faults if each.worker == worker]
        bad = [("bad crontab", each) for each in self.survey.reports[worker].load_errors]
        return [*((each.kind, each.message) for each in faults), *bad]

    def is_stopping(self, worker: WorkerInfo) -> bool:
        return self.survey.reports[worker].stopping

    def is_abandoned(self, job: JobInfo) -> bool:
        """Whether it only counts as running, since no worker has yet replaced its dead one."""
        if job.state is not State.RUNNING or self.scope.namespace not in (None, job.namespace):
            return False
        return all(job.worker != worker_name(each) for each in self.workers)


def read(db: Database, scope: Scope) -> Overview:
    by_lane, names, paused = db.read(
        lambda tx: (
            stats.by_lane(tx, scope),
            lanes.queues(tx, scope.namespace),
            lanes.paused_queues(tx),
        )
    )
    by_queue: dict[tuple[str, str], list[Stats]] = defaultdict(list)
    by_task: dict[str, list[Stats]] = defaultdict(list)
    for lane, counts in by_lane.items():
        by_queue[lane.namespace, lane.queue].append(counts)
        by_task[lane.task].append(counts)
    return Overview(
        scope,
        stats.combine(by_lane.values()),
        tuple(QueueOverview(*n, n in paused, stats.combine(by_queue[n])) for n in names),
        {task: stats.combine(by_task[task]) for task in sorted(by_task)},
        waiting.survey(db, scope.namespace, by_lane, paused),
    )


@dataclass(frozen=True, slots=True)
class Notice:
    """Its last fields say what it is about, from which a command or a link can be made."""

    kind: Kind
    level: Level
    heading: str
    #: A line each. They hold users' text as it is.
    details: tuple[str, ...] = ()
    #: The first line of the error of job `job_id`.
    error: str | None = None
    cause: Cause | None = None
    namespace: str | None = None
    queue: str | None = None
    job_id: int | None = None
    schedule: str | None = None
    #: What to give `litequeue cron`, beside the database, to start a runner that is down.
    runner_arguments: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Attention:
    notices: tuple[Notice, ...]
    #: How many more there are of a kind.
    omitted: dict[Kind, int]

    @property
    def needed(self) -> bool:
        return any(notice.level != "info" for notice in self.notices)


def attention(
    db: Database, overview: Overview, schedules: list[ScheduleInfo], most: int | None
) -> Attention:
    """Gives the `most` important notices of each kind. `schedules` are of the overview's scope."""
    finder = _Finder(db, overview, most)
    notices = (
        *finder.workers(),
        *finder.ready_jobs(),
        *finder.dead_and_scheduled_jobs(),
        *finder.schedules(schedules),
        *finder.lost_slots(),
    )
    return Attention(notices, finder.omitted)


class _Finder:
    """Each method yields the notices on one subject, and counts the rest in `omitted`."""

    def __init__(self, db: Database, overview: Overview, most: int | None) -> None:
        self._db, self._overview, self._scope, self._most = db, overview, overview.scope, most
        self._now = clock.to_datetime(self._db.now())
        self.omitted: dict[Kind, int] = {}

    def _first(self, kind: Kind, items: list[T]) -> list[T]:
        if more := len(items) - len(shown := items[: self._most]):
            self.omitted[kind] = more
        return shown

    def _infos(self, ids: list[int]) -> list[JobInfo]:
        return self._db.read(lambda tx: listing.infos(tx, ids)) if ids else []

    def workers(self) -> Iterator[Notice]:
        for fault in self._first("worker", list(self._overview.survey.faults)):
            heading = f"Worker {fault.worker.pid} on {fault.worker.host} {fault.title}"
            job_id = next(iter(fault.job_ids), None)
            yield Notice("worker", "problem", heading, (fault.message,), job_id=job_id)
        for problem in self._first("bad_crontab", list(self._overview.survey.bad_crontabs)):
            yield Notice("bad_crontab", "problem", "A crontab could not be loaded", (problem,))
        if (running := self._overview.totals.running) and not self._overview.workers:
            heading = f"{count(running, 'job')} left running by a worker that has died"
            yield Notice("abandoned", "warning", heading, (waiting.TAKE_OVER,))

    def ready_jobs(self) -> Iterator[Notice]:
        groups: dict[tuple[str, str, str], list[Holdup]] = defaultdict(list)
        for holdup in self._overview.holdups:
            groups[holdup.lane.namespace, holdup.lane.queue, holdup.reason.message].append(holdup)
        # What someone has asked for comes last, so that it cannot crowd out a fault.
        ordered = sorted(groups.values(), key=lambda g: (g[0].is_harmless, g[0].cause == "paused"))
        for group in self._first("waiting", ordered):
            first, jobs = group[0], count(sum(each.ready for each in group), "job")
            lane, tasks = first.lane, [each.lane.task for each in group]
            yield Notice(
                "waiting",
                "info" if first.is_harmless else "warning",
                f"{jobs} waiting in {qualified(lane.namespace, lane.queue)}: {some(tasks)}",
                (first.reason.message,),
                cause=first.cause,
                namespace=lane.namespace,
                queue=lane.queue,
            )
        busy = Counter[tuple[str, str]]()
        for holdup in self._overview.survey.holdups.values():
            if holdup.reason.kind == "busy":
                busy[holdup.reason.room, holdup.reason.message] += holdup.ready
        for (room, message), ready in busy.most_common():
            heading = f"{count(ready, 'job')} waiting for a free {room}"
            yield Notice("busy", "info", heading, (message,))

    def dead_and_scheduled_jobs(self) -> Iterator[Notice]:
        found = self._db.read(lambda tx: stats.read(tx, self._scope))
        for group, job, where in self._largest("retrying", found.retrying):
            jobs = f"{'At least ' * group.partial}{count(group.count, 'job')}"
            due = f"Newest: {_name(job)}, due again {relative(job.due_at, self._now)}"
            heading = f"{jobs} in {where} failed, and will be retried"
            yield _about(job, "retrying", "warning", heading, due)
        for group, job, where in self._largest("dead", found.dead):
            when = f"Newest: {_name(job)}, {relative(job.finished_at or self._now, self._now)}"
            yield _about(
                job, "dead", "problem", f"{count(group.count, 'dead job')} in {where}", when
            )
        in_the_way = sorted(found.behind_dead, key=lambda job_id: -found.behind_dead[job_id])
        for job in self._infos(self._first("behind_dead", in_the_way)):
            if self._scope.namespace not in (None, job.namespace):
                continue
            heading = f"{count(found.behind_dead[job.id], 'job')} held back by dead {_name(job)}"
            yield _about(job, "behind_dead", "problem", heading, "Retry or delete it.")
        for group, job, where in self._largest("blocked", found.blocked):
            if why := waiting.as_stored(self._db, job):
                heading = f"{count(group.count, 'job')} in {where} waiting for jobs or messages"
                yield _about(
                    job, "blocked", "info", heading, f"Newest: {_name(job)}. {why.message}"
                )
        for group, job, where in self._largest("paused", found.paused):
            if why := waiting.as_stored(self._db, job):
                heading = f"{count(group.count, 'paused job')} in {where}"
                yield _about(job, "paused", "info", heading, f"Newest: {_name(job)}. {why.message}")

    def _largest(
        self, kind: Kind, groups: dict[tuple[str, str], Group]
    ) -> Iterator[tuple[Group, JobInfo, str]]:
        """Each with its newest job, and the name of its queue."""
        ordered = sorted(groups.values(), key=lambda group: (-group.count, group.newest))
        by_job = {group.newest: group for group in self._first(kind, ordered)}
        for job in self._infos(list(by_job)):
            yield by_job[job.id], job, qualified(job.namespace, job.queue)

    def schedules(self, every: list[ScheduleInfo]) -> Iterator[Notice]:
        late, unserved, without_runner = [], [], []
        for each in every:
            if each.next_at and not each.served and label_of(each.task):
                without_runner.append(each)
            elif each.next_at and each.next_at < self._now - _LATE:
                late.append(each)
            elif each.next_at and not each.served:
                unserved.append(each)
        advice = (
            "A schedule fires only while a worker that has it is alive, and was not started "
            "with --no-schedules or schedules=False."
        )
        yield from _of_schedules(
            [s for s in every if s.paused], "schedule_paused", "info", "paused"
        )
        yield from _of_schedules(late, "schedule_overdue", "warning", "overdue", advice)
        yield from _of_schedules(
            unserved, "schedule_unserved", "warning", "that no live worker will fire", advice
        )
        for each in self._first("schedule_stale", [s for s in every if s.stale]):
            yield self._stale(each)
        yield from _of_schedules(
            [s for s in every if s.overridden],
            "schedule_overridden",
            "info",
            "overridden",
            "An update wins over the code or the crontab, until the schedule is reset.",
        )
        if without_runner:
            yield self._runner_down(without_runner)

    def _stale(self, schedule: ScheduleInfo) -> Notice:
        at = schedule.last_success_at
        return Notice(
            "schedule_stale",
            "problem",
            f"Schedule {qualified(schedule.namespace, schedule.name)} is stale",
            (
                f"Its last success was {relative(at, self._now)}."
                if at
                else "It has had no success yet.",
            ),
            namespace=schedule.namespace,
            job_id=schedule.last_job_id if schedule.last_state else None,
            schedule=schedule.name,
        )

    def _runner_down(self, entries: list[ScheduleInfo]) -> Notice:
        wanted = {(each.namespace, each.name) for each in entries}
        rows = [row for row in self._stored_schedules() if (row.namespace, row.name) in wanted]
        names = some([each.name for each in entries])
        return Notice(
            "runner_down",
            "problem",
            f"No runner has {count(len(entries), 'crontab entry', 'crontab entries')}: {names}",
            ("Start the runner. If the crontab is gone for good, remove these schedules.",),
            namespace=entries[0].namespace,
            schedule=entries[0].name,
            runner_arguments=runner_arguments(rows),
        )

    def _stored_schedules(self) -> list[Stored]:
        rows = self._db.read(lambda tx: changed_since(tx, 0))
        return [row for row in rows if self._scope.namespace in (None, row.namespace)]

    def lost_slots(self) -> Iterator[Notice]:
        rows = [row for row in self._stored_schedules() if not row.paused]
        for row in self._first("schedule_skipped", [row for row in rows if row.skipped_at]):
            slot = relative(clock.to_datetime(row.skipped_at or 0), self._now)
            in_the_way = self._db.read(partial(run_in_the_way, stored=row))
            cause = (
                f"Job {in_the_way} has still not finished. If it hangs, cancel it."
                if in_the_way
                else "The run before it had not finished. This clears at the next run."
            )
            yield Notice(
                "schedule_skipped",
                "warning",
                f"Schedule {qualified(row.namespace, row.name)} skipped its slot {slot}",
                (cause,),
                namespace=row.namespace,
                job_id=in_the_way,
                schedule=row.name,
            )
        since = self._db.now() - _RECENT
        yield from _of_schedules(
            [row.info() for row in rows if row.missed_at and row.missed_at > since],
            "schedule_missed",
            "info",
            "missed slots in the last day",
            "Those passed while no worker was up and awake to fire them.",
        )


def _name(job: JobInfo) -> str:
    return f"job {job.id}, {job_title(job)}"


def _about(job: JobInfo, kind: Kind, level: Level, heading: str, detail: str) -> Notice:
    return Notice(
        kind,
        level,
        heading,
        (detail,),
        error=headline(job.error) or None,
        namespace=job.namespace,
        queue=job.queue,
        job_id=job.id,
    )


def _of_schedules(
    found: list[ScheduleInfo], kind: Kind, level: Level, what: str, *details: str
) -> Iterator[Notice]:
    if found:
        names = some([qualified(each.namespace, each.name) for each in found])
        heading, first = f"{count(len(found), 'schedule')} {what}: {names}", found[0]
        yield Notice(kind, level, heading, details, namespace=first.namespace, schedule=first.name)
