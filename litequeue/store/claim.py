"""Makes the jobs that fell due ready, reads the heads of the lanes, and grants jobs to a worker."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Grouping,
    case,
    cast,
    false,
    func,
    literal,
    not_,
    or_,
    select,
    true,
    update,
)

from litequeue.model.jobs import Claim, Stage, cancellation
from litequeue.model.options import Lane
from litequeue.store import cascades, job_rows, messages
from litequeue.store.engine.sql import Statement, among, locked, p, to_json, unindexed
from litequeue.store.engine.transaction import NEWS, Transaction
from litequeue.store.job_rows import SIZED_ROW
from litequeue.store.lanes import NAMES, UNPAUSED
from litequeue.store.schema.tables import (
    READY,
    SCHEDULED,
    counters,
    dependencies,
    jobs,
    lanes,
    meta,
    payloads,
)

# The transitions that time brings: a job falls due, or expires.

#: The most jobs that one call moves. It moves fewer if their rows are large.
MOST_MOVED = 2000

_UPCOMING = Statement(
    select(
        select(func.min(jobs.c.wake_at)).where(jobs.c.wake_at.is_not(None)).scalar_subquery(),
        select(func.min(jobs.c.due_at)).where(SCHEDULED).scalar_subquery(),
        select(func.min(jobs.c.expires_at)).where(jobs.c.expires_at.is_not(None)).scalar_subquery(),
        cascades.ANY_TO_GO_ON_WITH,
        select(meta.c.value).where(meta.c.name == "schedules").scalar_subquery(),
        select(meta.c.value).where(meta.c.name == "limits").scalar_subquery(),
    )
)
_DUE = Statement(
    locked(SIZED_ROW, skip=True)
    .where(SCHEDULED, jobs.c.due_at <= p.now)
    .order_by(jobs.c.due_at)
    .limit(p.limit)
)
_EXPIRED = Statement(
    locked(SIZED_ROW, skip=True)
    .where(jobs.c.expires_at <= p.now)
    .order_by(jobs.c.expires_at)
    .limit(p.limit)
)


@dataclass(frozen=True, slots=True)
class Upcoming:
    """What lies ahead for any worker."""

    #: When a job falls due, or its wait times out.
    due_at: int | None = None
    expires_at: int | None = None
    #: Whether `cascades.go_on` has work.
    has_cascades: bool = False
    schedules_revision: int = 0
    #: None until a limit is first stored.
    limits_revision: int | None = None


def upcoming(tx: Transaction) -> Upcoming:
    wake_at, due_at, *rest = tx.first(_UPCOMING)
    if due_at is None or (wake_at is not None and wake_at < due_at):
        due_at = wake_at
    return Upcoming(due_at, *rest)


def promote(tx: Transaction) -> int:
    """Makes a chunk of the jobs that fell due ready, and returns how many."""
    rows, _ = job_rows.take(tx, _DUE, MOST_MOVED, now=tx.now)
    job_rows.move(tx, rows, Stage.READY)
    return len(rows) + messages.wake_overdue(tx)


def expire(tx: Transaction) -> list[int]:
    """Cancels a chunk of the jobs that did not start in time, and returns their ids."""
    tx.serialize()
    rows, _ = job_rows.take(tx, _EXPIRED, MOST_MOVED, now=tx.now)
    cascades.cancel(tx, rows, cancellation("It expired: it did not start within its `expires`."))
    return [row.id for row in rows]


# Claims: a worker reads the heads of the lanes, chooses among the candidates, and is granted those.

_ORDER = (jobs.c.rank, jobs.c.due_at, jobs.c.id)
_PLACE = attrgetter("rank", "due_at", "id")
_CLAIMABLE = (READY, jobs.c.holder.is_(None))
_OF_ROW = Claim.__struct_fields__[3:-1]
_RARE = _OF_ROW[_OF_ROW.index("has_rare_fields") + 1 :]
_ANY_RARE = or_(*(each.is_not(None) if each.nullable else each != 0 for each in jobs.c[_RARE]))
# A job that was woken from a wait continues its attempt.
_NEXT_ATTEMPT = jobs.c.attempt + case((jobs.c.wait_kind.is_(None), 1), else_=0)


def claim_columns(attempt: Any) -> list[Any]:
    """The columns that fill a `Claim` after its token."""
    columns = {
        **jobs.c,
        "attempt": attempt,
        "has_rare_fields": case((_ANY_RARE, true()), else_=false()),
    }
    return [columns[name] for name in _OF_ROW]


# To fetch a column takes time even if it is empty, so the rare ones are read only where needed.
_USUAL = claim_columns(_NEXT_ATTEMPT)[: -len(_RARE)]
_RARE_OF = Statement(select(jobs.c.id, *jobs.c[_RARE]).where(among(jobs.c.id)))


def _busy_lanes() -> ColumnElement[bool]:
    # Hops through the ready index from lane to lane, so that empty lanes cost nothing.
    first = select(func.min(jobs.c.lane).label("lane")).where(READY)
    busy = first.cte("busy", recursive=True)
    hop = first.where(jobs.c.lane > busy.c.lane).correlate(busy).scalar_subquery()
    busy = busy.union_all(select(hop).where(busy.c.lane.is_not(None)))
    return lanes.c.id.in_(select(busy.c.lane))


def _heads(*which_lanes: ColumnElement[bool]) -> Statement:
    best = select(jobs.c.id).where(*_CLAIMABLE, jobs.c.lane == lanes.c.id).order_by(*_ORDER)
    head = jobs.alias("head")
    return Statement(
        select(head.c.rank, head.c.due_at, head.c.id, lanes.c.id, *NAMES)
        .join_from(lanes, head, head.c.id == best.limit(1).correlate(lanes).scalar_subquery())
        .where(*which_lanes, UNPAUSED)
    )


_HEADS = _heads(_busy_lanes())
_HEADS_OF_TASK = _heads(lanes.c.task == p.task, lanes.c.keyed >= p.keyed)
_HEADS_AMONG = _heads(among(lanes.c.id))
_news = select(cast(func.coalesce(func.sum(counters.c.n), 0), BigInteger)).where(
    counters.c.lane == NEWS[0], counters.c.counter == NEWS[1]
)
_MARK = Statement(select(_news.scalar_subquery(), func.coalesce(func.max(jobs.c.id), 0)))
_newer = select(jobs.c.id, jobs.c.lane).where(jobs.c.id > p.id).order_by(jobs.c.id).limit(p.limit)
# One statement, so that both parts see the same commits.
_SINCE_MARK = Statement(
    select(literal(0), _news.scalar_subquery()).union_all(select(_newer.subquery()))
)
_NEXT = Statement(
    locked(select(*_USUAL), skip=True)
    .where(*_CLAIMABLE, jobs.c.lane == p.lane)
    .order_by(*_ORDER)
    .limit(p.limit)
    .offset(p.offset)
)
_inner = jobs.alias("best")
_BEST_OF_LANE = (
    select(_inner.c.id)
    .where(_inner.c.stage == Stage.READY, _inner.c.holder.is_(None), _inner.c.lane == lanes.c.id)
    .order_by(_inner.c.rank, _inner.c.due_at, _inner.c.id)
    .limit(p.limit)
    .correlate(lanes)
)
_FIRST_OF_EACH = Statement(
    select(lanes.c.id, *_USUAL)
    .join_from(lanes, jobs, jobs.c.id.in_(_BEST_OF_LANE))
    .where(among(lanes.c.id))
)
_OTHERS = Statement(
    select(jobs.c.id)
    .where(*_CLAIMABLE, jobs.c.lane == p.lane, not_(Grouping(among(jobs.c.id))))
    .limit(1)
)
# The most blockers that `needed_by` follows from one round to the next, and the most rounds.
_MOST_NEEDED, _MOST_ROUNDS = 200, 20
_NEEDED = Statement(
    select(dependencies.c.blocker)
    .join(jobs, jobs.c.id == dependencies.c.blocker)
    .where(among(dependencies.c.job), unindexed(jobs.c.stage).in_([Stage.READY, Stage.BLOCKED]))
    .limit(_MOST_NEEDED)
)
_LANES_OF = Statement(
    select(jobs.c.id, *NAMES)
    .join_from(jobs, lanes, jobs.c.lane == lanes.c.id)
    .where(
        among(jobs.c.id), unindexed(jobs.c.stage) == Stage.READY, jobs.c.holder.is_(None), UNPAUSED
    )
)
_THESE = Statement(
    locked(select(jobs.c.id.label("job"), jobs.c.lane, *_USUAL), skip=True).where(
        among(jobs.c.id), unindexed(jobs.c.stage) == Stage.READY, jobs.c.holder.is_(None)
    )
)
_GRANT = Statement(
    update(jobs)
    .where(among(jobs.c.id), jobs.c.token.is_(None))
    .values(
        stage=Stage.RUNNING,
        holder=p.worker,
        token=p.token,
        attempt=_NEXT_ATTEMPT,
        started_at=p.now,
        expires_at=None,
        wait_kind=None,
        wait_name=None,
    )
)
_PAYLOADS = Statement(select(payloads.c.job, payloads.c.arguments).where(among(payloads.c.job)))

#: A job's place in the order (rank, due time, id), and its lane's id.
Head = tuple[int, int, int, int]


def heads(tx: Transaction) -> list[tuple[Head, Lane]]:
    """The best ready job of each unpaused lane that has one."""
    return [(row[:4], Lane(*row[4:])) for row in tx.all(_HEADS)]


def heads_of(tx: Transaction, task: str, *, only_keyed: bool) -> list[tuple[Head, Lane]]:
    """`heads`, at a cost that follows one task's lanes, and not the lanes that have jobs."""
    rows = tx.all(_HEADS_OF_TASK, task=task, keyed=int(only_keyed))
    return [(row[:4], Lane(*row[4:])) for row in rows]


