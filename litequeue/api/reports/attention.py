"""Everything that needs attention, as plain values. `status` and the dashboard both show these."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Literal, TypeVar

from litequeue.api.lite_queue import LiteQueue
from litequeue.api.reports.explanations import ABANDONED, explain_wait
from litequeue.api.reports.lookups import job_infos, schedules_in
from litequeue.api.reports.overview import Cause, Holdup, Overview
from litequeue.api.reports.wording import headline
from litequeue.model import clock
from litequeue.model.crontabs import job_title, label_of
from litequeue.model.durations import relative
from litequeue.model.text import count, some
from litequeue.model.values import JobInfo, ScheduleInfo, qualified
from litequeue.store.crontabs import runner_arguments
from litequeue.store.queries import stats
from litequeue.store.queries.stats import Group
from litequeue.store.schedules import Stored, changed_since, run_in_the_way

Kind = Literal[
    "worker", "waiting", "abandoned", "busy", "retrying", "dead", "behind_dead", "blocked",
    "schedule_paused", "schedule_overdue", "schedule_unserved", "schedule_skipped",
    "schedule_missed", "runner_down", "bad_crontab",
]  # fmt: skip
#: "info" explains a wait that is normal or was asked for. The others fail `status --check`.
Level = Literal["info", "warning", "problem"]

T = TypeVar("T")

_LATE = timedelta(minutes=1)
#: How long missed slots are mentioned.
_RECENT = clock.DAY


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
    lq: LiteQueue, overview: Overview, namespace: str | None = None, most: int | None = 5
) -> Attention:
    """Gives the `most` important notices of each kind. `overview` is of the same `namespace`."""
    finder = _Finder(lq, overview, namespace, most)
    notices = (
        *finder.workers(),
        *finder.ready_jobs(),
        *finder.dead_and_scheduled_jobs(),
        *finder.schedules(),
        *finder.lost_slots(),
    )
    return Attention(notices, finder.omitted)


class _Finder:
    """Each method yields the notices on one subject, and counts the rest in `omitted`."""

    def __init__(
        self, lq: LiteQueue, overview: Overview, namespace: str | None, most: int | None
    ) -> None:
        self._lq, self._overview, self._most = lq, overview, most
        self._db, self._scope = lq._shared.db, lq._shared.scope(namespace, None, None)
        self._now = clock.to_datetime(self._db.now())
        self.omitted: dict[Kind, int] = {}

    def _first(self, kind: Kind, items: list[T]) -> list[T]:
        if more := len(items) - len(shown := items[: self._most]):
            self.omitted[kind] = more
        return shown

    def workers(self) -> Iterator[Notice]:
        for fault in self._first("worker", list(self._overview.worker_faults)):
            heading = f"Worker {fault.worker.pid} on {fault.worker.host} {fault.title}"
            job_id = next(iter(fault.job_ids), None)
            yield Notice("worker", "problem", heading, (fault.message,), job_id=job_id)
        for problem in self._first("bad_crontab", list(self._overview.bad_crontabs)):
            yield Notice("bad_crontab", "problem", "A crontab could not be loaded", (problem,))
        if (running := self._overview.totals.running) and not self._overview.workers:
            heading = f"{count(running, 'job')} left running by a worker that has died"
            yield Notice("abandoned", "warning", heading, (ABANDONED,))

    def ready_jobs(self) -> Iterator[Notice]:
        groups: dict[tuple[str, str, str], list[Holdup]] = defaultdict(list)
        for holdup in self._overview.holdups:
            groups[holdup.namespace, holdup.queue, holdup.message].append(holdup)
        # Limits come last, so that they cannot crowd out a fault.
        ordered = sorted(groups.values(), key=lambda group: group[0].cause == "limit")
        for group in self._first("waiting", ordered):
            first, jobs = group[0], count(sum(each.ready for each in group), "job")
            where, tasks = qualified(first.namespace, first.queue), [each.task for each in group]
            yield Notice(
                "waiting",
                "info" if first.cause == "limit" else "warning",
                f"{jobs} waiting in {where}: {some(tasks)}",
                (first.message,),
                cause=first.cause,
                namespace=first.namespace,
                queue=first.queue,
            )
        waiting = Counter[tuple[str, str]]()
        for busy in self._overview.busy.values():
            waiting[busy.slot, busy.message] += busy.ready
        for (slot, message), ready in waiting.most_common():
            heading = f"{count(ready, 'job')} waiting for a free {slot}"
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
        for job in job_infos(self._lq, self._first("behind_dead", in_the_way)):
            if self._scope.namespace not in (None, job.namespace):
                continue
            heading = f"{count(found.behind_dead[job.id], 'job')} held back by dead {_name(job)}"
            yield _about(job, "behind_dead", "problem", heading, "Retry or delete it.")
        for group, job, where in self._largest("blocked", found.blocked):
            if why := explain_wait(self._lq, job):
                heading = f"{count(group.count, 'job')} in {where} waiting for jobs or messages"
                yield _about(
                    job, "blocked", "info", heading, f"Newest: {_name(job)}. {why.message}"
                )

    def _largest(
        self, kind: Kind, groups: dict[tuple[str, str], Group]
    ) -> Iterator[tuple[Group, JobInfo, str]]:
        """Each with its newest job, and the name of its queue."""
        ordered = sorted(groups.values(), key=lambda group: (-group.count, group.newest))
        by_job = {group.newest: group for group in self._first(kind, ordered)}
        for job in job_infos(self._lq, list(by_job)):
            yield by_job[job.id], job, qualified(job.namespace, job.queue)

    def schedules(self) -> Iterator[Notice]:
        every = schedules_in(self._lq, self._scope.namespace)
        late, unserved, without_runner = [], [], []
        for each in every:
            if each.next_at and not each.served and label_of(each.task):
                without_runner.append(each)
            elif each.next_at and each.next_at < self._now - _LATE:
                late.append(each)
            elif each.next_at and not each.served:
                unserved.append(each)
        advice = "A schedule fires only while a worker that has it is alive."
        yield from _of_schedules(
            [s for s in every if s.paused], "schedule_paused", "info", "paused"
        )
        yield from _of_schedules(late, "schedule_overdue", "warning", "overdue", advice)
        yield from _of_schedules(
            unserved, "schedule_unserved", "warning", "that no live worker will fire", advice
        )
        if without_runner:
            yield self._runner_down(without_runner)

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
