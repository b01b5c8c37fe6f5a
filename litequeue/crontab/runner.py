"""The life of `litequeue cron`: read the crontabs, run them, reload them, and stop."""

import signal
import threading
import time
from queue import Empty, SimpleQueue

from litequeue.api import crontab_support
from litequeue.crontab import accounts, places, processes, shell
from litequeue.crontab.crontabs import Crontabs
from litequeue.crontab.sources import Reading, Sources
from litequeue.model import checks
from litequeue.model.errors import Closed, InvalidValue, LiteQueueError
from litequeue.model.text import printable
from litequeue.worker.reporting.log import log

#: Seconds between looks for an edit. One counts once two looks in a row have seen the same.
WATCH_INTERVAL = 0.5


def run_crontabs(sources: Sources, *, database: str | None, retention: float, watch: bool) -> None:
    """Blocks the main thread until SIGINT or SIGTERM. With only bad files, nothing is created."""
    accounts.keep_capabilities_from_commands()
    shell.allow_many_commands()
    hangups: SimpleQueue[bool] = SimpleQueue()
    signal.signal(signal.SIGHUP, lambda *_: hangups.put(True))
    fingerprint = sources.fingerprint()
    reading = sources.read(accounts.check_users)
    if reading.errors and not reading.files:
        for warning in reading.warnings:
            log.warning("%s", printable(warning))
        raise InvalidValue("\n".join(reading.errors.values()))
    paths = [*sources.paths, *(file.path for file in reading.files)]
    with places.open_queue(paths, database, retention) as lq:
        places.check_state(lq)
        # Or long commands that had been through two crashes would have to run one at a time.
        crontab_support.declare_only_commands(lq)
        crontabs = Crontabs(lq, sources)
        crontabs.load(reading)  # Before the worker starts, which would fire entries that are gone.
        crontabs.begin()
        reloader = _Reloader(sources, crontabs, hangups, fingerprint if watch else None)
        threading.Thread(target=reloader.run, name="reload", daemon=True).start()
        try:
            # Threads start only when needed, so with the most that may be, no entry waits for one.
            lq.run(threads=checks.MOST_THREADS)
        finally:
            # `run` has only signalled the jobs that it gave up on. Stay to see their groups end.
            lq.stop(interrupt=True, timeout=processes.GRACE + 2)


class _Reloader:
    """The only thread that loads crontabs once the worker has started."""

    def __init__(
        self, sources: Sources, crontabs: Crontabs, hangups: SimpleQueue[bool], watched: object
    ) -> None:
        """`watched` is the fingerprint of what is loaded, or None to wait for SIGHUP alone."""
        self._sources, self._crontabs, self._hangups = sources, crontabs, hangups
        self._watching = watched is not None
        self._loaded = self._seen = watched

    def run(self) -> None:
        while True:
            try:
                self._crontabs.confirm()
                if reading := self._next_reading():
                    self._crontabs.load(reading)
                    self._loaded = self._seen
            except Closed:
                return  # The runner is on its way out.
            except Exception as error:
                log.error(
                    "The crontabs were not reloaded, so the old entries keep running: %s",
                    printable(str(error)),
                    exc_info=not isinstance(error, LiteQueueError),
                )
                time.sleep(10 * WATCH_INTERVAL)

    def _next_reading(self) -> Reading | None:
        waits_for_ever = self._crontabs.confirmed and not self._watching
        try:
            asked = self._hangups.get(timeout=None if waits_for_ever else WATCH_INTERVAL)
        except Empty:
            asked = False
        if not (asked or self._watching):
            return None
        # An editor may empty a file, or move it away, a moment before it writes the new one.
        # Loading that would remove the entries, and they would lose their position.
        before, self._seen = self._seen, self._sources.fingerprint()
        if not asked and (self._seen == self._loaded or self._seen != before):
            return None
        reading = self._sources.read(accounts.check_users)
        return reading if asked or self._sources.fingerprint() == self._seen else None
