"""The parent's side of one child: starts it, has it load tasks, and ends it."""

import errno
import pickle
import socket
from contextlib import closing, suppress
from typing import Any

from litequeue.model import clock, text
from litequeue.model.errors import DatabaseUnavailable
from litequeue.system.child_process import ChildProcess
from litequeue.worker.registry import Handler
from litequeue.worker.running.attempt import LiveAttempt
from litequeue.worker.running.processes import child_log, messages
from litequeue.worker.running.processes.message_socket import MessageSocket
from litequeue.worker.running.processes.messages import CannotLoad, NotNow
from litequeue.worker.running.stop_signal import stop_signal

#: Seconds between signalling a job and killing its process.
KILL_AFTER = 2.0
#: Seconds between looks at the child, its memory, and whether its job was interrupted.
POLL_INTERVAL = 0.02
_ENTRY = "litequeue.api.process.child_main:main"
_SHORTAGES = errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE


class Child:
    """One thread uses it. Once it is `gone`, so is everything that it started."""

    def __init__(self, hello: messages.Hello) -> None:
        try:
            self.process = ChildProcess(_ENTRY)
        except OSError as error:
            kind = NotNow if error.errno in _SHORTAGES else CannotLoad
            raise kind(f"A child process could not be started: {error}.") from error
        self._socket = MessageSocket(self.process.socket, blocking=False)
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
        return most is None or not self.has_run_a_job or self.process.memory() <= most / 2

    def load(self, attempt: LiveAttempt, hooks: messages.Hooks, timeout: float) -> None:
        """Raises `CannotLoad` or `NotNow`. If the attempt is interrupted, the child is killed."""
        name, handler = attempt.claim.lane.task, attempt.handler
        if self._loaded.get(name) == hooks:
            return
        assert handler.process
        origin, give_up_at = handler.process.origin, clock.awake() + timeout
        order = name, origin, handler.retries, handler.timeout, _options(handler), hooks
        self.send(messages.Load(*order, child_log.levels()))
        start = f"A child process could not import task {handler.name!r}"
        while not attempt.interrupted:
            received, ending = self.receive()
            child_log.emit_without_job(received)
            for error in (each.error for each in received if isinstance(each, messages.Loaded)):
                if error is None:
                    self._loaded[name] = hooks
                    return
                if error.type == DatabaseUnavailable.__name__:
                    raise NotNow(f"A child process could not open the database: {error.message}")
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

    def receive(self) -> tuple[list[Any], str | None]:
        """All that the child has said, and how it ended if it has."""
        if received := self._socket.receive(POLL_INTERVAL):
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
        """Lets an idle child exit as any program does, and then kills whatever is left."""
        if not self.gone:
            with suppress(OSError):
                self.process.socket.shutdown(socket.SHUT_WR)
            give_up_at = clock.awake() + KILL_AFTER / 2
            while not self._socket.ended and clock.awake() < give_up_at:
                child_log.emit_without_job(self._socket.receive(POLL_INTERVAL))
            self.process.ending(wait=max(give_up_at - clock.awake(), 0))
            self.kill()


def _options(handler: Handler) -> dict[str, bytes] | None:
    """The options for a child to declare the task with, if its name finds its function."""
    assert handler.process
    found = handler.process.origin.look_up()
    if found is handler.function or getattr(found, "_handler", None) is handler:
        with suppress(Exception):
            return {name: pickle.dumps(value) for name, value in handler.process.options.items()}
    return None
