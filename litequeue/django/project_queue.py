"""`lq`, the project's queue. It opens at its first use, so importing it needs no database."""

import importlib
import sys
import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, Self, TypeVar

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from litequeue.api.lite_queue import LiteQueue
from litequeue.api.shared_state import SharedState
from litequeue.django import attempts, location, process_kind, testing
from litequeue.django.child import ChildSetUp
from litequeue.model.errors import LiteQueueError
from litequeue.store.engine.database import Database
from litequeue.store.opening import Location, locate, open_database
from litequeue.system.forks import on_fork
from litequeue.worker.child import set_up_makers
from litequeue.worker.registry import Registry
from litequeue.worker.worker import PoolSizes, Worker

T = TypeVar("T")


class ProjectState(SharedState):
    """Bound as the settings say, or to a test's own database, unless `lq.open` names another."""

    def __init__(
        self,
        registry: Registry,
        database: Location | None,
        durable: bool,
        stop: Callable[[], object],
    ) -> None:
        super().__init__(registry)
        self._database, self._durable, self._stop_worker = database, durable, stop
        #: Which of Django's databases holds the real queue, if any does.
        self.alias = location.alias_of(database)
        self.real: Database | None = None
        self._for_test: testing.TestDatabase | None = None
        self._lock = threading.RLock()
        on_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    @property
    def place(self) -> Location:
        """The path, or the URL with its password."""
        if process_kind.is_testing():
            return self.db.location
        return location.of_alias(self.alias or "") if self._database is None else self._database

    @property
    def is_bound_by_hand(self) -> bool:
        own = (None, self.real, self._for_test and self._for_test.db)
        return self.open_db not in own

    @property
    def db(self) -> Database:
        db = self.open_db
        if db is not None and db is self.real and not process_kind.is_testing():
            return db
        with self._lock:
            if not self.is_bound_by_hand:
                self._bind()
            return super().db

    def _bind(self) -> None:
        in_test = process_kind.is_testing()
        if (test := self._for_test) and not (in_test and test.is_current and self.open_db):
            self.open_db = self._for_test = None
            self._stop_worker()
            test.discard()
        if in_test:
            if self._for_test is None:
                self._stop_worker()
                self._for_test = testing.TestDatabase(self.alias)
            self.open_db = self._for_test.db
            self.registry.database = self.open_db.location, False
        elif self.open_db is None:
            place = locate(self.place)
            self.registry.database = place, self._durable
            self.adopt(open_database(place, durable=self._durable, create=True))

    def adopt(self, db: Database) -> None:
        """Binds the real queue's database."""
        db.open_transaction = None if self.alias is None else self._open_transaction
        self.open_db = self.real = db

    async def off_the_loop(self, write: Callable[[], T]) -> T:
        return await sync_to_async(write)()  # Where the ORM's async calls go too.

    def _open_transaction(self) -> object:
        connection = connections[self.alias or ""]
        return connection if connection.in_atomic_block else None


class ProjectQueue(LiteQueue):
    _shared: ProjectState

    def __init__(self, database: Location | None = None, **arguments: Any) -> None:
        self._database = database
        self._is_durable = arguments.get("durability", "full") == "full"
        super().__init__(**arguments)
        self.around(attempts.with_fresh_connections)
        self.around(attempts.with_own_sync_thread)

    def _make_shared(self, registry: Registry) -> SharedState:
        def stop() -> None:
            self.stop(interrupt=True, timeout=0)

        return ProjectState(registry, self._database, self._is_durable, stop)

    def open(self, database: Location) -> Self:
        if not self._shared.is_bound_by_hand:
            self.close()
        return super().open(database)

    def run_due(self, *, raise_errors: bool = True) -> int:
        if uses_django_tasks():
            _discovery().import_missing()
        return super().run_due(raise_errors=raise_errors)

    def _start(self, sizes: PoolSizes, queues: Collection[str] | None) -> Worker:
        self._shared.db  # noqa: B018  # First, as in a new test it stops the last one's worker.
        if self._started or not uses_django_tasks():
            return super()._start(sizes, queues)
        if apps.ready:  # So that `--burst` has them. Any earlier, a model could not be imported.
            _discovery().import_missing()
        worker = super()._start(sizes, queues)
        _discovery().keep_importing(lambda: worker.started)
        return worker

    if not TYPE_CHECKING:  # It keeps the signature that it inherits.

        def start(self, *args, **kwargs):
            """Does nothing in a process that only loads the project, and must not run its jobs."""
            if not (
                (process_kind.is_testing() and not apps.ready)
                or process_kind.is_reloader()
                or process_kind.is_our_command()
                or process_kind.is_djangos_chore()
            ):
                super().start(*args, **kwargs)


def uses_django_tasks() -> bool:
    named = [each.get("BACKEND") for each in getattr(settings, "TASKS", {}).values()]
    return "litequeue.django.Backend" in named or "litequeue.django.tasks.backend" in sys.modules


def _discovery() -> Any:
    return importlib.import_module("litequeue.django.tasks.discovery")


def _child_set_up(db: Database) -> ChildSetUp:
    names = {alias: connections.settings[alias]["NAME"] for alias in connections}
    return ChildSetUp(names, db is state.real)


def _make() -> ProjectQueue:
    try:
        return ProjectQueue(**location.arguments())
    except LiteQueueError as error:
        raise ImproperlyConfigured(f"In settings.LITEQUEUE, {error}") from error


_queue = _make()
state = _queue._shared
lq: LiteQueue = _queue
set_up_makers.append(_child_set_up)
