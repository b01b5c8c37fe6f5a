import os
import threading
import time
from contextlib import suppress

from django.db import connection, transaction

from litequeue import current_job
from litequeue.django import lq
from shop.framework import task
from shop.models import Order

VERSION = "old"


@task
def version():
    return VERSION


@task
def echo(first, second=None, *, third=None):
    return [first, second, third]


@task(takes_context=True, priority=7, queue_name="mail")
def describe(context):
    return [context.attempt, context.task_result.id, context.task_result.status]


@task(retries=1)
def fail_twice():
    raise Order.DoesNotExist("none")


@task
def fail():
    raise KeyError("boom")


@task
def fail_as(module, name):
    raise type(name, (Exception,), {"__module__": module})


@task(retention=0)
def forgettable():
    pass


@task(timeout=0.05)
def dawdle():
    current_job().sleep(30)


may_return = threading.Event()


@task(timeout=0.01, retries=1)
def outstay():
    may_return.wait(30)
    return "late"


@task(timeout=0.01)
def outstay_for_good():
    may_return.wait(30)


@task(timeout=0.2, retries=1)
async def block_the_loop():
    time.sleep(0.25)
    return "late"


@task
async def count_async():
    return await Order.objects.acount()


@task(process=True)
def count_in_child():
    with transaction.atomic():
        count.enqueue()
        transaction.set_rollback(True)
    return [os.getpid(), Order.objects.count()]


@lq.task(retries=0)
def count() -> int:
    return Order.objects.count()


@lq.task(retries=0)
def backend_pid() -> int:
    with connection.cursor() as cursor:
        return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]


@lq.task(retries=0)
async def own_count_async() -> int:
    return await Order.objects.acount()


@lq.task(retries=0)
def order_once(roll_back: bool) -> None:
    with transaction.atomic():
        Order.objects.create()
        current_job().step("thread", threading.get_ident)
        current_job().complete(connection)
        transaction.set_rollback(roll_back)


@task
def workflow():
    job = current_job()
    with transaction.atomic():
        Order.objects.create()
        child = job.spawn("count", count)
    return job.gather(child)


@task(retries=3)
def gather_a_failure():
    job = current_job()
    job.gather(job.spawn("refuse", refuse))


@lq.task(retries=0)
def refuse() -> None:
    raise KeyError("no")


@task(retries=3)
async def wait_in_vain():
    await current_job().areceive("never", bool, timeout=0.01)


@task
def stumble_into_a_wait():
    try:
        current_job().receive("go", bool)
    except BaseException as error:
        raise KeyError("on the way out") from error


@lq.task(retries=0)
def listen() -> bool:
    return current_job().receive("go", bool)


@task
def swallow_a_wait():
    with suppress(BaseException):
        current_job().receive("go", bool)
