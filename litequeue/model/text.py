"""Makes users' text safe to store and to print, and puts things into words."""

import re
import reprlib
import traceback
import unicodedata
from collections.abc import Sequence
from types import TracebackType

from litequeue.model.errors import CommandFailed
from litequeue.model.values import ErrorInfo

# Room for the 64 KiB of output that a crontab command's failure carries.
MESSAGE_LENGTH = 66_000
TRACEBACK_LENGTH = 20_000
# Invisible, but part of ordinary writing: the soft hyphen, the zero-width space, the joiners, and
# the marks of direction. The overrides of direction are not, as they can disguise a whole line.
_ORDINARY = frozenset("\u00ad\u200b\u200c\u200d\u2060\u200e\u200f\u061c")

# One slash is what `Path` leaves of two. On Windows it is a backslash, which a repr doubles.
_UP_TO_PASSWORD = re.compile(r"(postg|pgsql|psql)[\w+]{0,30}:[/\\]{1,2}[^:/]{0,200}:", re.I)
_PASSWORD_PARAMETER = re.compile(r"password\s*=", re.IGNORECASE)


def storable(text: str, longest: int) -> str:
    """Escapes what a database cannot hold, and cuts the middle out of what is too long."""
    if len(text) <= longest and text.isascii() and "\0" not in text:
        return text
    if len(text) > longest:
        cut = len(text) - longest
        text = f"{text[: longest // 2]} [... {cut:,} characters cut ...] {text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def printable(text: str, keep: str = "") -> str:
    """Spells out line breaks, terminal escapes and other control characters not in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c in keep or _is_ordinary(c) else repr(c)[1:-1] for c in text)


def _is_ordinary(c: str) -> bool:
    # Any kind of space, and what is newer than this Python's tables, such as recent emoji.
    return c.isprintable() or c in _ORDINARY or unicodedata.category(c) in ("Zs", "Cn")


def excerpt(text: str, longest: int = 300) -> str:
    """The start of a text, fit for one line of a message."""
    return printable(text[:longest]) + ("..." if len(text) > longest else "")


def holds_password(text: str) -> bool:
    """Whether a PostgreSQL URL or libpq's `key=value` form, with a password, is anywhere in it."""
    url = _UP_TO_PASSWORD.search(text)
    return bool((url and "@" in text[url.end() :]) or _PASSWORD_PARAMETER.search(text))


def quoted(value: object) -> str:
    """A short repr of a wrong value, which may be the database's URL in the wrong place."""
    try:
        # The whole repr, as the short one could keep a password and lose what shows it to be one.
        if holds_password(repr(value)):
            return "<hidden, as it holds a password>"
    except Exception:  # Python refuses to print an integer of over 4,300 digits, for one.
        return "a huge number" if isinstance(value, int) else f"<{type(value).__name__}>"
    return reprlib.repr(value)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def title(task: str, schedule: str | None) -> str:
    """What to call a job. One task may serve many schedules, as for a crontab's entries."""
    return task if schedule in (None, task) else f"{task} for {schedule}"


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "<the error's __str__ raised>"


def own_frames(error: BaseException) -> TracebackType | None:
    """The frames above the handler are the same for every job, and only in the reader's way."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == "litequeue.worker.running":
        frames = frames.tb_next
    return frames


def describe(error: BaseException) -> ErrorInfo:
    """Any exception as storable text, even one whose own methods raise."""
    message, frames = message_of(error), own_frames(error)
    try:
        lines = traceback.format_exception(type(error), error, frames)
    except BaseException:
        lines = traceback.format_tb(frames)
    return ErrorInfo(
        storable(type(error).__name__, 200),
        storable(message, MESSAGE_LENGTH),
        storable("".join(lines), TRACEBACK_LENGTH),
        storable(str(type(error).__module__), 200),
        error.exit_status if type(error) is CommandFailed else None,
    )


def file_size(size: int) -> str:
    return f"{size / 10**9:,.1f} GB" if size >= 10**9 else f"{size / 10**6:.1f} MB"
