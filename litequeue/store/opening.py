"""Finds the database that a path or URL names, and opens it with the right dialect.

Opening an existing SQLite file by its path loads no SQLAlchemy, so all that needs that library is
imported late.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Union
from urllib.parse import unquote

from litequeue.model import checks
from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.model.text import holds_password
from litequeue.store.engine.database import Database
from litequeue.store.engine.sqlite.dialect import SQLite
from litequeue.store.schema import format
from litequeue.system.files import is_network_share
from litequeue.system.imports import late_import

if TYPE_CHECKING:
    from sqlalchemy import URL as URL

Location = Union[str, os.PathLike[str], "URL"]

# The names by which SQLite means a database in memory, or a temporary one.
_IN_MEMORY = re.compile(
    r"|(:memory:|file:)(\?.*)?|file::memory:.*|file:[^?]*\?(.*&)?(mode=memory|vfs=memdb)([&#].*)?"
)
# A URL that has lost a slash or its scheme, and libpq's `key=value` form.
_NOT_QUITE_A_URL = re.compile(
    r"postgres(ql)?(\+\w+)?:|(//)?[\w.-]{2,}:[^/]+@[\w.:-]*/|(\w+=\S*\s+)*(host|dbname)="
)
# The rest of such a password would be taken for the host or the database, and then be shown.
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*@[^=]*@")


def open_database(target: object, *, durable: bool, create: bool) -> Database:
    """With `create`, makes whatever is missing, and migrates. Without it, changes nothing."""
    db = open_any_format(target, durable=durable, create=create)
    try:
        if create and db.format in format.EARLIER_TABLES:
            with late_import():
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
        db: Database = SQLite(place, durable=durable, create=create)
    else:
        db = _postgres(place, durable)
    connect(db, create=create)
    return db


def connect(db: Database, *, create: bool) -> None:
    """Sets a new `Database` object's `format`. With `create`, makes the tables if it has none."""
    try:
        db.format = db.first_read(format.find)
        is_new = db.format == format.ABSENT
        if is_new and not create:
            raise format.not_ours(db.location)
        # One of a format that we do not know is about to be refused, and stays as it is.
        if create and format.ABSENT <= db.format <= format.FORMAT:
            db.prepare_for_writes(is_new)
        if is_new:
            with late_import():
                from litequeue.store.schema import migrations
            db.format = db.make_tables(migrations.create)
    except BaseException:
        db.close()
        raise


def _postgres(url: "URL", durable: bool) -> Database:
    try:
        with late_import():
            from litequeue.store.engine.postgres.dialect import Postgres
            from litequeue.store.schema.tables import metadata
    except ImportError as error:
        raise UnusableDatabase(
            f"A postgresql:// URL needs psycopg 3 ({error}). Install the postgres extra: in "
            "litequeue's source folder, run pip install '.[postgres]'."
        ) from error
    return Postgres(url, _without_secrets(url), metadata.tables, durable=durable)


# Paths and URLs.


def locate(target: object) -> "Path | URL":
    """The real path of an SQLite file, or the URL of a PostgreSQL database."""
    if isinstance(target, os.PathLike | str):
        if (name := os.fsdecode(target)).startswith("file:"):
            return _file(_path_in_uri(name))
        if isinstance(target, os.PathLike) or "://" not in name:
            return _file(name)
    url = parse_url(target)
    if url.get_backend_name() != "sqlite":
        return url
    if url.query.get("mode") == "memory" or url.query.get("vfs") == "memdb":
        raise _in_memory()
    if url.host or url.query.get("uri"):
        raise InvalidValue("database must name a plain file, as in sqlite:///jobs.db.")
    return _file(url.database or "")


def _path_in_uri(uri: str) -> str:
    """The file that SQLite opens for a name such as file:db.sqlite3?mode=rwc."""
    if _IN_MEMORY.fullmatch(uri):
        raise _in_memory()
    path, _, query = uri.removeprefix("file:").partition("#")[0].partition("?")
    path = re.sub(r"^//(localhost)?(?=/)", "", path)
    if path.startswith("//") or {"mode=ro", "immutable=1"} & {*query.split("&")}:
        raise InvalidValue(
            "database is a file: URI that is read-only, or names a host. Give the path of a local "
            "file that can be written."
        )
    return unquote(re.sub(r"^/(?=[A-Za-z]:)", "", path) if os.name == "nt" else path)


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


