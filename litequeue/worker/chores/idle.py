"""Answers those who wait until a worker has nothing left to do."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from litequeue.model import clock
from litequeue.system.signals import InterruptibleEvent
from litequeue.worker import test_signals
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.chores.liveness import Liveness
from litequeue.worker.chores.scheduler import Scheduler
from litequeue.worker.dispatch.conditions import Conditions, moment
from litequeue.worker.dispatch.dispatcher import Dispatcher
from litequeue.worker.loop import Failures


@dataclass(slots=True, eq=False)
class IdleWaiter:
    #: Whether it also waits for due jobs that a limit holds back.
    draining: bool
    idle: bool = False
    asked: int = field(default_factory=moment)
    answered: threading.Event = field(default_factory=InterruptibleEvent)


class IdleCheck:
    def __init__(
        self,
        dispatcher: Dispatcher,
        liveness: Liveness,
        scheduler: Scheduler,
        conditions: Conditions,
        failures: Failures,
    ) -> None:
        self._dispatcher, self._liveness, self._scheduler = dispatcher, liveness, scheduler
        self._conditions, self._failures = conditions, failures
        self._waiters: deque[IdleWaiter] = deque()

    @contextmanager
    def asking(self, *, draining: bool) -> Iterator[IdleWaiter]:
        """Any thread may call it, and then wakes the loop."""
        waiter = IdleWaiter(draining)
        self._waiters.append(waiter)
        try:
            yield waiter
        finally:
            self._waiters.remove(waiter)

    def dismiss_waiters(self) -> None:
        for waiter in self._waiters.copy():
            waiter.answered.set()

    def next_at(self) -> float:
        return NOW if self._waiters and any(map(self._looks_idle, self._waiters.copy())) else NEVER

    def run(self) -> None:
        # A caller may enqueue and then ask, before any hint of that job has reached us. So only a
        # look that begins after its question can answer it.
        waiters = self._waiters.copy()
        test_signals.checking_idle.send()
        self._liveness.run()
        self._dispatcher.look_again()
        self._dispatcher.run()
        for waiter in waiters:
            self._conditions.ask_again(waiter.asked)
        for waiter in filter(self._looks_idle, waiters):
            waiter.idle = True
            waiter.answered.set()

    def _looks_idle(self, waiter: IdleWaiter) -> bool:
        if waiter.idle or not self._dispatcher.found_nothing or self._liveness.undecided:
            return False
        if self._conditions.undecided:
            return False
        if waiter.draining:
            return not self._dispatcher.view.picked.limited
        # Schedules that cannot be fired must not keep a caller waiting for ever.
        failing = self._scheduler in self._failures.retry_at
        return failing or self._scheduler.next_at() > clock.awake()
