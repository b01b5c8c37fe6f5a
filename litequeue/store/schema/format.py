"""Finds the format of a database, without loading SQLAlchemy."""

from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.engine.transaction import Transaction

#: The format that this release works with.
FORMAT = 3
#: Stands for the format of a database that has none of our tables.
ABSENT = 0
#: And for that of one whose record of its format is damaged.
UNKNOWN = -1

_FORMAT_1 = (
    *("activity", "attempts", "counters", "gates", "jobs", "lanes", "meta", "pauses", "payloads"),
    *("schedules", "starts", "steps", "uniques", "waits", "workers"),
)
_ADDED_BY_FORMAT_2 = (
    *("answers", "cancelled_families", "cascades", "leftovers", "logs", "messages"),
    *("migrations", "needs"),
)
#: The tables of each format that an earlier release wrote.
EARLIER_TABLES = {
    1: [f"litequeue_{name}" for name in _FORMAT_1],
    2: [f"litequeue_{name}" for name in _FORMAT_1 + _ADDED_BY_FORMAT_2],
}

_FORMAT_ROW = SqlText("SELECT value FROM litequeue_meta WHERE name = 'format'")
_EXISTS = SqlText(
    "SELECT 1 FROM sqlite_master WHERE name = $table",
    # Through pg_class, as the function alone also finds a table that is newer than our snapshot.
    postgresql="SELECT 1 FROM pg_class WHERE oid = to_regclass($table)",
)


class NeedsUpgrade(UnusableDatabase):
    """The database has an earlier format, and whoever opened it may not change that."""


def _exists(tx: Transaction, table: str) -> bool:
    return bool(tx.all(_EXISTS, table=table))


def find(tx: Transaction) -> int:
    if not _exists(tx, "litequeue_meta"):
        return ABSENT
    (number,) = tx.first(_FORMAT_ROW) or (None,)
    if not isinstance(number, int) or number < 1 or number == 2:
        return UNKNOWN
    # Format 2 kept the number 1 in that row.
    return 2 if number == 1 and _exists(tx, "litequeue_migrations") else number


def check(found: int, location: str) -> None:
    """Refuses every format but this release's."""
    if found == ABSENT:
        raise not_ours(location)
    if found == UNKNOWN:
        raise UnusableDatabase(f"{location} has no valid format number. Run `litequeue doctor`.")
    if found < FORMAT:
        raise NeedsUpgrade(
            f"{location} has format {found}, from an earlier release. Stop that release's workers, "
            "take a backup, and run `litequeue upgrade` on it."
        )
    if found > FORMAT:
        raise UnusableDatabase(
            f"{location} has format {found}, which this release cannot read. "
            "A newer litequeue wrote it: upgrade to open it."
        )


def not_ours(location: str) -> UnusableDatabase:
    return UnusableDatabase(
        f"{location} has no litequeue tables. Give the database that your LiteQueue opens."
    )
