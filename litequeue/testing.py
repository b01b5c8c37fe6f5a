"""For an application's own tests: `eager` runs jobs at once, and `crashes` kills their worker."""

import itertools
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from litequeue.api.handles import SharedState
from litequeue.api.lite_queue import LiteQueue
from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.jobs import Claim, Ending
from litequeue.model.journal import Entry
from litequeue.store import finish, opening, workers
from litequeue.store.engine.database import Database, Work
from litequeue.store.engine.sqlite.dialect import Scratch
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.worker import test_signals
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.context import current_attempt

__all__ = ["crashes", "eager"]

T = TypeVar("T")


def _check_queue(lq: object) -> None:
    if not isinstance(lq, LiteQueue):
        raise checks.wrong_type("lq", "a LiteQueue", lq)


@contextmanager
def eager(lq: LiteQueue) -> Iterator[None]:
    """In this block, an enqueue or a send runs whatever is then due, and raises a handler's error.

    Inside a handler or a transaction, that is put off until it has ended, or at the latest until
    the next enqueue or the end of the block. No schedule fires.
    """
    _check_queue(lq)
    shared, block = lq._shared, _EagerBlock(lq)
    outer, shared.on_new_work = shared.on_new_work, block.on_new_work
    outer_block = _eager_block.get()
    _eager_block.set(block)
    try:
        yield
        block.catch_up()
    finally:
        block.is_open, shared.on_new_work = False, outer
        _eager_block.set(outer_block)  # Not `reset`: an async fixture may end in another context.


class _EagerBlock:
    def __init__(self, lq: LiteQueue) -> None:
        self._lq, self.is_open = lq, True
        self._is_behind = False
        self._running = threading.Lock()

    def on_new_work(self, connection: object) -> None:
        self._is_behind = True
        if current_attempt.get():
            return
        if in_atomic := _django_connections_in_atomic():
            in_atomic[0].on_commit(lambda: self.on_new_work(None))
            return
        db = self._lq._shared.db
        if connection is None and not (db.open_transaction and db.open_transaction()):
            self.catch_up()

    def catch_up(self) -> None:
        # The test's own asyncio tasks wait their turn. Any other thread may be one that a running
        # handler waits for, so it leaves its job to whoever is running them.
        waits = _eager_block.get() is self
        while self.is_open and (self._is_behind or waits) and self._running.acquire(waits):
            # A subscriber or a lifespan that enqueues must not wait for the run that it is in.
            mark = _eager_block.set(None)
            try:
                is_behind, self._is_behind, waits = self._is_behind, False, False
                if is_behind:
                    self._lq.run_due(schedules=False)
            finally:
                _eager_block.reset(mark)
                self._running.release()


_eager_block: ContextVar[_EagerBlock | None] = ContextVar("litequeue_eager", default=None)


