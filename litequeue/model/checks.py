"""Checks an option where it is given, and converts it to its stored form."""

import inspect
import os
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from litequeue.model import clock
from litequeue.model.errors import InvalidType, InvalidValue
from litequeue.model.text import holds_password, quoted

T = TypeVar("T")
Duration = float | timedelta

LONGEST = 36_500 * clock.DAY
INT32 = 2**31 - 1
INT64 = 2**63 - 1
# Both fit an index entry of either database, at four bytes a character.
NAME_LENGTH = 200
KEY_LENGTH = 500
MOST_THREADS = 10_000
MOST_PROCESSES = 1000
MOST_COROUTINES = 1_000_000


def wrong_type(option: str, wanted: str, value: object) -> InvalidType:
    return InvalidType(f"{option} must be {wanted}, not {type(value).__name__} ({quoted(value)}).")


def duration(option: str, value: object, *, zero: bool = True) -> int:
    """Seconds or a timedelta, as microseconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(option, "seconds or a timedelta", value)
    if not 0 <= value <= LONGEST / clock.SECOND or (value == 0 and not zero):
        least = "from 0" if zero else "above 0 and up"
        raise InvalidValue(f"{option} must be {least} to 100 years, not {quoted(value)} s.")
    return max(round(value * clock.SECOND), 0 if zero else 1)


def wait_limit(option: str, value: object) -> float | None:
    """How long a call may block, as seconds. None is for ever."""
    return None if value is None else duration(option, value) / clock.SECOND


def instant(option: str, value: object) -> int:
    if not isinstance(value, datetime):
        raise wrong_type(option, "an aware datetime", value)
    if value.utcoffset() is None:
        raise InvalidValue(
            f"{option} is a naive datetime ({value}), which could mean any zone. "
            "Give it a tzinfo, or call .astimezone() for local time."
        )
    try:
        return clock.from_datetime(value.astimezone(UTC))
    except OverflowError:
        raise InvalidValue(f"{option} ({value}) is outside the years 1 to 9999 in UTC.") from None


def integer(option: str, value: object, least: int, most: int = INT32) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type(option, "an integer", value)
    if not least <= value <= most:
        raise InvalidValue(f"{option} must be from {least} to {most}, not {quoted(value)}.")
    return int(value)


def number(option: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(option, "a number", value)
    if not least <= value <= most:
        raise InvalidValue(f"{option} must be from {least:g} to {most:g}, not {quoted(value)}.")
    return value


def size(option: str, value: object) -> int:
    """Bytes, given as a number or as in "500M". Each unit is 1,024 of the one before."""
    if not isinstance(value, str):
        return integer(option, value, 1, INT64)
    match = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*(?:([KMGT])I?)?B?\s*", value.upper())
    if match and (count := int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))):
        return count
    raise InvalidValue(
        f'{option} must be bytes, or a size such as "500M" or "2G", not {quoted(value)}.'
    )


def flag(option: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(option, "True or False", value)
    return value


def name(option: str, value: object, longest: int = NAME_LENGTH) -> str:
    if not isinstance(value, str):
        error = wrong_type(option, "a string", value)
        # Such as a Task, a Limit or a Queue, which other calls take as it is.
        if type(value).__module__.startswith("litequeue.") and hasattr(value, "name"):
            raise InvalidType(f"{error} Pass its .name.")
        raise error
    if not 0 < len(value) <= longest:
        raise InvalidValue(f"{option} must have 1 to {longest} characters, not {len(value)}.")
    if type(value) is str and value.isascii() and "\0" not in value:
        return value
    # Encoding and decoding also turns a subclass, such as a StrEnum, into a plain string.
    plain = value.encode(errors="replace").decode()
    if plain != value or "\0" in plain:
        raise InvalidValue(
            f"{option} ({quoted(value)}) has a NUL or a lone surrogate, which a database "
            "cannot store. Escape it first, with ascii() for example."
        )
    return plain


def key(option: str, value: object) -> str:
    return name(option, value, KEY_LENGTH)


def path(option: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(option, "a path", value)
    if holds_password(text := os.fsdecode(value)):
        raise InvalidValue(f"{option} must be a file's path, and not a database's URL.")
    return text


def names(option: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Collection):
        raise wrong_type(option, "a list of strings", value)
    return tuple(name(option, each) for each in value)


def choice(option: str, value: object, choices: Collection[T]) -> T:
    for each in choices:
        if each == value:
            return each
    wanted = "one of " + ", ".join(f"'{each}'" for each in choices)
    if not isinstance(value, str):
        raise wrong_type(option, wanted, value)
    raise InvalidValue(f"{option} must be {wanted}, not {quoted(value)}.")


def function(option: str, value: T) -> T:
    if not callable(value):
        raise wrong_type(option, "a function", value)
    return value


def hook(option: str, value: T) -> T:
    """A function that we call and never await."""
    if inspect.iscoroutinefunction(function(option, value)):
        raise InvalidType(
            f"{option} is async, but is called in a thread with no event loop. Use a plain `def`, "
            "which can hand work to your loop with asyncio.run_coroutine_threadsafe."
        )
    return value


def known(call: str, given: Iterable[str], options: Collection[str]) -> None:
    """Refuses an unknown keyword argument just as Python would."""
    for option in given:
        if option not in options:
            advice = instead_of_option(option)
            raise TypeError(f"{call}() got an unexpected keyword argument {option!r}{advice}")


# What to write in place of Celery's names, for the errors that those raise here.
_CELERY_CALLS = {
    "delay": "task.enqueue(...)",
    "apply_async": "task.using(delay=..., queue=...).enqueue(...)",
    "apply": "task(...), which calls the function",
    "retry": "@lq.task(retries=..., retry_on=...) and raise the error, or raise Snooze(seconds)",
    "request": "current_job()",
    **dict.fromkeys(["s", "si", "signature"], "a workflow, with current_job().spawn and gather"),
}
_CELERY_OPTIONS = {
    "countdown": "using(delay=...)",
    "eta": "using(at=...)",
    "task_id": "using(key=...)",
    "link": "using(after=job) on the second job",
    "link_error": "@lq.task(on_dead=...)",
    "autoretry_for": "@lq.task(retry_on=...)",
    "max_retries": "retries=",
    "default_retry_delay": "backoff=",
    "retry_backoff": "backoff=",
    "time_limit": "timeout=, with process=True to kill the job",
    "soft_time_limit": "timeout=",
    "bind": "current_job() inside the function",
}


def instead_of_call(name: str) -> str:
    return _advice(name, _CELERY_CALLS)


def instead_of_option(name: str) -> str:
    return _advice(name, _CELERY_OPTIONS)


def _advice(name: str, ours: dict[str, str]) -> str:
    """A further sentence for a message that has no full stop yet, or nothing."""
    return f". In place of Celery's {name}, use {ours[name]}" if name in ours else ""
