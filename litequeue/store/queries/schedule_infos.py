"""Schedules as users see them: with how their runs went, and whether a worker will fire them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import select

from litequeue.model.jobs import Stage
from litequeue.model.values import ScheduleInfo
from litequeue.store.engine.sql import Statement, among, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries.listing import optional_time
from litequeue.store.queries.live_workers import LiveWorker
from litequeue.store.schedules import Stored
from litequeue.store.schema.tables import jobs, schedules

_LAST_RUNS = Statement(
    select(*jobs.c["id", "stage", "due_at", "started_at"]).where(among(jobs.c.id))
)
_last_success = (
    select(jobs.c.finished_at)
    .where(jobs.c.stage == Stage.SUCCEEDED, jobs.c.schedule == schedules.c.name)
    .where(jobs.c.schedule_namespace == schedules.c.namespace)
    .order_by(jobs.c.id.desc())
    .limit(1)
)
_SUCCESSES = Statement(
    select(schedules.c.namespace, schedules.c.name, _last_success.scalar_subquery())
)


def infos(
    tx: Transaction, stored: Sequence[Stored], live: Iterable[LiveWorker]
) -> list[ScheduleInfo]:
    last_jobs = to_json([each.last_job for each in stored if each.last_job])
    runs = {
        job_id: (Stage(stage).state(due_at <= tx.now), optional_time(started_at))
        for job_id, stage, due_at, started_at in tx.all(_LAST_RUNS, ids=last_jobs)
    }
    successes = {(namespace, name): at for namespace, name, at in tx.all(_SUCCESSES)}
    able = [worker.profile for worker in live if not worker.frozen]
    found = []
    for each in stored:
        key = each.namespace, each.name
        state, started_at = runs.get(each.last_job, (None, None))
        found.append(
            replace(
                each.info(),
                last_state=state,
                last_started_at=started_at,
                last_success_at=optional_time(successes.get(key)),
                served=any(profile.fires(key, each.task, bool(each.declared)) for profile in able),
            )
        )
    return found
