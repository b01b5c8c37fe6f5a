"""Enqueueing and completing inside the application's own transaction, on SQLite."""

import asyncio
import json
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from litequeue import Backoff, DuplicateJob, JobNotFound, current_job
from tests.api.helpers import count_rows, execute, outcomes, refused, states
from tests.cold import KILLED
from tests.support import WAIT, until

pytestmark = pytest.mark.only("sqlite")

ORDER = "INSERT INTO orders VALUES (1)"


@pytest.fixture(autouse=True)
def orders(lq):
    execute(lq, "CREATE TABLE orders (job INTEGER)")


@pytest.fixture(params=["sqlite3", "Connection", "Session", "scoped_session", "Flask"])
def connection(request, database):
    if request.param == "sqlite3":
        with closing(sqlite3.connect(database)) as connection:
            yield connection
    elif request.param == "Flask":
        from flask import Flask
        from flask_sqlalchemy import SQLAlchemy

        site = Flask(__name__)
        site.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{database}"
        db = SQLAlchemy(site)
        with site.app_context():
            yield db.session
            db.session.remove()
            db.engine.dispose()
    else:
        engine = create_engine(f"sqlite:///{database}")
        makers = {
            "Connection": engine.connect,
            "Session": lambda: Session(engine),
            "scoped_session": lambda: scoped_session(sessionmaker(engine)),
        }
        with closing(makers[request.param]()) as connection:
            yield connection
        engine.dispose()


@pytest.fixture
def raw(database):
    with closing(sqlite3.connect(database)) as connection:
        yield connection


def add_order(connection):
    connection.execute(ORDER if isinstance(connection, sqlite3.Connection) else text(ORDER))


@pytest.mark.parametrize("order_first", [True, False])
def test_a_job_commits_or_rolls_back_with_the_caller(lq, echo, ran, connection, order_first):
    for end in ("rollback", "commit"):
        if order_first:
            add_order(connection)
        job = echo.using(connection=connection).enqueue(end)
        assert lq.jobs() == []
        getattr(connection, end)()
    assert (lq.run_due(), ran, job.result()) == (1, ["commit"], "commit")
    assert (count_rows(lq, "orders"), lq.stats().total_enqueued) == (order_first, 1)


def test_the_callers_transaction_stays_usable_after_a_refusal(lq, echo, connection):
    task = echo.using(connection=connection)
    add_order(connection)
    job = task.using(key="k").enqueue(1)
    with pytest.raises(DuplicateJob):
        task.using(key="k").enqueue(2)
    with pytest.raises(DuplicateJob), lq.batch(connection) as batch:
        batch.add(echo, "lost with its batch")
        batch.add(task.using(key="k"), 3)
    assert task.using(key="k", on_duplicate="keep").enqueue(4) == job
    assert task.using(key="k", on_duplicate="replace").enqueue(5) == job
    task.using(after=job).enqueue(6)
    connection.commit()
    assert [info.arguments["value"] for info in lq.jobs()] == [6, 5]
    assert (count_rows(lq, "orders"), lq.stats().total_enqueued, lq.run_due()) == (1, 2, 2)


def test_a_rollback_frees_a_uniqueness_window_and_forgets_a_new_queue(lq, echo, fail, raw):
    task = echo.using(unique_for=600, queue="new")
    job = task.using(connection=raw).enqueue()
    raw.rollback()
    with pytest.raises(JobNotFound):
        job.info()
    fail.enqueue()
    assert task.enqueue().info().queue == "new"
    with pytest.raises(DuplicateJob):
        task.using(connection=raw).enqueue()


def test_a_running_worker_notices_the_callers_commit(lq, echo, raw):
    lq.start()
    raw.row_factory, raw.text_factory = lambda cursor, row: {"row": row}, bytes
    job = echo.using(connection=raw, key="k").enqueue("hello")
    assert echo.using(connection=raw, key="k", on_duplicate="keep").enqueue() == job
    raw.commit()
    assert (job.result(WAIT), raw.text_factory) == ("hello", bytes)


