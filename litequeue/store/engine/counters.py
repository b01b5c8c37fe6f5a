"""The counters of each lane's jobs. A transaction gathers its changes, and writes them once."""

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


#: The total that a job adds to when it enters a stage.
TOTAL_OF: dict[int | None, int] = {
    Stage[name]: Total[name] for name in ("DEAD", "SUCCEEDED", "CANCELLED")
}

ADD = InsertRows(
    "litequeue_counters",
    ["lane", "counter", "n"],
    "ON CONFLICT (lane, counter, shard) DO UPDATE SET n = litequeue_counters.n + excluded.n",
    shard=SHARD,
)
