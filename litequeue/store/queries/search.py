"""Finds the jobs that match a filter.

A search may have to look at every job. It does so a slice at a time, in short reads, because one
long read would keep SQLite from checkpointing and so slow its writers.
"""

import copy
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Grouping,
    Select,
    Text,
    and_,
    case,
    exists,
    func,
    literal,
    literal_column,
    or_,
    select,
    tuple_,
    type_coerce,
)

from litequeue.model import checks, clock, crontabs
from litequeue.model.filters import Filter, Page
from litequeue.model.jobs import BLOCKED_STAGES, Stage
from litequeue.model.options import Scope
from litequeue.model.values import JobInfo, State
from litequeue.store import lanes
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Either, Statement, among, p, to_json, unindexed
from litequeue.store.engine.transaction import Transaction
from litequeue.store.queries import listing, stats
from litequeue.store.queries.stats import INDEX_RANGES, READY_RANGE, IndexRange
from litequeue.store.schema import tables
from litequeue.store.schema.tables import IS_BLOCKED, PRUNABLE, SCHEDULED, attempts, jobs, payloads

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


def before(
    column: ColumnElement[Any], mark: str | ColumnElement[str], first: int = 1
) -> ColumnElement[str]:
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


# Not a constant, since what a backslash means in one depends on PostgreSQL's settings.
_BACKSLASH = type_coerce(Either(func.char(92), func.chr(92)), Text)
#: In a `Filter.error_line`.
ANY_WORD = "*"
#: The characters of an error's line that count, and as many of a stored error as will hold them.
_LINE_LENGTH, _ERROR_START = 300, 400


def error_line(error: ColumnElement[Any]) -> ColumnElement[str]:
    """The start of the first line of `type: message`, with its quotes and backslashes restored."""
    start = func.substr(error, 1, _ERROR_START, type_=Text).concat(_AFTER_MESSAGE)
    headline = func.substr(error_headline(start), 1, _LINE_LENGTH)
    # Backslashes are set aside first, or the one in C:\new would pass for a line break.
    aside, line_break = _BACKSLASH.concat("u005c"), _BACKSLASH.concat("n")
    text = func.replace(headline, _BACKSLASH.concat(_BACKSLASH), aside, type_=Text)
    line = before(text.concat(line_break), line_break)
    return func.replace(func.replace(line, _BACKSLASH.concat('"'), '"'), aside, _BACKSLASH)


def _fits_line(error: ColumnElement[Any]) -> ColumnElement[bool]:
    line = error_line(error)
    # With no space to spare, a GLOB's * cannot stand for more than one word.
    glob = line.op("GLOB", is_comparison=True)
    exactly = Either(
        Grouping(glob(p.line_glob) & ~glob(p.line_longer)), Grouping(line.op("~")(p.line_regex))
    )
    # To cut the line out is slow, so its letters and digits are first looked for where they are.
    return func.substr(error, 1, _ERROR_START).like(p.line_like) & exactly


def _line_patterns(line: str) -> dict[str, str]:
    words = line.split(" ")
    glob = ("*" if each == ANY_WORD else re.sub(r"[*?\[]", r"[\g<0>]", each) for each in words)
    regex = ("[^ ]*" if each == ANY_WORD else re.escape(each) for each in words)
    return {
        "line_like": "%".join(["", *re.findall("[A-Za-z0-9]+", line), ""]),
        "line_glob": " ".join(glob),
        "line_longer": "* " * len(words) + "*",
        "line_regex": f"^{' '.join(regex)}$",
    }


# SQL that compares `meta` as JSON: 1 equals 1.0, but not true or "1", and keys have no order.
#
# To parse every job's `meta` would take seconds. So first a search of its text, for a fragment that
# each wanted item must leave there, rules out nearly all jobs that do not match.

