"""A task's `concurrency` and `rate_limit`."""

import re
from contextlib import suppress
from dataclasses import dataclass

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
class Limits:
    """`tasks` holds the task's name and then its aliases, which share its limits."""

    tasks: tuple[str, ...]
    concurrency: int | None
    rate: Rate | None


@dataclass(slots=True)
class Room:
    """How many more jobs may start now, and when time alone will raise that number."""

    count: int
    grows_at: int | None = None
