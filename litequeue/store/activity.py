"""Per-minute figures on the attempts that ended."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import func, literal_column, select

from litequeue.model import clock
from litequeue.model.jobs import Ending, Outcome
from litequeue.model.options import Lane, Scope
from litequeue.model.values import Activity
from litequeue.store import lanes
from litequeue.store.engine.sql import Statement, among, p, to_json, unindexed
from litequeue.store.engine.sql_text import SHARD, InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import activity

KEPT = 7 * clock.DAY

_SUMS = ("succeeded", "failed", "sum_wait", "sum_run")
_PEAKS = ("max_wait", "max_run")
_MERGES = [f"{name} = {activity.name}.{name} + excluded.{name}" for name in _SUMS] + [
    f"{name} = CASE WHEN excluded.{name} > {activity.name}.{name} "
    f"THEN excluded.{name} ELSE {activity.name}.{name} END"
    for name in _PEAKS
]
_ADD = InsertRows(
    activity.name,
    ["minute", "lane", *_SUMS, *_PEAKS],
    f"ON CONFLICT (minute, lane, shard) DO UPDATE SET {', '.join(_MERGES)}",
    shard=SHARD,
)
# As floats, because waits of years could overflow an integer sum.
_MERGED = select(
    *(func.sum(activity.c[name] * literal_column("1.0")) for name in _SUMS),
    *(func.max(activity.c[name]) for name in _PEAKS),
    # `unindexed` keeps SQLite from seeking every lane in every minute.
).where(activity.c.minute >= p.since, among(unindexed(activity.c.lane)))
_BY_MINUTE = Statement(
    _MERGED.add_columns(activity.c.minute).group_by(activity.c.minute).order_by(activity.c.minute)
)
_BY_LANE = Statement(
    _MERGED.add_columns(func.min(activity.c.minute), activity.c.lane).group_by(activity.c.lane)
)
# A job can be due in the year 1. Its wait is capped, so that the sums fit in 64 bits.
_LONGEST_WAIT = 30 * clock.DAY


def record(tx: Transaction, outcomes: Iterable[Outcome]) -> None:
    """Adds attempts that succeeded or failed."""
    minute, succeeded, longest = clock.MINUTE, Ending.SUCCEEDED, _LONGEST_WAIT
    rows: dict[tuple[int, int], list[int]] = {}
    lane_id = begins = ends = -1
    for outcome in outcomes:
        claim, started_at, finished_at = outcome.claim, outcome.started_at, outcome.finished_at
        if not 0 <= (wait := started_at - claim.due_at) <= longest:
            wait = 0 if wait < 0 else longest
        if not 0 <= (run := finished_at - started_at) <= longest:
            run = 0 if run < 0 else longest
        if claim.lane_id != lane_id or not begins <= finished_at < ends:  # Else, the last row.
            begins, lane_id = key = finished_at // minute * minute, claim.lane_id
            ends = begins + minute
            row = rows.setdefault(key, [*key, 0, 0, 0, 0, 0, 0])  # Then `_SUMS` and `_PEAKS`.
        if outcome.ending is succeeded:
            row[2] += 1
        else:
            row[3] += 1
            if outcome.ending is Ending.CRASHED:
                run = 0  # It ends when the crash is noticed, which may be days after it.
        row[4] += wait
        row[5] += run
        if wait > row[6]:
            row[6] = wait
        if run > row[7]:
            row[7] = run
    tx.many(_ADD, [*rows.values()])


def by_minute(tx: Transaction, scope: Scope, since: int) -> list[Activity]:
    rows = _read(tx, _BY_MINUTE, lanes.in_scope(tx, scope), since)
    return [_entry(minute, figures) for *figures, minute in rows]


def by_lane(tx: Transaction, scope: Scope, since: int) -> dict[Lane, Activity]:
    """Each active lane's minutes as one, which has the time of the first."""
    named = lanes.in_scope(tx, scope)
    rows = _read(tx, _BY_LANE, named, since)
    return {named[lane]: _entry(first, figures) for *figures, first, lane in rows}


def _read(tx: Transaction, statement: Statement, lane_ids: Iterable[int], since: int) -> list[Any]:
    return tx.all(statement, ids=to_json(list(lane_ids)), since=since - since % clock.MINUTE)


def _entry(minute: int, figures: list[Any]) -> Activity:
    succeeded, failed, sum_wait, sum_run, max_wait, max_run = map(float, figures)
    per_attempt = (succeeded + failed) * clock.SECOND
    return Activity(
        clock.to_datetime(minute),
        int(succeeded),
        int(failed),
        sum_wait / per_attempt,
        max_wait / clock.SECOND,
        sum_run / per_attempt,
        max_run / clock.SECOND,
    )
