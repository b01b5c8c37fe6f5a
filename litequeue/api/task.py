"""A function that can be enqueued."""

import functools
import sys
from collections.abc import Coroutine, Iterable, Mapping
from datetime import datetime
from itertools import groupby
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import msgspec

from litequeue.api import deferred, sending
from litequeue.api.job import Job
from litequeue.api.process.in_child import in_child
from litequeue.api.shared_state import SharedState
from litequeue.model import celery, checks
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.jobs import meta
from litequeue.model.jobs.backoff import Duration
from litequeue.model.jobs.options import NewJob, NewJobs, OnDuplicate, Options
from litequeue.model.jobs.transitions import Claim
from litequeue.worker.registry import Handler
from litequeue.worker.running.channel import current_channel
from litequeue.worker.workflows.calls import Call

if TYPE_CHECKING:
    from litequeue.worker.workflows.step import Commit

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class JobOptions(TypedDict, total=False):
    priority: int
    delay: Duration | None
    at: datetime | None
    expires: Duration | None
    queue: str
    namespace: str
    retries: int
    timeout: Duration | None
    key: str | None
    unique_for: Duration | None
    on_duplicate: OnDuplicate
    limit_key: str | None
    after: Job[Any] | Iterable[Job[Any]] | None
    sequence: str | None
    meta: Mapping[str, Any] | None
    connection: object


