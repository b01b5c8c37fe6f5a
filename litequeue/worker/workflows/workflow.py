"""What a handler does with its journal. Each call is checked here against the state of its run."""

import gc
import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType, MethodType
from typing import TYPE_CHECKING, Any

from litequeue.model import checks, clock
from litequeue.model.codec import identity, messages
from litequeue.model.codec.hooks import JobHandle
from litequeue.model.codec.typed_json import Misfit
from litequeue.model.errors import Interrupted, InvalidArguments, InvalidValue
from litequeue.model.jobs import Claim
from litequeue.model.journal import Entry, Suspension
from litequeue.model.options import NewJob, NewJobs
from litequeue.model.values import Progress
from litequeue.store import journal, runs
from litequeue.store import messages as stored_messages
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Transaction
from litequeue.system.threads import in_thread_to_the_end
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.attempts.handler_run import Effects, HandlerRun, effect_digest
from litequeue.worker.registry import Registry
from litequeue.worker.workflows import transactions, waits
from litequeue.worker.workflows.step import (
    EnqueueChildren,
    Spawn,
    Step,
    enclosing_step,
    errors_in_flight,
    go_on,
)

if TYPE_CHECKING:
    import asyncio

#: The part of a wait that blocks. It is given the time left to any `asyncio.timeout` around it.
Find = Callable[[int | None], Any]
#: Is called in the transaction of an enqueue, with the new jobs' ids.
AfterEnqueue = Callable[[Transaction, list[int]], object]


