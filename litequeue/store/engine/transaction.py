"""One open transaction, on our connection or a caller's. Every store function takes one.

It gathers the changes to the counters of each lane's jobs, and writes them once, at its end.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, IntEnum, auto
from itertools import chain
from typing import Any, Literal

from litequeue.model.jobs import Stage
from litequeue.model.options import Lane
from litequeue.store.engine.sql_text import SHARD, InsertRows, SqlText, Style


class Total(IntEnum):
    """Counters beside those of the stages, which use the numbers of `Stage`. They are on disk."""

    REMOVED = 100
    """With the stages, this adds up to the jobs ever enqueued, so an enqueue writes one counter."""
    FAILED = 101
    DEAD = 105
    SUCCEEDED = 106
    CANCELLED = 107


#: The total that a job adds to when it enters a stage.
TOTAL_OF: dict[int | None, int] = {
    Stage[name]: Total[name] for name in ("DEAD", "SUCCEEDED", "CANCELLED")
}

#: The lane and the number of a counter that belongs to no lane. It rises by one for each job that
#: begins to wait, and for each other reason to wake workers. `claim.lanes_with_news` reads it, and
#: says why SQLite's new jobs need not count.
NEWS = (0, 200)

ADD = InsertRows(
    "litequeue_counters",
    ["lane", "counter", "n"],
    "ON CONFLICT (lane, counter, shard) DO UPDATE SET n = litequeue_counters.n + excluded.n",
    shard=SHARD,
)


_MOST_ROWS = 256
_WAITING = {Stage.READY, Stage.SCHEDULED, Stage.BLOCKED}


class Access(Enum):
    """What a write needs from a database that has concurrent writers. SQLite has only one."""

    APPEND = auto()
    """Locks rows, and nothing else. It may share a commit with other such writes."""
    SHARED = auto()
    """Runs beside other shared writes, until it calls `serialize`."""
    UNSYNCED = auto()
    """`SHARED`, for what a power cut may undo if it ends this process too, as it does on SQLite."""
    EXCLUSIVE = auto()
    """Runs apart from all shared and exclusive writes."""


class NeedsExclusive(Exception):
    """Tells the database to roll a shared write back, and to run it again as exclusive."""


class NeedsSync(Exception):
    """Tells the database to roll an unsynced write back, and to run it again with a sync."""


class Transaction:
    """Runs statements on a DB-API cursor, and gathers what must happen at the commit."""

    #: In a write of ours, gives `Database.version` as of now.
    read_version: Callable[[], Hashable]
    #: What `wake_workers` gives. To set it directly wakes them without adding to `NEWS`.
    has_news = False
    #: Whether it only shows that a worker lives, which is no news to those who watch jobs.
    is_beat = False
    #: The jobs in a `gather` whose progress it has moved, for their events.
    gathering: tuple[int, ...] = ()
    committed = False
    #: Whether other writers may be changing the rows that this one has not locked.
    concurrent = False
    #: Whether it runs beside other `Access.SHARED` writes.
    shared = False
    #: Whether its commit will leave out the sync that others have.
    skips_sync = False

    def __init__(self, cursor: Any, style: Style, now: int, lanes: dict[Lane, int]) -> None:
        self.cursor, self.style, self.now = cursor, style, now
        self.known_lanes = lanes
        self.new_lanes: dict[Lane, int] = {}
        #: The change to each (lane, counter).
        self.counters: defaultdict[tuple[int, int], int] = defaultdict(int)

    @property
    def wake_workers(self) -> bool:
        """Whether workers should look again once this commits."""
        return self.has_news

    @wake_workers.setter
    def wake_workers(self, wanted: bool) -> None:
        self.has_news |= wanted
        self.counters[NEWS] += wanted

    @property
    def dialect(self) -> Literal["sqlite", "postgresql"]:
        """For SQL that only one of them has. A guard against a race asks `concurrent` instead."""
        return "sqlite" if self.style == "qmark" else "postgresql"

    def run(self, statement: SqlText, /, **values: Any) -> int:
        """Runs a statement, and returns how many rows it changed."""
        text, names, _ = statement.render(self.style)
        self.cursor.execute(text, [*map(values.__getitem__, names)])
        return self.cursor.rowcount  # type: ignore[no-any-return]

    def all(self, statement: SqlText, /, **values: Any) -> list[Any]:
        # Always to the last row: on SQLite, a half-read cursor keeps its lock.
        self.run(statement, **values)
        return self.cursor.fetchall()  # type: ignore[no-any-return]

    def first(self, statement: SqlText, /, **values: Any) -> Any:
        rows = self.all(statement, **values)
        return rows[0] if rows else None

    def column(self, statement: SqlText, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.all(statement, **values)]

    def many(self, statement: SqlText, rows: Sequence[Sequence[Any]], /, **values: Any) -> int:
        """Runs a statement over `given` rows, and returns how many rows it changed."""
        changed = start = 0
        while start < len(rows):
            start += self._chunk(statement, rows, start, values, exact=False)
            changed += self.cursor.rowcount
        return changed

    def insert(
        self, statement: SqlText, rows: Sequence[Sequence[Any]], values: dict[str, Any]
    ) -> list[int]:
        """`many`, for the new rows' ids. Beside concurrent writers, it must return them."""
        ids: list[int] = []
        while len(ids) < len(rows):
            # An application's batches tend to keep their size, and SQLite's statements are small.
            count = self._chunk(statement, rows, len(ids), values, exact=not self.concurrent)
            if self.concurrent:
                ids += sorted(row[0] for row in self.cursor.fetchall())
            else:
                # A lone writer's ids are consecutive, and RETURNING would cost a third more.
                last = self.cursor.lastrowid
                ids += range(last - count + 1, last + 1)
        return ids

    def _chunk(
        self,
        statement: SqlText,
        rows: Sequence[Any],
        start: int,
        values: dict[str, Any],
        exact: bool,
    ) -> int:
        """Unless `exact`, takes a power of two of the rows, so that few texts need preparing."""
        left = len(rows) - start
        count = min(left if exact else 1 << left.bit_length() - 1, _MOST_ROWS)
        cells = chain.from_iterable(rows[start : start + count])
        text, before, after = statement.render(self.style, count)
        get = values.__getitem__
        self.cursor.execute(text, [*map(get, before), *cells, *map(get, after)])
        return count

    def serialize(self) -> None:
        """Call before a decision that rests on rows other than the ones it changes."""
        if self.shared:
            raise NeedsExclusive

    def require_sync(self) -> None:
        """Call before a change that no power cut may undo once it has been seen."""
        if self.skips_sync:
            raise NeedsSync

    def count(self, lane: int, old: int | None, new: int | None, jobs: int = 1) -> None:
        """Notes that jobs left one counter and entered another. None is no counter."""
        self.count_all({lane: jobs}, old, new)

    def count_all(self, jobs_by_lane: Mapping[int, int], old: int | None, new: int | None) -> None:
        """`count`, for several lanes."""
        if new in TOTAL_OF and any(jobs_by_lane.values()):
            self.require_sync()
        changes = self.counters
        for counter, sign in ((old, -1), (new, 1), (TOTAL_OF.get(new), 1)):
            if counter is not None:
                counter = int(counter)  # The sqlite3 module binds an enum far more slowly.
                for lane, jobs in jobs_by_lane.items():
                    changes[lane, counter] += sign * jobs
        if new in _WAITING:
            self.has_news = True
            changes[NEWS] += sum(jobs_by_lane.values())

    def flush(self) -> None:
        """Writes the counters. The database calls this last."""
        if changes := self.counters:
            rows = [(lane, counter, n) for (lane, counter), n in changes.items() if n]
            self.many(ADD, rows)
            changes.clear()
