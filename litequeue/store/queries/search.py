"""Finds the jobs that match a filter.

A search may have to look at every job. It does so a slice at a time, in short reads, because one
long read would keep SQLite from checkpointing and so slow its writers.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Grouping,
    Select,
    Text,
    and_,
    exists,
    false,
    func,
    literal,
    or_,
    select,
    type_coerce,
)

from litequeue.model import checks, clock, crontabs
from litequeue.model.filters import Filter
from litequeue.model.jobs import Stage
from litequeue.model.options import Scope
from litequeue.model.values import JobInfo, State
from litequeue.store import lanes
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Either, Statement, among, p, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import listing, stats
from litequeue.store.queries.stats import INDEX_RANGES, READY_RANGE, IndexRange
from litequeue.store.schema import tables
from litequeue.store.schema.tables import PRUNABLE, attempts, jobs, payloads

# SQL that finds a text in a column, literally and in any letter case.
#
# Neither database folds case beyond ASCII by itself, whatever its locale. So a pattern spells out
# the forms of each letter, as in `[mM][üÜ]`.


def contains(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Its statement takes the values of `patterns(name, text)`."""
    like, glob, regex = (getattr(p, f"{name}_{kind}") for kind in ("like", "glob", "regex"))
    # LIKE is several times quicker, and lets little through that GLOB then refuses.
    on_sqlite = column.like(like, escape="^") & column.op("GLOB", is_comparison=True)(glob)
    return Either(Grouping(on_sqlite), Grouping(column.op("~")(regex)))


def patterns(name: str, text: str) -> dict[str, str]:
    like, glob, regex = "%", "*", ""
    for character in text:
        if len(forms := _forms(character)) > 1:
            like += character if forms.isascii() else "_"
            glob, regex = f"{glob}[{forms}]", f"{regex}[{forms}]"
        else:
            like += f"^{character}" if character in "%_^" else character
            glob += f"[{character}]" if character in "*?[" else character
            regex += f"\\{character}" if character in r"\^$.|?*+()[]{}" else character
    return {f"{name}_like": f"{like}%", f"{name}_glob": f"{glob}*", f"{name}_regex": regex}


def _forms(character: str) -> str:
    # The first of `lower` is the i of a Turkish İ. Only ς ends a Greek word, and σ never does.  # noqa: RUF003
    forms = {character, character.lower()[0], character.upper(), character.upper().lower()}
    forms |= {"ς"} if "Σ" in forms else set()
    return "".join(sorted(each for each in forms if len(each) == 1))


def starts_with(column: ColumnElement[Any], start: str) -> ColumnElement[bool]:
    return func.substr(column, 1, len(start)) == start


def before(column: ColumnElement[Any], mark: str, first: int = 1) -> ColumnElement[str]:
    """The text from the character number `first` up to a mark, which must be there."""
    on_sqlite = func.substr(column, first, func.instr(column, mark) - first)
    on_postgres = func.substr(func.split_part(column, mark, 1), literal(first))
    return type_coerce(Either(on_sqlite, on_postgres), Text)


def as_in_json(text: str) -> str:
    """A text as it stands inside a JSON string."""
    return to_json(text)[1:-1]


# A stored error is `{"type":"...","message":"...","traceback":...`, and a quote inside a string is
# escaped. Cutting it up as text skips the traceback, and cannot fail on a damaged value.
_START, _AFTER_TYPE, _AFTER_MESSAGE = '{"type":"', '","message":"', '","traceback":'


def error_type(error: ColumnElement[Any]) -> ColumnElement[str]:
    """Still escaped as in JSON."""
    return before(error, _AFTER_TYPE, len(_START) + 1)


def error_headline(error: ColumnElement[Any]) -> ColumnElement[str]:
    """`type: message`, still escaped as in JSON."""
    return func.replace(before(error, _AFTER_MESSAGE, len(_START) + 1), _AFTER_TYPE, ": ")


# The search itself.

#: The ids in one slice of the table, and the seconds after which a read takes no further slice.
_SLICE, _READ_SECONDS = 20_000, 0.05
#: A page is first looked for among this many of the newest ids, which is usually enough.
_FIRST_SLICE = 2000
_LANES_PER_READ = 1000


def _in_arguments(arguments: ColumnElement[str]) -> ColumnElement[bool]:
    """It skips a crontab's variables, or searches could spell a password out letter by letter."""
    of_crontabs = select(tables.lanes.c.id).where(starts_with(tables.lanes.c.task, "crontab."))
    is_command = jobs.c.lane.in_(of_crontabs) & starts_with(arguments, '{"command":{"name":')
    shown = before(arguments, crontabs.START_OF_VARIABLES)
    return contains(arguments, "json") & (~is_command | contains(shown, "json"))


