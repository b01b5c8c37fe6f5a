"""What a worker has to write about its jobs. It keeps each item until a commit has taken it."""

from collections import deque

import msgspec

from litequeue.model import clock, text
from litequeue.model.errors import DatabaseUnavailable
from litequeue.model.jobs import Ending, Outcome
from litequeue.model.values import ErrorInfo, Event, Progress
from litequeue.store import limits, logs
from litequeue.store.engine.database import Database, RowLocked
from litequeue.store.engine.transaction import Transaction
from litequeue.store.finish import Recorded, finish, report_progress
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.attempts.log_buffer import LogBuffer
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.reporting.events import Events
from litequeue.worker.reporting.log import log

#: Seconds between writes of progress.
THROTTLE = 0.1
# Seconds for which it writes outcomes singly, before beats and turns get their go.
_SLICE = 0.1
# A handler's first line runs a little after we note its start.
_START_MARGIN = 20_000


class Outbox:
    """Turns write most of it. Its own chore is to write the outcomes that a turn failed with."""

    def __init__(
        self,
        db: Database,
        events: Events,
        progressed: set[LiveAttempt],
        log_buffer: LogBuffer,
        patience: float | None,
    ) -> None:
        self._db, self.events, self._progressed, self._patience = db, events, progressed, patience
        self._log_buffer = log_buffer
        #: The awake time at which outcomes were last committed.
        self.written_at = 0.0
        self.outcomes: list[Outcome] = []
        #: Outcomes that a turn failed to write. They stay out of shared transactions.
        self.failed: list[Outcome] = []
        # Those of them that the present pass has not come to, and the first error that it has met.
        self._untried: deque[Outcome] = deque()
        self._failure: Exception | None = None
        self._progress: dict[LiveAttempt, Progress] = {}
        self._starts: dict[LiveAttempt, int | None] = {}
        self._unconfirmed: set[LiveAttempt] = set()
        self._next_collection = self._retry_at = 0.0

    def __bool__(self) -> bool:
        return bool(self.outcomes or self._progress or self._starts or self._log_buffer.batch)

    @property
    def pending(self) -> bool:
        """Whether any outcome is still to be written."""
        return bool(self.outcomes or self.failed)

    @property
    def expects_starts(self) -> bool:
        return bool(self._unconfirmed)

    def expect_start(self, attempt: LiveAttempt) -> None:
        """Notes a rate-limited job, whose real start time is still to be written."""
        self._unconfirmed.add(attempt)

    def collect_progress(self) -> None:
        """Picks up progress and start times: at once if the attempt has ended, or throttled."""
        self._log_buffer.collect_for(self.outcomes)
        if not (self._progressed or self._unconfirmed):
            return
        if everyone := clock.awake() >= self._next_collection:
            self._next_collection = clock.awake() + THROTTLE
        for attempt in list(self._progressed):
            if everyone or attempt.outcome:
                # The handler sets `progress` and then adds the attempt. We discard and then read,
                # so a report that we just miss leaves the attempt in the set for next time.
                self._progressed.discard(attempt)
                assert attempt.progress is not None
                self._progress[attempt] = attempt.progress
        for attempt in list(self._unconfirmed):
            if attempt.outcome and attempt.outcome.ending is Ending.UNSTARTED:
                self._starts[attempt] = None
            elif attempt.outcome:
                self._starts[attempt] = min(
                    attempt.outcome.finished_at, attempt.outcome.started_at + _START_MARGIN
                )
            elif everyone and attempt.started_at:
                self._starts[attempt] = attempt.started_at + _START_MARGIN
        self._unconfirmed.difference_update(self._starts)

    def write(self, tx: Transaction) -> tuple[list[Recorded], list[Event]]:
        """Writes everything. Call `clear` after the commit."""
        for attempt, at in self._starts.items():
            limits.confirm_start(tx, attempt.claim, at)
        logs.append(tx, self._log_buffer.batch)
        saved = [
            attempt.claim.id
            for attempt, reported in self._progress.items()
            if report_progress(tx, attempt.claim, reported)
        ]
        events = self.events.of(tx, "progress", saved)
        recorded = finish(tx, self.outcomes)
        return recorded, events + self.events.of_outcomes(tx, recorded)

    def clear(self) -> None:
        if self.outcomes:
            self.outcomes, self.written_at = [], clock.awake()
        self._progress.clear()
        self._starts.clear()
        self._log_buffer.clear()

    def isolate(self) -> None:
        """After a shared transaction failed, has each outcome written by itself."""
        self.failed += self.outcomes
        self._retry_at = 0.0
        # Log lines get another turn, unless nothing else can have been at fault.
        lines = self._log_buffer.batch if self.outcomes else []
        self.clear()
        self._log_buffer.batch = lines

    def next_at(self) -> float:
        if self._untried:
            return NOW
        return self._retry_at if self.failed else NEVER

    def run(self) -> None:
        """Does a slice of a pass through `failed`."""
        if not self._untried:
            self._untried, self._failure, self._retry_at = deque(self.failed), None, NEVER
        until = clock.awake() + _SLICE
        while self._untried and clock.awake() < until:
            try:
                self._write_singly(self._untried[0])
            except RowLocked as error:
                self._failure = self._failure or error
            except DatabaseUnavailable:
                raise
            except Exception as error:
                self._failure = self._failure or error
            else:
                self.failed.remove(self._untried[0])
                self.written_at = clock.awake()
            self._untried.popleft()
        if not self._untried:
            self._retry_at = min(self._retry_at, clock.awake() + 1)
        if self._failure:
            raise self._failure

    def _write_singly(self, outcome: Outcome) -> None:
        try:
            self.events.commit(self._db, lambda tx: finish(tx, [outcome]), self._patience)
        except DatabaseUnavailable:
            raise
        except Exception as error:
            note = ErrorInfo("ResultNotStored", text.storable(str(error), 1000))
            bare = msgspec.structs.replace(outcome, result=None, error=note)
            self.events.commit(self._db, lambda tx: finish(tx, [bare]), self._patience)
            log.warning("The outcome of job %d was recorded without its details.", bare.claim.id)
