"""The text that the commands and the dashboard share: phrases to show, and values that people type.

It is quick to import, for --help.
"""

import reprlib
from datetime import UTC, datetime, timedelta, tzinfo

from litequeue.model import checks, clock
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue
from litequeue.model.text import count, printable
from litequeue.model.values import ErrorInfo, JobInfo, LogLine, WorkerInfo

#: For each action on a selection of jobs.
PAST_TENSE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


def headline(error: ErrorInfo | None) -> str:
    """An error's type and the first line of its message."""
    if error is None:
        return ""
    return ": ".join([error.type, *error.message.strip().splitlines()[:1]])


def log_line(line: LogLine) -> str:
    """A message's further lines are indented, so that none can pass for a line of its own."""
    at = line.at.astimezone(UTC)
    message = printable(line.message, keep="\n\t").replace("\n", "\n    ")
    time = f"{at:%Y-%m-%d %H:%M:%S}.{at.microsecond // 1000:03}"
    return f"{time} #{line.attempt} {printable(line.level):<7} {message}"


def worker_name(worker: WorkerInfo) -> str:
    """As `JobInfo.worker` has it. Several workers of one process share a name."""
    return f"{worker.host}:{worker.pid}"


def threads_of(*workers: WorkerInfo) -> str:
    """The crontab runner asks for the most that there can be, and starts one for each command."""
    if any(worker.threads == checks.MOST_THREADS for worker in workers):
        return "threads as needed"
    return count(sum(worker.threads for worker in workers), "thread")


def version(job: JobInfo) -> str:
    """What a form passes as `seen`. It differs once the job has changed state or run again."""
    return f"{job.state}.{clock.from_datetime(job.started_at or job.enqueued_at)}"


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


def parse_when(text: str) -> str | float:
    """A cron expression, the seconds of a duration, or "never"."""
    from litequeue.model.schedules import cron  # Late, to keep --help quick.

    if text == "never":
        return text
    if text.startswith("@") or "*" in text or len(text.split()) > 4:
        cron.checked(text)
        return text
    seconds = parse_duration(text) / clock.SECOND
    return checks.duration("A schedule's duration", seconds, zero=False) / clock.SECOND


def parse_message(text: str) -> object:
    """The value to send to a job."""
    import msgspec  # Late, to keep --help quick.

    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidValue(
            'That is not JSON, so nothing was sent. Text needs double quotes, as in "yes".'
        ) from None
