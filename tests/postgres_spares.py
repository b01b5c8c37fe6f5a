"""Uses a queue's PostgreSQL database again, as to make one takes longer than most tests do."""

from contextlib import contextmanager

import psycopg
from sqlalchemy import make_url

from litequeue import LiteQueue
from litequeue.store.schema import tables
from tests.support import until

# Changes with any definition in the database, and with the format's number.
_SEAL = """
SELECT (SELECT array_agg(xmin::text ORDER BY oid) FROM pg_class WHERE oid >= 16384),
    (SELECT count(*) FROM pg_trigger), (SELECT count(*) FROM pg_proc WHERE oid >= 16384),
    (SELECT count(*) FROM pg_constraint WHERE oid >= 16384),
    (SELECT value FROM litequeue_meta WHERE name = 'format')
"""
_EMPTY = ";".join(
    [
        *(f"DELETE FROM {name}" for name in tables.metadata.tables if name != tables.meta.name),
        "UPDATE litequeue_meta SET value = 0 WHERE name = 'schedules'",
        "SELECT setval('litequeue_jobs_id_seq', 1, false)",
        "SELECT setval('litequeue_lanes_id_seq', 1, false)",
    ]
)
_EVICT = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"


class Spares:
    def __init__(self, server):
        self._server, self._connection = server, None
        server.execute("CREATE ROLE borrowers")

    @contextmanager
    def lend(self):
        """The URL of a database that has a queue's tables, as new."""
        if not self._as_made():
            self._make()
        # A user for each test, so that no worker which outlives its test can reach the next.
        user = self._server.new_name()
        self._connection.execute(f"{_EMPTY}; CREATE USER {user} SUPERUSER IN ROLE borrowers")
        yield self._server.url(make_url(self._url).database, user)
        self._connection.execute(f"ALTER USER {user} NOLOGIN")
        until(lambda: not self._connection.execute(_EVICT, [user]).fetchall())

    def _as_made(self):
        try:
            return self._connection and self._connection.execute(_SEAL).fetchall() == self._seal
        except psycopg.Error:  # A test has dropped a table, or restarted the server.
            return False

    def _make(self):
        if self._connection:
            self._connection.close()
            self._server.drop_database(self._url)
        self._url = self._server.new_database()
        LiteQueue(self._url).close()
        self._connection = psycopg.connect(self._url, autocommit=True)
        self._seal = self._connection.execute(_SEAL).fetchall()
