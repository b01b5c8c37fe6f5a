"""One call of `step` or `spawn`: it gives what an earlier run recorded, or is made and recorded."""

import functools
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any, ClassVar, Literal, NoReturn

from msgspec.structs import replace

from litequeue.model import origin
from litequeue.model.codec import errors, identity
from litequeue.model.codec.calls import Codec
from litequeue.model.codec.hooks import MakeHandle
from litequeue.model.codec.typed_json import Misfit
from litequeue.model.errors import (
    Interrupted,
    InvalidArguments,
    InvalidValue,
    Suspended,
)
from litequeue.model.jobs import Claim
from litequeue.model.journal import Entry, Status
from litequeue.model.options import NewJobs
from litequeue.model.retries import Abort, Snooze
from litequeue.store import enqueue, inserts, journal
from litequeue.system.threads import current_task, in_thread_to_the_end, is_cancel
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.attempts.handler_run import BegunStep, HandlerRun, StepNotStored
from litequeue.worker.attempts.step_errors import Failure, chain, inherited_error
from litequeue.worker.context import refuse_awaitable
from litequeue.worker.workflows import transactions

#: The arguments of one child.
Call = tuple[tuple[Any, ...], dict[str, Any]]
#: Stores a spawn's jobs, and returns their ids.
Commit = Callable[[Sequence[NewJobs]], list[int]]
#: Makes a task's jobs for these calls, as children of a job, and has them committed. This is all
#: that the worker knows of the task that a handler spawns.
EnqueueChildren = Callable[[Claim, Iterable[Call], Commit], list[int]]

MOST_ITEMS = 1_000_000

#: The step that this code runs in.
current_step: "ContextVar[Step | None]" = ContextVar("litequeue_step", default=None)

_SIGNALS = (Suspended, Interrupted, Snooze, Abort, KeyboardInterrupt, GeneratorExit)
_has_digit = re.compile(r"\d").search


def errors_in_flight(attempt: LiveAttempt) -> list[BaseException]:
    """Those whose `except`, `finally` or `__exit__` the caller is in."""
    errors = sys.exception(), inherited_error.get()
    return list(chain(errors, lambda each: each is attempt.callers_error))


def go_on(
    attempt: LiveAttempt,
    run: HandlerRun,
    in_flight: Sequence[BaseException],
    name: str | None = None,
) -> None:
    """Notes that the handler begins a wait, or a step or spawn of this name. Then call `flush`."""
    task, in_handler = current_task(), attempt.is_in_handler()
    with run.lock:
        run.errors.pending.pop(name or "", None)  # A second try, as by a retry decorator.
        for entry in run.errors.take_handled(in_flight, task, in_handler):
            run.add_handled(entry)


