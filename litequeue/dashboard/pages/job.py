"""One job's page."""

from starlette.responses import PlainTextResponse, Response

from litequeue.api.wording import log_line
from litequeue.dashboard import render
from litequeue.dashboard.pages import missing, show
from litequeue.dashboard.request import PageRequest
from litequeue.model import checks
from litequeue.model.errors import JobNotFound


def job(request: PageRequest) -> Response:
    lq = request.lq
    try:
        handle = lq.job(request.job_id)
        info, log = handle.info(), handle.logs()
    except JobNotFound as error:
        return missing(request, "jobs", f"Job {request.job_id} is not here", str(error))
    overview = request.inspector.overview(request.namespace)
    why = request.inspector.why_it_waits(info, overview)
    related = [*(why.jobs if why else ()), *([info.parent] if info.parent else ())]
    return show(
        request,
        "job.html",
        overview,
        job=info,
        why=why,
        log=log,
        timeline=request.inspector.timeline(info),
        retry_block=request.inspector.retry_blocks([info.id]).get(info.id),
        existing=request.inspector.among(lq.select(), related) if related else [],
    )


def whole_text(request: PageRequest) -> Response:
    """All of what the job's page may have cut short."""
    handle = request.lq.job(request.job_id)
    part = checks.choice("part", request.required("part"), ["arguments", "meta", "result", "log"])
    if part == "log":
        text = "".join(f"{log_line(line)}\n" for line in handle.logs())
    else:
        text = render.as_text(getattr(handle.info(), part))
    return PlainTextResponse(text.encode(errors="backslashreplace"))
