"""Inserts the rows of new jobs, which is all that a plain enqueue does. It loads no SQLAlchemy.

`enqueue.py` adds keys, sequences and `after` on top of this.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import count, repeat
from typing import Any

from msgspec.structs import asdict

from litequeue.model.jobs import Stage
from litequeue.model.options import Lane, NewJobs, Options
from litequeue.store.engine import transaction
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql_text import InsertRows, SqlText, to_json
from litequeue.store.engine.transaction import Access, Transaction

#: Longer arguments go to a table of their own.
INLINE = 500

#: Stores jobs in a transaction, and returns their ids.
Enqueue = Callable[[Transaction, Sequence[NewJobs]], list[int]]

# Plain integers: the sqlite3 module binds their subclasses several times more slowly.
_READY, _SCHEDULED, _BLOCKED = int(Stage.READY), int(Stage.SCHEDULED), int(Stage.BLOCKED)

_FIND_LANE = SqlText(
    "SELECT id FROM litequeue_lanes "
    "WHERE namespace = $namespace AND queue = $queue AND task = $task AND keyed = $keyed"
)
_ADD_LANE = SqlText(
    "INSERT INTO litequeue_lanes (namespace, queue, task, keyed) "
    "VALUES ($namespace, $queue, $task, $keyed) ON CONFLICT DO NOTHING"
)
_ADD_PAYLOADS = InsertRows("litequeue_payloads", ["job", "arguments"])
_COUNT_ONE = transaction.ADD.render("qmark", 1).text
_APPEND = Access.APPEND


def submit(db: Database, enqueue: Enqueue, connection: object, new: Sequence[NewJobs]) -> list[int]:
    """Enqueues in a commit of ours, or in the transaction of the caller's `connection`."""
    make_lanes(db, new)
    if connection is None and db.open_transaction:
        connection = db.open_transaction()
    if connection is None:
        return db.write(lambda tx: enqueue(tx, new), Access.APPEND)
    return db.write_with(connection, lambda tx: enqueue(tx, new))


def submit_one(db: Database, options: Options, arguments: str) -> int:
    """`submit` for the commonest call, a single plain job, by a shorter way where there is one.

    It writes the same row and counter. Through `submit`, an enqueue takes a third more CPU time.
    """
    if db.concurrent or len(arguments) > INLINE or (db.open_transaction and db.open_transaction()):
        return submit(db, enqueue_plain, None, [NewJobs(options, [arguments])])[0]
    return db.write(partial(_add_one, options, arguments), _APPEND)


def _add_one(options: Options, arguments: str, tx: Transaction) -> int:
    shared, cursor = columns(tx, options, False), tx.cursor
    cursor.execute(_insert_one(*shared), (arguments, *shared.values()))
    job_id: int = cursor.lastrowid
    cursor.execute(_COUNT_ONE, (shared["lane"], shared["stage"], 1))
    tx.has_news = True
    return job_id


@cache
def _insert_one(*shared: str) -> str:
    return _insert(False, ("arguments",), *shared).render("qmark", 1).text


def make_lanes(db: Database, new: Sequence[NewJobs]) -> None:
    """Beside concurrent writers, gives each new lane a commit of its own.

    If a caller's transaction inserted it and stayed open, every other enqueue to that lane would
    wait for that one to end.
    """
    if db.concurrent:
        for lane in {each.options.lane for each in new if not db.knows(each.options.lane)}:
            db.write(partial(lane_id, lane=lane), Access.APPEND)


def lane_id(tx: Transaction, lane: Lane) -> int:
    """Finds or makes the lane. It is remembered only once a commit of ours has made it real."""
    if (found := tx.new_lanes.get(lane)) is None:
        names = asdict(lane)
        if not (row := tx.first(_FIND_LANE, **names)):
            tx.run(_ADD_LANE, **names)
            row = tx.first(_FIND_LANE, **names)
        found = tx.new_lanes[lane] = row[0]
    return found


def enqueue_plain(tx: Transaction, new: Sequence[NewJobs]) -> list[int]:
    """For jobs whose options are `plain`."""
    ids = []
    for each in new:
        ids += add(tx, each.options, each.arguments)
    return ids


def add(
    tx: Transaction,
    options: Options,
    arguments: Sequence[str],
    blocked: bool = False,
    place: int | None = None,
) -> list[int]:
    """Inserts a job for each of `arguments`. `place` is the first one's, in their sequence."""
    shared = columns(tx, options, blocked)
    if place is None and max(map(len, arguments)) <= INLINE:
        statement = _insert(tx.concurrent, ("arguments",), *shared)
        ids = tx.insert(statement, [*zip(arguments)], shared)
    else:
        statement = _insert(tx.concurrent, ("arguments", "payload_size", "place"), *shared)
        places = repeat(None) if place is None else count(place)
        ids = tx.insert(statement, [(*inline(each), next(places)) for each in arguments], shared)
        add_payloads(tx, ids, arguments)
    tx.count(shared["lane"], None, shared["stage"], len(ids))
    if not tx.concurrent:
        tx.counters[transaction.NEWS] -= len(ids)  # A lone writer's ids tell it all.
    return ids


@cache
def _insert(returning: bool, own: tuple[str, ...], *shared: str) -> SqlText:
    tail = "RETURNING id" if returning else ""
    return InsertRows("litequeue_jobs", own, tail, **{name: f"${name}" for name in shared})


def columns(tx: Transaction, options: Options, blocked: bool) -> dict[str, Any]:
    """The columns that these options set. The rest are left out, which binds much faster."""
    due_at = options.due_at(now := tx.now)
    found = {
        "lane": tx.known_lanes.get(options.lane) or lane_id(tx, options.lane),
        "stage": _BLOCKED if blocked else _READY if due_at <= now else _SCHEDULED,
        "due_at": due_at,
        "enqueued_at": now,
        **(_cached_columns if options.call_note is None else _constant_columns)(options),
    }
    if options.expires:
        found["expires_at"] = due_at + options.expires
    return found


def _constant_columns(options: Options) -> dict[str, Any]:
    columns = {
        "rank": -options.priority or None,
        "key": options.key,
        "limit_key": options.limit_key,
        "schedule": options.schedule,
        "schedule_namespace": options.schedule and options.namespace,
        "retries": options.retries,
        "timeout": options.timeout,
        "on_dead": options.on_dead and to_json(options.on_dead),
        "call_note": options.call_note,
        "meta": options.meta,
        "sequence": options.sequence,
        "sequence_hash": options.sequence and sequence_hash(options.namespace, options.sequence),
        "parent": options.parent,
    }
    return {name: value for name, value in columns.items() if value is not None}


# Not for options with a note, which can be as large as the arguments.
_cached_columns = lru_cache(maxsize=256)(_constant_columns)


def inline(arguments: str) -> tuple[str, int | None]:
    """The values of `arguments` and `payload_size`."""
    return (arguments, None) if len(arguments) <= INLINE else ("", len(arguments))


def add_payloads(tx: Transaction, ids: Sequence[int], arguments: Sequence[str]) -> None:
    tx.many(
        _ADD_PAYLOADS, [row for row in zip(ids, arguments, strict=True) if len(row[1]) > INLINE]
    )


def sequence_hash(namespace: str, sequence: str) -> int:
    """Stands for both in the index, which the two longest names would not fit."""
    digest = hashlib.sha256(to_json([namespace, sequence]).encode()).digest()
    return int.from_bytes(digest[:8], signed=True)
