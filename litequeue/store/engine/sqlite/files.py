"""Makes a database's file, and copies of it."""

import errno
import os
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path

from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.store.engine import connections
from litequeue.store.engine.sqlite.errors import not_a_database
from litequeue.system import files


def prepare(path: Path, create: bool, like: os.stat_result | None = None) -> None:
    """Makes sure that a file is there to open. A new one is private, or has `like`'s permissions.

    It opens no existing file, as closing that would drop the locks of this process's connections.
    """
    try:
        _find(path, create)
        if create:
            _create(path, like)
    except OSError as error:
        raise UnusableDatabase(
            f"Cannot open {path}: {error.strerror}. Choose a folder that you can write to."
        ) from error


def _exists(path: Path) -> bool:
    """Raises if it cannot tell, as in a forbidden folder. Python 3.14's `exists` would say no."""
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
            return False
        raise
    return True


def _find(path: Path, create: bool) -> None:
    if _exists(path):
        # SQLite would take a file of one byte for an empty database, and overwrite it.
        if not path.is_file() or path.stat().st_size == 1:
            raise not_a_database(path)
    elif not create and os.path.exists(f"{path}-wal"):
        raise UnusableDatabase(
            f"{path} does not exist, but its -wal does, so it was deleted or moved while in use. "
            "Stop every process that uses it. Then put it back, or remove its -wal and -shm."
        )
    elif not create:
        raise UnusableDatabase(f"{path} does not exist. Check the path.")


def _create(path: Path, like: os.stat_result | None) -> None:
    # Under the lock, so that no other thread connects before we have closed the new file.
    with connections.unpooled, suppress(FileExistsError):
        files.make_file(path, like)
    for each in (path.parent, path):
        if not os.access(each, os.W_OK):
            raise UnusableDatabase(
                f"Cannot open {path}: {each} is read-only for this user. Make it writable, or "
                "choose another place for the database."
            )


def back_up(source: sqlite3.Connection, like: Path, path: Path) -> None:
    """Returns once the copy is on the disk. It has the permissions of the file `like`."""
    # Under another name until it is whole, so that no one takes half a copy for a backup.
    partial = Path(f"{path}.{os.urandom(4).hex()}.partial").absolute()
    try:
        # SQLite would apply another database's -wal to the copy, and so damage it.
        for taken in filter(_exists, (path, Path(f"{path}-wal"))):
            raise InvalidValue(
                f"{taken} exists already. Back up to a new file, or remove that one."
            )
        files.make_file(partial, permissions := like.stat())
        with closing(sqlite3.connect(f"{files.as_uri(partial)}?mode=rw", uri=True)) as target:
            target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            source.backup(target)
        files.sync(partial)
        if not permissions.st_mode & stat.S_IWUSR:
            partial.chmod(partial.stat().st_mode & ~stat.S_IWUSR)  # We needed it until now.
        partial.replace(path)
        files.sync_name(path.resolve())
    except (OSError, sqlite3.Error) as error:
        raise InvalidValue(f"Cannot write the backup {path}: {error}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()
