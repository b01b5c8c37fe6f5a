"""Backs SQLite's locks with ones that a stray `close()` in this process does not drop.

SQLite takes POSIX locks, and a process loses all of those on a file when it closes any descriptor
of it, as a job does that zips the data folder. Other processes would then delete the WAL under us,
or write beside us. Linux also has locks that belong to one open file, and conflict with POSIX ones.
Windows has no such trouble, and elsewhere this does nothing.

To close a descriptor of ours would do the very same harm to the application's connections. So for
the database we use SQLite's. For the -shm we cannot: a forked child that inherits SQLite's would
keep the locks of a killed parent, and stop every writer. We open our own, and keep it for reuse.

The offsets are part of SQLite's file format: https://sqlite.org/walformat.html
"""

import itertools
import os
import sqlite3
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from litequeue.store.engine.sqlite import errors
from litequeue.system import files
from litequeue.system.forks import on_fork

# In the database: while any of these bytes is locked, no connection takes itself for the last.
_CONNECTED = range(0x40000002, 0x40000002 + 510)
# In the -shm: a checkpoint needs the first, and the second keeps a newcomer from clearing the file.
_CHECKPOINT, _IN_USE = 123, 128
# Also in the -shm, but unknown to SQLite. Its own write lock would shut our own connection out.
_WRITER = 1000

if sys.platform == "linux":
    import fcntl

    _SHARED, _ALONE, _FREE = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK

    @cache
    def _flock(how: int, byte: int) -> bytes:
        return struct.pack("hhqqi4x", how, os.SEEK_SET, byte, 1, 0)

    def _lock(descriptor: int | None, how: int, byte: int) -> bool:
        """False if another process is in the way. Where there are no such locks, none is."""
        try:
            if descriptor is not None:
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _flock(how, byte))
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _descriptor_of(path: str | Path) -> int | None:
        """One that this process has open. SQLite's can write, and a job's seldom can."""
        wanted, found = files.identity(path), None
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if files.identity(descriptor) == wanted:
                    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR:
                        return descriptor
                    found = descriptor
        return found

    def _open_shm(path: str) -> int | None:
        wanted = files.identity(path)
        for descriptor, identity in _spares.copy().items():
            if identity == wanted and _spares.pop(descriptor, None):
                return descriptor
        return os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)

else:
    _SHARED, _ALONE, _FREE = range(3)

    def _lock(descriptor: int | None, how: int, byte: int) -> bool:
        return True

    def _descriptor_of(path: str | Path) -> int | None:
        return None

    def _open_shm(path: str) -> int | None:
        return None


#: Our descriptors of a -shm that no queue is using. To pop one is to own it.
_spares: dict[int, files.Identity | None] = {}
_bytes = itertools.cycle(_CONNECTED)


def close_spares(*, all_of_them: bool = False) -> None:
    """Closes those whose file is deleted, as no connection needs its locks on that."""
    for descriptor in _spares.copy():
        with suppress(OSError):
            if (all_of_them or not os.fstat(descriptor).st_nlink) and _spares.pop(descriptor, None):
                os.close(descriptor)


on_fork(after_in_child=lambda: close_spares(all_of_them=True))  # A child has no locks to lose.


class LastingLocks:
    """SQLite keeps its descriptors open while any connection of the process is in the WAL.

    So `take` these after our first connection has opened the WAL, and `release` them before our
    last one closes. That happens before Python's forks too, so their children inherit none.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._byte = path, next(_bytes)
        self._database: int | None = None
        self._shm: int | None = None
        self._pid = os.getpid()
        self._readers: list[object] = []  # One item for each read that is under way.
        self._mutex = threading.Lock()

    def take(self) -> None:
        with suppress(OSError):
            self._database = _descriptor_of(self._path)
            self._shm = _open_shm(f"{self._path}-shm")
        self._pid = os.getpid()
        _lock(self._database, _SHARED, self._byte)
        _lock(self._shm, _SHARED, _IN_USE)

    def release(self) -> None:
        database, shm, self._database, self._shm = self._database, self._shm, None, None
        if self._pid != os.getpid():
            return  # After a fork in C, our parent and its other children rely on the same locks.
        _lock(database, _FREE, self._byte)
        if shm is not None:
            for byte in (_WRITER, _CHECKPOINT, _IN_USE):
                _lock(shm, _FREE, byte)
            _spares[shm] = files.identity(shm)

    def _own_shm(self) -> int | None:
        """None after a fork in C, which runs no hooks: there, a lock would outlive its holder."""
        return self._shm if self._pid == os.getpid() else None

    def begin_write(self) -> None:
        """Keeps litequeue's other writers out until `end_write`, or raises as a busy SQLite does.

        Call it before BEGIN, or another could commit in between, and we would overwrite that.
        """
        if not _lock(self._own_shm(), _ALONE, _WRITER):
            raise errors.like_sqlites(sqlite3.SQLITE_BUSY, "database is locked")

    def end_write(self) -> None:
        """Call it even if `begin_write` raised."""
        _lock(self._own_shm(), _FREE, _WRITER)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps checkpoints from overwriting the pages of a snapshot that begins inside."""
        self._readers.append(shm := self._own_shm())
        try:
            with self._mutex:
                # Refused only during a checkpoint. A read never waits, so SQLite's lock must do.
                _lock(shm, _SHARED, _CHECKPOINT)
            yield
        finally:
            with self._mutex:
                self._readers.pop()
                if not self._readers:
                    _lock(shm, _FREE, _CHECKPOINT)
