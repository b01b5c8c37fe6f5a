"""Backs SQLite's locks with ones that a stray `close()` in this process does not drop.

SQLite takes POSIX locks, and a process loses all of those on a file when it closes any descriptor
of it, as a job does that zips the data folder. Other processes would then delete the WAL under us,
or write beside us. Linux also has locks that belong to one open file, and conflict with POSIX ones.
We put those on SQLite's own descriptors, since to close one of ours would do the very same harm to
the application's connections. Windows has no such trouble, and elsewhere this does nothing.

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

else:
    _SHARED, _ALONE, _FREE = range(3)

    def _lock(descriptor: int | None, how: int, byte: int) -> bool:
        return True

    def _descriptor_of(path: str | Path) -> int | None:
        return None


# A process has one descriptor of a -shm, however many queues it has on that file. So they share
# its locks, and these say who needs them, by descriptor.
_writers: dict[int | None, "LastingLocks"] = {}
_readers: list[int | None] = []
_readers_mutex = threading.Lock()
_bytes = itertools.cycle(_CONNECTED)


class LastingLocks:
    """SQLite keeps its descriptors open while any connection of the process is in the WAL.

    So `take` these after our first connection has opened the WAL, and `release` them before our
    last one closes. That happens before a fork too, so no child inherits them.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._byte = path, next(_bytes)
        self._database: int | None = None
        self._shm: int | None = None

    def take(self) -> None:
        with suppress(OSError):
            self._database = _descriptor_of(self._path)
            self._shm = _descriptor_of(f"{self._path}-shm")
        _lock(self._database, _SHARED, self._byte)
        _lock(self._shm, _SHARED, _IN_USE)  # It ends when SQLite closes the descriptor.

    def release(self) -> None:
        database, shm, self._database, self._shm = self._database, self._shm, None, None
        _lock(database, _FREE, self._byte)
        self._end_write(shm)

    def begin_write(self) -> None:
        """Keeps litequeue's other writers out until `end_write`, or raises as a busy SQLite does.

        Call it before BEGIN, or another could commit in between, and we would overwrite that.
        """
        if (shm := self._shm) is not None and not (
            _writers.setdefault(shm, self) is self and _lock(shm, _ALONE, _WRITER)
        ):
            raise errors.like_sqlites(sqlite3.SQLITE_BUSY, "database is locked")

    def end_write(self) -> None:
        """Call it even if `begin_write` raised."""
        self._end_write(self._shm)

    def _end_write(self, shm: int | None) -> None:
        if _writers.get(shm) is self:
            _lock(shm, _FREE, _WRITER)
            _writers.pop(shm, None)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Keeps checkpoints from overwriting the pages of a snapshot that begins inside."""
        _readers.append(shm := self._shm)
        try:
            with _readers_mutex:
                # Refused only during a checkpoint. A read never waits, so SQLite's lock must do.
                _lock(shm, _SHARED, _CHECKPOINT)
            yield
        finally:
            with _readers_mutex:
                _readers.remove(shm)
                if shm not in _readers:
                    _lock(shm, _FREE, _CHECKPOINT)
