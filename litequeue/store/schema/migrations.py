"""Creates a queue's tables, or brings those of an earlier release to this release's format.

A migration is one transaction. `reshape.py` makes its tables from `tables.py`, and
`conversions.py` its rows. So a new table or column needs nothing here unless it must be filled.
"""

import msgspec
from sqlalchemy import insert, select, update

from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema import conversions, format, reshape
from litequeue.store.schema.tables import meta, workers

#: Those of formats 1 and 2, by table. They are all built anew.
_EARLIER_INDEXES = {
    "answers": "waking",
    "gates": "next opening",
    "jobs": "children expiring held in_sequence key_users keyed listed parked prunable ready runs "
    "scheduled sequence",
    "lanes": "keyed name task",
    "messages": "unchecked",
    "needs": "needed",
    "schedules": "revision",
    "starts": "age window",
    "uniques": "age",
    "waits": "blocker dependents unchecked",
}

_ADD = Statement(insert(meta).values(name=p.name, value=p.value))
_SET_FORMAT = Statement(update(meta).where(meta.c.name == "format").values(value=format.FORMAT))
_WORKERS = Statement(select(workers.c.id, workers.c.profile))

_OWNER = SqlText(
    "SELECT relowner::regrole::text, pg_has_role(relowner, 'USAGE'), "
    "relnamespace::regnamespace::text FROM pg_class WHERE oid = 'litequeue_jobs'::regclass"
)
# Our usual settings suit short statements that touch few rows.
_FOR_WHOLE_TABLES = (
    *(f"enable_{way} = on" for way in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")),
    "cpu_index_tuple_cost TO DEFAULT",
    "statement_timeout = 0",
    "idle_in_transaction_session_timeout = 0",
    "lock_timeout = '3s'",  # Autovacuum gives way only after a second.
)
_STILL_DEPENDED_ON = "2BP01"


class _EarlierWorker(msgspec.Struct):
    """What every release has stored in a worker's profile."""

    host: str
    pid: int


def create(tx: Transaction) -> int:
    """Makes the tables, unless another process was quicker. Returns their format."""
    if (found := format.find(tx)) != format.ABSENT:
        return found
    reshape.create(tx)
    tx.run(_ADD, name="format", value=format.FORMAT)
    tx.run(_ADD, name="schedules", value=0)
    return format.FORMAT


def upgrade(db: Database) -> None:
    """Migrates a database of an earlier format, and refuses one of a later."""

    def migrate_once(tx: Transaction) -> int:
        # The write is exclusive. So a second opener gets here only once the first has committed,
        # and no worker can register between our look at them and our commit.
        if (found := format.find(tx)) not in format.EARLIER_TABLES:
            return found
        _refuse_live_workers(tx, db, found)
        if tx.dialect == "postgresql":
            _prepare_postgres(tx, db.location, found)
        _migrate(tx, db.location, found)
        return format.FORMAT

    if db.format in format.EARLIER_TABLES:
        db.format = db.write(migrate_once)
    format.check(db.format, db.location)


def _refuse_live_workers(tx: Transaction, db: Database, found: int) -> None:
    for worker, stored in tx.all(_WORKERS):
        if db.has_returned(tx, worker):
            try:
                who = msgspec.json.decode(stored, type=_EarlierWorker)
            except msgspec.DecodeError:
                who = _EarlierWorker("?", 0)
            raise UnusableDatabase(
                f"{db.location} has format {found}, and cannot be upgraded while a worker of an "
                f"earlier release uses it: process {who.pid} on {who.host}. Stop every "
                "such worker first."
            )


def _prepare_postgres(tx: Transaction, location: str, found: int) -> None:
    owner, is_ours, schema = tx.first(_OWNER)
    if not is_ours:
        raise UnusableDatabase(
            f"{location} has format {found}, and only the role that owns its tables can upgrade "
            f"it. Run `litequeue upgrade` on it as {owner}."
        )
    # New tables go beside the old ones, even if the search path has another schema before theirs.
    for setting in (*_FOR_WHOLE_TABLES, f"search_path = {schema}"):
        tx.cursor.execute(f"SET LOCAL {setting}")
    # Enqueues take no lock of ours. These are in the order in which one reaches them, and the rest
    # follow when they are changed. Other openers can still read `meta`, and then wait their turn.
    tx.cursor.execute("LOCK TABLE litequeue_lanes, litequeue_jobs")


def _migrate(tx: Transaction, location: str, found: int) -> None:
    indexes = [
        f"litequeue_{table}_{name}"
        for table, names in _EARLIER_INDEXES.items()
        for name in names.split()
    ]
    reshape.expand(tx, indexes)
    for convert in conversions.CONVERSIONS:
        convert(tx, found)
    try:
        reshape.contract(tx, format.EARLIER_TABLES[found])
    except Exception as error:
        if getattr(error, "sqlstate", None) != _STILL_DEPENDED_ON:
            raise
        raise UnusableDatabase(
            f"{location} cannot be upgraded, as something of the application's uses what the new "
            f"format lacks: {error.diag.message_detail}. Drop it, upgrade, and make it again."  # type: ignore[attr-defined]
        ) from error
    tx.run(_SET_FORMAT)
