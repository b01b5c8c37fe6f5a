"""`LiteQueue`, through which users reach everything else."""

import inspect
import os
import sys
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, Self, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from litequeue.api import deferred, schedules
from litequeue.api.declare import Declarations, TaskOptions
from litequeue.api.handles import Job, Queue, Selection, SharedState
from litequeue.api.lifecycle import Lifecycle
from litequeue.api.limits import Limit, LimitOptions, limit_infos
from litequeue.api.named import named
from litequeue.api.task import Batch, Task
from litequeue.api.watching import AsyncWatch, Look, Watch
from litequeue.model import checks, clock
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.filters import (
    Filters,
    Listing,
    MoreFilters,
    Order,
    Page,
    Queues,
    States,
    Tasks,
)
from litequeue.model.limits import Caps
from litequeue.model.origin import Origin
from litequeue.model.retries import Backoff, BackoffRule
from litequeue.model.schedules.schedule import Missed, Overlap, When
from litequeue.model.values import Activity, JobInfo, LimitInfo, Stats
from litequeue.worker.registry import (
    Around,
    AroundSend,
    EnqueueHook,
    Lifespan,
    Registry,
    Subscriber,
)

if TYPE_CHECKING:
    from litequeue.store.engine.transaction import Transaction

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A", bound=Around)
L = TypeVar("L", bound=Lifespan)
H = TypeVar("H", bound=EnqueueHook)

_BACKOFF = Backoff()


class ScheduledTaskOptions(TaskOptions, schedules.Rhythm):
    pass


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


def _check_stall_timeout(given: Duration | None) -> int | None:
    if given is None:
        return None
    if (timeout := checks.duration("stall_timeout", given, zero=False)) < clock.SECOND // 2:
        raise InvalidValue(f"stall_timeout must be at least 0.5 s, not {given}.")
    return timeout


