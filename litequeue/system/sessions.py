"""Runs a program in a session of its own, and ends that whole session, even after our own crash.

On Windows, a Job Object stands in for the session. Whatever takes time yields the seconds to nap,
so that a thread and a coroutine can both drive it.
"""

import codecs
import ctypes
import hashlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import psutil

from litequeue.system import clock, forks, processes

if sys.platform == "win32":
    import _winapi
    import msvcrt

    from litequeue.system.job_object import JobObject
else:
    import fcntl

SH = "/bin/sh"
#: Seconds between SIGTERM and SIGKILL.
GRACE = 5.0
#: A line of more characters is given in pieces.
LONGEST_LINE = 4096
# Seconds between looks at a quiet program. A timeout keeps the output only if we are prompt.
_LONGEST_NAP = 0.05
# The same, where a `Sleeper` would be woken by any news.
_LONGEST_SLEEP = 2.0
# One read of this size empties a pipe.
_PIPE_BYTES = 1 << 20
_PIDFD_OPEN = 434
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def sleep_through(naps: Iterable[float]) -> None:
    for seconds in naps:
        time.sleep(seconds)


class Lines:
    """Cuts a program's output into lines, and keeps its last bytes, in flat memory."""

    def __init__(self, tail_bytes: int) -> None:
        self.tail, self._tail_bytes = bytearray(), tail_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unended = ""

    def keep(self, data: bytes) -> None:
        self.tail += data
        del self.tail[: -self._tail_bytes]

    def split(self, data: bytes) -> list[str]:
        *lines, rest = (self._unended + self._decoder.decode(data)).split("\n")
        # A long line that has not ended is given now, but for its last piece.
        cut = max(len(rest) - 1, 0) // LONGEST_LINE * LONGEST_LINE
        self._unended = rest[cut:]
        return [
            line[start : start + LONGEST_LINE]
            for line in ([*lines, rest[:cut]] if cut else lines)
            for start in range(0, len(line) or 1, LONGEST_LINE)
        ]

    def last(self) -> list[str]:
        """The last line, if it has no end."""
        rest, self._unended = self._unended + self._decoder.decode(b"", final=True), ""
        return [rest] if rest else []


# The program.

# The shell waits for a first line of input, which is sent once its pid is on record. If we die
# before that, the input ends and the program never begins.
_GATE = 'read -r litequeue_gate && exec "$@"'
# Its input is the session's number, and later a line to dismiss it. That input ends without the
# second line only if we have died. Linux lists sessions in /proc, and may have no pkill.
_WATCHDOG = """
trap "" HUP INT TERM
read -r session || exit
read -r dismissed && exit
kill -s KILL -- "-$session"
[ -e /proc/self/stat ] || exec /usr/bin/pkill -KILL -s "$session"
for file in /proc/[0-9]*/stat; do
    read -r stat < "$file" && set -- ${stat##*) } && [ "$4" = "$session" ] && kill -s KILL -- "-$3"
done
"""


