"""The order of the jobs in a sequence.

A job is *in* its sequence while it is unfinished, dead or held. Each waits for the one just ahead.
When that wait ends, `waits.py` asks here whether another job is still ahead, as there is if the
one that left was in the middle.
"""

from sqlalchemy import select, tuple_

from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Transaction
from litequeue.store.jobs.job_rows import Row
from litequeue.store.schema.tables import IN_SEQUENCE, jobs

_ORDER = (jobs.c.place, jobs.c.id)
_BACKWARDS = [column.desc() for column in _ORDER]
_members = select(jobs.c.id, jobs.c.place).where(IN_SEQUENCE, jobs.c.sequence_hash == p.hash)
_ahead = _members.where(tuple_(*_ORDER) < tuple_(p.place, p.id))
_LAST = Statement(_members.order_by(*_BACKWARDS).limit(1))
_JUST_AHEAD = Statement(_ahead.order_by(*_BACKWARDS).limit(1))
_FRONT = Statement(_ahead.order_by(*_ORDER).limit(p.limit))


def back(tx: Transaction, sequence_hash: int) -> tuple[int, int | None]:
    """The next free place, and the job ahead of it. Call `unique.lock` first."""
    last, place = tx.first(_LAST, hash=sequence_hash) or (None, -1)
    return place + 1, last


def just_ahead(tx: Transaction, row: Row) -> int | None:
    found = tx.first(_JUST_AHEAD, hash=row.sequence_hash, place=row.place, id=row.id)
    return found[0] if found else None


def front(tx: Transaction, sequence_hash: int, place: int, job_id: int, limit: int) -> list[int]:
    """The first jobs of a sequence, up to this one. Only the very first can be dead."""
    return tx.column(_FRONT, hash=sequence_hash, place=place, id=job_id, limit=limit)
