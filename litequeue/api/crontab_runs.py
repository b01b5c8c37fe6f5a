"""A crontab's jobs as they are stored, and as the command line and the dashboard present them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from litequeue.model.crontabs import label_of, shown_arguments
from litequeue.model.errors import InvalidValue
from litequeue.model.text import title
from litequeue.model.values import ErrorInfo, JobInfo, State
from litequeue.store.schedules import Stored

#: Bytes at the end of a command's output that its result or error holds.
TAIL_BYTES = 64 << 10
#: The `ending` of a command that has succeeded.
SUCCESS = "The command exited with status 0."

# These read what `crontab/command.py` raises.
_FAILURE = "CommandFailed"
_STATUS = re.compile(r"The command exited with status (\d+)\.")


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

    def is_like(self, other: "Command") -> bool:
        """Whether the two could be one line, in different files."""
        return (self.text, self.stdin, self.user) == (other.text, other.stdin, other.user)


@dataclass(frozen=True, slots=True)
class CommandResult:
    """How one attempt at a command ended."""

    #: As a sentence, such as "The command exited with status 3."
    ending: str
    #: None if the command did not exit by itself.
    exit_status: int | None
    output: str

    @property
    def note(self) -> str | None:
        """Says so if the start of the output may be missing."""
        full = (
            len(self.output.encode()) >= TAIL_BYTES - 1
        )  # A failure's output loses its last newline.
        return f"Only the last {TAIL_BYTES >> 10} KiB of the output are kept." if full else None


@dataclass(frozen=True, slots=True)
class CrontabRun:
    """A job that runs a crontab's entry, or one of its alerts."""

    name: str
    #: None for an `ON_DEAD` command, which is stored with the run that died.
    command: Command | None
    #: Of the latest attempt, unless that is still running or there was none.
    result: CommandResult | None

    @property
    def summary(self) -> str:
        """One line for a list: how it ended, and then the command."""
        parts = [self.command.text] if self.command else []
        if result := self.result:
            status = result.exit_status
            parts.insert(0, result.ending.rstrip(".") if status is None else f"exit {status}")
        return ": ".join(parts)


def command_in(arguments: object) -> Command | None:
    try:
        return msgspec.convert(arguments, dict[str, Command]).get("command")
    except msgspec.ValidationError:
        return None


def stored_command(schedule: Stored) -> Command | None:
    """None unless the schedule is a crontab's, and undamaged."""
    return command_in(_arguments_of(schedule))


def shown_command(schedule: Stored) -> Command | None:
    """`stored_command`, with the values of its variables hidden."""
    return command_in(shown_arguments(schedule.task, _arguments_of(schedule)))


def _arguments_of(schedule: Stored) -> dict[str, Any]:
    if label_of(schedule.task) is None:
        return {}
    try:
        return msgspec.json.decode(schedule.new_job().arguments, type=dict[str, Any])
    except (InvalidValue, msgspec.DecodeError):
        return {}


def runner_arguments(schedules: Iterable[Stored]) -> tuple[str, ...]:
    """The paths and options for a runner of these, as far as they are on record."""
    commands = map(stored_command, {each.task: each for each in schedules}.values())
    known = [each.runner_arguments for each in commands if each and each.runner_arguments]
    if not known:
        return ("FILE",)
    options = known[0][1:]  # Crontabs with other options had another runner.
    return (*sorted({each[0] for each in known if each[1:] == options}), *options)


def crontab_run(job: JobInfo) -> CrontabRun | None:
    """None for any job that is not a crontab's."""
    if label_of(job.task) is None:
        return None
    if command := command_in(job.arguments):
        return CrontabRun(command.name, command, _latest_result(job))
    if "dead_id" in job.arguments:
        return CrontabRun(f"on_dead of job {job.arguments['dead_id']}", None, _latest_result(job))
    return None


def job_title(job: JobInfo) -> str:
    """What to call any job."""
    run = crontab_run(job)
    return run.name if run else title(job.task, job.schedule)


def _latest_result(job: JobInfo) -> CommandResult | None:
    if job.state is State.SUCCEEDED:
        return CommandResult(SUCCESS, 0, str(job.result or ""))
    if job.state is State.RUNNING or job.error is None:
        return None
    result = failure(job.error)
    last = job.history[-1].error if job.history else None
    if last and not job.error.traceback:
        # The error is a note, such as that of a cancel. The attempt's own has the output.
        return CommandResult(result.ending, None, failure(last).output)
    return result


def failure(error: ErrorInfo) -> CommandResult:
    """Takes the error of a failed attempt apart."""
    if error.type == _FAILURE:
        ending, _, output = error.message.partition("\n")
        status = _STATUS.fullmatch(ending)
        return CommandResult(ending, int(status[1]) if status else None, output)
    # After a timeout, the message is the worker's, and the output is in the traceback.
    output = error.traceback.partition(f"{_FAILURE}: ")[2].partition("\n")[2]
    return CommandResult(error.message or error.type, None, output)
