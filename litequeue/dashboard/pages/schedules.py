"""The pages of schedules."""

import reprlib

from starlette.responses import RedirectResponse, Response

from litequeue.dashboard.pages import before, missing, newer_page, page_of_jobs, paged, show
from litequeue.dashboard.request import PageRequest


def schedules(request: PageRequest) -> Response:
    every = request.lq.schedules.list()
    chosen = [each for each in every if request.namespace in (None, each.namespace)]
    namespaces = {each.namespace for each in every}
    return show(request, "schedules.html", namespaces=namespaces, **paged(request, chosen))


def schedule(request: PageRequest) -> Response:
    lq, name = request.lq, request.required("name")
    namespace = request.inspector.namespace_acted_on(request.namespace)
    if "newer_than" in request.query:
        every_run = lq.select(schedule=name, namespace=namespace)
        return RedirectResponse(newer_page(request, every_run), 303)
    runs = lq.select(schedule=name, namespace=namespace, before_id=before(request))
    for each in request.inspector.schedules(namespace, name):
        command = request.inspector.command_of(each)
        return show(
            request, "schedule.html", schedule=each, command=command, **page_of_jobs(request, runs)
        )
    message = f"There is no schedule {reprlib.repr(name)}. It may have been removed."
    return missing(request, "schedules", "No such schedule", message)
