"""A started worker: the thread that drives the dispatcher and its chores, and how it stops."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from litequeue.model import clock
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.model.text import printable
from litequeue.store import workers
from litequeue.store.database import Database
from litequeue.worker import ahead, exiting, liveness, outbox
from litequeue.worker.current import current
from litequeue.worker.dispatcher import Dispatcher
from litequeue.worker.janitor import Janitor
from litequeue.worker.liveness import Liveness
from litequeue.worker.pool import Pool
from litequeue.worker.registry import Registry
from litequeue.worker.report import log
from litequeue.worker.scheduler import Scheduler

# Seconds that one write waits for the database. Then the loop reports, and tries again.
_PATIENCE = 0.5
# After a hint the loop polls this often, and then half as often each time, down to `INTERVAL`.
_EAGER = 0.001
# Seconds without a finished step after which the loop counts as stuck.
_STUCK = 10.0


@dataclass(slots=True, eq=False)
class _IdleWaiter:
    #: Whether it also waits for due jobs that a limit holds back.
    draining: bool
    idle: bool = False
    answered: threading.Event = field(default_factory=threading.Event)


class Worker:
    """Runs from construction until `stop`, and then lingers until its last handler returns."""

    def __init__(
        self, db: Database, registry: Registry, threads: int, queues: tuple[str, ...] | None
    ) -> None:
        self._db, self._threads = db, threads
        self._dispatcher = dispatcher = Dispatcher(db, registry, threads, queues)
        self._wake = threading.Event()
        self._pool = Pool(dispatcher.runner, self._wake.set)
        self._liveness = Liveness(db, dispatcher.id, dispatcher.events)
        self._scheduler = Scheduler(db, registry)
        self._janitor = Janitor(db, registry)
        self._waiters: deque[_IdleWaiter] = deque()
        self._draining = self._stopping = self._interrupting = self._abandoning = False
        #: Whether a `stop` has run out of time.
        self.given_up = False
        self._poll, self._rest_until, self._withdraw_at = _EAGER, 0.0, float("inf")
        self._stepped_at = clock.awake()
        self._errors: dict[str, str] = {}
        self._begun, self._abandoned, self._ended = (threading.Event() for _ in range(3))
        self._presence = db.attend(dispatcher.id)
        self._listener = threading.Thread(target=self._listen, name="litequeue-hints", daemon=True)
        self._thread = threading.Thread(target=self._serve, name="litequeue", daemon=True)
        db.listeners.add(self._hint)
        exiting.add(self._abandon)
        self._listener.start()
        self._thread.start()

    def wait_until_begun(self) -> None:
        self._begun.wait(2)

    @property
    def started(self) -> bool:
        return not self._stopping

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    @property
    def error(self) -> str | None:
        if clock.awake() - self._stepped_at > _STUCK:
            return f"The worker's loop has made no progress for over {_STUCK:g} s."
        return next(iter(self._errors.copy().values()), None) or self._db.trouble

    def _hint(self) -> None:
        self._poll = _EAGER
        if self._dispatcher.free > 0:  # Or it can wait for the next poll.
            self._wake.set()

    def _listen(self) -> None:
        while self._presence.wait():
            self._hint()

    def _serve(self) -> None:
        dispatcher = self._dispatcher
        while True:
            self._wake.clear()
            worked = self._guard("step", self._step)
            self._stepped_at = clock.awake()
            self._begun.set()
            if self._abandoning and dispatcher.settled:
                self._abandoned.set()
            if self._stopping and not (
                dispatcher.busy or dispatcher.detached or dispatcher.outbox.pending
            ):
                break
            if worked:
                self._wake.wait(self._pause())
            else:
                time.sleep(0.05)
        self._end()

    def _guard(self, name: str, chore: Callable[[], object]) -> bool:
        """Runs one of the loop's duties. No failure ends the loop, and each is logged once."""
        try:
            chore()
        except Exception as error:
            message = printable(str(error) or repr(error))
            if message not in self._errors.values():
                ours = isinstance(error, LiteQueueError)
                log.error("The worker will keep trying: %s", message, exc_info=not ours)
            self._errors[name] = message
            return False
        if self._errors.pop(name, None) and not self._errors:
            log.info("The worker has recovered.")
        return True

    def _step(self) -> None:
        dispatcher = self._dispatcher
        self._collect()
        if not self._stopping:
            if self._liveness.due:
                self._guard("liveness", lambda: self._liveness.check(_PATIENCE))
            if not self._draining:
                revision = dispatcher.agenda.schedules_revision
                self._guard("schedules", lambda: self._scheduler.fire(revision, _PATIENCE))
        if dispatcher.outbox.stuck_due:
            self._guard("outcomes", lambda: dispatcher.outbox.write_stuck(_PATIENCE))
        if dispatcher.needs_turn(self._claiming):
            self._turn()
        if self._janitor.due and not self._stopping:
            began = clock.awake()
            self._guard("janitor", lambda: self._janitor.tidy(_PATIENCE))
            if self._janitor.more:
                self._rest_after(began)
        if self._waiters:
            self._answer_waiters()

    @property
    def _claiming(self) -> bool:
        return self._db.present and not (self._stopping or self._dispatcher.events.backlogged)

    def _collect(self) -> None:
        dispatcher, pool = self._dispatcher, self._pool
        if self._stopping or clock.awake() >= self._withdraw_at:
            self._withdraw_at = float("inf")
            dispatcher.collect(pool.withdraw())
        dispatcher.collect(pool.finished())
        dispatcher.enforce_timeouts()
        if self._interrupting:
            self._interrupt()
        if self._abandoning:
            dispatcher.abandon()
        self._resize()

    def _resize(self) -> None:
        spares = min(len(self._dispatcher.detached), self._threads)
        wanted = len(self._dispatcher.busy) + len(self._dispatcher.detached)
        most = self._threads + spares
        self._pool.resize(0 if self._stopping else min(wanted, most), most)

    def _turn(self) -> None:
        dispatcher = self._dispatcher
        if (rest := self._rest_until - clock.awake()) > 0.0001:
            time.sleep(rest)
            dispatcher.collect(self._pool.finished())
        self._liveness.expect_change()
        began = clock.awake()
        runs = dispatcher.turn(self._claiming, _PATIENCE)
        self._rest_after(began)
        try:
            if self._stopping:
                dispatcher.collect(runs)  # Told to stop during the turn: hand them back.
            elif runs:
                self._pool.submit(runs)
                self._withdraw_at = runs[-1].start_by or float("inf")
                self._resize()
        finally:
            dispatcher.report()

    def _rest_after(self, began: float) -> None:
        # SQLite's lock is not fair: without a gap, back-to-back writes shut other processes out.
        if self._db.single_writer:
            now = clock.awake()
            self._rest_until = now + min((now - began) / 5, 0.005)

    def _pause(self) -> float:
        """How long the loop may sleep. It is capped, as a sleeping laptop's clock moves on."""
        dispatcher = self._dispatcher
        if dispatcher.outbox or dispatcher.more or (self._janitor.more and not self._stopping):
            return max(self._rest_until - clock.awake(), 0)
        pause, self._poll = self._poll, min(self._poll * 2, liveness.INTERVAL)
        if dispatcher.free <= 0:
            pause = ahead.PATIENCE
        if dispatcher.busy:
            quick = any(run.quick for run in dispatcher.busy)
            pause = min(pause, ahead.PATIENCE if quick else outbox.THROTTLE)
        times = [dispatcher.next_at()]
        if not (self._stopping or self._draining or "schedules" in self._errors):
            times.append(self._scheduler.next_at(dispatcher.agenda.schedules_revision))
        if upcoming := [time for time in times if time is not None]:
            pause = min(pause, max((min(upcoming) - self._db.now()) / clock.SECOND, 0.0002))
        return pause

    def _answer_waiters(self) -> None:
        waiters = list(self._waiters)
        if self._stopping or not any(map(self._looks_idle, waiters)):
            return
        # Only a look that began after a waiter asked can answer it.
        self._liveness.check(_PATIENCE)
        self._dispatcher.look_again()
        self._turn()
        for waiter in filter(self._looks_idle, waiters):
            waiter.idle = True
            waiter.answered.set()

    def _looks_idle(self, waiter: _IdleWaiter) -> bool:
        dispatcher = self._dispatcher
        if waiter.idle or not dispatcher.settled or not self._claiming or self._liveness.undecided:
            return False
        if waiter.draining:
            return not dispatcher.limited
        slot = self._scheduler.next_at(dispatcher.agenda.schedules_revision)
        return slot is None or slot > self._db.now() or "schedules" in self._errors

    def _end(self) -> None:
        dispatcher = self._dispatcher
        try:
            self._db.listeners.discard(self._hint)
            with suppress(LiteQueueError):  # Then another worker's janitor does it.
                self._db.write(lambda tx: workers.leave(tx, dispatcher.id), patience=_PATIENCE)
        finally:
            self._presence.stop_waiting()
            self._listener.join()
            self._presence.close()
            self._pool.close()
            dispatcher.runner.close()
            dispatcher.events.close()
            self._db.close_if_unwanted()
            exiting.discard(self._abandon)
            self._ended.set()
            self._abandoned.set()
            for waiter in list(self._waiters):
                waiter.answered.set()

    def _interrupt(self) -> None:
        for run in self._dispatcher.busy.copy() | self._dispatcher.detached.copy():
            run.signal()

    def _called_from_inside(self) -> bool:
        own_threads = (self._thread, self._dispatcher.events.thread)
        return self._in_handler() or threading.current_thread() in own_threads

    def _in_handler(self) -> bool:
        running = current.get()
        return running is not None and running[1] is self._dispatcher.runner

    def wait_idle(self, timeout: float | None, *, draining: bool = False) -> bool:
        """Once told to stop, a worker is idle when it has ended."""
        if self._in_handler():
            raise InvalidValue("wait_idle() in a handler would wait for itself. Call it outside.")
        if self._stopping:
            return self._ended.wait(timeout)
        waiter = _IdleWaiter(draining)
        self._waiters.append(waiter)
        try:
            self._wake.set()
            if not self.ended:
                waiter.answered.wait(timeout)
            return waiter.idle
        finally:
            self._waiters.remove(waiter)

    def stop(self, *, drain: bool = False, interrupt: bool = False, timeout: float | None) -> bool:
        deadline = None if timeout is None else clock.awake() + timeout

        def left() -> float | None:
            return deadline and max(deadline - clock.awake(), 0)

        inside, drained = self._called_from_inside(), True
        try:
            if drain and not (inside or self._stopping):
                self._draining = True
                drained = self.wait_idle(timeout, draining=True)
        finally:
            self._ask_to_stop(interrupt)
        if inside:
            return False
        if not self._ended.wait(left()):
            running = self._dispatcher.busy or self._dispatcher.detached
            self.given_up = True
            self._ask_to_stop(interrupt=True)
            # With nothing running, only our own tidying is left, which no caller means to cut.
            if running or not self._ended.wait(2 * _PATIENCE):
                return False
        self._thread.join()
        if events := self._dispatcher.events.thread:
            events.join(left())
        return drained

    def _ask_to_stop(self, interrupt: bool) -> None:
        self._stopping = True
        if interrupt:
            self._interrupting = True
            self._interrupt()
        self._wake.set()

    def _abandon(self) -> None:
        """Stops because the process is ending, and records what still runs as interrupted."""
        self._ask_to_stop(interrupt=True)
        if not self._ended.wait(0.2):
            self._abandoning = True
            self._wake.set()
            self._abandoned.wait(2)
