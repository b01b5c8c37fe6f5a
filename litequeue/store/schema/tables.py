"""The tables and indexes of the newest format.

Instants and durations are integer microseconds, flags are 0 or 1, and structures are JSON text.
There are no foreign keys, because a caller's connection may have them off.
"""

from enum import IntEnum
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Integer,
    MetaData,
    Table,
    Text,
    literal_column,
)
from sqlalchemy import text as sql_text

from litequeue.model.jobs import BLOCKED_STAGES, Stage
from litequeue.store.engine.sql import Either, unindexed

metadata = MetaData()
# SQLite's integers are all 64-bit, and only one spelled INTEGER can be the row id.
_Int = BigInteger().with_variant(Integer, "sqlite")
_RANDOM = Either(literal_column("random()"), literal_column("CAST(random() * 9e18 AS BIGINT)"))


def _int(name: str, **options: Any) -> Column[int]:
    return Column(name, _Int, **options)


def _count(name: str) -> Column[int]:
    return _int(name, nullable=False, server_default=sql_text("0"))


def _key(name: str, kind: Any = _Int) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _text(name: str, **options: Any) -> Column[str]:
    return Column(name, Text, **options)


def _table(name: str, *columns: Any, **options: Any) -> Table:
    return Table(f"litequeue_{name}", metadata, *columns, implicit_returning=False, **options)


# The format's number, the revisions of the schedules and limits, and the dashboard's sign-outs. The
# number is here because the application may use the file's `user_version`.
meta = _table("meta", _key("name", Text), _int("value", nullable=False), sqlite_with_rowid=False)

# A namespace, a queue and a task, under a small id with which every job index starts.
lanes = _table(
    "lanes",
    _int("id", primary_key=True),
    _text("namespace", nullable=False),
    _text("queue", nullable=False),
    _text("task", nullable=False),
    _count("keyed"),
    _text("unmet"),  # The condition that its ready jobs wait for, as a worker last found.
)

# A job. Its row is rewritten at each change of stage.
jobs = _table(
    "jobs",
    _int("id", primary_key=True),
    _int("lane", nullable=False),
    _int("stage", nullable=False),
    _count("rank"),  # Minus the priority, so that every index sorts upwards.
    _int("due_at", nullable=False),
    _int("holder"),  # The worker whose thread has the job. It can outlast the running stage.
    _int("token"),
    _int("expires_at"),  # Cleared by the first claim.
    _text("key"),
    _text("limit_key"),
    _text("schedule"),
    _text("schedule_namespace"),  # The lane's, repeated here so that an index finds the runs.
    _count("attempt"),
    _count("failures"),
    _count("crashes"),
    _count("cancel_requested"),
    _int("retries"),
    _int("timeout"),
    _int("enqueued_at", nullable=False),
    _int("first_due_at"),  # Set once a retry, or a schedule's jitter, has moved `due_at`.
    _int("started_at"),
    _int("finished_at"),
    _int("payload_size"),  # Set if the arguments are in `payloads`.
    _text("arguments", nullable=False),
    _text("on_dead"),
    _text("progress"),
    _text("error"),
    _text("result"),
    _text("call_note"),  # What `arguments` cannot say about the call.
    _int("parent"),  # The job that spawned it.
    _text("sequence"),
    _text("meta"),
    _int("sequence_hash"),
    _int("place"),  # In its sequence.
    _count("is_workflow"),  # Whether it has ever reached a spawn or a wait.
    # The wait at which it has stopped. The next claim clears these, and continues the attempt.
    _text("wait_kind"),
    _text("wait_name"),
    _int("wake_at"),  # The timeout of a `gather` or a `receive`, while the job is blocked at it.
    _text("retry_block"),  # A `RetryBlock`, if a plain retry would skip work that was undone.
    # The job whose pause has reached it: itself or an ancestor. If it runs, it is asked to stop.
    _int("paused_by"),
    _int("expires_in"),  # While it is paused, what was left until `expires_at`.
    _int("first_enqueued_at"),  # Set once "replace" has moved `enqueued_at`, for `max_delay`.
    # Makes its idempotency key unlike that of a job with the same id from before a restore.
    _int("nonce", nullable=False, server_default=_RANDOM),
    sqlite_autoincrement=True,
)

