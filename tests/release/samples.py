"""The samples: databases that a release wrote, and that stand for its users' own.

NAME.sqlite is a file, and NAME.postgres.sql is a dump. The script NAME.py made them, when its
release was current. None is ever made again.
"""

import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

HERE = Path(__file__).parent


def restore(name, database):
    """Puts a sample into an empty database, and returns that database."""
    if "://" not in str(database):
        return str(shutil.copyfile(HERE / f"{name}.sqlite", database))
    with psycopg.connect(database) as connection:
        connection.execute((HERE / f"{name}.postgres.sql").read_text("utf-8"))
        if name == "format1":
            _add_the_rows_of_the_file(connection)
    return database


def _add_the_rows_of_the_file(connection):
    """The dump of format 1 has only its tables."""
    uri = f"{(HERE / 'format1.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as source:
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'litequeue%'"
        for (name,) in source.execute(names).fetchall():
            with connection.cursor().copy(f"COPY {name} FROM STDIN") as rows:
                for row in source.execute(f"SELECT * FROM {name}"):
                    rows.write_row(row)
    for name in ("litequeue_jobs", "litequeue_lanes"):
        connection.execute(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")


@contextmanager
def making(path):
    """Gives an empty database, and leaves it in a new file. A name in .sql means PostgreSQL."""
    if not path.endswith(".sql"):
        yield path
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return
    from tests.postgres_server import PostgresServer

    with PostgresServer() as server:
        yield (url := server.new_database())
        command = [server.programs / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.check_output(command, encoding="utf-8").splitlines(keepends=True)
    noise = ("--", "\\", "SET ", "SELECT pg_catalog.set_config", "\n")
    Path(path).write_text("".join(line for line in lines if not line.startswith(noise)), "utf-8")
