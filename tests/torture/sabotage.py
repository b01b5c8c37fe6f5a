"""Breaks the product inside the tortured processes, to show that the checker notices.

A patch whose target is gone raises, and one that is never reached is reported by the checker.
"""

import itertools
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from msgspec.structs import replace

from litequeue import JobNotFound
from litequeue.model.options import NewJobs
from litequeue.store import job_rows
from litequeue.store.engine.transaction import Total
from litequeue.store.enqueue import enqueue
from litequeue.worker.running import outcomes
from tests.torture.ledger import Kind


class _Undo(Exception):
    pass


def _token(original, reached):
    """Every claim has the same token, so a former owner's passes for the current one's."""
    return SimpleNamespace(randbits=lambda bits: reached() or 1)


def _liveness(original, reached):
    """Workers that are alive are taken for dead. Only at first, or no long job would ever end."""
    checks = itertools.count()

    def living(self, *args, **kwargs):
        reached()
        if next(checks) < 20:
            self._db.living = lambda workers: set()
        try:
            return original(self, *args, **kwargs)
        finally:
            vars(self._db).pop("living", None)

    return living


def _commit(original, reached):
    """`enqueue` returns for some jobs whose transaction was not committed."""

    def submit_one(db, options, arguments):
        if options.task != "doomed":
            return original(db, options, arguments)

        def work(tx):
            raise _Undo(*enqueue(tx, [NewJobs(options, [arguments])]))

        reached()
        try:
            db.write(work)
        except _Undo as undone:
            return undone.args[0]

    return submit_one


def _counters(original, reached):
    """A failure is committed without its count."""

    def flush(tx):
        for key in [key for key in tx.counters if key[1] == Total.FAILED]:
            reached()
            del tx.counters[key]
        original(tx)

    return flush


def _gives(value):
    """The function does nothing."""
    return lambda original, reached: lambda *args, **kwargs: reached() or value


def _with(change):
    """The function is called with other arguments."""
    return lambda original, reached: lambda *args: reached() or original(*change(*args))


def _false_cancel(original, reached):
    """`cancel` says that it did, unless the job is a workflow, which would wait for ever."""

    def cancel(tx, job_id):
        if job_rows.lock_one(tx, job_id).is_workflow:
            return original(tx, job_id)
        return reached() or True

    return cancel


def _stray_cancel(original, reached):
    """A cancel also hits the job before."""

    def cancel(tx, job_id):
        with suppress(JobNotFound):
            reached() or original(tx, job_id - 1)
        return original(tx, job_id)

    return cancel


def _no_timeout(original, reached):
    """No attempt gets a deadline."""

    def begin(executor, attempt):
        began = original(executor, attempt)
        attempt.deadline = reached()
        return began

    return begin


def _blind_to_running(original, reached):
    """A running job does not count as holding its key."""

    def key_use(tx, namespace, key):
        use = original(tx, namespace, key)
        waiting = [(row, task) for row, task in use.unfinished if row.holder is None]
        return reached() or use._replace(unfinished=waiting)

    return key_use


def _lost_replacement(original, reached):
    return lambda tx, row, job, leader: reached() or row.id


def _innocent_child(original, reached):
    """A child's death is taken for an interruption, the first time."""

    def of_kill(attempt, error, now):
        if attempt.claim.attempt > 1:
            return original(attempt, error, now)
        return reached() or outcomes.of_interruption(attempt, now)

    return of_kill


def _spawn_twice(original, reached):
    def spawn(tx, claim, entry, new, items):
        if new[0].options.task == "part":
            reached() or enqueue(tx, new)
        return original(tx, claim, entry, new, items)

    return spawn


def _reversed_results(original, reached):
    return lambda run, ids, *rest: reached() or original(run, ids[::-1], *rest)


def _more_slots(original, reached):
    def start(lq, **options):
        reached() or original(lq, **options | {"coroutines": 1000})

    return start


def _unheard_pause(original, reached):
    """A worker never learns that a job of its own is paused."""

    def holdings(tx, worker):
        found = original(tx, worker)
        return {job: reached() if asked == "pause" else asked for job, asked in found.items()}

    return holdings


def _ready_although_paused(original, reached):
    """An update of its time puts a paused job back in line."""

    def move(tx, rows, changes):
        reached() or job_rows.resume(tx, rows)
        original(tx, job_rows.lock(tx, [row.id for row in rows]), changes)

    return move


def _first_resume_is_lost(original, reached):
    seen = set()

    def resume_job(db, job_id):
        if job_id in seen:
            return original(db, job_id)
        return reached() or seen.add(job_id)

    return resume_job


class Sabotage(NamedTuple):
    #: As `module:name` or `module:Class.name`, below `litequeue`.
    target: str
    #: From the original, and a function to call on each use, to what stands in for it.
    replace: Callable
    #: The property that must then be reported broken.
    breaks: str