class Task(Generic[P, R]):
    """Made by `@lq.task`. Calling it calls the function, here and now."""

    #: Whether `using` gave it a namespace, which a spawn then keeps.
    _names_namespace = False

    def __init__(
        self, shared: SharedState, handler: Handler, options: Options, connection: object = None
    ) -> None:
        self._shared, self._handler = shared, handler
        self._options, self._connection = options, connection
        self._encode = handler.codec.encode_arguments
        functools.update_wrapper(self, handler.function, updated=())

    @property
    def _name(self) -> str:
        """The name under which its jobs are stored."""
        return self._handler.name

    def __repr__(self) -> str:
        return f"<Task {self._name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._handler.function(*args, **kwargs)  # type: ignore[no-any-return]

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name):
            advice = celery.instead_of_call(name)
            raise AttributeError(f"'Task' object has no attribute {name!r}{advice}")

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickles by name, as a function does, so that a process pool can call it."""
        if self._connection is not None:
            raise InvalidType(f"{self!r} holds a connection, so it cannot be pickled.")
        function, name = self._handler.function, getattr(self, "__qualname__", "")
        named: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            named = getattr(named, part, None)
        if named is self:
            return name
        if not isinstance(named, Task) or named._handler.function is not function:
            return _itself, (function,)  # As in `task = lq.task(function)`.
        if named._handler is self._handler:
            return _with_options, (named, self._options)
        return getattr, (named, "__wrapped__")  # The function is another task too.

    # A task never changes. Without these, `copy` would go by `__reduce__`.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def using(self, **options: Unpack[JobOptions]) -> Self:
        """The same task, with these options for the jobs that it enqueues."""
        checks.known("using", options, JobOptions.__annotations__)
        given: dict[str, Any] = dict(options)
        connection = given.pop("connection", self._connection)
        if connection is not None:
            deferred.borrowed.check(connection)
        if "namespace" in given:
            self._shared.visible(given["namespace"])
        if "after" in given:
            given["after"] = self._ids_of(given["after"])
        if given.get("limit_key") is not None and self._handler.limits is None:
            raise InvalidValue(
                f"limit_key has no effect, as task {self._name!r} has no limit. Give the task "
                "concurrency or rate_limit."
            )
        task = object.__new__(type(self))
        vars(task).update(vars(self), _options=self._options.using(given), _connection=connection)
        if "namespace" in given:
            task._names_namespace = True
        return task

    def _ids_of(self, after: object) -> list[int]:
        if after is None:
            return []
        jobs: list[Any] = (
            list(after) if isinstance(after, Iterable) and not isinstance(after, str) else [after]
        )
        for job in jobs:
            if not isinstance(job, Job):
                raise checks.wrong_type("after", "a Job or several, as from lq.job(id)", job)
            if job._location != self._shared.db.location:
                raise InvalidValue(
                    f"after names job {job.id} of another database, {job._location}."
                )
        return [job.id for job in jobs]

    @overload
    def enqueue(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[T]: ...
    @overload
    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    def enqueue(self, /, *args: Any, **kwargs: Any) -> Job[Any]:
        """Stores a job that calls the function with these arguments, and returns once committed.

        Raises `InvalidArguments` if they do not fit the signature or cannot be stored unchanged,
        `DuplicateJob` under `key` or `unique_for`, and `DatabaseUnavailable` after 30 s.
        """
        arguments, note = self._encode(args, kwargs)
        return self._in_context()._submit(arguments, note, self._connection)

    @overload
    async def aenqueue(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[T]: ...
    @overload
    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Job[Any]:
        """`enqueue`, without blocking the event loop. It also takes an async `connection`."""
        submit = functools.partial(self._in_context()._submit, *self._encode(args, kwargs))
        if self._connection is None:
            return await self._shared.off_the_loop(functools.partial(submit, None))
        if (connection := deferred.borrowed.asynchronous(self._connection)) is not None:
            return await connection.run_sync(submit)  # type: ignore[no-any-return]
        return submit(self._connection)  # A blocking connection belongs to this thread.

    def _in_context(self) -> "Task[P, R]":
        """The task, with the `meta` that the `on_enqueue` hooks give at this moment."""
        if not (registry := self._shared.registry).enqueue_hooks:
            return self
        return _with_options(self, sending.with_context(registry, self._options))

    def _new_jobs(self, arguments: list[str], note: str | None) -> NewJobs:
        options = self._options if note is None else self._options_with(note)
        if options.unique_for is None or options.key is not None:
            return NewJobs(options, arguments)
        fingerprint = self._handler.codec.fingerprint
        return NewJobs(options, arguments, [fingerprint(each, note) for each in arguments])

    def _options_with(self, note: str | None) -> Options:
        return msgspec.structs.replace(self._options, call_note=note)

    def _submit(self, arguments: str, note: str | None, connection: object) -> Job[Any]:
        if in_child.is_importing:
            raise in_child.enqueue_refused()
        shared, options = self._shared, self._options
        db, registry = shared.db, shared.registry
        # A short way for the commonest enqueue, with the same effect as the general one below.
        hooked = registry.around_send or current_channel.get()
        if options.plain and note is None and connection is None and not hooked:
            return Job(shared, db.location, deferred.inserts.submit_one(db, options, arguments))
        [job_id] = sending.submit(registry, db, [self._new_jobs([arguments], note)], connection)
        return Job(shared, db.location, job_id, options.unique_for is not None)

    def _check_spawn(self, location: str, many: bool) -> None:
        if self._shared.db.location != location:
            raise InvalidValue(
                f"Task {self._name!r} is in another database, {self._shared.db.location}, so it "
                "cannot be spawned. Enqueue it inside a step."
            )
        if self._connection is not None:
            raise InvalidValue("A spawn commits by itself, so its task cannot use connection.")
        if many and self._options.key is not None:
            raise InvalidValue(
                "spawn_all cannot take a key, as only one job at a time can hold it. Call spawn "
                "for each child, with a key of its own."
            )

    def _spawn(self, parent: Claim, calls: Iterable[Call], commit: "Commit") -> list[int]:
        task = self._in_context()
        encoded = (self._encode(*call) for call in calls)
        new = []
        for note, alike in groupby(encoded, lambda each: each[1]):
            jobs = task._new_jobs([arguments for arguments, _ in alike], note)
            own = jobs.options
            options = msgspec.structs.replace(
                own,
                parent=parent.id,
                namespace=own.namespace if self._names_namespace else parent.lane.namespace,
                meta=meta.merge(parent.meta, own.meta),
            )
            new.append(msgspec.structs.replace(jobs, options=options))
        around_send = self._shared.registry.around_send
        return around_send(new, commit) if around_send and new else commit(new)

    def _handles(self, ids: list[int]) -> list[Job[Any]]:
        shared, location = self._shared, self._shared.db.location
        return [Job(shared, location, job_id) for job_id in ids]

    def _job_for_schedule(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NewJob:
        """The job that a schedule stores, and enqueues for each slot."""
        arguments, note = self._encode(args, kwargs)
        return NewJob(self._options_with(note), arguments)


def _with_options(task: Task[P, R], options: Options) -> Task[P, R]:
    copy = object.__new__(type(task))
    vars(copy).update(vars(task), _options=options)
    return copy


def _itself(function: T) -> T:
    return function


def own_task(shared: SharedState, option: str, task: object) -> Task[..., Any]:
    if not isinstance(task, Task):
        raise checks.wrong_type(option, "a function decorated with @lq.task", task)
    if task._shared is not shared:
        raise InvalidValue(
            f"{option} ({task._name}) belongs to another LiteQueue. Use one of this one's."
        )
    return task
