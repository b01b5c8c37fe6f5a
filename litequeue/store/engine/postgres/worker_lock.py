"""A worker's own two sessions: one holds its advisory lock, and one listens for news.

The server must never send anything on the first. TCP probes only a silent connection, so with a
notification in flight, a lost host would keep its lock for a quarter of an hour. A timeout for
unanswered data is no cure, as it would also end a frozen worker's session once that stops reading.
"""

import os
import selectors
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

import psycopg

from litequeue.model import clock
from litequeue.store.engine import connections
from litequeue.store.engine.changes import POLL
from litequeue.store.engine.postgres.session import Session, SharedSession
from litequeue.store.engine.transaction import Transaction
from litequeue.system.forks import on_fork

CHANNEL = "litequeue"
#: For changes to jobs that give the workers nothing to do.
CHANGES = "litequeue_changes"

# Commits that notify take turns, so one notifies on `CHANGES` only if someone listens. Each
# listener shares all of these locks, and a commit tries for one. If it gets it, no listener can
# begin until the commit is done. There are many, so that two commits seldom want the same.
_LISTENER_LOCKS, _LISTENER_CLASS = 16, int.from_bytes(b"lite")
NOTIFY_LISTENERS = f"""
SELECT pg_notify('{CHANGES}', '')
WHERE NOT pg_try_advisory_xact_lock({_LISTENER_CLASS}, mod(pg_backend_pid(), {_LISTENER_LOCKS}))
"""
_LISTEN_FOR_CHANGES = f"""
LISTEN {CHANNEL}; LISTEN {CHANGES};
SELECT pg_advisory_lock_shared({_LISTENER_CLASS}, n)
FROM generate_series(0, {_LISTENER_LOCKS - 1}) n
"""

# Keeps workers' ids, which have 53 bits, clear of the small keys that applications tend to use.
_FIRST_KEY = 0x26C << 53
_RETRY = 0.1
# The server frees a lost host's lock once these probes go unanswered, or those that the user has
# set for the connection. No idle timeout may.
_SETTINGS = """
SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
    ('idle_session_timeout', '0')
) AS ours (name, wanted) USING (name)
WHERE source <> 'client' OR name = 'idle_session_timeout'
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
        self._listener: Session | None = None
        self._stopped = threading.Event()
        #: When it last won back a lock that it had lost.
        self.returned_at = float("-inf")
        try:
            self._take_lock()
            self._start_listening()
        except BaseException:
            self._end_sessions()
            raise
        self._alarm, self._bell = socket.socketpair()

    @property
    def held(self) -> bool:
        return self._session is not None

    def _take_lock(self) -> None:
        self._session = _lock(self._connect, self._worker, check_pooler=True)

    def _start_listening(self) -> None:
        self._listener = _open(self._connect, f"LISTEN {CHANNEL}")

    def wait(self) -> bool:
        while not self._stopped.is_set():
            try:
                if self._session and self._listener:
                    if not self._listen(self._session, self._listener):
                        continue
                else:
                    self._reconnect()
            except (psycopg.Error, OSError):
                self._stopped.wait(_RETRY)
            else:
                self._heard()  # Also after an outage, as whatever was said meanwhile is lost.
                return True
        return False

    def _reconnect(self) -> None:
        if self._session and not _read(self._session):
            self._session = None
        if self._session is None:
            self._take_lock()
            self.returned_at = clock.awake()
        if self._listener is None:
            self._start_listening()

    def _listen(self, session: Session, listener: Session) -> bool:
        """Waits for the server to say something, and returns whether it was another's news."""
        raw = listener.connection.pgconn
        with selectors.DefaultSelector() as selector:
            for source in session.connection.pgconn.socket, raw.socket, self._alarm:
                selector.register(source, selectors.EVENT_READ)
            selector.select()
        if not _read(session):
            self._session = None
        if not _read(listener):
            self._listener = None
            return False
        return bool({note.extra.decode() for note in iter(raw.notifies, None)} - {self._sender})

    def watch(self) -> bool:
        return False  # Neither another worker's claim nor a prepared transaction notifies.

    def stop_waiting(self) -> None:
        self._stopped.set()
        self._bell.send(b".")

    def close(self) -> None:
        self._stopped.set()
        self._end_sessions()
        self._alarm.close()
        self._bell.close()

    def _end_sessions(self) -> None:
        if session := self._session:
            _unlock(session)
        if listener := self._listener:
            _close(listener)

    @property
    def ended(self) -> bool:
        return self._stopped.is_set()