class LiteQueue(Lifecycle):
    """A durable job queue in one database. Every call is thread-safe.

    `database` is a path or an SQLAlchemy URL; without it, call `open` later. With `namespace`, the
    object enqueues to, serves and sees that namespace alone. `durability="normal"` skips the sync
    per commit, which is still safe from a crash of the process. Its worker keeps its jobs for as
    long as it lives, unless `stall_timeout` lets others take them once it has been frozen that
    long. `retention`, `retries`, `backoff` and `timeout` are the defaults of its tasks.
    """

    def __init__(
        self,
        database: "deferred.opening.Location | None" = None,
        *,
        namespace: str | None = None,
        durability: Literal["full", "normal"] = "full",
        retention: Duration = timedelta(days=7),
        stall_timeout: Duration | None = None,
        max_payload: int = 1 << 20,
        retries: int = 25,
        backoff: BackoffRule = _BACKOFF,
        timeout: Duration | None = None,
    ) -> None:
        registry = Registry(
            None if namespace is None else checks.name("namespace", namespace),
            _check_stall_timeout(stall_timeout),
            checks.integer("max_payload", max_payload, 2, 1 << 29),
        )
        durable = checks.choice("durability", durability, ["full", "normal"]) == "full"
        super().__init__(self._make_shared(registry), durable, sys._getframe(1))
        defaults = TaskOptions(
            retries=retries, backoff=backoff, timeout=timeout, retention=retention
        )
        self._declarations = Declarations(self._shared, defaults)
        self.schedules = schedules.Schedules(self._shared)
        if database is not None:
            self.open(database)

    def _make_shared(self, registry: Registry) -> SharedState:
        return SharedState(registry)

    def _open(self, database: object, *, create: bool) -> Self:
        super()._open(database, create=create)
        self._declarations.share()
        return self

    def __repr__(self) -> str:
        db = self._shared.open_db
        return f"<LiteQueue {db.location if db else '(closed)'}>"

    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Decorator: ...
    def task(self, function: object = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Makes a `def` or an `async def` a task: `@lq.task`, or `@lq.task(queue=..., ...)`."""
        self._declarations.check("task", options)
        if function is None:
            return lambda function: self._declarations.declare(function, options, {})
        return self._declarations.declare(function, options, {})

    def cron(
        self,
        expr: str,
        *,
        tz: str | ZoneInfo | None = None,
        missed: Missed = "once",
        overlap: Overlap = "skip",
        jitter: Duration | None = None,
        **options: Unpack[ScheduledTaskOptions],
    ) -> Decorator:
        """Declares a task that runs on a cron expression, by default in the local zone."""
        if not isinstance(expr, str):
            raise checks.wrong_type("expr", 'a cron expression such as "30 2 * * *"', expr)
        given = {"tz": tz, "missed": missed, "overlap": overlap, "jitter": jitter, **options}
        return self._scheduled("cron", When.parse(expr, tz), given)

    def every(
        self,
        duration: Duration,
        *,
        tz: str | ZoneInfo | None = None,
        missed: Missed = "once",
        overlap: Overlap = "skip",
        jitter: Duration | None = None,
        **options: Unpack[ScheduledTaskOptions],
    ) -> Decorator:
        """Declares a task that runs at a fixed interval, counted from when it is first started."""
        checks.duration("duration", duration, zero=False)
        given = {"tz": tz, "missed": missed, "overlap": overlap, "jitter": jitter, **options}
        return self._scheduled("every", When.parse(duration, tz), given)

    def _scheduled(self, call: str, when: When, options: dict[str, Any]) -> Decorator:
        names = [name for name in schedules.ScheduleOptions.__annotations__ if name in options]
        of_schedule = {name: options.pop(name) for name in names}
        policies = schedules.policies_for(when, of_schedule)
        self._declarations.check(call, options)

        def decorate(function: Callable[..., Any], /) -> Any:
            task = self._declarations.declare(function, options, {"retries": 0})
            schedules.declare(self._shared, task, when, policies, of_schedule.get("on_stale"))
            self._declarations.share(task.name)
            return task

        return decorate

    def named(self, name: str) -> Task[..., Any]:
        """A task that any worker has declared, to enqueue, spawn or schedule with JSON values.

        It has the parameters and defaults that are stored now, and never runs a job. An unknown
        name raises a `LookupError`.
        """
        return named(self._shared, checks.name("name", name))

    def limit(self, name: str, **options: Unpack[LimitOptions]) -> Limit:
        """Declares a limit for tasks to share through `limit=`.

        Without options it only gives a handle, to a shared limit or to that of a task's own name.
        """
        checks.known("limit", options, LimitOptions.__annotations__)
        name = checks.name("name", name)
        if options:
            module = sys._getframe(1).f_globals.get("__name__")
            self._declarations.declare_limit(name, Caps.checked(options, least=0), module)
        return Limit(self._shared, name)

    def limits(self) -> list[LimitInfo]:
        """The limits that are shared, have a number or are held, here or in any worker's code."""
        return limit_infos(self._shared)

    def batch(self, connection: object = None) -> Batch:
        """`with lq.batch() as b: b.add(task, ...)` enqueues all of the jobs, or none."""
        return Batch(self._shared, connection)

    def job(self, id: int) -> Job[Any]:
        """The job with this id. Raises `JobNotFound`."""
        db = self._shared.db
        job_id = checks.integer("id", id, -checks.INT64, checks.INT64)

        def check(tx: "Transaction") -> None:
            brief = deferred.listing.brief(tx, job_id)
            if brief is None or self._shared.visible(None) not in (None, brief.namespace):
                raise deferred.job_rows.not_found(job_id)

        db.read_job(check)
        return Job(self._shared, db.location, job_id)

    def jobs(
        self,
        *,
        state: States | None = None,
        queue: Queues | None = None,
        task: Tasks | None = None,
        namespace: str | None = None,
        key: str | None = None,
        since: datetime | None = None,
        before_id: int | None = None,
        limit: int = 100,
        offset: int = 0,
        order: Order = "newest",
        **more: Unpack[MoreFilters],
    ) -> list[JobInfo]:
        """The jobs that match. `order="next"` gives running jobs, then others as they would start.

        `state`, `queue` and `task` take one value or several, and each item of `meta` must be
        equal. `since` is on the time of enqueue. `offset` or `before_id` turns the page.
        `search` is text in the key, arguments or `meta`, and `error` is text in the error's type
        or message. Both are matched literally, in any letter case.
        """
        given = {"state": state, "queue": queue, "task": task, "namespace": namespace, "key": key}
        wanted = self._shared.checked_filter(
            "jobs", {**given, "since": since, "before_id": before_id, **more}
        )
        page = Page.checked(order, offset, limit)
        return deferred.search.Search(self._shared.db, wanted).page(page)

    def watch(self, **listing: Unpack[Listing]) -> Watch[list[JobInfo]]:
        """Yields `jobs(...)` at once, and again whenever it differs, whichever process changed it.

        A slow reader gets only the latest list. Any thread may call the iterator's `close()`, and
        closing this `LiteQueue` ends it too.
        """
        return Watch(self._shared.db, self._shared.is_open_on, self._looker("watch", listing))

    def awatch(self, **listing: Unpack[Listing]) -> AsyncWatch[list[JobInfo]]:
        """`watch`, for `async for`. It takes up no thread while it waits."""
        return AsyncWatch(self._shared.db, self._shared.is_open_on, self._looker("awatch", listing))

    def _looker(self, call: str, listing: Listing) -> Callable[[], Look[list[JobInfo]]]:
        given: dict[str, Any] = dict(listing)
        page = Page.checked(
            **{key: given.pop(key) for key in Page.__struct_fields__ if key in given}
        )
        wanted = self._shared.checked_filter(call, given)

        def look() -> Look[list[JobInfo]]:
            db = self._shared.db
            # First, or a job could fall due unseen.
            now, due_at = db.now(), db.read(deferred.search.next_due)
            found = deferred.search.Search(db, wanted).page(page)
            # A paused job is not scheduled, but it too moves up the line at its time.
            times = [due_at or 0, *(clock.from_datetime(job.due_at) for job in found)]
            return Look(found, min((time for time in times if time > now), default=None))

        return look

    def select(self, **filters: Unpack[Filters]) -> Selection:
        """All the jobs that match the filters of `jobs`, to count, group by error or act on.

        Its actions refuse a filter that is None, where a listing takes that as "any".
        """
        return Selection(self._shared, self._shared.checked_filter("select", filters))

    def cancel(self, *, key: str, namespace: str | None = None) -> bool:
        """Cancels the unfinished jobs that hold this key. Returns whether there were any."""
        target = self._shared.namespace(namespace), checks.key("key", key)
        return deferred.repair.cancel_key(self._shared.db, *target)

    def stats(
        self, *, queue: str | None = None, task: str | None = None, namespace: str | None = None
    ) -> Stats:
        """Counts of jobs, which are cheap at any size."""
        scope = self._shared.scope(namespace, queue, task)
        return self._shared.db.read(lambda tx: deferred.stats.total(tx, scope))

    def activity(
        self,
        *,
        since: datetime | None = None,
        queue: str | None = None,
        task: str | None = None,
        namespace: str | None = None,
    ) -> list[Activity]:
        """An entry for each minute in which attempts ended: of the last hour, or up to a week."""
        db, scope = self._shared.db, self._shared.scope(namespace, queue, task)
        start = db.now() - clock.HOUR if since is None else checks.instant("since", since)
        return db.read(lambda tx: deferred.activity.by_minute(tx, scope, start))

    def queue(self, name: str, *, namespace: str | None = None) -> Queue:
        return Queue(self._shared, self._shared.namespace(namespace), checks.name("name", name))

    def queues(self) -> list[Queue]:
        """The queues that have had a job or are paused."""
        found = self._shared.db.read(
            lambda tx: deferred.lanes.queues(tx, self._shared.visible(None))
        )
        return [Queue(self._shared, namespace, name) for namespace, name in found]

    def subscribe(self, callback: Subscriber) -> Callable[[], None]:
        """Calls `callback` with an `Event` for each change to a job that this process runs.

        Events come after the commit, in order, on one background thread. Errors are logged.
        Returns a function that unsubscribes.
        """
        checks.hook("callback", callback)
        registry = self._shared.registry
        subscription = partial(callback)  # Its own object, as one callback may subscribe twice.

        def unsubscribe() -> None:
            with self._lock:
                registry.subscribers = tuple(
                    s for s in registry.subscribers if s is not subscription
                )

        with self._lock:
            registry.subscribers += (subscription,)
        return unsubscribe

    def around(self, factory: A) -> A:
        """Wraps every attempt, where it runs, in the context manager `factory(job)`.

        It may be plain or async, whatever the handler is. The first that was added is outermost.
        """
        with self._lock:
            self._shared.registry.arounds += (checks.hook("factory", factory),)
            self._shared.registry.around_origins += (Origin.of(factory),)
        return factory

    def lifespan(self, factory: L) -> L:
        """Enters the context manager `factory()` before the first job, and leaves it at the end.

        A worker does so, as do each of its child processes and `run_due`. An async one runs on the
        handlers' event loop. While one raises, no job starts, and `health()` says why.
        """
        checks.function("factory", factory)
        kinds = inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.iscoroutinefunction
        if any(is_kind(factory) for is_kind in kinds):
            raise InvalidType(
                "factory must give a context manager. Give it a `yield`, and put @contextmanager "
                "or @asynccontextmanager between @lq.lifespan and its `def`."
            )
        with self._lock:
            self._shared.registry.lifespan_origins += (Origin.of(factory),)
            self._shared.registry.lifespans += (factory,)
        self._shared.registry.announce()
        return factory

    def on_enqueue(self, fn: H) -> H:
        """Adds what `fn()` returns, a dict or None, to the `meta` of each job that code enqueues.

        It is called in the caller's thread and context. `using(meta=)` wins where names clash.
        """
        with self._lock:
            self._shared.registry.enqueue_hooks += (checks.hook("fn", fn),)
            self._shared.registry.enqueue_hook_origins += (Origin.of(fn),)
        return fn

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Writes a consistent copy to a new file, while jobs go on."""
        self._shared.db.backup(Path(checks.path("path", path)).expanduser())

    def compact(self) -> int:
        """Gives the space of deleted jobs back to the disk, and returns how many bytes.

        Workers may keep running, but all writes wait meanwhile. On SQLite it rewrites the whole
        file, the application's own tables included.
        """
        return self._shared.db.compact()


def wrap_enqueues(lq: LiteQueue, wrapper: AroundSend) -> bool:
    """Passes every enqueue through `wrapper`, for tracing. Returns False if they do so already.

    It is not the `Inspector`'s, as that loads SQLAlchemy, which a plain enqueue does without.
    """
    registry = lq._shared.registry
    is_new, registry.around_send = registry.around_send is not wrapper, wrapper
    return is_new