# The statements have room for this many fragments.
_FRAGMENTS = tuple(f"meta_{letter}" for letter in "abcdef")
# What follows an item's value. Without these, 7 would let 70 and 700 through.
_ENDINGS = {"next": ",", "last": "}", "fraction": "."}
# Neither database's JSON holds a NUL. The fragments, which are verbatim, tell these two apart.
_NUL, _FOR_NUL = r"\u0000", r"\u0001"
_STORED = "replace(litequeue_jobs.meta, $nul, $for_nul)"


def _nodes(item: str) -> str:
    """On SQLite, a row for each value inside an object or an array, with its path."""
    return f"SELECT fullkey, atom, replace(type, 'real', 'integer') FROM json_tree({item}.value)"


_HAS_META = Either(
    literal_column(f"""
        CASE WHEN json_valid(litequeue_jobs.meta) THEN NOT EXISTS (
            SELECT 1 FROM json_each($meta) AS wanted WHERE NOT EXISTS (
                SELECT 1 FROM json_each({_STORED}) AS stored
                WHERE stored.key = wanted.key AND stored.atom IS wanted.atom
                AND replace(stored.type, 'real', 'integer')
                    = replace(wanted.type, 'real', 'integer')
                AND CASE WHEN wanted.type IN ('object', 'array') THEN
                    NOT EXISTS ({_nodes("wanted")} EXCEPT {_nodes("stored")})
                    AND NOT EXISTS ({_nodes("stored")} EXCEPT {_nodes("wanted")})
                ELSE 1 END
            )
        ) END"""),
    literal_column(f"""(
        SELECT bool_and(CAST({_STORED} AS jsonb) -> key IS NOT DISTINCT FROM value)
        FROM jsonb_each(CAST(CAST($meta AS text) AS jsonb))
    )"""),
)


def _has_fragment(name: str) -> ColumnElement[bool]:
    def has(parameter: str) -> ColumnElement[bool]:
        meta, text = jobs.c.meta, getattr(p, parameter)
        return Either(func.instr(meta, text) > 0, func.strpos(meta, text) > 0)

    return has(name) & or_(*(has(f"{name}_{ending}") for ending in _ENDINGS))


def _meta_values(meta: str) -> dict[str, str]:
    values = {"meta": meta.replace(_NUL, _FOR_NUL), "nul": _NUL, "for_nul": _FOR_NUL}
    for name, (text, is_whole) in zip(_FRAGMENTS, _fragments(json.loads(meta)), strict=False):
        values[name] = text
        values |= {f"{name}_{key}": text + end * is_whole for key, end in _ENDINGS.items()}
    return values


