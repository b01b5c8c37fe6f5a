"""`lq.schedules`: declaring, storing and steering schedules."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack
from zoneinfo import ZoneInfo

import msgspec

from litequeue.api import deferred
from litequeue.api.declare import repeatable
from litequeue.api.handles import Job, SharedState
from litequeue.api.task import Task
from litequeue.model import checks, zones
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidArguments, InvalidType, InvalidValue
from litequeue.model.options import NewJob
from litequeue.model.schedules.schedule import (
    First,
    Missed,
    Overlap,
    Policies,
    Schedule,
    Since,
    When,
    check_on_stale,
    check_policies,
    check_since,
)
from litequeue.model.values import ScheduleInfo

if TYPE_CHECKING:
    from litequeue.store.engine.transaction import Transaction
    from litequeue.store.schedules import Stored

T = TypeVar("T")


class Rhythm(TypedDict, total=False):
    first: First | None
    since: Since | None
    min_gap: Duration | None
    stale_after: Duration | None
    on_stale: Task[[str], Any] | None


class ScheduleOptions(Rhythm, total=False):
    tz: str | ZoneInfo | None
    missed: Missed
    overlap: Overlap
    jitter: Duration | None


def policies_for(when: When, given: Mapping[str, Any]) -> Policies:
    """Checks all the options but `on_stale`, which needs the schedule's name."""
    checked = check_policies({key: value for key, value in given.items() if key != "on_stale"})
    check_since(checked.get("since"), when)
    check_on_stale(given.get("on_stale"), given.get("stale_after"))
    if not (checked.get("tz") or when.tz):
        with suppress(InvalidValue):  # A duration must work where the local zone has no name.
            checked["tz"] = zones.find_zone(None).key
    return Policies(**checked)


def _job_when_stale(shared: SharedState, given: object, namespace: str, name: str) -> str | None:
    if given is None:
        return None
    try:
        job = repeatable(shared, "on_stale", given)._job_for_schedule((name,), {})
    except InvalidArguments as error:
        raise InvalidType(f"on_stale must take the schedule's name, a str. {error}") from error
    if job.options.namespace != shared.namespace(None):
        raise InvalidValue("on_stale runs in the schedule's namespace, so it cannot name one.")
    options = msgspec.structs.replace(job.options, namespace=namespace)
    return msgspec.json.encode(NewJob(options, job.arguments)).decode()


def define(name: str, job: NewJob, when: When, policies: Policies, *, declared: bool) -> Schedule:
    run = NewJob(msgspec.structs.replace(job.options, schedule=name), job.arguments)
    return Schedule(name, when, run, policies, declared)


