"""The calls into Windows for which Python has no wrapper. Each raises `OSError` if it fails."""

import ctypes
import sys
from ctypes import wintypes
from typing import Any

if sys.platform == "win32":
    # Our own copy, as the types set on `ctypes.windll` would be shared with the application.
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)

    def _raise_if_zero(result: Any, *call: Any) -> Any:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    def _declare(name: str, result: Any, *parameters: Any) -> Any:
        function = getattr(_kernel32, name)
        function.restype, function.argtypes = result, parameters
        function.errcheck = _raise_if_zero
        return function

    _BOOL, _DWORD, _HANDLE = wintypes.BOOL, wintypes.DWORD, wintypes.HANDLE
    _POINTER, _TEXT = wintypes.LPVOID, wintypes.LPCWSTR

    #: Room for an OVERLAPPED structure. Left at zero, it means the start of a file.
    Overlapped = ctypes.c_uint64 * 4
    #: Room for a SYSTEM_POWER_STATUS structure.
    PowerStatus = ctypes.c_ubyte * 12

    CreateEvent = _declare("CreateEventW", _HANDLE, _POINTER, _BOOL, _BOOL, _TEXT)
    OpenEvent = _declare("OpenEventW", _HANDLE, _DWORD, _BOOL, _TEXT)
    SetEvent = _declare("SetEvent", _BOOL, _HANDLE)
    GetSystemPowerStatus = _declare("GetSystemPowerStatus", _BOOL, _POINTER)
    SetStdHandle = _declare("SetStdHandle", _BOOL, _DWORD, _HANDLE)
    LockFile = _declare("LockFileEx", _BOOL, _HANDLE, _DWORD, _DWORD, _DWORD, _DWORD, _POINTER)
    UnlockFile = _declare("UnlockFile", _BOOL, _HANDLE, _DWORD, _DWORD, _DWORD, _DWORD)
