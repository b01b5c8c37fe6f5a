"""How a crontab's runs ended, as the commands, the dashboard and the alerts present it.

It is light, so that they can import it on any system without the runner.
"""

from dataclasses import dataclass

from litequeue.model.crontabs import Command, command_in, run_name
from litequeue.model.errors import CommandFailed
from litequeue.model.values import ErrorInfo, JobInfo, State

#: Bytes at the end of a command's output that its result or error holds.
TAIL_BYTES = 64 << 10
#: The `ending` of a command that has succeeded.
SUCCESS = "The command exited with status 0."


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
        """Says so if the job's log may have output that `output` lacks."""
        # One less, as a failure's output loses its last newline.
        if len(self.output.encode()) >= TAIL_BYTES - 1:
            return f"Only the last {TAIL_BYTES >> 10} KiB are here. The log may have more."
        # After a crash or a timeout, the attempt can be recorded before its command has ended.
        if not self.output and self.exit_status is None:
            return "Any output is in the log."
        return None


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


def crontab_run(job: JobInfo) -> CrontabRun | None:
    """None for any job that is not a crontab's."""
    if (name := run_name(job)) is None:
        return None
    return CrontabRun(name, command_in(job.arguments), _latest_result(job))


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
    if error.type == CommandFailed.__name__:
        ending, _, output = error.message.partition("\n")
        return CommandResult(ending, error._exit_status, output)
    # After a timeout, the message is the worker's, and the output is in the traceback.
    output = error.traceback.partition(f"{CommandFailed.__name__}: ")[2].partition("\n")[2]
    return CommandResult(error.message or error.type, None, output)
