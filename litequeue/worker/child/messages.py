"""What a worker and its child process say to each other, and the socket that carries it.

Both ends are ours and run as one user, so messages are pickled. Jobs' arguments stay JSON.
"""

import pickle
import selectors
import socket
import struct
from contextlib import suppress
from typing import Any

from msgspec import Struct

from litequeue.model import text
from litequeue.model.jobs import Outcome
from litequeue.model.origin import Origin
from litequeue.model.values import ErrorInfo, JobInfo, Progress
from litequeue.worker.attempts.attempt import Reason
from litequeue.worker.registry import AroundSend, Registry


class Hello(Struct):
    """The first message: whose child process this is."""

    worker: int
    #: The arguments of `open_database`.
    database: object
    durable: bool
    namespace: str | None
    max_payload: int
    script: tuple[str | None, str] | None
    #: Each is a `SetUp`, pickled apart so that a failure to import it can be reported.
    set_ups: list[bytes]


class Hooks(Struct, frozen=True):
    """The parent's middleware, for the child process to find by importing."""

    arounds: tuple[Origin, ...]
    on_enqueue: tuple[Origin, ...]
    around_send: AroundSend | None
    lifespans: tuple[Origin, ...]

    @classmethod
    def of(cls, registry: Registry) -> "Hooks":
        return cls(
            registry.around_origins,
            registry.enqueue_hook_origins,
            registry.around_send,
            registry.lifespan_origins,
        )


class Load(Struct):
    """Asks the child process to import a task. It answers with `Loaded`."""

    task: str
    origin: Origin
    retries: int
    timeout: int
    #: For a task that importing does not declare: each option, pickled. None if that cannot work.
    options: dict[str, bytes] | None
    hooks: Hooks
    log_levels: dict[str, int]
    #: How many `BatchSpanProcessor`s the parent has.
    span_processors: int = 0


class Loaded(Struct):
    error: ErrorInfo | None


class CannotLoad(Exception):
    """No child process can run this task for now."""

    def __init__(self, message: str, traceback: str = "") -> None:
        self.info = ErrorInfo("ChildImportError", text.storable(message, 2000), traceback)


class NotNow(Exception):
    """No child process can start during a shortage or an outage, which is no job's fault."""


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


class Withdraw(Struct):
    """None of the jobs that have been sent may start any more."""


class Began(Struct):
    """The child process has read a `RunJobs`, and turns to its first job."""

    number: int


class Progressed(Struct):
    number: int
    progress: Progress


class Blocked(Struct):
    number: int
    #: The jobs that the handler now awaits in `result()`. Empty once it goes on.
    awaited: tuple[int, ...]


class Variable(Struct):
    """A context variable that was set where a record was made."""

    name: str
    #: Each is a module, and the variable's dotted name in that.
    places: list[tuple[str, str]]
    #: Pickled apart, as the parent may be unable to load it.
    value: bytes


class Logged(Struct):
    #: The attributes of a log record.
    record: dict[str, Any]
    #: The names of its logger's filters, which it has passed already.
    passed: list[str]
    variables: list[Variable]
    span: bytes | None


class SpanEnded(Struct):
    #: The place of its processor among the `BatchSpanProcessor`s.
    processor: int
    fields: bytes


class Printed(Struct):
    #: From a program of `run_command`, for the job's log.
    lines: list[str]


class Ended(Struct):
    number: int
    #: Without its claim. None if the job was not started.
    outcome: Outcome | None
    seconds: float
    progress: Progress | None


#: What a child process says while it runs jobs.
Update = Began | Progressed | Blocked | Logged | Printed | SpanEnded | Ended
#: `Ended` for a plain success, which is most: its number, start, end, result and seconds.
Succeeded = tuple[int, int, int, str | None, float]


_LENGTH = struct.Struct("Q")
_CHUNK = 1 << 16


class MessageSocket:
    """Each message goes behind its length. One thread at a time may send.

    `multiprocessing.connection` does much the same, but it blocks until a whole message is through,
    even after a `poll`. The thread that has to kill a stuck process would then be stuck on it.
    """

    def __init__(self, connection: socket.socket, *, blocking: bool) -> None:
        """Unless `blocking`, what cannot be sent at once goes during later calls of `receive`."""
        self._socket, self._blocking = connection, blocking
        connection.setblocking(blocking)
        self._received, self._unsent = bytearray(), bytearray()
        self._selector = selectors.DefaultSelector()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        for each in (connection, self._alarm):
            self._selector.register(each, selectors.EVENT_READ)
        #: Whether the other end has gone.
        self.ended = False

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        data = _LENGTH.pack(len(data)) + data
        if self._blocking:
            self._socket.sendall(data)
        else:
            self._unsent += data
            self._push()

    def _push(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # Reading finds the end.
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        self._selector.modify(self._socket, wanted)

    def receive(self, timeout: float | None) -> list[Any]:
        """The messages that have come, waiting at most `timeout` seconds for any bytes.

        Unless `blocking`, those include every one that was sent before this call.
        """
        for key, events in self._selector.select(timeout):
            if key.fileobj is self._alarm:
                self._alarm.recv(_CHUNK)
                continue
            if events & selectors.EVENT_WRITE:
                self._push()
            if events & selectors.EVENT_READ:
                self._pull()
        messages, buffer, start = [], self._received, 0
        size, length_at, loads = len(buffer), _LENGTH.unpack_from, pickle.loads
        while start + 8 <= size and (end := start + 8 + length_at(buffer, start)[0]) <= size:
            messages.append(loads(buffer[start + 8 : end]))
            start = end
        del buffer[:start]
        return messages

    def wake(self) -> None:
        """Ends the wait of `receive`. Any thread may call it."""
        with suppress(OSError):  # It is full of earlier calls, or closed.
            self._bell.send(b".")

    def _pull(self) -> None:
        while True:
            try:
                data = self._socket.recv(_CHUNK)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._received += data
            self.ended = not data
            if self._blocking or len(data) < _CHUNK:
                return

    def close(self) -> None:
        for each in (self._selector, self._alarm, self._bell):
            each.close()
