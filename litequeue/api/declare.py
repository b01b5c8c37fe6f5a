"""Turns decorated functions into tasks, checks their options, and replaces those declared again."""

import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypedDict

import msgspec

from litequeue.api.handles import SharedState
from litequeue.api.limits import Limit, declared_twice
from litequeue.api.named import NamedTask
from litequeue.api.task import Definition, Task, own_task
from litequeue.model import checks, retries
from litequeue.model.checks import Duration
from litequeue.model.codec import signature
from litequeue.model.codec.calls import Codec
from litequeue.model.conditions import Requires, check_requires
from litequeue.model.errors import InvalidArguments, InvalidType, InvalidValue
from litequeue.model.limits import NO_CAPS, Caps
from litequeue.model.options import OnDead, Options, check_timeout
from litequeue.model.origin import Origin, TopLevelDef
from litequeue.model.outline import TaskOutline
from litequeue.model.retries import BackoffRule, check_backoff
from litequeue.system.forks import on_fork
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
    limit: Limit | None
    on_dead: Task[[int], Any] | None
    injected: Collection[str]
    process: bool
    max_memory: int | str | None
    retention: Duration
    requires: Requires | None


# The options that bear on the call itself. The worker applies the others.
_USED_IN_CHILD = ("injected", "retry_on")


@dataclass(frozen=True, slots=True, eq=False)
class _Declared:
    task: Task[..., Any]
    given: Mapping[str, Any]
    source: TopLevelDef | None
    #: Orders all the declarations of this process.
    number: int
    #: Whether it was taken from another `LiteQueue`, so that this one may yet declare it itself.
    is_borrowed: bool = False

    def replaces(self, other: "_Declared") -> bool:
        if other.is_borrowed and other.task._handler.function == self.task._handler.function:
            return self.number > other.number and not self.is_borrowed
        is_later = self.number > other.number
        return bool(is_later and self.source and other.source and self.source.repeats(other.source))


# One lock for all, as a redefinition reaches into the declarations of other `LiteQueue` objects.
_lock = threading.RLock()
_numbers = itertools.count()
_instances: "weakref.WeakSet[Declarations]" = weakref.WeakSet()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


on_fork(after_in_child=_after_fork)


