"""A savepoint in a caller's PostgreSQL transaction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from litequeue.model.errors import InvalidValue
from litequeue.store.engine.borrowed import Borrowed, another_database
from litequeue.store.engine.sql_text import Style


class Identity(NamedTuple):
    """Where a connection leads, by whatever name, pooler or proxy."""

    #: When the server started. Any user may ask that, and unlike the system identifier, it tells a
    #: server from its replicas and clones. It changes with a restart, a failover or an upgrade.
    server: int
    database: str
    #: The one that holds the queue, which the search path decides.
    schema: str | None


_IDENTITY = """
SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint, current_database()::text, (
    SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass('litequeue_meta')
)
"""


def identify(cursor: Any) -> Identity:
    cursor.execute(_IDENTITY)
    return Identity(*cursor.fetchall()[0])


@contextmanager
def savepoint(
    borrowed: Borrowed, location: str, our_identity: Callable[[Identity], Identity]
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
        found = identify(cursor)
        ours = our_identity(found)
        if found.server != ours.server:
            raise another_database(location, f"{found.database}, on another server")
        if found.database != ours.database:
            raise another_database(location, found.database)
        if found.schema == ours.schema:
            yield cursor, style
        else:
            # Our statements name no schema. After an error, the rollback restores the path.
            theirs, is_usable = _swap_search_path(cursor, style, ours.schema)
            if not is_usable:
                raise InvalidValue(
                    f"connection's role may not use the queue's schema, {ours.schema}. Grant it "
                    "USAGE on that schema, and the use of its tables and sequences."
                )
            yield cursor, style
            _swap_search_path(cursor, style, theirs)
        cursor.execute("COMMIT" if begins else "RELEASE litequeue")
    except BaseException:
        with suppress(Exception):  # If the connection is gone, the first error says why.
            cursor.execute("ROLLBACK" if begins else "ROLLBACK TO litequeue")
            if not begins:
                cursor.execute("RELEASE litequeue")
        raise


def _swap_search_path(cursor: Any, style: Style, path: str | None) -> tuple[str, bool]:
    """For this transaction. Returns the old path, and whether the role may use the new one."""
    value = "%s" if style == "format" else "$1"
    cursor.execute(
        f"SELECT current_setting('search_path'), set_config('search_path', {value}, true), "
        "current_schema() IS NOT NULL",
        (path,),
    )
    [(old, _, is_usable)] = cursor.fetchall()
    return old, is_usable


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
