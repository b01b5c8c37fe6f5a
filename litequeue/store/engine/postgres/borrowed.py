"""A savepoint in a caller's PostgreSQL transaction."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from litequeue.model.errors import InvalidValue
from litequeue.store.engine.borrowed import Borrowed, another_database
from litequeue.store.engine.sql_text import Style

#: The server, the database and, since the search path decides it, the schema.
IDENTITY = """
SELECT system_identifier, current_database()::text, (
    SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('litequeue_meta')
) FROM pg_control_system()
"""


@contextmanager
def savepoint(
    borrowed: Borrowed, location: str, identity: tuple[Any, ...]
) -> Iterator[tuple[Any, Style]]:
    """Gives a cursor and its style. A connection with no transaction gets one of ours."""
    pipelined = _catch_up(borrowed)
    status, style = _inspect(borrowed.driver, location)
    if status == TransactionStatus.UNKNOWN:
        raise InvalidValue("connection is closed. Pass one that is open.")
    if status == TransactionStatus.INERROR:
        raise InvalidValue("connection is in a transaction that has failed. Roll it back first.")
    if isinstance(borrowed.dbapi, psycopg.Connection):
        # Whatever kinds of cursor and row the application prefers.
        kind = _SyncingCursor if pipelined else psycopg.Cursor
        cursor = kind(borrowed.dbapi, row_factory=tuple_row)
    else:
        cursor = borrowed.dbapi.cursor()
    begins = borrowed.dbapi.autocommit and status == TransactionStatus.IDLE
    cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED" if begins else "SAVEPOINT litequeue")
    try:
        cursor.execute(IDENTITY)
        if (found := tuple(cursor.fetchall()[0])) != identity:
            raise another_database(location, _describe(found, identity))
        yield cursor, style
        cursor.execute("COMMIT" if begins else "RELEASE litequeue")
    except BaseException:
        with suppress(Exception):  # If the connection is gone, the first error says why.
            cursor.execute("ROLLBACK" if begins else "ROLLBACK TO litequeue")
            if not begins:
                cursor.execute("RELEASE litequeue")
        raise


class _SyncingCursor(psycopg.Cursor[Any]):
    """Waits for each answer. In a pipeline, a plain cursor has no row count and no error yet."""

    def execute(self, *args: Any, **options: Any) -> Self:
        with self.connection.pipeline():  # The end of a nested block waits for the server.
            return super().execute(*args, **options)


def _catch_up(borrowed: Borrowed) -> bool:
    """Whether the connection is in a pipeline. If so, waits for what the caller has sent."""
    driver = borrowed.driver
    if not isinstance(driver, psycopg.BaseConnection) or driver.closed:
        return False
    if not driver.pgconn.pipeline_status:
        return False
    if not isinstance(driver, psycopg.Connection):
        raise InvalidValue("connection is in an asynchronous pipeline. Make this call outside it.")
    try:
        with driver.pipeline():
            return True
    except psycopg.Error as error:
        raise InvalidValue(
            f"connection is in a pipeline where an earlier statement has failed ({error}). Roll "
            "it back first."
        ) from error


def _inspect(driver: Any, location: str) -> tuple[int, Style]:
    """The state of a driver's transaction, and its placeholders."""
    if hasattr(driver, "info"):  # psycopg, 3 or 2.
        return driver.info.transaction_status, "format"
    if hasattr(driver, "is_in_transaction"):  # asyncpg, inside SQLAlchemy.
        inside = driver.is_in_transaction()
        return TransactionStatus.INTRANS if inside else TransactionStatus.IDLE, "numeric_dollar"
    raise another_database(location, "not PostgreSQL")


def _describe(found: tuple[Any, ...], identity: tuple[Any, ...]) -> str:
    server, database, schema = found
    if server != identity[0]:
        return f"{database}, on another server"
    return f"{database}, schema {schema}" if schema else f"{database}, with no queue on its path"
