"""Takes turns: transactions that write outcomes, make due jobs ready and claim more."""

import random
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable, LiteQueueError
from litequeue.model.jobs import Claim, Ending, Outcome
from litequeue.model.limits import Limits
from litequeue.model.values import Event
from litequeue.store import cascades, claim, finish, limits, workers
from litequeue.store.claim import Upcoming
from litequeue.store.engine.database import Database, RowLocked
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.finish import Recorded
from litequeue.store.queries import listing
from litequeue.store.workers import Profile
from litequeue.worker import test_signals
from litequeue.worker.attempts.attempt import LiveAttempt, Reason
from litequeue.worker.chore import NEVER, NOW, awake_time
from litequeue.worker.dispatch.heartbeat import Heartbeat
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.dispatch.outbox import Outbox
from litequeue.worker.dispatch.picker import LOOK_AGAIN, Picked, pick
from litequeue.worker.loop import LONGEST_NAP, Control, Phase
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events, log_attempts

# After an outage, claims wait this many seconds at most for overdue jobs to be put in order.
_SORTING = 0.5
# Comparing a worker's attempts with the database takes time for each. Up to this many, every turn
# that follows a change does it. Each further one adds these seconds between two comparisons.
_FEW_ATTEMPTS, _GAP_PER_ATTEMPT = 300, 50e-6
# Seconds for each peer: that a worker stands back at most, and between two counts of the peers.
_CROWD_GAP, _RECOUNT_GAP = 0.05, 0.2
_random = random.SystemRandom()


class Rest:
    """The gap that the loop leaves between its writes, so that other processes get theirs in."""

    def __init__(self, db: Database) -> None:
        self._db = db
        #: The awake time at which the next write may begin.
        self.until = 0.0

    def after(self, began: float) -> None:
        """Notes a write that began at this awake time, and has just ended."""
        now = clock.awake()
        self.until = now + self._db.rest_after(now - began)

    def take(self) -> None:
        if (seconds := self.until - clock.awake()) > 0.0001:
            time.sleep(seconds)


