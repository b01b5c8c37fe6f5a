"""`Inspector`: all that the commands, the dashboard and the crontab runner need beyond the API.

It is private to the package. Those programs reach the store, the worker and the private parts of a
`LiteQueue` only through this module. Beside it they use the worker's `log`, and `foreground`.
"""

import os
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import msgspec

from litequeue.api import deferred, overview, waiting
from litequeue.api.handles import Action, Job, Queue, Selection
from litequeue.api.lifecycle import check_pool_sizes
from litequeue.api.limits import LimitDetails, known_limits
from litequeue.api.lite_queue import LiteQueue
from litequeue.api.named import NamedTask, named, nearest, outlines
from litequeue.api.overview import Attention, Overview
from litequeue.api.task import Task
from litequeue.api.waiting import Reason
from litequeue.api.wording import version
from litequeue.model import checks, clock
from litequeue.model.codec import details, messages
from litequeue.model.conditions import Requires, check_requires
from litequeue.model.crontabs import Command, ScheduleChanges, StoredEntry, label_of
from litequeue.model.errors import InvalidValue
from litequeue.model.filters import Page
from litequeue.model.journal import Key, RetryBlock
from litequeue.model.limits import Caps, StoredLimit
from litequeue.model.options import Changes, Lane, NewJob, Scope
from litequeue.model.outline import TaskOutline
from litequeue.model.values import Activity, JobInfo, LimitInfo, LogLine, ScheduleInfo, State
from litequeue.store import activity, crontabs, job_rows, journal, lanes, limits, schedules, spent
from litequeue.store.engine.database import Database
from litequeue.store.engine.transaction import Transaction
from litequeue.store.opening import open_any_format, parse_url
from litequeue.store.queries import listing, live_workers, search, selections, timeline
from litequeue.store.queries.search import Search
from litequeue.store.queries.selections import Reach as Reach
from litequeue.store.spent import SpentForm as SpentForm
from litequeue.store.spent import new_form as new_form
from litequeue.worker.context import current_attempt
from litequeue.worker.running.outcomes import LeftToNewerWorker

if TYPE_CHECKING:
    from litequeue.store.doctor import Finding
    from litequeue.worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Preview:
    """What an action would do. `carry_out` then does no more than that."""

    action: Action
    #: The jobs that it would act on, oldest first.
    ids: list[int]
    reach: Reach

    @property
    def also_cancelled(self) -> int:
        """How many other jobs it would cancel, as they run `after` these or descend from them."""
        return len(self.reach.cancelled)


@dataclass(frozen=True, slots=True)
class Form:
    """What a form says of itself. A program that posts may leave out either."""

    #: From `new_form`. The first transaction that acts on it uses it up.
    once: str | None
    #: What its page showed, as a job's `version` or as a `stamp`.
    seen: str | None

    def spend(self, tx: Transaction) -> None:
        if self.once is not None:
            spent.spend_form(tx, self.once)

    def expect(self, what: str, found: object) -> None:
        if self.seen not in (None, stamp(found)):
            raise Outdated(f"{what} has changed since that was shown, so nothing was done.")


class Outdated(InvalidValue):
    """A form showed something that no longer holds."""


def stamp(shown: object) -> str:
    return f"{zlib.crc32(msgspec.json.encode(shown)):08x}"


@dataclass(frozen=True, slots=True)
class Timing:
    """A schedule's times as they are in force, and as a reset would make them."""

    when: str
    tz: str | None
    defined_when: str
    defined_tz: str | None
    #: The other options that an update has changed.
    other_edits: tuple[str, ...]

    @classmethod
    def of(cls, row: schedules.Stored) -> "Timing":
        defined = dict(schedules.defined_settings(row))
        when, tz = defined.pop("rule_text"), defined.pop("tz")
        edits = [name for name, value in defined.items() if getattr(row, name) != value]
        others = tuple(name for name in edits if name not in ("rule", "override"))
        return cls(row.rule_text, row.tz, when, tz, others)


