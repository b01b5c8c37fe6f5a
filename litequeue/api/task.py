"""A function that can be enqueued, alone or in a batch."""

import sys
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial, update_wrapper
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

from litequeue.api import deferred
from litequeue.api.current_job import workflow_of
from litequeue.api.handles import Job, SharedState
from litequeue.model import checks
from litequeue.model.checks import Duration
from litequeue.model.errors import FixedAttribute, InvalidType, InvalidValue
from litequeue.model.filters import TaskHandle
from litequeue.model.jobs import Claim
from litequeue.model.options import NewJob, NewJobs, OnDuplicate, Options, encode_meta, merge_meta
from litequeue.worker.child import in_child
from litequeue.worker.context import current_attempt
from litequeue.worker.registry import Handler, Registry

if TYPE_CHECKING:
    from litequeue.store.engine.database import Database
    from litequeue.store.engine.transaction import Transaction
    from litequeue.worker.workflows.step import Call, Commit
    from litequeue.worker.workflows.workflow import AfterEnqueue

R = TypeVar("R")
T = TypeVar("T")
P = ParamSpec("P")
AnyTask = TypeVar("AnyTask", bound="Task[..., Any]")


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
    max_delay: Duration | None


@dataclass(slots=True)
class Definition:
    """What a decorator declared. All its `Task` objects share it, and so follow a redefinition."""

    handler: Handler
    options: Options


# The options of a job that its task's decorator gives.
_DECLARED = frozenset({"queue", "priority", "expires", "on_dead", "aliases"})

_ONLY_DECLARED = (
    *("name", "aliases", "backoff", "retry_on", "limit", "on_dead", "injected", "process"),
    *("max_memory", "retention", "requires", "max_retries"),
)
# The way to change each of a task's options. Other attributes stay free, as on a function, for
# `mock.patch.object(task, "enqueue")` and the marks that decorators leave.
_SET_ELSEWHERE = {
    **dict.fromkeys(_ONLY_DECLARED, "Give the task's options to @lq.task(...)."),
    **dict.fromkeys(JobOptions.__annotations__, "Enqueue with task.using({name}=...)."),
    **dict.fromkeys(["concurrency", "rate_limit"], "Call lq.limit({limit!r}).set({name}=...)."),
}


