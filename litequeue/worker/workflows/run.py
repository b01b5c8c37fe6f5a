"""What one run of a handler has done so far, from the top until it returns or waits."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn, TypeVar

from litequeue.model.errors import InvalidValue, Suspended
from litequeue.model.jobs.options import NewJobs
from litequeue.model.jobs.signals import Abort
from litequeue.model.jobs.suspension import Suspension
from litequeue.model.jobs.transitions import Claim
from litequeue.store import inserts
from litequeue.store.engine.database import Database, Work
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.workflows import children, steps
from litequeue.store.workflows.answers import Answer
from litequeue.worker.registry import Registry

T = TypeVar("T")
#: Stores a spawn's jobs, and returns their ids.
Commit = Callable[[Sequence[NewJobs]], list[int]]


class BrokenWorkflow(Abort):
    """No later run could get past this point, so the job is dead whatever its handler does."""


class Run:
    """Made at a handler's first step, spawn or wait. Any of the handler's threads may use it."""

    def __init__(self, db: Database, registry: Registry, claim: Claim) -> None:
        self.db, self.registry, self.claim = db, registry, claim
        #: The wait at which it stopped, or why it cannot go on. The first of these stands.
        self.end: Suspension | BrokenWorkflow | None = None
        #: How often it has reached each wait, by kind and name.
        self.repeats: Counter[tuple[str, str]] = Counter()
        #: What earlier runs recorded of their waits and steps, each read when first needed. A job's
        #: very first run has nothing to read.
        first = claim.attempt == 1 and claim.first_due_at is None
        self.answers: dict[str, Answer] | None = {} if first else None
        self._steps: dict[str, str | None] | None = {} if first else None
        # Counted here, because an index to find it by would add a page to each step's commit.
        self._next_position = 0
        self._names: set[str] = set()
        self._lock = threading.Lock()

    def read(self, work: Work[T]) -> T:
        """Reads what the job has stored or needs, or raises `ClaimLost`."""

        # This worker may have been frozen while another finished the job, which was then pruned.
        # Its steps, answers and children would seem never to have been there.
        def while_ours(tx: Transaction) -> T:
            steps.check_claim(tx, self.claim)
            return work(tx)

        return self.db.read(while_ours)

    def raise_if_ended(self) -> None:
        if isinstance(self.end, Suspension):
            raise suspended(self.claim)
        if self.end is not None:
            raise self.end

    def give_up(self, reason: str) -> NoReturn:
        error = BrokenWorkflow(reason)
        self.end = self.end or error
        raise error

    def use_name(self, name: str) -> None:
        self.raise_if_ended()
        with self._lock:
            if name in self._names:
                raise InvalidValue(
                    f"Step {name!r} was already used in this run. Give each step, spawn and "
                    "suspend its own name, with the loop's index if it is in a loop."
                )
            self._names.add(name)

    def may_have_recorded(self, name: str) -> bool:
        """False only if that is known without a read."""
        return self._steps is None or name in self._steps

    def recorded(self, name: str) -> str | None:
        """The stored result of a step or spawn that an earlier run finished."""
        job, earlier = self.claim.id, self._earlier_steps()
        if name not in earlier:
            return None
        return earlier[name] or self.read(lambda tx: steps.step_result(tx, job, name))

    def _earlier_steps(self) -> dict[str, str | None]:
        if self._steps is None:
            found, position = self.read(lambda tx: steps.finished(tx, self.claim.id))
            with self._lock:
                if self._steps is None:  # Or another thread was first, and may have saved since.
                    self._next_position, self._steps = position, found
        return self._steps

    def next_position(self) -> int:
        """Where the next step to finish will stand among the job's steps."""
        self._earlier_steps()
        return self._next_position

    def _take_position(self) -> int:
        """Call after `recorded`, or once `may_have_recorded` has said no."""
        with self._lock:
            self._next_position += 1
            return self._next_position - 1

    def save_step(self, name: str, result: str) -> None:
        claim, position = self.claim, self._take_position()
        self.db.write(lambda tx: steps.save_step(tx, claim, name, position, result), Access.APPEND)

    def spawn(self, name: str, make: Callable[[Commit], list[int]]) -> list[int]:
        """Call `use_name` first. `make` is called only if no earlier run has spawned these."""
        if (stored := self.recorded(name)) is not None:
            if (ids := children.spawned_in(stored)) is None:
                self.give_up(
                    f"{name!r} is now a spawn, but an earlier run recorded it as a step. Give the "
                    "spawn another name, and retry the job."
                )
            return ids
        return make(partial(self._commit_spawn, name))

    def _commit_spawn(self, name: str, new: Sequence[NewJobs]) -> list[int]:
        inserts.make_lanes(self.db, new)
        claim, at = self.claim, self._take_position()
        return self.db.write(lambda tx: children.spawn(tx, claim, name, at, new), Access.APPEND)


def suspended(claim: Claim) -> Suspended:
    return Suspended(f"Job {claim.id} waits, and will run again from the top.")
