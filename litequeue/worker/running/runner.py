"""Where attempts run. Each runner has a number of slots, and only the worker's loop calls it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from litequeue.worker.chores.chore import NEVER
from litequeue.worker.registry import Handler
from litequeue.worker.running.attempt import LiveAttempt

# The spares for each slot, beyond its first, that only the jobs which handlers await may take.
# With these, a job can always await one that awaits a third, whatever else has blocked.
_RESERVED_SPARES = 3


class Runner(ABC):
    """It is also a chore of the loop, for upkeep such as starting threads.

    To interrupt an attempt, call its `signal`. A runner that has more to do about that sets the
    attempt's `on_signal`.
    """

    #: Whether it takes very short jobs beyond its free slots. See `dispatch/prefetch.py`.
    prefetches = False

    def __init__(self, wake: Callable[[], None], slots: int) -> None:
        self._wake, self.slots = wake, slots
        #: How many attempts it has, and how many of those are not known to be very short.
        self.load = self.slow_load = 0
        #: Attempts that ignore their timeout or their cancel. A spare slot stands in for each.
        self.stuck: set[LiveAttempt] = set()
        #: Attempts that block in `result()`. A spare stands in for each of these too.
        self.blocked: set[LiveAttempt] = set()
        # Any thread adds an attempt here once it is done with it, and then calls `_wake`.
        self._done: deque[LiveAttempt] = deque()

    @property
    def held(self) -> int:
        """How many of its attempts have given up their slots."""
        return len(self.stuck | self.blocked) if self.blocked else len(self.stuck)

    @property
    def capacity(self) -> int:
        return self.slots + min(self.held, self.slots)

    @property
    def reserve(self) -> int:
        """Room beyond `capacity` for awaited jobs, as those in the spares may block too."""
        if not self.blocked:
            return 0
        return min(max(self.held - self.slots, 0), _RESERVED_SPARES * self.slots)

    @property
    def free(self) -> int:
        """Below zero while it has jobs that were claimed ahead."""
        return self.capacity - self.load

    @property
    def tops_up(self) -> bool:
        """Whether it takes more very short jobs while it still works through the last ones."""
        return False

    def submit(self, attempts: list[LiveAttempt]) -> None:
        self.load += len(attempts)
        self.slow_load += sum([not attempt.quick for attempt in attempts])
        self._start(attempts)

    def finished(self) -> list[LiveAttempt]:
        """The attempts that it is done with. One without an outcome was never started."""
        attempts = [self._done.popleft() for _ in range(len(self._done))]
        self.load -= len(attempts)
        if self.slow_load:
            self.slow_load -= sum([not attempt.quick for attempt in attempts])
        if self.stuck:
            self.stuck.difference_update(attempts)
        if self.blocked:
            self.blocked.difference_update(attempts)
        return attempts

    @abstractmethod
    def _start(self, attempts: list[LiveAttempt]) -> None:
        """Neither blocks nor raises."""

    def withdraw(self) -> None:
        """Gives up the attempts that have not started. They come out of `finished`."""
        return

    def whereabouts(self, attempt: LiveAttempt) -> str:
        """The stack of a handler that is still running, if it can be had."""
        return ""

    def next_at(self) -> float:
        return NEVER

    def run(self) -> None:
        return

    def close(self) -> None:
        """Call once it has no attempts."""
        return


@dataclass
class Runners:
    """A worker's runners, and which of them a task's jobs go to."""

    #: For all jobs that have no other runner.
    threads: Runner
    processes: Runner | None = None
    coroutines: Runner | None = None
    #: The jobs that blocked handlers await, which start before any others.
    awaited: tuple[int, ...] = ()
    #: Those that any declared task goes to. The others' free slots are of no use.
    used: frozenset[Runner] = field(init=False)

    def __post_init__(self) -> None:
        self.note_tasks(())

    def note_tasks(self, handlers: Iterable[Handler]) -> None:
        self.used = frozenset({self.threads, *map(self.of, handlers)})

    @cached_property
    def all(self) -> tuple[Runner, ...]:
        return tuple(each for each in (self.threads, self.processes, self.coroutines) if each)

    def of(self, handler: Handler) -> Runner:
        own = self.processes if handler.process else self.coroutines if handler.is_async else None
        return own or self.threads

    def divide(self, attempts: list[LiveAttempt]) -> list[tuple[Runner, list[LiveAttempt]]]:
        """Each runner's share of these attempts, in their order."""
        if len(self.used) == 1:
            return [(self.threads, attempts)]
        runners = {handler: self.of(handler) for handler in {each.handler for each in attempts}}
        return [
            (runner, [each for each in attempts if runners[each.handler] is runner])
            for runner in set(runners.values())
        ]
