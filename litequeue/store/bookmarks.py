"""Notes where work that did not fit in one transaction has stopped, so that another can go on.

One job's end can touch any number of rows. The transaction that ends it does a chunk of that work,
and commits a bookmark with it, so a kill loses nothing. Whoever goes on reads the first bookmarks,
does a chunk, and moves or removes them: a worker does, and so does a caller who cancels or deletes.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import delete, exists, select

from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import Work, bookmarks


class Bookmark(NamedTuple):
    job: int
    #: The first of its dependents or children that has not been dealt with.
    next_job: int = 0
    #: The last of its children to deal with.
    last_job: int = 0
    #: How it ended, for its dependents: a `cascades.Fate`. For a pause or a resume, `paused_by`.
    fate: int = 0


#: Whether a worker's turn has any to go on with. Leftovers can wait for the janitor.
ANY_CASCADE = exists().where(bookmarks.c.work.in_([int(w) for w in Work if w != Work.LEFTOVERS]))

_PUT = InsertRows(
    bookmarks.name,
    ["work", *Bookmark._fields],
    "ON CONFLICT (work, job) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in Bookmark._fields[1:]),
)
_of_work = select(*bookmarks.c[Bookmark._fields]).where(bookmarks.c.work == p.work)
_FIRST = Statement(
    _of_work.where(bookmarks.c.job > p.after, bookmarks.c.fate >= p.least_fate)
    .order_by(bookmarks.c.job)
    .limit(p.limit)
)
_LAST = Statement(_of_work.order_by(bookmarks.c.job.desc()).limit(1))
_OF_JOBS = Statement(_of_work.where(among(bookmarks.c.job)))
_REMOVE = Statement(delete(bookmarks).where(bookmarks.c.work == p.work, among(bookmarks.c.job)))


def put(tx: Transaction, work: Work, new: Iterable[Bookmark]) -> None:
    """Each replaces any that its job has for this work."""
    tx.many(_PUT, [(int(work), *map(int, each)) for each in new])


def first(
    tx: Transaction, work: Work, limit: int = 1, *, after: int = 0, least_fate: int = 0
) -> list[Bookmark]:
    """Those of the oldest jobs past the id `after`."""
    rows = tx.all(_FIRST, work=int(work), after=after, least_fate=int(least_fate), limit=limit)
    return [Bookmark(*row) for row in rows]


def last(tx: Transaction, work: Work) -> Bookmark | None:
    """That of the newest job."""
    row = tx.first(_LAST, work=int(work))
    return Bookmark(*row) if row else None


def of_jobs(tx: Transaction, work: Work, ids: Collection[int]) -> list[Bookmark]:
    return [Bookmark(*row) for row in tx.all(_OF_JOBS, work=int(work), ids=to_json(list(ids)))]


def remove(tx: Transaction, work: Work, ids: Collection[int]) -> None:
    tx.run(_REMOVE, work=int(work), ids=to_json(list(ids)))
