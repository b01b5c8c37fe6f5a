"""Tells the log and the subscribers what has been committed."""

import logging
import queue
from collections.abc import Iterator, Sequence

import msgspec

from litequeue.model import clock
from litequeue.model.errors import LiteQueueError
from litequeue.model.jobs import Ending, Stage
from litequeue.model.text import printable, storable, title
from litequeue.model.values import Event, EventKind
from litequeue.store.engine.database import Database, Work
from litequeue.store.engine.transaction import Transaction
from litequeue.store.finish import Recorded
from litequeue.store.queries import listing
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.chore import NEVER, HelperThread
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.log import log


def log_attempts(recorded: Sequence[Recorded]) -> None:
    """Logs a line for each attempt whose outcome has been committed."""
    verbose, succeeded = log.isEnabledFor(logging.INFO), Stage.SUCCEEDED
    for each in recorded:
        if verbose or each.stage is not succeeded:
            _log_attempt(each)


def _log_attempt(recorded: Recorded) -> None:
    outcome, stage = recorded.outcome, recorded.stage
    claim, ending = outcome.claim, outcome.ending
    if ending is Ending.UNSTARTED:
        if outcome.error:  # It is left to a newer worker.
            words = claim.id, printable(claim.lane.task), printable(outcome.error.message)
            log.warning("job %d %s was not started. %s", *words)
        return
    if stage is None:
        level, sequel = logging.WARNING, ", but that was refused: its claim had been lost"
    elif stage is Stage.DEAD:
        level, sequel = logging.ERROR, ", and is dead"
    else:
        troubled = ending.spends_retry or ending is Ending.CRASHED
        level = logging.WARNING if troubled else logging.INFO
        sequel = {Stage.SUCCEEDED: "", Stage.CANCELLED: ", and is cancelled"}.get(
            stage, ", and will run again"
        )
        if stage.paused:
            sequel = ", and is paused"
    if not log.isEnabledFor(level):
        return
    if outcome.error:
        sequel += printable(f": {outcome.error.type}: {storable(outcome.error.message, 300)}")
    due_at, started_at = clock.to_datetime(claim.due_at), clock.to_datetime(outcome.started_at)
    duration = max(outcome.finished_at - outcome.started_at, 0) / clock.SECOND
    # A handler that was killed, or is stuck, raised nothing. Its error has where it was.
    stack = outcome.error.traceback if outcome.error and ending.spends_retry else ""
    raised_nothing = not stack.startswith("Traceback") and not outcome.raised
    log.log(
        level,
        "job %d %s attempt %d (due %s, started %s) %s after %.3f s%s",
        *(claim.id, printable(title(claim.lane.task, claim.schedule)), claim.attempt),
        *(each.isoformat(timespec="milliseconds") for each in (due_at, started_at)),
        *(ending.value, duration, sequel),
        exc_info=outcome.raised,
        stack=stack.rstrip() if stack and raised_nothing else None,
        extra={
            "job_id": claim.id,
            "task": claim.lane.task,
            "queue": claim.lane.queue,
            "namespace": claim.lane.namespace,
            "attempt": claim.attempt,
            "due_at": due_at,
            "started_at": started_at,
            "duration": duration,
            "outcome": "refused" if stage is None else ending.value,
        },
    )


#: With this many bytes of events undelivered, the worker claims nothing until they have gone.
BACKLOG = 32 << 20
#: Seconds after which a subscriber that has let it come to that counts as blocked.
BLOCKED = 5.0
# What an event weighs beside its JSON. So about 10,000 small ones make a backlog.
_EVENT_SIZE = 3000
_KINDS: dict[Stage | None, EventKind] = {
    Stage.SUCCEEDED: "succeeded",
    Stage.DEAD: "dead",
    Stage.CANCELLED: "cancelled",
}


def _kind_of(recorded: Recorded) -> EventKind:
    paused = recorded.stage is not None and recorded.stage.paused
    waits = paused or recorded.outcome.ending is Ending.WAITING
    return _KINDS.get(recorded.stage, "waiting" if waits else "retrying")


