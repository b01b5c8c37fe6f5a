"""One attempt at a command: whom it runs as, its shell from start to end, and its output."""

import ctypes
import logging
import os
import pwd
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

from litequeue import JobLogHandler
from litequeue.api.current_job import current_job, wait_for_program
from litequeue.crontab import trust
from litequeue.crontab.parse import Entry
from litequeue.crontab.runs import TAIL_BYTES
from litequeue.model import clock
from litequeue.model.crontabs import Command
from litequeue.model.errors import CommandFailed, InvalidValue
from litequeue.model.text import printable
from litequeue.system.sessions import SH, Lines, PidFile, PidFiles, Program, sleep_through
from litequeue.worker.reporting.log import log

_WITH_OPEN_FILES = 'ulimit -Sn "$2"; exec "$0" -c "$1"'
# The limit that the runner was started with. Commands get it back, as some break on a higher one.
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
# macOS refuses a higher limit than this, whatever the hard one is.
_MOST_OPEN_FILES = 10240


def allow_many_commands() -> None:
    """Raises the runner's limit on open files, as each running command takes up to four."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if 0 < _OPEN_FILES < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run_command(command: Command, pid_file: PidFile, output: "Output") -> str:
    """Returns the end of the output. Raises `CommandFailed` unless the shell exits with 0."""
    # As under cron, it outlives a killed runner. The next one gives it time to clean up.
    shell = _start(command, pid_file, output.add, dies_with_us=False)
    try:
        wait_for_program(shell)
    finally:
        sleep_through(shell.naps_to_end())
    text = output.finish()
    if shell.cut_short:
        raise _failed("was ended by the runner", text)
    if (status := shell.status) > 0:
        raise _failed(f"exited with status {status}", text, status)
    if status < 0:
        raise _failed(f"was killed by signal {-status} ({signal.strsignal(-status)})", text)
    return text


def _start(
    command: Command, pid_file: PidFile, on_output: Callable[[bytes], None], dies_with_us: bool
) -> Program:
    variables = {_as_written(name): _as_written(value) for name, value in command.env.items()}
    options, line = surroundings(command.user, variables), _as_written(command.text)
    open_files = "unlimited" if _OPEN_FILES == resource.RLIM_INFINITY else str(_OPEN_FILES)
    args = [SH, "-c", _WITH_OPEN_FILES, options["env"]["SHELL"] or SH, line, open_files]
    stdin = (command.stdin or "").encode()
    return Program(args, stdin, on_output, pid_file, dies_with_us=dies_with_us, **options)


def _as_written(text: str) -> str:
    """What the system will encode to the crontab's own bytes, even if the locale is not UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _failed(ending: str, output: str, exit_status: int | None = None) -> CommandFailed:
    return CommandFailed(f"The command {ending}.\n{output}".removesuffix("\n"), exit_status)


#: Seconds after which a `LITEQUEUE_REQUIRES` is ended. Offline, `ping` and `ssh` take a while.
REQUIRES_TIMEOUT = 30.0


@dataclass(frozen=True)
class RequiredCommand:
    """The condition of `LITEQUEUE_REQUIRES`. Entries whose own are equal share its answers.

    The command is a variable's value, so no message has it, or what the shell says about it.
    """

    command: Command
    pid_files: PidFiles
    __name__ = "LITEQUEUE_REQUIRES"
    _hangs_after = 2 * REQUIRES_TIMEOUT

    def __call__(self) -> bool:
        give_up_at = clock.awake() + REQUIRES_TIMEOUT
        with self.pid_files.create(self.__name__, threading.get_ident()) as pid_file:
            shell = _start(self.command, pid_file, lambda _: None, dies_with_us=True)
            try:
                naps = shell.naps_while_running()
                sleep_through(takewhile(lambda _: clock.awake() < give_up_at, naps))
            finally:
                sleep_through(shell.naps_to_end())
        if shell.cut_short:
            raise TimeoutError(f"The command was ended after {REQUIRES_TIMEOUT:g} s.")
        if shell.status in (126, 127):  # Or a typing error would keep its entries waiting unseen.
            raise CommandFailed(
                f"The shell could not find or run the command (status {shell.status}). Check its "
                "spelling, and the crontab's PATH."
            )
        return shell.status == 0


# The output.

#: Past this many bytes of one attempt, logging stops, so that a flood cannot fill the disk.
MOST_LOGGED = 10 << 20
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
        self._lines = Lines(TAIL_BYTES)
        self._size = self._lines_logged = 0
        self._log_answers = True

    def add(self, data: bytes) -> None:
        self._head += data[: self._head_size - len(self._head)]
        self._lines.keep(data)
        if self._size < MOST_LOGGED:
            self._log(self._lines.split(data))
            if self._size + len(data) >= MOST_LOGGED:
                self._log(self._lines.last())
                note = f"wrote {MOST_LOGGED >> 20} MiB; the rest is not logged."
                log.warning("%s %s", self._label, note, extra=self._fields)
                _add_to_job_log("WARNING", f"The command {note}")
        self._size += len(data)

    def finish(self) -> str:
        """Logs a last line that has no end, and returns the text to store."""
        self._log(self._lines.last())
        return self._lines.tail.decode(errors="replace")

    def for_mail(self) -> bytes:
        """Empty without `mailed`. Past `MOST_MAILED`, a note stands for the middle."""
        if self._size <= MOST_MAILED or not self._head:
            return bytes(self._head)
        note = f"\n[{self._size - MOST_MAILED:,} bytes are left out here.]\n".encode()
        return bytes(self._head[:-TAIL_BYTES] + note + self._lines.tail)

    def _log(self, lines: list[str]) -> None:
        for line in lines:
            _add_to_job_log("INFO", line)
            log.info("%s | %s", self._label, printable(line, keep="\t"), extra=self._fields)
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
            # macOS lists more groups than a process may be given. The user's own comes first.
            groups = os.getgrouplist(user, account.pw_gid)[: os.sysconf("SC_NGROUPS_MAX")]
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
