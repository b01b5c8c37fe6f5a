"""What the project and its command line say: where the queue lives, and what this process is."""

import inspect
import os
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import get_commands
from django.db import DEFAULT_DB_ALIAS, connections

from litequeue.api.lite_queue import LiteQueue
from litequeue.model.errors import LiteQueueError
from litequeue.store import opening
from litequeue.store.engine.borrowed import has_begun
from litequeue.store.engine.database import Database
from litequeue.store.opening import Location
from litequeue.worker.reporting.log import log

if TYPE_CHECKING:
    from litequeue.store.opening import URL

# Where the project's queue lives, by its settings.

# The `OPTIONS` of a PostgreSQL database that are Django's or psycopg's, and not libpq's.
_NOT_LIBPQS = {"assume_role", "isolation_level", "pool", "server_side_binding", "client_encoding"}


def queue_arguments() -> dict[str, Any]:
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
    """The name in `DATABASES` of the queue's database, as far as the settings show.

    A server can have many addresses, so failing all else, a database of the same name will do.
    What an enqueue joins does not rest on that guess: see `OpenTransactions`.
    """
    if database is None:
        return str(DEFAULT_DB_ALIAS)
    for matches in (opening.is_same, opening.is_namesake):
        for alias in connections:
            with suppress(ImproperlyConfigured, LiteQueueError):
                if matches(database, _in_settings(alias)):
                    return str(alias)
    return None


class OpenTransactions:
    """Finds the connection of Django's that an enqueue in this thread must join, if any."""

    def __init__(self, db: Database, alias: str | None, *, is_named: bool) -> None:
        """`is_named` if `LITEQUEUE` names the database, perhaps by another route than Django's."""
        self._db, self._alias = db, alias
        self._aliases = [] if alias is None else [alias]
        # Those known to lead to the queue. Any other is asked each time: a failover may change it.
        self._proven = set(self._aliases)
        if is_named and db.concurrent:
            for other in connections:
                with suppress(ImproperlyConfigured):  # Its driver may not be installed here.
                    if other != alias and connections[other].vendor == "postgresql":
                        self._aliases.append(other)
            self._proven.clear()

    def find(self) -> object:
        for alias in self._aliases:
            connection = connections[alias]
            # Until Django has connected, `autocommit` is False whatever the settings say.
            is_manual = connection.connection is not None and not connection.autocommit
            if (connection.in_atomic_block or is_manual) and self._is_ours(alias, connection):
                return connection
        return None

    def _is_ours(self, alias: str, connection: Any) -> bool:
        if alias in self._proven:
            return True
        answer = self._db.is_reached_by(connection) if has_begun(connection) else None
        if answer is None:  # Its transaction has failed, or our question would begin one.
            with closing(connection.copy()) as spare:
                answer = self._db.is_reached_by(spare)
        if answer:
            self._proven.add(alias)
        return alias == self._alias if answer is None else answer


def location_of(alias: str) -> Location:
    """Where Django connects. Its back end may add to the settings, as a password from a vault."""
    connection = connections[alias]
    if connection.vendor != "postgresql":
        return _in_settings(alias)
    url = _postgres_url(connection.settings_dict, connection.get_connection_params())
    if url.password is None:
        return url
    password: Any = _CurrentPassword(alias, url.username, url.password)
    return url.set(password=password)


class _CurrentPassword:
    """Asks Django's back end for each new connection, as a password may last only minutes.

    A URL takes any object as its password, and calls `str` on it.
    """

    def __init__(self, alias: str, user: str | None, password: str) -> None:
        self._alias, self._user, self._last = alias, user, password

    def __str__(self) -> str:
        try:
            given = connections[self._alias].get_connection_params()
        except Exception:
            log.exception("DATABASES[%r] gave no password, so its last one is tried.", self._alias)
        else:
            if given.get("user") == self._user:
                self._last = str(given.get("password", self._last))
        return self._last


def _in_settings(alias: str) -> Location:
    """It runs none of the project's code, so it can be called while the apps load."""
    connection = connections[alias]
    given = connection.settings_dict
    if connection.vendor == "postgresql":
        names = {"dbname": "NAME", "user": "USER", "host": "HOST", "port": "PORT"}
        named = {parameter: given[key] for parameter, key in names.items() if given[key]}
        return _postgres_url(given, given["OPTIONS"] | named)
    if connection.vendor == "sqlite" and not connection.is_in_memory_db():
        return os.fsdecode(given["NAME"])
    raise ImproperlyConfigured(
        f"The queue cannot live in DATABASES[{alias!r}], which is neither an SQLite file nor "
        'PostgreSQL. Give it a place of its own: LITEQUEUE = {"database": BASE_DIR / "jobs.db"}.'
    )


def _postgres_url(given: Mapping[str, Any], for_driver: Mapping[str, Any]) -> "URL":
    parameters = {
        name: str(value)
        for name, value in for_driver.items()
        if name not in _NOT_LIBPQS and isinstance(value, str | int | os.PathLike)
    }
    if role := given["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        options = parameters.get("options", os.getenv("PGOPTIONS", ""))  # Ours would hide those.
        parameters["options"] = f"{options} -c role={escaped}".strip()
    return opening.postgres_url(parameters)


# What kind of Django process this is. Some must not run jobs, or touch the real queue.

_PROGRAMS = ("manage", "django-admin", "django")


def _command() -> str:
    """The management command that this process was started with, if any."""
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.name == "__main__.py" else program.stem
    return sys.argv[1] if name in _PROGRAMS and len(sys.argv) > 1 else ""


# Django sets its test environment up only after it has imported the apps.
_STARTED_FOR_TESTS = _command() in ("test", "testserver") or "pytest_django.plugin" in sys.modules


def is_testing() -> bool:
    utilities = sys.modules.get("django.test.utils")
    return _STARTED_FOR_TESTS or hasattr(getattr(utilities, "_TestState", None), "saved_data")


def is_reloader() -> bool:
    """Whether this is the parent under `runserver`, which keeps the code that it began with."""
    serves = "--noreload" in sys.argv or "true" in map(os.getenv, ["RUN_MAIN", "WERKZEUG_RUN_MAIN"])
    return "runserver" in " ".join(sys.argv[1:2]) and not serves


def is_djangos_chore() -> bool:
    """Whether this is a command of Django's own, such as `migrate`, which jobs must not run beside.

    In `shell` that holds only while the apps load, so that a person can still start a worker there.
    """
    command = _command()
    if command in ("", "runserver") or is_testing() or not apps.apps_ready:
        return False
    if command == "shell":
        return not apps.ready
    return str(get_commands().get(command)).startswith("django.")


def is_our_command() -> bool:
    return sys.argv[1:2] == ["litequeue"]
