"""The changes to one job."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from litequeue.api.job import Job
from litequeue.api.wording import parse_message
from litequeue.dashboard.actions import Question, and_cancelled
from litequeue.dashboard.render import version
from litequeue.dashboard.request import PageRequest
from litequeue.model import checks
from litequeue.model.crontabs import job_title
from litequeue.model.errors import InvalidValue
from litequeue.model.values import State

# Two posts of one form can arrive together. Without this, both would find the job as it was seen,
# and both would act.
_CHECK_AND_ACT = threading.Lock()


@contextmanager
def _as_seen(request: PageRequest) -> Iterator[Job[Any]]:
    job = request.lq.job(request.job_id)
    with _CHECK_AND_ACT:
        if "seen" in request.query and request.query["seen"] != version(info := job.info()):
            raise InvalidValue(
                f"Job {job.id} has changed since that page was shown, and is now {info.state}. "
                "Nothing more was done."
            )
        yield job


def _ask(request: PageRequest, title: str, consequence: str, verb: str, others: int) -> Question:
    job = request.lq.job(request.job_id).info()
    facts = {"Namespace": job.namespace, "State": job.state, "Task": job_title(job)}
    # A cancel means the same in every state, and a busy job must not be able to outrun it.
    seen = None if request.path.endswith("cancel") else version(job)
    target = request.url(request.path, **request.query | {"ask": None, "seen": seen})
    return Question(title, facts, consequence, verb, target, others, [("others", others)])


def _also_cancelled(request: PageRequest) -> tuple[int, bool]:
    """How many other jobs would be cancelled, and whether the visitor must hear of them first."""
    job = request.lq.job(request.job_id)
    # A finished job cannot be cancelled, and a running one cannot be deleted.
    others = request.inspector.preview(request.lq.select(), "cancel", only=[job.id]).also_cancelled
    others = (
        others
        or request.inspector.preview(request.lq.select(), "delete", only=[job.id]).also_cancelled
    )
    return others, others > 0 and ("ask" in request.query or request.posted("others") == "0")


def when_it_starts(request: PageRequest, job: Job[Any]) -> str:
    """Says whether a job that was told to run now can do so."""
    info = job.info()
    why = request.inspector.why_it_waits(info)
    if why is None or why.kind == "next_in_line":
        return f"Job {job.id} is due now."
    waits = info.state is State.SCHEDULED
    return f"Job {job.id} {'cannot start yet' if waits else 'is due now'}. {why.message}"


def retry(request: PageRequest) -> str | Question:
    if "ask" in request.query:
        consequence = (
            "Its finished steps are forgotten, and run again. Any of its descendants that are "
            "unfinished are cancelled."
        )
        return _ask(request, f"Restart job {request.job_id}?", consequence, "Restart it", 0)
    with _as_seen(request) as job:
        job.retry(restart="restart" in request.query)
    return when_it_starts(request, job)


def cancel(request: PageRequest) -> str | Question:
    """With `ask`, it asks only if other jobs would be cancelled too."""
    job = request.lq.job(request.job_id)
    others, untold = _also_cancelled(request)
    if untold and job.info().finished_at is None:
        return _ask(request, f"Cancel job {job.id}?", "", "Cancel it", others)
    if not job.cancel():
        return f"Job {job.id} had already finished."
    if job.info().state is State.RUNNING:
        return f"Job {job.id} was asked to stop."
    return f"Cancelled job {job.id}.{and_cancelled(others)}"


def delete(request: PageRequest) -> str | Question:
    others, untold = _also_cancelled(request)
    if untold or "ask" in request.query:
        consequence = "Its history and its log go too. It cannot be undone."
        return _ask(request, f"Delete job {request.job_id}?", consequence, "Delete it", others)
    with _as_seen(request) as job:
        job.delete()
    return f"Deleted job {job.id}.{and_cancelled(others)}"


def longest_message(request: PageRequest) -> int:
    """In characters. It leaves room for the spaces in JSON, which are not stored."""
    return 2 * request.inspector.max_payload + 1000


def send(request: PageRequest) -> str:
    # A WSGI server may drop a chunked body, and that must not be taken for an empty message.
    if (text := request.posted("value")) is None:
        raise InvalidValue("The form arrived without its value, so nothing was sent.")
    # Before it is decoded, which can take thirty times its size.
    if len(text) > longest_message(request):
        raise InvalidValue("That is far over max_payload, so nothing was sent. Send less.")
    value = parse_message(text.strip() or "null")
    with _as_seen(request) as job:
        name = checks.name("A message's name", request.required("name"))
        request.inspector.send_if_it_fits(job, name, value)
    return f"Sent {name} to job {job.id}."
