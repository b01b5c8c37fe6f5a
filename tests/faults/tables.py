"""Looks at a database through a new connection of the driver's own, past all of our code."""

import sqlite3
from collections import Counter
from contextlib import closing

import psycopg

from litequeue.model.jobs import Stage
from litequeue.store.schema.tables import Work


def is_postgres(database):
    return "://" in database


def connect(database):
    """A connection in autocommit mode, which closes at the end of a `with` block."""
    if is_postgres(database):
        return closing(psycopg.connect(database.replace("+psycopg", ""), autocommit=True))
    return closing(sqlite3.connect(database, isolation_level=None))


def _names(connection):
    if isinstance(connection, sqlite3.Connection):
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    return [name for (name,) in connection.execute(query)]


def dump(connection):
    """Every table's rows, as dicts."""
    names = _names(connection)
    if isinstance(connection, sqlite3.Connection):
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        found = {name: _rows(connection, name) for name in names}
    else:
        parts = [f"SELECT '{name}', coalesce(json_agg(t), '[]') FROM {name} t" for name in names]
        found = dict(connection.execute(" UNION ALL ".join(parts)).fetchall()) if names else {}
    return {name: sorted(rows, key=repr) for name, rows in found.items()}


def _rows(connection, name):
    cursor = connection.execute(f"SELECT * FROM {name}")
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


def check_bookkeeping(tables):
    """The counters equal the rows, and nothing belongs to a job that is gone and swept up."""
    jobs, counted = tables["litequeue_jobs"], Counter()
    for row in tables["litequeue_counters"]:
        if row["counter"] <= max(Stage):
            counted[row["lane"], row["counter"]] += row["n"]
    assert counted == Counter((job["lane"], job["stage"]) for job in jobs)
    known = {job["id"] for job in jobs}
    known |= {row["job"] for row in tables["litequeue_bookmarks"] if row["work"] == Work.LEFTOVERS}
    for name in ("payloads", "attempts", "journal", "dependencies", "messages", "kept_results"):
        assert {row["job"] for row in tables[f"litequeue_{name}"]} <= known


def empty(connection):
    for name in _names(connection):
        if name.startswith("litequeue_") and name != "litequeue_meta":
            connection.execute(f"DELETE FROM {name}")
