"""The store and the worker, each module imported at its first use, as in `deferred.repair`.

So a program that declares tasks, or enqueues plain jobs, loads neither SQLAlchemy nor the worker.
Do not use one while a module of ours is being imported, nor first inside a write, which would hold
its lock during the import.
"""

import importlib
from typing import TYPE_CHECKING

# These cannot wait. A hook for forks must be there before a fork begins, and ours for the exit must
# be older than the application's, so as to run after them.
import litequeue.store.engine.connections
import litequeue.system.file_lock
import litequeue.worker.exiting  # noqa: F401
from litequeue.system.imports import late_import

MODULES = {
    "foreground": "litequeue.api.foreground",
    "activity": "litequeue.store.activity",
    "inserts": "litequeue.store.inserts",
    "lanes": "litequeue.store.lanes",
    "limits": "litequeue.store.limits",
    "logs": "litequeue.store.logs",
    "schedules": "litequeue.store.schedules",
    "tasks": "litequeue.store.tasks",
    "borrowed": "litequeue.store.engine.borrowed",
    "opening": "litequeue.store.opening",
    "enqueue": "litequeue.store.enqueue",
    "job_rows": "litequeue.store.job_rows",
    "repair": "litequeue.store.repair",
    "steering": "litequeue.store.steering",
    "listing": "litequeue.store.queries.listing",
    "live_workers": "litequeue.store.queries.live_workers",
    "search": "litequeue.store.queries.search",
    "selections": "litequeue.store.queries.selections",
    "stats": "litequeue.store.queries.stats",
    "messages": "litequeue.store.messages",
    "run_due": "litequeue.worker.run_due",
    "worker": "litequeue.worker.worker",
}

# What only async jobs or cron schedules need, and so is imported where it is used.
_FOR_JOBS = "litequeue.worker.running.event_loop", "concurrent.futures.thread", "cronsim"


def import_all() -> None:
    """For a worker that starts. An import fails when no descriptor is free, and a job would too."""
    with late_import():
        for module in (*MODULES.values(), *_FOR_JOBS):
            importlib.import_module(module)


if TYPE_CHECKING:  # The same modules, for mypy and the import contracts.
    from litequeue.api import foreground as foreground
    from litequeue.store import activity as activity
    from litequeue.store import enqueue as enqueue
    from litequeue.store import inserts as inserts
    from litequeue.store import job_rows as job_rows
    from litequeue.store import lanes as lanes
    from litequeue.store import limits as limits
    from litequeue.store import logs as logs
    from litequeue.store import messages as messages
    from litequeue.store import opening as opening
    from litequeue.store import repair as repair
    from litequeue.store import schedules as schedules
    from litequeue.store import steering as steering
    from litequeue.store import tasks as tasks
    from litequeue.store.engine import borrowed as borrowed
    from litequeue.store.queries import listing as listing
    from litequeue.store.queries import live_workers as live_workers
    from litequeue.store.queries import search as search
    from litequeue.store.queries import selections as selections
    from litequeue.store.queries import stats as stats
    from litequeue.worker import run_due as run_due
    from litequeue.worker import worker as worker
else:

    def __getattr__(name):
        if name not in MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with late_import():
            module = globals()[name] = importlib.import_module(MODULES[name])
        return module
