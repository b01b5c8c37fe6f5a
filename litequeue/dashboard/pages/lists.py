"""The pages that take filters: jobs, their errors, and the search that leads to them."""

import contextlib
from urllib.parse import parse_qsl

from starlette.responses import RedirectResponse, Response

from litequeue.dashboard import filters
from litequeue.dashboard.pages import before, newer_page, page_of_jobs, paged, show
from litequeue.dashboard.request import PAGING, PASSED_ON, PageRequest, address, whole_number
from litequeue.model.errors import InvalidValue

#: Unless it is asked for `all`, the page of errors groups this many jobs, to stay quick.
_MOST_GROUPED = 2000


def jobs(request: PageRequest) -> Response:
    if "newer_than" in request.query:
        return RedirectResponse(newer_page(request, filters.selection(request)), 303)
    overview, given = request.inspector.overview(request.namespace), filters.given(request)
    # The counters know of namespaces, queues, tasks and states, and of nothing else.
    stats = None
    if given.keys() <= {"state", *request.scope}:
        whole = request.scope.keys() <= {"namespace"}
        stats = overview.totals if whole else request.lq.stats(**request.scope)
    text = given.get("search")
    return show(
        request,
        "jobs.html",
        overview,
        filters=given,
        labels=filters.LABELS,
        stats=stats,
        with_id=_job_with_id(request, text) if text else None,
        with_key=text and request.lq.jobs(key=text, namespace=request.namespace, limit=1),
        **page_of_jobs(request, filters.selection(request, before(request))),
    )


def errors(request: PageRequest) -> Response:
    chosen, every = filters.selection(request), "all" in request.query
    groups = chosen.errors() if every else request.inspector.newest_errors(chosen, _MOST_GROUPED)
    grouped = sum(group.count for group in groups)
    return show(
        request,
        "errors.html",
        filters=filters.given(request),
        labels=filters.LABELS,
        grouped=grouped,
        partial=not every and grouped >= _MOST_GROUPED,
        **paged(request, groups),
    )


def find(request: PageRequest) -> Response:
    """Adds typed filters to those of the list in `back`. `q` may also be a job's id."""
    page, _, known = (request.came_from or "jobs").partition("?")
    query: dict[str, object] = {**dict(parse_qsl(known)), **request.given(*PASSED_ON)}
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
