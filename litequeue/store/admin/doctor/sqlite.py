"""The doctor's checks of an SQLite file and its disk.

Only SQLite opens the file: closing a descriptor of our own would drop this process's locks on it.
"""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from litequeue.model.errors import DatabaseUnavailable, UnusableDatabase
from litequeue.model.text import file_size
from litequeue.store.admin.doctor.findings import Finding, judge, judge_format
from litequeue.store.engine import database
from litequeue.store.engine.sqlite.wal import WAL_LIMIT
from litequeue.store.engine.sqlite.worker_folder import WorkerFolder
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema import format, tables
from litequeue.system import disks, files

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


def examine(path: Path) -> list[Finding]:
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
    if (kind := disks.file_system(path)) is None:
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
    if (found := disks.sync_service(path)) is None:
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