_ENDED_THEN = (
    attempts.c.finished_at >= p.failed_since,
    attempts.c.finished_at < p.failed_before,
)
# `unindexed` keeps the planners from using an index other than the slice's.
_TESTS: dict[str, ColumnElement[bool]] = {
    "key": jobs.c.key == p.key,
    "parent": jobs.c.parent == p.parent,
    "sequence": jobs.c.sequence == p.sequence,
    "schedule": jobs.c.schedule == p.schedule,
    "lanes": among(unindexed(jobs.c.lane), "lanes"),
    "since": jobs.c.enqueued_at >= p.since,
    "finished_since": unindexed(jobs.c.finished_at) >= p.finished_since,
    "finished_before": unindexed(jobs.c.finished_at) < p.finished_before,
    "after_id": unindexed(jobs.c.id) > p.after_id,
    "has_error": jobs.c.error.is_not(None),
    "failed_since": exists().where(
        attempts.c.job == jobs.c.id, attempts.c.outcome != "interrupted", *_ENDED_THEN
    ),
    "error_type": error_type(jobs.c.error) == p.error_type,
    "error": jobs.c.error.is_not(None) & contains(error_headline(jobs.c.error), "error"),
    "search": or_(
        _in_arguments(jobs.c.arguments),
        jobs.c.key.is_not(None) & contains(jobs.c.key, "plain"),
        jobs.c.meta.is_not(None) & contains(jobs.c.meta, "json"),
        jobs.c.payload_size.is_not(None)
        & exists().where(payloads.c.job == jobs.c.id, _in_arguments(payloads.c.arguments)),
    ),
}
_TOP = Statement(select(func.max(jobs.c.id)).where(jobs.c.id < p.before))
_ENDED_IDS = Statement(
    select(func.min(unindexed(jobs.c.id)), func.max(unindexed(jobs.c.id)))
    .where(PRUNABLE, among(jobs.c.lane))
    .where(jobs.c.finished_at >= p.finished_since, jobs.c.finished_at < p.finished_before)
)


@dataclass(frozen=True, slots=True, eq=False)
class _Source:
    """Where a slice's jobs come from, if not from one `IndexRange` of a lane."""

    test: ColumnElement[bool]
    #: Whether that is in the order of ids.
    by_id: bool


_RANGE = _Source(jobs.c.id >= p.least, True)
# Few jobs have failed, so it is quicker to go from the failures to the jobs.
_failed = select(attempts.c.job).where(attempts.c.job >= p.least, attempts.c.job < p.before)
_FAILED_IN_RANGE = _Source(jobs.c.id.in_(_failed.where(*_ENDED_THEN)), False)
_GIVEN = _Source(among(jobs.c.id), True)
_EVERY_JOB = jobs.c.id.is_not(None)
# The filters that have an index, best first. Their own tests lead the planners to it, except that
# the index of schedules' runs starts with the stage.
_INDEXED = {
    "key": _Source(_EVERY_JOB, False),
    "parent": _Source(_EVERY_JOB, True),
    "sequence": _Source(_EVERY_JOB, True),
    "schedule": _Source(jobs.c.stage.in_([int(stage) for stage in Stage]), False),
}

#: Makes a query of a slice's conditions, and the expression by which to order it by id.
Query = Callable[[ColumnElement[bool], ColumnElement[int]], ClauseElement]


@lru_cache(256)
def _statement(
    query: Query, source: _Source | IndexRange, names: tuple[str, ...], states: tuple[State, ...]
) -> Statement:
    job_id = jobs.c.id if source.by_id else unindexed(jobs.c.id)
    tests = [source.test, job_id < p.before]
    if isinstance(source, IndexRange):
        tests.append(job_id >= p.least)
    elif len(states) < len(State):
        tests.append(or_(false(), *map(_in_state, states)))
    return Statement(query(and_(*tests, *(_TESTS[name] for name in names)), job_id))


def _in_state(state: State) -> ColumnElement[bool]:
    stage = unindexed(jobs.c.stage)
    test = stage.in_([int(s) for s in Stage if s is not Stage.SCHEDULED and s.state() is state])
    if state in (State.READY, State.SCHEDULED):
        due = unindexed(jobs.c.due_at) <= p.now
        return test | ((stage == Stage.SCHEDULED) & (due if state is State.READY else ~due))
    return test


