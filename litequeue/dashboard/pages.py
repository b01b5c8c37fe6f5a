"""What each page reads for its template."""

import contextlib
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl

from starlette.responses import PlainTextResponse, RedirectResponse, Response

from litequeue.api.handles import Selection
from litequeue.api.inspector import Timing
from litequeue.api.overview import Notice, Overview, QueueOverview
from litequeue.api.wording import log_line, worker_name
from litequeue.dashboard import charts, filters, render
from litequeue.dashboard.request import PAGING, PageRequest, address, whole_number
from litequeue.model import checks, clock
from litequeue.model.errors import InvalidValue, JobNotFound
from litequeue.model.values import Activity, JobInfo, ScheduleInfo, State, Stats

_JOBS_PER_PAGE = 30
_ROWS_PER_PAGE = 50


# What the pages share.


def _show(
    request: PageRequest,
    template: str,
    overview: Overview | None = None,
    *,
    status: int = 200,
    namespaces: Iterable[str] = (),
    **values: Any,
) -> Response:
    """Adds what the navigation needs."""
    inspector, chosen = request.inspector, request.chosen_namespace
    values["overview"] = overview = overview or inspector.overview(request.namespace)
    is_whole = overview.scope.namespace == inspector.namespace_seen(chosen)
    values["whole"] = overview if is_whole else inspector.overview(chosen)
    values["namespaces"] = sorted({*(each.namespace for each in request.lq.queues()), *namespaces})
    return render.page(request, template, status, **values)


def _missing(request: PageRequest, section: str, title: str, message: str) -> Response:
    """For a job, a schedule or a worker that may have been there when its link was made."""
    return _show(request, "missing.html", status=404, part=section, title=title, message=message)


