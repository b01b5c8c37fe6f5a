"""One attempt at a command: starting its shell, following it to its end, or ending it."""

import os
import resource
import select
import signal
import subprocess
from contextlib import suppress

from litequeue.api.crontab_runs import Command
from litequeue.crontab import processes
from litequeue.crontab.accounts import SH, surroundings
from litequeue.crontab.output import Output
from litequeue.crontab.pid_files import PidFile
from litequeue.model.errors import LiteQueueError
from litequeue.worker.context import current_job

# The shell waits for a first line of input, which is sent once its pid is on record. If the
# runner dies before that, the input ends and the command never begins.
_WAIT_THEN_RUN = 'ulimit -Sn "$2"; read -r litequeue_gate && exec "$0" -c "$1"'
# Seconds between looks at the shell and the job. A timeout keeps the output only if we are prompt.
_POLL_INTERVAL = 0.05
# One read of this size empties a pipe.
_PIPE_BYTES = 1 << 20
# The limit that the runner was started with. Commands get it back, as some break on a higher one.
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
# macOS refuses a higher limit than this, whatever the hard one is.
_MOST_OPEN_FILES = 10240


class CommandFailed(LiteQueueError):
    """The message tells how the command ended, and then holds the end of its output."""


def allow_many_commands() -> None:
    """Raises the runner's limit on open files, as each running command takes one or two."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if 0 < _OPEN_FILES < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run(command: Command, pid_file: PidFile, output: Output) -> str:
    """Returns the end of the output. Raises `CommandFailed` unless the shell exits with 0."""
    options = surroundings(command.user, command.env)
    open_files = "unlimited" if _OPEN_FILES == resource.RLIM_INFINITY else str(_OPEN_FILES)
    with pid_file.lock() as lock:
        shell = subprocess.Popen(
            [SH, "-c", _WAIT_THEN_RUN, options["env"]["SHELL"] or SH, command.text, open_files],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            pass_fds=[lock],
            **options,
        )
    with shell:
        pipes = _Pipes(shell, f"\n{command.stdin or ''}".encode(), output)
        try:
            pid_file.write(shell.pid)
            while shell.poll() is None and not current_job().interrupted:
                pipes.pump()
        finally:
            # The shell is not reaped until afterwards, so its number cannot go to another group.
            if cut_short := shell.returncode is None:
                processes.end_groups([shell.pid])
        pipes.let_go()
    text = output.finish()
    if cut_short or shell.returncode:
        ending = "was ended by the runner" if cut_short else _ending(shell.returncode)
        raise CommandFailed(f"The command {ending}.\n{text}".removesuffix("\n"))
    return text


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class _Pipes:
    """Feeds a shell and reads from it in one thread, which neither can block."""

    def __init__(self, shell: "subprocess.Popen[bytes]", stdin: bytes, output: Output) -> None:
        assert shell.stdin and shell.stdout
        self._shell, self._stdin, self._stdout = shell, shell.stdin, shell.stdout
        self._unsent, self._output = stdin, output
        for pipe in (self._stdin, self._stdout):
            os.set_blocking(pipe.fileno(), False)

    def pump(self) -> None:
        """Moves what it can, and waits a moment at most."""
        if self._stdin.closed and self._stdout.closed:
            with suppress(subprocess.TimeoutExpired):
                self._shell.wait(_POLL_INTERVAL)
            return
        poll = select.poll()
        for pipe, event in ((self._stdin, select.POLLOUT), (self._stdout, select.POLLIN)):
            if not pipe.closed:
                poll.register(pipe, event)
        if poll.poll(_POLL_INTERVAL * 1000):
            self._write()
            self._read()

    def _write(self) -> None:
        if not self._stdin.closed:
            try:
                self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
            except BrokenPipeError:
                self._unsent = b""
            if not self._unsent:
                self._stdin.close()

    def _read(self) -> None:
        if not self._stdout.closed:
            if data := self._stdout.read(_PIPE_BYTES):
                self._output.add(data)
            elif data is not None:
                self._stdout.close()

    def let_go(self) -> None:
        """Takes the last of the shell's output, and leaves any background child a reader."""
        self._read()
        self._read()  # Finds the end, unless a child still has the pipe.
        if not self._stdout.closed:
            # Closing it would kill the child at its next write. This reader ends with the child,
            # outlives the runner, and is no child of ours to wait for.
            os.set_blocking(self._stdout.fileno(), True)
            subprocess.run(
                [SH, "-c", "exec 3<&0; command -p cat <&3 &"],
                stdin=self._stdout,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
