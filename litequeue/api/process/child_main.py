"""A child process's start: it imports the application's tasks, and binds them to the database."""

import importlib
import importlib.machinery
import importlib.util
import pickle
import socket
import sys
import types
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from litequeue.api import lifecycle
from litequeue.api.lite_queue import LiteQueue
from litequeue.api.process.in_child import in_child
from litequeue.api.task import Task
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.model.origin import SCRIPT, Origin
from litequeue.store.engine.database import Database
from litequeue.store.opening import locate, open_database
from litequeue.worker.child import messages, process
from litequeue.worker.child.serve import Server
from litequeue.worker.registry import EnqueueHook, Handler, Registry
from litequeue.worker.running.executor import Executor


def main(connection: socket.socket) -> None:
    in_child.active = True
    Server(connection).serve(lambda hello: _Loader(hello).load)


class _Loader:
    def __init__(self, hello: messages.Hello) -> None:
        self._hello = hello
        self._db: Database | None = None
        self._executors: dict[LiteQueue, Executor] = {}
        self._has_script = False

    def load(self, order: messages.Load) -> tuple[Handler, Executor]:
        hooks = order.hooks
        origins = order.origin, *hooks.arounds, *hooks.on_enqueue
        with in_child.importing():
            for set_up in self._hello.set_ups:
                pickle.loads(set_up)(order.task, self._database)
            self._import([*(each.declared_in for each in origins), order.origin.module])
            lq = self._queue_for(order)
            registry = lq._shared.registry
            arounds = self._find_hooks(hooks.arounds, registry.around_origins, registry.arounds)
            on_enqueue = self._find_enqueue_hooks(hooks.on_enqueue, registry)
        registry.arounds, registry.around_origins = arounds, hooks.arounds
        registry.enqueue_hooks, registry.enqueue_hook_origins = on_enqueue, hooks.on_enqueue
        registry.around_send = hooks.around_send
        if lq not in self._executors:
            lq._shared.open_db = db = self._database()
            self._executors[lq] = Executor(db, registry, self._hello.worker)
        # The parent's options count, and the parent calls the real backoff.
        options: dict[str, Any] = {"retries": order.retries, "timeout": order.timeout}
        handler = replace(registry.handlers[order.task], backoff=lambda failures: 0, **options)
        return handler, self._executors[lq]

    def _database(self) -> Database:
        if self._db is None:
            hello = self._hello
            self._db = open_database(hello.database, durable=hello.durable, create=False)
            # If the worker is killed, others must not take its jobs until we are gone too.
            self._hold = self._db.hold_for_worker(hello.worker)
        return self._db

    def _import(self, modules: Iterable[str]) -> None:
        for name in modules:
            if name not in SCRIPT:
                importlib.import_module(name)
            elif self._hello.script and not self._has_script:
                self._has_script = True
                _import_script(*self._hello.script)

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
        known = queues if len(queues) == 1 else [*self._executors]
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
        return lq in self._executors, same_namespace, same_database

    def _find_enqueue_hooks(
        self, wanted: tuple[Origin, ...], registry: Registry
    ) -> tuple[EnqueueHook, ...]:
        """One that cannot be found fails only the jobs that enqueue."""
        try:
            return self._find_hooks(wanted, registry.enqueue_hook_origins, registry.enqueue_hooks)
        except InvalidValue as error:
            message = f"A child process cannot enqueue: {error}"

        def refuse() -> None:
            raise InvalidValue(message)

        return (refuse,) * len(wanted)

    def _find_hooks(
        self, wanted: tuple[Origin, ...], origins: tuple[Origin, ...], hooks: tuple[Any, ...]
    ) -> tuple[Any, ...]:
        """The parent's hooks: from among those that importing has registered, or else by name."""
        own, found = [*zip(origins, hooks, strict=True)], []
        for origin in wanted:
            if same := [pair for pair in own if pair[0] == origin]:
                own.remove(same[0])
                found.append(same[0][1])
                continue
            self._import([origin.module])
            if not isinstance(hook := origin.look_up(), types.FunctionType):
                raise InvalidValue(
                    f"the hook {origin} was registered at run time, and has no name by which a "
                    "child can import it. Register it at the top level of a module, or define it "
                    "there with `def`."
                )
            found.append(hook)
        return tuple(found)


def _has_task(lq: LiteQueue, order: messages.Load) -> bool:
    handler = lq._shared.registry.handlers.get(order.task)
    return handler is not None and str(Origin.of(handler.function)) == str(order.origin)


def _import_script(name: str | None, file: str) -> None:
    """Runs the parent's script under the name that `multiprocessing` gives it, so not its guard."""
    module = types.ModuleType(SCRIPT[1])
    module.__file__ = file
    loader: Any
    if process.frozen_script:
        code = process.frozen_script
    elif name and (spec := importlib.util.find_spec(name)):
        module.__spec__, module.__package__, loader = spec, spec.parent, spec.loader
        code = loader.get_code(name)
    else:
        loader = importlib.machinery.SourceFileLoader(SCRIPT[1], file)
        code = loader.source_to_code(loader.get_data(file), file)
    sys.modules.update(dict.fromkeys(SCRIPT, module))
    exec(code, vars(module))
