"""What Windows has in place of a named pipe in a folder: an event, and a file that names it."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import _winapi

    from litequeue.system import windows_calls

    _MAY_SET = 2

    def _name(path: str | Path) -> str:
        # The file is named after a random id. Global, so that a service hears the desktop too.
        return rf"Global\litequeue-{os.path.basename(path)}"

    class NamedEvent:
        #: Windows does not delete a file that is open.
        deleted = False

        def __init__(self, path: Path, like: os.stat_result) -> None:
            if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_anything_patched():
                raise OSError(errno.ENOTSUP, "Waiting for an event would block every greenlet")
            self._file = path.open("ab")
            try:
                self._event: int = windows_calls.CreateEvent(None, False, False, _name(path))
            except OSError:
                self._file.close()
                raise

        def wait(self, seconds: float) -> bool:
            """Returns whether it was woken."""
            milliseconds = int(seconds * 1000) + 1
            return _winapi.WaitForSingleObject(self._event, milliseconds) == _winapi.WAIT_OBJECT_0

        def wake(self) -> None:
            windows_calls.SetEvent(self._event)

        def close(self) -> None:
            _winapi.CloseHandle(self._event)
            self._file.close()

    def wake(path: str) -> None:
        """Wakes whoever waits on the event that `path` names, if it can."""
        with suppress(OSError):
            event = windows_calls.OpenEvent(_MAY_SET, False, _name(path))
            try:
                windows_calls.SetEvent(event)
            finally:
                _winapi.CloseHandle(event)
