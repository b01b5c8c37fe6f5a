"""Housekeeping: prunes in small transactions, and warns of jobs that a renaming has stranded."""

from collections import Counter

from litequeue.model import clock
from litequeue.model.jobs import Stage
from litequeue.model.options import Scope
from litequeue.model.text import count
from litequeue.store import lanes, prune, tasks, workers
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import stats
from litequeue.worker.chore import NEVER, NOW
from litequeue.worker.dispatch.dispatcher import Rest
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.log import log

# Seconds between passes: at least, at most, and at most while a worker may or may not be dead.
_SHORTEST_GAP, _LONGEST_GAP, _UNDECIDED_GAP = 0.25, 60.0, 1.0


class Janitor:
    def __init__(self, db: Database, registry: Registry, rest: Rest, patience: float) -> None:
        self._db, self._registry, self._rest, self._patience = db, registry, rest, patience
        # The retention of each of this worker's tasks, as of the last pass.
        self._declared: dict[str, int] = {}
        self._next_at = NOW
        # Since when each worker has been without its lock, which it may yet win back.
        self._lockless: dict[int, float] = {}

    def next_at(self) -> float:
        return self._next_at if len(self._registry.handlers) == len(self._declared) else NOW

    def run(self) -> None:
        """Does one chunk of work."""
        began, patience = clock.awake(), self._patience
        self._next_at = began + _SHORTEST_GAP  # In case it fails.
        namespace, handlers = self._registry.namespace, self._registry.handlers.copy()
        self._declared = declared = {name: each.retention for name, each in handlers.items()}
        # They were stored when this worker registered, but one that disagreed may have left since.
        if self._db.read(lambda tx: tasks.unstored(tx, namespace, declared), patience):
            self._db.write(lambda tx: tasks.store(tx, namespace, declared), patience=patience)
        found = self._db.read(
            lambda tx: prune.find(tx, tasks.lanes_by_retention(tx, namespace)), patience
        )
        if self._db.write(lambda tx: prune.prune(tx, found), patience=patience):
            self._rest.after(began)
            self._next_at = self._rest.until
        else:
            self._forget_dead_workers()
            self._db.maintain(patience)
            longest = _UNDECIDED_GAP if self._lockless else _LONGEST_GAP
            gap = min([longest, *(each / clock.SECOND / 4 for each in declared.values())])
            self._next_at = clock.awake() + max(gap, _SHORTEST_GAP)

    def _forget_dead_workers(self) -> None:
        patience = self._patience
        registered, now = self._db.read(workers.registered, patience), clock.awake()
        # The graces come first. In the other order: we find a lock file deleted, its worker makes
        # it anew, and we then give it the grace of a file that is there but unlocked, which is 0.
        graces = {each: self._db.grace(each) for each in registered}
        lockless = graces.keys() - self._db.living(registered)
        self._lockless = {each: self._lockless.get(each, now) for each in lockless}
        dead = {each for each, since in self._lockless.items() if now - since >= graces[each]}
        if dead:
            self._db.write(lambda tx: workers.expel(tx, dead), patience=patience)
            registered = self._db.read(workers.registered, patience)
            for each in dead.difference(registered):
                del self._lockless[each]
        self._db.forget_dead(spare=registered)


class RenamedTasks:
    """Warns, when a worker starts, of jobs that wait under another spelling of one of its tasks.

    `python -m pkg.main` names a task `pkg.main.f`. Frozen, the same program names it `main.f`.
    """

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
        for lane_id, counts in stats.counts_by_lane(tx, suspects).items():
            found[suspects[lane_id]] += sum(counts[stage] for stage in Stage if not stage.finished)
        return +found


def _endings(name: str) -> list[str]:
    """A task's name without its outer packages: for `a.b.main.f`, `b.main.f` and `main.f`."""
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(1, len(parts) - 1)]
