"""Stores schedules, fires each slot once, and tells how their runs went."""

from collections.abc import Sequence
from dataclasses import replace
from random import SystemRandom
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import delete, exists, func, insert, select, update

from litequeue.model.clock import optional_time
from litequeue.model.errors import InvalidValue, ScheduleNotFound
from litequeue.model.jobs import Stage
from litequeue.model.options import NewJob
from litequeue.model.schedules.schedule import GRACE, Plan, Schedule, When
from litequeue.model.values import ScheduleInfo
from litequeue.store import enqueue
from litequeue.store.engine.sql import Statement, among, p, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import HELD, dependencies, jobs, meta, schedules
from litequeue.store.workers import Profile


class Stored(Struct, frozen=True):
    """A schedule's row."""

    namespace: str
    name: str
    task: str
    rule: str
    rule_text: str
    tz: str | None
    job: str
    missed: str
    overlap: str
    declared: int
    jitter: int
    #: When its rule was first stored. Intervals count from there.
    anchor: int
    #: Every slot up to this time has been dealt with.
    position: int
    next_at: int | None
    paused: int = 0
    #: Rises with each edit, so that a worker reloads only what has changed.
    revision: int = 0
    last_at: int | None = None
    last_job: int | None = None
    missed_count: int = 0
    missed_at: int | None = None
    skipped_count: int = 0
    #: The latest slot that was skipped, until a run is enqueued again.
    skipped_at: int | None = None

    def new_job(self) -> NewJob:
        try:
            return msgspec.json.decode(self.job, type=NewJob)
        except msgspec.DecodeError as error:
            raise InvalidValue(
                f"Schedule {self.name!r} is damaged ({error}). Add it again."
            ) from error

    def info(self) -> ScheduleInfo:
        return ScheduleInfo(
            name=self.name,
            namespace=self.namespace,
            task=self.task,
            when=self.rule_text,
            tz=self.tz,
            paused=bool(self.paused),
            next_at=None if self.paused else optional_time(self.next_at),
            last_at=optional_time(self.last_at),
            last_job_id=self.last_job,
            missed_count=self.missed_count,
            skipped_count=self.skipped_count,
        )


class Fired(Struct, frozen=True):
    """A schedule's row after a plan, if it is still there, and the slots that got no run."""

    row: Stored | None
    missed: int = 0
    skipped: int = 0
    #: The unfinished run that they were skipped for.
    in_the_way: int | None = None


_FIELDS = Stored.__struct_fields__
_ALL = select(*schedules.c[_FIELDS])
_THIS = (schedules.c.namespace == p.namespace, schedules.c.name == p.name)
_GET = Statement(_ALL.where(*_THIS))
_CHANGED = Statement(_ALL.where(schedules.c.revision > p.revision))
_PUT = Statement(
    insert(schedules).values({name: getattr(p, name) for name in _FIELDS}),
    tail="ON CONFLICT (namespace, name) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in _FIELDS[2:]),
)
_DELETE = Statement(delete(schedules).where(*_THIS))
_NEXT_REVISION = Statement(
    update(meta)
    .where(meta.c.name == "schedules")
    .values(value=meta.c.value + 1)
    .returning(meta.c.value)
)
_SET_SLOT = Statement(update(jobs).where(jobs.c.id == p.id).values(first_due_at=p.slot))
_IN_NAMESPACE = jobs.c.schedule_namespace == p.namespace
_RUNS = select(func.max(unindexed(jobs.c.id))).where(_IN_NAMESPACE)
_behind = jobs.alias("behind")
# Not always the newest: a retried run joins the end of the line with its old id.
_LAST_IN_LINE = Statement(
    select(jobs.c.id)
    .where(jobs.c.stage == Stage.BLOCKED, jobs.c.schedule == p.name, _IN_NAMESPACE)
    .where(
        ~exists().where(
            dependencies.c.blocker == jobs.c.id,
            dependencies.c.needs_success == 0,
            _behind.c.id == dependencies.c.job,
            _behind.c.stage == Stage.BLOCKED,
        )
    )
    .order_by(jobs.c.id)
    .limit(1)
)
_UNFINISHED = [stage for stage in Stage if not stage.finished]
_LAST_OPEN_RUN = Statement(
    select(
        _RUNS.where(jobs.c.stage.in_(_UNFINISHED), jobs.c.schedule == p.name).scalar_subquery(),
        _RUNS.where(HELD, func.coalesce(jobs.c.schedule, "") == p.name).scalar_subquery(),
    )
)


def find(tx: Transaction, namespace: str, name: str) -> Stored | None:
    row = tx.first(_GET, namespace=namespace, name=name)
    return Stored(*row) if row else None


def _get(tx: Transaction, namespace: str, name: str) -> Stored:
    if stored := find(tx, namespace, name):
        return stored
    raise ScheduleNotFound(
        f"Namespace {namespace!r} has no schedule {name!r}. List the schedules to see their names."
    )


def changed_since(tx: Transaction, revision: int) -> list[Stored]:
    """The schedules that were added or edited after a revision. Firing one is no edit."""
    return [Stored(*row) for row in tx.all(_CHANGED, revision=revision)]


def _put(tx: Transaction, stored: Stored, **changes: Any) -> Stored:
    stored = msgspec.structs.replace(stored, **changes)
    tx.run(_PUT, **msgspec.structs.asdict(stored))
    return stored


