"""The dashboard's sessions that were ended early, so that no process takes their cookies again.

Each is a row of `meta`, whose value is when the session would have ended by itself. Only a sign-out
writes, so people can sign in to a dashboard that may only read its database.
"""

from sqlalchemy import delete, func, insert, select

from litequeue.model import clock
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.schema.tables import meta

_PREFIX = "signed out "
#: Seconds that a visitor waits to hear that the database takes no writes.
_PATIENCE = 5.0

_FIND = Statement(select(meta.c.value).where(meta.c.name == p.name))
_ADD = Statement(insert(meta).values(name=p.name, value=p.ends), tail="ON CONFLICT DO NOTHING")
_PRUNE = Statement(
    delete(meta).where(func.substr(meta.c.name, 1, len(_PREFIX)) == _PREFIX, meta.c.value < p.now)
)


def add(db: Database, session: str, ends: int) -> None:
    def write(tx: Transaction) -> None:
        # A day late, as the clock by which another host judges a cookie may be behind.
        tx.run(_PRUNE, now=tx.now - clock.DAY)
        tx.run(_ADD, name=_PREFIX + session, ends=ends)

    db.write(write, Access.APPEND, _PATIENCE)


def has(db: Database, session: str) -> bool:
    return db.read(lambda tx: tx.first(_FIND, name=_PREFIX + session)) is not None
