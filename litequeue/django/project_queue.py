"""`lq`, the project's queue. It opens at its first use, so importing it needs no database."""

import pickle
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils.module_loading import import_string

from litequeue.api.handles import SharedState
from litequeue.api.lite_queue import LiteQueue
from litequeue.django import attempts, project, testing
from litequeue.django.child import ChildSetUp
from litequeue.model.errors import LiteQueueError
from litequeue.model.values import JobInfo
from litequeue.store.engine.database import Database
from litequeue.store.opening import Location, locate, open_database
from litequeue.store.queries import stats
from litequeue.system.forks import on_fork
from litequeue.worker.child import set_up_makers
from litequeue.worker.registry import Registry
from litequeue.worker.reporting.log import log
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
        #: Which of Django's databases holds the real queue, if any seems to.
        self.alias = project.alias_of(database)
        self.real: Database | None = None
        #: Imports one of Django's tasks by its name. The back end sets it, as it is imported.
        self.import_task: Callable[[str], None] | None = None
        self._for_test: testing.TestDatabase | None = None
        self._lock = threading.RLock()
        on_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    @property
    def place(self) -> Location:
        """The path, or the URL with its password."""
        if project.is_testing():
            return self.db.location
        return project.location_of(self.alias or "") if self._database is None else self._database

    @property
    def is_bound_by_hand(self) -> bool:
        own = (None, self.real, self._for_test and self._for_test.db)
        return self.open_db not in own

    @property
    def db(self) -> Database:
        db = self.open_db
        if db is not None and db is self.real and not project.is_testing():
            return db
        with self._lock:
            if not self.is_bound_by_hand:
                self._bind()
            return super().db

    def _bind(self) -> None:
        in_test = project.is_testing()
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
        is_named = self._database is not None
        db.open_transaction = project.OpenTransactions(db, self.alias, is_named=is_named).find
        self.open_db = self.real = db

    async def off_the_loop(self, write: Callable[[], T]) -> T:
        return await sync_to_async(write)()  # Where the ORM's async calls go too.


class ProjectQueue(LiteQueue):
    _shared: ProjectState

    def __init__(self, database: Location | None = None, **arguments: Any) -> None:
        self._database = database
        self._is_durable = arguments.get("durability", "full") == "full"
        super().__init__(**arguments)
        self.around(attempts.with_fresh_connections)
        self.around(attempts.with_own_sync_thread)
        self._shared.registry.around_condition = attempts.closing_connections

    def _make_shared(self, registry: Registry) -> SharedState:
        def stop() -> None:
            self.stop(interrupt=True, timeout=0)

        return ProjectState(registry, self._database, self._is_durable, stop)

    def open(self, database: Location) -> Self:
        if not self._shared.is_bound_by_hand:
            self.close()
        return super().open(database)

    def run_due(self, *, raise_errors: bool = True, schedules: bool = True) -> int:
        if _uses_django_tasks():
            _import_missing_tasks()
        return super().run_due(raise_errors=raise_errors, schedules=schedules)

    def _start(self, sizes: PoolSizes, queues: Collection[str] | None) -> Worker:
        self._shared.db  # noqa: B018  # First, as in a new test it stops the last one's worker.
        if self._started or not _uses_django_tasks():
            return super()._start(sizes, queues)
        if apps.ready:  # So that `--burst` has them. Any earlier, a model could not be imported.
            _import_missing_tasks()
        worker = super()._start(sizes, queues)
        _keep_importing(lambda: worker.started)
        return worker

    if not TYPE_CHECKING:  # It keeps the signature that it inherits.

        def start(self, *args, **kwargs):
            """Does nothing in a process that only loads the project, and must not run its jobs."""
            if not (
                (project.is_testing() and not apps.ready)
                or project.is_reloader()
                or project.is_our_command()
                or project.is_djangos_chore()
            ):
                super().start(*args, **kwargs)


# Django lets a task be defined anywhere, and not only in an app's `tasks`. So a worker imports one
# when a job names it.

_BACKEND = "litequeue.django.Backend"
_IMPORT_INTERVAL = 1.0
_tried: set[str] = set()


def _uses_django_tasks() -> bool:
    if any(each.get("BACKEND") == _BACKEND for each in getattr(settings, "TASKS", {}).values()):
        import_string(_BACKEND)  # Django would import it only for the first task.
    return state.import_task is not None


def is_from_backend(job: JobInfo) -> bool:
    """Whether its arguments have the form that the back end gives them."""
    return job.arguments.keys() == {"args", "kwargs"}


def _import_missing_tasks() -> None:
    """Tries once for each task that has ready jobs, and that this process lacks."""
    lanes = state.db.read(lambda tx: stats.by_lane(tx, state.scope(None, None, None)))
    wanted = {lane.task for lane, count in lanes.items() if count.ready}
    for name in wanted - _tried - state.registry.handlers.copy().keys():
        for job in lq.jobs(task=name, limit=1):
            _tried.add(name)
            try:
                if state.import_task and is_from_backend(job):
                    state.import_task(name)
            except Exception:
                log.exception("Task %r cannot be imported, so its jobs wait.", name)


def _keep_importing(is_started: Callable[[], bool]) -> None:
    """In a thread of its own, as an import runs the application's code."""
    db = state.db

    def watch() -> None:
        seen: object = None
        never = threading.Event()  # A test's mock of `time.sleep` would make this thread spin.
        while not never.wait(_IMPORT_INTERVAL) and is_started():
            with suppress(LiteQueueError):  # The worker reports trouble with the database.
                if apps.ready and db.wanted and (version := db.version()) != seen:
                    _import_missing_tasks()
                    seen = version

    threading.Thread(target=watch, name="litequeue-imports", daemon=True).start()


def _child_set_up(db: Database) -> ChildSetUp:
    names = {alias: connections.settings[alias]["NAME"] for alias in connections}
    return ChildSetUp(names, pickle.dumps(partial(_prepare_in_child, db is state.real)))


def _prepare_in_child(on_real_queue: bool, task: str, database: Callable[[], Database]) -> None:
    """`on_real_queue` tells whether the worker's database is the one that the settings name."""
    if on_real_queue:
        state.adopt(database())
    if _uses_django_tasks() and state.import_task and task not in state.registry.handlers:
        state.import_task(task)


def _make() -> ProjectQueue:
    try:
        return ProjectQueue(**project.queue_arguments())
    except LiteQueueError as error:
        raise ImproperlyConfigured(f"In settings.LITEQUEUE, {error}") from error


_queue = _make()
state = _queue._shared
lq: LiteQueue = _queue
set_up_makers.append(_child_set_up)