class Step(BegunStep):
    """Make it where the handler calls, and then use one of `call` and `acall`."""

    kind: ClassVar[Literal["step", "spawn"]] = "step"
    _stored = ""
    _arguments: str | None = None
    _code: str | None = None
    _in_flight: Sequence[BaseException] = ()
    #: Whether it begins after a cancel, or after the handler has seen its last timeout.
    _is_after_the_end: bool
    outer: "Step | None"
    #: The names of the steps inside it.
    _inner: tuple[str, ...] = ()
    #: Django's connection, if the step has written in an `atomic` block that is open around it.
    written_in: Any = None

    def __init__(
        self,
        attempt: LiveAttempt,
        run: HandlerRun,
        name: str,
        fn: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
    ) -> None:
        self.name, self._attempt, self.run = name, attempt, run
        self._fn, self._args, self._kwargs = fn, args, kwargs
        # A commit takes only as long as a few dozen calls, so here and in `_prepare` the usual
        # step, in a run where nothing has gone wrong, is spared those that it does not need.
        if sys.exception() is not None or inherited_error.get() is not None:
            self._in_flight = errors_in_flight(attempt)
        if run.end or self._in_flight or attempt.signalled or attempt.deadline:
            run.raise_if_ended()
            self._raise_if_cut_short()
        self._is_after_the_end = attempt.reason == "cancel" or attempt.saw_interruption
        if _has_digit(name):
            self._code = origin.code_digest(attempt.handler.function, caller)
        self.outer, self.task = current_step.get() and enclosing_step(run), current_task()
        run.use_name(name, self)
        if self.outer:
            self.outer._inner += (name,)
        if run.errors.pending:
            go_on(attempt, run, self._in_flight, name)

    def _raise_if_cut_short(self) -> None:
        """A job that will run again must not clean up on its way out, as that run would go on."""
        for error in self._in_flight:
            if isinstance(error, KeyboardInterrupt):  # Under `run_due`.
                raise error
        if self._attempt.interrupted and self._attempt.runs_again:
            self._attempt.raise_interrupted()

    def note_write(self, connection: object) -> None:
        self.written_in = connection
        if self.outer:
            self.outer.note_write(connection)

    def call(self) -> Any:
        try:
            self._prepare()
            if self.recorded:
                return self._replay(self.recorded)
            outside = current_step.set(self)
            try:
                if "django.db" in sys.modules:
                    with transactions.noting_writes(self.note_write):
                        value = self._fn(*self._args, **self._kwargs)
                else:
                    value = self._fn(*self._args, **self._kwargs)
            finally:
                current_step.reset(outside)
            return self._save(value if value is None else refuse_awaitable(self.name, value))
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self.run.running.discard(self)

    async def acall(self) -> Any:
        try:
            await self._aprepare()
            if self.recorded:
                return self._replay(self.recorded)
            outside = current_step.set(self)
            try:
                value = self._fn(*self._args, **self._kwargs)
                while inspect.isawaitable(value):
                    value = await value
            finally:
                current_step.reset(outside)
            return await in_thread_to_the_end(self._save, value)
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self.run.running.discard(self)

    async def _aprepare(self) -> None:
        import asyncio

        at_hand = self.run.is_up_to_date and not self._blocks_retry()
        entry = self.run.step_entry(self.kind, self.name) if at_hand else None
        if at_hand and not (entry and entry.value == journal.NOT_LOADED):
            self._prepare()
        else:
            await in_thread_to_the_end(self._prepare)
        if self.recorded and self.recorded.status == "timed_out":
            # A task group cancelled it, when another step failed. That one is being replayed just
            # now, and the group gets the time to do as before.
            while any(each.is_preparing for each in self.run.running.copy()):
                await asyncio.sleep(0.001)
            for _ in range(5):
                await asyncio.sleep(0)

    def _prepare(self) -> None:
        """All that needs the database, before the step is called or replayed."""
        run = self.run
        if run.unsaved:
            run.flush()
        entry = run.step_entry(self.kind, self.name)
        if self._code:
            self._arguments = self._digest_arguments()
        if self._in_flight and (entry is None or entry.cleans_up):
            with run.lock:
                run.errors.add_clean_up(self.name, self._in_flight, self.task)
        if entry is None:
            if (self._in_flight or self._is_after_the_end) and self._blocks_retry():
                run.note_clean_up(self.name, unless_paused=self._attempt.runs_again)
            self.is_called = True
        else:
            self._check(entry)
            self._stored, self.recorded = run.value_of(entry), entry

    def _blocks_retry(self) -> bool:
        """Whether it may clean up for something that the journal does not hold.

        If the attempt were cut short after it, the next would not come this way again.
        """
        if self._is_after_the_end or not self._in_flight:
            return self._is_after_the_end
        signals = any(isinstance(each, Snooze | Abort) for each in self._in_flight)
        return signals or self._attempt.timed_out

    def _digest_arguments(self) -> str:
        if type(fn := self._fn) is functools.partial:
            return identity.of_call((*fn.args, *self._args), fn.keywords | self._kwargs)
        return identity.of_call(self._args, self._kwargs)

    def _check(self, entry: Entry) -> None:
        if entry.kind != self.kind:
            self.run.give_up(
                f"{self.name!r} is now a {self.kind}, but an earlier run recorded it as a "
                f"{entry.kind}. Give the {self.kind} another name, and retry the job."
            )
        if self._code and entry.code == self._code and entry.arguments != self._arguments:
            self.run.give_up(
                f"The {self.kind} {self.name!r} has other arguments than an earlier run recorded "
                "it with, so its number may now stand for other work. Name it after what it works "
                "on, or compute what varies inside a step. Then retry the job."
            )

    def _replay(self, entry: Entry) -> Any:
        if entry.status == "done":
            try:
                return self._codec(Codec.decode_result, self._stored)
            except InvalidArguments as misfit:
                self.run.end_by(misfit)
        if entry.status != "not_stored":
            self._raise_recorded(entry)
        if not self._codec(lambda codec, _: codec.allows_none_result(), None):
            self._give_up_on_result(self._stored)
        return None

    def _raise_recorded(self, entry: Entry) -> NoReturn:
        run, name = self.run, self.name  # The error outlives the step, and must not keep it.

        def give_up(cause: str) -> NoReturn:
            run.give_up(
                f"Step {name!r} failed in an earlier run, and {cause}. Catch the error inside the "
                f"step, and return what you need of it. Then retry with forget=[{name!r}]."
            )

        try:
            error = errors.decode(
                self._stored, lambda lost: give_up(f"its error's {lost!r} could not be stored")
            )
        except Misfit as misfit:
            give_up(f"its error cannot be raised again: {misfit}")
        with run.lock:
            run.errors.add_replayed(Failure(error, entry, self.task), self._in_flight)
        raise error

    def _save(self, value: object) -> Any:
        try:
            stored, copy = self._codec(Codec.store_result, value)
        except InvalidArguments as refusal:
            self._record(self._entry("not_stored", str(refusal)))
            self._give_up_on_result(str(refusal))
        self._record(self._entry("done", stored))
        return copy

    def _record(self, entry: Entry) -> None:
        """A record that outlived a rollback of the step's rows would keep them from being made."""
        run, connection = self.run, self.written_in
        at_risk = connection and transactions.can_roll_back(connection)
        if not at_risk or run.db.joined_transaction() is connection:
            run.save_step(entry)
            self._keep_for_this_run(entry)
            return

        def save() -> None:
            # Unless it has been forgotten since, or the block has also ended the job.
            if run.uncommitted.get(entry.name) is entry and not self._attempt.completed:
                run.save_step(run.uncommitted.pop(entry.name))
                self._keep_for_this_run(entry)

        run.uncommitted[entry.name] = entry
        connection.on_commit(save, robust=True)  # If the save fails, that ends the run anyway.

    def _keep_for_this_run(self, entry: Entry) -> None:
        """Its name is freed if the step around it fails, or if it is cancelled as it commits."""
        if self.outer or self.task:
            self.run.entries[entry.key] = replace(entry, value=journal.NOT_LOADED)

    def _give_up_on_result(self, refusal: str) -> NoReturn:
        self.run.give_up(
            f"{refusal} Step {self.name!r} is done all the same, and no retry calls it again. A "
            "retry gets None from it, if its function's return hint allows that.",
            StepNotStored,
        )

    def _entry(self, status: Status, value: str | None) -> Entry:
        position, cleans_up = self.run.next_position(), int(bool(self._in_flight))
        return Entry(
            self.kind,
            self.name,
            0,
            position,
            status,
            value,
            None,
            self._arguments,
            self._code,
            cleans_up,
        )

    def _fail(self, error: BaseException) -> None:
        """Lets the name be used again, and keeps the error in case the handler goes on."""
        run, entry = self.run, None
        if isinstance(error, Interrupted):
            self._attempt.note_found(error)
        if run.end is None and self.is_called and not _is_signal(error):
            if not is_cancel(error):
                entry = self._entry("failed", errors.encode(error))
            elif not self._attempt.interrupted:  # So it was the handler that cancelled it.
                timeout = TimeoutError(f"Step {self.name!r} was cancelled by its handler.")
                entry = self._entry("timed_out", errors.encode(timeout))
        with run.lock:
            for name in self._inner:  # The handler does not go on from these, but from this one.
                run.errors.pending.pop(name, None)
            if entry or isinstance(error, Snooze):
                run.errors.add_raised(error, self._in_flight, self.task)
            if entry:
                run.errors.add_pending(Failure(error, entry, self.task))
        run.free_names([self.name, *self._inner])

    def _codec(self, convert: Callable[[Codec, Any], Any], value: object) -> Any:
        most, make_handle = self.run.registry.max_payload, self.run.registry.job_handle
        if lasting := _with_same_hint(self._fn):
            try:
                return convert(_shared_codec(lasting, most, make_handle), value)
            except InvalidArguments:
                pass  # It is raised again below, with this step's name.
        return convert(Codec(self._fn, self.name, most, make_handle=make_handle), value)


