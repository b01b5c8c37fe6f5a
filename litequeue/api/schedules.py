"""`lq.schedules`: declaring, storing and steering schedules."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args
from zoneinfo import ZoneInfo

import msgspec

from litequeue.api import deferred
from litequeue.api.declare import repeatable
from litequeue.api.handles import Job, SharedState
from litequeue.api.task import Task
from litequeue.model import checks
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidValue
from litequeue.model.options import NewJob
from litequeue.model.schedules.schedule import Missed, Overlap, Schedule, When
from litequeue.model.values import ScheduleInfo

if TYPE_CHECKING:
    from litequeue.store.engine.transaction import Transaction

T = TypeVar("T")


class Policies(NamedTuple):
    missed: Missed
    overlap: Overlap
    jitter: int


def check_policies(missed: object, overlap: object, jitter: object) -> Policies:
    return Policies(
        checks.choice("missed", missed, get_args(Missed)),
        checks.choice("overlap", overlap, get_args(Overlap)),
        0 if jitter is None else checks.duration("jitter", jitter),
    )


def define(name: str, job: NewJob, when: When, policies: Policies, *, declared: bool) -> Schedule:
    run = NewJob(msgspec.structs.replace(job.options, schedule=name), job.arguments)
    return Schedule(name, when, run, policies.missed, policies.overlap, declared, policies.jitter)


def declare(shared: SharedState, task: Task[..., Any], when: When, policies: Policies) -> None:
    """Notes a schedule that code declares. A worker stores it when it starts."""
    job = repeatable(shared, "A schedule's task", task)._job_for_schedule((), {})
    schedule = define(task._name, job, when, policies, declared=True)
    if shared.registry.schedules.setdefault((schedule.namespace, task._name), schedule) != schedule:
        raise InvalidValue(
            f"Task {task._name!r} already has a schedule. "
            "Add more with lq.schedules.add(name, ...)."
        )


class Schedules:
    """Names are per namespace. An unknown one raises a `LookupError`."""

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared

    def add(
        self,
        name: str,
        task: Task[..., Any],
        when: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        tz: str | ZoneInfo | None = None,
        missed: Missed = "once",
        overlap: Overlap = "skip",
        jitter: Duration | None = None,
    ) -> None:
        """Stores or updates a schedule, which any worker that has the task fires.

        `when` is a cron expression, a duration or one of APScheduler's built-in triggers. If it is
        unchanged, the schedule keeps its position. Options come from `task.using(...)`.
        `jitter` delays each run by a random time, up to that long.
        """
        name = checks.name("name", name)
        if not isinstance(args, tuple | list):
            raise checks.wrong_type("args", "a tuple or a list", args)
        kwargs = {} if kwargs is None else kwargs
        if not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
            raise checks.wrong_type("kwargs", "a dict with string keys", kwargs)
        job = repeatable(self._shared, "task", task)._job_for_schedule(tuple(args), dict(kwargs))
        schedule = define(
            name, job, When.parse(when, tz), check_policies(missed, overlap, jitter), declared=False
        )
        if (schedule.namespace, name) in self._shared.registry.schedules:
            raise InvalidValue(f"name {name!r} is that of a schedule in the code. Choose another.")
        save = deferred.schedules.save
        self._shared.db.write(lambda tx: save(tx, schedule))

    def remove(self, name: str, *, namespace: str | None = None) -> None:
        """Ends a schedule. Its jobs stay. One that code declares is back at the next start."""
        self._act(deferred.schedules.remove, name, namespace)

    def pause(self, name: str, *, namespace: str | None = None) -> None:
        self._act(deferred.schedules.pause, name, namespace)

    def resume(self, name: str, *, namespace: str | None = None) -> None:
        """Goes on with the next slot. Those of the pause are not caught up."""
        self._act(deferred.schedules.resume, name, namespace)

    def run_now(self, name: str, *, namespace: str | None = None) -> Job[Any]:
        """Enqueues an extra run. Unless runs may overlap, it waits for an unfinished one."""
        job = self._shared.job_handle(self._act(deferred.schedules.run_now, name, namespace))
        if self._shared.on_new_work:
            self._shared.on_new_work(None)
        return job

    def _act(
        self, action: "Callable[[Transaction, str, str], T]", name: str, namespace: str | None
    ) -> T:
        key = self._shared.namespace(namespace), checks.name("name", name)
        declared = self._shared.registry.schedules.get(key)

        def act(tx: "Transaction") -> T:
            if declared and deferred.schedules.find(tx, *key) is None:
                deferred.schedules.save(tx, declared)  # No worker has started yet.
            return action(tx, *key)

        return self._shared.db.write(act)

    def list(self) -> builtins.list[ScheduleInfo]:
        """The stored schedules, and those that this process's code declares."""
        db, namespace = self._shared.db, self._shared.visible(None)
        found = {
            (s.namespace, s.name): s
            for s in db.read(lambda tx: deferred.schedules.changed_since(tx, 0))
        }
        for key, declared in self._shared.registry.schedules.copy().items():
            if key not in found:
                found[key] = deferred.schedules.as_stored(declared, None, db.now())
        visible = [found[key] for key in sorted(found) if namespace in (None, key[0])]
        live = deferred.live_workers.live(db, namespace) if visible else []
        able = [worker.profile for worker in live if not worker.frozen]
        return db.read(lambda tx: deferred.schedules.infos(tx, visible, able))
