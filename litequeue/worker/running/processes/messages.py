"""What a worker and its child say to each other. Jobs' arguments stay JSON."""

from typing import Any

from msgspec import Struct

from litequeue.model import text
from litequeue.model.jobs.origin import Origin
from litequeue.model.jobs.transitions import Outcome
from litequeue.model.values import ErrorInfo, JobInfo, Progress
from litequeue.worker.registry import AroundSend, Registry
from litequeue.worker.running.attempt import Reason


class Hello(Struct):
    """The first message: whose child this is."""

    worker: int
    #: The arguments of `open_database`.
    database: object
    durable: bool
    namespace: str | None
    max_payload: int
    script: tuple[str | None, str] | None
    #: See `framework.py`.
    set_ups: list[bytes]


class Hooks(Struct, frozen=True):
    """The parent's middleware, for the child to find by importing."""

    arounds: tuple[Origin, ...]
    on_enqueue: tuple[Origin, ...]
    around_send: AroundSend | None

    @classmethod
    def of(cls, registry: Registry) -> "Hooks":
        return cls(registry.around_origins, registry.enqueue_hook_origins, registry.around_send)


class Load(Struct):
    """Asks the child to import a task. It answers with `Loaded`."""

    task: str
    origin: Origin
    retries: int
    timeout: int
    #: For a task that importing does not declare: each option, pickled. None if that cannot work.
    options: dict[str, bytes] | None
    hooks: Hooks
    log_levels: dict[str, int]


class Loaded(Struct):
    error: ErrorInfo | None


class CannotLoad(Exception):
    """No child can run this task for now."""

    def __init__(self, message: str, traceback: str = "") -> None:
        self.info = ErrorInfo("ChildImportError", text.storable(message, 2000), traceback)


class NotNow(Exception):
    """No child can start until a shortage or an outage has passed, which is no job's fault."""


class RunJobs(Struct):
    """Jobs to run one after another. They are numbered from `first`, and each gets an `Ended`."""

    first: int
    #: The fields of each one's claim. Tuples pickle several times faster than objects.
    jobs: list[tuple[tuple[Any, ...], JobInfo | None]]
    #: The time after which none may start, by the clock that all processes share.
    start_by: float | None


class Interrupt(Struct):
    number: int
    reason: Reason | None


class Began(Struct):
    """The child has read a `RunJobs`, and turns to its first job."""

    number: int


class Progressed(Struct):
    number: int
    progress: Progress


class Blocked(Struct):
    number: int
    #: The jobs that the handler now awaits in `result()`. Empty once it goes on.
    awaited: tuple[int, ...]


class Logged(Struct):
    #: The attributes of a log record.
    record: dict[str, Any]


class Ended(Struct):
    number: int
    #: Without its claim. None if the job was not started.
    outcome: Outcome | None
    seconds: float
    progress: Progress | None


#: What a child says while it runs jobs.
Update = Began | Progressed | Blocked | Logged | Ended
#: `Ended` for a plain success, which is most: its number, start, end, result and seconds.
Succeeded = tuple[int, int, int, str | None, float]
