"""Connections that litequeue knows nothing about: the application's, and the checker's."""

import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import make_url


def is_sqlite(database):
    return "://" not in database


def connect(database):
    """A driver's connection, as a context manager that closes it."""
    if is_sqlite(database):
        return closing(sqlite3.connect(database, timeout=30))
    import psycopg

    url = make_url(database).set(drivername="postgresql")
    return closing(psycopg.connect(url.render_as_string(hide_password=False)))


def hold_write_lock(database, seconds, on_locked):
    with connect(database) as connection:
        if is_sqlite(database):
            connection.execute("PRAGMA busy_timeout = 0")  # Its waits are too long to ever win.
        while not _lock(connection):
            time.sleep(0.001)
        on_locked()
        time.sleep(seconds)
        connection.rollback()


def _lock(connection):
    if not isinstance(connection, sqlite3.Connection):
        connection.execute("LOCK TABLE litequeue_jobs IN EXCLUSIVE MODE")
        return True
    try:
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


@contextmanager
def workplace(database, folder=None):
    """Yields a folder, and the database that "sqlite", "postgresql", a path or a URL stands for.

    A temporary folder is removed, unless the run fails.
    """
    path = Path(folder or tempfile.mkdtemp(prefix="litequeue-torture-"))
    path.mkdir(parents=True, exist_ok=True)
    try:
        if database == "postgresql":
            from tests.postgres_server import PostgresServer

            with PostgresServer() as server:
                yield path, server.new_database()
        else:
            yield path, str(path / "jobs.db") if database == "sqlite" else database
    except BaseException:
        print(f"The run's files are in {path}.", file=sys.stderr)
        raise
    if folder is None:
        shutil.rmtree(path)
