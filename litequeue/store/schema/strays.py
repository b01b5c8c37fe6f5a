"""Finds the rows that an older release left in the newer side tables, when it deleted their job."""

from collections.abc import Iterable

from sqlalchemy import Table, exists, func, select

from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import SIDE_TABLES, jobs, leftovers

#: How many rows of each table one look covers.
ROWS = 1000


def _look_at(table: Table) -> Statement:
    page = select(table.c.job).where(table.c.job > p.after).order_by(table.c.job).limit(ROWS)
    job = page.subquery("page").c.job
    return Statement(select(job, exists().where(jobs.c.id == job), func.count()).group_by(job))


_LOOKS = {table.name: _look_at(table) for table in SIDE_TABLES if table.info["since"] > 1}
_LEAVE_OVER = InsertRows(leftovers.name, ["job"], "ON CONFLICT DO NOTHING")


def find(tx: Transaction, places: dict[str, int]) -> tuple[set[int], dict[str, int]]:
    """Goes on from `places`, round and round. Returns the deleted jobs, and the new places."""
    gone, reached = set(), {}
    for name, look in _LOOKS.items():
        rows = tx.all(look, after=places.get(name, 0))
        gone |= {job for job, is_there, _ in rows if not is_there}
        if sum(count for _, _, count in rows) == ROWS:
            reached[name] = max(job for job, _, _ in rows)
    return gone, reached


def hand_to_sweep(tx: Transaction, gone: Iterable[int]) -> None:
    tx.many(_LEAVE_OVER, [(job,) for job in gone])
