"""Gathers a transaction's changes to the counters, to write them once at its end."""

from collections import defaultdict
from enum import IntEnum

from litequeue.model.jobs.transitions import Stage
from litequeue.store.engine.sql_text import SHARD, InsertRows


class Total(IntEnum):
    """Counters beside those of the stages, which use the numbers of `Stage`. They are on disk."""

    REMOVED = 100
    """With the stages, this adds up to the jobs ever enqueued, so an enqueue writes one counter."""
    FAILED = 101
    DEAD = 105
    SUCCEEDED = 106
    CANCELLED = 107


# Plain integers: the sqlite3 module binds their subclasses several times more slowly.
_TOTALS = {int(Stage[name]): int(Total[name]) for name in ("DEAD", "SUCCEEDED", "CANCELLED")}

ADD = InsertRows(
    "litequeue_counters",
    ["lane", "counter", "n"],
    "ON CONFLICT (lane, counter, shard) DO UPDATE SET n = litequeue_counters.n + excluded.n",
    shard=SHARD,
)


class CounterChanges(defaultdict[tuple[int, int], int]):
    """The change to each (lane, counter)."""

    def enter(self, lane: int, counter: int, count: int = 1) -> None:
        self[lane, int(counter)] += count
        if counter in _TOTALS:
            self[lane, _TOTALS[counter]] += count

    def leave(self, lane: int, stage: int, count: int = 1) -> None:
        self[lane, int(stage)] -= count

    def rows(self) -> list[tuple[int, int, int]]:
        return [(*key, change) for key, change in self.items() if change]
