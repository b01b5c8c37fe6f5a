"""A database for one of an application's tests, whose changes can be taken back."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from litequeue.store.engine.database import Work, deadline_for
from litequeue.store.engine.sqlite.dialect import SQLite
from litequeue.store.engine.transaction import Access

T = TypeVar("T")


class Scratch(SQLite):
    """It stands in for the application's database, so a write on any `connection` lands here."""

    def __init__(self, path: Path, before_joining: Callable[[], None]) -> None:
        """`before_joining` is called before each write that was meant for a connection."""
        self._before_joining = before_joining
        super().__init__(path, durable=False, create=True)

    def write_with(self, connection: object, work: Work[T]) -> T:
        self._before_joining()
        return self._write(work, Access.EXCLUSIVE, deadline_for())

    def snapshot(self) -> bytes:
        with self._writer.lock:
            return self._connection(self._writer).serialize()

    def restore(self, snapshot: bytes) -> None:
        with closing(sqlite3.connect(":memory:")) as copy, self._writer.lock:
            # Bytes 18 and 19 of the header say "WAL", which a database in memory cannot be.
            copy.deserialize(snapshot[:18] + b"\x01\x01" + snapshot[20:])
            copy.backup(self._connection(self._writer))
            self._lanes.clear()
            self._wake_count += 1
