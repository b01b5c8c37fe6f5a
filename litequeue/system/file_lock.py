"""A lock on a file, which the operating system frees when its process ends, however it ends.

Several processes can hold it at once. On Unix it is `flock`, because a process loses a `lockf` lock
when it closes any descriptor of the file, as `is_locked` does. But a forked child shares an
`flock`, and would keep it after its parent's death. So a child closes its copies at birth.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from litequeue.system import files
from litequeue.system.forks import ClosedInChild

# `is_locked` has the lock for an instant, so taking it may need a few tries.
_TRIES, _PAUSE = 200, 0.005

if sys.platform == "win32":
    import msvcrt

    from litequeue.system import windows_calls

    _AT_ONCE, _ALONE = 1, 2

    def _try_lock(descriptor: int, *, alone: bool) -> bool:
        how, from_the_start = _AT_ONCE | (_ALONE if alone else 0), windows_calls.Overlapped()
        try:
            windows_calls.LockFile(msvcrt.get_osfhandle(descriptor), how, 0, 1, 0, from_the_start)
        except PermissionError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        windows_calls.UnlockFile(msvcrt.get_osfhandle(descriptor), 0, 0, 1, 0)

    def _open(path: Path) -> int:
        return os.open(path, os.O_RDONLY)

    def _create(path: Path, like: os.stat_result) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT)

else:
    import fcntl

    def _try_lock(descriptor: int, *, alone: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _open(path: Path) -> int:
        # Reading is enough for a lock, so it works on another user's file too.
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def _create(path: Path, like: os.stat_result) -> int:
        # Locked before it gets its name, or `is_locked` could find it free in between.
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            _try_lock(descriptor, alone=False)
            files.copy_permissions(descriptor, like)
            draft.rename(path)
        except BaseException:
            os.close(descriptor)
            draft.unlink(missing_ok=True)
            raise
        return descriptor


class FileLock:
    """Held from construction until `close`. A missing file is made with `like`'s permissions."""

    def __init__(self, path: Path, like: os.stat_result) -> None:
        self._path = path
        with _locks.no_forks:
            try:
                self._descriptor = _open(path)
            except FileNotFoundError:
                self._descriptor = _create(path, like)
            _locks.listed.add(self)
        try:
            self._identity = files.identity(self._descriptor)
            self._take()
        except BaseException:
            self.close()
            raise

    def _take(self) -> None:
        for _ in range(_TRIES):
            if _try_lock(self._descriptor, alone=False):
                return
            time.sleep(_PAUSE)
        raise TimeoutError(0, "Another process holds the lock")

    @property
    def held(self) -> bool:
        """False once closed, and in a forked child."""
        return self in _locks.listed

    @property
    def deleted(self) -> bool:
        """Whether its path no longer leads to the locked file, so that others cannot see it."""
        return files.identity(self._path) != self._identity

    def close(self) -> None:
        with _locks.no_forks:
            if self.held:
                _locks.listed.remove(self)
                with suppress(OSError):
                    _unlock(self._descriptor)  # A child forked by C code still has a copy.
                os.close(self._descriptor)


def is_locked(path: Path) -> bool:
    """Whether any process, this one included, holds the lock. Makes and deletes nothing."""
    try:
        descriptor = _open(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        if free := _try_lock(descriptor, alone=True):
            _unlock(descriptor)  # Closing would not do, if another thread has just forked.
        return not free
    finally:
        os.close(descriptor)


def _close_copy(lock: FileLock) -> None:
    with suppress(OSError):
        os.close(lock._descriptor)  # Unlocking would free the parent's lock too.


_locks = ClosedInChild(_close_copy)
