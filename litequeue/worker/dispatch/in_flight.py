"""The attempts that a worker has claimed, until it is done with them.

A commit costs far more than a very short job. So such jobs are *claimed ahead*, before a pool has
room for them, and recorded by the hundred. The bounds here keep priority, pause and cancel prompt,
and a crash's repeats few.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec

from litequeue.model import clock
from litequeue.model.jobs import Claim, Ending, Outcome
from litequeue.model.limits import Limits
from litequeue.worker.attempts.attempt import LiveAttempt, WorkerState
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.dispatch.conditions import Conditions, excused, moment
from litequeue.worker.dispatch.outbox import THROTTLE, Outbox
from litequeue.worker.loop import LONGEST_NAP, Control, Phase
from litequeue.worker.pools import Pool, Pools
from litequeue.worker.registry import Handler
from litequeue.worker.running import outcomes

#: Seconds of work to claim ahead, for each job that a pool runs at once.
HORIZON = 0.005
#: The most jobs claimed ahead.
MOST = 256
#: Seconds after which a job that has not started is handed back.
HAND_BACK_AFTER = 0.05
# Seconds for which the loop looks at its attempts often, after it was last stirred.
_ALERT = 0.5

_OVERHEAD = 5e-6
_PER_BYTE = 2e-9
#: The cost of a job that may not be claimed ahead.
TOO_LONG = float("inf")


class RunTimes:
    """How long each task's jobs take."""

    def __init__(self) -> None:
        self._seconds: dict[Handler, float] = {}

    def measure(self, attempts: Iterable[LiveAttempt]) -> None:
        samples: dict[Handler, list[float]] = defaultdict(list)
        for attempt in attempts:
            if attempt.seconds:
                samples[attempt.handler].append(attempt.seconds)
        for handler, seconds in samples.items():
            mean = sum(seconds) / len(seconds) + _OVERHEAD
            # Quick to believe that a task has slowed down, and slower to believe the opposite.
            self._seconds[handler] = max(mean, (mean + self._seconds.get(handler, 0)) / 2)

    def usual(self, handler: Handler) -> float:
        return self._seconds.get(handler, TOO_LONG)

    def cost(self, handler: Handler, job: Claim) -> float:
        """The seconds that a job should take."""
        # After a crash, nothing tells which of the jobs claimed ahead had begun. For one with an
        # expiry, that decides whether it must run again or must not run at all.
        if job.crashes or job.schedule or job.expires_at is not None:
            return TOO_LONG
        seconds = self._seconds.get(handler, TOO_LONG)
        # Size counts as time, which also bounds the memory that waiting jobs take.
        return seconds + job.payload_size * _PER_BYTE if job.payload_size else seconds


#: For this long after its enqueue, a job waits for a newer worker. Then it runs like any other.
WAIT = clock.HOUR
#: A pick steps over this many such jobs in one lane, and then leaves the rest of that lane too.
MOST_STEPPED_OVER = 200


class NewerJobs:
    """The jobs that a worker leaves to a newer one, as they have arguments that its code lacks.

    They stay `ready`, so any other worker takes them at once. Only the loop uses this.
    """

    def __init__(self) -> None:
        #: When each was enqueued, by id. That changes if a job is replaced under its `key`.
        self.left: dict[int, int] = {}
        self._prune_at = 1000

    def add(self, job: Claim, now: int) -> None:
        self.left[job.id] = job.enqueued_at
        if len(self.left) >= self._prune_at:
            self.left = {each: at for each, at in self.left.items() if at + WAIT > now}
            self._prune_at = 2 * len(self.left) + 1000

    def is_left(self, job: Claim) -> bool:
        return self.left.get(job.id) == job.enqueued_at


def enqueued_after(worker_started_at: int, now: int) -> int:
    """The instant after which a job must have been enqueued, if it is to wait."""
    return max(worker_started_at, now - WAIT)


