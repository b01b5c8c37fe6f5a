"""What became of the errors of a run's steps, and whether one that escapes allows a retry.

A step's error is *pending* at first, and is forgotten if the run ends there: a retry calls the step
again. Once the handler goes on to other work it is *handled*, and recorded, because that work may
have been chosen for it. A step that begins while an error is being raised or caught *cleans up* for
that error, and may have undone earlier steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from litequeue.model.errors import LiteQueueError
from litequeue.model.jobs.journal import Entry, Key, RetryBlock

# Each error holds on to its frames and their variables, so only the latest are told apart.
_MOST_TRACED = 1000


@dataclass(frozen=True, slots=True, eq=False)
class Failure:
    """A step's error, with the entry that would record it."""

    error: BaseException
    entry: Entry
    #: The asyncio task in which the step ran, if any.
    task: object


@dataclass(slots=True)
class _Trace:
    #: Kept, so that no other object gets its `id`.
    error: BaseException
    #: The step that raised it, until that is recorded.
    pending: Failure | None = None
    recorded: list[Failure] = field(default_factory=list)
    clean_ups: list[str] = field(default_factory=list)


def chain(
    error: BaseException | None,
    skip: Callable[[BaseException], bool],
    is_last: Callable[[BaseException], bool] = lambda _: False,
) -> Iterator[BaseException]:
    """An error, those in whose place it was raised, and the members of any groups."""
    todo, seen = [error], set()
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

    def _trace(self, error: BaseException) -> _Trace:
        trace = self._traces.pop(id(error), None) or _Trace(error)
        self._traces[id(error)] = trace
        if len(self._traces) > _MOST_TRACED:
            del self._traces[next(iter(self._traces))]
        return trace

    def add_pending(self, failure: Failure) -> None:
        self.pending[failure.entry.name] = self._trace(failure.error).pending = failure

    def add_replayed(self, failure: Failure) -> None:
        self._trace(failure.error).recorded.append(failure)

    def add_clean_up(self, name: str, errors: Sequence[BaseException]) -> None:
        for trace in map(self._trace, errors):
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

    def retry_block(
        self, escaping: BaseException, job: int, skip: Callable[[BaseException], bool]
    ) -> RetryBlock | None:
        """Why a retry could not put this error right, if it could not."""
        if not self._traces:
            return None

        def is_own_failure(error: BaseException) -> bool:
            # As of the wallet's step, in an `except` for the card's: a retry tries the wallet.
            trace = self._traces.get(id(error))
            return bool(trace and trace.pending and not trace.clean_ups)

        errors = list(chain(escaping, skip, is_own_failure))
        traces = [self._traces[id(each)] for each in errors if id(each) in self._traces]
        clean_ups = [name for trace in traces for name in trace.clean_ups]
        steps = [failure.entry.key for trace in traces for failure in trace.recorded]
        if not clean_ups and not steps:
            return None
        waits = [each._wait for each in errors if isinstance(each, LiteQueueError) and each._wait]
        escaped = (*steps, *(key for waiter, key in waits if waiter == job))
        return RetryBlock(tuple(dict.fromkeys(clean_ups)), escaped)
