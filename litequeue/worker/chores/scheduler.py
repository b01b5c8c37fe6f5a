"""Fires the slots of the schedules that this process may fire."""

import heapq

from litequeue.model import clock
from litequeue.model.durations import format_duration
from litequeue.model.errors import LiteQueueError
from litequeue.model.schedules import schedule
from litequeue.model.schedules.schedule import Plan, Schedule
from litequeue.model.text import count, printable
from litequeue.store import schedules
from litequeue.store.engine.database import Database
from litequeue.store.schedules import Fired, Stored
from litequeue.system import machine
from litequeue.worker.chore import NEVER, NOW, awake_time
from litequeue.worker.dispatch.dispatcher import Dispatcher
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.log import log

# One transaction takes at most so many schedules, and as many as can be planned in these seconds.
# Their runs can then start without waiting for all the others that are due.
_CHUNK, _PLANNING_SECONDS = 100, 0.02

_Key = tuple[str, str]


class Scheduler:
    """Keeps the schedules in a heap by their next slot, so that waiting for it costs nothing.

    Unless it `fires`, it only stores those that the code declares, so that `status` can list them.
    """

    def __init__(
        self,
        db: Database,
        registry: Registry,
        dispatcher: Dispatcher,
        patience: float | None,
        fires: bool,
    ) -> None:
        self._db, self._registry, self._fires = db, registry, fires
        self._dispatcher, self._patience = dispatcher, patience
        self._stored: dict[_Key, Stored] = {}
        self._heap: list[tuple[int, _Key]] = []
        # The schedules that the code declared at this revision of the registry, and those of them
        # that are still to be stored.
        self._declared: dict[_Key, Schedule] = {}
        self._registry_revision = 0
        self._unstored: list[Schedule] = []
        # The revision, and the number of tasks, at the last load. With another number of tasks
        # other schedules may be ours, so all are read again. None asks for that too.
        self._revision = 0
        self._tasks: int | None = None
        # A clock that is far behind this time has been set back.
        self._reached = 0

    def next_at(self) -> float:
        if self._outdated() or self._unstored or self._code_has_changed():
            return NOW
        if not self._stored:
            return NEVER
        now = self._db.now()
        if self._clock_was_set_back(now):
            return NOW
        return awake_time(self._heap[0][0], now) if self._heap else NEVER

    @property
    def _latest_revision(self) -> int:
        return self._dispatcher.view.upcoming.schedules_revision

    def _code_has_changed(self) -> bool:
        replaced = self._registry.revision != self._registry_revision
        return replaced or len(self._registry.schedules) != len(self._declared)

    def _outdated(self) -> bool:
        if not self._fires:
            return False
        return self._latest_revision > self._revision or self._tasks != len(self._registry.handlers)

    def _clock_was_set_back(self, now: int) -> bool:
        return self._reached - now >= schedule.MAX_CLOCK_WAIT

    def run(self) -> None:
        """Does one chunk of work."""
        if self._code_has_changed():
            self._read_registry()
        if self._unstored:
            self._declare()
            if self._unstored:
                return
        if self._outdated():
            self._load()
        now = self._db.now()
        if self._clock_was_set_back(now):
            self._rebuild(now)
        if self._heap and self._heap[0][0] <= now:
            self._fire_due(now)

    def _read_registry(self) -> None:
        self._registry_revision = self._registry.revision  # First, so that no change is missed.
        before, self._declared = self._declared, self._registry.schedules.copy()
        self._unstored += [
            each for key, each in self._declared.items() if before.get(key) is not each
        ]
        self._tasks = None

    def _declare(self) -> None:
        chunk = self._unstored[:_CHUNK]
        self._db.write(lambda tx: schedules.save(tx, *chunk), patience=self._patience)
        del self._unstored[:_CHUNK]
        self._tasks = None

    def _load(self) -> None:
        revision, tasks = self._latest_revision, len(self._registry.handlers)
        since = self._revision if tasks == self._tasks else 0
        changed = self._db.read(lambda tx: schedules.changed_since(tx, since), self._patience)
        for stored in changed:
            self._track((stored.namespace, stored.name), stored)
        self._revision = max([revision, self._revision, *(stored.revision for stored in changed)])
        self._tasks = tasks
        if len(self._heap) > 2 * len(self._stored):
            self._rebuild(self._db.now())

    def _ours(self, key: _Key, stored: Stored) -> bool:
        if stored.declared:
            return key in self._registry.schedules
        return stored.task in self._registry.handlers and self._registry.namespace in (None, key[0])

    def _track(self, key: _Key, stored: Stored | None) -> None:
        if stored is None or stored.paused or not self._ours(key, stored):
            self._stored.pop(key, None)
            return
        self._stored[key] = stored
        self._reached = max(self._reached, stored.reached)
        if (time := _next_look(stored)) is not None:
            heapq.heappush(self._heap, (time, key))

    def _rebuild(self, now: int) -> None:
        times = {key: _due_at(stored, now) for key, stored in self._stored.items()}
        self._heap = sorted((time, key) for key, time in times.items() if time is not None)
        self._reached = max(
            (self._stored[key].reached for time, key in self._heap if time), default=0
        )

    def _fire_due(self, now: int) -> None:
        plans: dict[_Key, tuple[Stored, Plan]] = {}
        until = clock.awake() + _PLANNING_SECONDS
        for _ in range(_CHUNK):
            if not self._heap or self._heap[0][0] > now or clock.awake() > until:
                break
            time, key = heapq.heappop(self._heap)
            stored = self._stored.get(key)
            # An edit leaves the old entry in the heap.
            if stored and _due_at(stored, now) == time and (plan := self._plan(stored, now)):
                plans[key] = stored, plan
        # If the write fails, they go back into the heap as they were.
        fired = [Fired(stored) for stored, _ in plans.values()]
        try:
            if plans:
                fired = self._db.write(
                    lambda tx: [schedules.fire(tx, *each) for each in plans.values()],
                    patience=self._patience,
                )
        finally:
            for key, each in zip(plans, fired, strict=True):
                self._track(key, each.row)
                _warn(key, each)

    def _plan(self, stored: Stored, now: int) -> Plan | None:
        """Works out the slots before the write lock is taken, as a long catch-up takes a while."""
        try:
            stored.check()
            return stored.plan(now)
        except Exception as error:
            if machine.lacks_descriptors(error):  # For its time zone's file.
                self._tasks = None  # So that all are loaded again, as some are off the heap now.
                raise LiteQueueError(
                    f"Schedule {stored.name!r} cannot fire yet: Too many open files."
                ) from error
            log.error(
                "Schedule %r cannot fire until it is added again: %s",
                stored.name,
                printable(str(error)),
            )
            del self._stored[stored.namespace, stored.name]
            return None


def _warn(key: _Key, fired: Fired) -> None:
    namespace, name = key
    fields = {"schedule": name, "namespace": namespace}
    if fired.missed:
        log.warning(
            "Schedule %r missed %s, while no worker was up and awake to fire it.",
            *(name, count(fired.missed, "slot")),
            extra=fields,
        )
    if fired.skipped:
        log.warning(
            "Schedule %r skipped %s, because its run, job %d, has not finished. If that hangs, "
            "cancel it and set a timeout.",
            *(name, count(fired.skipped, "slot"), fired.in_the_way),
            extra=fields,
        )
    if fired.turned_stale and fired.row:
        log.warning(
            "Schedule %r is stale: it has had no success for %s.",
            *(name, format_duration(fired.row.stale_after or 0)),
            extra=fields,
        )


def _next_look(stored: Stored) -> int | None:
    """Its next slot, or the time at which it may turn stale."""
    times = stored.next_at, stored.stale_check_at
    return min((time for time in times if time is not None), default=None)


def _due_at(stored: Stored, now: int) -> int | None:
    """0, for at once, if the clock was set back: the next plan then restarts it from now."""
    return 0 if stored.reached - now >= schedule.MAX_CLOCK_WAIT else _next_look(stored)
