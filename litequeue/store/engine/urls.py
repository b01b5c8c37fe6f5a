"""Reads a database's URL."""

import os
import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.text import holds_password

Location = str | os.PathLike[str] | URL

# The rest of such a password would be taken for the host or the database, and then be shown.
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*@[^=]*@")


def parse(target: object) -> URL:
    """Refuses all but SQLite's and PostgreSQL's."""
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


def is_secret(parameter: str) -> bool:
    return any(word in parameter.lower() for word in ("pass", "pwd", "secret", "scram"))


def _misplaces_password(url: URL) -> bool:
    """Whether some of it is in a part that our messages and the server's would show."""
    shown = [url.username, url.host, url.database]
    shown += [str(value) for name, value in url.query.items() if not is_secret(name)]
    # In host:5432/name?password=a@b, all up to the @ is taken for a user and a password.
    cut_at_its_at = re.search(r"[?&]password=", str(url.password))
    return bool(cut_at_its_at) or "@" in (url.host or "") or holds_password(str(shown))
