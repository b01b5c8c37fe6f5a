"""Deals with handlers that ignore their timeout or their cancel, since no thread can be killed."""

from contextlib import suppress

from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.model.jobs import Outcome
from litequeue.model.retries import Backoff
from litequeue.model.text import some
from litequeue.store.engine.database import Database
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.chore import NEVER, NoThread, start_thread
from litequeue.worker.dispatch.conditions import moment
from litequeue.worker.dispatch.in_flight import InFlight
from litequeue.worker.pools import Pool
from litequeue.worker.reporting.log import log
from litequeue.worker.running import outcomes

#: Seconds after its timeout, and after its cancel, in which a handler may still stop by itself.
TIMEOUT_GRACE, CANCEL_GRACE = 0.2, 5.0
#: Seconds after its timeout in which the middleware may finish, once the handler has returned.
MIDDLEWARE_GRACE = 5.0
#: Seconds that a task's own `backoff` gets, before the default one stands in.
BACKOFF_TIMEOUT = 1.0
# Seconds between looks. A look takes time for each attempt, so with thousands there are fewer.
_INTERVAL, _GAP_PER_ATTEMPT = 0.05, 20e-6


class Overdue:
    """Marks such an attempt as stuck, so that a spare stands in for it."""

    def __init__(self, db: Database, in_flight: InFlight) -> None:
        self._db, self._in_flight = db, in_flight
        self._timeouts: dict[LiveAttempt, _TimeoutOutcome] = {}
        self._checked_at = 0.0
        # As of the last look, when the first attempt could become overdue.
        self._first_limit = NEVER

    def next_at(self) -> float:
        stuck = any(pool.stuck for pool in self._in_flight.pools.all)
        watched = len(self._in_flight.watched)
        if not (watched or stuck):
            return NEVER
        soonest = self._checked_at + _INTERVAL + watched * _GAP_PER_ATTEMPT
        # While all is quiet, no attempt has been added or cancelled since the last look.
        quiet = self._checked_at > self._in_flight.quiet_from and not stuck
        return max(soonest, self._first_limit) if quiet else soonest

    def run(self) -> None:
        self._checked_at = now = clock.awake()
        timeouts, self._timeouts = self._timeouts, {}
        if now > self._in_flight.quiet_from:
            limits = (_earliest_overdue(each, now) for each in self._in_flight.watched)
            self._first_limit = min(limits, default=NEVER)
        for attempt in [each for each in self._in_flight.watched if _is_overdue(each, now)]:
            pool = self._in_flight.pools.of(attempt.handler)
            if not _ignores_timeout(attempt, now):
                self._replace_cancelled(attempt, pool)
                continue
            timeout = timeouts.get(attempt) or _TimeoutOutcome(attempt, pool, self._db.now())
            outcome, judge = timeout.poll(), self._in_flight.conditions.judge
            if outcome := outcome and judge(attempt.handler, outcome, timeout.moment):
                self._in_flight.detach(attempt, outcome)
                pool.stuck.add(attempt)
            else:
                self._timeouts[attempt] = timeout
        for pool in self._in_flight.pools.all:
            if len(pool.stuck) >= 2 * pool.size:
                ids = some([str(each) for each in sorted(a.claim.id for a in pool.stuck)], 10)
                raise LiteQueueError(
                    f"No job can start, because jobs {ids} ignore their timeout or cancel, and "
                    "take up every slot and its spare. Restart the worker, and give their task "
                    "process=True, so that they can be killed."
                )

    def _replace_cancelled(self, attempt: LiveAttempt, pool: Pool) -> None:
        """Nothing is recorded yet, as the job still succeeds if its handler returns."""
        if attempt not in pool.stuck:
            pool.stuck.add(attempt)
            log.warning(
                "Job %d has ignored its cancel for %g s, so a spare thread stands in for it.",
                *(attempt.claim.id, CANCEL_GRACE),
            )


def _ignores_timeout(attempt: LiveAttempt, now: float) -> bool:
    grace = MIDDLEWARE_GRACE if attempt.returned else TIMEOUT_GRACE
    return attempt.deadline is not None and now > attempt.deadline + grace


def _earliest_overdue(attempt: LiveAttempt, now: float) -> float:
    deadline = attempt.deadline or now + (attempt.timeout or NEVER) / clock.SECOND
    return min(deadline + TIMEOUT_GRACE, (attempt.cancelled_at or NEVER) + CANCEL_GRACE)


def _is_overdue(attempt: LiveAttempt, now: float) -> bool:
    cancelled = attempt.cancelled_at is not None and now > attempt.cancelled_at + CANCEL_GRACE
    return (cancelled or _ignores_timeout(attempt, now)) and attempt.outcome is None


class _TimeoutOutcome:
    """Works the outcome out. A `backoff` that is users' code is called in a thread of its own."""

    def __init__(self, attempt: LiveAttempt, pool: Pool, now: int) -> None:
        self._arguments = attempt, pool.whereabouts(attempt), now
        self.moment = moment()
        self._outcome: Outcome | None = None
        self._give_up_at = clock.awake() + BACKOFF_TIMEOUT
        if type(attempt.handler.backoff) is Backoff:
            self._work_out()
        else:
            with suppress(NoThread):
                start_thread("litequeue-backoff", self._work_out)

    def _work_out(self) -> None:
        self._outcome = outcomes.of_timeout(*self._arguments)

    def poll(self) -> Outcome | None:
        if self._outcome is None and clock.awake() >= self._give_up_at:
            name = self._arguments[0].handler.name
            log.error("The backoff of task %r did not answer, so the default is used.", name)
            self._outcome = outcomes.of_timeout(*self._arguments, Backoff())
        return self._outcome