# Large arguments, kept out of the row that every change of stage rewrites.
payloads = _table("payloads", _key("job"), _text("arguments", nullable=False))

# An attempt that did not succeed.
attempts = _table(
    "attempts",
    _key("job"),
    _key("number"),
    _int("started_at", nullable=False),
    _int("finished_at", nullable=False),
    _text("outcome", nullable=False),
    _text("error"),
    _text("worker"),
)

# The columns after `at` are those of an `Entry`, which `model/journal.py` explains.
journal = _table(
    "journal",
    _key("job"),
    _key("kind", Text),
    _key("name", Text),
    _key("repeat"),
    _int("at"),  # When it ended, or an open wait began. Format 1 did not store that.
    _count("position"),
    _text("status", nullable=False),
    _int("deadline"),
    _text("arguments"),
    _text("code"),
    _count("cleans_up"),
    _text("accepts"),
    _text("value"),
)

# `job` waits until `blocker` has succeeded or, without `needs_success`, merely finished.
dependencies = _table(
    "dependencies",
    _key("job"),
    _key("blocker"),
    _key("needs_success"),
    _count("unchecked"),
    _count("kind"),  # See `store/dependencies.py`.
    sqlite_with_rowid=False,
)

# A message that is not yet taken.
# Concurrent senders can pick the same `number`, so each message also has a random `id`.
messages = _table(
    "messages",
    _key("job"),
    _key("name", Text),
    _key("number"),
    _key("id"),
    _int("sent_at", nullable=False),
    _count("unchecked"),
    _text("value", nullable=False),
)

# `job` may ask for the result of `result_of`, which is not its child, and so keeps it from pruning.
kept_results = _table("kept_results", _key("job"), _key("result_of"), sqlite_with_rowid=False)

# Several lines of a job's log, as JSON. See `store/logs.py`.
logs = _table(
    "logs",
    _key("job"),
    _key("end_byte"),
    _int("end_line", nullable=False),
    _text("lines", nullable=False),
)

#: Their rows belong to the job in their `job` column, and are deleted with it, in this order.
SIDE_TABLES = (dependencies, payloads, attempts, journal, logs, messages, kept_results)


class Work(IntEnum):
    """What is left to do about a job. The numbers are on disk."""

    #: To free or cancel the jobs that were to run after it. See `store/cascades.py`.
    DEPENDENTS = 0
    #: To cancel the jobs that it spawned. See `store/cascades.py`.
    CHILDREN = 1
    #: To delete its rows in the side tables, now that its own is gone. See `store/prune.py`.
    LEFTOVERS = 2
    #: To pause the jobs that it spawned, or to resume them. See `store/cascades.py`.
    PAUSE = 3
    RESUME = 4


# Where the `work` that follows from a job's end has stopped. See `store/bookmarks.py`.
bookmarks = _table(
    "bookmarks",
    _key("work"),
    _key("job"),
    _count("next_job"),
    _count("last_job"),
    _count("fate"),
    sqlite_with_rowid=False,
)

# A row for each `limit_key` with parked jobs in a lane. A turn looks for room at `check_at`, or
# without that, once a job with the key has ended.
parked_keys = _table(
    "parked_keys", _key("limit_key", Text), _key("lane"), _int("check_at"), sqlite_with_rowid=False
)

# The recent starts that count toward a `rate_limit`.
starts = _table(
    "starts",
    _key("job"),
    _key("token"),
    _text("task", nullable=False),  # The limit's name, which is a task's unless it is shared.
    _text("limit_key", nullable=False),
    _int("at", nullable=False),
    _int("kept_until"),  # Set if its window is longer than a day.
    sqlite_with_rowid=False,
)

