"""Who is alive: holds this worker's lock, and takes jobs back from workers that lack theirs."""

import threading

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable, LiteQueueError, UnusableDatabase
from litequeue.store import finish, job_rows, workers
from litequeue.store.engine.database import Database, real_now_ns
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.finish import Recorded
from litequeue.store.workers import Pulse
from litequeue.worker import test_signals
from litequeue.worker.chore import NEVER, HelperThread
from litequeue.worker.dispatch.dispatcher import Dispatcher, View
from litequeue.worker.reporting.events import Events

#: Seconds between checks of the other workers.
INTERVAL = 0.25


class LockKeeper:
    """Holds the lock that proves a worker alive, and wins it back if it is lost.

    It looks at the lock before each turn, and starts no thread. This is for `run_due`.
    """

    def __init__(self, db: Database, worker: int, dispatcher: Dispatcher) -> None:
        self._db, self._worker, self._dispatcher = db, worker, dispatcher
        self._lock = db.take_worker_lock(worker)
        self._has_lock = True

    def next_at(self) -> float:
        return self._dispatcher.next_at()

    def run(self) -> None:
        if not self._db.living([self._worker]):
            self.close()
            try:
                self._lock, self._has_lock = self._db.take_worker_lock(self._worker), True
            except DatabaseUnavailable:
                self._dispatcher.write_last_outcomes()
                raise

    def close(self) -> None:
        if self._has_lock:
            self._has_lock = False
            self._lock.close()


class ListeningLockKeeper(LockKeeper):
    """Has a thread wait on the lock, which brings hints, and wins the lock back at once."""

    def __init__(self, db: Database, worker: int, dispatcher: Dispatcher) -> None:
        super().__init__(db, worker, dispatcher)
        self._thread = HelperThread("litequeue-hints", self._listen)
        self._closing = threading.Event()
        dispatcher.watch = self._watch

    def next_at(self) -> float:
        return self._thread.next_at()

    def run(self) -> None:
        self._thread.run()

    def _listen(self) -> None:
        while self._lock.wait():
            self._dispatcher.hint()
            # Further hints would change nothing meanwhile, and merely to hear them takes time.
            if (seconds := self._dispatcher.crowd.stands_back_until - clock.awake()) > 0:
                self._closing.wait(min(seconds, INTERVAL))

    def _watch(self) -> bool:
        """Returns whether a hint is sure to follow any commit that cannot be seen by now."""
        # No hint comes when a test moves a fake clock.
        is_real = abs(self._db.now() - real_now_ns() // 1000) < clock.SECOND
        if not (is_real and self._thread.is_alive and self._lock.watch()):
            return False
        try:
            # A commit is seen only after its sync, so one may have been written before the watch
            # began, and be hidden still. Its writer would then have the write lock.
            self._db.write(lambda tx: None, Access.SHARED, patience=0)
        except LiteQueueError:
            return False
        return True

    def close(self) -> None:
        self._closing.set()
        self._lock.stop_waiting()
        self._thread.join()
        super().close()


class Liveness:
    """Watches the other workers that hold jobs, and takes those jobs back from the dead.

    A frozen worker may thaw and go on, so it loses its jobs only if it has a `stall_timeout`. Time
    counts against a worker only while this one is awake and the database takes writes.
    """

    def __init__(
        self,
        db: Database,
        own_id: int,
        events: Events,
        dispatcher: Dispatcher,
        patience: float | None,
    ) -> None:
        self._db, self._own_id, self._events = db, own_id, events
        self._dispatcher, self._patience = dispatcher, patience
        self._checked_at = -INTERVAL
        # Each counts seconds, for the other workers that hold jobs. Since we first saw this beat:
        self._silent: dict[Pulse, float] = {}
        # Since we first wrote while its next beat was overdue, which shows that it could have too:
        self._stalled: dict[Pulse, float] = {}
        # Since we first found its lock free:
        self._lockless: dict[int, float] = {}
        # The dispatcher's view at the last check that went through.
        self._checked_view: View | None = None

    def next_at(self) -> float:
        # If no other worker held a job, one can have claimed since only in a commit. Where the
        # version shows every commit, that has made us take a turn, and so have a new view.
        unchanged = self._checked_view is self._dispatcher.view
        if unchanged and self._db.version_sees_every_commit and not self._silent:
            return NEVER
        return self._checked_at + INTERVAL

    @property
    def undecided(self) -> bool:
        """Whether a worker has lost its lock, and still has time to win it back."""
        return bool(self._lockless)

    def run(self) -> None:
        now, patience = clock.awake(), self._patience
        # A long gap means that we were frozen too, which says nothing about the others.
        passed, self._checked_at = min(now - self._checked_at, 2 * INTERVAL), now
        self._checked_view = None
        # Put back only at the end, so that any trouble with the database restarts every count.
        silent, stalled, lockless = self._silent, self._stalled, self._lockless
        self._silent, self._stalled, self._lockless = {}, {}, {}
        pulses = [p for p in self._db.read(workers.pulses, patience) if p.worker != self._own_id]
        living = self._db.living([pulse.worker for pulse in pulses]) if pulses else set()
        silent = {pulse: silent.get(pulse, -passed) + passed for pulse in pulses}
        stalled = {pulse: stalled[pulse] + passed for pulse in pulses if pulse in stalled}
        lockless = {
            pulse.worker: lockless.get(pulse.worker, -passed) + passed
            for pulse in pulses
            if pulse.worker not in living
        }
        for pulse in pulses:
            limit = (pulse.stall_timeout or float("inf")) / clock.SECOND
            if pulse.worker in lockless and lockless[pulse.worker] >= self._db.grace(pulse.worker):
                reason = "Its worker's process ended while it ran."
                self._recover(pulse, reason, ended=True)
                del lockless[pulse.worker]
            elif stalled.get(pulse, 0) > limit:
                self._recover(pulse, f"Its worker gave no sign of life for {limit:g} s.")
            elif silent[pulse] > limit / 3:
                # A beat is overdue. If we cannot write either, that is no fault of the worker's.
                self._db.write(lambda tx: None, patience=patience)
                # Nor is the time that we waited for the write lock, as it may have waited too.
                self._checked_at = clock.awake()
                stalled.setdefault(pulse, 0.0)
        self._silent, self._stalled, self._lockless = silent, stalled, lockless
        self._checked_view = self._dispatcher.view

    def _recover(self, pulse: Pulse, reason: str, *, ended: bool = False) -> None:
        patience = self._patience

        def take_back(tx: Transaction, only: int | None) -> list[Recorded]:
            # We saw the lock missing. While this write waited, its worker may have won it back and
            # claimed more.
            if ended and self._db.has_returned(tx, pulse.worker):
                return []
            # We do not beat until all the jobs are back, and there may be thousands.
            workers.show_life(tx, self._own_id)
            return finish.recover(tx, pulse, reason, only, frozen=not ended)

        def recover(only: int | None = None) -> int:
            return self._events.commit(self._db, lambda tx: take_back(tx, only), patience)

        test_signals.recovering.send(pulse.worker)
        try:
            job_rows.write_all(self._db, recover)
        except UnusableDatabase:
            # One bad row must not keep its neighbours waiting.
            for job_id, _ in self._db.read(lambda tx: workers.holdings(tx, pulse.worker), patience):
                try:
                    recover(job_id)
                except UnusableDatabase:
                    self._db.write(
                        lambda tx: workers.show_life(tx, self._own_id), patience=patience
                    )
            recover()  # Whatever is left, to raise its error.
