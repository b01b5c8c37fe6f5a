"""The tasks of one crontab: its runs, and the alerts that follow them."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import takewhile
from random import SystemRandom

from litequeue.api.current_job import current_job
from litequeue.api.inspector import Inspector
from litequeue.api.schedules import define
from litequeue.api.task import Task
from litequeue.crontab import alerts, places
from litequeue.crontab.alerts import hook_of, report_of
from litequeue.crontab.command import Output, RequiredCommand, run_command
from litequeue.crontab.parse import Entry
from litequeue.crontab.runs import SUCCESS, failure
from litequeue.crontab.schedules import CrontabSchedules
from litequeue.model import clock
from litequeue.model.crontabs import Command, digest
from litequeue.model.errors import CommandFailed, DatabaseUnavailable, DuplicateJob, LiteQueueError
from litequeue.model.jobs import PAUSE_NOTE
from litequeue.model.retries import Abort
from litequeue.model.schedules import rules
from litequeue.model.schedules.cron import REBOOT
from litequeue.model.schedules.schedule import Policies, Schedule, When
from litequeue.model.text import printable, storable
from litequeue.model.values import JobInfo
from litequeue.system import sessions
from litequeue.worker.reporting.log import log

QUEUE = "crontab"
# How the last part of the name of an entry's own task begins.
_OWN = "entry_"
_LONGER_THAN_A_BOOT = timedelta(days=3650)
#: Without it, an alert that hangs would never be reported.
ALERT_TIMEOUT = timedelta(minutes=10)
#: A command may itself be what stops the runner, so it is not started again without end.
MOST_STARTS = 3


class CutShortTooOften(Abort):
    """A stop or a crash of the runner has ended each of a job's last attempts."""


