"""litequeue on a private PostgreSQL server, with synced commits."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.contender import drain_rate
from benchmarks.figures import Figure
from benchmarks.harness import Run, require
from benchmarks.machine import real_disk
from benchmarks.ours import Ours
from benchmarks.throughput import best, race
from tests.postgres_server import PostgresServer

_SETTINGS = "SELECT current_setting('fsync'), current_setting('synchronous_commit')"


class OursOnPostgres(Ours):
    def check_durability(self) -> None:
        [found] = self.lq._shared.db.write(lambda tx: tx.cursor.execute(_SETTINGS).fetchall())
        require(found == ("on", "on"), f"It ran with fsync and synchronous_commit at {found}.")


@contextmanager
def server() -> Iterator[PostgresServer]:
    with PostgresServer(fsync=True) as postgres:
        real_disk(postgres.folder)
        yield postgres


def drain(run: Run) -> Iterator[Figure]:
    """Drain no-op jobs on PostgreSQL"""
    counts, sample = {OursOnPostgres: 10_000}, partial(drain_rate, synced=True)
    with server() as postgres:
        [(version,)] = postgres.execute("SHOW server_version")
        title = f"PostgreSQL {version.split()[0]}"
        yield from best(race(run, title, sample, counts, [8], postgres.new_database)).values()
