"""Where the project's queue lives, by its settings."""

import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from litequeue.api.lite_queue import LiteQueue
from litequeue.model.errors import LiteQueueError
from litequeue.store import opening
from litequeue.store.opening import Location

# The `OPTIONS` of a PostgreSQL database that are Django's or psycopg's, and not libpq's.
_NOT_LIBPQS = {"assume_role", "isolation_level", "pool", "server_side_binding", "client_encoding"}


def arguments() -> dict[str, Any]:
    """`settings.LITEQUEUE`, checked as far as its keys go."""
    given = getattr(settings, "LITEQUEUE", {})
    known = inspect.signature(LiteQueue).parameters
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(
            'settings.LITEQUEUE must be a dict, such as {"database": "jobs.db"}, and not a '
            f"{type(given).__name__}."
        )
    for key in given.keys() - known.keys():
        raise ImproperlyConfigured(
            f"settings.LITEQUEUE has the key {key!r}. It takes the arguments of LiteQueue: "
            f"{', '.join(known)}."
        )
    return dict(given)


def alias_of(database: object) -> str | None:
    """The name in `DATABASES` of the queue's database, if it is one of Django's."""
    if database is None:
        return str(DEFAULT_DB_ALIAS)
    for alias in connections:
        with suppress(ImproperlyConfigured, LiteQueueError):
            if opening.is_same(database, of_alias(alias)):
                return str(alias)
    return None


def of_alias(alias: str) -> Location:
    connection = connections[alias]
    given = connection.settings_dict
    if connection.vendor == "postgresql":
        return _postgres_url(given)
    if connection.vendor == "sqlite" and not connection.is_in_memory_db():
        return os.fsdecode(given["NAME"])
    raise ImproperlyConfigured(
        f"The queue cannot live in DATABASES[{alias!r}], which is neither an SQLite file nor "
        'PostgreSQL. Give it a place of its own: LITEQUEUE = {"database": BASE_DIR / "jobs.db"}.'
    )


def _postgres_url(given: Mapping[str, Any]) -> Location:
    parameters = {
        name: str(value)
        for name, value in given["OPTIONS"].items()
        if name not in _NOT_LIBPQS and isinstance(value, str | int | os.PathLike)
    }
    if role := given["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".strip()
    names = {"dbname": "NAME", "user": "USER", "password": "PASSWORD", "host": "HOST"}
    for parameter, key in (names | {"port": "PORT"}).items():
        if given[key]:
            parameters[parameter] = str(given[key])
    return opening.postgres_url(parameters)
