"""Finds the format of a database, without loading SQLAlchemy."""

from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.engine.transaction import Transaction

FORMAT = 3
BASE_FORMAT = FORMAT

_FORMAT_ROW = SqlText("SELECT value FROM litequeue_meta WHERE name = 'format'")
_IN_SQLITE = SqlText("SELECT 1 FROM sqlite_master WHERE name = $table")
# Through pg_class, as the function alone also finds a table that is newer than our snapshot.
_IN_POSTGRES = SqlText("SELECT 1 FROM pg_class WHERE oid = to_regclass($table)")


def _exists(tx: Transaction, table: str) -> bool:
    return bool(tx.all(_IN_SQLITE if tx.style == "qmark" else _IN_POSTGRES, table=table))


def check(tx: Transaction, location: str) -> int:
    """The database's format, or 0 if it lacks our tables. Refuses one that we cannot work with."""
    if not _exists(tx, "litequeue_meta"):
        return 0
    (found,) = tx.first(_FORMAT_ROW) or (None,)
    if found != FORMAT:
        raise UnusableDatabase(
            f"{location} has format {found}, which this release cannot read. "
            "A newer litequeue wrote it: upgrade to open it."
        )
    return FORMAT


def is_outdated(found: int) -> bool:
    return found < FORMAT


def not_ours(location: str) -> UnusableDatabase:
    return UnusableDatabase(
        f"{location} has no litequeue tables. Give the database that your LiteQueue opens."
    )
