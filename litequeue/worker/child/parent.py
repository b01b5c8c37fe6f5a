"""The worker's side of one child process: starts it, gives it jobs, watches them, and ends it."""

import errno
import itertools
import math
import pickle
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from contextvars import Context
from typing import Any

import msgspec

from litequeue.model import clock, text
from litequeue.model.errors import DatabaseUnavailable
from litequeue.model.jobs import Ending, Outcome
from litequeue.model.values import ErrorInfo
from litequeue.system.clock import skipped
from litequeue.worker.attempts.attempt import WITHDRAWN, LiveAttempt, Reason
from litequeue.worker.child import ENTRY, child_context, child_log, messages
from litequeue.worker.child.messages import CannotLoad, MessageSocket, NotNow
from litequeue.worker.child.process import SpawnedPython
from litequeue.worker.context import current_attempt
from litequeue.worker.loop import LONGEST_NAP
from litequeue.worker.registry import Handler
from litequeue.worker.running import outcomes
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.lifespans import LifespanFailed
from litequeue.worker.running.stop_signal import stop_signal

#: Seconds between signalling a job and killing its process.
KILL_AFTER = 2.0
# Seconds that an idle child process gets to leave its lifespans.
_LEAVING = 10.0
#: Seconds between looks at the child process, its memory, and whether its job was interrupted.
POLL_INTERVAL = 0.02
_SHORTAGES = errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE
# With more than `_MANY` jobs under way, we pause these seconds before each read, and so take many
# answers at once. Waking for each one would cost more than a short job does.
_MANY, _READ_PAUSE = 32, 0.0005


class ChildProcess:
    """One thread uses it. Once it is `gone`, so is everything that it started."""

    def __init__(self, hello: messages.Hello) -> None:
        try:
            self.process = SpawnedPython(ENTRY)
        except OSError as error:
            kind = NotNow if error.errno in _SHORTAGES else CannotLoad
            raise kind(f"A child process could not be started: {error}.") from error
        self._socket = MessageSocket(self.process.socket, blocking=False)
        self.wake = self._socket.wake
        self.send(hello)
        # The middleware with which it has loaded each task's name.
        self._loaded: dict[str, messages.Hooks] = {}
        self._next_number = 0
        self.has_run_a_job = self.gone = False
        #: What it had said, and no one had read, when it was killed.
        self.last_words: list[Any] = []

    def take_numbers(self, count: int) -> int:
        """Sets numbers aside for so many jobs, and returns the first."""
        self._next_number += count
        return self._next_number - count

    def is_fit_for(self, handler: Handler) -> bool:
        """False if it has died meanwhile, or if earlier jobs left it too large for this task."""
        if self.gone or self.process.ending():
            return False
        assert handler.process
        most = handler.process.max_memory
        return most is None or not self.has_run_a_job or self.process.memory(most / 2) <= most / 2

    def load(self, attempt: LiveAttempt, hooks: messages.Hooks, timeout: float) -> None:
        """Raises `CannotLoad` or `NotNow`. If the attempt is interrupted, the process is killed."""
        name, handler = attempt.claim.lane.task, attempt.handler
        if self._loaded.get(name) == hooks:
            return
        assert handler.process
        origin, give_up_at = handler.process.origin, clock.awake() + timeout
        order = name, origin, handler.retries, handler.timeout, _options(handler), hooks
        self.send(messages.Load(*order, child_log.levels(), len(child_context.batch_processors())))
        start = f"A child process could not import task {handler.name!r}"
        while not attempt.interrupted:
            received, ending = self.receive()
            child_log.take_without_job(received)
            for error in (each.error for each in received if isinstance(each, messages.Loaded)):
                if error is None:
                    self._loaded[name] = hooks
                    return
                if error.type == DatabaseUnavailable.__name__:
                    raise NotNow(f"A child process could not open the database: {error.message}")
                if error.type == LifespanFailed.__name__:
                    raise NotNow(f"In a child process: {error.message}")
                raise CannotLoad(f"{start}: {error.type}: {error.message}", error.traceback)
            if ending and stop_signal.explains_failure():
                break
            if ending:
                raise CannotLoad(f"{start}: it {ending}.", self.kill_for_stack())
            if clock.awake() > give_up_at:
                raise CannotLoad(
                    f"{start} within {timeout:g} s. Put what a script does when it runs under "
                    '`if __name__ == "__main__":`. For a slow import, raise stall_timeout.',
                    self.kill_for_stack(),
                )
        self.kill()

    def send(self, message: object) -> None:
        self._socket.send(message)

    def receive(self, timeout: float = POLL_INTERVAL) -> tuple[list[Any], str | None]:
        """All that the child process has said, and how it ended if it has."""
        if received := self._socket.receive(timeout):
            return received, None
        # Not by the socket alone: a process that it started may have kept that open.
        if self._socket.ended:
            return [], self.process.ending(KILL_AFTER) or "closed its socket to the worker"
        ending = self.process.ending()
        # It may have answered and died between our two looks.
        return self._socket.receive(0) if ending else [], ending

    def kill_for_stack(self) -> str:
        """Kills it, and tells where its threads were."""
        stack = text.storable(self.process.stack(), text.TRACEBACK_LENGTH)
        self.kill()
        return stack

    def kill(self) -> None:
        if not self.gone:
            self.gone = True
            self.process.kill(self._hang_up)

    def _hang_up(self) -> None:
        with closing(self._socket):
            self.last_words = self._socket.receive(0)

    def close(self) -> None:
        """Lets an idle child process exit as any program does, and then kills whatever is left."""
        if not self.gone:
            with suppress(OSError):
                self.process.socket.shutdown(socket.SHUT_WR)
            has_lifespans = any(hooks.lifespans for hooks in self._loaded.values())
            give_up_at = clock.awake() + (_LEAVING if has_lifespans else KILL_AFTER / 2)
            while not self._socket.ended and clock.awake() < give_up_at:
                child_log.take_without_job(self._socket.receive(POLL_INTERVAL))
            self.process.ending(wait=max(give_up_at - clock.awake(), 0))
            self.kill()


