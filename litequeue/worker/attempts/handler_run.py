"""One run of a handler, from the top until it returns or waits, and its view of the journal."""

import hashlib
import itertools
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

from litequeue.model.errors import (
    ClaimLost,
    DatabaseUnavailable,
    InvalidArguments,
    InvalidValue,
    LiteQueueError,
    Suspended,
)
from litequeue.model.jobs import Claim, claim_lost
from litequeue.model.journal import Entry, Key, RetryBlock, Suspension, Unsaved
from litequeue.model.retries import Abort
from litequeue.store import journal
from litequeue.store.engine.database import Database, Work
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.worker.attempts.step_errors import StepErrors
from litequeue.worker.registry import Registry

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


_CHECKPOINT = Key("checkpoint")
# Seconds between looks at the steps that outlast their handler.
_NAP = 0.005
# A loop may go on through thousands of steps after a cancel, and each note repeats all the names.
_MOST_NOTED = 100


class BrokenWorkflow(Abort):
    """No later run could get past this point, so the job is dead whatever its handler does."""


class StepNotStored(BrokenWorkflow, InvalidArguments):
    """A step's function has returned what cannot be stored."""


class BegunStep:
    """A step or a spawn, as far as its run keeps track of it until it ends."""

    name: str
    #: The step that it is inside.
    outer: "BegunStep | None"
    #: The asyncio task that it runs in, if any.
    task: "asyncio.Task[Any] | None"
    #: An earlier run's record of it. If there is none, its function `is_called`.
    recorded: Entry | None = None
    is_called = False

    @property
    def can_end(self) -> bool:
        """False if the handler has left it behind on an event loop that no longer runs."""
        return self.task is None or self.task.get_loop().is_running()

    @property
    def is_preparing(self) -> bool:
        return self.task is not None and not (self.is_called or self.recorded)


