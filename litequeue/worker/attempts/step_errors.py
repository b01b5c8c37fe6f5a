"""What became of the errors of a run's steps, and whether one that escapes allows a retry.

A step's error is *pending* at first, and is forgotten if the run ends there: a retry calls the step
again. Once the handler goes on to other work it is *handled*, and recorded, because that work may
have been chosen for it. A step that begins while an error is being raised or caught *cleans up* for
that error, and may have undone earlier steps.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from litequeue.model.errors import LiteQueueError
from litequeue.model.journal import Entry, Key, RetryBlock
from litequeue.system.threads import is_cancel

if TYPE_CHECKING:
    from asyncio import Task


#: Says whether an error is to be left out, with all that is behind it.
Skip = Callable[[BaseException], bool]

# Each error holds on to its frames and their variables, so only the latest are told apart.
_MOST_TRACED = 1000

#: The error in whose `except`, `finally` or `__exit__` this code's asyncio task was made.
inherited_error: ContextVar[BaseException | None] = ContextVar("litequeue_error", default=None)


@dataclass(frozen=True, slots=True, eq=False)
class Failure:
    """A step's error, with the entry that would record it."""

    error: BaseException
    entry: Entry
    #: The asyncio task in which the step ran, if any.
    task: "Task[Any] | None"


@dataclass(slots=True)
class _Trace:
    #: Kept, so that no other object gets its `id`.
    error: BaseException
    #: The step that raised it, until that is recorded.
    pending: Failure | None = None
    recorded: list[Failure] = field(default_factory=list)
    clean_ups: list[str] = field(default_factory=list)
    #: If it came out of a step, the errors that were being raised or caught when that began.
    raised_during: list[BaseException] | None = None
    #: The asyncio task in which it was first seen, if any.
    task: "Task[Any] | None" = None

    @property
    def has_cancelled_its_task(self) -> bool:
        return is_cancel(self.error) and self.task is not None and self.task.cancelled()


def chain(
    errors: Iterable[BaseException | None],
    skip: Skip,
    is_last: Callable[[BaseException], bool] = lambda _: False,
) -> Iterator[BaseException]:
    """Errors, those in whose place they were raised, and the members of any groups."""
    todo, seen = list(errors), set()
    while todo:
        if (each := todo.pop()) is not None and id(each) not in seen and not skip(each):
            seen.add(id(each))
            yield each
            if not is_last(each):
                todo += [each.__context__, each.__cause__]
                if isinstance(each, BaseExceptionGroup):
                    todo += each.exceptions


