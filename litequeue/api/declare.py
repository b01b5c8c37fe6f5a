"""Turns decorated functions into tasks, and checks their options."""

import inspect
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict

from litequeue.api.handles import SharedState
from litequeue.api.task import Task, own_task
from litequeue.model import checks, retries
from litequeue.model.checks import Duration
from litequeue.model.codec import signature
from litequeue.model.codec.calls import Codec
from litequeue.model.errors import InvalidArguments, InvalidType, InvalidValue
from litequeue.model.limits import Limits, Rate
from litequeue.model.options import OnDead, Options, check_timeout
from litequeue.model.origin import Origin
from litequeue.model.retries import BackoffRule
from litequeue.worker.registry import Handler, InProcess


class TaskOptions(TypedDict, total=False):
    name: str | None
    aliases: Collection[str]
    queue: str
    priority: int
    retries: int
    backoff: BackoffRule
    retry_on: retries.RetryOn | None
    timeout: Duration | None
    expires: Duration | None
    rate_limit: str | None
    concurrency: int | None
    on_dead: Task[[int], Any] | None
    injected: Collection[str]
    process: bool
    max_memory: int | str | None
    retention: Duration


# The options that bear on the call itself. The worker applies the others.
_USED_IN_CHILD = ("injected", "retry_on")


class Declarations:
    """The tasks of one `LiteQueue`."""

    def __init__(self, shared: SharedState, defaults: TaskOptions) -> None:
        self._shared, self._defaults = shared, defaults
        self._lock = threading.Lock()
        # By name, with its options. There are several if its file was loaded several times.
        self._tasks: dict[str, list[tuple[Task[..., Any], Mapping[str, Any]]]] = {}
        # By the function's identity, as not every callable can be hashed.
        self._first: dict[int, Task[..., Any]] = {}
        self.check("LiteQueue", defaults)

    def check(self, call: str, given: Mapping[str, Any]) -> None:
        """Raises for a bad option at once, before there is a function to decorate."""
        checks.known(call, given, TaskOptions.__annotations__)
        self._build(print, "task", given)

    def declare(
        self, function: object, given: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> Task[..., Any]:
        if isinstance(function, Task) and function._shared is self._shared and not given:
            return function
        if isinstance(function, Task):
            function = function._handler.function
        function = signature.check_function(
            function, checks.names("injected", given.get("injected", ()))
        )
        with self._lock:
            if not given and id(function) in self._first:
                return self._first[id(function)]
            name = given.get("name") or signature.default_name(function)
            copies = self._tasks.get(name, [])
            for task, options in copies:
                if task._handler.function == function and options == given:
                    return task
            task = self._build(function, name, {**defaults, **given})
            self._register(task, given, [copy._handler.function for copy, _ in copies])
            return task

    def _register(
        self, task: Task[..., Any], given: Mapping[str, Any], earlier: list[Callable[..., Any]]
    ) -> None:
        handlers, handler = self._shared.registry.handlers, task._handler
        names = (handler.name, *given.get("aliases", ()))
        # A script that is also imported defines everything twice. Each copy enqueues by its own
        # hints, as its classes are its own. Jobs call the script's, whose globals it has set up.
        is_copy = earlier and all(signature.is_loaded_twice(handler.function, f) for f in earlier)
        for name in names:
            if name in handlers and not is_copy:
                same = handlers[name].function == handler.function
                raise InvalidValue(
                    f"The task name {name!r} is already taken by "
                    f"{'this function with other options' if same else 'another function'}. "
                    "Give one of them its own name=."
                )
        if not is_copy or signature.is_in_script(handler.function):
            handlers.update(dict.fromkeys(names, handler))
        self._tasks.setdefault(handler.name, []).append((task, given))
        self._first.setdefault(id(handler.function), task)

    def _build(
        self, function: Callable[..., Any], name: str, given: Mapping[str, Any]
    ) -> Task[..., Any]:
        given = {**self._defaults, **given}
        name = checks.name("name", name if given.get("name") is None else given["name"])
        names = (name, *checks.names("aliases", given.get("aliases", ())))
        rate, concurrency = given.get("rate_limit"), given.get("concurrency")
        limits = Limits(
            names,
            None if concurrency is None else checks.integer("concurrency", concurrency, 1),
            None if rate is None else Rate.parse(rate),
        )
        injected = checks.names("injected", given.get("injected", ()))
        handler = Handler(
            name,
            function,
            Codec(
                function, name, self._shared.registry.max_payload, injected, self._shared.job_handle
            ),
            checks.integer("retries", given["retries"], 0),
            checks.hook("backoff", given["backoff"]),
            check_timeout("timeout", given["timeout"]),
            limits if limits.concurrency or limits.rate else None,
            checks.duration("retention", given["retention"]),
            is_async=_is_async(function),
            process=_in_process(function, given),
            retry_on=retries.check_retry_on(given.get("retry_on")),
        )
        on_dead = None if given.get("on_dead") is None else self._on_dead(given["on_dead"])
        namespace = self._shared.namespace(None)
        options = Options(name, namespace=namespace, on_dead=on_dead, aliases=names[1:])
        stored: dict[str, Any] = {
            key: given[key] for key in ("queue", "priority", "expires") if key in given
        }
        return Task(self._shared, handler, options.using(stored))

    def _on_dead(self, given: object) -> OnDead:
        task = repeatable(self._shared, "on_dead", given)
        if task._options.namespace != self._shared.namespace(None):
            raise InvalidValue("on_dead runs in the dead job's namespace, so it cannot name one.")
        try:
            parameter = task._handler.codec.parameter_for(1)
        except InvalidArguments as error:
            raise InvalidType(f"on_dead must take the dead job's id, an int. {error}") from error
        if parameter is None:
            raise InvalidType(
                f"on_dead ({task._name}) must take the job's id in a named parameter."
            )
        return OnDead(task._options, parameter)


def _is_async(function: Callable[..., Any]) -> bool:
    # A plain function that gives a coroutine may block first, so it still gets a thread.
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _in_process(function: Callable[..., Any], given: Mapping[str, Any]) -> InProcess | None:
    memory = given.get("max_memory")
    most = None if memory is None else checks.size("max_memory", memory)
    if not checks.flag("process", given.get("process", False)):
        if most is not None:
            raise InvalidValue(
                "max_memory needs process=True, because only a process can be measured and killed."
            )
        return None
    origin = Origin.of(function)
    origin.check_importable(function)
    return InProcess(origin, most, {key: given[key] for key in _USED_IN_CHILD if key in given})


def repeatable(shared: SharedState, option: str, given: object) -> Task[..., Any]:
    """A task that litequeue will enqueue by itself, any number of times."""
    task = own_task(shared, option, given)
    options = task._options
    for name in ("key", "unique_for", "after", "at", "delay"):
        if getattr(options, name) not in (None, ()):
            raise InvalidValue(f"{option} is enqueued many times, so it cannot use {name}.")
    if task._connection is not None:
        raise InvalidValue(f"{option} is enqueued later, so it cannot use connection.")
    return task