class Inspector:
    """It keeps no state, so make one wherever it is needed. `lq` may be opened later."""

    def __init__(self, lq: LiteQueue) -> None:
        self.lq, self._shared = lq, lq._shared

    @property
    def _db(self) -> Database:
        return self._shared.db

    def _scope(self, namespace: str | None = None) -> Scope:
        return self._shared.scope(namespace, None, None)

    # The LiteQueue itself.

    @property
    def location(self) -> str:
        """The database's path, or its URL without any password."""
        return self._db.location

    @property
    def max_payload(self) -> int:
        return self._shared.registry.max_payload

    def task_names(self) -> set[str]:
        """Of the declared tasks, without their aliases."""
        return {handler.name for handler in self._shared.registry.handlers.copy().values()}

    def namespace_seen(self, namespace: str | None) -> str | None:
        """What a listing with this `namespace=` covers. None is all of them."""
        return self._shared.visible(namespace)

    def namespace_acted_on(self, namespace: str | None) -> str:
        """The one that a call on a queue or a schedule means by this `namespace=`."""
        return self._shared.namespace(namespace)

    def now(self) -> datetime:
        """By the database's clock."""
        return clock.to_datetime(self._db.now())

    def probe(self) -> None:
        """Raises within about a second if the database does not answer."""
        self._db.read(lanes.paused_queues, patience=1)

    def run_worker(
        self,
        on_start: Callable[[], None],
        *,
        threads: int,
        processes: int | None,
        coroutines: int | None,
        queues: Collection[str] | None,
        fair: bool,
        schedules: bool,
        stop_timeout: float,
        burst: bool,
    ) -> None:
        """`lq.run`, but it leaves logging alone, and with `burst` it returns once it is idle."""

        def start() -> "Worker":
            # One that the application's import started would go on with its own threads and queues.
            self.lq.stop(timeout=stop_timeout)
            sizes = check_pool_sizes(threads, processes, coroutines, fair, schedules)
            worker = self.lq._start(sizes, queues)
            on_start()
            return worker

        deferred.foreground.run(start, stop_timeout, burst=burst)

    # The whole database.

    def overview(self, namespace: str | None = None) -> Overview:
        return overview.read(self._db, self._scope(namespace))

    def attention(self, of: Overview, most: int | None) -> Attention:
        """The `most` important notices of each kind."""
        return overview.attention(self._db, of, self.schedules(of.scope.namespace), most)

    def activity_by_lane(self, since: int) -> dict[Lane, Activity]:
        """An entry for each active task of each queue. One read serves any number."""
        return self._db.read(lambda tx: activity.by_lane(tx, self._scope(), since))

    def queues(self, namespace: str | None, name: str | None) -> list[Queue]:
        """The queues in use that match. None matches all."""
        return [
            each
            for each in self.lq.queues()
            if namespace in (None, each.namespace) and name in (None, each.name)
        ]

    # Tasks, as their workers have stored them.

    def stored_tasks(self, namespace: str | None = None) -> dict[str, TaskOutline]:
        """Those that can be enqueued by name, in order, and without their aliases."""
        found = outlines(self._shared, namespace)
        return {name: found[name] for name in sorted(found) if found[name].name == name}

    def named(self, name: str, namespace: str) -> NamedTask:
        """`lq.named` for one namespace, whose workers may have other code than the rest."""
        return named(self._shared, name, namespace)

    def unknown_limit(self, name: str) -> str | None:
        """Says so if no limit or task has this name."""
        known = {*self.stored_tasks(), *(each.name for each in self.visible_limits())}
        if name in known:
            return None
        return f"No worker has declared a limit or a task {name!r}.{nearest(name, known)}"

    def enqueue(
        self, task: NamedTask, arguments: Mapping[str, Any], form: Form, **options: Any
    ) -> Job[Any]:
        args, kwargs = task.outline.call_from(arguments)
        task = task.using(**options)
        task._when_stored = lambda tx, ids: form.spend(tx)
        return task.enqueue(*args, **kwargs)

    # Limits.

    def visible_limits(self) -> list[LimitInfo]:
        """`lq.limits`. If it is confined to a namespace, only those that have a task of that."""
        every = self.lq.limits()
        if self.namespace_seen(None) is None:
            return every
        ours, details = {*self.stored_tasks(), *self.tasks_in_use()}, self.limits()
        names = {name for name, each in details.items() if ours.intersection(each.tasks)}
        return [each for each in every if each.name in names]

    def limits(self) -> dict[str, LimitDetails]:
        """By name. Beside those of `lq.limits`, it has some that limit nothing."""
        return self._db.read(self._limits)

    def limit(self, name: str) -> LimitDetails:
        return self._db.read(partial(self._limit, name))

    def _limits(self, tx: Transaction, *also: str) -> dict[str, LimitDetails]:
        known = dict.fromkeys(also, StoredLimit()) | known_limits(self._shared, limits.stored(tx))
        own = self.namespace_seen(None)
        every = lanes.in_scope(tx, Scope(None)).values() if own else ()
        others = frozenset(lane.task for lane in every if lane.namespace != own)
        return {name: LimitDetails.of(name, row, tx.now, others) for name, row in known.items()}

    def _limit(self, name: str, tx: Transaction) -> LimitDetails:
        return self._limits(tx, checks.name("name", name))[name]

    def some_holds(self, limit: LimitDetails, most: int) -> dict[str, datetime]:
        """When each ends, by `limit_key`. Jobs without a key have the empty one."""
        if not limit.held_until or limit.reaches_others:
            return {}
        found = self._db.read(lambda tx: limits.some_holds(tx, limit.name, most))
        return {key: clock.to_datetime(until) for key, until in found.items()}

    def set_limit(self, name: str, options: Mapping[str, Any] | None, form: Form) -> None:
        """None resets it. `form` has seen its `caps`."""
        Caps.checked(options or {}, least=0)

        def write(tx: Transaction) -> None:
            form.expect(f"The limit {name!r}", self._limit_to_change(tx, name, form).caps)
            if options is None:
                limits.override(tx, name, {})
            else:
                self.lq.limit(name)._store(tx, options)

        self._db.write(write)

    def release_holds(self, name: str, form: Form) -> None:
        """`form` has seen its `held_until`."""

        def write(tx: Transaction) -> None:
            form.expect(f"The hold on {name!r}", self._limit_to_change(tx, name, form).held_until)
            limits.release(tx, name)

        self._db.write(write)

    def _limit_to_change(self, tx: Transaction, name: str, form: Form) -> LimitDetails:
        form.spend(tx)
        if (limit := self._limit(name, tx)).reaches_others:
            raise InvalidValue(
                f"The limit {name!r} also holds for the jobs of other namespaces, so nothing was "
                "changed. Use a dashboard that sees them all."
            )
        return limit

    # Schedules.

    def schedules(self, namespace: str | None, name: str | None = None) -> list[ScheduleInfo]:
        """The schedules that match. None matches all."""
        return [
            each
            for each in self.lq.schedules.list()
            if namespace in (None, each.namespace) and name in (None, each.name)
        ]

    def command_of(self, schedule: ScheduleInfo) -> Command | None:
        """None unless the schedule is a crontab's entry. Its variables' values are hidden."""
        if label_of(schedule.task) is None:
            return None
        stored = self._db.read(lambda tx: schedules.find(tx, schedule.namespace, schedule.name))
        return None if stored is None else crontabs.shown_command(stored)

    def run_unless_just_run(self, name: str, namespace: str | None, seen: int) -> Job[Any]:
        """`run_now`, unless an extra run has been asked for since the last run was job `seen`."""

        def run(tx: Transaction, namespace: str, name: str) -> int:
            row = schedules.find(tx, namespace, name)
            # The time of a slot's run is never past `position`, and that of an extra run is.
            if row and row.last_job not in (None, seen) and (row.last_at or 0) > row.position:
                raise InvalidValue(
                    f"{name} has just been run, as job {row.last_job}, so it was not run again."
                )
            return schedules.run_now(tx, namespace, name)

        return self._shared.job_handle(self.lq.schedules._act(run, name, namespace))

    def timing(self, schedule: ScheduleInfo) -> Timing:
        def read(tx: Transaction) -> schedules.Stored:
            key = schedule.namespace, schedule.name
            if declared := self._shared.registry.schedules.get(key):
                return schedules.find(tx, *key) or schedules.as_new(declared, tx.now)
            return schedules.get(tx, *key)

        return Timing.of(self._db.read(read))

    def retime(self, schedule: ScheduleInfo, form: Form, when: object, tz: str | None) -> None:
        """`...` keeps the times, and None the zone."""
        edit = self.lq.schedules._editor(when, {"tz": tz} if tz else {})
        self._edit_schedule(schedule, form, edit)

    def reset_schedule(self, schedule: ScheduleInfo, form: Form) -> None:
        self._edit_schedule(schedule, form, schedules.reset)

    def _edit_schedule(
        self, schedule: ScheduleInfo, form: Form, edit: Callable[[Transaction, str, str], None]
    ) -> None:
        """`form` has seen its `timing`."""

        def guarded(tx: Transaction, namespace: str, name: str) -> None:
            form.spend(tx)
            form.expect(f"The schedule {name!r}", Timing.of(schedules.get(tx, namespace, name)))
            edit(tx, namespace, name)

        self.lq.schedules._act(guarded, schedule.name, schedule.namespace)

    # Jobs by their ids.

    def infos(self, ids: Sequence[int]) -> list[JobInfo]:
        """Those of the jobs that still exist."""
        return self._db.read(lambda tx: listing.infos(tx, ids)) if ids else []

    def why_it_waits(self, job: JobInfo, known: Overview | None = None) -> Reason | None:
        """None if it has finished, or runs as it should. An overview at hand may save a read."""
        if known is None or known.scope.namespace not in (None, job.namespace):
            known = self.overview(job.namespace)
        return waiting.of_job(self._db, job, known.survey)

    def timeline(self, job: JobInfo) -> timeline.Timeline:
        return self._db.read(lambda tx: timeline.read(tx, job.id))

    def handled_errors(self, job: JobInfo) -> list[tuple[str, str]]:
        return self._db.read(lambda tx: timeline.handled_errors(tx, job.id))

    def checkpoint(self, job: JobInfo) -> str | None:
        """As JSON."""
        stored = self._db.read(lambda tx: journal.value_of(tx, job.id, Key("checkpoint")))
        return stored and details.split(stored)[0]

    def retry_blocks(self, ids: Sequence[int]) -> dict[int, RetryBlock]:
        """For those of the jobs that refuse a plain retry."""
        return self._db.read(lambda tx: timeline.retry_blocks(tx, ids))

    def follow_log(self, job: Job[Any]) -> Iterator[LogLine]:
        """Yields each line as it is stored, until the job has finished."""
        after = 0
        while True:
            page, over = job._log_page(after)
            yield from page.lines
            if over:
                return
            after = page.end
            time.sleep(0.1)

    # These three take the `version` of the job that someone has `seen`, or None for any. They check
    # it in the transaction that acts, so that of two processes with the same form only one does.

    def retry(self, job: Job[Any], seen: str | None, *, restart: bool) -> None:
        guard = partial(_lock_as_seen, job.id, seen)
        deferred.repair.retry_job(self._db, job.id, restart, guard=guard)

    def delete(self, job: Job[Any], seen: str | None) -> None:
        deferred.repair.delete_job(self._db, job.id, partial(_lock_as_seen, job.id, seen))

    def send_if_it_fits(
        self, job: Job[Any], name: str, value: object, seen: str | None = None
    ) -> None:
        """`job.send`, unless the job waits for this message, and would step over this value."""
        name = checks.name("A message's name", name)
        text = messages.encode(f"The message {name!r}", value, self.max_payload, None)

        def guard(tx: Transaction) -> None:
            _lock_as_seen(job.id, seen, tx)
            schema = journal.awaited_schema(tx, job.id, name)
            if schema and (misfit := messages.misfit_for_schema(schema, text)):
                raise InvalidValue(
                    f"Job {job.id} waits for {name!r} as {messages.type_name(schema)}, and this "
                    f"value does not fit: {misfit}. Nothing was sent."
                )

        deferred.messages.send(self._db, job.id, name, text, None, guard=guard)
        if self._shared.on_new_work:
            self._shared.on_new_work(None)

    def pause(self, job: Job[Any], form: Form) -> bool:
        """It means the same in every state, and a busy job must not be able to outrun it."""
        return deferred.steering.pause_job(self._db, job.id, form.spend)

    def resume(self, job: Job[Any], form: Form) -> bool:
        return deferred.steering.resume_job(self._db, job.id, form.spend)

    def set_priority(self, job: Job[Any], priority: int, form: Form) -> bool:
        """`form` has seen its priority."""

        def guard(tx: Transaction) -> None:
            form.spend(tx)
            job_rows.lock_one(tx, job.id)
            form.expect(f"The priority of job {job.id}", listing.infos(tx, [job.id])[0].priority)

        changes = Changes.checked(priority=priority, at=None, queue=None, meta=None)
        return deferred.steering.update_job(self._db, job.id, changes, guard)

    def retry_forgetting(self, job: Job[Any], names: Sequence[str], form: Form) -> None:
        def guard(tx: Transaction) -> None:
            form.spend(tx)
            _lock_as_seen(job.id, form.seen, tx)

        deferred.repair.retry_job(self._db, job.id, False, names, guard)

    def reach_of_forgetting(self, job: Job[Any]) -> Reach:
        return Reach(retried=deferred.repair.also_retried(self._db, [job.id], forgetting=True))

    def reach_of_restart(self, job: Job[Any]) -> Reach:
        return selections.reach_of_loss(self._db, [job.id], restart=True)

    # Selections of jobs.

    def narrowed(
        self,
        selection: Selection,
        *,
        states: Iterable[State] = State,
        error_type: str | None = None,
        error_line: str | None = None,
        or_json: str | None = None,
        **instants: datetime,
    ) -> Selection:
        """Only the jobs in any of `states`. With a task, `error_type` gives an `ErrorGroup`'s.

        The other arguments are a `Filter`'s. `instants` are its times, such as `failed_since`.
        """
        times = {name: checks.instant(name, value) for name, value in instants.items()}
        wanted = msgspec.structs.replace(selection._in(states), or_json=or_json, **times)
        for name, text in {"error_type": error_type, "error_line": error_line}.items():
            if text is not None:
                wanted = msgspec.structs.replace(wanted, **{name: checks.key(name, text)})
        return Selection(self._shared, wanted, selection._counted)

    def newest(self, selection: Selection, limit: int) -> list[JobInfo]:
        """`lq.jobs` for a selection, which may be `narrowed`."""
        return Search(self._db, selection._wanted).page(Page(limit=limit))

    def oldest_from(self, selection: Selection, first: int, limit: int) -> list[int]:
        """The ids of the oldest matches, from the id `first` on."""
        return search.oldest_from(self._db, selection._wanted, first, limit)

    def newest_errors(self, selection: Selection, most: int) -> selections.Errors:
        """`errors` for only the newest `most` jobs that have one, which bounds its cost."""
        return selections.newest_groups(self._db, selection._failing(), most)

    def among(self, selection: Selection, ids: Iterable[int]) -> list[int]:
        """Those of the jobs that exist and match, oldest first."""
        return Search(self._db, selection._wanted).matching(ids)

    def preview(
        self, selection: Selection, action: Action, only: Iterable[int] | None = None
    ) -> Preview:
        """`only` names jobs to keep to, such as ticked rows."""
        found = selection._search_for(action)
        ids = found.ids() if only is None else found.matching(only)
        if action == "retry":
            return Preview(action, ids, Reach(retried=deferred.repair.also_retried(self._db, ids)))
        return Preview(action, ids, selections.reach_of_loss(self._db, ids))

    def carry_out(self, selection: Selection, action: Action, ids: Iterable[int]) -> int:
        """Acts on those of a preview's jobs that still match, and returns on how many."""
        return self.counted(selection, ids)._act(action)

    def steerable(self, selection: Selection, action: str, only: Iterable[int] | None) -> list[int]:
        """`preview`'s ids, for the actions "pause", "resume" and "update"."""
        found, steering = selection._search_for(action), deferred.steering
        ids = found.ids() if only is None else found.matching(only)
        if action == "update":
            return ids
        return (steering.pausable if action == "pause" else steering.resumable)(self._db, ids)

    def counted(self, selection: Selection, ids: Iterable[int]) -> Selection:
        """Its actions touch only those of these jobs that still match."""
        return Selection(self._shared, selection._wanted, sorted(set(ids)))

    def only_asked_to_stop(self, plan: Preview, done: int) -> int:
        """How many of those that a cancel was `done` to were running, and so may still succeed."""
        if plan.action != "cancel":
            return 0
        return max(done - len(self.among(self.lq.select(state=State.CANCELLED), plan.ids)), 0)

    # For the crontab runner, whose worker runs in this process.

    def declare_supervising(self) -> None:
        """Says that every handler only waits on a program, which has a session of its own."""
        self._shared.registry.only_supervises = True

    def report_load_errors(self, errors: Sequence[str]) -> None:
        """Has `status` show these, for as long as this worker lives or until the next call."""
        self._shared.registry.load_errors = tuple(errors)
        self._shared.registry.announce()

    def leave_if_newer(self, reason: str) -> None:
        """Hands the caller's job back for another worker, if it was enqueued since ours started."""
        if (attempt := current_attempt.get()) and attempt.claim.may_be_newer:
            raise LeftToNewerWorker(reason)

    def served_tasks(self, namespace: str) -> set[str]:
        """Those that some live worker has."""
        live = live_workers.live(self._db, namespace)
        return {task for worker in live for task in worker.profile.tasks}

    def other_writers(self) -> list[str]:
        """On PostgreSQL, the roles that can change jobs, but for ours and the administrators."""
        return self._db.read(crontabs.other_writers)

    def whole_command(self, job_id: int) -> Command:
        """That of a run, with the values of its variables, which its `JobInfo` hides."""
        return self._db.read(lambda tx: crontabs.whole_command(tx, job_id))

    def tasks_in_use(self) -> set[str]:
        """Those that have had a job, whether or not any code declares them."""
        found = self._db.read(lambda tx: lanes.in_scope(tx, self._scope()))
        return {lane.task for lane in found.values()}

    def restrict(self, task: str, requires: Requires | None, limit: str | None) -> None:
        """Gives a declared task other conditions, and another limit, also for its waiting jobs."""
        registry = self._shared.registry
        old, wanted = registry.handlers[task], (check_requires(requires), limit or task)
        if (old.requires, old.limit) != wanted:
            registry.handlers[task] = replace(old, requires=wanted[0], limit=wanted[1])
            registry.revision += 1
            registry.announce()

    def without_on_dead(self, task: Task[P, R]) -> Task[P, R]:
        bare = task.using()
        bare._options = msgspec.structs.replace(bare._options, on_dead=None)
        return bare

    def job_for_schedule(self, task: Task[[Command], Any], command: Command) -> NewJob:
        """As `lq.schedules.add` would store it."""
        return task._job_for_schedule((command,), {})

    def stored_entries(self, names: Iterable[str] | None = None) -> dict[str, StoredEntry]:
        """By name. None gives all."""
        return self._db.read(lambda tx: crontabs.entries(tx, names))

    def change_schedules(
        self, plan: Callable[[dict[str, StoredEntry]], ScheduleChanges]
    ) -> ScheduleChanges:
        """Reads all entries and makes the changes in one transaction, which may be tried again."""
        return self._db.write(lambda tx: crontabs.change_schedules(tx, plan(crontabs.entries(tx))))

    # The dashboard's forms and sessions.

    def check_form(self, form: Form) -> None:
        if (once := form.once) is not None:
            self._db.read(lambda tx: spent.check_form(tx, once))

    def spend_form(self, form: Form) -> None:
        """For an action that takes many transactions."""
        self._db.write(form.spend)

    def is_signed_out(self, session: str) -> bool:
        return spent.is_signed_out(self._db, session)

    def sign_out(self, session: str, until: int) -> None:
        spent.sign_out(self._db, session, until)


