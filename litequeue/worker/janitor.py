"""Prunes in small transactions, when a worker starts and from then on."""

from litequeue.model import clock
from litequeue.store import prune, workers
from litequeue.store.database import Database
from litequeue.worker.registry import Registry


class Janitor:
    def __init__(self, db: Database, registry: Registry) -> None:
        self._db, self._registry = db, registry
        self._interval = min(max(registry.retention / clock.SECOND / 4, 0.25), 60)
        self._next_at = 0.0
        #: Whether a round is under way.
        self.more = False

    @property
    def due(self) -> bool:
        return self.more or clock.awake() >= self._next_at

    def tidy(self, patience: float) -> None:
        """Does one chunk of work."""
        self.more, self._next_at = False, clock.awake() + 0.25  # In case it fails.
        namespace, retention = self._registry.namespace, self._registry.retention
        self.more = self._db.write(
            lambda tx: prune.prune(tx, namespace, retention), patience=patience
        )
        if not self.more:
            self._forget_dead_workers(patience)
            self._db.compact(patience)
            self._next_at = clock.awake() + self._interval

    def _forget_dead_workers(self, patience: float) -> None:
        registered = set(self._db.read(workers.registered, patience))
        # One that wins its lock back finds its row gone, and registers again.
        if lockless := registered - self._db.living(registered):
            self._db.write(lambda tx: workers.leave(tx, *lockless), patience=patience)
            for each in lockless:
                if not self._db.grace(each):
                    self._db.forget(each)
