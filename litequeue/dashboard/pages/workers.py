"""The pages of workers."""

import reprlib

from starlette.responses import Response

from litequeue.api.wording import worker_name
from litequeue.dashboard.pages import missing, paged, show
from litequeue.dashboard.request import PageRequest


def workers(request: PageRequest) -> Response:
    overview = request.inspector.overview(request.namespace)
    held = [job_id for each in overview.workers for job_id in each.job_ids]
    visible = set(request.inspector.among(request.lq.select(namespace=request.namespace), held))
    return show(
        request, "workers.html", overview, visible=visible, **paged(request, overview.workers)
    )


def worker(request: PageRequest) -> Response:
    """Its name is `host:pid`, as on a job. One process may hold several workers."""
    overview, name = request.inspector.overview(request.namespace), request.required("worker")
    found = [each for each in overview.workers if worker_name(each) == name]
    if not found:
        message = f"No live worker is called {reprlib.repr(name)}. It has stopped or died."
        return missing(request, "workers", "No such worker", message)
    held = [job_id for each in found for job_id in each.job_ids]
    values = paged(
        request, request.inspector.among(request.lq.select(namespace=request.namespace), held)
    )
    jobs = request.inspector.infos(values["rows"])
    return show(request, "worker.html", overview, name=name, workers=found, jobs=jobs, **values)