def _django_connections_in_atomic() -> list[Any]:
    """This thread's, without those that are only in the blocks that wrap a `TestCase`."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is None or "settings" not in vars(connections):
        return []
    return [
        each
        for each in connections.all(initialized_only=True)
        if not all(block._from_testcase for block in each.atomic_blocks)
    ]


def crashes(lq: LiteQueue) -> Iterator["Crash"]:
    """Yields once for each point at which a worker could die in the jobs that the loop enqueues.

    The points are before and after each commit of a step, spawn, checkpoint, wait or outcome.
    Each round has an empty temporary database, and runs its jobs with `crash.run_due()`.
    """
    _check_queue(lq)
    if lq._started:
        raise InvalidValue("crashes() runs the jobs itself, and lq is started. Call lq.stop().")
    for point in itertools.count():
        with _temporary_database(lq._shared) as db:
            yield (crash := Crash(lq, db, point))
        if not crash._reached:
            raise InvalidValue(
                "No job ran in this round of crashes(), so it proves nothing. Inside the loop, "
                "enqueue a job and then call crash.run_due()."
            )
        if not crash._has_later_point:
            return


class _Death(BaseException):
    """Stands for `kill -9`."""


class _MortalDatabase(Scratch):
    """Refuses every write from a death until the recovery, whatever the handler catches."""

    death: _Death | None = None

    def _write(self, work: Work[T], access: Access, deadline: float) -> T:
        if self.death:
            raise self.death
        return super()._write(work, access, deadline)


@contextmanager
def _temporary_database(shared: SharedState) -> Iterator[_MortalDatabase]:
    with ExitStack() as stack:
        project = sys.modules.get("litequeue.django.project_queue")
        if project and isinstance(shared, project.ProjectState):
            from litequeue.django.testing import TestDatabase

            for_django = TestDatabase(shared.alias, _MortalDatabase)  # It has rollbacks.
            stack.callback(for_django.discard)
            db = for_django.db
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="litequeue-test-"))
            db = _MortalDatabase(Path(folder).resolve() / "jobs.db", lambda: None)
            stack.callback(db.close)
            opening.connect(db, create=True)
        assert isinstance(db, _MortalDatabase)
        own = shared.open_db, shared.registry.database, shared.on_new_work
        shared.open_db, shared.registry.database = db, (db.location, False)
        shared.on_new_work = None  # `eager` would run the jobs where no death can reach them.
        try:
            yield db
        finally:
            shared.open_db, shared.registry.database, shared.on_new_work = own


class Crash:
    """One round of `crashes`. It prints as the point at which the worker died."""

    def __init__(self, lq: LiteQueue, db: _MortalDatabase, point: int) -> None:
        self._lq, self._db, self._fatal_point = lq, db, point
        self._reached = 0
        self._died_at: str | None = None
        self._died_before_commit = False
        # The attempts that run, and those whose outcomes are about to be committed.
        self._running: list[LiveAttempt] = []
        self._ended: list[LiveAttempt] = []
        # Steps in several threads commit one at a time, so that the points have an order.
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return self._died_at or "before the worker has died"

    def run_due(self, *, raise_errors: bool = True, schedules: bool = True) -> None:
        """`lq.run_due`, but it dies if it comes to this round's point, recovers, and runs on."""
        try:
            self._run(raise_errors, schedules)
            if self._db.death:
                self._db.death = None
                _recover(self._db)
                self._run(raise_errors, schedules)
        except Exception as error:
            error.add_note(f"In this round of crashes(): {self}")
            raise

    @property
    def _has_later_point(self) -> bool:
        return self._died_before_commit or self._reached > self._fatal_point + 1

    def _run(self, raise_errors: bool, schedules: bool) -> None:
        registry, thread_mark = self._lq._shared.registry, _current_crash.set(self)
        registry.around_commit = self._around_commit
        try:
            with (
                test_signals.round_ended.connected(self._on_round_ended),
                test_signals.turn_committed.connected(self._on_turn_committed),
            ):
                self._lq.run_due(raise_errors=raise_errors, schedules=schedules)
        except _Death:
            pass
        finally:
            registry.around_commit, self._running, self._ended = None, [], []
            _current_crash.reset(thread_mark)

    def _around_commit(self, claim: Claim, entry: Entry, commit: Callable[[], T]) -> T:
        before, after = _describe_entry(entry)
        with self._lock:
            self._reach(claim, before, before_commit=True)
            result = commit()
            self._reach(claim, after)
        return result

    def _on_round_ended(self, loop: object) -> None:
        """A round ends with its job's run, and the next one commits the outcome."""
        if _current_crash.get() is not self:  # It is another worker of this process.
            return
        if self._db.death:
            raise self._db.death
        for attempt in [each for each in self._running if each.outcome]:
            self._running.remove(attempt)
            self._ended.append(attempt)
            point = f"after it {_describe_outcome(attempt)}, before its outcome's commit"
            self._reach(attempt.claim, point, before_commit=True)

    def _on_turn_committed(self, claimed: list[LiveAttempt]) -> None:
        if _current_crash.get() is self:
            ended, self._ended = self._ended, []
            self._running += [each for each in claimed if each.worker.db is self._db]
            for attempt in ended:
                point = f"after it {_describe_outcome(attempt)}, and its outcome was committed"
                self._reach(attempt.claim, point)

    def _reach(self, claim: Claim, point: str, *, before_commit: bool = False) -> None:
        if self._db.death:
            raise self._db.death
        self._reached += 1
        if self._reached == self._fatal_point + 1:
            self._died_at = f"job {claim.id} ({claim.lane.task}), {point}"
            self._died_before_commit = before_commit
            self._db.death = death = _Death(self._died_at)
            for attempt in self._running:  # So that no `finally` gets to call another step.
                attempt.begin_run().end = death
            raise death


_current_crash: ContextVar[Crash | None] = ContextVar("litequeue_crash", default=None)


def _recover(db: Database) -> None:
    """Does what the next worker would, without the wait by which that makes sure of a death."""

    def take_back(tx: Transaction) -> None:
        for pulse in workers.pulses(tx):
            finish.recover(tx, pulse, "Its worker's process ended while it ran.")
        workers.expel(tx, workers.registered(tx))

    db.write(take_back)


def _describe_entry(entry: Entry) -> tuple[str, str]:
    """The points before and after its commit."""
    what = f"{entry.kind} {entry.name!r}"
    if entry.kind in ("gather", "checkpoint"):  # Their names say nothing.
        what = f"a {entry.kind}"
    if entry.status == "open":
        did = "began to wait"
    elif entry.status != "done":
        did = "timed out" if entry.status == "timed_out" else "failed"
    elif entry.kind == "step":
        did = "ran"
    else:
        did = "was made" if entry.kind in ("spawn", "checkpoint") else "ended"
    return f"after {what} {did}, before its commit", f"after {what} {did} and was committed"


def _describe_outcome(attempt: LiveAttempt) -> str:
    assert attempt.outcome is not None
    ending = attempt.outcome.ending
    own_words = {Ending.SUCCEEDED: "returned", Ending.WAITING: "stopped at a wait"}
    return own_words.get(ending, ending.replace("_", " "))
