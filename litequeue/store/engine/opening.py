"""Picks the dialect for a path or URL."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.model.text import holds_password
from litequeue.store.engine.database import Database
from litequeue.store.engine.sqlite.dialect import SQLite
from litequeue.store.schema import format
from litequeue.system import forks
from litequeue.system.files import is_network_share

if TYPE_CHECKING:
    from sqlalchemy import URL

# The names by which SQLite means a database in memory, or a temporary one.
_IN_MEMORY = re.compile(
    r"|(:memory:|file:)(\?.*)?|file::memory:.*|file:[^?]*\?(.*&)?(mode=memory|vfs=memdb)([&#].*)?"
)
# A URL that has lost a slash or its scheme, and libpq's `key=value` form.
_NOT_QUITE_A_URL = re.compile(
    r"postgres(ql)?(\+\w+)?:|(//)?[\w.-]{2,}:[^/]+@[\w.:-]*/|(\w+=\S*\s+)*(host|dbname)="
)


def open_database(target: object, *, durable: bool, create: bool) -> Database:
    """With `create`, makes whatever is missing, and migrates. Without it, changes nothing."""
    db = open_any_format(target, durable=durable, create=create)
    try:
        if create and db.format in format.EARLIER_TABLES:
            with forks.importing:  # Only now, as it loads SQLAlchemy.
                from litequeue.store.schema import migrations
            migrations.upgrade(db)
        format.check(db.format, db.location)
    except BaseException:
        db.close()
        raise
    return db


def open_any_format(target: object, *, durable: bool = True, create: bool = False) -> Database:
    """Never migrates, and refuses no format. With `create`, makes a queue if there is none."""
    if isinstance(place := locate(target), Path):
        return SQLite(place, durable=durable, create=create)
    return _postgres(place, durable, create)


def locate(target: object) -> "Path | URL":
    """The real path of an SQLite file, or the URL of a PostgreSQL database."""
    if isinstance(target, os.PathLike) or (isinstance(target, str) and "://" not in target):
        return _file(os.fsdecode(target))
    with forks.importing:  # Only now, as it loads SQLAlchemy.
        from litequeue.store.engine import urls
    url = urls.parse(target)
    if url.get_backend_name() != "sqlite":
        return url
    if url.query.get("mode") == "memory" or url.query.get("vfs") == "memdb":
        raise _in_memory()
    if url.host or url.query.get("uri"):
        raise InvalidValue("database must name a plain file, as in sqlite:///jobs.db.")
    return _file(url.database or "")


def _postgres(url: "URL", durable: bool, create: bool) -> Database:
    try:
        with forks.importing:
            from litequeue.store.engine.postgres.dialect import Postgres
    except ImportError as error:
        raise UnusableDatabase(
            f"A postgresql:// URL needs psycopg 3 ({error}). Install the postgres extra: in "
            "litequeue's source folder, run pip install '.[postgres]'."
        ) from error
    return Postgres(url, durable=durable, create=create)


def _in_memory() -> InvalidValue:
    return InvalidValue(
        "database cannot be in memory, because jobs must outlive the process. In a test, use "
        "a temporary file, such as tmp_path / 'jobs.db'."
    )


def _file(name: str) -> Path:
    if _IN_MEMORY.fullmatch(name):
        raise _in_memory()
    # Or a password would become the name of a folder, and be in every message about the file.
    if _NOT_QUITE_A_URL.match(name) or holds_password(name):
        raise InvalidValue(
            "database looks like PostgreSQL's, but is no URL. Write it as "
            "postgresql://user:password@host/name."
        )
    if "\0" in name:
        raise InvalidValue("database has a NUL character, which no path can have.")
    # The real path, so that processes which reach the file through links share their locks.
    # A drive letter may stand for a share too, which only its real path shows.
    if is_network_share(name) or is_network_share(
        name := os.path.realpath(os.path.expanduser(name))
    ):
        raise InvalidValue(
            f"database is on a network share ({name}), where SQLite's WAL can be corrupted. Use "
            "a local disk, or PostgreSQL."
        )
    return Path(name)
