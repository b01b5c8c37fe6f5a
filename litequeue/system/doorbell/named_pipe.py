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
    return os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)


def _is_pipe(descriptor: int) -> bool:
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def drain(descriptor: int, seconds: float) -> bool:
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
        return drain(self._descriptor, seconds)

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
