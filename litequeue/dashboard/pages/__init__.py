"""What each page reads. This module has what they share."""

from collections.abc import Iterable, Sequence
from typing import Any

from starlette.responses import Response

from litequeue.api.overview import Overview
from litequeue.api.selection import Selection
from litequeue.dashboard import render
from litequeue.dashboard.request import PageRequest, whole_number
from litequeue.model import checks

JOBS_PER_PAGE = 30
_ROWS_PER_PAGE = 50


def show(
    request: PageRequest,
    template: str,
    overview: Overview | None = None,
    *,
    status: int = 200,
    namespaces: Iterable[str] = (),
    **values: Any,
) -> Response:
    """Adds what the navigation needs."""
    values["overview"] = overview or request.inspector.overview(request.namespace)
    values["namespaces"] = sorted({*(each.namespace for each in request.lq.queues()), *namespaces})
    return render.page(request, template, status, **values)


def missing(request: PageRequest, section: str, title: str, message: str) -> Response:
    """For a job, a schedule or a worker that may have been there when its link was made."""
    return show(request, "missing.html", status=404, part=section, title=title, message=message)


def paged(request: PageRequest, rows: Sequence[Any]) -> dict[str, Any]:
    """A page past the end gives the last one, as a list may shrink while it is being read."""
    page = checks.integer("page", whole_number("page", request.query.get("page", "1")), 1)
    page = min(page, max(1, -(-len(rows) // _ROWS_PER_PAGE)))
    end = page * _ROWS_PER_PAGE
    return {"rows": rows[end - _ROWS_PER_PAGE : end], "page": page, "more": len(rows) > end}


def before(request: PageRequest) -> int | None:
    """The id below which this page of jobs begins."""
    text = request.query.get("before")
    return None if text is None else whole_number("before", text)


def page_of_jobs(request: PageRequest, chosen: Selection) -> dict[str, Any]:
    found = request.inspector.newest(chosen, JOBS_PER_PAGE + 1)
    return {"jobs": found[:JOBS_PER_PAGE], "more": len(found) > JOBS_PER_PAGE}


def newer_page(request: PageRequest, chosen: Selection) -> str:
    """The address of the page that comes before the one that begins below `newer_than`."""
    first = whole_number("newer_than", request.query["newer_than"])
    ids = request.inspector.oldest_from(chosen, first, JOBS_PER_PAGE + 1)
    return request.vary(before=ids[-1] if len(ids) > JOBS_PER_PAGE else None)
