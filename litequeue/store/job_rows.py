"""What all transitions do with jobs' rows: lock them, take them in chunks, and move them."""

import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import ColumnElement, Select, Table, Text, and_, case, func, literal, select, update

from litequeue.model import clock
from litequeue.model.errors import JobNotFound
from litequeue.model.jobs import BLOCKED_STAGES, Stage
from litequeue.model.values import ErrorInfo
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import ByteLength, Statement, among, given, locked, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import jobs

# Chunks: work on many or large rows is cut into transactions that each hold the write lock briefly.

#: What one chunk may rewrite or delete. It ends with the row that reaches either bound.
MOST_ROWS = 1000
MOST_BYTES = 2 << 20


def size_of(table: Table) -> ColumnElement[int]:
    """The bytes of text in a row. SQLite writes all of them again to change any column."""
    size: ColumnElement[int] = literal(0)
    for column in table.c:
        if isinstance(column.type, Text):
            size += func.coalesce(ByteLength(column), 0)
    return size


class Chunk(NamedTuple):
    rows: list[Any]
    #: The first row that did not fit, or None if all did.
    left_out: Any


class Budget:
    """What is left of one chunk's rows and bytes."""

    def __init__(self, rows: int | None = None) -> None:
        self.rows, self.bytes = MOST_ROWS if rows is None else rows, MOST_BYTES

    @property
    def spent(self) -> bool:
        return self.rows <= 0 or self.bytes <= 0

    def take(self, tx: Transaction, statement: Statement, /, **values: Any) -> Chunk:
        """The first rows that fit, without their last column, which is their size.

        The statement ends in `LIMIT p.limit`. Its order must be that of an index: to sort, SQLite
        would read every value, and otherwise it reads only those that we fetch.
        """
        tx.run(statement, limit=max(self.rows, 0) + 1, **values)
        rows: list[Any] = []
        while row := tx.cursor.fetchone():
            if self.spent:
                return Chunk(rows, row[:-1])  # The cursor's next statement ends this one.
            rows.append(row[:-1])
            self.rows -= 1
            self.bytes -= row[-1]
        return Chunk(rows, None)


def write_all(db: Database, write_chunk: Callable[[], object]) -> None:
    """Calls `write_chunk` for as long as it says that there is more, letting other writers in."""
    began = clock.awake()
    while write_chunk():
        took = clock.awake() - began
        time.sleep(max(min(took / 4, 0.01), db.rest_after(took)))
        began = clock.awake()


# Rows: whatever moves a job to another stage also keeps the counters in step.


class Row(Struct, frozen=True, gc=False):
    """What a move needs to know of a job."""

    id: int
    lane: int
    stage: int
    due_at: int
    holder: int | None
    key: str | None
    schedule: str | None
    sequence_hash: int | None = None
    place: int | None = None
    is_workflow: int = 0
    retry_block: str | None = None
    paused_by: int | None = None
    cancel_requested: int = 0


#: Whether a job is still held under the claim with this `id` and `token`.
OURS = (jobs.c.id == p.id, jobs.c.token == p.token)

ROW: Select[Any] = select(*jobs.c[Row.__struct_fields__])
#: For `take`.
SIZED_ROW = ROW.add_columns(size_of(jobs))
# To retry or delete a job with a key, a schedule, a sequence or children takes statements of its
# own, which cost about as much as writing this many bytes.
_SIMPLE = [column.is_(None) for column in jobs.c["key", "schedule", "sequence_hash"]]
_ONE_BY_ONE = case((and_(*_SIMPLE, jobs.c.is_workflow == 0), 0), else_=16_000)
#: For `take`, where such jobs are dealt with one by one.
COSTED_ROW = ROW.add_columns(size_of(jobs) + _ONE_BY_ONE)

_LOCK = Statement(locked(ROW).where(among(jobs.c.id)).order_by(jobs.c.id))
_MOVE = Statement(update(jobs).where(among(jobs.c.id)).values(stage=p.stage))
_WAKE = Statement(
    update(jobs).where(among(jobs.c.id)).values(stage=p.stage, due_at=p.now, wake_at=None)
)
_WITH_PARENT = Statement(ROW.add_columns(jobs.c.parent).where(jobs.c.id == p.id))
_EXISTING = Statement(select(jobs.c.id).where(among(jobs.c.id)))
_AT_HAND = Statement(locked(select(jobs.c.id), skip=True).where(among(jobs.c.id)))
_id, _error = given(2).c
_CANCEL = Statement(
    update(jobs)
    .where(jobs.c.id == _id)
    .values(stage=Stage.CANCELLED, finished_at=p.now, error=_error, expires_at=None)
    .values(wait_kind=None, wait_name=None, wake_at=None, paused_by=None),
    row=jobs.c["id", "error"],
)


def find(tx: Transaction, statement: Statement, /, **values: Any) -> list[Row]:
    """The rows of a statement that was built on `ROW`."""
    return [Row(*row) for row in tx.all(statement, **values)]


def lock(tx: Transaction, ids: Iterable[int]) -> list[Row]:
    return find(tx, _LOCK, ids=to_json(list(ids)))


def lock_one(tx: Transaction, job_id: int) -> Row:
    for row in lock(tx, [job_id]):
        return row
    raise not_found(job_id)