class InFlight:
    """Its chore is to bring outcomes from the pools to the outbox. Only the loop changes it."""

    def __init__(
        self,
        worker: WorkerState,
        pools: Pools,
        outbox: Outbox,
        control: Control,
        is_set_up: Callable[[], bool],
        conditions: Conditions,
    ) -> None:
        self._is_set_up, self.conditions = is_set_up, conditions
        # Those of `busy` that have failed, and the moment after which their conditions must answer.
        self._failed: dict[LiveAttempt, int] = {}
        self.worker, self._db = worker, worker.db
        self._outbox, self._control = outbox, control
        self.pools, self.run_times = pools, RunTimes()
        self.newer_jobs = NewerJobs()
        #: Their outcomes are not yet taken.
        self.busy: set[LiveAttempt] = set()
        #: Recorded already, while their handlers go on.
        self.detached: set[LiveAttempt] = set()
        #: Those of `busy` that have a timeout, or were cancelled, and so may become overdue.
        self.watched: set[LiveAttempt] = set()
        self._crashed_before: set[LiveAttempt] = set()
        self._woken = self._interrupted = False
        self._collected_at, self._collected_in = 0.0, control.phase
        self._hand_back_at: dict[Pool, float] = {}
        #: The awake time from which its attempts count as quiet. See `stir`.
        self.quiet_from = 0.0
        worker.stir = self.stir
        # The attempts whose holds may not be committed yet. Any thread adds to it.
        self._holding: set[LiveAttempt] = set()
        worker.on_hold = self._hold_back

    def __len__(self) -> int:
        return len(self.busy) + len(self.detached)

    def all(self) -> set[LiveAttempt]:
        """Any thread may call it."""
        return self.busy.copy() | self.detached.copy()

    @property
    def free(self) -> int:
        """The room in all pools that have tasks."""
        return sum([max(pool.free, 0) for pool in self.pools.used])

    @property
    def holds_up_a_stop(self) -> bool:
        return self._control.stopping and len(self) > 0

    @property
    def takes_jobs(self) -> bool:
        """A stop waits for blocked handlers, so it must still start the jobs that they await."""
        if not self._control.stopping:
            return self._is_set_up()
        return not self._interrupted and any(pool.blocked for pool in self.pools.all)

    @property
    def crashed_before(self) -> list[Claim]:
        """The running jobs that have been through a crash."""
        return [attempt.claim for attempt in self._crashed_before]

    def start(
        self, attempts: list[LiveAttempt], only_awaited: bool, limits: Mapping[str, Limits]
    ) -> None:
        """Gives newly claimed jobs to their pools."""
        if attempts:
            self.stir()
        self.busy.update(attempts)
        for attempt in attempts if limits else ():
            if (limit := limits.get(attempt.claim.lane.task)) and limit.rate:
                self._outbox.expect_start(attempt)
        # Read only after `busy` is updated. See `Worker.ask_to_stop`.
        if self._interrupted or (self._control.stopping and not only_awaited):
            self._take_outcomes(attempts)
            return
        for attempt in attempts:
            if attempt.timeout:
                self.watched.add(attempt)
            if attempt.claim.crashes:
                self._crashed_before.add(attempt)
        start_by = clock.awake() + HAND_BACK_AFTER
        shares = self.pools.divide(attempts)
        for pool, share in shares:
            if ahead := share[max(pool.free + pool.reserve, 0) :]:
                self._hand_back_at[pool] = start_by
            for attempt in ahead:
                attempt.start_by = start_by
        # A hold that comes after this look finds the attempts in `busy`.
        for holder in self._holding.copy():
            if holder in self.busy or holder in self.detached or self._outbox.failed:
                self._withdraw_behind(holder)  # The turn that claimed these did not know of it.
            else:
                self._holding.discard(holder)
        for pool, share in shares:
            pool.submit(share)

    def _hold_back(self, holder: LiveAttempt) -> None:
        """Keeps to a hold in the time before its commit. Any thread may call it."""
        self._holding.add(holder)
        self._withdraw_behind(holder)

    def _withdraw_behind(self, holder: LiveAttempt) -> None:
        held = holder.handler.limit, holder.claim.limit_key
        self.withdraw(lambda each: (each.handler.limit, each.claim.limit_key) == held)

    def withdraw(self, is_barred: Callable[[LiveAttempt], bool]) -> None:
        """Hands back these jobs unless they have begun. Any thread may call it.

        All that were claimed ahead go too, as a child process is sent those in one piece.
        """
        for attempt in self.busy.copy():
            if attempt.start_by is not None or is_barred(attempt):
                attempt.withdraw()

    def wake(self) -> None:
        """A pool's threads call this when it has finished attempts."""
        self._woken = True
        self._control.wake.set()

    def stir(self) -> None:
        """Says that an attempt has begun, or has news such as progress. Any thread may call it.

        Only the first news after a quiet spell wakes the loop, which then looks for more by itself.
        """
        now = clock.awake()
        was_quiet, self.quiet_from = now > self.quiet_from, now + _ALERT
        if was_quiet:
            self._control.wake.set()

    def next_at(self) -> float:
        if self._woken or self._collected_in is not self._control.phase:
            return NOW
        if not self:
            return NEVER
        if self._collected_at > self.quiet_from and not self._outbox.expects_starts:
            gap = 3 * LONGEST_NAP
        else:
            # No one wakes the loop for a short job that a long one follows at once.
            quick = any(pool.load > pool.slow_load for pool in self.pools.all)
            gap = HAND_BACK_AFTER if quick else THROTTLE
        return min([self._collected_at + gap, *self._hand_back_at.values()])

    def run(self) -> None:
        before, self._collected_in, now = self._collected_in, self._control.phase, clock.awake()
        stop_began = before < Phase.STOPPING <= self._collected_in
        for pool in self.pools.all:
            if stop_began or now >= self._hand_back_at.get(pool, NEVER):
                self._hand_back_at.pop(pool, None)
                pool.withdraw()
        self.collect()
        if self._collected_in is Phase.ABANDONING:
            # One that has its outcome already will be collected in a moment.
            for attempt in [each for each in self.busy if not each.outcome]:
                self.detach(attempt, outcomes.of_interruption(attempt, self._db.now()))

    def collect(self) -> None:
        # A pool adds a finished attempt and then sets `_woken`. We clear that and then take the
        # attempts, so one that we just miss leaves it set.
        self._woken, self._collected_at = False, clock.awake()
        for pool in self.pools.all:
            self._take_outcomes(self._judged(pool.finished()))
            if pool.free > 0:  # So no job is waiting ahead.
                self._hand_back_at.pop(pool, None)
        self._outbox.collect_progress()
        if not self._outbox.outcomes:
            self._outbox.events.publish_slow_starts()

    def _judged(self, finished: list[LiveAttempt]) -> list[LiveAttempt]:
        """Keeps a failure back until its task's conditions have said whether it spends a retry."""
        for attempt in [each for each in finished if each.handler.requires]:
            if attempt.outcome and attempt.outcome.retriable and not attempt.detached:
                finished.remove(attempt)
                self._failed[attempt] = moment()
        in_a_hurry = self._interrupted or self._control.phase is Phase.ABANDONING
        for attempt, ended in list(self._failed.items()):
            assert attempt.outcome
            judged = self.conditions.judge(attempt.handler, attempt.outcome, ended)
            if judged or in_a_hurry:
                attempt.outcome = judged or excused(attempt.outcome)
                finished.append(attempt)
                del self._failed[attempt]
        return finished

    def _take_outcomes(self, attempts: list[LiveAttempt]) -> None:
        self.run_times.measure(attempts)
        for each in (self.busy, self.watched, self._crashed_before):
            if each:
                each.difference_update(attempts)
        taken = self._outbox.outcomes
        for attempt in attempts:
            if attempt.detached:
                self.detached.remove(attempt)
                if attempt.outcome and attempt.outcome.ending is Ending.SUCCEEDED:
                    taken.append(msgspec.structs.replace(attempt.outcome, late=True))
                else:  # What was recorded stands, and all that is left is to let go of the job.
                    hold = attempt.outcome and attempt.outcome.hold
                    taken.append(msgspec.structs.replace(attempt.detached, held=False, hold=hold))
            elif outcome := attempt.outcome:
                taken.append(outcome)
                # Unstarted with an error means that it is left to a newer worker. The turn that
                # hands it back must know that already, or it would claim the job again.
                if outcome.error and outcome.ending is Ending.UNSTARTED:
                    self.newer_jobs.add(attempt.claim, outcome.finished_at)
            else:
                attempt.outcome = outcomes.unstarted(attempt, self._db.now())
                taken.append(attempt.outcome)

    def cancel(self, attempt: LiveAttempt) -> None:
        """Signals an attempt whose job was cancelled, or given to another worker."""
        attempt.signal("cancel")
        if attempt.cancelled_at is None and attempt in self.busy:
            attempt.cancelled_at = clock.awake()
            self.watched.add(attempt)
            self.stir()

    def interrupt(self) -> None:
        """Any thread may call it."""
        self._interrupted = True  # First, so that `start` hands back any that we do not find.
        for attempt in self.all():
            attempt.signal("stop")

    def detach(self, attempt: LiveAttempt, outcome: Outcome) -> None:
        """Records an outcome without waiting for the handler. The job stays held until it ends."""
        attempt.detached = msgspec.structs.replace(outcome, held=True)
        self._outbox.outcomes.append(attempt.detached)
        # Another thread's `all` copies `busy` and then `detached`. We add to the second before we
        # take from the first, so it finds the attempt in one of them.
        self.detached.add(attempt)
        for each in (self.busy, self.watched, self._crashed_before):
            each.discard(attempt)