def _lock_as_seen(job_id: int, seen: str | None, tx: Transaction) -> None:
    job_rows.lock_one(tx, job_id)
    if seen is not None and seen != version(job := listing.infos(tx, [job_id])[0]):
        raise Outdated(
            f"Job {job_id} has changed since that page was shown, and is now {job.state}. "
            "Nothing more was done."
        )


# These take a path or a URL, as they come before there is a `LiteQueue`, or work on a database that
# none could open: an older or a damaged one. Each imports the large module that only it needs.


def open_existing(database: str) -> LiteQueue:
    """Opens a queue's database as an onlooker, who never creates or converts one."""
    return LiteQueue()._open(database, create=False)


def path_as_written(database: str) -> Path | None:
    """An SQLite file's path, with its links still in it. None for PostgreSQL."""
    if "://" in database:
        url = parse_url(database)
        if url.get_backend_name() != "sqlite":
            return None
        database = url.database or ""
    return Path(os.path.expanduser(database))


def back_up(database: str, destination: Path) -> None:
    with closing(open_any_format(database)) as db:
        db.backup(destination)


def upgrade(database: str) -> tuple[int, int]:
    """Returns its format before and after."""
    from litequeue.store.schema import migrations

    with closing(open_any_format(database)) as db:
        before = db.format
        migrations.upgrade(db)
    return before, db.format


def examine(database: str) -> "list[Finding]":
    from litequeue.store import doctor

    return doctor.examine(database)


def copy(source: str, destination: str, on_progress: Callable[[int, int], None]) -> int:
    """Returns how many jobs it copied. `on_progress` gets the rows done, and the rows in all."""
    from litequeue.store.copy import copy_queue

    return copy_queue(source, destination, on_progress)
