"""The life of `litequeue cron`: read the crontabs, run them, reload them, and stop."""

import os
import signal
import threading
import time
from collections import ChainMap
from queue import Empty, SimpleQueue

from litequeue.api.inspector import Inspector
from litequeue.crontab import alerts, command, places
from litequeue.crontab.schedules import CrontabSchedules
from litequeue.crontab.sources import Reading, Sources
from litequeue.crontab.tasks import CrontabTasks
from litequeue.model import checks
from litequeue.model.errors import Closed, InvalidValue, LiteQueueError
from litequeue.model.schedules.schedule import Schedule
from litequeue.model.text import count, excerpt, printable
from litequeue.system import sessions
from litequeue.worker.reporting.log import log

#: Seconds between looks for an edit. One counts once two looks in a row have seen the same.
WATCH_INTERVAL = 0.5


def run_crontabs(sources: Sources, *, database: str | None, retention: float, watch: bool) -> None:
    """Blocks the main thread until SIGINT or SIGTERM. With only bad files, nothing is created."""
    command.keep_capabilities_from_commands()
    command.allow_many_commands()
    hangups: SimpleQueue[bool] = SimpleQueue()
    signal.signal(signal.SIGHUP, lambda *_: hangups.put(True))
    fingerprint = sources.fingerprint()
    reading = sources.read(command.check_users)
    if reading.errors and not reading.files:
        for warning in reading.warnings:
            log.warning("%s", printable(warning))
        raise InvalidValue("\n".join(reading.errors.values()))
    paths = [*sources.paths, *(file.path for file in reading.files)]
    with places.open_queue(paths, database, retention) as lq:
        inspector = Inspector(lq)
        places.check_state(inspector)
        # Or long commands that had been through two crashes would have to run one at a time.
        inspector.declare_supervising()
        crontabs = Crontabs(inspector, sources)
        crontabs.load(reading)  # Before the worker starts, which would fire entries that are gone.
        crontabs.begin()
        reloader = _Reloader(sources, crontabs, hangups, fingerprint if watch else None)
        threading.Thread(target=reloader.run, name="reload", daemon=True).start()
        try:
            # Threads start only when needed, so with the most that may be, no entry waits for one.
            lq.run(threads=checks.MOST_THREADS)
        finally:
            # `run` has only signalled the jobs that it gave up on. Stay to see their sessions end.
            lq.stop(interrupt=True, timeout=sessions.GRACE + 2)


class Crontabs:
    """Keeps the stored schedules in step with all the crontabs of one runner."""

    def __init__(self, inspector: Inspector, sources: Sources) -> None:
        self._inspector, self._sources = inspector, sources
        self._schedules = CrontabSchedules(inspector)
        self._mailer = alerts.Mailer()
        #: By absolute path. A file that has gone keeps its tasks, which cancel its waiting runs.
        self._tasks: dict[str, CrontabTasks] = {}
        self._wanted: dict[str, list[Schedule]] = {}
        self.confirmed = False

    def load(self, reading: Reading) -> None:
        """A bad file keeps what it had loaded. Entries that are unchanged keep their position."""
        for warning in reading.warnings:
            log.warning("%s", printable(warning))
        self._sync(reading)
        problems = []
        for path, error in reading.errors.items():
            lines, refusal = error.split("\n"), self._refusal(path)
            for line in [*lines, refusal]:
                log.error("%s", printable(line))
            problems.append(excerpt(f"{refusal} {lines[0]}", 500))
        self._inspector.report_load_errors(problems)
        entries = [entry for file in reading.files for entry in file.entries]
        if any(alerts.recipients(entry.env) for entry in entries):
            self._mailer.find_sendmail()  # To say now if there is none.
        if reading.files or not reading.errors:
            loaded = count(len(entries), "entry", "entries")
            paths = ", ".join(path for path in self._sources.paths if path not in reading.errors)
            location = self._inspector.location
            log.info("%s", printable(f"Loaded {loaded} from {paths} into {location}"))

    def _refusal(self, path: str) -> str:
        absolute = os.path.abspath(path)
        if any(absolute in (file, os.path.dirname(file)) for file in self._tasks):
            return f"{path} was not reloaded, so its old entries keep running."
        return f"{path} was not loaded, so none of its entries runs."

    def _sync(self, reading: Reading) -> None:
        # The stored ones count too: a file may have left its folder while no runner was up.
        known = {*self._tasks, *self._schedules.files()}
        wanted: dict[str, list[Schedule]] = {}
        for lost in map(self._tasks_of, filter(reading.has_lost, known)):
            wanted[lost.name] = lost.define((), ())
        options = ["--system"] if self._sources.system else []
        options += ["--tz", self._sources.tz] if self._sources.tz else []
        for file in reading.files:
            tasks = self._tasks_of(os.path.abspath(file.path))
            wanted[tasks.name] = tasks.define(file.entries, (os.path.abspath(file.given), *options))
        self._schedules.replace(wanted)
        self._wanted = wanted
        restricted = ChainMap(*(each.restricted for each in self._tasks.values()))
        for each in self._tasks.values():
            each.serve_earlier_runs(restricted)

    def _tasks_of(self, file: str) -> CrontabTasks:
        if file not in self._tasks:
            self._tasks[file] = CrontabTasks(self._inspector, file, self._schedules, self._mailer)
        return self._tasks[file]

    def begin(self) -> None:
        """What a start does and a reload does not."""
        for tasks in self._tasks.values():
            places.check_state(self._inspector, tasks.pid_files.folder)
            tasks.enqueue_at_boot()
            tasks.pid_files.end_leftovers()

    def confirm(self) -> None:
        """Stores the schedules once more, as soon as the worker has registered.

        We store an entry, and a runner that cannot see our file starts before our worker has. It
        has a like entry, finds ours unserved, and takes it over as moved. Ours would never run.
        """
        if not self.confirmed and self._schedules.are_served(self._wanted):
            self._schedules.replace(self._wanted, only_missing=True)
            self.confirmed = True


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
        reading = self._sources.read(command.check_users)
        return reading if asked or self._sources.fingerprint() == self._seen else None
