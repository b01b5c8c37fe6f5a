"""Reads the times and the JSON that people type, into a command or into the dashboard."""

import reprlib
from datetime import UTC, datetime, timedelta, tzinfo

from litequeue.model import clock
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue


def parse_instant(name: str, text: str, zone: tzinfo | None) -> datetime:
    """A duration counts back from now. A time without an offset is in `zone`, or else local."""
    if "-" not in text[1:]:
        return clock.to_datetime(clock.now()) - timedelta(microseconds=parse_duration(text))
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise InvalidValue(
            f"{name} is a duration such as 24h, or a time such as 2026-01-06T12:00Z, "
            f"not {reprlib.repr(text)}."
        ) from None


def parse_message(text: str) -> object:
    """The value to send to a job."""
    import msgspec  # Late, to keep --help quick.

    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidValue(
            'That is not JSON, so nothing was sent. Text needs double quotes, as in "yes".'
        ) from None
