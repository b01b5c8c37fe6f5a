"""What a crontab holds once it is parsed."""

from collections.abc import Mapping
from dataclasses import dataclass

from litequeue.model.schedules.cron import REBOOT, as_in_cron


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One command and its times, with the variables and options that the lines above it set."""

    line: int
    name: str
    #: The time fields as written, joined by one space, or the macro in lower case.
    schedule: str
    command: str
    stdin: str | None
    user: str | None
    env: Mapping[str, str]
    #: An IANA name, or None for the local zone.
    tz: str | None
    retries: int = 0
    #: In microseconds, as is `expires`.
    timeout: int | None = None
    expires: int | None = None
    missed: str = "once"
    overlap: str = "skip"
    on_dead: str | None = None
    on_success: str | None = None
    #: The longest random delay of a run, in microseconds.
    jitter: int = 0

    @property
    def times(self) -> str | None:
        """The expression that gives its slots, or None if it has none."""
        return None if self.schedule == REBOOT else as_in_cron(self.schedule).expression


@dataclass(frozen=True, slots=True)
class Crontab:
    """The entries in the order of the file, and warnings that each name the file and a line."""

    entries: tuple[Entry, ...]
    warnings: tuple[str, ...]
