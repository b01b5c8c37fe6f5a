"""An empty file on Linux, which any process opens and closes to wake the one that watches it.

A named pipe is simpler. But a program that zips its folder would read a pipe forever, and
`shutil.copytree` refuses one. So a pipe serves only where inotify cannot be had.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from litequeue.system import files
from litequeue.system.doorbell.named_pipe import NamedPipe, drain

assert sys.platform == "linux"

try:
    import ctypes

    _libc: "ctypes.CDLL | None" = ctypes.CDLL(None)
except (ImportError, OSError):  # A Python that was built without it, or linked statically.
    _libc = None

_IN_ATTRIB, _IN_CLOSE_WRITE = 0x4, 0x8


class WatchedFile:
    def __init__(self, path: Path, like: os.stat_result, inotify: int) -> None:
        self._path, self._inotify, self._watching = path, inotify, False
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except OSError:
            os.close(inotify)
            raise
        self._identity = files.identity(self._descriptor)
        files.copy_permissions(self._descriptor, like)

    @property
    def deleted(self) -> bool:
        return files.identity(self._path) != self._identity

    def wait(self, seconds: float) -> bool:
        """Returns whether it was woken, or may have been before it began to watch."""
        if self._watching:
            return drain(self._inotify, seconds)
        # Only now, because ending a watch takes 10 ms, and `run_due` never waits.
        self._watch()
        return True

    def _watch(self) -> None:
        global _libc
        self._watching = True
        name, events = os.fsencode(self._path), _IN_ATTRIB | _IN_CLOSE_WRITE
        if not _libc or _libc.inotify_add_watch(self._inotify, name, events) < 0:
            with suppress(OSError):
                self._path.unlink()  # Its owner makes another.
                _libc = None  # As the file was there, the user's watches have run out.

    def wake(self) -> None:
        with suppress(OSError):
            os.utime(self._descriptor)  # Unlike its name, this works once it is deleted.

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._inotify)


def make(path: Path, like: os.stat_result) -> WatchedFile | NamedPipe:
    path.unlink(missing_ok=True)  # It may be of the other kind.
    inotify = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if _libc else -1
    return WatchedFile(path, like, inotify) if inotify >= 0 else NamedPipe(path, like)