def _edit(tx: Transaction, stored: Stored, **changes: Any) -> None:
    tx.wake_workers = True
    _put(tx, stored, revision=tx.column(_NEXT_REVISION)[0], **changes)


def as_stored(schedule: Schedule, old: Stored | None, now: int) -> Stored:
    """The row for a schedule. It keeps the old row's position, unless the rule has changed."""
    when = schedule.when
    fields: dict[str, Any] = {
        "namespace": schedule.namespace,
        "name": schedule.name,
        "task": schedule.job.options.task,
        "rule": when.to_json(),
        "rule_text": when.text,
        "tz": when.tz,
        "job": to_json(schedule.job),
        "missed": schedule.missed,
        "overlap": schedule.overlap,
        "jitter": schedule.jitter,
        "declared": int(schedule.declared),
    }
    if old is None or old.rule != fields["rule"]:
        fields |= {"anchor": now, "position": now, "next_at": when.next_after(now, now)}
    return msgspec.structs.replace(old, **fields) if old else Stored(**fields)


def save(tx: Transaction, *defined: Schedule) -> None:
    for schedule in defined:
        old = find(tx, schedule.namespace, schedule.name)
        if (new := as_stored(schedule, old, tx.now)) != old:
            _edit(tx, new)


def remove(tx: Transaction, namespace: str, name: str) -> None:
    _get(tx, namespace, name)
    tx.run(_DELETE, namespace=namespace, name=name)


def pause(tx: Transaction, namespace: str, name: str) -> None:
    _edit(tx, _get(tx, namespace, name), paused=1)


def resume(tx: Transaction, namespace: str, name: str) -> None:
    """Goes on from now. The slots of the pause were not missed, so none is caught up."""
    stored = _get(tx, namespace, name)
    if stored.paused:
        position = max(stored.position, tx.now)
        next_at = When.from_json(stored.rule).next_after(position, stored.anchor)
        _edit(tx, stored, paused=0, position=position, next_at=next_at)


def run_now(tx: Transaction, namespace: str, name: str) -> int:
    """Enqueues an extra run. If runs may not overlap, it waits for the unfinished one."""
    stored = _get(tx, namespace, name)
    job_id = _add_run(tx, stored.new_job(), tx.now, run_in_the_way(tx, stored))
    _put(tx, stored, last_at=tx.now, last_job=job_id, skipped_at=None)
    return job_id


def fire(tx: Transaction, seen: Stored, plan: Plan) -> Fired:
    """Carries out a plan, unless the schedule has moved since `seen`."""
    stored = find(tx, seen.namespace, seen.name)
    if stored is None or (stored.position, stored.revision) != (seen.position, seen.revision):
        return Fired(stored)
    changes: dict[str, Any] = {"position": plan.last, "next_at": plan.next_at}
    if plan.missed_count:
        changes |= {"missed_count": stored.missed_count + plan.missed_count, "missed_at": tx.now}
    if plan.slots:
        behind = run_in_the_way(tx, stored)
        # Whoever asked for every missed slot gets them, behind the run that the outage cut short.
        catching_up = len(plan.slots) > 1 or tx.now - plan.slots[0] > GRACE
        if behind is not None and not (stored.missed == "all" and catching_up):
            skipped = len(plan.slots)
            changes |= {"skipped_count": stored.skipped_count + skipped, "skipped_at": plan.last}
            return Fired(_put(tx, stored, **changes), plan.missed_count, skipped, behind)
        job = stored.new_job()
        for slot in plan.slots:
            behind = _add_run(tx, job, slot, behind, _random_delay(stored, plan))
        changes |= {"last_at": plan.slots[-1], "last_job": behind, "skipped_at": None}
    return Fired(_put(tx, stored, **changes), plan.missed_count)


def _random_delay(stored: Stored, plan: Plan) -> int:
    longest = stored.jitter
    if stored.overlap == "skip" and plan.next_at is not None:
        # A run that is still waiting out its delay would have the next slot skipped.
        longest = min(longest, (plan.next_at - plan.last) // 2)
    # Not the shared generator: an application that seeds it would line all its machines up.
    return longest and SystemRandom().randint(0, longest)


def run_in_the_way(tx: Transaction, stored: Stored) -> int | None:
    """The run that another must wait for, if this schedule's runs may not overlap."""
    if stored.overlap == "allow":
        return None
    for last in tx.column(_LAST_IN_LINE, namespace=stored.namespace, name=stored.name):
        return int(last)
    unfinished, held = tx.first(_LAST_OPEN_RUN, namespace=stored.namespace, name=stored.name)
    return unfinished or held  # type: ignore[no-any-return]


def _add_run(tx: Transaction, job: NewJob, slot: int, behind: int | None, delay: int = 0) -> int:
    options = msgspec.structs.replace(job.options, at=slot + delay)
    [job_id] = enqueue.add(tx, options, [job.arguments], behind)
    if delay:
        tx.run(_SET_SLOT, id=job_id, slot=slot)
    return job_id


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


def infos(tx: Transaction, stored: Sequence[Stored], able: Sequence[Profile]) -> list[ScheduleInfo]:
    """Schedules as users see them. `able` are the workers that are alive and not frozen."""
    last_jobs = to_json([each.last_job for each in stored if each.last_job])
    runs = {
        job_id: (Stage(stage).state(due_at <= tx.now), optional_time(started_at))
        for job_id, stage, due_at, started_at in tx.all(_LAST_RUNS, ids=last_jobs)
    }
    successes = {(namespace, name): at for namespace, name, at in tx.all(_SUCCESSES)}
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
