"""The changes that a visitor can make. Each returns a line that says what it did."""

import reprlib
from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.responses import Response

from litequeue.api.overview import queues_in
from litequeue.api.queue import Queue
from litequeue.dashboard import render
from litequeue.dashboard.visit import Visit
from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.text import count
from litequeue.model.values import State

Action = Callable[[Visit], str]


def perform(action: Action, visit: Visit) -> Response:
    if visit.read_only:
        raise HTTPException(403, "This dashboard is read-only, so nothing was changed.")
    response = visit.go_back()
    render.leave_notice(visit, response, action(visit))
    return response


def retry(visit: Visit) -> str:
    visit.lq.job(visit.job_id).retry(restart="restart" in visit.query)
    return f"Job {visit.job_id} is due now."


def cancel(visit: Visit) -> str:
    job = visit.lq.job(visit.job_id)
    if not job.cancel():
        return f"Job {job.id} had already finished."
    if job.info().state is State.RUNNING:
        return f"Job {job.id} was asked to stop."
    return f"Cancelled job {job.id}."


def delete(visit: Visit) -> str:
    visit.lq.job(visit.job_id).delete()
    return f"Deleted job {visit.job_id}."


def retry_dead(visit: Visit) -> str:
    task = visit.query.get("task")
    retried = sum(queue.retry_dead(task=task) for queue in _queues(visit))
    return f"Retried {count(retried, 'dead job')}."


def purge(visit: Visit) -> str:
    state, task = visit.query.get("state"), visit.query.get("task")
    if state is None:
        visit.required("queue")
    else:
        checks.choice("state", state, [each for each in State if each is not State.RUNNING])
    purged = sum(queue.purge(state=state, task=task) for queue in _queues(visit, "state"))
    return f"Deleted {count(purged, 'job')}."


def _queues(visit: Visit, *filters: str) -> list[Queue]:
    # To pass over a misspelt filter would be to act on more jobs than were meant.
    for name in visit.query.keys() - {"back", *visit.scope, *filters}:
        raise InvalidValue(f"{reprlib.repr(name)} is not a filter here, so nothing was changed.")
    return queues_in(visit.lq, visit.namespace, visit.query.get("queue"))


def pause_queue(visit: Visit) -> str:
    queue = visit.lq.queue(visit.required("queue"), namespace=visit.namespace)
    queue.pause()
    return f"Paused {queue.name}. It still accepts jobs, and running ones finish."


def resume_queue(visit: Visit) -> str:
    queue = visit.lq.queue(visit.required("queue"), namespace=visit.namespace)
    queue.resume()
    return f"Resumed {queue.name}."


def pause_schedule(visit: Visit) -> str:
    visit.lq.schedules.pause(name := visit.required("name"), namespace=visit.namespace)
    return f"Paused {name}."


def resume_schedule(visit: Visit) -> str:
    visit.lq.schedules.resume(name := visit.required("name"), namespace=visit.namespace)
    return f"Resumed {name}."


def run_schedule(visit: Visit) -> str:
    job = visit.lq.schedules.run_now(name := visit.required("name"), namespace=visit.namespace)
    return f"Enqueued job {job.id} for {name}."
