"""Keeps a child and all that it starts together, so that they can be killed, and die with us.

No thread of the child can see to that, because C code may hold its interpreter's lock for ever.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil

from litequeue.system import lifelines, processes

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _EXTENDED_LIMITS, _PROCESS_IDS, _KILL_ON_CLOSE = 9, 3, 0x2000
    _SET_QUOTA_AND_TERMINATE = 0x0101

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags matter here."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    class _Members(ctypes.Structure):
        """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

        _fields_ = (
            ("assigned", wintypes.DWORD),
            ("listed", wintypes.DWORD),
            ("ids", ctypes.c_size_t * 4096),
        )

    def _checked(result: int) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class ProcessTree:
        """A Job Object. Windows kills its members when its last handle, ours, is closed."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
            limits = _Limits(flags=_KILL_ON_CLOSE)
            _checked(
                _kernel.SetInformationJobObject(
                    self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
                )
            )

        def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            """The child must start nothing until it hears from us, as it joins a moment late."""
            # A group of its own keeps Ctrl-C from it.
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
            child = subprocess.Popen(command, creationflags=flags, **options)
            handle = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, child.pid))
            try:
                _checked(_kernel.AssignProcessToJobObject(self._job, handle))
            except OSError:
                child.kill()
                raise
            finally:
                _kernel.CloseHandle(handle)
            return child

        def members(self) -> list[psutil.Process]:
            found, listing = [], _Members()
            _kernel.QueryInformationJobObject(
                self._job, _PROCESS_IDS, ctypes.byref(listing), ctypes.sizeof(listing), None
            )
            for pid in listing.ids[: listing.listed]:
                with suppress(psutil.Error):
                    found.append(psutil.Process(pid))
            return found

        def kill(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)

        def close(self) -> None:
            _kernel.CloseHandle(self._job)

else:
    _WATCHDOG = 'trap "" HUP INT TERM; read -r never; kill -s KILL 0'

    class ProcessTree:
        """A process group, led by a shell that kills the group when its input from us ends.

        That input ends when this process does, however it ends. Linux's own PR_SET_PDEATHSIG would
        spare the child's children, and macOS has nothing like it.
        """

        def __init__(self) -> None:
            with lifelines.pipes.no_forks:
                theirs, self._lifeline = os.pipe()
                lifelines.pipes.listed.add(self._lifeline)
            try:
                self._watchdog = _popen(
                    ["/bin/sh", "-c", _WATCHDOG],
                    stdin=theirs,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},  # A frozen program's would have the shell load that one's libraries.
                    process_group=0,
                )
            except BaseException:
                self._cut_lifeline()
                raise
            finally:
                os.close(theirs)

        def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            """The group is not the terminal's foreground one, so Ctrl-C does not reach it."""
            return _popen(command, process_group=self._watchdog.pid, **options)

        def members(self) -> list[psutil.Process]:
            group = self._watchdog.pid
            return [each for _, each in processes.in_groups([group]) if each.pid != group]

        def kill(self) -> None:
            # The leader is not reaped until `close`, so its number cannot be another group's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)

        def close(self) -> None:
            self.kill()
            self._cut_lifeline()
            self._watchdog.wait()

        def _cut_lifeline(self) -> None:
            with lifelines.pipes.no_forks:
                lifelines.pipes.listed.remove(self._lifeline)
                os.close(self._lifeline)

    def _popen(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        # Popen waits for the end of a pipe that it has open for a moment. If another thread forked
        # just then, that wait would last as long as the fork lives. The test for this is
        # test_a_fork_at_the_moment_of_a_childs_start_does_not_hold_that_start_up.
        with lifelines.pipes.no_forks:
            return subprocess.Popen(command, **options)
