"""Stores the end of each job's log, several lines to a row, and reads it back.

A row's `end_byte` and `end_line` count all that the job has logged up to its last line, dropped
lines included. So the newest row alone says which rows are too old, and how many lines are gone.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from sqlalchemy import delete, exists, func, select

from litequeue.model import clock
from litequeue.model.jobs import Stage
from litequeue.model.text import count
from litequeue.model.values import LogLine
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import jobs, logs

#: How much of a job's log is kept.
MOST_BYTES = 256 << 10
#: The characters of one line. Escaped and encoded, that many still fit in `MOST_BYTES`.
LINE_LENGTH = 40_000
# A line's time and level take room too, so that even empty lines fill a log.
_LEAST_SIZE = 32


class Line(Struct, array_like=True, frozen=True, gc=False):
    """A line as it is stored."""

    at: int
    attempt: int
    level: str
    message: str


def size_of(line: Line) -> int:
    size = len(line.message.encode()) + 1
    return size if size > _LEAST_SIZE else _LEAST_SIZE


class LogTail(Struct, gc=False):
    """The end of a log: as many of its last lines as fit, and a count of those before."""

    lines: list[Line] = []
    size: int = 0
    dropped: int = 0

    def add(self, line: Line, most: int = MOST_BYTES) -> None:
        """Drops the oldest lines to stay within `most` bytes, but never the new one."""
        self.lines.append(line)
        self.size += size_of(line)
        while self.size > most and len(self.lines) > 1:
            self.size -= size_of(self.lines.pop(0))
            self.dropped += 1


# Rows are dropped whole, so a log may take this much more room than it shows.
_ROW_BYTES = 16 << 10

_END = Statement(
    select(logs.c.end_byte, logs.c.end_line)
    .where(logs.c.job == p.job)
    .order_by(logs.c.end_byte.desc())
    .limit(1)
)
_HAS_LOG = exists().where(logs.c.job == jobs.c.id)
_EXISTING = Statement(select(jobs.c.id, _HAS_LOG).where(among(jobs.c.id)))
_WITHOUT_LOG = Statement(select(func.count(jobs.c.id)).where(among(jobs.c.id), ~_HAS_LOG))
# A frozen worker and the one that took its job over may both add to the log at once.
_ADD = InsertRows(logs.name, logs.c.keys(), "ON CONFLICT DO NOTHING")
_DROP = Statement(delete(logs).where(logs.c.job == p.job, logs.c.end_byte <= p.end_byte))
_READ = Statement(
    select(logs.c.end_line, logs.c.lines)
    .where(logs.c.job == p.job, logs.c.end_line > p.after)
    .order_by(logs.c.end_byte)
)
_STATE = Statement(select(jobs.c.stage, jobs.c.holder).where(jobs.c.id == p.job))


@dataclass(frozen=True, slots=True)
class LogPage:
    lines: list[LogLine]
    #: How many lines the job has logged in all. Pass it as `after` to read on from here.
    end: int


def append(tx: Transaction, tails: Sequence[tuple[int, LogTail]]) -> None:
    """Adds lines to the logs of jobs, by id. Those of a job that is gone are dropped."""
    if not tails:
        return
    ids = to_json([job_id for job_id, _ in tails])
    # Short jobs come by the hundred, each with its whole log, which is then one row.
    rows = [
        (job_id, tail.size, len(tail.lines), to_json(tail.lines))
        for job_id, tail in tails
        if tail.size <= _ROW_BYTES and not tail.dropped
    ]
    if len(rows) == len(tails) == tx.first(_WITHOUT_LOG, ids=ids)[0]:
        tx.many(_ADD, rows)
    else:
        _append_to_ends(tx, tails, ids)


def _append_to_ends(tx: Transaction, tails: Sequence[tuple[int, LogTail]], ids: str) -> None:
    found = tx.all(_EXISTING, ids=ids)
    ends = {job_id: tx.first(_END, job=job_id) if has_log else (0, 0) for job_id, has_log in found}
    rows = []
    for job_id, tail in tails:
        if job_id in ends:
            end_byte, end_line = ends[job_id]
            if tail.dropped:  # All stored lines then go too, so that the log has no gap.
                end_byte, end_line = end_byte + MOST_BYTES, end_line + tail.dropped
            for lines, size in _in_rows(tail):
                end_byte, end_line = end_byte + size, end_line + len(lines)
                rows.append((job_id, end_byte, end_line, to_json(lines)))
            ends[job_id] = end_byte, end_line
    tx.many(_ADD, rows)
    for job_id, (end_byte, _) in ends.items():
        if end_byte > MOST_BYTES:
            tx.run(_DROP, job=job_id, end_byte=end_byte - MOST_BYTES)


def _in_rows(tail: LogTail) -> Iterator[tuple[list[Line], int]]:
    lines, size = [], 0
    for line in tail.lines:
        lines.append(line)
        if (size := size + size_of(line)) >= _ROW_BYTES:
            yield lines, size
            lines, size = [], 0
    if lines:
        yield lines, size


def read(tx: Transaction, job_id: int, after: int = 0) -> LogPage:
    """The lines that follow the first `after`. A note stands in for those that were dropped."""
    tail, end = LogTail(), after
    for end_line, text in tx.all(_READ, job=job_id, after=after):
        end = max(end, end_line)
        with suppress(msgspec.DecodeError):  # A damaged row must not hide the others.
            for line in msgspec.json.decode(text, type=list[Line]):
                tail.add(line)
    lines = list(tail.lines)
    if lines and (dropped := end - after - len(lines)) > 0:
        note = f"[{count(dropped, 'earlier line')} dropped: only the end of a log is kept]"
        lines.insert(0, Line(lines[0].at, lines[0].attempt, "WARNING", note))
    return LogPage(
        [LogLine(clock.to_datetime(x.at), x.attempt, x.level, x.message) for x in lines], end
    )


def is_complete(tx: Transaction, job_id: int) -> bool | None:
    """Whether the job has finished and its handler has returned. None if there is no such job."""
    row = tx.first(_STATE, job=job_id)
    return None if row is None else Stage(row[0]).finished and row[1] is None