class Events:
    """Calls the subscribers in the thread that publishes."""

    #: What a subscriber may raise to that thread. All else is logged.
    _passed_on: tuple[type[BaseException], ...] = (KeyboardInterrupt,)

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # The `started` events of jobs that were claimed ahead, and may yet be handed back.
        self._late_starts: dict[int, tuple[LiveAttempt, Event]] = {}

    @property
    def backlogged(self) -> bool:
        """Whether the worker should claim nothing for now, as its listeners are behind."""
        return False

    def of(self, tx: Transaction, kind: EventKind, ids: Sequence[int]) -> list[Event]:
        """Events with the jobs as they are at this point of the transaction."""
        if not (ids and self._registry.subscribers):
            return []
        return [Event(kind, job) for job in listing.infos(tx, ids)]

    def of_outcomes(self, tx: Transaction, recorded: Sequence[Recorded]) -> list[Event]:
        if not (recorded and self._registry.subscribers):
            return []
        plain = listing.of_successes(tx, [each.outcome for each in recorded if each.plain])
        events = [Event("succeeded", job) for job in plain]
        others = [each for each in recorded if each.stage is not None and not each.plain]
        if kinds := {each.outcome.claim.id: _kind_of(each) for each in others}:
            events += [Event(kinds[job.id], job) for job in listing.infos(tx, kinds)]
        return events + self.of(tx, "progress", list(dict.fromkeys(tx.gathering)))

    def commit(self, db: Database, work: Work[list[Recorded]], patience: float | None) -> int:
        """Records outcomes outside a turn, reports them as a turn would, and returns how many."""

        def write(tx: Transaction) -> tuple[list[Recorded], list[Event]]:
            recorded = work(tx)
            return recorded, self.of_outcomes(tx, recorded)

        recorded, events = db.write(write, patience=patience)
        log_attempts(recorded)
        self.publish(events)
        self.forget(recorded)
        return len(recorded)

    def publish_starts(self, attempts: Sequence[LiveAttempt], starts: Sequence[Event]) -> None:
        """Holds back the `started` of a job that was claimed ahead, until the job's next event."""
        pairs = [*zip(attempts, starts, strict=True)]
        # One look at each `start_by`, which a hold in another thread can set at any time.
        late = {pair[1].job.id: pair for pair in pairs if pair[0].start_by}
        self.publish([event for event in starts if event.job.id not in late])
        self._late_starts |= late

    def publish_slow_starts(self) -> None:
        """For jobs claimed ahead that turn out long. Call it while the outbox has no outcome."""
        now = clock.awake()
        slow = [
            attempt.claim.id
            for attempt, _ in self._late_starts.values()
            if attempt.started_at and not attempt.outcome and now > (attempt.start_by or 0)
        ]
        self.publish([self._late_starts.pop(job_id)[1] for job_id in slow])

    def publish(self, events: list[Event]) -> None:
        if self._late_starts:
            events = list(self._with_late_starts(events))
        if events:
            self._send(events)

    def _with_late_starts(self, events: list[Event]) -> Iterator[Event]:
        for event in events:
            if late := self._late_starts.pop(event.job.id, None):
                attempt, started = late
                outcome = attempt.outcome
                if attempt.started_at or (outcome and outcome.ending is not Ending.UNSTARTED):
                    yield started
                elif event.kind == "retrying":
                    continue  # It was handed back, and no one has heard of it.
            yield event

    def forget(self, recorded: Sequence[Recorded]) -> None:
        """Drops any `started` still held back, as a job whose claim was lost has no next event."""
        for each in recorded if self._late_starts else ():
            self._late_starts.pop(each.outcome.claim.id, None)

    def _send(self, events: list[Event]) -> None:
        for event in events:
            self._deliver(event)

    def _deliver(self, event: Event) -> None:
        for subscriber in self._registry.subscribers:
            try:
                subscriber(event)
            except self._passed_on:
                raise
            except BaseException:
                log.exception(
                    "A subscriber failed on the %s event of job %d.", event.kind, event.job.id
                )

    def close(self) -> None:
        """Call after the last event."""


class QueuedEvents(Events):
    """Delivers events in order, on a thread that starts with the first."""

    _passed_on = ()

    def __init__(self, registry: Registry) -> None:
        super().__init__(registry)
        self._queue: queue.SimpleQueue[tuple[list[Event], int] | None] = queue.SimpleQueue()
        self.thread = HelperThread("litequeue-events", self._serve, wanted=False)
        # Bytes so far. Each of the two has one writer, so they need no lock.
        self._published = self._delivered = 0
        self._delivery_began_at = NEVER

    @property
    def backlogged(self) -> bool:
        return self._published - self._delivered >= BACKLOG or log.catching_up

    def _send(self, events: list[Event]) -> None:
        if self._published - self._delivered >= BACKLOG:
            # Claiming nothing does not stop the progress of running jobs from piling up.
            events = [event for event in events if event.kind != "progress"]
        # Only these parts of a job can be large.
        parts = [(e.job.arguments, e.job.result, e.job.history, e.job.steps) for e in events]
        size = len(events) * _EVENT_SIZE + len(msgspec.json.encode(parts, enc_hook=str))
        self._published += size
        self._queue.put((events, size))
        self.thread.wanted = True

    def next_at(self) -> float:
        """Its chore is to complain of a subscriber that keeps the worker from claiming."""
        full = self._published - self._delivered >= BACKLOG
        return self._delivery_began_at + BLOCKED if full else NEVER

    def run(self) -> None:
        if self.next_at() <= clock.awake():
            raise LiteQueueError(
                f"No job can start, because a subscriber has not returned for {BLOCKED:g} s and "
                "too many events wait for it. Have it hand its work to another thread."
            )

    def _serve(self) -> None:
        for events, size in iter(self._queue.get, None):
            events.reverse()
            while events:  # Popped, so that none is kept while this thread waits.
                self._delivery_began_at = clock.awake()
                self._deliver(events.pop())
            self._delivered += size

    def close(self) -> None:
        """Lets the thread end once it has delivered what is queued."""
        self._queue.put(None)