def test_a_connection_to_another_database_is_refused(lq, echo, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        with refused(ValueError, "connection is to another database"):
            echo.using(connection=other).enqueue()
        assert not other.in_transaction


def test_a_connection_cannot_be_used_later_or_beside_a_batchs_own(lq, echo, raw):
    with refused(ValueError, "cannot use connection"):
        lq.schedules.add("s", echo.using(connection=raw), 60)
    with refused(ValueError, "one transaction"), lq.batch() as batch:
        batch.add(echo.using(connection=raw))


@pytest.mark.parametrize("kind", ["connection", "session", "scoped"])
def test_aenqueue_joins_an_async_transaction(lq, echo, ran, database, kind):
    async def main():
        engine = create_async_engine(f"sqlite+aiosqlite:///{database}")
        sessions = async_sessionmaker(engine)
        if kind == "connection":
            connection = await engine.connect()
        else:
            scoped = async_scoped_session(sessions, asyncio.current_task)
            connection = scoped if kind == "scoped" else sessions()
        task = echo.using(connection=connection, key="k")
        try:
            with refused(TypeError, "aenqueue"):
                task.enqueue()
            for end in ("rollback", "commit"):
                await task.aenqueue(end)
                with pytest.raises(DuplicateJob):
                    await task.aenqueue("twin")
                await connection.execute(text(ORDER))
                await getattr(connection, end)()
        finally:
            await connection.close()
            await engine.dispose()

    asyncio.run(main())
    assert (lq.run_due(), ran, count_rows(lq, "orders")) == (1, ["commit"], 1)


NEEDS_312 = pytest.mark.skipif(sys.version_info < (3, 12), reason="autocommit= is new in 3.12.")


@pytest.mark.parametrize("driver", ["pysqlite", "aiosqlite"])
@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({}, ["commit"]),
        ({"isolation_level": None}, ["rollback", "commit"]),
        pytest.param({"autocommit": False}, ["commit"], marks=NEEDS_312),
        pytest.param({"autocommit": True}, ["rollback", "commit"], marks=NEEDS_312),
    ],
    ids=str,
)
def test_a_job_is_stored_when_the_connections_own_writes_are(
    lq, echo, ran, database, driver, options, stored
):
    def write(connection):
        for end in ("rollback", "commit"):
            echo.using(connection=connection).enqueue(end)
            connection.execute(text(ORDER))
            getattr(connection, end)()

    async def main():
        engine = create_async_engine(url, connect_args=options)
        async with engine.connect() as connection:
            await connection.run_sync(write)
        await engine.dispose()

    url = f"sqlite+{driver}:///{database}"
    if driver == "aiosqlite":
        asyncio.run(main())
    else:
        with create_engine(url, connect_args=options, poolclass=NullPool).connect() as connection:
            write(connection)

    lq.run_due()
    assert (ran, count_rows(lq, "orders")) == (stored, len(stored))


def test_aenqueue_also_takes_a_blocking_connection(lq, echo, raw):
    asyncio.run(echo.using(connection=raw).aenqueue())
    assert lq.jobs() == []
    raw.commit()
    assert lq.run_due() == 1


