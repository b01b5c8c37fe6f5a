"""Housekeeping on PostgreSQL: folding the counters' shards, and `compact`."""

import time

import psycopg

from litequeue.model import clock
from litequeue.model.errors import UnusableDatabase
from litequeue.store.engine.postgres.session import Session
from litequeue.store.engine.transaction import Transaction

# `fold` moves the rows that each backend keeps for itself into shard 0, lest they pile up.

# A new backend may get a dead one's pid, and lock its row. We skip that row until next time.
_COUNTERS = """
WITH gone AS (
    DELETE FROM litequeue_counters WHERE (lane, counter, shard) IN (
        SELECT lane, counter, shard FROM litequeue_counters
        WHERE shard <> 0 AND shard <> ALL (ARRAY(SELECT pid FROM pg_stat_activity))
        FOR UPDATE SKIP LOCKED
    ) RETURNING *
)
INSERT INTO litequeue_counters AS kept (lane, counter, shard, n)
SELECT lane, counter, 0, sum(n) FROM gone GROUP BY 1, 2 ORDER BY 1, 2
ON CONFLICT (lane, counter, shard) DO UPDATE SET n = kept.n + excluded.n
"""
_MERGES = {
    **dict.fromkeys(("succeeded", "failed", "sum_wait", "sum_run"), ("sum", "{} + {}")),
    **dict.fromkeys(("max_wait", "max_run"), ("max", "greatest({}, {})")),
}
_ACTIVITY = """
WITH gone AS (
    DELETE FROM litequeue_activity WHERE (minute, lane, shard) IN (
        SELECT minute, lane, shard FROM litequeue_activity
        WHERE minute BETWEEN $1 AND $2 AND shard <> 0 FOR UPDATE SKIP LOCKED
    ) RETURNING *
)
INSERT INTO litequeue_activity AS kept (minute, lane, shard, {})
SELECT minute, lane, 0, {} FROM gone GROUP BY 1, 2 ORDER BY 1, 2
ON CONFLICT (minute, lane, shard) DO UPDATE SET {}
""".format(
    ", ".join(_MERGES),
    ", ".join(f"{total}({name})" for name, (total, _) in _MERGES.items()),
    ", ".join(
        f"{name} = {merge.format(f'kept.{name}', f'excluded.{name}')}"
        for name, (_, merge) in _MERGES.items()
    ),
)


def fold(tx: Transaction) -> None:
    tx.cursor.execute(_COUNTERS)
    # Only workers write activity, and they come here at least once a minute.
    tx.cursor.execute(_ACTIVITY, [tx.now - clock.HOUR, tx.now - 2 * clock.MINUTE])


# Seconds. While it waits for a long transaction, every other use of the table waits behind it.
_LOCK_TIMEOUT = 0.2


def rewrite(session: Session, table: str) -> int:
    """Gives a table's free pages back to the server's disk, and returns how many bytes.

    The session is of no other use afterwards.
    """
    describe = (
        "SELECT pg_total_relation_size(oid), relfilenode FROM pg_class "
        f"WHERE oid = to_regclass('{table}')"
    )
    if (before := session.script(describe)) is None:
        return 0  # The database is in an older format.
    limits = (f"lock_timeout = '{_LOCK_TIMEOUT}s'", "statement_timeout = 0")
    try:
        if session.pooled:
            # A setting that outlasts a transaction could reach the pooler's other clients, and
            # VACUUM cannot run in one. CLUSTER can, and rewrites the table just as well.
            (key,) = session.script(
                "SELECT indexrelid::regclass::text FROM pg_index "
                f"WHERE indrelid = '{table}'::regclass AND indisprimary"
            )
            session.script(
                f"BEGIN; {''.join(f'SET LOCAL {each};' for each in limits)}"
                f"CLUSTER {table} USING {key}; ALTER TABLE {table} SET WITHOUT CLUSTER; COMMIT"
            )
        else:
            session.script("".join(f"SET {each};" for each in limits))
            session.script(f"VACUUM FULL {table}")
    except psycopg.errors.LockNotAvailable:
        time.sleep(_LOCK_TIMEOUT)  # We held the others up, so let them have their turn.
        raise
    after = session.script(describe)
    if after[1] == before[1]:  # The server skipped it, with only a warning.
        raise UnusableDatabase(f"Only the owner of {table} may compact it. Connect as that user.")
    return int(before[0] - after[0])
