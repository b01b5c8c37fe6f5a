"""A file for each running command, by which a later runner finds what a killed one left behind.

It is not kept with the job, as a job can be cancelled, die or be deleted after a crash without
another attempt, and the entry's next run must still find the command. Nothing is synced: what
loses the files also ends the commands.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from litequeue.crontab import processes
from litequeue.model.crontabs import digest
from litequeue.worker.reporting.log import log


class PidFiles:
    """A file is named `ENTRY.JOB.PID.IDENTITY`, with the runner's pid and identity.

    It holds the pid and the identity of the command's shell.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runner = f"{os.getpid()}.{processes.identity(os.getpid())}"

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
        processes.end_groups(groups)
        for path in left:
            path.unlink(missing_ok=True)


def _is_leftover(path: Path, job_id: int | None) -> bool:
    _, job, pid, identity = path.name.split(".", 3)
    # A runner that was frozen for long is alive, but its job is now ours.
    return job == str(job_id) or not pid.isdigit() or processes.identity(int(pid)) != identity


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
        self._path.write_text(f"{pid} {processes.identity(pid)}")

    def group(self) -> int | None:
        """The command's process group, unless its number may be another's by now."""
        # The file is gone if another runner has just dealt with it. It is empty if its runner died
        # before writing the pid, and then the shell never began the command.
        with suppress(FileNotFoundError, ValueError), self._path.open() as file:
            pid, recorded = file.read().split()
            found = processes.identity(int(pid))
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
