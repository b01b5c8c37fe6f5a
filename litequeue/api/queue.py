"""A handle on one queue."""

from typing import Any

from litequeue.api import deferred
from litequeue.api.shared_state import SharedState
from litequeue.model import checks, filters
from litequeue.model.errors import InvalidValue
from litequeue.model.options import Scope
from litequeue.model.values import State, Stats

# Tells a filter that was left out from one that was given as None.
_LEFT_OUT: Any = ...


class Queue:
    """A queue needs no creating: it is there as soon as a job names it."""

    def __init__(self, shared: SharedState, namespace: str, name: str) -> None:
        self._shared = shared
        self.namespace, self.name = namespace, name

    def __repr__(self) -> str:
        return f"<Queue {self.name!r} in {self.namespace!r}>"

    def _scope(self, task: str = _LEFT_OUT) -> Scope:
        return self._shared.scope(self.namespace, self.name, None if task is _LEFT_OUT else task)

    @property
    def paused(self) -> bool:
        return (self.namespace, self.name) in self._shared.db.read(deferred.lanes.paused_queues)

    def pause(self) -> None:
        """Keeps every worker from starting this queue's jobs. It still accepts new ones."""
        self._set_paused(True)

    def resume(self) -> None:
        self._set_paused(False)

    def _set_paused(self, paused: bool) -> None:
        set_paused = deferred.lanes.set_paused
        self._shared.db.write(lambda tx: set_paused(tx, self.namespace, self.name, paused))

    def stats(self) -> Stats:
        return self._shared.db.read(lambda tx: deferred.stats.total(tx, self._scope()))

    def purge(self, *, state: State | str | None = None, task: str = _LEFT_OUT) -> int:
        """Deletes the waiting jobs, or those in `state`, and returns how many."""
        filters.refuse_none("delete", filters.named_none({"task": task}))
        chosen = None if state is None else checks.choice("state", state, list(State))
        if chosen is State.RUNNING:
            raise InvalidValue("state cannot be 'running': cancel running jobs, then purge them.")
        return deferred.repair.purge(self._shared.db, self._scope(task), chosen)

    def retry_dead(self, *, task: str = _LEFT_OUT) -> int:
        """Retries the dead jobs, and returns how many. One whose key is taken stays dead."""
        filters.refuse_none("retry", filters.named_none({"task": task}))
        return deferred.repair.retry_dead(self._shared.db, self._scope(task))
