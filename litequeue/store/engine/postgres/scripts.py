"""The SQL that begins a transaction, and that asks the server about its own past."""

from litequeue.store.engine.transaction import Access

#: Seconds after which the server ends a transaction that holds the lock and has gone silent.
FROZEN = 5.0

#: Makes a wait for a lock fail soon, so that the caller decides whether to try again.
LIMIT_LOCK_WAITS = "SET LOCAL lock_timeout = 250"

#: Makes this transaction's commit wait for the disk. Every setting but "off" does so already, and
#: is kept, as it also says which standbys to wait for.
SYNC_COMMIT = """
SELECT set_config(
    'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true
)
"""

_LOCK = int.from_bytes(b"litequeu")

# All local to the transaction, so that none reaches another client of a pooler. A plan is often
# made while the tables are tiny, so it should be the one that still suits them when large.
_PLANNER = "".join(
    f"SET LOCAL {setting};"
    for setting in (
        *(f"enable_{way} = off" for way in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")),
        "cpu_index_tuple_cost = 1",  # Or a walk through a whole index passes for cheap.
        "jit = off",
        "plan_cache_mode = force_generic_plan",
    )
)
_MICROSECONDS = "(extract(epoch FROM {}) * 1000000)::bigint"
_NOW = _MICROSECONDS.format("clock_timestamp()")
# When one backend crashes, the server recovers without a new start time, but with new statistics.
_UP_SINCE = _MICROSECONDS.format(
    "greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())"
)
BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_PLANNER} SELECT {_NOW}"
# A crash forgets the ids of transactions that had not reached the disk, and gives them out again.
# So after a restart, only an id from before the checkpoint that ended the recovery can be ours.
FATE = f"""
SELECT CASE WHEN {_UP_SINCE} > $2 AND $1 >= (
    SELECT split_part(next_xid, ':', 1)::bigint << 32 | split_part(next_xid, ':', 2)::bigint
    FROM pg_control_checkpoint()
) THEN 'aborted' ELSE pg_xact_status($1::text::xid8) END
"""
JUST_RESTARTED = f"""
SELECT {_NOW} - {_UP_SINCE} < $1
    AND EXISTS (SELECT FROM litequeue_jobs WHERE holder IS NOT NULL AND started_at < {_UP_SINCE})
"""


def begin_write(access: Access, durable: bool) -> str:
    script = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_PLANNER} {LIMIT_LOCK_WAITS};"
    script += f"{SYNC_COMMIT};" if durable else "SET LOCAL synchronous_commit = off;"
    if access is Access.APPEND:
        return f"{script} SELECT {_NOW}, pg_current_xact_id()"
    return (
        f"{script} SET LOCAL idle_in_transaction_session_timeout = {int(FROZEN * 1000)};"
        f"SELECT pg_advisory_xact_lock{'_shared' if access is Access.SHARED else ''}({_LOCK});"
        # From here on, others wait while we do.
        f"SET LOCAL lock_timeout = 50; SELECT {_NOW}, NULL"
    )
