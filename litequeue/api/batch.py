"""Many jobs in one transaction."""

from typing import Any, ParamSpec, Self

from litequeue.api import deferred, sending
from litequeue.api.job import Job
from litequeue.api.process.in_child import in_child
from litequeue.api.shared_state import SharedState
from litequeue.api.task import Task, own_task
from litequeue.model.errors import InvalidValue

P = ParamSpec("P")
#: Jobs in a row with the same options and note: their task, that note, and the arguments of each.
_Stretch = tuple[Task[..., Any], str | None, list[str]]
_NO_STRETCH: tuple[Any, str | None, list[str]] = (object(), None, [])


class Batch:
    """Enqueues all its jobs when its `with` block ends, or none if anything raises."""

    def __init__(self, shared: SharedState, connection: object) -> None:
        if connection is not None:
            deferred.borrowed.check(connection)
        self._shared, self._connection = shared, connection
        self._new: list[_Stretch] | None = None
        # The last task added, with its stretch's note and arguments. One value, as threads may
        # share a batch.
        self._last = _NO_STRETCH
        self._location = ""
        # For each stretch, how many jobs it has, and whether they use `unique_for`.
        self._unique: list[tuple[int, bool]] = []
        self._ids: list[int] | None = None
        self._jobs: list[Job[Any]] = []

    def __enter__(self) -> Self:
        self._new, self._last, self._ids, self._jobs = [], _NO_STRETCH, None, []
        return self

    def add(self, task: Task[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Adds a job. Its options come from the task, as in `b.add(task.using(delay=5), x)`."""
        if self._new is None:
            raise InvalidValue("This batch is not open. Add jobs inside `with lq.batch() as b:`.")
        last, last_note, stretch = self._last
        if task is not last:
            self._check(task)
        if self._shared.registry.enqueue_hooks:
            task = task._in_context()
        arguments, note = task._encode(args, kwargs)
        if task is not last or note is not last_note:
            stretch = self._stretch_for(task, note, self._new)
        stretch.append(arguments)

    def _check(self, given: object) -> None:
        task = own_task(self._shared, "The first argument of add()", given)
        if task._connection is not None and task._connection is not self._connection:
            raise InvalidValue("A batch is one transaction. Pass connection to lq.batch() instead.")

    def _stretch_for(
        self, task: Task[..., Any], note: str | None, new: list[_Stretch]
    ) -> list[str]:
        """The list of arguments that a job joins: the last stretch's, or a new one's."""
        # Each call of `using` gives a new object, though often with the same options.
        if not new or (stretch := new[-1])[0]._options != task._options or stretch[1] != note:
            new.append(stretch := (task, note, []))
        self._last = task, note, stretch[2]
        return stretch[2]

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        stretches, self._new, self._last = self._new or [], None, _NO_STRETCH
        if kind is None:
            if stretches and in_child.is_importing:
                raise in_child.enqueue_refused()
            new = [task._new_jobs(each, note) for task, note, each in stretches if each]
            self._unique = [(len(n.arguments), n.options.unique_for is not None) for n in new]
            db = self._shared.db
            self._location = db.location
            self._ids = (
                sending.submit(self._shared.registry, db, new, self._connection) if new else []
            )

    @property
    def jobs(self) -> list[Job[Any]]:
        """The jobs, in the order in which they were added."""
        if self._ids is None:
            raise InvalidValue(
                "A batch has no jobs until its `with` block has ended without error."
            )
        # Made on demand: most batches are never asked, and a handle costs a tenth of an insert.
        if not self._jobs:
            unique = (is_unique for count, is_unique in self._unique for _ in range(count))
            pairs = zip(self._ids, unique, strict=True)
            self._jobs = [Job(self._shared, self._location, *pair) for pair in pairs]
        return self._jobs
