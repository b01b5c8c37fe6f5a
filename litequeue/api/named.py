"""`lq.named`: tasks that are enqueued by what the workers have stored about them."""

import difflib
from collections.abc import Collection
from typing import Any

import msgspec

from litequeue.api import deferred
from litequeue.api.handles import SharedState
from litequeue.api.task import Definition, Task
from litequeue.model.errors import TaskNotFound
from litequeue.model.outline import OutlineCodec, TaskOutline
from litequeue.model.retries import Backoff
from litequeue.model.text import quoted
from litequeue.worker.registry import Handler


class NamedTask(Task[..., Any]):
    """Its handler is in no registry, so no worker runs it, and only its name and codec count."""

    def __init__(self, shared: SharedState, outline: TaskOutline, namespace: str) -> None:
        name, codec = outline.name, OutlineCodec(outline, shared.registry.max_payload)
        handler = Handler(name, outline.stand_in(), codec, 0, Backoff(), 0, name, None, 0)
        options = msgspec.structs.replace(outline.options, namespace=namespace)
        super().__init__(shared, Definition(handler, options))
        self.outline = outline

    @property
    def _has_limit(self) -> bool:
        return self.outline.has_limit


def outlines(shared: SharedState, namespace: str | None) -> dict[str, TaskOutline]:
    """By name and by alias, those of this process's code and those that workers have stored.

    With no `namespace`, it has those of all, and prefers the one that the `LiteQueue` enqueues to.
    """
    home, visible, read = shared.namespace(namespace), shared.visible(namespace), deferred.tasks
    stored = shared.db.read(lambda tx: read.outlines(tx, home, elsewhere=visible is None))
    return stored | shared.registry.outlines()


def named(shared: SharedState, name: str, namespace: str | None = None) -> NamedTask:
    if (outline := (known := outlines(shared, namespace)).get(name)) is None:
        where = f" for the namespace {namespace!r}" if name in outlines(shared, None) else ""
        raise TaskNotFound(
            f"No worker has declared a task {quoted(name)}{where}.{nearest(name, known)} A task is "
            "known once a worker that has it has started."
        )
    return NamedTask(shared, outline, shared.namespace(namespace))


def nearest(name: str, known: Collection[str]) -> str:
    """A further sentence with the names that may have been meant, or nothing."""
    # Leaving out the module is the commonest slip, and too large a one for difflib.
    endings = [each for each in sorted(known) if each.endswith(f".{name}")]
    found = endings[:3] or difflib.get_close_matches(name, known) or sorted(known)[:3]
    return f" The nearest: {', '.join(map(repr, found))}." if found else ""