class Program:
    """Go through `naps_while_running` for as long as you like, and then through `naps_to_end`."""

    def __init__(
        self,
        args: list[str],
        stdin: bytes,
        on_output: Callable[[bytes], object],
        pid_file: "PidFile",
        *,
        dies_with_us: bool,
        **options: Any,
    ) -> None:
        """`options` are those of `Popen`. On Windows, a program always dies with us."""
        self._unsent, self._on_output, self._pid_file = memoryview(stdin), on_output, pid_file
        #: Whether it was still running when it was told to end.
        self.cut_short = False
        options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        options |= {"stderr": subprocess.STDOUT}
        with ExitStack() as stack:
            if sys.platform == "win32":
                self._job = JobObject()
                stack.callback(self._job.close)
                suspended = 0x4  # The gate: it is resumed once it is on record.
                # Under pythonw, each console program would otherwise open a window.
                hidden = subprocess.CREATE_NO_WINDOW if sys.__stdout__ is None else 0
                self._process = self._job.spawn(args, suspended | hidden, **options)
            else:
                self._lifeline = stack.enter_context(_watchdog()) if dies_with_us else None
                self._unsent = memoryview(b"\n" + stdin)
                # A fork meanwhile would keep Popen's own pipe open, and so keep it waiting.
                with forks.pipes.no_forks, pid_file.lock() as lock:
                    self._process = subprocess.Popen(
                        [SH, "-c", _GATE, SH, *args],
                        start_new_session=True,
                        pass_fds=[lock],
                        **options,
                    )
            assert self._process.stdin and self._process.stdout
            self._stdin, self._stdout = self._process.stdin, self._process.stdout
            if sys.platform != "win32":
                for pipe in (self._stdin, self._stdout):
                    os.set_blocking(pipe.fileno(), False)
            self._resources = stack.pop_all()

    @property
    def status(self) -> int:
        """Once it has ended. A signal's number is negative."""
        return self._process.returncode

    def naps_while_running(self) -> Iterator[float]:
        self._begin()
        pause = 0.0
        while self._process.poll() is None:
            pause = 0.0 if self.pump() else min(pause * 2 or 0.0002, _LONGEST_NAP)
            yield pause

    def sleeper(self) -> "closing[Sleeper]":
        return closing(Sleeper(self._process.pid, self._stdin, self._stdout))

    def _begin(self) -> None:
        self._pid_file.write(self._process.pid)
        if sys.platform == "win32":
            # A pipe cannot be written without blocking there.
            threading.Thread(target=self._write_all, name="litequeue-input", daemon=True).start()
            psutil.Process(self._process.pid).resume()
        elif self._lifeline is not None:
            os.write(self._lifeline, b"%d\n" % self._process.pid)

    def naps_to_end(self, grace: float | None = None) -> Iterator[float]:
        """Ends the session, unless the program has exited by itself, and takes the last output."""
        with self._resources, closing(self._stdout):
            # The program is not reaped until afterwards, so its number cannot go to another.
            self.cut_short = self._process.returncode is None
            if sys.platform == "win32":
                while self.cut_short and any(map(processes.is_alive, self._job.members())):
                    self._job.kill()
                    yield 0.01
                self._job.spare_members()
            else:
                with closing(self._stdin):
                    if self.cut_short:
                        yield from self._naps_to_end_session(grace)
            self._process.wait()
            try:
                self._read()
                self._read()  # Finds the end, unless a background process still has the pipe.
            finally:
                if not self._stdout.closed:
                    self._leave_a_reader()

    def _naps_to_end_session(self, grace: float | None) -> Iterator[float]:
        """It reads meanwhile, or a full pipe would keep the program from cleaning up."""
        naps = _naps_until_gone([self._process.pid], grace)
        try:
            for seconds in naps:
                yield 0.0 if self._read() else seconds
        except Exception:  # If `on_output` fails, the session must still end first.
            yield from naps
            self._process.wait()
            raise

    def pump(self) -> bool:
        """Moves what input and output it can without blocking. Returns whether there was any."""
        return self._write() | self._read()

    def _write(self) -> bool:
        if sys.platform == "win32" or self._stdin.closed:
            return False
        try:
            sent = self._stdin.write(self._unsent) or 0
        except BrokenPipeError:
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if not self._unsent:
            self._stdin.close()
        return sent > 0

    def _write_all(self) -> None:
        with suppress(OSError), self._stdin:
            while self._unsent:
                self._unsent = self._unsent[self._stdin.write(self._unsent) :]

    def _read(self) -> bool:
        if self._stdout.closed or (data := _read_if_ready(self._stdout)) is None:
            return False
        if data:
            self._on_output(data)
        else:
            self._stdout.close()
        return True

    def _leave_a_reader(self) -> None:
        """Closing the pipe would kill a background process at its next write."""
        if sys.platform == "win32":
            return  # There, the write only fails.
        # This reader ends with that process, outlives us, and is not ours to wait for.
        os.set_blocking(self._stdout.fileno(), True)
        subprocess.run(
            [SH, "-c", "exec 3<&0; command -p cat <&3 &"],
            stdin=self._stdout,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )


class Sleeper:
    """Takes a thread's naps beside a running program.

    On Linux, once the program has gone quiet, it sleeps on until that prints, reads or exits. So a
    backup that takes an hour does not wake the machine twenty times a second.
    """

    def __init__(self, pid: int, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        self._stdin, self._stdout = stdin, stdout
        self._bell: int | None = None
        self._exit: int | None = None
        if sys.platform == "linux":
            with suppress(AttributeError, OSError):  # An old Linux, or no descriptor is free.
                self._bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
                # Conda's Python, among others, is built without `os.pidfd_open`.
                if (descriptor := ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)) >= 0:
                    self._exit = descriptor

    def sleep(self, nap: float, *, at_most: float) -> None:
        if nap < _LONGEST_NAP or self._bell is None or self._exit is None:
            time.sleep(nap)
        elif sys.platform == "linux":
            poll = select.poll()
            poll.register(self._bell, select.POLLIN)
            poll.register(self._exit, select.POLLIN)
            for pipe, event in (self._stdout, select.POLLIN), (self._stdin, select.POLLOUT):
                if not pipe.closed:
                    poll.register(pipe, event)
            poll.poll(1000 * min(at_most, _LONGEST_SLEEP))
            with suppress(BlockingIOError):
                os.eventfd_read(self._bell)

    def wake(self) -> None:
        """Any thread may call it, until `close`."""
        if sys.platform == "linux" and self._bell is not None:
            os.eventfd_write(self._bell, 1)

    def close(self) -> None:
        for descriptor in (self._bell, self._exit):
            if descriptor is not None:
                os.close(descriptor)


def _read_if_ready(pipe: IO[bytes]) -> bytes | None:
    if sys.platform == "win32":
        try:
            if not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe.fileno()))[0]:
                return None
        except OSError:
            return b""
    return pipe.read(_PIPE_BYTES)


