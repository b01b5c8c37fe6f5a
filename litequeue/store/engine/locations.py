"""Builds and compares the paths and URLs of databases, for a framework that has its own terms."""

import os
from collections.abc import Mapping

from sqlalchemy import URL

from litequeue.store.engine.opening import locate
from litequeue.store.engine.urls import Location


def postgres_url(parameters: Mapping[str, str]) -> URL:
    """From libpq's parameters."""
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
    return _identity(one) == _identity(other)


def _identity(location: object) -> object:
    if not isinstance(url := locate(location), URL):
        return url
    port = url.port or url.query.get("port") or 5432
    return url.host or url.query.get("host"), str(port), url.database


def as_text(location: Location) -> str:
    """With any password."""
    if isinstance(location, URL):
        return location.render_as_string(hide_password=False)
    return os.fspath(location)
