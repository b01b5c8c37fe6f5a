"""The routes for machines: Prometheus metrics and the health check."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse, Response

from litequeue.api.lite_queue import LiteQueue
from litequeue.api.reports.lookups import activity_by_lane, probe
from litequeue.api.reports.overview import read_overview
from litequeue.dashboard.charts import merge
from litequeue.dashboard.request import PageRequest
from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.model.values import Activity, ScheduleInfo, State, Stats

F = TypeVar("F", bound=Metric)

_QUEUE = ["namespace", "queue"]
_TOTALS = {
    "enqueued": "Jobs enqueued.",
    "succeeded": "Jobs that succeeded.",
    "failed": "Attempts that failed.",
    "dead": "Jobs that died.",
    "cancelled": "Jobs that were cancelled.",
}
_TIMES = {
    "mean_wait": "Mean time from due to started",
    "max_wait": "Longest time from due to started",
    "mean_run": "Mean run time",
    "max_run": "Longest run time",
}


class _Figures(Collector):
    """Reads the database, so every process reports the same figures: those of all workers."""

    def __init__(self, lq: LiteQueue) -> None:
        self._lq = lq

    def collect(self) -> Iterator[Metric]:
        overview = read_overview(self._lq)
        recent: dict[tuple[str, str], list[Activity]] = defaultdict(list)
        recent_by_task: dict[str, list[Activity]] = defaultdict(list)
        for lane, entry in activity_by_lane(self._lq, clock.now() - 5 * clock.MINUTE).items():
            recent[lane.namespace, lane.queue].append(entry)
            recent_by_task[lane.task].append(entry)
        jobs = _gauge("jobs", "Jobs by state.", "state")
        age = _gauge("oldest_ready_age_seconds", "How long the oldest ready job has been due.")
        paused = _gauge("queue_paused", "1 if the queue is paused.")
        held = _gauge("jobs_held_up", "Ready jobs that something keeps from running.", "cause")
        totals = {
            name: CounterMetricFamily(f"litequeue_{name}", text, labels=_QUEUE)
            for name, text in _TOTALS.items()
        }
        times = {
            name: _gauge(f"{name}_seconds", f"{text}, over the last five minutes.")
            for name, text in _TIMES.items()
        }
        for queue in overview.queues:
            labels = [queue.namespace, queue.name]
            for state in State:
                jobs.add_metric([*labels, state.value], getattr(queue.stats, state))
            age.add_metric(labels, queue.stats.oldest_ready_age or 0)
            paused.add_metric(labels, queue.paused)
            for name, total in totals.items():
                total.add_metric(labels, getattr(queue.stats, f"total_{name}"))
        for names, entries in recent.items():
            merged = merge(entries[0].minute, entries)
            for name, time in times.items():
                time.add_metric(names, getattr(merged, name))
        causes: Counter[tuple[str, str, str]] = Counter()
        for holdup in overview.holdups:
            causes[holdup.namespace, holdup.queue, holdup.cause] += holdup.ready
        for key, ready in causes.items():
            held.add_metric(key, ready)
        yield from (jobs, age, paused, held, *totals.values(), *times.values())
        threads = sum(worker.threads for worker in overview.workers)
        yield GaugeMetricFamily("litequeue_workers", "Live workers.", len(overview.workers))
        yield GaugeMetricFamily("litequeue_worker_threads", "Threads of live workers.", threads)
        if bad := len(overview.bad_crontabs):
            yield GaugeMetricFamily("litequeue_bad_crontabs", "Crontabs that did not load.", bad)
        yield from _of_tasks(overview.by_task, recent_by_task)
        yield from _of_schedules(self._lq.schedules.list())


def _of_tasks(stats: dict[str, Stats], recent: dict[str, list[Activity]]) -> Iterator[Metric]:
    """Summed over namespaces and queues, so that a thousand tenants add no series here."""
    jobs = GaugeMetricFamily("litequeue_task_jobs", "Jobs by state.", labels=["task", "state"])
    for task, counts in stats.items():
        for state in State:
            jobs.add_metric([task, state.value], getattr(counts, state))
    yield jobs
    for name, text in _TOTALS.items():
        total = CounterMetricFamily(f"litequeue_task_{name}", text, labels=["task"])
        for task, counts in stats.items():
            total.add_metric([task], getattr(counts, f"total_{name}"))
        yield total
    merged = {task: merge(entries[0].minute, entries) for task, entries in recent.items()}
    for name, text in _TIMES.items():
        about = f"{text}, over the last five minutes."
        time = GaugeMetricFamily(f"litequeue_task_{name}_seconds", about, labels=["task"])
        for task, entry in merged.items():
            time.add_metric([task], getattr(entry, name))
        yield time


def _of_schedules(schedules: list[ScheduleInfo]) -> list[Metric]:
    def family(kind: Callable[..., F], name: str, text: str) -> F:
        return kind(f"litequeue_schedule_{name}", text, labels=["namespace", "schedule"])

    served = family(GaugeMetricFamily, "served", "1 if a live worker has the schedule.")
    success = family(
        GaugeMetricFamily, "last_success_timestamp_seconds", "When its latest success finished."
    )
    skipped = family(CounterMetricFamily, "skipped", "Slots skipped for an unfinished run.")
    missed = family(CounterMetricFamily, "missed", "Slots that passed with no worker up.")
    failed = family(GaugeMetricFamily, "last_run_dead", "1 if its latest run is dead.")
    for each in schedules:
        labels = [each.namespace, each.name]
        served.add_metric(labels, each.served)
        success.add_metric(labels, each.last_success_at.timestamp() if each.last_success_at else 0)
        failed.add_metric(labels, each.last_state is State.DEAD)
        skipped.add_metric(labels, each.skipped_count)
        missed.add_metric(labels, each.missed_count)
    return [served, success, failed, skipped, missed]


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"litequeue_{name}", text, labels=[*_QUEUE, *labels])


def metrics(request: PageRequest) -> Response:
    return Response(generate_latest(_Figures(request.lq)), media_type="text/plain; version=0.0.4")


def healthz(request: PageRequest) -> Response:
    # This needs no token, so it gives no details: they would name paths and hosts.
    try:
        health = request.lq.health()
        if health.running and not health.ok:
            return PlainTextResponse("The worker is in trouble. See the log.\n", 503)
        if health.last_error:
            probe(request.lq)  # The error may be that of a write long ago, so ask afresh.
    except LiteQueueError:
        return PlainTextResponse("The database does not answer.\n", 503)
    return PlainTextResponse("ok\n")
