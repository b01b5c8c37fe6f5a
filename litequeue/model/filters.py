"""Which jobs a listing or a selection is about."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypedDict

from msgspec import Struct

from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.options import Scope
from litequeue.model.values import State


class MoreFilters(TypedDict, total=False):
    """Those that `lq.jobs` does not spell out."""

    parent: int | None
    schedule: str | None
    sequence: str | None
    finished_since: datetime | None
    finished_before: datetime | None
    error: str | None
    search: str | None


class Filters(MoreFilters, total=False):
    """A job must match all that are given. None means "any", which only a listing accepts."""

    state: State | str | None
    queue: str | None
    task: str | None
    namespace: str | None
    key: str | None
    since: datetime | None
    before_id: int | None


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
    #: Only jobs with an attempt that failed in this span, whatever became of them after.
    failed_since: int | None = None
    failed_before: int | None = None
    after_id: int | None = None
    has_error: Literal[True] | None = None
    #: The names of the filters that were given as None.
    given_none: tuple[str, ...] = ()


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
}


def check(scope: Scope, given: Mapping[str, Any]) -> Filter:
    """`scope` stands for the queue, the task and the namespace."""
    fields = {
        name: convert(name, given[name])
        for name, convert in _CHECKS.items()
        if given.get(name) is not None
    }
    if given.get("state") is not None:
        fields["states"] = (checks.choice("state", given["state"], list(State)),)
    return Filter(scope, **fields, given_none=named_none(given))


def named_none(given: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, value in given.items() if value is None)


def refuse_none(action: str, names: Sequence[str]) -> None:
    """None is what a failed look-up gives, so taking it as "any" would act on everyone's jobs."""
    if names:
        raise InvalidValue(
            f"{names[0]} is None, which would {action} jobs whatever their {names[0]}, so nothing "
            "was changed. Give it a value, or leave that filter out to mean any."
        )
