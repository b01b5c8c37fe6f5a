"""What happens when Django starts. None of it touches a database."""

from typing import Any

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from litequeue.django import project, testing
from litequeue.django.project_queue import state
from litequeue.model.errors import LiteQueueError


class LiteQueueConfig(AppConfig):
    name = "litequeue.django"
    label = "litequeue"
    verbose_name = "Job queue"

    def ready(self) -> None:
        if state.alias is not None and connections[state.alias].vendor == "sqlite":
            # A transaction that begins with a read fails at once if a worker commits before its
            # first write.
            options = connections.settings[state.alias]["OPTIONS"]
            options.setdefault("transaction_mode", "IMMEDIATE")
            _end_reads_at_once(connections[state.alias])  # Another app may have opened it.
            connection_created.connect(_end_reads_at_once)
            connection_created.connect(_open_before_any_transaction)
        post_migrate.connect(_create_tables)
        if project.is_testing():
            testing.count_tests()
        autodiscover_modules("tasks")


def _end_reads_at_once(connection: Any, **signal: object) -> None:
    """Has `QuerySet.iterator()` fetch all its rows first, where it would keep its read open.

    SQLite refuses a write from a connection whose open read is older than another's commit. So
    after any enqueue, or any commit of a worker's, a `save()` in the loop would fail.
    """
    if connection.alias == state.alias:
        connection.features.can_use_chunked_reads = False


def _open_before_any_transaction(connection: Any, **signal: object) -> None:
    """On SQLite, making our tables inside an `atomic` block would wait for that very block."""
    if connection.alias == state.alias and not project.is_testing():
        try:
            state.db  # noqa: B018
        except (LiteQueueError, ImproperlyConfigured):
            # Django may work all the same, and must not wait like this for each new connection.
            # The first enqueue tries again, and raises the cause.
            connection_created.disconnect(_open_before_any_transaction)


def _create_tables(using: str, **signal: object) -> None:
    """`migrate` is run by the role that may create tables, which a web process may not be."""
    if using == state.alias and not project.is_testing():
        state.db  # noqa: B018
