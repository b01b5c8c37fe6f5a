"""Many jobs in one transaction."""

from typing import Any, ParamSpec, Self

from litequeue.api.binding import Binding
from litequeue.api.job import Job
from litequeue.api.task import Task, own_task
from litequeue.model.errors import InvalidValue
from litequeue.model.options import NewJob
from litequeue.store import borrowed, enqueue

P = ParamSpec("P")


class Batch:
    """Enqueues all its jobs when its `with` block ends, or none if anything raises."""

    def __init__(self, binding: Binding, connection: object) -> None:
        if connection is not None:
            borrowed.check(connection)
        self._binding, self._connection = binding, connection
        self._new: list[NewJob] | None = None
        self._checked = object()  # The last task that passed `_check`.
        self._location = ""
        self._ids: list[int] | None = None
        self._jobs: list[Job[Any]] = []

    def __enter__(self) -> Self:
        self._new, self._ids, self._jobs = [], None, []
        return self

    def add(self, task: Task[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Adds a job. Its options come from the task, as in `b.add(task.using(delay=5), x)`."""
        if self._new is None:
            raise InvalidValue("This batch is not open. Add jobs inside `with lq.batch() as b:`.")
        if task is not self._checked:
            self._check(task)
        self._new.append(task._new_job(args, kwargs))

    def _check(self, given: object) -> None:
        task = own_task(self._binding, "The first argument of add()", given)
        if task._connection is not None and task._connection is not self._connection:
            raise InvalidValue("A batch is one transaction. Pass connection to lq.batch() instead.")
        self._checked = task

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        new, self._new = self._new, None
        if kind is None:
            db = self._binding.db
            self._location = db.location
            self._ids = enqueue.submit(db, new, self._connection) if new else []

    @property
    def jobs(self) -> list[Job[Any]]:
        """The jobs, in the order in which they were added."""
        if self._ids is None:
            raise InvalidValue(
                "A batch has no jobs until its `with` block has ended without error."
            )
        # Made on demand: most batches are never asked, and a handle costs a tenth of an insert.
        self._jobs = self._jobs or [Job(self._binding, self._location, each) for each in self._ids]
        return self._jobs