class CrontabTasks:
    """The tasks are named after the file, so only its runners fire its schedules or edit them.

    A condition and a limit belong to a task, so an entry that has either gets a task of its own.
    That is named after the entry, so a run that waits follows an edit of those variables.
    """

    def __init__(
        self, inspector: Inspector, file: str, schedules: CrontabSchedules, mailer: alerts.Mailer
    ) -> None:
        self._inspector = inspector
        self._lq = lq = inspector.lq
        self._file, self._schedules, self._mailer = file, schedules, mailer
        self._label = places.label(file)
        self.pid_files = sessions.PidFiles(places.pid_folder(file, inspector.location), _warn_of)
        self._at_boot: list[tuple[Entry, Command]] = []
        self.name = name = f"crontab.{self._label}"
        alert = partial(lq.task, queue=QUEUE, retries=3, timeout=ALERT_TIMEOUT)
        on_dead = alert(self._on_dead, name=f"{name}.on_dead")
        self._on_success = alert(self._tell_of_success, name=f"{name}.on_success")
        self._mail = alert(self._deliver, name=f"{name}.mail")
        self._declare = partial(lq.task, self._run, queue=QUEUE, on_dead=on_dead)
        self._task = self._declare(name=name)
        self._own_tasks: dict[str, Task[[Command], str]] = {}
        #: The entries that have tasks of their own, by the last part of those tasks' names.
        self.restricted: dict[str, Entry] = {}

    def define(self, entries: Sequence[Entry], runner_arguments: Sequence[str]) -> list[Schedule]:
        """Notes the `@reboot` entries, and returns the schedules that the others need."""
        self.restricted = {_suffix(each): each for each in entries if each.requires or each.limit}
        for suffix, entry in self.restricted.items():
            self._restrict(suffix, entry)
        pairs = [(entry, self._command(entry, runner_arguments)) for entry in entries]
        self._at_boot = [pair for pair in pairs if pair[0].schedule == REBOOT]
        return [self._schedule(*pair) for pair in pairs if pair[0].schedule != REBOOT]

    def serve_earlier_runs(self, elsewhere: Mapping[str, Entry]) -> None:
        """For the runs of entries that are no longer `restricted` in this file.

        Call it once the schedules are stored, or a removed entry's run would get to start.
        """
        for task in self._inspector.tasks_in_use() | self._inspector.task_names():
            file, _, suffix = task.rpartition(".")
            if file == self.name and suffix.startswith(_OWN) and suffix not in self.restricted:
                self._restrict(suffix, elsewhere.get(suffix))

    def _restrict(self, suffix: str, entry: Entry | None) -> None:
        requires, limit = None, entry.limit if entry else None
        if entry and entry.requires:
            # Without the options, such as its name, by which like entries differ.
            env = {k: v for k, v in entry.env.items() if not k.startswith("LITEQUEUE_")}
            command = Command("", entry.requires, None, entry.user, env)
            requires = RequiredCommand(command, self.pid_files)
        if limit:
            self._lq.limit(limit, concurrency=1)
        if (name := f"{self.name}.{suffix}") not in self._own_tasks:
            shared = self._lq.limit(limit) if limit else None
            self._own_tasks[name] = self._declare(name=name, requires=requires, limit=shared)
        self._inspector.restrict(name, requires, limit)

    def enqueue_at_boot(self) -> None:
        """Enqueues the `@reboot` entries, unless that has been done in this boot."""
        boot = sessions.boot()
        with suppress(DuplicateJob), self._lq.batch() as batch:
            for position, (entry, command) in enumerate(self._at_boot):
                delay = SystemRandom().uniform(0, entry.jitter / clock.SECOND)
                task = self._task_for(entry).using(delay=delay)
                if position == 0:  # A batch is all or nothing, so one key will do.
                    task = task.using(key=f"{self._label} {boot}", unique_for=_LONGER_THAN_A_BOOT)
                batch.add(task, replace(command, boot=boot))

    def _command(self, entry: Entry, runner_arguments: Sequence[str]) -> Command:
        return Command(
            *(entry.name, entry.command, entry.stdin, entry.user, dict(entry.env)),
            on_dead=entry.on_dead,
            on_success=entry.on_success,
            file=storable(self._file, 4096),
            runner_arguments=tuple(storable(word, 4096) for word in runner_arguments),
            mails_only_failures=entry.mails_only_failures,
        )

    def _task_for(self, entry: Entry) -> Task[[Command], str]:
        is_own = _suffix(entry) in self.restricted
        task = (self._own_tasks[f"{self.name}.{_suffix(entry)}"] if is_own else self._task).using(
            retries=entry.retries,
            timeout=entry.timeout and entry.timeout / clock.SECOND,
            expires=entry.expires and entry.expires / clock.SECOND,
        )
        return self._inspector.without_on_dead(task) if entry.on_dead is None else task

    def _schedule(self, entry: Entry, command: Command) -> Schedule:
        when = When(rules.NEVER) if entry.times is None else When.parse(entry.times, entry.tz)
        policies = Policies(
            entry.missed, entry.overlap, entry.jitter, entry.tz, stale_after=entry.stale_after
        )
        job = self._inspector.job_for_schedule(self._task_for(entry), command)
        return define(entry.name, job, when, policies, declared=False)

    def _still_wanted(self, command: Command) -> bool:
        if command.boot is not None:
            at_boot = [entry.name for entry, _ in self._at_boot]
            return command.boot == sessions.boot() and command.name in at_boot
        # The database decides, as another runner may have read a newer file than this one has.
        return self._schedules.has(self.name, command)

    def _run(self, command: Command) -> str:
        job = current_job()
        if command.boot not in (None, sessions.boot()):
            self._inspector.leave_if_newer("It is the @reboot run of another machine or container.")
        self._prepare(command)
        if not self._still_wanted(command):
            log.info("job %s is of a removed entry or an earlier boot, so it is cancelled.", job.id)
            assert job.id is not None
            self._lq.job(job.id).cancel()
            raise CommandFailed("The command was not started.")
        output = Output(command.name, mailed=bool(alerts.recipients(command.env)))
        try:
            text = self._execute(command, output)
        except BaseException:
            self._send_mail(command, output)
            raise
        if not command.mails_only_failures:
            self._send_mail(command, output)
        if command.on_success:
            report = report_of(command, job.id, job.attempt, SUCCESS, text)
            # What it runs is a variable's value, and so is not stored as a text that pages show.
            hook = replace(hook_of(command, "on_success", report), text="$LITEQUEUE_ON_SUCCESS")
            self._follow_up(self._on_success, hook)
        return text

    def _send_mail(self, command: Command, output: Output) -> None:
        if (text := output.for_mail()) and (sendmail := self._mailer.find_sendmail()):
            self._follow_up(self._mail, alerts.mail_of(sendmail, command, text))

    def _follow_up(self, task: Task[[Command], str], alert: Command) -> None:
        """An alert is a job of its own, so that it is retried, and shows as dead if that fails."""
        while True:
            try:
                task.enqueue(alert)
                return
            except DatabaseUnavailable:
                time.sleep(1)  # The run's own outcome would have to wait just as long.
            except LiteQueueError as error:  # That must not make a failure of the run itself.
                log.error("%s", printable(f"{alert.name} could not be enqueued: {error}"))
                return

    def _on_dead(self, dead_id: int) -> str:
        dead = next(iter(self._inspector.infos([dead_id])), None)
        if dead is None or dead.error is None:
            return "The run has been deleted, or has succeeded since, so nothing was sent."
        command = self._inspector.whole_command(dead_id)
        result = failure(dead.error)
        report = report_of(command, dead.id, dead.attempt, result.ending, result.output)
        return self._alert(hook_of(command, "on_dead", report))

    def _tell_of_success(self, command: Command) -> str:
        return self._alert(replace(command, text=command.on_success or ""))

    def _deliver(self, command: Command) -> str:
        return self._alert(alerts.addressed(command))

    def _alert(self, command: Command) -> str:
        self._prepare(command)
        return self._execute(command, Output(command.name))

    def _prepare(self, command: Command) -> None:
        # Again for each job, as the database may have been opened to others since the start.
        places.check_state(self._inspector, self.pid_files.folder)
        self.pid_files.end_leftovers(command.name, current_job().id)

    def _execute(self, command: Command, output: Output) -> str:
        job = current_job()
        assert job.id is not None
        if job.attempt > MOST_STARTS and _cut_short(self._lq.job(job.id).info()) >= MOST_STARTS:
            raise CutShortTooOften(
                f"The command was cut short {MOST_STARTS} times by a stop or a crash of the "
                "runner, so it is not started again. To run it once more, retry the job."
            )
        with self.pid_files.create(command.name, current_job().id) as pid_file:
            return run_command(command, pid_file, output)


def _suffix(entry: Entry) -> str:
    legible = re.sub("[^A-Za-z0-9]+", "_", entry.name)[:60]
    return f"{_OWN}{legible}_{digest(entry.name)[:8]}"


def _warn_of(session: int) -> None:
    log.warning("Ending session %d, which an earlier runner left behind.", session)


def _cut_short(job: JobInfo) -> int:
    """How many of its attempts in a row a stop or a crash has ended.

    A cancel also interrupts an attempt. But the retry after that moves the job's due time.
    """
    latest = takewhile(lambda each: each.outcome in ("interrupted", "crashed"), job.history[::-1])
    unasked = (each for each in latest if not (each.error and each.error.type == PAUSE_NOTE))
    return sum(each.started_at >= job.due_at for each in unasked)