class StepErrors:
    """Call it with the run's lock held."""

    def __init__(self) -> None:
        #: By the step's name.
        self.pending: dict[str, Failure] = {}
        self._traces: dict[int, _Trace] = {}

    def _trace(self, error: BaseException, task: "Task[Any] | None" = None) -> _Trace:
        trace = self._traces.pop(id(error), None) or _Trace(error, task=task)
        self._traces[id(error)] = trace
        if len(self._traces) > _MOST_TRACED:
            del self._traces[next(iter(self._traces))]
        return trace

    def add_raised(
        self, error: BaseException, in_flight: Sequence[BaseException], task: "Task[Any] | None"
    ) -> None:
        """Notes that it came out of a step. It may go on through the steps around that one."""
        trace = self._trace(error, task)
        trace.raised_during = [*(trace.raised_during or ()), *in_flight]

    def add_pending(self, failure: Failure) -> None:
        self.pending[failure.entry.name] = self._trace(failure.error).pending = failure

    def add_replayed(self, failure: Failure, in_flight: Sequence[BaseException]) -> None:
        self.add_raised(failure.error, in_flight, failure.task)
        self._trace(failure.error).recorded.append(failure)

    def add_clean_up(
        self, name: str, errors: Sequence[BaseException], task: "Task[Any] | None"
    ) -> None:
        for trace in [self._trace(error, task) for error in errors]:
            own = [*trace.recorded, *filter(None, [trace.pending])]
            if all(each.entry.name != name for each in own):  # A second try cleans nothing up.
                trace.clean_ups.append(name)

    def take_handled(
        self, in_flight: Sequence[BaseException], task: object, in_handler: bool
    ) -> list[Entry]:
        """The entries of the errors that the handler goes on from, by a call from this place.

        A step in another thread or task is not among them: it may have been under way regardless.
        """
        handled = [
            each
            for each in self.pending.values()
            if in_handler
            or (task is not None and each.task is task)
            or any(each.error is error for error in in_flight)
        ]
        for each in handled:
            del self.pending[each.entry.name]
            trace = self._trace(each.error)
            trace.pending = None
            trace.recorded.append(each)
        return [each.entry for each in handled]

    def recorded_in_flight(self, clean_up: str) -> tuple[Key, ...]:
        """The recorded errors that a step cleans up for."""
        traces = [each for each in self._traces.copy().values() if clean_up in each.clean_ups]
        return tuple(failure.entry.key for each in traces for failure in each.recorded)

    def forget(self, name: str) -> list[Key]:
        """Returns the other entries that go with this step's."""
        self.pending.pop(name, None)
        others = []
        for trace in self._traces.values():
            if any(each.entry.name == name for each in trace.recorded):
                self._lift(set(trace.clean_ups), but_for=trace.raised_during or ())
                trace.recorded, trace.clean_ups = [], []
            elif name in trace.clean_ups:
                trace.clean_ups = [each for each in trace.clean_ups if each != name]
                if not trace.clean_ups:
                    # Nothing is left of what the handler did about the error, so it is pending
                    # again. Were it to stay recorded, no retry would call its step.
                    for failure in trace.recorded:
                        self.pending[failure.entry.name] = trace.pending = failure
                        others.append(failure.entry.key)
                    trace.recorded = []
        return others

    def _lift(self, clean_ups: set[str], but_for: Sequence[BaseException]) -> None:
        """A clean-up for a step's error was also noted for its causes, and for what wraps it."""
        for trace in self._traces.values() if clean_ups else ():
            if trace.clean_ups and not any(trace.error is each for each in but_for):
                trace.clean_ups = [each for each in trace.clean_ups if each not in clean_ups]

    def retry_block(self, escaping: BaseException, job: int, skip: Skip) -> RetryBlock | None:
        """Why a retry could not put this error right, if it could not."""
        if not self._traces:
            return None

        errors = self._escaping([escaping], skip)
        traces = [self._traces[id(each)] for each in errors if id(each) in self._traces]
        if any(isinstance(each, BaseExceptionGroup) for each in errors):
            # A task group cancels its other tasks for this error, and leaves them out of it.
            cancels = (each for each in self._traces.values() if each.has_cancelled_its_task)
            traces += [each for each in cancels if each.clean_ups and not skip(each.error)]
        clean_ups = [name for trace in traces for name in trace.clean_ups]
        steps = [failure.entry.key for trace in traces for failure in trace.recorded]
        if not clean_ups and not steps:
            return None
        waits = [each._wait for each in errors if isinstance(each, LiteQueueError) and each._wait]
        escaped = (*steps, *(key for waiter, key in waits if waiter == job))
        return RetryBlock(tuple(dict.fromkeys(clean_ups)), escaped)

    def _escaping(
        self, outermost: Sequence[BaseException | None], skip: Skip
    ) -> list[BaseException]:
        """Their chain, but for the errors that a step was dealing with when it failed in its turn.

        As the wallet's step may, in an `except` for the card's. A retry then tries the wallet.
        """
        errors = list(chain(outermost, skip, self._is_own_failure))
        for error in [each for each in errors if self._is_own_failure(each)]:
            if (trace := self._traces.get(id(error))) and trace.raised_during is not None:
                inside_the_step = _skipping_too(skip, [error, *trace.raised_during])
                errors += self._escaping([error.__context__, error.__cause__], inside_the_step)
        return errors

    def _is_own_failure(self, error: BaseException) -> bool:
        """Whether it comes from steps that a retry calls again, and nothing was done about it."""
        if trace := self._traces.get(id(error)):
            return trace.raised_during is not None and not (trace.clean_ups or trace.recorded)
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return bool(members) and all(map(self._is_own_failure, members))


def _skipping_too(skip: Skip, errors: Sequence[BaseException]) -> Skip:
    return lambda error: any(error is each for each in errors) or skip(error)
