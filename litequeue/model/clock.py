"""The two clocks: wall time, which is stored, and awake time, which measures waits."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from litequeue.system import clock as system_clock

# Stored instants and durations are whole microseconds; instants count from 1970 in UTC.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def now() -> int:
    """Wall time. Built on `datetime`, the one clock that freezegun freezes in every thread."""
    if type(datetime) is type:  # Not freezegun's class, so the quicker clock agrees with it.
        return time.time_ns() // 1000
    return from_datetime(datetime.now(UTC))


#: Seconds that ignore clock changes, suspend and freezegun. For deadlines and staleness.
awake: Callable[[], float] = system_clock.awake


def from_datetime(instant: datetime) -> int:
    return (instant - _EPOCH) // _MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MICROSECOND


def optional_time(instant: int | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)