class Workflow:
    def __init__(self, attempt: LiveAttempt) -> None:
        self._attempt = attempt
        self.run = run = attempt.run or attempt.begin_run()
        #: Begins a step, given its name, its function, its arguments and its caller's frame.
        self.step = partial(Step, attempt, run)

    # Spawns and checkpoints.

    def spawn(
        self,
        name: str,
        enqueue: EnqueueChildren,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
        items: Iterable[Any] | None,
    ) -> Spawn:
        spawn = Spawn(self._attempt, self.run, name, enqueue, args, kwargs, caller)
        spawn.items = items
        return spawn

    def checkpoint(self, value: object) -> Callable[[], None]:
        """Encodes the value as it is now, and returns the part that blocks."""
        registry = self.run.registry
        assert registry.job_handle is not None
        stored = messages.encode("The checkpoint", value, registry.max_payload, registry.job_handle)
        return partial(self.run.checkpoint, stored)

    def last_checkpoint(self, kind: object) -> Any:
        typed = messages.MessageType(kind, self.run.registry.job_handle, "last_checkpoint")
        if (stored := self.run.last_checkpoint()) in (None, "null"):
            return None
        try:
            return typed.decode(stored)
        except Misfit as misfit:
            raise InvalidArguments(
                f"The last checkpoint does not fit this type: {misfit}. Ask for the type that it "
                "was stored as, or retry the job with restart=True."
            ) from None

    def last_result(self, kind: object) -> Any:
        typed = messages.MessageType(kind, self.run.registry.job_handle, "last_result")
        claim = self.run.claim
        found = self.run.db.read(lambda tx: runs.last_result(tx, claim))
        if found is None or found.result == "null":
            return None
        try:
            return typed.decode(found.result)
        except Misfit as misfit:
            raise InvalidArguments(
                f"The result of job {found.job}, this schedule's latest success, does not fit this "
                f"type: {misfit}. Ask for a type that also takes it, or delete the earlier runs."
            ) from None

    def idempotency_key(self) -> str:
        claim, step = self.run.claim, enclosing_step(self.run)
        parts = f"{claim.id} {claim.enqueued_at} {claim.nonce} {step.name if step else ''}"
        return hashlib.sha256(parts.encode()).hexdigest()[:32]

    # Waits.

    def gather(self, jobs: Any, return_errors: bool, timeout: int | None) -> "BegunWait":
        one = not isinstance(jobs, Iterable) or isinstance(jobs, str)
        ids = [self._id_of(job) for job in ([jobs] if one else jobs)]
        self._begin_wait("gather")

        def find(outer_timeout: int | None) -> Any:
            found = waits.gather_jobs(
                self.run, ids, return_errors, timeout, outer_timeout, self._report_all_done
            )
            return found[0] if one and isinstance(found, list) else found

        return BegunWait(self._attempt, self.run, find)

    def _report_all_done(self, count: int) -> None:
        self._attempt.report(Progress(count, count))

    def suspend(self, name: str, duration: int | None, at: int | None) -> "BegunWait":
        self._begin_wait("suspend")
        return BegunWait(
            self._attempt, self.run, partial(waits.suspend, self.run, name, duration, at)
        )

    def receive(self, name: str, kind: object, timeout: int | None) -> "BegunWait":
        self._begin_wait("receive")
        return BegunWait(
            self._attempt, self.run, partial(waits.receive, self.run, name, kind, timeout)
        )

    def _id_of(self, job: object) -> int:
        if not isinstance(job, JobHandle):
            raise checks.wrong_type("jobs", "a Job or several, as from spawn or lq.job(id)", job)
        if job._location != self.run.db.location:
            raise InvalidValue(f"gather names job {job.id} of another database, {job._location}.")
        return job.id

    def check_going_on(self, call: str) -> None:
        self.run.raise_if_ended()
        if self._attempt.completed:
            raise InvalidValue(
                f"{call}() was called after complete(), which ends the job. Call complete() last."
            )

    def _begin_wait(self, call: str) -> None:
        attempt, run = self._attempt, self.run
        self.check_going_on(call)
        if step := enclosing_step(run):
            run.give_up(
                f"{call}() was called inside step {step.name!r}. A step runs to its end once, so "
                "it cannot wait. Move the wait out of the step."
            )
        if not attempt.is_in_handler():
            run.give_up(
                f"{call}() was called outside the handler's own thread or asyncio task. To wait "
                "for several things at once, spawn a child for each and gather those."
            )
        if attempt.interrupted and (run.errors.pending or attempt.saw_interruption):
            # It may be here only because it was cut short, which no later run would be.
            attempt.raise_interrupted()
        _refuse_transaction(run, transactions.open_alias())
        go_on(attempt, run, errors_in_flight(attempt))

    # Plain enqueues and sends.

    def enqueue(
        self,
        registry: Registry,
        db: Database,
        new: list[NewJobs],
        connection: object,
        submit: Callable[[list[NewJobs], AfterEnqueue | None], list[int]],
    ) -> list[int]:
        """Has `submit` store those of the jobs that no run before a wait has enqueued."""
        run, claim = self.run, self.run.claim
        receipt = self._receipt(db, connection)
        singles = [job for each in new for job in each.singly()]
        plain = [at for at, job in enumerate(singles) if job.options.key is None]
        digests = {} if receipt is None else {at: _digest(registry, singles[at]) for at in plain}
        found = self._replay(run.enqueues, [*digests.values()])
        ids = {at: job for at, job in zip(digests, found, strict=True) if job is not None}
        todo = [at for at in range(len(singles)) if at not in ids]
        noted = [at for at in todo if at in digests]
        keyed = [] if claim.key is None or db.location != run.db.location else todo
        own_key = [n for n, at in enumerate(keyed) if _has_key_of(claim, singles[at])]

        def also(tx: Transaction, made: list[int]) -> None:
            if receipt and noted:
                self._leave_receipt(receipt, tx)
            if own_key and (follow_up := made[own_key[-1]]) != claim.id:
                journal.save(tx, claim, Entry("follow_up", value=str(follow_up)), lock=False)

        if todo:
            rest = [singles[at].alone() for at in todo] if ids else new
            ids |= zip(todo, submit(rest, also if receipt or own_key else None), strict=True)
            run.enqueues.add([digests[at] for at in noted], [ids[at] for at in noted], receipt or 0)
        return [ids[at] for at in range(len(singles))]

    def send(
        self, db: Database, job: int, name: str, value: object, stored: str, connection: object
    ) -> None:
        """Sends a message, unless a run before a wait has."""
        run, receipt = self.run, self._receipt(db, connection)
        if receipt is None:
            return stored_messages.send(db, job, name, stored, connection)
        digests = [effect_digest(str(job), name, identity.of_value(value))]
        if self._replay(run.sends, digests) == [None]:
            also = partial(self._leave_receipt, receipt) if receipt else None
            stored_messages.send(db, job, name, stored, connection, also)
            run.sends.add(digests, [job], receipt)
        return None

    def _replay(self, made: Effects, digests: list[int]) -> Sequence[int | None]:
        if not (digests and self.run.claim.is_workflow):  # No earlier run has waited.
            return [None] * len(digests)
        return made.replay(self.run.entries, digests)

    def _receipt(self, db: Database, connection: object) -> int | None:
        """0 if an enqueue or send commits by itself, and None if it is not to be recorded."""
        if step := enclosing_step(self.run):
            if joined := connection or (db.open_transaction and db.open_transaction()):
                step.note_write(joined)
            return None  # The step's own record keeps it from being made again.
        if self._attempt.outcome is not None:
            return None  # The caller is a thread or a task that has outlived its handler.
        if connection is None and not (db.open_transaction and db.open_transaction()):
            return 0
        # A transaction of another database cannot tell this one whether it has committed.
        return secrets.randbits(62) + 1 if db.location == self.run.db.location else None

    def _leave_receipt(self, receipt: int, tx: Transaction) -> None:
        journal.save(tx, self.run.claim, Entry("receipt", str(receipt)), lock=False)


