"""`current_job().run_command`: a program that lives no longer than the attempt that runs it."""

import errno
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from litequeue.model import checks
from litequeue.model.errors import Interrupted, InvalidValue
from litequeue.model.jobs import Claim
from litequeue.system import sessions
from litequeue.system.sessions import Lines, PidFiles, Program
from litequeue.system.threads import is_cancel
from litequeue.worker.attempts.attempt import LiveAttempt
from litequeue.worker.workflows.step import errors_in_flight

#: Bytes at the end of the output that are returned.
TAIL_BYTES = 64 << 10
# Seconds between SIGTERM and SIGKILL in a child process, which is itself killed a second later.
_GRACE_IN_CHILD = 1.0
_SHELL_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]*")


class CommandRun:
    """One call. Outside a job, `attempt` is None."""

    def __init__(
        self,
        attempt: LiveAttempt | None,
        args: Sequence[str | os.PathLike[str]],
        cwd: str | os.PathLike[str] | None,
        env: Mapping[str, str] | None,
        stdin: str | bytes | None,
        on_line: Callable[[str], object] | None,
    ) -> None:
        if isinstance(args, str | bytes) or not isinstance(args, Sequence):
            raise checks.wrong_type("args", 'a list, such as ["sh", "-c", text]', args)
        if not args:
            raise InvalidValue("args is empty. Give the program, and then its arguments.")
        for word in args:
            if not isinstance(word, str | os.PathLike):
                raise checks.wrong_type("Each of args", "a string or a path", word)
        if not isinstance(stdin, str | bytes | None):
            raise checks.wrong_type("input", "a string or bytes", stdin)
        if not isinstance(env, Mapping | None):
            raise checks.wrong_type("env", "a dict of strings", env)
        self._attempt, self._args = attempt, [os.fsdecode(word) for word in args]
        self._cwd, self._env = cwd, env
        self._stdin = stdin.encode() if isinstance(stdin, str) else stdin or b""
        self._on_line = None if on_line is None else checks.hook("on_line", on_line)
        self._lines = Lines(TAIL_BYTES)
        self._cleans_up = attempt is not None and _is_cleaning_up(attempt)

    def call(self) -> str:
        with ExitStack() as stack:
            program = self._start(stack)
            try:
                if self._attempt:
                    self._attempt.wait_for(program, self._must_end)
                else:
                    sessions.sleep_through(program.naps_while_running())
            finally:
                sessions.sleep_through(self._naps_to_end(program))
        return self._result(program)

    async def acall(self) -> str:
        import asyncio

        cancel = None
        with ExitStack() as stack:
            program = self._start(stack)
            try:
                for seconds in program.naps_while_running():
                    await asyncio.sleep(seconds)
                    if self._must_end():
                        break
            except asyncio.CancelledError as error:
                cancel = error
            finally:
                for seconds in self._naps_to_end(program):
                    try:
                        await asyncio.sleep(seconds)
                    except asyncio.CancelledError as error:  # It is passed on once all are gone.
                        cancel = error
        if cancel:
            self._give_lines(self._lines.last())
            self._raise_if_interrupted()
            raise cancel
        return self._result(program)

    def _start(self, stack: ExitStack) -> Program:
        self._raise_if_interrupted()
        args = self._args if sys.platform == "win32" else self._args_for_sh()
        job = self._attempt and _name_of(self._attempt.claim)
        pid_file = stack.enter_context(PidFiles(_own_folder()).create(os.urandom(8).hex(), job))
        options = {"cwd": self._cwd, "env": self._env}
        return Program(args, self._stdin, self._add, pid_file, dies_with_us=True, **options)

    def _args_for_sh(self) -> list[str]:
        """A shell starts the program, and that must make no difference to the caller."""
        name, folder = self._args[0], self._cwd or ""
        path = [os.path.join(folder, each) for each in os.get_exec_path(self._env)]
        wanted = os.path.join(folder, name) if os.sep in name else name
        if not shutil.which(wanted, path=os.pathsep.join(path)):
            code = errno.EACCES if os.sep in name and os.path.exists(wanted) else errno.ENOENT
            raise OSError(code, os.strerror(code), name)
        # It would drop a variable such as `log.level`.
        env = os.environ if self._env is None else self._env
        odd = [f"{key}={value}" for key, value in env.items() if not _SHELL_NAME.fullmatch(key)]
        return ["/usr/bin/env", "--", *odd, *self._args] if odd and "=" not in name else self._args

    def _must_end(self) -> bool:
        return self._attempt is not None and self._attempt.interrupted and not self._cleans_up

    def _naps_to_end(self, program: Program) -> Iterator[float]:
        in_child = self._attempt and self._attempt.worker.forward_output
        return program.naps_to_end(_GRACE_IN_CHILD if in_child else None)

    def _raise_if_interrupted(self) -> None:
        if self._attempt and self._must_end():
            self._attempt.raise_interrupted()

    def _add(self, data: bytes) -> None:
        self._lines.keep(data)
        self._give_lines(self._lines.split(data))

    def _give_lines(self, lines: list[str]) -> None:
        lines = [line.removesuffix("\r") for line in lines]
        if (attempt := self._attempt) and lines:
            if attempt.worker.forward_output:
                attempt.worker.forward_output(lines)
            else:
                attempt.log_output(lines)
        if on_line := self._on_line:
            self._on_line = None  # If it raises, it is not called again while the program ends.
            for line in lines:
                on_line(line)
            self._on_line = on_line

    def _result(self, program: Program) -> str:
        self._give_lines(self._lines.last())
        if program.cut_short:
            self._raise_if_interrupted()
        output = self._lines.tail.decode(errors="replace").replace(os.linesep, "\n")
        if program.status:
            error = subprocess.CalledProcessError(program.status, self._args, output)
            if output.strip():
                error.add_note(f"Its output ended with:\n{output[-2000:].rstrip()}")
            raise error
        return output


def _is_cleaning_up(attempt: LiveAttempt) -> bool:
    """Whether the caller is in an `except` or a `finally` for the job's last interruption."""
    if not attempt.interrupted or attempt.runs_again:
        return False
    errors = errors_in_flight(attempt)
    return any(isinstance(each, Interrupted) or is_cancel(each) for each in errors)


def naps_to_end_leftovers(claim: Claim) -> Iterator[float]:
    """Ends the programs of a job's earlier attempts.

    A watchdog or a Job Object kills them when their worker dies, but the job may be claimed again
    before that has happened, or be taken from a worker that is only frozen.
    """
    with suppress(OSError):  # Without a folder that we could use, no program was started.
        if _is_private(folder := _folder()):
            yield from PidFiles(folder).naps_to_end_leftovers(None, _name_of(claim))


def _name_of(claim: Claim) -> str:
    """Unlike that of any job in another database, as they all share the folder."""
    return f"{claim.id}-{claim.enqueued_at}-{claim.nonce}"


def _folder() -> Path:
    name = "litequeue-commands"
    if sys.platform != "win32":
        name += f"-{os.geteuid()}"
    return Path(tempfile.gettempdir(), name)


def _is_private(folder: Path) -> bool:
    """Whoever can write there chooses which of our user's processes we end."""
    status = folder.lstat()
    if sys.platform == "win32":
        return True  # Each user has a temporary folder of their own.
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not shared


def _own_folder() -> Path:
    (folder := _folder()).mkdir(mode=0o700, exist_ok=True)
    if not _is_private(folder):
        raise InvalidValue(
            f"run_command keeps track of its programs in {folder}, but others can write there. "
            "Remove that folder, or set TMPDIR to another place."
        )
    return folder
