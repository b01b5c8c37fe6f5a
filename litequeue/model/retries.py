"""When a failed job runs again: its backoff, its `retry_on`, and `Snooze` and `Abort`."""

import random
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from litequeue.model import checks, clock
from litequeue.model.checks import Duration
from litequeue.model.errors import InvalidValue
from litequeue.model.text import quoted

BackoffRule = Callable[[int], Duration]
RetryTest = Callable[[BaseException], object]
RetryOn = type[BaseException] | Collection[type[BaseException]] | Callable[[Exception], object]

# Not the shared generator: the host may have seeded that one, and relies on its sequence.
_random = random.SystemRandom()


@dataclass(frozen=True, slots=True, kw_only=True)
class Backoff:
    """Waits `first`, then `factor` times longer after each failure, never more than `cap`.

    Without `cap`, that is 150 times `first`, or 300 s if that is more. `jitter` spreads each wait
    by up to that fraction either way, so that jobs which failed together do not retry together.
    """

    first: Duration = 2
    factor: float = 2
    cap: Duration | None = None
    jitter: float = 0.1

    def __post_init__(self) -> None:
        self._bounds()
        checks.number("factor", self.factor, 1, 1e9)
        checks.number("jitter", self.jitter, 0, 1)

    def _bounds(self) -> tuple[int, int]:
        first = checks.duration("first", self.first)
        if self.cap is None:
            return first, min(max(150 * first, 300 * clock.SECOND), checks.LONGEST)
        return first, checks.duration("cap", self.cap)

    def __call__(self, failures: int) -> float:
        """The seconds to wait after this many failures."""
        first, cap = self._bounds()
        try:
            wait = min(first * float(self.factor) ** (failures - 1), cap)
        except OverflowError:
            wait = cap if first else 0
        longest = min(wait * (1 + self.jitter), cap)
        return _random.uniform(wait * (1 - self.jitter), longest) / clock.SECOND


def check_backoff(value: BackoffRule) -> BackoffRule:
    if not callable(value):
        wanted = "a function, or a Backoff such as Backoff(first=10, factor=1) for a fixed wait"
        raise checks.wrong_type("backoff", wanted, value)
    return checks.hook("backoff", value)


def _is_error_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def check_retry_on(value: object) -> RetryTest | None:
    """The test of which errors are worth another attempt. None retries every error."""
    if value is None:
        return None
    if callable(value) and not isinstance(value, type):
        return checks.hook("retry_on", value)
    classes = tuple(value) if isinstance(value, Collection) else (value,)
    if isinstance(value, str) or not all(map(_is_error_class, classes)):
        raise checks.wrong_type("retry_on", "exception classes, or a function of the error", value)

    def matches(error: BaseException) -> bool:
        # A group, such as a TaskGroup's, is retried if all of its members would be.
        is_group = isinstance(error, BaseExceptionGroup)
        return isinstance(error, classes) or (is_group and all(map(matches, error.exceptions)))  # type: ignore[attr-defined]

    return matches


class Snooze(Exception):
    """Ends this attempt and runs the job again after `duration`, without spending a retry.

    `duration` may also be an instant, or the text of a `Retry-After` header in either of its forms.
    With `hold`, no job under its limit and `limit_key` starts meanwhile, and it keeps its place.
    """

    def __init__(self, duration: Duration | datetime | str, *, hold: bool = False) -> None:
        super().__init__(duration)
        self._delay = _snooze_delay(duration)
        self._hold = checks.flag("hold", hold)


def _snooze_delay(given: object) -> int:
    option = "Snooze's duration"
    if isinstance(given, str):
        given = _retry_after(given)
    if isinstance(given, datetime):
        # A server's clock may be behind ours, so an instant that has passed is no mistake.
        given = max(checks.instant(option, given) - clock.now(), 0) / clock.SECOND
    return checks.duration(option, given)


def _retry_after(text: str) -> float | datetime:
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    with suppress(ValueError):
        return float(text)
    try:
        instant = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        raise InvalidValue(
            f"Snooze cannot read {quoted(text)} as a Retry-After header. Give it seconds, a "
            "timedelta, an aware datetime, or an HTTP date."
        ) from None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)  # As every HTTP date is.


class Abort(Exception):
    """Sends the job to `dead` now, whatever retries it has left."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


def signal_in(error: BaseException) -> BaseException:
    """The `Abort` or `Snooze` that an exception group, such as a TaskGroup's, stands for.

    An `Abort` outranks all else. A `Snooze` counts only if nothing failed beside it.
    """
    if not isinstance(error, BaseExceptionGroup):
        return error
    members = [signal_in(each) for each in error.exceptions]
    for member in members:
        if isinstance(member, Abort):
            return member
    snoozes = [each for each in members if isinstance(each, Snooze)]
    return max(snoozes, key=lambda each: each._delay) if len(snoozes) == len(members) else error


def hold_in(error: BaseException) -> int | None:
    """The longest hold that an error asks for. It counts whatever else a group has beside it."""
    if isinstance(error, BaseExceptionGroup):
        holds = (hold_in(each) for each in error.exceptions)
        return max((each for each in holds if each is not None), default=None)
    return error._delay if isinstance(error, Snooze) and error._hold else None
