"""How long a failed job waits before its next attempt."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from litequeue.model import checks, clock

Duration = float | timedelta
BackoffRule = Callable[[int], Duration]

# Not the shared generator: the host may have seeded that one, and relies on its sequence.
_random = random.SystemRandom()


@dataclass(frozen=True, slots=True, kw_only=True)
class Backoff:
    """Waits `first`, then `factor` times longer after each failure, never more than `cap`.

    Without `cap`, that is 150 times `first`, or 300 s if that is more. `jitter` spreads each wait
    by up to that fraction either way, so that jobs which failed together do not retry together.
    """

    first: Duration = 2
    factor: float = 2
    cap: Duration | None = None
    jitter: float = 0.1

    def __post_init__(self) -> None:
        self._bounds()
        checks.number("factor", self.factor, 1, 1e9)
        checks.number("jitter", self.jitter, 0, 1)

    def _bounds(self) -> tuple[int, int]:
        first = checks.duration("first", self.first)
        if self.cap is None:
            return first, min(max(150 * first, 300 * clock.SECOND), checks.LONGEST)
        return first, checks.duration("cap", self.cap)

    def __call__(self, failures: int) -> float:
        """The seconds to wait after this many failures."""
        first, cap = self._bounds()
        try:
            wait = min(first * float(self.factor) ** (failures - 1), cap)
        except OverflowError:
            wait = cap if first else 0
        longest = min(wait * (1 + self.jitter), cap)
        return _random.uniform(wait * (1 - self.jitter), longest) / clock.SECOND
