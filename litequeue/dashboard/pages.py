"""What each page reads."""

import contextlib
import reprlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from litequeue.api.overview import Overview, QueueOverview, overview
from litequeue.dashboard import charts, render
from litequeue.dashboard.visit import Visit, whole_number
from litequeue.model import checks, clock
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue, JobNotFound

_JOBS_PER_PAGE = 30
_ROWS_PER_PAGE = 50


def _show(visit: Visit, template: str, seen: Overview | None = None, **values: Any) -> Response:
    """Adds what the navigation needs."""
    seen = seen or overview(visit.lq, visit.namespace)
    namespaces = {queue.namespace for queue in visit.lq.queues()} | values.pop("namespaces", set())
    return render.page(visit, template, seen=seen, namespaces=sorted(namespaces), **values)


def _paged(visit: Visit, rows: Sequence[object]) -> dict[str, Any]:
    page = checks.integer("page", whole_number("page", visit.query.get("page", "1")), 1)
    end = page * _ROWS_PER_PAGE
    return {"rows": rows[end - _ROWS_PER_PAGE : end], "page": page, "more": len(rows) > end}


def _charts(visit: Visit) -> dict[str, Any]:
    span = checks.choice("span", visit.query.get("span", "1h"), charts.SPANS)
    window = charts.Window.ending(clock.now(), span)
    activity = visit.lq.activity(since=window.start, **visit.scope)
    return {"span": span, "spans": charts.SPANS, "charts": charts.draw(activity, window)}


def _size(queue: QueueOverview) -> tuple[bool, int]:
    # By a total, which only creeps, so that rows do not swap places at every refresh.
    return not queue.paused, -queue.stats.total_enqueued


def home(visit: Visit) -> Response:
    seen = overview(visit.lq, visit.namespace)
    chief = set(sorted(seen.queues, key=_size)[:10])
    rows = [queue for queue in seen.queues if queue in chief]
    return _show(visit, "home.html", seen, rows=rows, **_charts(visit))


def queues(visit: Visit) -> Response:
    seen = overview(visit.lq, visit.namespace)
    return _show(visit, "queues.html", seen, **_paged(visit, seen.queues))


def queue(visit: Visit) -> Response:
    wanted = visit.lq.queue(visit.required("queue"), namespace=visit.namespace)
    seen = overview(visit.lq, wanted.namespace)
    for each in seen.queues:
        if each.name == wanted.name:
            holdups = [holdup for holdup in seen.holdups if holdup.queue == each.name]
            return _show(visit, "queue.html", seen, queue=each, holdups=holdups, **_charts(visit))
    raise HTTPException(404, f"No job has been in a queue called {reprlib.repr(wanted.name)}.")


def jobs(visit: Visit) -> Response:
    query = visit.query
    filters: dict[str, Any] = {"state": query.get("state"), "key": query.get("key")}
    if "since" in query:
        ago = timedelta(microseconds=parse_duration(query["since"]))
        filters["since"] = clock.to_datetime(clock.now()) - ago
    if "before" in query:
        filters["before_id"] = whole_number("before", query["before"])
    found = visit.lq.jobs(limit=_JOBS_PER_PAGE + 1, **visit.scope, **filters)
    seen = overview(visit.lq, visit.namespace)
    narrowed = "queue" in query or "task" in query
    return _show(
        visit,
        "jobs.html",
        seen,
        jobs=found[:_JOBS_PER_PAGE],
        more=len(found) > _JOBS_PER_PAGE,
        stats=visit.lq.stats(**visit.scope) if narrowed else seen.totals,
    )


def job(visit: Visit) -> Response:
    return _show(visit, "job.html", job=visit.lq.job(visit.job_id).info())


def find(visit: Visit) -> Response:
    """Goes to the job with this id, or else to those with this key."""
    text = visit.query.get("q", "").strip()
    with contextlib.suppress(InvalidValue, JobNotFound):
        found = visit.lq.job(whole_number("id", text.removeprefix("#")))
        return RedirectResponse(visit.url(f"jobs/{found.id}"), 303)
    return RedirectResponse(visit.url("jobs", key=text or None), 303)


def schedules(visit: Visit) -> Response:
    every = visit.lq.schedules.list()
    chosen = [each for each in every if visit.namespace in (None, each.namespace)]
    namespaces = {each.namespace for each in every}
    return _show(visit, "schedules.html", namespaces=namespaces, **_paged(visit, chosen))


def workers(visit: Visit) -> Response:
    return _show(visit, "workers.html")
