"""A file through which any process can wake the one that waits on it.

`make` makes one to wait on, and `wake` rings one by its path. Each system has its own kind:

- On Linux it is an empty, watched file, which the ringer opens and closes. A named pipe is simpler.
  But a program that zips its folder would read a pipe forever, and `shutil.copytree` refuses one.
- On any other Unix it is a named pipe, and on Linux too where inotify cannot be had.
- On Windows it is an event, and a file that names it.
"""

import errno
import os
import select
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from litequeue.system import files

#: How the file's name ends.
KIND = "event" if sys.platform == "win32" else "wake"


class Doorbell(Protocol):
    @property
    def deleted(self) -> bool:
        """Whether its path no longer leads to it, so that others cannot ring."""

    def wait(self, seconds: float) -> bool:
        """Returns whether it may have been rung."""

    def wake(self) -> None: ...

    def close(self) -> None: ...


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

    make = NamedEvent

else:

    def _open(path: str | Path) -> int:
        # For both reading and writing, so that neither end ever finds the other missing.
        return os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)

    def _is_pipe(descriptor: int) -> bool:
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode)

    def _drain(descriptor: int, seconds: float) -> bool:
        """Waits for something to read, and throws that away. Returns whether there was any."""
        poll = select.poll()  # Looked up at each call, as gevent replaces it with one that yields.
        poll.register(descriptor, select.POLLIN)
        if woken := bool(poll.poll(seconds * 1000)):
            with suppress(BlockingIOError):
                os.read(descriptor, 65536)
        return woken

    class NamedPipe:
        """Raises `OSError` on a file system that has no named pipes."""

        def __init__(self, path: Path, like: os.stat_result) -> None:
            with suppress(FileExistsError):
                os.mkfifo(path, 0o600)
            self._path, self._descriptor = path, _open(path)
            if not _is_pipe(self._descriptor):
                self.close()
                raise OSError(errno.EINVAL, "Not a named pipe")
            self._identity = files.identity(self._descriptor)
            files.copy_permissions(self._descriptor, like)

        @property
        def deleted(self) -> bool:
            return files.identity(self._path) != self._identity

        def wait(self, seconds: float) -> bool:
            """Returns whether it was woken."""
            return _drain(self._descriptor, seconds)

        def wake(self) -> None:
            with suppress(BlockingIOError):  # It is full of earlier calls.
                os.write(self._descriptor, b".")

        def close(self) -> None:
            os.close(self._descriptor)

    def wake(path: str) -> None:
        """Wakes whoever waits at `path`, if it can. For a watched file, the close does that."""
        with suppress(OSError):
            descriptor = _open(path)
            try:
                if _is_pipe(descriptor):
                    os.write(descriptor, b".")
            finally:
                os.close(descriptor)


if sys.platform == "linux":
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
                return _drain(self._inotify, seconds)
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

elif sys.platform != "win32":
    make = NamedPipe