class HandlerRun:
    """Made when a handler first needs its journal. Any of the handler's threads may use it."""

    def __init__(self, db: Database, registry: Registry, claim: Claim) -> None:
        self.db, self.registry, self.claim = db, registry, claim
        #: The wait at which it stopped, or why it cannot go on. The first of these stands.
        self.end: Suspension | BaseException | None = None
        #: Guards the fields below, and is never held during a read or a write.
        self.lock = threading.Lock()
        self.errors = StepErrors()
        self.enqueues, self.sends = Effects("enqueue"), Effects("send")
        #: How often it has reached each wait, by kind and name.
        self.repeats: Counter[tuple[str, str]] = Counter()
        #: For each name and type that it has received, the messages that did not fit.
        self.skipped_messages: dict[Any, Any] = {}
        #: The steps and spawns that have begun and not ended.
        self.running: set[BegunStep] = set()
        #: By name, the steps that are recorded only once an `atomic` block has committed.
        self.uncommitted: dict[str, Entry] = {}
        self._names: set[str] = set()
        self._handler_has_ended = False

        # A job's very first run has nothing to read.
        first = claim.attempt == 1 and claim.first_due_at is None
        self._entries: dict[Key, Entry] | None = {} if first else None
        #: Gives the next entry's position, once `entries` has been read. It is counted here,
        #: because an index to find it by would add a page to each step's commit.
        self.next_position = itertools.count().__next__
        #: Entries that this run goes by already, and that must be committed before it does more.
        self.unsaved: dict[Key, Entry] = {}
        # Held through the writes whose order matters.
        self._writing = threading.Lock()
        self._clean_ups: tuple[str, ...] = ()
        # The first checkpoint, and the counts of failures and crashes that go with it.
        self._began_at: str | None = None
        self._has_checkpointed = False
        self._counts = claim.failures, claim.crashes

    # Whether it may go on.

    def raise_if_ended(self) -> None:
        if isinstance(self.end, Suspension):
            raise Suspended(f"Job {self.claim.id} waits, and will run again from the top.")
        if self.end is not None:
            raise self.end

    def give_up(self, reason: str, kind: type[BrokenWorkflow] = BrokenWorkflow) -> NoReturn:
        error = kind(reason)
        self.end = self.end or error
        raise error

    def use_name(self, name: str, step: BegunStep | None = None) -> None:
        """Begins a step, a spawn or a suspend. A step or a spawn then counts as `running`."""
        with self.lock:
            if self._handler_has_ended and not (step and step.outer):
                raise claim_lost(self.claim)
            if name in self._names:
                raise InvalidValue(
                    f"Step {name!r} was already used in this run. Give each step, spawn and "
                    "suspend its own name. In a loop, name it after what it works on."
                )
            self._names.add(name)
            if step:
                self.running.add(step)

    def free_names(self, names: list[str]) -> None:
        with self.lock:
            self._names.difference_update(names)

    def naps_until_steps_end(self) -> Iterator[float]:
        """Call once the handler has ended. Its other threads and tasks may still be in steps."""
        with self.lock:
            self._handler_has_ended = True
        while any(step.can_end for step in self.running.copy()):
            yield _NAP

    def let_go(self) -> None:
        """Call once the outcome is known. Errors hold frames, which lead back to this run."""
        self.errors = StepErrors()

    # Reading the journal.

    def read(self, work: Work[T]) -> T:
        """Reads what the job has stored or needs, or raises `ClaimLost`."""

        # This worker may have been frozen while another finished the job, which was then pruned.
        # Its entries and its children would seem never to have been there.
        def while_ours(tx: Transaction) -> T:
            journal.check_claim(tx, self.claim)
            return work(tx)

        try:
            return self.db.read(while_ours)
        except (DatabaseUnavailable, ClaimLost) as error:
            self.end_by(error)

    def end_by(self, error: LiteQueueError) -> NoReturn:
        """Fails the attempt, whatever the handler does.

        One that caught this as a step's own error would take a path that no other run takes.
        """
        self.end = self.end or error
        raise error

    @property
    def entries(self) -> dict[Key, Entry]:
        """The journal, which a run reads once."""
        if self._entries is None:
            found = self.read(lambda tx: journal.load(tx, self.claim.id))
            last = max((entry.position for entry in found), default=-1)
            with self.lock:
                if self._entries is None:  # Or another thread was first, and may have saved since.
                    self.next_position = itertools.count(last + 1).__next__
                    self._entries = {entry.key: entry for entry in found}
        return self._entries

    @property
    def is_up_to_date(self) -> bool:
        """Whether `entries` and `flush` would do without the database."""
        return self._entries is not None and not self.unsaved

    def step_entry(self, kind: str, name: str) -> Entry | None:
        """Steps and spawns share their names, so it may be of the other kind."""
        # A plain tuple is quicker to make than a `Key`.
        entries: dict[Any, Entry] = self._entries or self.entries
        other = "spawn" if kind == "step" else "step"
        # Its own kind first: a migration that could not tell which it was has left both.
        return entries.get((kind, name, 0)) or entries.get((other, name, 0))

    def value_of(self, entry: Entry) -> str:
        if entry.value == journal.NOT_LOADED:
            return self.read(lambda tx: journal.value_of(tx, self.claim.id, entry.key)) or "null"
        return entry.value or "null"

    # Writing to it.

    def write(self, work: Work[T], entry: Entry | None = None) -> T:
        """`entry` is the one that `work` saves, if any."""
        if entry and (around := self.registry.around_commit):
            return around(self.claim, entry, lambda: self.write(work))  # type: ignore[no-any-return]
        try:
            return self.db.write(work, Access.APPEND)
        except (DatabaseUnavailable, ClaimLost) as error:
            self.end_by(error)

    def write_step(self, work: Work[T], entry: Entry) -> T:
        """`write`, for a new step or spawn. That shows the job not to be stuck at a crash."""
        if not self._counts[1]:
            return self.write(work, entry)
        with self._writing:
            done = self._write_with_counts(work, entry, self.claim.failures, 0)
            self._counts = self._counts[0], 0
            return done

    def write_new_wait(self, work: Work[T], entry: Entry) -> T:
        """`write`, for a wait that no earlier run has reached."""
        with self._writing:
            done = self._write_with_counts(work, entry, 0, 0)
            self._counts = 0, 0
            return done

    def _write_with_counts(self, work: Work[T], entry: Entry, failures: int, crashes: int) -> T:
        claim = self.claim

        def both(tx: Transaction) -> T:
            if (failures, crashes) != (claim.failures, claim.crashes):
                journal.set_counts(tx, claim, failures, crashes)
            return work(tx)

        done = self.write(both, entry)
        claim.failures, claim.crashes = failures, crashes
        return done

    def save_step(self, entry: Entry) -> None:
        """Its function has been called, so if this commit fails, the outcome takes the entry."""
        claim = self.claim
        try:
            self.write_step(lambda tx: journal.save(tx, claim, entry), entry)
        except DatabaseUnavailable:
            self.unsaved[entry.key] = entry
            raise

    def add_handled(self, entry: Entry) -> None:
        """Call with `lock` held. From now on its step gives this error, and `flush` commits it."""
        assert self._entries is not None  # The step that failed has read them.
        self._entries[entry.key] = self.unsaved[entry.key] = entry

    def flush(self) -> None:
        """Call before anything that rests on the errors which the handler has gone on from."""
        if not self.unsaved:
            return
        with self._writing:
            entries = list(self.unsaved.copy().values())

            def save_all(tx: Transaction) -> None:
                for each in entries:
                    journal.save(tx, self.claim, each)

            self.write(save_all, entries[0] if entries else None)
            for each in entries:
                del self.unsaved[each.key]  # Only now, so that other threads wait for it too.

    @property
    def has_cleaned_up(self) -> bool:
        """If so, the job ends for good if this run is cut short."""
        return bool(self._clean_ups)

    def note_clean_up(self, name: str, *, unless_paused: bool) -> None:
        """Commits, before a step is called, that the job must not simply run again after it."""
        if len(self._clean_ups) >= _MOST_NOTED:
            return
        with self._writing:
            block = RetryBlock((*self._clean_ups, name), self.errors.recorded_in_flight(name))

            def work(tx: Transaction) -> None:
                if unless_paused:
                    journal.refuse_if_paused(tx, self.claim)
                journal.set_retry_block(tx, self.claim, block)

            self.write(work)
            self._clean_ups = block.clean_ups

    def forget(self, name: str) -> None:
        self.raise_if_ended()
        self.flush()
        entries, claim = self.entries, self.claim
        with self._writing:
            with self.lock:
                if any(step.name == name for step in self.running):
                    raise InvalidValue(f"Step {name!r} is still running, and cannot be forgotten.")
                self._names.discard(name)
                self.uncommitted.pop(name, None)
                keys = {Key("step", name), Key("spawn", name), *self.errors.forget(name)}
                for key in keys:
                    entries.pop(key, None)
            clean_ups = tuple(each for each in self._clean_ups if each != name)

            def work(tx: Transaction) -> None:
                journal.set_retry_block(tx, claim, RetryBlock(clean_ups) if clean_ups else None)
                journal.forget(tx, claim.id, keys)
                tx.wake_workers |= self.has_cleaned_up  # A pause may have waited for this.

            self.write(work)
            self._clean_ups = clean_ups

    def last_checkpoint(self) -> str | None:
        entry = self.entries.get(_CHECKPOINT)
        return None if entry is None else self.value_of(entry)

    def checkpoint(self, value: str) -> None:
        entry = Entry("checkpoint", value=value)
        with self._writing:
            if not self._has_checkpointed:
                self._began_at = self.last_checkpoint() if any(self._counts) else None
                self._has_checkpointed = True
            counts = self._counts if value == self._began_at else (0, 0)
            self._write_with_counts(lambda tx: journal.save(tx, self.claim, entry), entry, *counts)
            self.entries[_CHECKPOINT] = entry

    def for_outcome(self) -> tuple[Unsaved, ...]:
        """What is to be written with the outcome of a run that has an `end`."""
        found = [*map(Unsaved, self.unsaved.copy().values())]
        if isinstance(self.end, Suspension):
            found += [*self.enqueues.to_record(), *self.sends.to_record()]
        return tuple(found)


