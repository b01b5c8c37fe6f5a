"""In a child process: runs what the parent sends, in the main thread, and tells how it ended.

Steps, enqueues and `complete` go straight to the database, by the same code as in a thread.
"""

import os
import queue
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

import msgspec

from litequeue.model import text
from litequeue.model.jobs import Claim, Ending
from litequeue.model.values import ErrorInfo
from litequeue.system import clock
from litequeue.system.signals import LONGEST_WAIT
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.child import child_context, messages
from litequeue.worker.child.child_log import ToParent
from litequeue.worker.child.messages import MessageSocket
from litequeue.worker.child.surroundings import Surroundings
from litequeue.worker.chore import start_thread
from litequeue.worker.dispatch.outbox import THROTTLE
from litequeue.worker.registry import Handler
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.lifespans import LifespanFailed, Lifespans

#: Imports a task, and gives its handler and what runs it.
LoadTask = Callable[[messages.Load], tuple[Handler, Executor]]


class Server:
    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._sending = MessageSocket(connection, blocking=True), threading.RLock()
        self._orders: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._handlers: dict[str, Handler] = {}
        self._executors: dict[str, Executor] = {}
        self._lifespans: dict[Executor, Lifespans] = {}
        # The jobs that have come and not ended, by number.
        self._attempts: dict[int, LiveAttempt] = {}
        self._awaits_progress = False
        self._log, self._pid = ToParent(self._send), os.getpid()
        self._surroundings = Surroundings()

    def serve(self, loader_for: Callable[[messages.Hello], LoadTask]) -> None:
        """Returns when the parent closes the socket."""
        start_thread("litequeue-parent", self._listen)
        if not isinstance(hello := self._orders.get(), messages.Hello):
            return
        load = loader_for(hello)
        for order in iter(self._orders.get, None):
            if isinstance(order, messages.Load):
                self._load(load, order)
            elif isinstance(order, messages.RunJobs):
                self._run(order)
        self._leave_lifespans()

    def _leave_lifespans(self) -> None:
        while self._lifespans:
            self._lifespans.popitem()[1].leave()

    def _send(self, message: object) -> None:
        if os.getpid() == self._pid:  # A job's fork may have inherited the lock while held.
            # If the parent has died, this process is about to be killed, and need not say so.
            with self._sending, suppress(ConnectionError):
                self._socket.send(message)

    def _listen(self) -> None:
        """A thread of its own, to hear of an interruption while the handler runs."""
        try:
            while not self._socket.ended:
                # Set before the look at progress, so that any later report wakes us.
                self._awaits_progress = True
                reported = self._report_progress()
                clock.promise_reading(within=1)
                for message in self._socket.receive(THROTTLE if reported else LONGEST_WAIT):
                    self._hear(message)
        finally:
            self._orders.put(None)

    def _hear(self, message: object) -> None:
        if isinstance(message, messages.RunJobs):
            for number, (fields, info) in enumerate(message.jobs, message.first):
                claim = Claim(*fields)
                task = claim.lane.task
                worker = self._executors[task].worker
                attempt = self._attempts[number] = LiveAttempt(claim, self._handlers[task], worker)
                attempt.info = info
        if isinstance(message, messages.Withdraw):
            self._withdraw_all()
        elif not isinstance(message, messages.Interrupt):
            self._orders.put(message)
        elif interrupted := self._attempts.get(message.number):
            interrupted.signal(message.reason)

    def _withdraw_all(self) -> None:
        for attempt in self._attempts.copy().values():
            attempt.withdraw()

    def _stir(self) -> None:
        if self._awaits_progress:
            self._awaits_progress = False
            self._socket.wake()

    def _report_progress(self) -> bool:
        """Returns whether there was any."""
        found = [(n, a) for n, a in self._attempts.copy().items() if a in a.worker.progressed]
        for number, attempt in found:
            self._awaits_progress = False
            # Before reading, so that no later report is missed.
            attempt.worker.progressed.discard(attempt)
            assert attempt.progress is not None
            self._send(messages.Progressed(number, attempt.progress))
        return bool(found)

    def _report_blocked(self, blocked: LiveAttempt, awaited: tuple[int, ...]) -> None:
        for number, attempt in self._attempts.copy().items():
            if attempt is blocked:
                self._send(messages.Blocked(number, awaited))

    def _load(self, load: LoadTask, order: messages.Load) -> None:
        self._surroundings.close()
        self._log.take_over(order.log_levels)
        try:
            self._handlers[order.task], self._executors[order.task] = load(order)
            worker = self._executors[order.task].worker
            worker.blocked.on_change, worker.stir = self._report_blocked, self._stir
            worker.on_hold = lambda _: self._withdraw_all()
            worker.forward_output = lambda lines: self._send(messages.Printed(lines))
            error = None
        except BaseException as failure:
            error = text.describe(failure)
        self._report_to_parent(order)
        error = error or self._enter_lifespans(self._executors[order.task])
        self._report_to_parent(order)
        if error:
            self._leave_lifespans()  # The parent kills this process next.
        self._surroundings = Surroundings()
        self._send(messages.Loaded(error))

    def _report_to_parent(self, order: messages.Load) -> None:
        """Call it after an import or a lifespan, as either may set up logging or tracing."""
        self._log.take_over(order.log_levels)
        child_context.divert_spans(order.span_processors, self._send)

    def _enter_lifespans(self, executor: Executor) -> ErrorInfo | None:
        try:
            self._lifespans.setdefault(executor, Lifespans(executor)).enter()
        except LifespanFailed as failure:
            return text.describe(failure)
        return None

    def _run(self, order: messages.RunJobs) -> None:
        numbers = range(order.first, order.first + len(order.jobs))
        self._send(messages.Began(numbers[0]))
        for number in numbers:
            attempt = self._attempts[number]
            executor = self._executors[attempt.claim.lane.task]
            if order.start_by is None or clock.shared() <= order.start_by:
                Context().run(executor.execute, attempt)
            del self._attempts[number]
            attempt.worker.progressed.discard(attempt)
            # Sent before the next job's `start_by` is checked. See `Batch._hand_back_rest`.
            self._send(_answer(number, attempt))
            self._surroundings.restore()


def _answer(number: int, attempt: LiveAttempt) -> messages.Ended | messages.Succeeded:
    outcome = attempt.outcome
    if outcome and outcome.ending is Ending.SUCCEEDED and not (outcome.error or attempt.progress):
        return number, outcome.started_at, outcome.finished_at, outcome.result, attempt.seconds
    outcome = outcome and msgspec.structs.replace(outcome, claim=None)
    return messages.Ended(number, outcome, attempt.seconds, attempt.progress)