SABOTAGES = {
    "token": Sabotage(
        "worker.dispatch.picker:secrets", _token, "only the current owner records an outcome"
    ),
    "recovery": Sabotage("store.finish:recover", _gives([]), "every job finishes"),
    "theft": Sabotage(
        "store.workers:beat",
        # A worker that was given no `stall_timeout` registers one all the same.
        _with(lambda tx, id, profile, _, report: (tx, id, profile, profile.frozen_after, report)),
        "a living worker keeps its jobs",
    ),
    "commit": Sabotage("store.inserts:submit_one", _commit, "no accepted job is lost"),
    "liveness": Sabotage(
        "worker.chores.liveness:Liveness.run",
        _liveness,
        "a job runs again only after a failure a crash or a wait",
    ),
    "counters": Sabotage(
        "store.engine.transaction:Transaction.flush", _counters, "the counters equal the rows"
    ),
    "limits": Sabotage(
        "store.limits:room",
        _with(lambda tx, limits, key: (tx, None, key)),
        "concurrency limits hold",
    ),
    "cancel": Sabotage(
        "store.repair:_cancel", _false_cancel, "a cancelled job stops and is not run again"
    ),
    "stray-cancel": Sabotage(
        "store.repair:_cancel", _stray_cancel, "a job is cancelled only on request"
    ),
    "descendants": Sabotage(
        "store.cascades:bookmark_children", _gives(None), "a cancel takes the descendants along"
    ),
    "timeout": Sabotage(
        "worker.running.executor:Executor._begin", _no_timeout, "a timeout ends the attempt"
    ),
    "late": Sabotage(
        "store.finish:_apply",
        _with(lambda tx, outcome: (tx, replace(outcome, late=False))),
        "a late return is a success",
    ),
    "stuck": Sabotage(
        "store.finish:_apply",
        _with(lambda tx, outcome: (tx, replace(outcome, held=False))),
        "no job overlaps itself",
    ),
    "replace": Sabotage("store.enqueue:_replace", _lost_replacement, "the last replacement runs"),
    "follow-up": Sabotage(
        "store.enqueue:key_use", _blind_to_running, "a running job is followed and not replaced"
    ),
    "unique-for": Sabotage(
        "store.enqueue:open_window", _gives(None), "a unique for window has one job"
    ),
    "retention": Sabotage(
        "store.prune:find",
        _with(lambda tx, lanes: (tx, {0: list(itertools.chain(*lanes.values()))})),
        "only old finished jobs are pruned",
    ),
    "side-rows": Sabotage(
        "store.prune:_delete_side_rows", _gives([]), "a pruned job leaves nothing behind"
    ),
    "async-cancel": Sabotage(
        "worker.running.event_loop:Cancelling._cancel",
        _gives(None),
        "an async handler is really cancelled",
    ),
    "async-slots": Sabotage(
        "api.lite_queue:LiteQueue.start", _more_slots, "async jobs keep to their slots"
    ),
    "child-kill": Sabotage(
        "worker.child.parent:Batch._enforce_limits",
        _gives(None),
        "a child is signalled or killed",
    ),
    "child-death": Sabotage(
        "worker.running.outcomes:of_kill", _innocent_child, "a childs death is a failed attempt"
    ),
    "pause": Sabotage("store.workers:holdings", _unheard_pause, "a pause interrupts the handler"),
    "limit-change": Sabotage(
        "store.limits:override", _gives(None), "a changed limit holds within a second"
    ),
    "paused-start": Sabotage(
        "store.steering:_move",
        _ready_although_paused,
        "a paused job starts no run until its resume",
    ),
    "resume": Sabotage(
        "store.steering:resume_job",
        _first_resume_is_lost,
        "a resume frees the job and its descendants",
    ),
    "update": Sabotage("store.steering:merge_meta", _gives(None), "an update reaches the next run"),
    "spawn": Sabotage("store.enqueue:spawn", _spawn_twice, "a spawn makes its children once"),
    "gather": Sabotage(
        "worker.workflows.waits:gather_jobs",
        _reversed_results,
        "a gather gives the results of finished jobs in order",
    ),
    "suspend": Sabotage("worker.workflows.waits:suspend", _gives(None), "a suspend lasts its time"),
    "messages": Sabotage(
        "store.messages:take", _gives(None), "messages are taken once and in order"
    ),
    "sequence": Sabotage(
        "store.dependencies:back_of_sequence",
        _gives((0, None)),
        "a sequence runs one at a time in order",
    ),
}


def apply(name, ledger):
    module, _, path = SABOTAGES[name].target.partition(":")
    inside, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"litequeue.{module}:{inside}")
    reached = partial(ledger.note, Kind.SABOTAGED, list(SABOTAGES).index(name))
    setattr(owner, attribute, SABOTAGES[name].replace(getattr(owner, attribute), reached))
