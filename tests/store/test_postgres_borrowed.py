"""`connection=` and `complete` in the transactions of psycopg, SQLAlchemy and Django."""

import asyncio
import sqlite3
from contextlib import contextmanager, suppress

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from litequeue import DatabaseUnavailable, DuplicateJob, LiteQueue, State, current_job
from litequeue.model.errors import ClaimLost, InvalidValue
from litequeue.store.engine.postgres import dialect
from tests.support import WAIT

pytestmark = pytest.mark.only("postgres")


class Undo(Exception):
    pass


def echo(n: int) -> int:
    return n


def for_sqlalchemy(url):
    return url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture(params=["psycopg", "psycopg block", "pipeline", "connection", "session"])
def transaction(request, database, postgres):
    """Opens one, and gives what to pass as `connection` and a function that runs SQL in it."""
    postgres.execute("CREATE TABLE orders (n int)", database)
    engine = sqlalchemy.create_engine(for_sqlalchemy(database))

    @contextmanager
    def begin():
        if request.param == "psycopg":
            with psycopg.connect(database, row_factory=dict_row) as connection:
                yield connection, connection.execute
        elif request.param == "psycopg block":
            options = {"autocommit": True, "cursor_factory": psycopg.RawCursor}
            with psycopg.connect(database, **options) as connection, connection.transaction():
                yield connection, connection.execute
        elif request.param == "pipeline":
            with psycopg.connect(database) as connection, connection.pipeline():
                yield connection, connection.execute
        else:
            with engine.connect() if request.param == "connection" else Session(engine) as each:
                yield each, lambda sql: each.execute(sqlalchemy.text(sql))
                each.commit()

    yield begin
    engine.dispose()


@pytest.fixture
def orders(postgres, database):
    return lambda: [n for (n,) in postgres.execute("SELECT n FROM orders", database)]


def test_a_job_commits_and_rolls_back_with_the_caller(lq, transaction, orders, monkeypatch):
    monkeypatch.setattr(dialect, "FALLBACK", 1e9)  # Only the commit can wake the worker.
    task = lq.task(echo)
    lq.start()
    with suppress(Undo), transaction() as (connection, execute):
        task.using(connection=connection).enqueue(1)
        execute("INSERT INTO orders VALUES (1)")
        raise Undo
    with transaction() as (connection, execute):
        job = task.using(connection=connection).enqueue(2)
        execute("INSERT INTO orders VALUES (2)")
        assert lq.wait_idle(WAIT)
        assert lq.jobs() == []
    assert job.result(WAIT) == 2
    assert (orders(), lq.stats().total_enqueued) == ([2], 1)


def test_a_duplicate_undoes_its_batch_and_leaves_the_transaction_usable(lq, transaction, orders):
    task = lq.task(echo)
    task.using(key="k").enqueue(0)
    with transaction() as (connection, execute):
        execute("INSERT INTO orders VALUES (1)")
        with pytest.raises(DuplicateJob), lq.batch(connection=connection) as batch:
            batch.add(task, 1)
            batch.add(task.using(key="k"), 2)
        execute("INSERT INTO orders VALUES (2)")
    assert (orders(), len(lq.jobs())) == ([1, 2], 1)


def test_complete_makes_effects_happen_exactly_once(lq, transaction, orders):
    @lq.task(backoff=lambda failures: 0)
    def order() -> int:
        with suppress(Undo), transaction() as (connection, execute):
            execute(f"INSERT INTO orders VALUES ({current_job().attempt})")
            current_job().complete(connection, 5)
            if current_job().attempt == 1:
                raise Undo
        raise RuntimeError("Too late to matter.") if current_job().attempt == 2 else Undo

    job = order.enqueue()
    lq.start()
    assert job.result(WAIT) == 5
    assert lq.wait_idle(WAIT)
    assert (orders(), job.info().state, lq.stats().running) == ([2], State.SUCCEEDED, 0)


def test_complete_raises_once_the_claim_is_lost(lq, transaction, orders, database):
    @lq.task(retries=0)
    def order():
        with psycopg.connect(database) as first:
            current_job().complete(first)
        with pytest.raises(ClaimLost), transaction() as (connection, execute):
            execute("INSERT INTO orders VALUES (1)")
            current_job().complete(connection)

    order.enqueue()
    lq.run_due()
    assert (orders(), lq.stats().running, lq.stats().total_succeeded) == ([], 0, 1)


def test_a_pipeline_in_autocommit_works_and_one_that_has_failed_is_named(lq, database):
    with psycopg.connect(database, autocommit=True) as connection, connection.pipeline():
        task = lq.task(echo).using(connection=connection)
        connection.execute("SELECT 1")
        task.enqueue(1)
        assert len(lq.jobs()) == 1
        connection.execute("SELECT 1 / (pg_sleep(0.1) IS NULL)::int")
        with pytest.raises(InvalidValue, match="division by zero"):
            task.enqueue(2)
    assert len(lq.jobs()) == 1


@pytest.mark.unix("The tests start PostgreSQL through a Unix shell.")
def test_a_two_phase_transaction_commits_its_job():
    from tests.postgres_server import PostgresServer

    with PostgresServer(max_prepared_transactions=2, max_connections=20) as server:
        engine = sqlalchemy.create_engine(for_sqlalchemy(server.url()))
        with LiteQueue(server.url()) as lq:
            task = lq.task(echo)
            with Session(engine, twophase=True) as session:
                task.using(connection=session).enqueue(1)
                session.commit()
            with psycopg.connect(server.url()) as connection:
                connection.tpc_begin("ours")
                task.using(connection=connection).enqueue(2)
                connection.tpc_prepare()
                assert len(lq.jobs()) == 1
                connection.tpc_commit()
            assert lq.run_due() == 2
        engine.dispose()


