"""A child process's start, and the part of its work that needs the API: finding a task's queue."""

import pickle
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from litequeue.api import lifecycle
from litequeue.api.lite_queue import LiteQueue
from litequeue.api.task import Task
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.model.origin import Origin
from litequeue.store.engine.database import Database
from litequeue.store.opening import locate
from litequeue.worker.child import in_child, messages
from litequeue.worker.child.loader import Loader
from litequeue.worker.child.serve import Server
from litequeue.worker.registry import Registry


def main(connection: socket.socket) -> None:
    in_child.active = True
    Server(connection).serve(lambda hello: Loader(hello, _Queues(hello).find).load)


class _Queues:
    def __init__(self, hello: messages.Hello) -> None:
        self._hello = hello
        # Those that are on the worker's database by now.
        self._bound: list[LiteQueue] = []

    def find(self, order: messages.Load) -> tuple[Registry, Callable[[Database], None]]:
        lq = self._queue_for(order)
        return lq._shared.registry, partial(self._bind, lq)

    def _bind(self, lq: LiteQueue, db: Database) -> None:
        lq._shared.open_db = db
        self._bound.append(lq)

    def _queue_for(self, order: messages.Load) -> LiteQueue:
        """The `LiteQueue` that has the task. If importing did not declare it, that is done here."""
        queues = [each for each in lifecycle.instances() if isinstance(each, LiteQueue)]
        if having := [lq for lq in queues if _has_task(lq, order)]:
            return max(having, key=self._likeness)
        function = order.origin.look_up()
        if function is None or order.options is None:
            raise InvalidValue(
                f"importing {order.origin.module} does not declare it. Define and declare it at "
                'the top level of its module, and not under `if __name__ == "__main__":`.'
            )
        if isinstance(function, Task):
            function = function._handler.function
        # The only one that there is must be the parent's, which it gave the task at run time.
        known = queues if len(queues) == 1 else self._bound
        hello = self._hello
        lq = (
            known[0]
            if known
            else LiteQueue(namespace=hello.namespace, max_payload=hello.max_payload)
        )
        options: dict[str, Any] = {
            name: pickle.loads(value) for name, value in order.options.items()
        }
        options["name"] = order.task
        lq.task(function, **options)
        return lq

    def _likeness(self, lq: LiteQueue) -> tuple[bool, bool, bool]:
        """How much it looks like the worker's, for a function that is a task of several queues."""
        connect, same_database = lq._shared.connect_later, False
        with suppress(LiteQueueError):
            if isinstance(connect, partial):
                same_database = locate(connect.args[0]) == self._hello.database
        same_namespace = lq._shared.registry.namespace == self._hello.namespace
        return lq in self._bound, same_namespace, same_database


def _has_task(lq: LiteQueue, order: messages.Load) -> bool:
    handler = lq._shared.registry.handlers.get(order.task)
    return handler is not None and str(Origin.of(handler.function)) == str(order.origin)