# A limit that a worker has declared, or that was changed or held. See `store/limits.py`.
limits = _table(
    "limits",
    _key("name", Text),
    _int("concurrency"),
    _text("rate_limit"),
    _text("override"),  # The options that `set` gave, which win over the two before.
    _count("held_until"),  # The end of its latest hold, as it may have very many.
)

# No job under the limit `name`, and with this `limit_key`, starts before `until`.
holds = _table(
    "holds", _key("name", Text), _key("limit_key", Text), _count("until"), sqlite_with_rowid=False
)

# A `unique_for` window.
uniques = _table(
    "uniques", _key("digest", Text), _count("job"), _count("until"), sqlite_with_rowid=False
)

# A paused queue.
pauses = _table("pauses", _key("namespace", Text), _key("queue", Text), sqlite_with_rowid=False)

# Jobs by lane and stage.
# A value is the sum of its shards. Concurrent writers each have their own, and so never wait.
counters = _table(
    "counters", _key("lane"), _key("counter"), _key("shard"), _count("n"), sqlite_with_rowid=False
)

# The attempts that ended in one minute, by lane.
activity = _table(
    "activity",
    _key("minute"),
    _key("lane"),
    _key("shard"),
    *map(_count, ["succeeded", "failed", "sum_wait", "max_wait", "sum_run", "max_run"]),
    sqlite_with_rowid=False,
)

# A worker and its last beat.
workers = _table(
    "workers", _key("id"), _count("beats"), _int("stall_timeout"), _text("profile", nullable=False)
)

# What workers have declared about a task. See `store/tasks.py`.
tasks = _table(
    "tasks",
    _key("name", Text),
    _key("namespace", Text),
    _int("retention", nullable=False),
    _text("limit_name"),  # Unless it is under the limit of its own name.
    _text("outline"),  # A `TaskOutline`, for those who enqueue it without its code.
)

# A schedule, and how far it has got.
schedules = _table(
    "schedules",
    _key("namespace", Text),
    _key("name", Text),
    _text("task", nullable=False),
    _text("rule", nullable=False),
    _text("rule_text", nullable=False),
    _text("tz"),
    _text("job", nullable=False),
    _text("missed", nullable=False),
    _text("overlap", nullable=False),
    _count("declared"),
    _count("paused"),
    _count("revision"),  # Rises with each edit, so that a worker reloads only what has changed.
    _count("anchor"),  # When its rule was first stored. Intervals count from there.
    _count("position"),  # The last slot dealt with, whether it ran or not.
    _int("next_at"),
    _int("last_at"),
    _int("last_job"),
    _count("missed_count"),
    _count("skipped_count"),
    _count("jitter"),
    _int("skipped_at"),  # The latest slot that was skipped, until there is another run.
    _int("missed_at"),  # When slots were last found to have been missed.
    _text("first"),
    _text("since"),
    _int("min_gap"),
    _int("stale_after"),
    _text("on_stale"),
    _text("override"),  # Set while a user's edit wins over what was declared or added.
    _text("owed"),  # Slots that are due, though its rule does not give them.
    _count("ran_until"),  # The slots up to then have run, in the zone that it had before.
    _count("watched_since"),  # When it was added or resumed. If 0, that was at its anchor.
    _int("stale_check_at"),
    _int("stale_since"),  # When the time without success began, once that has been reported.
    # The latest times of runs that have been deleted, which still set its rhythm.
    _count("deleted_success_start"),
    _count("deleted_success_end"),
    _count("deleted_run_end"),
)