def test_django_enqueues_and_completes_in_its_atomic_blocks(app):
    app.write("""
        from contextlib import suppress
        import django
        from django.conf import settings
        from django.db import connection, transaction

        settings.configure(DATABASES={"default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": DATABASE,
            "OPTIONS": {"transaction_mode": "IMMEDIATE"},
        }})
        django.setup()
        lq = LiteQueue(DATABASE)

        @lq.task
        def ship(label):
            with transaction.atomic():
                connection.cursor().execute("INSERT INTO orders VALUES (1)")
                current_job().complete(connection, label)
    """)
    output = app.run("""
        task = ship.using(connection=connection)
        task.enqueue("autocommit")
        with suppress(KeyError), transaction.atomic():
            task.enqueue("rolled back")
            raise KeyError
        with transaction.atomic():
            task.using(key="k").enqueue("committed")
            with suppress(DuplicateJob):
                task.using(key="k").enqueue("twin")
            with suppress(KeyError), transaction.atomic():
                task.enqueue("inner block rolled back")
                raise KeyError
            print(len(lq.jobs()))
        lq.run_due()
    """)
    assert (json.loads(output), count_rows(app.lq, "orders")) == (1, 2)
    assert [job.result for job in app.lq.jobs()] == ["committed", "autocommit"]


def test_after_complete_the_row_decides(lq, echo, connection):
    @lq.task(backoff=Backoff(first=0))
    def work():
        add_order(connection)
        current_job().complete(connection, "from complete")
        if current_job().attempt == 1:
            return connection.rollback()
        connection.commit()
        raise RuntimeError("too late to matter")

    job = work.enqueue()
    dependent = echo.using(after=job).enqueue()
    assert lq.run_due(raise_errors=False) == 3
    assert (job.result(), count_rows(lq, "orders")) == ("from complete", 1)
    assert [attempt.error.type for attempt in job.info().history] == ["RolledBack"]
    assert (states(dependent), lq.stats().total_succeeded) == (["succeeded"], 2)


def test_an_async_handler_completes_through_run_sync(lq, database):
    @lq.task
    async def work():
        engine = create_async_engine(f"sqlite+aiosqlite:///{database}")
        async with engine.begin() as connection:
            await connection.execute(text(ORDER))
            await connection.run_sync(current_job().complete, 5)
        await engine.dispose()

    job = work.enqueue()
    lq.run_due()
    assert (job.result(), count_rows(lq, "orders")) == (5, 1)


def test_complete_raises_once_the_attempt_has_timed_out(lq, raw):
    @lq.task(timeout=0.01, retries=0)
    def work():
        until(lambda: current_job().interrupted)
        with raw:
            raw.execute(ORDER)
            current_job().complete(raw)

    job = work.enqueue()
    with refused(Exception, "is over"):
        lq.run_due()
    assert (outcomes(job), count_rows(lq, "orders")) == (["timed_out"], 0)


@pytest.mark.timeout(600)
def test_a_handler_killed_at_random_fifty_times_leaves_one_row_per_job(app, raw):
    app.write("""
        import sqlite3
        lq = LiteQueue(DATABASE)

        # Under a limit, no job is claimed ahead, which would spend an attempt without its kill.
        @lq.task(name="t", concurrency=1)
        def work(fatal):
            def pass_by(point):
                if fatal[current_job().attempt - 1 :][:1] == [point]:
                    os.kill(os.getpid(), 9)

            connection = sqlite3.connect(DATABASE, timeout=30)
            pass_by("start")
            connection.execute("INSERT INTO orders VALUES (?)", [current_job().id])
            pass_by("insert")
            current_job().complete(connection)
            pass_by("complete")
            connection.commit()
            pass_by("commit")
            connection.close()

        def worker():
            lq.start(threads=1)
            os._exit(not lq.wait_idle(30))
    """)
    dice, task = random.Random(1), app.lq.task(lambda fatal: None, name="t")
    points = ["start", "insert", "complete"]
    jobs = [
        task.enqueue([dice.choice(points), dice.choice([*points, "commit"])]) for _ in range(25)
    ]
    last = task.using(after=jobs).enqueue([])
    kills = app.run("print(*iter(lambda: exit_code_of(worker), 0))", timeout=500)
    assert kills.split() == [str(KILLED)] * 50
    rows = raw.execute("SELECT job FROM orders ORDER BY job").fetchall()
    assert rows == [(job.id,) for job in (*jobs, last)]
    assert app.lq.stats().succeeded == app.lq.stats().total_succeeded == 26