def _in_memory() -> InvalidValue:
    return InvalidValue(
        "database cannot be in memory, because jobs must outlive the process. In a test, use "
        "a temporary file, such as tmp_path / 'jobs.db'."
    )


def parse_url(target: object) -> "URL":
    """Refuses all but SQLite's and PostgreSQL's."""
    with late_import():
        from sqlalchemy import URL, make_url
        from sqlalchemy.exc import ArgumentError
    if not isinstance(target, str | URL):
        raise checks.wrong_type("database", "a path or a URL", target)
    if isinstance(target, str) and _AT_IN_PASSWORD.search(target):
        raise InvalidValue("database is a URL with an @ in its password. Write that as %40.")
    try:
        url = make_url(target)
    except (ArgumentError, ValueError):
        # Neither the text nor the cause is shown, as either may hold a password.
        raise InvalidValue("database is not a valid URL, such as sqlite:///jobs.db.") from None
    if url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise InvalidValue(
            f"database is a {url.get_backend_name()} URL, which litequeue does not support. "
            "Give a file's path, a sqlite:/// URL or a postgresql:// URL."
        )
    if url.get_backend_name() != "sqlite" and _misplaces_password(url):
        raise InvalidValue(
            "database is a URL whose password is out of place. Write it as "
            "postgresql://user:password@host/name?option=value&other=value, with %40 for an @ in "
            "the password."
        )
    return url


def _is_secret(parameter: str) -> bool:
    return any(word in parameter.lower() for word in ("pass", "pwd", "secret", "scram"))


def _misplaces_password(url: "URL") -> bool:
    """Whether some of it is in a part that our messages and the server's would show."""
    shown = [url.username, url.host, url.database]
    shown += [str(value) for name, value in url.query.items() if not _is_secret(name)]
    # In host:5432/name?password=a@b, all up to the @ is taken for a user and a password.
    cut_at_its_at = re.search(r"[?&]password=", str(url.password))
    return bool(cut_at_its_at) or "@" in (url.host or "") or holds_password(str(shown))


def _without_secrets(url: "URL") -> str:
    query = {name: value for name, value in url.query.items() if not _is_secret(name)}
    shown = url.create("postgresql", url.username, None, url.host, url.port, url.database, query)
    return shown.render_as_string().replace("%2F", "/")


# For a framework that names its databases in its own terms.


def postgres_url(parameters: Mapping[str, str]) -> "URL":
    """From libpq's parameters."""
    with late_import():
        from sqlalchemy import URL
    query = dict(parameters)
    host, port = query.get("host", ""), query.get("port", "")
    # A socket's folder, or several hosts, can only go in the query.
    plain = (
        host
        and not host.startswith(("/", "@"))
        and "," not in host
        and port.isdecimal() == bool(port)
    )
    return URL.create(
        "postgresql",
        query.pop("user", None),
        query.pop("password") if "password" in query and "user" in parameters else None,
        query.pop("host") if plain else None,
        int(query.pop("port")) if plain and port else None,
        query.pop("dbname", None),
        query,
    )


def is_same(one: object, other: object) -> bool:
    """Whether they are one file, or one database of one server, as far as their names show."""
    first, second = _identity(one), _identity(other)
    if isinstance(first, Path) and isinstance(second, Path):
        with suppress(OSError):  # Two real paths can differ in case, or in their mount.
            return first.samefile(second)
    return first == second


def is_namesake(one: object, other: object) -> bool:
    """Whether they are PostgreSQL databases of one name, at whatever addresses."""
    first, second = locate(one), locate(other)
    if isinstance(first, Path) or isinstance(second, Path):
        return False
    return first.database == second.database


def _identity(location: object) -> object:
    if isinstance(url := locate(location), Path):
        return url
    port = url.port or url.query.get("port") or 5432
    return url.host or url.query.get("host"), str(port), url.database


def as_text(location: Location) -> str:
    """With any password."""
    if isinstance(location, str | os.PathLike):
        return os.fspath(location)
    return location.render_as_string(hide_password=False)
