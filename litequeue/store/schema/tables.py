"""The tables and indexes of the newest format.

To add to it, give the table, column or index `since=` the format's number, from which
`migrations.py` does the rest. A new column comes last, and is nullable or a `_count`.

Instants and durations are integer microseconds, flags are 0 or 1, and structures are JSON text.
There are no foreign keys, because a caller's connection may have them off.
"""

from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Column, ColumnElement, Integer, MetaData, Table, Text
from sqlalchemy import text as sql_text

from litequeue.model.jobs.transitions import Stage

metadata = MetaData()
# SQLite's integers are all 64-bit, and only one spelled INTEGER can be the row id.
_Int = BigInteger().with_variant(Integer, "sqlite")


def _int(name: str, since: int = 1, **options: Any) -> Column[int]:
    return Column(name, _Int, info={"since": since}, **options)


def _count(name: str, since: int = 1) -> Column[int]:
    return _int(name, since, nullable=False, server_default=sql_text("0"))


def _key(name: str, kind: Any = _Int) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _text(name: str, since: int = 1, **options: Any) -> Column[str]:
    return Column(name, Text, info={"since": since}, **options)


def _table(name: str, *columns: Any, since: int = 1, **options: Any) -> Table:
    options["info"] = {"since": since}
    return Table(f"litequeue_{name}", metadata, *columns, implicit_returning=False, **options)


# Our own version, because the application may use the file's `user_version`.
meta = _table("meta", _key("name", Text), _int("value", nullable=False), sqlite_with_rowid=False)

# The formats that this database was made in or brought to. They are not in `meta`, because the
# `copy` of a format-1 release would carry such a row into a database of its own format.
migrations = _table("migrations", _key("number"), since=2)

lanes = _table(
    "lanes",
    _int("id", primary_key=True),
    _text("namespace", nullable=False),
    _text("queue", nullable=False),
    _text("task", nullable=False),
    _count("keyed"),
)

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
    _text("call_note", since=2),  # What `arguments` cannot say about the call.
    _int("parent", since=2),  # The job that spawned it.
    _text("sequence", since=2),
    _text("meta", since=2),
    _int("sequence_hash", since=2),
    _int("place", since=2),  # In its sequence.
    _int("waited_in", since=2),  # The last attempt that reached a spawn or a wait.
    _text("suspension", since=2),  # The key of the last wait that it stopped at.
    sqlite_autoincrement=True,
)

# Large arguments, kept out of the row that every change of stage rewrites.
payloads = _table("payloads", _key("job"), _text("arguments", nullable=False))

attempts = _table(
    "attempts",
    _key("job"),
    _key("number"),
    _int("started_at", nullable=False),
    _int("finished_at", nullable=False),
    _text("outcome", nullable=False),
    _text("error"),
    _text("worker", since=2),
)

steps = _table(
    "steps",
    _key("job"),
    _key("name", Text),
    _int("position", nullable=False),
    _text("result", nullable=False),
    _int("finished_at", since=2),
)

# `job` waits until `blocker` has succeeded or, without `needs_success`, merely finished.
waits = _table(
    "waits",
    _key("job"),
    _key("blocker"),
    _key("needs_success"),
    _count("unchecked"),
    _count("kind", since=2),  # See `store/jobs/waits.py`.
    sqlite_with_rowid=False,
)

# A `suspend`, `gather` or `receive` that a job has reached, and how it ended.
answers = _table(
    "answers",
    _key("job"),
    _key("key", Text),
    _int("enqueued_at", nullable=False),
    _int("deadline"),
    _int("wake_at"),  # The deadline, while the job is blocked at this wait.
    _count("status"),
    _text("value"),
    # For a timeline: when it was first reached, and the `position` that the next step then had.
    _count("reached_at"),
    _count("next_step"),
    since=2,
)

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
    since=2,
)

# `job` waits or waited for `needed`, which is not its child.
needs = _table("needs", _key("job"), _key("needed"), since=2, sqlite_with_rowid=False)

# Several lines of a job's log, as JSON. See `store/logs.py`.
logs = _table(
    "logs",
    _key("job"),
    _key("end_byte"),
    _int("end_line", nullable=False),
    _text("lines", nullable=False),
    since=2,
)

#: Their rows belong to the job in their `job` column, and are deleted with it, in this order.
SIDE_TABLES = (waits, payloads, attempts, steps, logs, answers, messages, needs)

# Deleted jobs that may still have rows in the side tables.
leftovers = _table("leftovers", _key("job"), since=2)

# `blocker` has ended with `fate`, which its dependents from `next_job` on have yet to learn.
cascades = _table("cascades", _key("blocker"), _count("fate"), _count("next_job"), since=2)

# The children of `parent` from `next_job` to `last_job` are yet to be cancelled.
cancelled_families = _table(
    "cancelled_families", _key("parent"), _count("next_job"), _count("last_job"), since=2
)

# A row for each `limit_key` with parked jobs. Without `opens_at`, it waits for a release.
gates = _table(
    "gates", _key("limit_key", Text), _key("lane"), _int("opens_at"), sqlite_with_rowid=False
)

