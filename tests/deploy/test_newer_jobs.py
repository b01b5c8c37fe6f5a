"""In a rolling deploy, old workers meet jobs that newer code has enqueued."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

from litequeue.model import clock
from litequeue.worker.dispatch import in_flight
from tests.support import WAIT, until
from tests.worker.helpers import db_of, reaches


@dataclass
class OldOrder:
    sku: str


@dataclass
class NewOrder:
    sku: str
    gift: bool = False


def old_ship(order: OldOrder) -> str:
    return "old"


def new_ship(order: NewOrder, express: bool = False) -> str:
    return f"new {order.gift} {express}"


@pytest.fixture
def old(make_lq):
    old = make_lq()
    old.task(old_ship, name="ship")
    return old


@pytest.fixture
def new(make_lq):
    return make_lq()


@pytest.fixture
def ship(new):
    return new.task(new_ship, name="ship", retries=0)


def test_such_jobs_wait_for_a_newer_worker_and_hold_no_other_job_up(
    old, new, ship, make_lq, caplog
):
    also_old = make_lq()
    old_task = also_old.task(old_ship, name="ship")
    for each in (old, also_old):
        each.start()
    with_field = ship.enqueue(NewOrder("a", gift=True))
    with_parameter = (
        make_lq().task(lambda order, express: None, name="ship").enqueue({"sku": "b"}, True)
    )

    assert old_task.enqueue(OldOrder("c")).result(WAIT) == "old"
    until(lambda: old.wait_idle(WAIT) and also_old.wait_idle(WAIT) and not old.stats().running)

    for job, lacking in ((with_field, "field 'gift'"), (with_parameter, "parameter 'express'")):
        info = until(lambda job=job: (found := job.info()).state == "ready" and found)
        assert (info.attempt, info.history) == (0, ())
        assert lacking in info.error.message
    assert "waits for a newer worker" in caplog.text

    new.start()
    assert [with_field.result(10), with_parameter.result(10)] == [
        "new True False",
        "new False True",
    ]
    assert (with_field.info().attempt, with_field.info().error) == (1, None)


def test_a_job_from_before_the_worker_started_is_dead_until_its_code_is_there(
    old, new, ship, make_lq
):
    with_field = ship.enqueue(NewOrder("a", gift=True))
    with_parameter = make_lq().task(lambda express: None, name="ship").enqueue(True)
    old.start()
    assert "the field 'gift'" in reaches(with_field, "dead").error.message
    assert "no such parameter" in reaches(with_parameter, "dead").error.message
    old.stop()
    new.start()
    with_field.retry()
    assert with_field.result(WAIT) == "new True False"


def test_so_is_a_schedules_run(old, new, ship):
    old.start()
    new.schedules.add("nightly", ship, timedelta(days=1), args=(NewOrder("a"),))
    assert "the field 'gift'" in reaches(new.schedules.run_now("nightly"), "dead").error.message


def test_the_wait_ends_by_itself(old, ship, monkeypatch):
    assert in_flight.WAIT == clock.HOUR
    monkeypatch.setattr(in_flight, "WAIT", clock.SECOND)
    old.start()
    job = ship.enqueue(NewOrder("a"))
    assert "the field 'gift'" in reaches(job, "dead").error.message
    assert job.info().started_at - job.info().enqueued_at >= timedelta(seconds=1)


def test_a_waiting_job_that_is_replaced_gets_another_look(old, ship):
    old.start()
    options = {"key": "one", "on_duplicate": "replace"}
    job = ship.using(**options).enqueue(NewOrder("a"))
    until(lambda: job.info().error)
    assert old.task(old_ship).using(**options).enqueue(OldOrder("a")).id == job.id
    assert job.result(WAIT) == "old"


@pytest.mark.only("sqlite")
def test_a_flood_of_them_is_not_read_again_in_every_turn(old, new, ship):
    old.start()
    with new.batch() as batch:
        for _ in range(1000):
            batch.add(ship, NewOrder("a"))
    assert old.task(lambda: "free", name="other").enqueue().result(WAIT) == "free"
    assert old.wait_idle(WAIT)
    tried = [job for job in old.jobs(task="ship", limit=1000) if job.error]
    assert in_flight.MOST_STEPPED_OVER <= len(tried) < 1000
    assert db_of(old).write_error is None


@pytest.mark.only("sqlite")
def test_a_child_process_leaves_them_too(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(name="ship", process=True)
        def ship(order: dict): ...
    """)
    app.spawn("lq.run()")
    until(lambda: app.lq.health().workers)
    job = app.lq.task(new_ship, name="ship").enqueue(NewOrder("a"), express=True)
    until(lambda: job.info().error)
    assert (job.info().state, job.info().attempt) == ("ready", 0)
