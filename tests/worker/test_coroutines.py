"""Async handlers in slots of their own, with no thread each."""

import asyncio
import contextvars
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest

from litequeue import current_job
from tests.support import WAIT, until
from tests.worker.helpers import outcomes, reaches, until_awaited


def test_many_run_at_once_on_few_threads_up_to_their_own_limit(make_lq, release):
    lq, began, before = make_lq(durability="normal"), [], threading.active_count()

    @lq.task
    async def wait(n: int) -> int:
        began.append(n)
        await current_job().asleep(600 if n < 1200 else 0)
        return n

    blocker = lq.task(lambda: release.wait(), name="blocker")
    blocker.enqueue(), blocker.enqueue()
    with lq.batch() as batch:
        for n in range(1202):
            batch.add(wait, n)
    lq.start(threads=1, coroutines=1200)

    until(lambda: len(began) == 1200)
    until_awaited(release)
    assert (lq.stats().running, lq.stats().ready) == (1201, 3)
    assert threading.active_count() - before <= 5
    batch.jobs[7].cancel()
    assert [job.result(WAIT) for job in batch.jobs[1200:]] == [1200, 1201]
    release.set()
    assert lq.stop(interrupt=True)
    assert (lq.stats().cancelled, lq.stats().running) == (1, 0)
    assert outcomes(batch.jobs[0]) == ["interrupted"]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("coroutines", [None, 10])
def test_middleware_of_both_kinds_wraps_an_async_handler_and_sees_its_timeout(lq, coroutines):
    seen, tenant = [], contextvars.ContextVar("tenant", default=None)

    @lq.around
    @contextmanager
    def outer(job):
        seen.append(("outer", tenant.get()))
        tenant.set(job.id)
        yield

    @lq.around
    @asynccontextmanager
    async def inner(job):
        try:
            yield
        finally:
            await asyncio.sleep(0.001)
            seen.append(("inner", tenant.get()))

    @lq.task(timeout=0.05, retries=0)
    async def hangs():
        await current_job().astep("first", asyncio.sleep, 0)
        await asyncio.Event().wait()

    lq.start(coroutines=coroutines)
    job = hangs.enqueue()
    reaches(job, "dead")
    plain = lq.task(lambda: tenant.get(), name="plain").enqueue()

    assert plain.result(WAIT) == plain.id
    assert outcomes(job) == ["timed_out"]
    until(lambda: len(seen) == 4)
    assert sorted(seen) == [("inner", job.id), ("inner", plain.id), *[("outer", None)] * 2]


@pytest.mark.only("sqlite")
def test_an_exit_fails_one_job_and_a_handler_that_ignores_its_timeout_is_replaced(lq, release):
    @lq.task(retries=0, timeout=0.05)
    async def work(how):
        if how == "exit":
            raise SystemExit
        while how == "stubborn" and not release.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)
        return how

    jobs = work.enqueue("exit"), work.enqueue("stubborn"), work.using(timeout=None).enqueue("fine")
    lq.start(coroutines=1)

    assert jobs[2].result(WAIT) == "fine"
    assert [outcomes(job) for job in jobs] == [["failed"], ["timed_out"], []]
    until(lambda: lq.health().workers[0].stuck == 1)


@pytest.mark.only("sqlite")
def test_a_failure_that_a_stop_signal_may_yet_explain_holds_up_no_other_coroutine(app):
    app.write("""
        import asyncio, signal, subprocess
        from litequeue.worker.running import stop_signal

        stop_signal._LAG = 15
        lq = LiteQueue(DATABASE, retries=0)
        failed = asyncio.Event()

        @lq.task
        async def fails():
            try:
                subprocess.run([sys.executable, "-S", "-c", "1 / 0"], check=True)
            finally:
                failed.set()

        @lq.task
        async def stops():
            await failed.wait()
            signal.raise_signal(signal.SIGINT)
    """)
    app.run("""
        stop_signal.StopSignal.note_ended_subprocesses = lambda self: None
        fails.enqueue(), stops.enqueue(), lq.run(coroutines=2)
    """)

    assert outcomes(app.lq.job(1)) == ["interrupted"]
