"""Which jobs a listing or a selection is about."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, get_args

from msgspec import Struct

from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.options import Lane, Scope, encode_meta
from litequeue.model.values import State

T = TypeVar("T")
Order = Literal["newest", "oldest", "next"]


class TaskHandle:
    """The base of `Task`, which is in a layer above."""

    @property
    def _stored_names(self) -> tuple[str, ...]:
        """Its name, and the earlier ones that its jobs may still have."""
        raise NotImplementedError


States = State | str | Collection[State | str]
Queues = str | Collection[str]
Tasks = str | TaskHandle | Collection[str | TaskHandle]


class MoreFilters(TypedDict, total=False):
    """Those that `lq.jobs` does not spell out."""

    meta: Mapping[str, Any] | None
    parent: int | None
    schedule: str | None
    sequence: str | None
    finished_since: datetime | None
    finished_before: datetime | None
    error: str | None
    search: str | None


class Filters(MoreFilters, total=False):
    """A job must match all that are given. None means "any", which only a listing accepts."""

    state: States | None
    queue: Queues | None
    task: Tasks | None
    namespace: str | None
    key: str | None
    since: datetime | None
    before_id: int | None


class Listing(Filters, total=False):
    """The arguments of `lq.jobs`."""

    limit: int
    offset: int
    order: Order


class Filter(Struct, frozen=True):
    """`Filters`, checked and in stored form."""

    scope: Scope
    states: tuple[State, ...] = tuple(State)
    key: str | None = None
    since: int | None = None
    before_id: int | None = None
    parent: int | None = None
    schedule: str | None = None
    sequence: str | None = None
    finished_since: int | None = None
    finished_before: int | None = None
    error: str | None = None
    search: str | None = None
    #: The whole type of the error, as an `ErrorGroup` has it.
    error_type: str | None = None
    #: The error's first line, as `Type: message`, with a `*` for any one word.
    error_line: str | None = None
    #: With `search`: a job also matches if this stands verbatim in the JSON that is stored for it.
    or_json: str | None = None
    #: Only jobs with an attempt that failed in this span, whatever became of them after.
    failed_since: int | None = None
    failed_before: int | None = None
    after_id: int | None = None
    has_error: Literal[True] | None = None
    #: A JSON object, which may be empty.
    meta: str | None = None
    #: `scope` has the queue or the task too, if there is just one.
    queues: frozenset[str] | None = None
    tasks: frozenset[str] | None = None
    #: Whether `states` is the caller's own choice.
    has_states: bool = False
    #: The names of the filters that were given as None.
    given_none: tuple[str, ...] = ()

    def takes(self, lane: Lane) -> bool:
        """For a lane in `scope`."""
        in_queues = self.queues is None or lane.queue in self.queues
        return in_queues and (self.tasks is None or lane.task in self.tasks)


class Page(Struct, frozen=True):
    """Which of the matches a listing gives."""

    order: Order = "newest"
    offset: int = 0
    limit: int = 100

    @classmethod
    def checked(cls, order: Order = "newest", offset: int = 0, limit: int = 100) -> "Page":
        return cls(
            checks.choice("order", order, get_args(Order)),
            checks.integer("offset", offset, 0),
            checks.integer("limit", limit, 1),
        )


_job_id = partial(checks.integer, least=0, most=checks.INT64)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "key": checks.key,
    "since": checks.instant,
    "before_id": _job_id,
    "parent": _job_id,
    "schedule": checks.name,
    "sequence": checks.key,
    "finished_since": checks.instant,
    "finished_before": checks.instant,
    # An empty text is refused, as it would match every job.
    "error": checks.key,
    "search": checks.key,
    "meta": lambda option, value: encode_meta(option, value) or "{}",
}


def check(namespace: str | None, given: Mapping[str, Any]) -> Filter:
    """`namespace` has been checked, and stands in for the one in `given`."""
    fields = {
        name: convert(name, given[name])
        for name, convert in _CHECKS.items()
        if given.get(name) is not None
    }
    if (states := _each(given.get("state"), _state)) is not None:
        fields |= {"states": tuple(each for each in State if each in states), "has_states": True}
    queues = _each(given.get("queue"), lambda value: [checks.name("queue", value)])
    tasks = _each(given.get("task"), task_names)
    scope = Scope(namespace, _the_only(queues), _the_only(tasks))
    return Filter(scope, **fields, queues=queues, tasks=tasks, given_none=named_none(given))


def _each(given: object, convert: Callable[[object], Collection[T]]) -> frozenset[T] | None:
    """For a filter that takes one value or several."""
    if given is None:
        return None
    if isinstance(given, str | bytes) or not isinstance(given, Collection):
        return frozenset(convert(given))
    return frozenset(each for value in given for each in convert(value))


def _state(value: object) -> list[State]:
    return [checks.choice("state", value, list(State))]


def task_names(value: object) -> tuple[str, ...]:
    if isinstance(value, TaskHandle):
        return value._stored_names
    if not isinstance(value, str):
        raise checks.wrong_type("task", "a task or its name", value)
    return (checks.name("task", value),)


def _the_only(names: frozenset[str] | None) -> str | None:
    return next(iter(names)) if names and len(names) == 1 else None


def named_none(given: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, value in given.items() if value is None)


def refuse_vague(action: str, wanted: Filter) -> None:
    """Refuses a filter that looks as if it narrowed an action, and does not."""
    refuse_none(action, wanted.given_none)
    if wanted.meta == "{}":
        raise InvalidValue(
            f"meta is empty, which would {action} jobs whatever their meta, so nothing was "
            "changed. Give it an item, or leave that filter out to mean any."
        )


def refuse_none(action: str, names: Sequence[str]) -> None:
    """None is what a failed look-up gives, so taking it as "any" would act on everyone's jobs."""
    if names:
        raise InvalidValue(
            f"{names[0]} is None, which would {action} jobs whatever their {names[0]}, so nothing "
            "was changed. Give it a value, or leave that filter out to mean any."
        )
