"""The conditions that a task `requires`, and what is said of one that is not met."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from litequeue.model import checks
from litequeue.model.errors import InvalidType
from litequeue.model.text import storable

Requires = Callable[[], object] | Sequence[Callable[[], object]]

#: Seconds after which a condition that has not returned counts as false.
HANGS_AFTER = 5.0


@dataclass(frozen=True, slots=True)
class Condition:
    """Tasks that name the same function share its answers."""

    name: str
    #: Not every callable can be hashed.
    function: Callable[[], object] = field(hash=False)
    hangs_after: float


@dataclass(frozen=True, slots=True)
class Unmet:
    """A condition that keeps a task's jobs waiting on one worker."""

    name: str
    #: As in "raised OSError: ...". None if it has simply returned false.
    fault: str | None = None

    @property
    def message(self) -> str:
        if self.fault is None:
            return f"The condition {self.name} is not met."
        return f"The condition {self.name} counts as not met, as it {self.fault.rstrip('.')}."


def check_requires(given: object) -> tuple[Condition, ...]:
    if given is None:
        return ()
    functions = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return tuple(dict.fromkeys(map(_condition, functions)))


def _condition(function: Any) -> Condition:
    if not callable(function):
        raise checks.wrong_type("requires", "a function, uncalled, or a list of them", function)
    named = checks.hook("requires", function)
    while isinstance(named, partial):
        named = named.func
    name = storable(str(getattr(named, "__name__", type(named).__name__)), checks.NAME_LENGTH)
    if _needs_arguments(function):
        raise InvalidType(
            f"requires calls {name} without arguments, but it needs some. Give it those with "
            "functools.partial or, if it makes a condition as reachable does, call it."
        )
    # Our own conditions may know that they take longer.
    return Condition(name, function, getattr(type(function), "_hangs_after", HANGS_AFTER))


def _needs_arguments(function: Callable[..., object]) -> bool:
    with suppress(ValueError):  # Some built-in functions have no signature.
        try:
            inspect.signature(function).bind()
        except TypeError:
            return True
    return False