def heads_among(tx: Transaction, lane_ids: Collection[int]) -> list[tuple[Head, Lane]]:
    rows = tx.all(_HEADS_AMONG, ids=to_json([*lane_ids])) if lane_ids else []
    return [(row[:4], Lane(*row[4:])) for row in rows]


class Mark(NamedTuple):
    """A point in the database's history: the `NEWS` counter, and the highest id of a job."""

    news: int
    last_id: int
    #: When `mark` was called. Those that follow from it keep this.
    began_at: int


def mark(tx: Transaction) -> Mark:
    return Mark._make([*tx.first(_MARK), tx.now])


def lanes_with_news(tx: Transaction, since: Mark, most: int) -> tuple[set[int], Mark] | None:
    """The only lanes whose heads can have moved forward, and the next mark. None if any can have.

    If `NEWS` has not risen, jobs with higher ids may have been added, but there was no retry and no
    pause. Concurrent writers can also commit a lower id late. So there each new
    job adds one, and those with higher ids must account for all of the rise.

    It reads `most` jobs at most.
    """
    if tx.wake_workers:
        return None  # Its own news is not yet in the counter.
    (_, news), *new = sorted(tx.all(_SINCE_MARK, id=since.last_id, limit=most))
    if len(new) == most or news - since.news != (len(new) if tx.concurrent else 0):
        return None
    last_id = new[-1][0] if new else since.last_id
    return {lane_id for _, lane_id in new}, Mark(news, last_id, since.began_at)


