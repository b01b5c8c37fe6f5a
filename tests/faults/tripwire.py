"""Makes a transaction fail at each of its statements in turn, and checks what is left of it."""

import itertools
import mmap
import os
import re
import signal
import sqlite3
from contextlib import contextmanager, suppress

import psycopg

from litequeue import LiteQueueError
from litequeue.store.engine.database import Database
from tests.faults import tables

_DRIVER_ERRORS = (sqlite3.Error, psycopg.Error)
# A worker's own row and, on PostgreSQL, a new lane are written apart from any job.
_CHANGE = re.compile(r"(INSERT INTO|UPDATE|DELETE FROM) litequeue_(?!workers|lanes)")


def _is_commit(statement):
    return statement.rstrip().endswith("COMMIT")


class Tripwire:
    """Sits in both drivers' cursors, and so sees every statement that is sent."""

    def __init__(self, database, monkeypatch):
        self.database, self._monkeypatch = database, monkeypatch
        self._hook = None
        self._sqlite = not tables.is_postgres(database)
        self._install()

    def _install(self):
        def watched(execute):
            def wrapper(cursor, statement, *args, **kwargs):
                def send():
                    return execute(cursor, statement, *args, **kwargs)

                text = statement.decode() if isinstance(statement, bytes) else str(statement)
                return self._hook(text, send, cursor) if self._hook else send()

            return wrapper

        class Cursor(sqlite3.Cursor):
            execute = watched(sqlite3.Cursor.execute)

        class Connection(sqlite3.Connection):
            def cursor(self):
                return super().cursor(Cursor)

            def execute(self, *args):
                return self.cursor().execute(*args)

        connect = sqlite3.connect
        self._monkeypatch.setattr(
            sqlite3, "connect", lambda *args, **kw: connect(*args, **kw, factory=Connection)
        )
        self._monkeypatch.setattr(psycopg.Cursor, "execute", watched(psycopg.Cursor.execute))

    @contextmanager
    def _hooked(self, hook):
        self._hook = hook
        try:
            yield
        finally:
            self._hook = None

    def dump(self):
        with tables.connect(self.database) as connection:
            return tables.dump(connection)

    @contextmanager
    def every_write(self, changes=1):
        """Examines each transaction of the block, of which just `changes` may change anything."""
        write, changed = Database.write, []

        def examined(db, *args, **kwargs):
            result, tables_changed = self._examine(lambda: write(db, *args, **kwargs))
            if tables_changed - {"litequeue_workers", "litequeue_lanes"}:
                changed.append(tables_changed)
            return result

        with self._monkeypatch.context() as patch:
            patch.setattr(Database, "write", examined)
            yield
        assert len(changed) == changes, changed

    def one_write(self, transaction):
        """Examines a function that makes one commit."""
        result, tables_changed = self._examine(transaction)
        assert tables_changed
        return result

    def _examine(self, transaction):
        before = self.dump()
        statements = self._raise_at_each(transaction, before)
        # Only a fork can carry a transaction into a process that we may kill.
        can_kill = self._sqlite and hasattr(os, "fork")
        kills = can_kill and any(map(_CHANGE.search, statements))
        survived = self._kill_at_each(transaction, before) if kills else None
        result = transaction()
        after = self.dump()
        tables.check_bookkeeping(after)
        if kills:
            assert _without_tokens(survived) == _without_tokens(after)
        else:
            assert not can_kill or _changed(before, after) <= {"litequeue_workers"}
        return result, _changed(before, after)

    def _raise_at_each(self, transaction, before):
        """Returns the statements, of which the last is the commit."""
        kind = sqlite3.DatabaseError if self._sqlite else psycopg.DatabaseError
        with tables.connect(self.database) as connection:
            for position in itertools.count():
                sent, raised = [], []

                def hook(statement, send, cursor, position=position, sent=sent):
                    sent.append(statement)
                    if len(sent) == position + 1:
                        raise kind("Injected.")
                    return send()

                with self._hooked(hook):
                    try:
                        transaction()
                    except (LiteQueueError, *_DRIVER_ERRORS) as error:
                        raised.append(error)
                assert "Injected." in str(raised), f"No error came of {sent[position:]}."
                assert tables.dump(connection) == before, sent[position]
                if _is_commit(sent[position]):
                    break
        return sent

    def _kill_at_each(self, transaction, before):
        """Returns what a kill just after the commit leaves, and then puts the file back."""
        for position in itertools.count():
            statement = self._kill(transaction, position, sent=False)
            assert self.dump() == before, statement
            if _is_commit(statement):
                break
        with tables.connect(":memory:") as saved:
            with tables.connect(self.database) as connection:
                connection.backup(saved)
            assert _is_commit(self._kill(transaction, position, sent=True))
            survived = self.dump()
            with tables.connect(self.database) as connection:
                saved.backup(connection)
        return survived

    def _kill(self, transaction, position, sent):
        """Kills a child at a statement, before or once it is `sent`, and returns the statement."""
        positions = itertools.count()
        with mmap.mmap(-1, 1 << 16) as last_words:

            def hook(statement, send, cursor):
                if statement.startswith("BEGIN"):
                    # So that uncommitted pages reach the WAL, as in a large transaction.
                    cursor.connection.executescript("PRAGMA cache_size = 1")
                if next(positions) < position:
                    return send()
                if sent:
                    send()
                last_words.write(statement.encode())
                return os.kill(os.getpid(), signal.SIGKILL)

            with self._hooked(hook):
                killed_in_a_child(transaction)
            return last_words.read().rstrip(b"\0").decode()


def killed_in_a_child(action):
    if (pid := os.fork()) == 0:
        with suppress(BaseException):
            action()
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


def _changed(before, after):
    return {name for name in after if after[name] != before.get(name)}


def _without_tokens(dump):
    """A claim's token and a job's nonce are random, so all that counts is whether there is one."""

    def plain(row):
        return row | {column: bool(row.get(column)) for column in ("token", "nonce")}

    return {name: sorted(map(plain, rows), key=repr) for name, rows in dump.items()}
