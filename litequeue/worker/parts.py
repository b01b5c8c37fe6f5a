"""Puts a worker together. A started worker and `run_due` differ only in what they pass here."""

import os
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from litequeue.model.errors import LiteQueueError
from litequeue.store import workers
from litequeue.store.engine.database import Database
from litequeue.store.workers import Profile
from litequeue.worker.chores.chore import Chore
from litequeue.worker.chores.heartbeat import Heartbeat, frozen_after
from litequeue.worker.chores.idle import IdleCheck
from litequeue.worker.chores.liveness import Liveness
from litequeue.worker.chores.lock_keeper import LockKeeper
from litequeue.worker.chores.overdue import Overdue
from litequeue.worker.chores.scheduler import Scheduler
from litequeue.worker.dispatch.dispatcher import Dispatcher
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.dispatch.outbox import Outbox
from litequeue.worker.dispatch.rest import Rest
from litequeue.worker.failures import Failures
from litequeue.worker.phase import Control, Phase
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events
from litequeue.worker.running.blocked import StandIns
from litequeue.worker.running.executor import Executor
from litequeue.worker.running.runner import Runners

#: Seconds that one write of a started worker waits for the database, before it is reported.
WRITE_TIMEOUT = 0.5


@dataclass(frozen=True, slots=True)
class Setup:
    #: Makes the runners, from the executor and the function by which they wake the loop.
    runners: Callable[[Executor, Callable[[], None]], Runners]
    lock_keeper: type[LockKeeper]
    events: Events
    failures: Failures
    queues: tuple[str, ...] | None
    #: Seconds that one write waits for the database. None is as long as any call does.
    patience: float | None
    #: False if the worker cannot beat while it runs a job, so that it never counts as frozen.
    beats: bool
    fair: bool = False


class WorkerParts:
    """Holds the worker's lock from construction until `close`."""

    def __init__(self, db: Database, registry: Registry, setup: Setup) -> None:
        self._db, self._events = db, setup.events
        self.id = worker = secrets.randbits(52) + 1
        self.control, self.rest = Control(), Rest(db)
        self._executor = Executor(db, registry, worker)
        self._runners = setup.runners(self._executor, lambda: self.in_flight.wake())
        self._log_buffer = self._executor.log_buffer
        self._outbox = Outbox(
            db, setup.events, self._executor.progressed, self._log_buffer, setup.patience
        )
        self.in_flight = InFlight(db, self._runners, self._outbox, self.control)
        self._overdue = Overdue(db, self.in_flight)
        processes, coroutines = self._runners.processes, self._runners.coroutines
        profile = Profile(
            socket.gethostname(),
            os.getpid(),
            self._runners.threads.slots,
            db.now(),
            registry.namespace,
            setup.queues,
            fair=setup.fair,
            frozen_after=frozen_after(registry.stall_timeout) if setup.beats else None,
            processes=processes.slots if processes else 0,
            coroutines=coroutines.slots if coroutines else 0,
        )
        self._heartbeat = Heartbeat(
            db,
            registry,
            worker,
            profile,
            self.in_flight,
            self._outbox,
            setup.failures,
            registry.stall_timeout if setup.beats else None,
            setup.patience,
        )
        self.dispatcher = Dispatcher(
            db,
            registry,
            self._heartbeat,
            self.in_flight,
            self._outbox,
            setup.events,
            self.control,
            self.rest,
            setup.patience,
        )
        self._stand_ins = StandIns(
            self._executor.blocked, self._runners, self.in_flight.wake, self.dispatcher.look_again
        )
        self._liveness = Liveness(db, worker, setup.events, self.dispatcher, setup.patience)
        self._scheduler = Scheduler(db, registry, self.dispatcher, setup.patience)
        self.idle = IdleCheck(self.dispatcher, self._liveness, self._scheduler, setup.failures)
        self._lock_keeper = setup.lock_keeper(db, worker, self.dispatcher)
        db.listeners.add(self.dispatcher.hint)

    def chores(self, *more: tuple[Chore, Phase]) -> Sequence[tuple[Chore, Phase]]:
        """In the order of a round, each with the last phase in which it runs."""
        always = Phase.ABANDONING
        return [
            (self._heartbeat, always),
            (self.in_flight, always),
            (self._overdue, always),
            (self._stand_ins, always),
            (self._liveness, Phase.DRAINING),
            (self._scheduler, Phase.RUNNING),
            (self._outbox, always),
            (self._log_buffer, always),
            (self._lock_keeper, always),
            (self.dispatcher, always),
            *((runner, always) for runner in self._runners.all),
            (self._executor.event_loop, always),
            *more,
            (self.idle, Phase.DRAINING),
        ]

    @property
    def finished(self) -> bool:
        """Whether it was told to stop, and has nothing left to run or to write."""
        return self.control.stopping and not (self.in_flight or self._outbox.pending)

    def close(self) -> None:
        try:
            self._db.listeners.discard(self.dispatcher.hint)
            with suppress(LiteQueueError):  # Then another worker's janitor does it.
                self._db.write(lambda tx: workers.leave(tx, self.id), patience=WRITE_TIMEOUT)
        finally:
            for runner in self._runners.all:
                runner.close()
            self._lock_keeper.close()
            self._executor.close()
            self._events.close()
