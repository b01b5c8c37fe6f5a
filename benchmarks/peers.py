"""The peers on SQLite, each set up to be as fast as it can be at the same durability."""

import sqlite3
import threading
from contextlib import suppress
from pathlib import Path

import persistqueue
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from huey import SqliteHuey
from sqlalchemy import create_engine, event

from benchmarks.contender import Contender


class Huey(Contender):
    name = "huey"
    _consumer = None

    def open(self) -> None:
        self._huey = SqliteHuey(filename=str(self.place), timeout=60)
        # Its own `fsync=False` means OFF, which is not safe from corruption as NORMAL is.
        self._huey.storage.sql(self.synchronous())
        work = self.ledger.work

        @self._huey.task()
        def task(n):
            work(n)

        self._task = task

    def enqueue(self, n: int) -> None:
        self._task(n)

    def prepare(self, threads: int) -> None:
        self._consumer = self._huey.create_consumer(workers=threads, periodic=False)

    def go(self) -> None:
        self._consumer.start()

    def unfinished(self) -> int:
        return self._huey.pending_count()

    def check_durability(self) -> None:
        self.check_pragmas([self._huey.storage.conn])

    def close(self) -> None:
        if self._consumer:
            self._consumer.stop(graceful=True)
        self._huey.storage.close()


class _Loops(Contender):
    """A store that has no worker gets plain threads, each running `consume` until it is empty."""

    _threads: tuple[threading.Thread, ...] = ()

    def prepare(self, threads: int) -> None:
        self._threads = tuple(threading.Thread(target=self.consume) for _ in range(threads))

    def go(self) -> None:
        for thread in self._threads:
            thread.start()

    def settle(self) -> None:
        for thread in self._threads:
            thread.join()


class PersistQueue(_Loops):
    """`SQLiteQueue`, which commits once for each job. `SQLiteAckQueue` commits twice."""

    name = "persist-queue"

    def open(self) -> None:
        self._queue = persistqueue.SQLiteQueue(str(Path(self.place).parent), multithreading=True)
        self._connections = (self._queue._getter, self._queue._putter)
        for connection in self._connections:
            connection.execute(self.synchronous())

    def enqueue(self, n: int) -> None:
        self._queue.put(n)

    def consume(self) -> None:
        with suppress(persistqueue.Empty):
            while True:
                self.ledger.work(self._queue.get(block=False))

    def unfinished(self) -> int:
        return self._queue._count()  # Its public size is a number kept in memory.

    def check_durability(self) -> None:
        self.check_pragmas(self._connections)

    def close(self) -> None:
        self._queue.close()


class APScheduler(Contender):
    name = "APScheduler"
    work = None  # It stores a function by its name, so this is set on the class.

    def open(self) -> None:
        APScheduler.work = self.ledger.work
        self._engine = create_engine(f"sqlite:///{self.place}")
        self._connections: list[sqlite3.Connection] = []
        event.listen(self._engine, "connect", self._configure)
        self._scheduler = BackgroundScheduler(
            jobstores={"default": SQLAlchemyJobStore(engine=self._engine)},
            job_defaults={"misfire_grace_time": None},  # Or it drops jobs that are 1 s late.
            timezone="UTC",
        )
        self._scheduler.start(paused=True)

    def _configure(self, connection: sqlite3.Connection, _record: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(self.synchronous())
        self._connections.append(connection)

    def enqueue(self, n: int) -> None:
        self._scheduler.add_job(_apscheduler_task, args=[n])

    def prepare(self, threads: int) -> None:
        self._scheduler.remove_executor("default")
        self._scheduler.add_executor(ThreadPoolExecutor(threads))

    def go(self) -> None:
        self._scheduler.resume()

    def unfinished(self) -> int:
        return len(self._scheduler.get_jobs())

    def check_durability(self) -> None:
        self.check_pragmas(self._connections)

    def close(self) -> None:
        self._scheduler.remove_jobstore("default")  # Or a paused one takes a job as it ends.
        self._scheduler.shutdown()
        self._engine.dispose()


def _apscheduler_task(n):
    APScheduler.work(n)


class Bare(_Loops):
    """The least that a queue could do: a table with one index, and a commit for each call."""

    name = "sqlite3"
    _ADD = "INSERT INTO jobs (due, n) VALUES (?, ?)"
    _TAKE = "DELETE FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY due LIMIT 1) RETURNING n"

    def open(self) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(self.place, check_same_thread=False)
        self._db.executescript(
            f"PRAGMA journal_mode = WAL; {self.synchronous()};"
            "CREATE TABLE IF NOT EXISTS jobs (id INTEGER PRIMARY KEY, due, n);"
            "CREATE INDEX IF NOT EXISTS by_due ON jobs (due);"
        )

    def enqueue(self, n: int) -> None:
        with self._lock, self._db:
            self._db.execute(self._ADD, (n, n))

    def enqueue_many(self, numbers: range) -> None:
        with self._lock, self._db:
            self._db.executemany(self._ADD, [(n, n) for n in numbers])

    def consume(self) -> None:
        while True:
            with self._lock, self._db:
                rows = self._db.execute(self._TAKE).fetchall()
            if not rows:
                return
            self.ledger.work(*rows[0])

    def unfinished(self) -> int:
        return self._db.execute("SELECT count(*) FROM jobs").fetchall()[0][0]

    def check_durability(self) -> None:
        self.check_pragmas([self._db])

    def close(self) -> None:
        self._db.close()
