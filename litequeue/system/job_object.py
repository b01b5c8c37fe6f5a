"""On Windows, keeps a process and all that it starts together, so that they can be killed."""

import ctypes
import subprocess
import sys
from contextlib import suppress
from ctypes import wintypes
from typing import Any

import psutil

if sys.platform == "win32":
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

    class JobObject:
        """Windows kills its members when its last handle, ours, is closed."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
            self._set_limits(_Limits(flags=_KILL_ON_CLOSE))

        def _set_limits(self, limits: _Limits) -> None:
            _checked(
                _kernel.SetInformationJobObject(
                    self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
                )
            )

        def spawn(
            self, command: list[str], flags: int = 0, **options: Any
        ) -> "subprocess.Popen[bytes]":
            """The process must start nothing until it hears from us, as it joins a moment late."""
            flags |= subprocess.CREATE_NEW_PROCESS_GROUP  # That keeps Ctrl-C from it.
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

        def spare_members(self) -> None:
            """Lets them outlive `close`."""
            self._set_limits(_Limits())

        def close(self) -> None:
            _kernel.CloseHandle(self._job)
