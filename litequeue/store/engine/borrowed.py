"""Finds the driver's connection inside whatever a caller passes as `connection`."""

import sys
from dataclasses import dataclass
from typing import Any

from litequeue.model.errors import InvalidType, InvalidValue


@dataclass(frozen=True, slots=True)
class Borrowed:
    """`dbapi` makes cursors. `driver` is the same object, unless SQLAlchemy adapts an async one."""

    dbapi: Any
    driver: Any
    #: Whether the caller will prepare its transaction before it commits.
    two_phase: bool


def _is(value: object, module: str, *classes: str) -> bool:
    # A library that is not imported, or that another thread is still importing, did not make it.
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def asynchronous(connection: Any) -> Any:
    """The object with `run_sync`, if this is one of SQLAlchemy's async forms, or else None."""
    if _is(connection, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        return connection()
    is_async = _is(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection")
    return connection if is_async else None


def check(connection: object) -> None:
    """Refuses what is no connection, without touching one that is."""
    if not (
        _is(connection, "sqlalchemy.engine", "Connection")
        or _is(connection, "sqlalchemy.orm", "Session", "scoped_session")
        or _is(connection, "sqlalchemy.ext.asyncio", "async_scoped_session", "AsyncSession")
        or _is(connection, "sqlalchemy.ext.asyncio", "AsyncConnection")
        or _is(connection, "sqlite3", "Connection")
        or _is(connection, "psycopg", "Connection")
        or hasattr(connection, "ensure_connection")
    ):
        raise InvalidType(
            "connection must be an SQLAlchemy Session or Connection, Django's connection, or a "
            f"connection of sqlite3 or psycopg, not {type(connection).__name__}."
        )


def unwrap(connection: Any) -> Borrowed:
    check(connection)
    if asynchronous(connection) is not None:
        raise InvalidType(
            "connection is asynchronous. Use `await task.aenqueue(...)`, or make this call "
            "inside `await connection.run_sync(...)`."
        )
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if _is(connection, "sqlalchemy.engine", "Connection"):
        if connection.closed:
            raise InvalidValue("connection is closed. Pass one that is open.")
        if not connection.in_transaction():
            # Or SQLAlchemy would think that it has nothing to commit.
            connection.begin()
        pooled = connection.connection
        two_phase = _is(connection.get_transaction(), "sqlalchemy.engine", "TwoPhaseTransaction")
        return Borrowed(pooled.dbapi_connection, pooled.driver_connection, two_phase)
    if hasattr(connection, "ensure_connection"):
        connection.validate_no_broken_transaction()
        connection.ensure_connection()
        connection = connection.connection
    # psycopg has no public way to ask whether `tpc_begin` was called.
    return Borrowed(connection, connection, bool(getattr(connection, "_tpc", None)))


def has_begun(connection: Any) -> bool:
    """Whether a connection of Django's is in a transaction. Outside `atomic`, the driver knows."""
    if connection.in_atomic_block:
        return True
    if (driver := connection.connection) is None:
        return False
    if connection.vendor == "sqlite":
        return bool(driver.in_transaction)
    if connection.vendor == "postgresql":
        return not driver.closed and bool(driver.info.transaction_status)
    return not connection.autocommit


def another_database(ours: str, theirs: str) -> InvalidValue:
    return InvalidValue(
        f"connection is to another database ({theirs}) than the queue's ({ours}). Keep the "
        "queue in the application's database, or enqueue after the commit without connection."
    )
