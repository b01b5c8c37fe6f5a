"""Keeps a worker's row in the register, and shows the others that it is not frozen."""

from dataclasses import replace

from litequeue.model import clock
from litequeue.store import tasks, workers
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.workers import Profile, Report
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.dispatch.outbox import Outbox
from litequeue.worker.loop import Failures
from litequeue.worker.pools import Pool
from litequeue.worker.registry import Registry

#: `Liveness` starts counting after a third of `stall_timeout`, so a beat may be a fifth of it late.
BEATS_PER_STALL_TIMEOUT = 8
#: A worker that has had work for this long without a beat is reported as frozen.
FROZEN_AFTER = 60 * clock.SECOND


def frozen_after(stall_timeout: int | None) -> int:
    return min(stall_timeout or FROZEN_AFTER, FROZEN_AFTER)


class Heartbeat:
    """It has a transaction of its own, so no other chore's failure keeps it from beating."""

    def __init__(
        self,
        db: Database,
        registry: Registry,
        worker: int,
        profile: Profile,
        in_flight: InFlight,
        outbox: Outbox,
        failures: Failures,
        stall_timeout: int | None,
        patience: float | None,
    ) -> None:
        self._db, self._registry, self._patience = db, registry, patience
        self._in_flight, self._outbox, self._failures = in_flight, outbox, failures
        self._stall_timeout = stall_timeout
        self._interval = (profile.frozen_after or NEVER) / clock.SECOND / BEATS_PER_STALL_TIMEOUT
        self.worker = worker
        #: What the register says that this worker serves.
        self.profile = profile
        #: Until it is, the worker claims nothing: without a row, it could freeze unnoticed.
        self.registered = False
        self._reported = Report()
        self._next_beat = NOW
        self._revision = 0

    def register_again(self) -> None:
        self.registered = False

    def _has_new_tasks(self) -> bool:
        registry, profile = self._registry, self.profile
        # A schedule is declared a moment after its task.
        declared = len(registry.schedules) != len(profile.schedules)
        replaced = registry.revision != self._revision
        return declared or replaced or len(registry.handlers) != len(profile.tasks)

    def _with_new_tasks(self, profile: Profile) -> Profile:
        handlers, pools = self._registry.handlers.copy(), self._in_flight.pools

        def tasks_of(pool: Pool | None) -> frozenset[str]:
            return frozenset(name for name, each in handlers.items() if pools.of(each) is pool)

        return replace(
            profile,
            tasks=frozenset(handlers),
            retentions={name: each.retention for name, each in handlers.items()},
            limit_of={name: each.limit for name, each in handlers.items() if each.limit != name},
            caps=self._registry.caps(),
            schedules=frozenset(self._registry.schedules.copy()),
            process_tasks=tasks_of(pools.processes),
            coroutine_tasks=tasks_of(pools.coroutines),
        )

    def _report(self) -> Report:
        stuck = [each.claim.id for pool in self._in_flight.pools.all for each in pool.stuck]
        stopping = self._reported.stopping or self._in_flight.holds_up_a_stop
        problem = self._failures.first(besides=self)
        load_errors, unmet = self._registry.load_errors, self._in_flight.conditions.unmet
        return Report(tuple(sorted(stuck)), problem, stopping, load_errors, unmet)

    def next_at(self) -> float:
        # While writes are failing, a beat is also how we learn that they work again.
        if not self.registered or self._has_new_tasks() or self._db.write_error:
            return NOW
        if self._report() != self._reported:
            return NOW
        return self._beat_at()

    @property
    def overdue(self) -> bool:
        return self._beat_at() <= clock.awake()

    def _beat_at(self) -> float:
        # An idle worker writes nothing. But one that became idle with a beat overdue may have
        # been frozen, and marked so by whoever took its jobs. That beat takes the mark away.
        busy = self._in_flight or self._outbox.pending or self._outbox.written_at >= self._next_beat
        return self._next_beat if busy else NEVER

    def run(self) -> None:
        profile, report, revision = self.profile, self._report(), self._registry.revision
        if self._has_new_tasks():
            profile = self._with_new_tasks(profile)
        outlines = {} if profile is self.profile else self._registry.outlines()

        def beat(tx: Transaction) -> None:
            workers.beat(tx, self.worker, profile, self._stall_timeout, report)
            if profile is not self.profile:
                tasks.declare(tx, profile, outlines)

        self._db.write(beat, Access.UNSYNCED, self._patience)
        self.profile, self._reported, self.registered = profile, report, True
        self._revision = revision
        self._next_beat = clock.awake() + self._interval
