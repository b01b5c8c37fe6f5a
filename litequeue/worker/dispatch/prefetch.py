"""The policy for claiming jobs before a slot is free for them.

A commit costs far more than a very short job, so such jobs are claimed and recorded by the
hundred. The bounds here keep priority, pause and cancel prompt, and a crash's repeats few.
"""

from collections import defaultdict
from collections.abc import Iterable

from litequeue.model.jobs.transitions import Claim
from litequeue.worker.registry import Handler
from litequeue.worker.running.attempt import LiveAttempt

#: Seconds of work to claim ahead for each slot.
HORIZON = 0.005
#: The most jobs claimed ahead.
MOST = 256
#: Seconds after which a job that has not started is handed back.
HAND_BACK_AFTER = 0.05

_OVERHEAD = 5e-6
_PER_BYTE = 2e-9
#: The cost of a job that may not be claimed ahead.
TOO_LONG = float("inf")


class RunTimes:
    """How long each task's jobs take. One with a limit is not measured, so never claimed ahead."""

    def __init__(self) -> None:
        self._seconds: dict[Handler, float] = {}

    def measure(self, attempts: Iterable[LiveAttempt]) -> None:
        samples: dict[Handler, list[float]] = defaultdict(list)
        for attempt in attempts:
            if attempt.seconds and attempt.handler.limits is None:
                samples[attempt.handler].append(attempt.seconds)
        for handler, seconds in samples.items():
            mean = sum(seconds) / len(seconds) + _OVERHEAD
            # Quick to believe that a task has slowed down, and slower to believe the opposite.
            self._seconds[handler] = max(mean, (mean + self._seconds.get(handler, 0)) / 2)

    def usual(self, handler: Handler) -> float:
        return self._seconds.get(handler, TOO_LONG)

    def cost(self, handler: Handler, job: Claim) -> float:
        """The seconds that a job should take."""
        if job.crashes or job.key or job.schedule or job.expires_at:
            return TOO_LONG
        seconds = self._seconds.get(handler, TOO_LONG)
        # Size counts as time, which also bounds the memory that waiting jobs take.
        return seconds + job.payload_size * _PER_BYTE if job.payload_size else seconds
