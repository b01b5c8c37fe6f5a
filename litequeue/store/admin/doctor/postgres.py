"""The doctor's checks of a PostgreSQL server."""

from litequeue.store.admin.doctor.findings import Finding, judge, judge_format
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema import format

_SERVER = """
SELECT current_setting('server_version'),
    current_setting('autovacuum'), current_setting('max_connections')::int,
    pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool,
    (SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL),
    (SELECT coalesce(extract(epoch FROM max(now() - xact_start)), 0)::int
        FROM pg_stat_activity WHERE datname = current_database())
"""
_DURABILITY = """
SELECT current_setting('fsync'), current_setting('full_page_writes'),
    current_setting('synchronous_commit'),
    (SELECT string_agg(relname, ', ' ORDER BY relname) FROM pg_class
        WHERE relkind = 'r' AND relpersistence = 'u' AND starts_with(relname, 'litequeue_')
            AND pg_table_is_visible(oid))
"""
_TABLES = "SELECT relname FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)"
_LONG_TRANSACTION = 600


def examine(tx: Transaction) -> list[Finding]:
    present = tx.cursor.execute(_TABLES).fetchall()
    tx.cursor.execute(_SERVER)
    [(version, autovacuum, most, read_only, connected, oldest)] = tx.cursor.fetchall()
    return [
        judge_format(format.find(tx), [name for (name,) in present]),
        judge(
            "Server",
            f"PostgreSQL {version}{', read-only' if read_only else ''}.",
            problem=read_only and "Connect to the primary, as a role that may write.",
        ),
        _durability(tx),
        judge(
            "Autovacuum",
            f"autovacuum is {autovacuum}.",
            warning=autovacuum != "on" and "Turn it on, or old rows pile up and slow every claim.",
        ),
        judge(
            "Connections",
            f"{connected} of {most} are in use.",
            warning=connected > 0.9 * most and "Raise max_connections, or run fewer processes.",
        ),
        judge(
            "Transactions",
            f"The oldest that this role can see has been open for {oldest:,} s.",
            warning=oldest > _LONG_TRANSACTION
            and "It keeps old rows from being vacuumed. Find it in pg_stat_activity, and end it.",
        ),
    ]


def _durability(tx: Transaction) -> Finding:
    [(fsync, full_pages, commit, unlogged)] = tx.cursor.execute(_DURABILITY).fetchall()
    message = f"fsync is {fsync}, full_page_writes {full_pages}, and synchronous_commit {commit}."
    if commit == "off":
        message += ' With durability="full", our commits wait for the disk all the same.'
    if unlogged:
        advice = "A crash of the server empties an unlogged table. Run ALTER TABLE … SET LOGGED."
        return Finding("Durability", "problem", f"Not logged: {unlogged}.", advice)
    if fsync != "on":
        advice = (
            "A power cut can lose accepted jobs and corrupt the database, whatever the queue's "
            "durability. Set fsync = on."
        )
        return Finding("Durability", "warning", message, advice)
    return judge(
        "Durability",
        message,
        warning=full_pages != "on"
        and "Set full_page_writes = on, unless the file system never tears a page, as with ZFS. "
        "Otherwise a power cut can corrupt the database.",
    )
