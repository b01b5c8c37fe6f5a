"""The chore that decides when to take a turn, and acts on the turn once it has committed."""

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable
from litequeue.store.engine.database import Database, RowLocked
from litequeue.store.engine.transaction import Access
from litequeue.worker import test_signals
from litequeue.worker.chores.chore import NEVER, NOW, awake_time
from litequeue.worker.chores.heartbeat import Heartbeat
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.dispatch.outbox import Outbox
from litequeue.worker.dispatch.picker import LOOK_AGAIN
from litequeue.worker.dispatch.rest import Rest
from litequeue.worker.dispatch.turn import (
    LockLost,
    TurnInput,
    TurnResult,
    View,
    forgetting,
    take_turn,
)
from litequeue.worker.phase import Control, Phase
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.attempt_log import log_attempts
from litequeue.worker.reporting.events import Events

# Seconds between looks at the database's version. After a hint they start at `_EAGER` and double
# up to `_IDLE`, or to `_BUSY` while a job runs that could be cancelled.
_EAGER, _BUSY, _IDLE = 0.001, 0.1, 0.5
# The same while the worker could not start another job anyway.
_FULL = 0.05


class Dispatcher:
    """Other threads may call `hint`, and nothing else."""

    def __init__(
        self,
        db: Database,
        registry: Registry,
        heartbeat: Heartbeat,
        in_flight: InFlight,
        outbox: Outbox,
        events: Events,
        control: Control,
        rest: Rest,
        patience: float | None,
    ) -> None:
        self._db, self._registry, self._heartbeat = db, registry, heartbeat
        self._in_flight, self._outbox, self._events = in_flight, outbox, events
        self._control, self._rest, self._patience = control, rest, patience
        self.view = View()
        # The profile that the last turn served, and the free slots that it left unfilled.
        self._profile = heartbeat.profile
        self._room_left: int | None = None
        self._hinted = False
        self._polled_at, self._poll_gap = 0.0, _EAGER

    def hint(self) -> None:
        """Says that the database may have changed."""
        self._hinted = True
        if self._in_flight.free:  # Or it can wait for the next poll.
            self._control.wake.set()

    def look_again(self) -> None:
        """Has the next turn come at once, and assume nothing."""
        self.view = forgetting(self.view)

    def write_last_outcomes(self) -> None:
        """Claims nothing from now on."""
        self._control.advance(Phase.STOPPING)
        self._turn()

    @property
    def settled(self) -> bool:
        """Whether nothing runs, and nothing is left to write."""
        return not (self._in_flight.busy or self._outbox or self._outbox.failed or self._more)

    @property
    def found_nothing(self) -> bool:
        """Whether it is settled, although the last turn could claim and the next one may."""
        could_claim = self._room_left is not None and self._room() is not None
        return self.settled and could_claim and not self._db.write_error

    @property
    def _more(self) -> bool:
        view = self.view
        unfinished = view.behind_since is not None or bool(view.stale_gates_after)
        return view.picked.more or view.cascading or unfinished

    def _room(self) -> int | None:
        """The free slots, or None if the worker may not claim."""
        barred = not self._in_flight.takes_jobs or self._events.backlogged
        able = self._heartbeat.registered and self._db.holds_lock
        return self._in_flight.free if able and not barred else None

    def next_at(self) -> float:
        if not self._room():
            poll_at = self._polled_at + _FULL
        elif self._hinted:
            return NOW
        else:
            gap = min(self._poll_gap, _BUSY if self._in_flight else _IDLE)
            poll_at = self._polled_at + gap
        return min(poll_at, self._turn_at())

    def _turn_at(self) -> float:
        """When a turn is due even if the database has not changed."""
        view, room = self.view, self._room()
        more_room = room is not None and (self._room_left is None or room > self._room_left)
        new_tasks = self._profile is not self._heartbeat.profile
        if self._outbox or self._more or more_room or new_tasks or view.version is None:
            return NOW
        times = (view.upcoming.due_at, view.upcoming.expires_at, view.picked.retry_at)
        # What the last turn left overdue is locked by another transaction, which may stay open.
        due = [t if t > view.now else view.now + LOOK_AGAIN for t in times if t is not None]
        return min(
            awake_time(min(due), self._db.now()) if due else NEVER,
            view.check_holdings_at if view.holdings_unchecked else NEVER,
        )

    def run(self) -> None:
        # The hint is cleared before the version is read, so one that comes between is kept.
        hinted, self._hinted = self._hinted, False
        self._poll_gap = _EAGER if hinted else min(self._poll_gap * 2, _IDLE)
        self._polled_at = clock.awake()
        if self._db.now() < self.view.now - clock.SECOND:
            self.view = View()  # The clock was set back.
        if self._turn_at() <= self._polled_at or self._db.version() != self.view.version:
            self._turn()

    def _turn(self) -> None:
        if self._profile is not self._heartbeat.profile:
            self._profile, self.view = self._heartbeat.profile, View()
            self._in_flight.runners.note_tasks(self._registry.handlers.copy().values())
        self._rest.take()
        self._in_flight.collect()
        began, claiming = clock.awake(), self._room() is not None
        try:
            try:
                result = self._commit(claiming)
            except LockLost:
                claiming, result = False, self._commit(claiming=False)
        except Exception as error:
            self.look_again()  # For all we know, the commit went through.
            self._room_left = None
            down = isinstance(error, DatabaseUnavailable) and not isinstance(error, RowLocked)
            if down or not self._outbox:
                raise
            self._outbox.isolate()  # One outcome may be at fault, so each now goes by itself.
        else:
            self._rest.after(began)
            self._accept(result, claiming)

    def _commit(self, claiming: bool) -> TurnResult:
        given = TurnInput(
            self._db,
            self._registry,
            self._heartbeat,
            self._profile,
            self._in_flight,
            self._outbox,
            self._events,
            self.view,
            claiming,
            only_awaited=self._control.stopping,
        )
        return self._db.write(lambda tx: take_turn(tx, given), Access.SHARED, self._patience)

    def _accept(self, result: TurnResult, claimed: bool) -> None:
        self.view = result.view
        self._outbox.clear()
        self._outbox.outcomes += result.orphans
        if not result.registered:
            self._heartbeat.register_again()
        test_signals.turn_committed.send(result.attempts)
        self._in_flight.start(result.attempts, result.only_awaited)
        self._room_left = self._in_flight.free if claimed else None
        for attempt in result.to_signal:
            self._in_flight.cancel(attempt)
        # Last, so that no job waits for these.
        log_attempts(result.recorded)
        self._events.publish(result.events)
        self._events.forget(result.recorded)
        self._events.publish_slow_starts()
        if result.starts:
            self._events.publish_starts(result.attempts, result.starts)
