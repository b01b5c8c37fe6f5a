"""In a child process: imports the application's tasks and hooks, and opens the database."""

import gc
import importlib
import importlib.machinery
import importlib.util
import logging
import pickle
import sys
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from litequeue.model.errors import InvalidValue
from litequeue.model.origin import SCRIPT, Origin
from litequeue.store.engine.database import Database
from litequeue.store.opening import open_database
from litequeue.worker.child import in_child, messages, process
from litequeue.worker.registry import EnqueueHook, Handler, Registry
from litequeue.worker.running.executor import Executor

#: Finds the `LiteQueue` with a task that has just been imported. Gives its registry, and a function
#: that binds it to the worker's database.
FindQueue = Callable[[messages.Load], tuple[Registry, Callable[[Database], None]]]


class Loader:
    def __init__(self, hello: messages.Hello, find_queue: FindQueue) -> None:
        self._hello, self._find_queue = hello, find_queue
        self._db: Database | None = None
        # By the `id` of each one's registry.
        self._executors: dict[int, Executor] = {}
        self._has_script = False

    def load(self, order: messages.Load) -> tuple[Handler, Executor]:
        hooks = order.hooks
        origins = order.origin, *hooks.arounds, *hooks.on_enqueue, *hooks.lifespans
        with in_child.importing():
            for set_up in self._hello.set_ups:
                pickle.loads(set_up)(order.task, self._database)
            self._import([*(each.declared_in for each in origins), order.origin.module])
            registry, bind = self._find_queue(order)
            arounds = self._find_hooks(hooks.arounds, registry.around_origins, registry.arounds)
            on_enqueue = self._find_enqueue_hooks(hooks.on_enqueue, registry)
            lifespans = self._find_hooks(
                hooks.lifespans, registry.lifespan_origins, registry.lifespans
            )
        registry.lifespans, registry.lifespan_origins = lifespans, hooks.lifespans
        registry.arounds, registry.around_origins = arounds, hooks.arounds
        registry.enqueue_hooks, registry.enqueue_hook_origins = on_enqueue, hooks.on_enqueue
        registry.around_send = hooks.around_send
        if id(registry) not in self._executors:
            bind(db := self._database())
            self._executors[id(registry)] = Executor(db, registry, self._hello.worker)
        # The parent's options count, and the parent calls the real backoff.
        options: dict[str, Any] = {"retries": order.retries, "timeout": order.timeout}
        handler = replace(registry.handlers[order.task], backoff=lambda failures: 0, **options)
        return handler, self._executors[id(registry)]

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
    # So that `getLogger(__name__)` gives the logger that it gives in the parent.
    logging.root.manager.loggerDict[SCRIPT[1]] = logging.getLogger(SCRIPT[0])
    exec(code, vars(module))
    _rename_script(module)


def _rename_script(module: types.ModuleType) -> None:
    """Gives the script and what it has defined the name `__main__`, now that its guard is past.

    A pickle names the module of each class and function, and other programs have no `__mp_main__`.
    cloudpickle, which joblib uses, sends the code itself only for those of `__main__`.
    """
    module.__name__ = SCRIPT[0]
    # By `type`, as `isinstance` would wake a lazy proxy.
    for each in gc.get_objects():
        if type(each) is types.FunctionType:
            if each.__module__ == SCRIPT[1]:
                each.__module__ = SCRIPT[0]
        elif issubclass(type(each), type) and vars(each).get("__module__") == SCRIPT[1]:
            with suppress(TypeError):  # Its metaclass is written in C, and forbids this.
                type.__setattr__(each, "__module__", SCRIPT[0])
    for each in vars(module).copy().values():  # Wrappers, such as that of `functools.cache`.
        with suppress(AttributeError, TypeError):
            if (own := object.__getattribute__(each, "__dict__")).get("__module__") == SCRIPT[1]:
                own["__module__"] = SCRIPT[0]
