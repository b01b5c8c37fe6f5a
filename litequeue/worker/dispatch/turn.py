"""A turn: one transaction that writes outcomes, promotes due jobs and claims the next.

It may run several times before one of them commits. So it changes nothing outside the database,
and returns all that it has learned and done.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from litequeue.model import clock
from litequeue.model.jobs.transitions import Ending, Outcome
from litequeue.model.values import Event
from litequeue.store import workers
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs import claim, due, gates, limits
from litequeue.store.jobs.due import Upcoming
from litequeue.store.jobs.finish import Recorded
from litequeue.store.reads import claim_infos
from litequeue.store.workers import Profile
from litequeue.worker import test_signals
from litequeue.worker.chores.heartbeat import Heartbeat
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.dispatch.outbox import Outbox
from litequeue.worker.dispatch.picker import Picked, pick
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.events import Events
from litequeue.worker.running.attempt import LiveAttempt

# After an outage, claims wait this many seconds at most for overdue jobs to be put in order.
_SORTING = 0.5
# Comparing a worker's attempts with the database takes time for each. Up to this many, every turn
# that follows a change does it. Each further one adds these seconds between two comparisons.
_FEW_ATTEMPTS, _GAP_PER_ATTEMPT = 300, 50e-6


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
    #: The times of the gates after this key may come from other limits, or another clock, than
    #: ours. None once no such gate is left.
    stale_gates_after: str | None = ""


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
    #: Attempts whose jobs were cancelled, or given to another worker.
    to_signal: list[LiveAttempt]
    #: For jobs that the database says we hold, and that we never heard of.
    orphans: list[Outcome]
    #: False if a janitor has removed this worker's row, as it does when the lock is missing.
    registered: bool
    #: As in its `TurnInput`.
    only_awaited: bool


def take_turn(tx: Transaction, given: TurnInput) -> TurnResult:
    last, version, awake = given.view, tx.read_version(), clock.awake()
    if given.heartbeat.overdue:
        # Or a worker whose turns win the write lock, and whose beats lose it, would look frozen.
        workers.show_life(tx, given.worker)
    if (stale_gates := last.stale_gates_after) is not None:
        stale_gates = gates.nudge_next(tx, stale_gates)
    recorded, events = given.outbox.write(tx)
    changed = version != last.version or tx.wake_workers

    to_signal: list[LiveAttempt] = []
    orphans: list[Outcome] = []
    unchecked, check_at = last.holdings_unchecked or changed, last.check_holdings_at
    if unchecked and awake >= check_at:
        to_signal, orphans = _check_holdings(tx, given)
        gap = (len(given.in_flight) - _FEW_ATTEMPTS) * _GAP_PER_ATTEMPT
        unchecked, check_at = False, awake + gap

    upcoming = due.upcoming(tx) if changed or last.cascading else last.upcoming
    cascading = bool(upcoming.unchecked_waits and gates.recheck(tx))
    upcoming, behind, expired = _handle_due(tx, due.upcoming(tx) if cascading else upcoming)
    events += given.events.of(tx, "cancelled", expired)
    behind_since = (last.behind_since or awake) if behind else None

    # Anything that wakes workers may have added a job or a gate, in this transaction too.
    known = last.picked.outdated() if changed or tx.wake_workers else last.picked
    attempts: list[LiveAttempt] = []
    starts: list[Event] = []
    if given.claiming and (behind_since is None or awake >= behind_since + _SORTING):
        attempts, picked = pick(
            tx, given.registry, given.profile, given.in_flight, known, given.only_awaited
        )
        starts = _claim(tx, given, attempts)
    else:
        picked = known.skipped()

    limited = given.profile.limits
    if limited and any(each.outcome.claim.lane.task in limited for each in recorded):
        limits.announce_room(tx)
    view = View(
        version, tx.now, upcoming, picked, behind_since, cascading, unchecked, check_at, stale_gates
    )
    registered = not changed or workers.is_registered(tx, given.worker)
    return TurnResult(
        view, recorded, events, attempts, starts, to_signal, orphans, registered, given.only_awaited
    )


def forgetting(view: View) -> View:
    """A view from which the next turn assumes nothing."""
    return replace(view, version=None, check_holdings_at=0.0)


def _check_holdings(tx: Transaction, given: TurnInput) -> tuple[list[LiveAttempt], list[Outcome]]:
    cancelled = workers.holdings(tx, given.worker)
    # One that is missing has been given to another worker, and is signalled too.
    to_signal = [
        attempt
        for attempt in given.in_flight.all()
        if cancelled.pop((attempt.claim.id, attempt.claim.token), True)
    ]
    unknown = cancelled.keys() - {(each.claim.id, each.claim.token) for each in given.outbox.failed}
    if not unknown:
        return to_signal, []
    # A turn claimed these, and its commit went through although we were told that it had failed.
    outcomes = workers.outcomes_for(tx, given.worker, Ending.UNSTARTED)
    return to_signal, [each for each in outcomes if (each.claim.id, each.claim.token) in unknown]


def _handle_due(tx: Transaction, upcoming: Upcoming) -> tuple[Upcoming, bool, list[int]]:
    """Returns what then lies ahead, whether overdue jobs are left, and the ids that expired."""
    before, behind, expired = upcoming, False, []
    if _is_due(before.expires_at, tx):
        expired = due.expire(tx)
        upcoming = due.upcoming(tx)
        behind = bool(expired) and _is_due(upcoming.expires_at, tx)
    if _is_due(before.due_at, tx):
        promoted, upcoming = due.promote(tx), due.upcoming(tx)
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
    # worker would then take these jobs from us while they run. The test for this is
    # test_a_turn_that_began_before_the_lock_was_lost_claims_nothing.
    if not given.db.holds_lock:
        raise LockLost
    claim.grant(tx, given.worker, [attempt.claim for attempt in attempts])
    arounds, subscribers = given.registry.arounds, given.registry.subscribers
    if not (arounds or subscribers):
        return []
    infos = claim_infos.of_claims(tx, given.worker, [attempt.claim for attempt in attempts])
    for attempt, info in zip(attempts, infos, strict=True) if arounds else ():
        attempt.info = info
    return [Event("started", info) for info in infos] if subscribers else []