@contextmanager
def _watchdog() -> Iterator[int]:
    """Starts a shell that kills a session when we die, and gives the pipe to its input."""
    with forks.pipes.no_forks:
        theirs, lifeline = os.pipe()
        try:
            shell = subprocess.Popen(
                [SH, "-c", _WATCHDOG],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},  # A frozen program's would have the shell load that one's libraries.
                start_new_session=True,  # Out of reach of whatever kills our group.
            )
        except BaseException:
            os.close(lifeline)
            raise
        finally:
            os.close(theirs)
        forks.pipes.listed.add(lifeline)
    try:
        yield lifeline
        with suppress(BrokenPipeError):
            os.write(lifeline, b"\n\n")
    finally:
        with forks.pipes.no_forks:
            forks.pipes.listed.remove(lifeline)
            os.close(lifeline)
        shell.wait()


def _naps_until_gone(sessions: Collection[int], grace: float | None = None) -> Iterator[float]:
    """Sends SIGTERM, then SIGKILL after the grace, and ends only when no member is left."""
    if sys.platform == "win32":
        # A Job Object has no name by which to find it. Its members die with its owner anyway.
        living = [each for pid in sessions for each in processes.descendants(pid)]
        for pid in sessions:
            with suppress(psutil.Error):
                living.append(psutil.Process(pid))
        while living := [*filter(processes.is_alive, living)]:
            for each in living:
                with suppress(psutil.Error):
                    each.kill()
            yield 0.01
    else:
        kill_at, pause = clock.awake() + (GRACE if grace is None else grace), 0.002
        told: set[int] = set()
        while sessions and (groups := _groups_in(sessions)):
            late = clock.awake() >= kill_at
            for group in groups if late else groups - told:
                # A member that has become another user is out of reach, and is waited for.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL if late else signal.SIGTERM)
            told |= groups
            yield pause
            pause = min(pause * 2, 0.1)


def _groups_in(sessions: Collection[int]) -> set[int]:
    """Programs such as `timeout` make a process group of their own, but stay in the session."""
    groups: set[int] = set()
    if sys.platform != "win32":
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) in sessions and processes.is_alive(psutil.Process(pid)):
                    groups.add(os.getpgid(pid))
    return groups


# Finding what a killed process has left behind.


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]


@cache
def boot() -> str:
    """Names this boot. The start of process 1 is part of it, so a container has its own."""
    first = processes.started(1)
    return _digest(_BOOT_ID.read_text() if _BOOT_ID.exists() else "", *([first] if first else []))


def identity(pid: int) -> str | None:
    """Names the live process with this pid, unlike any before or after it, in any boot."""
    started = processes.started(pid)
    return started and _digest(boot(), str(pid), started)


class PidFiles:
    """A file for each running program, by which another process finds it if its owner is killed.

    A file is named `NAME.JOB.PID.IDENTITY`, with the owner's pid and identity. It holds the pid
    and the identity of the program.

    That is not kept with the job, as a job can be cancelled, die or be deleted after a crash
    without another attempt, and a crontab entry's next run must still find the program. Nothing is
    synced: what loses the files also ends the programs.
    """

    def __init__(self, folder: Path, on_leftover: Callable[[int], object] = lambda _: None) -> None:
        self.folder, self._on_leftover = folder, on_leftover

    @contextmanager
    def create(self, name: str, job: object) -> Iterator["PidFile"]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / f"{_digest(name)}.{job}.{os.getpid()}.{identity(os.getpid())}"
        path.touch(0o600)
        try:
            yield PidFile(path)
        finally:
            _remove(path)

    def end_leftovers(self, name: str | None = None, job: object = None) -> None:
        """Ends the programs of dead owners, of one name or all, and earlier ones of this job."""
        sleep_through(self.naps_to_end_leftovers(name, job))

    def naps_to_end_leftovers(self, name: str | None, job: object) -> Iterator[float]:
        prefix = "*" if name is None else _digest(name)
        left = [path for path in self.folder.glob(f"{prefix}.*.*.*") if _is_leftover(path, job)]
        sessions = [session for path in left if (session := PidFile(path).session())]
        for session in sessions:
            self._on_leftover(session)
        yield from _naps_until_gone(sessions)
        for path in left:
            _remove(path)


def _remove(path: Path) -> None:
    # Windows refuses while another process reads it. The file then goes as a leftover.
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def _is_leftover(path: Path, job: object) -> bool:
    _, its_job, pid, recorded = path.name.split(".", 3)
    # An owner that was frozen for long is alive, but its job is now ours.
    return its_job == str(job) or not pid.isdigit() or identity(int(pid)) != recorded


class PidFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def lock(self) -> Iterator[int]:
        """A descriptor for the program to inherit, which keeps the file locked while it lives."""
        with self._path.open("rb") as file:
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

    def write(self, pid: int) -> None:
        self._path.write_text(f"{pid} {identity(pid)}")

    def session(self) -> int | None:
        """The program's session, unless its number may be another's by now."""
        # The file is gone if another process has just dealt with it. It is empty if its owner died
        # before writing the pid, and then the program never began.
        with suppress(FileNotFoundError, ValueError), self._path.open() as file:
            pid, recorded = file.read().split()
            found = identity(int(pid))
            # The program may have died with its owner, of SIGPIPE, and left processes running.
            if found == recorded or (found is None and _locked(file)):
                return int(pid)
        return None


def _locked(file: IO[str]) -> bool:
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
