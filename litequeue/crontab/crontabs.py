"""Keeps the stored schedules in step with all the crontabs of one runner."""

import os

from litequeue.api import crontab_support
from litequeue.api.crontab_schedules import CrontabSchedules
from litequeue.api.lite_queue import LiteQueue
from litequeue.crontab import mail, places
from litequeue.crontab.sources import Reading, Sources
from litequeue.crontab.tasks import CrontabTasks
from litequeue.model.schedules.schedule import Schedule
from litequeue.model.text import count, excerpt, printable
from litequeue.worker.reporting.log import log


class Crontabs:
    def __init__(self, lq: LiteQueue, sources: Sources) -> None:
        self._lq, self._sources = lq, sources
        self._schedules = CrontabSchedules(lq)
        self._mailer = mail.Mailer()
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
        crontab_support.report_bad_crontabs(self._lq, problems)
        entries = [entry for file in reading.files for entry in file.entries]
        if any(mail.recipients(entry.env) for entry in entries):
            self._mailer.find_sendmail()  # To say now if there is none.
        if reading.files or not reading.errors:
            loaded = count(len(entries), "entry", "entries")
            paths = ", ".join(path for path in self._sources.paths if path not in reading.errors)
            location = crontab_support.location(self._lq)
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

    def _tasks_of(self, file: str) -> CrontabTasks:
        if file not in self._tasks:
            self._tasks[file] = CrontabTasks(self._lq, file, self._schedules, self._mailer)
        return self._tasks[file]

    def begin(self) -> None:
        """What a start does and a reload does not."""
        for tasks in self._tasks.values():
            places.check_state(self._lq, tasks.pid_files.folder)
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