def _fragments(items: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each with whether one of the `_ENDINGS` must follow it."""
    for name, value in items.items():
        spelling = _spelling(value)
        yield f"{json.dumps(name, ensure_ascii=False)}:{spelling}", bool(spelling)
        if isinstance(value, dict):
            yield from _fragments(value)
        elif isinstance(value, list):
            yield from ((text, False) for text in map(_spelling, value) if text)


def _spelling(value: object) -> str:
    """How every value that equals this one begins, as `encode_meta` writes it."""
    if isinstance(value, dict | list):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # 7 may be stored as 7.0, but 0 also as -0.0, and 10**16 as 1e+16.
        has_one_form = 0 < abs(value) < 10**16 or abs(value) > 10**308 or float(value) != value
        return str(int(value)) if has_one_form else ""
    return json.dumps(value, ensure_ascii=False)


# The order "next", as four numbers for each unfinished job. The first is its part of the line.
# A paused job stands where it would if it were resumed.

_RUNNING, _DUE, _LATER, _BLOCKED = range(4)
_UNFINISHED = tuple(dict.fromkeys(stage.state() for stage in Stage if not stage.finished))
_stage, _due_at, _ZERO = unindexed(jobs.c.stage), unindexed(jobs.c.due_at), literal(0)


def _by_part(of_place: Callable[[tuple[Any, ...]], Any]) -> ColumnElement[Any]:
    def at(part: int, major: Any = _ZERO, minor: Any = _ZERO) -> Any:
        return of_place((literal(part), major, minor, unindexed(jobs.c.id)))

    # Running jobs go by id, which keeps a live table still. So do blocked ones, since what each
    # waits for is nearly always older than it is.
    due = at(_DUE, jobs.c.rank, _due_at)
    return case(
        (_stage == Stage.READY, due),
        (_stage == Stage.RUNNING, at(_RUNNING)),
        (IS_BLOCKED, at(_BLOCKED)),
        (_due_at <= p.line_at, due),
        else_=at(_LATER, _due_at, jobs.c.rank),
    )


_PLACE = (*(_by_part(itemgetter(n)) for n in range(3)), unindexed(jobs.c.id))
_CUTOFF = ("last_part", "last_major", "last_minor", "last_id")
_cutoff = tuple_(*(getattr(p, name) for name in _CUTOFF))
_BEFORE_CUTOFF = _by_part(lambda place: tuple_(*place) < _cutoff)


def _earliest_part(index_range: IndexRange) -> int:
    if index_range.stage in BLOCKED_STAGES:
        return _BLOCKED
    if index_range.state is State.SCHEDULED:
        return _LATER
    return _RUNNING if index_range.stage is Stage.RUNNING else _DUE


# The search itself.

#: The ids in one slice of the table, and the seconds after which a read takes no further slice.
_SLICE, _READ_SECONDS = 20_000, 0.05
#: A page is first looked for among this many of the newest ids, which is usually enough.
_FIRST_SLICE = 2000
_LANES_PER_READ = 1000


def _in_arguments(arguments: ColumnElement[str], name: str) -> ColumnElement[bool]:
    """It skips a crontab's variables, or searches could spell a password out letter by letter."""
    of_crontabs = select(tables.lanes.c.id).where(starts_with(tables.lanes.c.task, "crontab."))
    is_command = jobs.c.lane.in_(of_crontabs) & starts_with(arguments, '{"command":{"name":')
    shown = before(arguments, crontabs.START_OF_VARIABLES)
    return contains(arguments, name) & (~is_command | contains(shown, name))


def _has_text(*names: str) -> ColumnElement[bool]:
    """`names` are those of the patterns to look for in JSON."""

    def in_any(test: Callable[..., ColumnElement[bool]], column: Any) -> ColumnElement[bool]:
        return or_(*(test(column, name) for name in names))

    return or_(
        in_any(_in_arguments, jobs.c.arguments),
        jobs.c.key.is_not(None) & contains(jobs.c.key, "plain"),
        jobs.c.meta.is_not(None) & in_any(contains, jobs.c.meta),
        jobs.c.payload_size.is_not(None)
        & exists().where(payloads.c.job == jobs.c.id, in_any(_in_arguments, payloads.c.arguments)),
    )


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
    **{name: _has_fragment(name) for name in _FRAGMENTS},
    "meta": _HAS_META,
    "error_type": error_type(jobs.c.error) == p.error_type,
    "error": jobs.c.error.is_not(None) & contains(error_headline(jobs.c.error), "error"),
    "error_line": jobs.c.error.is_not(None) & _fits_line(jobs.c.error),
    "search": _has_text("json"),
    "or_json": _has_text("json", "verbatim"),
}
_TOP = Statement(select(func.max(jobs.c.id)).where(jobs.c.id < p.before))
_BOTTOM = Statement(select(func.min(jobs.c.id)).where(jobs.c.id >= p.least))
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
#: Reads the rows of one lane in one index, given how many jobs the lane has in that stage.
_ReadRange = Callable[[Transaction, IndexRange, int, int], list[Any]]
_RANGES_IN_LINE = sorted(INDEX_RANGES, key=_earliest_part)