class Declarations:
    """The tasks of one `LiteQueue`."""

    def __init__(self, shared: SharedState, defaults: TaskOptions) -> None:
        self._shared, self._defaults = shared, defaults
        # By name. There are several if its file was loaded under several names.
        self._tasks: dict[str, list[_Declared]] = {}
        # By the function's identity, as not every callable can be hashed.
        self._first: dict[int, Task[..., Any]] = {}
        # The module that declared each shared limit.
        self._limit_modules: dict[str, object] = {}
        self.check("LiteQueue", defaults)
        shared.declarations = self
        with _lock:
            _instances.add(self)

    def check(self, call: str, given: Mapping[str, Any]) -> None:
        """Raises for a bad option at once, before there is a function to decorate."""
        checks.known(call, given, TaskOptions.__annotations__)
        self._build(print, "task", given)

    def declare(
        self, function: object, given: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> Task[..., Any]:
        if isinstance(function, NamedTask):
            raise InvalidType(
                f"Task {function.name!r} came from lq.named, which has no code to declare. Give it "
                "options with using(), or a schedule with lq.schedules.add."
            )
        if isinstance(function, Task) and function._shared is self._shared and not given:
            return function
        if isinstance(function, Task):
            function = function._handler.function
        function = signature.check_function(
            function, checks.names("injected", given.get("injected", ()))
        )
        with _lock:
            if not given and id(function) in self._first:
                return self._first[id(function)]
            name = given.get("name") or signature.default_name(function)
            for each in self._tasks.get(name, []):
                same = each.task._handler.function == function and each.given == given
                if same and not each.is_borrowed:
                    return each.task
            definition = self._build(function, name, {**defaults, **given})
            task: Task[..., Any] = Task(self._shared, definition)
            source = TopLevelDef.of(signature.source_of(function))
            self._register(_Declared(task, given, source, next(_numbers)))
            self.share(name)
            return task

    def declare_limit(self, name: str, caps: Caps, module: object) -> None:
        """A module that is reloaded, or a notebook, may give its limit other numbers."""
        registry = self._shared.registry
        with _lock:
            if (own := registry.handlers.get(name)) and own.caps and own.limit == name:
                raise declared_twice(name, "the options of the task of that name")
            first = self._limit_modules.setdefault(name, module)
            if registry.limits.get(name) != caps:
                if first != module:
                    raise declared_twice(name, f"{first}, with other numbers")
                registry.limits[name] = caps
                registry.revision += 1
                registry.announce()

    def _register(self, new: _Declared) -> None:
        handlers, handler = self._shared.registry.handlers, new.task._handler
        if handler.caps and handler.name in self._shared.registry.limits:
            raise declared_twice(handler.name, "lq.limit")
        earlier = self._tasks.get(handler.name, [])
        old = next(filter(new.replaces, earlier), None)
        copies = [each for each in earlier if each is not old]
        # A script that is also imported defines everything twice. Each copy enqueues by its own
        # hints, as its classes are its own. Jobs call the script's, whose globals it has set up.
        is_copy = copies and all(
            signature.is_loaded_twice(handler.function, each.task._handler.function)
            for each in copies
        )
        names = (handler.name, *new.task._options.aliases)
        for name in names:
            taken = handlers.get(name)
            if taken and not is_copy and not (old and taken.name == handler.name):
                same = taken.function == handler.function
                raise InvalidValue(
                    f"The task name {name!r} is already taken by "
                    f"{'this function with other options' if same else 'another function'}. "
                    "Give one of them its own name=."
                )
        if old:
            self._first.pop(id(old.task._handler.function), None)
            new.task._take_over(old.task)
        if not is_copy or signature.is_in_script(handler.function):
            handlers.update(dict.fromkeys(names, handler))
            if old:
                self._retire(handler)
        self._tasks[handler.name] = [*copies, new]
        if not new.is_borrowed:
            self._first.setdefault(id(handler.function), new.task)
        self._shared.registry.announce()

    def _retire(self, new: Handler) -> None:
        """Removes what is left of the code that `new` replaces, and tells the workers."""
        registry = self._shared.registry
        # Its old aliases too, as a worker may be claiming a job under one.
        names = [name for name, each in registry.handlers.items() if each.name == new.name]
        registry.handlers.update(dict.fromkeys(names, new))
        # The stored schedule stays, so one that is declared next goes on from its position.
        registry.schedules.pop((self._shared.namespace(None), new.name), None)
        registry.revision += 1

    def share(self, name: str | None = None) -> None:
        """Gives all on this database the latest code of this task, or else of every task."""
        with _lock:
            for other in list(_instances):
                ours, theirs = self._shared.open_db, other._shared.open_db
                if other is not self and ours and theirs and ours.location == theirs.location:
                    for each in list(self._tasks) if name is None else [name]:
                        other._follow(self, each)
                        self._follow(other, each)

    def _follow(self, other: "Declarations", name: str) -> None:
        """Takes `other`'s task, with its options and schedule, if it is a redefinition of ours."""
        shared, namespace = self._shared, self._shared.namespace(None)
        # Another namespace has schedules of its own, which say nothing about ours.
        owner = other if other._shared.namespace(None) == namespace else self
        schedule = owner._shared.registry.schedules.get((namespace, name))
        for new in other._tasks.get(name, []):
            borrowed = replace(new, is_borrowed=True)
            if any(map(borrowed.replaces, self._tasks.get(name, []))):
                function = new.task._handler.function
                codec = self._codec(function, name, new.given)
                options = msgspec.structs.replace(new.task._options, namespace=namespace)
                definition = Definition(replace(new.task._handler, codec=codec), options)
                if caps := other._shared.registry.limits.get(new.task._handler.limit):
                    shared.registry.limits[new.task._handler.limit] = caps
                self._register(replace(borrowed, task=Task(shared, definition)))
            # A schedule is declared a moment after its task.
            if schedule and any(each.number == new.number for each in self._tasks.get(name, [])):
                shared.registry.schedules.setdefault((namespace, name), schedule)
                shared.registry.announce()

    def _codec(self, function: Callable[..., Any], name: str, given: Mapping[str, Any]) -> Codec:
        shared, injected = self._shared, checks.names("injected", given.get("injected", ()))
        return Codec(function, name, shared.registry.max_payload, injected, shared.job_handle)

    def _build(
        self, function: Callable[..., Any], name: str, given: Mapping[str, Any]
    ) -> Definition:
        given = {**self._defaults, **given}
        name = checks.name("name", name if given.get("name") is None else given["name"])
        names = (name, *checks.names("aliases", given.get("aliases", ())))
        caps, limit = Caps.checked(given, least=1), given.get("limit")
        handler = Handler(
            name,
            function,
            self._codec(function, name, given),
            checks.integer("retries", given["retries"], 0),
            check_backoff(given["backoff"]),
            check_timeout("timeout", given["timeout"]),
            name if limit is None else self._shared_limit(limit, caps),
            None if caps == NO_CAPS else caps,
            checks.duration("retention", given["retention"]),
            is_async=_is_async(function),
            process=_in_process(function, given),
            retry_on=retries.check_retry_on(given.get("retry_on")),
            requires=check_requires(given.get("requires")),
        )
        on_dead = None if given.get("on_dead") is None else self._on_dead(given["on_dead"])
        namespace = self._shared.namespace(None)
        options = Options(name, namespace=namespace, on_dead=on_dead, aliases=names[1:])
        stored: dict[str, Any] = {
            key: given[key] for key in ("queue", "priority", "expires") if key in given
        }
        options, declared_limits = options.using(stored), self._shared.registry.limits

        def outline() -> TaskOutline:
            has_limit = limit is not None or caps != NO_CAPS or name in declared_limits
            return TaskOutline.of(function, given.get("injected", ()), options, has_limit)

        return Definition(replace(handler, outline=cache(outline)), options)

    def _shared_limit(self, given: object, own: Caps) -> str:
        if not isinstance(given, Limit):
            raise checks.wrong_type("limit", "what lq.limit(name, ...) returns", given)
        if given._shared is not self._shared:
            raise InvalidValue(
                f"limit ({given.name}) belongs to another LiteQueue. Use one of this one's."
            )
        if own != NO_CAPS:
            raise InvalidValue(
                "A task is under one limit, so limit cannot go with concurrency or rate_limit. "
                f"Give those to lq.limit({given.name!r}, ...)."
            )
        return given.name

    def _on_dead(self, given: object) -> OnDead:
        task = repeatable(self._shared, "on_dead", given)
        if task._options.namespace != self._shared.namespace(None):
            raise InvalidValue("on_dead runs in the dead job's namespace, so it cannot name one.")
        try:
            parameter = task._handler.codec.parameter_for(1)
        except InvalidArguments as error:
            raise InvalidType(f"on_dead must take the dead job's id, an int. {error}") from error
        if parameter is None:
            raise InvalidType(f"on_dead ({task.name}) must take the job's id in a named parameter.")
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
