"""The handle that changes a limit while workers run, and the list of all limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from litequeue.api import deferred
from litequeue.api.handles import SharedState
from litequeue.model import checks, clock
from litequeue.model.errors import InvalidValue
from litequeue.model.limits import NO_CAPS, Caps, StoredLimit
from litequeue.model.values import LimitInfo

if TYPE_CHECKING:
    from litequeue.store.engine.transaction import Transaction


class LimitOptions(TypedDict, total=False):
    concurrency: int | None
    rate_limit: str | None


class Limit:
    """Made by `lq.limit`. It holds for all the queues, namespaces and workers of a database."""

    __slots__ = ("_name", "_shared")

    def __init__(self, shared: SharedState, name: str) -> None:
        self._shared, self._name = shared, name

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<Limit {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Limit) and (self.name, self._shared) == (other.name, other._shared)

    def __hash__(self) -> int:
        return hash(self.name)

    def set(self, **options: Unpack[LimitOptions]) -> None:
        """Stores numbers that win over the code's until `reset`, and take effect within a second.

        An omitted option is kept, and None removes it. Running jobs finish, and `concurrency=0`
        starts none.
        """
        checks.known("set", options, LimitOptions.__annotations__)
        caps = Caps.checked(options, least=0)
        given = {option: getattr(caps, option) for option in options}
        self._shared.db.write(lambda tx: self._store(tx, given))

    def _store(self, tx: "Transaction", given: Mapping[str, Any]) -> None:
        known = known_limits(self._shared, deferred.limits.stored(tx))
        self._refuse_if_unused(known)
        before = known.get(self.name, StoredLimit()).override
        deferred.limits.override(tx, self.name, {**before, **given})

    def _refuse_if_unused(self, known: dict[str, StoredLimit]) -> None:
        is_used = self.name in known and known[self.name].tasks
        for name, other in known.items():
            if self.name in other.tasks and not is_used:
                raise InvalidValue(
                    f"Task {self.name!r} is under the limit {name!r}, so a limit of its own name "
                    f"would have no effect. Change {name!r} instead."
                )

    def reset(self) -> None:
        """Goes back to what the code declares. A hold stays."""
        override = deferred.limits.override
        self._shared.db.write(lambda tx: override(tx, self.name, {}))

    def release(self) -> None:
        """Ends the holds of `Snooze(hold=True)` now, for every `limit_key`."""
        release = deferred.limits.release
        self._shared.db.write(lambda tx: release(tx, self.name))


@dataclass(frozen=True, slots=True)
class LimitDetails:
    """What the dashboard shows of a limit. Any task has one, if only with no numbers."""

    name: str
    caps: Caps
    declared: Caps
    overridden: bool
    tasks: tuple[str, ...]
    held_until: datetime | None
    #: Whether it has jobs in a namespace that this `LiteQueue` may not see.
    reaches_others: bool

    @classmethod
    def of(cls, name: str, row: StoredLimit, now: int, others: frozenset[str]) -> "LimitDetails":
        """`others` are the tasks that have had jobs in such a namespace."""
        until = row.held_until or 0
        return cls(
            name,
            replace(row.declared, **row.override),
            row.declared,
            bool(row.override),
            tuple(sorted(row.tasks)),
            clock.to_datetime(until) if until > now else None,
            not others.isdisjoint(row.tasks or [name]),
        )


def declared_twice(name: str, by: str) -> InvalidValue:
    return InvalidValue(
        f"The limit {name!r} is already declared by {by}. Declare it once, and use "
        f"lq.limit({name!r}) elsewhere. Its set() changes it while jobs run."
    )


def known_limits(shared: SharedState, stored: dict[str, StoredLimit]) -> dict[str, StoredLimit]:
    """The stored limits, with this process's code laid over them, as no worker may have run it."""
    handlers, declared = shared.registry.handlers.copy(), shared.registry.caps()
    ours: dict[str, set[str]] = {name: set() for name in (*stored, *declared)}
    for task, handler in handlers.items():
        ours.setdefault(handler.limit, set()).add(task)
    known = {}
    for name, tasks in ours.items():
        row = stored.get(name, StoredLimit())
        caps = declared.get(name, row.declared)
        known[name] = replace(row, declared=caps, tasks=row.tasks.difference(handlers) | tasks)
    return known


def limit_infos(shared: SharedState) -> list[LimitInfo]:
    limits = deferred.limits
    stored, running, now = shared.db.read(
        lambda tx: (limits.stored(tx), limits.running(tx), tx.now)
    )
    infos, declared_here = [], shared.registry.limits
    for name, row in sorted(known_limits(shared, stored).items()):
        caps = replace(row.declared, **row.override)
        until = row.held_until or 0
        # A limit that was renamed in the code keeps its row, and has lost its tasks.
        is_used = row.tasks and (name not in row.tasks or caps != NO_CAPS)
        if is_used or name in declared_here or row.override or until > now:
            count = sum(running[task] for task in row.tasks)
            held_until = clock.to_datetime(until) if until > now else None
            overridden = bool(row.override)
            infos.append(
                LimitInfo(name, caps.concurrency, caps.rate_limit, overridden, count, held_until)
            )
    return infos