@pytest.mark.parametrize("kind", ["connection", "session"])
def test_an_async_transaction_decides_too(lq, database, kind):
    task = lq.task(echo)

    async def main():
        engine = create_async_engine(for_sqlalchemy(database))
        async with engine.connect() if kind == "connection" else AsyncSession(engine) as each:
            await task.using(connection=each).aenqueue(1)
            await each.rollback()
            await task.using(connection=each).aenqueue(2)
            await each.commit()
        await engine.dispose()

    asyncio.run(main())
    assert [job.arguments for job in lq.jobs()] == [{"n": 2}]


def test_django_enqueues_and_completes_in_its_transactions(app, postgres):
    postgres.execute("CREATE TABLE orders (n int)", app.database)
    app.write("""
        from contextlib import suppress
        from django.conf import settings
        from django.db import connection, transaction
        from psycopg.conninfo import conninfo_to_dict

        given = conninfo_to_dict(DATABASE)
        settings.configure(DATABASES={"default": {
            "ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"],
            "USER": given["user"], "HOST": given["host"], "PORT": given["port"],
        }})
        lq = LiteQueue(DATABASE)

        @lq.task
        def order(n: int) -> int:
            with transaction.atomic():
                connection.cursor().execute("INSERT INTO orders VALUES (%s)", [n])
                current_job().complete(connection, n)
            raise RuntimeError("Too late to matter.")
    """)
    app.run("""
        with suppress(KeyError), transaction.atomic():
            order.using(connection=connection).enqueue(1)
            raise KeyError
        with transaction.atomic():
            order.using(connection=connection).enqueue(2)
            assert not lq.jobs()
        order.using(connection=connection).enqueue(3)
        lq.run_due(raise_errors=False)
    """)
    assert postgres.execute("SELECT n FROM orders", app.database) == [(2,), (3,)]
    assert [job.result for job in app.lq.jobs(state="succeeded")] == [3, 2]


def test_a_connection_in_autocommit_gets_a_transaction_of_ours(lq, database):
    task = lq.task(echo)
    with psycopg.connect(database, autocommit=True) as connection:
        task.using(connection=connection, key="k").enqueue(1)
        with pytest.raises(DuplicateJob), lq.batch(connection=connection) as batch:
            batch.add(task, 2)
            batch.add(task.using(key="k"), 3)
        assert connection.info.transaction_status.name == "IDLE"
        assert [job.arguments for job in lq.jobs()] == [{"n": 1}]


def test_a_key_taken_since_the_callers_snapshot_is_not_taken_again(lq, database):
    task = lq.task(echo).using(key="k")
    with psycopg.connect(database) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")
        task.enqueue(1)
        with pytest.raises(DatabaseUnavailable, match="Run it again"):
            task.using(connection=connection).enqueue(2)
    assert len(lq.jobs()) == 1


def test_a_connection_to_another_database_is_refused(lq, postgres):
    task = lq.task(echo)
    for connection, sign in [
        (psycopg.connect(postgres.url()), r"another database \(postgres\)"),
        (sqlite3.connect(":memory:"), "not PostgreSQL"),
    ]:
        with pytest.raises(InvalidValue, match=sign):
            task.using(connection=connection).enqueue(1)
        assert connection.execute("SELECT 1").fetchall() == [(1,)]
        connection.close()
    assert lq.jobs() == []


@pytest.fixture
def in_own_schema(database, postgres):
    postgres.execute('CREATE SCHEMA "Jobs"', database)
    with LiteQueue(f"{database}&options=-csearch_path%3D%22Jobs%22") as queue:
        yield queue


def test_a_queue_in_its_own_schema_joins_and_leaves_the_search_path_as_it_was(
    lq, in_own_schema, transaction, orders
):
    task = in_own_schema.task(echo)
    with suppress(Undo), transaction() as (connection, execute):
        task.using(connection=connection).enqueue(1)
        raise Undo
    with transaction() as (connection, execute):
        job = task.using(connection=connection, key="once").enqueue(2)
        execute("INSERT INTO orders VALUES (1)")
        with pytest.raises(DuplicateJob):
            task.using(connection=connection, key="once").enqueue(3)
        execute("INSERT INTO orders VALUES (2)")
    assert ([each.id for each in in_own_schema.jobs()], lq.jobs()) == ([job.id], [])
    assert orders() == [1, 2]


def test_asyncpg_joins_a_queue_in_its_own_schema(in_own_schema, database):
    async def enqueue():
        engine = create_async_engine(database.replace("postgresql:", "postgresql+asyncpg:"))
        async with engine.begin() as connection:
            await in_own_schema.task(echo).using(connection=connection).aenqueue(1)
            schema = await connection.scalar(sqlalchemy.text("SELECT current_schema()"))
        await engine.dispose()
        return schema

    assert (asyncio.run(enqueue()), in_own_schema.stats().ready) == ("public", 1)


def test_a_role_that_may_not_use_the_queues_schema_is_told_so(in_own_schema, database):
    with psycopg.connect(database) as connection:
        connection.execute("SET ROLE pg_monitor")
        with pytest.raises(InvalidValue, match="Grant it USAGE"):
            in_own_schema.task(echo).using(connection=connection).enqueue(1)


def test_a_failed_or_closed_connection_is_named(lq, database):
    with psycopg.connect(database) as connection:
        task = lq.task(echo).using(connection=connection)
        with suppress(psycopg.Error):
            connection.execute("SELECT 1 / 0")
        with pytest.raises(InvalidValue, match="Roll it back"):
            task.enqueue(1)
    with pytest.raises(InvalidValue, match="closed"):
        task.enqueue(1)
