"""The pages of schedules."""

import reprlib

from starlette.responses import RedirectResponse, Response

from litequeue.api.reports.lookups import command_of, schedules_in
from litequeue.dashboard.pages import before, missing, newer_page, page_of_jobs, paged, show
from litequeue.dashboard.request import PageRequest


def schedules(request: PageRequest) -> Response:
    every = request.lq.schedules.list()
    chosen = [each for each in every if request.namespace in (None, each.namespace)]
    namespaces = {each.namespace for each in every}
    return show(request, "schedules.html", namespaces=namespaces, **paged(request, chosen))


def schedule(request: PageRequest) -> Response:
    lq, name = request.lq, request.required("name")
    namespace = lq._shared.namespace(request.namespace)
    if "newer_than" in request.query:
        every_run = lq.select(schedule=name, namespace=namespace)
        return RedirectResponse(newer_page(request, every_run), 303)
    runs = lq.select(schedule=name, namespace=namespace, before_id=before(request))
    for each in schedules_in(lq, namespace, name):
        command = command_of(lq, each)
        return show(request, "schedule.html", schedule=each, command=command, **page_of_jobs(runs))
    message = f"There is no schedule {reprlib.repr(name)}. It may have been removed."
    return missing(request, "schedules", "No such schedule", message)
