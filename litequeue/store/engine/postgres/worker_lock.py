"""A worker's own session, which holds its advisory lock and listens for news."""

import os
import selectors
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

import psycopg

from litequeue.model import clock
from litequeue.store.engine import connections
from litequeue.store.engine.postgres.session import Session
from litequeue.store.engine.transaction import Transaction
from litequeue.system.forks import on_fork

CHANNEL = "litequeue"

# Keeps workers' ids, which have 53 bits, clear of the small keys that applications tend to use.
_FIRST_KEY = 0x26C << 53
_RETRY = 0.1
# The server frees a lost host's lock once these probes go unanswered. No idle timeout may.
_SETTINGS = """
SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
    ('idle_session_timeout', '0')
) AS ours (name, wanted) USING (name)
"""
_LOCKS = """
SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def living(tx: Transaction, workers: Collection[int]) -> set[int]:
    return {key - _FIRST_KEY for (key,) in tx.cursor.execute(_LOCKS)}.intersection(workers)


class SessionWorkerLock:
    """The server frees the lock when the session ends. `wait` takes it again after an outage."""

    def __init__(
        self, connect: Callable[[], Session], worker: int, sender: str, heard: Callable[[], None]
    ) -> None:
        self._connect, self._worker, self._sender, self._heard = connect, worker, sender, heard
        self._session: Session | None = None
        self._stopped = threading.Event()
        #: When it last won back a lock that it had lost.
        self.returned_at = float("-inf")
        self._take_lock()
        self._alarm, self._bell = socket.socketpair()

    @property
    def held(self) -> bool:
        return self._session is not None

    def _take_lock(self) -> None:
        self._session = _lock(self._connect, self._worker, f"LISTEN {CHANNEL};")

    def wait(self) -> bool:
        while not self._stopped.is_set():
            try:
                if self._session is None:
                    self._take_lock()
                    self.returned_at = clock.awake()
                elif not self._listen(self._session):
                    continue
            except (psycopg.Error, OSError):
                if self._session is None:
                    self._stopped.wait(_RETRY)
                else:
                    _close(self._session)
                    self._session = None
            else:
                self._heard()  # Also after an outage, as whatever was said meanwhile is lost.
                return True
        return False

    def _listen(self, session: Session) -> bool:
        """Waits for the server to say something, and returns whether it was another's news."""
        raw = session.connection.pgconn
        with selectors.DefaultSelector() as selector:
            selector.register(raw.socket, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            selector.select()
        raw.consume_input()
        return bool({note.extra.decode() for note in iter(raw.notifies, None)} - {self._sender})

    def stop_waiting(self) -> None:
        self._stopped.set()
        self._bell.send(b".")

    def close(self) -> None:
        self._stopped.set()
        if session := self._session:
            _unlock(session)
        self._alarm.close()
        self._bell.close()

    @property
    def ended(self) -> bool:
        return self._stopped.is_set()


class SessionHold:
    """Another process's share in a worker's lock. It ends with its session."""

    def __init__(self, connect: Callable[[], Session], worker: int) -> None:
        self._session = _lock(connect, worker)

    def close(self) -> None:
        _unlock(self._session)


_sessions: set[Session] = set()


def _lock(connect: Callable[[], Session], worker: int, first: str = "") -> Session:
    with connections.unpooled:
        session = connect()
        _sessions.add(session)
    try:
        # Shared with any holds, and with our last session, if the server has yet to miss that.
        lock = f"SELECT pg_advisory_lock_shared({_FIRST_KEY + worker})"
        session.script(f"{_SETTINGS}; {first} {lock}")
    except BaseException:
        _close(session)
        raise
    return session


def _unlock(session: Session) -> None:
    # Closing would free it too, but only a moment after this call has returned.
    with suppress(psycopg.Error):
        session.script("SELECT pg_advisory_unlock_all()")
    _close(session)


def _close(session: Session) -> None:
    with connections.unpooled:
        _sessions.discard(session)
        session.close()


def _in_child() -> None:
    """Lets go of the parent's sockets without a word, as a goodbye would end its sessions."""
    with open(os.devnull) as nothing:
        while _sessions:
            with suppress(psycopg.Error):
                os.dup2(nothing.fileno(), _sessions.pop().connection.fileno(), inheritable=False)


on_fork(after_in_child=_in_child)