class LaneReader:
    """Reads each lane's ready jobs, best first. No one else can take them in this transaction."""

    def __init__(self, tx: Transaction, token: int) -> None:
        self._tx, self._token = tx, token
        self._offsets: dict[int, int] = {}
        self._ended: set[int] = set()
        self._seen: set[int] = set()
        #: Whether it passed over jobs that another transaction had locked, and may let go.
        self.skipped = False

    def read(self, lane_id: int, lane: Lane, least: int, most: int) -> list[Claim]:
        """The next jobs of a lane, or none at its end. Each read is as long as all before it."""
        tx = self._tx
        while lane_id not in self._ended:
            offset = self._offsets.get(lane_id, 0)
            limit = min(max(least, offset), most)
            found = candidates(tx, lane_id, lane, self._token, offset, limit)
            if not tx.concurrent:
                return self._note(lane_id, found, limit)
            self._offsets[lane_id] = offset + len(found)
            if not found:
                self.skipped = self.skipped or _any_skipped(tx, lane_id, self._seen)
                self._ended.add(lane_id)
            # A job enqueued since the last read can push an earlier one past the offset.
            if new := [job for job in found if job.id not in self._seen]:
                self._seen.update(job.id for job in new)
                return new
        return []

    def read_first(self, named: Mapping[int, Lane], limit: int) -> dict[int, list[Claim]]:
        """The first jobs of several lanes that have not been read, in one statement.

        Beside concurrent writers it reads none, as it would lock jobs that may not be taken.
        """
        if self._tx.concurrent:
            return {}
        found: dict[int, list[Claim]] = {lane_id: [] for lane_id in named}
        rows = self._tx.all(_FIRST_OF_EACH, ids=to_json([*named]), limit=limit)
        every = [Claim(row[0], named[row[0]], self._token, *row[1:]) for row in rows]
        for job in _with_rare_columns(self._tx, every):
            found[job.lane_id].append(job)
        for lane_id, claims in found.items():
            claims.sort(key=_PLACE)
            self._note(lane_id, claims, limit)
        return found

    def _note(self, lane_id: int, found: list[Claim], limit: int) -> list[Claim]:
        self._offsets[lane_id] = self._offsets.get(lane_id, 0) + len(found)
        if len(found) < limit:
            self._ended.add(lane_id)
        return found

    @property
    def lanes_read(self) -> frozenset[int]:
        return frozenset(self._offsets)

    def is_at_end(self, lane_id: int) -> bool:
        return lane_id in self._ended


