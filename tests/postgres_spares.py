"""Uses a queue's PostgreSQL database again, as to make one takes longer than most tests do."""

from contextlib import contextmanager, suppress

import psycopg
from sqlalchemy import make_url

from litequeue import LiteQueue
from litequeue.store import schema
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
        *(f"DELETE FROM {name}" for name in schema.metadata.tables if name != schema.meta.name),
        "UPDATE litequeue_meta SET value = 0 WHERE name = 'schedules'",
        "SELECT setval('litequeue_jobs_id_seq', 1, false)",
        "SELECT setval('litequeue_lanes_id_seq', 1, false)",
    ]
)


class Spares:
    def __init__(self, server):
        self._server, self._spare = server, None

    @contextmanager
    def lend(self):
        """The URL of a database that has a queue's tables, as new."""
        (url, seal), self._spare = self._spare or self._make(), None
        yield url
        if not self._server.running:
            self._server.start()
        url = self._take_back(make_url(url).database)
        with psycopg.connect(url, autocommit=True) as connection, suppress(psycopg.Error):
            if connection.execute(_SEAL).fetchall() == seal:
                connection.execute(_EMPTY)
                self._spare = url, seal
        if not self._spare:
            self._server.drop_database(url)

    def _make(self):
        LiteQueue(url := self._server.new_database()).close()
        return url, self._server.execute(_SEAL, url)

    def _take_back(self, name):
        """Renames it, so that no worker which has outlived its test can reach the next."""
        new = self._server.new_name()
        evict = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        with psycopg.connect(self._server.url(), autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            until(lambda: not connection.execute(evict, [name]).fetchall())
            connection.execute(f"ALTER DATABASE {name} RENAME TO {new}")
            connection.execute(f"ALTER DATABASE {new} ALLOW_CONNECTIONS true")
        return self._server.url(new)