class Spawn(Step):
    """A step whose commit also enqueues. It gives its children's ids, and has only `call`."""

    kind = "spawn"
    _fn: EnqueueChildren
    #: Set for `spawn_all`.
    items: Iterable[Any] | None = None

    def call(self) -> list[int]:
        try:
            self._prepare()
            return self._job_ids()
        except BaseException as error:
            self._fail(error)
            raise
        finally:
            self.run.running.discard(self)

    def _prepare(self) -> None:
        if self.items is not None:
            self.items = list(itertools.islice(self.items, MOST_ITEMS + 1))
            if len(self.items) > MOST_ITEMS:
                raise InvalidValue(
                    f"spawn_all {self.name!r} has over {MOST_ITEMS:,} items. Give each child a "
                    "share of them."
                )
        super()._prepare()

    def _digest_arguments(self) -> str:
        if self.items is None:
            return identity.of_call(self._args, self._kwargs)
        return identity.of_items(list(self.items))

    def _job_ids(self) -> list[int]:
        if self.recorded and self.recorded.status != "done":
            self._raise_recorded(self.recorded)
        items = [identity.of_value(item) for item in self.items or ()]
        if self.recorded:
            spawned = journal.spawned_in(self._stored)
            return _in_order_of(items, spawned.items, spawned.spawned)
        calls = (
            [(self._args, self._kwargs)]
            if self.items is None
            else (((item,), {}) for item in self.items)
        )
        commit = functools.partial(self._commit, items)
        return list(self._fn(self.run.claim, calls, commit))

    def _commit(self, items: list[str], new: Sequence[NewJobs]) -> list[int]:
        run, entry = self.run, self._entry("done", None)
        inserts.make_lanes(run.db, new)
        ids = run.write_step(lambda tx: enqueue.spawn(tx, run.claim, entry, new, items), entry)
        self._keep_for_this_run(entry)
        return ids