def declare(
    shared: SharedState, task: Task[..., Any], when: When, policies: Policies, on_stale: object
) -> None:
    """Notes a schedule that code declares. A worker stores it when it starts."""
    job = repeatable(shared, "A schedule's task", task)._job_for_schedule((), {})
    warning = _job_when_stale(shared, on_stale, job.options.namespace, task.name)
    policies = msgspec.structs.replace(policies, on_stale=warning)
    schedule = define(task.name, job, when, policies, declared=True)
    if shared.registry.schedules.setdefault((schedule.namespace, task.name), schedule) != schedule:
        raise InvalidValue(
            f"Task {task.name!r} already has a schedule. Add more with lq.schedules.add(name, ...)."
        )
    shared.registry.announce()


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
        paused: bool = False,
        **rhythm: Unpack[Rhythm],
    ) -> None:
        """Stores or updates a schedule, which any worker that has the task fires.

        `when` is a cron expression, a duration, one of APScheduler's built-in triggers, or None to
        run only by `run_now`. If it is unchanged, the schedule keeps its position. The jobs'
        options come from `task.using(...)`. `jitter` delays each run by a random time, up to that
        long. `paused` is only for a new schedule, and what `update` has set stays in force.
        """
        checks.known("add", rhythm, Rhythm.__annotations__)
        checks.flag("paused", paused)
        name = checks.name("name", name)
        if not isinstance(args, tuple | list):
            raise checks.wrong_type("args", "a tuple or a list", args)
        kwargs = {} if kwargs is None else kwargs
        if not (isinstance(kwargs, Mapping) and all(isinstance(key, str) for key in kwargs)):
            raise checks.wrong_type("kwargs", "a dict with string keys", kwargs)
        job = repeatable(self._shared, "task", task)._job_for_schedule(tuple(args), dict(kwargs))
        times = When.parse(when, tz)
        given = {"tz": tz, "missed": missed, "overlap": overlap, "jitter": jitter, **rhythm}
        warning = _job_when_stale(self._shared, given.get("on_stale"), job.options.namespace, name)
        policies = msgspec.structs.replace(policies_for(times, given), on_stale=warning)
        schedule = define(name, job, times, policies, declared=False)
        if (schedule.namespace, name) in self._shared.registry.schedules:
            raise InvalidValue(f"name {name!r} is that of a schedule in the code. Choose another.")
        save = deferred.schedules.save
        self._shared.db.write(lambda tx: save(tx, schedule, paused=paused))

    def update(
        self,
        name: str,
        when: object = ...,
        *,
        namespace: str | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Changes a schedule's times or options, and keeps what is omitted.

        What it sets wins over a decorator, a crontab and a later `add`, until `reset`.
        """
        self._act(self._editor(when, options), name, namespace)

    def _editor(
        self, when: object, options: Mapping[str, Any]
    ) -> "Callable[[Transaction, str, str], None]":
        checks.known("update", options, ScheduleOptions.__annotations__)
        edited = check_policies({key: value for key, value in options.items() if key != "on_stale"})
        if "tz" in options:
            edited["tz"] = zones.find_zone(options["tz"]).key

        def edit(tx: "Transaction", namespace: str, name: str) -> None:
            stored, more = deferred.schedules.get(tx, namespace, name), dict[str, Any]()
            if when is not ...:
                is_cron = isinstance(when, str)
                times = When.parse(when, edited.get("tz") or (stored.tz if is_cron else None))
                more["rule"] = times.to_json()
                if times.tz and not is_cron:  # A trigger brings its own zone.
                    more["tz"] = times.tz
            if "on_stale" in options:
                given = options["on_stale"]
                more["on_stale"] = _job_when_stale(self._shared, given, namespace, name)
            deferred.schedules.override(tx, namespace, name, edited | more)

        return edit

    def reset(self, name: str, *, namespace: str | None = None) -> None:
        """Undoes every `update`, so that the schedule is again as it was last declared or added."""
        self._act(deferred.schedules.reset, name, namespace)

    def remove(self, name: str, *, namespace: str | None = None) -> None:
        """Ends a schedule. Its jobs stay. One that code declares is back at the next start."""
        self._act(deferred.schedules.remove, name, namespace)

    def pause(self, name: str, *, namespace: str | None = None) -> None:
        self._act(deferred.schedules.pause, name, namespace)

    def resume(self, name: str, *, namespace: str | None = None) -> None:
        """Goes on with the next slot. Those of the pause are not caught up."""
        self._act(deferred.schedules.resume, name, namespace)

    def run_now(self, name: str, *, namespace: str | None = None) -> Job[Any]:
        """Enqueues an extra run.

        Unless runs may overlap, it waits for one that is under way. If a run is waiting already,
        this makes that one due and returns it.
        """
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

    def get(self, name: str, *, namespace: str | None = None) -> ScheduleInfo:
        key = self._shared.namespace(namespace), checks.name("name", name)
        declared = self._shared.registry.schedules.get(key)

        def read(tx: "Transaction") -> "Stored":
            if declared is None:
                return deferred.schedules.get(tx, *key)
            return deferred.schedules.find(tx, *key) or deferred.schedules.as_new(declared, tx.now)

        return self._infos([self._shared.db.read(read)], key[0])[0]

    def list(self) -> builtins.list[ScheduleInfo]:
        """The stored schedules, and those that this process's code declares."""
        db, namespace = self._shared.db, self._shared.visible(None)
        found = {
            (s.namespace, s.name): s
            for s in db.read(lambda tx: deferred.schedules.changed_since(tx, 0))
        }
        stored = set(found)
        for key, declared in self._shared.registry.schedules.copy().items():
            if key not in stored:
                found[key] = deferred.schedules.as_new(declared, db.now())
        visible = [found[key] for key in sorted(found) if namespace in (None, key[0])]
        # Workers fire only what is stored. One that has been removed is not, until the next start.
        return [
            each if (each.namespace, each.name) in stored else replace(each, served=False)
            for each in self._infos(visible, namespace)
        ]

    def _infos(
        self, stored: "Sequence[Stored]", namespace: str | None
    ) -> builtins.list[ScheduleInfo]:
        db = self._shared.db
        live = deferred.live_workers.live(db, namespace) if stored else []
        able = [worker.profile for worker in live if not worker.frozen]
        return db.read(lambda tx: deferred.schedules.infos(tx, stored, able))
