"""Why one job is not running, or not getting on. `show` and the dashboard both say this."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from litequeue.api.lite_queue import LiteQueue
from litequeue.api.reports.lookups import awaited_type
from litequeue.api.reports.overview import Overview
from litequeue.api.reports.wording import worker_name
from litequeue.model import clock
from litequeue.model.durations import relative
from litequeue.model.jobs import ALONE_CRASHES
from litequeue.model.options import Lane
from litequeue.model.text import some
from litequeue.model.values import JobInfo, State, Wait
from litequeue.store.queries import listing
from litequeue.worker.dispatch import in_flight
from litequeue.worker.running.outcomes import NeedsNewerCode

NEXT_IN_LINE = "It is due, and starts when a worker gets to it."
ABANDONED = "The next worker to start takes over at once."


@dataclass(frozen=True, slots=True)
class Explanation:
    #: Whole sentences.
    message: str
    #: The jobs that it waits for, dead ones first.
    job_ids: tuple[int, ...] = ()


def explain(lq: LiteQueue, job: JobInfo, overview: Overview) -> Explanation | None:
    """None for a job that has finished, or runs as it should. `overview` covers its namespace."""
    if job.state is State.RUNNING:
        return _running(job, overview)
    if job.state not in (State.SCHEDULED, State.READY):
        return None
    if job.worker and (job.waiting_for is None or job.waiting_for.kind == "retry"):
        message = f"Its last attempt has not returned, on {job.worker}. It starts again after that."
        return Explanation(message)
    return _ready(lq, job, overview) if job.state is State.READY else explain_wait(lq, job)


def explain_wait(lq: LiteQueue, job: JobInfo) -> Explanation | None:
    """What `job.waiting_for` says, in words."""
    if (wait := job.waiting_for) is None:
        return None
    db = lq._shared.db
    states = db.read(lambda tx: listing.states(tx, wait.job_ids)) if wait.job_ids else {}
    dead = [job_id for job_id in wait.job_ids if states.get(job_id) is State.DEAD]
    others = [f"{job_id} ({states.get(job_id, 'deleted')})" for job_id in wait.job_ids]
    message = _in_words(wait, job, others, clock.to_datetime(db.now()))
    if kind := awaited_type(lq, job):
        message += f" Its type is {kind}."
    if dead:
        message += f" Retry or delete job {dead[0]}."
    return Explanation(message, wait.job_ids)


def _in_words(wait: Wait, job: JobInfo, others: Sequence[str], now: datetime) -> str:
    named = f"job{'s' * (len(others) != 1)} {some(others)}" if others else "other jobs"
    if len(others) == listing.MOST_IDS:
        named = f"jobs {', '.join(others[:3])} and many more"
    match wait.kind:
        case "time" if wait.name:
            return f"It is suspended at {wait.name!r}, and goes on {relative(job.due_at, now)}."
        case "time":
            return f"It is not due yet, and can start {relative(job.due_at, now)}."
        case "retry":
            return f"Attempt {job.attempt} failed. It is retried {relative(job.due_at, now)}."
        case "message":
            return f"It waits for the message {wait.name!r}."
        case "sequence":
            return f"It waits its turn in sequence {wait.name!r}, behind {named}."
        case "limit":
            return f"It waits for its task's concurrency or rate limit on {wait.name!r}."
        case "jobs":
            return f"It waits for {named}."


def _ready(lq: LiteQueue, job: JobInfo, overview: Overview) -> Explanation:
    lane = Lane(job.namespace, job.queue, job.task)
    holdup = next((h for h in overview.holdups if Lane(h.namespace, h.queue, h.task) == lane), None)
    if holdup and holdup.cause not in ("limit", "crashes"):
        return Explanation(holdup.message)
    if job.waiting_for:
        return Explanation(_in_words(job.waiting_for, job, (), job.due_at))
    db = lq._shared.db
    waits_until = clock.from_datetime(job.enqueued_at) + in_flight.WAIT
    if job.error and job.error.type == NeedsNewerCode.__name__ and db.now() < waits_until:
        return Explanation(job.error.message)
    if (crashes := db.read(lambda tx: listing.crashes(tx, job.id))) >= ALONE_CRASHES:
        return Explanation(
            f"It is due, but after {crashes} crashes it runs alone. It starts when a worker has "
            "finished its other jobs."
        )
    cause = holdup or overview.busy.get(lane)
    return Explanation(cause.message if cause else NEXT_IN_LINE)


def _running(job: JobInfo, overview: Overview) -> Explanation | None:
    for fault in overview.worker_faults:
        if job.id in fault.job_ids:
            return Explanation(f"Its worker {fault.title}. {fault.message}")
    if not any(job.worker == worker_name(each) for each in overview.workers):
        return Explanation(f"Its worker has died. {ABANDONED}")
    if job.cancel_requested:
        message = "It has been asked to stop, and still succeeds if its handler returns."
        return Explanation(message)
    return None
