"""The jobs that match some filters, to count, group and act on together."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

from litequeue.api.shared_state import SharedState
from litequeue.model import checks, filters
from litequeue.model.filters import Filter
from litequeue.model.values import ErrorGroup, State
from litequeue.store import repair
from litequeue.store.queries import selections
from litequeue.store.queries.search import Search

Action = Literal["retry", "cancel", "delete"]

#: The states of the jobs that each action does anything to.
ACTS_ON: dict[Action, tuple[State, ...]] = {
    "retry": (State.SCHEDULED, State.DEAD, State.CANCELLED),
    "cancel": (State.SCHEDULED, State.READY, State.RUNNING),
    "delete": tuple(state for state in State if state is not State.RUNNING),
}
_FAILING = (State.SCHEDULED, State.READY, State.RUNNING, State.DEAD)
_ACTIONS = {
    "retry": repair.retry_matches,
    "cancel": repair.cancel_matches,
    "delete": repair.delete_matches,
}


def checked(shared: SharedState, call: str, given: Mapping[str, Any]) -> Filter:
    checks.known(call, given, filters.Filters.__annotations__)
    scope = shared.scope(given.get("namespace"), given.get("queue"), given.get("task"))
    return filters.check(scope, given)


class Selection:
    """Made by `lq.select`. Its actions work in short transactions, and return a count of jobs.

    After `count`, they touch only jobs that were counted and still match. Without it, they take
    those that match when they begin. They refuse a filter that was given as None.
    """

    def __init__(self, shared: SharedState, wanted: Filter, ids: list[int] | None = None) -> None:
        self._shared, self._wanted, self._counted = shared, wanted, ids

    def count(self) -> int:
        """How many jobs match now. Until the next count, actions leave all others alone."""
        self._counted = Search(self._shared.db, self._wanted).ids()
        return len(self._counted)

    def errors(self) -> list[ErrorGroup]:
        """The jobs that have an error, by task and type of error, largest group first.

        Succeeded and cancelled jobs are left out, unless `state` asks for them.
        """
        return selections.groups(self._shared.db, self._failing())

    def retry(self) -> int:
        """`Job.retry` for the dead, cancelled and scheduled ones.

        It neither counts one that is refused, nor one that is due and only waits for other jobs.
        """
        return self._act("retry")

    def cancel(self) -> int:
        """`Job.cancel` for the unfinished ones."""
        return self._act("cancel")

    def delete(self) -> int:
        """`Job.delete` for all but those that a handler holds."""
        return self._act("delete")

    def _act(self, action: Action) -> int:
        found = self._search_for(action)
        ids = found.ids() if self._counted is None else self._counted
        return _ACTIONS[action](self._shared.db, found, ids)

    def _search_for(self, action: Action) -> Search:
        filters.refuse_none(action, self._wanted.given_none)
        return Search(self._shared.db, self._in(ACTS_ON[action]))

    def _failing(self) -> Filter:
        return self._wanted if len(self._wanted.states) == 1 else self._in(_FAILING)

    def _in(self, states: Iterable[State]) -> Filter:
        both = tuple(state for state in states if state in self._wanted.states)
        return msgspec.structs.replace(self._wanted, states=both)
