"""Blocked and parked jobs, in awkward orders and large backlogs. Costs are counted, never timed."""

import threading
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from freezegun import freeze_time

from litequeue import State
from litequeue.store import claim, dependencies, prune, schedules
from litequeue.store.engine.transaction import Transaction
from litequeue.worker.dispatch import dispatcher
from tests.api.helpers import prunable
from tests.support import until


def line_of_runs(lq, count):
    @lq.task
    def tick(): ...

    lq.queue("default").pause()
    with freeze_time(datetime.now(UTC) - timedelta(hours=count, minutes=5)):
        lq.schedules.add("s", tick, 3600, missed="all")
    lq.run_due()
    return [lq.job(job.id) for job in reversed(lq.jobs(limit=count))]


def test_a_run_can_be_cancelled_when_a_retried_one_is_behind_it(lq):
    _, b, c = line_of_runs(lq, 3)
    b.cancel()
    b.retry()
    assert c.cancel()


def test_cancelling_a_retried_run_keeps_the_line_single(lq):
    a, b, c, d = line_of_runs(lq, 4)
    d.cancel(), b.cancel()
    b.retry(), d.retry()
    b.cancel()
    a.cancel()
    assert [c.info().state, d.info().state] == [State.READY, State.SCHEDULED]


@pytest.mark.only("sqlite")
def test_purging_a_line_of_runs_rewrites_each_dependency_once(lq, monkeypatch):
    line_of_runs(lq, 200)
    run, changed = Transaction.run, []

    def counting(tx, statement, **values):
        count = run(tx, statement, **values)
        if statement is dependencies._PASS_ON:
            changed.append(count)
        return count

    monkeypatch.setattr(Transaction, "run", counting)
    assert lq.queue("default").purge(state="scheduled") == 199
    assert sum(changed) <= 200


@pytest.mark.only("sqlite")
def test_an_expired_backlog_is_not_read_again_in_every_turn(lq, monkeypatch):
    @lq.task(expires=1)
    def stale(): ...

    with lq.batch() as batch:
        for _ in range(20_000):
            batch.add(stale.using(at=datetime.now(UTC) - timedelta(hours=1)))
    monkeypatch.setattr(dispatcher, "_SORTING", 0)  # As in any backlog that takes over 0.5 s.
    candidates, read = claim.candidates, []
    monkeypatch.setattr(
        claim, "candidates", lambda *a: read.append(len(found := candidates(*a))) or found
    )
    lq.start()
    assert lq.wait_idle(60)
    assert lq.stats().cancelled == 20_000
    assert sum(read) <= 20_000


@pytest.mark.only("sqlite")
def test_a_new_job_does_not_pass_a_parked_one_when_many_keys_get_room_together(lq):
    ran = []

    @lq.task(rate_limit="1/h")
    def call(name: str):
        ran.append(name)

    with freeze_time("2026-01-01") as clock:
        with lq.batch() as batch:
            for name in ("first", "parked"):
                for key in range(150):
                    keyed = call.using(limit_key=f"{key:03}", priority=int(key == 149))
                    batch.add(keyed, f"{key} {name}")
        assert lq.run_due() == 150
        clock.tick(3700)
        call.using(limit_key="149", priority=1).enqueue("149 late")
        lq.start()
        until(lambda: len(ran) == 300)
        lq.stop()
    assert [name for name in ran if name.startswith("149 ")] == ["149 first", "149 parked"]


def test_a_drain_does_not_wait_for_a_key_whose_parked_job_was_replaced(lq):
    @lq.task(rate_limit="1/h")
    def call(): ...

    keyed = call.using(limit_key="a")
    keyed.enqueue()
    keyed.using(key="k").enqueue()
    lq.start()
    assert lq.wait_idle(30)
    keyed.using(key="k", on_duplicate="replace", delay=7200).enqueue()
    assert lq.stop(drain=True, timeout=30)


@pytest.mark.only("postgres")
def test_a_parked_job_in_a_callers_transaction_does_not_stop_the_worker(lq, database):
    go = threading.Event()

    @lq.task(concurrency=1)
    def limited():
        go.wait(30)

    @lq.task
    def other(): ...

    keyed = limited.using(limit_key="a")
    first, parked = keyed.enqueue(), keyed.using(key="k").enqueue()
    lq.start()
    other.enqueue().result(30)  # By now the second is parked.
    with psycopg.connect(database.replace("+psycopg", "")) as connection:
        keyed.using(key="k", on_duplicate="replace", connection=connection).enqueue()
        go.set()
        first.result(30)
        other.enqueue().result(30)
        connection.rollback()
    parked.result(30)


@pytest.mark.only("postgres")
def test_a_freed_slot_wakes_the_worker_of_another_queue(make_lq, monkeypatch):
    monkeypatch.setattr("litequeue.store.engine.postgres.dialect.FALLBACK", 1e9)
    go, started = threading.Event(), threading.Event()

    def limited():
        started.set()
        go.wait(30)

    one, two = make_lq(), make_lq()
    task, _ = (each.task(limited, name="limited", concurrency=1) for each in (one, two))
    one.start(queues=["a"])
    two.start(queues=["b"])
    task.using(queue="a").enqueue()
    assert started.wait(30)
    waiting = task.using(queue="b").enqueue()
    assert two.wait_idle(30)
    go.set()
    waiting.result(30)


@pytest.mark.only("sqlite")
def test_a_schedule_does_not_read_the_runs_of_its_namesakes_in_other_namespaces(lq):
    @lq.task
    def sync():
        raise RuntimeError

    def steps(work):
        def count(tx):
            counted = []
            tx.cursor.connection.set_progress_handler(lambda: counted.append(1), 1)
            work(tx)
            tx.cursor.connection.set_progress_handler(None, 1)
            return len(counted)

        return lq._shared.db.write(count)

    def add(tenants):
        for tenant in tenants:
            lq.schedules.add("sync", sync.using(namespace=f"t{tenant}", retries=0), 3600)
            lq.schedules.run_now("sync", namespace=f"t{tenant}")
        one = steps(lambda tx: schedules.run_in_the_way(tx, schedules.find(tx, "t0", "sync")))
        lq.run_due(raise_errors=False)
        return one, steps(lambda tx: prune.prune(tx, prunable(tx)))

    few, many = add(range(20)), add(range(20, 220))
    assert many[0] < 2 * few[0] and many[1] < 20 * few[1], (few, many)
