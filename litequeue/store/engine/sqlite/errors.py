"""What SQLite's errors mean."""

import sqlite3
from pathlib import Path

from litequeue.model.errors import UnusableDatabase

LOCKED = (
    "another connection holds the write lock. If that is your own open transaction, pass it as "
    "connection=; otherwise end the long write."
)
_CAUSES = {
    sqlite3.SQLITE_BUSY: LOCKED,
    sqlite3.SQLITE_LOCKED: LOCKED,
    sqlite3.SQLITE_PROTOCOL: LOCKED,
    sqlite3.SQLITE_FULL: "the disk is full. Free some space.",
    sqlite3.SQLITE_IOERR: "the disk gave an I/O error. It may be full or failing.",
    sqlite3.SQLITE_READONLY: "it is read-only. Make the file and its folder writable.",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened. Check that it exists, and its permissions.",
}


def code(error: BaseException) -> int:
    """The primary result code, or 0 for an error that is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def cause(error: BaseException) -> str | None:
    """The likely cause and the way out, or None if waiting is no use."""
    return _CAUSES.get(code(error))


def like_sqlites(result_code: int, message: str) -> sqlite3.Error:
    """For a failure of our own that calls for the same retries and the same words."""
    error = sqlite3.OperationalError(message)
    error.sqlite_errorcode = result_code
    return error


def not_a_database(path: Path) -> UnusableDatabase:
    return UnusableDatabase(f"{path} is not an SQLite database. Check the path.")
