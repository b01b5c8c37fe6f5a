"""How a crontab's jobs are stored: their argument, their names, and what of them is never shown.

History and positions are found by the names, so a change of a recipe needs a migration.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from litequeue.model.text import title
from litequeue.model.values import JobInfo

if TYPE_CHECKING:
    from litequeue.model.schedules.schedule import Schedule

#: What is shown in place of a variable's value.
HIDDEN = "***"
#: In the stored arguments of a crontab's job, only what comes before this may be searched.
START_OF_VARIABLES = ',"env":{'

_TASK = re.compile(r"crontab\.(?P<label>[\w-]*-[0-9a-f]{8})(?:\.\w+)?")

# A word of the shell's that holds no nested command. Where one does, its end is hard to tell, and
# a wrong guess would take an argument for the program.
_VARIABLE = r"\$\w+|\$\{\w+\}"
_WORD = rf"""(?:[^\s'"`\\$;&|<>()]|\\.|{_VARIABLE}|'[^']*'|"(?:[^"`\\$]|\\.|{_VARIABLE})*+")++"""
_PREAMBLE = rf"[\s({{]|cd\s+{_WORD}\s*(?:&&|;)|\w+=(?:{_WORD})?[\s;]"
_PROGRAM = re.compile(rf"(?:-n\s)?(?:{_PREAMBLE})*+(?P<program>{_WORD})(?:[\s;&|<>)]|$)")


@dataclass(frozen=True, slots=True)
class Command:
    """The argument of a run. Its fields are stored, so a new one needs a default.

    Those before `env` are shown and searched, and so must hold no variable's value.
    """

    name: str
    text: str
    stdin: str | None
    user: str | None
    env: dict[str, str]
    on_dead: str | None = None
    #: For `@reboot`, the boot that the run belongs to.
    boot: str | None = None
    on_success: str | None = None
    #: The crontab's absolute path.
    file: str | None = None
    #: What `litequeue cron` was given to run it: a path, and then options.
    runner_arguments: tuple[str, ...] = ()
    #: cronie's `-n`.
    mails_only_failures: bool = False

    def is_like(self, other: "Command") -> bool:
        """Whether the two could be one line, in different files."""
        return (self.text, self.stdin, self.user) == (other.text, other.stdin, other.user)


@dataclass(frozen=True, slots=True)
class StoredEntry:
    """A stored schedule, as a runner sees it. It may be an application's, whose name is taken."""

    name: str
    #: As `file_task` gives it.
    task: str
    #: None unless it is a crontab's, and undamaged.
    command: Command | None


@dataclass(frozen=True, slots=True)
class ScheduleChanges:
    save: Sequence["Schedule"] = ()
    #: By name.
    remove: Sequence[str] = ()
    #: Those of other runners' crontabs that `save` replaces.
    taken_over: Sequence[StoredEntry] = ()


def command_in(arguments: object) -> Command | None:
    try:
        return msgspec.convert(arguments, dict[str, Command]).get("command")
    except msgspec.ValidationError:
        return None


def digest(*parts: str) -> str:
    text = "\0".join(parts)
    try:
        data = os.fsencode(text)
    except UnicodeEncodeError:  # A crontab is UTF-8, whatever the locale.
        data = text.encode(errors="surrogateescape")
    return hashlib.sha256(data).hexdigest()[:16]


def label_of(task: str) -> str | None:
    """The label of the crontab that a task belongs to, or None for an application's task."""
    match = _TASK.fullmatch(task)
    return match["label"] if match else None


def file_task(task: str) -> str:
    """The task that stands for a whole crontab, given any of its tasks, such as an entry's own."""
    return f"crontab.{label}" if (label := label_of(task)) else task


def program_name(command: str) -> str:
    """How an entry's derived name begins. Names go to metrics and logs, so it has no argument."""
    match = _PROGRAM.match(command)
    path = match["program"] if match else ""
    if re.search(r"[\s=]", path):  # An assignment after all, or a whole command in quotes.
        path = ""
    name = "-".join(re.findall(r"[a-z0-9_]+", path.rpartition("/")[2].lower()))
    return name[:32].rstrip("-") or "entry"


def spare_name(task: str, name: str) -> str:
    """For an entry whose name another crontab, or an application, has in this database."""
    return f"{name[:180]}@{digest(label_of(task) or task, name)[:8]}"


def shown_arguments(task: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Any job's arguments, but for the values of a crontab's variables, such as passwords."""
    if label_of(task) is None or not isinstance(command := arguments.get("command"), dict):
        return arguments
    names = env if isinstance(env := command.get("env"), dict) else {}
    hidden: dict[str, Any] = {"env": dict.fromkeys(names, HIDDEN)}
    hidden |= {hook: HIDDEN for hook in ("on_dead", "on_success") if command.get(hook)}
    return arguments | {"command": command | hidden}


def run_name(job: JobInfo) -> str | None:
    """That of the job's entry or alert. None for any job that is not a crontab's."""
    if label_of(job.task) is None:
        return None
    if command := command_in(job.arguments):
        return command.name
    return f"on_dead of job {job.arguments['dead_id']}" if "dead_id" in job.arguments else None


def job_title(job: JobInfo) -> str:
    """What to call any job."""
    return run_name(job) or title(job.task, job.schedule)
