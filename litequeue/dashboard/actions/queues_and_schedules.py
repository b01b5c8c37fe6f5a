"""The changes to queues and schedules."""

from litequeue.dashboard.actions import Question
from litequeue.dashboard.actions.one_job import when_it_starts
from litequeue.dashboard.request import PageRequest, whole_number


def pause_queue(request: PageRequest) -> str:
    queue = request.lq.queue(request.required("queue"), namespace=request.namespace)
    queue.pause()
    return f"Paused {queue.name}. It still accepts jobs, and running ones finish."


def resume_queue(request: PageRequest) -> str:
    queue = request.lq.queue(request.required("queue"), namespace=request.namespace)
    queue.resume()
    return f"Resumed {queue.name}."


def pause_schedule(request: PageRequest) -> str:
    request.lq.schedules.pause(name := request.required("name"), namespace=request.namespace)
    return f"Paused {name}."


def resume_schedule(request: PageRequest) -> str:
    request.lq.schedules.resume(name := request.required("name"), namespace=request.namespace)
    return f"Resumed {name}."


def run_schedule(request: PageRequest) -> str:
    """`seen` is the id of the last run that the page showed, or 0."""
    name = request.required("name")
    if "seen" in request.query:
        seen = whole_number("seen", request.query["seen"])
        job = request.inspector.run_unless_just_run(name, request.namespace, seen)
    else:
        job = request.lq.schedules.run_now(name, namespace=request.namespace)
    return f"Enqueued job {job.id} for {name}. {when_it_starts(request, job)}"


def remove_schedule(request: PageRequest) -> str | Question:
    name = request.required("name")
    if "ask" in request.query:
        return Question(
            "Remove this schedule?",
            {
                "Namespace": request.inspector.namespace_acted_on(request.namespace),
                "Schedule": name,
            },
            "Its runs stay. If code or a crontab still declares it, it is back at the next start.",
            "Remove it",
            request.url(request.path, **request.query | {"ask": None}),
        )
    request.lq.schedules.remove(name, namespace=request.namespace)
    return f"Removed {name}."
