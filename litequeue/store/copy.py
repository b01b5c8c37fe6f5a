"""Copies a stopped queue, whole, into an empty database, in one transaction."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Table, delete, func, insert, select, tuple_

from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, given, p
from litequeue.store.engine.sqlite import files
from litequeue.store.engine.transaction import Transaction
from litequeue.store.opening import locate, open_any_format, open_database
from litequeue.store.queries import live_workers
from litequeue.store.schema import format, tables

#: Is told how many rows have been copied, and how many there are.
OnProgress = Callable[[int, int], None]

# The register of workers stays behind. The first new worker takes over whatever they held.
_TABLES = [t for t in tables.metadata.sorted_tables if t is not tables.workers]
# These can have rows although the database holds no queue.
_NEVER_EMPTY = (tables.meta, tables.counters)
# Rows in memory at once. Fewer of those that can hold a large argument, result or traceback.
_PAGE = {
    tables.payloads: 16,
    tables.journal: 16,
    tables.messages: 16,
    tables.jobs: 128,
    tables.attempts: 128,
    tables.logs: 128,
}
_USUAL_PAGE = 1024
_NUMBERED = (tables.jobs, tables.lanes)


def copy_queue(source: object, destination: object, report: OnProgress) -> int:
    """Returns the number of jobs. If it raises, the destination has gained none."""
    old = open_database(source, durable=True, create=False)
    try:
        _refuse_workers(old)
        if isinstance(origin := locate(source), Path) and isinstance(
            place := locate(destination), Path
        ):
            files.prepare(place, create=True, like=origin.stat())
        new = open_any_format(destination, create=True)
        try:
            if new.format != format.FORMAT:
                raise _not_empty(new.location)
            _refuse_workers(new)
            # Checked first, so that a copy onto itself does not wait for its own locks.
            new.read(lambda tx: _refuse_contents(tx, new.location))
            return new.write(lambda into: _fill(into, new, old, report))
        finally:
            new.close()
    finally:
        old.close()


def _refuse_workers(db: Database) -> None:
    if live := live_workers.live(db, None):
        worker = live[0].profile
        raise InvalidValue(
            f"{db.location} has a live worker, process {worker.pid} on {worker.host}. Stop "
            "every worker, and whatever enqueues, before you copy."
        )


def _refuse_contents(tx: Transaction, location: str) -> None:
    if any(count for table, count in _counts(tx).items() if table not in _NEVER_EMPTY):
        raise _not_empty(location)


def _not_empty(location: str) -> InvalidValue:
    return InvalidValue(f"{location} already holds a queue. Copy into a new database.")


def _counts(tx: Transaction) -> dict[Table, int]:
    return {t: tx.first(Statement(select(func.count()).select_from(t)))[0] for t in _TABLES}


def _fill(into: Transaction, new: Database, old: Database, report: OnProgress) -> int:
    if into.dialect == "postgresql":
        # Enqueues take no lock of ours. And a slow source does not make this a frozen worker.
        into.cursor.execute(
            f"LOCK TABLE {', '.join(table.name for table in _TABLES)} IN SHARE MODE"
        )
        into.cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    _refuse_contents(into, new.location)
    for table in _NEVER_EMPTY:
        into.run(Statement(delete(table)))

    def transfer(tx: Transaction) -> tuple[dict[Table, int], list[int]]:
        counts, last_ids = _counts(tx), [_last_id(tx, table) for table in _NUMBERED]
        done, total = 0, sum(counts.values())
        for table in _TABLES:
            add = Statement(
                insert(table).from_select(table.c.keys(), given(len(table.c)).select()), row=table.c
            )
            for rows in _pages(tx, table):
                with new.reporting():  # Or the source would take the blame.
                    into.many(add, rows)
                done += len(rows)
                report(done, total)
        return counts, last_ids

    # Only one try, as a second would copy its rows twice.
    counts, last_ids = old.read(transfer, patience=0)
    for table, count in _counts(into).items():
        if count != counts[table]:
            raise UnusableDatabase(
                f"{table.name} has {counts[table]} rows in {old.location}, but {count} arrived. "
                "Nothing was copied. Run `litequeue doctor` on the source."
            )
    _refuse_workers(old)
    if old.read(lambda tx: _last_id(tx, tables.jobs)) != last_ids[0]:
        raise InvalidValue(
            f"Jobs were enqueued in {old.location} during the copy, so nothing was copied. Stop "
            "whatever enqueues, and copy again."
        )
    for table, last in zip(_NUMBERED, last_ids, strict=True):
        _number_after(into, table, last)
    into.has_news = True  # The counter of news came with the rest.
    return counts[tables.jobs]


def _pages(tx: Transaction, table: Table) -> Iterator[Sequence[Any]]:
    key = list(table.primary_key)
    places = {column.name: table.c.keys().index(column.name) for column in key}
    page = select(table).order_by(*key).limit(_PAGE.get(table, _USUAL_PAGE))
    later = Statement(page.where(tuple_(*key) > tuple_(*(getattr(p, name) for name in places))))
    rows = tx.all(Statement(page))
    while rows:
        yield rows
        rows = tx.all(later, **{name: rows[-1][place] for name, place in places.items()})


def _last_id(tx: Transaction, table: Table) -> int:
    """The highest id ever given out, which a job that has since been pruned may have had."""
    if tx.dialect == "sqlite":
        given_out = f"SELECT seq FROM sqlite_sequence WHERE name = '{table.name}'"
    else:
        given_out = f"SELECT pg_sequence_last_value(pg_get_serial_sequence('{table.name}', 'id'))"
    found = tx.cursor.execute(f"{given_out} UNION ALL SELECT max(id) FROM {table.name}").fetchall()
    return max(int(last or 0) for (last,) in found)


def _number_after(tx: Transaction, table: Table, last: int) -> None:
    if last and tx.dialect == "postgresql":
        tx.cursor.execute(f"SELECT setval(pg_get_serial_sequence('{table.name}', 'id'), {last})")
    elif last and table is tables.jobs:  # SQLite numbers the others from their highest row.
        tx.cursor.execute(f"DELETE FROM sqlite_sequence WHERE name = '{table.name}'")
        tx.cursor.execute(f"INSERT INTO sqlite_sequence VALUES ('{table.name}', {last})")
