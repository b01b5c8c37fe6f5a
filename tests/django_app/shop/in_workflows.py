"""Workflows beside Django's transactions and tasks. Run by pytest without pytest-django."""

from contextlib import suppress
from datetime import timedelta

import django
import pytest

django.setup()

# ruff: noqa: E402
from asgiref.sync import sync_to_async
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from litequeue import LiteQueue, current_job
from litequeue.django import lq
from shop.framework import signals, task
from shop.models import Order


@pytest.fixture(scope="module", autouse=True)
def tables():
    for alias in ("default", "other"):
        call_command("migrate", run_syncdb=True, database=alias, verbosity=0)


@pytest.fixture(autouse=True)
def empty():
    yield
    assert lq.stop(interrupt=True)
    lq.select().delete()
    Order.objects.all().delete()


def finished(job):
    if not lq.health().running:
        lq.start(threads=1, processes=1)
    assert lq.wait_idle(30)
    return job.info()


def order(note=""):
    return Order.objects.create(note=note).id


def notes(alias="default"):
    return sorted(Order.objects.using(alias).values_list("note", flat=True))


def in_a_block(alias="default"):
    with transaction.atomic(alias):
        current_job().suspend("nap", 60)


def in_another_database():
    in_a_block("other")


@transaction.atomic
def decorated():
    current_job().step("order", order)
    current_job().receive("go", bool)


def without_autocommit():
    transaction.set_autocommit(False)
    order()
    current_job().suspend("nap", 60)


async def asynchronous():
    block = transaction.atomic()
    await sync_to_async(block.__enter__)()
    try:
        await current_job().asuspend("nap", 60)
    finally:
        await sync_to_async(block.__exit__)(None, None, None)


WAITERS = [in_a_block, in_another_database, decorated, without_autocommit, asynchronous]


@pytest.mark.parametrize("waiter", [lq.task(each) for each in WAITERS], ids=repr)
def test_a_wait_inside_an_open_transaction_makes_the_job_dead(waiter):
    info = finished(waiter.enqueue())
    assert (info.state, info.attempt) == ("dead", 1)
    assert "inside an open transaction on Django's database" in info.error.message
    assert notes() == []


@lq.task(process=True)
def in_a_child():
    in_a_block()


def test_so_it_does_in_a_child_process():
    assert "inside an open transaction" in finished(in_a_child.enqueue()).error.message


def test_so_it_does_in_a_queue_that_is_not_the_projects(tmp_path):
    with LiteQueue(tmp_path / "own.db") as own:
        job = own.task(in_a_block).enqueue()
        own.run_due(raise_errors=False)
        assert "inside an open transaction" in job.info().error.message


@lq.task
def commits_first():
    transaction.set_autocommit(False)
    order()
    transaction.commit()
    current_job().receive("go", bool)


def test_a_wait_after_the_commit_is_no_fault():
    assert finished(commits_first.enqueue()).waiting_for.name == "go"


@lq.task
def listens():
    current_job().receive("go", bool)


@lq.task
async def listens_async():
    await Order.objects.using("other").acount()
    await current_job().areceive("go", bool)


@lq.task
def opens_its_own():
    in_a_block("other")


def test_a_transaction_around_run_due_is_not_the_jobs():
    jobs = [each.enqueue() for each in (listens, listens_async, opens_its_own)]
    with transaction.atomic("other"):
        lq.run_due(raise_errors=False)
    assert [job.info().state for job in jobs] == ["scheduled", "scheduled", "dead"]


@lq.task
def mail(note):
    order(note)


def decline():
    order("card")
    raise ValueError("Declined.")


@lq.task
def pays(rolls_back):
    job = current_job()
    with suppress(ZeroDivisionError), transaction.atomic():
        try:
            job.step("card", decline)
        except ValueError:
            job.step("wallet", order, "wallet")
        mail.enqueue("mail")
        if rolls_back:
            raise ZeroDivisionError
    job.receive("go", bool)


@pytest.mark.parametrize(("rolls_back", "left"), [(False, ["card", "mail", "wallet"]), (True, [])])
def test_steps_handled_errors_and_enqueues_in_a_block_count_once_or_not_at_all(rolls_back, left):
    job = pays.enqueue(rolls_back)
    assert finished(job).state == "scheduled"
    job.send("go", True)
    assert finished(job).state == "succeeded"
    assert notes() == left


@lq.task(backoff=lambda failures: 0)
def fails_once(alias):
    job = current_job()
    with transaction.atomic(alias):
        job.step("order", lambda: Order.objects.using(alias).create(note="order").id)
        if alias == "default":
            job.step("mail", lambda: mail.enqueue("mail").id)
        if job.attempt == 1:
            raise OSError("It rolls back.")
    if job.attempt == 2:
        raise OSError("It has committed.")


@pytest.mark.parametrize(("alias", "left"), [("default", ["mail", "order"]), ("other", ["order"])])
def test_a_step_whose_writes_were_rolled_back_is_called_until_they_commit(alias, left):
    info = finished(fails_once.enqueue(alias))
    assert (info.state, info.attempt) == ("succeeded", 3)
    assert notes(alias) == left


@task
def add(first, second=0):
    return {"sum": first + second}


@lq.task
def sums():
    job = current_job()
    one = job.spawn("one", add.using(priority=7, queue_name="mail"), 1, second=2)
    return job.gather([one, *job.spawn_all("many", add, [4, 5])])


def test_djangos_tasks_can_be_spawned_and_gathered():
    heard = []

    def hear(task_result, **more):
        heard.append((task_result.args, task_result.kwargs))

    signals.task_enqueued.connect(hear)
    info = finished(sums.enqueue())
    assert info.result == [{"sum": 3}, {"sum": 4}, {"sum": 5}]
    first = lq.jobs(parent=info.id)[-1]
    assert (first.priority, first.queue) == (7, "mail")
    assert add.get_result(str(first.id)).return_value == {"sum": 3}
    assert heard == [([1], {"second": 2}), ([4], {}), ([5], {})]


@lq.task
async def defers():
    later = add.using(run_after=timezone.now() + timedelta(days=1))
    return (await current_job().aspawn("later", later, 1)).id


def test_a_spawn_keeps_run_after():
    child = lq.job(finished(defers.enqueue()).result).info()
    assert child.due_at > timezone.now() + timedelta(hours=23)


@lq.task
def spawns_elsewhere():
    with pytest.raises(ValueError, match="back end 'dummy' is not litequeue's"):
        current_job().spawn("child", add.using(backend="dummy"), 1)


def test_a_task_of_another_back_end_is_refused():
    assert finished(spawns_elsewhere.enqueue()).state == "succeeded"


@lq.task
def counts():
    return Order.objects.using("other").count()


@lq.task
async def counts_async():
    return await Order.objects.using("other").acount()


@lq.task
def blocks():
    return [each.enqueue().result(10) for each in (counts, counts_async)]


@lq.task
async def awaits():
    return [await (await each.aenqueue()).aresult(10) for each in (counts, counts_async)]


@pytest.mark.parametrize("outer", [blocks, awaits], ids=repr)
def test_a_job_that_is_awaited_under_run_due_sees_the_callers_rows(outer):
    job = outer.enqueue()
    with transaction.atomic("other"):
        before = Order.objects.using("other").count()
        Order.objects.using("other").create()
        lq.run_due()
        transaction.set_rollback(True, "other")
    assert job.result(0) == [before + 1] * 2
