"""Durations as people type and read them: 90, 90s, 5m, 2h, 1d, 1h30m."""

import re
from datetime import datetime
from decimal import Decimal

from litequeue.model import checks, clock
from litequeue.model.errors import InvalidValue
from litequeue.model.text import quoted

_UNITS = {"d": clock.DAY, "h": clock.HOUR, "m": clock.MINUTE, "s": clock.SECOND}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_DURATION = re.compile("".join(rf"(?:({_NUMBER}) ?{unit} ?)?" for unit in _UNITS))


def parse_duration(text: str) -> int:
    """Microseconds, zero or more, from a number of seconds or from numbers with units."""
    plain = text.strip().lower()
    match = _DURATION.fullmatch(plain + "s" if re.fullmatch(_NUMBER, plain) else plain)
    if not plain or match is None:
        raise InvalidValue(
            f"{quoted(text)} is not a duration; write seconds, or a form like 90s, 5m, 2h, 1d"
        )
    counts = zip(match.groups("0"), _UNITS.values(), strict=True)
    duration = round(sum(Decimal(count) * unit for count, unit in counts))
    if duration > checks.LONGEST:
        raise InvalidValue(f"{quoted(text)} is too long; write at most 100 years (36500d)")
    return duration


def format_duration(duration: int) -> str:
    """A duration in microseconds, exactly, in the form that `parse_duration` reads."""
    text = ""
    for unit in "dhm":
        count, duration = divmod(duration, _UNITS[unit])
        text += f"{count}{unit}" if count else ""
    if duration or not text:
        text += f"{duration / clock.SECOND:.6f}".rstrip("0").rstrip(".") + "s"
    return text


def roughly(seconds: float) -> str:
    """A span for people to read at a glance, such as "340 ms", "12 s" or "3 h"."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    if seconds < 1:
        return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} s"


def relative(instant: datetime, now: datetime) -> str:
    """An instant as "3 min ago" or "in 12 s"."""
    ahead = (instant - now).total_seconds()
    if abs(ahead) < 1:
        return "now"
    span = roughly(abs(ahead)) if abs(ahead) >= 10 else f"{abs(ahead) // 1:.0f} s"
    return f"in {span}" if ahead > 0 else f"{span} ago"
