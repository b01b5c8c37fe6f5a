"""What a `LiteQueue` shares with the tasks, jobs and queues that it hands out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from litequeue.api.job import Job
from litequeue.model import checks
from litequeue.model.errors import Closed, InvalidValue
from litequeue.model.options import Scope
from litequeue.model.values import DEFAULT
from litequeue.system.threads import in_thread
from litequeue.worker.registry import Registry

if TYPE_CHECKING:
    from litequeue.store.engine.database import Database

T = TypeVar("T")


class SharedState:
    """The declared code, and the database that it is bound to for now."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        registry.job_handle = self.job_handle
        self.open_db: Database | None = None
        #: Opens the database that a child process's import named, if that is ever used.
        self.connect_later: Callable[[], Database] | None = None

    @property
    def db(self) -> "Database":
        if (db := self.open_db) is None:
            if self.connect_later is None:
                raise Closed("This LiteQueue is closed or not yet opened. Call lq.open(database).")
            db = self.open_db = self.connect_later()
        return db

    async def off_the_loop(self, write: Callable[[], T]) -> T:
        """A framework may know a better thread than any, such as the one with its transaction."""
        return await in_thread(write)

    def job_handle(self, job_id: int) -> Job[Any]:
        return Job(self, self.db.location, job_id)

    def visible(self, namespace: str | None) -> str | None:
        """The namespace that a call may look at. None is all of them."""
        own = self.registry.namespace
        if namespace is None:
            return own
        namespace = checks.name("namespace", namespace)
        if own not in (None, namespace):
            raise InvalidValue(
                f"namespace is {namespace!r}, but this LiteQueue is confined to {own!r}. Use one "
                "that was made without a namespace to reach others."
            )
        return namespace

    def namespace(self, namespace: str | None) -> str:
        """The one namespace that a call acts on."""
        return self.visible(namespace) or DEFAULT

    def scope(self, namespace: str | None, queue: str | None, task: str | None) -> Scope:
        return Scope(
            self.visible(namespace),
            None if queue is None else checks.name("queue", queue),
            None if task is None else checks.name("task", task),
        )
