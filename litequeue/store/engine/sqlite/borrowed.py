"""Writes inside a caller's transaction on SQLite, all or nothing, without ending it."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from litequeue.model.errors import DuplicateJob, InvalidValue
from litequeue.store.engine.borrowed import Borrowed, another_database

# It takes the write lock, and comes first: SQLite does not wait when a read turns into a write.
_EMPTY_WRITE = "UPDATE litequeue_meta SET value = value WHERE 0"


@contextmanager
def savepoint(borrowed: Borrowed, path: Path, sync: Callable[[], None]) -> Iterator[Any]:
    """Yields a cursor that holds the write lock on `path`.

    Calls `sync` unless the outcome rests on a commit that the caller has yet to make.
    """
    driver = borrowed.driver
    with _plain_cursor(borrowed, path) as cursor:
        cursor.execute("PRAGMA database_list")
        file = cursor.fetchall()[0][2]
        if not (file and os.path.exists(file) and path.samefile(file)):
            raise another_database(str(path), file or "in memory")
        begins, changes = not driver.in_transaction, driver.total_changes
        if not begins:
            cursor.execute("SAVEPOINT litequeue")
        try:
            cursor.execute(_EMPTY_WRITE)
            # A driver that does not autocommit has begun a transaction for that write. Its
            # settings would not tell: they vary with Python's version, and aiosqlite hides one.
            if autocommits := not driver.in_transaction:
                cursor.execute("BEGIN IMMEDIATE")
            yield cursor
            if autocommits:
                cursor.execute("COMMIT")
            elif not begins:
                cursor.execute("RELEASE litequeue")
        except BaseException as error:
            if driver.in_transaction and begins:
                cursor.execute("ROLLBACK")
            elif driver.in_transaction:
                cursor.execute("ROLLBACK TO litequeue")
                cursor.execute("RELEASE litequeue")
            if isinstance(error, DuplicateJob):
                sync()
            raise
        if autocommits or driver.total_changes == changes:
            sync()


@contextmanager
def _plain_cursor(borrowed: Borrowed, path: Path) -> Iterator[Any]:
    """A cursor that gives tuples and strings, whatever factories the caller has set."""
    driver = borrowed.driver
    if not hasattr(driver, "text_factory"):
        raise another_database(str(path), "not SQLite")
    try:
        cursor = borrowed.dbapi.cursor()
    except sqlite3.ProgrammingError as error:
        raise InvalidValue(f"connection cannot be used: {error}") from error
    if isinstance(cursor, sqlite3.Cursor):
        cursor.row_factory = None
    theirs, driver.text_factory = driver.text_factory, str
    try:
        yield cursor
    finally:
        driver.text_factory = theirs
