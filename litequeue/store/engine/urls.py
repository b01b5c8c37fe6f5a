"""Reads a database's URL."""

import os
import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from litequeue.model import checks
from litequeue.model.errors import InvalidValue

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
    return url
