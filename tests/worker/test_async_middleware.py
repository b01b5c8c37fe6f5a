"""An async `around` wraps every kind of handler, wherever it runs."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import pytest

from litequeue import JobFailed, current_job
from tests.support import WAIT
from tests.worker.helpers import outcomes

path = ContextVar("path", default="")
everywhere = pytest.mark.parametrize("where", ["run_due", "threads", "coroutines", "process"])


@contextmanager
def adding(letter):
    token = path.set(path.get() + letter)
    try:
        yield
    finally:
        path.reset(token)


@asynccontextmanager
async def checks_the_tenant(job):
    await asyncio.sleep(0)
    if job.meta.get("tenant") == "gone":
        raise PermissionError("No such tenant.")
    with adding("a"):
        yield


@contextmanager
def plain_between(job):
    with adding("b"):
        yield
        assert path.get() == "ab"


@asynccontextmanager
async def innermost(job):
    with adding("c"):
        yield


def plain() -> str:
    current_job().progress(1)
    return path.get()


async def coroutine() -> str:
    return plain()


def decorated():
    return coroutine()


def finish(lq, where):
    if where == "run_due":
        lq.run_due(raise_errors=False)
    else:
        lq.start(coroutines=1 if where == "coroutines" else None)


@everywhere
@pytest.mark.parametrize("handler", [plain, coroutine, decorated])
def test_middleware_of_both_kinds_nests_in_order_and_can_stop_a_job(lq, handler, where):
    for each in (checks_the_tenant, plain_between, innermost):
        lq.around(each)
    task = lq.task(handler, retries=0, process=where == "process")
    refused, job = task.using(meta={"tenant": "gone"}).enqueue(), task.enqueue()
    finish(lq, where)
    assert job.result(WAIT) == "abc"
    with pytest.raises(JobFailed, match="No such tenant"):
        refused.result(WAIT)
    assert refused.info().progress is None


def test_it_gets_the_error_of_a_plain_handler_that_stays_in_its_thread(lq):
    seen = []

    @lq.around
    @asynccontextmanager
    async def forgiving(job):
        task = asyncio.current_task()
        try:
            yield
        except KeyError as error:
            seen.extend([error.args[0], path.get(), asyncio.current_task() is task])

    @lq.task
    def work():
        path.set("from the handler")
        raise KeyError(threading.current_thread())

    job = work.enqueue()
    lq.run_due()
    assert seen == [threading.current_thread(), "from the handler", True]
    assert job.info().state == "succeeded"


def test_a_timeout_cancels_middleware_that_hangs_before_a_plain_handler(lq):
    @lq.around
    @asynccontextmanager
    async def hangs(job):
        await asyncio.sleep(WAIT)
        yield

    job = lq.task(plain, timeout=0.01, retries=0).enqueue()
    lq.run_due(raise_errors=False)
    assert (outcomes(job), job.info().progress) == (["timed_out"], None)


def test_its_own_timeout_ends_a_coroutine_and_leaves_a_thread_its_success(lq):
    @lq.around
    @asynccontextmanager
    async def impatient(job):
        async with asyncio.timeout(0.05):
            yield

    @lq.task(retries=0)
    async def awaits():
        await asyncio.sleep(WAIT)

    cut, whole = awaits.enqueue(), lq.task(lambda: time.sleep(0.1), name="blocks").enqueue()
    lq.run_due(raise_errors=False)
    assert (cut.info().error.type, whole.info().state) == ("TimeoutError", "succeeded")


def test_a_plain_job_with_plain_middleware_starts_no_event_loop(lq):
    before = set(threading.enumerate())
    lq.around(lambda job: adding("a"))
    job = lq.task(lambda: len(set(threading.enumerate()) - before), name="count").enqueue()
    lq.run_due()
    assert job.result() == 0
