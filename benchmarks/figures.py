"""What a measure returns: samples with a name, a unit and perhaps a target."""

import math
import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

TIMES = "\N{MULTIPLICATION SIGN}"
RATE = "jobs/s"


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: Sequence[float]
    """One for each round."""
    at_least: float | None = None
    under: float | None = None
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def met(self) -> bool | None:
        """Whether the median is on target. None without a target."""
        if self.at_least is not None:
            return self.median >= self.at_least
        return None if self.under is None else self.median < self.under


def ratio(name: str, top: Figure, bottom: Figure, **target: float | None) -> Figure:
    """Round by round, so that a drift in the machine's speed cancels out."""
    return Figure(name, TIMES, list(map(operator.truediv, top.samples, bottom.samples)), **target)


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def setting(synced: bool) -> str:
    return "synced" if synced else "unsynced"
