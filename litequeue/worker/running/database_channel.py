"""A job's channel that writes steps, spawns, waits and `complete` straight to the database."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache, partial

from msgspec import Struct

from litequeue.model import text
from litequeue.model.errors import ClaimLost
from litequeue.model.jobs.log_tail import LINE_LENGTH, Line
from litequeue.model.jobs.transitions import Claim, claim_lost
from litequeue.model.values import ErrorInfo, Progress
from litequeue.store.engine.database import Database
from litequeue.store.jobs import finish
from litequeue.worker.registry import Handler, Registry
from litequeue.worker.reporting.log import log
from litequeue.worker.reporting.log_buffer import LogBuffer
from litequeue.worker.running import outcomes
from litequeue.worker.running.attempt import LiveAttempt
from litequeue.worker.running.blocked import BlockedHandlers
from litequeue.worker.running.shared_loop import SharedLoop
from litequeue.worker.workflows.run import Run
from litequeue.worker.workflows.workflow import Workflow

_storable_level = lru_cache(partial(text.storable, longest=30))


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What the attempts of one worker share, in one process."""

    db: Database
    registry: Registry
    worker: int
    event_loop: SharedLoop = field(default_factory=SharedLoop)
    #: The attempts with progress that has not been collected yet.
    progressed: set[LiveAttempt] = field(default_factory=set)
    log_buffer: LogBuffer = field(default_factory=LogBuffer)
    blocked: BlockedHandlers = field(default_factory=BlockedHandlers)
    warned_of_sleep: set[Handler] = field(default_factory=set)


class DatabaseChannel(Struct):
    # A struct, as one is made for every attempt, and most are never used.
    _attempt: LiveAttempt
    _shared: Surroundings

    @property
    def claim(self) -> Claim:
        return self._attempt.claim

    @property
    def worker(self) -> int:
        return self._shared.worker

    @property
    def interrupted(self) -> bool:
        return self._attempt.see_interruption()

    @property
    def interruption(self) -> str:
        return self._attempt.interruption

    @property
    def is_last_attempt(self) -> bool:
        return self._attempt.is_last

    @property
    def on_event_loop(self) -> bool:
        return self._shared.event_loop.is_current

    def note_return(self) -> ErrorInfo | None:
        attempt = self._attempt
        if attempt.run:
            attempt.run.raise_if_ended()
        if attempt.saw_interruption:
            attempt.raise_interrupted()
        attempt.returned = True
        return outcomes.given_up_with(attempt, self._shared.db.now())

    def fatal_error(self, error: BaseException) -> ErrorInfo | None:
        return outcomes.fatal_error(self._attempt, error, self._shared.db.now())

    def sleep(self, seconds: float) -> None:
        handler = self._attempt.handler
        if self.on_event_loop and handler not in self._shared.warned_of_sleep:
            self._shared.warned_of_sleep.add(handler)
            log.warning(
                "Task %r calls current_job().sleep(), which holds up every async job of this "
                "worker. Use `await current_job().asleep(...)`.",
                handler.name,
            )
        self._attempt.sleep(seconds)

    def report(self, progress: Progress) -> None:
        self._attempt.progress = progress
        self._shared.progressed.add(self._attempt)

    def log(self, level: str, message: str) -> None:
        claim, now = self._attempt.claim, self._shared.db.now()
        line = Line(now, claim.attempt, _storable_level(level), text.storable(message, LINE_LENGTH))
        self._shared.log_buffer.add(claim.id, line)

    def awaiting(
        self, location: str, job: int
    ) -> AbstractContextManager[Callable[[], object] | None]:
        # No job has the id 0. That of a job in another database would name one of ours.
        ours = location == self._shared.db.location
        return self._shared.blocked.awaiting(self._attempt, job if ours else 0)

    def raise_if_told_to_stop(self) -> None:
        if self._attempt.told_to_stop:
            self._attempt.raise_interrupted()

    def workflow(self) -> Workflow:
        return Workflow(self._attempt, self._run(), self.report)

    def _run(self) -> Run:
        attempt, shared = self._attempt, self._shared
        return attempt.run or attempt.adopt(Run(shared.db, shared.registry, attempt.claim))

    def complete(self, connection: object, value: object) -> None:
        attempt = self._attempt
        if attempt.run:
            attempt.run.raise_if_ended()
        if attempt.saw_interruption:
            raise claim_lost(attempt.claim)
        result, note = outcomes.encode_result(attempt, value)
        try:
            self._shared.db.write_with(
                connection, lambda tx: finish.complete(tx, attempt.claim, result, note)
            )
        except ClaimLost:
            attempt.see_interruption()  # A handler that rolls back and returns has done nothing.
            raise
        attempt.completed = True