def effect_digest(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest())


class Effects:
    """A handler's plain enqueues, or its sends, which its runs after a wait must not make again.

    Most handlers never wait. So a run only keeps a short note of each in memory, and they are added
    to the journal with the outcome of a run that does wait. Each is known by its digest, and by how
    many like it came before.
    """

    def __init__(self, kind: Literal["enqueue", "send"]) -> None:
        self._kind, self._lock = kind, threading.Lock()
        # From the journal: for each digest and count, the job.
        self._recorded: dict[int, dict[int, int]] | None = None
        self._reached: Counter[int] = Counter()
        # The digest, the job and the receipt of each that this run has made, packed tightly.
        self._made = array("Q")

    def replay(self, entries: Mapping[Key, Entry], digests: Sequence[int]) -> list[int | None]:
        """For each call, the job that an earlier run got from it, or None if it is to be made."""
        with self._lock:
            if self._recorded is None:
                self._recorded = defaultdict(dict)
                for entry in [each for each in list(entries.values()) if each.kind == self._kind]:
                    self._recorded[int(entry.name, 16)][entry.repeat] = int(entry.value or 0)
            recorded = self._recorded
            return [self._next(recorded, each) if each in recorded else None for each in digests]

    def _next(self, recorded: dict[int, dict[int, int]], known_by: int) -> int | None:
        self._reached[known_by] += 1
        return recorded[known_by].get(self._reached[known_by] - 1)

    def add(self, digests: Sequence[int], jobs: Sequence[int], receipt: int) -> None:
        with self._lock:
            for each, job in zip(digests, jobs, strict=True):
                self._made.extend((each, job, receipt))

    def to_record(self) -> Iterator[Unsaved]:
        made, recorded = self._made[:], self._recorded or {}
        counts: dict[int, Iterator[int]] = defaultdict(itertools.count)
        for each, job, receipt in zip(made[::3], made[1::3], made[2::3], strict=True):
            repeat = next(n for n in counts[each] if n not in recorded.get(each, ()))
            yield Unsaved(Entry(self._kind, f"{each:016x}", repeat, value=str(job)), receipt)
