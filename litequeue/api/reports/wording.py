"""The phrases that the commands and the dashboard share. It is quick to import, for --help."""

from datetime import UTC

from litequeue.model.text import printable
from litequeue.model.values import ErrorInfo, LogLine, WorkerInfo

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