@lru_cache(256)
def _statement(
    query: Query, source: _Source | IndexRange, names: tuple[str, ...], states: tuple[State, ...]
) -> Statement:
    job_id = jobs.c.id if source.by_id else unindexed(jobs.c.id)
    tests = [source.test, job_id < p.before]
    if isinstance(source, IndexRange):
        tests.append(job_id >= p.least)
    elif len(states) < len(State):
        tests.append(_in_states(states))
    return Statement(query(and_(*tests, *(_TESTS[name] for name in names)), job_id))


def _in_states(states: tuple[State, ...]) -> ColumnElement[bool]:
    whole = [int(each) for each in Stage if {each.state(), each.state(due=True)} <= set(states)]
    if (State.READY in states) == (State.SCHEDULED in states):
        return _stage.in_(whole)
    due = _due_at <= p.now
    return _stage.in_(whole) | (
        (_stage == Stage.SCHEDULED) & (due if State.READY in states else ~due)
    )


class Search:
    """One filter, ready to run. It reads the lanes once, and does not see later ones."""

    def __init__(self, db: Database, wanted: Filter) -> None:
        self._db, self._wanted, self._states = db, wanted, wanted.states
        values = {name: v for name, v in msgspec.structs.asdict(wanted).items() if v is not None}
        values["before"] = values.get("before_id", checks.INT64)
        if wanted.scope != Scope() or wanted.queues is not None or wanted.tasks is not None:
            values["lanes"] = to_json(self._lanes)
        if (meta := values.pop("meta", "{}")) != "{}":
            values |= _meta_values(meta)
        if wanted.failed_since is not None or wanted.failed_before is not None:
            values = {"failed_since": 0, "failed_before": checks.INT64} | values
        if wanted.error_type is not None:
            values["error_type"] = as_in_json(wanted.error_type)
        if wanted.error_line is not None:
            values |= _line_patterns(wanted.error_line)
        if wanted.error is not None:
            values |= patterns("error", as_in_json(wanted.error))
        if wanted.search is not None:
            values |= patterns("plain", wanted.search)
            values |= patterns("json", as_in_json(wanted.search))
            if wanted.or_json is not None:
                del values["search"]  # The test of `or_json` covers both.
                values |= patterns("verbatim", wanted.or_json)
        self._values, self._names = values, tuple(name for name in _TESTS if name in values)

    @cached_property
    def _lanes(self) -> list[int]:
        found = self._db.read(lambda tx: lanes.in_scope(tx, self._wanted.scope))
        return [lane_id for lane_id, lane in found.items() if self._wanted.takes(lane)]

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

    def page(self, page: Page) -> list[JobInfo]:
        """Each job on it matched when it was read, and all were read at the same moment."""
        find = {"newest": self.newest_ids, "oldest": self.oldest_ids, "next": self._next_ids}
        spare = 0
        while True:
            wanted = page.offset + page.limit + spare
            ids = find[page.order](wanted)
            found = self._db.read(partial(self._still_matching, page, ids[page.offset :]))
            if len(found) == page.limit or len(ids) < wanted:
                return found
            spare = 2 * spare + page.limit  # Some have moved on meanwhile.

    def _still_matching(self, page: Page, ids: Collection[int], tx: Transaction) -> list[JobInfo]:
        statement, values = self.among(tx, _places if page.order == "next" else _ids)
        rows = tx.all(statement, ids=to_json(ids), line_at=tx.now, **values)
        rows.sort(reverse=page.order == "newest")
        return listing.infos(tx, [row[-1] for row in rows[: page.limit]])

    def newest_ids(self, limit: int) -> list[int]:
        rows = [row for rows in self.slices(_newest_ids, limit) for row in rows]
        return sorted({row[0] for row in rows}, reverse=True)[:limit]

    def oldest_ids(self, limit: int) -> list[int]:
        rows = [row for rows in self.slices(_oldest_ids, limit, upward=True) for row in rows]
        return sorted({row[0] for row in rows})[:limit]

    def _next_ids(self, limit: int) -> list[int]:
        """The unfinished jobs in line, and then the finished ones, newest first."""
        unfinished = tuple(state for state in self._states if state in _UNFINISHED)
        finished = tuple(state for state in self._states if state not in _UNFINISHED)
        ids = self._only(unfinished)._front_of_line(limit) if unfinished else []
        if finished and len(ids) < limit:
            ids += self._only(finished).newest_ids(limit)
        return list(dict.fromkeys(ids))[:limit]

    def _only(self, states: tuple[State, ...]) -> "Search":
        narrower = copy.copy(self)
        narrower._states = states
        return narrower

    def _front_of_line(self, limit: int) -> list[int]:
        """Once it has `limit` jobs, each query skips those that come after the last of them."""
        values = {**self._values, "limit": limit, "line_at": self._db.now(), "least": 0}
        values |= dict.fromkeys(_CUTOFF, checks.INT64)
        front: list[Any] = []

        def add(rows: list[Any]) -> None:
            front[:] = sorted({row[-1]: row for row in front + rows}.values())[:limit]
            if len(front) == limit:
                values.update(zip(_CUTOFF, front[-1], strict=True))

        def read_range(tx: Transaction, part: IndexRange, lane: int, count: int) -> list[Any]:
            if _earliest_part(part) <= values["last_part"]:
                query = _first_ready if part is READY_RANGE else _first_in_line
                add(self._run(tx, query, part, values | {"lane": lane}))
            return []

        if indexed := self._indexed:
            add(self._db.read(lambda tx: self._run(tx, _first_in_line, indexed, values)))
            return [row[-1] for row in front]
        if self._only_lanes or self._has_few_candidates():
            reads = self._by_lanes(read_range)
        else:
            reads = self._walk(_first_in_line, _RANGE, values, _FIRST_SLICE, upward=True)
        for rows in reads:
            add(rows)
        return [row[-1] for row in front]

    @property
    def _indexed(self) -> _Source | None:
        return next((source for name, source in _INDEXED.items() if name in self._names), None)

    @property
    def _only_lanes(self) -> bool:
        """If so, the indexes answer all, and a page costs little however many jobs they hold."""
        return set(self._names) <= {"lanes"}

    def slices(
        self, query: Query, limit: int = checks.INT64, *, upward: bool = False
    ) -> Iterator[list[Any]]:
        """The query's rows, read by read.

        With a `limit`, they include the newest that many, or with `upward` the oldest.
        """
        values = {**self._values, "limit": limit}
        paged, by_failure = limit < checks.INT64, "failed_since" in values

        if not self._states or values.get("lanes") == "[]":
            return
        if indexed := self._indexed:
            yield self._db.read(lambda tx: self._run(tx, query, indexed, values))
            return
        floor, ceiling = self._id_bounds()
        values |= {"least": floor + 1, "before": min(values["before"], ceiling)}
        source = _FAILED_IN_RANGE if by_failure else _RANGE
        walk = self._walk(query, source, values, _FIRST_SLICE if paged else _SLICE, upward)
        if paged:
            yield (rows := next(walk, []))
            values["limit"] -= len(rows)
            if values["limit"] <= 0 or values["least"] >= values["before"]:
                return
        if not by_failure and ((paged and self._only_lanes) or self._has_few_candidates()):
            yield from self._by_lanes(partial(self._read_range, query, values))
            return
        for rows in walk:
            yield rows
            values["limit"] -= len(rows)
            if values["limit"] <= 0:
                return

    def _run(
        self, tx: Transaction, query: Query, source: _Source | IndexRange, values: dict[str, Any]
    ) -> list[Any]:
        return tx.all(_statement(query, source, self._names, self._states), **values, now=tx.now)

    def _walk(
        self, query: Query, source: _Source, values: dict[str, Any], width: int, upward: bool
    ) -> Iterator[list[Any]]:
        """Goes through the ids from `least` to `before`, and narrows those two in `values`.

        `width` is for the first slice.
        """

        def read(tx: Transaction) -> tuple[list[Any], dict[str, int]]:
            bottom, top = tx.first(_BOTTOM, **values)[0], tx.first(_TOP, **values)[0]
            if bottom is None or top is None or top - bottom < width:
                within, left = {}, {"least": values["before"]}
            elif upward:
                within, left = {"before": bottom + width}, {"least": bottom + width}
            else:
                within, left = {"least": top - width}, {"before": top - width}
            return self._run(tx, query, source, values | within), left

        while values["least"] < values["before"]:
            rows, left = self._db.read(read)
            values |= left
            width = _SLICE
            yield rows

    def _by_lanes(self, read_range: _ReadRange) -> Iterator[list[Any]]:
        left: Sequence[int] = self._lanes
        while left:
            rows, left = self._db.read(partial(self._read_lanes, read_range, left))
            yield rows

    def _read_lanes(
        self, read_range: _ReadRange, lane_ids: Sequence[int], tx: Transaction
    ) -> tuple[list[Any], Sequence[int]]:
        """Returns the rows, and the lanes that are left.

        All of a lane is in one read, or a job that changed its stage in between could be missed.
        """
        rows, until = [], clock.awake() + _READ_SECONDS
        batch = lane_ids[:_LANES_PER_READ]
        counts = stats.counts_by_lane(tx, batch)
        for done, lane in enumerate(batch, 1):
            for index_range in _RANGES_IN_LINE:
                if index_range.state in self._states and (count := counts[lane][index_range.stage]):
                    rows += read_range(tx, index_range, lane, count)
            if clock.awake() > until:
                return rows, lane_ids[done:]
        return rows, lane_ids[len(batch) :]

    def _read_range(
        self,
        query: Query,
        values: dict[str, Any],
        tx: Transaction,
        index_range: IndexRange,
        lane: int,
        count: int,
    ) -> list[Any]:
        values = values | {"lane": lane}
        is_long = count > max(values["limit"], _FIRST_SLICE)
        if index_range is READY_RANGE and is_long and query is _newest_ids:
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


