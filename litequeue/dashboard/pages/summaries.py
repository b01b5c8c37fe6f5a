"""The pages of counts and charts: the overview, what needs attention, queues and tasks."""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from starlette.responses import Response

from litequeue.api.overview import Notice, Overview, QueueOverview
from litequeue.dashboard import charts
from litequeue.dashboard.pages import missing, paged, show
from litequeue.dashboard.request import PageRequest
from litequeue.model import checks, clock
from litequeue.model.values import Activity

_MOST_NOTICES = 5
_LEVELS = ("problem", "warning", "info")
#: The notices that name no queue, and yet explain why any queue waits.
_OF_ALL_QUEUES = ("worker", "abandoned", "busy")


def _span(request: PageRequest) -> dict[str, Any]:
    span = checks.choice("span", request.query.get("span", "1h"), charts.SPANS)
    return {"span": span, "spans": charts.SPANS, "window": charts.Window.ending(clock.now(), span)}


def _charts(request: PageRequest, **scope: str) -> dict[str, Any]:
    """`scope` adds to the request's own. The links of charts and counts keep to it too."""
    values, scope = _span(request), request.scope | scope
    activity = request.lq.activity(since=values["window"].start, **scope)
    return values | {"charts": charts.draw(activity, values["window"]), "scope": scope}


def _gravest_first(notices: Iterable[Notice]) -> list[Notice]:
    return sorted(notices, key=lambda notice: _LEVELS.index(notice.level))


def _top_notices(notices: Iterable[Notice], omitted: int = 0) -> dict[str, Any]:
    """Each kind gets a place before any gets a second, so that none crowds the others out."""
    ordered, places = _gravest_first(notices), Counter[str]()

    def place_in_kind(notice: Notice) -> int:
        places[notice.kind] += 1
        return places[notice.kind]

    top = sorted(ordered, key=place_in_kind)[:_MOST_NOTICES]
    return {"notices": _gravest_first(top), "other_notices": len(ordered) - len(top) + omitted}


def _notices(request: PageRequest, overview: Overview) -> dict[str, Any]:
    found = request.inspector.attention(overview, _MOST_NOTICES)
    return _top_notices(found.notices, sum(found.omitted.values()))


def _paused_then_largest(queue: QueueOverview) -> tuple[bool, int]:
    # By a total, which only creeps, so that rows do not swap places at every refresh.
    return not queue.paused, -queue.stats.total_enqueued


def home(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    top = set(sorted(overview.queues, key=_paused_then_largest)[:10])
    rows = [queue for queue in overview.queues if queue in top]
    return show(
        request, "home.html", overview, rows=rows, **_charts(request), **_notices(request, overview)
    )


def all_notices(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    notices = _gravest_first(request.inspector.attention(overview, None).notices)
    return show(request, "attention.html", overview, **paged(request, notices))


def queues(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    return show(
        request,
        "queues.html",
        overview,
        **paged(request, overview.queues),
        **_notices(request, overview),
    )


def queue(request: PageRequest) -> Response:
    wanted = request.lq.queue(request.required("queue"), namespace=request.namespace)
    overview = request.inspector.overview(wanted.namespace)
    for each in overview.queues:
        if each.name == wanted.name:
            every = request.inspector.attention(overview, None).notices
            notices = [n for n in every if n.queue == each.name or n.kind in _OF_ALL_QUEUES]
            return show(
                request,
                "queue.html",
                overview,
                queue=each,
                **_charts(request, namespace=each.namespace),
                **_top_notices(notices),
            )
    message = f"No job has been in a queue called {reprlib.repr(wanted.name)}."
    return missing(request, "queues", "No such queue", message)


def tasks(request: PageRequest) -> Response:
    overview, values = request.inspector.overview(request.namespace), _span(request)
    start = values["window"].start
    entries: dict[str, list[Activity]] = defaultdict(list)
    for lane, entry in request.inspector.activity_by_lane(clock.from_datetime(start)).items():
        if request.namespace in (None, lane.namespace):
            entries[lane.task].append(entry)
    rows = [
        (name, stats, charts.merge(start, entries[name]))
        for name, stats in overview.by_task.items()
    ]
    orders = {
        "name": lambda row: row[0],
        "rate": lambda row: -row[2].succeeded,
        "failed": lambda row: -row[2].failed,
        "run": lambda row: -row[2].mean_run,
        "wait": lambda row: -row[2].mean_wait,
    }
    order = checks.choice("order", request.query.get("order", "name"), orders)
    values |= paged(request, sorted(rows, key=orders[order]))
    minutes = (clock.now() - clock.from_datetime(start)) / clock.MINUTE
    return show(request, "tasks.html", overview, order=order, minutes=minutes, **values)


def task(request: PageRequest) -> Response:
    overview, name = request.inspector.overview(request.namespace), request.required("task")
    if name not in overview.by_task:
        message = f"There has been no job of a task called {reprlib.repr(name)}."
        return missing(request, "tasks", "No such task", message)
    return show(request, "task.html", overview, name=name, **_charts(request))