class BegunWait:
    """A wait that the handler has begun. Each call gives its answer, or raises `Suspended`."""

    def __init__(self, attempt: LiveAttempt, run: HandlerRun, find: Find) -> None:
        self._attempt, self.run, self._look = attempt, run, find

    def call(self) -> Any:
        return self._answer(self._find(None))

    async def acall(self) -> Any:
        with _taken_over(await _timeouts_around_caller()) as outer_timeout:
            _refuse_transaction(self.run, await transactions.aopen_alias())
            # Once more, as a step that the handler has just cancelled has only now had its turn.
            go_on(self._attempt, self.run, errors_in_flight(self._attempt))
            return self._answer(await in_thread_to_the_end(self._find, outer_timeout))

    def _find(self, outer_timeout: int | None) -> object:
        try:
            return self._look(outer_timeout)
        except Interrupted as error:
            self._attempt.note_found(error)
            raise

    def _answer(self, found: object) -> Any:
        if isinstance(found, Suspension):
            self.run.end = self.run.end or found
            self.run.raise_if_ended()
        return found


def _refuse_transaction(run: HandlerRun, alias: str | None) -> None:
    if alias is not None:
        run.give_up(
            f"The handler waits inside an open transaction on Django's database {alias!r}. A "
            "wait ends the run, which would roll that transaction back. Move the wait out of "
            "the atomic block, or commit before it."
        )


def _has_key_of(claim: Claim, job: NewJob) -> bool:
    return (job.options.key, job.options.namespace) == (claim.key, claim.lane.namespace)


def _digest(registry: Registry, job: NewJob) -> int:
    arguments, options = job.arguments, job.options
    if "[" in arguments:  # It may have a set, which another process writes in another order.
        with suppress(InvalidArguments):
            codec = registry.handlers[options.task].codec
            arguments = codec.fingerprint(arguments, options.call_note)
    return effect_digest(options.namespace, options.task, arguments)


async def _timeouts_around_caller() -> "list[asyncio.Timeout]":
    """Those of the `async with asyncio.timeout(...)` blocks that the current task may be in.

    asyncio has no call that lists them. But while a task is paused, the garbage collector can list
    what each of its coroutines holds, and that includes the `__aexit__` of each open block.
    """
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    found: asyncio.Future[list[asyncio.Timeout]] = loop.create_future()

    def look() -> None:
        held: list[object] = []
        coroutine = task and task.get_coro()
        while coroutine is not None:
            held += gc.get_referents(coroutine)
            coroutine = getattr(coroutine, "cr_await", None)
        owners = [each.__self__ if type(each) is MethodType else each for each in held]
        if not found.done():
            found.set_result([each for each in owners if type(each) is asyncio.Timeout])

    loop.call_soon(look)
    return await found


@contextmanager
def _taken_over(timeouts: "Sequence[asyncio.Timeout]") -> Iterator[int | None]:
    """Stops these timers for a moment, and gives the microseconds that the first of them has left.

    A timer ends with the run, and so could never fire during a wait. The wait times out for it.
    """
    import asyncio

    stopped = {}
    for timeout in timeouts:
        with suppress(RuntimeError):  # Its block has ended, and only a variable holds it.
            if (when := timeout.when()) is not None:
                timeout.reschedule(None)
                stopped[timeout] = when
    left = min(stopped.values()) - asyncio.get_running_loop().time() if stopped else None
    try:
        yield None if left is None else max(round(left * clock.SECOND), 0)
    finally:
        for timeout, when in stopped.items():
            timeout.reschedule(when)