def _paged(request: PageRequest, rows: Sequence[Any]) -> dict[str, Any]:
    """A page past the end gives the last one, as a list may shrink while it is being read."""
    page = checks.integer("page", whole_number("page", request.query.get("page", "1")), 1)
    page = min(page, max(1, -(-len(rows) // _ROWS_PER_PAGE)))
    end = page * _ROWS_PER_PAGE
    return {"rows": rows[end - _ROWS_PER_PAGE : end], "page": page, "more": len(rows) > end}


def _before(request: PageRequest) -> int | None:
    """The id below which this page of jobs begins."""
    text = request.query.get("before")
    return None if text is None else whole_number("before", text)


def _page_of_jobs(request: PageRequest, chosen: Selection) -> dict[str, Any]:
    found = request.inspector.newest(chosen, _JOBS_PER_PAGE + 1)
    return {"jobs": found[:_JOBS_PER_PAGE], "more": len(found) > _JOBS_PER_PAGE}


def _newer_page(request: PageRequest, chosen: Selection) -> str:
    """The address of the page that comes before the one that begins below `newer_than`."""
    first = whole_number("newer_than", request.query["newer_than"])
    ids = request.inspector.oldest_from(chosen, first, _JOBS_PER_PAGE + 1)
    return request.vary(before=ids[-1] if len(ids) > _JOBS_PER_PAGE else None)


# Counts and charts: the overview, what needs attention, queues and tasks.

_MOST_NOTICES = 5
#: A queue whose oldest ready job has waited for longer is of more interest than a larger one.
_BACKLOG_SECONDS = 60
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
    """Every kind of trouble gets a place before any gets a second. Harmless ones get the rest."""
    ordered, places = _gravest_first(notices), Counter[str]()

    def turn(notice: Notice) -> tuple[bool, int]:
        places[notice.kind] += 1
        return notice.level == "info", places[notice.kind]

    troubles = {notice.kind for notice in ordered if notice.level != "info"}
    top = sorted(ordered, key=turn)[: max(_MOST_NOTICES, len(troubles))]
    return {"notices": _gravest_first(top), "other_notices": len(ordered) - len(top) + omitted}


def _notices(request: PageRequest, overview: Overview) -> dict[str, Any]:
    found = request.inspector.attention(overview, _MOST_NOTICES)
    return _top_notices(found.notices, sum(found.omitted.values()))


def _worst_queues(overview: Overview, most: int | None = None) -> dict[str, Any]:
    """The stopped ones, the paused ones, those with dead jobs, and the rest, each by name."""
    stopped = {
        (each.lane.namespace, each.lane.queue)
        for each in overview.holdups
        if not each.is_harmless and each.cause != "paused"
    }

    def trouble(queue: QueueOverview) -> tuple[bool, ...]:
        return (queue.namespace, queue.name) not in stopped, not queue.paused, not queue.stats.dead

    def interest(queue: QueueOverview) -> tuple[object, ...]:
        # A total only creeps, so that rows do not swap places at every refresh.
        has_backlog = (queue.stats.oldest_ready_age or 0) > _BACKLOG_SECONDS
        return trouble(queue), not has_backlog, -queue.stats.total_enqueued

    top = set(sorted(overview.queues, key=interest)[:most])
    rows = sorted((queue for queue in overview.queues if queue in top), key=trouble)
    return {"rows": rows, "stopped": stopped}


def home(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    values = _worst_queues(overview, 10) | _charts(request) | _notices(request, overview)
    return _show(request, "home.html", overview, **values)


def all_notices(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    notices = _gravest_first(request.inspector.attention(overview, None).notices)
    return _show(request, "attention.html", overview, **_paged(request, notices))


def queues(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    values = _worst_queues(overview) | _notices(request, overview)
    return _show(request, "queues.html", overview, **values | _paged(request, values["rows"]))


def queue(request: PageRequest) -> Response:
    wanted = request.lq.queue(request.required("queue"), namespace=request.namespace)
    overview = request.inspector.overview(wanted.namespace)
    for each in overview.queues:
        if each.name == wanted.name:
            every = request.inspector.attention(overview, None).notices
            notices = [n for n in every if n.queue == each.name or n.kind in _OF_ALL_QUEUES]
            return _show(
                request,
                "queue.html",
                overview,
                queue=each,
                **_charts(request, namespace=each.namespace),
                **_top_notices(notices),
            )
    message = f"No job has been in a queue called {reprlib.repr(wanted.name)}."
    return _missing(request, "queues", "No such queue", message)


def _per_minute(stats: Stats, entries: Sequence[Activity], start: datetime) -> float:
    """Successes since `start`, or for a task that is younger than that, since its first attempt."""
    attempts = sum(each.succeeded + each.failed for each in entries)
    if entries and attempts >= stats.total_succeeded + stats.total_failed:
        start = min(each.minute for each in entries)
    minutes = (clock.now() - clock.from_datetime(start)) / clock.MINUTE
    return sum(each.succeeded for each in entries) / max(minutes, 1)


def tasks(request: PageRequest) -> Response:
    overview, values = request.inspector.overview(request.namespace), _span(request)
    start = values["window"].start
    entries: dict[str, list[Activity]] = defaultdict(list)
    for lane, entry in request.inspector.activity_by_lane(clock.from_datetime(start)).items():
        if request.namespace in (None, lane.namespace):
            entries[lane.task].append(entry)
    declared = request.inspector.stored_tasks(request.namespace)
    rows = [
        (name, stats, charts.merge(start, entries[name]), _per_minute(stats, entries[name], start))
        for name, stats in (dict.fromkeys(declared, Stats()) | overview.by_task).items()
    ]
    orders = {
        "name": lambda row: row[0],
        "rate": lambda row: -row[3],
        "failed": lambda row: -row[2].failed,
        "run": lambda row: -row[2].mean_run,
        "wait": lambda row: -row[2].mean_wait,
    }
    order = checks.choice("order", request.query.get("order", "name"), orders)
    values |= _paged(request, sorted(rows, key=orders[order]))
    return _show(request, "tasks.html", overview, order=order, declared=declared, **values)


def task(request: PageRequest) -> Response:
    overview, name = request.inspector.overview(request.namespace), request.required("task")
    outline = request.inspector.stored_tasks(request.namespace).get(name)
    if name not in overview.by_task and outline is None:
        message = f"There has been no job of a task called {reprlib.repr(name)}."
        return _missing(request, "tasks", "No such task", message)
    shared = [each for each in request.inspector.limits().values() if name in each.tasks]
    return _show(
        request,
        "task.html",
        overview,
        name=name,
        stats=overview.by_task.get(name, Stats()),
        outline=outline,
        limit=shared[0] if shared else request.inspector.limit(name),
        **_charts(request),
    )


_MOST_HOLDS = 5


def limits(request: PageRequest) -> Response:
    """A limit knows no namespaces, so the switcher does not narrow its counts."""
    inspector = request.inspector
    overview, details = inspector.overview(), inspector.limits()
    running = {each.name: each.running for each in inspector.visible_limits()}
    ours = {*overview.by_task, *inspector.stored_tasks()}
    listed = [details[name] for name in running if name in details]
    listed.sort(key=lambda each: not each.held_until and each.caps.concurrency != 0)
    values, rows = _paged(request, listed), []
    for each in values.pop("rows"):
        tasks = [task for task in each.tasks if task in ours]
        counts = [overview.by_task.get(task, Stats()) for task in tasks]
        # The limit's own count has the handlers that are still unwinding, but in every namespace.
        used = sum(one.running for one in counts) if each.reaches_others else running[each.name]
        holds = inspector.some_holds(each, _MOST_HOLDS + 1)
        rows.append((each, tasks, used, sum(one.ready for one in counts), holds))
    return _show(request, "limits.html", overview, rows=rows, most_holds=_MOST_HOLDS, **values)


# Lists that take filters: jobs, their errors, and the search that leads to them.

#: Unless it is asked for `all`, the page of errors groups this many jobs, to stay quick.
_MOST_GROUPED = 2000
#: Of a group that shares its page with others.
_MOST_CAUSES = 5


def jobs(request: PageRequest) -> Response:
    if "newer_than" in request.query:
        return RedirectResponse(_newer_page(request, filters.selection(request)), 303)
    overview, given = request.inspector.overview(request.namespace), filters.given(request)
    # The counters know of namespaces, queues, tasks and states, and of nothing else.
    stats = None
    if given.keys() <= {"state", *request.scope}:
        whole = request.scope.keys() <= {"namespace"}
        stats = overview.totals if whole else request.lq.stats(**request.scope)
    text = given.get("search")
    return _show(
        request,
        "jobs.html",
        overview,
        filters=given,
        labels=filters.LABELS,
        stats=stats,
        with_id=_job_with_id(request, text) if text else None,
        with_key=text and request.lq.jobs(key=text, namespace=request.namespace, limit=1),
        **_page_of_jobs(request, filters.selection(request, _before(request))),
    )


def errors(request: PageRequest) -> Response:
    chosen, every = filters.selection(request), "all" in request.query
    newest = request.inspector.newest_errors(chosen, _MOST_GROUPED)
    groups = chosen.errors() if every else newest.groups
    grouped = sum(group.count for group in groups)
    return _show(
        request,
        "errors.html",
        filters=filters.given(request),
        labels=filters.LABELS,
        grouped=grouped,
        causes=newest.causes,
        most_causes=_ROWS_PER_PAGE if len(groups) == 1 else _MOST_CAUSES,
        partial=not every and grouped >= _MOST_GROUPED,
        **_paged(request, groups),
    )


def find(request: PageRequest) -> Response:
    """Adds typed filters to those of the list in `back`. `q` may also be a job's id."""
    page, _, known = (request.came_from or "jobs").partition("?")
    query: dict[str, object] = {**dict(parse_qsl(known)), **request.given("namespace", "span")}
    typed = request.given("search", "error")
    if "q" in request.query:
        typed["search"] = text = request.query["q"].strip()
        if job_id := _job_with_id(request, text):
            others = request.lq.select(
                search=text, namespace=str(query.get("namespace", "")) or None
            )
            if text.startswith("#") or all(
                job.id == job_id for job in request.inspector.newest(others, 2)
            ):
                return RedirectResponse(f"{request.root}/{address(f'jobs/{job_id}', query)}", 303)
    query |= dict.fromkeys(PAGING) | {name: text.strip() or None for name, text in typed.items()}
    return RedirectResponse(f"{request.root}/{address(page, query)}", 303)


def _job_with_id(request: PageRequest, text: str) -> int | None:
    with contextlib.suppress(InvalidValue):
        for job_id in request.inspector.among(
            request.lq.select(), [whole_number("id", text.removeprefix("#"))]
        ):
            return job_id
    return None


# One job.


def job(request: PageRequest) -> Response:
    lq = request.lq
    try:
        handle = lq.job(request.job_id)
        info, log = handle.info(), handle.logs()
    except JobNotFound as error:
        return _missing(request, "jobs", f"Job {request.job_id} is not here", str(error))
    overview = request.inspector.overview(request.namespace)
    why = request.inspector.why_it_waits(info, overview)
    related = [*(why.jobs if why else ()), *([info.parent] if info.parent else ())]
    return _show(
        request,
        "job.html",
        overview,
        job=info,
        why=why,
        log=log,
        timeline=request.inspector.timeline(info),
        retry_block=request.inspector.retry_blocks([info.id]).get(info.id),
        existing=request.inspector.among(lq.select(), related) if related else [],
        dead=request.inspector.among(lq.select(state="dead"), related) if related else [],
    )


_PARTS = ["arguments", "meta", "result", "log", "checkpoint"]


def whole_text(request: PageRequest) -> Response:
    """All of what the job's page may have cut short."""
    handle = request.lq.job(request.job_id)
    part = checks.choice("part", request.required("part"), _PARTS)
    if part == "log":
        text = "".join(f"{log_line(line)}\n" for line in handle.logs())
    elif part == "checkpoint":
        text = request.inspector.checkpoint(handle.info()) or ""
    else:
        text = render.as_text(getattr(handle.info(), part))
    return PlainTextResponse(text.encode(errors="backslashreplace"))


# Schedules.


def _last_runs(request: PageRequest, of: Iterable[ScheduleInfo]) -> dict[int, JobInfo]:
    """Those that count as running, since their worker may have died."""
    ids = [each.last_job_id or 0 for each in of if each.last_state is State.RUNNING]
    return {job.id: job for job in request.inspector.infos(ids)}


def _is_well(schedule: ScheduleInfo) -> bool:
    is_failing = schedule.last_state is State.DEAD or schedule.stale
    return not is_failing and (schedule.served or not schedule.next_at)


def schedules(request: PageRequest) -> Response:
    every = request.lq.schedules.list()
    chosen = [each for each in every if request.namespace in (None, each.namespace)]
    values = _paged(request, sorted(chosen, key=_is_well))
    return _show(
        request,
        "schedules.html",
        namespaces={each.namespace for each in every},
        commands=[request.inspector.command_of(each) for each in values["rows"]],
        last_runs=_last_runs(request, values["rows"]),
        **values,
    )


def _edited_timing(request: PageRequest, schedule: ScheduleInfo) -> Timing | None:
    with contextlib.suppress(InvalidValue):  # A damaged schedule still has a page, to remove it.
        return request.inspector.timing(schedule) if schedule.overridden else None
    return None


def schedule(request: PageRequest) -> Response:
    lq, name = request.lq, request.required("name")
    namespace = request.inspector.namespace_acted_on(request.namespace)
    if "newer_than" in request.query:
        every_run = lq.select(schedule=name, namespace=namespace)
        return RedirectResponse(_newer_page(request, every_run), 303)
    runs = lq.select(schedule=name, namespace=namespace, before_id=_before(request))
    for each in request.inspector.schedules(namespace, name):
        return _show(
            request,
            "schedule.html",
            schedule=each,
            timing=_edited_timing(request, each),
            command=request.inspector.command_of(each),
            last_runs=_last_runs(request, [each]),
            **_page_of_jobs(request, runs),
        )
    message = f"There is no schedule {reprlib.repr(name)}. It may have been removed."
    return _missing(request, "schedules", "No such schedule", message)


# Workers.


def workers(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    held = [job_id for each in overview.workers for job_id in each.job_ids]
    visible = set(request.inspector.among(request.lq.select(namespace=request.namespace), held))
    rows = sorted(overview.workers, key=lambda each: not overview.troubles_of(each))
    return _show(request, "workers.html", overview, visible=visible, **_paged(request, rows))


def worker(request: PageRequest) -> Response:
    """Its name is `host:pid`, as on a job. One process may hold several workers."""
    overview, name = request.inspector.overview(request.namespace), request.required("worker")
    found = [each for each in overview.workers if worker_name(each) == name]
    if not found:
        message = f"No live worker is called {reprlib.repr(name)}. It has stopped or died."
        return _missing(request, "workers", "No such worker", message)
    held = [job_id for each in found for job_id in each.job_ids]
    values = _paged(
        request, request.inspector.among(request.lq.select(namespace=request.namespace), held)
    )
    jobs = request.inspector.infos(values["rows"])
    return _show(request, "worker.html", overview, name=name, workers=found, jobs=jobs, **values)
