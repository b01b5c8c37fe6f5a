"""A named pipe on Unix, through which any process can wake the one that waits on it."""

import errno
import os
import select
import stat
import sys
from contextlib import suppress
from pathlib import Path

from litequeue.system import files

assert sys.platform != "win32"


def _open(path: str | Path) -> int:
    # For both reading and writing, so that neither end ever finds the other missing.
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a named pipe")
    return descriptor


class NamedPipe:
    """Raises `OSError` on a file system that has no named pipes."""

    def __init__(self, path: Path, like: os.stat_result) -> None:
        with suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        self._path, self._descriptor = path, _open(path)
        self._identity = files.identity(self._descriptor)
        files.copy_permissions(self._descriptor, like)

    @property
    def deleted(self) -> bool:
        return files.identity(self._path) != self._identity

    def wait(self, seconds: float) -> bool:
        """Returns whether it was woken."""
        poll = select.poll()  # Looked up at each call, as gevent replaces it with one that yields.
        poll.register(self._descriptor, select.POLLIN)
        if woken := bool(poll.poll(seconds * 1000)):
            with suppress(BlockingIOError):
                os.read(self._descriptor, 65536)
        return woken

    def wake(self) -> None:
        with suppress(BlockingIOError):  # It is full of earlier calls.
            os.write(self._descriptor, b".")

    def close(self) -> None:
        os.close(self._descriptor)


def wake(path: str) -> None:
    """Wakes whoever waits on the pipe at `path`, if it can."""
    with suppress(OSError):
        descriptor = _open(path)
        try:
            os.write(descriptor, b".")
        finally:
            os.close(descriptor)
