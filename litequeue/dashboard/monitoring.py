"""The routes for machines: Prometheus metrics and the health check."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse, Response

from litequeue.api.inspector import Inspector
from litequeue.api.overview import Overview
from litequeue.dashboard.charts import merge
from litequeue.dashboard.request import PageRequest
from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.model.values import Activity, ScheduleInfo, State, Stats

F = TypeVar("F", bound=Metric)
_Labels = tuple[str, ...]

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

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector

    def collect(self) -> Iterator[Metric]:
        overview = self._inspector.overview()
        queue_activity: dict[_Labels, list[Activity]] = defaultdict(list)
        task_activity: dict[_Labels, list[Activity]] = defaultdict(list)
        since = clock.now() - 5 * clock.MINUTE
        for lane, entry in self._inspector.activity_by_lane(since).items():
            queue_activity[lane.namespace, lane.queue].append(entry)
            task_activity[(lane.task,)].append(entry)
        queues = [((each.namespace, each.name), each.stats) for each in overview.queues]
        yield from _counts_and_times("litequeue", _QUEUE, queues, queue_activity)
        yield from _of_waiting(overview)
        yield from _of_workers(overview)
        # Summed over namespaces and queues, so that a thousand tenants add no series here.
        tasks = [((task,), stats) for task, stats in overview.by_task.items()]
        yield from _counts_and_times("litequeue_task", ["task"], tasks, task_activity)
        yield from _of_schedules(self._inspector.lq.schedules.list())


def _counts_and_times(
    prefix: str,
    labels: list[str],
    stats: Collection[tuple[_Labels, Stats]],
    activity: dict[_Labels, list[Activity]],
) -> Iterator[Metric]:
    """The series that queues and tasks both have."""
    jobs = GaugeMetricFamily(f"{prefix}_jobs", "Jobs by state.", labels=[*labels, "state"])
    for key, counts in stats:
        for state in State:
            jobs.add_metric([*key, state.value], getattr(counts, state))
    yield jobs
    for name, text in _TOTALS.items():
        total = CounterMetricFamily(f"{prefix}_{name}", text, labels=labels)
        for key, counts in stats:
            total.add_metric(key, getattr(counts, f"total_{name}"))
        yield total
    merged = {key: merge(entries[0].minute, entries) for key, entries in activity.items()}
    for name, text in _TIMES.items():
        about = f"{text}, over the last five minutes."
        time = GaugeMetricFamily(f"{prefix}_{name}_seconds", about, labels=labels)
        for key, entry in merged.items():
            time.add_metric(key, getattr(entry, name))
        yield time


def _of_waiting(overview: Overview) -> list[Metric]:
    def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"litequeue_{name}", text, labels=[*_QUEUE, *labels])

    age = gauge("oldest_ready_age_seconds", "How long the oldest ready job has been due.")
    paused = gauge("queue_paused", "1 if the queue is paused.")
    held = gauge("jobs_held_up", "Ready jobs that something keeps from running.", "cause")
    for queue in overview.queues:
        age.add_metric([queue.namespace, queue.name], queue.stats.oldest_ready_age or 0)
        paused.add_metric([queue.namespace, queue.name], queue.paused)
    causes: Counter[_Labels] = Counter()
    for holdup in overview.holdups:
        causes[holdup.lane.namespace, holdup.lane.queue, str(holdup.cause)] += holdup.ready
    for key, ready in causes.items():
        held.add_metric(key, ready)
    return [age, paused, held]


def _of_workers(overview: Overview) -> Iterator[Metric]:
    threads = sum(worker.threads for worker in overview.workers)
    yield GaugeMetricFamily("litequeue_workers", "Live workers.", len(overview.workers))
    yield GaugeMetricFamily("litequeue_worker_threads", "Threads of live workers.", threads)
    if bad := len(overview.survey.bad_crontabs):
        yield GaugeMetricFamily("litequeue_bad_crontabs", "Crontabs that did not load.", bad)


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
    stale = family(GaugeMetricFamily, "stale", "1 if it has had no success for its stale_after.")
    for each in schedules:
        labels = [each.namespace, each.name]
        served.add_metric(labels, each.served)
        success.add_metric(labels, each.last_success_at.timestamp() if each.last_success_at else 0)
        failed.add_metric(labels, each.last_state is State.DEAD)
        stale.add_metric(labels, each.stale)
        skipped.add_metric(labels, each.skipped_count)
        missed.add_metric(labels, each.missed_count)
    return [served, success, failed, stale, skipped, missed]


def metrics(request: PageRequest) -> Response:
    return Response(
        generate_latest(_Figures(request.inspector)), media_type="text/plain; version=0.0.4"
    )


def healthz(request: PageRequest) -> Response:
    # This needs no token, so it gives no details: they would name paths and hosts.
    try:
        health = request.lq.health()
        if health.running and not health.ok:
            return PlainTextResponse("The worker is in trouble. See the log.\n", 503)
        if health.last_error:
            request.inspector.probe()  # The error may be a write's of long ago, so ask afresh.
    except LiteQueueError:
        return PlainTextResponse("The database does not answer.\n", 503)
    return PlainTextResponse("ok\n")
