"""One attempt at a command: whom it runs as, its shell from start to end, and its output."""

import codecs
import ctypes
import logging
import os
import pwd
import resource
import select
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from litequeue import JobLogHandler
from litequeue.api.current_job import current_job
from litequeue.crontab import processes, trust
from litequeue.crontab.parse import Entry
from litequeue.crontab.processes import PidFile
from litequeue.crontab.runs import TAIL_BYTES
from litequeue.model.crontabs import Command
from litequeue.model.errors import CommandFailed, InvalidValue
from litequeue.model.text import printable
from litequeue.worker.reporting.log import log

SH = "/bin/sh"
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


def allow_many_commands() -> None:
    """Raises the runner's limit on open files, as each running command takes one or two."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if 0 < _OPEN_FILES < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run_command(command: Command, pid_file: PidFile, output: "Output") -> str:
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
    if cut_short:
        raise _failed("was ended by the runner", text)
    if (status := shell.returncode) > 0:
        raise _failed(f"exited with status {status}", text, status)
    if status < 0:
        raise _failed(f"was killed by signal {-status} ({signal.strsignal(-status)})", text)
    return text


def _failed(ending: str, output: str, exit_status: int | None = None) -> CommandFailed:
    return CommandFailed(f"The command {ending}.\n{output}".removesuffix("\n"), exit_status)


class _Pipes:
    """Feeds a shell and reads from it in one thread, which neither can block."""

    def __init__(self, shell: "subprocess.Popen[bytes]", stdin: bytes, output: "Output") -> None:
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
        """Takes the last of the shell's output, and leaves any background process a reader."""
        self._read()
        self._read()  # Finds the end, unless such a process still has the pipe.
        if not self._stdout.closed:
            # Closing it would kill that process at its next write. This reader ends with it,
            # outlives the runner, and is no child process of ours to wait for.
            os.set_blocking(self._stdout.fileno(), True)
            subprocess.run(
                [SH, "-c", "exec 3<&0; command -p cat <&3 &"],
                stdin=self._stdout,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )


# The output.

#: Past this many bytes of one attempt, logging stops, so that a flood cannot fill the disk.
MOST_LOGGED = 10 << 20
#: A line of more characters is logged in pieces.
LONGEST_LINE = 4096
#: Bytes of output in one mail.
MOST_MAILED = 1 << 20
_LINES_PER_WAIT = 100
_JOB_LOG = JobLogHandler()


def _add_to_job_log(level: str, line: str) -> None:
    _JOB_LOG.emit(logging.makeLogRecord({"levelname": level, "msg": line}))


class Output:
    """Logs a command's output line by line, and keeps its end, in flat memory."""

    def __init__(self, name: str, *, mailed: bool = False) -> None:
        self._label = printable(f"job {current_job().id} {name}")
        self._fields = {"job_id": current_job().id, "entry": name}
        self._head, self._head_size = bytearray(), MOST_MAILED if mailed else 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tail = bytearray()
        self._line = ""
        self._size = self._lines_logged = 0
        self._log_answers = True

    def add(self, data: bytes) -> None:
        self._head += data[: self._head_size - len(self._head)]
        self._tail += data
        del self._tail[:-TAIL_BYTES]
        if self._size < MOST_LOGGED:
            *lines, rest = (self._line + self._decoder.decode(data)).split("\n")
            # A long line that has not ended is logged now, but for its last piece.
            cut = max(len(rest) - 1, 0) // LONGEST_LINE * LONGEST_LINE
            for line in [*lines, rest[:cut]] if cut else lines:
                self._log(line)
            self._line = rest[cut:]
            if self._size + len(data) >= MOST_LOGGED:
                self._log_last_line()
                note = f"wrote {MOST_LOGGED >> 20} MiB; the rest is not logged."
                log.warning("%s %s", self._label, note, extra=self._fields)
                _add_to_job_log("WARNING", f"The command {note}")
        self._size += len(data)

    def finish(self) -> str:
        """Logs a last line that has no end, and returns the text to store."""
        self._log_last_line()
        return self._tail.decode(errors="replace")

    def for_mail(self) -> str:
        """Empty without `mailed`. Past `MOST_MAILED`, a note stands for the middle."""
        if self._size <= MOST_MAILED or not self._head:
            return self._head.decode(errors="replace")
        note = f"\n[{self._size - MOST_MAILED:,} bytes are left out here.]\n".encode()
        return (self._head[:-TAIL_BYTES] + note + self._tail).decode(errors="replace")

    def _log_last_line(self) -> None:
        if rest := self._line + self._decoder.decode(b"", final=True):
            self._log(rest)
        self._line = ""

    def _log(self, line: str) -> None:
        for start in range(0, len(line) or 1, LONGEST_LINE):
            piece = line[start : start + LONGEST_LINE]
            _add_to_job_log("INFO", piece)
            log.info("%s | %s", self._label, printable(piece, keep="\t"), extra=self._fields)
            self._wait_for_the_log()

    def _wait_for_the_log(self) -> None:
        """A command can outrun the log's thread, whose queue would grow and then drop lines.

        Waiting fills the pipe, which slows the command down. A blocked log is waited for only once.
        """
        self._lines_logged += 1
        # It does not look for an interruption. The command may have succeeded by now, and a job
        # that has seen one would run again.
        if self._lines_logged % _LINES_PER_WAIT == 0 and self._log_answers:
            self._log_answers = log.flush()