class Task(TaskHandle, Generic[P, R]):
    """Made by `@lq.task`. Calling it calls the function, here and now."""

    #: The names of the options that `using` gave it.
    _given: frozenset[str] = frozenset()
    _connection: object = None
    #: False if its caller has more to do first, and then calls `on_new_work` itself.
    _announces_work = True
    #: Called inside the transaction that stores its job, which may be tried more than once.
    _when_stored: "AfterEnqueue | None" = None

    def __init__(self, shared: SharedState, definition: Definition) -> None:
        self._shared, self._definition = shared, definition
        # Its own options, and the definition's from which they were made.
        self._own_options = self._made_from = definition.options
        update_wrapper(self, definition.handler.function, updated=())

    @property
    def _handler(self) -> Handler:
        return self._definition.handler

    @property
    def _options(self) -> Options:
        if (declared := self._definition.options) is self._made_from:
            return self._own_options
        newer = {name: getattr(declared, name) for name in _DECLARED - self._given}
        return msgspec.structs.replace(self._own_options, **newer)

    @_options.setter
    def _options(self, options: Options) -> None:
        self._own_options, self._made_from = options, self._definition.options

    def _take_over(self, old: "Task[..., Any]") -> None:
        """Has `old`, and every task that was made from it, follow this one's code and options."""
        old._definition.handler, old._definition.options = self._handler, self._options
        self._definition = old._definition

    def _encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, str | None]:
        return self._definition.handler.codec.encode_arguments(args, kwargs)

    @property
    def name(self) -> str:
        """The name under which its jobs are stored."""
        return self._handler.name

    @property
    def _stored_names(self) -> tuple[str, ...]:
        return self.name, *self._options.aliases

    @property
    def _has_limit(self) -> bool:
        handler = self._handler
        is_shared = handler.limit != handler.name or handler.limit in self._shared.registry.limits
        return is_shared or handler.caps is not None

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._handler.function(*args, **kwargs)  # type: ignore[no-any-return]

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name):
            advice = checks.instead_of_call(name)
            raise AttributeError(f"'Task' object has no attribute {name!r}{advice}")

        def __setattr__(self, name, value):
            if name in _SET_ELSEWHERE:
                way = _SET_ELSEWHERE[name].format(name=name, limit=self._handler.limit)
                raise FixedAttribute(f"{self!r} cannot be changed by assigning to {name}. {way}")
            super().__setattr__(name, value)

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
        if given.get("limit_key") is not None and not self._has_limit:
            raise InvalidValue(
                f"limit_key has no effect, as task {self.name!r} has no limit. Give the task "
                "concurrency, rate_limit or limit."
            )
        task = _with_options(self, self._options.using(given))
        task._connection, task._given = connection, self._given.union(given)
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
        submit = partial(self._in_context()._submit, *self._encode(args, kwargs))
        if self._connection is None:
            return await self._shared.off_the_loop(partial(submit, None))
        if (connection := deferred.borrowed.asynchronous(self._connection)) is not None:
            return await connection.run_sync(submit)  # type: ignore[no-any-return]
        return submit(self._connection)  # A blocking connection belongs to this thread.

    def _in_context(self) -> "Task[P, R]":
        """The task, with the `meta` that the `on_enqueue` hooks give at this moment."""
        if not (registry := self._shared.registry).enqueue_hooks:
            return self
        return _with_options(self, _with_context(registry, self._options))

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
        hooked = (
            registry.around_send or current_attempt.get() or shared.on_new_work or self._when_stored
        )
        if options.plain and note is None and connection is None and not hooked:
            return Job(shared, db.location, deferred.inserts.submit_one(db, options, arguments))
        new = [self._new_jobs([arguments], note)]
        [job_id] = _enqueue(registry, db, new, connection, self._when_stored)
        if shared.on_new_work and self._announces_work:
            shared.on_new_work(connection)
        return Job(shared, db.location, job_id, options.unique_for is not None)

    def _job_for_schedule(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NewJob:
        """The job that a schedule stores, and enqueues for each slot."""
        arguments, note = self._encode(args, kwargs)
        return NewJob(self._options_with(note), arguments)


class Spawner:
    """Makes the children for one of `current_job()`'s spawns."""

    def __init__(self, task: Task[..., Any]) -> None:
        self._task, self._shared = task, task._shared

    @staticmethod
    def of(task: Any) -> "Spawner":
        if isinstance(task, Task):
            return Spawner(task)
        if not hasattr(task, "get_backend"):
            raise checks.wrong_type("A spawn's task", "a function decorated with @lq.task", task)
        # It is one of `django.tasks`, and our back end for those is in a layer above.
        if (make := getattr(task.get_backend(), "_spawner", None)) is None:
            raise InvalidValue(
                f"Task {task.module_path!r} cannot be spawned, as its back end "
                f"{task.backend!r} is not litequeue's. Enqueue it inside a step."
            )
        return make(task)  # type: ignore[no-any-return]

    def check(self, location: str, many: bool) -> None:
        task = self._task
        if self._shared.db.location != location:
            raise InvalidValue(
                f"Task {task.name!r} is in another database, {self._shared.db.location}, so it "
                "cannot be spawned. Enqueue it inside a step."
            )
        if task._connection is not None:
            raise InvalidValue("A spawn commits by itself, so its task cannot use connection.")
        if many and task._options.key is not None:
            raise InvalidValue(
                "spawn_all cannot take a key, as only one job at a time can hold it. Call spawn "
                "for each child, with a key of its own."
            )

    def enqueue(self, parent: Claim, calls: "Iterable[Call]", commit: "Commit") -> list[int]:
        task = self._task._in_context()
        encoded = (task._encode(*call) for call in calls)
        new = []
        for note, alike in groupby(encoded, lambda each: each[1]):
            jobs = task._new_jobs([arguments for arguments, _ in alike], note)
            own = jobs.options
            options = msgspec.structs.replace(
                own,
                parent=parent.id,
                namespace=own.namespace if "namespace" in task._given else parent.lane.namespace,
                meta=merge_meta(parent.meta, own.meta),
            )
            new.append(msgspec.structs.replace(jobs, options=options))
        around_send = self._shared.registry.around_send
        return around_send(new, commit) if around_send and new else commit(new)

    def jobs(self, ids: list[int]) -> list[Job[Any]]:
        shared, location = self._shared, self._shared.db.location
        return [Job(shared, location, job_id) for job_id in ids]


def _with_options(task: AnyTask, options: Options) -> AnyTask:
    copy = object.__new__(type(task))
    vars(copy).update(vars(task))
    copy._options = options
    return copy


def _itself(function: T) -> T:
    return function


def own_task(shared: SharedState, option: str, task: object) -> Task[..., Any]:
    if not isinstance(task, Task):
        raise checks.wrong_type(option, "a function decorated with @lq.task", task)
    if task._shared is not shared:
        raise InvalidValue(
            f"{option} ({task.name}) belongs to another LiteQueue. Use one of this one's."
        )
    return task


#: Jobs in a row with the same options and note: their task, that note, and the arguments of each.
_Stretch = tuple[Task[..., Any], str | None, list[str]]
_NO_STRETCH: tuple[Any, str | None, list[str]] = (object(), None, [])


class Batch:
    """Enqueues all its jobs when its `with` block ends, or none if anything raises."""

    def __init__(self, shared: SharedState, connection: object) -> None:
        if connection is not None:
            deferred.borrowed.check(connection)
        self._shared, self._connection = shared, connection
        self._new: list[_Stretch] | None = None
        # The last task added, with its stretch's note and arguments. One value, as threads may
        # share a batch.
        self._last = _NO_STRETCH
        self._location = ""
        # For each stretch, how many jobs it has, and whether they use `unique_for`.
        self._unique: list[tuple[int, bool]] = []
        self._ids: list[int] | None = None
        self._jobs: list[Job[Any]] = []

    def __enter__(self) -> Self:
        self._new, self._last, self._ids, self._jobs = [], _NO_STRETCH, None, []
        return self

    def add(self, task: Task[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Adds a job. Its options come from the task, as in `b.add(task.using(delay=5), x)`."""
        if self._new is None:
            raise InvalidValue("This batch is not open. Add jobs inside `with lq.batch() as b:`.")
        last, last_note, stretch = self._last
        if task is not last:
            self._check(task)
        if self._shared.registry.enqueue_hooks:
            task = task._in_context()
        arguments, note = task._encode(args, kwargs)
        if task is not last or note is not last_note:
            stretch = self._stretch_for(task, note, self._new)
        stretch.append(arguments)

    def _check(self, given: object) -> None:
        task = own_task(self._shared, "The first argument of add()", given)
        if task._connection is not None and task._connection is not self._connection:
            raise InvalidValue("A batch is one transaction. Pass connection to lq.batch() instead.")

    def _stretch_for(
        self, task: Task[..., Any], note: str | None, new: list[_Stretch]
    ) -> list[str]:
        """The list of arguments that a job joins: the last stretch's, or a new one's."""
        # Each call of `using` gives a new object, though often with the same options.
        if not new or (stretch := new[-1])[0]._options != task._options or stretch[1] != note:
            new.append(stretch := (task, note, []))
        self._last = task, note, stretch[2]
        return stretch[2]

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        stretches, self._new, self._last = self._new or [], None, _NO_STRETCH
        if kind is None:
            if stretches and in_child.is_importing:
                raise in_child.enqueue_refused()
            new = [task._new_jobs(each, note) for task, note, each in stretches if each]
            self._unique = [(len(n.arguments), n.options.unique_for is not None) for n in new]
            db = self._shared.db
            self._location = db.location
            self._ids = _enqueue(self._shared.registry, db, new, self._connection) if new else []
            if new and self._shared.on_new_work:
                self._shared.on_new_work(self._connection)

    @property
    def jobs(self) -> list[Job[Any]]:
        """The jobs, in the order in which they were added."""
        if self._ids is None:
            raise InvalidValue(
                "A batch has no jobs until its `with` block has ended without error."
            )
        # Made on demand: most batches are never asked, and a handle costs a tenth of an insert.
        if not self._jobs:
            unique = (is_unique for count, is_unique in self._unique for _ in range(count))
            pairs = zip(self._ids, unique, strict=True)
            self._jobs = [Job(self._shared, self._location, *pair) for pair in pairs]
        return self._jobs


# The way from `enqueue` or a batch to the store, through the application's hooks.


def _with_context(registry: Registry, options: Options) -> Options:
    """Adds what the `on_enqueue` hooks give now. A later hook wins, and `using(meta=)` over all."""
    added = None
    for hook in registry.enqueue_hooks:
        name = getattr(hook, "__qualname__", type(hook).__name__)
        added = merge_meta(added, encode_meta(f"What on_enqueue hook {name} returns", hook()))
    if added is None:
        return options
    return msgspec.structs.replace(options, meta=merge_meta(added, options.meta))


def _enqueue(
    registry: Registry,
    db: "Database",
    new: list[NewJobs],
    connection: object,
    when_stored: "AfterEnqueue | None" = None,
) -> list[int]:
    store = partial(_store, registry, db, connection, when_stored)
    if attempt := current_attempt.get():
        return workflow_of(attempt).enqueue(registry, db, new, connection, store)
    return store(new, None)


def _store(
    registry: Registry,
    db: "Database",
    connection: object,
    when_stored: "AfterEnqueue | None",
    new: list[NewJobs],
    also: "AfterEnqueue | None",
) -> list[int]:
    # Without keys, sequences and `after`, there is no need to load SQLAlchemy.
    enqueue = deferred.inserts.enqueue_plain
    for each in new:
        if not each.options.plain:
            enqueue = deferred.enqueue.enqueue

    def work(tx: "Transaction", new: Sequence[NewJobs]) -> list[int]:
        ids = enqueue(tx, new)
        if also:
            also(tx, ids)
        if when_stored:
            when_stored(tx, ids)
        return ids

    if registry.around_send is None:
        return deferred.inserts.submit(db, work, connection, new)
    return registry.around_send(new, partial(deferred.inserts.submit, db, work, connection))