def not_found(job_id: int) -> JobNotFound:
    return JobNotFound(f"There is no job {job_id}. It may have been deleted or pruned.")


def lineage(tx: Transaction, job: int | None) -> list[Row]:
    """The job, its parent, and so on."""
    rows = []
    while job is not None and (found := tx.first(_WITH_PARENT, id=job)):
        rows.append(Row(*found[:-1]))
        job = found[-1]
    return rows


def locked_by_others(tx: Transaction, ids: Collection[int]) -> set[int]:
    """Those of the jobs that another transaction has locked. It locks the rest."""
    if not (tx.concurrent and ids):
        return set()
    packed = to_json(list(ids))
    return set(tx.column(_EXISTING, ids=packed)) - set(tx.column(_AT_HAND, ids=packed))


def take(
    tx: Transaction, statement: Statement, most: int | None = None, /, **values: Any
) -> tuple[list[Row], Row | None]:
    """One chunk of a statement that was built on `SIZED_ROW`, and the first row left out."""
    rows, left_out = Budget(most).take(tx, statement, **values)
    return [Row(*row) for row in rows], left_out and Row(*left_out)


def new_nonce() -> int:
    """Gives a job that starts afresh another idempotency key."""
    return secrets.randbits(63)


def ids_of(rows: Iterable[Row]) -> str:
    return to_json([row.id for row in rows])


def move(tx: Transaction, rows: Collection[Row], stage: Stage) -> None:
    if rows:
        tx.run(_MOVE, ids=ids_of(rows), stage=int(stage))
    for row in rows:
        tx.count(row.lane, row.stage, stage)


def wake(tx: Transaction, rows: Collection[Row]) -> None:
    """Makes jobs due as of now, so that the time which they chose to wait counts as no delay."""
    for stage in (Stage.READY, Stage.PAUSED):
        if these := [row for row in rows if Stage(row.stage).paused == stage.paused]:
            tx.run(_WAKE, ids=ids_of(these), now=tx.now, stage=int(stage))
        for row in these:
            tx.count(row.lane, row.stage, stage)


def requeue(tx: Transaction, rows: Collection[Row]) -> None:
    """Lets jobs wait for nothing but their time, and their resume if they are paused."""
    move(tx, [row for row in rows if Stage(row.stage).paused], Stage.PAUSED)
    _move_by_due_time(tx, [row for row in rows if not Stage(row.stage).paused])


def _move_by_due_time(tx: Transaction, rows: Collection[Row]) -> None:
    move(tx, [row for row in rows if row.due_at <= tx.now], Stage.READY)
    move(tx, [row for row in rows if row.due_at > tx.now], Stage.SCHEDULED)


def cancel_each(tx: Transaction, reasons: Mapping[Row, ErrorInfo]) -> None:
    tx.many(_CANCEL, [(row.id, to_json(reason)) for row, reason in reasons.items()], now=tx.now)
    for row in reasons:
        tx.count(row.lane, row.stage, Stage.CANCELLED)


# Pauses. A paused job keeps its due time, and so its place in line. The clock of its `expires`,
# which runs from when it is due, stands still.

_DUE_OR_NOW = case((jobs.c.due_at > p.now, jobs.c.due_at), else_=p.now)
_PAUSE = Statement(
    update(jobs)
    .where(among(jobs.c.id))
    .values(paused_by=func.coalesce(p.paused_by, jobs.c.id))
    .values(expires_at=None, expires_in=jobs.c.expires_at - _DUE_OR_NOW)
)
_RESUME = Statement(
    update(jobs)
    .where(among(jobs.c.id))
    .values(paused_by=None, expires_at=_DUE_OR_NOW + jobs.c.expires_in, expires_in=None)
)


def can_be_paused(row: Row) -> bool:
    return row.stage < Stage.DEAD and row.paused_by is None and not row.cancel_requested


def can_be_resumed(row: Row) -> bool:
    return row.stage < Stage.DEAD and row.paused_by is not None and not row.cancel_requested


def pause(tx: Transaction, rows: Collection[Row], paused_by: int | None) -> None:
    """Running jobs are only asked to stop. Without `paused_by`, each is paused by itself."""
    if rows:
        tx.run(_PAUSE, ids=ids_of(rows), paused_by=paused_by, now=tx.now)
        tx.wake_workers = True
    waiting = [row for row in rows if row.stage != Stage.RUNNING]
    move(tx, [row for row in waiting if row.stage in BLOCKED_STAGES], Stage.PAUSED_BLOCKED)
    move(tx, [row for row in waiting if row.stage not in BLOCKED_STAGES], Stage.PAUSED)


def pause_again(tx: Transaction, job_id: int, paused_by: int) -> Stage:
    """For a job whose stage has been written without regard to its pause. Returns its stage."""
    if (row := lock_one(tx, job_id)).stage < Stage.DEAD:
        pause(tx, [row], paused_by)
    return Stage(lock_one(tx, job_id).stage)


def resume(tx: Transaction, rows: Collection[Row]) -> None:
    """A running job that has been told to stop will now count as interrupted, and run again."""
    if rows:
        tx.run(_RESUME, ids=ids_of(rows), now=tx.now)
    move(tx, [row for row in rows if row.stage == Stage.PAUSED_BLOCKED], Stage.BLOCKED)
    _move_by_due_time(tx, [row for row in rows if row.stage == Stage.PAUSED])
