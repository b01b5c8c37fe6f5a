"""The runner's processes: ending commands, finding those left behind, and acting as process 1."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from litequeue.model import clock
from litequeue.model.crontabs import digest
from litequeue.system import processes
from litequeue.worker.reporting.log import log

#: Seconds between SIGTERM and SIGKILL.
GRACE = 5.0
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@cache
def boot() -> str:
    """Names this boot. The start of process 1 is part of it, so a container has its own."""
    first = processes.started(1)
    return digest(_BOOT_ID.read_text() if _BOOT_ID.exists() else "", *([first] if first else []))


def identity(pid: int) -> str | None:
    """Names the live process with this pid, unlike any before or after it, in any boot."""
    started = processes.started(pid)
    return started and digest(boot(), str(pid), started)


def end_groups(groups: Collection[int]) -> None:
    """Sends SIGTERM, then SIGKILL after `GRACE`, and returns only when no member is left."""
    kill_at, pause = clock.awake() + GRACE, 0.002
    _signal(groups, signal.SIGTERM)
    while groups and (groups := {group for group, _ in processes.in_groups(groups)}):
        if clock.awake() >= kill_at:
            _signal(groups, signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.1)


def _signal(groups: Collection[int], number: int) -> None:
    for group in groups:
        # A member that has become another user is out of reach, and is waited for.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


class PidFiles:
    """A file for each running command, by which a later runner finds what a killed one left behind.

    A file is named `ENTRY.JOB.PID.IDENTITY`, with the runner's pid and identity. It holds the pid
    and the identity of the command's shell.

    That is not kept with the job, as a job can be cancelled, die or be deleted after a crash
    without another attempt, and the entry's next run must still find the command. Nothing is
    synced: what loses the files also ends the commands.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runner = f"{os.getpid()}.{identity(os.getpid())}"

    @contextmanager
    def create(self, entry: str, job_id: int | None) -> Iterator["PidFile"]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / f"{digest(entry)}.{job_id}.{self._runner}"
        path.touch(0o600)
        try:
            yield PidFile(path)
        finally:
            path.unlink(missing_ok=True)

    def end_leftovers(self, entry: str | None = None, job_id: int | None = None) -> None:
        """Ends the commands of dead runners, of one entry or all, and earlier ones of this job."""
        prefix = "*" if entry is None else digest(entry)
        left = [path for path in self.folder.glob(f"{prefix}.*.*.*") if _is_leftover(path, job_id)]
        groups = [group for path in left if (group := PidFile(path).group())]
        for group in groups:
            log.warning("Ending process group %d, which an earlier runner left behind.", group)
        end_groups(groups)
        for path in left:
            path.unlink(missing_ok=True)


def _is_leftover(path: Path, job_id: int | None) -> bool:
    _, job, pid, recorded = path.name.split(".", 3)
    # A runner that was frozen for long is alive, but its job is now ours.
    return job == str(job_id) or not pid.isdigit() or identity(int(pid)) != recorded


class PidFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def lock(self) -> Iterator[int]:
        """A descriptor for the command to inherit, which keeps the file locked while it lives."""
        with self._path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

    def write(self, pid: int) -> None:
        self._path.write_text(f"{pid} {identity(pid)}")

    def group(self) -> int | None:
        """The command's process group, unless its number may be another's by now."""
        # The file is gone if another runner has just dealt with it. It is empty if its runner died
        # before writing the pid, and then the shell never began the command.
        with suppress(FileNotFoundError, ValueError), self._path.open() as file:
            pid, recorded = file.read().split()
            found = identity(int(pid))
            # The shell may have died with the runner, of SIGPIPE, in the midst of its children.
            if found == recorded or (found is None and _locked(file)):
                return int(pid)
        return None


def _locked(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


# The duties of process 1 in a container: reaping orphans, and passing signals on.

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def fork_an_init() -> None:
    """Process 1 stays in here as an init, and its fork returns. Any other process just returns.

    Call it before any thread starts. One process could not do both jobs: reaping orphans, it
    would take a command's exit status from the thread that waits for that command.
    """
    if os.getpid() != 1:
        return
    awaited = _PASSED_ON | {signal.SIGCHLD}
    # Blocked before the fork, so that one which comes before the first `sigwait` is kept for it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if runner := os.fork():
        while (status := _reap(runner)) is None:
            if (number := signal.sigwait(awaited)) in _PASSED_ON:
                os.kill(runner, number)
        if status < 0:
            print(f"The runner was killed by signal {-status}.", file=sys.stderr, flush=True)
        os._exit(status if status >= 0 else 128 - status)
    # Or Ctrl-C at a terminal would reach the runner twice, and the second one means "stop now".
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reap(runner: int) -> int | None:
    """Reaps the children that have ended. Returns the runner's exit code, if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == runner:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            return None
