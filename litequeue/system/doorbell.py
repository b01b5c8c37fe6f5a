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
from collections.abc import Iterable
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

    def watch_once(self, paths: Iterable[Path]) -> bool:
        """Has it ring when one of these is next written, moved or deleted, and if the wall clock
        jumps, as after a sleep. Only a watched file can, and it returns whether it will.
        """
        return False

    def close(self) -> None: ...


if sys.platform == "win32":
    import _winapi

    from litequeue.system import windows_calls

    _MAY_SET = 2

    def _name(path: str | Path) -> str:
        # The file is named after a random id. Global, so that a service hears the desktop too.
        return rf"Global\litequeue-{os.path.basename(path)}"

    class NamedEvent(Doorbell):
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

    def _drain(descriptors: Iterable[int], seconds: float) -> bool:
        """Waits for something to read, and throws that away. Returns whether there was any."""
        poll = select.poll()  # Looked up at each call, as gevent replaces it with one that yields.
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in (ready := poll.poll(seconds * 1000)):
            with suppress(OSError):  # It is how a timer says that the clock has jumped.
                os.read(descriptor, 65536)
        return bool(ready)

    class NamedPipe(Doorbell):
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
            return _drain([self._descriptor], seconds)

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

    # A deletion shows as `_IN_ATTRIB`, since it changes the count of links.
    _IN_MODIFY, _IN_ATTRIB, _IN_CLOSE_WRITE, _IN_MOVE_SELF = 0x2, 0x4, 0x8, 0x800
    _IN_ONESHOT = 0x80000000
    _FLAGS = os.O_NONBLOCK | os.O_CLOEXEC
    _CLOCK_REALTIME, _TFD_TIMER_ABSTIME, _TFD_TIMER_CANCEL_ON_SET = 0, 1, 2

    def _watch_clock() -> int | None:
        """A timer that never falls due. It becomes readable when the wall clock is set, and when
        the machine wakes from sleep.
        """
        if not _libc or (timer := _libc.timerfd_create(_CLOCK_REALTIME, _FLAGS)) < 0:
            return None
        never = (ctypes.c_long * 4)(0, 0, sys.maxsize, 0)
        if _libc.timerfd_settime(timer, _TFD_TIMER_ABSTIME | _TFD_TIMER_CANCEL_ON_SET, never, None):
            os.close(timer)
            return None
        return int(timer)

    class WatchedFile(Doorbell):
        def __init__(self, path: Path, like: os.stat_result, inotify: int) -> None:
            self._path, self._inotify, self._watching = path, inotify, False
            self._sources = [inotify]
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
                return _drain(self._sources, seconds)
            # Only now, because ending a watch takes 10 ms, and `run_due` never waits.
            self._watch()
            return True

        def _watch(self) -> None:
            global _libc
            self._watching = True
            name, events = os.fsencode(self._path), _IN_ATTRIB | _IN_CLOSE_WRITE | _IN_MOVE_SELF
            if not _libc or _libc.inotify_add_watch(self._inotify, name, events) < 0:
                with suppress(OSError):
                    self._path.unlink()  # Its owner makes another.
                    _libc = None  # As the file was there, the user's watches have run out.

        def watch_once(self, paths: Iterable[Path]) -> bool:
            if not (_libc and self._watching):
                return False
            if self._sources == [self._inotify]:
                if (timer := _watch_clock()) is None:
                    return False
                self._sources.append(timer)  # A `wait` that is under way does not hear it yet.
            for path in paths:
                # For a folder, the other two would report on every file in it.
                events = _IN_MOVE_SELF | (0 if path.is_dir() else _IN_MODIFY | _IN_ATTRIB)
                mask = ctypes.c_uint32(events | _IN_ONESHOT)
                if _libc.inotify_add_watch(self._inotify, os.fsencode(path), mask) < 0:
                    return False
            return True

        def wake(self) -> None:
            with suppress(OSError):
                os.utime(self._descriptor)  # Unlike its name, this works once it is deleted.

        def close(self) -> None:
            for descriptor in (self._descriptor, *self._sources):
                os.close(descriptor)

    def make(path: Path, like: os.stat_result) -> WatchedFile | NamedPipe:
        path.unlink(missing_ok=True)  # It may be of the other kind.
        inotify = _libc.inotify_init1(_FLAGS) if _libc else -1
        return WatchedFile(path, like, inotify) if inotify >= 0 else NamedPipe(path, like)

elif sys.platform != "win32":
    make = NamedPipe