def _in_order_of(items: list[str], recorded: list[str], ids: list[int]) -> list[int]:
    """The children of the `recorded` items, in the order of `items` if those are the same ones."""
    if items == recorded or sorted(items) != sorted(recorded) or not items:
        return ids
    ordered = [0] * len(ids)
    places = sorted(range(len(items)), key=items.__getitem__)
    for place, (_, job) in zip(places, sorted(zip(recorded, ids, strict=True)), strict=True):
        ordered[place] = job
    return ordered


def enclosing_step(run: HandlerRun) -> Step | None:
    """The step of this run that the caller is inside."""
    step = current_step.get()
    return step if step and step.run is run else None


def _is_signal(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_signal, error.exceptions))
    return isinstance(error, _SIGNALS)


def _unhinted():  # type: ignore[no-untyped-def]
    pass


def _with_same_hint(fn: Callable[..., Any]) -> Callable[..., Any] | None:
    """A function that is safe to keep in a cache, as it holds none of the job's data."""
    function = getattr(fn, "__func__", fn)
    if type(function) is not FunctionType or vars(function):
        return function if _is_kept_by_its_module(function) else None
    if function.__name__ == "<lambda>":
        return _unhinted
    is_local = "<locals>" in function.__qualname__
    holds_data = function.__closure__ or function.__defaults__ or function.__kwdefaults__
    return None if is_local and holds_data else function


def _is_kept_by_its_module(function: Any) -> bool:
    """As a class or a decorated function usually is, and a wrapper made for one job is not."""
    if type(function) not in (FunctionType, BuiltinFunctionType, type):
        return False
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is function


@functools.lru_cache(maxsize=256)
def _shared_codec(function: Callable[..., Any], most: int, make_handle: MakeHandle | None) -> Codec:
    """To read a function's hints takes longer than to commit its step."""
    return Codec(function, "step", most, make_handle=make_handle)