class Search:
    """One filter, ready to run. It reads the lanes once, and does not see later ones."""

    def __init__(self, db: Database, wanted: Filter) -> None:
        self._db, self._scope, self._states = db, wanted.scope, wanted.states
        values = {name: v for name, v in msgspec.structs.asdict(wanted).items() if v is not None}
        values["before"] = values.get("before_id", checks.INT64)
        if wanted.scope != Scope():
            values["lanes"] = to_json(self._lanes)
        if wanted.failed_since is not None or wanted.failed_before is not None:
            values = {"failed_since": 0, "failed_before": checks.INT64} | values
        if wanted.error_type is not None:
            values["error_type"] = as_in_json(wanted.error_type)
        if wanted.error is not None:
            values |= patterns("error", as_in_json(wanted.error))
        if wanted.search is not None:
            values |= patterns("plain", wanted.search)
            values |= patterns("json", as_in_json(wanted.search))
        self._values, self._names = values, tuple(name for name in _TESTS if name in values)

    @cached_property
    def _lanes(self) -> list[int]:
        return self._db.read(lambda tx: list(lanes.in_scope(tx, self._scope)))

    def among(self, tx: Transaction, query: Query) -> tuple[Statement, dict[str, Any]]:
        """A statement on those of its `ids` that match now, and its other values."""
        statement = _statement(query, _GIVEN, self._names, self._states)
        return statement, {**self._values, "now": tx.now}

    def ids(self) -> list[int]:
        """All the matches, oldest first."""
        return sorted({row[0] for rows in self.slices(_ids) for row in rows})

    def matching(self, ids: Iterable[int]) -> list[int]:
        """Those of the jobs that match, oldest first."""
        packed = to_json([checks.integer("A job's id", each, 0, checks.INT64) for each in ids])

        def read(tx: Transaction) -> list[int]:
            statement, values = self.among(tx, _ids)
            return sorted(tx.column(statement, ids=packed, **values))

        return self._db.read(read)

    def newest(self, limit: int) -> list[JobInfo]:
        found: list[JobInfo] = []
        before = self._values["before"]
        while len(found) < limit:
            wanted = limit - len(found)
            ids = self.newest_ids(wanted, before)
            found += self._db.read(partial(self._still_matching, ids))
            if len(ids) < wanted:
                break
            before = ids[-1]
        return found

    def newest_ids(self, limit: int, before: int | None = None) -> list[int]:
        rows = [row for rows in self.slices(_newest_ids, before, limit) for row in rows]
        return sorted({row[0] for row in rows}, reverse=True)[:limit]

    def _still_matching(self, ids: Collection[int], tx: Transaction) -> list[JobInfo]:
        statement, values = self.among(tx, _ids)
        matching = tx.column(statement, ids=to_json(ids), **values)
        return listing.infos(tx, sorted(matching, reverse=True))

    def slices(
        self, query: Query, before: int | None = None, limit: int = checks.INT64
    ) -> Iterator[list[Any]]:
        """The query's rows, read by read. With a `limit`, they include the newest that many."""
        values = {**self._values, "limit": limit} | ({} if before is None else {"before": before})
        paged, by_failure = limit < checks.INT64, "failed_since" in values

        if indexed := [source for name, source in _INDEXED.items() if name in self._names]:
            yield self._db.read(lambda tx: self._run(tx, query, indexed[0], values))
            return
        source = _FAILED_IN_RANGE if by_failure else _RANGE
        floor, ceiling = self._id_bounds()
        values["before"] = min(values["before"], ceiling)
        if paged:
            yield from self._walk(query, source, values, floor, _FIRST_SLICE, once=True)
            if values["limit"] <= 0 or values["before"] <= floor + 1:
                return
        # Where the indexes answer all the filters, a page costs little however many jobs they hold.
        by_index = paged and set(self._names) <= {"lanes"}
        if by_failure or not (by_index or self._has_few_candidates()):
            yield from self._walk(query, source, values, floor, _SLICE)
            return
        left: Sequence[int] = self._lanes
        while left:
            rows, left = self._db.read(partial(self._read_lanes, query, values, left))
            yield rows

    def _run(
        self, tx: Transaction, query: Query, source: _Source | IndexRange, values: dict[str, Any]
    ) -> list[Any]:
        return tx.all(_statement(query, source, self._names, self._states), **values, now=tx.now)

    def _walk(
        self,
        query: Query,
        source: _Source,
        values: dict[str, Any],
        floor: int,
        width: int,
        once: bool = False,
    ) -> Iterator[list[Any]]:
        """Goes down the table to `floor`, and lowers the `before` and the `limit` in `values`."""

        def read(tx: Transaction) -> tuple[list[Any], int]:
            if (top := tx.first(_TOP, **values)[0] or 0) <= floor:
                return [], floor
            return self._run(tx, query, source, values | {"least": top - width}), top - width

        while values["limit"] > 0 and values["before"] > floor + 1:
            rows, values["before"] = self._db.read(read)
            values["limit"] -= len(rows)
            yield rows
            if once:
                return

    def _read_lanes(
        self, query: Query, values: dict[str, Any], lane_ids: Sequence[int], tx: Transaction
    ) -> tuple[list[Any], Sequence[int]]:
        """Returns the rows, and the lanes that are left.

        All of a lane is in one read, or a job that changed its stage in between could be missed.
        """
        rows, until = [], clock.awake() + _READ_SECONDS
        batch = lane_ids[:_LANES_PER_READ]
        counts = stats.counts_by_lane(tx, batch)
        for done, lane in enumerate(batch, 1):
            for index_range in INDEX_RANGES:
                if index_range.state in self._states and (count := counts[lane][index_range.stage]):
                    rows += self._read_range(tx, query, index_range, values | {"lane": lane}, count)
            if clock.awake() > until:
                return rows, lane_ids[done:]
        return rows, lane_ids[len(batch) :]

    def _read_range(
        self,
        tx: Transaction,
        query: Query,
        index_range: IndexRange,
        values: dict[str, Any],
        count: int,
    ) -> list[Any]:
        values = values | {"least": 0}
        if index_range is READY_RANGE and count > max(values["limit"], _FIRST_SLICE):
            # This index is not in the order of ids, but the newest are mostly at its far end. A
            # page of those rules out all older jobs, which spares us sorting them.
            last = self._run(tx, _last_in_line, index_range, values)
            if len(last) == values["limit"]:
                values["least"] = min(row[0] for row in last)
        return self._run(tx, query, index_range, values)

    def _id_bounds(self) -> tuple[int, int]:
        """The matches lie between these. Only succeeded and cancelled jobs are indexed by time."""
        values, floor = self._values, self._values.get("after_id", 0)
        in_index = set(self._states) <= {State.SUCCEEDED, State.CANCELLED}
        if not (in_index and "finished_since" in values and "finished_before" in values):
            return floor, checks.INT64
        ids = to_json(self._lanes)
        first, last = self._db.read(lambda tx: tx.first(_ENDED_IDS, ids=ids, **values))
        return (0, 0) if first is None else (max(floor, first - 1), last + 1)

    def _has_few_candidates(self) -> bool:
        """Whether the lanes' indexes lead to so few jobs that walking the table would be slower."""
        counts = self._db.read(lambda tx: stats.counts_by_lane(tx, lanes.in_scope(tx, Scope())))
        stages = [
            index_range.stage for index_range in INDEX_RANGES if index_range.state in self._states
        ]
        candidates = sum(counts[lane][stage] for stage in stages for lane in self._lanes)
        return candidates * 4 < sum(count[stage] for count in counts.values() for stage in Stage)


def _ids(test: ColumnElement[bool], job_id: ColumnElement[int]) -> Select[Any]:
    return select(jobs.c.id).where(test)


def _newest_ids(test: ColumnElement[bool], job_id: ColumnElement[int]) -> Select[Any]:
    return _ids(test, job_id).order_by(job_id.desc()).limit(p.limit)


def _last_in_line(test: ColumnElement[bool], job_id: ColumnElement[int]) -> Select[Any]:
    backwards = jobs.c.rank.desc(), jobs.c.due_at.desc(), jobs.c.id.desc()
    return _ids(test, job_id).order_by(*backwards).limit(p.limit)


def oldest_from(db: Database, wanted: Filter, first: int, limit: int) -> list[int]:
    """The oldest matches from the id `first` on. It looks through ever wider ranges of ids."""
    before = checks.INT64 if wanted.before_id is None else wanted.before_id
    end = db.read(lambda tx: tx.first(_TOP, before=before))[0] or 0
    found: list[int] = []
    width = 1000
    while first <= end and len(found) < limit:
        within = {"after_id": first - 1, "before_id": min(first + width, end + 1)}
        found += Search(db, msgspec.structs.replace(wanted, **within)).ids()
        first, width = first + width, width * 8
    return found[:limit]
