"""Limits: what the code declares, what is stored, and what is in force as a result.

Every task is under one limit: one that it shares through `limit=`, or else that of its own name.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from litequeue.model import checks
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue
from litequeue.model.text import quoted


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` starts in any `window`."""

    count: int
    window: int

    @classmethod
    def parse(cls, text: object) -> "Rate":
        if not isinstance(text, str):
            raise checks.wrong_type("rate_limit", 'a string such as "10/s"', text)
        if match := re.fullmatch(r"\s*([0-9]{1,9})\s*/([0-9. smhd]{0,60}[smhd])\s*", text):
            count, span = int(match[1]), match[2].strip()
            with suppress(InvalidValue):
                if count and (window := parse_duration(span if span[1:] else f"1{span}")):
                    return cls(count, window)
        raise InvalidValue(
            "rate_limit must be a whole number above 0 per s, m, h, d or a span of those, such "
            f'as "10/s" or "5/15m", not {quoted(text)}.'
        )


@dataclass(frozen=True, slots=True)
class Caps:
    """A limit's two options, as a user gives them."""

    concurrency: int | None = None
    rate_limit: str | None = None

    @classmethod
    def checked(cls, given: Mapping[str, Any], least: int) -> "Caps":
        concurrency, rate_limit = given.get("concurrency"), given.get("rate_limit")
        if rate_limit is not None:
            Rate.parse(rate_limit)
        return cls(
            None if concurrency is None else checks.integer("concurrency", concurrency, least),
            None if rate_limit is None else rate_limit.strip(),
        )


NO_CAPS = Caps()


@dataclass(frozen=True, slots=True)
class StoredLimit:
    #: By the latest worker that declared it.
    declared: Caps = NO_CAPS
    #: The options that `set` gave, by name.
    override: Mapping[str, Any] = field(default_factory=dict)
    #: The tasks and aliases under it, whichever worker has them.
    tasks: frozenset[str] = frozenset()
    #: When its last hold ends, or ended not long ago.
    held_until: int | None = None


@dataclass(frozen=True, slots=True)
class Limits:
    """A limit as it is in force."""

    name: str
    tasks: frozenset[str]
    concurrency: int | None
    rate: Rate | None


def in_force(
    tasks: Collection[str],
    limit_of: Mapping[str, str],
    declared: Mapping[str, Caps],
    stored: Mapping[str, StoredLimit],
) -> dict[str, Limits]:
    """For those of one worker's tasks that a limit may hold back.

    `limit_of` and `declared` come from its code. The first lacks tasks under their own name.
    """
    groups: dict[str, set[str]] = {}
    for task in tasks:
        if (name := limit_of.get(task, task)) in declared or name in stored:
            groups.setdefault(name, set()).add(task)
    found = {}
    for name, ours in groups.items():
        row = stored.get(name, StoredLimit())
        # Code that only names a shared limit leaves its numbers to the code that declares it.
        caps = declared.get(name, NO_CAPS if name in ours else row.declared)
        caps = replace(caps, **row.override)
        if caps != NO_CAPS or row.held_until is not None:
            rate = None if caps.rate_limit is None else Rate.parse(caps.rate_limit)
            limits = Limits(name, row.tasks.difference(tasks) | ours, caps.concurrency, rate)
            found.update(dict.fromkeys(ours, limits))
    return found


@dataclass(frozen=True, slots=True)
class Hold:
    """Starts no job under a limit and one `limit_key` for so long, as `Snooze(hold=True)` asks."""

    limit: str
    duration: int


@dataclass(slots=True)
class Room:
    """How many more jobs may start now, and when time alone will raise that number."""

    count: int
    grows_at: int | None = None