# Whom a command runs as, in which folder and with which environment.

# What /bin/sh searches by itself, but would not pass on to the command.
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4


@cache
def own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container's user often has no account.
        return str(os.geteuid())


def surroundings(user: str | None, variables: Mapping[str, str]) -> dict[str, Any]:
    """The options of `Popen` for a command of this user, or else of the runner's own."""
    # As in cron, a crontab is written for /bin/sh, whatever its owner's login shell is.
    env = {**os.environ, "SHELL": SH, "HOME": os.path.expanduser("~")}
    for name, value in ("LOGNAME", own_name()), ("USER", own_name()), ("PATH", _USUAL_PATH):
        env[name] = env.get(name) or value
    options: dict[str, Any] = {}
    if user is not None:
        try:
            account = pwd.getpwnam(user)
        except (KeyError, UnicodeError):
            raise InvalidValue(f"there is no user {user!r}; create it, or name another") from None
        if account.pw_uid != os.geteuid():
            groups = os.getgrouplist(user, account.pw_gid)
            options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
            env = {"SHELL": SH, "PATH": _USUAL_PATH}  # Any of the runner's own may be a secret.
        env |= {"HOME": account.pw_dir, "LOGNAME": user, "USER": user}
    env |= variables
    # Service accounts often have a home that does not exist.
    return {**options, "env": env, "cwd": env["HOME"] if os.path.isdir(env["HOME"]) else "/"}


def keep_capabilities_from_commands() -> None:
    """Call it before any thread starts, as each has its own.

    Linux drops a process's capabilities when root becomes another user. If the runner is not root,
    a command would keep them, and could become root by itself.
    """
    if sys.platform == "linux" and os.geteuid() != 0 and trust.is_privileged():
        arguments = map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
        ctypes.CDLL(None).prctl(_PR_CAP_AMBIENT, *arguments)


def check_users(source: str, entries: Iterable[Entry]) -> None:
    """Raises `InvalidValue`, listing each user that the runner cannot become."""
    first_lines: dict[str, int] = {}
    for entry in entries:
        if entry.user is not None:
            first_lines.setdefault(entry.user, entry.line)
    errors = [
        f"{source}, line {line}: {obstacle}"
        for user, line in first_lines.items()
        if (obstacle := _obstacle(user))
    ]
    if errors:
        raise InvalidValue("\n".join(errors))


def _obstacle(user: str) -> str | None:
    # Only trying tells: root may lack the right in a container, and another user may have it.
    try:
        subprocess.run([SH, "-c", ":"], **surroundings(user, {"HOME": "/"}))
    except InvalidValue as error:
        return str(error)
    except OSError as error:
        return f"cannot become the user {user!r} ({error.strerror}); start the runner as root"
    return None
