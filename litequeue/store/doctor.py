"""Examines a database, even one that cannot be opened as a queue, and changes nothing."""

import os
import re
import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from litequeue.model.errors import DatabaseUnavailable, UnusableDatabase
from litequeue.model.text import file_size
from litequeue.store.engine import database
from litequeue.store.engine.sqlite.wal import WAL_LIMIT
from litequeue.store.engine.sqlite.worker_lock import WorkerFolder
from litequeue.store.engine.transaction import Transaction
from litequeue.store.opening import locate, open_any_format
from litequeue.store.schema import format, tables
from litequeue.system import files


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check. Unless it is "ok", `advice` says what to do."""

    check: str
    level: Literal["ok", "warning", "problem"]
    message: str
    advice: str | None = None


def judge(
    check: str,
    message: str,
    *,
    problem: str | Literal[False] = False,
    warning: str | Literal[False] = False,
) -> Finding:
    """A finding at the worst level for which there is advice."""
    level: Literal["ok", "warning", "problem"]
    level = "problem" if problem else "warning" if warning else "ok"
    return Finding(check, level, message, problem or warning or None)


def judge_format(found: int, present: Collection[str]) -> Finding:
    """`present` has the names of the database's tables."""
    if found > format.FORMAT:
        message = f"Format {found}, and this release reads format {format.FORMAT}."
        return Finding("Format", "problem", message, "A newer litequeue wrote it. Upgrade.")
    wanted = format.EARLIER_TABLES.get(found, tables.metadata.tables)
    missing = ", ".join(sorted(name for name in wanted if name not in present))
    if missing or found == format.UNKNOWN:
        message = f"It lacks {'a valid format number' if found == format.UNKNOWN else missing}."
        advice = "Another program has changed litequeue's tables. Restore a backup."
        return Finding("Format", "problem", message, advice)
    return judge(
        "Format",
        f"Format {found}.",
        warning=found < format.FORMAT
        and "An earlier release wrote it. Stop its workers, and run `litequeue upgrade`.",
    )


def examine(target: str) -> list[Finding]:
    """Raises for what is missing, out of reach, or no database of ours."""
    if isinstance(place := locate(target), Path) and place.is_file():
        return _examine_sqlite(place)
    # This refuses all but a server, in the words that every other command uses.
    with closing(open_any_format(place)) as db:
        return db.read(_examine_postgres)


# An SQLite file and its disk.
#
# Only SQLite opens the file: closing a descriptor of our own would drop this process's locks on it.

_NETWORK = re.compile(
    r"nfs4?|cifs|smb3|smbfs|afpfs|webdav|9p|afs|ceph|lustre|gpfs|davfs|vboxsf"
    r"|(fuse\.)?(sshfs|glusterfs|rclone|s3fs|gcsfuse|juicefs|ceph-fuse)"
)
_LARGE_WAL = 8 * WAL_LIMIT
_LITTLE_SPACE, _NO_SPACE = 500 * 10**6, 2 * WAL_LIMIT
_RESTORE = (
    "Stop the workers, and keep a copy of the file and its -wal. Restore a backup, or save what "
    "is left with: sqlite3 DB .recover | sqlite3 new.db"
)


def _examine_sqlite(path: Path) -> list[Finding]:
    wal = Path(f"{path}-wal")
    try:
        WorkerFolder(path).raise_any_error()
    except UnusableDatabase as error:
        # To open the file now could make a new -wal beside one that another process still has.
        contents = [Finding("Workers", "problem", str(error), "Then examine the file again.")]
    else:
        contents = _contents(path, wal)
    return [
        *contents,
        _wal_size(wal),
        _free_space(path),
        _permissions(path, wal),
        _file_system(path),
        _syncing(path),
        _library(sqlite3.sqlite_version_info),
    ]


def _contents(path: Path, wal: Path) -> list[Finding]:
    # A writable connection would fold a WAL into the file, and a read-only one would leave one.
    address = f"{files.as_uri(path)}?mode={'ro' if wal.exists() else 'rw'}"
    try:
        with closing(
            sqlite3.connect(address, uri=True, timeout=database.CALL_TIMEOUT)
        ) as connection:
            present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if tables.meta.name not in present:
                raise format.not_ours(str(path))
            integrity = _integrity(connection)
            found = format.find(Transaction(connection.cursor(), "qmark", 0, {}))
            return [integrity, judge_format(found, present), _journal(connection)]
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise UnusableDatabase(
                f"{path} is not an SQLite database, or its header is destroyed. Check the path, "
                "or restore a backup."
            ) from error
        if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            raise DatabaseUnavailable(
                f"Cannot read {path}: {error}. Check its permissions and its disk, and that no "
                "program keeps it locked."
            ) from error
        return [_damaged(str(error))]
    except UnicodeDecodeError:  # SQLite's message quoted a damaged part of the schema.
        return [_damaged("its schema is unreadable")]


