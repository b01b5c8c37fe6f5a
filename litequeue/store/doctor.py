"""Examines a database, even one that cannot be opened as a queue, and changes nothing."""

import os
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from litequeue.store import doctor_sqlite, schema
from litequeue.store.doctor_findings import Finding, judge
from litequeue.store.opening import open_database
from litequeue.store.transaction import Transaction

_SERVER = """
SELECT current_setting('server_version'), current_setting('fsync'),
    current_setting('autovacuum'), current_setting('max_connections')::int,
    pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool,
    (SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL),
    (SELECT coalesce(extract(epoch FROM max(now() - xact_start)), 0)::int
        FROM pg_stat_activity WHERE datname = current_database())
"""
_LONG_TRANSACTION = 600


def examine(target: str) -> list[Finding]:
    """Raises for what is missing, out of reach, or no database of ours."""
    if (path := _file_of(target)) and path.is_file():
        return doctor_sqlite.examine(path)
    # This refuses all but a server, in the words that every other command uses.
    with closing(open_database(target, durable=True, create=False)) as db:
        return db.read(_examine_server)


def _file_of(target: str) -> Path | None:
    with suppress(ArgumentError, ValueError):
        if "://" in target:
            url = make_url(target)
            if url.get_backend_name() != "sqlite" or url.host:
                return None
            target = url.database or ""
        return Path(os.path.realpath(os.path.expanduser(target)))
    return None


def _examine_server(tx: Transaction) -> list[Finding]:
    tx.cursor.execute(_SERVER)
    [(version, fsync, autovacuum, most, read_only, connected, oldest)] = tx.cursor.fetchall()
    return [
        Finding("Format", "ok", f"Format {schema.FORMAT}."),
        judge(
            "Server",
            f"PostgreSQL {version}{', read-only' if read_only else ''}.",
            problem=read_only and "Connect to the primary, as a role that may write.",
        ),
        judge(
            "Durability",
            f"fsync is {fsync}.",
            warning=fsync != "on" and "Set fsync = on, or a power cut can corrupt the database.",
        ),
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
