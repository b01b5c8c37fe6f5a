"""The jobs that match some filters, to count, group and act on together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec

from litequeue.api.shared_state import SharedState
from litequeue.model import checks, filters
from litequeue.model.filters import Filter
from litequeue.model.values import ErrorGroup, JobInfo, State
from litequeue.store import repair
from litequeue.store.queries import search, selections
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
        return selections.groups(self._shared.db, failing(self)._wanted)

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

    def _in(self, states: Iterable[State]) -> Filter:
        both = tuple(state for state in states if state in self._wanted.states)
        return msgspec.structs.replace(self._wanted, states=both)


# The rest is for the command line and the dashboard.


def narrowed(
    selection: Selection,
    *,
    states: Iterable[State] = State,
    error_type: str | None = None,
    **instants: datetime,
) -> Selection:
    """Only the jobs in any of `states`. With a task, `error_type` gives an `ErrorGroup`'s.

    `instants` are more of the times that a `Filter` has, such as `failed_since`.
    """
    times = {name: checks.instant(name, value) for name, value in instants.items()}
    wanted = msgspec.structs.replace(selection._in(states), **times)
    if error_type is not None:
        wanted = msgspec.structs.replace(wanted, error_type=checks.key("error_type", error_type))
    return Selection(selection._shared, wanted, selection._counted)


def failing(selection: Selection) -> Selection:
    """Only the jobs in the states that `errors` looks at."""
    return selection if len(selection._wanted.states) == 1 else narrowed(selection, states=_FAILING)


def newest(selection: Selection, limit: int) -> list[JobInfo]:
    """`lq.jobs` for a selection, which may be `narrowed`."""
    return Search(selection._shared.db, selection._wanted).newest(limit)


def oldest_from(selection: Selection, first: int, limit: int) -> list[int]:
    """The ids of the oldest matches, from the id `first` on."""
    return search.oldest_from(selection._shared.db, selection._wanted, first, limit)


def newest_errors(selection: Selection, most: int) -> list[ErrorGroup]:
    """`errors` for only the newest `most` jobs that have one, which bounds its cost."""
    return selections.newest_groups(selection._shared.db, failing(selection)._wanted, most)


def among(selection: Selection, ids: Iterable[int]) -> list[int]:
    """Those of the jobs that exist and match, oldest first."""
    return Search(selection._shared.db, selection._wanted).matching(ids)


@dataclass(frozen=True, slots=True)
class Preview:
    """What an action would do. `carry_out` then does no more than that."""

    action: Action
    #: The jobs that it would act on, oldest first.
    ids: list[int]
    #: How many other jobs it would cancel, as they run `after` these or descend from them.
    also_cancelled: int


def preview(selection: Selection, action: Action, only: Iterable[int] | None = None) -> Preview:
    """`only` names jobs to keep to, such as ticked rows."""
    db, found = selection._shared.db, selection._search_for(action)
    ids = found.ids() if only is None else found.matching(only)
    return Preview(action, ids, 0 if action == "retry" else selections.also_cancelled(db, ids))


def carry_out(selection: Selection, action: Action, ids: Iterable[int]) -> int:
    """Acts on those of a preview's jobs that still match, and returns on how many."""
    return Selection(selection._shared, selection._wanted, sorted(set(ids)))._act(action)
