"""Keys, limits, dependencies and slots stay right while several connections write at once."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest

from litequeue import DatabaseUnavailable, DuplicateJob, State, current_job
from litequeue.model import clock
from litequeue.store import prune
from litequeue.store.engine import database as store
from litequeue.store.engine.postgres import dialect, session
from litequeue.store.engine.transaction import Access
from tests.api.helpers import prunable
from tests.support import WAIT, until

pytestmark = pytest.mark.only("postgres")


def echo(n: int) -> int:
    return n


def together(*calls):
    barrier = threading.Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: (barrier.wait(WAIT), call())[1], calls))


@pytest.fixture(autouse=True)
def no_polling(monkeypatch):
    """So that only real news wakes a worker."""
    monkeypatch.setattr(dialect, "FALLBACK", 1e9)


def test_several_processes_may_create_the_tables_at_once(make_lq):
    queues = together(*[make_lq] * 4)
    assert [each.task(echo).enqueue(1).id for each in queues] == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [lambda n: {"key": str(n)}, lambda n: {"unique_for": 600}])
def test_racing_twins_make_one_job(make_lq, options):
    def enqueue_all(task):
        return [task.using(on_duplicate="keep", **options(n)).enqueue(n).id for n in range(25)]

    tasks = [make_lq().task(echo) for _ in range(4)]
    first, *others = together(*[lambda task=task: enqueue_all(task) for task in tasks])
    assert others == [first] * 3
    assert make_lq().stats().total_enqueued == 25


def test_batches_with_the_same_keys_in_opposite_orders_do_not_deadlock(lq, postgres):
    task = lq.task(echo)

    def add(order):
        for turn in range(5):
            with lq.batch() as batch:
                for n in order:
                    batch.add(task.using(key=f"{turn}-{n}", on_duplicate="keep"), n)

    before = len(postgres.log())
    together(lambda: add(range(20)), lambda: add(range(20)[::-1]))
    assert lq.stats().total_enqueued == 100
    assert "deadlock" not in postgres.log()[before:]


def test_racing_replacements_and_cancels_never_run_one_key_twice_at_once(make_lq):
    inside, overlaps = threading.Lock(), []

    def alone(n: int) -> None:
        if not inside.acquire(blocking=False):
            return overlaps.append(n)
        try:
            return queues[0].stats() and None
        finally:
            inside.release()

    def replace(task):
        for n in range(30):
            job = task.using(key="k", on_duplicate="replace").enqueue(n)
            if n % 3 == 0 and job.info().state is State.SCHEDULED:
                job.cancel()

    queues = [make_lq() for _ in range(3)]
    tasks = [each.task(alone) for each in queues]
    for each in queues:
        each.start(threads=2)
    together(*[lambda task=task: replace(task) for task in tasks])
    until(lambda: (n := queues[0].stats()).succeeded + n.cancelled == n.total_enqueued)
    assert not overlaps


@pytest.mark.parametrize("limit_key", [None, "customer"])
def test_concurrency_holds_across_workers(make_lq, limit_key):
    held = []

    def work(n: int) -> None:
        held.append(queues[0].stats().running)

    queues = [make_lq() for _ in range(3)]
    task, *_ = [each.task(concurrency=2)(work) for each in queues]
    with queues[0].batch() as batch:
        for n in range(40):
            batch.add(task.using(limit_key=limit_key) if limit_key else task, n)
    together(*[each.start for each in queues])
    until(lambda: queues[0].stats().succeeded == 40)
    assert len(held) == 40
    assert max(held) <= 2


def test_racing_workers_run_each_job_once(make_lq):
    runs = []

    def work(n: int) -> None:
        runs.append(n)

    queues = [make_lq() for _ in range(4)]
    task, *_ = [each.task(work) for each in queues]
    together(*[each.start for each in queues])
    with queues[0].batch() as batch:
        for n in range(2000):
            batch.add(task.using(queue=f"q{n % 3}"), n)
    until(lambda: queues[0].stats().succeeded == 2000)
    assert sorted(runs) == list(range(2000))


def test_racing_workers_fire_each_slot_once(make_lq, monkeypatch):
    slots, now = [], [clock.now()]
    monkeypatch.setattr(clock, "now", lambda: now[0])

    def tick() -> None:
        slots.append(current_job().scheduled_for)

    queues = [make_lq() for _ in range(4)]
    for each in queues:
        each.every(timedelta(seconds=10), overlap="allow")(tick)
        each.start(threads=2)
    for count in range(1, 6):
        now[0] += 10 * clock.SECOND
        assert all(together(*[lambda each=each: each.wait_idle(WAIT) for each in queues]))
        until(lambda count=count: len(slots) >= count)
    assert list(Counter(slots).values()) == [1] * 5
    assert queues[0].stats().total_enqueued == 5


def test_a_job_whose_blocker_succeeds_before_the_commit_still_runs(lq, database):
    task = lq.task(echo)
    first = task.enqueue(1)
    with psycopg.connect(database) as connection:
        second = task.using(after=first, connection=connection).enqueue(2)
        lq.start()
        assert first.result(WAIT) == 1
    assert second.result(WAIT) == 2


def test_a_job_whose_blocker_is_cancelled_before_the_commit_is_cancelled(lq, database):
    task = lq.task(echo)
    first = task.using(delay=600).enqueue(1)
    lq.start()
    with psycopg.connect(database) as connection:
        second = task.using(after=first, connection=connection).enqueue(2)
        assert first.cancel()
    until(lambda: second.info().state is State.CANCELLED)


def test_open_transactions_block_neither_each_other_nor_the_worker(lq, database):
    task = lq.task(concurrency=5)(echo)
    lq.start()
    impatient = {"options": "-c lock_timeout=1000"}
    with psycopg.connect(database, **impatient) as a, psycopg.connect(database, **impatient) as b:
        held = [
            task.using(connection=connection, key=key, queue="new", unique_for=60).enqueue(1)
            for connection, key in ((a, "a"), (b, "b"))
        ]
        assert task.using(queue="new").enqueue(2).result(WAIT) == 2
        assert lq.stats().total_enqueued == 1
    assert [job.result(WAIT) for job in held] == [1, 1]


def test_a_locked_side_table_does_not_keep_the_worker_from_coming_round(lq, database):
    """As under `VACUUM FULL`. The janitor prunes that table, and no other chore needs it."""
    task = lq.task(echo)
    with psycopg.connect(database) as outside:
        outside.execute("LOCK TABLE litequeue_uniques")
        lq.start()
        until(lambda: "another transaction holds" in (lq.health().last_error or ""))
        assert task.enqueue(1).result(WAIT) == 1
    until(lambda: lq.health().ok)


def test_a_key_in_an_open_transaction_makes_its_twin_wait(lq, database, monkeypatch):
    task = lq.task(echo).using(key="k")
    with psycopg.connect(database) as connection:
        task.using(connection=connection).enqueue(1)
        with (
            monkeypatch.context() as patch,
            pytest.raises(DatabaseUnavailable, match="connection="),
        ):
            patch.setattr(store, "CALL_TIMEOUT", 0.1)
            task.enqueue(2)
    with pytest.raises(DuplicateJob):
        task.enqueue(2)


@pytest.mark.parametrize("delay", [0, 0.001])
def test_a_job_that_was_skipped_while_locked_runs_once_it_is_let_go(lq, database, delay):
    task = lq.task(echo)
    job = task.using(delay=delay).enqueue(1)
    with psycopg.connect(database) as connection:
        connection.execute("SELECT FROM litequeue_jobs FOR UPDATE")
        lq.start()
        assert task.enqueue(2).result(WAIT) == 2
        assert lq.wait_idle(WAIT)
    assert job.result(WAIT) == 1


def test_an_outcome_whose_row_is_locked_holds_up_no_other_job(lq, database):
    with psycopg.connect(database) as connection:

        @lq.task
        def forgets_to_commit() -> None:
            current_job().complete(connection)
            returned.set()

        returned, task = threading.Event(), lq.task(echo)
        stuck = forgets_to_commit.enqueue()
        lq.start()
        assert returned.wait(WAIT)
        assert [task.enqueue(n).result(WAIT) for n in range(2)] == [0, 1]
    until(lambda: stuck.info().state is State.SUCCEEDED)
    assert lq.wait_idle(WAIT)


def test_a_frozen_writer_loses_the_lock_and_later_writes_again(make_lq, monkeypatch):
    monkeypatch.setattr(session, "FROZEN", 0.3)
    frozen, other = make_lq(), make_lq()
    entered, thaw, tries = threading.Event(), threading.Event(), []

    def freeze(tx):
        tries.append(entered.set())
        thaw.wait(WAIT)

    with ThreadPoolExecutor() as pool:
        write = pool.submit(frozen._shared.db.write, freeze)
        assert entered.wait(WAIT)
        other.queue("default").pause()
        assert not write.done()
        thaw.set()
        write.result()
    assert len(tries) >= 2


def test_a_deadlock_is_retried(lq):
    failures = ["deadlock_detected", "serialization_failure"]

    def work(tx):
        if failures:
            tx.cursor.execute(f"DO 'BEGIN RAISE {failures.pop()}; END'")
        return "written"

    assert lq._shared.db.write(work, Access.APPEND) == "written"


def test_an_idle_worker_writes_nothing(lq, postgres):
    lq.task(echo)
    lq.start()
    assert lq.wait_idle(WAIT)
    postgres.execute("ALTER SYSTEM SET autovacuum = off")
    postgres.execute("SELECT pg_reload_conf()")
    try:
        [(before,)] = postgres.execute("SELECT pg_current_xact_id()::text::bigint")
        assert all(lq.wait_idle(WAIT) for _ in range(20))
        [(after,)] = postgres.execute("SELECT pg_current_xact_id()::text::bigint")
    finally:
        postgres.execute("ALTER SYSTEM RESET autovacuum")
        postgres.execute("SELECT pg_reload_conf()")
    assert after - before < 10


def test_the_counters_of_ended_sessions_are_folded_together(make_lq, postgres, database):
    for n in range(5):
        with make_lq() as each:
            each.task(echo).enqueue(n)
            each.run_due()
    postgres.execute("UPDATE litequeue_activity SET minute = minute - 300000000", database)
    lq, shards = make_lq(retention=1), "SELECT DISTINCT shard FROM litequeue_{}"
    stats, activity = lq.stats(), lq.activity()
    assert len(postgres.execute(shards.format("counters"), database)) >= 5

    def folded():
        with suppress(DatabaseUnavailable):
            lq._shared.db.maintain()
        return postgres.execute(shards.format("counters"), database) == [(0,)]

    until(folded)
    assert postgres.execute(shards.format("activity"), database) == [(0,)]
    assert (lq.stats(), lq.activity()) == (stats, activity)


def test_a_started_worker_does_that_folding(make_lq, postgres, database):
    with make_lq() as producer:
        producer.task(echo).enqueue(1)
    make_lq(retention=1).start()
    shards = "SELECT shard FROM litequeue_counters WHERE lane > 0"
    until(lambda: postgres.execute(shards, database) == [(0,)])


def test_plans_made_for_a_tiny_queue_do_not_walk_a_large_one(lq, postgres, database, monkeypatch):
    def drain(count):
        with lq.batch() as batch:
            for n in range(count):
                batch.add(task, n)
        assert lq.wait_idle(WAIT)

    monkeypatch.setattr(session, "PLAN_LIFE", 0)
    task = lq.task(echo)
    postgres.execute("VACUUM ANALYZE litequeue_jobs", database)
    lq.start()
    for count in (3, 30, 100, 300):
        drain(count)
    with lq.batch() as batch:
        for n in range(10_000):
            batch.add(task.using(queue="later", delay=600), n)
    drain(1000)
    lq.close()
    others = "SELECT pid FROM pg_stat_activity WHERE application_name = 'litequeue'"
    until(lambda: not postgres.execute(others))
    rows = (
        "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'litequeue_jobs_pkey'"
    )
    [(read,)] = until(lambda: (found := postgres.execute(rows, database))[0][0] > 1433 and found)
    assert read < 30_000


def test_a_blocker_that_succeeds_is_not_pruned_from_under_an_open_transaction(lq, database):
    def prune_all():
        lq._shared.db.write(lambda tx: prune.prune(tx, prunable(tx)))

    task = lq.task(echo)
    first = task.enqueue(1)
    with psycopg.connect(database) as connection:
        second = task.using(after=first, connection=connection).enqueue(2)
        assert lq.run_due() == 1
        prune_all()
    prune_all()  # Before any worker has seen the new wait.
    assert [job.id for job in lq.jobs()] == [second.id, first.id]  # It is waited for.
    lq.run_due()
    assert second.result(0) == 2
    prune_all()
    assert lq.jobs() == []


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_replacing_a_job_whose_wait_is_new_holds_up_no_other_job(lq, database, ending):
    task = lq.task(echo)
    first = task.using(delay=600).enqueue(1)
    keyed = task.using(key="k", on_duplicate="replace", after=first)
    waiter, sibling = keyed.enqueue(2), task.using(after=task.enqueue(3)).enqueue(4)
    with psycopg.connect(database) as connection:
        keyed.using(connection=connection).enqueue(5)
        lq.start()
        assert sibling.result(WAIT) == 4
        assert lq.wait_idle(WAIT)
        getattr(connection, ending)()
    first.retry()
    assert waiter.result(WAIT) == (5 if ending == "commit" else 2)