def _options(handler: Handler) -> dict[str, bytes] | None:
    """The options for a child process to declare the task with, if its name finds its function."""
    assert handler.process
    found = handler.process.origin.look_up()
    if found is handler.function or getattr(found, "_handler", None) is handler:
        with suppress(Exception):
            return {name: pickle.dumps(value) for name, value in handler.process.options.items()}
    return None


class Batch:
    """Watches jobs that were sent together: takes their outcomes, and enforces their limits.

    It moves each attempt from `waiting` to `done` as the child process ends it. The first of
    `waiting` is the one that runs. If the child process dies or is killed, some stay there for the
    caller to pass on, and those without an outcome were never started.
    """

    def __init__(
        self,
        child: ChildProcess,
        waiting: deque[LiveAttempt],
        executor: Executor,
        done: Callable[[list[LiveAttempt]], None],
    ) -> None:
        self._child, self._waiting, self._executor, self._done = child, waiting, executor, done
        # The running job's number. An answer with another is for a job that was handed back.
        self._number = child.take_numbers(len(waiting))
        # The awake time at which that job began, and whether the child process has said so.
        self._began_at, self._has_begun = clock.awake(), False
        # By number, the awake times at which the child process was told of interruptions.
        self._signalled: dict[int, float] = {}
        self._told: set[tuple[int, Reason | None]] = set()

    def run(self) -> None:
        waiting, start_by = self._waiting, self._waiting[0].start_by
        jobs = [(msgspec.structs.astuple(each.claim), each.info) for each in waiting]
        self._child.send(messages.RunJobs(self._number, jobs, start_by and start_by + skipped()))
        poll_at, withdrawn = self._began_at + POLL_INTERVAL, False
        while self._goes_on:
            # Jobs that were claimed ahead are withdrawn together, so any one stands for all.
            if not withdrawn and (withdrawn := waiting[-1].start_by == WITHDRAWN):
                self._child.send(messages.Withdraw())
            if len(waiting) > _MANY:
                time.sleep(_READ_PAUSE)
            now = clock.awake()
            received, ending = self._child.receive(self._next_wait())
            for kind, alike in itertools.groupby(received, type):
                if kind is tuple:  # A `Succeeded`.
                    self._record_successes(alike)
                else:
                    for message in alike:
                        self._hear(message)
            if ending and self._goes_on:
                self._record_death(ending)
            elif now >= poll_at and self._goes_on:
                poll_at = now + POLL_INTERVAL
                if start_by is not None and now > start_by:
                    self._hand_back_rest()
                self._pass_interruptions_on()
                self._enforce_limits()
        child_log.take_without_job(self._child.last_words)
        if waiting:
            self._take_last_success()

    def _next_wait(self) -> float:
        """Seconds to wait for the child process. A long job is not looked at without a reason."""
        attempt, now = self._waiting[0], clock.awake()
        assert attempt.handler.process
        attempt.on_signal = self._child.wake  # Before `interrupted` is read.
        needs_looks = len(self._waiting) > 1 or attempt.handler.process.max_memory is not None
        if needs_looks or attempt.interrupted:
            return POLL_INTERVAL
        # A tenth of its time so far, to notice a death soon even if the socket stays open.
        seconds = min((now - self._began_at) / 10, self._deadline - now, LONGEST_NAP)
        return max(seconds, POLL_INTERVAL)

    @property
    def _deadline(self) -> float:
        return self._began_at + (self._waiting[0].timeout or math.inf) / clock.SECOND

    def _take_last_success(self) -> None:
        """A handler may return between our last look and the kill. It must not run again."""
        for message in self._child.last_words:
            if type(message) is tuple:
                self._record_successes([message])
            elif isinstance(message, messages.Ended) and message.number == self._number:
                succeeded = message.outcome and message.outcome.ending is Ending.SUCCEEDED
                if succeeded:
                    self._record(self._waiting[0], message)

    @property
    def _goes_on(self) -> bool:
        return bool(self._waiting) and not self._child.gone

    def _hear(self, message: messages.Update) -> None:
        if not self._goes_on or isinstance(message, messages.SpanEnded):
            child_log.take_without_job([message])
            return
        attempt = self._waiting[0]
        if isinstance(message, messages.Logged):
            Context().run(self._log_for, attempt, message)
        elif isinstance(message, messages.Printed):
            attempt.log_output(message.lines)
        elif message.number != self._number:
            return
        elif isinstance(message, messages.Blocked):
            attempt.worker.blocked.set(attempt, message.awaited)
        elif isinstance(message, messages.Began):
            self._began_at, self._has_begun = clock.awake(), True
            attempt.started_at = self._executor.now()
        else:
            if message.progress:
                attempt.report(message.progress)
            if isinstance(message, messages.Ended):
                self._record(attempt, message)

    def _log_for(self, attempt: LiveAttempt, message: messages.Logged) -> None:
        """So that `current_job()` in a log handler or filter is the job that logged."""
        current_attempt.set(attempt)
        child_log.emit(message)

    def _record(self, attempt: LiveAttempt, ended: messages.Ended) -> None:
        attempt.seconds = ended.seconds
        if ended.outcome:
            self._child.has_run_a_job = True
            outcome = msgspec.structs.replace(ended.outcome, claim=attempt.claim)
            cut_short = outcome.ending is Ending.TIMED_OUT or (
                attempt.interrupted and outcome.ending is not Ending.SUCCEEDED
            )
            # The handler has stopped, but not what it started, which a retry would run beside. With
            # jobs behind it, the child process may be in one of those already, and must go on.
            if cut_short and len(self._waiting) == 1 and len(self._child.process.family()) > 1:
                self._child.kill()
            if outcome.ending.spends_retry:
                self._executor.refresh_counts(attempt)
            attempt.outcome = outcomes.with_own_backoff(attempt, outcome)
            if outcome.hold:  # Anew, as the child process may not know the task's limit.
                outcomes.add_hold(attempt, outcome.hold.duration)
        self._number += 1
        self._move_on([self._waiting.popleft()])

    def _record_successes(self, answers: Iterable[messages.Succeeded]) -> None:
        waiting, running, succeeded, ended = self._waiting, self._number, Ending.SUCCEEDED, []
        for number, started_at, finished_at, result, seconds in answers:
            if number == running and waiting:
                attempt = waiting.popleft()
                attempt.seconds = seconds
                attempt.outcome = Outcome(attempt.claim, succeeded, started_at, finished_at, result)
                ended.append(attempt)
                running += 1
        if ended:
            self._number, self._child.has_run_a_job = running, True
            self._move_on(ended)

    def _move_on(self, ended: list[LiveAttempt]) -> None:
        self._done(ended)
        if self._waiting:
            self._began_at = clock.awake()
            self._waiting[0].started_at = self._executor.now()

    def _hand_back_rest(self) -> None:
        """Gives up the jobs behind one that has turned out slow.

        The child process answers for one job, and only then checks `start_by` for the next. We saw
        that time pass, then read all that it had sent, and found no answer for the first. So the
        second's check is yet to come, and will fail.
        """
        if rest := [self._waiting.pop() for _ in range(len(self._waiting) - 1)]:
            self._done(rest)

    def _pass_interruptions_on(self) -> None:
        for number, attempt in enumerate(self._waiting, self._number):
            # Again if the reason changes, as when a job that is being paused is cancelled.
            if attempt.interrupted and (told := (number, attempt.reason)) not in self._told:
                self._told.add(told)
                self._signalled.setdefault(number, clock.awake())
                self._child.send(messages.Interrupt(*told))

    def _enforce_limits(self) -> None:
        """Kills the child process if its job is past any limit."""
        if len(self._waiting) > 1:  # Until the rest are handed back, any of them may be running.
            return
        attempt, now = self._waiting[0], self._executor.now()
        assert attempt.handler.process
        most = attempt.handler.process.max_memory
        deadline = self._deadline
        interrupted_at = max(self._signalled.get(self._number, math.inf), self._began_at)
        if clock.awake() > min(deadline, interrupted_at) + KILL_AFTER:
            if deadline <= interrupted_at:
                where = self._child.kill_for_stack()
                self._executor.refresh_counts(attempt)
                attempt.outcome = outcomes.of_timeout(attempt, where, now)
            else:
                self._child.kill()
                attempt.outcome = outcomes.of_interruption(attempt, now)
        elif most is not None and (used := self._child.process.memory(most)) > most:
            self._fail(
                "MemoryError",
                f"Its process used {used / (1 << 20):,.0f} MiB, and was killed, as max_memory is "
                f"{most / (1 << 20):,.0f} MiB.",
            )

    def _record_death(self, ending: str) -> None:
        attempt = self._waiting[0]
        if attempt.interrupted or stop_signal.explains_failure():
            self._child.kill()
            if self._has_begun:
                attempt.outcome = outcomes.of_interruption(attempt, self._executor.now())
        elif self._has_begun:
            self._fail("ProcessDied", f"The job's process {ending}.")
        elif self._child.has_run_a_job:
            self._child.kill()
        else:  # Were its jobs handed back, child process after child process might die so.
            message = f"A child process {ending} before its first job."
            raise messages.CannotLoad(message, self._child.kill_for_stack())

    def _fail(self, kind: str, message: str) -> None:
        attempt, error = self._waiting[0], ErrorInfo(kind, message, self._child.kill_for_stack())
        self._executor.refresh_counts(attempt)
        attempt.outcome = outcomes.of_kill(attempt, error, self._executor.now())