def _damaged(how: str) -> Finding:
    return Finding("Integrity", "problem", f"The file is damaged: {how}.", _RESTORE)


def _integrity(connection: sqlite3.Connection) -> Finding:
    [(report,), *_] = connection.execute("PRAGMA integrity_check(1)").fetchall()
    if report != "ok":
        return _damaged(report.splitlines()[-1])
    return Finding("Integrity", "ok", "Every table and index is sound.")


def _journal(connection: sqlite3.Connection) -> Finding:
    [(mode,)] = connection.execute("PRAGMA journal_mode").fetchall()
    return judge(
        "Journal mode",
        f"{mode.upper()}.",
        warning=mode != "wal"
        and "Readers and writers block each other. Restart the application, which switches it to "
        "WAL, and remove any other program's PRAGMA journal_mode.",
    )


def _wal_size(wal: Path) -> Finding:
    try:
        size = wal.stat().st_size
    except FileNotFoundError:
        size = 0
    return judge(
        "WAL size",
        f"{file_size(size)}.",
        warning=size > _LARGE_WAL
        and "A long read, such as an open SQL shell, keeps it from shrinking. End that, and later "
        "writes cut it back. Never delete the -wal file: it holds committed jobs.",
    )


def _free_space(path: Path) -> Finding:
    free = shutil.disk_usage(path.parent).free
    advice = "Free some space. On a full disk no job can be enqueued, finished or even deleted."
    return judge(
        "Free space",
        f"{file_size(free)}. The database takes {file_size(path.stat().st_size)}.",
        problem=free < _NO_SPACE and advice,
        warning=free < _LITTLE_SPACE and advice,
    )


def _permissions(path: Path, wal: Path) -> Finding:
    needed = (path.parent, path, wal, Path(f"{path}-shm"), Path(f"{path}-workers"))
    denied = [str(each) for each in needed if each.exists() and not os.access(each, os.W_OK)]
    if denied:
        advice = "Workers and producers must. Run them as the owner, or change the permissions."
        message = f"This user cannot write to {', '.join(denied)}."
        return Finding("Permissions", "warning", message, advice)
    return Finding("Permissions", "ok", "This user can write to the file and its folder.")


def _file_system(path: Path) -> Finding:
    if (kind := files.file_system(path)) is None:
        advice = "Check that the file is on a local disk, and not on a network share."
        return Finding("File system", "warning", "This system does not say which it is.", advice)
    if _NETWORK.fullmatch(kind):
        advice = "WAL mode can corrupt a file there. Move it to a local disk, or use PostgreSQL."
        return Finding("File system", "problem", f"{kind}, a network file system.", advice)
    return judge(
        "File system",
        f"{kind}.",
        warning=kind in ("tmpfs", "ramfs")
        and "It is in memory, so a reboot loses every job. Move the file to a disk.",
    )


def _syncing(path: Path) -> Finding:
    if (found := files.sync_service(path)) is None:
        return Finding("Syncing", "ok", "No known service seems to sync its folder.")
    return Finding(
        "Syncing",
        "warning",
        f"{found[0]} seems to sync {found[1]}.",
        "It copies the file without its -wal, and may replace it while it is open, which loses "
        "jobs. Move the database out of that folder, and sync backups instead.",
    )


def _library(version: tuple[int, ...]) -> Finding:
    name = ".".join(map(str, version))
    if version < (3, 35):
        advice = "litequeue needs 3.35. Use a Python with a newer SQLite."
        return Finding("SQLite", "problem", f"{name} is too old.", advice)
    backported = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    if version >= (3, 51, 3) or backported:
        return Finding("SQLite", "ok", f"{name}.")
    return Finding(
        "SQLite",
        "warning",
        f"{name} has the rare WAL-reset bug, which can corrupt a file.",
        "litequeue's own connections avoid it. If any others write to this file, the "
        "application's included, upgrade to SQLite 3.51.3.",
    )


# A PostgreSQL server.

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


def _examine_postgres(tx: Transaction) -> list[Finding]:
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