starts = _table(
    "starts",
    _key("job"),
    _key("token"),
    _text("task", nullable=False),
    _text("limit_key", nullable=False),
    _int("at", nullable=False),
    _int("kept_until", since=2),  # Set if its window is longer than a day.
    sqlite_with_rowid=False,
)

uniques = _table(
    "uniques", _key("digest", Text), _count("job"), _count("until"), sqlite_with_rowid=False
)

pauses = _table("pauses", _key("namespace", Text), _key("queue", Text), sqlite_with_rowid=False)

# A value is the sum of its shards. Concurrent writers each have their own, and so never wait.
counters = _table(
    "counters", _key("lane"), _key("counter"), _key("shard"), _count("n"), sqlite_with_rowid=False
)

activity = _table(
    "activity",
    _key("minute"),
    _key("lane"),
    _key("shard"),
    *map(_count, ["succeeded", "failed", "sum_wait", "max_wait", "sum_run", "max_run"]),
    sqlite_with_rowid=False,
)

workers = _table(
    "workers", _key("id"), _count("beat"), _int("stall_timeout"), _text("profile", nullable=False)
)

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
    _count("revision"),
    _count("anchor"),
    _count("position"),  # The last slot dealt with, whether it ran or not.
    _int("next_at"),
    _int("last_at"),
    _int("last_job"),
    _count("missed_count"),
    _count("skipped_count"),
    _count("jitter", since=2),
    _int("skipped_at", since=2),  # The latest slot that was skipped, until there is another run.
    _int("missed_at", since=2),  # When slots were last found to have been missed.
)

# SQLite uses a partial index only for a query that repeats its condition word for word.
READY = jobs.c.stage == Stage.READY
SCHEDULED = jobs.c.stage == Stage.SCHEDULED
PARKED = jobs.c.stage == Stage.PARKED
# The addition keeps SQLite from searching by this range in place of the exact stage.
OFF_FAST_PATH = jobs.c.stage + 0 > Stage.RUNNING
PRUNABLE = jobs.c.stage > Stage.DEAD
HELD = jobs.c.holder.is_not(None)
# The additions keep the planners from answering either half from another index.
USES_KEY = (jobs.c.stage + 0 < Stage.DEAD) | (jobs.c.holder + 0).is_not(None)
IN_SEQUENCE = jobs.c.sequence_hash.is_not(None) & (
    (jobs.c.stage + 0 <= Stage.DEAD) | (jobs.c.holder + 0).is_not(None)
)
#: Whether a job has not started since it stopped at the wait that its `suspension` names. That
#: column is never cleared, because a worker of the first release would not do so.
SUSPENDED = (jobs.c.attempt < jobs.c.waited_in) & jobs.c.started_at.is_not(None)


class IndexOn(NamedTuple):
    table: Table
    name: str
    columns: str
    where: ColumnElement[bool] | None = None
    unique: bool = False
    since: int = 1


INDEXES = [
    IndexOn(lanes, "name", "namespace queue task keyed", unique=True),
    IndexOn(jobs, "ready", "lane rank due_at id", READY),
    IndexOn(jobs, "scheduled", "due_at lane", SCHEDULED),
    IndexOn(jobs, "parked", "lane limit_key rank due_at id", PARKED),
    IndexOn(jobs, "listed", "lane stage id", OFF_FAST_PATH),
    IndexOn(jobs, "prunable", "lane finished_at", PRUNABLE),
    IndexOn(jobs, "held", "holder", HELD),
    IndexOn(jobs, "expiring", "expires_at", jobs.c.expires_at.is_not(None)),
    IndexOn(jobs, "keyed", "key stage", jobs.c.key.is_not(None)),
    IndexOn(jobs, "runs", "stage schedule schedule_namespace id", jobs.c.schedule.is_not(None)),
    IndexOn(lanes, "keyed", "id", lanes.c.keyed == 1),
    IndexOn(waits, "blocker", "blocker"),
    IndexOn(waits, "unchecked", "unchecked", waits.c.unchecked == 1),
    IndexOn(gates, "opening", "lane opens_at"),
    IndexOn(starts, "window", "task limit_key at"),
    IndexOn(starts, "age", "at"),
    IndexOn(uniques, "age", "until"),
    IndexOn(schedules, "revision", "revision"),
    IndexOn(jobs, "key_users", "key lane", jobs.c.key.is_not(None) & USES_KEY, since=2),
    IndexOn(waits, "dependents", "blocker needs_success job", since=2),
    IndexOn(jobs, "children", "parent id", jobs.c.parent.is_not(None), since=2),
    IndexOn(jobs, "sequence", "sequence id", jobs.c.sequence.is_not(None), since=2),
    IndexOn(lanes, "task", "task keyed", since=2),
    IndexOn(gates, "next", "opens_at", since=2),
    IndexOn(jobs, "in_sequence", "sequence_hash place id", IN_SEQUENCE, since=2),
    IndexOn(answers, "waking", "wake_at", answers.c.wake_at.is_not(None)),
    IndexOn(messages, "unchecked", "unchecked", messages.c.unchecked == 1),
    IndexOn(needs, "needed", "needed"),
]