def candidates(
    tx: Transaction, lane_id: int, lane: Lane, token: int, offset: int, limit: int
) -> list[Claim]:
    """The best ready jobs of a lane, which no one else can take during this transaction."""
    rows = tx.all(_NEXT, lane=lane_id, offset=offset, limit=limit)
    return _with_rare_columns(tx, [Claim(lane_id, lane, token, *row) for row in rows])


def needed_by(
    tx: Transaction, ids: Sequence[int], serves: Callable[[Lane], bool], token: int
) -> tuple[list[Claim], bool]:
    """The candidates among these jobs, in their order, and then among those that they wait for.

    Also returns whether it passed over any that another transaction had locked.
    """
    wanted, latest = dict.fromkeys(ids), ids
    for _ in range(_MOST_ROUNDS):
        if not (latest := tx.column(_NEEDED, ids=to_json(list(latest)))):
            break
        wanted |= dict.fromkeys(latest)
    ready = {row[0]: Lane(*row[1:]) for row in tx.all(_LANES_OF, ids=to_json([*wanted]))}
    ours = [job_id for job_id, lane in ready.items() if serves(lane)]
    rows = tx.all(_THESE, ids=to_json(ours)) if ours else []
    found = {job: Claim(lane_id, ready[job], token, *row) for job, lane_id, *row in rows}
    claims = [found[job_id] for job_id in wanted if job_id in found]
    return _with_rare_columns(tx, claims), len(claims) < len(ours)


def _with_rare_columns(tx: Transaction, claims: list[Claim]) -> list[Claim]:
    if lacking := {job.id: job for job in claims if job.has_rare_fields}:
        for job_id, *values in tx.all(_RARE_OF, ids=to_json([*lacking])):
            for name, value in zip(_RARE, values, strict=True):
                setattr(lacking[job_id], name, value)
    return claims


def _any_skipped(tx: Transaction, lane_id: int, seen: Collection[int]) -> bool:
    """Whether a lane has ready jobs besides `seen`, which another transaction had locked."""
    return bool(tx.all(_OTHERS, lane=lane_id, ids=to_json(list(seen))))


def grant(tx: Transaction, worker: int, claims: Sequence[Claim]) -> None:
    """Makes candidates of this transaction the worker's."""
    if not claims:
        return
    if any(claim.expires_at is not None for claim in claims):
        tx.require_sync()  # Or after a power cut, a job that is half done could expire.
    ids = to_json([claim.id for claim in claims])
    if tx.run(_GRANT, ids=ids, worker=worker, token=claims[0].token, now=tx.now) != len(claims):
        raise RuntimeError("A job changed between its selection and its claim.")
    tx.count_all(Counter([claim.lane_id for claim in claims]), Stage.READY, Stage.RUNNING)
    if large := {claim.id: claim for claim in claims if claim.payload_size}:
        for job_id, arguments in tx.all(_PAYLOADS, ids=to_json(list(large))):
            large[job_id].arguments = arguments