class Crowd:
    """Keeps workers that serve the same jobs from all racing for the one write lock at each hint.

    One whose turn came to nothing stands back, for longer the more such peers it has. Whoever got
    the job stays eager, and between them the others still look about once in every `_CROWD_GAP`.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        #: The awake time until which the worker ignores hints, and does not poll.
        self.stands_back_until = 0.0
        self._peers, self._recount_at = 0, 0.0

    def note_turn(self, result: "TurnResult", profile: Profile, longest: float) -> None:
        if result.attempts or result.recorded or self._db.concurrent:
            self.stands_back_until = 0.0
            return
        if clock.awake() >= self._recount_at:
            with suppress(LiteQueueError):  # The next turn reports that.
                served = [*map(_served, self._db.read(workers.profiles, patience=0))]
                self._peers = max(served.count(_served(profile)) - 1, 0)
            # A lone worker has only its own row to read, and must soon notice company.
            self._recount_at = clock.awake() + (self._peers + 1) * _RECOUNT_GAP
        # Uneven by worker, or those that lost one race would all meet again in the next.
        seconds = _random.uniform(0, self._peers * _CROWD_GAP)
        self.stands_back_until = clock.awake() + min(seconds, longest)


def _served(profile: Profile) -> object:
    return profile.namespace, profile.queues, profile.tasks


class LockLost(Exception):
    """Rolls back a turn whose claims would not last."""


@dataclass(frozen=True, slots=True)
class View:
    """What a worker knows of the database as of a committed turn. The default knows nothing."""

    #: `Database.version` at that turn's start.
    version: Hashable = None
    now: int = 0
    upcoming: Upcoming = Upcoming()  # noqa: RUF009
    picked: Picked = Picked()  # noqa: RUF009
    #: The awake time since which overdue jobs have been too many for one turn.
    behind_since: float | None = None
    #: Whether it freed or cancelled waiting jobs, of which there may be more.
    cascading: bool = False
    #: Whether one of its jobs may have been cancelled or lost, and when a turn will next look.
    holdings_unchecked: bool = True
    check_holdings_at: float = 0.0
    #: The parked keys after this one may have got their times from other limits, or another clock,
    #: than ours. None once no such key is left.
    stale_keys_after: str | None = ""
    #: By task, as of `upcoming.limits_revision`. None if they have not been read.
    limits: Mapping[str, Limits] | None = None


@dataclass(frozen=True, slots=True)
class TurnInput:
    """A turn only reads these."""

    db: Database
    registry: Registry
    heartbeat: Heartbeat
    profile: Profile
    in_flight: InFlight
    outbox: Outbox
    events: Events
    view: View
    claiming: bool
    #: Whether it may claim only the jobs that blocked handlers await.
    only_awaited: bool

    @property
    def worker(self) -> int:
        return self.heartbeat.worker


@dataclass(slots=True)
class TurnResult:
    """None of it counts until the commit."""

    view: View
    recorded: list[Recorded]
    events: list[Event]
    attempts: list[LiveAttempt]
    #: The `started` event of each, if anyone subscribes.
    starts: list[Event]
    #: Attempts whose jobs were cancelled, paused, or given to another worker.
    to_signal: dict[LiveAttempt, Reason]
    #: For jobs that the database says we hold, and that we never heard of.
    orphans: list[Outcome]
    #: False if a janitor has removed this worker's row, as it does when the lock is missing.
    registered: bool
    #: As in its `TurnInput`.
    only_awaited: bool
    #: Attempts that were claimed before their limit was changed or held, and have not begun.
    barred: set[LiveAttempt] = field(default_factory=set)


def take_turn(tx: Transaction, given: TurnInput) -> TurnResult:
    """Writes outcomes, promotes due jobs and claims the next.

    It may run several times before one of them commits. So it changes nothing outside the database,
    and returns all that it has learned and done.
    """
    last, version, awake = given.view, tx.read_version(), clock.awake()
    if given.heartbeat.overdue:
        # Or a worker whose turns win the write lock, and whose beats lose it, would look frozen.
        workers.show_life(tx, given.worker)
    recorded, events = given.outbox.write(tx)
    changed = version != last.version or tx.wake_workers

    to_signal: dict[LiveAttempt, Reason] = {}
    orphans: list[Outcome] = []
    unchecked, check_at = last.holdings_unchecked or changed, last.check_holdings_at
    if unchecked and awake >= check_at:
        to_signal, orphans = _check_holdings(tx, given)
        gap = (len(given.in_flight) - _FEW_ATTEMPTS) * _GAP_PER_ATTEMPT
        unchecked, check_at = False, awake + gap

    upcoming = claim.upcoming(tx) if changed or last.cascading else last.upcoming
    cascading = bool(upcoming.has_cascades and cascades.go_on(tx))
    upcoming, behind, expired = _handle_due(tx, claim.upcoming(tx) if cascading else upcoming)
    events += given.events.of(tx, "cancelled", expired)
    behind_since = (last.behind_since or awake) if behind else None

    limited, barred, stale_keys = last.limits, set[LiveAttempt](), last.stale_keys_after
    if limited is None or upcoming.limits_revision != last.upcoming.limits_revision:
        limited = given.profile.limits(limits.stored(tx))
        barred = _barred(tx, given, limited)
        stale_keys = stale_keys if limited == last.limits else ""
    if stale_keys is not None:
        stale_keys = limits.check_next_keys(tx, stale_keys)

    # Anything that wakes workers may have added or parked a job, in this transaction too.
    known = last.picked.outdated() if changed or tx.wake_workers else last.picked
    attempts: list[LiveAttempt] = []
    starts: list[Event] = []
    if given.claiming and (behind_since is None or awake >= behind_since + _SORTING):
        attempts, picked = pick(
            tx, given.registry, given.profile, given.in_flight, known, given.only_awaited, limited
        )
        starts = _claim(tx, given, attempts)
    else:
        picked = known.skipped()

    if limited and any(each.outcome.claim.lane.task in limited for each in recorded):
        limits.announce_room(tx)
    view = View(
        version,
        tx.now,
        upcoming,
        picked,
        behind_since,
        cascading,
        unchecked,
        check_at,
        stale_keys,
        limited,
    )
    registered = not changed or workers.is_registered(tx, given.worker)
    return TurnResult(
        view,
        recorded,
        events,
        attempts,
        starts,
        to_signal,
        orphans,
        registered,
        given.only_awaited,
        barred,
    )


def _barred(tx: Transaction, given: TurnInput, limited: Mapping[str, Limits]) -> set[LiveAttempt]:
    before = given.view.limits or {}

    def is_barred(job: Claim) -> bool:
        if (now := limited.get(job.lane.task)) is None:
            return False
        changed = now != before.get(job.lane.task)
        return changed or limits.held_until(tx, now.name, job.limit_key) is not None

    waiting = (each for each in given.in_flight.busy if each.started_at is None)
    return {each for each in waiting if is_barred(each.claim)}


def _check_holdings(
    tx: Transaction, given: TurnInput
) -> tuple[dict[LiveAttempt, Reason], list[Outcome]]:
    held = workers.holdings(tx, given.worker)
    # One that is missing has been given to another worker, and is signalled too.
    to_signal: dict[LiveAttempt, Reason] = {
        attempt: reason
        for attempt in given.in_flight.all()
        if (reason := held.pop((attempt.claim.id, attempt.claim.token), "cancel"))
    }
    unknown = held.keys() - {(each.claim.id, each.claim.token) for each in given.outbox.failed}
    if not unknown:
        return to_signal, []
    # A turn claimed these, and its commit went through although we were told that it had failed.
    outcomes = finish.outcomes_for(tx, given.worker, Ending.UNSTARTED)
    return to_signal, [each for each in outcomes if (each.claim.id, each.claim.token) in unknown]


def _handle_due(tx: Transaction, upcoming: Upcoming) -> tuple[Upcoming, bool, list[int]]:
    """Returns what then lies ahead, whether overdue jobs are left, and the ids that expired."""
    before, behind, expired = upcoming, False, []
    if _is_due(before.expires_at, tx):
        expired = claim.expire(tx)
        upcoming = claim.upcoming(tx)
        behind = bool(expired) and _is_due(upcoming.expires_at, tx)
    if _is_due(before.due_at, tx):
        promoted, upcoming = claim.promote(tx), claim.upcoming(tx)
        behind |= bool(promoted) and _is_due(upcoming.due_at, tx)
    return upcoming, behind, expired


def _is_due(instant: int | None, tx: Transaction) -> bool:
    return instant is not None and instant <= tx.now


def _claim(tx: Transaction, given: TurnInput, attempts: list[LiveAttempt]) -> list[Event]:
    """Returns the `started` events."""
    if not attempts:
        return []
    test_signals.jobs_picked.send(attempts)
    # The lock can go after the turn began, above all in one that waits out an outage. Another
    # worker would then take these jobs from us while they run.
    if not given.db.holds_lock:
        raise LockLost
    claim.grant(tx, given.worker, [attempt.claim for attempt in attempts])
    arounds, subscribers = given.registry.arounds, given.registry.subscribers
    if not (arounds or subscribers):
        return []
    infos = listing.of_claims(tx, given.worker, [attempt.claim for attempt in attempts])
    for attempt, info in zip(attempts, infos, strict=True) if arounds else ():
        attempt.info = info
    return [Event("started", info) for info in infos] if subscribers else []


# Seconds between looks at the database's version. After a hint they start at `_EAGER` and double
# up to `_IDLE`, or to `_BUSY` while a job runs that could be cancelled.
_EAGER, _BUSY, _IDLE = 0.001, 0.1, 0.5
# The same while the worker could not start another job anyway.
_FULL = 0.05
# Seconds after a turn, or after the last try, before it asks to be woken instead of looking.
_QUIET = 1.0


class Dispatcher:
    """The chore that decides when to take a turn, and acts on the turn once it has committed.

    Other threads may call `hint`, and nothing else.
    """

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
        # The profile that the last turn served, and the room that it left unfilled.
        self._profile = heartbeat.profile
        self._room_left: int | None = None
        self._hinted, self.crowd = False, Crowd(db)
        self._polled_at, self._poll_gap = 0.0, _EAGER
        #: Asks for a hint at the next change of any kind, and returns whether one is sure to come.
        self.watch: Callable[[], bool] = lambda: False
        self._watching, self._watch_at = False, 0.0

    def hint(self) -> None:
        """Says that the database may have changed."""
        self._hinted = True
        if self._watching or self._in_flight.free:  # Or it can wait for the next poll.
            self._control.wake.set()

    def look_again(self) -> None:
        """Has the next turn come at once, and assume nothing."""
        self.view = replace(self.view, version=None, check_holdings_at=0.0)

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
        unfinished = view.behind_since is not None or bool(view.stale_keys_after)
        return view.picked.more or view.cascading or unfinished

    def _room(self) -> int | None:
        """How many more jobs its pools can run, or None if the worker may not claim."""
        barred = not self._in_flight.takes_jobs or self._events.backlogged
        able = self._heartbeat.registered and self._db.holds_lock
        return self._in_flight.free if able and not barred else None

    def next_at(self) -> float:
        room = self._room()
        if self._watching and room is not None and not self._hinted:
            poll_at = self._polled_at + LONGEST_NAP
        elif not room:
            poll_at = self._polled_at + _FULL
        elif self._hinted:
            poll_at = NOW
        else:
            gap = min(self._poll_gap, _BUSY if self._in_flight else _IDLE)
            poll_at = self._polled_at + gap
        return min(max(poll_at, self.crowd.stands_back_until), self._turn_at())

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
        self._polled_at, self._watching = clock.awake(), False
        if self._db.now() < self.view.now - clock.SECOND:
            self.view = View()  # The clock was set back.
        if self._turn_at() <= self._polled_at or self._db.version() != self.view.version:
            self._turn()
        elif self._polled_at >= self._watch_at:
            self._watch_at = self._polled_at + _QUIET
            # The version once more, for a commit that came just before the watch.
            self._watching = self.watch() and self._db.version() == self.view.version

    def _turn(self) -> None:
        self._watch_at = clock.awake() + _QUIET
        if self._profile is not self._heartbeat.profile:
            self._profile, self.view = self._heartbeat.profile, View()
            self._in_flight.pools.note_tasks(self._registry.handlers.copy().values())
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
            self.crowd.note_turn(result, self._profile, _BUSY if self._in_flight else _IDLE)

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
        # Without an outcome, all that a power cut can undo is progress, or that an attempt began.
        access = Access.SHARED if self._outbox.outcomes else Access.UNSYNCED
        return self._db.write(lambda tx: take_turn(tx, given), access, self._patience)

    def _accept(self, result: TurnResult, claimed: bool) -> None:
        self.view = result.view
        self._outbox.clear()
        self._outbox.outcomes += result.orphans
        if not result.registered:
            self._heartbeat.register_again()
        test_signals.turn_committed.send(result.attempts)
        if result.barred:
            self._in_flight.withdraw(result.barred.__contains__)
        self._in_flight.start(result.attempts, result.only_awaited, result.view.limits or {})
        self._room_left = self._in_flight.free if claimed else None
        for attempt, reason in result.to_signal.items():
            if reason == "cancel":
                self._in_flight.cancel(attempt)
            else:  # A handler that works on through a pause is not stuck, as its work is wanted.
                attempt.signal(reason)
        # Last, so that no job waits for these.
        log_attempts(result.recorded)
        self._events.publish(result.events)
        self._events.forget(result.recorded)
        self._events.publish_slow_starts()
        if result.starts:
            self._events.publish_starts(result.attempts, result.starts)
