"""Warns, when a worker starts, of jobs that wait under another spelling of one of its tasks.

`python -m pkg.main` names a task `pkg.main.f`. Frozen, the same program names it `main.f`.
"""

from collections import Counter

from litequeue.model.jobs.options import Scope
from litequeue.model.jobs.transitions import Stage
from litequeue.model.text import count
from litequeue.store import lanes
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Transaction
from litequeue.store.reads import stats
from litequeue.worker.chores.chore import NEVER, NOW
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.log import log


class RenamedTasks:
    def __init__(self, db: Database, registry: Registry, patience: float) -> None:
        self._db, self._registry, self._patience = db, registry, patience
        self._done = False

    def next_at(self) -> float:
        return NEVER if self._done else NOW

    def run(self) -> None:
        for (stored, ours), jobs in self._db.read(self._stranded, self._patience).items():
            log.warning(
                "The task %r has %s that will not run here, where it seems to be called %r. Its "
                "name follows its module's, which changes when a script is moved or frozen. "
                "Declare it with name=%r and aliases=[%r].",
                *(stored, count(jobs, "unfinished job"), ours, ours, stored),
            )
        self._done = True

    def _stranded(self, tx: Transaction) -> Counter[tuple[str, str]]:
        in_scope = lanes.in_scope(tx, Scope(self._registry.namespace))
        known = set(self._registry.handlers.copy())
        by_ending = {ending: name for name in sorted(known) for ending in _endings(name)}
        suspects = {}
        for lane_id, lane in in_scope.items():
            if lane.task not in known:
                shorter = (each for each in _endings(lane.task) if each in known)
                if ours := by_ending.get(lane.task) or next(shorter, None):
                    suspects[lane_id] = lane.task, ours
        found: Counter[tuple[str, str]] = Counter()
        for lane_id, counts in stats.counts(tx, suspects).items():
            found[suspects[lane_id]] += sum(counts[stage] for stage in Stage if not stage.finished)
        return +found


def _endings(name: str) -> list[str]:
    """A task's name without its outer packages: for `a.b.main.f`, `b.main.f` and `main.f`."""
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(1, len(parts) - 1)]
