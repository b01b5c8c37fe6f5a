"""Imports a task when a job names it. Django lets one be defined anywhere, not only in `tasks`."""

import threading
from collections.abc import Callable
from contextlib import suppress

from django.apps import apps

from litequeue.django.project_queue import lq
from litequeue.django.tasks import handlers
from litequeue.model.errors import LiteQueueError
from litequeue.store.queries import stats
from litequeue.worker.reporting.log import log

_INTERVAL = 1.0
_tried: set[str] = set()


def import_missing() -> None:
    """Tries once for each task that has ready jobs, and that this process lacks."""
    shared = lq._shared
    lanes = shared.db.read(lambda tx: stats.by_lane(tx, shared.scope(None, None, None)))
    wanted = {lane.task for lane, count in lanes.items() if count.ready}
    for name in wanted - _tried - shared.registry.handlers.copy().keys():
        for job in lq.jobs(task=name, limit=1):
            _tried.add(name)
            try:
                handlers.find(job)
            except Exception:
                log.exception("Task %r cannot be imported, so its jobs wait.", name)


def keep_importing(is_started: Callable[[], bool]) -> None:
    """In a thread of its own, as an import runs the application's code."""
    db = lq._shared.db

    def watch() -> None:
        seen: object = None
        never = threading.Event()  # A test's mock of `time.sleep` would make this thread spin.
        while not never.wait(_INTERVAL) and is_started():
            with suppress(LiteQueueError):  # The worker reports trouble with the database.
                if apps.ready and db.wanted and (version := db.version()) != seen:
                    import_missing()
                    seen = version

    threading.Thread(target=watch, name="litequeue-imports", daemon=True).start()