def _oldest_ids(test: ColumnElement[bool], job_id: ColumnElement[int]) -> Select[Any]:
    return _ids(test, job_id).order_by(job_id).limit(p.limit)


def _first_in_line(test: ColumnElement[bool], job_id: ColumnElement[int]) -> ClauseElement:
    place = [number.label(f"place_{n}") for n, number in enumerate(_PLACE)]
    return select(*place).where(test, _BEFORE_CUTOFF).order_by(*place).limit(p.limit)


def _first_ready(test: ColumnElement[bool], job_id: ColumnElement[int]) -> ClauseElement:
    """`_first_in_line` for one lane's ready jobs, whose index has them in that order."""
    order = jobs.c.rank, jobs.c.due_at, jobs.c.id
    return select(literal(_DUE), *order).where(test).order_by(*order).limit(p.limit)


def _places(test: ColumnElement[bool], job_id: ColumnElement[int]) -> ClauseElement:
    """Rows that sort in the order "next", finished jobs included, and end with the id."""
    is_finished = _stage.in_([int(stage) for stage in Stage if stage.finished])
    return select(case((is_finished, -jobs.c.id), else_=-checks.INT64), *_PLACE).where(test)


_NEXT_DUE = Statement(select(func.min(jobs.c.due_at)).where(SCHEDULED, jobs.c.due_at > p.now))


def next_due(tx: Transaction) -> int | None:
    """When the next scheduled job falls due."""
    return tx.first(_NEXT_DUE, now=tx.now)[0]  # type: ignore[no-any-return]


def oldest_from(db: Database, wanted: Filter, first: int, limit: int) -> list[int]:
    """The oldest matches from the id `first` on."""
    return Search(db, msgspec.structs.replace(wanted, after_id=first - 1)).oldest_ids(limit)
