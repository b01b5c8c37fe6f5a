"""The small reads that the commands and the dashboard need, and that the public API lacks."""

from collections.abc import Sequence
from typing import Any

from litequeue.api.job import Job
from litequeue.api.lite_queue import LiteQueue
from litequeue.api.queue import Queue
from litequeue.model.codec import details, messages
from litequeue.model.crontabs import Command
from litequeue.model.errors import InvalidValue
from litequeue.model.journal import Key, RetryBlock
from litequeue.model.options import Lane
from litequeue.model.values import Activity, JobInfo, ScheduleInfo
from litequeue.store import activity, journal, lanes, schedules
from litequeue.store.crontabs import shown_command
from litequeue.store.queries import listing, timeline


def probe(lq: LiteQueue) -> None:
    """Raises within about a second if the database does not answer."""
    lq._shared.db.read(lanes.paused_queues, patience=1)


def queues_in(lq: LiteQueue, namespace: str | None, name: str | None) -> list[Queue]:
    """The queues in use that match. None matches all."""
    return [
        each
        for each in lq.queues()
        if namespace in (None, each.namespace) and name in (None, each.name)
    ]


def activity_by_lane(lq: LiteQueue, since: int) -> dict[Lane, Activity]:
    """An entry for each active task of each queue. One read serves any number."""
    scope = lq._shared.scope(None, None, None)
    return lq._shared.db.read(lambda tx: activity.by_lane(tx, scope, since))


def schedules_in(
    lq: LiteQueue, namespace: str | None, name: str | None = None
) -> list[ScheduleInfo]:
    """The schedules that match. None matches all."""
    return [
        each
        for each in lq.schedules.list()
        if namespace in (None, each.namespace) and name in (None, each.name)
    ]


def command_of(lq: LiteQueue, schedule: ScheduleInfo) -> Command | None:
    """None unless the schedule is a crontab's entry. Its variables' values are hidden."""
    stored = lq._shared.db.read(lambda tx: schedules.find(tx, schedule.namespace, schedule.name))
    return None if stored is None else shown_command(stored)


def job_infos(lq: LiteQueue, ids: Sequence[int]) -> list[JobInfo]:
    """Those of the jobs that still exist."""
    return lq._shared.db.read(lambda tx: listing.infos(tx, ids)) if ids else []


def timeline_of(lq: LiteQueue, job: JobInfo) -> timeline.Timeline:
    return lq._shared.db.read(lambda tx: timeline.read(tx, job.id))


def handled_errors(lq: LiteQueue, job: JobInfo) -> list[tuple[str, str]]:
    return lq._shared.db.read(lambda tx: timeline.handled_errors(tx, job.id))


def checkpoint_of(lq: LiteQueue, job: JobInfo) -> str | None:
    """As JSON."""
    stored = lq._shared.db.read(lambda tx: journal.value_of(tx, job.id, Key("checkpoint")))
    return stored and details.split(stored)[0]


def retry_blocks(lq: LiteQueue, ids: Sequence[int]) -> dict[int, RetryBlock]:
    """For those of the jobs that refuse a plain retry."""
    return lq._shared.db.read(lambda tx: timeline.retry_blocks(tx, ids))


def awaited_type(lq: LiteQueue, job: JobInfo) -> str | None:
    """The name of the type of the message that it waits for, unless any would do."""
    if (wait := job.waiting_for) is None or wait.kind != "message":
        return None
    schema = lq._shared.db.read(lambda tx: journal.awaited_schema(tx, job.id, wait.name or ""))
    return schema and messages.type_name(schema)


def refuse_misfit(job: Job[Any], name: str, value: object) -> None:
    """Raises if the job waits for a message of this name, and would step over this JSON value."""
    schema = job._read(lambda tx: journal.awaited_schema(tx, job.id, name))
    if schema is None:
        return
    text = messages.encode(f"The message {name!r}", value, job._shared.registry.max_payload, None)
    if misfit := messages.misfit_for_schema(schema, text):
        raise InvalidValue(
            f"Job {job.id} waits for {name!r} as {messages.type_name(schema)}, and this value does "
            f"not fit: {misfit}. Nothing was sent."
        )