# SQLite uses a partial index only for a query that repeats its condition word for word.
READY = jobs.c.stage == Stage.READY
SCHEDULED = jobs.c.stage == Stage.SCHEDULED
PARKED = jobs.c.stage == Stage.PARKED
# `unindexed` keeps SQLite from searching by this range in place of the exact stage.
OFF_FAST_PATH = unindexed(jobs.c.stage) > Stage.RUNNING
PAUSED = unindexed(jobs.c.stage) < Stage.READY
IS_BLOCKED = unindexed(jobs.c.stage).in_([int(stage) for stage in BLOCKED_STAGES])
PRUNABLE = jobs.c.stage > Stage.DEAD
HELD = jobs.c.holder.is_not(None)
# Whether a running job is to be interrupted. One that is cleaning up runs on to its outcome: cut
# short, it would be dead with the clean-up half done. See `HandlerRun.note_clean_up`.
STOPS_FOR_PAUSE: ColumnElement[Any] = jobs.c.paused_by.is_not(None) & jobs.c.retry_block.is_(None)
ENDED_RUN = jobs.c.schedule.is_not(None) & jobs.c.finished_at.is_not(None)
# `unindexed` keeps the planners from answering either half from another index.
USES_KEY = (unindexed(jobs.c.stage) < Stage.DEAD) | unindexed(jobs.c.holder).is_not(None)
IN_SEQUENCE = jobs.c.sequence_hash.is_not(None) & (
    (unindexed(jobs.c.stage) <= Stage.DEAD) | unindexed(jobs.c.holder).is_not(None)
)


class IndexOn(NamedTuple):
    table: Table
    name: str
    columns: str
    where: ColumnElement[bool] | None = None
    unique: bool = False


INDEXES = [
    IndexOn(lanes, "name", "namespace queue task keyed", unique=True),
    IndexOn(lanes, "keyed", "id", lanes.c.keyed == 1),
    IndexOn(lanes, "task", "task keyed"),
    IndexOn(jobs, "ready", "lane rank due_at id", READY),
    IndexOn(jobs, "scheduled", "due_at lane", SCHEDULED),
    IndexOn(jobs, "parked", "lane limit_key rank due_at id", PARKED),
    IndexOn(jobs, "listed", "lane stage id", OFF_FAST_PATH),
    IndexOn(jobs, "paused", "lane stage id", PAUSED),
    IndexOn(jobs, "prunable", "lane finished_at", PRUNABLE),
    IndexOn(jobs, "held", "holder", HELD),
    IndexOn(jobs, "expiring", "expires_at", jobs.c.expires_at.is_not(None)),
    IndexOn(jobs, "keyed", "key stage", jobs.c.key.is_not(None)),
    IndexOn(jobs, "runs", "stage schedule schedule_namespace id", jobs.c.schedule.is_not(None)),
    IndexOn(jobs, "ended_runs", "stage schedule schedule_namespace finished_at id", ENDED_RUN),
    IndexOn(jobs, "key_users", "key lane", jobs.c.key.is_not(None) & USES_KEY),
    IndexOn(jobs, "children", "parent id", jobs.c.parent.is_not(None)),
    IndexOn(jobs, "sequence", "sequence id", jobs.c.sequence.is_not(None)),
    IndexOn(jobs, "in_sequence", "sequence_hash place id", IN_SEQUENCE),
    IndexOn(jobs, "waking", "wake_at", jobs.c.wake_at.is_not(None)),
    IndexOn(dependencies, "blocker", "blocker needs_success job"),
    IndexOn(dependencies, "unchecked", "unchecked", dependencies.c.unchecked == 1),
    IndexOn(messages, "unchecked", "unchecked", messages.c.unchecked == 1),
    IndexOn(kept_results, "result_of", "result_of"),
    IndexOn(parked_keys, "lane", "lane check_at"),
    IndexOn(parked_keys, "next", "check_at"),
    IndexOn(starts, "window", "task limit_key at"),
    IndexOn(starts, "age", "at"),
    IndexOn(holds, "age", "until"),
    IndexOn(uniques, "age", "until"),
    IndexOn(schedules, "revision", "revision"),
]
