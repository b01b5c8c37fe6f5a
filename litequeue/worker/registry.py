"""What the application's code has declared, and its settings, as a worker sees them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from litequeue.model.codec.calls import Codec
from litequeue.model.codec.hooks import MakeHandle
from litequeue.model.conditions import Condition
from litequeue.model.jobs import Claim
from litequeue.model.journal import Entry
from litequeue.model.limits import Caps
from litequeue.model.options import NewJobs
from litequeue.model.origin import Origin
from litequeue.model.outline import TaskOutline
from litequeue.model.retries import BackoffRule, RetryTest
from litequeue.model.schedules.schedule import Schedule
from litequeue.model.values import Event, JobInfo

Around = Callable[[JobInfo], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
Lifespan = Callable[[], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
EnqueueHook = Callable[[], Mapping[str, Any] | None]
#: Is given new jobs and the function that stores them. It calls that, and returns their ids.
AroundSend = Callable[[Sequence[NewJobs], Callable[[Sequence[NewJobs]], list[int]]], list[int]]
Subscriber = Callable[[Event], object]


@dataclass(frozen=True, slots=True)
class InProcess:
    """What it takes to run a task in a child process."""

    origin: Origin
    max_memory: int | None
    #: The options to declare it with there, if importing its module does not declare it.
    options: Mapping[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Handler:
    """A task's function, and the options that follow the running code. A timeout of 0 is none."""

    name: str
    function: Callable[..., Any]
    codec: Codec
    retries: int
    backoff: BackoffRule
    timeout: int
    #: The name of the limit that it is under, and the options of its own for that, if any.
    limit: str
    caps: Caps | None
    retention: int
    #: Whether calling it only makes a coroutine, so that the call belongs on the event loop.
    is_async: bool = False
    process: InProcess | None = None
    retry_on: RetryTest | None = None
    #: Works it out at the first call, by when its hints can be resolved.
    outline: Callable[[], TaskOutline] | None = None
    requires: tuple[Condition, ...] = ()


@dataclass(slots=True)
class Registry:
    """Workers read this without a lock, so no handler is ever removed, and tuples are swapped."""

    namespace: str | None
    stall_timeout: int | None
    max_payload: int
    #: The open database's path or whole URL, and whether it syncs, for a child process.
    database: tuple[object, bool] = None, True
    #: By name and by alias.
    handlers: dict[str, Handler] = field(default_factory=dict)
    #: What `lq.limit` has declared, by name.
    limits: dict[str, Caps] = field(default_factory=dict)
    #: By namespace and name.
    schedules: dict[tuple[str, str], Schedule] = field(default_factory=dict)
    #: Goes up after a declaration has replaced a handler, dropped a schedule or changed a limit.
    revision: int = 0
    arounds: tuple[Around, ...] = ()
    around_origins: tuple[Origin, ...] = ()
    lifespans: tuple[Lifespan, ...] = ()
    lifespan_origins: tuple[Origin, ...] = ()
    enqueue_hooks: tuple[EnqueueHook, ...] = ()
    enqueue_hook_origins: tuple[Origin, ...] = ()
    #: A function at the top level of a module, so that a child process can be sent it.
    around_send: AroundSend | None = None
    #: For `crashes`: is given each entry of a journal and the function that commits it.
    around_commit: Callable[[Claim, Entry, Callable[[], Any]], Any] | None = None
    #: Wraps each call of a condition, in the thread that ends with that call.
    around_condition: Callable[[], AbstractContextManager[object]] = nullcontext
    subscribers: tuple[Subscriber, ...] = ()
    #: True if handlers only wait on other programs, in sessions of their own. Those cannot have
    #: crashed the worker, and a signal to its process group does not reach them.
    only_supervises: bool = False
    job_handle: MakeHandle | None = None
    #: What is wrong with each file of definitions that this process could not load.
    load_errors: tuple[str, ...] = ()

    def caps(self) -> dict[str, Caps]:
        """For each limit that the code declares, by `lq.limit` or by a task's own options."""
        own = {each.limit: each.caps for each in self.handlers.copy().values() if each.caps}
        return own | self.limits

    #: Each wakes a worker that reads this.
    listeners: set[Callable[[], None]] = field(default_factory=set)

    def announce(self) -> None:
        """Call after a change that a started worker must act on."""
        for listener in self.listeners.copy():
            listener()

    def outlines(self) -> dict[str, TaskOutline]:
        """By name and by alias. A crontab's tasks have none: their argument is a shell command."""
        handlers = {} if self.only_supervises else self.handlers.copy()
        return {name: each.outline() for name, each in handlers.items() if each.outline}