class SessionHold:
    """Another process's share in a worker's lock. It ends with its session."""

    def __init__(self, connect: Callable[[], Session], worker: int) -> None:
        self._session = _lock(connect, worker)

    def close(self) -> None:
        _unlock(self._session)


class SessionListener:
    """Hears of changes to jobs on a session of its own.

    A pooler may lend that to others, and a two-phase commit sends no notification. Where there
    may be either, it polls the server's snapshot, which changes with any write at all.
    """

    def __init__(self, connect: Callable[[], Session]) -> None:
        session = self._session = _new_session(connect)
        try:
            self.is_prompt = not session.pooled
            if self.is_prompt:
                session.script(f"{_SETTINGS}; {_LISTEN_FOR_CHANGES}")
            two_phase = session.script("SHOW max_prepared_transactions")[0] != "0"
            self._polls, self._seen = session.pooled or two_phase, self._snapshot()
            self._alarm, self._bell = socket.socketpair()
        except BaseException:
            _close(self._session)
            raise
        self._heard = False
        # Those that arrive during a statement go here, and the rest to `notifies`.
        self._session.connection.add_notify_handler(lambda _: setattr(self, "_heard", True))

    def _snapshot(self) -> object:
        return self._session.script("SELECT pg_current_snapshot()::text")

    def wait(self, seconds: float) -> bool:
        raw = self._session.connection.pgconn
        with selectors.DefaultSelector() as selector:
            for source in raw.socket, self._alarm:
                selector.register(source, selectors.EVENT_READ)
            selector.select(min(seconds, POLL) if self._polls else seconds)
        before = self._seen
        if self._polls:
            self._seen = self._snapshot()
        raw.consume_input()
        heard, self._heard = self._heard, False
        return bool(list(iter(raw.notifies, None))) or heard or self._seen != before

    def wake(self) -> None:
        self._bell.send(b".")

    def close(self) -> None:
        _close(self._session)
        self._alarm.close()
        self._bell.close()


_sessions: set[Session] = set()


def _lock(connect: Callable[[], Session], worker: int, *, check_pooler: bool = False) -> Session:
    # Shared with any holds, and with our last session, if the server has yet to miss that.
    statement = f"SELECT pg_advisory_lock_shared({_FIRST_KEY + worker})"
    return _open(connect, statement, check_pooler=check_pooler)


def _open(connect: Callable[[], Session], statement: str, *, check_pooler: bool = False) -> Session:
    session = _new_session(connect)
    try:
        if check_pooler and session.pooled:
            _refuse_if_shared(session, connect)
        session.script(f"{_SETTINGS}; {statement}")
    except BaseException:
        _close(session)
        raise
    return session


def _new_session(connect: Callable[[], Session]) -> Session:
    with connections.unpooled:
        session = connect()
        _sessions.add(session)
    return session


def _refuse_if_shared(session: Session, connect: Callable[[], Session]) -> None:
    """A pooler does not tell a client its mode, so this watches who serves two of its clients.

    In session mode, each keeps one process of the server. In transaction mode, a pooler that
    reuses the latest process gives both the same, and one that rotates gives each several.
    """
    # Some proxies share a session only until it sets something, and those serve a worker well.
    session.script("SET litequeue.worker = on")
    other = _new_session(connect)
    try:
        ours, others = set(), set()
        for _ in range(5):
            ours |= {session.server_pid(), session.server_pid()}
            others.add(other.server_pid())
    finally:
        _close(other)
    if len(ours) > 1 or ours & others:
        raise SharedSession


def _read(session: Session) -> bool:
    """Takes in what the server has sent, without waiting. Closes the session if it has ended."""
    try:
        session.connection.pgconn.consume_input()
    except psycopg.Error:
        _close(session)
        return False
    return True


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
